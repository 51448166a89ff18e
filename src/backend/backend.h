/* What a back end does: load code, run it, and move memory. It never compiles or checks arguments.
 */
#pragma once

#include "bundle/binary.h"
#include "guest/table.h"

typedef struct kb_backend kb_backend;
typedef struct kb_image kb_image; /* A binary, loaded on one device. */

typedef struct kb_device {
    const kb_backend *backend;
    int ordinal;
} kb_device;

/* A function that is ready to run. */
typedef struct kb_entry {
    const kb_signature *signature;
    kb_image *image;
    bool is_pure_host; /* It cannot reach a device, so it takes host memory as it is. */
    bool is_checked;   /* Its scope should list its arguments. */
    /* The back end's own. */
    bool is_cooperative;
    void *function;
    kb_guest_thunk *thunk;
    const char *name;
    const char *unredirected; /* An import that keeps a launcher on the default stream. */
    size_t max_threads, static_shared, max_shared; /* A kernel's limits. */
} kb_entry;

typedef struct kb_span { /* The memory of one argument, or of a part of one. */
    const char *start, *name;
    size_t size, item_size;
    bool is_writable, must_be_written;
} kb_span;

/* A texture's objects. A GPU reads zeros if it is given the wrong one. */
typedef struct kb_sampler {
    unsigned long long sampled; /* For tex1D and tex2D; 0 for a vector that is too long. */
    unsigned long long fetched; /* For tex1Dfetch, on the memory that it was made from; or 0. */
    void *copy;
    bool has_two_axes, gives_floats;
    bool is_row; /* tex1D reads it rightly. */
} kb_sampler;

typedef struct kb_arguments {
    KB_LIST(kb_span) spans;
    KB_LIST(kb_sampler) textures;
    bool has_raw_pointer;
} kb_arguments;

/* The stretch of a call during which its device is current on this thread. */
typedef struct kb_scope {
    int ordinal;
    void *stream;
    bool capturing;       /* The stream is recording a graph, so nothing may wait. */
    bool has_raw_pointer; /* Among the call's arguments. */
    void *outer;
    void *recording;               /* What `capture` gave, if the stream is that one. */
    const kb_arguments *arguments; /* Of a call that is checked or has textures; or NULL. */
} kb_scope;

/* A set of streams: see lanes.h. */
typedef uint64_t kb_stream_set;

typedef struct kb_allocation {
    char *memory;
    size_t size;
    bool mapped;         /* Host memory that the device can also address. */
    kb_stream_set users; /* Whose work may still use it. */
} kb_allocation;

enum { KB_STRIDED_AXES = 33 };

/* A copy between two arrays of one shape. The GPU's kernel takes this as it is laid out. */
typedef struct kb_strided {
    char *to;
    const char *from;
    uint64_t count; /* Of units. */
    uint32_t ndim,
        chunk_bytes; /* A unit is 1, 2, 4, 8 or 16 bytes, and aligned. There is an axis. */
    struct {
        int64_t length, to_step, from_step;
    } axes[KB_STRIDED_AXES]; /* Innermost first; steps are in bytes. */
} kb_strided;

struct kb_backend {
    const char *name;
    kb_error *(*describe)(int ordinal, kb_device_info *out);
    /* Fails if there is no such device. */
    kb_error *(*target)(int ordinal, kb_target *out);
    /* How many blocks can run side by side, one to a multiprocessor or a core. */
    kb_error *(*processors)(int ordinal, int *out_count);
    /* The binary must outlive every use of the image, but not its destruction. With `in_call`, the
     * caller may be capturing a graph, so nothing may wait. A late build has a `first_build`, the
     * image of the source as it is, which owns the new one. */
    kb_error *(*load)(const kb_binary *binary, int ordinal, bool in_call, kb_image *first_build,
                      kb_image **out);
    /* Points a late build's host code at another build's variable. */
    kb_error *(*share)(kb_image *image, const kb_shared_symbol *shared, void *address);
    /* For an image that has no home. Work that still uses it keeps it. */
    void (*destroy)(kb_image *image);

    /* Fills the scope from its ordinal and stream. All that follows runs inside a scope. */
    kb_error *(*enter)(kb_scope *scope);
    void (*leave)(const kb_scope *scope);
    /* Fills the entry from its signature and image. For a host function it needs no scope. */
    kb_error *(*prepare)(kb_entry *entry);
    /* The address is NULL for a KB_GLOBAL_LOCAL that the device's linker dropped. */
    kb_error *(*variable)(kb_image *image, const kb_global *global, void **out_address);
    /* These five may return before the work is done. */
    kb_error *(*launch)(const kb_scope *scope, const kb_entry *entry, const kb_guest_shape *shape,
                        void **args);
    kb_error *(*call)(const kb_scope *scope, const kb_entry *entry, void **args, void *result);
    kb_error *(*copy)(const kb_scope *scope, void *to, const void *from, size_t size);
    kb_error *(*copy_strided)(const kb_scope *scope, const kb_strided *copy);
    kb_error *(*clear)(const kb_scope *scope, void *memory, size_t size);
    /* For the scope's stream, or for the whole device. */
    kb_error *(*wait)(const kb_scope *scope, bool whole_device);

    kb_error *(*call_host)(const kb_scope *scope, void (*function)(void *context), void *context);
    /* Fills all but the occupancy, and corrects the spills. `block` may be 0, as in
     * kb_function_facts. */
    kb_error *(*facts)(const kb_entry *entry, int block, size_t shared_bytes, kb_kernel_facts *out);

    /* Of the block's size and kind. It stays without memory if there is no room. */
    kb_error *(*allocate)(kb_allocation *allocation);
    void (*deallocate)(kb_allocation allocation);
    kb_error *(*memory_info)(size_t *out_left, size_t *out_total);
    kb_error *(*open_stream)(void **out_stream);
    /* An event with a time. */
    kb_error *(*stamp)(const kb_scope *scope, void **out_event);
    kb_error *(*follow)(const kb_scope *scope, void *event);
    kb_error *(*await)(void *event);
    kb_error *(*elapsed)(void *earlier, void *later, double *out_milliseconds);
    /* Gives the scope a stream and a recording of its own. `end_capture` takes both back. */
    kb_error *(*capture)(kb_scope *scope);
    kb_error *(*end_capture)(const kb_scope *scope, void **out_graph);
    kb_error *(*replay)(const kb_scope *scope, void *graph);
    void (*discard)(void *graph);
    /* From the device's own memory. It may return before it has read that. `out` starts as zeros,
     * and is closed even if this fails. */
    kb_error *(*open_texture)(const kb_scope *scope, const kb_guest_texture *texture,
                              kb_sampler *out);
    void (*close_texture)(kb_sampler sampler);
    /* These two need no scope. */
    bool (*reached)(void *event);
    void (*forget)(void *event);

    /* The rest is NULL where the device's memory is the host's and work is done on return. */
    /* A block of its size and kind for staging, which no work uses. */
    kb_error *(*acquire)(const kb_scope *scope, kb_allocation *allocation);
    void (*release)(const kb_scope *scope, kb_allocation allocation);
    /* As `copy`, between the host and a block, and faster. No pending work may use the host's. */
    kb_error *(*transfer)(const kb_scope *scope, void *to, const void *from, size_t size,
                          bool to_host);
    /* A copy that is done on return, waits for no other work, and is no part of any capture. */
    kb_error *(*copy_aside)(void *to, const void *from, size_t size);
    /* Makes the stream `then` wait for what is now on `first`. */
    kb_error *(*order)(void *first, void *then);
    kb_error *(*mark)(const kb_scope *scope, void **out_event);
    bool (*is_idle)(const kb_scope *scope);
    /* Calls `release(object)` once the graph that the scope's stream is capturing is gone, whoever
     * owns that graph. `release` runs as a stream's callback does. */
    void (*keep_in_graph)(const kb_scope *scope, void (*release)(void *object), void *object);
    /* These need no scope. */
    void *(*decoy)(void *recording); /* See kb_graph_decoy. */
    int (*count)(void);
    bool (*is_unused)(int ordinal); /* See kb_device_is_unused. */
    /* Unloads the images that were destroyed, and so frees their memory. It waits for their work.
     */
    void (*unload_destroyed)(void);
    int (*version)(void); /* The newest CUDA that the driver runs; 0 with no driver. */
    kb_error *(*mapped_limit)(size_t *out_bytes); /* No mapped block can be larger. */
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

/* Whether it is one of several GPUs, and no library in this process has opened it. Entering it
 * would open a context, which takes hundreds of MiB of a GPU that another process may need. */
static inline bool kb_device_is_unused(kb_device device)
{
    return device.backend->is_unused && device.backend->is_unused(device.ordinal);
}

typedef struct kb_device_name {
    char text[16];
} kb_device_name;

kb_device_name kb_device_named(kb_device device); /* "cpu" or "cuda:N" */
/* Fails unless the device is there and works. */
kb_error *kb_device_require(kb_device device, kb_target *out);

/* A stream's callback may not use the back end that it holds up. The first returns the one before,
 * which the caller then puts back. */
const kb_backend *kb_callback_of(const kb_backend *backend);
bool kb_in_callback(const kb_backend *backend); /* NULL asks of either. */
KB_COLD kb_error *kb_callback_refusal(void);

/* Under `kernbind check --gpu`, each array needs an allocation of its own and of its exact size, or
 * the sanitizer could not tell where it ends. */
bool kb_wants_exact_allocations(void);
/* Whether the options or the environment ask for checks. */
bool kb_wants_checks(const kb_load_options *options);
/* Reads "auto", "cpu", "cuda" or "cuda:N". */
kb_error *kb_device_select(const kb_load_options *options, kb_device *out);

static inline bool kb_shape_is_empty(const kb_guest_shape *shape)
{
    return !shape->grid.x || !shape->grid.y || !shape->grid.z;
}

/* A KB_ERR_VALUE that names the limit which the launch breaks, if any. */
kb_error *kb_check_shape(const kb_guest_shape *shape, const kb_entry *limits);
/* For a kernel that synchronises its grid. */
KB_COLD kb_error *kb_too_many_blocks(const kb_guest_shape *shape, uint64_t most);
