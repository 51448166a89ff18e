/* PyTorch's namespaces, version and portability macros. */
#pragma once

#ifndef __CUDACC_RTC__
#include <assert.h>
#include <stddef.h>
#include <stdint.h>
#if __has_include(<kb_standard.h>)
#include <kb_standard.h>
#endif
#endif

namespace c10
{
}
namespace at
{
using namespace c10;
}
namespace torch
{
using namespace at;
}

#define TORCH_VERSION_MAJOR 2
#define TORCH_VERSION_MINOR 6
#define TORCH_VERSION_PATCH 0
#define TORCH_VERSION "2.6.0"

/* The CPU back end defines __CUDACC__ and __CUDA_ARCH__ too. */
#if (defined(__NVCC__) || defined(__CUDACC_RTC__)) && !defined(KB_CPU_H)
#define KB_NVIDIA_COMPILER
#endif
#if defined(__CUDA_ARCH__) && defined(KB_NVIDIA_COMPILER)
#define KB_PTX_ARCH __CUDA_ARCH__
#else
#define KB_PTX_ARCH 0
#endif

#ifdef __CUDACC__
#define C10_HOST_DEVICE __host__ __device__
#define C10_DEVICE __device__
#define C10_HOST __host__
#else
#define C10_HOST_DEVICE
#define C10_DEVICE
#define C10_HOST
#endif

#define C10_API
#define C10_CUDA_API
#define C10_EXPORT
#define C10_IMPORT
#define C10_HIDDEN
#define TORCH_API
#define TORCH_CUDA_CPP_API
#define TORCH_CUDA_CU_API

#define C10_ALWAYS_INLINE inline __attribute__((always_inline))
#define C10_NOINLINE __attribute__((noinline))
#define C10_NODISCARD [[nodiscard]]
#define C10_UNUSED __attribute__((unused))
#define C10_USED __attribute__((used))
#define C10_RESTRICT __restrict
#define C10_LIKELY(condition) (__builtin_expect(static_cast<bool>(condition), 1))
#define C10_UNLIKELY(condition) (__builtin_expect(static_cast<bool>(condition), 0))

#define C10_CONCATENATE_IMPL(left, right) left##right
#define C10_CONCATENATE(left, right) C10_CONCATENATE_IMPL(left, right)
#define C10_STRINGIZE_IMPL(words) #words
#define C10_STRINGIZE(words) C10_STRINGIZE_IMPL(words)
#define C10_MACRO_EXPAND(words) words
#define C10_ANONYMOUS_VARIABLE(name) C10_CONCATENATE(name, __COUNTER__)
#define C10_DISABLE_COPY_AND_ASSIGN(Class) \
    Class(const Class &) = delete;         \
    Class &operator=(const Class &) = delete

#define C10_WARP_SIZE 32
#define C10_MAX_THREADS_PER_BLOCK(threads) ((threads) <= 1024 ? (threads) : 256)
/* Every multiprocessor holds 1024 threads, so this bound can be met on any GPU. */
#define C10_MIN_BLOCKS_PER_SM(threads, blocks) \
    ((threads) * (blocks) <= 1024 ? (blocks) : (threads) < 1024 ? 1024 / (threads) : 1)
#define C10_LAUNCH_BOUNDS_0 __launch_bounds__(256, 4)
#define C10_LAUNCH_BOUNDS_1(threads) __launch_bounds__((C10_MAX_THREADS_PER_BLOCK(threads)))
#define C10_LAUNCH_BOUNDS_2(threads, blocks)                \
    __launch_bounds__((C10_MAX_THREADS_PER_BLOCK(threads)), \
                      (C10_MIN_BLOCKS_PER_SM(threads, blocks)))

/* Unlike assert, these stay on under NDEBUG, which hides the declaration of __assert_fail. */
#if defined(NDEBUG) && !defined(__CUDACC_RTC__)
extern "C" C10_HOST_DEVICE void __assert_fail(const char *, const char *, unsigned,
                                              const char *) noexcept __attribute__((noreturn));
#endif
#define CUDA_KERNEL_ASSERT_MSG(condition, message)            \
    if (C10_UNLIKELY(!(condition))) {                         \
        __assert_fail(message, __FILE__, __LINE__, __func__); \
    }
#define CUDA_KERNEL_ASSERT(condition) CUDA_KERNEL_ASSERT_MSG(condition, #condition)
