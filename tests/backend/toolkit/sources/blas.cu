// cuBLAS's products. Each function returns cuBLAS's status. Matrices are column-major.
#include <cublasLt.h>
#include <cublas_v2.h>

struct Shape {
    int on_a, on_b, m, n, k, lda, ldb, ldc;
};
#define OPERATIONS(s) cublasOperation_t(s.on_a), cublasOperation_t(s.on_b), s.m, s.n, s.k

static cublasHandle_t handle()
{
    static cublasHandle_t own;
    if (!own) cublasCreate(&own);
    return own;
}

#define PRODUCTS(name, prefix, Real)                                                        \
    int name##gemm(Shape s, float alpha, const Real *a, const Real *b, float beta, Real *c) \
    {                                                                                       \
        Real x = alpha, y = beta;                                                           \
        return prefix##gemm(handle(), OPERATIONS(s), &x, a, s.lda, b, s.ldb, &y, c, s.ldc); \
    }
PRODUCTS(s, cublasS, float)
PRODUCTS(d, cublasD, double)
PRODUCTS(h, cublasH, half)

// Passes alpha and beta (`factors`) in device memory, and runs on a new stream.
int gemm_on_stream(Shape s, const float *factors, const float *a, const float *b, float *c)
{
    cublasHandle_t own;
    cudaStream_t stream, got;
    cublasPointerMode_t pointers;
    cublasMath_t math;
    cudaStreamCreate(&stream);
    int status = cublasCreate(&own);
    status |= cublasSetStream(own, stream) | cublasSetPointerMode(own, CUBLAS_POINTER_MODE_DEVICE) |
              cublasSetMathMode(own, CUBLAS_TF32_TENSOR_OP_MATH);
    status |= cublasGetStream(own, &got) | cublasGetPointerMode(own, &pointers) |
              cublasGetMathMode(own, &math);
    status |= cublasSgemm(own, OPERATIONS(s), factors, a, s.lda, b, s.ldb, factors + 1, c, s.ldc);
    cudaStreamSynchronize(stream);
    status |= cublasDestroy(own);
    cudaStreamDestroy(stream);
    return got == stream && pointers == CUBLAS_POINTER_MODE_DEVICE &&
                   math == CUBLAS_TF32_TENSOR_OP_MATH
               ? status
               : -1;
}

// Every batch has the same b.
int gemm_strided(Shape s, const float *a, const float *b, float *c, int batches)
{
    float one = 1;
    return cublasSgemmStridedBatched(handle(), OPERATIONS(s), &one, a, s.lda, s.m * s.k, b, s.ldb,
                                     0, &one, c, s.ldc, s.m * s.n, batches);
}

// Runs a batch of three products, which take the matrices of `a` in reverse order.
int gemm_listed(Shape s, const float *a, const float *b, float *c, bool extended)
{
    const float *pointers[9];
    for (int i = 0; i < 3; i++) {
        pointers[i] = a + (2 - i) * s.m * s.k;
        pointers[3 + i] = b;
        pointers[6 + i] = c + i * s.m * s.n;
    }
    float **list, one = 1;
    cudaMalloc(&list, sizeof pointers);
    cudaMemcpy(list, pointers, sizeof pointers, cudaMemcpyHostToDevice);
    void **any = (void **)list;
    int status = extended
                     ? cublasGemmBatchedEx(handle(), OPERATIONS(s), &one, any, CUDA_R_32F, s.lda,
                                           any + 3, CUDA_R_32F, s.ldb, &one, any + 6, CUDA_R_32F,
                                           s.ldc, 3, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT)
                     : cublasSgemmBatched(handle(), OPERATIONS(s), &one, list, s.lda, list + 3,
                                          s.ldb, &one, list + 6, s.ldc, 3);
    cudaFree(list);
    return status;
}

// c = 2ab - c
int gemm_mixed(Shape s, const void *a, const void *b, int in, void *c, int out, int compute)
{
    float floats[] = {2, -1};
    double doubles[] = {2, -1};
    int ints[] = {2, -1};
    half halves[] = {2.f, -1.f};
    const void *alpha = floats, *beta = floats + 1;
    if (compute == CUBLAS_COMPUTE_64F) alpha = doubles, beta = doubles + 1;
    if (compute == CUBLAS_COMPUTE_32I) alpha = ints, beta = ints + 1;
    if (compute == CUBLAS_COMPUTE_16F) alpha = halves, beta = halves + 1;
    return cublasGemmEx(handle(), OPERATIONS(s), alpha, a, cudaDataType(in), s.lda, b,
                        cudaDataType(in), s.ldb, beta, c, cudaDataType(out), s.ldc,
                        cublasComputeType_t(compute), CUBLAS_GEMM_DEFAULT);
}

// y = 2ax - y
int gemv(int on_a, int m, int n, const double *a, int lda, const double *x, int incx, double *y,
         int incy)
{
    double alpha = 2, beta = -1;
    return cublasDgemv(handle(), cublasOperation_t(on_a), m, n, &alpha, a, lda, x, incx, &beta, y,
                       incy);
}

// Puts a 2x2 corner of a 3x3 matrix in x[0..4), and then x[0] and x[2] in x[4..6).
int copies(float *x)
{
    float nine[] = {1, 2, 3, 4, 5, 6, 7, 8, 9}, two[2];
    int status = cublasSetMatrix(2, 2, sizeof *x, nine, 3, x, 2);
    status |= cublasGetVector(2, sizeof *x, x, 2, two, 1);
    return status | cublasSetVector(2, sizeof *x, two, 1, x + 4, 1);
}

bool no_handle_is_named()
{
    float one = 1;
    cublasStatus_t status = cublasSgemm(nullptr, CUBLAS_OP_N, CUBLAS_OP_N, 1, 1, 1, &one, nullptr,
                                        1, nullptr, 1, &one, nullptr, 1);
    return !strcmp(cublasGetStatusName(status), "CUBLAS_STATUS_NOT_INITIALIZED") &&
           !strcmp(cublasGetStatusString(status), "the library was not initialized");
}

// d = epilogue(ab / 4 + beta * c)
int lt_matmul(Shape s, int type, const void *a, const void *b, float beta, const void *c, void *d,
              int epilogue = 1, void *bias = nullptr, void *aux = nullptr, long aux_ld = 0,
              int batches = 1, int order = 0)
{
    cublasLtHandle_t lt;
    cublasLtMatmulDesc_t how;
    cublasLtMatmulPreference_t preference;
    cublasLtMatrixLayout_t layouts[3];
    size_t room = 32 << 20;
    void *workspace;
    cudaMalloc(&workspace, room);
    cublasLtCreate(&lt);
    cublasLtMatmulDescCreate(&how, CUBLAS_COMPUTE_32F, CUDA_R_32F);
    cublasLtMatmulPreferenceCreate(&preference);
    int status = cublasLtMatmulPreferenceSetAttribute(
        preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, &room, sizeof room);
#define SET(name, value) \
    status |= cublasLtMatmulDescSetAttribute(how, CUBLASLT_MATMUL_DESC_##name, &value, sizeof value)
    SET(TRANSA, s.on_a);
    SET(TRANSB, s.on_b);
    SET(EPILOGUE, epilogue);
    if (bias) SET(BIAS_POINTER, bias);
    if (aux) SET(EPILOGUE_AUX_POINTER, aux);
    if (aux) SET(EPILOGUE_AUX_LD, aux_ld);
    int shapes[3][3] = {{s.on_a ? s.k : s.m, s.on_a ? s.m : s.k, s.lda},
                        {s.on_b ? s.n : s.k, s.on_b ? s.k : s.n, s.ldb},
                        {s.m, s.n, s.ldc}};
    for (int i = 0; i < 3; i++) {
        long step = shapes[i][0] * shapes[i][1];
        cublasLtMatrixLayoutCreate(&layouts[i], cudaDataType(type), shapes[i][0], shapes[i][1],
                                   shapes[i][2]);
#define LAY(name, value)                                                                          \
    status |= cublasLtMatrixLayoutSetAttribute(layouts[i], CUBLASLT_MATRIX_LAYOUT_##name, &value, \
                                               sizeof value)
        LAY(ORDER, order);
        LAY(BATCH_COUNT, batches);
        if (batches > 1) LAY(STRIDED_BATCH_OFFSET, step);
    }
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    float alpha = 0.25f;
    if (!status)
        status = cublasLtMatmulAlgoGetHeuristic(lt, how, layouts[0], layouts[1], layouts[2],
                                                layouts[2], preference, 1, &best, &found);
    if (!status && !found) status = -1;
    if (!status)
        status = cublasLtMatmul(lt, how, &alpha, a, layouts[0], b, layouts[1], &beta, c, layouts[2],
                                d, layouts[2], &best.algo, workspace, room, 0);
    cudaFree(workspace);
    for (auto layout : layouts) cublasLtMatrixLayoutDestroy(layout);
    cublasLtMatmulPreferenceDestroy(preference);
    cublasLtMatmulDescDestroy(how);
    cublasLtDestroy(lt);
    return status;
}
