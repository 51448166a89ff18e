/* A frame holds one call, from the caller's values to the bytes that the function takes, and back.
 *
 * A call has three steps: bind, pack and run. Only running touches a device or the caller's memory,
 * so a wrong argument has no effect. A call on device arrays and scalars allocates nothing. */
#pragma once

#include "runtime/runtime.h"

/* Flags of an array's kb_value that only an op sets. */
enum {
    KB_VALUE_ZEROS = 1 << 10,      /* The array holds only zeros, so staging can just clear it. */
    KB_VALUE_UNREAD = 1 << 11,     /* Its content is not read, so staging need not upload it. */
    KB_VALUE_FOR_DEVICE = 1 << 12, /* Stage it in device memory, even for a host function. */
    KB_VALUE_OUTPUT = 1 << 14,     /* The function writes it, even through a const pointer. */
    KB_VALUE_FOR_HOST = 1 << 15    /* A host function gets this host memory without staging. */
};

/* Host memory that an argument points to. */
typedef struct kb_region {
    char *start;
    size_t size;
    char *pointer;            /* The address passed. It is past `start` if a stride is negative. */
    void *slot;               /* Where `pointer` is stored in the packed arguments. */
    const kb_tensor *strided; /* The array, if it is not dense; else NULL. */
    bool writable;
    /* Host code reads it, as with a reference or a string, so it is staged only for a kernel. */
    bool for_host;
    uint16_t flags; /* The array's KB_VALUE_* flags. */
    bool mapped;    /* It is staged in mapped pinned memory, and not in device memory. */
    char *staged;   /* Where `start` is in the staged copy. */
    const char *name;
    size_t item_size;       /* 0 unless the region is an array. */
    const kb_value *source; /* The string or container that the region is a copy of; or NULL. */
    const struct kb_temporary *temporary; /* For a container; else NULL. */
    kb_bytes storage; /* For one of kernbind's own arrays, the memory that it is a view of. */
} kb_region;

enum { KB_INLINE_PARAMS = 24, KB_INLINE_BYTES = 512 };

typedef struct kb_frame {
    kb_arena *arena;
    const kb_signature *signature;
    kb_value **values; /* One per parameter; NULL where the call leaves it out. */
    void **args;

    const char *name; /* The name of the parameter or member that is being packed. */
    unsigned cost;    /* How much conversion the values needed. The cheapest overload wins. */
    bool made_float;  /* An integer was converted to a float. */
    int depth;
    int ordinal;             /* The GPU that the device arrays are on; -1 if there are none. */
    const char *device_name; /* The name of the first device array, for messages. */
    void *stream;  /* The stream to run on: the caller's choice, or the first device array's. */
    kb_stream *on; /* kb_call.on. Unless `own_stream` is set, `stream` is its handle. */
    /* `own_stream`: the caller chose a cudaStream_t. `was_given_stream`: an argument is a stream.
     * `has_unordered_array`: an array's owner may free it without waiting for its stream. */
    bool own_stream, was_given_stream, has_raw_pointer, has_null_pointer, has_unordered_array;
    KB_LIST(void *) other_streams;
    KB_LIST(void *) stream_params; /* The packed cudaStream_t arguments to set to `stream`. */
    KB_LIST(kb_texture *) textures;
    KB_LIST(kb_array *) pooled; /* The arguments that are kernbind's own GPU arrays. */
    KB_LIST(kb_region) regions;
    KB_LIST(struct kb_aten_argument *) tensors; /* The arrays that are passed as a Tensor. */
    const kb_allocator *allocator;
    /* For containers: see containers.h. */
    KB_LIST(struct kb_temporary *) temporaries;
    struct kb_temporary *filling; /* The temporary that is being packed into; or NULL. */
    bool has_shared;              /* A value with KB_VALUE_SHARED has been seen. */
    bool needs_write_back;        /* One of the temporaries is writable. */
    kb_map places; /* Each container's kb_occurrences, by the address of its items. */

    /* Storage for small calls. kb_frame_init does not clear it. */
    kb_value *inline_values[KB_INLINE_PARAMS];
    void *inline_args[KB_INLINE_PARAMS];
    _Alignas(16) unsigned char inline_bytes[KB_INLINE_BYTES];
} kb_frame;

void kb_frame_init(kb_frame *frame, kb_arena *arena);
/* Matches the values with the parameters, by position and name. The signature may be unbuilt. */
kb_error *kb_frame_bind(kb_frame *frame, const kb_signature *signature, const kb_call *call);
/* Type-checks and converts each value. The caller first fills in defaults, except for streams. */
kb_error *kb_frame_pack(kb_frame *frame);

static inline bool kb_value_is_container(const kb_value *value)
{
    return value->kind == KB_VALUE_LIST || value->kind == KB_VALUE_RECORD;
}

bool kb_param_is_stream(const kb_param *param);
/* Returns whether `name` is a Python keyword and `given` is its escaped form, as "in_" for "in". */
bool kb_name_escapes(const char *given, const char *name);

/* A function that is ready to run on one device. */
typedef struct kb_runnable {
    kb_device device;
    kb_entry entry;
    /* Set once a host function has run without a fault on a call whose pointers were all device
     * arrays. Later calls of that kind then skip the slow set-up for catching faults. */
    atomic_bool is_trusted;
} kb_runnable;

static inline bool kb_runnable_is_trusted(const kb_runnable *runnable)
{
    return (runnable->entry.signature->flags & KB_SIGNATURE_KERNEL) ||
           atomic_load_explicit(&runnable->is_trusted, memory_order_relaxed);
}

typedef struct kb_resized {
    const kb_value *argument;
    kb_returned_tensor tensor;
} kb_resized;

/* A result is allocated in its call's arena, and then owns that arena. */
struct kb_result {
    kb_arena arena;
    kb_value value;
    const kb_backend *backend;
    void *event;
    KB_LIST(struct kb_aten_storage *) storages; /* The memory of its tensors; retained. */
    KB_LIST(kb_resized) resized;
};

/* Returns the `allocator` of a kb_call or kb_op_call, which an older caller's struct lacks. */
#define KB_ALLOCATOR_OF(call) ((call)->struct_size < sizeof *(call) ? NULL : (call)->allocator)

/* Narrows a launch's sizes. Returns false if one is negative, or too large for any device. */
bool kb_launch_shape(const kb_launch *launch, kb_guest_shape *out);

/* Validates a launch's sizes against `limits`, without launching. An empty grid passes. */
kb_error *kb_launch_check(const kb_launch *launch, const kb_entry *limits);

KB_COLD kb_error *kb_not_capturable(void); /* The error for host memory in a graph capture. */

kb_result *kb_result_new(kb_arena *arena, kb_value value);
/* Ends a call: moves `arena` into `result`, or frees it if `result` is NULL. If `err` is set, frees
 * both and sets *out to NULL. Returns `err`. */
kb_error *kb_result_finish(kb_arena *arena, kb_result *result, kb_error *err, kb_result **out);
/* Runs a packed frame. `launch` is NULL for a host function. *out_result is left alone unless there
 * is a returned value, a write-back or a pending event. */
kb_error *kb_frame_run(kb_frame *frame, const kb_runnable *runnable, const kb_launch *launch,
                       kb_result **out_result);
