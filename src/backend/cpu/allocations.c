/* Allocates memory, and keeps the bounds of all that kernels may use besides their arguments. */
#include <stdlib.h>

#include "backend/cpu/cpu.h"
#include "backend/tracked_memory.h"
#include "reflect/demangle.h"

enum {
    ALIGNMENT = 512,    /* The alignment that a GPU's driver gives. */
    HEAP_ALIGNMENT = 16 /* That of a kernel's malloc. */
};

typedef enum origin { ADOPTED, ALLOCATED, FROM_HEAP, VARIABLE } origin;

typedef struct record {
    origin origin;
    void *block;            /* What to free, unless others own the memory. */
    unsigned char *written; /* See kb_emu_area. */
    const void *owner;      /* For a variable, its image. */
    char *name;             /* NULL unless it is a variable. */
} record;

static struct {
    kb_os_mutex mutex;
    kb_ranges ranges; /* Each value is a record. */
} allocations;

static void lock(void) { kb_os_lock(&allocations.mutex); }

static void unlock(void) { kb_os_unlock(&allocations.mutex); }

static void free_record(record *r)
{
    free(r->block);
    free(r->written);
    free(r);
}

static void remove_range(kb_range *range)
{
    free_record(range->value);
    kb_ranges_remove(&allocations.ranges, range);
}

/* Takes over `about.block` and `about.written`. */
static int add(void *memory, size_t size, record about, const char *name)
{
    static atomic_bool watching_forks;
    if (!atomic_exchange(&watching_forks, true)) kb_os_around_forks(lock, unlock);
    kb_ranges *ranges = &allocations.ranges;
    record *r = malloc(sizeof *r + strlen(name) + 1);
    if (!r) {
        free(about.block);
        free(about.written);
        return KB_CPU_OUT_OF_MEMORY;
    }
    *r = about;
    if (*name) r->name = memcpy(r + 1, name, strlen(name) + 1);
    int status = 0;
    lock();
    /* Remove overlapping ranges that others own: they may have been freed without notice. */
    for (size_t rank; !status && (rank = kb_ranges_rank(ranges, (uintptr_t)memory + size - 1));) {
        kb_range *last = &ranges->items[rank - 1];
        if (last->start + last->size <= (uintptr_t)memory) break;
        if (((const record *)last->value)->origin == ADOPTED)
            remove_range(last);
        else
            status = KB_CPU_INVALID_VALUE;
    }
    if (!status && !kb_ranges_add(ranges, (kb_range){(uintptr_t)memory, size, r}))
        status = KB_CPU_OUT_OF_MEMORY;
    unlock();
    if (status) free_record(r);
    return status; // NOLINT(clang-analyzer-unix.Malloc): `allocations` has it.
}

static int forget(void *memory, origin expected)
{
    lock();
    kb_range *range = kb_ranges_find(&allocations.ranges, (uintptr_t)memory);
    record *found = range && range->start == (uintptr_t)memory ? range->value : NULL;
    if (found && found->origin != expected) found = NULL;
    if (found) kb_ranges_remove(&allocations.ranges, range);
    unlock();
    if (!found) return KB_CPU_INVALID_VALUE;
    free_record(found);
    return 0;
}

int kb_cpu_adopt(void *memory, size_t size)
{
    return size ? add(memory, size, (record){ADOPTED}, "") : forget(memory, ADOPTED);
}

static kb_emu_area area_of(const kb_range *range)
{
    const record *r = range->value;
    return (kb_emu_area){range->start, range->size,
                         r->origin == VARIABLE ? KB_EMU_VARIABLE : KB_EMU_ALLOCATION,
                         .name = r->name, r->written};
}

void kb_cpu_areas_around(const void *address, kb_emu_area out[2])
{
    const kb_ranges *ranges = &allocations.ranges;
    lock();
    size_t rank = kb_ranges_rank(ranges, (uintptr_t)address);
    out[0] = rank ? area_of(&ranges->items[rank - 1]) : (kb_emu_area){0};
    out[1] = rank < ranges->count ? area_of(&ranges->items[rank]) : (kb_emu_area){0};
    unlock();
}

/* Fills memory with bytes that are a NaN in every floating-point type, and returns its `written`.
 */
static unsigned char *poison(unsigned char *memory, size_t size)
{
    unsigned char *written = calloc(2, size);
    for (size_t i = 0; written && i < size; i++)
        written[size + i] = memory[i] = i % 2 ? 0xff : 0xf5;
    return written;
}

typedef enum content { ANYTHING, ZEROS, UNWRITTEN } content;

static void *allocate(size_t size, origin kind, content first)
{
    size_t alignment = kind == FROM_HEAP ? HEAP_ALIGNMENT : ALIGNMENT;
    if (size >= SIZE_MAX / 4) return NULL;
    if (!size) size = 1;
    /* Unlike a memset, calloc leaves a large block's pages untouched. */
    record about = {kind, first == ZEROS ? calloc(size + alignment, 1)
                                         : aligned_alloc(alignment, kb_round_up(size, alignment))};
    if (!about.block) return NULL;
    unsigned char *memory = (unsigned char *)about.block + -(uintptr_t)about.block % alignment;
    if (first == UNWRITTEN && !(about.written = poison(memory, size))) {
        free(about.block);
        return NULL;
    }
    return add(memory, size, about, "") ? NULL : memory;
}

kb_error *kb_cpu_allocate(kb_allocation *allocation)
{
    allocation->memory = allocate(allocation->size, ALLOCATED, ANYTHING);
    return NULL;
}

void kb_cpu_deallocate(kb_allocation allocation) { forget(allocation.memory, ALLOCATED); }

void *kb_cpu_heap_allocate(size_t size, bool is_watched)
{
    return allocate(size, FROM_HEAP, is_watched ? UNWRITTEN : ZEROS);
}

bool kb_cpu_heap_release(void *memory) { return !forget(memory, FROM_HEAP); }

static void release_tracked(void *memory, void *unused)
{
    (void)unused;
    forget(memory, ALLOCATED);
}

int kb_cpu_allocate_for_guest(size_t size, bool is_watched, const void *site, void **out_memory)
{
    *out_memory = size ? allocate(size, ALLOCATED, is_watched ? UNWRITTEN : ZEROS) : NULL;
    kb_tracked_add((kb_tracked){*out_memory, size, release_tracked}, site);
    return size && !*out_memory ? KB_CPU_OUT_OF_MEMORY : 0;
}

int kb_cpu_guest_allocate(size_t size, void **out_memory)
{
    return kb_cpu_allocate_for_guest(size, false, __builtin_return_address(0), out_memory);
}

int kb_cpu_guest_release(void *memory)
{
    kb_tracked_forget((uintptr_t)memory);
    return forget(memory, ALLOCATED);
}

typedef struct variable {
    kb_arena arena;
    void *memory;
    size_t size;
    const char *symbol;
    const void *owner;
} variable;

static kb_error *add_variable(void *context)
{
    variable *v = context;
    int status = add(v->memory, v->size, (record){VARIABLE, .owner = v->owner},
                     kb_variable_name(&v->arena, kb_without_file_prefix(v->symbol)));
    return status == KB_CPU_OUT_OF_MEMORY ? kb_error_no_memory() : NULL; /* Else it is known. */
}

kb_error *kb_cpu_add_variable(void *memory, size_t size, const char *symbol, const void *owner)
{
    variable v = {.memory = memory, size, symbol, owner};
    return size ? kb_arena_run_once(&v.arena, add_variable, &v) : NULL;
}

void kb_cpu_forget_variables(const void *owner)
{
    lock();
    for (size_t i = allocations.ranges.count; i--;) {
        kb_range *range = &allocations.ranges.items[i];
        if (((const record *)range->value)->owner == owner) remove_range(range);
    }
    unlock();
}
