// Mistakes with memory, in kernels and in the host code around them.
#include <cublas_v2.h>
#include <cuda.h>

__device__ int table[4];

__global__ void store(int *y, int index)
{
    y[index] = 1; // stores
}

__global__ void load(int *y, const int *x, int index)
{
    *y = x[index]; // loads
}

template <class T> __global__ void store_in_table(T index) { table[index] = 5; }

void copy_in(int *y, int count)
{
    int values[8] = {};
    cudaMemcpy(y, values, count * sizeof(int), cudaMemcpyHostToDevice); // copies
}

void clear_rows(int rows)
{
    void *memory;
    cudaMalloc(&memory, 64);
    cudaMemset2D(memory, 32, 0, 16, rows); // clears
    cudaFree(memory);
}

void clear_table(int count)
{
    void *address;
    cudaGetSymbolAddress(&address, table);
    cudaMemset(address, 0, count * sizeof(int));
}

// The first two of four elements are set, and all four are copied to more fresh memory.
void read_fresh(int *y, int index, bool from_copy)
{
    int *first, *second;
    cudaMalloc(&first, 4 * sizeof(int));
    cudaMalloc(&second, 4 * sizeof(int));
    cudaMemset(first, 0, sizeof(int));
    store<<<1, 1>>>(first, 1);
    cudaMemcpy(second, first, 4 * sizeof(int), cudaMemcpyDeviceToDevice);
    load<<<1, 1>>>(y, from_copy ? second : first, index);
    cudaFree(first);
    cudaFree(second);
}

void square(float *y, const float *x, int n)
{
    cublasHandle_t handle;
    float one = 1, zero = 0;
    cublasCreate(&handle);
    cublasSgemm(handle, CUBLAS_OP_N, CUBLAS_OP_N, n, n, n, &one, x, n, x, n, &zero, y, n);
    cublasDestroy(handle);
}

int maybe_use_driver(bool uses)
{
    if (uses) cuInit(0); // uses the driver
    return 7;
}

int lacks_return(int *y) { store<<<1, 1>>>(y, 0); }
