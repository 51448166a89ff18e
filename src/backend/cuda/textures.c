/* Texture objects. The texels are copied into a CUDA array, since only that can be filtered along
 * one axis; and a vector also gets an object on linear memory, since only that can be fetched. */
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
    /* A vector is read at the edge of a second axis, whose border would halve it. */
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
