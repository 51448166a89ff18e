/* Allocations, copies and symbols. */
#pragma once

#include "errors.h"

static cudaError_t allocate(int (*allocator)(size_t, void **), void **out, size_t size)
{
    KB_TRY(require(out));
    *out = nullptr;
    return size ? report(allocator(size, out)) : cudaSuccess;
}

KB_API cudaMalloc(void **out, size_t size)
{
    return allocate(device().allocate_on_device, out, size);
}

KB_API cudaMallocAsync(void **out, size_t size, cudaStream_t) { return cudaMalloc(out, size); }

KB_API cudaMallocHost(void **out, size_t size)
{
    return allocate(kb_guest_table->allocate, out, size);
}

KB_API cudaHostAlloc(void **out, size_t size, unsigned) { return cudaMallocHost(out, size); }
KB_API cudaMallocManaged(void **out, size_t size, unsigned) { return cudaMallocHost(out, size); }

/* Rows are padded as on a GPU, so that a program which ignores the pitch is wrong on both. */
KB_API cudaMallocPitch(void **out, size_t *out_pitch, size_t width, size_t height)
{
    size_t pitch = (width + 511) / 512 * 512, size;
    if (pitch < width || __builtin_mul_overflow(pitch, height, &size))
        return report(cudaErrorMemoryAllocation);
    KB_TRY(answer(out_pitch, pitch));
    return cudaMalloc(out, size);
}

KB_API cudaMalloc3D(cudaPitchedPtr *out, cudaExtent size)
{
    size_t rows;
    if (__builtin_mul_overflow(size.height, size.depth, &rows))
        return report(cudaErrorMemoryAllocation);
    KB_TRY(answer(out, {nullptr, 0, size.width, size.height}));
    return cudaMallocPitch(&out->ptr, &out->pitch, size.width, rows);
}

KB_API cudaFree(void *memory)
{
    return memory ? report(kb_guest_table->release(memory)) : cudaSuccess;
}

KB_API cudaFreeHost(void *memory) { return cudaFree(memory); }
KB_API cudaFreeAsync(void *memory, cudaStream_t) { return cudaFree(memory); }

KB_API cudaHostRegister(void *memory, size_t size, unsigned)
{
    KB_TRY(require(memory && size));
    return report(kb_guest_table->adopt(memory, size));
}

KB_API cudaHostUnregister(void *memory)
{
    return kb_guest_table->adopt(memory, 0) ? report(cudaErrorHostMemoryNotRegistered)
                                            : cudaSuccess;
}

KB_API cudaHostGetDevicePointer(void **out, void *host, unsigned) { return answer(out, host); }

/* Hints about where memory should be. Their parameters differ between versions of CUDA. */
#define KB_HINT(name)                             \
    KB_API kb_guest_hint_##name() __asm__(#name); \
    KB_API kb_guest_hint_##name() { return cudaSuccess; }
KB_HINT(cudaMemPrefetchAsync)
KB_HINT(cudaMemPrefetchAsync_v2)
KB_HINT(cudaMemAdvise)
KB_HINT(cudaMemAdvise_v2)
KB_HINT(cudaStreamAttachMemAsync)
#undef KB_HINT

/* ---- Copies. */

/* Part of a library's table that its stand-in lacks, and that a copy therefore refuses to read. */
static struct Withheld {
    const char *start, *end, *feature;
    Withheld *next;
} *withheld;

extern "C" bool kb_guest_withhold(const char *start, size_t size, const char *feature)
{
    auto *part = static_cast<Withheld *>(malloc(sizeof(Withheld)));
    if (!part) return false;
    *part = {start, start + size, feature, __atomic_load_n(&withheld, __ATOMIC_ACQUIRE)};
    while (!__atomic_compare_exchange_n(&withheld, &part->next, part, false, __ATOMIC_ACQ_REL,
                                        __ATOMIC_ACQUIRE));
    return true;
}

static cudaError_t copy_rows(void *to, size_t to_pitch, const void *from, size_t from_pitch,
                             size_t width, size_t height, cudaMemcpyKind kind, const void *site)
{
    if (unsigned(kind) > cudaMemcpyDefault) return report(cudaErrorInvalidMemcpyDirection);
    KB_TRY(fault());
    if (!width || !height) return cudaSuccess;
    if (height > 1 && (width > to_pitch || width > from_pitch))
        return report(cudaErrorInvalidPitchValue);
    KB_TRY(require(to && from));
    auto *source = static_cast<const char *>(from);
    size_t from_size = (height - 1) * from_pitch + width;
    for (Withheld *part = __atomic_load_n(&withheld, __ATOMIC_ACQUIRE); part; part = part->next)
        if (source < part->end && part->start < source + from_size)
            return kb_guest_refuse(part->feature, nullptr);
    if (height > 1) { /* A later row may start beyond the end of the memory. */
        KB_TRY(report(device().reach(from, from_size, false, site)));
        KB_TRY(report(device().reach(to, (height - 1) * to_pitch + width, true, site)));
    }
    for (size_t row = 0; row < height; row++)
        KB_TRY(report(device().copy(static_cast<char *>(to) + row * to_pitch,
                                    source + row * from_pitch, width, site)));
    return cudaSuccess;
}

static cudaError_t fill_rows(void *to, size_t pitch, int byte, size_t width, size_t height,
                             const void *site)
{
    KB_TRY(fault());
    if (!width || !height) return cudaSuccess;
    KB_TRY(require(to && (height == 1 || width <= pitch)));
    KB_TRY(report(device().reach(to, (height - 1) * pitch + width, true, site)));
    for (size_t row = 0; row < height; row++) {
        char *target = static_cast<char *>(to) + row * pitch;
        device().note_written(target, width);
        memset(target, byte, width);
    }
    return cudaSuccess;
}

/* Defines a function and its asynchronous twin. Their body has the call's place as `site`. */
#define KB_BOTH_WAYS(name, parameters, ...)                   \
    KB_API name(KB_UNBRACKET parameters)                      \
    {                                                         \
        const void *site = KB_SITE;                           \
        return __VA_ARGS__;                                   \
    }                                                         \
    KB_API name##Async(KB_UNBRACKET parameters, cudaStream_t) \
    {                                                         \
        const void *site = KB_SITE;                           \
        return __VA_ARGS__;                                   \
    }
#define KB_UNBRACKET(...) __VA_ARGS__

KB_BOTH_WAYS(cudaMemcpy, (void *to, const void *from, size_t size, cudaMemcpyKind kind),
             copy_rows(to, size, from, size, size, 1, kind, site))
KB_BOTH_WAYS(cudaMemcpy2D,
             (void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
              size_t height, cudaMemcpyKind kind),
             copy_rows(to, to_pitch, from, from_pitch, width, height, kind, site))
KB_BOTH_WAYS(cudaMemcpyPeer,
             (void *to, int to_device, const void *from, int from_device, size_t size),
             to_device || from_device
                 ? report(cudaErrorInvalidDevice)
                 : copy_rows(to, size, from, size, size, 1, cudaMemcpyDefault, site))
KB_BOTH_WAYS(cudaMemset, (void *to, int byte, size_t size),
             fill_rows(to, size, byte, size, 1, site))
KB_BOTH_WAYS(cudaMemset2D, (void *to, size_t pitch, int byte, size_t width, size_t height),
             fill_rows(to, pitch, byte, width, height, site))

static cudaError_t fill_box(cudaPitchedPtr to, int byte, cudaExtent size, const void *site)
{
    KB_TRY(require(size.depth <= 1 || size.height <= to.ysize));
    if (to.ptr && size.width && size.height && size.depth)
        KB_TRY(report(device().reach(
            to.ptr, ((size.depth - 1) * to.ysize + size.height - 1) * to.pitch + size.width, true,
            site)));
    for (size_t z = 0; z < size.depth; z++)
        KB_TRY(fill_rows(static_cast<char *>(to.ptr) + z * to.ysize * to.pitch, to.pitch, byte,
                         size.width, size.height, site));
    return cudaSuccess;
}

KB_BOTH_WAYS(cudaMemset3D, (cudaPitchedPtr to, int byte, cudaExtent size),
             fill_box(to, byte, size, site))

/* ---- Symbols. */

static cudaError_t copy_symbol(const void *symbol, void *other, size_t size, size_t offset,
                               cudaMemcpyKind kind, bool writes, const void *site)
{
    void *address;
    size_t own_size;
    KB_TRY(report(device().find_variable(symbol, &address, &own_size)));
    KB_TRY(require(offset <= own_size && size <= own_size - offset));
    if (kind == cudaMemcpyHostToHost ||
        kind == (writes ? cudaMemcpyDeviceToHost : cudaMemcpyHostToDevice))
        return report(cudaErrorInvalidMemcpyDirection);
    void *part = static_cast<char *>(address) + offset;
    return copy_rows(writes ? part : other, size, writes ? other : part, size, size, 1, kind, site);
}

KB_BOTH_WAYS(cudaMemcpyToSymbol,
             (const void *symbol, const void *from, size_t size, size_t offset,
              cudaMemcpyKind kind),
             copy_symbol(symbol, const_cast<void *>(from), size, offset, kind, true, site))
KB_BOTH_WAYS(cudaMemcpyFromSymbol,
             (void *to, const void *symbol, size_t size, size_t offset, cudaMemcpyKind kind),
             copy_symbol(symbol, to, size, offset, kind, false, site))

KB_API cudaGetSymbolAddress(void **out, const void *symbol)
{
    size_t size;
    KB_TRY(require(out));
    return report(device().find_variable(symbol, out, &size));
}

KB_API cudaGetSymbolSize(size_t *out, const void *symbol)
{
    void *address;
    KB_TRY(require(out));
    return report(device().find_variable(symbol, &address, out));
}
