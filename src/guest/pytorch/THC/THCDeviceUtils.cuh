#pragma once

#include "../ATen/cuda/DeviceUtils.cuh"

/* PyTorch dropped these in 1.11. */
template <class T> C10_HOST_DEVICE T THCCeilDiv(T a, T b) { return at::ceil_div(a, b); }
template <class T> C10_HOST_DEVICE T THCRoundUp(T a, T b) { return at::round_up(a, b); }
