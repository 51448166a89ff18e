/* The tensors of host code that was written for PyTorch or TensorFlow: their memory, and the means
 * with which the operations in this folder make, view and copy them.
 *
 * A call holds a reference to every tensor made in it, so an operation never releases one. Tensors
 * that only the call still holds are freed between operations, once they take much memory. That
 * delay also keeps a pointer from `x.contiguous().data_ptr()` valid for the launch that uses it. */
#pragma once

#include "runtime/runtime.h"

typedef kb_guest_tensor kb_aten;

typedef struct kb_layout { /* Where a tensor's elements are in its storage, counted in items. */
    int32_t ndim;
    int64_t offset, sizes[KB_MOST_AXES], strides[KB_MOST_AXES];
} kb_layout;

typedef struct kb_aten_call kb_aten_call; /* The call of host code that is running: see call.h. */

typedef struct kb_operation { /* One request from guest code. */
    kb_aten_call *call;
    kb_arena *arena; /* Freed when the operation ends. */
    const char *name;
    const kb_box *args;
    size_t count;
    kb_guest_launcher *launcher;
    kb_box *out; /* KB_GUEST_MOST_RESULTS boxes, all KB_BOX_NONE at first. */
} kb_operation;

/* operations.c: runs the operation that `op->name` names. */
kb_error *kb_aten_operate(kb_operation *op);

/* ---- tensor.c */

kb_dtype kb_aten_dtype(int dtype);         /* Has 0 bits if `dtype` is not in KB_GUEST_DTYPES. */
int kb_aten_dtype_of(kb_dtype dtype);      /* The reverse; -1 if there is none. */
const char *kb_aten_dtype_name(int dtype); /* PyTorch's name, such as "Float". */
kb_layout kb_aten_layout(const kb_aten *tensor);
/* Fills in the layout's strides as PyTorch does for a contiguous tensor. They may overflow only for
 * sizes that kb_aten_new refuses. */
void kb_layout_make_contiguous(kb_layout *layout);

static inline char *kb_aten_data(const kb_aten *tensor)
{
    char *data = tensor->storage->data;
    return data ? data + tensor->offset * tensor->item_size : NULL;
}

/* Makes a tensor with new, uninitialised memory. `device` may be KB_GUEST_CURRENT_DEVICE. Fails
 * for a negative size or stride, an unknown dtype, or a GPU that is not the call's. */
kb_error *kb_aten_new(kb_aten_call *call, const kb_layout *layout, int dtype, int device,
                      kb_aten **out);
/* Like kb_aten_new, for memory that guest code owns. `deleter(context)`, unless it is NULL, is
 * called when no tensor uses the memory any more. */
kb_error *kb_aten_borrow(kb_aten_call *call, void *data, const kb_layout *layout, int dtype,
                         int device, void (*deleter)(void *context), void *context, kb_aten **out);
/* Makes a view of `base`'s storage. Fails if the view would reach outside that storage. */
kb_error *kb_aten_view(kb_aten_call *call, const kb_aten *base, const kb_layout *layout, int dtype,
                       kb_aten **out);
/* Changes a tensor's layout in place. A storage that is too small grows, and keeps its content. */
kb_error *kb_aten_reshape(kb_aten_call *call, kb_aten *tensor, const kb_layout *layout);
/* Makes `tensor` a view of `source`, with the same layout and dtype. */
kb_error *kb_aten_assign(kb_aten_call *call, kb_aten *tensor, const kb_aten *source);
/* Call this before an operation writes to an existing tensor. Fails if that is read-only. */
kb_error *kb_aten_will_write(kb_aten *tensor);
bool kb_aten_overlap(const kb_aten *a, const kb_aten *b); /* Whether their spans share memory. */

/* ---- transfer.c. None of these needs a `launcher`. */

/* Whether the memory is on a real GPU. It is false for every tensor on the CPU back end. */
bool kb_aten_is_on_gpu(const kb_aten *tensor);
/* The scope for GPU work. Its stream is the one that the host code's own launches go to. */
const kb_scope *kb_aten_scope(const kb_aten_call *call);
/* Gives the scope for work on `tensor`. Fails if the call cannot reach its GPU. */
kb_error *kb_aten_scope_for(const kb_aten_call *call, const kb_aten *tensor, const kb_scope **out);
/* Returns `tensor` itself if it is contiguous, and otherwise a contiguous copy. */
kb_error *kb_aten_contiguous(kb_aten_call *call, kb_aten *tensor, kb_aten **out);
/* Copies between tensors with the same sizes and dtype, and any strides and devices. They must not
 * overlap. A copy to or from a GPU has finished with the host's memory when this returns. */
kb_error *kb_aten_copy(kb_aten_call *call, kb_aten *to, kb_aten *from);
/* Zeroes all the memory that the tensor spans, gaps included. */
kb_error *kb_aten_clear(kb_aten_call *call, kb_aten *tensor);
