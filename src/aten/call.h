/* One call of host code that uses tensors, and the memory behind those tensors. The operations see
 * only aten.h. src/call/tensor_call.c starts and ends a call. */
#pragma once

#include "aten/aten.h"

typedef struct kb_aten_memory {
    char *data;
    size_t size;
    int gpu;     /* The GPU that has the memory; -1 for the host's. */
    void *owner; /* `release(owner)` frees the memory, unless `release` is NULL. */
    void (*release)(void *owner);
    const void *family; /* kb_allocator.family, if `owner` came from a caller's allocator. */
    struct kb_aten_argument *argument; /* Set while the memory is on loan from a running call. */
    /* If it was allocated for a new tensor: it was its call's Nth, from 1, and had this dtype. */
    size_t serial;
    kb_dtype dtype;
    bool is_announced; /* See kb_backend.announce. */
} kb_aten_memory;

typedef struct kb_aten_storage {
    kb_guest_storage shown; /* First. Its `data` equals `memory.data`. */
    atomic_uint refs;
    kb_aten_memory memory;
    bool requires_grad; /* An operation that autograd would track wrote to it, through any view. */
} kb_aten_storage;

typedef struct kb_aten_body {
    kb_aten shown; /* First. */
    /* It still has the layout and dtype with which its memory was allocated or passed. */
    bool is_original;
    bool is_tracked;                   /* See kb_aten_call_release. */
    struct kb_aten_argument *argument; /* While a call runs, the argument that this tensor is. */
    int64_t sizes[KB_MOST_AXES], strides[KB_MOST_AXES];
} kb_aten_body;

/* An array that a call gets as a Tensor, or an op's output that the function must return. */
typedef struct kb_aten_argument {
    kb_value *value;
    const char *name;
    char *data;        /* Where the function finds it. Staging changes this. */
    size_t region;     /* For a host array, its index in the frame's regions. */
    bool is_on_device; /* It counts as a CUDA tensor. */
    bool is_writable;
    bool is_op_input;
    /* For an op's result, the `serial` of the allocation that became it last time; else NULL. */
    atomic_size_t *hint;

    kb_aten *tensor;          /* For a result, NULL until its memory is lent or filled. */
    kb_aten_storage *storage; /* Retained. Its memory is this array's. */
    kb_aten *backup;          /* A copy of a read-only array whose pointer the function took. */
    bool was_exposed, was_written;
} kb_aten_argument;

#define KB_WROTE_READ_ONLY                                                                       \
    "it writes to argument '%s', which is read-only; pass a writable array, or make an op with " \
    "that argument on both sides of its contract"

enum { KB_ATEN_INLINE_HELD = 24 };

struct kb_aten_call {
    const kb_backend *backend;
    kb_scope scope;
    bool has_scope; /* False in a static constructor, or on a thread that host code started. */
    bool is_gradient_off; /* By a NoGradGuard. */
    kb_stream *on;
    const kb_allocator *allocator; /* NULL if new tensors get kernbind's own memory. */
    bool allocates_on_gpu;         /* Whether to ask `allocator` for a GPU's memory too. */
    bool may_resize;               /* Whether the function may change an argument's layout. */
    const kb_allocator *caller;    /* Has the caller's settings, even if it does not allocate. */
    const kb_load_options *callbacks;
    KB_LIST(kb_aten_argument *) lendable; /* An op's results, whose memory new tensors may take. */

    kb_aten **held, *inline_held[KB_ATEN_INLINE_HELD];
    size_t held_count, held_capacity;
    size_t held_before;            /* `held_count` when the running operation began. */
    size_t swept_count, new_bytes; /* `held_count` after the last sweep; bytes allocated since. */
    size_t allocation_count;

    void (*give)(kb_aten_call *call, const kb_box *result); /* May be NULL. */
    bool has_returned; /* The function ended normally or by an exception, so destructors ran. */
};

static inline kb_aten_storage *kb_aten_storage_of(const kb_aten *tensor)
{
    return (kb_aten_storage *)tensor->storage;
}

/* ---- table.c */

/* Makes `call`, which may be NULL, the one that this thread's operations belong to. Returns the
 * previous one. */
kb_aten_call *kb_aten_call_switch(kb_aten_call *call);

/* ---- memory.c */

/* `scope` may be NULL. */
void kb_aten_call_init(kb_aten_call *call, const kb_backend *backend, const kb_scope *scope);
/* Takes one reference to `tensor`, even on failure, and keeps it until the call ends. */
kb_error *kb_aten_hold(kb_aten_call *call, kb_aten *tensor);
/* Call this between operations. It frees the unused tensors, if there are enough of them. */
void kb_aten_call_tidy(kb_aten_call *call);
/* Releases what the call holds. If the function was left by longjmp, its stack held references that
 * nothing will release. Then pass `is_abandoned`, and either NULL for `keeper` to free those
 * tensors now, or an address in the library, if a static may share them, to free them when that
 * unloads. */
void kb_aten_call_release(kb_aten_call *call, bool is_abandoned, const void *keeper);
void kb_aten_release(kb_aten *tensor);
void kb_aten_memory_release(const kb_aten_memory *memory);
void kb_aten_storage_release(kb_aten_storage *storage);
/* Allocates memory for a dense array like `like`, whose `memory` and `ordinal` say where. */
kb_error *kb_aten_allocate(kb_aten_call *call, kb_tensor *like, kb_aten_memory *out);
/* Moves a storage's content to new memory of `size` bytes. The call keeps the old memory. */
kb_error *kb_aten_move(kb_aten_call *call, kb_aten_storage *storage, size_t size);

/* ---- tensor.c */

/* Makes a tensor on a new storage. Takes `memory`, even on failure. */
kb_error *kb_aten_adopt(kb_aten_call *call, kb_aten_memory memory, const kb_layout *layout,
                        int dtype, int device, kb_aten **out);
/* Makes `argument->tensor`, and `argument->storage` if that is NULL. */
kb_error *kb_aten_of_argument(kb_aten_call *call, kb_aten_argument *argument);
kb_tensor kb_aten_describe(const kb_aten *tensor); /* The result points into `tensor`. */
/* Returns the bytes of `tensor`'s storage, as a tensor with one axis. */
kb_error *kb_aten_bytes(kb_aten_call *call, kb_aten_storage *storage, kb_aten **out);

/* ---- transfer.c */

/* Prepares for guest code to get a writable pointer to the tensor. */
kb_error *kb_aten_expose(kb_aten_call *call, kb_aten *tensor);
/* Fails if the function has changed a read-only argument, after putting its content back. */
kb_error *kb_aten_check_unchanged(kb_aten_call *call, const kb_aten_argument *argument);
