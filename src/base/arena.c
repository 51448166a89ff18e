#include "base/arena.h"

#include <stdlib.h>

#ifdef KB_SANITIZE
enum { CHUNK_SIZE = 4 }; /* Each allocation is its own chunk, so ASan sees overruns. */
#else
enum { CHUNK_SIZE = 8192 };
#endif

struct kb_chunk {
    _Alignas(16) struct kb_chunk *next;
};

kb_error *kb_arena_run(kb_arena *arena, kb_error *(*body)(void *context), void *context)
{
    jmp_buf here;
    jmp_buf *outer = arena->out_of_memory;
    kb_error *err;
    arena->out_of_memory = &here;
    if (setjmp(here))
        err = kb_error_no_memory();
    else
        err = body(context);
    arena->out_of_memory = outer;
    return err;
}

void kb_arena_free(kb_arena *arena)
{
    while (arena->chunks) {
        struct kb_chunk *chunk = arena->chunks;
        arena->chunks = chunk->next;
        free(chunk);
    }
    arena->left = 0;
}

kb_error *kb_arena_run_once(kb_arena *arena, kb_error *(*body)(void *context), void *context)
{
    kb_error *err = kb_arena_run(arena, body, context);
    kb_arena_free(arena);
    return err;
}

static void *add_chunk(kb_arena *arena, size_t size)
{
    struct kb_chunk *chunk = calloc(1, sizeof *chunk + size);
    if (!chunk) longjmp(*arena->out_of_memory, 1);
    chunk->next = arena->chunks;
    arena->chunks = chunk;
    return chunk + 1;
}

void *kb_alloc(kb_arena *arena, size_t count, size_t size)
{
    if (size && count > SIZE_MAX / 2 / size) longjmp(*arena->out_of_memory, 1);
    size *= count;
    if (!size) size = 1;
    if (size >= CHUNK_SIZE / 4) return add_chunk(arena, size);
    size = kb_round_up(size, 16);
    if (size > arena->left) {
        arena->next = add_chunk(arena, CHUNK_SIZE);
        arena->left = CHUNK_SIZE;
    }
    arena->next += size;
    arena->left -= size;
    return arena->next - size;
}

void *kb_alloc_aligned(kb_arena *arena, size_t size, size_t alignment)
{
    if (alignment <= 16) return kb_alloc(arena, size, 1);
    char *start = kb_alloc(arena, size + alignment, 1);
    return start + (kb_round_up((uintptr_t)start, alignment) - (uintptr_t)start);
}

void *kb_copy(kb_arena *arena, const void *data, size_t size)
{
    void *copy = kb_alloc(arena, size + 1, 1);
    return size ? memcpy(copy, data, size) : copy;
}

void *kb_list_reserve(kb_arena *arena, void *items, size_t count, size_t *capacity, size_t size)
{
    if (count < *capacity) return items;
    *capacity = count ? 2 * count : 4;
    void *larger = kb_alloc(arena, *capacity, size);
    return count ? memcpy(larger, items, count * size) : larger;
}
