/* Texture objects of one or two axes, and the CUDA arrays that they read. The core does the
 * sampling. */
#ifndef KB_TEXTURES_H
#define KB_TEXTURES_H

#include <type_traits>

#include "kb_runtime_memory.h"

enum cudaChannelFormatKind {
    cudaChannelFormatKindSigned = KB_GUEST_SIGNED,
    cudaChannelFormatKindUnsigned = KB_GUEST_UNSIGNED,
    cudaChannelFormatKindFloat = KB_GUEST_FLOAT,
};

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
    cudaResourceTypeLinear = 2,
    cudaResourceTypePitch2D = 3
};

#define cudaArrayDefault 0x00

struct cudaChannelFormatDesc {
    int x, y, z, w;
    cudaChannelFormatKind f;
};

struct cudaArray; /* Opaque, as CUDA's is; see __kb::Texels. */
typedef cudaArray *cudaArray_t;
typedef const cudaArray *cudaArray_const_t;
typedef unsigned long long cudaTextureObject_t;

struct cudaResourceDesc {
    cudaResourceType resType;
    union {
        struct {
            cudaArray_t array;
        } array;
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
    float borderColor[4];
    int normalizedCoords;
};

namespace __kb
{

template <class Texel> auto first_channel(Texel texel)
{
    if constexpr (std::is_arithmetic_v<Texel>)
        return texel;
    else
        return texel.x;
}

template <class Texel>
Texel fetch(cudaTextureObject_t texture, int axes, int index, float x, float y)
{
    using Channel = decltype(first_channel(Texel()));
    constexpr size_t count = sizeof(Texel) / sizeof(Channel);
    static_assert(sizeof(Channel) <= 4 && count != 3, "a texture has no such type");
    kb_guest_fetch request = {texture, axes, std::is_floating_point_v<Channel>, index, x, y};
    unsigned words[4];
    kb_guest_table->fetch(&request, words);
    Texel texel;
    for (size_t i = 0; i < count; i++)
        memcpy(reinterpret_cast<char *>(&texel) + i * sizeof(Channel), &words[i], sizeof(Channel));
    return texel;
}

/* All of a texture but how it is read. A CUDA array is one of these, followed by its data. */
using Texels = kb_guest_texture;

inline Texels texels(const void *data, cudaChannelFormatDesc format, size_t width, size_t height,
                     size_t pitch)
{
    return {static_cast<const char *>(data),
            width,
            height,
            pitch,
            format.f,
            format.x,
            !!format.x + !!format.y + !!format.z + !!format.w};
}

inline size_t texel_size(cudaChannelFormatDesc format)
{
    bool valid = (format.x == 16 || format.x == 32 ||
                  (format.x == 8 && format.f != cudaChannelFormatKindFloat)) &&
                 (!format.y || format.y == format.x) && (!format.z || format.z == format.y) &&
                 format.w == format.z;
    return valid ? size_t(format.x + format.y + format.z + format.w) / 8 : 0;
}

/* Null if the rectangle does not lie in the array. */
inline char *corner(cudaArray_const_t array, size_t x, size_t y, size_t width, size_t height)
{
    auto *t = reinterpret_cast<const Texels *>(array);
    bool fits = t && x + width <= t->pitch && y + height <= (t->height ? t->height : 1);
    return fits ? const_cast<char *>(t->data) + y * t->pitch + x : nullptr;
}

} // namespace __kb

template <class Texel> Texel tex1Dfetch(cudaTextureObject_t texture, int index)
{
    return __kb::fetch<Texel>(texture, 0, index, 0, 0);
}
template <class Texel> Texel tex1D(cudaTextureObject_t texture, float x)
{
    return __kb::fetch<Texel>(texture, 1, 0, x, 0);
}
template <class Texel> Texel tex2D(cudaTextureObject_t texture, float x, float y)
{
    return __kb::fetch<Texel>(texture, 2, 0, x, y);
}
template <class Texel> void tex1Dfetch(Texel *out, cudaTextureObject_t texture, int index)
{
    *out = tex1Dfetch<Texel>(texture, index);
}
template <class Texel> void tex1D(Texel *out, cudaTextureObject_t texture, float x)
{
    *out = tex1D<Texel>(texture, x);
}
template <class Texel> void tex2D(Texel *out, cudaTextureObject_t texture, float x, float y)
{
    *out = tex2D<Texel>(texture, x, y);
}

inline cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                   cudaChannelFormatKind kind)
{
    return {x, y, z, w, kind};
}

template <class Texel> cudaChannelFormatDesc cudaCreateChannelDesc()
{
    using Channel = decltype(__kb::first_channel(Texel()));
    int bits = 8 * sizeof(Channel), count = sizeof(Texel) / sizeof(Channel);
    return {bits, count > 1 ? bits : 0, count > 2 ? bits : 0, count > 3 ? bits : 0,
            std::is_floating_point_v<Channel> ? cudaChannelFormatKindFloat
            : std::is_signed_v<Channel>       ? cudaChannelFormatKindSigned
                                              : cudaChannelFormatKindUnsigned};
}

inline cudaError_t cudaMallocArray(cudaArray_t *out, const cudaChannelFormatDesc *format,
                                   size_t width, size_t height = 0, unsigned = cudaArrayDefault)
{
    size_t pitch = format ? width * __kb::texel_size(*format) : 0;
    if (!out || !pitch || (width | height) >> 20) return __kb::report(cudaErrorInvalidValue);
    __kb::Texels *array;
    if (cudaError_t status = cudaMalloc(&array, sizeof *array + pitch * (height ? height : 1)))
        return status;
    *array = __kb::texels(array + 1, *format, width, height, pitch);
    return __kb::answer(out, reinterpret_cast<cudaArray_t>(array));
}

inline cudaError_t cudaFreeArray(cudaArray_t array) { return cudaFree(array); }

inline cudaError_t cudaMemcpy2DToArray(cudaArray_t to, size_t x, size_t y, const void *from,
                                       size_t from_pitch, size_t width, size_t height,
                                       cudaMemcpyKind kind)
{
    char *start = __kb::corner(to, x, y, width, height);
    if (!start) return __kb::report(cudaErrorInvalidValue);
    return cudaMemcpy2D(start, reinterpret_cast<__kb::Texels *>(to)->pitch, from, from_pitch, width,
                        height, kind);
}

inline cudaError_t cudaMemcpy2DFromArray(void *to, size_t to_pitch, cudaArray_const_t from,
                                         size_t x, size_t y, size_t width, size_t height,
                                         cudaMemcpyKind kind)
{
    const char *start = __kb::corner(from, x, y, width, height);
    if (!start) return __kb::report(cudaErrorInvalidValue);
    return cudaMemcpy2D(to, to_pitch, start, reinterpret_cast<const __kb::Texels *>(from)->pitch,
                        width, height, kind);
}

inline cudaError_t cudaMemcpyToArray(cudaArray_t to, size_t x, size_t y, const void *from,
                                     size_t size, cudaMemcpyKind kind)
{
    char *start = __kb::corner(to, x, y, 0, 1);
    size_t pitch = start ? reinterpret_cast<__kb::Texels *>(to)->pitch : 1;
    if (!start || !__kb::corner(to, 0, y, 0, (x + size + pitch - 1) / pitch))
        return __kb::report(cudaErrorInvalidValue);
    return cudaMemcpy(start, from, size, kind);
}

inline cudaError_t cudaCreateTextureObject(cudaTextureObject_t *out,
                                           const cudaResourceDesc *resource,
                                           const cudaTextureDesc *reading, decltype(nullptr))
{
    if (!out || !resource || !reading || !resource->res.array.array)
        return __kb::report(cudaErrorInvalidValue);
    const auto &line = resource->res.linear;
    const auto &plane = resource->res.pitch2D;
    size_t size = resource->resType == cudaResourceTypeArray ? 1 : __kb::texel_size(line.desc);
    if (!size) return __kb::report(cudaErrorInvalidValue);
    kb_guest_texture texture =
        resource->resType == cudaResourceTypeArray
            ? *reinterpret_cast<__kb::Texels *>(resource->res.array.array)
        : resource->resType == cudaResourceTypeLinear
            ? __kb::texels(line.devPtr, line.desc, line.sizeInBytes / size, 0, line.sizeInBytes)
            : __kb::texels(plane.devPtr, plane.desc, plane.width, plane.height, plane.pitchInBytes);
    for (int axis = 0; axis < 2; axis++) texture.address[axis] = reading->addressMode[axis];
    memcpy(texture.border, reading->borderColor, sizeof texture.border);
    texture.linear =
        reading->filterMode == cudaFilterModeLinear && resource->resType != cudaResourceTypeLinear;
    texture.normalized = reading->normalizedCoords;
    texture.as_float = reading->readMode == cudaReadModeNormalizedFloat;
    if (!texture.width || (texture.as_float && texture.bits == 32) ||
        (texture.linear && texture.kind != KB_GUEST_FLOAT && !texture.as_float))
        return __kb::report(cudaErrorInvalidValue);
    return __kb::report(kb_guest_table->texture_create(&texture, out));
}

inline cudaError_t cudaDestroyTextureObject(cudaTextureObject_t texture)
{
    return __kb::report(kb_guest_table->texture_destroy(texture));
}

#endif
