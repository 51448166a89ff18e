/* What the CPU back end's files share. kb_backend and kb_core_table describe most functions. */
#pragma once

#include "backend/backend.h"
#include "base/ranges.h"
#include "emulator/emulator.h"

enum { KB_CPU_INVALID_VALUE = 1, KB_CPU_OUT_OF_MEMORY = 2 }; /* cudaError_t */

/* images.c */
kb_error *kb_cpu_load(const kb_binary *binary, int ordinal, bool in_call, kb_image *first_build,
                      kb_image **out);
kb_error *kb_cpu_share(kb_image *image, const kb_shared_symbol *shared, void *address);
void kb_cpu_destroy(kb_image *image);
kb_error *kb_cpu_prepare(kb_entry *entry);
kb_error *kb_cpu_variable(kb_image *image, const kb_global *global, void **out_address);
kb_error *kb_cpu_launch(const kb_scope *scope, const kb_entry *entry, const kb_guest_shape *shape,
                        void **args);
kb_error *kb_cpu_call_function(const kb_scope *scope, const kb_entry *entry, void **args,
                               void *result);
int kb_cpu_resident_blocks(int threads, size_t shared_bytes);

/* graphs.c. While a scope is capturing, work on it is recorded as a kb_step instead of run. */
typedef struct kb_step {
    enum {
        KB_STEP_LAUNCH,
        KB_STEP_CALL,
        KB_STEP_COPY,
        KB_STEP_STRIDED,
        KB_STEP_CLEAR,
        KB_STEP_HOST,
        KB_STEP_CORE
    } kind;
    const kb_entry *entry;
    kb_guest_shape shape;
    void **args;
    void *to;         /* For KB_STEP_HOST and KB_STEP_CORE, the function's context. */
    const void *from; /* For KB_STEP_STRIDED, the kb_strided. */
    size_t size;
    void (*function)(void *context);
    kb_error *(*core_function)(void *context); /* See kb_backend.record_call. */
    const kb_arguments *arguments;             /* As in kb_scope. */
} kb_step;

kb_error *kb_cpu_record(const kb_scope *scope, kb_step step);
kb_error *kb_cpu_record_call(const kb_scope *scope, kb_error *(*function)(void *context),
                             void *context);
kb_error *kb_cpu_capture(kb_scope *scope);
kb_error *kb_cpu_end_capture(const kb_scope *scope, void **out_graph);
kb_error *kb_cpu_launch_graph(const kb_scope *scope, void *graph);
void kb_cpu_destroy_graph(void *graph);

/* allocations.c. Memory that `is_watched` starts unwritten, for the checker. Other memory
 * for guest code or a kernel starts as zeros, as a GPU's fresh memory does in practice. */
kb_error *kb_cpu_allocate(kb_allocation *allocation);
void kb_cpu_deallocate(kb_allocation allocation);
int kb_cpu_guest_allocate(size_t size, void **out_memory);
int kb_cpu_allocate_for_guest(size_t size, bool is_watched, const void *site, void **out_memory);
int kb_cpu_guest_release(void *memory);
int kb_cpu_adopt(void *memory, size_t size);
void *kb_cpu_heap_allocate(size_t size, bool is_watched); /* For a kernel's malloc. */
bool kb_cpu_heap_release(void *memory);
kb_error *kb_cpu_add_variable(void *memory, size_t size, const char *symbol, const void *owner);
void kb_cpu_forget_variables(const void *owner);
/* Gives the last area that starts at or before `address`, and the next. Either may be zeros. */
void kb_cpu_areas_around(const void *address, kb_emu_area out[2]);

/* memory.c */
kb_error *kb_cpu_copy_aside(void *to, const void *from, size_t size);
kb_error *kb_cpu_memory_info(size_t *out_left, size_t *out_total);
kb_error *kb_cpu_copy(const kb_scope *scope, void *to, const void *from, size_t size);
kb_error *kb_cpu_copy_strided(const kb_scope *scope, const kb_strided *copy);
kb_error *kb_cpu_clear(const kb_scope *scope, void *memory, size_t size);

/* streams.c */
kb_error *kb_cpu_wait(const kb_scope *scope, bool whole_device);
kb_error *kb_cpu_open_stream(void **out_stream);
kb_error *kb_cpu_call_host(const kb_scope *scope, void (*function)(void *context), void *context);
kb_error *kb_cpu_record_event(const kb_scope *scope, bool timed, void **out_event);
kb_error *kb_cpu_follow_event(const kb_scope *scope, void *event);
kb_error *kb_cpu_wait_event(void *event);
kb_error *kb_cpu_elapsed(void *earlier, void *later, double *out_milliseconds);
bool kb_cpu_event_is_done(void *event);

/* textures.c */
int kb_cpu_texture_create(const kb_guest_texture *texture, unsigned long long *out_handle);
int kb_cpu_texture_destroy(unsigned long long handle);
/* Performs a kernel's texture or surface access, or returns why the access is invalid. */
kb_error *kb_cpu_fetch(const kb_guest_fetch *fetch, unsigned out[4]);
kb_error *kb_cpu_open_texture(const kb_scope *scope, const kb_guest_texture *texture,
                              kb_sampler *out);
void kb_cpu_close_texture(kb_sampler sampler);
