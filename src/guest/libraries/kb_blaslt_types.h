/* cuBLASLt's constants, and the descriptors that a product is put together from. */
#ifndef KB_BLASLT_TYPES_H
#define KB_BLASLT_TYPES_H

#include "cublas_api.h"

typedef struct {
    uint64_t data[8];
} cublasLtMatmulAlgo_t;

typedef struct {
    cublasLtMatmulAlgo_t algo;
    size_t workspaceSize;
    cublasStatus_t state;
    float wavesCount;
    int reserved[4];
} cublasLtMatmulHeuristicResult_t;

typedef enum {
    CUBLASLT_EPILOGUE_DEFAULT = 1,
    CUBLASLT_EPILOGUE_RELU = 2,
    CUBLASLT_EPILOGUE_RELU_AUX = 130,
    CUBLASLT_EPILOGUE_BIAS = 4,
    CUBLASLT_EPILOGUE_RELU_BIAS = 6,
    CUBLASLT_EPILOGUE_RELU_AUX_BIAS = 134,
    CUBLASLT_EPILOGUE_DRELU = 136,
    CUBLASLT_EPILOGUE_DRELU_BGRAD = 152,
    CUBLASLT_EPILOGUE_GELU = 32,
    CUBLASLT_EPILOGUE_GELU_AUX = 160,
    CUBLASLT_EPILOGUE_GELU_BIAS = 36,
    CUBLASLT_EPILOGUE_GELU_AUX_BIAS = 164,
    CUBLASLT_EPILOGUE_DGELU = 192,
    CUBLASLT_EPILOGUE_DGELU_BGRAD = 208,
    CUBLASLT_EPILOGUE_BGRADA = 256,
    CUBLASLT_EPILOGUE_BGRADB = 512,
} cublasLtEpilogue_t;

typedef enum {
    CUBLASLT_ORDER_COL = 0,
    CUBLASLT_ORDER_ROW = 1,
    CUBLASLT_ORDER_COL32 = 2,
    CUBLASLT_ORDER_COL4_4R2_8C = 3,
    CUBLASLT_ORDER_COL32_2R_4R4 = 4,
} cublasLtOrder_t;

typedef enum {
    CUBLASLT_POINTER_MODE_HOST = 0,
    CUBLASLT_POINTER_MODE_DEVICE = 1,
    CUBLASLT_POINTER_MODE_DEVICE_VECTOR = 2,
    CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO = 3,
    CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_HOST = 4,
} cublasLtPointerMode_t;

typedef enum {
    CUBLASLT_REDUCTION_SCHEME_NONE = 0,
    CUBLASLT_REDUCTION_SCHEME_INPLACE = 1,
    CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE = 2,
    CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE = 4,
    CUBLASLT_REDUCTION_SCHEME_MASK = 7,
} cublasLtReductionScheme_t;

typedef enum {
    CUBLASLT_MATRIX_LAYOUT_TYPE = 0,
    CUBLASLT_MATRIX_LAYOUT_ORDER = 1,
    CUBLASLT_MATRIX_LAYOUT_ROWS = 2,
    CUBLASLT_MATRIX_LAYOUT_COLS = 3,
    CUBLASLT_MATRIX_LAYOUT_LD = 4,
    CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT = 5,
    CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET = 6,
    CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET = 7,
} cublasLtMatrixLayoutAttribute_t;

typedef enum {
    CUBLASLT_MATMUL_DESC_COMPUTE_TYPE = 0,
    CUBLASLT_MATMUL_DESC_SCALE_TYPE = 1,
    CUBLASLT_MATMUL_DESC_POINTER_MODE = 2,
    CUBLASLT_MATMUL_DESC_TRANSA = 3,
    CUBLASLT_MATMUL_DESC_TRANSB = 4,
    CUBLASLT_MATMUL_DESC_TRANSC = 5,
    CUBLASLT_MATMUL_DESC_EPILOGUE = 7,
    CUBLASLT_MATMUL_DESC_BIAS_POINTER = 8,
    CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE = 10,
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER = 11,
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD = 12,
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE = 13,
    CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET = 15,
    CUBLASLT_MATMUL_DESC_A_SCALE_POINTER = 17,
    CUBLASLT_MATMUL_DESC_B_SCALE_POINTER = 18,
    CUBLASLT_MATMUL_DESC_C_SCALE_POINTER = 19,
    CUBLASLT_MATMUL_DESC_D_SCALE_POINTER = 20,
    CUBLASLT_MATMUL_DESC_AMAX_D_POINTER = 21,
    CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE = 22,
    CUBLASLT_MATMUL_DESC_FAST_ACCUM = 25,
    CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE = 26,
} cublasLtMatmulDescAttributes_t;

typedef enum {
    CUBLASLT_MATMUL_PREF_SEARCH_MODE = 0,
    CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES = 1,
    CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK = 3,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES = 5,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES = 6,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES = 7,
    CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES = 8,
    CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT = 9,
    CUBLASLT_MATMUL_PREF_IMPL_MASK = 12,
} cublasLtMatmulPreferenceAttributes_t;

namespace __kb::blas
{

/* Where a descriptor keeps an attribute; null for one that it lacks. */
struct Attribute {
    void *address = nullptr;
    size_t size = 0;

    Attribute() = default;
    template <class Value> Attribute(Value *field) : address(field), size(sizeof *field) {}
};

} // namespace __kb::blas

typedef struct cublasLtContext *cublasLtHandle_t;

typedef struct cublasLtMatrixLayoutOpaque_t {
    cudaDataType type;
    uint64_t rows, columns;
    int64_t ld, batch_step = 0, plane_offset = 0;
    int32_t order = CUBLASLT_ORDER_COL, batches = 1;

    __kb::blas::Attribute find(cublasLtMatrixLayoutAttribute_t attribute)
    {
        switch (attribute) {
        case CUBLASLT_MATRIX_LAYOUT_TYPE: return &type;
        case CUBLASLT_MATRIX_LAYOUT_ORDER: return &order;
        case CUBLASLT_MATRIX_LAYOUT_ROWS: return &rows;
        case CUBLASLT_MATRIX_LAYOUT_COLS: return &columns;
        case CUBLASLT_MATRIX_LAYOUT_LD: return &ld;
        case CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT: return &batches;
        case CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET: return &batch_step;
        case CUBLASLT_MATRIX_LAYOUT_PLANE_OFFSET: return &plane_offset;
        default: return {};
        }
    }
} *cublasLtMatrixLayout_t;

typedef struct cublasLtMatmulDescOpaque_t {
    cublasComputeType_t compute;
    cudaDataType scale;
    int32_t pointers = CUBLASLT_POINTER_MODE_HOST, on_a = CUBLAS_OP_N, on_b = CUBLAS_OP_N,
            on_c = CUBLAS_OP_N;
    uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    void *bias = nullptr, *aux = nullptr, *fp8_scales[5] = {};
    int64_t bias_batch_step = 0, aux_ld = 0, aux_batch_step = 0;
    int32_t bias_type = -1, aux_type = -1, processors = 0; /* A type of -1 is the result's. */
    int8_t fast_sums = 0;

    __kb::blas::Attribute find(cublasLtMatmulDescAttributes_t attribute)
    {
        switch (attribute) {
        case CUBLASLT_MATMUL_DESC_COMPUTE_TYPE: return &compute;
        case CUBLASLT_MATMUL_DESC_SCALE_TYPE: return &scale;
        case CUBLASLT_MATMUL_DESC_POINTER_MODE: return &pointers;
        case CUBLASLT_MATMUL_DESC_TRANSA: return &on_a;
        case CUBLASLT_MATMUL_DESC_TRANSB: return &on_b;
        case CUBLASLT_MATMUL_DESC_TRANSC: return &on_c;
        case CUBLASLT_MATMUL_DESC_EPILOGUE: return &epilogue;
        case CUBLASLT_MATMUL_DESC_BIAS_POINTER: return &bias;
        case CUBLASLT_MATMUL_DESC_BIAS_BATCH_STRIDE: return &bias_batch_step;
        case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER: return &aux;
        case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD: return &aux_ld;
        case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_BATCH_STRIDE: return &aux_batch_step;
        case CUBLASLT_MATMUL_DESC_SM_COUNT_TARGET: return &processors;
        case CUBLASLT_MATMUL_DESC_A_SCALE_POINTER: return &fp8_scales[0];
        case CUBLASLT_MATMUL_DESC_B_SCALE_POINTER: return &fp8_scales[1];
        case CUBLASLT_MATMUL_DESC_C_SCALE_POINTER: return &fp8_scales[2];
        case CUBLASLT_MATMUL_DESC_D_SCALE_POINTER: return &fp8_scales[3];
        case CUBLASLT_MATMUL_DESC_AMAX_D_POINTER: return &fp8_scales[4];
        case CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_DATA_TYPE: return &aux_type;
        case CUBLASLT_MATMUL_DESC_FAST_ACCUM: return &fast_sums;
        case CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE: return &bias_type;
        default: return {};
        }
    }
} *cublasLtMatmulDesc_t;

/* There is one algorithm, and it meets any preference. */
typedef struct cublasLtMatmulPreferenceOpaque_t {
    uint64_t workspace = 0, implementations = ~0ULL;
    uint32_t search = 0, reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
    uint32_t alignments[4] = {256, 256, 256, 256};
    float waves = 0;

    __kb::blas::Attribute find(cublasLtMatmulPreferenceAttributes_t attribute)
    {
        switch (attribute) {
        case CUBLASLT_MATMUL_PREF_SEARCH_MODE: return &search;
        case CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES: return &workspace;
        case CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK: return &reductions;
        case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES: return &alignments[0];
        case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES: return &alignments[1];
        case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES: return &alignments[2];
        case CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES: return &alignments[3];
        case CUBLASLT_MATMUL_PREF_MAX_WAVES_COUNT: return &waves;
        case CUBLASLT_MATMUL_PREF_IMPL_MASK: return &implementations;
        default: return {};
        }
    }
} *cublasLtMatmulPreference_t;

#endif
