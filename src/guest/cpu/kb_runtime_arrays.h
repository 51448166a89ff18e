/* CUDA arrays, and the copies of three axes that may name one. */
#ifndef KB_RUNTIME_ARRAYS_H
#define KB_RUNTIME_ARRAYS_H

#include <type_traits>

#include "kb_runtime_memory.h"

#define cudaArrayDefault 0x00
#define cudaArrayLayered 0x01
#define cudaArraySurfaceLoadStore 0x02
#define cudaArrayCubemap 0x04
#define cudaArrayTextureGather 0x08

enum cudaChannelFormatKind {
    cudaChannelFormatKindSigned = KB_GUEST_SIGNED,
    cudaChannelFormatKindUnsigned = KB_GUEST_UNSIGNED,
    cudaChannelFormatKindFloat = KB_GUEST_FLOAT,
    cudaChannelFormatKindNone = 3,
};

struct cudaChannelFormatDesc {
    int x, y, z, w;
    cudaChannelFormatKind f;
};

struct cudaArray; /* Opaque, as CUDA's is; see __kb::Array. */
typedef cudaArray *cudaArray_t;
typedef const cudaArray *cudaArray_const_t;
typedef struct cudaMipmappedArray *cudaMipmappedArray_t;

struct cudaMemcpy3DParms {
    cudaArray_t srcArray;
    cudaPos srcPos;
    cudaPitchedPtr srcPtr;
    cudaArray_t dstArray;
    cudaPos dstPos;
    cudaPitchedPtr dstPtr;
    cudaExtent extent;
    cudaMemcpyKind kind;
};

namespace __kb
{

template <class Texel> auto first_channel(Texel texel)
{
    if constexpr (std::is_arithmetic_v<Texel>)
        return texel;
    else
        return texel.x;
}

/* 0 for a format that CUDA refuses. */
inline size_t texel_size(cudaChannelFormatDesc format)
{
    bool valid = (format.x == 16 || format.x == 32 ||
                  (format.x == 8 && format.f != cudaChannelFormatKindFloat)) &&
                 (!format.y || format.y == format.x) && (!format.z || format.z == format.y) &&
                 format.w == format.z && unsigned(format.f) <= cudaChannelFormatKindFloat;
    return valid ? size_t(format.x + format.y + format.z + format.w) / 8 : 0;
}

/* Its texels follow it, with no padding. */
struct Array {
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

inline const Array *array_of(cudaArray_const_t array)
{
    return reinterpret_cast<const Array *>(array);
}

inline bool lies_in(size_t start, size_t count, size_t length)
{
    return start <= length && count <= length - start;
}

/* One end of a copy. The corner is null if the box, whose x is in bytes, does not lie inside. */
struct Box {
    char *corner = nullptr;
    size_t pitch = 0, rows = 0;

    Box(cudaPitchedPtr memory, cudaPos at, cudaExtent size)
        : pitch(memory.pitch), rows(memory.ysize)
    {
        bool has_rows = size.height > 1 || size.depth > 1 || at.y || at.z;
        if (memory.ptr && (!has_rows || lies_in(at.x, size.width, pitch)) &&
            ((size.depth <= 1 && !at.z) || lies_in(at.y, size.height, rows)))
            corner = static_cast<char *>(memory.ptr) + (at.z * rows + at.y) * pitch + at.x;
    }

    Box(cudaArray_const_t handle, cudaPos at, cudaExtent size)
    {
        const Array *array = array_of(handle);
        if (array && lies_in(at.x, size.width, array->pitch()) &&
            lies_in(at.y, size.height, array->rows()) && lies_in(at.z, size.depth, array->slices()))
            *this = Box({array->data(), array->pitch(), 0, array->rows()}, at, size);
    }

    char *slice(size_t z) const { return corner + z * rows * pitch; }
};

/* Null unless `size` bytes, running on through later rows, lie in the array. */
inline char *run_in(cudaArray_const_t handle, size_t x, size_t y, size_t size)
{
    Box box(handle, {x, y, 0}, {0, 1, 1});
    return box.corner && lies_in(y * box.pitch + x, size, box.rows * box.pitch) ? box.corner
                                                                                : nullptr;
}

} // namespace __kb

inline cudaChannelFormatDesc cudaCreateChannelDesc(int x, int y, int z, int w,
                                                   cudaChannelFormatKind kind)
{
    return {x, y, z, w, kind};
}

template <class Texel> cudaChannelFormatDesc cudaCreateChannelDesc()
{
    using Channel = decltype(__kb::first_channel(Texel()));
    int bits = 8 * sizeof(Channel), count = sizeof(Texel) / sizeof(Channel);
    return {bits, count > 1 ? bits : 0, count > 2 ? bits : 0, count > 3 ? bits : 0,
            std::is_floating_point_v<Channel> ? cudaChannelFormatKindFloat
            : std::is_signed_v<Channel>       ? cudaChannelFormatKindSigned
                                              : cudaChannelFormatKindUnsigned};
}

inline cudaChannelFormatDesc cudaCreateChannelDescHalf()
{
    return {16, 0, 0, 0, cudaChannelFormatKindFloat};
}
inline cudaChannelFormatDesc cudaCreateChannelDescHalf1() { return cudaCreateChannelDescHalf(); }
inline cudaChannelFormatDesc cudaCreateChannelDescHalf2()
{
    return {16, 16, 0, 0, cudaChannelFormatKindFloat};
}
inline cudaChannelFormatDesc cudaCreateChannelDescHalf4()
{
    return {16, 16, 16, 16, cudaChannelFormatKindFloat};
}

inline cudaError_t cudaMalloc3DArray(cudaArray_t *out, const cudaChannelFormatDesc *format,
                                     cudaExtent extent, unsigned flags = cudaArrayDefault)
{
    if (!out || !format || flags >= 2 * cudaArrayTextureGather)
        return __kb::report(cudaErrorInvalidValue);
    if (!__kb::texel_size(*format)) return __kb::report(cudaErrorInvalidChannelDescriptor);
    __kb::Array shape = {*format, extent, flags}, *array;
    if (!shape.has_valid_shape()) return __kb::report(cudaErrorInvalidValue);
    if (cudaError_t status =
            cudaMalloc(&array, sizeof shape + shape.pitch() * shape.rows() * shape.slices()))
        return status;
    *array = shape;
    return __kb::answer(out, reinterpret_cast<cudaArray_t>(array));
}

inline cudaError_t cudaMallocArray(cudaArray_t *out, const cudaChannelFormatDesc *format,
                                   size_t width, size_t height = 0,
                                   unsigned flags = cudaArrayDefault)
{
    return cudaMalloc3DArray(out, format, {width, height, 0}, flags);
}

inline cudaError_t cudaFreeArray(cudaArray_t array) { return cudaFree(array); }

inline cudaError_t cudaArrayGetInfo(cudaChannelFormatDesc *out_format, cudaExtent *out_extent,
                                    unsigned *out_flags, cudaArray_t handle)
{
    const __kb::Array *array = __kb::array_of(handle);
    if (!array) return __kb::report(cudaErrorInvalidResourceHandle);
    if (out_format) *out_format = array->format;
    if (out_extent) *out_extent = array->extent;
    if (out_flags) *out_flags = array->flags;
    return cudaSuccess;
}

inline cudaError_t cudaGetChannelDesc(cudaChannelFormatDesc *out, cudaArray_const_t array)
{
    return cudaArrayGetInfo(out, nullptr, nullptr, const_cast<cudaArray_t>(array));
}

/* An array's position counts texels, and so does the extent if either end is an array. */
inline cudaError_t cudaMemcpy3D(const cudaMemcpy3DParms *p)
{
    if (!p || !p->srcArray == !p->srcPtr.ptr || !p->dstArray == !p->dstPtr.ptr)
        return __kb::report(cudaErrorInvalidValue);
    size_t unit = 0;
    const cudaArray_t arrays[] = {p->srcArray, p->dstArray};
    for (cudaArray_t array : arrays) {
        size_t own = array ? __kb::texel_size(__kb::array_of(array)->format) : unit;
        if (unit && own != unit) return __kb::report(cudaErrorInvalidValue);
        unit = own;
    }
    cudaExtent size = {p->extent.width * (unit ? unit : 1), p->extent.height, p->extent.depth};
    if (!size.width || !size.height || !size.depth) return cudaSuccess;
    auto box = [&](cudaArray_t array, cudaPitchedPtr memory, cudaPos at) {
        /* With an array on either side, both places count its texels. A GPU does so, though CUDA's
         * manual has a pointer's count bytes. */
        at.x *= unit ? unit : 1;
        return array ? __kb::Box(array, at, size) : __kb::Box(memory, at, size);
    };
    __kb::Box to = box(p->dstArray, p->dstPtr, p->dstPos),
              from = box(p->srcArray, p->srcPtr, p->srcPos);
    if (!to.corner || !from.corner) return __kb::report(cudaErrorInvalidValue);
    for (size_t z = 0; z < size.depth; z++)
        if (cudaError_t status = cudaMemcpy2D(to.slice(z), to.pitch, from.slice(z), from.pitch,
                                              size.width, size.height, p->kind))
            return status;
    return cudaSuccess;
}

inline cudaError_t cudaMemcpy2DToArray(cudaArray_t to, size_t x, size_t y, const void *from,
                                       size_t from_pitch, size_t width, size_t height,
                                       cudaMemcpyKind kind)
{
    __kb::Box box(to, {x, y, 0}, {width, height, 1});
    if (!box.corner) return __kb::report(cudaErrorInvalidValue);
    return cudaMemcpy2D(box.corner, box.pitch, from, from_pitch, width, height, kind);
}

inline cudaError_t cudaMemcpy2DFromArray(void *to, size_t to_pitch, cudaArray_const_t from,
                                         size_t x, size_t y, size_t width, size_t height,
                                         cudaMemcpyKind kind)
{
    __kb::Box box(from, {x, y, 0}, {width, height, 1});
    if (!box.corner) return __kb::report(cudaErrorInvalidValue);
    return cudaMemcpy2D(to, to_pitch, box.corner, box.pitch, width, height, kind);
}

inline cudaError_t cudaMemcpy2DArrayToArray(cudaArray_t to, size_t to_x, size_t to_y,
                                            cudaArray_const_t from, size_t x, size_t y,
                                            size_t width, size_t height,
                                            cudaMemcpyKind kind = cudaMemcpyDeviceToDevice)
{
    __kb::Box box(from, {x, y, 0}, {width, height, 1});
    if (!box.corner) return __kb::report(cudaErrorInvalidValue);
    return cudaMemcpy2DToArray(to, to_x, to_y, box.corner, box.pitch, width, height, kind);
}

inline cudaError_t cudaMemcpyToArray(cudaArray_t to, size_t x, size_t y, const void *from,
                                     size_t size, cudaMemcpyKind kind)
{
    return cudaMemcpy(__kb::run_in(to, x, y, size), from, size, kind);
}

inline cudaError_t cudaMemcpyFromArray(void *to, cudaArray_const_t from, size_t x, size_t y,
                                       size_t size, cudaMemcpyKind kind)
{
    return cudaMemcpy(to, __kb::run_in(from, x, y, size), size, kind);
}

inline cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms *p, cudaStream_t = nullptr)
{
    return cudaMemcpy3D(p);
}

inline cudaError_t cudaMemcpy2DToArrayAsync(cudaArray_t to, size_t x, size_t y, const void *from,
                                            size_t from_pitch, size_t width, size_t height,
                                            cudaMemcpyKind kind, cudaStream_t = nullptr)
{
    return cudaMemcpy2DToArray(to, x, y, from, from_pitch, width, height, kind);
}

inline cudaError_t cudaMemcpy2DFromArrayAsync(void *to, size_t to_pitch, cudaArray_const_t from,
                                              size_t x, size_t y, size_t width, size_t height,
                                              cudaMemcpyKind kind, cudaStream_t = nullptr)
{
    return cudaMemcpy2DFromArray(to, to_pitch, from, x, y, width, height, kind);
}

inline cudaError_t cudaMemcpyToArrayAsync(cudaArray_t to, size_t x, size_t y, const void *from,
                                          size_t size, cudaMemcpyKind kind, cudaStream_t = nullptr)
{
    return cudaMemcpyToArray(to, x, y, from, size, kind);
}

#endif
