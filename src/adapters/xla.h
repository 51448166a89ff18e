/* The parts of XLA's FFI that the handlers use. A test compares them with jaxlib's c_api.h. */
#pragma once

#include "kernbind.h"

enum {
    KB_XLA_FFI_Extension_Metadata = 1,
    KB_XLA_FFI_Error_Code_INVALID_ARGUMENT = 3,
    KB_XLA_FFI_Error_Code_RESOURCE_EXHAUSTED = 8,
    KB_XLA_FFI_Error_Code_INTERNAL = 13,
    KB_XLA_FFI_DataType_TOKEN = 17,
    KB_XLA_FFI_AttrType_ARRAY = 1,
    KB_XLA_FFI_AttrType_STRING = 4,
    KB_XLA_FFI_ExecutionStage_EXECUTE = 3,
    KB_XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE = 1
};

/* Minor versions of FFI version 0: the oldest that has all we use, and the newest we tested. */
enum { KB_XLA_OLDEST_MINOR = 1, KB_XLA_NEWEST_MINOR = 3 };

/* X(XLA's name, XLA's number, kernbind's dtype code, bits) */
#define KB_XLA_DTYPES(X)          \
    X(PRED, 1, BOOL, 8)           \
    X(S8, 2, INT, 8)              \
    X(S16, 3, INT, 16)            \
    X(S32, 4, INT, 32)            \
    X(S64, 5, INT, 64)            \
    X(U8, 6, UINT, 8)             \
    X(U16, 7, UINT, 16)           \
    X(U32, 8, UINT, 32)           \
    X(U64, 9, UINT, 64)           \
    X(F16, 10, FLOAT, 16)         \
    X(F32, 11, FLOAT, 32)         \
    X(F64, 12, FLOAT, 64)         \
    X(C64, 15, COMPLEX, 64)       \
    X(BF16, 16, BFLOAT, 16)       \
    X(C128, 18, COMPLEX, 128)     \
    X(F8E5M2, 19, FLOAT8_E5M2, 8) \
    X(F8E4M3FN, 20, FLOAT8_E4M3, 8)

typedef struct kb_xla_version {
    size_t struct_size;
    void *extension_start;
    int major_version, minor_version;
} kb_xla_version;

typedef struct kb_xla_metadata {
    size_t struct_size;
    kb_xla_version api_version;
    uint32_t traits;
} kb_xla_metadata;

typedef struct kb_xla_extension {
    size_t struct_size;
    int type;
    struct kb_xla_extension *next;
    kb_xla_metadata *metadata; /* Present if `type` is KB_XLA_FFI_Extension_Metadata. */
} kb_xla_extension;

typedef struct kb_xla_error_args {
    size_t struct_size;
    void *extension_start;
    const char *message;
    int errc;
} kb_xla_error_args;

typedef struct kb_xla_stream_args {
    size_t struct_size;
    void *extension_start, *ctx, *stream;
} kb_xla_stream_args;

typedef struct kb_xla_api {
    size_t struct_size;
    void *extension_start;
    kb_xla_version api_version;
    void *internal_api;
    void *(*XLA_FFI_Error_Create)(kb_xla_error_args *args);
    void *unused[3];
    void *(*XLA_FFI_Stream_Get)(kb_xla_stream_args *args);
} kb_xla_api;

typedef struct kb_xla_buffer {
    size_t struct_size;
    void *extension_start;
    int dtype;
    void *data;
    int64_t rank, *dims;
} kb_xla_buffer;

typedef struct kb_xla_buffers { /* Arguments or results. */
    size_t struct_size;
    void *extension_start;
    int64_t size;
    int *types;
    kb_xla_buffer **args;
} kb_xla_buffers;

typedef struct kb_xla_text {
    const char *ptr;
    size_t len;
} kb_xla_text;

typedef struct kb_xla_array {
    int dtype;
    size_t size;
    void *data;
} kb_xla_array;

typedef struct kb_xla_attributes { /* Sorted by name. */
    size_t struct_size;
    void *extension_start;
    int64_t size;
    int *types;
    kb_xla_text **names;
    void **attrs;
} kb_xla_attributes;

typedef struct kb_xla_frame {
    size_t struct_size;
    kb_xla_extension *extension_start;
    const kb_xla_api *api;
    void *ctx;
    int stage;
    kb_xla_buffers args, rets;
    kb_xla_attributes attrs;
} kb_xla_frame;

/* Python finds these handlers by name. Only kb_xla_cuda_captured may be put in a CUDA graph. */
KB_API void *kb_xla_host(kb_xla_frame *frame);
KB_API void *kb_xla_cuda(kb_xla_frame *frame);
KB_API void *kb_xla_cuda_captured(kb_xla_frame *frame);
