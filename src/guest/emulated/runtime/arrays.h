/* CUDA arrays, and the copies of three axes that may name one. */
#pragma once

#include "memory.h"

/* 0 for a format that CUDA refuses. */
static size_t texel_size(cudaChannelFormatDesc format)
{
    bool is_valid = (format.x == 16 || format.x == 32 ||
                     (format.x == 8 && format.f != cudaChannelFormatKindFloat)) &&
                    (!format.y || format.y == format.x) && (!format.z || format.z == format.y) &&
                    format.w == format.z && unsigned(format.f) <= cudaChannelFormatKindFloat;
    return is_valid ? size_t(format.x + format.y + format.z + format.w) / 8 : 0;
}

struct cudaArray { /* Its texels follow it, with no padding. */
    cudaChannelFormatDesc format;
    cudaExtent extent;
    unsigned flags;

    char *data() const { return (char *)(this + 1); }
    size_t pitch() const { return extent.width * texel_size(format); }
    size_t rows() const { return extent.height ? extent.height : 1; }
    size_t slices() const { return extent.depth ? extent.depth : 1; }

    bool has_valid_shape() const
    {
        auto [width, height, depth] = extent;
        bool is_layered = flags & cudaArrayLayered;
        if (!width || (width | height | depth) >> 20) return false;
        if (flags & cudaArrayTextureGather && (!height || depth)) return false;
        if (flags & cudaArrayCubemap)
            return width == height && (is_layered ? depth && depth % 6 == 0 : depth == 6);
        return is_layered ? depth : height || !depth;
    }
};

extern "C" cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                       cudaChannelFormatKind kind)
{
    return {x, y, z, w, kind};
}

KB_API cudaMalloc3DArray(cudaArray_t *out, const cudaChannelFormatDesc *format, cudaExtent extent,
                         unsigned flags)
{
    KB_TRY(require(out && format && flags < 2 * cudaArrayTextureGather));
    if (!texel_size(*format)) return report(cudaErrorInvalidChannelDescriptor);
    cudaArray shape = {*format, extent, flags};
    KB_TRY(require(shape.has_valid_shape()));
    KB_TRY(cudaMallocHost(reinterpret_cast<void **>(out),
                          sizeof shape + shape.pitch() * shape.rows() * shape.slices()));
    return answer(*out, shape);
}

KB_API cudaMallocArray(cudaArray_t *out, const cudaChannelFormatDesc *format, size_t width,
                       size_t height, unsigned flags)
{
    return cudaMalloc3DArray(out, format, {width, height, 0}, flags);
}

KB_API cudaFreeArray(cudaArray_t array) { return cudaFree(array); }

KB_API cudaArrayGetInfo(cudaChannelFormatDesc *out_format, cudaExtent *out_extent,
                        unsigned *out_flags, cudaArray_t array)
{
    if (!array) return report(cudaErrorInvalidResourceHandle);
    if (out_format) *out_format = array->format;
    if (out_extent) *out_extent = array->extent;
    if (out_flags) *out_flags = array->flags;
    return cudaSuccess;
}

KB_API cudaGetChannelDesc(cudaChannelFormatDesc *out, cudaArray_const_t array)
{
    return cudaArrayGetInfo(out, nullptr, nullptr, const_cast<cudaArray_t>(array));
}

/* ---- Copies. */

static bool lies_in(size_t start, size_t count, size_t length)
{
    return start <= length && count <= length - start;
}

namespace
{

/* One end of a copy. The corner is null if the box, whose x is in bytes, does not lie inside. */
struct Box {
    char *corner = nullptr;
    size_t pitch = 0, rows = 0;

    Box(const void *memory, size_t row_bytes) : corner((char *)memory), pitch(row_bytes) {}

    Box(cudaPitchedPtr memory, cudaPos at, cudaExtent size)
        : pitch(memory.pitch), rows(memory.ysize)
    {
        bool has_rows = size.height > 1 || size.depth > 1 || at.y || at.z;
        if (memory.ptr && (!has_rows || lies_in(at.x, size.width, pitch)) &&
            ((size.depth <= 1 && !at.z) || lies_in(at.y, size.height, rows)))
            corner = static_cast<char *>(memory.ptr) + (at.z * rows + at.y) * pitch + at.x;
    }

    Box(cudaArray_const_t array, cudaPos at, cudaExtent size)
    {
        if (array && lies_in(at.x, size.width, array->pitch()) &&
            lies_in(at.y, size.height, array->rows()) && lies_in(at.z, size.depth, array->slices()))
            *this = Box({array->data(), array->pitch(), 0, array->rows()}, at, size);
    }

    char *slice(size_t z) const { return corner + z * rows * pitch; }

    size_t extent(cudaExtent size) const
    {
        return ((size.depth - 1) * rows + size.height - 1) * pitch + size.width;
    }
};

} // namespace

static cudaError_t copy_box(Box to, Box from, cudaExtent size, cudaMemcpyKind kind,
                            const void *site)
{
    KB_TRY(require(to.corner && from.corner));
    if (size.depth > 1) {
        KB_TRY(report(device().reach(from.corner, from.extent(size), false, site)));
        KB_TRY(report(device().reach(to.corner, to.extent(size), true, site)));
    }
    for (size_t z = 0; z < size.depth; z++)
        KB_TRY(copy_rows(to.slice(z), to.pitch, from.slice(z), from.pitch, size.width, size.height,
                         kind, site));
    return cudaSuccess;
}

/* If either end is an array, the extent and both positions count its texels. A GPU does so, though
 * CUDA's manual has a pointer's position count bytes. */
static cudaError_t copy_3d(const cudaMemcpy3DParms *p, const void *site)
{
    KB_TRY(require(p && !p->srcArray != !p->srcPtr.ptr && !p->dstArray != !p->dstPtr.ptr));
    cudaArray_t either = p->srcArray ? p->srcArray : p->dstArray;
    size_t unit = either ? texel_size(either->format) : 1;
    KB_TRY(require(!p->dstArray || texel_size(p->dstArray->format) == unit));
    cudaExtent size = {p->extent.width * unit, p->extent.height, p->extent.depth};
    if (!size.width || !size.height || !size.depth) return cudaSuccess;
    auto box = [&](cudaArray_t array, cudaPitchedPtr memory, cudaPos at) {
        at.x *= unit;
        return array ? Box(array, at, size) : Box(memory, at, size);
    };
    return copy_box(box(p->dstArray, p->dstPtr, p->dstPos), box(p->srcArray, p->srcPtr, p->srcPos),
                    size, p->kind, site);
}

/* Null unless `size` bytes, running on through later rows, lie in the array. */
static char *run_in(cudaArray_const_t array, size_t x, size_t y, size_t size)
{
    Box box(array, {x, y, 0}, {0, 1, 1});
    return box.corner && lies_in(y * box.pitch + x, size, box.rows * box.pitch) ? box.corner
                                                                                : nullptr;
}

KB_BOTH_WAYS(cudaMemcpy3D, (const cudaMemcpy3DParms *p), copy_3d(p, site))
KB_BOTH_WAYS(cudaMemcpy2DToArray,
             (cudaArray_t to, size_t x, size_t y, const void *from, size_t pitch, size_t width,
              size_t height, cudaMemcpyKind kind),
             copy_box(Box(to, {x, y, 0}, {width, height, 1}), Box(from, pitch), {width, height, 1},
                      kind, site))
KB_BOTH_WAYS(cudaMemcpy2DFromArray,
             (void *to, size_t pitch, cudaArray_const_t from, size_t x, size_t y, size_t width,
              size_t height, cudaMemcpyKind kind),
             copy_box(Box(to, pitch), Box(from, {x, y, 0}, {width, height, 1}), {width, height, 1},
                      kind, site))
KB_BOTH_WAYS(cudaMemcpyToArray,
             (cudaArray_t to, size_t x, size_t y, const void *from, size_t size,
              cudaMemcpyKind kind),
             copy_rows(run_in(to, x, y, size), size, from, size, size, 1, kind, site))
KB_BOTH_WAYS(cudaMemcpyFromArray,
             (void *to, cudaArray_const_t from, size_t x, size_t y, size_t size,
              cudaMemcpyKind kind),
             copy_rows(to, size, run_in(from, x, y, size), size, size, 1, kind, site))

KB_API cudaMemcpy2DArrayToArray(cudaArray_t to, size_t to_x, size_t to_y, cudaArray_const_t from,
                                size_t x, size_t y, size_t width, size_t height,
                                cudaMemcpyKind kind)
{
    cudaExtent size = {width, height, 1};
    return copy_box(Box(to, {to_x, to_y, 0}, size), Box(from, {x, y, 0}, size), size, kind,
                    KB_SITE);
}
