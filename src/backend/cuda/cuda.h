/* What the files of the CUDA back end share. kb_backend describes most of these functions. */
#pragma once

#include <stdatomic.h>

#include "backend/cuda/driver.h"
#include "backend/host_code.h"

struct kb_image {
    int ordinal;
    const kb_texture_reads *texture_reads;
    void *kernels;        /* A CUlibrary if the binary is a cubin; else NULL. */
    kb_host_code library; /* The host code, with its own CUDA runtime, if `kernels` is NULL. */
    atomic_bool has_run;
    atomic_size_t refs; /* One for the module, and one for each call that a graph has captured. */
    /* A first build is its own `first_build`. It owns its late builds, which `next_late` links, and
     * its `has_run` and `refs` stand for them too. */
    kb_image *first_build, *next_late;
    kb_image *next_retired;
};

/* Retains the image until the graph that the scope's stream is capturing is destroyed. */
KB_COLD void kb_cuda_keep_image(const kb_scope *scope, kb_image *image);

static inline void kb_cuda_note_use(const kb_scope *scope, const kb_entry *entry)
{
    if (scope->capturing) kb_cuda_keep_image(scope, entry->image->first_build);
    kb_cuda_note_run(entry->name);
}

/* Reads a kernel's limits into the entry. */
kb_error *kb_cuda_read_limits(void *function, int ordinal, kb_entry *entry);
/* Raises the kernel's limit on dynamic shared memory to `bytes`. Returns the driver's status. */
int kb_cuda_allow_shared(void *function, size_t bytes);

/* variables.c */
kb_error *kb_cuda_variable(kb_image *image, const kb_global *global, void **out_address);

/* launcher.c */
extern const kb_core_table kb_cuda_guest_table;
void kb_cuda_classify_launcher(kb_entry *entry); /* Sets `is_pure_host` and `unredirected`. */
/* Gives the current context's CUfunction for the kernel whose host stub is at the offset `stub`. */
kb_error *kb_cuda_stub_function(const kb_image *image, size_t stub, void **out_function);
kb_error *kb_cuda_runtime_check(const kb_image *image, int status, const char *action);
kb_error *kb_cuda_call(const kb_scope *scope, const kb_entry *entry, void **args, void *result);

/* staging_pool.c */
kb_error *kb_cuda_pinned_limit(size_t *out_bytes);
kb_error *kb_cuda_acquire(const kb_scope *scope, kb_allocation *allocation);
/* If other threads hold too much pinned memory, waits for them; or fails, if `waits` is false. */
kb_error *kb_cuda_acquire_pinned(const kb_scope *scope, kb_allocation *allocation, bool waits);
void kb_cuda_release(const kb_scope *scope, kb_allocation allocation);

/* pipelined_copy.c */
kb_error *kb_cuda_transfer(const kb_scope *scope, void *to, const void *from, size_t size,
                           bool to_host);

/* memory.c */
kb_error *kb_cuda_copy(const kb_scope *scope, void *to, const void *from, size_t size);
kb_error *kb_cuda_copy_aside(void *to, const void *from, size_t size);
kb_error *kb_cuda_clear(const kb_scope *scope, void *memory, size_t size);
/* Returns whether the driver knows the address, as it does for GPU memory and pinned memory. */
bool kb_cuda_knows(const void *memory, int *out_ordinal);
kb_error *kb_cuda_ordinal_of(const void *memory, int *out_ordinal);
kb_error *kb_cuda_allocate(kb_allocation *allocation);
void kb_cuda_deallocate(kb_allocation allocation);
kb_error *kb_cuda_memory_info(size_t *out_left, size_t *out_total);

/* facts.c */
kb_error *kb_cuda_facts(const kb_entry *entry, int block, size_t shared_bytes,
                        kb_kernel_facts *out);
/* Returns the error for a cooperative launch that is too large, with how many blocks would fit. */
KB_COLD kb_error *kb_cuda_too_many_blocks(void *function, int ordinal, const kb_guest_shape *shape);

/* textures.c */
kb_error *kb_cuda_open_texture(const kb_scope *scope, const kb_guest_texture *texture,
                               kb_sampler *out);
void kb_cuda_close_texture(kb_sampler sampler);
/* Rejects a launch of the kernel `function` that would misread one of the call's textures. `entry`
 * is that kernel, or the launcher that launches it. */
kb_error *kb_cuda_check_textures(const kb_scope *scope, const kb_entry *entry, void *function,
                                 void **args);

/* graphs.c */
kb_error *kb_cuda_capture(kb_scope *scope);
kb_error *kb_cuda_end_capture(const kb_scope *scope, void **out_graph);
kb_error *kb_cuda_launch_graph(const kb_scope *scope, void *graph);
void kb_cuda_destroy_graph(void *graph);
void *kb_cuda_decoy(void *recording);
void kb_cuda_keep_in_graph(const kb_scope *scope, void (*release)(void *object), void *object);
/* True while any thread captures a kb_graph. Waiting for a whole device would fail that capture. */
bool kb_cuda_is_capturing(void);

/* strided.c */
kb_error *kb_cuda_copy_strided(const kb_scope *scope, const kb_strided *copy);
kb_error *kb_cuda_restore_memory(const kb_scope *scope, void *to, const void *saved, size_t size,
                                 void *flag);

/* streams.c */
kb_error *kb_cuda_wait(const kb_scope *scope, bool whole_device);
kb_error *kb_cuda_order(void *first, void *then);
bool kb_cuda_is_idle(const kb_scope *scope);
kb_error *kb_cuda_open_stream(void **out_stream);
kb_error *kb_cuda_call_host(const kb_scope *scope, void (*function)(void *context), void *context);
kb_error *kb_cuda_record_event(const kb_scope *scope, bool timed, void **out_event);
kb_error *kb_cuda_follow_event(const kb_scope *scope, void *event);
kb_error *kb_cuda_wait_event(void *event);
kb_error *kb_cuda_elapsed(void *earlier, void *later, double *out_milliseconds);
bool kb_cuda_event_is_done(void *event);
void kb_cuda_destroy_event(void *event);
/* By default, while any thread captures a graph, the driver refuses to allocate, free or wait, and
 * fails that capture too. kb_cuda_relax_capture allows those calls on this thread.
 * kb_cuda_ignore_other_captures allows them unless this thread is itself capturing, when a wait
 * would miss the captured work. Each returns the old mode, for kb_cuda_restore_capture. */
int kb_cuda_relax_capture(void);
int kb_cuda_ignore_other_captures(void);
void kb_cuda_restore_capture(int mode);
