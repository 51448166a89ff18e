/* Texture objects. The texels are copied into a CUDA array, the only memory that tex1D can filter.
 * A 1-D texture also gets a second object, on linear memory, which tex1Dfetch requires. */
#include "backend/cuda/textures.h"

#include "backend/cuda/cuda.h"

static int format_of(const kb_guest_texture *texture)
{
    static const int formats[][3] = {
        [KB_GUEST_SIGNED] = {KB_CU_AD_FORMAT_SIGNED_INT8, KB_CU_AD_FORMAT_SIGNED_INT16,
                             KB_CU_AD_FORMAT_SIGNED_INT32},
        [KB_GUEST_UNSIGNED] = {KB_CU_AD_FORMAT_UNSIGNED_INT8, KB_CU_AD_FORMAT_UNSIGNED_INT16,
                               KB_CU_AD_FORMAT_UNSIGNED_INT32},
        [KB_GUEST_FLOAT] = {0, KB_CU_AD_FORMAT_HALF, KB_CU_AD_FORMAT_FLOAT}};
    return formats[texture->kind][texture->bits / 16];
}

static kb_error *check_size(int ordinal, const kb_guest_texture *texture, bool *out_fits_array)
{
    int width = 0, height = 0;
    KB_TRY(kb_cuda_attribute(ordinal,
                             texture->height ? KB_CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_WIDTH
                                             : KB_CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE1D_WIDTH,
                             &width));
    KB_TRY(kb_cuda_attribute(ordinal, KB_CU_DEVICE_ATTRIBUTE_MAXIMUM_TEXTURE2D_HEIGHT, &height));
    *out_fits_array = texture->width <= (size_t)width && texture->height <= (size_t)height;
    if (*out_fits_array || !texture->height) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "the texture's shape (%zu, %zu) is over this GPU's limit of (%d, %d)",
                     texture->height, texture->width, height, width);
}

static int copy_to_array(const kb_scope *scope, const kb_guest_texture *texture, void **out)
{
    int status = kb_cuda.array_create(
        out, &(kb_CUDA_ARRAY_DESCRIPTOR){texture->width, texture->height, format_of(texture),
                                         (unsigned)texture->channels});
    if (status) return status;
    kb_CUDA_MEMCPY2D copy = {.srcMemoryType = KB_CU_MEMORYTYPE_DEVICE,
                             .srcDevice = texture->data,
                             .srcPitch = texture->pitch,
                             .dstMemoryType = KB_CU_MEMORYTYPE_ARRAY,
                             .dstArray = *out,
                             .WidthInBytes =
                                 texture->width * (size_t)(texture->bits / 8 * texture->channels),
                             .Height = texture->height ? texture->height : 1};
    return kb_cuda.copy_2d(&copy, scope->stream);
}

static kb_CUDA_TEXTURE_DESC plain_reading(const kb_guest_texture *texture)
{
    bool as_integer = texture->kind != KB_GUEST_FLOAT && !texture->as_float;
    return (kb_CUDA_TEXTURE_DESC){{KB_GUEST_CLAMP, KB_GUEST_CLAMP, KB_GUEST_CLAMP},
                                  .flags = as_integer ? KB_CU_TRSF_READ_AS_INTEGER : 0};
}

static int open_sampled(const kb_scope *scope, const kb_guest_texture *texture, kb_sampler *out)
{
    int status = copy_to_array(scope, texture, &out->copy);
    kb_CUDA_RESOURCE_DESC resource = {KB_CU_RESOURCE_TYPE_ARRAY};
    kb_CUDA_TEXTURE_DESC reading = plain_reading(texture);
    resource.res.linear.devPtr = out->copy;
    /* A 1-D texture must clamp in y: it is read at y = 0, where a border would halve values. */
    for (int axis = 0; axis < (texture->height ? 2 : 1); axis++)
        reading.addressMode[axis] = texture->address[axis];
    reading.filterMode = texture->linear;
    if (texture->normalized) reading.flags |= KB_CU_TRSF_NORMALIZED_COORDINATES;
    return status ? status : kb_cuda.texture_create(&out->sampled, &resource, &reading, NULL);
}

static int open_fetched(const kb_guest_texture *texture, kb_sampler *out)
{
    kb_CUDA_RESOURCE_DESC resource = {KB_CU_RESOURCE_TYPE_LINEAR};
    kb_CUDA_TEXTURE_DESC reading = plain_reading(texture);
    resource.res.linear.devPtr = texture->data;
    resource.res.linear.format = format_of(texture);
    resource.res.linear.numChannels = (unsigned)texture->channels;
    resource.res.linear.sizeInBytes = texture->pitch;
    return kb_cuda.texture_create(&out->fetched, &resource, &reading, NULL);
}

kb_error *kb_cuda_open_texture(const kb_scope *scope, const kb_guest_texture *texture,
                               kb_sampler *out)
{
    bool fits_array;
    KB_TRY(check_size(scope->ordinal, texture, &fits_array));
    out->has_two_axes = texture->height;
    out->gives_floats = texture->kind == KB_GUEST_FLOAT || texture->as_float;
    out->is_row =
        !texture->height ||
        (texture->height == 1 && !(texture->linear && texture->address[1] == KB_GUEST_BORDER));
    int mode = kb_cuda_relax_capture();
    int status = fits_array ? open_sampled(scope, texture, out) : 0;
    if (!status && !texture->height) status = open_fetched(texture, out);
    kb_cuda_restore_capture(mode);
    return kb_cuda_check(status, "making the texture");
}

void kb_cuda_close_texture(kb_sampler sampler)
{
    int mode = kb_cuda_relax_capture();
    if (sampler.sampled) kb_cuda.texture_destroy(sampler.sampled);
    if (sampler.fetched) kb_cuda.texture_destroy(sampler.fetched);
    if (sampler.copy) kb_cuda.array_destroy(sampler.copy);
    kb_cuda_restore_capture(mode);
}

/* Returns the valid ways to read `handle`, one of the texture's objects, as kb_read_way bits. */
static uint32_t ways_for(const kb_sampler *t, unsigned long long handle)
{
    if (!handle) return 0;
    if (handle == t->fetched) return kb_read_way(KB_READ_FETCH, t->gives_floats);
    return (t->is_row ? kb_read_way(KB_READ_1D, t->gives_floats) : 0) |
           (t->has_two_axes ? kb_read_way(KB_READ_2D, t->gives_floats) : 0);
}

KB_COLD static kb_error *misread(const kb_sampler *t, uint32_t suitable, uint32_t ways)
{
    static const char *const functions[] = {
        "tex1Dfetch",   "tex1D",        "tex2D",      "tex3D",
        "tex1DLayered", "tex2DLayered", "texCubemap", "a function for surfaces"};
    if (ways & (t->gives_floats ? suitable >> 1 : suitable << 1))
        return kb_errorf(KB_ERR_DEVICE, "it would read %s from a texture that gives %s",
                         t->gives_floats ? "integers" : "floats",
                         t->gives_floats ? "floats" : "integers");
    int form = __builtin_ctz(ways & UINT16_MAX ? ways : 1) / 2;
    return kb_errorf(KB_ERR_DEVICE, "it would read a texture of %s with %s%s",
                     t->has_two_axes ? "two axes" : "one axis", functions[form],
                     t->has_two_axes || form > KB_READ_1D ? ""
                     : form == KB_READ_FETCH              ? "; make it with fetched=True"
                                                          : "; make it with fetched=False");
}

/* Returns the handle in the argument that `read` names, if it is one of texture `t`'s; else 0. */
static unsigned long long handle_at(const kb_texture_read *read, void **args, const kb_sampler *t)
{
    unsigned long long handle;
    memcpy(&handle, (char *)args[read->param] + read->offset, sizeof handle);
    return handle == t->sampled || handle == t->fetched ? handle : 0;
}

kb_error *kb_cuda_check_textures(const kb_scope *scope, const kb_entry *entry, void *function,
                                 void **args)
{
    const kb_signature *signature = entry->signature;
    bool is_kernel = signature->flags & KB_SIGNATURE_KERNEL;
    const char *kernel = signature->symbol;
    if (kb_cuda.function_name) kb_cuda.function_name(&kernel, function);
    uint32_t untraced = 0, offered = 0;
    KB_EACH (read, *entry->image->texture_reads)
        if (read->param == KB_READ_UNTRACED && kb_equal(read->kernel, kernel))
            untraced = read->ways;
    const kb_sampler *unplaced = NULL;
    KB_EACH (t, scope->arguments->textures) {
        bool is_placed = false;
        KB_EACH (read, *entry->image->texture_reads) {
            if (read->param == KB_READ_UNTRACED || !kb_equal(read->kernel, kernel)) continue;
            uint32_t suitable = ways_for(t, handle_at(read, args, t));
            is_placed |= suitable != 0;
            if (!suitable || (suitable & (read->ways | untraced))) continue;
            kb_error *err = misread(t, suitable, read->ways);
            return is_kernel
                       ? kb_error_prefix(
                             err, "argument '%s': ", signature->params.items[read->param].name)
                       : err;
        }
        offered |= ways_for(t, t->sampled) | ways_for(t, t->fetched);
        if (!is_placed) unplaced = t;
    }
    /* An untraced read is one whose handle could not be traced to a parameter. It could be of any
     * of the call's textures, so one suitable texture is enough. A launcher is not refused for such
     * a read, since it might pass the kernel none of the call's textures. */
    if (!is_kernel || !untraced || !unplaced || (offered & untraced)) return NULL;
    return misread(unplaced,
                   ways_for(unplaced, unplaced->sampled) | ways_for(unplaced, unplaced->fetched),
                   untraced);
}
