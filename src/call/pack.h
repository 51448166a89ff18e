/* Values to bytes, and bytes to values. Messages continue "argument 'x' (float *) ". */
#ifndef KB_CALL_PACK_H
#define KB_CALL_PACK_H

#include "call/frame.h"

/* `to` is zeroed, and need not be aligned. */
kb_error *kb_pack(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
kb_error *kb_pack_address(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* An array behind a pointer or a reference. */
kb_error *kb_pack_array(kb_frame *frame, const kb_type *type, kb_value *value, void *to);
/* A host array's elements, as a value of `type`. */
kb_error *kb_pack_array_copy(kb_frame *frame, const kb_type *type, const kb_value *value, void *to);

/* Whether an array's dtype, and for a struct its last axis, suits elements of `target`. */
kb_error *kb_check_dtype(kb_frame *frame, const kb_type *target, const kb_value *value);
/* Fails for a device that is neither the host nor a CUDA GPU. */
kb_error *kb_check_memory(const kb_tensor *tensor);
KB_COLD kb_error *kb_wrong_dtype(const char *name, kb_dtype wanted, kb_dtype got);

/* "needs `wanted`, got ...", or the error that a KB_VALUE_REFUSED carries. */
KB_COLD kb_error *kb_pack_refuse(kb_arena *arena, const char *wanted, const kb_value *value);

kb_value kb_unpack(kb_arena *arena, const kb_type *type, const unsigned char *from);
/* Replaces the caller's items whose bytes changed. */
void kb_apply_update(kb_arena *arena, const kb_update *update);

/* Returns whether the array is row-major with no gaps. */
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

/* The size of the memory from the lowest element to the highest, gaps included. */
size_t kb_tensor_span(const kb_tensor *tensor, char **out_start);

static inline bool kb_tensor_on_host(const kb_tensor *tensor)
{
    return tensor->memory == KB_MEMORY_HOST || tensor->memory == KB_MEMORY_PINNED;
}

static inline bool kb_tensor_on_device(const kb_tensor *tensor)
{
    return tensor->memory == KB_MEMORY_CUDA || tensor->memory == KB_MEMORY_MANAGED;
}

/* Whether the function may write `value` through a pointer or reference of `type`. */
static inline bool kb_may_write(const kb_type *type, const kb_value *value)
{
    return (value->flags & KB_VALUE_OUTPUT) ||
           (!(type->flags & KB_TYPE_TO_CONST) && !(value->flags & KB_VALUE_CONST));
}

static inline size_t kb_tensor_item_size(const kb_tensor *tensor)
{
    return (size_t)tensor->dtype.bits * tensor->dtype.lanes / 8;
}

#endif
