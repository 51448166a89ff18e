// Blocks that use each other's shared memory.
#include <cooperative_groups.h>

namespace cg = cooperative_groups;

__global__ void __cluster_dims__(2, 2, 1) reads_a_neighbour(int *y, int at, bool waits)
{
    __shared__ int values[48];
    auto cluster = cg::this_cluster();
    int block = blockIdx.y * gridDim.x + blockIdx.x;
    values[threadIdx.x] = 1000 * block + threadIdx.x;
    if (waits) cluster.sync();
    int *next = cluster.map_shared_rank(values, (cluster.block_rank() + 1) % cluster.num_blocks());
    y[block * 48 + threadIdx.x] = next[threadIdx.x + at];
    cluster.sync();
}

// Each block of a cluster holds 8 of the bins.
__global__ void counts(int *bins, const int *x)
{
    extern __shared__ int own[];
    auto cluster = cg::this_cluster();
    int value = x[blockIdx.x * blockDim.x + threadIdx.x];
    if (threadIdx.x < 8) own[threadIdx.x] = 0;
    cluster.sync();
    atomicAdd(cluster.map_shared_rank(own, value / 8) + value % 8, 1);
    cluster.sync();
    if (threadIdx.x < 8) atomicAdd(bins + cluster.block_rank() * 8 + threadIdx.x, own[threadIdx.x]);
}

cudaError_t count_in_clusters(int *bins, const int *x, int blocks, unsigned size)
{
    cudaLaunchAttribute attribute = {cudaLaunchAttributeClusterDimension};
    attribute.val.clusterDim = {size, 1, 1};
    cudaLaunchConfig_t config = {dim3(blocks), dim3(300), 8 * sizeof(int), nullptr, &attribute, 1};
    return cudaLaunchKernelEx(&config, counts, bins, x);
}
