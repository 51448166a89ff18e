/* One XLA custom call that runs any op.
 *
 * Its operands are the op's inputs, then the scalars that JAX traced. Its results are the outputs,
 * then the scratch. A stateful call has a token before the operands and before the results, so that
 * XLA keeps such calls in order. The attributes are:
 *   op       the name that the op was published under
 *   scalars  for each scalar or part of one: a character, its name and a space. The character is
 *            `a` if the value is the next operand, or else its kb_value_kind as a digit
 *   words    two 64-bit words for each scalar with a digit: the bits of its kb_value's `as` */
#include "adapters/xla.h"

#include <fenv.h>

#include "base/arena.h"

enum { OP, SCALARS, WORDS, ATTRIBUTE_COUNT };

typedef struct call {
    const kb_xla_frame *frame;
    bool on_gpu;
    void *stream;
    kb_arena arena;
    kb_op *op; /* Owned. */
} call;

static kb_dtype dtype_of(int code)
{
    switch (code) {
#define X(name, number, kind, bits) \
    case number: return (kb_dtype){KB_DTYPE_##kind, bits, 1};
        KB_XLA_DTYPES(X)
#undef X
    default: return (kb_dtype){0};
    }
}

static kb_value array_of(call *c, const kb_xla_buffer *buffer)
{
    kb_tensor *tensor = KB_NEW(&c->arena, kb_tensor);
    bool is_empty = false;
    for (int64_t axis = 0; axis < buffer->rank; axis++) is_empty |= !buffer->dims[axis];
    /* XLA may number GPUs differently from the driver, so an ordinal of -1 has the driver look up
     * the address. An empty buffer's address may be invalid, so it is replaced with NULL. */
    *tensor = (kb_tensor){is_empty ? NULL : buffer->data,
                          c->on_gpu ? KB_MEMORY_CUDA : KB_MEMORY_HOST,
                          -1,
                          (int32_t)buffer->rank,
                          dtype_of(buffer->dtype),
                          buffer->dims};
    return (kb_value){KB_VALUE_ARRAY, .as.array = {tensor, c->stream}};
}

static kb_xla_buffers without_token(kb_xla_buffers buffers)
{
    if (!buffers.size || buffers.args[0]->dtype != KB_XLA_FFI_DataType_TOKEN) return buffers;
    return (kb_xla_buffers){.size = buffers.size - 1, .args = buffers.args + 1};
}

static kb_error *malformed(void)
{
    return kb_errorf(KB_ERR_VALUE, "this custom call was not made by kernbind");
}

static kb_error *read_arguments(call *c, kb_op_call *out)
{
    kb_xla_buffers operands = without_token(c->frame->args);
    const kb_xla_text *text = c->frame->attrs.attrs[SCALARS];
    const kb_xla_array *words = c->frame->attrs.attrs[WORDS];
    KB_LIST(kb_value) scalars = {0};
    size_t word = 0, inputs = (size_t)operands.size;
    for (char *at = kb_copy(&c->arena, text->ptr, text->len), *end; (end = strchr(at, ' '));
         at = end + 1) {
        kb_value value = {*at == 'a' ? KB_VALUE_ARRAY : (uint16_t)(*at - '0'), .name = at + 1};
        *end = 0;
        if (*at == 'a' ? !inputs-- : value.kind > KB_VALUE_COMPLEX || (word += 2) > words->size)
            return malformed();
        if (*at != 'a') memcpy(value.as.f, (uint64_t *)words->data + word - 2, sizeof value.as.f);
        KB_APPEND(&c->arena, scalars, value);
    }
    kb_value *args = kb_alloc(&c->arena, inputs + scalars.count, sizeof *args);
    for (size_t i = 0, operand = 0; i < inputs + scalars.count; i++) {
        if (i >= inputs) args[i] = scalars.items[i - inputs];
        if (i >= inputs && args[i].kind != KB_VALUE_ARRAY) continue;
        args[i].kind = KB_VALUE_ARRAY;
        args[i].as = array_of(c, operands.args[operand++]).as;
    }
    out->args = args;
    out->count = inputs + scalars.count;
    return NULL;
}

static kb_error *run(void *context)
{
    call *c = context;
    const kb_xla_frame *frame = c->frame;
    const int *types = frame->attrs.types;
    if (frame->attrs.size != ATTRIBUTE_COUNT || types[OP] != KB_XLA_FFI_AttrType_STRING ||
        types[SCALARS] != KB_XLA_FFI_AttrType_STRING || types[WORDS] != KB_XLA_FFI_AttrType_ARRAY)
        return malformed();
    const kb_xla_text *name = frame->attrs.attrs[OP];
    KB_TRY(kb_op_published(name->ptr, name->len, &c->op));
    kb_xla_buffers results = without_token(frame->rets);
    size_t count = (size_t)results.size;
    kb_value *outputs = kb_alloc(&c->arena, count, sizeof *outputs);
    for (size_t i = 0; i < count; i++) outputs[i] = array_of(c, results.args[i]);
    kb_op_call op_call = {sizeof op_call, .outputs = outputs, count, .stream = c->stream};
    KB_TRY(read_arguments(c, &op_call));
    return kb_op_run(c->op, &op_call);
}

static void *report(const kb_xla_api *api, kb_error *err)
{
    kb_code code = kb_error_code(err);
    kb_xla_error_args args = {sizeof args, NULL, kb_error_message(err),
                              code <= KB_ERR_OVERFLOW ? KB_XLA_FFI_Error_Code_INVALID_ARGUMENT
                              : code == KB_ERR_MEMORY ? KB_XLA_FFI_Error_Code_RESOURCE_EXHAUSTED
                                                      : KB_XLA_FFI_Error_Code_INTERNAL};
    void *error = api->XLA_FFI_Error_Create(&args);
    kb_error_free(err);
    return error;
}

/* Returns the FFI version to report: XLA's own, up to the newest tested. XLA rejects a handler that
 * is newer than itself, and may reject one that is a year older. An old XLA passes no `api`. */
static kb_xla_version version_for(const kb_xla_api *api)
{
    int minor = api ? api->api_version.minor_version : KB_XLA_OLDEST_MINOR;
    if (minor > KB_XLA_NEWEST_MINOR) minor = KB_XLA_NEWEST_MINOR;
    return (kb_xla_version){sizeof(kb_xla_version), NULL, 0, minor};
}

static void *handle(const kb_xla_frame *frame, bool on_gpu, uint32_t traits)
{
    const kb_xla_extension *extension = frame->extension_start;
    if (extension && extension->type == KB_XLA_FFI_Extension_Metadata) {
        extension->metadata->api_version = version_for(frame->api);
        extension->metadata->traits = traits;
        return NULL;
    }
    if (frame->stage != KB_XLA_FFI_ExecutionStage_EXECUTE) return NULL;
    kb_xla_stream_args stream = {sizeof stream, .ctx = frame->ctx};
    void *error = on_gpu ? frame->api->XLA_FFI_Stream_Get(&stream) : NULL;
    if (error) return error;
    _Alignas(16) char room[1024] = {0};
    call c = {frame, on_gpu, stream.stream, {.next = room, .left = sizeof room}};
    /* Stop XLA's flushing of subnormals to zero, which new threads would inherit too. */
    fenv_t environment;
    fegetenv(&environment);
    fesetenv(FE_DFL_ENV);
    kb_error *err = kb_arena_run(&c.arena, run, &c);
    fesetenv(&environment);
    kb_op_release(c.op);
    kb_arena_free(&c.arena);
    return err ? report(frame->api, err) : NULL;
}

void *kb_xla_host(kb_xla_frame *frame) { return handle(frame, false, 0); }

void *kb_xla_cuda(kb_xla_frame *frame) { return handle(frame, true, 0); }

void *kb_xla_cuda_captured(kb_xla_frame *frame)
{
    return handle(frame, true, KB_XLA_FFI_HANDLER_TRAITS_COMMAND_BUFFER_COMPATIBLE);
}
