/* Measuring a kb_tensor, and copying between tensors with any strides. */
#pragma once

#include "backend/backend.h"

enum { KB_MOST_AXES = KB_STRIDED_AXES - 1 }; /* A copy adds an axis for an element's bytes. */

/* Counts the elements, and returns whether the array is dense: row-major with no gaps. */
static inline bool kb_tensor_measure(const kb_tensor *tensor, size_t *out_count)
{
    int64_t count = 1;
    bool dense = true;
    for (int32_t axis = tensor->ndim; axis--;) {
        dense &= !tensor->strides || tensor->shape[axis] == 1 || tensor->strides[axis] == count;
        count *= tensor->shape[axis];
    }
    *out_count = (size_t)count;
    return dense || !count;
}

static inline char *kb_tensor_start(const kb_tensor *tensor)
{
    return tensor->data ? (char *)tensor->data + tensor->byte_offset : NULL;
}

/* Returns the size of the memory that the elements span, gaps included, and gives its start. */
size_t kb_tensor_span(const kb_tensor *tensor, char **out_start);

static inline bool kb_tensor_on_host(const kb_tensor *tensor)
{
    return tensor->memory == KB_MEMORY_HOST || tensor->memory == KB_MEMORY_PINNED;
}

static inline bool kb_tensor_on_device(const kb_tensor *tensor)
{
    return tensor->memory == KB_MEMORY_CUDA || tensor->memory == KB_MEMORY_MANAGED;
}

static inline size_t kb_tensor_item_size(const kb_tensor *tensor)
{
    return (size_t)tensor->dtype.bits * tensor->dtype.lanes / 8;
}

static inline bool kb_tensor_is_dense(const kb_tensor *tensor)
{
    size_t count;
    return kb_tensor_measure(tensor, &count);
}

static inline size_t kb_tensor_count(const kb_tensor *tensor)
{
    size_t count;
    kb_tensor_measure(tensor, &count);
    return count;
}

static inline size_t kb_tensor_size(const kb_tensor *tensor) /* In bytes, without gaps. */
{
    return kb_tensor_count(tensor) * kb_tensor_item_size(tensor);
}

/* Describes `data` as a dense host array with the shape and dtype of `like`. */
static inline kb_tensor kb_host_tensor_like(const kb_tensor *like, void *data)
{
    return (kb_tensor){data, KB_MEMORY_HOST, 0, like->ndim, like->dtype, like->shape};
}

/* Fails for a device that is neither the host nor a CUDA GPU. */
kb_error *kb_check_memory(const kb_tensor *tensor);

/* Copies between tensors with the same shape and dtype. Between the host and a GPU, either the host
 * memory must be pinned or both tensors must be dense. */
kb_error *kb_tensor_copy(const kb_scope *scope, const kb_tensor *to, const kb_tensor *from);
kb_error *kb_tensor_clear(const kb_scope *scope, const kb_tensor *tensor);
/* Returns whether the tensors' spans (see kb_tensor_span) overlap. */
bool kb_tensors_overlap(const kb_tensor *a, const kb_tensor *b);
