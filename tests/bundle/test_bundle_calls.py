"""Calling what a bundle holds, with no compiler: kernels, defaults, instances and host code."""

import pickle

import numpy as np
import pytest

import kernbind as kb
from support.bundles import KERNELS_ONLY, STORES_ONE, WITH_LAUNCHER, first_item
from support.gpu import arch_of
from support.loading import source_path
from support.ops import ADD, MAP
from support.projects import make_library


@pytest.fixture(
    params=[
        pytest.param(("cpu", WITH_LAUNCHER), id="cpu"),
        pytest.param(("cuda", KERNELS_ONLY), id="nvrtc", marks=pytest.mark.gpu),
        pytest.param(("cuda", WITH_LAUNCHER), id="nvcc", marks=pytest.mark.gpu),
    ]
)
def m(request, shipped):
    device, source = request.param
    return kb.load(shipped(source, arch_of(device)), device=device)


def test_kernels_and_variables(m):
    add = m.add.op(ADD)
    assert add([1, 2], [10, 20]).tolist() == [11, 22]
    m.bias[...] = 100, 0
    assert add([1, 2], [10, 20]).tolist() == [111, 122]
    assert "c = a + b" in m.add.__doc__
    assert not [name for name in dir(m) if "kb_value" in name or "kb_instance" in name]
    with pytest.raises(TypeError, match="needs float32, got float64"):
        add(np.ones(2), np.ones(2))


def test_defaults(m):
    x = np.ones(20, "f")
    m.affine[1, 20](x)
    assert x.tolist() == [3] * 16 + [1] * 4
    m.affine[1, 20](x, m.Affine(0, 5), 1)
    assert x[:2].tolist() == [5, 3]
    assert first_item(m.all_defaults) == 7


@pytest.mark.parametrize("host_code", ["", "int host() { return 0; }"], ids=["kernels", "host"])
def test_a_default_sees_its_template_parameters(device, bundle, host_code):
    text = f"""
        namespace outer {{ constexpr int N = 100, K = 1000; }}
        using namespace outer;
        template <int N, int K = 3> __global__ void f(int *x, int m = N * K) {{ *x = m; }}
        template __global__ void f<4>(int *, int);
        template <int N, class... T> __global__ void pack(int *x, int m = N) {{ *x = m; }}
        {host_code}
    """
    instances = ["f<2>", "f<2, 5>", "f<4>", "pack<2>", "pack<7, int, float>"]
    path = bundle(text, archs=arch_of(device), instances=instances)
    for m in kb.load_source(text, device=device), kb.load(path, device=device):
        assert [first_item(m[name]) for name in instances] == [6, 10, 12, 2, 7]
        assert first_item(m.f.specialize(N=2)) == 6


@pytest.mark.parametrize("host_code", ["", "void host() {}"])
def test_a_specialisation_has_its_templates_defaults(device, bundle, host_code):
    text = f"""
        constexpr int N = 100;
        template <int N> __global__ void f(int *x, int m = N, int k = 1) {{ *x = m + k; }}
        template <> __global__ void f<3>(int *x, int m, int k) {{ *x = -m - k; }}
        template <class T> __global__ void g(int *x, T m = 1) {{}}
        template <class T> __global__ void g(int *x, T *m = nullptr) {{}}
        template <> __global__ void g<int>(int *x, int m) {{ *x = m; }}
        {host_code}
    """
    path = bundle(text, archs=arch_of(device), instances=["f<2>", "f<3>"])
    for m in kb.load_source(text, device=device), kb.load(path, device=device):
        assert [first_item(m[name]) for name in ("f<2>", "f<3>")] == [3, -4]
        with pytest.raises(TypeError, match="'m'"):
            first_item(m["g<int>"])


def test_an_instance_is_traced_to_its_own_template(device, bundle):
    text = """
        template <class T> __global__ void f(T *x) { *x = 1; }
        template <class T> __global__ void f(T *x, T value) { *x = value; }
        template <> __global__ void f<int>(int *x) { *x = 3; }
        template <int N, int M> __global__ void g(int *y) {}  \
        template <int M, int N> __global__ void g(float *y) {}
        template __global__ void g<1, 2>(int *);
        template __global__ void g<1, 2>(float *);
    """
    m = kb.load(bundle(text, archs=arch_of(device)), device=device)
    assert first_item(m.f) == 3
    ops = (m[f"g<1, 2>({pointer})"].op("-> y[N]", block=1) for pointer in ("int *", "float *"))
    assert [op().shape for op in ops] == [(1,), (2,)]


def test_a_default_behind_a_pack_takes_no_global(device, bundle):
    """CUDA allows a parameter after a pack only in a host function."""
    text = f"""
        constexpr int K = 1000;
        template <class... T, int K = 3> int late(int m = K) {{ return m; }}
        {STORES_ONE}
    """
    path = bundle(text, archs=arch_of(device), instances=["late<int>"])
    for m in kb.load_source(text, device=device), kb.load(path, device=device):
        assert m["late<int>"](5) == 5
        with pytest.raises(TypeError, match="argument 'm' must be given"):
            m["late<int>"]()


def test_instances_by_their_arguments(m):
    scale = m.scale.op(MAP)
    for dtype, factor in ("float32", ()), ("int64", ()), ("float16", (2,)):
        y = scale(np.array([1, 2], dtype), *factor)
        assert (y.dtype, y.tolist()) == (dtype, [2, 4])
    assert m.calls[...] == 3
    assert (first_item(m.tiles.fill), first_item(m.pick), first_item(m.pick, 9)) == (4, 1, 9)
    assert first_item(m.tiles.fill.specialize(N=8, M=m.Mode.Negate, Twice=True)) == -16


@pytest.mark.parametrize(
    ("expected", "spellings"),
    [
        (4, "fill<int> ; tiles::fill<signed, 4> ; fill<int32_t, 0x4, Mode::Keep, false>"),
        (-16, "fill<int,8,Mode::Negate,true> ; ::tiles::fill<int, 8u, (Mode)1, 1>"),
        (1, "pick<int>(int *) ; mark(int*) ; mark(int *const __restrict__)"),
        (7, "all_defaults<> ; all_defaults<7>"),
    ],
)
def test_instances_by_their_spellings(m, expected, spellings):
    assert {first_item(m[spelling]) for spelling in spellings.split(" ; ")} == {expected}


@pytest.mark.parametrize(
    "spelling",
    [
        *("scale<double>", "scale<long long>", "scale<unsigned long>", "scale<const float>"),
        *("fill<int, 8>", "fill<int, 4, Mode::Negate>", "fill<int, -4>", "fill<int, 4, 0, 0, 0>"),
        *("all_defaults<8>", "mark(const int *)", "mark<int>", "pick<int>(int *, long)"),
    ],
)
def test_a_near_spelling_is_not_taken(m, spelling):
    with pytest.raises(kb.Error, match="has no .*; build the bundle again"):
        m[spelling]


def test_a_missing_instance_is_named(m):
    with pytest.raises(kb.Error, match=r"(?s)has no scale<double>.*It has:.*scale<float>"):
        m.scale.op(MAP)(np.ones(2))
    with pytest.raises(kb.Error, match="has no tiles::fill<int, 8>;"):
        first_item(m.tiles.fill.specialize(N=8))
    with pytest.raises(kb.Error, match="fits each of these"):
        m["pick<int>"]
    with pytest.raises(AttributeError, match="did you mean 'scale'"):
        m.scales  # noqa: B018


def test_host_code(shipped, device):
    m, c = kb.load(shipped(WITH_LAUNCHER, arch_of(device)), device=device), np.zeros(300, "f")
    m.launch_add(c, np.ones(300, "f"), np.ones(300, "f"), 300)
    assert (c.sum(), m.late(1)) == (600, 65)
    with pytest.raises(kb.Error, match="'x'"):
        m.late()


def test_no_compiler_is_touched(shipped, device, run_python, tmp_path):
    script = """
        import numpy, resource, sys, kernbind as kb
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        m, x = kb.load(sys.argv[1]), numpy.ones(2, "f")
        m.affine[1, 2](x)
        m.launch_add(x, x, x, 2)
        print(m.scale.op("x[*n] -> y[*n]")(x).tolist(), m.device[:3])
        assert resource.getrusage(resource.RUSAGE_CHILDREN) == children
        assert "nvrtc" not in open("/proc/self/maps").read()
    """
    path, nothing = shipped(WITH_LAUNCHER, arch_of(device)), tmp_path / "nothing"
    hidden = dict.fromkeys(["PATH", "CXX", "CUDA_HOME", "KERNBIND_CACHE_DIR"], nothing)
    assert run_python(script, path, **hidden) == f"[12.0, 12.0] {device[:3]}\n"
    assert not nothing.exists()


def test_pickles_carry_the_bundle(bundle, device):
    source = "__device__ int n; __global__ void f(int *y, const int *x) { *y = *x + n; }"
    path = bundle(source, archs=arch_of(device))
    m = kb.load(path, device=device)
    m.n[...] = 5
    data = pickle.dumps(m.f.op("x[1] -> y[1]"))
    path.unlink()
    assert b"*y = *x" not in data
    assert pickle.loads(data)([1]).tolist() == [6]


def test_a_source_and_its_bundle_name_an_op_alike(shipped):
    paths = source_path(WITH_LAUNCHER), shipped(WITH_LAUNCHER, "cpu")
    assert len({kb.load(path, device="cpu").add.op(ADD)._name for path in paths}) == 1


def test_several_files(bundle, device):
    template = "template <class T> __global__ void {}(T *x, T v = T({} + 1)) {{ *x = v; }}"
    path = bundle(
        template.format("a", 1) + "int twice(int x) { return 2 * x; }",
        template.format("b", 2) + "int twice(int); int four() { return twice(2); }",
        archs=arch_of(device),
        instances=["a<int>", "b<long long>"],
    )
    m = kb.load(path, device=device)
    assert (first_item(m.a), first_item(m.b, dtype=np.int64), m.four()) == (2, 3, 4)


def test_a_library_is_found_beside_it(bundle, tmp_path, run_python):
    library = make_library(tmp_path / "libfive.so", "int five(void) { return 5; }")
    path = bundle('extern "C" int five(); int six() { return five() + 1; }', libraries=[library])
    (tmp_path / "moved").mkdir()
    path = path.rename(tmp_path / "moved/made.kb")
    with pytest.raises(kb.Error, match="it needs the library libfive.so; .* beside the bundle"):
        kb.load(path)
    library.rename(path.with_name(library.name))
    script = "import sys, kernbind; print(kernbind.load(sys.argv[1]).six())"
    assert run_python(script, path) == "6\n"


@pytest.mark.gpu
def test_nvidias_libraries_are_found(bundle, run_python):
    source = """
        #include <cublas_v2.h>
        #include <cuda.h>
        int versions() {
            int driver = 0, blas = 0;
            cuDriverGetVersion(&driver);
            cublasGetProperty(MAJOR_VERSION, &blas);
            return (driver >= 12000) + (blas >= 12);
        }
    """
    script = "import sys, kernbind; print(kernbind.load(sys.argv[1]).versions())"
    assert run_python(script, bundle(source, archs=arch_of("cuda"))) == "2\n"
