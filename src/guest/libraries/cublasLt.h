/* cublasLtMatmul on real matrices in the order of rows or of columns, with every epilogue. */
#ifndef KB_CUBLASLT_H
#define KB_CUBLASLT_H

#include "cublas_v2.h"
#include "kb_blaslt_types.h"

/* A cublasHandle_t may be cast to a cublasLtHandle_t, so they are one thing. */
inline cublasStatus_t cublasLtCreate(cublasLtHandle_t *out)
{
    return cublasCreate((cublasHandle_t *)out);
}
inline cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle)
{
    return cublasDestroy((cublasHandle_t)handle);
}
inline size_t cublasLtGetVersion() { return CUBLAS_VERSION; }
inline const char *cublasLtGetStatusName(cublasStatus_t status)
{
    return cublasGetStatusName(status);
}
inline const char *cublasLtGetStatusString(cublasStatus_t status)
{
    return cublasGetStatusString(status);
}

namespace __kb::blas
{

template <class Descriptor> cublasStatus_t initialise(Descriptor *out, const Descriptor &value)
{
    if (!out) return CUBLAS_STATUS_INVALID_VALUE;
    *out = value;
    return CUBLAS_STATUS_SUCCESS;
}

template <class Descriptor> cublasStatus_t create(Descriptor **out, const Descriptor &value)
{
    if (!out) return CUBLAS_STATUS_INVALID_VALUE;
    *out = new (std::nothrow) Descriptor(value);
    return *out ? CUBLAS_STATUS_SUCCESS : CUBLAS_STATUS_ALLOC_FAILED;
}

inline cublasStatus_t set_attribute(Attribute attribute, const void *value, size_t size)
{
    if (!attribute.address || !value || size != attribute.size) return CUBLAS_STATUS_INVALID_VALUE;
    memcpy(attribute.address, value, size);
    return CUBLAS_STATUS_SUCCESS;
}

/* A size of zero asks for the size. */
inline cublasStatus_t get_attribute(Attribute attribute, void *out, size_t size, size_t *out_size)
{
    if (!attribute.address || (size ? !out || size != attribute.size : !out_size))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (size) memcpy(out, attribute.address, size);
    if (out_size) *out_size = attribute.size;
    return CUBLAS_STATUS_SUCCESS;
}

/* The bits of cublasLtEpilogue_t. */
enum Epilogue {
    with_relu = 2,
    with_bias = 4,
    with_relu_gradient = 8,
    with_bias_gradient = 16,
    with_gelu = 32,
    with_gelu_gradient = 64,
    with_aux = 128,
};

inline bool is_epilogue(unsigned epilogue)
{
    unsigned forward = epilogue & ~(with_bias | with_aux),
             backward = epilogue & ~with_bias_gradient;
    return epilogue == CUBLASLT_EPILOGUE_DEFAULT || epilogue == CUBLASLT_EPILOGUE_BIAS ||
           epilogue == CUBLASLT_EPILOGUE_BGRADA || epilogue == CUBLASLT_EPILOGUE_BGRADB ||
           forward == with_relu || forward == with_gelu || backward == CUBLASLT_EPILOGUE_DRELU ||
           backward == CUBLASLT_EPILOGUE_DGELU;
}

/* Whether the layout, after the operation, is that of a matrix of this shape. */
inline bool lay_out(cublasLtMatrixLayout_t layout, int operation, uint64_t rows, uint64_t columns,
                    Matrix *out, Site site)
{
    if (layout->order != CUBLASLT_ORDER_COL && layout->order != CUBLASLT_ORDER_ROW)
        refuse(site, "a cuBLASLt matrix in a tiled order");
    bool by_rows = layout->order == CUBLASLT_ORDER_ROW;
    *out = {nullptr, layout->type, 1, layout->ld, layout->batch_step};
    if (by_rows != (operation != CUBLAS_OP_N)) *out = out->transposed();
    return is_operation(operation) && layout->rows == (operation ? columns : rows) &&
           layout->columns == (operation ? rows : columns) &&
           layout->ld >= int64_t(by_rows ? layout->columns : layout->rows);
}

/* Checks the descriptors, and fills in all but the factors and the four matrices' addresses. */
inline cublasStatus_t describe(cublasLtMatmulDesc_t how, cublasLtMatrixLayout_t a,
                               cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c,
                               cublasLtMatrixLayout_t d, Product *p, Site site)
{
    if (!how || !a || !b || !c || !d || !is_epilogue(how->epilogue))
        return CUBLAS_STATUS_INVALID_VALUE;
    if (how->pointers > CUBLASLT_POINTER_MODE_DEVICE) refuse(site, "cuBLASLt's vectors of alpha");
    for (void *scale : how->fp8_scales)
        if (scale) refuse(site, "cuBLASLt's scaling factors for fp8");
    if (d->type == CUDA_R_8I) refuse(site, "a cuBLASLt product with a result in int8");

    *p = {int64_t(d->rows), int64_t(d->columns), int64_t(how->on_a ? a->rows : a->columns),
          d->batches};
    if (!lay_out(a, how->on_a, p->m, p->k, &p->a, site) ||
        !lay_out(b, how->on_b, p->k, p->n, &p->b, site) ||
        !lay_out(c, how->on_c, p->m, p->n, &p->c, site) ||
        !lay_out(d, CUBLAS_OP_N, p->m, p->n, &p->d, site) || d->batches < 0 ||
        a->batches != d->batches || b->batches != d->batches || c->batches != d->batches)
        return CUBLAS_STATUS_INVALID_VALUE;
    unsigned epilogue = how->epilogue;
    if (!has_types(*p, how->scale, site) || how->scale != scale_type(how->compute) || how->on_c ||
        (epilogue != CUBLASLT_EPILOGUE_DEFAULT && (d->order || how->scale == CUDA_R_32I)) ||
        (how->bias_type != -1 && how->bias_type != d->type &&
         epilogue != CUBLASLT_EPILOGUE_DEFAULT) ||
        (how->aux_type != -1 && how->aux_type != d->type && epilogue & with_aux))
        return CUBLAS_STATUS_NOT_SUPPORTED;

    p->activation = epilogue & with_relu            ? Activation::relu
                    : epilogue & with_gelu          ? Activation::gelu
                    : epilogue & with_relu_gradient ? Activation::relu_gradient
                    : epilogue & with_gelu_gradient ? Activation::gelu_gradient
                                                    : Activation::none;
    if (epilogue & with_bias) p->bias = {how->bias, d->type, 1, 0, how->bias_batch_step};
    if (epilogue & with_aux) {
        int unit = epilogue & (with_relu | with_relu_gradient) ? 128 : 8;
        if (how->aux_ld < p->m || how->aux_ld % unit || how->aux_batch_step % unit)
            return CUBLAS_STATUS_INVALID_VALUE;
        p->aux = {how->aux, d->type, 1, how->aux_ld, how->aux_batch_step};
    }
    return CUBLAS_STATUS_SUCCESS;
}

/* A bias's gradient is the sums of some matrix's rows: its product with a column of ones. */
inline void sum_rows(cublasLtMatmulDesc_t how, const Product &of, cudaStream_t stream)
{
    static const signed char one = 1;
    Product p = {of.m, 1, of.k, of.batches, 1, 0, of.a, {&one, CUDA_R_8I}};
    if (how->epilogue == CUBLASLT_EPILOGUE_BGRADB) p.a = of.b.transposed(), p.m = of.n;
    if (how->epilogue & with_bias_gradient) p.a = of.d, p.k = of.n;
    p.d = {how->bias, of.d.type, 1, 0, how->bias_batch_step};
    multiply_as(how->scale, p, stream);
}

} // namespace __kb::blas

#define KB_DESCRIPTOR(name, Attributes)                                                            \
    inline cublasStatus_t name##Destroy(name##_t descriptor)                                       \
    {                                                                                              \
        delete descriptor;                                                                         \
        return CUBLAS_STATUS_SUCCESS;                                                              \
    }                                                                                              \
    inline cublasStatus_t name##SetAttribute(name##_t descriptor, Attributes attribute,            \
                                             const void *value, size_t size)                       \
    {                                                                                              \
        if (!descriptor) return CUBLAS_STATUS_INVALID_VALUE;                                       \
        return __kb::blas::set_attribute(descriptor->find(attribute), value, size);                \
    }                                                                                              \
    inline cublasStatus_t name##GetAttribute(name##_t descriptor, Attributes attribute, void *out, \
                                             size_t size, size_t *out_size)                        \
    {                                                                                              \
        if (!descriptor) return CUBLAS_STATUS_INVALID_VALUE;                                       \
        return __kb::blas::get_attribute(descriptor->find(attribute), out, size, out_size);        \
    }
KB_DESCRIPTOR(cublasLtMatrixLayout, cublasLtMatrixLayoutAttribute_t)
KB_DESCRIPTOR(cublasLtMatmulDesc, cublasLtMatmulDescAttributes_t)
KB_DESCRIPTOR(cublasLtMatmulPreference, cublasLtMatmulPreferenceAttributes_t)
#undef KB_DESCRIPTOR

inline cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *out, cudaDataType type,
                                                 uint64_t rows, uint64_t columns, int64_t ld)
{
    return __kb::blas::create(out, {type, rows, columns, ld});
}
inline cublasStatus_t cublasLtMatrixLayoutInit(cublasLtMatrixLayout_t out, cudaDataType type,
                                               uint64_t rows, uint64_t columns, int64_t ld)
{
    return __kb::blas::initialise(out, {type, rows, columns, ld});
}
inline cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *out,
                                               cublasComputeType_t compute, cudaDataType scale)
{
    return __kb::blas::create(out, {compute, scale});
}
inline cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDesc_t out, cublasComputeType_t compute,
                                             cudaDataType scale)
{
    return __kb::blas::initialise(out, {compute, scale});
}
inline cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *out)
{
    return __kb::blas::create(out, {});
}
inline cublasStatus_t cublasLtMatmulPreferenceInit(cublasLtMatmulPreference_t out)
{
    return __kb::blas::initialise(out, {});
}

inline cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t handle, cublasLtMatmulDesc_t how, cublasLtMatrixLayout_t a,
    cublasLtMatrixLayout_t b, cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
    cublasLtMatmulPreference_t preference, int capacity, cublasLtMatmulHeuristicResult_t results[],
    int *out_count, __kb::Site site = __kb::Site::here())
{
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    if (!preference || capacity < 1 || !results || !out_count) return CUBLAS_STATUS_INVALID_VALUE;
    __kb::blas::Product p;
    cublasStatus_t status = __kb::blas::describe(how, a, b, c, d, &p, site);
    *out_count = status == CUBLAS_STATUS_SUCCESS;
    results[0] = {{}, 0, status, 1};
    return status;
}

inline cublasStatus_t
cublasLtMatmul(cublasLtHandle_t handle, cublasLtMatmulDesc_t how, const void *alpha, const void *a,
               cublasLtMatrixLayout_t a_layout, const void *b, cublasLtMatrixLayout_t b_layout,
               const void *beta, const void *c, cublasLtMatrixLayout_t c_layout, void *d,
               cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t *, void *, size_t,
               cudaStream_t stream, __kb::Site site = __kb::Site::here())
{
    if (!handle) return CUBLAS_STATUS_NOT_INITIALIZED;
    __kb::blas::Product p;
    cublasStatus_t status =
        __kb::blas::describe(how, a_layout, b_layout, c_layout, d_layout, &p, site);
    if (status || !p.m || !p.n) return status;
    bool gives_sums = how->epilogue & (__kb::blas::with_bias_gradient | CUBLASLT_EPILOGUE_BGRADA |
                                       CUBLASLT_EPILOGUE_BGRADB);
    if (!alpha || !beta || !d || (p.k && (!a || !b)) ||
        (how->epilogue & __kb::blas::with_aux && !how->aux) ||
        ((gives_sums || how->epilogue & __kb::blas::with_bias) && !how->bias))
        return CUBLAS_STATUS_INVALID_VALUE;
    p.alpha = {alpha, how->scale, how->pointers == CUBLASLT_POINTER_MODE_DEVICE};
    p.beta = {beta, how->scale, how->pointers == CUBLASLT_POINTER_MODE_DEVICE};
    if (!c && p.beta.get()) return CUBLAS_STATUS_INVALID_VALUE;
    p.a.data = a, p.b.data = b, p.c.data = c, p.d.data = d;
    __kb::blas::multiply_as(how->scale, p, stream);
    if (gives_sums) __kb::blas::sum_rows(how, p, stream);
    return CUBLAS_STATUS_SUCCESS;
}

#endif
