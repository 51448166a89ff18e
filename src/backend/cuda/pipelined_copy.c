/* Large copies between pageable host memory and a GPU.
 *
 * The GPU can transfer only pinned memory, and one core fills that at a fraction of the bus's
 * speed. So several threads take chunks in turn. Each thread has two pinned buffers, called slots:
 * it fills or empties one while the GPU transfers the other. */
#include "backend/cuda/cuda.h"
#include "base/thread_pool.h"

/* With smaller chunks, the extra calls to the driver cost more than the overlap gains. */
enum { SLOTS = 2, SMALLEST_CHUNK = 512 << 10, LARGEST_CHUNK = 2 << 20, SMALLEST_COPY = 4 << 20 };

typedef struct pipeline {
    const kb_scope *scope;
    char *to;
    const char *from;
    size_t size, chunk;
    bool to_host;
    char *slots;
    atomic_size_t next_chunk, next_slot;
    _Atomic(kb_error *) error; /* The first error of any thread. */
} pipeline;

typedef struct slot {
    char *memory;
    void *event;
    size_t at, size; /* The chunk being transferred. `size` is 0 if there is none. */
} slot;

static int start(pipeline *p, slot *s)
{
    s->at = atomic_fetch_add(&p->next_chunk, p->chunk);
    if (s->at >= p->size) return 0;
    s->size = kb_least(p->chunk, p->size - s->at);
    if (!p->to_host) memcpy(s->memory, p->from + s->at, s->size);
    void *stream = p->scope->stream;
    int status = p->to_host ? kb_cuda.copy(s->memory, p->from + s->at, s->size, stream)
                            : kb_cuda.copy(p->to + s->at, s->memory, s->size, stream);
    return status ? status : kb_cuda.event_record(s->event, stream);
}

static int finish(const pipeline *p, slot *s)
{
    int status = s->size ? kb_cuda.event_wait(s->event) : 0;
    if (!status && s->size && p->to_host) memcpy(p->to + s->at, s->memory, s->size);
    s->size = 0;
    return status;
}

static int move_chunks(pipeline *p)
{
    slot slots[SLOTS] = {{0}};
    int status = 0;
    for (int i = 0; i < SLOTS && !status; i++) {
        slots[i].memory = p->slots + atomic_fetch_add(&p->next_slot, p->chunk);
        status = kb_cuda.event_create(&slots[i].event, KB_CU_EVENT_DISABLE_TIMING);
    }
    for (int turn = 0, idle = 0; !status && idle < SLOTS; turn = (turn + 1) % SLOTS) {
        status = finish(p, &slots[turn]);
        if (!status) status = start(p, &slots[turn]);
        idle = slots[turn].size ? 0 : idle + 1;
    }
    if (status) kb_cuda.stream_wait(p->scope->stream); /* Queued copies still use the slots. */
    for (int i = 0; i < SLOTS; i++) kb_cuda_destroy_event(slots[i].event);
    return status;
}

static void work(void *context)
{
    pipeline *p = context;
    kb_scope scope = {p->scope->ordinal};
    kb_error *err = kb_cuda_enter(&scope), *none = NULL;
    if (!err) {
        int mode = kb_cuda_relax_capture();
        err = kb_cuda_check(move_chunks(p), "a copy");
        kb_cuda_restore_capture(mode);
        kb_cuda_leave(&scope);
    }
    if (err && !atomic_compare_exchange_strong(&p->error, &none, err)) kb_error_free(err);
}

kb_error *kb_cuda_transfer(const kb_scope *scope, void *to, const void *from, size_t size,
                           bool to_host)
{
    if (size < SMALLEST_COPY || kb_cuda_knows(to_host ? to : from, &(int){0}))
        return kb_cuda_copy(scope, to, from, size);
    size_t limit;
    KB_TRY(kb_cuda_pinned_limit(&limit));
    size_t room = kb_least(size, limit);
    size_t threads = kb_least(kb_least((size_t)kb_thread_pool_size(), KB_COPY_THREADS),
                              room / SLOTS / SMALLEST_CHUNK);
    size_t chunk = SMALLEST_CHUNK;
    while (chunk < LARGEST_CHUNK && 2 * chunk * SLOTS * threads <= room) chunk *= 2;
    kb_allocation allocation = {.size = threads * SLOTS * chunk, .mapped = true};
    if (threads) kb_error_free(kb_cuda_acquire_pinned(scope, &allocation, false));
    if (!allocation.memory)
        return kb_cuda_copy(scope, to, from, size); /* Slower, but needs no pinned memory. */
    pipeline p = {scope, to, from, size, chunk, to_host, allocation.memory};
    kb_thread_pool_run((int)threads, work, &p);
    kb_cuda_release(scope, allocation);
    return atomic_load(&p.error);
}
