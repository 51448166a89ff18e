// SIMD intrinsics on bytes and halfwords, fp8 conversions, and code that the CPU refuses.
#include <cuda_fp8.h>
#include <mma.h>

#define BOTH(stem, ...) *out++ = __v##stem##2(__VA_ARGS__), *out++ = __v##stem##4(__VA_ARGS__)
#define SIGNS(stem) BOTH(stem##s, x, y), BOTH(stem##u, x, y)

__global__ void simd(unsigned *out, const unsigned *xs, const unsigned *ys, int results)
{
    unsigned x = xs[blockIdx.x], y = ys[blockIdx.x];
    out += blockIdx.x * results;
    BOTH(add, x, y), BOTH(addss, x, y), BOTH(addus, x, y);
    BOTH(sub, x, y), BOTH(subss, x, y), BOTH(subus, x, y);
    BOTH(neg, x), BOTH(negss, x), BOTH(abs, x), BOTH(absss, x), BOTH(haddu, x, y);
    BOTH(cmpeq, x, y), BOTH(cmpne, x, y), BOTH(seteq, x, y), BOTH(setne, x, y);
    SIGNS(absdiff), SIGNS(sad), SIGNS(avg), SIGNS(min), SIGNS(max);
    SIGNS(cmplt), SIGNS(cmple), SIGNS(cmpgt), SIGNS(cmpge);
    SIGNS(setlt), SIGNS(setle), SIGNS(setgt), SIGNS(setge);
}

__global__ void nth_set_bit(unsigned *out, unsigned mask, unsigned base)
{
    out[threadIdx.x] = __fns(mask, base, int(threadIdx.x) - 3);
}

__global__ void complex_multiply_add(half2 *x) { x[0] = __hcmadd(x[0], x[1], x[2]); }

template <class One, class Four>
__device__ void to_fp8_as(float *out, float x, __nv_fp8_interpretation_t format)
{
    out[0] = float(One(x));
    out[1] = float4(Four(make_float4(0, 0, x, 0))).z;
    out[2] = half(__nv_cvt_fp8_to_halfraw(__nv_cvt_float_to_fp8(x, __NV_NOSAT, format), format));
}

__global__ void to_fp8(float *out, const float *in, bool wide)
{
    int i = blockIdx.x;
    if (wide)
        to_fp8_as<__nv_fp8_e5m2, __nv_fp8x4_e5m2>(out + 3 * i, in[i], __NV_E5M2);
    else
        to_fp8_as<__nv_fp8_e4m3, __nv_fp8x4_e4m3>(out + 3 * i, in[i], __NV_E4M3);
}

__global__ void tensor_product(float *c, const half *a, const half *b)
{
    using namespace nvcuda;
    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> left;
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> right;
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> sums;
    wmma::fill_fragment(sums, 0.f);
    wmma::load_matrix_sync(left, a, 16);
    wmma::load_matrix_sync(right, b, 16);
    wmma::mma_sync(sums, left, right, sums);
    for (int i = 0; i < sums.num_elements; i++) sums.x[i] *= 2;
    wmma::store_matrix_sync(c, sums, 16, wmma::mem_row_major);
}

__global__ void shared_address(unsigned *out)
{
    __shared__ int x;
    volatile unsigned address = __cvta_generic_to_shared(&x);
    x = 7;
    *out = *(int *)__cvta_shared_to_generic(address);
}
