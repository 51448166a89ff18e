/* Where tensors' memory comes from, and when it is freed. */
#include <stdlib.h>

#include "aten/call.h"
#include "backend/tracked_memory.h"

enum { SWEEP_BYTES = 256 << 20, SWEEP_COUNT = 1024 };

void kb_aten_call_init(kb_aten_call *call, const kb_backend *backend, const kb_scope *scope)
{
    *call = (kb_aten_call){backend, scope ? *scope : (kb_scope){0}, scope != NULL,
                           .held = call->inline_held, .held_capacity = KB_ATEN_INLINE_HELD};
}

void kb_aten_memory_release(const kb_aten_memory *memory)
{
    if (memory->is_announced) kb_backend_cpu.announce(memory->data, 0);
    if (memory->release) memory->release(memory->owner);
}

void kb_aten_storage_release(kb_aten_storage *storage)
{
    /* acq_rel: the last owner must see the other owners' writes. */
    if (atomic_fetch_sub_explicit(&storage->refs, 1, memory_order_acq_rel) != 1) return;
    kb_aten_memory_release(&storage->memory);
    free(storage);
}

static void destroy(void *tensor, void *unused)
{
    (void)unused;
    kb_aten_storage_release(kb_aten_storage_of(tensor));
    free(tensor);
}

void kb_aten_release(kb_aten *tensor)
{
    if (__atomic_fetch_sub(&tensor->refs, 1, __ATOMIC_ACQ_REL) != 1) return;
    if (((kb_aten_body *)tensor)->is_tracked) kb_tracked_forget((uintptr_t)tensor);
    destroy(tensor, NULL);
}

kb_error *kb_aten_hold(kb_aten_call *call, kb_aten *tensor)
{
    if (call->held_count == call->held_capacity) {
        kb_aten **larger = calloc(2 * call->held_capacity, sizeof(kb_aten *));
        if (!larger) {
            kb_aten_release(tensor);
            return kb_error_no_memory();
        }
        memcpy(larger, call->held, call->held_count * sizeof(kb_aten *));
        if (call->held != call->inline_held) free(call->held);
        call->held = larger;
        call->held_capacity *= 2;
    }
    call->held[call->held_count++] = tensor;
    return NULL;
}

static bool is_unused(const kb_aten *tensor)
{
    return __atomic_load_n(&tensor->refs, __ATOMIC_ACQUIRE) == 1 &&
           !((const kb_aten_body *)tensor)->argument;
}

/* Frees the tensors of earlier operations that only the call holds. */
static void sweep(kb_aten_call *call)
{
    size_t kept = 0;
    for (size_t i = 0; i < call->held_count; i++) {
        if (i < call->held_before && is_unused(call->held[i]))
            kb_aten_release(call->held[i]);
        else
            call->held[kept++] = call->held[i];
    }
    call->held_before -= call->held_count - kept;
    call->swept_count = call->held_count = kept;
    call->new_bytes = 0;
}

void kb_aten_call_tidy(kb_aten_call *call)
{
    call->held_before = call->held_count;
    if (call->new_bytes > SWEEP_BYTES || call->held_count > 2 * call->swept_count + SWEEP_COUNT)
        sweep(call);
}

void kb_aten_call_release(kb_aten_call *call, bool is_abandoned, const void *keeper)
{
    for (size_t i = 0; i < call->held_count; i++) {
        kb_aten_body *body = (kb_aten_body *)call->held[i];
        body->argument = NULL;
        if (is_abandoned && !keeper) body->shown.refs = 1;
        if (is_abandoned && !is_unused(&body->shown) && !body->is_tracked) {
            body->is_tracked = true;
            kb_tracked_add((kb_tracked){body, sizeof *body, destroy}, keeper);
        }
        kb_aten_release(&body->shown);
    }
    if (call->held != call->inline_held) free(call->held);
    call->held = call->inline_held;
    call->held_capacity = KB_ATEN_INLINE_HELD;
    call->held_count = call->held_before = 0;
}

static void release_host(void *memory) { kb_backend_cpu.deallocate((kb_allocation){memory}); }

static void release_array(void *array) { kb_array_release(array); }

static kb_error *allocate_own(kb_aten_call *call, kb_aten_memory *memory)
{
    if (memory->gpu < 0) { /* Not from a pool, so that the checker knows the exact size. */
        kb_allocation allocation = {.size = memory->size};
        KB_TRY(kb_backend_cpu.allocate(&allocation));
        if (!(memory->owner = memory->data = allocation.memory)) return kb_error_no_memory();
        memory->release = release_host;
        return NULL;
    }
    if (call->scope.capturing && !kb_stream_captures(call->on))
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "this graph cannot capture the allocation of a tensor");
    kb_array *array;
    kb_array_options options = {sizeof options,
                                &(int64_t){(int64_t)memory->size},
                                1,
                                {KB_DTYPE_UINT, 8, 1},
                                .device = memory->gpu,
                                .stream = call->on};
    kb_stream *stream = call->on;
    KB_TRY(kb_stream_for(kb_device_numbered(memory->gpu), "the tensor", &stream));
    KB_TRY(kb_array_create(&options, &array));
    kb_error *err = call->scope.stream && call->scope.stream != kb_stream_handle(stream)
                        ? kb_array_export(array, call->scope.stream)
                        : kb_array_use(array, stream);
    if (err) {
        kb_array_release(array);
        return err;
    }
    memory->data = array->tensor.data;
    memory->owner = array;
    memory->release = release_array;
    return NULL;
}

static kb_error *try_allocate(kb_aten_call *call, kb_tensor *like, kb_aten_memory *memory)
{
    const kb_allocator *allocator = call->allocator;
    if (!allocator || (memory->gpu >= 0 && !call->allocates_on_gpu))
        return allocate_own(call, memory);
    if (!(memory->owner = allocator->allocate(allocator->context, like)))
        return kb_errorf(KB_ERR_MEMORY, "a tensor of %zu bytes could not be allocated",
                         memory->size);
    memory->data = kb_tensor_start(like);
    memory->release = allocator->release;
    memory->family = allocator->family;
    memory->is_announced = call->backend->announce && memory->gpu < 0 && memory->size &&
                           call->backend->announce(memory->data, memory->size);
    return NULL;
}

kb_error *kb_aten_allocate(kb_aten_call *call, kb_tensor *like, kb_aten_memory *out)
{
    *out = (kb_aten_memory){.size = kb_tensor_size(like),
                            kb_tensor_on_device(like) ? like->ordinal : -1,
                            .serial = call->allocation_count,
                            like->dtype};
    kb_error *err = try_allocate(call, like, out);
    if (err && kb_error_code(err) == KB_ERR_MEMORY) {
        kb_error_free(err);
        sweep(call);
        err = try_allocate(call, like, out);
    }
    call->new_bytes += err ? 0 : out->size;
    return err;
}

kb_error *kb_aten_move(kb_aten_call *call, kb_aten_storage *storage, size_t size)
{
    kb_aten_memory old = storage->memory, fresh;
    kb_tensor like = {NULL,
                      old.gpu < 0 ? KB_MEMORY_HOST : KB_MEMORY_CUDA,
                      old.gpu < 0 ? 0 : old.gpu,
                      1,
                      {KB_DTYPE_UINT, 8, 1},
                      &(int64_t){(int64_t)size}};
    kb_layout layout = {1, 0, {(int64_t)kb_least(old.size, size)}, {1}};
    kb_aten *from, *to;
    KB_TRY(kb_aten_allocate(call, &like, &fresh));
    fresh.serial = 0;
    KB_TRY(kb_aten_adopt(call, fresh, &layout, KB_GUEST_Byte, old.gpu, &to));
    KB_TRY(kb_aten_bytes(call, storage, &from));
    KB_TRY(kb_aten_view(call, from, &layout, KB_GUEST_Byte, &from));
    KB_TRY(kb_aten_copy(call, to, from));
    /* Swap, so that `to` keeps the old memory for as long as any other unused tensor's. */
    kb_aten_storage *other = kb_aten_storage_of(to);
    other->memory = old;
    other->shown.data = old.data;
    storage->memory = fresh;
    storage->shown = (kb_guest_storage){fresh.data, true};
    if (old.argument) {
        atomic_fetch_add(&other->refs, 1);
        old.argument->storage = other;
        kb_aten_storage_release(storage); /* The argument's reference; `from` has another. */
    }
    return NULL;
}
