// CUDA arrays of floats in every layout, and the textures and surfaces on them.
#include <cuda_runtime.h>

#include "../../../sources/try.cuh"

enum Form { LINE, PLANE, VOLUME, LINES, PLANES, CUBE, CUBES };

struct Shape {
    Form form;
    int width, height, depth; // 0 for an axis that the array does not have.
};

static size_t at_least_one(int length) { return length ? length : 1; }

// Copies between the whole of `array` and `texels`, which is dense device memory.
static cudaError_t copy(cudaArray_t array, const float *texels, Shape shape, bool to_array)
{
    cudaMemcpy3DParms p = {};
    p.extent = make_cudaExtent(shape.width, at_least_one(shape.height), at_least_one(shape.depth));
    (to_array ? p.dstArray : p.srcArray) = array;
    (to_array ? p.srcPtr : p.dstPtr) = make_cudaPitchedPtr(
        (void *)texels, shape.width * sizeof(float), shape.width, p.extent.height);
    p.kind = cudaMemcpyDeviceToDevice;
    return cudaMemcpy3D(&p);
}

static cudaError_t make_array(cudaResourceDesc *out, const float *texels, Shape shape,
                              unsigned flags = 0)
{
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    if (shape.form == LINES || shape.form == PLANES || shape.form == CUBES)
        flags |= cudaArrayLayered;
    if (shape.form == CUBE || shape.form == CUBES) flags |= cudaArrayCubemap;
    *out = {cudaResourceTypeArray};
    TRY(cudaMalloc3DArray(&out->res.array.array, &format,
                          make_cudaExtent(shape.width, shape.height, shape.depth), flags));
    return copy(out->res.array.array, texels, shape, true);
}

// Each block samples one point of `at`. A point's w is the layer.
__global__ void sample_kernel(float *out, cudaTextureObject_t texture, Form form, const float4 *at)
{
    float4 p = at[blockIdx.x];
    out += blockIdx.x;
    switch (form) {
    case LINE: *out = tex1D<float>(texture, p.x); break;
    case PLANE: *out = tex2DLod<float>(texture, p.x, p.y, 0); break;
    case VOLUME: tex3D(out, texture, p.x, p.y, p.z); break;
    case LINES: *out = tex1DLayered<float>(texture, p.x, p.w); break;
    case PLANES: *out = tex2DLayered<float>(texture, p.x, p.y, p.w); break;
    case CUBE: *out = texCubemap<float>(texture, p.x, p.y, p.z); break;
    case CUBES: *out = texCubemapLayered<float>(texture, p.x, p.y, p.z, p.w); break;
    }
}

// Makes a texture of `texels`, and samples it at the normalized coordinates in `at`.
cudaError_t sample(float *out, const float *texels, Shape shape, Form read_as, bool linear,
                   int3 modes, const float4 *at, int count)
{
    cudaResourceDesc resource;
    cudaTextureDesc reading = {{cudaTextureAddressMode(modes.x), cudaTextureAddressMode(modes.y),
                                cudaTextureAddressMode(modes.z)}};
    cudaTextureObject_t texture;
    reading.filterMode = linear ? cudaFilterModeLinear : cudaFilterModePoint;
    reading.normalizedCoords = 1;
    TRY(make_array(&resource, texels, shape));
    TRY(cudaCreateTextureObject(&texture, &resource, &reading, nullptr));
    sample_kernel<<<count, 1>>>(out, texture, read_as, at);
    TRY(cudaDeviceSynchronize());
    TRY(cudaDestroyTextureObject(texture));
    return cudaFreeArray(resource.res.array.array);
}

__global__ void gather_kernel(float4 *out, cudaTextureObject_t texture, float x, float y)
{
    *out = tex2Dgather<float4>(texture, x, y);
}

cudaError_t gather(float4 *out, const float *texels, Shape shape, float x, float y)
{
    cudaResourceDesc resource;
    cudaTextureDesc reading = {{cudaAddressModeClamp, cudaAddressModeClamp}};
    cudaTextureObject_t texture;
    TRY(make_array(&resource, texels, shape, cudaArrayTextureGather));
    TRY(cudaCreateTextureObject(&texture, &resource, &reading, nullptr));
    gather_kernel<<<1, 1>>>(out, texture, x, y);
    TRY(cudaDeviceSynchronize());
    TRY(cudaDestroyTextureObject(texture));
    return cudaFreeArray(resource.res.array.array);
}

#define EXCHANGE(stem, ...)                                          \
    if (writes)                                                      \
        stem##write(values[blockIdx.x], surface, __VA_ARGS__, edge); \
    else                                                             \
        values[blockIdx.x] = stem##read<float>(surface, __VA_ARGS__, edge)

// Each block reads or writes one point of `at`. A point's z is the slice, layer or face.
__global__ void touch_kernel(float *values, cudaSurfaceObject_t surface, Form form, bool writes,
                             cudaSurfaceBoundaryMode edge, const int3 *at)
{
    int3 p = at[blockIdx.x];
    switch (form) {
    case LINE: EXCHANGE(surf1D, p.x); break;
    case PLANE: EXCHANGE(surf2D, p.x, p.y); break;
    case VOLUME: EXCHANGE(surf3D, p.x, p.y, p.z); break;
    case LINES: EXCHANGE(surf1DLayered, p.x, p.z); break;
    case PLANES: EXCHANGE(surf2DLayered, p.x, p.y, p.z); break;
    case CUBE: EXCHANGE(surfCubemap, p.x, p.y, p.z); break;
    case CUBES: EXCHANGE(surfCubemapLayered, p.x, p.y, p.z); break;
    }
}

cudaError_t touch(float *values, float *texels, Shape shape, bool writes, int edge, const int3 *at,
                  int count)
{
    cudaResourceDesc resource;
    cudaSurfaceObject_t surface;
    TRY(make_array(&resource, texels, shape, cudaArraySurfaceLoadStore));
    TRY(cudaCreateSurfaceObject(&surface, &resource));
    touch_kernel<<<count, 1>>>(values, surface, shape.form, writes, cudaSurfaceBoundaryMode(edge),
                               at);
    TRY(cudaDeviceSynchronize());
    TRY(copy(resource.res.array.array, texels, shape, false));
    TRY(cudaDestroySurfaceObject(surface));
    return cudaFreeArray(resource.res.array.array);
}

// Copies a box from an array into zeroed pitched memory of the same shape, then all of it to `out`.
cudaError_t move_box(float *out, const float *texels, Shape shape, int3 from, int3 to, int3 size)
{
    cudaResourceDesc resource;
    cudaPitchedPtr pitched;
    cudaExtent bytes = make_cudaExtent(shape.width * sizeof(float), shape.height, shape.depth);
    TRY(make_array(&resource, texels, shape));
    TRY(cudaMalloc3D(&pitched, bytes));
    TRY(cudaMemset3D(pitched, 0, bytes));
    cudaMemcpy3DParms box = {}, whole = {};
    box.srcArray = resource.res.array.array;
    box.srcPos = make_cudaPos(from.x, from.y, from.z);
    box.dstPtr = whole.srcPtr = pitched;
    box.dstPos = make_cudaPos(to.x, to.y, to.z);
    box.extent = make_cudaExtent(size.x, size.y, size.z);
    whole.dstPtr = make_cudaPitchedPtr(out, bytes.width, shape.width, shape.height);
    whole.extent = bytes;
    box.kind = whole.kind = cudaMemcpyDeviceToDevice;
    TRY(cudaMemcpy3D(&box));
    TRY(cudaMemcpy3DAsync(&whole));
    TRY(cudaDeviceSynchronize());
    TRY(cudaFree(pitched.ptr));
    return cudaFreeArray(box.srcArray);
}
