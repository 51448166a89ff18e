"""Workarounds for the bugs of NVRTC before 12.8. Each test must pass with every version."""

import locale
import uuid

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.projects import write

pytestmark = pytest.mark.needs("nvcc")

MACROS = r"""
    #define LOWEST -1
    #define ALL_FILLS FILL(fill_int, int) FILL(fill_half, short)
    #define HELPER(name) __device__ float name(float x) { return halved(x) * 4; }
    #define FILL(name, T) extern "C" __global__ void name(T *to, T value) { *to = value; }
    #define HEAD(name) name(float *größe, Mode mode)

    enum class Mode : unsigned char { Keep, Double = 200 };
    __device__ __forceinline__ float halved(float x) { return x / 2; }
    HELPER(doubled)
    ALL_FILLS
    __global__ void
    HEAD(resize) { if (mode == Mode::Double) *größe = doubled(*größe); }

    #define ROW(suffix, T) __global__ void step_##suffix(T *x, size_t n) \
        { _Pragma("unroll 2") for (size_t i = 0; i < n; i++) x[i] = x[i]-LOWEST; }
    #include "types.def"
    #undef ROW
    #define ROW(suffix, T) __global__ void say_##suffix(const T *x) { printf("\\user \"é\"\n"); }
    #include "types.def"
    #if 0
    FILL(never, int)
    #endif
"""


@pytest.fixture
def describe(only_nvrtc, capfd):
    yield lambda text, **more: build(text.encode(), arch="sm_80", **more)
    assert capfd.readouterr().err == ""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    rows = "ROW(f, float) ROW(d,\n    double)\n"
    return write(tmp_path_factory.mktemp("macros"), {"types.def": rows})


def test_kernels_that_macros_make_are_described(describe, folder):
    m = describe(MACROS, include_dirs=[folder])
    assert {name: m[name].__doc__.split(name)[1] for name in dir(m) if "_" in name} == {
        "fill_int": "(int *to, int value)",
        "fill_half": "(short *to, short value)",
        "step_f": "(float *x, size_t n)",
        "step_d": "(double *x, size_t n)",
        "say_f": "(const float *x)",
        "say_d": "(const double *x)",
    }
    assert "resize(float *größe, Mode mode)" in m.resize.__doc__
    assert m.Mode.Double == 200


def test_kernels_that_macros_make_run(device, folder):
    m = kb.load_source(MACROS, include_dirs=[folder], device=device)
    x, y = np.array([1.0, 2.0]), np.array([3], np.float32)
    m.step_d[1, 1](x, 2)
    m.resize[1, 1](mode=m.Mode.Double, größe=y)
    assert (x.tolist(), y.tolist()) == ([2, 3], [6])


def test_a_macro_from_defines_makes_a_kernel(describe):
    m = describe("KERNEL", defines={"KERNEL": "__global__ void k(long *count) {}"})
    assert "k(long *count)" in m.k.__doc__


def test_a_macro_that_names_itself_is_expanded_once(describe):
    m = describe("""
        constexpr int WIDTH = 2;
        #define WIDTH (WIDTH * 3)
        #define SAME(x) x
        struct Row { float cells[SAME(WIDTH)]; };
        enum Size { AFTER = WIDTH, TEXT = SAME(sizeof "--1") };
        __global__ void k(Row *row, Size size) { row->cells[0] = 1; }
    """)
    assert (m.Row.dtype["cells"].shape, m.Size.AFTER, m.Size.TEXT) == ((6,), 6, 4)
    source = "#define max(a, b) ::max(a, b)\n__global__ void k(int *x) { *x = max(1, 2); }"
    assert describe(source).k


def test_a_line_number_inside_parentheses_is_its_own(describe):
    source = """#define SAME(x) x
        enum Place { HERE = (SAME(0) +
                             __LINE__ +
                             0) };
        __global__ void k(Place) {}
    """
    assert describe(source).Place.HERE == 3


def test_members_and_instances_keep_their_types(describe):
    m = describe("""
        #include <cuda/std/complex>
        template <class T> struct Box { T held; enum Side { LEFT = 4 }; };
        struct All { float3 at; Box<char> small; Box<double> large; cuda::std::complex<float> z; };
        struct alignas(32) Wide { float x; };
        __global__ void k(All all, Wide *wide, Box<int>::Side side) {}
    """)
    members = m.All.dtype
    assert (members["at"], members["z"]) == (np.dtype((np.float32, 3)), np.complex64)
    assert (m["Box<char>"].dtype.itemsize, m["Box<double>"].dtype.itemsize) == (1, 8)
    assert m["Box<int>::Side"].LEFT == 4
    room = np.zeros(80, np.uint8)
    misaligned = room[-room.ctypes.data % 32 + 4 :][:32].view(m.Wide.dtype)
    with pytest.raises(ValueError, match="align"):
        m.k[1, 1](m.All(), misaligned, 4)


def test_an_anonymous_struct_keeps_its_members():
    text = b"struct S { struct { float x, y; }; int tag; };\n__global__ void k(S s) {}"
    assert build(text, arch="sm_80").S.dtype.names == ("x", "y", "tag")


def test_atomics_of_libcudacxx(describe):
    m = describe("""
        #include <cassert>
        #include <climits>
        #include <cuda/atomic>
        static __device__ int total;
        __device__ int take(int &from) { return cuda::atomic_ref<int>(from).fetch_sub(1); }
        __global__ void k(int *x) { cuda::atomic_ref<int>(total).fetch_add(take(*x)); }
    """)
    assert {"k", "total"} <= set(dir(m))


def test_dot_products(describe):
    assert describe("""
        __global__ void k(unsigned *x, short2 a, char4 b) {
            *x = __dp4a(x[0], x[1], x[2]) + __dp2a_lo(a, b, 1) + __dp2a_hi(1, 2, 3);
        }
    """).k


def test_the_locale_is_left_alone(describe):
    before = locale.setlocale(locale.LC_ALL)
    try:
        locale.setlocale(locale.LC_ALL, "C.UTF-8")
        describe(f'__global__ void k(float größe) {{ printf("é {uuid.uuid4()}"); }}')
        assert locale.nl_langinfo(locale.CODESET) == "UTF-8"
        assert locale.setlocale(locale.LC_NUMERIC) == "C.UTF-8"
    finally:
        locale.setlocale(locale.LC_ALL, before)
