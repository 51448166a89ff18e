// Kernels with one fault each. The tests find a line by the comment at its end.
#include <cooperative_groups.h>
#include <cuda_fp16.h>

__global__ void off_by_one(float *y, const float *x, int n)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i <= n) y[i] = i < n ? x[i] : -1; // writes past y
}

__global__ void reads_at(float *y, const float *x, int at) { *y = __ldg(x + at); } // reads x

__global__ void writes_byte(unsigned char *y, int at) { y[at] = 1; } // writes a byte

__global__ void reads_vector(float4 *y, const float *x, int at)
{
    *y = *reinterpret_cast<const float4 *>(x + at); // reads a vector
}

__global__ void writes_halves(half *y, int at)
{
    *reinterpret_cast<half2 *>(y + at) = __floats2half2_rn(1, 2); // writes halves
}

__global__ void writes_vector(float *y, int at)
{
    ((float4 *)&y[at])[1] = make_float4(1, 2, 3, 4); // writes a vector
}

__global__ void copies(char *y, const char *x, int size) { memcpy(y, x, size); } // copies

__global__ void writes_input(const float *x) { *const_cast<float *>(x) = 1; } // writes an input

void on_allocation(int size, int at, bool frees)
{
    unsigned char *memory;
    cudaMalloc(&memory, size);
    if (frees) cudaFree(memory);
    writes_byte<<<1, 1>>>(memory, at);
    cudaFree(memory);
}

void on_host_memory()
{
    unsigned char local[4];
    writes_byte<<<1, 1>>>(local, 0);
}

void copies_back(float *y, int allocated, int copied)
{
    float *memory;
    cudaMalloc(&memory, allocated * sizeof *y);
    cudaMemset(memory, 0, allocated * sizeof *y);
    cudaMemcpy(y, memory, copied * sizeof *y, cudaMemcpyDeviceToHost); // copies back
    cudaFree(memory);
}

__global__ void on_device_heap(int *y, int at)
{
    volatile int *own = new int[3];
    own[at] = 1; // writes the heap
    *y = own[at];
    delete[] own;
}

__device__ __attribute__((noinline)) void store(int *to, int at) { to[at] = at; } // stores

__device__ int table[8], after_table[8];

__global__ void overruns(int *y, int what, int at)
{
    __shared__ int first[16], second[16], rows[4][4];
    extern __shared__ int dynamic[];
    int local[4] = {};
    first[0] = second[0] = rows[0][0] = 0;
    if (what == 0) first[at] = 1;   // indexes shared
    if (what == 1) rows[1][at] = 1; // indexes a row
    if (what == 2) local[at] = 1;   // indexes local
    if (what == 3) dynamic[at] = 1; // indexes dynamic
    if (what == 4) store(first, at);
    if (what == 5) store(second, at);
    if (what == 6) store(table, at);
    *y = first[0] + second[0] + rows[0][0] + local[at & 3] + after_table[0];
}

__device__ void fill(int *to, int count)
{
    for (int i = 0; i < count; i++) to[i] = i; // fills
}

__global__ void overruns_local_by_pointer(int *y, int count)
{
    int local[4];
    fill(local, count);
    *y = local[count & 3];
}

__global__ void lacks_barrier(int *y)
{
    __shared__ int values[64];
    values[threadIdx.x] = 0;
    __syncthreads();
    values[threadIdx.x] = threadIdx.x;         // writes its slot
    y[threadIdx.x] = values[63 - threadIdx.x]; // reads another's
}

__global__ void lacks_second_barrier(int *y)
{
    __shared__ int values[64];
    for (int round = 0; round < 2; round++) {
        values[threadIdx.x] = round; // refills
        __syncthreads();
        y[threadIdx.x] += values[threadIdx.x ^ 32]; // uses
    }
}

__global__ void syncs_too_few(int *y, unsigned width)
{
    __shared__ int values[64];
    values[threadIdx.x] = 0;
    __syncthreads();
    values[threadIdx.x] = 1; // offers
    __syncwarp(width == 32 ? ~0u : 0xffffu << (threadIdx.x & 16));
    y[threadIdx.x] = values[threadIdx.x ^ width]; // takes
}

__global__ void lacks_atomic(int *total) { *total += 1; } // adds

__global__ void writes_one_slot(int *y) { *y = blockIdx.x + 7; } // overwrites

__global__ void clears_while_counting(int *total)
{
    if (blockIdx.x == 0) *total = 0; // clears
    atomicAdd(total, 1);             // counts
}

__global__ void shares_a_byte(unsigned *words)
{
    if (threadIdx.x == 0) words[0] = 1;                            // writes the word
    if (threadIdx.x == 40) reinterpret_cast<char *>(words)[3] = 2; // writes its byte
}

__global__ void lacks_fence(int *parts, unsigned *done, int *total, bool in_block)
{
    parts[blockIdx.x] = 1; // publishes
    if (in_block) __threadfence_block();
    if (atomicInc(done, gridDim.x) == gridDim.x - 1) *total = parts[0]; // collects
}

__global__ void barrier_in_branch(int *y)
{
    if (threadIdx.x < 16) __syncthreads(); // some wait
    y[threadIdx.x] = 1;
}

__global__ void two_barriers(int *y)
{
    auto block = cooperative_groups::this_thread_block();
    if (threadIdx.x < 32) {
        block.sync(); // the first half waits
        y[threadIdx.x] = 1;
    } else {
        block.sync(); // the second half waits
        y[threadIdx.x] = 2;
    }
}

__global__ void uneven_loop(int *y, int n)
{
    for (int i = threadIdx.x; i < n; i += blockDim.x) {
        y[threadIdx.x] = i;
        __syncthreads(); // waits each round
    }
}

__global__ void wrong_mask(int *y, bool leaves_itself_out)
{
    if (leaves_itself_out || threadIdx.x < 16)
        y[threadIdx.x] = __shfl_sync(leaves_itself_out ? 0xffff : ~0u, 1, 0); // shuffles
    __syncthreads();
}

__global__ void reads_unwritten(int *y, int filled, bool dynamically)
{
    __shared__ int fixed[64];
    extern __shared__ int dynamic[];
    int *values = dynamically ? dynamic : fixed;
    if (threadIdx.x < filled || blockIdx.x == 0) values[threadIdx.x] = 1;
    __syncthreads();
    y[blockIdx.x * 64 + threadIdx.x] = values[63 - threadIdx.x]; // reads what was filled
}

__global__ void counts_in_unwritten(int *y)
{
    __shared__ int count;
    atomicAdd(&count, 1); // counts in shared
    __syncthreads();
    y[threadIdx.x] = count;
}

__global__ void skips_some(float *y, const float *x, int n, int step)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n && i % step != step - 1) y[i] = x[i];
}

__global__ void histogram(int *counts, const int *x, int n)
{
    if (threadIdx.x < n) atomicAdd(&counts[x[threadIdx.x]], 1); // bins
}

#ifndef WITHOUT_CHILDREN // Most of compute-sanitizer's tools cannot check such a module.
__global__ void child_overruns(unsigned char *y, int at) { writes_byte<<<1, 1>>>(y, at); }
#endif

__global__ void divides(int *y, int by) { *y /= by; } // divides
