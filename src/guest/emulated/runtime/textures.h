/* Texture and surface objects. The core does the sampling. */
#pragma once

#include "arrays.h"

static kb_guest_texture texels(const void *data, cudaChannelFormatDesc format, size_t width,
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
static kb_guest_texture texels(const cudaResourceDesc &resource)
{
    const auto &line = resource.res.linear;
    const auto &plane = resource.res.pitch2D;
    if (!line.devPtr) return {};
    if (resource.resType == cudaResourceTypeArray) {
        const cudaArray &array = *resource.res.array.array;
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

KB_API cudaCreateTextureObject(cudaTextureObject_t *out, const cudaResourceDesc *resource,
                               const cudaTextureDesc *reading, const cudaResourceViewDesc *view)
{
    KB_TRY(require(out && resource && reading));
    kb_guest_texture texture = texels(*resource);
    KB_TRY(require(texture.width));
    for (int axis = 0; axis < 3; axis++) texture.address[axis] = reading->addressMode[axis];
    memcpy(texture.border, reading->borderColor, sizeof texture.border);
    texture.linear =
        reading->filterMode == cudaFilterModeLinear && resource->resType != cudaResourceTypeLinear;
    texture.normalized = reading->normalizedCoords;
    texture.as_float = reading->readMode == cudaReadModeNormalizedFloat;
    if (texture.as_float && texture.bits == 32) return report(cudaErrorInvalidNormSetting);
    if (texture.linear && texture.kind != KB_GUEST_FLOAT && !texture.as_float)
        return report(cudaErrorInvalidFilterSetting);
    if (view) return kb_guest_refuse("a texture with a resource view", KB_SITE);
    if (reading->sRGB) return kb_guest_refuse("an sRGB texture", KB_SITE);
    if (texture.is_cubemap && (reading->seamlessCubemap || !texture.normalized))
        return kb_guest_refuse("a cubemap that is seamless or lacks normalizedCoords", KB_SITE);
    size_t last_row = texture.height ? (texture.height - 1) * texture.pitch : 0,
           row_size = texture.width * size_t(texture.bits / 8 * texture.channels);
    KB_TRY(report(device().reach(texture.data, last_row + row_size, false, KB_SITE)));
    return report(kb_guest_table->texture_create(&texture, out));
}

KB_API cudaDestroyTextureObject(cudaTextureObject_t texture)
{
    return report(kb_guest_table->texture_destroy(texture));
}

KB_API cudaCreateSurfaceObject(cudaSurfaceObject_t *out, const cudaResourceDesc *resource)
{
    KB_TRY(require(out && resource && resource->resType == cudaResourceTypeArray));
    kb_guest_texture surface = texels(*resource);
    KB_TRY(require(surface.width));
    surface.is_surface = true;
    return report(kb_guest_table->texture_create(&surface, out));
}

KB_API cudaDestroySurfaceObject(cudaSurfaceObject_t surface)
{
    return report(kb_guest_table->texture_destroy(surface));
}
