#include "call/stage.h"

#include <stdlib.h>

#include "call/pack.h"

enum { ALIGNMENT = 256 };

static int by_address(const void *left, const void *right)
{
    uintptr_t a = (uintptr_t)(*(kb_region *const *)left)->start,
              b = (uintptr_t)(*(kb_region *const *)right)->start;
    return (a > b) - (a < b);
}

/* The regions from `first` that overlap or touch, as a `begin` and an empty `end` do: returns the
 * index after them, and their joint size. */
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

kb_stage kb_stage_plan(kb_frame *frame, const kb_backend *backend, bool for_kernel)
{
    kb_stage stage = {backend, .block.mapped = !for_kernel};
    size_t bounce = 0;
    KB_EACH (region, frame->regions) {
        if (!region->start || (region->for_host && !for_kernel)) continue;
        KB_APPEND(frame->arena, stage.regions, region);
        if (for_kernel && region->strided && region->writable && region->size > bounce)
            bounce = region->size;
    }
    if (!stage.regions.count) return stage;
    qsort((void *)stage.regions.items, stage.regions.count, sizeof(kb_region *), by_address);
    stage.offsets = kb_alloc(frame->arena, stage.regions.count, sizeof *stage.offsets);
    stage.bounce = kb_alloc(frame->arena, bounce, 1);
    for (size_t i = 0, size; i < stage.regions.count;) {
        uintptr_t start = (uintptr_t)stage.regions.items[i]->start;
        /* NumPy aligns to 16 bytes, and kernels may count on cudaMalloc's 256: grant it where
         * the pointer stands alone. */
        size_t end = union_end(&stage, i, &size);
        size_t offset = kb_round_up(stage.block.size, ALIGNMENT) +
                        (end == i + 1 && !stage.regions.items[i]->strided ? 0 : start % ALIGNMENT);
        for (; i < end; i++)
            stage.offsets[i] = offset + ((uintptr_t)stage.regions.items[i]->start - start);
        stage.block.size = offset + size + 1;
    }
    return stage;
}

static char *staged_pointer(const kb_region *region)
{
    return region->staged + (region->pointer - region->start);
}

static kb_error *copy(const kb_stage *stage, void *to, const void *from, size_t size)
{
    if (!stage->block.mapped) return stage->backend->copy(stage->scope, to, from, size);
    memcpy(to, from, size);
    return NULL;
}

kb_error *kb_stage_upload(kb_stage *stage, const kb_scope *scope)
{
    stage->scope = scope;
    KB_TRY(stage->backend->acquire(scope, &stage->block));
    /* All pointers first: some are stored inside other regions. */
    for (size_t i = 0; i < stage->regions.count; i++) {
        kb_region *region = stage->regions.items[i];
        region->staged = stage->block.memory + stage->offsets[i];
        char *pointer = staged_pointer(region);
        memcpy(region->slot, (void *)&pointer, sizeof pointer);
    }
    for (size_t i = 0, end, size; i < stage->regions.count; i = end) {
        end = union_end(stage, i, &size);
        KB_TRY(copy(stage, stage->regions.items[i]->staged, stage->regions.items[i]->start, size));
    }
    return NULL;
}

/* Copies the elements and leaves the gaps, which may be another thread's. */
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
    if (!region->strided) return copy(stage, region->start, region->staged, region->size);
    const char *from = region->staged;
    if (!stage->block.mapped) {
        KB_TRY(copy(stage, stage->bounce, region->staged, region->size));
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
    return stage->block.mapped ? NULL : stage->backend->wait(stage->scope, false);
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
    if (stage->block.memory) stage->backend->release(stage->scope, stage->block);
}
