/* One call, from the caller's values to the bytes that the function takes, and back.
 *
 * The steps are bind, pack and run. Only the last touches a device or the caller's memory, so a
 * wrong argument has no effect. A call on device arrays and scalars allocates nothing. */
#pragma once

#include "runtime/runtime.h"

/* Flags of an array's kb_value that only an op sets. */
enum {
    KB_VALUE_ZEROS = 1 << 10,      /* It holds only zeros. */
    KB_VALUE_UNREAD = 1 << 11,     /* What it holds does not matter. */
    KB_VALUE_FOR_DEVICE = 1 << 12, /* A host function takes a copy in device memory. */
    KB_VALUE_RESIDENT = 1 << 13,   /* A graph on the CPU may hold it. */
    KB_VALUE_OUTPUT = 1 << 14,     /* It is written, whatever the signature says. */
    KB_VALUE_FOR_HOST = 1 << 15    /* A host function takes this host memory as it is. */
};

/* Host memory that an argument points to. */
typedef struct kb_region {
    char *start;
    size_t size;
    char *pointer;            /* As the function gets it; past `start` with negative strides. */
    void *slot;               /* Where that pointer is stored. */
    const kb_tensor *strided; /* If the region has gaps. */
    bool writable;
    bool for_host;  /* A reference or a string, which a host function reads itself. */
    uint16_t flags; /* Of its array. */
    bool mapped;    /* Its copy is in mapped memory. */
    char *staged;   /* The copy of `start`. */
    const char *name;
    size_t item_size;       /* Of an array. */
    const kb_value *source; /* The string or the container that it is a copy of; or NULL. */
    const struct kb_temporary *temporary; /* Of a container. */
} kb_region;

enum { KB_INLINE_PARAMS = 24, KB_INLINE_BYTES = 512 };

typedef struct kb_frame {
    kb_arena *arena;
    const kb_signature *signature;
    kb_value **values; /* Per parameter; NULL where one is left out. */
    void **args;

    const char *name; /* Of the parameter or member being packed. */
    unsigned cost;    /* How far the values are from the types, to choose an overload. */
    bool made_float;  /* Of an integer. */
    int depth;
    int ordinal;             /* Of the device arrays; -1 without any. */
    const char *device_name; /* The first of them. */
    void *stream;            /* The first's, unless a stream was given. */
    kb_stream *on;           /* The call's; its handle is `stream` unless that is the call's own. */
    bool own_stream, was_given_stream, has_raw_pointer, has_null_pointer, has_unordered_array;
    KB_LIST(void *) other_streams;
    KB_LIST(void *) stream_params; /* cudaStream_t parameters that take the call's stream. */
    KB_LIST(kb_texture *) textures;
    KB_LIST(kb_array *) pooled; /* Those on a GPU. */
    KB_LIST(kb_region) regions;
    /* See share.h. */
    KB_LIST(struct kb_temporary *) temporaries;
    struct kb_temporary *filling; /* The one that is being packed; NULL in a parameter itself. */
    bool has_shared, needs_write_back;
    kb_map places; /* By the address of a container's items. */

    /* Not cleared. */
    kb_value *inline_values[KB_INLINE_PARAMS];
    void *inline_args[KB_INLINE_PARAMS];
    _Alignas(16) unsigned char inline_bytes[KB_INLINE_BYTES];
} kb_frame;

void kb_frame_init(kb_frame *frame, kb_arena *arena);
/* Matches the values with the parameters, by position and name. The signature may be unbuilt. */
kb_error *kb_frame_bind(kb_frame *frame, const kb_signature *signature, const kb_call *call);
/* Checks and converts each value. The caller first supplies the defaults, except a stream's. */
kb_error *kb_frame_pack(kb_frame *frame);

static inline bool kb_value_is_container(const kb_value *value)
{
    return value->kind == KB_VALUE_LIST || value->kind == KB_VALUE_RECORD;
}

bool kb_param_is_stream(const kb_param *param);
/* Whether `given` is how Python spells `name`, which it reserves: "in_" for "in". */
bool kb_name_escapes(const char *given, const char *name);

typedef struct kb_runnable {
    kb_device device;
    kb_entry entry;
    atomic_bool is_trusted; /* A host function has run on device arrays alone. Calls set it. */
} kb_runnable;

static inline bool kb_runnable_is_trusted(const kb_runnable *runnable)
{
    return (runnable->entry.signature->flags & KB_SIGNATURE_KERNEL) ||
           atomic_load_explicit(&runnable->is_trusted, memory_order_relaxed);
}

/* A result lives in, and takes over, the frame's arena. */
struct kb_result {
    kb_arena arena;
    kb_value value;
    const kb_backend *backend;
    void *event;
};

/* False if a size is negative, or too large for any device. */
bool kb_launch_shape(const kb_launch *launch, kb_guest_shape *out);

/* Makes every check of a launch's size, without launching. An empty grid passes. */
kb_error *kb_launch_check(const kb_launch *launch, const kb_entry *limits);

KB_COLD kb_error *kb_not_capturable(void); /* Of a call on host memory. */

kb_result *kb_result_new(kb_arena *arena, kb_value value);
/* Hands the arena to `result`, which may be NULL; or, with an error, frees both. Returns `err`. */
kb_error *kb_result_finish(kb_arena *arena, kb_result *result, kb_error *err, kb_result **out);
/* `launch` is NULL for a host function. *out_result stays NULL if there is nothing to report. */
kb_error *kb_frame_run(kb_frame *frame, const kb_runnable *runnable, const kb_launch *launch,
                       kb_result **out_result);
