"""What `kernbind build` writes runs with no compiler."""

import functools
import json
import os
import pickle
import re

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build, write_bundle
from kernbind._pickling import library, member
from support import bundle_format
from support.calls import filled_by
from support.commands import KERNBIND, stdout_of
from support.gpu import arch_of
from support.loading import source_path
from support.ops import ADD, MAP
from support.paths import TESTS
from support.projects import make_library

STORED = TESTS / "stored/version_1.kb"
KERNELS, LAUNCHER = "shipped.cu", "shipped_launcher.cu"
INSTANCES = [
    *("scale<float>", "scale<long>", "scale<half>"),
    *("fill<int>", "fill<int, 8, Mode::Negate, true>"),
    *("pick<int>(int *)", "pick<int>(int *, int)"),
]
ONE = "__global__ void one(int *x) { *x = 1; }"


@pytest.fixture(scope="session")
def shipped(tmp_path_factory):
    @functools.cache
    def make(source, archs):
        path = tmp_path_factory.mktemp("bundle") / "shipped.kb"
        write_bundle(source_path(source), path, archs=archs, instances=INSTANCES)
        return path

    return make


@pytest.fixture(
    params=[
        pytest.param(("cpu", LAUNCHER), id="cpu"),
        pytest.param(("cuda", KERNELS), id="nvrtc", marks=pytest.mark.gpu),
        pytest.param(("cuda", LAUNCHER), id="nvcc", marks=pytest.mark.gpu),
    ]
)
def m(request, shipped):
    device, source = request.param
    return kb.load(shipped(source, arch_of(device)), device=device)


@pytest.fixture
def bundle(tmp_path, write_file):
    """Of sources given as text, which are gone when it returns."""

    def make(*texts, archs="cpu", **options):
        paths = [write_file(f"part{i}.cu", text) for i, text in enumerate(texts)]
        write_bundle(paths, tmp_path / "made.kb", archs=archs, **options)
        for path in paths:
            path.unlink()
        return tmp_path / "made.kb"

    return make


def first(kernel, *args, dtype=np.int32):
    return filled_by(kernel[1, 1], np.zeros(1, dtype), *args)[0]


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
    assert first(m.all_defaults) == 7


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
        assert [first(m[name]) for name in instances] == [6, 10, 12, 2, 7]
        assert first(m.f.specialize(N=2)) == 6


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
        assert [first(m[name]) for name in ("f<2>", "f<3>")] == [3, -4]
        with pytest.raises(TypeError, match="'m'"):
            first(m["g<int>"])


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
    assert first(m.f) == 3
    ops = (m[f"g<1, 2>({pointer})"].op("-> y[N]", block=1) for pointer in ("int *", "float *"))
    assert [op().shape for op in ops] == [(1,), (2,)]


def test_a_default_behind_a_pack_takes_no_global(device, bundle):
    """CUDA allows a parameter after a pack only in a host function."""
    text = f"""
        constexpr int K = 1000;
        template <class... T, int K = 3> int late(int m = K) {{ return m; }}
        {ONE}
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
    assert (first(m.tiles.fill), first(m.pick), first(m.pick, 9)) == (4, 1, 9)
    assert first(m.tiles.fill.specialize(N=8, M=m.Mode.Negate, Twice=True)) == -16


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
    assert {first(m[spelling]) for spelling in spellings.split(" ; ")} == {expected}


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
        first(m.tiles.fill.specialize(N=8))
    with pytest.raises(kb.Error, match="fits each of these"):
        m["pick<int>"]
    with pytest.raises(AttributeError, match="did you mean 'scale'"):
        m.scales  # noqa: B018


def test_host_code(shipped, device):
    m, c = kb.load(shipped(LAUNCHER, arch_of(device)), device=device), np.zeros(300, "f")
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
    path, nothing = shipped(LAUNCHER, arch_of(device)), tmp_path / "nothing"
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
    paths = source_path(LAUNCHER), shipped(LAUNCHER, "cpu")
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
    assert (first(m.a), first(m.b, dtype=np.int64), m.four()) == (2, 3, 4)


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


@pytest.mark.gpu
@pytest.mark.parametrize("source", [KERNELS, LAUNCHER])
def test_a_later_gpu_runs_the_ptx(shipped, source):
    assert first(kb.load(shipped(source, "75"), device="cuda").architecture) == 750
    own = arch_of("cuda")
    assert first(kb.load(shipped(source, f"75,{own}"), device="cuda").architecture) == int(own) * 10


@pytest.mark.gpu
def test_device_arrays_meet_a_bundle_for_the_cpu(shipped):
    m = kb.load(shipped(LAUNCHER, "cpu"))
    assert m.device == "cpu"
    with pytest.raises(kb.Error, match=f"no code for sm_{arch_of('cuda')}, only for"):
        m.all_defaults[1, 1](kb.zeros(1, "int32", device="cuda"))


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize(
    ("text", "start"),
    [
        (f"#include <cuda.h>\nusing T = CUtensorMap;\n{ONE}", "for the CPU, which"),
        ("__global__ void k() { oops; }", r"\S+ does not compile"),
        ("", "no function was found"),
    ],
)
def test_an_architecture_is_blamed_only_for_its_own_fault(bundle, text, start):
    with pytest.raises(kb.CompileError, match=f"^{start}"):
        bundle(text, archs="90,cpu")


@pytest.mark.needs("nvcc")
def test_each_gpu_gets_the_best_code(bundle):
    path = bundle(ONE, archs="8.0,sm_86,90a,90")
    for gpu, target in {80: "sm_80", 89: "sm_86", 90: "sm_90", 120: "compute_90"}.items():
        assert build(None, path, arch=f"sm_{gpu}")._kb_symbols.native.about()["target"] == target
    with pytest.raises(kb.Error, match="no code for sm_75, only for sm_80, sm_86, sm_90, compute"):
        build(None, path, arch="sm_75")
    with pytest.raises(kb.Error, match="no code for the CPU .* with cpu among its architectures"):
        kb.load(path, device="cpu")
    *cubins, ptx = [binary.cubin for binary in bundle_format.read(path.read_bytes())[1]]
    assert {cubin[:4] for cubin in cubins} == {b"\x7fELF"}
    assert b"\n.target sm_90\n" in ptx


@pytest.mark.needs("nvcc")
def test_one_host_library_serves_every_gpu(bundle, tmp_path):
    path = bundle(ONE + "void launch(int *x) { one<<<1, 1>>>(x); }", archs="80,90")
    (binary,) = bundle_format.read(path.read_bytes())[1]
    assert binary.targets == "sm_80 sm_90 compute_90"
    assert os.fsencode(tmp_path) not in binary.library
    # Each cubin's ELF header has its architecture among its flags, in a place that moved in ABI 8.
    cubins = re.findall(rb"(?s)\x7fELF.{4}(.).{9}\xbe\0.{28}(..)", binary.library)
    assert {flags[abi >= b"\x08"] for abi, flags in cubins} == {80, 90}
    if kb._core.tools()["nvcc_version"] >= 13000:  # It also records the assembler's options.
        assert b"-arch sm_90a " in binary.library


@pytest.mark.needs("nvcc")
def test_code_for_one_gpu_alone_has_no_ptx(bundle):
    source = '__global__ void f() { asm volatile("wgmma.fence.sync.aligned;"); }'
    with pytest.warns(RuntimeWarning, match="uses what only sm_90 has"):
        path = bundle(source, archs="90")
    with pytest.raises(kb.Error, match="no code for sm_100, only for sm_90;"):
        build(None, path, arch="sm_100")


def targets_of(path):
    return " ".join(binary.targets for binary in bundle_format.read(path.read_bytes())[1]).split()


@pytest.mark.needs("nvcc")
def test_by_default_it_runs_on_a_t4_if_the_source_can(bundle):
    assert targets_of(bundle(ONE, archs=None))[:4] == ["sm_75", "sm_80", "sm_90", "compute_90"]
    source = '__global__ void f() { asm volatile("cp.async.wait_all;"); }'
    with pytest.raises(kb.CompileError, match="does not compile for sm_75"):
        bundle(source, archs="75,80")
    source = f"#ifdef __CUDA_ARCH_LIST__\n{source}\n#endif\n{ONE}"
    with pytest.warns(RuntimeWarning, match="needs a later GPU than sm_75"):
        assert targets_of(bundle(source, archs=None))[:3] == ["sm_80", "sm_90", "compute_90"]
    with pytest.raises(ValueError, match="sm_52 is too old; kernbind needs sm_60 or later"):
        bundle(ONE, archs="52")


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("host_code", ["", "void f() {}"], ids=["nvrtc", "nvcc"])
def test_a_gpu_that_the_compiler_does_not_know_gets_ptx(bundle, host_code):
    with pytest.warns(RuntimeWarning, match=r"CUDA 1\d\.\d does not know sm_990"):
        cubin, ptx = targets_of(bundle(ONE + host_code, archs="80,990"))
    assert cubin == "sm_80"
    assert int(ptx.removeprefix("compute_")) >= 90


def test_the_plainest_processor_has_code(shipped, tmp_path):
    (magic, version, heading), *binaries = bundle_format.records(
        shipped(LAUNCHER, "cpu").read_bytes()
    )
    path = tmp_path / "plain.kb"
    path.write_bytes(bundle_format.sealed([(magic, version, heading[:-1] + b"\1"), binaries[-1]]))
    m = kb.load(path)
    assert m._kb_symbols.native.about()["target"] == os.uname().machine
    assert m.add.op(ADD)([1], [2]).tolist() == [3]


def test_it_tells_nothing_of_the_machine_and_is_the_same_each_time(bundle, tmp_path, monkeypatch):
    source = "#include <cassert>\n__global__ void f(int x) { assert(x); }"
    data = bundle(source).read_bytes()
    assert os.fsencode(tmp_path) not in data
    assert os.fsencode(os.environ["KERNBIND_CACHE_DIR"]) not in data
    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path / "cold"))
    assert bundle(source).read_bytes() == data


def test_damage_is_refused(tmp_path):
    data, path = STORED.read_bytes(), tmp_path / "damaged.kb"
    starts = np.cumsum([0] + [36 + len(part[2]) for part in bundle_format.records(data)])[:-1]
    places = [*(start + i for start in starts for i in range(40)), *range(0, len(data), 997)]
    variants = [data + b"\0", data + data, *(data[:at] for at in places)]
    variants += [data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :] for at in places]
    for variant in variants:
        path.write_bytes(variant)
        with pytest.raises(ValueError, match="bundle .*damaged.kb: (it is damaged|its format is)"):
            kb.load(path, device="cpu")


def first_type(binary, kind):
    """The number and the definition. `kind` is a kb_kind."""
    return next((i, t) for i, t in enumerate(binary.types, 1) if t.kind == kind)


def pointing_to_itself(binary):
    number, pointer = first_type(binary, 3)
    pointer.element = number


def containing_itself(binary):
    number, struct = first_type(binary, 7)
    struct.members[0].type = number


FORGERIES = {
    "an import that is not listed": lambda b: b.signatures[0].imports.append(len(b.imports)),
    "a scalar of another size": lambda b: setattr(first_type(b, 1)[1], "size", 3),
    "a scalar with no alignment": lambda b: setattr(first_type(b, 1)[1], "alignment", 0),
    "a pointer to nothing": lambda b: setattr(first_type(b, 1)[1], "kind", 3),
    "an unknown kind": lambda b: setattr(first_type(b, 1)[1], "kind", 9),
    "a member outside": lambda b: setattr(first_type(b, 7)[1].members[0], "offset", 1 << 20),
    "a pointer to itself": pointing_to_itself,
    "a struct in itself": containing_itself,
}


@pytest.mark.parametrize("forgery", FORGERIES)
def test_a_right_checksum_over_wrong_content_is_refused(tmp_path, forgery):
    heading, binaries = bundle_format.read(STORED.read_bytes())
    assert bundle_format.write(heading, binaries) == STORED.read_bytes()
    FORGERIES[forgery](binaries[-1])
    (tmp_path / "forged.kb").write_bytes(bundle_format.write(heading, binaries))
    with pytest.raises(ValueError, match="it is damaged: its signatures and types do not fit"):
        kb.load(tmp_path / "forged.kb", device="cpu")


@pytest.mark.parametrize("newer", [0, -1])
def test_a_newer_format_is_refused(tmp_path, newer):
    parts = bundle_format.records(STORED.read_bytes())
    parts[newer] = parts[newer][0], 99, parts[newer][2]
    (tmp_path / "new.kb").write_bytes(bundle_format.sealed(parts))
    with pytest.raises(ValueError, match="its format is version 99.* upgrade"):
        kb.load(tmp_path / "new.kb")


def test_a_newer_systems_bundle_is_refused(tmp_path):
    parts = bundle_format.records(STORED.read_bytes())
    parts = [(*head, content.replace(b"GLIBC_2.", b"GLIBC_9.")) for *head, content in parts]
    (tmp_path / "new.kb").write_bytes(bundle_format.sealed(parts))
    with pytest.raises(kb.Error, match="it needs newer libraries than this system's"):
        kb.load(tmp_path / "new.kb", device="cpu")


def test_what_needs_a_compiler_is_refused():
    with pytest.raises(ValueError, match="already compiled, so defines can have no effect"):
        kb.load(STORED, defines={"N": 1})
    with pytest.raises(kb.Error, match="checks are compiled into the code; load its source"):
        kb.load(STORED, check=True)
    with pytest.raises(ValueError, match="is a bundle, not a source"):
        kb.load([source_path(KERNELS), STORED])


def test_a_failed_build_loses_nothing(tmp_path):
    source, out = tmp_path / "one.cu", tmp_path / "one.kb"
    source.write_text(ONE + "template <class T> __global__ void two(T *x) { *x = 2; }")
    out.write_text("precious")
    for options, message in [
        ({"archs": "hopper"}, "'hopper' is no architecture"),
        ({"archs": []}, "at least one architecture"),
        ({"archs": "90", "options": ["-arch=sm_80"]}, "leave out -arch=sm_80"),
        ({"instances": ["two<int>", "two<void>"]}, "building two<void>: "),
        ({"instances": ["tow<int>"]}, "has no 'tow'"),
        ({"defines": {"one": "1"}}, r"(?s)does not compile for the CPU.*one\.cu:1"),
    ]:
        with pytest.raises(kb.Error, match=message):
            write_bundle(source, out, **{"archs": "cpu", **options})
    with pytest.raises(ValueError, match="a bundle's name ends in .kb"):
        write_bundle(source, source, archs="cpu")
    assert (out.read_text(), source.read_text()[:10]) == ("precious", "__global__")
    assert sorted(tmp_path.iterdir()) == [source, out]
    with pytest.warns(RuntimeWarning, match="no instance of the kernel two"):
        write_bundle(source, out, archs="cpu")


def test_inspecting_runs_no_code(bundle, capfd):
    source = """
        #include <cstdio>
        int printed = puts("constructed") + fflush(stdout);
        template <class T> __global__ void f(T *x) {}
    """
    path = bundle(source, instances=["f<float>"])
    found = json.loads(stdout_of(*KERNBIND, "inspect", path, "--json"))
    assert (found["origin"], found["functions"][0]["instances"]) == ("bundle", ["f<float>"])
    kb.load(path)
    assert capfd.readouterr().out == "constructed\n"


def test_version_1_still_opens(device):
    """Never write this file again: it stands for those that users have."""
    m, x = kb.load(STORED, device=device), np.ones(1, "f")
    m.bias[...] = 0.5, 0
    m.affine[1, 1](x)
    assert m.add.op(ADD)(x, m.scale.op(MAP)(x)).tolist() == [9.5]
    assert (first(m.tiles.fill), m.calls[...], m.Mode.Negate) == (4, 1, 1)
    assert m.add.op(ADD)._name.startswith("add_b98794dd61765301")


# Built for sm_75 and its PTX: the first by the first release with CUDA 13, the second with 12.0.
#     __device__ int calls;
#     __global__ void add(int *x, int step) { *x += step, calls++; }
#     void launch(int *x, int threads, int shared) { add<<<1, threads, shared>>>(x, 10); }
STORED_LAUNCHERS = {version: STORED.with_name(f"launcher_{version}.kb") for version in (1, 3)}


@pytest.mark.parametrize("version", STORED_LAUNCHERS)
def test_a_stored_launcher_still_opens(version):
    (binary,) = bundle_format.read(STORED_LAUNCHERS[version].read_bytes())[1]
    assert binary.guest_version == version
    assert {"add", "launch"} <= set(build(None, STORED_LAUNCHERS[version], arch="sm_75"))


@pytest.mark.gpu
@pytest.mark.parametrize("version", STORED_LAUNCHERS)
def test_a_stored_launcher_still_runs(version):
    m, x = kb.load(STORED_LAUNCHERS[version], device="cuda"), [0]
    m.add[1, 1](x, 1)
    m.launch(x, 1, 50_000)
    with pytest.raises(kb.DeviceError, match="has 2000 threads"):
        m.launch([0], 2000, 0)
    assert (x, m.calls[...]) == ([11], 2)


def test_in_each_framework(xp):
    scale = kb.load(STORED, device=xp.device).scale.op(MAP)
    assert xp.list(scale(xp.array([1, 2]))) == [2, 4]


def test_a_saved_bundle_of_version_1_still_opens(device):
    data = STORED.read_bytes()
    held = f"{device}\0\0".encode() + bundle_format.number(len(data)) + data + b"\1calls\0\4\1\7"
    assert member(library(bundle_format.sealed([(b"KBLOADED", 1, held)])), "calls")[...] == 7


def test_the_documented_format():
    heading, binaries = bundle_format.read(STORED.read_bytes())
    assert (heading.name, heading.machine) == (KERNELS, "x86_64")
    assert [b.targets for b in binaries] == ["sm_80", "compute_80", "x86_64+avx2", "x86_64"]
    for binary in binaries:
        (affine,) = [s for s in binary.signatures if s.name == "affine"]
        members = binary.types[affine.params[1].type - 1].members
        assert [(member.name, member.offset) for member in members] == [("gain", 0), ("offset", 4)]
