"""The CPU and a GPU agree on the same random inputs, within the tolerances in docs/cpu.md."""

import numpy as np
import pytest

import kernbind as kb
from support.calls import result

pytestmark = pytest.mark.gpu
N = 4096

# Of a and b, which are positive if they are floats.
INTEGERS = """
    a+b a*b a/(b|1) a%(b|1) (int)a>>(b&31) __umulhi(a,b) __mulhi(a,b) __mul24(a,b) __popc(a)
    __clz(a>>(b&31)) __ffs(a) __brev(a) __byte_perm(a,b,b&0x7777) __funnelshift_l(a,b,b)
    __sad(a,b,7) __hadd((int)a,(int)b) __dp4a(a,b,1u) __vaddus4(a,b) __float2int_rn((int)a*1e-3f)
    __float2uint_rz((int)a*4.f) __ballot_sync(~0u,a<b) __match_any_sync(~0u,a&3)
    __shfl_xor_sync(~0u,a,b&31) __shfl_down_sync(~0u,a,3,8) __syncthreads_count(a<b)
"""
SINCE_AMPERE = "__reduce_max_sync(~0u,a)"
ROUNDED_ONCE = "a+b a-b a*b a/b sqrt(a) fma(a,b,a) fmod(a,b) floor(a) rint(a) fmin(a,b) ldexp(a,3)"
NARROW = """
    __half2float(a) __bfloat162float(a) __half2float(half(a)*half(b)) __fdividef(a,1)
    __half2float(__hfma(half(a),half(b),half(a))) __fadd_rd(a,b) __fmul_ru(a,b) __fdiv_rz(a,b)
    __saturatef(a)
"""
LIBRARY = """
    exp(a) exp2(a) expm1(a) log(a) log2(a) log1p(a) pow(a,b) sin(a) cos(a) tan(a) atan2(a,b) tanh(a)
    sinh(a) asinh(a) erf(a) erfc(a) cbrt(a) hypot(a,b) rsqrt(a) normcdf(a) tgamma(a)
"""
FAST = "__expf(a) __logf(a) __log2f(a) __sinf(a) __cosf(a) __powf(a,b) __fdividef(a,b)"


def compiled_architecture():
    source = "__global__ void k(int *out) {\n#ifdef __CUDA_ARCH__\n*out = __CUDA_ARCH__;\n#endif\n}"
    return result(kb.load_source(source, device="cuda").k)


@pytest.mark.parametrize(
    ("expressions", "dtype", "relative", "absolute"),
    [
        pytest.param(INTEGERS, np.uint32, 0, 0, id="integers"),
        pytest.param(SINCE_AMPERE, np.uint32, 0, 0, id="reductions"),
        pytest.param(f"{ROUNDED_ONCE} {NARROW}", np.float32, 0, 0, id="float32"),
        pytest.param(ROUNDED_ONCE, np.float64, 0, 0, id="float64"),
        pytest.param(LIBRARY, np.float32, 1e-6, 0, id="library32"),
        pytest.param(LIBRARY, np.float64, 2e-15, 0, id="library64"),
        pytest.param(FAST, np.float32, 1e-5, 1e-6, id="fast"),
    ],
)
def test_results_agree(expressions, dtype, relative, absolute):
    if expressions == SINCE_AMPERE and compiled_architecture() < 800:
        pytest.skip("code for sm_75 or older has no warp reductions")
    names = expressions.split()
    lines = "".join(f"y[{row} * {N} + i] = {name};\n" for row, name in enumerate(names))
    text = f"""
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        __global__ void each(T *y, const T *as, const T *bs) {{
            int i = blockIdx.x * blockDim.x + threadIdx.x;
            T a = as[i], b = bs[i];
            {lines}
        }}"""
    random, spelling = np.random.default_rng(0), {"I": "unsigned", "f": "float", "d": "double"}
    low, high = (0, 2**32) if dtype == np.uint32 else (0.01, 4)
    a, b = (random.uniform(low, high, N).astype(dtype) for _ in range(2))
    results = {device: np.zeros((len(names), N), dtype) for device in ("cpu", "cuda")}
    for device, y in results.items():
        m = kb.load_source(f"typedef {spelling[y.dtype.char]} T;{text}", device=device)
        m.each[N // 128, 128](y, a, b)
    close = np.isclose(results["cpu"], results["cuda"], rtol=relative, atol=absolute)
    assert [name for name, row in zip(names, close, strict=True) if not row.all()] == []
