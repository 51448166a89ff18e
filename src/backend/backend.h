/* A back end loads code, runs it and moves memory. It never compiles or validates arguments. */
#pragma once

#include "bundle/binary.h"
#include "guest/table.h"

typedef struct kb_backend kb_backend;
typedef struct kb_image kb_image; /* A binary, loaded on one device. */

typedef struct kb_device {
    const kb_backend *backend;
    int ordinal;
} kb_device;

/* A kernel or host function that is ready to run. */
typedef struct kb_entry {
    const kb_signature *signature;
    kb_image *image;
    bool is_pure_host; /* A host function that uses no GPU, so its arrays need no staging. */
    bool is_checked;   /* It runs under the checker. */
    bool needs_bounds; /* It needs the scope's `arguments`. */
    /* Only the back end uses the remaining fields. */
    bool is_cooperative;
    void *function;
    kb_guest_thunk *thunk;
    const char *name;
    const char *unredirected; /* Why a launcher's work must stay on the default stream, or NULL. */
    size_t max_threads, static_shared, max_shared; /* A kernel's limits. */
} kb_entry;

typedef struct kb_span { /* The memory of one argument, or of a part of one. */
    const char *start, *name;
    size_t size, item_size;
    bool is_writable, must_be_written;
    kb_bytes storage; /* The memory that it is a view of, if that is known. */
} kb_span;

/* A texture's two cudaTextureObject_t handles. A kernel that is given the wrong one reads zeros. */
typedef struct kb_sampler {
    unsigned long long sampled; /* For tex1D and tex2D; 0 if a 1-D texture is too long for tex1D. */
    unsigned long long fetched; /* For tex1Dfetch, which reads the original memory; or 0. */
    void *copy;                 /* The CUDA array that `sampled` reads. */
    bool has_two_axes, gives_floats;
    bool is_row; /* tex1D reads it correctly: it is 1-D, or has a single row. */
} kb_sampler;

typedef struct kb_arguments {
    KB_LIST(kb_span) spans;
    KB_LIST(kb_sampler) textures;
    bool has_raw_pointer;
} kb_arguments;

/* A device and stream to run work on. The device is current from `enter` until `leave`. */
typedef struct kb_scope {
    int ordinal;
    void *stream;
    bool capturing;                /* The stream is capturing a graph, so nothing may wait. */
    bool has_raw_pointer;          /* One of the call's arguments is a raw address. */
    void *outer;                   /* The CUDA context that `leave` restores, or NULL. */
    void *recording;               /* The state from `capture`, if this is a kb_graph's stream. */
    const kb_arguments *arguments; /* NULL unless the entry or a texture needs them. */
} kb_scope;

/* A set of streams, one bit each: see stream_set.h. */
typedef uint64_t kb_stream_set;

typedef struct kb_allocation {
    char *memory;
    size_t size;
    bool mapped;         /* Host memory that the device can also address. */
    kb_stream_set users; /* The streams whose queued work may still use the memory. */
} kb_allocation;

enum { KB_STRIDED_AXES = 33 };

/* A strided copy between arrays of one shape. The PTX in cuda/strided.c depends on this layout. */
typedef struct kb_strided {
    char *to;
    const char *from;
    uint64_t count;       /* The number of chunks to copy. */
    uint32_t ndim;        /* At least 1. */
    uint32_t chunk_bytes; /* 1, 2, 4, 8 or 16. Every chunk is aligned to this. */
    struct {
        int64_t length, to_step, from_step;
    } axes[KB_STRIDED_AXES]; /* Innermost first; steps are in bytes. */
} kb_strided;

struct kb_backend {
    const char *name;
    kb_error *(*describe)(int ordinal, kb_device_info *out);
    /* Gives the target to compile for. Fails if there is no such device. */
    kb_error *(*target)(int ordinal, kb_target *out);
    /* Counts the device's multiprocessors, or the CPU's cores. */
    kb_error *(*processors)(int ordinal, int *out_count);
    /* Loads a binary, which must stay valid while the image is used, though not for `destroy`. If
     * `in_call` is set, the caller may be capturing a graph, so nothing may wait. For a late build,
     * `first_build` is the first build's image, which then owns the new image; else it is NULL. */
    kb_error *(*load)(const kb_binary *binary, int ordinal, bool in_call, kb_image *first_build,
                      kb_image **out);
    /* Points a late build's host code at `address`, an earlier build's copy of a shared symbol. */
    kb_error *(*share)(kb_image *image, const kb_shared_symbol *shared, void *address);
    /* Releases a first build's image. Its code stays loaded while queued work uses it. */
    void (*destroy)(kb_image *image);

    /* Makes the device current, and fills in a scope whose ordinal and stream are set. The
     * functions below must be called between `enter` and `leave`, unless they say otherwise. */
    kb_error *(*enter)(kb_scope *scope);
    void (*leave)(const kb_scope *scope);
    /* Fills in an entry whose signature and image are set. A host function needs no scope. */
    kb_error *(*prepare)(kb_entry *entry);
    /* Finds a variable. The address is NULL for a KB_GLOBAL_LOCAL that the linker dropped. */
    kb_error *(*variable)(kb_image *image, const kb_global *global, void **out_address);
    /* `launch`, `call`, `copy`, `copy_strided` and `clear` may return before the work is done. */
    kb_error *(*launch)(const kb_scope *scope, const kb_entry *entry, const kb_guest_shape *shape,
                        void **args);
    kb_error *(*call)(const kb_scope *scope, const kb_entry *entry, void **args, void *result);
    kb_error *(*copy)(const kb_scope *scope, void *to, const void *from, size_t size);
    kb_error *(*copy_strided)(const kb_scope *scope, const kb_strided *copy);
    kb_error *(*clear)(const kb_scope *scope, void *memory, size_t size);
    /* Copies at once, on a private stream: it waits for no other work, and is never captured. */
    kb_error *(*copy_aside)(void *to, const void *from, size_t size);
    /* Waits for the scope's stream, or for the whole device. */
    kb_error *(*wait)(const kb_scope *scope, bool whole_device);

    kb_error *(*call_host)(const kb_scope *scope, void (*function)(void *context), void *context);
    /* Fills in the facts that only the device knows. `block` may be 0: see kb_function_facts. */
    kb_error *(*facts)(const kb_entry *entry, int block, size_t shared_bytes, kb_kernel_facts *out);

    /* Allocates `memory` for the given `size` and `mapped`. If there is no room, it stays NULL. */
    kb_error *(*allocate)(kb_allocation *allocation);
    void (*deallocate)(kb_allocation allocation);
    /* Only on the CPU, and with no scope: tells kernels the bounds of memory that others own, until
     * a call with a `size` of 0. Returns whether it did. */
    bool (*announce)(void *memory, size_t size);
    kb_error *(*memory_info)(size_t *out_left, size_t *out_total);
    kb_error *(*open_stream)(void **out_stream);
    /* Records an event on the scope's stream. Only a `timed` event can be passed to `elapsed`. */
    kb_error *(*record_event)(const kb_scope *scope, bool timed, void **out_event);
    kb_error *(*follow_event)(const kb_scope *scope, void *event); /* The scope's stream waits. */
    kb_error *(*wait_event)(void *event);                          /* The caller waits. */
    kb_error *(*elapsed)(void *earlier, void *later, double *out_milliseconds);
    /* Starts a graph capture. Sets the scope's `stream` and `recording`, until `end_capture`. */
    kb_error *(*capture)(kb_scope *scope);
    kb_error *(*end_capture)(const kb_scope *scope, void **out_graph);
    /* Only on the CPU: makes each launch of the graph being captured call `function(context)`. */
    kb_error *(*record_call)(const kb_scope *scope, kb_error *(*function)(void *context),
                             void *context);
    kb_error *(*launch_graph)(const kb_scope *scope, void *graph);
    void (*destroy_graph)(void *graph);
    /* Creates a texture from device memory, which it may still be reading when it returns. The
     * caller zeroes `out` first, and passes it to `close_texture` even after a failure. */
    kb_error *(*open_texture)(const kb_scope *scope, const kb_guest_texture *texture,
                              kb_sampler *out);
    void (*close_texture)(kb_sampler sampler);
    /* The next two functions need no scope. */
    bool (*event_is_done)(void *event);
    void (*destroy_event)(void *event);

    /* The remaining functions are NULL in the CPU back end, which never leaves work queued. */
    /* Gets staging memory for the allocation's `size` and `mapped`. No queued work is using it. */
    kb_error *(*acquire)(const kb_scope *scope, kb_allocation *allocation);
    void (*release)(const kb_scope *scope, kb_allocation allocation);
    /* Like `copy`, but faster to or from host memory. No queued work may be using that memory. */
    kb_error *(*transfer)(const kb_scope *scope, void *to, const void *from, size_t size,
                          bool to_host);
    /* Queues a copy from `saved`, and sets the 32 bits at `flag` if it changes any byte of `to`. */
    kb_error *(*restore)(const kb_scope *scope, void *to, const void *saved, size_t size,
                         void *flag);
    /* Makes the stream `then` wait for the work that is now queued on the stream `first`. */
    kb_error *(*order)(void *first, void *then);
    bool (*is_idle)(const kb_scope *scope);
    /* Calls `release(object)` once the graph that the scope's stream is capturing is destroyed,
     * even if it is a framework's graph. Like a stream's callback, `release` must not use a GPU. */
    void (*keep_in_graph)(const kb_scope *scope, void (*release)(void *object), void *object);
    /* The functions from here on need no scope. */
    void *(*decoy)(void *recording); /* See kb_graph_decoy. */
    int (*count)(void);
    bool (*is_unused)(int ordinal); /* See kb_device_is_unused. */
    /* Waits for the images that were passed to `destroy`, unloads them and frees their memory. */
    void (*unload_destroyed)(void);
    int (*version)(void); /* The newest CUDA version that the driver runs; 0 with no driver. */
    const char *(*driver_fault)(void); /* Why the driver failed: "absent", "old" or NULL. */
    kb_error *(*mapped_limit)(size_t *out_bytes); /* The limit on pinned staging memory. */
    kb_error *(*ordinal_of)(const void *memory, int *out_ordinal);
};

extern const kb_backend kb_backend_cpu, kb_backend_cuda;

static inline bool kb_device_equal(kb_device a, kb_device b)
{
    return a.backend == b.backend && a.ordinal == b.ordinal;
}

static inline kb_device kb_device_numbered(int device)
{
    return device == KB_DEVICE_CPU ? (kb_device){&kb_backend_cpu}
                                   : (kb_device){&kb_backend_cuda, device};
}

static inline int kb_device_number(kb_device device)
{
    return device.backend == &kb_backend_cpu ? KB_DEVICE_CPU : device.ordinal;
}

/* Returns whether the device is one of several GPUs, and nothing in this process has opened it yet.
 * Entering it would open a context, which takes hundreds of MiB that another process may need. */
static inline bool kb_device_is_unused(kb_device device)
{
    return device.backend->is_unused && device.backend->is_unused(device.ordinal);
}

typedef struct kb_device_name {
    char text[16];
} kb_device_name;

kb_device_name kb_device_named(kb_device device); /* "cpu" or "cuda:N" */
/* Gives the device's target, or an error that says why the device cannot be used. */
kb_error *kb_device_require(kb_device device, kb_target *out);

/* Marks this thread as running a stream callback of `backend`, and returns the old value to
 * restore. The callback must not use that back end, which is waiting for the callback to end. */
const kb_backend *kb_set_callback_backend(const kb_backend *backend);
bool kb_in_callback(const kb_backend *backend); /* NULL means any back end. */
KB_COLD kb_error *kb_callback_refusal(void);

/* Returns true under `kernbind check --gpu`. Each array then needs its own allocation, of its exact
 * size, so that compute-sanitizer can tell where the array ends. */
bool kb_wants_exact_allocations(void);
/* Returns whether the options or KERNBIND_CHECK turn the checker on. */
bool kb_wants_checks(const kb_load_options *options);
/* Chooses the device that the options or KERNBIND_DEVICE name: "auto", "cpu", "cuda", "cuda:N". */
kb_error *kb_device_select(const kb_load_options *options, kb_device *out);

static inline bool kb_shape_is_empty(const kb_guest_shape *shape)
{
    return !shape->grid.x || !shape->grid.y || !shape->grid.z;
}

/* Returns a KB_ERR_VALUE that names the limit which the launch's size breaks, or NULL. */
kb_error *kb_check_shape(const kb_guest_shape *shape, const kb_entry *limits);
/* Returns the error for a cooperative launch whose blocks cannot all run at once: `most` can. */
KB_COLD kb_error *kb_too_many_blocks(const kb_guest_shape *shape, uint64_t most);
