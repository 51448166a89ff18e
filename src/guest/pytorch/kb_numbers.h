/* The number types that PyTorch gives to kernels. Kernels need no C++ library to use them. */
#pragma once

#include "kb_complex.h"
#include "kb_narrow_floats.h"

namespace at
{

template <class T> constexpr C10_HOST_DEVICE T ceil_div(T a, T b) { return (a + b - 1) / b; }
template <class T> constexpr C10_HOST_DEVICE T round_up(T a, T b) { return ceil_div(a, b) * b; }

} // namespace at
