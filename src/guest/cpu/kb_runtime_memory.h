/* The runtime API's memory calls. Device, managed and pinned memory are all the host's, and every
 * copy is finished when its call returns. */
#ifndef KB_RUNTIME_MEMORY_H
#define KB_RUNTIME_MEMORY_H

#include <string.h>
#include <type_traits>

#include "kb_runtime_errors.h"

namespace __kb
{

/* Part of a library's table that the stand-in lacks, and that a copy therefore refuses to read. */
struct Withheld {
    const char *start;
    size_t size;
    const char *feature;
    Site site;
    const Withheld *next;
};

inline const Withheld *withheld;

inline void check_source(const char *start, size_t size)
{
    for (auto *part = __atomic_load_n(&withheld, __ATOMIC_ACQUIRE); part; part = part->next)
        if (start < part->start + part->size && part->start < start + size)
            refuse(part->site, part->feature);
}

} // namespace __kb

inline cudaError_t cudaMalloc(void **out, size_t size)
{
    if (!out) return __kb::report(cudaErrorInvalidValue);
    *out = nullptr;
    return size ? __kb::report(kb_guest_table->allocate(size, out)) : cudaSuccess;
}

template <class Element> cudaError_t cudaMalloc(Element **out, size_t size)
{
    return cudaMalloc((void **)out, size);
}

#define KB_ALLOCATOR(name, extra)                                                             \
    inline cudaError_t name(void **out, size_t size, extra) { return cudaMalloc(out, size); } \
    template <class Element> cudaError_t name(Element **out, size_t size, extra)              \
    {                                                                                         \
        return cudaMalloc(out, size);                                                         \
    }
KB_ALLOCATOR(cudaMallocManaged, unsigned = cudaMemAttachGlobal)
KB_ALLOCATOR(cudaMallocHost, unsigned = cudaHostAllocDefault)
KB_ALLOCATOR(cudaHostAlloc, unsigned)
KB_ALLOCATOR(cudaMallocAsync, cudaStream_t)
#undef KB_ALLOCATOR

template <class Element>
cudaError_t cudaMallocPitch(Element **out, size_t *out_pitch, size_t width, size_t height)
{
    /* Padded as on a GPU, so that a program which ignores the pitch is wrong on both. */
    size_t pitch = (width + 511) / 512 * 512, size;
    if (!out_pitch) return __kb::report(cudaErrorInvalidValue);
    if (pitch < width || __builtin_mul_overflow(pitch, height, &size))
        return __kb::report(cudaErrorMemoryAllocation);
    *out_pitch = pitch;
    return cudaMalloc(out, size);
}

inline cudaExtent make_cudaExtent(size_t width, size_t height, size_t depth)
{
    return {width, height, depth};
}

inline cudaPos make_cudaPos(size_t x, size_t y, size_t z) { return {x, y, z}; }

inline cudaPitchedPtr make_cudaPitchedPtr(void *data, size_t pitch, size_t width, size_t height)
{
    return {data, pitch, width, height};
}

inline cudaError_t cudaMalloc3D(cudaPitchedPtr *out, cudaExtent size)
{
    size_t rows;
    if (!out) return __kb::report(cudaErrorInvalidValue);
    if (__builtin_mul_overflow(size.height, size.depth, &rows))
        return __kb::report(cudaErrorMemoryAllocation);
    *out = {nullptr, 0, size.width, size.height};
    return cudaMallocPitch(&out->ptr, &out->pitch, size.width, rows);
}

inline cudaError_t cudaFree(void *memory)
{
    return memory ? __kb::report(kb_guest_table->release(memory)) : cudaSuccess;
}

inline cudaError_t cudaFreeHost(void *memory) { return cudaFree(memory); }
inline cudaError_t cudaFreeAsync(void *memory, cudaStream_t) { return cudaFree(memory); }

inline cudaError_t cudaHostRegister(void *memory, size_t size, unsigned)
{
    return __kb::report(memory && size ? kb_guest_table->adopt(memory, size)
                                       : cudaErrorInvalidValue);
}

inline cudaError_t cudaHostUnregister(void *memory)
{
    return __kb::report(kb_guest_table->adopt(memory, 0) ? cudaErrorHostMemoryNotRegistered
                                                         : cudaSuccess);
}

template <class Element> cudaError_t cudaHostGetDevicePointer(Element **out, void *host, unsigned)
{
    return __kb::answer((void **)out, host);
}

inline cudaError_t cudaMemPrefetchAsync(const void *, size_t, int, cudaStream_t = nullptr)
{
    return cudaSuccess;
}
inline cudaError_t cudaMemPrefetchAsync(const void *, size_t, cudaMemLocation, unsigned,
                                        cudaStream_t = nullptr)
{
    return cudaSuccess;
}
inline cudaError_t cudaMemAdvise(const void *, size_t, cudaMemoryAdvise, int)
{
    return cudaSuccess;
}
inline cudaError_t cudaMemAdvise(const void *, size_t, cudaMemoryAdvise, cudaMemLocation)
{
    return cudaSuccess;
}
inline cudaError_t cudaStreamAttachMemAsync(cudaStream_t, const void *, size_t = 0,
                                            unsigned = cudaMemAttachSingle)
{
    return cudaSuccess;
}

inline cudaError_t cudaMemcpy2D(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                                size_t width, size_t height, cudaMemcpyKind kind)
{
    if (unsigned(kind) > cudaMemcpyDefault) return __kb::report(cudaErrorInvalidMemcpyDirection);
    if (cudaError_t status = __kb::fault()) return status;
    if (!width || !height) return cudaSuccess;
    if (height > 1 && (width > to_pitch || width > from_pitch))
        return __kb::report(cudaErrorInvalidPitchValue);
    if (!to || !from) return __kb::report(cudaErrorInvalidValue);
    __kb::check_source((const char *)from, (height - 1) * from_pitch + width);
    for (size_t row = 0; row < height; row++)
        memmove((char *)to + row * to_pitch, (const char *)from + row * from_pitch, width);
    return cudaSuccess;
}

inline cudaError_t cudaMemset2D(void *to, size_t pitch, int byte, size_t width, size_t height)
{
    if (cudaError_t status = __kb::fault()) return status;
    if (!width || !height) return cudaSuccess;
    if (!to || (height > 1 && width > pitch)) return __kb::report(cudaErrorInvalidValue);
    for (size_t row = 0; row < height; row++) memset((char *)to + row * pitch, byte, width);
    return cudaSuccess;
}

inline cudaError_t cudaMemcpy(void *to, const void *from, size_t size, cudaMemcpyKind kind)
{
    return cudaMemcpy2D(to, size, from, size, size, 1, kind);
}

inline cudaError_t cudaMemset(void *to, int byte, size_t size)
{
    return cudaMemset2D(to, size, byte, size, 1);
}

inline cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, cudaMemcpyKind kind,
                                   cudaStream_t = nullptr)
{
    return cudaMemcpy(to, from, size, kind);
}

inline cudaError_t cudaMemcpy2DAsync(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                                     size_t width, size_t height, cudaMemcpyKind kind,
                                     cudaStream_t = nullptr)
{
    return cudaMemcpy2D(to, to_pitch, from, from_pitch, width, height, kind);
}

inline cudaError_t cudaMemsetAsync(void *to, int byte, size_t size, cudaStream_t = nullptr)
{
    return cudaMemset(to, byte, size);
}

inline cudaError_t cudaMemset2DAsync(void *to, size_t pitch, int byte, size_t width, size_t height,
                                     cudaStream_t = nullptr)
{
    return cudaMemset2D(to, pitch, byte, width, height);
}

inline cudaError_t cudaMemset3D(cudaPitchedPtr to, int byte, cudaExtent size)
{
    if (size.depth > 1 && size.height > to.ysize) return __kb::report(cudaErrorInvalidValue);
    for (size_t z = 0; z < size.depth; z++)
        if (cudaError_t status = cudaMemset2D((char *)to.ptr + z * to.ysize * to.pitch, to.pitch,
                                              byte, size.width, size.height))
            return status;
    return cudaSuccess;
}

inline cudaError_t cudaMemset3DAsync(cudaPitchedPtr to, int byte, cudaExtent size,
                                     cudaStream_t = nullptr)
{
    return cudaMemset3D(to, byte, size);
}

inline cudaError_t cudaMemcpyPeer(void *to, int to_device, const void *from, int from_device,
                                  size_t size)
{
    if (to_device || from_device) return __kb::report(cudaErrorInvalidDevice);
    return cudaMemcpy(to, from, size, cudaMemcpyDeviceToDevice);
}

inline cudaError_t cudaMemcpyPeerAsync(void *to, int to_device, const void *from, int from_device,
                                       size_t size, cudaStream_t = nullptr)
{
    return cudaMemcpyPeer(to, to_device, from, from_device, size);
}

namespace __kb
{

/* A device variable, given as itself or as its address cast to `const void *`. */
struct Symbol {
    static constexpr size_t unknown_size = ~size_t(0);
    char *address = nullptr;
    size_t size = unknown_size;

    Symbol(const void *variable) : address((char *)variable) {}

    /* CUDA refuses two common mistakes: `&variable`, a temporary, and the name in quotes. */
    template <class Variable> Symbol(Variable &&variable) : size(sizeof variable)
    {
        if (std::is_reference_v<Variable> &&
            !std::is_same_v<Variable, const char (&)[sizeof variable]>)
            address = (char *)__builtin_addressof(variable);
    }

    cudaError_t check(size_t offset, size_t count) const
    {
        if (!address) return report(cudaErrorInvalidSymbol);
        return offset > size || count > size - offset ? report(cudaErrorInvalidValue) : cudaSuccess;
    }
};

} // namespace __kb

inline cudaError_t cudaMemcpyToSymbol(const __kb::Symbol &symbol, const void *from, size_t size,
                                      size_t offset = 0,
                                      cudaMemcpyKind kind = cudaMemcpyHostToDevice)
{
    if (cudaError_t status = symbol.check(offset, size)) return status;
    if (kind == cudaMemcpyHostToHost || kind == cudaMemcpyDeviceToHost)
        return __kb::report(cudaErrorInvalidMemcpyDirection);
    return cudaMemcpy(symbol.address + offset, from, size, kind);
}

inline cudaError_t cudaMemcpyFromSymbol(void *to, const __kb::Symbol &symbol, size_t size,
                                        size_t offset = 0,
                                        cudaMemcpyKind kind = cudaMemcpyDeviceToHost)
{
    if (cudaError_t status = symbol.check(offset, size)) return status;
    if (kind == cudaMemcpyHostToHost || kind == cudaMemcpyHostToDevice)
        return __kb::report(cudaErrorInvalidMemcpyDirection);
    return cudaMemcpy(to, symbol.address + offset, size, kind);
}

inline cudaError_t cudaMemcpyToSymbolAsync(const __kb::Symbol &symbol, const void *from,
                                           size_t size, size_t offset = 0,
                                           cudaMemcpyKind kind = cudaMemcpyHostToDevice,
                                           cudaStream_t = nullptr)
{
    return cudaMemcpyToSymbol(symbol, from, size, offset, kind);
}

inline cudaError_t cudaMemcpyFromSymbolAsync(void *to, const __kb::Symbol &symbol, size_t size,
                                             size_t offset = 0,
                                             cudaMemcpyKind kind = cudaMemcpyDeviceToHost,
                                             cudaStream_t = nullptr)
{
    return cudaMemcpyFromSymbol(to, symbol, size, offset, kind);
}

inline cudaError_t cudaGetSymbolAddress(void **out, const __kb::Symbol &symbol)
{
    if (cudaError_t status = symbol.check(0, 0)) return status;
    return __kb::answer<void *>(out, symbol.address);
}

inline cudaError_t cudaGetSymbolSize(size_t *out, const __kb::Symbol &symbol)
{
    if (cudaError_t status = symbol.check(0, 0)) return status;
    if (symbol.size == symbol.unknown_size)
        __kb::stop(KB_GUEST_UNSUPPORTED, "cudaGetSymbolSize of a variable cast to const void *");
    return __kb::answer(out, symbol.size);
}

#endif
