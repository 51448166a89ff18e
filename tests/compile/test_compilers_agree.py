"""NVRTC compiles a source exactly as nvcc would, or kernbind uses nvcc. These need no GPU."""

import ctypes
import itertools
import re
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

import kernbind as kb
from kernbind._loading.load import build
from support import bundle_format
from support.commands import KERNBIND, run, stdout_of
from support.paths import ROOT

pytestmark = pytest.mark.needs("nvcc")
NVCC = ["nvcc", "-arch=compute_80", "-std=c++17", "-O2", "-w", "--expt-relaxed-constexpr"]
GUEST = ROOT / "src/guest/nvrtc"
HALVES = "#include <cuda_bf16.h>\n#include <cuda_fp16.h>\n"
KERNEL = "\n__global__ void k() {}\n"
HEADERS = """cuda.h cuda_runtime.h device_launch_parameters.h stddef.h stdio.h stdlib.h string.h
    math.h cmath float.h limits.h stdint.h assert.h"""
UNARY = """abs acos acosh asin asinh atan atanh cbrt ceil cos cosh cospi erf erfc erfcinv erfcx
    erfinv exp exp10 exp2 expm1 fabs floor ilogb isfinite isinf isnan j0 lgamma llrint llround log
    log10 log1p log2 logb lrint lround nearbyint normcdf rcbrt rint round rsqrt signbit sin sinh
    sinpi sqrt tan tanh tgamma trunc"""
PROMOTING = "atan2 fdim fmax fmin fmod hypot nextafter pow remainder"
BINARY = f"{PROMOTING} copysign ldexp max min rhypot scalbln scalbn"
OTHERS = """pow(d,i) pow(f,2) pow(d,3) pow(i,i) pow(f,true) fma(f,f,i) fma(f,f,f) ldexp(f,i)
    min(i,1u) max(f,d) abs(i) f*f+f f/f 1/sqrtf(f) __expf(f) __fdividef(f,f) isnan(f)+signbit(d)
    __half(f)*__half(d) hexp(__half(f)) __hfma(__half(f),__half(f),__half(i))
    __nv_bfloat16(f)+__nv_bfloat16(d) __float_as_int(NAN) f+INFINITY d*M_PI_4"""
NUMBERS = ["float", "double", "int", "unsigned", "long", "short", "bool", "Enum", "__half"]
RESULTS = ["float", "double", "int", "unsigned", "long", "unsigned long", "long long", "bool"]


@pytest.fixture
def ptx_of(tmp_path, only_nvrtc, write_file):
    """Returns a function that gives a source's PTX from kernbind's NVRTC and from nvcc. kernbind
    runs in a new process, because a framework may have loaded a different NVRTC in this one."""

    def compile(text):
        source = write_file("source.cu", text)
        run(*KERNBIND, "build", source, "-o", tmp_path / "out.kb", "--arch", "80")
        binary = bundle_format.read((tmp_path / "out.kb").read_bytes())[1][-1]
        return binary.cubin.decode(), stdout_of(*NVCC, "-ptx", source, "-o", "-")

    return compile


def takes(text):
    """Returns whether kernbind compiles the text with NVRTC. Use it with `only_nvrtc`."""
    try:
        build((text + KERNEL).encode(), arch="sm_80")
    except kb.CompileError:
        return False
    return True


def tables(ptx):
    return {name: row.split(", ") for name, row in re.findall(r" of_(\w+)\[\d+\] = \{(.*)\}", ptx)}


def instructions(ptx):
    """Counts each kernel's PTX instructions, keyed by opcode and floating-point constant."""
    line = r"^\t(?:@\S+ )?([a-z][\w.]*)(?:.*\b(0[fd][0-9A-F]+))?"
    kernels = re.findall(r"\.entry k(\d+)\((.*?)^\}$", ptx, re.DOTALL | re.MULTILINE)
    return {int(i): Counter(re.findall(line, body, re.MULTILINE)) for i, body in kernels}


def test_result_types(ptx_of):
    lists = [*itertools.product(NUMBERS), *itertools.product(NUMBERS, repeat=2)]
    lists += itertools.product(NUMBERS[:3], NUMBERS[:3], [*NUMBERS[:3], "int *"])
    text = HALVES + "enum Enum {};\ntemplate <class T> __device__ T any();\n"
    text += "template <class T> constexpr int code = 100;\n"
    text += "".join(
        f"template <> constexpr int code<{t}> = {i};\n" for i, t in enumerate(RESULTS, 1)
    )
    names = f"{UNARY} {BINARY} fma jn remquo".split()
    for name in names:
        call, head = f"{name}(any<A>()...)", "template <class... A> __device__ constexpr"
        row = ", ".join(f"try_{name}<{', '.join(types)}>(0)" for types in lists)
        text += f"""
            {head} auto try_{name}(int) -> decltype({call}, 0) {{ return code<decltype({call})>; }}
            {head} int try_{name}(long) {{ return 99; }}
            __device__ char of_{name}[] = {{{row}}};"""
    ours, theirs = map(tables, ptx_of(text + KERNEL))
    calls = [(n, *call) for n in names for call in zip(lists, ours[n], theirs[n], strict=True)]
    taken_by_both = [call for call in calls if "99" not in call[2:]]
    assert [call for call in taken_by_both if call[2] != call[3]] == []
    assert ("pow", ("float", "int"), "2", "2") in taken_by_both
    assert len(taken_by_both) > 800


def test_instructions(ptx_of):
    calls = [f"{name}({x})" for name in UNARY.split() for x in "fd"] + OTHERS.split()
    calls += [f"{name}({x})" for name in BINARY.split() for x in ("f, f", "d, d")]
    calls += [f"{name}({x})" for name in PROMOTING.split() for x in ("f, i", "i, f", "f, d")]
    text = HALVES + "".join(
        f'extern "C" __global__ void k{n}(double *y, float f, double d, int i) {{ *y = {call}; }}\n'
        for n, call in enumerate(calls)
    )
    texts = ptx_of(text)
    if len({re.search(r"release (\S+),", ptx)[1] for ptx in texts}) > 1:
        pytest.skip("NVRTC and nvcc are of different releases, whose math libraries differ")
    ours, theirs = map(instructions, texts)
    assert [call for n, call in enumerate(calls) if ours[n] != theirs[n]] == []


def nvrtcs_macros(start, names):
    """Returns the macros among `names` that NVRTC defines after the text `start`."""
    nvrtc = ctypes.CDLL(kb._core.tools()["nvrtc"])
    program, size = ctypes.c_void_p(), ctypes.c_long()
    text = start + "".join(f"#ifdef {x}\n__device__ int has_{x};\n#endif\n" for x in names)
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), text.encode(), None, 0, None, None)
    options = (ctypes.c_char_p * 2)(b"-arch=compute_80", f"-I{GUEST}".encode())
    with ThreadPoolExecutor() as pool:  # An older NVRTC leaves its thread in the C locale.
        assert pool.submit(nvrtc.nvrtcCompileProgram, program, len(options), options).result() == 0
    nvrtc.nvrtcGetPTXSize(program, ctypes.byref(size))
    nvrtc.nvrtcGetPTX(program, ptx := ctypes.create_string_buffer(size.value))
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return set(re.findall(r" has_(\w+);", ptx.value.decode()))


@pytest.mark.parametrize(
    "headers",
    ["", pytest.param(HEADERS, marks=pytest.mark.slow)],
    ids=["no headers", "all headers"],
)
def test_a_macro_that_only_one_defines_leaves_the_source_to_nvcc(only_nvrtc, headers, write_file):
    includes = "".join(f"#include <{name}>\n" for name in headers.split())
    macros = stdout_of(*NVCC, "-E", "-Xcompiler=-dM", write_file("empty.cu", includes))
    theirs = set(re.findall(r"#define (\w+)", macros))
    names = theirs | set(re.findall(r"#define (\w+)", (GUEST / "kb_nvrtc.h").read_text()))
    names |= {"__CUDACC_RTC__", "__EDG__", "NV_IF_TARGET"}
    start = "#include <kb_nvrtc.h>\n" + ("#include <stdint.h>\n" if headers else "")
    differing = theirs ^ nvrtcs_macros(start, names)
    assert {"__NVCC__", "__CUDACC_RTC__", "RAND_MAX"} < differing
    assert [name for name in sorted(differing) if takes(f"{includes}#ifdef {name}\n#endif")] == []


def test_the_preludes_constants(ptx_of):
    text = (GUEST / "kb_nvrtc.h").read_text() + (GUEST / "stdint.h").read_text()
    names = re.findall(r"#define (\w+) ", text)
    release = "__CUDACC_VER_MINOR__ * 10"  # NVRTC and nvcc may be of different releases.
    names = [f"{name} - {release}" if name.endswith("_VERSION") else name for name in names]
    text = "".join(f"#include <{name}>\n" for name in HEADERS.split())
    text += "template <class T> __device__ void put(T x, void *y) { *(T *)y = x; }\n"
    text += "".join(
        f"__global__ void k{n}(char *y) {{ put({name}, y); y[8] = ({name}) * 0 - 1 < 0; }}\n"
        for n, name in enumerate(names)
    )
    ours, theirs = (re.findall(r"^\t(?:mov|st)\..*", ptx, re.MULTILINE) for ptx in ptx_of(text))
    assert ours == theirs
    assert len(ours) > 2 * len(names)


def test_ndebug_ends_assertions_where_the_header_follows_it(ptx_of):
    text = """#define NDEBUG
        #include <cassert>
        extern "C" __global__ void k0(int i) { assert(i); }
        #undef NDEBUG
        #include <assert.h>
        extern "C" __global__ void k1(int i) { assert(i); }"""
    for kernels in map(instructions, ptx_of(text)):
        assert [("call.uni", "") in kernels[i] for i in range(2)] == [False, True]


@pytest.mark.parametrize(
    "text",
    [
        "__device__ float f(float x) { return std::pow(x, 2); }",
        "#define COMPILER __GNUC__\n#if COMPILER > 4\n#endif",
        "#ifndef __NVCC__\n#define __NVCC__ 1\n#endif",
        "#ifndef RAND_MAX\n#define RAND_MAX 32767\n#endif",
        "#if __has_include(<vector>)\n#endif",
        "struct [[gnu::packed]] S { char a; long b; };",
        "struct E {};\nstruct S { [[no_unique_address]] E e; long b; };",
        '__device__ wchar_t word[] = L"\u00e9";',
        "#define APPLY(f) f(1.0f, 2)\n__device__ double g() { return APPLY(pow); }",
    ],
)
def test_what_is_left_to_nvcc(only_nvrtc, text):
    assert not takes(text)


def test_nvccs_options_from_the_environment(only_nvrtc, monkeypatch):
    monkeypatch.setenv("NVCC_APPEND_FLAGS", "--use_fast_math")
    assert not takes("")


def test_ordinary_sources_stay_with_nvrtc(ptx_of):
    ours, _ = ptx_of("""
        #ifndef __MY_KERNELS_H__
        #define __MY_KERNELS_H__
        #include <cuda/std/cmath>
        #ifndef TILE_WIDTH
        #define TILE_WIDTH 16
        #endif
        struct Dual {
            __device__ Dual pow(int) { return *this; }
        };
        __device__ float3 pow(float3 v, float e) { return {pow(v.x, e), pow(v.y, e), pow(v.z, e)}; }
        __device__ bool odd(float x) { return isnan(x) || cuda::std::isinf(cuda::std::pow(x, x)); }
        __device__ Dual square(Dual x) { return x.pow(2); }
        #endif
        __global__ void k(bool *y, float x) { *y = odd(x); }
    """)
    assert ".entry _Z1kPbf" in ours


def test_a_kernel_keeps_the_name_of_a_math_function():
    text = b"__global__ void isnan(bool *y, float pow) { *y = isnan(pow); }"
    assert "isnan(bool *y, float pow)" in build(text, arch="sm_80").isnan.__doc__


@pytest.mark.parametrize("host_code", ["", "int host() { return 0; }"])
def test_on_a_device(device, host_code):
    text = "__global__ void k(double *y, float x) { y[0] = pow(x, 2); y[1] = fmax(x, 16777217); }"
    y = [0.0, 0.0]
    kb.load_source(text + host_code, device=device).k[1, 1](y, 4097)
    assert y == pytest.approx([4097**2, 16777217], abs=1e-3, rel=0)
