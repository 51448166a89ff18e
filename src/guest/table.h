/* The whole interface between the core and the guest code, which is compiled into users' libraries.
 *
 * Guest code makes no decisions: it calls the core through kb_core_table. The core writes that
 * table's address into the library before loading it, so static constructors can already use it.
 * Stored bundles depend on these layouts: only append to them, and raise KB_GUEST_VERSION. */
#pragma once

#include <stddef.h>

#include "device_table.h"
#include "error_texts.h"
#include "op_defs.h"
#include "tensors.h"
#include "textures.h"

#define KB_GUEST_VERSION 4

/* What the CPU back end reports and enforces: the limits of compute capability 8.0, with the
 * shared memory of 9.0. */
#define KB_CPU_ARCH 800
#define KB_CPU_MAX_THREADS 1024
#define KB_CPU_MAX_SHARED 232448
#define KB_CPU_THREADS_PER_PROCESSOR 2048
#define KB_CPU_BLOCKS_PER_PROCESSOR 32

typedef struct kb_guest_dim3 {
    unsigned x, y, z;
} kb_guest_dim3;

typedef struct kb_guest_shape {
    kb_guest_dim3 grid, block;
    size_t shared_bytes;
    int is_tail; /* A tail launch: it starts once the launching kernel's grid has ended. */
} kb_guest_shape;

/* CUDA threads for one CPU loop: [first.x, end_x) in one row of `block`, then of each later block
 * along x, up to `end_block_x`. Guest code advances `block`, and stops once a thread waits. */
typedef struct kb_guest_row {
    const kb_guest_shape *shape;
    void *worker; /* Passed to `barrier`, to save it a thread-local look-up. */
    kb_guest_dim3 block, first;
    unsigned end_x, end_block_x;
} kb_guest_row;

typedef void kb_guest_row_function(const void *closure, kb_guest_row *row);

/* Unpacks `args` (one pointer per parameter) and calls `function` with its real signature. */
typedef void kb_guest_thunk(void *function, void **args, void *result);

#define KB_GUEST_ENDINGS "exit _exit _Exit quick_exit abort __assert_fail" /* See common.h. */

typedef enum kb_guest_ending {
    KB_GUEST_EXIT,        /* exit(status) */
    KB_GUEST_ABORT,       /* abort or a trap; `text` says which */
    KB_GUEST_UNSUPPORTED, /* `text` names a feature that the CPU back end lacks */
    KB_GUEST_ASSERT       /* `text` gives the assertion that failed */
} kb_guest_ending;

/* The result of a warp-wide operation: each lane's value, and the mask of lanes that joined it. */
typedef struct kb_guest_offers {
    unsigned long long values[32];
    unsigned groups[32];
} kb_guest_offers;

enum { KB_GUEST_POLL_INTERVAL = 251 }; /* Prime, so no operation in a loop is always skipped. */
#define KB_GUEST_POLL_FACTOR 0x9e3779b97f4a7c15

enum { /* The flags in the `kind` of a memory access. */
       KB_GUEST_READ = 1 << 0,
       KB_GUEST_WRITE = 1 << 1,
       KB_GUEST_ATOMIC = 1 << 2,
       KB_GUEST_VOLATILE = 1 << 3
};

typedef enum kb_guest_event {
    KB_GUEST_BLOCK_FENCE,
    KB_GUEST_DEVICE_FENCE,
    KB_GUEST_BARRIER,  /* BARRIER, EXCHANGE and CONVERGE are reported before the wait. */
    KB_GUEST_EXCHANGE, /* A shuffle or vote. `number` is its mask of lanes. */
    KB_GUEST_CONVERGE,
    KB_GUEST_BODY_END,    /* The thread has reached its kernel's closing brace. */
    KB_GUEST_BAD_INDEX,   /* `number` is outside the array whose type is `text`. */
    KB_GUEST_MISALIGNED,  /* An object of type `text` is `number` bytes past an aligned address. */
    KB_GUEST_PAST_OBJECT, /* Address `number`, of type `text`, is outside its variable. */
    KB_GUEST_ALLOCATED,   /* malloc returned `number` bytes at the address `text`. */
    KB_GUEST_FREED
} kb_guest_event;

typedef struct kb_guest_wanted_kernel {
    const char *stub; /* The symbol of its stub. */
    void (*receive)(void *context, const void *code, const char *name_in_code);
    void *context;
} kb_guest_wanted_kernel;

/* The core's functions that guest code calls. An int that reports success is a cudaError_t. */
typedef struct kb_core_table {
    /* Abandons this thread's current call or kernel. Returns only if neither is in progress. */
    void (*escape)(kb_guest_ending ending, int status, const char *text);
    void (*caught)(const char *what);

    /* CUDA back end. */
    void *(*stream)(void *requested); /* The stream to use in place of `requested`. */
    void (*before_wait)(const char *call);
    void (*before_launch)(void *kernel, size_t shared_bytes);
    void (*launch_failed)(void *kernel, const kb_guest_shape *shape, int status);

    /* CPU back end, from host code or a kernel. */
    void (*run)(const char *name, const kb_guest_shape *shape, kb_guest_row_function *function,
                const void *closure, size_t closure_size);
    /* Launches one of the module's kernels by its address. */
    void (*launch)(const void *kernel, const kb_guest_shape *shape, void **args);
    int (*resident_blocks)(int threads, size_t shared_bytes); /* Per multiprocessor. */
    int (*texture_create)(const kb_guest_texture *texture, unsigned long long *out_handle);
    int (*texture_destroy)(unsigned long long handle);
    int (*allocate)(size_t size, void **out_memory);
    int (*release)(void *memory);
    /* Registers host memory for kernels to use. A `size` of 0 unregisters it. */
    int (*adopt)(void *memory, size_t size);
    int *(*last_error)(void);
    int (*worker_count)(void);
    int (*in_kernel)(void);

    /* CPU back end, from a native kernel. `thread` is the caller's linear index in its block. */
    void *(*dynamic_shared)(void);
    void (*barrier)(void *worker, unsigned thread, int predicate);
    unsigned (*votes)(void); /* How many threads came to the last barrier with a true predicate. */
    /* Waits for the live lanes of `mask`. *out_offers is valid until the thread next waits. */
    void (*exchange)(unsigned thread, unsigned mask, unsigned long long value,
                     const kb_guest_offers **out_offers);
    /* Runs the rest of the warp as far as it can, and groups the lanes that reached `site`. */
    void (*converge)(unsigned thread, unsigned long long site, const kb_guest_offers **out_offers);
    /* Lets other threads run if this one is spinning, and returns whether any may have. Called on
     * one in KB_GUEST_POLL_INTERVAL of the operations that a thread could spin on. `seen`
     * identifies what was read, as address + value * KB_GUEST_POLL_FACTOR, or is 0. */
    int (*poll)(unsigned thread, unsigned long long seen);
    /* Waits for every block. One thread of each block calls it, while the rest are at a barrier. */
    void (*grid_barrier)(void);
    /* Accesses a texture or surface. `out` has four channels: floats' bits or 32-bit integers. */
    void (*fetch)(const kb_guest_fetch *fetch, unsigned out[4]);

    /* CPU back end, from a native kernel's instrumentation. `site` is the address just after the
     * instrumented instruction. Only a volatile read lets other threads run. */
    void (*access)(const void *address, size_t size, unsigned kind, const void *site);
    void (*notice)(kb_guest_event event, const char *text, long long number, const void *site);

    /* CUDA back end, since version 2. Returns 0 to allow a launch. Give `kernel` or `stub`. */
    int (*check_launch)(void *kernel, const void *stub, void **args);

    /* CUDA back end, since version 3. These take a CUfunction, where `before_launch` and
     * `launch_failed` take a CUkernel, which the runtime of CUDA 12.0 cannot provide. */
    void (*before_function_launch)(void *function, size_t shared_bytes);
    void (*function_launch_failed)(void *function, const kb_guest_shape *shape, int status);

    const kb_guest_tensor_table *tensors; /* Since version 4. */
    const kb_guest_op_table *ops;

    /* CUDA back end; no bundle uses it. Compiles kernels side by side, and then calls each one's
     * `receive`, which no two threads run at once. A failure abandons the current call. */
    void (*compile_kernels)(const kb_guest_wanted_kernel *kernels, size_t count);

    const kb_guest_device_table *device; /* CPU back end, for code that has PTX. */
} kb_core_table;

/* The guest code's functions that the core calls. Each library has them in `kb_guest_own`. */
typedef struct kb_guest_exports {
    /* Runs the thunk, and passes any C++ exception to `caught`. Only a CPU kernel uses `shape`. */
    void (*invoke)(kb_guest_thunk *thunk, void *function, void **args, void *result,
                   const kb_guest_shape *shape);
    /* CUDA back end: calls into the library's own copy of the CUDA runtime. NULL on the CPU. */
    int (*take_error)(void);
    const char *(*error_text)(int status);
    int (*kernel)(const void *stub, void **out_kernel); /* Since version 3, NULL: see `function`. */
    int (*variable)(const void *shadow, int managed, void **out_address);
    const void *(*anchor)(void); /* Unused. */
    /* CUDA back end, since version 3: the stub's CUfunction in the current context. */
    int (*function)(void **out_function, const void *stub);
    /* Since version 4: the start and end of the section KB_GUEST_REGISTRARS; NULL if it is absent.
     */
    kb_guest_registrar *const *registrars, *const *registrars_end;
} kb_guest_exports;
