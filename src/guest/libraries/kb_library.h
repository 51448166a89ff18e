/* What the stand-ins in this folder need from the core. NVRTC reads only the part for kernels. */
#pragma once

#ifdef __CUDACC__
#define KB_ANYWHERE __host__ __device__
#else
#define KB_ANYWHERE
#endif

/* Refuses a feature when it is reached. A kernel runs an instruction that is named after it. */
#ifdef __CUDA_ARCH__
#define KB_REFUSE_ANYWHERE(site, feature, instruction) \
    asm volatile(instruction ";");                     \
    __trap()
#else
#define KB_REFUSE_ANYWHERE(site, feature, instruction) ::__kb::refuse(site, feature)
#endif

namespace __kb
{

/* As a parameter that defaults to Site::here(), this is the place of a call in host code. */
struct Site {
    const char *file;
    int line;

#ifdef __CUDA_ARCH__
    static constexpr KB_ANYWHERE Site here() { return {"", 0}; }
#else
    static constexpr KB_ANYWHERE Site here(const char *file = __builtin_FILE(),
                                           int line = __builtin_LINE())
    {
        return {file, line};
    }
#endif
};

/* The same for a variadic function, where no default can follow: it takes the first argument. */
struct FirstArgument : Site {
    template <class Any>
    KB_ANYWHERE FirstArgument(const Any &, Site site = Site::here()) : Site(site)
    {
    }
};

} // namespace __kb

#ifndef __CUDACC_RTC__

#include <cuda_runtime.h>
#include <library_types.h>
#include <limits.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <algorithm>
#include <new>
#include <type_traits>

#include "../table.h"

extern "C" const kb_core_table *kb_guest_table;
extern "C" bool kb_guest_withhold(const char *start, size_t size, const char *feature);

/* Defines a host function that takes one or more arguments of any type, and refuses. */
#define KB_REFUSED(Result, name, feature)                                        \
    template <class... Rest> Result name(::__kb::FirstArgument site, Rest &&...) \
    {                                                                            \
        ::__kb::refuse(site, feature);                                           \
    }

namespace __kb
{

[[noreturn]] inline void refuse(Site site, const char *feature)
{
    char text[1024];
    snprintf(text, sizeof text, "%s:%d: %s", site.file, site.line, feature);
    kb_guest_table->escape(KB_GUEST_UNSUPPORTED, 0, text);
    __builtin_trap();
}

/* Makes any copy from the bytes refuse. Returns false if memory ran out. */
inline bool withhold(const char *start, size_t size, const char *feature, Site site)
{
    char text[1024];
    snprintf(text, sizeof text, "%s:%d: %s", site.file, site.line, feature);
    const char *kept = strdup(text);
    return kept && kb_guest_withhold(start, size, kept);
}

/* Runs `task(index)` for each index below `count`, on all cores. */
template <class Task> void for_each_task(long long count, Task task)
{
    struct Shared {
        Task &task;
        long long count, next;
    } shared = {task, count, 0};
    auto work = [](void *context) {
        Shared &s = *static_cast<Shared *>(context);
        for (long long index; (index = __atomic_fetch_add(&s.next, 1, __ATOMIC_RELAXED)) < s.count;)
            s.task(index);
    };
    int threads = kb_guest_table->worker_count();
    kb_guest_table->device->spread(count < threads ? int(count) : threads, work, &shared);
}

inline void reach(const void *start, size_t size, bool is_write)
{
    if (kb_guest_table->device->reach(start, size, is_write, nullptr)) __builtin_trap();
}

inline void note_written(const void *start, size_t size)
{
    kb_guest_table->device->note_written(start, size);
}

#ifndef __CUDA_ARCH__ /* A C++ file lacks these two of CUDA's functions. */
inline void sincospi(double x, double *sine, double *cosine)
{
    long double angle = 3.14159265358979323846264338327950288L * x;
    *sine = double(sinl(angle));
    *cosine = double(cosl(angle));
}

/* Newton's method on the distribution's logarithm, which is concave, so no step overshoots. */
inline double normcdfinv(double p)
{
    double x = -sqrt(-2 * log(p));
    for (int round = 0; round < 8; round++) {
        double below = erfc(-x * M_SQRT1_2) / 2, density = exp(-x * x / 2) / sqrt(2 * M_PI);
        x -= log(below / p) * below / density;
    }
    return x;
}
#endif

} // namespace __kb

#endif
