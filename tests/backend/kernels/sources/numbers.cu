/* Arithmetic in device code: mathematics, rounding, integer intrinsics, vectors and 16-bit floats.
 *
 * Each thread takes one element, and writes one row of `out` for each result. */
#include <cuComplex.h>
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <math_constants.h>

__device__ int element() { return blockIdx.x * blockDim.x + threadIdx.x; }

/* Writes `values` down this thread's column of `out`, one to a row. */
template <class T, class... Values> __device__ void put(T *out, Values... values)
{
    out += element();
    ((*out = values, out += gridDim.x * blockDim.x), ...);
}

#define EACH_ROUNDING(name, ...) \
    name##_rn(__VA_ARGS__), name##_rz(__VA_ARGS__), name##_ru(__VA_ARGS__), name##_rd(__VA_ARGS__)

__global__ void float_functions(float *out, const float *in)
{
    float x = in[element()], sine, cosine;
    sincospif(x, &sine, &cosine);
    put(out, rsqrtf(x), rcbrtf(x), sine, cosine, normcdff(-x), erfcxf(x), rhypotf(x, 2),
        norm3df(x, 1, 2), exp10f(x));
}

__global__ void double_functions(double *out, const double *in)
{
    double x = in[element()];
    put(out, rsqrt(x), rcbrt(x), sinpi(x), cospi(x), normcdf(-x), erfcx(x), rhypot(x, 2.0),
        norm3d(x, 1.0, 2.0), exp10(x));
}

__global__ void inverse_functions(double *out, const double *in)
{
    double p = in[element()];
    put(out, erfinv(p), erfcinv(p), normcdfinv(p));
}

__global__ void fast_functions(float *out, const float *in)
{
    float x = in[element()];
    put(out, __expf(x), __logf(x), __log2f(x), __sinf(x), __cosf(x), __powf(x, 1.5f),
        __fdividef(CUDART_PI_F, x), __saturatef(x - 1));
}

__global__ void extremes(float *out, const float *a, const float *b)
{
    put(out, min(a[element()], b[element()]), max(a[element()], b[element()]));
}

__global__ void float_to_integers(long long *out, const float *in)
{
    float x = in[element()];
    put(out, EACH_ROUNDING(__float2int, x), EACH_ROUNDING(__float2uint, x));
}

__global__ void rounded_floats(float *out, const float *a, const float *b, const int *whole)
{
    float x = a[element()], y = b[element()];
    put(out, EACH_ROUNDING(__fadd, x, y), EACH_ROUNDING(__fmul, x, y),
        EACH_ROUNDING(__double2float, double(x) * y), EACH_ROUNDING(__int2float, whole[element()]));
}

__global__ void product_errors(float *out, const float *a, const float *b, const float *products)
{
    float x = a[element()], y = b[element()], product = products[element()];
    put(out, __fmul_rn(x, y) - product, __fmaf_rn(x, y, -product));
}

__global__ void integer_intrinsics(unsigned *out, const unsigned *a, const unsigned *b)
{
    unsigned x = a[element()], y = b[element()];
    put(out, __popc(x), __clz(x), __ffs(x), __brev(x), __umulhi(x, y), __mulhi(x, y),
        __umul24(x, y), __usad(x, y, 7), __byte_perm(x, y, 0x4170), __funnelshift_l(x, y, 40),
        __funnelshift_rc(x, y, 40), __dp4a(int(x), int(y), 7), min(int(x), y));
}

__global__ void vector_layouts(int2 *out)
{
#define LAYOUT(T) *out++ = make_int2(sizeof(T), alignof(T))
    LAYOUT(uchar3);
    LAYOUT(char4);
    LAYOUT(short2);
    LAYOUT(ushort4);
    LAYOUT(int2);
    LAYOUT(float3);
    LAYOUT(float4);
    LAYOUT(double2);
    LAYOUT(longlong3);
    LAYOUT(half2);
}

__global__ void weigh_pixels(float4 *out, const uchar3 *pixels, const float4 *weights)
{
    uchar3 pixel = pixels[element()];
    float4 w = __ldg(&weights[element()]);
    __stcs(&out[element()], make_float4(pixel.z * w.x, pixel.y * w.y, pixel.x * w.z, w.w));
}

__global__ void complex_arithmetic(float2 *out, const float2 *a, const float2 *b)
{
    cuFloatComplex x = a[element()], y = b[element()];
    put(out, cuCmulf(x, y), cuCdivf(x, y), cuCaddf(cuConjf(x), make_cuComplex(cuCabsf(y), 0)));
}

__global__ void widen(float *out, const unsigned short *bits)
{
    unsigned short x = bits[element()];
    put(out, __half2float(__ushort_as_half(x)), __bfloat162float(__ushort_as_bfloat16(x)));
}

__global__ void float_to_half(half *out, const float *in)
{
    put(out, EACH_ROUNDING(__float2half, in[element()]));
}

/* NumPy has no bfloat16, so the results are returned as floats, which hold them exactly. */
__global__ void float_to_bfloat16(float *out, const float *in)
{
    put(out, EACH_ROUNDING(__float2bfloat16, in[element()]));
}

__global__ void double_to_half(half *out, const double *in)
{
    out[element()] = __double2half(in[element()]);
}

template <class Narrow> __device__ void use_narrow(float *out, const float *a, const float *b)
{
    Narrow x = a[element()], y = b[element()];
    put(out, x + y, x - y, x * y, __hfma(x, y, y), __hmax(x, y), __habs(x), -x, x < y, int(x),
        __shfl_xor_sync(0xffffffff, x, 1));
}

__global__ void half_arithmetic(float *out, const float *a, const float *b)
{
    use_narrow<half>(out, a, b);
}
__global__ void bfloat16_arithmetic(float *out, const float *a, const float *b)
{
#if __CUDA_ARCH__ >= 800
    use_narrow<nv_bfloat16>(out, a, b);
#endif
}

__global__ void architecture(int *out)
{
#ifdef __CUDA_ARCH__
    *out = __CUDA_ARCH__;
#endif
}

__global__ void half_pairs(half2 *out, const half2 *a, const half2 *b)
{
    half2 x = a[element()], y = b[element()];
    put(out, x + y, __hmul2(x, y), __hgt2(x, y), __lowhigh2highlow(x),
        __floats2half2_rn(__high2float(x), __low2float(y)));
}

__global__ void half_atomics(half *neighbours, half2 *pair)
{
    atomicAdd(&neighbours[element() % 2], half(1));
    atomicAdd(pair, __floats2half2_rn(1, -2));
}
