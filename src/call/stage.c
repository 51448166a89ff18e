#include "call/stage.h"

#include <stdlib.h>

#include "base/thread_pool.h"
#include "call/pack.h"

enum { ALIGNMENT = 256, SMALL_REGION = 1 << 20 };

static int by_address(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)(*(kb_region *const *)left)->start,
              b = (uintptr_t)(*(kb_region *const *)right)->start;
    return (a > b) - (a < b);
}

/* Finds the regions from `first` on that overlap or touch, and their extent. Touching counts, to
 * keep `begin` and `end` pointers together. Returns the index after the last such region. */
static size_t union_end(const kb_stage *stage, size_t first, size_t *out_size)
{
    uintptr_t start = (uintptr_t)stage->regions.items[first]->start, end = start;
    size_t next = first;
    for (; next < stage->regions.count && (uintptr_t)stage->regions.items[next]->start <= end;
         next++) {
        const kb_region *region = stage->regions.items[next];
        if ((uintptr_t)region->start + region->size > end)
            end = (uintptr_t)region->start + region->size;
    }
    *out_size = end - start;
    return next;
}

/* Gives each region an allocation and an offset. A span goes in mapped memory if it may, is at most
 * `largest` bytes, and keeps the total below `limit`. Returns false if a span did not fit. */
static bool lay_out(kb_stage *stage, bool for_kernel, size_t largest, size_t limit)
{
    bool all = true;
    stage->allocations[0] = (kb_allocation){0};
    stage->allocations[1] = (kb_allocation){.mapped = true};
    for (size_t i = 0, size; i < stage->regions.count;) {
        const kb_region *first = stage->regions.items[i];
        uintptr_t start = (uintptr_t)first->start;
        size_t end = union_end(stage, i, &size);
        /* NumPy aligns to 16 bytes, but kernels may rely on cudaMalloc's 256. So align a dense
         * array that overlaps no other to 256. Other regions keep their addresses modulo 256. */
        size_t shift = end == i + 1 && !first->strided ? 0 : start % ALIGNMENT;
        bool may = !for_kernel && !(first->flags & KB_VALUE_FOR_DEVICE);
        bool mapped = may && size <= largest &&
                      kb_round_up(stage->allocations[1].size, ALIGNMENT) + shift + size < limit;
        size_t offset = kb_round_up(stage->allocations[mapped].size, ALIGNMENT) + shift;
        for (; i < end; i++) {
            stage->regions.items[i]->mapped = mapped;
            stage->offsets[i] = offset + ((uintptr_t)stage->regions.items[i]->start - start);
        }
        stage->allocations[mapped].size = offset + size + 1;
        all &= mapped == may;
    }
    return all;
}

kb_error *kb_stage_plan(kb_frame *frame, const kb_backend *backend, bool for_kernel, kb_stage *out)
{
    *out = (kb_stage){backend};
    KB_EACH (region, frame->regions)
        if (region->start && (for_kernel || !region->for_host))
            KB_APPEND(frame->arena, out->regions, region);
    if (!out->regions.count) return NULL;
    qsort((void *)out->regions.items, out->regions.count, sizeof(kb_region *), by_address);
    out->offsets = kb_alloc(frame->arena, out->regions.count, sizeof *out->offsets);
    size_t limit, bounce = 0;
    KB_TRY(backend->mapped_limit(&limit));
    if (!lay_out(out, for_kernel, SIZE_MAX, limit)) lay_out(out, for_kernel, SMALL_REGION, limit);
    if (kb_wants_exact_allocations())
        out->exact = kb_alloc(frame->arena, out->regions.count, sizeof *out->exact);
    KB_EACH (each, out->regions) {
        const kb_region *region = *each;
        if (!region->mapped && region->strided && region->writable && region->size > bounce)
            bounce = region->size;
    }
    out->bounce = kb_alloc(frame->arena, bounce, 1);
    return NULL;
}

static char *staged_pointer(const kb_region *region)
{
    return region->staged + (region->pointer - region->start);
}

static kb_error *copy(const kb_stage *stage, const kb_region *region, void *to, const void *from,
                      size_t size, bool to_host)
{
    if (!region->mapped) return stage->backend->transfer(stage->scope, to, from, size, to_host);
    kb_thread_pool_copy(to, from, size);
    return NULL;
}

static kb_error *move_to_exact(kb_stage *stage)
{
    for (size_t i = 0, size; i < stage->regions.count;) {
        kb_allocation *own = &stage->exact[i];
        size_t end = union_end(stage, i, &size), origin = stage->offsets[i] / ALIGNMENT * ALIGNMENT;
        *own = (kb_allocation){.size = stage->offsets[i] - origin + size};
        if (own->size && !stage->regions.items[i]->mapped)
            KB_TRY(stage->backend->acquire(stage->scope, own));
        for (; i < end; i++)
            if (own->memory)
                stage->regions.items[i]->staged = own->memory + (stage->offsets[i] - origin);
    }
    return NULL;
}

kb_error *kb_stage_upload(kb_stage *stage, const kb_scope *scope)
{
    stage->scope = scope;
    /* Get mapped memory first: that may block, and no device memory should be held meanwhile. */
    for (int mapped = 1; mapped >= 0; mapped--)
        if (stage->allocations[mapped].size)
            KB_TRY(stage->backend->acquire(scope, &stage->allocations[mapped]));
    for (size_t i = 0; i < stage->regions.count; i++) {
        kb_region *region = stage->regions.items[i];
        region->staged = stage->allocations[region->mapped].memory + stage->offsets[i];
    }
    if (stage->exact) KB_TRY(move_to_exact(stage));
    /* Patch all pointers before uploading, since some are stored inside other regions. */
    KB_EACH (region, stage->regions) {
        char *pointer = staged_pointer(*region);
        memcpy((*region)->slot, (void *)&pointer, sizeof pointer);
    }
    uintptr_t done = 0;
    KB_EACH (each, stage->regions) {
        const kb_region *region = *each;
        uintptr_t start = (uintptr_t)region->start;
        size_t skip = done > start ? done - start : 0;
        if ((region->flags & KB_VALUE_UNREAD) || skip >= region->size) continue;
        char *to = region->staged + skip;
        KB_TRY(region->flags & KB_VALUE_ZEROS && !region->mapped
                   ? stage->backend->clear(scope, to, region->size - skip)
                   : copy(stage, region, to, region->start + skip, region->size - skip, false));
        done = start + region->size;
    }
    return NULL;
}

kb_error *kb_stage_misuse(const kb_stage *stage)
{
    bool is_op = false;
    KB_EACH (region, stage->regions) is_op |= ((*region)->flags & KB_VALUE_FOR_DEVICE) != 0;
    return kb_errorf(KB_ERR_VALUE, "it uses an array on the host, but got a device pointer%s",
                     is_op ? "; name that array in the op's host="
                           : ", since its arrays are over the limit on pinned memory; raise "
                             "KERNBIND_PINNED_MAX_BYTES, or make an op that names the array in "
                             "host=");
}

/* Copies a strided array's elements but not the gaps, which another thread may be writing. */
static void scatter(const kb_tensor *tensor, int32_t axis, char *to, const char *from)
{
    int64_t item = (int64_t)kb_tensor_item_size(tensor);
    if (axis == tensor->ndim) {
        memcpy(to, from, (size_t)item);
        return;
    }
    int64_t step = tensor->strides[axis] * item;
    for (int64_t i = 0; i < tensor->shape[axis]; i++)
        scatter(tensor, axis + 1, to + i * step, from + i * step);
}

static kb_error *download(const kb_stage *stage, const kb_region *region)
{
    if (!region->strided)
        return copy(stage, region, region->start, region->staged, region->size, true);
    const char *from = region->staged;
    if (!region->mapped) {
        KB_TRY(copy(stage, region, stage->bounce, region->staged, region->size, true));
        KB_TRY(stage->backend->wait(stage->scope, false));
        from = stage->bounce;
    }
    scatter(region->strided, 0, region->pointer, from + (region->pointer - region->start));
    return NULL;
}

kb_error *kb_stage_download(kb_stage *stage)
{
    KB_EACH (region, stage->regions)
        if ((*region)->writable) KB_TRY(download(stage, *region));
    return stage->allocations[0].memory ? stage->backend->wait(stage->scope, false) : NULL;
}

static void restore_pointer(const kb_stage *stage, unsigned char *slot)
{
    char *pointer;
    memcpy((void *)&pointer, slot, sizeof pointer);
    KB_EACH (region, stage->regions) {
        size_t offset = (uintptr_t)pointer - (uintptr_t)(*region)->staged;
        if (offset > (*region)->size) continue;
        pointer = (*region)->start + offset;
        memcpy(slot, (void *)&pointer, sizeof pointer);
        return;
    }
}

void kb_stage_restore(const kb_stage *stage, const kb_type *type, size_t count,
                      unsigned char *bytes)
{
    const kb_type *element = kb_type_innermost(type);
    if (!stage->regions.count || (!kb_type_is_address(element) && element->kind != KB_KIND_STRUCT))
        return;
    for (size_t at = 0; at < count * type->size; at += element->size) {
        if (kb_type_is_address(element)) restore_pointer(stage, bytes + at);
        KB_EACH (member, element->members)
            kb_stage_restore(stage, member->type, 1, bytes + at + member->offset);
    }
}

void kb_stage_release(kb_stage *stage)
{
    for (int mapped = 0; mapped < 2; mapped++)
        if (stage->allocations[mapped].memory)
            stage->backend->release(stage->scope, stage->allocations[mapped]);
    for (size_t i = 0; stage->exact && i < stage->regions.count; i++)
        if (stage->exact[i].memory) stage->backend->release(stage->scope, stage->exact[i]);
}
