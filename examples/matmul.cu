/* C[M,N] = A[M,K] * B[K,N]; row-major float32.
 *
 * Block   16x16 threads own one tile of C, a cell each, and walk K in steps of 16.
 * Shared  one tile of A and one of B; reads past an edge give zero. */
constexpr int TILE = 16;

// One cell of c per thread. Launch with 16x16 blocks that cover c.
__global__ void matmul_kernel(float *c, const float *a, const float *b, int m, int n, int k)
{
    __shared__ float a_tile[TILE][TILE], b_tile[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float sum = 0;
    for (int start = 0; start < k; start += TILE) {
        a_tile[y][x] = row < m && start + x < k ? a[row * k + start + x] : 0;
        b_tile[y][x] = column < n && start + y < k ? b[(start + y) * n + column] : 0;
        __syncthreads();
        for (int i = 0; i < TILE; i++) sum += a_tile[y][i] * b_tile[i][x];
        __syncthreads();
    }
    if (row < m && column < n) c[row * n + column] = sum;
}

// Copies a and b to the device, multiplies them there, and copies the product back.
cudaError_t matmul(float *c, const float *a, const float *b, int m, int n, int k)
{
    size_t a_count = (size_t)m * k, b_count = (size_t)k * n, c_count = (size_t)m * n;
    float *d_a;
    if (cudaError_t status = cudaMalloc(&d_a, (a_count + b_count + c_count) * sizeof(float)))
        return status;
    float *d_b = d_a + a_count, *d_c = d_b + b_count;
    cudaMemcpy(d_a, a, a_count * sizeof(float), cudaMemcpyHostToDevice);
    cudaMemcpy(d_b, b, b_count * sizeof(float), cudaMemcpyHostToDevice);
    dim3 grid((n + TILE - 1) / TILE, (m + TILE - 1) / TILE);
    matmul_kernel<<<grid, dim3(TILE, TILE)>>>(d_c, d_a, d_b, m, n, k);
    cudaMemcpy(c, d_c, c_count * sizeof(float), cudaMemcpyDeviceToHost);
    return cudaFree(d_a);
}
