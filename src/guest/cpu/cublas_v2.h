/* cuBLAS, declared and never defined. A function that calls it is reported as needing a missing
 * symbol, and the rest of its file still runs on the CPU. */
#ifndef CUBLAS_V2_H_
#define CUBLAS_V2_H_
#define CUBLAS_API_H_

#include "cuComplex.h"
#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "cuda_runtime.h"

typedef struct cublasContext *cublasHandle_t;
typedef cudaDataType cublasDataType_t;

typedef enum {
    CUBLAS_STATUS_SUCCESS = 0,
    CUBLAS_STATUS_NOT_INITIALIZED = 1,
    CUBLAS_STATUS_ALLOC_FAILED = 3,
    CUBLAS_STATUS_INVALID_VALUE = 7,
    CUBLAS_STATUS_ARCH_MISMATCH = 8,
    CUBLAS_STATUS_MAPPING_ERROR = 11,
    CUBLAS_STATUS_EXECUTION_FAILED = 13,
    CUBLAS_STATUS_INTERNAL_ERROR = 14,
    CUBLAS_STATUS_NOT_SUPPORTED = 15,
    CUBLAS_STATUS_LICENSE_ERROR = 16,
} cublasStatus_t;

typedef enum {
    CUBLAS_OP_N = 0,
    CUBLAS_OP_T = 1,
    CUBLAS_OP_C = 2,
} cublasOperation_t;

typedef enum {
    CUBLAS_FILL_MODE_LOWER = 0,
    CUBLAS_FILL_MODE_UPPER = 1,
    CUBLAS_FILL_MODE_FULL = 2,
} cublasFillMode_t;

typedef enum {
    CUBLAS_POINTER_MODE_HOST = 0,
    CUBLAS_POINTER_MODE_DEVICE = 1,
} cublasPointerMode_t;

typedef enum {
    CUBLAS_GEMM_DFALT = -1,
    CUBLAS_GEMM_DEFAULT = -1,
    CUBLAS_GEMM_DEFAULT_TENSOR_OP = 99,
    CUBLAS_GEMM_DFALT_TENSOR_OP = 99,
} cublasGemmAlgo_t;

typedef enum {
    CUBLAS_DEFAULT_MATH = 0,
    CUBLAS_TENSOR_OP_MATH = 1,
    CUBLAS_PEDANTIC_MATH = 2,
    CUBLAS_TF32_TENSOR_OP_MATH = 3,
    CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16,
} cublasMath_t;

typedef enum {
    CUBLAS_COMPUTE_16F = 64,
    CUBLAS_COMPUTE_16F_PEDANTIC = 65,
    CUBLAS_COMPUTE_32F = 68,
    CUBLAS_COMPUTE_32F_PEDANTIC = 69,
    CUBLAS_COMPUTE_32F_FAST_16F = 74,
    CUBLAS_COMPUTE_32F_FAST_16BF = 75,
    CUBLAS_COMPUTE_32F_FAST_TF32 = 77,
    CUBLAS_COMPUTE_64F = 70,
    CUBLAS_COMPUTE_64F_PEDANTIC = 71,
    CUBLAS_COMPUTE_32I = 72,
    CUBLAS_COMPUTE_32I_PEDANTIC = 73,
} cublasComputeType_t;

#define KB_BLAS_PRODUCTS(prefix, Real)                                                         \
    cublasStatus_t prefix##gemm(cublasHandle_t, cublasOperation_t, cublasOperation_t, int m,   \
                                int n, int k, const Real *alpha, const Real *a, int lda,       \
                                const Real *b, int ldb, const Real *beta, Real *c, int ldc);   \
    cublasStatus_t prefix##gemmBatched(                                                        \
        cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n, int k,             \
        const Real *alpha, const Real *const a[], int lda, const Real *const b[], int ldb,     \
        const Real *beta, Real *const c[], int ldc, int batches);                              \
    cublasStatus_t prefix##gemmStridedBatched(                                                 \
        cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n, int k,             \
        const Real *alpha, const Real *a, int lda, long long stride_a, const Real *b, int ldb, \
        long long stride_b, const Real *beta, Real *c, int ldc, long long stride_c, int batches);

#define KB_BLAS(prefix, Real)                                                                      \
    KB_BLAS_PRODUCTS(prefix, Real)                                                                 \
    cublasStatus_t prefix##gemv(cublasHandle_t, cublasOperation_t, int m, int n,                   \
                                const Real *alpha, const Real *a, int lda, const Real *x,          \
                                int incx, const Real *beta, Real *y, int incy);                    \
    cublasStatus_t prefix##geam(cublasHandle_t, cublasOperation_t, cublasOperation_t, int m,       \
                                int n, const Real *alpha, const Real *a, int lda,                  \
                                const Real *beta, const Real *b, int ldb, Real *c, int ldc);       \
    cublasStatus_t prefix##axpy(cublasHandle_t, int n, const Real *alpha, const Real *x, int incx, \
                                Real *y, int incy);                                                \
    cublasStatus_t prefix##copy(cublasHandle_t, int n, const Real *x, int incx, Real *y,           \
                                int incy);                                                         \
    cublasStatus_t prefix##scal(cublasHandle_t, int n, const Real *alpha, Real *x, int incx);      \
    cublasStatus_t prefix##dot(cublasHandle_t, int n, const Real *x, int incx, const Real *y,      \
                               int incy, Real *result);                                            \
    cublasStatus_t prefix##nrm2(cublasHandle_t, int n, const Real *x, int incx, Real *result);     \
    cublasStatus_t prefix##asum(cublasHandle_t, int n, const Real *x, int incx, Real *result);

extern "C" {

cublasStatus_t cublasCreate(cublasHandle_t *);
cublasStatus_t cublasDestroy(cublasHandle_t);
cublasStatus_t cublasSetStream(cublasHandle_t, cudaStream_t);
cublasStatus_t cublasGetStream(cublasHandle_t, cudaStream_t *);
cublasStatus_t cublasSetMathMode(cublasHandle_t, cublasMath_t);
cublasStatus_t cublasSetPointerMode(cublasHandle_t, cublasPointerMode_t);
cublasStatus_t cublasSetWorkspace(cublasHandle_t, void *workspace, size_t size);
const char *cublasGetStatusName(cublasStatus_t);
const char *cublasGetStatusString(cublasStatus_t);

cublasStatus_t cublasSetVector(int n, int element_size, const void *x, int incx, void *y, int incy);
cublasStatus_t cublasGetVector(int n, int element_size, const void *x, int incx, void *y, int incy);
cublasStatus_t cublasSetMatrix(int rows, int columns, int element_size, const void *a, int lda,
                               void *b, int ldb);
cublasStatus_t cublasGetMatrix(int rows, int columns, int element_size, const void *a, int lda,
                               void *b, int ldb);

KB_BLAS(cublasS, float)
KB_BLAS(cublasD, double)
KB_BLAS_PRODUCTS(cublasH, __half)

cublasStatus_t cublasGemmEx(cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n,
                            int k, const void *alpha, const void *a, cudaDataType, int lda,
                            const void *b, cudaDataType, int ldb, const void *beta, void *c,
                            cudaDataType, int ldc, cublasComputeType_t, cublasGemmAlgo_t);
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, cublasOperation_t, cublasOperation_t,
                                          int m, int n, int k, const void *alpha, const void *a,
                                          cudaDataType, int lda, long long stride_a, const void *b,
                                          cudaDataType, int ldb, long long stride_b,
                                          const void *beta, void *c, cudaDataType, int ldc,
                                          long long stride_c, int batches, cublasComputeType_t,
                                          cublasGemmAlgo_t);

} // extern "C"

/* Older programs give the compute type as a cudaDataType. */
cublasStatus_t cublasGemmEx(cublasHandle_t, cublasOperation_t, cublasOperation_t, int m, int n,
                            int k, const void *alpha, const void *a, cudaDataType, int lda,
                            const void *b, cudaDataType, int ldb, const void *beta, void *c,
                            cudaDataType, int ldc, cudaDataType, cublasGemmAlgo_t);
cublasStatus_t cublasGemmStridedBatchedEx(cublasHandle_t, cublasOperation_t, cublasOperation_t,
                                          int m, int n, int k, const void *alpha, const void *a,
                                          cudaDataType, int lda, long long stride_a, const void *b,
                                          cudaDataType, int ldb, long long stride_b,
                                          const void *beta, void *c, cudaDataType, int ldc,
                                          long long stride_c, int batches, cudaDataType,
                                          cublasGemmAlgo_t);

#undef KB_BLAS_PRODUCTS
#undef KB_BLAS

#endif
