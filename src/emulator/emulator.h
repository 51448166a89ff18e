/* Runs PTX on the CPU, and checks every access against its bounds. docs/emulator.md has the design.
 * Global memory is the host's, at the same addresses. Any thread may call these functions. */
#pragma once

#include "base/text.h"
#include "guest/table.h"

typedef struct kb_emu_image kb_emu_image;   /* Units of PTX, linked, with their variables. */
typedef struct kb_emu_kernel kb_emu_kernel; /* It lives as long as its image. */

/* Copies and links the units' texts. A name that no unit defines fails only when it is reached. */
kb_error *kb_emu_load(const char *const *units, size_t count, kb_emu_image **out);
void kb_emu_unload(kb_emu_image *image);

/* Call this before any kernel is used. For each source file's path, `name` returns what messages
 * should show, which must outlive the image; or NULL if the file is not the user's. */
void kb_emu_name_files(kb_emu_image *image, const char *(*name)(void *context, const char *path),
                       void *context);

#define KB_EMU_ANY_UNIT SIZE_MAX

/* These find what `symbol` means in a unit, or in the first unit that has it; or give NULL. */
kb_emu_kernel *kb_emu_find_kernel(kb_emu_image *image, size_t unit, const char *symbol);
void *kb_emu_find_variable(kb_emu_image *image, size_t unit, const char *symbol, size_t *out_size);

typedef struct kb_emu_facts {
    const char *symbol;
    size_t param_count;
    const size_t *param_sizes;
    size_t shared_bytes, local_bytes; /* Its static shared memory, and its own local memory. */
    uint32_t most_threads;            /* From __launch_bounds__; or 0. */
    kb_guest_dim3 cluster;            /* From __cluster_dims__; or zeros. */
} kb_emu_facts;

kb_error *kb_emu_describe(kb_emu_kernel *kernel, const kb_emu_facts **out);

typedef enum kb_emu_area_kind {
    KB_EMU_UNKNOWN,
    KB_EMU_ARGUMENT,
    KB_EMU_ALLOCATION,
    KB_EMU_VARIABLE,
    KB_EMU_PARAMETERS,
    KB_EMU_SHARED,
    KB_EMU_DYNAMIC_SHARED,
    KB_EMU_LOCAL
} kb_emu_area_kind;

typedef struct kb_emu_area { /* Memory that a kernel may use. */
    uintptr_t start;
    size_t size;
    kb_emu_area_kind kind;
    bool is_read_only; /* Only the checker minds a write to a read-only argument. */
    const char *name;  /* May be NULL. */
    /* For the checker, if the area began with no valid content; else NULL. It has `size` flags,
     * which a kernel's writes set to 1, and then a copy of the area's first content. A byte is
     * unwritten if its flag is 0 and its word still equals that copy. */
    unsigned char *written;
} kb_emu_area;

typedef struct kb_emu_host { /* What the emulator needs from its back end. */
    /* Gives the last allocation that starts at or before `address`, and the next; or zeros. */
    void (*allocations_around)(const void *address, kb_emu_area out[2]);
    kb_error *(*fetch)(const kb_guest_fetch *fetch, unsigned out[4]); /* A texture or a surface. */
    kb_error *(*interruption)(void *context); /* Polled often. An error stops the launch. */
    /* For device code's malloc, which fails with NULL, and free, which fails with false. */
    void *(*allocate)(void *context, size_t size);
    bool (*release)(void *context, void *memory);
} kb_emu_host;

typedef struct kb_emu_launch {
    kb_emu_kernel *kernel;
    kb_guest_shape shape;  /* Already validated against the device's limits. */
    kb_guest_dim3 cluster; /* Zeros for the kernel's own, or for none. */
    void **args;           /* One pointer for each parameter. */
    bool is_cooperative, is_checked;
    /* The call's arrays, sorted and disjoint. An allocation that holds one of them is ignored. */
    const kb_emu_area *arguments;
    size_t argument_count;
    /* The caller built the parameters itself, so a pointer among them must stay in its own array.
     * In a launch by host code, it may move to any other known area. */
    bool is_direct;
    /* The checker also allows memory that is in no area. An unchecked launch always does, unless
     * the address came from a parameter that points into an area. */
    bool has_unknown_memory;
    const kb_emu_host *host;
    void *context;
} kb_emu_launch;

enum { KB_EMU_ASSERTED = 0x454d }; /* The error's detail if a kernel's assertion failed. */

/* Returns when the grid has ended, with all that it launched. A bad access is KB_ERR_CHECK, an
 * instruction that the emulator lacks KB_ERR_UNSUPPORTED, and other faults KB_ERR_DEVICE. */
kb_error *kb_emu_run(const kb_emu_launch *launch);
size_t kb_emu_most_resident(void); /* How many blocks can wait for each other. */

bool kb_emu_is_running(void); /* Whether this thread is running a kernel. */
/* Call this from the handler of KB_OS_BAD_ADDRESS, which unknown memory can raise. If this thread
 * is running a kernel, it fails the launch and does not return. */
void kb_emu_fault(const void *address);
