/* cuBLAS's products of real matrices, with handles and copies. kb_blas_missing.h has the rest. */
#ifndef CUBLAS_V2_H_
#define CUBLAS_V2_H_

#include "kb_blas_missing.h"
#include "kb_gemm.h"

#define cublasCreate_v2 cublasCreate
#define cublasDestroy_v2 cublasDestroy
#define cublasSetStream_v2 cublasSetStream
#define cublasSgemm_v2 cublasSgemm
#define cublasDgemm_v2 cublasDgemm
#define cublasSgemv_v2 cublasSgemv
#define cublasDgemv_v2 cublasDgemv

struct cublasContext {
    cudaStream_t stream;
    cublasMath_t math;
    cublasPointerMode_t pointers;
    cublasAtomicsMode_t atomics;
};

inline cublasStatus_t cublasCreate(cublasHandle_t *out)
{
    if (!out) return CUBLAS_STATUS_INVALID_VALUE;
    *out = new (std::nothrow) cublasContext();
    return *out ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

inline cublasStatus_t cublasDestroy(cublasHandle_t handle)
{
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    delete handle;
    return CUBLAS_STATUS_SUCCESS;
}

inline cublasStatus_t cublasGetVersion(cublasHandle_t, int *out)
{
    if (!out) return CUBLAS_STATUS_INVALID_VALUE;
    *out = CUBLAS_VERSION;
    return CUBLAS_STATUS_SUCCESS;
}

#define KB_SETTING(name, Value, field, is_valid)                              \
    inline cublasStatus_t cublasSet##name(cublasHandle_t handle, Value value) \
    {                                                                         \
        if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;                    \
        if (!(is_valid)) return CUBLAS_STATUS_INVALID_VALUE;                  \
        handle->field = value;                                                \
        return CUBLAS_STATUS_SUCCESS;                                         \
    }                                                                         \
    inline cublasStatus_t cublasGet##name(cublasHandle_t handle, Value *out)  \
    {                                                                         \
        if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;                    \
        if (!out) return CUBLAS_STATUS_INVALID_VALUE;                         \
        *out = handle->field;                                                 \
        return CUBLAS_STATUS_SUCCESS;                                         \
    }
KB_SETTING(Stream, cudaStream_t, stream, true)
KB_SETTING(MathMode, cublasMath_t, math,
           (unsigned(value) & ~CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION) <= 3)
KB_SETTING(PointerMode, cublasPointerMode_t, pointers, unsigned(value) <= 1)
KB_SETTING(AtomicsMode, cublasAtomicsMode_t, atomics, unsigned(value) <= 1)
#undef KB_SETTING

inline cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t)
{
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    return size_t(workspace) % 256 ? CUBLAS_STATUS_INVALID_VALUE : CUBLAS_STATUS_SUCCESS;
}

namespace __kb::blas
{

inline cublasStatus_t copy_matrix(int rows, int columns, int size, const void *from, int from_ld,
                                  void *to, int to_ld, cudaStream_t stream)
{
    if (rows < 0 || columns < 0 || size <= 0 || from_ld <= 0 || to_ld <= 0)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!rows || !columns) return CUBLAS_STATUS_SUCCESS;
    return cudaMemcpy2DAsync(to, size_t(to_ld) * size, from, size_t(from_ld) * size,
                             size_t(rows) * size, columns, cudaMemcpyDefault, stream)
               ? CUBLAS_STATUS_MAPPING_ERROR
               : CUBLAS_STATUS_SUCCESS;
}

inline Matrix stored(const void *data, cudaDataType type, int ld, long long batch_step = 0)
{
    return {data, type, 1, ld, batch_step};
}

inline Matrix listed(const void *pointers, cudaDataType type, int ld)
{
    return {pointers, type, 1, ld, 0, true};
}

/* Checks the arguments. `a` and `b` are as they are stored. `run` lets a call of one type compile
 * only that type's product. */
template <auto run>
cublasStatus_t gemm(cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m,
                    int n, int k, const void *alpha, Matrix a, Matrix b, const void *beta, Matrix c,
                    int batches, cudaDataType scale, Site site = {})
{
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!is_operation(on_a) || !is_operation(on_b) || m < 0 || n < 0 || k < 0 || batches < 0 ||
        a.column_step < (std::max)(1, on_a ? k : m) ||
        b.column_step < (std::max)(1, on_b ? n : k) || c.column_step < (std::max)(1, m))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!m || !n || !batches) return CUBLAS_STATUS_SUCCESS;
    if (!alpha || !beta) return CUBLAS_STATUS_INVALID_VALUE;
    Product p = {m, n, k, batches, {}, {}, on_a ? a.transposed() : a, on_b ? b.transposed() : b,
                 c, c};
    if (!has_types(p, scale, site) || (scale == CUDA_R_32I && (a.column_step | b.column_step) % 4))
        return CUBLAS_STATUS_NOT_SUPPORTED;
    p.alpha = {alpha, scale, handle->pointers == CUBLAS_POINTER_MODE_DEVICE};
    p.beta = {beta, scale, handle->pointers == CUBLAS_POINTER_MODE_DEVICE};
    if (!c.data && !handle->pointers && !p.alpha.get() && p.beta.get() == 1)
        return CUBLAS_STATUS_SUCCESS;
    if (!c.data) return CUBLAS_STATUS_INVALID_VALUE;
    run(scale, p, handle->stream);
    return CUBLAS_STATUS_SUCCESS;
}

template <class Sum> void multiply_only(cudaDataType, const Product &p, cudaStream_t stream)
{
    multiply<Sum>(p, stream);
}

/* As in BLAS, a vector with a negative step starts at its far end. */
template <class Real> Matrix column(const Real *data, cudaDataType type, int length, long long step)
{
    return {step < 0 ? data - (length - 1) * step : data, type, step};
}

template <class Real>
cublasStatus_t gemv(cublasHandle_t handle, cublasOperation_t on_a, int m, int n, const Real *alpha,
                    Matrix a, const Real *x, int incx, const Real *beta, Real *y, int incy)
{
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!is_operation(on_a) || m < 0 || n < 0 || a.column_step < (std::max)(1, m) || !incy)
        return CUBLAS_STATUS_INVALID_VALUE;
    if (!m || !n) return CUBLAS_STATUS_SUCCESS;
    if (!alpha || !beta) return CUBLAS_STATUS_INVALID_VALUE;
    int rows = on_a ? n : m, depth = on_a ? m : n;
    bool on_device = handle->pointers == CUBLAS_POINTER_MODE_DEVICE;
    Product p = {rows, 1, depth, 1, {alpha, a.type, on_device}, {beta, a.type, on_device}};
    p.a = on_a ? a.transposed() : a;
    p.b = column(x, a.type, depth, incx);
    p.c = p.d = column(y, a.type, rows, incy);
    multiply<Real>(p, handle->stream);
    return CUBLAS_STATUS_SUCCESS;
}

/* Older programs give the compute type as a cudaDataType. */
struct ComputeType {
    cudaDataType scale;
    ComputeType(cudaDataType type) : scale(type) {}
    ComputeType(cublasComputeType_t type) : scale(scale_type(type)) {}
};

} // namespace __kb::blas

#define KB_COPIES(name, ...)                                                           \
    inline cublasStatus_t cublas##name(KB_COPY_PARAMETERS)                             \
    {                                                                                  \
        return __kb::blas::copy_matrix(__VA_ARGS__, nullptr);                          \
    }                                                                                  \
    inline cublasStatus_t cublas##name##Async(KB_COPY_PARAMETERS, cudaStream_t stream) \
    {                                                                                  \
        return __kb::blas::copy_matrix(__VA_ARGS__, stream);                           \
    }
#define KB_COPY_PARAMETERS int n, int size, const void *x, int incx, void *y, int incy
KB_COPIES(SetVector, 1, n, size, x, incx, y, incy)
KB_COPIES(GetVector, 1, n, size, x, incx, y, incy)
#undef KB_COPY_PARAMETERS
#define KB_COPY_PARAMETERS int m, int n, int size, const void *a, int lda, void *b, int ldb
KB_COPIES(SetMatrix, m, n, size, a, lda, b, ldb)
KB_COPIES(GetMatrix, m, n, size, a, lda, b, ldb)
#undef KB_COPY_PARAMETERS
#undef KB_COPIES

/* What every form of gemm begins with. */
#define KB_SHAPE \
    cublasHandle_t handle, cublasOperation_t on_a, cublasOperation_t on_b, int m, int n, int k
#define KB_GEMM(run, ...) \
    return __kb::blas::gemm<__kb::blas::run>(handle, on_a, on_b, m, n, k, alpha, __VA_ARGS__)

#define KB_PRODUCTS(prefix, Real, type, Sum)                                                       \
    inline cublasStatus_t prefix##gemmStridedBatched(                                              \
        KB_SHAPE, const Real *alpha, const Real *a, int lda, long long stride_a, const Real *b,    \
        int ldb, long long stride_b, const Real *beta, Real *c, int ldc, long long stride_c,       \
        int batches)                                                                               \
    {                                                                                              \
        KB_GEMM(multiply_only<Sum>, __kb::blas::stored(a, type, lda, stride_a),                    \
                __kb::blas::stored(b, type, ldb, stride_b), beta,                                  \
                __kb::blas::stored(c, type, ldc, stride_c), batches, type);                        \
    }                                                                                              \
    inline cublasStatus_t prefix##gemmBatched(                                                     \
        KB_SHAPE, const Real *alpha, const Real *const a[], int lda, const Real *const b[],        \
        int ldb, const Real *beta, Real *const c[], int ldc, int batches)                          \
    {                                                                                              \
        KB_GEMM(multiply_only<Sum>, __kb::blas::listed(a, type, lda),                              \
                __kb::blas::listed(b, type, ldb), beta, __kb::blas::listed(c, type, ldc), batches, \
                type);                                                                             \
    }                                                                                              \
    inline cublasStatus_t prefix##gemm(KB_SHAPE, const Real *alpha, const Real *a, int lda,        \
                                       const Real *b, int ldb, const Real *beta, Real *c, int ldc) \
    {                                                                                              \
        return prefix##gemmStridedBatched(handle, on_a, on_b, m, n, k, alpha, a, lda, 0, b, ldb,   \
                                          0, beta, c, ldc, 0, 1);                                  \
    }
KB_PRODUCTS(cublasS, float, CUDA_R_32F, float)
KB_PRODUCTS(cublasD, double, CUDA_R_64F, double)
KB_PRODUCTS(cublasH, __half, CUDA_R_16F, float)
#undef KB_PRODUCTS

#define KB_GEMV(name, Real, type)                                                                  \
    inline cublasStatus_t name(cublasHandle_t handle, cublasOperation_t on_a, int m, int n,        \
                               const Real *alpha, const Real *a, int lda, const Real *x, int incx, \
                               const Real *beta, Real *y, int incy)                                \
    {                                                                                              \
        return __kb::blas::gemv(handle, on_a, m, n, alpha, __kb::blas::stored(a, type, lda), x,    \
                                incx, beta, y, incy);                                              \
    }
KB_GEMV(cublasSgemv, float, CUDA_R_32F)
KB_GEMV(cublasDgemv, double, CUDA_R_64F)
#undef KB_GEMV

inline cublasStatus_t cublasGemmStridedBatchedEx(
    KB_SHAPE, const void *alpha, const void *a, cudaDataType a_type, int lda, long long stride_a,
    const void *b, cudaDataType b_type, int ldb, long long stride_b, const void *beta, void *c,
    cudaDataType c_type, int ldc, long long stride_c, int batches, __kb::blas::ComputeType compute,
    cublasGemmAlgo_t, __kb::Site site = __kb::Site::here())
{
    KB_GEMM(multiply_as, __kb::blas::stored(a, a_type, lda, stride_a),
            __kb::blas::stored(b, b_type, ldb, stride_b), beta,
            __kb::blas::stored(c, c_type, ldc, stride_c), batches, compute.scale, site);
}

inline cublasStatus_t cublasGemmBatchedEx(KB_SHAPE, const void *alpha, const void *const a[],
                                          cudaDataType a_type, int lda, const void *const b[],
                                          cudaDataType b_type, int ldb, const void *beta,
                                          void *const c[], cudaDataType c_type, int ldc,
                                          int batches, __kb::blas::ComputeType compute,
                                          cublasGemmAlgo_t, __kb::Site site = __kb::Site::here())
{
    KB_GEMM(multiply_as, __kb::blas::listed(a, a_type, lda), __kb::blas::listed(b, b_type, ldb),
            beta, __kb::blas::listed(c, c_type, ldc), batches, compute.scale, site);
}

inline cublasStatus_t cublasGemmEx(KB_SHAPE, const void *alpha, const void *a, cudaDataType a_type,
                                   int lda, const void *b, cudaDataType b_type, int ldb,
                                   const void *beta, void *c, cudaDataType c_type, int ldc,
                                   __kb::blas::ComputeType compute, cublasGemmAlgo_t,
                                   __kb::Site site = __kb::Site::here())
{
    KB_GEMM(multiply_as, __kb::blas::stored(a, a_type, lda), __kb::blas::stored(b, b_type, ldb),
            beta, __kb::blas::stored(c, c_type, ldc), 1, compute.scale, site);
}

inline cublasStatus_t cublasSgemmEx(KB_SHAPE, const float *alpha, const void *a,
                                    cudaDataType a_type, int lda, const void *b,
                                    cudaDataType b_type, int ldb, const float *beta, void *c,
                                    cudaDataType c_type, int ldc,
                                    __kb::Site site = __kb::Site::here())
{
    KB_GEMM(multiply_only<float>, __kb::blas::stored(a, a_type, lda),
            __kb::blas::stored(b, b_type, ldb), beta, __kb::blas::stored(c, c_type, ldc), 1,
            CUDA_R_32F, site);
}

#undef KB_SHAPE
#undef KB_GEMM

#endif
