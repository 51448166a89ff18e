// The source of native_calls_1.kb. It reaches the core in the ways that the other bundles do not.
#include <cassert>
#include <cstdio>
#include <stdexcept>

#include <cooperative_groups.h>

__global__ void warp_operations(unsigned (*y)[7])
{
    unsigned t = threadIdx.x, *own = y[t];
    own[0] = __shfl_sync(~0u, t, 3);
    own[1] = __shfl_xor_sync(~0u, t, 1);
    own[2] = __shfl_down_sync(~0u, t, 2, 8);
    own[3] = __ballot_sync(~0u, t % 2);
    own[4] = __match_any_sync(~0u, t / 8);
    own[5] = __syncthreads_count(t % 4 == 0);
    if (t % 2 == 0) own[6] = __activemask();
}

__global__ void prints(int value) { printf("thread %u has %d\n", threadIdx.x, value); }

__global__ void asserts(int value) { assert(value > 0); }

__global__ void writes(int *address) { *address = 1; }

__global__ void uses_ptx(int *y) { asm("add.s32 %0, %0, 1;" : "+r"(*y)); }

__global__ void rotates(int *x)
{
    int next = x[(blockIdx.x + 1) % gridDim.x];
    cooperative_groups::this_grid().sync();
    x[blockIdx.x] = next;
}

int launch_by_address(int *x, int blocks)
{
    void *args[] = {&x};
    return cudaLaunchCooperativeKernel((void *)rotates, blocks, 1, args);
}

// Gives the results of a fill in registered memory, of two queries, and of a bad call.
void runtime_calls(int *out)
{
    int own = 0;
    cudaHostRegister(&own, sizeof own, 0);
    writes<<<1, 1>>>(&own);
    cudaDeviceSynchronize();
    cudaHostUnregister(&own);
    out[0] = own;
    cudaOccupancyMaxActiveBlocksPerMultiprocessor(out + 1, writes, 256, 0);
    cudaDeviceGetAttribute(out + 2, cudaDevAttrMultiProcessorCount, 0);
    cudaSetDevice(99);
    out[3] = cudaGetLastError();
    out[4] = cudaGetLastError();
}

__global__ void numbers(cudaSurfaceObject_t surface)
{
    int x = threadIdx.x, y = threadIdx.y;
    surf2Dwrite(10 * y + x, surface, x * sizeof(int), y);
}

void through_a_surface(int *out, int height, int width)
{
    cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
    cudaResourceDesc resource = {};
    cudaSurfaceObject_t surface;
    size_t row = width * sizeof(int);
    resource.resType = cudaResourceTypeArray;
    cudaMallocArray(&resource.res.array.array, &format, width, height, cudaArraySurfaceLoadStore);
    cudaCreateSurfaceObject(&surface, &resource);
    numbers<<<1, dim3(width, height)>>>(surface);
    cudaMemcpy2DFromArray(out, row, resource.res.array.array, 0, 0, row, height, cudaMemcpyDefault);
    cudaDestroySurfaceObject(surface);
    cudaFreeArray(resource.res.array.array);
}

void throws() { throw std::runtime_error("thrown by the host"); }

void exits() { exit(3); }
