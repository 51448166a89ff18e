/* Part of table.h: the emulated device, on which emulated/ builds CUDA's runtime API. Only a binary
 * of version 3 or later uses it. A `site` is a return address in the source's code, or NULL. */
#pragma once

#include <stddef.h>

typedef struct kb_guest_launch_request {
    unsigned grid[3], block[3];
    unsigned cluster[3]; /* Zeros for the kernel's own, or for none. */
    int is_cooperative;
    size_t shared_bytes;
} kb_guest_launch_request;

typedef struct kb_guest_kernel_facts {
    size_t shared_bytes, local_bytes;
    unsigned max_threads;
    unsigned capability; /* Of its PTX, such as 80. */
    unsigned cluster[3];
} kb_guest_kernel_facts;

typedef struct kb_guest_pool { /* A memory pool keeps its settings, and no memory. */
    int reuses[3];
    unsigned long long threshold;
} kb_guest_pool;

typedef struct kb_guest_settings { /* As on a GPU, the whole process shares these. */
    size_t limits[8];              /* By cudaLimit. They are only remembered. */
    unsigned flags, cache_config;
    kb_guest_pool default_pool, *pool;
} kb_guest_settings;

#define KB_GUEST_ANY_UNIT ((size_t)-1)
/* In a library that is built in halves, this and a unit's number stand for the unit's code. */
#define KB_GUEST_UNIT_MARK "unit "

/* An int that reports success is a cudaError_t. */
typedef struct kb_guest_device_table {
    kb_guest_settings *settings;

    /* Static constructors pair each stub and each host copy of a variable with a symbol in the
     * PTX. The second gives the variable's address. */
    void (*register_kernel)(size_t unit, const void *stub, const char *symbol);
    void *(*register_variable)(size_t unit, const void *host_copy, const char *symbol);
    int (*find_variable)(const void *host_copy, void **out_address, size_t *out_size);
    int (*describe_kernel)(const void *stub, kb_guest_kernel_facts *out);
    /* This thread's <<<...>>> sizes, from when they are evaluated until the stub takes them. */
    void (*push_request)(const kb_guest_launch_request *request);
    int (*pop_request)(kb_guest_launch_request *out);
    /* Runs the kernel to its end. Any fault but a failed assertion abandons the current call. */
    int (*launch)(const void *stub, const kb_guest_launch_request *request, void **args);

    /* Like kb_core_table.allocate, for memory that host code does not write by itself. */
    int (*allocate_on_device)(size_t size, void **out_memory);
    /* These two abandon the current call if the bytes overrun an argument or an allocation. `reach`
     * only validates a read or a write that the caller is about to make. */
    int (*copy)(void *to, const void *from, size_t size, const void *site);
    int (*reach)(const void *start, size_t size, int is_write, const void *site);
    void (*note_written)(const void *start, size_t size); /* Tells the checker. */

    /* Abandons the current call, for a feature that the CPU lacks. Returns if there is no call. */
    void (*refuse)(const char *feature, const void *site);
    /* Runs `work` on up to `threads` threads. Each must take tasks until none is left. */
    void (*spread)(int threads, void (*work)(void *context), void *context);
} kb_guest_device_table;
