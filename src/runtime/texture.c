/* Textures: validating their options, and choosing the object that a kernel should read. */
#include <stdlib.h>

#include "runtime/runtime.h"

static kb_error *read_format(const kb_tensor *tensor, unsigned flags, kb_guest_texture *out)
{
    kb_dtype dtype = tensor->dtype;
    bool is_float = dtype.code == KB_DTYPE_FLOAT;
    if ((!is_float && !kb_dtype_is_integer(dtype)) || dtype.bits > 32)
        return kb_errorf(KB_ERR_TYPE,
                         "a texture holds float32, float16 or integers of up to 32 bits, got %s; "
                         "convert it with .astype(\"float32\")",
                         kb_dtype_name(dtype));
    out->kind = is_float                     ? KB_GUEST_FLOAT
                : dtype.code == KB_DTYPE_INT ? KB_GUEST_SIGNED
                                             : KB_GUEST_UNSIGNED;
    out->bits = dtype.bits;
    out->linear = (flags & KB_TEXTURE_LINEAR) != 0;
    out->as_float = !is_float && (flags & KB_TEXTURE_AS_FLOAT);
    if (!is_float && (out->as_float ? dtype.bits == 32 : out->linear))
        return kb_errorf(KB_ERR_VALUE,
                         "integers can be filtered only when read as floats, which needs 8 or 16 "
                         "bits; use filter=\"point\", or convert the %s",
                         kb_dtype_name(dtype));
    return NULL;
}

static kb_error *read_shape(const kb_tensor *tensor, unsigned flags, kb_guest_texture *out)
{
    int32_t axes = tensor->ndim - (flags & KB_TEXTURE_CHANNELS ? 1 : 0);
    int64_t channels = axes >= 0 && axes < tensor->ndim ? tensor->shape[axes] : 1;
    if (axes < 1 || axes > 2 || !kb_tensor_count(tensor) || channels == 3 || channels > 4)
        return kb_errorf(KB_ERR_VALUE, "a texture needs one or two axes that are not empty, plus "
                                       "an optional last axis of 1, 2 or 4 channels");
    out->channels = (int)channels;
    out->width = (size_t)tensor->shape[axes - 1];
    out->height = axes == 2 ? (size_t)tensor->shape[0] : 0;
    out->pitch = out->width * (size_t)channels * kb_tensor_item_size(tensor);
    return NULL;
}

static kb_error *read_addressing(const kb_texture_options *options, kb_guest_texture *out)
{
    static const int modes[] = {[KB_ADDRESS_CLAMP] = KB_GUEST_CLAMP,
                                [KB_ADDRESS_BORDER] = KB_GUEST_BORDER,
                                [KB_ADDRESS_WRAP] = KB_GUEST_WRAP,
                                [KB_ADDRESS_MIRROR] = KB_GUEST_MIRROR};
    out->normalized = (options->flags & KB_TEXTURE_NORMALIZED) != 0;
    for (int axis = 0; axis < 2; axis++) {
        int mode = options->address[axis];
        if ((size_t)mode >= KB_COUNT(modes))
            return kb_errorf(KB_ERR_VALUE, "there is no address mode %d", mode);
        if (mode >= KB_ADDRESS_WRAP && !out->normalized) /* A GPU would silently clamp. */
            return kb_errorf(KB_ERR_VALUE, "wrapping and mirroring need normalized coordinates");
        out->address[axis] = modes[mode];
    }
    return NULL;
}

static void destroy(kb_resource *resource)
{
    kb_texture *texture = (kb_texture *)resource;
    resource->device.backend->close_texture(texture->sampler);
    kb_array_release(texture->texels);
    free(texture);
}

static kb_error *fill(kb_texture *texture, kb_array *array, kb_guest_texture *format,
                      kb_stream *stream)
{
    kb_scope scope;
    KB_TRY(kb_array_like(&array->tensor, stream, &texture->texels));
    KB_TRY(kb_array_copy(texture->texels, array, stream));
    format->data = texture->texels->tensor.data;
    KB_TRY(kb_stream_enter(stream, &scope));
    kb_error *err =
        texture->resource.device.backend->open_texture(&scope, format, &texture->sampler);
    kb_stream_leave(stream, &scope);
    KB_TRY(kb_error_first(err, kb_stream_drain(stream)));
    if (texture->sampler.fetched) return NULL;
    kb_array_release(texture->texels);
    texture->texels = NULL;
    return NULL;
}

kb_error *kb_texture_create(kb_array *array, const kb_texture_options *options,
                            kb_texture **out_texture)
{
    kb_texture_options o = {0};
    kb_guest_texture format = {0};
    kb_device device = array->storage->resource.device;
    *out_texture = NULL;
    if (options) kb_copy_sized(&o, options, sizeof o, options->struct_size);
    KB_TRY(read_format(&array->tensor, o.flags, &format));
    KB_TRY(read_shape(&array->tensor, o.flags, &format));
    KB_TRY(read_addressing(&o, &format));
    KB_TRY(kb_stream_for(device, "the array", &o.stream));
    KB_TRY(kb_stream_require_live(o.stream, "the making of a texture"));
    kb_texture *texture = malloc(sizeof *texture);
    if (!texture) return kb_error_no_memory();
    *texture = (kb_texture){{1, device, .destroy = destroy, .waits = true}, .flags = o.flags};
    kb_error *err = fill(texture, array, &format, o.stream);
    if (err)
        kb_texture_release(texture);
    else
        *out_texture = texture;
    return err;
}

void kb_texture_release(kb_texture *texture)
{
    if (texture) kb_resource_release(&texture->resource);
}

kb_error *kb_texture_handle(const kb_texture *texture, const kb_signature *reader,
                            unsigned long long *out)
{
    const kb_sampler *sampler = &texture->sampler;
    bool fetches = texture->flags & KB_TEXTURE_FETCHED,
         samples = texture->flags & KB_TEXTURE_SAMPLED;
    if (!fetches && !samples && reader) {
        fetches = reader->flags & KB_SIGNATURE_FETCHES;
        samples = reader->flags & KB_SIGNATURE_SAMPLES;
    }
    *out = sampler->fetched && (fetches || !sampler->sampled) ? sampler->fetched : sampler->sampled;
    if (samples && !sampler->sampled && !fetches)
        return kb_errorf(KB_ERR_VALUE,
                         "is a texture too long for this GPU's tex1D; only tex1Dfetch can read it");
    if (!fetches || !samples || *out == sampler->sampled || !sampler->sampled) return NULL;
    return kb_errorf(
        KB_ERR_VALUE,
        "is a texture for code that has both tex1D and tex1Dfetch; say which reads it, with "
        "kb.Texture(..., fetched=True) or False");
}
