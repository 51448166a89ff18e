"""Shared libraries that were built elsewhere, by real compilers."""

import functools
import json
import pickle
import re
import shutil
import sys

import numpy as np
import pytest

import kernbind as kb
from kernbind._load import build
from support.calls import filled_by, floats
from support.commands import KERNBIND, attempt, run, stdout_of
from support.loading import source_path
from support.ops import ADD, SLOW

HERE = source_path("prebuilt")
HEADERS = [HERE / "shapes.h", HERE / "plain.h"]


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """A library of one C++ unit and one C unit."""

    @functools.cache
    def make(compiler="gcc", flags="-g -O2"):
        path = tmp_path_factory.mktemp("shapes") / "libshapes.so"
        sources = HERE / "plain.c", HERE / "shapes.cpp"
        run(compiler, "-shared", "-fPIC", *flags.split(), *sources, "-lstdc++", "-o", path)
        return path

    return make


@pytest.fixture(scope="session")
def stripped(shapes, tmp_path_factory):
    path = tmp_path_factory.mktemp("stripped") / "libshapes.so"
    run("strip", shapes(), "-o", path)
    return path


@pytest.fixture
def make(tmp_path):
    """A library from a line of C++, or of C."""

    def library(name, text, *flags, suffix="cpp"):
        (tmp_path / f"{name}.{suffix}").write_text(text)
        command = "gcc", "-w", "-shared", "-fPIC", f"{name}.{suffix}", "-o", f"lib{name}.so"
        run(*command, "-L.", "-Wl,--no-as-needed", *flags, cwd=tmp_path)
        return tmp_path / f"lib{name}.so"

    return library


def inspected(path, **options):
    """With no code to call it, which spares the compiler."""
    return build(None, path, inspect=True, **options)


def refusal(function):
    return function._describe()[0]["refusal"]


def problems(path):
    return "\n".join(inspected(path)._kb_symbols.library.about()["problems"] or ())


# ---- Types, from DWARF, from headers and from mangled names.


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("gcc", "-g -O2"), id="gcc"),
        pytest.param(("gcc", "-gdwarf-4 -O2 -flto -gz -Wl,-z,now"), id="gcc-4-lto-zlib"),
        pytest.param(("clang", "-gdwarf-5 -O2"), id="clang", marks=pytest.mark.needs("clang")),
        "headers",
        "both",
    ],
)
def m(request, shapes, stripped):
    if isinstance(request.param, tuple):
        return kb.load(shapes(*request.param))
    return kb.load(stripped if request.param == "headers" else shapes(), headers=HEADERS)


def test_functions_go_by_their_names(m):
    c = np.zeros(2, np.float32)
    m.add(c, floats(1, 2), b=floats(10, 20), n=2)
    assert c.tolist() == [11, 22]
    assert m.device == "cpu"
    assert (m.c_scale(1.5, 4), m.halve(3)) == (6, 1.5)
    assert m.geo.norm({"x": 1.5, "n": 2}) == 3
    assert m.combine(5, 2, m.Mode.Subtract) == 3
    with pytest.raises(TypeError, match=r"argument 'a' \(const float \*\) needs float32"):
        m.add(c, np.zeros(2), c, 2)
    with pytest.raises(kb.Error, match="did you mean 'twice'"):
        m.twise(1)


def test_c_functions(m):
    assert filled_by(m.fill, np.zeros(3), 3, True).tolist() == [1, 3, 5]
    assert m.clamp(9, m.range(2, 5)) == 5


def test_overloads_and_instances(m):
    assert (m.twice(4), m.twice(4.0), m["twice(double)"](4)) == (8, 8.5, 8.5)
    assert m.geo.largest(floats(1, 7.5, 2), 3) == 7.5
    assert m.largest(values=np.array([4, 9], np.int32), n=2) == 9
    assert (m["times<double, 3>"](2), m["times<double, 4>"](2)) == (6, 8)
    assert m.size_of(m.Pair(0, 1)) == 9
    with pytest.raises(kb.Error, match=r"(?s)only the functions and instances.*times<double, 4>"):
        m["times<double, 5>"]


def test_structs_by_value(m):
    swapped, wide = m.swap(m.Pair(3.0, 7)), m.widen(1.0, 9)
    assert (swapped.x, swapped.n, list(wide.v), wide.scale) == (7, 3, [1, 2, 3, 4], 9)
    with pytest.raises(TypeError, match="member 'scale' must be given"):
        m.Wide([1, 2, 3, 4])


def test_what_only_cxx_can_call(m):
    assert "only C++ can construct" in refusal(m.count)
    assert "only C++ can hold" in refusal(m.label)
    assert "variable number" in refusal(m.total)
    with pytest.raises(kb.Error, match=r"has no 'plus'|cannot be called"):
        m["plus"](1)


def test_endings_raise(m):
    with pytest.raises(kb.Error, match=r"called exit\(3\)"):
        m.quit(3)
    with pytest.raises(kb.Error, match=r"shapes.cpp:\d+: assertion `x > 0` failed"):
        m.insist(0)
    with pytest.raises(kb.Error, match="exception: no good"):
        m.complain()
    assert m.twice(1) == 2


def test_exit_outside_a_call_still_exits(shapes):
    script = "import ctypes, sys, kernbind\nkernbind.load(p := sys.argv[1])\n"
    script += "ctypes.CDLL(p)._Z4quiti(5)"
    assert attempt(sys.executable, "-c", script, shapes()).returncode == 5


def test_headers_add_defaults_and_comments(stripped):
    m = kb.load(stripped, headers=HEADERS)
    assert m.combine(5, 2) == 7
    assert "Writes a + b to c." in m.add.__doc__
    assert "never_built" not in m


def test_a_source_serves_as_a_header(stripped):
    m = kb.load(stripped, headers=[HERE / "shapes.cpp"])
    assert (m.twice(4), m.largest(floats(1, 2), 2)) == (8, 2)
    assert "add a header that declares it" in refusal(m.clamp)


def test_variables(shapes):
    m, x = kb.load(shapes()), floats(1)
    m.calls[...] = 40
    m.add(x, x, x, 1)
    assert (m.calls[...], m.limit[...]) == (41, 7)
    with pytest.raises(TypeError, match="is const"):
        m.limit[...] = 1


def test_a_name_alone_proves_little(stripped):
    m = kb.load(stripped)
    assert m["times<double, 3>"](2) == 6
    for name, reason in {
        "widen": "does not give its return type",
        "add": "does not give its return type",
        "clamp": "a C name says nothing",
        "geo::largest<int>": "whether geo is a namespace or a class",
        "Counter::as<int>": "whether Counter is a namespace or a class",
        "size_of": "does not give the layout of Pair",
    }.items():
        with pytest.raises(kb.Error, match=f"{reason}.*no debug information.*headers=.* -g"):
            m[name](1)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("-g1", "has no types for it"),
        ("-gdwarf-4 -gsplit-dwarf", "has no types for it"),
        ("-gdwarf-5 -gsplit-dwarf", "-gsplit-dwarf"),
        ("-gdwarf-4 -fdebug-types-section", "-fdebug-types-section"),
        ("-g -gdwarf64", "-gdwarf64"),
        ("-g -Wl,--compress-debug-sections=zlib-gnu", "--decompress-debug-sections"),
    ],
)
def test_debug_information_that_does_not_serve(make, flags, reason):
    path = make("f", "struct S { int x; }; int f(S s, S *t) { return s.x; }", *flags.split())
    assert reason in refusal(inspected(path).f)


def test_unusual_conventions_are_refused(make):
    text = """
        typedef float v4 __attribute__((vector_size(16)));
        struct box { v4 v; };
        float old(x) float x; { return x; }
        float simd(v4 v) { return v[3]; }
        float boxed(struct box b) { return b.v[3]; }
        float pointed(v4 *v) { return (*v)[3]; }
    """
    m = inspected(make("odd", text, "-g", suffix="c"))
    assert "no prototype" in refusal(m.old)
    assert "by value" in refusal(m.simd)
    assert "by value" in refusal(m.boxed)
    assert refusal(m.pointed) is None


def test_folded_functions_keep_their_own_types(make):
    text = "int as_int(int x) { return x; } unsigned as_unsigned(unsigned x) { return x; }"
    flags = "-g", "-O2", "-ffunction-sections", "-fuse-ld=gold", "-Wl,--icf=all"
    m = kb.load(make("folded", text, *flags[: None if shutil.which("ld.gold") else 3]))
    assert (m.as_int(-1), m.as_unsigned(2**32 - 1)) == (-1, 2**32 - 1)


@pytest.mark.parametrize("link_flag", ["--build-id", "--build-id=none"])
def test_separate_debug_file(make, tmp_path, link_flag):
    other = make("other", "long f(long x) { return x; }", "-g", f"-Wl,{link_flag}")
    path = make("split", "int f(int x) { return x; }", "-g", f"-Wl,{link_flag}")
    debug = tmp_path / "split.debug"
    run("objcopy", "--only-keep-debug", "--compress-debug-sections=zlib", path, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", path)
    assert inspected(path).f.__doc__ == "int f(int x)"
    with pytest.raises(ValueError, match="if it is a debug file"):
        kb.load(debug)
    run("objcopy", "--only-keep-debug", other, debug)
    assert "split.debug is from another build" in refusal(inspected(path).f)
    debug.unlink()
    assert "split.debug is not beside it" in refusal(inspected(path).f)


@pytest.mark.parametrize(
    ("has_dwarf", "header", "message"),
    [
        (False, "float f(S *, long);", r"f\(S \*, long\).*\n.*has f\(S \*, int\)"),
        (False, 'extern "C" float f(S *, int);', r'declares extern "C" f'),
        (True, "double f(S *, int);", r"declares double f.*\n.*has float f"),
        (True, "int g(long);", r"declares int g\(long.*\n.*has int g\(int\)"),
        (True, "struct S { int b, a; }; float f(S *, int);", "other definitions"),
    ],
)
def test_a_header_that_disagrees(make, tmp_path, has_dwarf, header, message):
    text = """
        struct S { int a, b; };
        float f(S *s, int n) { return n; }
        extern "C" int g(int x) { return x; }
    """
    (tmp_path / "old.h").write_text(f"struct S;\n{header}\n")
    with pytest.raises(ValueError, match=f"(?s)headers do not match.*old.h:2.*{message}"):
        inspected(make("old", text, "-g" if has_dwarf else "-s"), headers=[tmp_path / "old.h"])


def test_headers_take_defines_and_report_their_errors(make, tmp_path):
    path, header = make("real", "double f(double x) { return x / 4; }"), tmp_path / "real.h"
    header.write_text("\nREAL f(REAL x);\n")
    assert kb.load(path, headers=header, defines={"REAL": "double"}).f(1) == 0.25
    with pytest.raises(kb.CompileError, match=r"(?s)headers do not compile.*real.h:2"):
        inspected(path, headers=header)


def test_habits_of_c_headers(make, tmp_path):
    path = make("c", "int f(int x) { return x; } int g(int x) { return x; }", suffix="c")
    (tmp_path / "c.h").write_text("extern int (f)(int x);\nint g();\n")
    m = inspected(path, headers=tmp_path / "c.h")
    assert m.f.__doc__.startswith("int f(int x)")
    assert "leaves its parameters open" in refusal(m.g)


def test_the_systems_own_library(tmp_path):
    """Its functions have several versions, and are chosen to suit the processor."""
    found = stdout_of("gcc", "-print-file-name=libm.so.6").strip()
    (tmp_path / "m.h").write_text("double exp(double x); double frexp(double x, int *power);")
    m, power = kb.load(found, headers=[tmp_path / "m.h"]), kb.ref(0)
    assert (m.exp(0), m.frexp(12, power), power.value) == (1, 0.75, 4)


# ---- Modules.


def test_op_and_pickle(stripped, run_python, tmp_path):
    add = kb.load(stripped, headers=HEADERS).add.op(ADD)
    assert add(floats(1, 2), floats(3, 4)).tolist() == [4, 6]
    (tmp_path / "op").write_bytes(pickle.dumps(add))
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))([1.0], [2.0]))"
    assert run_python(script, tmp_path / "op") == "[3.]\n"


def test_a_rebuilt_library(make):
    path = make("twice", "int state; int f(int x) { return x + 1; }", "-g")
    old = kb.load(path)
    old.state[...] = 4
    stored = pickle.dumps(old)
    old.state[...] = 5
    assert (pickle.loads(stored).state[...], old.state[...], kb.load(path).state[...]) == (4, 5, 5)
    path.unlink()
    with pytest.raises(kb.Error, match=r"cannot read .*libtwice.so"):
        pickle.loads(stored)
    new = kb.load(make("twice", "double f(double x) { return x * 10; }", "-g"))
    assert (old.f(2), new.f(2.5)) == (3, 25)
    with pytest.raises(ValueError, match="has changed since"):
        pickle.loads(stored)


def test_files_that_are_something_else(shapes, make, tmp_path):
    whole = shapes().read_bytes()
    for content, message in {
        b"": "not a shared library",
        b"GROUP ( libm.so.6 )": "linker script",
        b"MZ\x90\0": "for Windows",
        b"!<arch>\n": "a static library",
        whole[:40]: "cut short",
        whole[:-200]: "cut short",
        whole[:18] + b"\x15\0" + whole[20:]: "another kind of processor",
        make("object", "", "-c").read_bytes(): "an object file",
    }.items():
        (tmp_path / "libbad.so").write_bytes(content)
        with pytest.raises(ValueError, match=f"libbad.so is .*{message}"):
            kb.load(tmp_path / "libbad.so")
    with pytest.raises(kb.Error, match=r"cannot read .*libabsent.so"):
        kb.load(tmp_path / "libabsent.so")
    with pytest.raises(ValueError, match="exports no function"):
        kb.load(make("hidden", "void f() {}", "-fvisibility=hidden"))


def test_options_that_do_not_apply(shapes):
    for path, options, message in (
        (shapes(), {"defines": {"N": 1}}, "already compiled"),
        (shapes(), {"libraries": ["m"]}, "needs paths"),
        (shapes(), {"check": True}, "load its source"),
        ([shapes(), HERE / "plain.c"], {}, "is a library, not a source"),
        (HERE / "plain.c", {"headers": HEADERS}, "describes a shared library"),
    ):
        with pytest.raises(kb.Error, match=message):
            kb.load(path, **options)


# ---- Why a library does not load.


@pytest.mark.parametrize(
    ("user", "provider", "expected"),
    [
        (
            "void g(int);",
            "",
            r"g\(int\) \(_Z1gi\), which libuser.so needs\n  It is defined nowhere",
        ),
        ("void g(int);", 'extern "C" void g(int) {}', "libbase.so defines it with C linkage"),
        ('extern "C" void g(int);', "void g(int) {}", r"with C\+\+ linkage, as g\(int\)"),
        ("void g(int);", "void g(long) {}", r"another signature.*\n +g\(long\), in libbase.so"),
        ("void g(int);", '[[gnu::visibility("hidden")]] void g(int) {}', "does not export it"),
        (
            "template <class T> void g(T);",
            "template <class T> void g(T) {} template void g(float);",
            r"never made.*\n +void g<float>\(float\)",
        ),
        (
            "#include <string>\nvoid g(const std::string *);",
            "#define _GLIBCXX_USE_CXX11_ABI 0\n#include <string>\nvoid g(const std::string *) {}",
            "for the old ABI of std::string.*libuser.so with -D_GLIBCXX_USE_CXX11_ABI=0",
        ),
        ('extern "C" void cufftDestroy(int);\n#define g cufftDestroy', "", "with -lcufft"),
    ],
    ids=["nowhere", "c", "c++", "signature", "hidden", "instance", "abi", "cufft"],
)
def test_undefined_symbols(make, user, provider, expected):
    make("base", provider)
    path = make("user", f"{user}\nvoid f() {{ g(0); }}", "-lbase", "-Wl,-rpath,$ORIGIN")
    assert re.search(f"^undefined symbol (?s:.*){expected}", problems(path))


def test_a_library_that_is_not_linked(make):
    helper = make("helper", "int kb_test_helper(int x) { return x + 1; }")
    path = make("user", "int kb_test_helper(int); int f() { return kb_test_helper(1); }", "-g")
    explanation = problems(path)
    assert f"{helper} defines it, but is not linked" in explanation
    with pytest.raises(kb.Error) as failure:
        kb.load(path)
    assert str(failure.value) == f"cannot load {path}:\n{explanation}"
    assert kb.load(path, libraries=[helper]).f() == 2


def test_missing_dependency(make, tmp_path, monkeypatch):
    make("deep", "void deep() {}")
    make("middle", "void deep(); void middle() { deep(); }", "-ldeep", "-Wl,-rpath,$ORIGIN/gone")
    path = make("top", "void middle(); void f() { middle(); }", "-lmiddle", "-Wl,-rpath,$ORIGIN")
    explanation = problems(path)
    assert explanation.startswith("missing library libdeep.so, which libmiddle.so needs")
    assert f"A file of that name is in {tmp_path}" in explanation
    assert f"{tmp_path}/gone (the R" in explanation
    assert "undefined" not in explanation
    with pytest.raises(kb.Error) as failure:
        kb.load(path)
    assert explanation in str(failure.value)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "only as it was when the process started" in problems(path)
    assert inspect(path).returncode == 0


def test_a_dependency_that_is_cut_short(make):
    cut = make("cut", "char data[100000] = {1};")
    path = make("user", "void f() {}", "-lcut", "-Wl,-rpath,$ORIGIN")
    cut.write_bytes(cut.read_bytes()[:5000])
    with pytest.raises(kb.Error, match=r"libcut\.so is cut short"):
        kb.load(path)


def test_missing_cuda_runtime(make):
    make("cudart", "", "-Wl,-soname,libcudart.so.9.0")
    path = make("old", "void f() {}", "-lcudart")
    assert "NVIDIA's CUDA runtime, of the version in its name" in problems(path)
    with pytest.raises(kb.Error, match="missing library libcudart.so.9.0"):
        kb.load(path)


def test_missing_version(make, tmp_path):
    def base(version):
        (tmp_path / "versions").write_text(f"{version} {{ global: *; }};")
        make("versioned", "void g() {}", "-Wl,--version-script=versions")

    base("BASE_2")
    path = make("user", "void g(); void f() { g(); }", "-lversioned", "-Wl,-rpath,$ORIGIN")
    assert problems(path) == ""
    base("BASE_1")
    with pytest.raises(kb.Error, match="missing version BASE_2 of libversioned.so"):
        kb.load(path)


def inspect(*words):
    return attempt(*KERNBIND, "inspect", *words)


def test_inspect_runs_nothing(make, tmp_path):
    text = f"""
        extern "C" int creat(const char *, int);
        static int mark = creat("{tmp_path}/ran", 0600);
        int launch(float *x) {{ return mark; }}
    """
    path = make("eager", text, "-g")
    done = inspect(path)
    assert done.returncode == 0
    assert "  int launch(float *x)\n      its symbol is _Z6launchPf\n" in done.stdout
    assert not (tmp_path / "ran").exists()
    kb.load(path)
    assert (tmp_path / "ran").exists()


def test_inspect_explains(make, tmp_path):
    path = make("broken", "void g(); int f(int x) { g(); return x; }")
    (tmp_path / "f.h").write_text("int f(int number);")
    done = inspect(path)
    assert done.returncode == 1
    assert "cannot be loaded:\n  undefined symbol g() (_Z1gv)" in done.stdout
    found = json.loads(inspect(path, "--json", "--header", tmp_path / "f.h").stdout)
    assert (found["origin"], len(found["problems"])) == ("library", 1)
    assert [function["signature"] for function in found["functions"]] == ["int f(int number)"]


# ---- CUDA.


@pytest.fixture(scope="session")
def launchers(tmp_path_factory):
    """With PTX, which any GPU runs."""

    @functools.cache
    def make(flags="-g"):
        path = tmp_path_factory.mktemp("launchers") / "liblaunchers.so"
        run(
            "nvcc", "-shared", "-Xcompiler=-fPIC", *flags.split(), HERE / "launchers.cu", "-o", path
        )
        return path

    return make


def kernels_of(m):
    return {name for name in dir(m) if name in m and m[name]._describe()[0]["is_kernel"]}


@pytest.mark.needs("nvcc")
def test_kernels_are_told_from_launchers(launchers, tmp_path):
    kernels = {"add_kernel", "plain_kernel", "scale"}
    m = inspected(launchers())
    assert kernels_of(m) == kernels
    assert set(m) == {*kernels, "launch_add", "launch_scale"}
    run("strip", "--strip-debug", launchers(), "-o", tmp_path / "libbare.so")
    m = inspected(tmp_path / "libbare.so")
    assert kernels_of(m) == kernels
    assert m.scale.__doc__ == "__global__ void scale<float>(float *arg1, float arg2)"
    m = inspected(launchers(), headers=[HERE / "launchers.cu"])
    assert m.plain_kernel.__doc__.startswith("__global__ void plain_kernel(float *x)")


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("needs_stand_ins", [False, True])
def test_nvidias_structs_come_only_from_nvidias_headers(make, tmp_path, needs_stand_ins):
    path = make(
        "query", 'struct cudaDeviceProp; void f(cudaDeviceProp *) {} auto x = "libcuda.so";'
    )
    device_code = "struct S { __device__ void wait() { __syncthreads(); } };" * needs_stand_ins
    (tmp_path / "query.h").write_text(f"{device_code} void f(cudaDeviceProp *about);")
    m = kb.load(path, headers=tmp_path / "query.h", device="cpu")
    assert refusal(m.f) is None
    assert ("cudaDeviceProp" in m) != needs_stand_ins


@pytest.mark.needs("nvcc")
def test_cuda_code_needs_a_gpu(launchers, make):
    with pytest.raises(kb.Error, match="needs a GPU"):
        kb.load(launchers(), device="cpu")
    with pytest.raises(kb.Error, match="needs a GPU"):
        kb.load(make("outer", "void f() {}", launchers()), device="cpu")


@pytest.fixture(scope="module", params=["static", "shared", "per-thread", "headers"])
def cuda(request, launchers, tmp_path_factory):
    if request.param == "headers":
        return kb.load(launchers("-O2"), headers=[HERE / "launchers.cu"])
    flags = {"static": "", "shared": " -cudart=shared", "per-thread": " -default-stream=per-thread"}
    return kb.load(launchers(f"-g{flags[request.param]}"))


@pytest.mark.gpu
def test_launchers_and_kernels_run(cuda):
    c = np.zeros(2, np.float32)
    cuda.launch_add(c, floats(1, 2), floats(10, 20), 2, 0)
    assert c.tolist() == [11, 22]
    cuda.launch_scale(c, 2, 2)
    cuda.scale[1, 2](c, 0.5)
    cuda.plain_kernel[1, 2](c)
    assert c.tolist() == [121, 484]
    with pytest.raises(kb.DeviceError, match="a CUDA call failed: invalid"):
        cuda.launch_scale(c, 2, 2000)


@pytest.mark.gpu
def test_launchers_are_fenced(cuda, torch):
    add = cuda.launch_add.op(ADD, bind={"cycles": SLOW})
    a = torch.zeros(1000, device="cuda")
    assert (add(a, a) * 2).sum() == 0  # The first launch of each kernel waits for the device.
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(SLOW)
        a += 1
        doubled = add(a, a) * 2
        assert doubled.tolist() == [4] * 1000


@pytest.mark.gpu
def test_launchers_cannot_be_captured(cuda):
    x = kb.asarray(floats(1, 2))
    with kb.Graph() as graph:
        with pytest.raises(kb.Error, match="cannot be captured"):
            cuda.launch_add(x, x, x, 2, 0)
        cuda.scale[1, 2](x, 3)
    graph.launch()
    assert x.numpy().tolist() == [3, 6]


@pytest.mark.gpu
@pytest.mark.filterwarnings("error")
def test_a_stripped_runtime(launchers, tmp_path):
    run("strip", launchers(), "-o", tmp_path / "libstripped.so")
    m = kb.load(tmp_path / "libstripped.so", headers=[HERE / "launchers.cu"])
    assert m.launch_add.op(ADD, bind={"cycles": 0})(floats(1), floats(2)).tolist() == [3]
    with pytest.raises(kb.DeviceError, match="a CUDA call failed: invalid"):
        m.launch_scale(floats(1, 2), 2, 2000)


@pytest.mark.gpu
def test_host_code_refuses_device_arrays(shapes):
    m, x = kb.load(shapes()), kb.asarray(floats(1))
    with pytest.raises(ValueError, match="makes no CUDA call"):
        m.add(x, x, x, 1)


def test_a_struct_that_points_to_an_array_of_itself(make, tmp_path):
    path = make("node", "struct S { S (*pair)[2]; int v; }; int get(S s) { return s.v; }", "-g")
    assert kb.load(path, headers=[tmp_path / "node.cpp"]).get({"pair": None, "v": 3}) == 3
