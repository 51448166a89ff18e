/* Precedes the host half of a unit, after cuda_runtime.h. It supplies what nvcc would add. */
#pragma once

/* In CUDA 12 this is a macro, which would break the standard library's own __noinline__. */
#undef __noinline__

extern "C" void kb_guest_launch(void **arguments);

/* With KB_COMPILE_AT_USE, compiles an array of kernels side by side, ahead of their launches. */
#define KB_COMPILE_TOGETHER(kernels) kb_guest_provide(kernels, sizeof kernels / sizeof *kernels)
extern "C" void kb_guest_provide(const void *const *stubs, size_t count);

namespace __kb
{

/* Looking this up for a pointer instantiates the class that it points to, so that DWARF has it. */
template <class T> void __kb_complete(const volatile T &);

template <class T> struct KernelArgument {
    const volatile T *value;
    KernelArgument(const volatile T &given) : value(__builtin_addressof(given))
    {
        using Completed = decltype(__kb_complete(given));
    }
    void *address() { return (void *)value; }
};

template <class T> struct KernelArgument<T &> { /* A reference is passed as a pointer. */
    T *value;
    KernelArgument(T &given) : value(__builtin_addressof(given)) {}
    void *address() { return (void *)&value; }
};

/* It must be inlined, since kb_guest_launch tells the kernel by the address that calls it. */
template <class... Addresses>
inline __attribute__((always_inline)) void launch_kernel(Addresses... each)
{
    void *arguments[] = {each..., nullptr};
    kb_guest_launch(arguments);
}

} // namespace __kb

/* Without __CUDACC__, this header defines min, rsqrt and CUDA's other math for the host. */
#pragma push_macro("__CUDACC__")
#undef __CUDACC__
#undef __MATH_FUNCTIONS_HPP__
#define __CUDA_INTERNAL_COMPILATION__
#include <crt/math_functions.hpp>
#undef __CUDA_INTERNAL_COMPILATION__
#undef __func__
#undef __device_func__
#pragma pop_macro("__CUDACC__")
