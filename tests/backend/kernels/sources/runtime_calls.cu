/* Launchers that use the runtime API. Their pointer parameters are device memory. */
#include <cuda_runtime.h>
#include <vector>

#include "../../../sources/try.cuh"

__constant__ float coefficients[4];
__device__ int visits;

__global__ void scale(float *values, float factor, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) values[i] *= factor;
}

__global__ void add_row_numbers(float *rows, size_t pitch)
{
    ((float *)((char *)rows + blockIdx.x * pitch))[threadIdx.x] += blockIdx.x;
}

__global__ void cubic(float *values)
{
    float x = values[threadIdx.x];
    values[threadIdx.x] =
        ((coefficients[3] * x + coefficients[2]) * x + coefficients[1]) * x + coefficients[0];
    atomicAdd(&visits, 1);
}

__global__ void reverse_in_shared(float *values, int n)
{
    extern __shared__ float copy[];
    for (int i = threadIdx.x; i < n; i += blockDim.x) copy[i] = values[i];
    __syncthreads();
    for (int i = threadIdx.x; i < n; i += blockDim.x) values[i] = copy[n - 1 - i];
}

/* Doubles `in` once in each kind of memory. */
cudaError_t through_each_memory(float *out, const float *in, int n)
{
    size_t bytes = n * sizeof(float);
    float *device, *pinned, *managed;
    TRY(cudaMalloc(&device, bytes));
    TRY(cudaMallocHost(&pinned, bytes));
    TRY(cudaMallocManaged(&managed, bytes));

    TRY(cudaMemcpy(device, in, bytes, cudaMemcpyDeviceToDevice));
    scale<<<(n + 63) / 64, 64>>>(device, 2, n);
    TRY(cudaMemcpy(pinned, device, bytes, cudaMemcpyDeviceToHost));
    for (int i = 0; i < n; i++) managed[i] = 2 * pinned[i];
    scale<<<(n + 63) / 64, 64>>>(managed, 2, n);
    TRY(cudaDeviceSynchronize());
    TRY(cudaMemcpy(out, managed, bytes, cudaMemcpyDefault));

    TRY(cudaFree(device));
    TRY(cudaFreeHost(pinned));
    return cudaFree(managed);
}

cudaError_t fill_bytes(unsigned char *rows, int pitch, int width, int height)
{
    TRY(cudaMemset(rows, 1, pitch * height));
    return cudaMemset2D(rows, pitch, 0x1ff, width, height);
}

cudaError_t through_pitched(float *out, const float *in, int rows, int columns)
{
    size_t width = columns * sizeof(float), pitch;
    float *padded;
    TRY(cudaMallocPitch(&padded, &pitch, width, rows));
    TRY(cudaMemcpy2D(padded, pitch, in, width, width, rows, cudaMemcpyDeviceToDevice));
    add_row_numbers<<<rows, columns>>>(padded, pitch);
    TRY(cudaMemcpy2D(out, width, padded, pitch, width, rows, cudaMemcpyDeviceToDevice));
    return cudaFree(padded);
}

/* Evaluates 1 + 2x + 3x^2 + 4x^3, and returns how many threads ran. */
int through_symbols(float *values, int n)
{
    const float low[] = {1, 2}, high[] = {3, 4};
    void *address;
    int count = -1;
    cudaMemcpyToSymbol(coefficients, low, sizeof low);
    cudaMemcpyToSymbol(coefficients, high, sizeof high, sizeof low);
    cudaGetSymbolAddress(&address, visits);
    cudaMemset(address, 0, sizeof(int));
    cubic<<<1, n>>>(values);
    cudaMemcpyFromSymbol(&count, visits, sizeof count);
    return count;
}

/* Multiplies by 2 on one stream and then by 3 on another. */
cudaError_t across_streams(float *values, int n)
{
    size_t bytes = n * sizeof(float);
    cudaStream_t first, second;
    cudaEvent_t doubled;
    float *work;
    bool called = false;
    TRY(cudaDeviceSynchronize());
    TRY(cudaStreamCreate(&first));
    TRY(cudaStreamCreateWithFlags(&second, cudaStreamNonBlocking));
    TRY(cudaEventCreateWithFlags(&doubled, cudaEventDisableTiming));

    TRY(cudaMallocAsync(&work, bytes, first));
    TRY(cudaMemcpyAsync(work, values, bytes, cudaMemcpyDeviceToDevice, first));
    scale<<<(n + 63) / 64, 64, 0, first>>>(work, 2, n);
    TRY(cudaEventRecord(doubled, first));
    TRY(cudaStreamWaitEvent(second, doubled));
    scale<<<(n + 63) / 64, 64, 0, second>>>(work, 3, n);
    TRY(cudaMemcpyAsync(values, work, bytes, cudaMemcpyDeviceToDevice, second));
    TRY(cudaFreeAsync(work, second));
    TRY(cudaLaunchHostFunc(second, [](void *flag) { *(bool *)flag = true; }, &called));
    TRY(cudaStreamSynchronize(second));

    TRY(cudaEventDestroy(doubled));
    TRY(cudaStreamDestroy(first));
    TRY(cudaStreamDestroy(second));
    return called ? cudaSuccess : cudaErrorUnknown;
}

float milliseconds_to_scale(float *values, int n)
{
    cudaEvent_t start, end;
    float elapsed = -1;
    cudaEventCreate(&start);
    cudaEventCreate(&end);
    cudaEventRecord(start);
    scale<<<(n + 63) / 64, 64>>>(values, 2, n);
    cudaEventRecord(end);
    cudaEventSynchronize(end);
    cudaEventElapsedTime(&elapsed, start, end);
    cudaEventDestroy(start);
    cudaEventDestroy(end);
    return elapsed;
}

cudaError_t scale_by_occupancy(float *values, float factor, int n)
{
    int grid, block, resident;
    TRY(cudaOccupancyMaxPotentialBlockSize(&grid, &block, scale));
    TRY(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&resident, scale, block, 0));
    if (grid < 1 || resident < 1) return cudaErrorUnknown;
    void *args[] = {&values, &factor, &n};
#if CUDART_VERSION >= 12080
    return cudaLaunchKernel(scale, (n + block - 1) / block, block, args, 0, nullptr);
#else
    return cudaLaunchKernel((void *)scale, (n + block - 1) / block, block, args, 0, nullptr);
#endif
}

cudaError_t reverse_with_opt_in(float *values, int n)
{
    int bytes = n * sizeof(float);
    TRY(cudaFuncSetAttribute(reverse_in_shared, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             bytes));
    reverse_in_shared<<<1, 128, bytes>>>(values, n);
    return cudaGetLastError();
}

cudaError_t describe_device(int *out)
{
    int device, multiprocessors;
    cudaDeviceProp p;
    TRY(cudaGetDevice(&device));
    TRY(cudaGetDeviceProperties(&p, device));
    TRY(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
    std::vector<int> facts = {p.warpSize,       p.maxThreadsPerBlock,     p.maxThreadsDim[2],
                              p.maxGridSize[1], int(p.sharedMemPerBlock), p.multiProcessorCount,
                              multiprocessors};
    return cudaMemcpy(out, facts.data(), facts.size() * sizeof(int), cudaMemcpyHostToDevice);
}

static cudaError_t make_mistake(int which)
{
    float host[8] = {};
    void *memory;
    switch (which) {
    case 0: return cudaMalloc(&memory, size_t(1) << 60);
    case 1: return cudaSetDevice(1000);
    case 2: return cudaMemcpyToSymbol(coefficients, host, sizeof host);
    case 3: return cudaMemcpyToSymbol("coefficients", host, sizeof(float));
    default: return cudaMemcpy(host, host + 4, sizeof(float), cudaMemcpyKind(7));
    }
}

const char *name_of_mistake(int which)
{
    cudaError_t status = make_mistake(which);
    cudaGetLastError();
    return cudaGetErrorName(status);
}

cudaError_t last_error_history(int *out)
{
    cudaGetLastError();
    make_mistake(1);
    cudaFree(nullptr); /* A success, which must not clear the error. */
    int history[] = {cudaPeekAtLastError(), cudaGetLastError(), cudaGetLastError()};
    return cudaMemcpy(out, history, sizeof history, cudaMemcpyHostToDevice);
}

const char *error_string(int status) { return cudaGetErrorString(cudaError_t(status)); }
