// Reads textures at given coordinates.
#include <cuda_runtime.h>

template <class T> __global__ void along(T *out, cudaTextureObject_t texture, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = tex1D<T>(texture, x[i]);
}

template <class T>
__global__ void across(T *out, cudaTextureObject_t texture, const float2 *at, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = tex2D<T>(texture, at[i].x, at[i].y);
}

__global__ void fetch(float *out, cudaTextureObject_t texture, const int *at, int n)
{
    if (threadIdx.x < n) out[threadIdx.x] = tex1Dfetch<float>(texture, at[threadIdx.x]);
}

__global__ void both(float *out, cudaTextureObject_t fetched, cudaTextureObject_t sampled)
{
    *out = tex1Dfetch<float>(fetched, 1) + tex1D<float>(sampled, 1);
}

struct Source {
    cudaTextureObject_t texture;
    float gain;
};

__global__ void late(float *out, Source source, long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
    *out = source.gain * tex1D<float>(source.texture, 0.5f);
}

// Makes its own texture, as programs do.
void resample(float *out, const float *image, int height, int width, const float2 *at, int n)
{
    cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
    cudaResourceDesc resource = {};
    cudaTextureDesc reading = {};
    cudaTextureObject_t texture;
    size_t row = width * sizeof(float);
    cudaMallocArray(&resource.res.array.array, &format, width, height);
    cudaMemcpy2DToArray(resource.res.array.array, 0, 0, image, row, row, height, cudaMemcpyDefault);
    resource.resType = cudaResourceTypeArray;
    reading.addressMode[0] = reading.addressMode[1] = cudaAddressModeClamp;
    reading.filterMode = cudaFilterModeLinear;
    cudaCreateTextureObject(&texture, &resource, &reading, NULL);
    across<<<1, n>>>(out, texture, at, n);
    cudaDeviceSynchronize();
    cudaDestroyTextureObject(texture);
    cudaFreeArray(resource.res.array.array);
}
