/* Surface objects: CUDA arrays that kernels read and write. An x counts bytes. */
#ifndef KB_SURFACES_H
#define KB_SURFACES_H

#include "kb_textures.h"

enum cudaSurfaceBoundaryMode {
    cudaBoundaryModeZero = KB_GUEST_EDGE_ZERO,
    cudaBoundaryModeClamp = KB_GUEST_EDGE_CLAMP,
    cudaBoundaryModeTrap = KB_GUEST_EDGE_TRAP,
};

typedef unsigned long long cudaSurfaceObject_t;

namespace __kb
{

/* Stores `texel`, or returns what it loads. */
template <class Texel>
Texel touch(kb_guest_access access, Texel texel, cudaSurfaceObject_t surface, int edge, int form,
            int layer, int x, int y = 0, int z = 0)
{
    unsigned words[4];
    static_assert(sizeof words % sizeof texel == 0, "a surface has no such type");
    kb_guest_fetch request = {surface, access, form, 0, layer, {}, sizeof texel, edge};
    request.index[0] = x;
    request.index[1] = y;
    request.index[2] = z;
    memcpy(words, &texel, sizeof texel);
    kb_guest_table->fetch(&request, words);
    memcpy(&texel, words, sizeof texel);
    return texel;
}

} // namespace __kb

#define KB_LIST(...) __VA_ARGS__
#define KB_PLACE(parameters)                         \
    cudaSurfaceObject_t surface, KB_LIST parameters, \
        cudaSurfaceBoundaryMode edge = cudaBoundaryModeTrap
#define KB_SURFACE(stem, parameters, ...)                                       \
    template <class Texel> Texel stem##read(KB_PLACE(parameters))               \
    {                                                                           \
        return __kb::touch(KB_GUEST_LOAD, Texel(), surface, edge, __VA_ARGS__); \
    }                                                                           \
    template <class Texel> void stem##read(Texel *out, KB_PLACE(parameters))    \
    {                                                                           \
        *out = __kb::touch(KB_GUEST_LOAD, Texel(), surface, edge, __VA_ARGS__); \
    }                                                                           \
    template <class Texel> void stem##write(Texel texel, KB_PLACE(parameters))  \
    {                                                                           \
        __kb::touch(KB_GUEST_STORE, texel, surface, edge, __VA_ARGS__);         \
    }
KB_SURFACE(surf1D, (int x), 1, 0, x)
KB_SURFACE(surf2D, (int x, int y), 2, 0, x, y)
KB_SURFACE(surf3D, (int x, int y, int z), 3, 0, x, y, z)
KB_SURFACE(surf1DLayered, (int x, int layer), 1 | KB_GUEST_LAYERED, layer, x)
KB_SURFACE(surf2DLayered, (int x, int y, int layer), 2 | KB_GUEST_LAYERED, layer, x, y)
KB_SURFACE(surfCubemap, (int x, int y, int face), 2 | KB_GUEST_CUBEMAP, face, x, y)
KB_SURFACE(surfCubemapLayered, (int x, int y, int face), 2 | KB_GUEST_CUBEMAP | KB_GUEST_LAYERED,
           face, x, y)
#undef KB_SURFACE
#undef KB_PLACE
#undef KB_LIST

inline cudaError_t cudaCreateSurfaceObject(cudaSurfaceObject_t *out,
                                           const cudaResourceDesc *resource)
{
    if (!out || !resource || resource->resType != cudaResourceTypeArray ||
        !resource->res.array.array)
        return __kb::report(cudaErrorInvalidValue);
    kb_guest_texture surface = __kb::texels(*resource);
    surface.is_surface = true;
    return __kb::report(kb_guest_table->texture_create(&surface, out));
}

inline cudaError_t cudaDestroySurfaceObject(cudaSurfaceObject_t surface)
{
    return cudaDestroyTextureObject(surface);
}

#endif
