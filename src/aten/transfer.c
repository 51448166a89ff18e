/* Copies and clears tensors' memory, and protects read-only arguments.
 *
 * Even a `const Tensor &` gives a writable pointer, so no signature shows which arguments are only
 * read. A read-only array is therefore passed as it is. If the function takes a writable pointer to
 * it, its content is saved first, and compared after the call. */
#include "aten/call.h"

bool kb_aten_is_on_gpu(const kb_aten *tensor)
{
    return kb_aten_storage_of(tensor)->memory.gpu >= 0;
}

const kb_scope *kb_aten_scope(const kb_aten_call *call) { return &call->scope; }

kb_error *kb_aten_scope_for(const kb_aten_call *call, const kb_aten *tensor, const kb_scope **out)
{
    static const kb_scope host;
    int gpu = kb_aten_storage_of(tensor)->memory.gpu;
    *out = gpu < 0 ? &host : &call->scope;
    if (gpu < 0 || (call->has_scope && gpu == call->scope.ordinal)) return NULL;
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "a tensor on cuda:%d can be used only on the thread of a call on that GPU",
                     gpu);
}

static kb_error *new_like(kb_aten_call *call, const kb_aten *like, kb_aten **out)
{
    kb_layout layout = kb_aten_layout(like);
    layout.offset = 0;
    kb_layout_make_contiguous(&layout);
    return kb_aten_new(call, &layout, like->dtype, like->device, out);
}

kb_error *kb_aten_contiguous(kb_aten_call *call, kb_aten *tensor, kb_aten **out)
{
    *out = tensor;
    if (tensor->is_contiguous) return NULL;
    KB_TRY(new_like(call, tensor, out));
    return kb_aten_copy(call, *out, tensor);
}

static kb_error *copy_across(kb_aten_call *call, kb_aten *to, kb_aten *from)
{
    const kb_scope *scope;
    bool to_host = kb_aten_is_on_gpu(from);
    KB_TRY(kb_aten_scope_for(call, to_host ? from : to, &scope));
    if (scope->capturing)
        return kb_errorf(KB_ERR_UNSUPPORTED, "a graph cannot capture a copy between the host and "
                                             "the GPU, which needs a wait");
    kb_aten *dense = to;
    KB_TRY(kb_aten_contiguous(call, from, &from));
    if (!to->is_contiguous) KB_TRY(new_like(call, to, &dense));
    KB_TRY(call->backend->wait(scope, false));
    kb_error *err = call->backend->transfer(scope, kb_aten_data(dense), kb_aten_data(from),
                                            (size_t)from->count * from->item_size, to_host);
    KB_TRY(kb_error_first(err, call->backend->wait(scope, false)));
    return dense == to ? NULL : kb_aten_copy(call, to, dense);
}

kb_error *kb_aten_copy(kb_aten_call *call, kb_aten *to, kb_aten *from)
{
    if (!to->count) return NULL;
    if (kb_aten_is_on_gpu(to) != kb_aten_is_on_gpu(from)) return copy_across(call, to, from);
    const kb_scope *scope;
    kb_tensor target = kb_aten_describe(to), source = kb_aten_describe(from);
    KB_TRY(kb_aten_scope_for(call, from, &scope));
    KB_TRY(kb_aten_scope_for(call, to, &scope));
    return kb_tensor_copy(scope, &target, &source);
}

kb_error *kb_aten_clear(kb_aten_call *call, kb_aten *tensor)
{
    const kb_scope *scope;
    kb_tensor whole = kb_aten_describe(tensor);
    char *start;
    size_t size = kb_tensor_span(&whole, &start);
    KB_TRY(kb_aten_scope_for(call, tensor, &scope));
    if (!size) return NULL;
    return (kb_aten_is_on_gpu(tensor) ? call->backend : &kb_backend_cpu)->clear(scope, start, size);
}

/* A GPU reports a difference in a word that follows the saved bytes. */
static size_t flag_offset(size_t size) { return kb_round_up(size, sizeof(uint32_t)); }

kb_error *kb_aten_expose(kb_aten_call *call, kb_aten *tensor)
{
    kb_aten_storage *storage = kb_aten_storage_of(tensor);
    kb_aten_argument *argument = storage->memory.argument;
    size_t size = storage->memory.size;
    if (argument && size && !argument->backup &&
        (argument->value->flags & (KB_VALUE_READ_ONLY | KB_VALUE_CONST)) == KB_VALUE_READ_ONLY) {
        kb_layout layout = {1, 0, {(int64_t)(flag_offset(size) + sizeof(uint32_t))}, {1}};
        kb_aten *bytes, *backup;
        if (call->scope.capturing)
            return kb_errorf(KB_ERR_VALUE,
                             "a graph cannot verify that the read-only argument '%s' is not "
                             "written; pass kb.const(%s)",
                             argument->name, argument->name);
        KB_TRY(kb_aten_new(call, &layout, KB_GUEST_Byte, storage->memory.gpu, &backup));
        KB_TRY(kb_aten_bytes(call, storage, &bytes));
        layout.sizes[0] = (int64_t)size;
        KB_TRY(kb_aten_view(call, backup, &layout, KB_GUEST_Byte, &backup));
        KB_TRY(kb_aten_copy(call, backup, bytes));
        ((kb_aten_body *)backup)->argument = argument; /* So that the call keeps it. */
        argument->backup = backup;
    }
    if (argument) argument->was_exposed = true;
    storage->shown.is_exposed = true;
    return NULL;
}

kb_error *kb_aten_check_unchanged(kb_aten_call *call, const kb_aten_argument *argument)
{
    if (!argument->backup) return NULL;
    char *saved = kb_aten_data(argument->backup);
    size_t size = (size_t)argument->backup->count;
    uint32_t differs = 0;
    if (kb_aten_is_on_gpu(argument->backup)) {
        const kb_backend *backend = call->backend;
        char *flag = saved + flag_offset(size);
        KB_TRY(backend->clear(&call->scope, flag, sizeof differs));
        KB_TRY(backend->restore(&call->scope, argument->data, saved, size, flag));
        kb_error *err = backend->copy(&call->scope, &differs, flag, sizeof differs);
        KB_TRY(kb_error_first(err, backend->wait(&call->scope, false)));
    } else if ((differs = memcmp(argument->data, saved, size) != 0)) {
        /* Write only the bytes that changed: other pages may be mapped read-only. */
        for (size_t i = 0; i < size; i++)
            if (argument->data[i] != saved[i]) argument->data[i] = saved[i];
    }
    return differs ? kb_errorf(KB_ERR_VALUE, KB_WROTE_READ_ONLY, argument->name) : NULL;
}
