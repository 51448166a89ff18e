#include "backend/tracked_memory.h"

#include <stdlib.h>

#include "base/ranges.h"

typedef struct record {
    kb_tracked allocation;
    const kb_library_group *group;
    uint64_t serial; /* The kb_host_serial of the call that allocated it; 0 outside a call. */
    bool is_orphan;
    struct record *next;
} record;

static struct {
    kb_os_mutex mutex;
    kb_ranges ranges; /* Each value is a `record`. */
    atomic_size_t count;
} tracked;

static void lock(void) { kb_os_lock(&tracked.mutex); }

static void unlock(void)
{
    atomic_store_explicit(&tracked.count, tracked.ranges.count, memory_order_relaxed);
    kb_os_unlock(&tracked.mutex);
}

static void drop(kb_range *range)
{
    free(range->value);
    kb_ranges_remove(&tracked.ranges, range);
}

static void free_allocations(kb_library_group *group, bool is_gone)
{
    record *unreachable = NULL;
    lock();
    for (size_t i = tracked.ranges.count; i--;) {
        kb_range *range = &tracked.ranges.items[i];
        record *own = range->value;
        if (own->group != group) continue;
        if (is_gone && (own->is_orphan || !group->shares_addresses)) {
            own->next = unreachable;
            unreachable = own;
            range->value = NULL;
        }
        drop(range);
    }
    unlock();
    if (!unreachable) return;
    for (record *next; unreachable; unreachable = next) {
        next = unreachable->next;
        unreachable->allocation.release(unreachable->allocation.memory,
                                        unreachable->allocation.context);
        free(unreachable);
    }
    kb_os_trim_heap();
}

void kb_tracked_add(kb_tracked allocation, const void *site)
{
    static atomic_bool watching_forks;
    if (!watching_forks && !atomic_exchange(&watching_forks, true))
        kb_os_around_forks(lock, unlock);
    kb_library_group *group = allocation.memory && allocation.size ? kb_host_caller(site) : NULL;
    record *fresh = group ? malloc(sizeof *fresh) : NULL;
    if (!fresh) return;
    *fresh = (record){allocation, group, kb_host_serial()};
    group->after_unload = free_allocations;
    kb_range range = {(uintptr_t)allocation.memory, allocation.size, fresh};
    lock();
    /* Any tracked allocation that overlaps the new one was freed without a hook seeing it. */
    for (size_t rank; (rank = kb_ranges_rank(&tracked.ranges, range.start + range.size - 1));) {
        kb_range *last = &tracked.ranges.items[rank - 1];
        if (last->start + last->size <= range.start) break;
        drop(last);
    }
    if (!kb_ranges_add(&tracked.ranges, range)) free(fresh);
    unlock();
}

void kb_tracked_forget(uintptr_t address)
{
    if (!atomic_load_explicit(&tracked.count, memory_order_relaxed)) return;
    lock();
    kb_range *range = kb_ranges_find(&tracked.ranges, address);
    if (range) drop(range);
    unlock();
}

bool kb_tracked_starts_at(uintptr_t address)
{
    lock();
    const kb_range *range = kb_ranges_find(&tracked.ranges, address);
    bool found = range && range->start == address;
    unlock();
    return found;
}

bool kb_tracked_any(const kb_host_code *library)
{
    const kb_library_group *group = kb_library_group_at(library->base);
    return group && group->after_unload;
}

/* ---- The ways in which a function can expose an address to its caller. */

typedef enum exposure {
    NOT_EXPOSED,
    AS_BYTES, /* In a 64-bit integer, among bytes, or behind a pointer to an unknown type. */
    AS_POINTER
} exposure;

static exposure wider(exposure a, exposure b) { return a > b ? a : b; }

/* `is_output` is true if the caller sees what the function stores in a value of this type. */
static exposure exposure_of(const kb_type *type, bool is_output, int pointers_left)
{
    type = kb_type_innermost(type);
    if (type->flags & (KB_TYPE_STREAM | KB_TYPE_TENSOR)) return NOT_EXPOSED;
    if (kb_type_is_address(type)) {
        if (is_output) return AS_POINTER;
        if (!pointers_left) return AS_BYTES;
        return exposure_of(type->element, !(type->flags & KB_TYPE_TO_CONST), pointers_left - 1);
    }
    if (type->kind == KB_KIND_STRUCT) {
        exposure widest = NOT_EXPOSED;
        KB_EACH (member, type->members)
            widest = wider(widest, exposure_of(member->type, is_output, pointers_left));
        return widest;
    }
    bool can_hold_address =
        type->kind == KB_KIND_VOID || type->kind == KB_KIND_OPAQUE ||
        (kb_dtype_is_integer(type->dtype) && (type->size == 1 || type->size == 8));
    return is_output && can_hold_address ? AS_BYTES : NOT_EXPOSED;
}

static exposure exposure_in_arguments(const kb_signature *signature)
{
    exposure widest = NOT_EXPOSED;
    KB_EACH (param, signature->params) widest = wider(widest, exposure_of(param->type, false, 2));
    return widest;
}

static exposure exposure_in_result(const kb_type *type)
{
    bool is_text = type->kind == KB_KIND_POINTER && (type->flags & KB_TYPE_TO_CONST) &&
                   (type->element->flags & KB_TYPE_CHAR);
    return type->size < sizeof(void *) || is_text ? NOT_EXPOSED : exposure_of(type, true, 0);
}

/* Returns whether the function can call a library that might keep an allocation, or free it with no
 * hook seeing that. NVIDIA's libraries and the standard ones do neither. */
static bool calls_other_library(const kb_binary *binary, const kb_signature *signature)
{
    KB_EACH (index, signature->imports) {
        const kb_import *import = &binary->interface.imports.items[*index];
        if ((import->flags & KB_IMPORT_DYNAMIC) &&
            !kb_name_in(import->name, "cublas* cufft* curand* cusolver* cusparse* cudnn*") &&
            !kb_os_is_standard_symbol(import->name))
            return true;
    }
    return false;
}

void kb_tracked_note_function(const kb_host_code *library, const kb_signature *signature)
{
    const kb_binary *binary = library->binary;
    kb_library_group *group = kb_library_group_at(library->base);
    if (!group) return;
    exposure widest =
        wider(exposure_in_result(signature->result), exposure_in_arguments(signature));
    /* Modules of one prebuilt library can use each other's pointers, even pointers to code. So a
     * library that can return pointers is never unloaded. */
    if (binary->prebuilt_loaded && widest == AS_POINTER) kb_library_group_retain(group);
    bool shares = widest || calls_other_library(binary, signature);
    KB_EACH (global, binary->interface.globals) /* The user may read a handle from a variable. */
        shares |= !(global->flags & KB_GLOBAL_LOCAL) && kb_type_is_address(global->type) &&
                  exposure_of(global->type, false, 1);
    if (shares) group->shares_addresses = true;
}

void kb_tracked_orphan(uint64_t serial, const kb_binary *binary, const kb_host_call *call)
{
    /* Mark nothing if the call may have stored its allocations where they stay reachable: in an
     * object that the user passed by address, or in another library. */
    const kb_signature *signature = call->entry ? call->entry->signature : NULL;
    if (signature && ((call->scope->has_raw_pointer && exposure_in_arguments(signature)) ||
                      calls_other_library(binary, signature)))
        return;
    lock();
    KB_EACH (range, tracked.ranges) {
        record *own = range->value;
        own->is_orphan |= own->serial == serial;
    }
    unlock();
}
