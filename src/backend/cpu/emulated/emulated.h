/* The engine that gives kernels to the emulator, and is CUDA's device for their launchers. */
#pragma once

#include "backend/cpu/cpu.h"
#include "backend/cpu/engine.h"

enum { /* cudaError_t */
       KB_CPU_INVALID_CONFIGURATION = 9,
       KB_CPU_INVALID_SYMBOL = 13,
       KB_CPU_MISSING_CONFIGURATION = 52,
       KB_CPU_INVALID_FUNCTION = 98,
       KB_CPU_FAILED_ASSERTION = 710,
       KB_CPU_LAUNCH_FAILURE = 719,
       KB_CPU_TOO_MANY_BLOCKS = 720
};

/* ---- image.c */

typedef struct kb_emulated_image {
    kb_image base; /* Its `library` is zeros for a source with only kernels. */
    kb_emu_image *code;
    unsigned capability;
    bool is_checked;
    struct kb_emulated_image *next_late;
} kb_emulated_image;

typedef struct kb_twin_target { /* What a stub, or the host's copy of a variable, stands for. */
    const kb_emulated_image *image;
    kb_emu_kernel *kernel; /* NULL for a variable. */
    void *address;
    size_t size;
} kb_twin_target;

bool kb_emulated_find_twin(const void *twin, kb_twin_target *out);
void kb_emulated_register_kernel(size_t unit, const void *stub, const char *symbol);
void *kb_emulated_register_variable(size_t unit, const void *host_copy, const char *symbol);
/* Fills in the limits of `entry`. Fails for a kernel that no GPU could run. */
kb_error *kb_emulated_read_limits(kb_emu_kernel *kernel, kb_entry *entry);

/* ---- areas.c */

typedef struct kb_areas {          /* The memory of a call's arguments. */
    const kb_arguments *arguments; /* NULL if they are not known. */
    kb_emu_area *items;            /* Sorted. Arguments that overlap are one area. */
    size_t count;
    kb_emu_area few[8];
} kb_areas;

/* The second must follow even if the first fails. It takes `err`, the call's own result. */
kb_error *kb_areas_begin(kb_areas *areas, const kb_arguments *arguments, bool is_checked);
kb_error *kb_areas_end(kb_areas *areas, kb_error *err);
/* These do the work of their namesakes in kb_guest_device_table. */
void kb_areas_note_written(const kb_areas *areas, const void *start, size_t size);
kb_error *kb_areas_reach(const kb_areas *areas, const void *start, size_t size, bool is_write,
                         const void *site);
kb_error *kb_areas_copy(const kb_areas *areas, void *to, const void *from, size_t size,
                        const void *site);

/* ---- call.c */

typedef struct kb_emulated_call {
    bool is_checked;
    kb_areas areas;
    int outer_status;
    size_t outer_requests;
    unsigned interrupts;            /* How many came before the call. */
    _Atomic int64_t interrupted_at; /* When it noticed a later one; or 0. */
    struct kb_emulated_call *outer;
} kb_emulated_call;

/* Makes `call` this thread's current one. The second must follow even if the first fails. */
kb_error *kb_emulated_begin(kb_emulated_call *call, const kb_arguments *arguments, bool is_checked);
kb_error *kb_emulated_end(kb_emulated_call *call, kb_error *err);
const kb_emulated_call *kb_emulated_current(void); /* NULL on a thread that host code started. */
int *kb_emulated_last_error(void);
kb_error *kb_emulated_run(const kb_scope *scope, const kb_entry *entry, const kb_guest_shape *shape,
                          void **args, void *result);
void kb_emulated_push_request(const kb_guest_launch_request *request);
int kb_emulated_pop_request(kb_guest_launch_request *out);
int kb_emulated_launch(const void *stub, const kb_guest_launch_request *request, void **args);

/* ---- table.c */

extern const kb_core_table kb_emulated_table;

typedef struct kb_host_line {
    char text[1024];
} kb_host_line;

/* Returns "file:line" for a return address in the current call's host code; or "". */
kb_host_line kb_host_line_at(const void *site);
