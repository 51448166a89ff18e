/* Texture objects. The core does the sampling. */
#ifndef KB_TEXTURES_H
#define KB_TEXTURES_H

#include <type_traits>

#include "kb_runtime_arrays.h"

enum cudaTextureAddressMode {
    cudaAddressModeWrap = KB_GUEST_WRAP,
    cudaAddressModeClamp = KB_GUEST_CLAMP,
    cudaAddressModeMirror = KB_GUEST_MIRROR,
    cudaAddressModeBorder = KB_GUEST_BORDER,
};

enum cudaTextureFilterMode { cudaFilterModePoint = 0, cudaFilterModeLinear = 1 };
enum cudaTextureReadMode { cudaReadModeElementType = 0, cudaReadModeNormalizedFloat = 1 };
enum cudaResourceType {
    cudaResourceTypeArray = 0,
    cudaResourceTypeMipmappedArray = 1,
    cudaResourceTypeLinear = 2,
    cudaResourceTypePitch2D = 3
};

typedef unsigned long long cudaTextureObject_t;
struct cudaResourceViewDesc;

struct cudaResourceDesc {
    cudaResourceType resType;
    union {
        struct {
            cudaArray_t array;
        } array;
        struct {
            cudaMipmappedArray_t mipmap;
        } mipmap;
        struct {
            void *devPtr;
            cudaChannelFormatDesc desc;
            size_t sizeInBytes;
        } linear;
        struct {
            void *devPtr;
            cudaChannelFormatDesc desc;
            size_t width, height, pitchInBytes;
        } pitch2D;
    } res;
};

struct cudaTextureDesc {
    cudaTextureAddressMode addressMode[3];
    cudaTextureFilterMode filterMode;
    cudaTextureReadMode readMode;
    int sRGB;
    float borderColor[4];
    int normalizedCoords;
    unsigned maxAnisotropy; /* This and the next five matter only to mipmaps. */
    cudaTextureFilterMode mipmapFilterMode;
    float mipmapLevelBias, minMipmapLevelClamp, maxMipmapLevelClamp;
    int disableTrilinearOptimization;
    int seamlessCubemap;
};

namespace __kb
{

template <class Texel> Texel fetch(kb_guest_fetch &request)
{
    using Channel = decltype(first_channel(Texel()));
    constexpr size_t count = sizeof(Texel) / sizeof(Channel);
    static_assert(sizeof(Channel) <= 4 && count != 3, "a texture has no such type");
    request.is_float = std::is_floating_point_v<Channel>;
    unsigned words[4];
    kb_guest_table->fetch(&request, words);
    Texel texel;
    for (size_t i = 0; i < count; i++)
        memcpy(reinterpret_cast<char *>(&texel) + i * sizeof(Channel), &words[i], sizeof(Channel));
    return texel;
}

template <class Texel>
Texel sample(cudaTextureObject_t texture, int form, int layer, float x, float y = 0, float z = 0)
{
    kb_guest_fetch request = {texture, KB_GUEST_SAMPLE, form, 0, layer, {{x, y, z}}};
    return fetch<Texel>(request);
}

inline kb_guest_texture texels(const void *data, cudaChannelFormatDesc format, size_t width,
                               size_t height, size_t pitch)
{
    return {static_cast<const char *>(data),
            width,
            height,
            pitch,
            format.f,
            format.x,
            !!format.x + !!format.y + !!format.z + !!format.w};
}

/* All of a texture but how it is read. The width is 0 if CUDA would refuse the resource. */
inline kb_guest_texture texels(const cudaResourceDesc &resource)
{
    const auto &line = resource.res.linear;
    const auto &plane = resource.res.pitch2D;
    if (!line.devPtr) return {};
    if (resource.resType == cudaResourceTypeArray) {
        const Array &array = *array_of(resource.res.array.array);
        auto [width, height, depth] = array.extent;
        kb_guest_texture texture = texels(array.data(), array.format, width, height, array.pitch());
        texture.is_cubemap = (array.flags & cudaArrayCubemap) != 0;
        if (array.flags & cudaArrayLayered)
            texture.layers = texture.is_cubemap ? depth / 6 : depth;
        else if (!texture.is_cubemap)
            texture.depth = depth;
        return texture;
    }
    size_t size = texel_size(line.desc);
    if (size && resource.resType == cudaResourceTypeLinear)
        return texels(line.devPtr, line.desc, line.sizeInBytes / size, 0, line.sizeInBytes);
    if (size && resource.resType == cudaResourceTypePitch2D && plane.height &&
        plane.width <= plane.pitchInBytes / size)
        return texels(plane.devPtr, plane.desc, plane.width, plane.height, plane.pitchInBytes);
    return {};
}

} // namespace __kb

template <class Texel> Texel tex1Dfetch(cudaTextureObject_t texture, int index)
{
    kb_guest_fetch request = {texture, KB_GUEST_INDEX, 1};
    request.index[0] = index;
    return __kb::fetch<Texel>(request);
}

template <class Texel> void tex1Dfetch(Texel *out, cudaTextureObject_t texture, int index)
{
    *out = tex1Dfetch<Texel>(texture, index);
}

template <class Texel>
Texel tex2Dgather(cudaTextureObject_t texture, float x, float y, int channel = 0)
{
    kb_guest_fetch request = {texture, KB_GUEST_GATHER, 2, 0, 0, {{x, y}}};
    request.index[2] = channel;
    return __kb::fetch<Texel>(request);
}

template <class Texel>
void tex2Dgather(Texel *out, cudaTextureObject_t texture, float x, float y, int channel = 0)
{
    *out = tex2Dgather<Texel>(texture, x, y, channel);
}

#define KB_LIST(...) __VA_ARGS__
#define KB_SAMPLER(name, parameters, ...)                                                         \
    template <class Texel> Texel name(cudaTextureObject_t texture, KB_LIST parameters)            \
    {                                                                                             \
        return __kb::sample<Texel>(texture, __VA_ARGS__);                                         \
    }                                                                                             \
    template <class Texel> void name(Texel *out, cudaTextureObject_t texture, KB_LIST parameters) \
    {                                                                                             \
        *out = __kb::sample<Texel>(texture, __VA_ARGS__);                                         \
    }
KB_SAMPLER(tex1D, (float x), 1, 0, x)
KB_SAMPLER(tex2D, (float x, float y), 2, 0, x, y)
KB_SAMPLER(tex3D, (float x, float y, float z), 3, 0, x, y, z)
KB_SAMPLER(tex1DLayered, (float x, int layer), 1 | KB_GUEST_LAYERED, layer, x)
KB_SAMPLER(tex2DLayered, (float x, float y, int layer), 2 | KB_GUEST_LAYERED, layer, x, y)
KB_SAMPLER(texCubemap, (float x, float y, float z), 2 | KB_GUEST_CUBEMAP, 0, x, y, z)
KB_SAMPLER(texCubemapLayered, (float x, float y, float z, int layer),
           2 | KB_GUEST_CUBEMAP | KB_GUEST_LAYERED, layer, x, y, z)
/* With no mipmaps, every level of detail is the first. */
KB_SAMPLER(tex1DLod, (float x, float), 1, 0, x)
KB_SAMPLER(tex2DLod, (float x, float y, float), 2, 0, x, y)
KB_SAMPLER(tex3DLod, (float x, float y, float z, float), 3, 0, x, y, z)
#undef KB_SAMPLER
#undef KB_LIST

inline cudaError_t cudaCreateTextureObject(cudaTextureObject_t *out,
                                           const cudaResourceDesc *resource,
                                           const cudaTextureDesc *reading,
                                           const cudaResourceViewDesc *view,
                                           __kb::Site site = __kb::Site::here())
{
    if (!out || !resource || !reading) return __kb::report(cudaErrorInvalidValue);
    kb_guest_texture texture = __kb::texels(*resource);
    if (!texture.width) return __kb::report(cudaErrorInvalidValue);
    for (int axis = 0; axis < 3; axis++) texture.address[axis] = reading->addressMode[axis];
    memcpy(texture.border, reading->borderColor, sizeof texture.border);
    texture.linear =
        reading->filterMode == cudaFilterModeLinear && resource->resType != cudaResourceTypeLinear;
    texture.normalized = reading->normalizedCoords;
    texture.as_float = reading->readMode == cudaReadModeNormalizedFloat;
    if (texture.as_float && texture.bits == 32) return __kb::report(cudaErrorInvalidNormSetting);
    if (texture.linear && texture.kind != KB_GUEST_FLOAT && !texture.as_float)
        return __kb::report(cudaErrorInvalidFilterSetting);
    if (view) __kb::refuse(site, "a texture with a resource view");
    if (reading->sRGB) __kb::refuse(site, "an sRGB texture");
    if (texture.is_cubemap && (reading->seamlessCubemap || !texture.normalized))
        __kb::refuse(site, "a cubemap that is seamless or lacks normalizedCoords");
    return __kb::report(kb_guest_table->texture_create(&texture, out));
}

inline cudaError_t cudaDestroyTextureObject(cudaTextureObject_t texture)
{
    return __kb::report(kb_guest_table->texture_destroy(texture));
}

#endif
