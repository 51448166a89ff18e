/* An arena is memory that is freed all at once. Only one thread may use an arena at a time.
 *
 * Allocation never returns NULL. When memory runs out, it jumps out of the innermost kb_arena_run,
 * which returns the error. So code that allocates must not hold a lock, a file or other resource,
 * unless the caller of kb_arena_run can release it. */
#pragma once

#include <setjmp.h>
#include <string.h>

#include "base/error.h"

typedef struct kb_arena { /* A zeroed arena is empty and ready to use. */
    struct kb_chunk *chunks;
    char *next;
    size_t left;
    jmp_buf *out_of_memory;
} kb_arena;

kb_error *kb_arena_run(kb_arena *arena, kb_error *(*body)(void *context), void *context);
void kb_arena_free(kb_arena *arena);
/* Calls kb_arena_run, and then frees the arena. */
kb_error *kb_arena_run_once(kb_arena *arena, kb_error *(*body)(void *context), void *context);

/* Allocates `count` items of `size` bytes, zeroed and aligned to 16 bytes. */
__attribute__((returns_nonnull)) void *kb_alloc(kb_arena *arena, size_t count, size_t size);
__attribute__((returns_nonnull)) void *kb_alloc_aligned(kb_arena *arena, size_t size,
                                                        size_t alignment);
/* Copies `data` into the arena, and adds a zero byte after it. */
__attribute__((returns_nonnull)) void *kb_copy(kb_arena *arena, const void *data, size_t size);

/* KB_NEW allocates a zeroed `type`. KB_MAKE also initialises it, as `(type){...}` would. */
#define KB_NEW(arena, type) ((type *)kb_alloc(arena, 1, sizeof(type)))
#define KB_MAKE(arena, type, ...) ((type *)kb_copy(arena, &(type){__VA_ARGS__}, sizeof(type)))

static inline size_t kb_round_up(size_t value, size_t multiple)
{
    return (value + multiple - 1) / multiple * multiple;
}

static inline size_t kb_least(size_t a, size_t b) { return a < b ? a : b; }

/* Copies a public struct whose first field is its size. The caller's version of the struct may be
 * shorter or longer than ours, so only the fields in both are copied, without the size field. */
static inline void kb_copy_sized(void *to, const void *from, size_t size, size_t callers_size)
{
    size = kb_least(size, callers_size);
    if (size > sizeof size)
        memcpy((char *)to + sizeof size, (const char *)from + sizeof size, size - sizeof size);
}

#define KB_LIST(type)           \
    struct {                    \
        type *items;            \
        size_t count, capacity; \
    }

/* Appends a zeroed item and returns its address, which is valid until the list next grows. */
#define KB_PUSH(arena, list)                                                             \
    ((list).items = kb_list_reserve(arena, (list).items, (list).count, &(list).capacity, \
                                    sizeof(*(list).items)),                              \
     &(list).items[(list).count++])

#define KB_APPEND(arena, list, ...)                       \
    do {                                                  \
        __typeof__(*(list).items) appended = __VA_ARGS__; \
        *KB_PUSH(arena, list) = appended;                 \
    } while (0)

#define KB_EACH(item, list)                              \
    for (__typeof__(*(list).items) *item = (list).items; \
         (list).count && item < (list).items + (list).count; item++)

__attribute__((returns_nonnull)) void *kb_list_reserve(kb_arena *arena, void *items, size_t count,
                                                       size_t *capacity, size_t size);

typedef KB_LIST(const char *) kb_strings;

typedef struct kb_bytes {
    const unsigned char *data;
    size_t size;
} kb_bytes;
