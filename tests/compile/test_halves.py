"""A source with host code is compiled without nvcc where it can be, and means the same."""

import os
import pty
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.commands import KERNBIND, run_without_toolkit, stdout_of
from support.loading import HALVES, for_gpu, module_fixture, route_of, source_path

pytestmark = pytest.mark.needs("nvcc")
m = module_fixture("halves.cu")
LAUNCHER = "__global__ void k(int *x) { *x = 1; }\nvoid run(int *x) { k<<<1, 1>>>(x); }\n"
SQUARE = float(np.float32(1.1)) ** 2


def built(text, **options):
    return build(text.encode(), arch="sm_80", **options)


def why_nvcc(module):
    return module._kb_symbols.native.about()["why_nvcc"]


@pytest.mark.parametrize(
    ("name", "result", "written"),
    [
        ("templates", None, [7, 2, -1, 3, 2, 100.5, 0, 1, 2, 9, 5]),
        ("names", None, [4, 20, 30, 7, 8, 7]),
        ("classes", None, [3, 109, 10]),
        ("symbols", 11, [19]),
        ("standard", 11.5, [3, SQUARE, 1, 1, -32768, 8, 2**31 - 1, np.float32(1.1)]),
    ],
)
def test_results(m, name, result, written):
    y = np.full(len(written), np.nan)
    assert m[name](y) == result
    np.testing.assert_allclose(y, written, rtol=1e-15)


def test_function_attributes(m):
    assert m.attributes(y := np.zeros(1)) > 0
    assert y[0] == 6


def test_python_and_launchers_share_variables(m):
    m.symbols(y := np.zeros(1))
    assert (m.counter[...], list(m.weights[...])) == (7, [1, 2, 8])
    m.counter[...] = 100
    m.weigh[1, 1](y, 1)
    assert y[0] == 113


@pytest.mark.parametrize(
    "name",
    ["halves.cu", "launchers.cu", "members.cu", "streams.cu", "with_cublas.cu"],
)
def test_both_routes_give_one_interface(name, monkeypatch):
    def described(module):
        native = module._kb_symbols.native
        names = [name for name, kind, _ in native.symbols() if kind == "function"]
        signatures = (
            x["signature"] for name in names for x in native.find(f"::{name}")._describe()
        )
        return sorted(signatures), sorted(symbol[:2] for symbol in native.symbols())

    ours = for_gpu(name)
    monkeypatch.setenv("KERNBIND_COMPILER", "nvcc")
    theirs = build(None, source_path(name), arch="sm_90")
    assert (route_of(ours), route_of(theirs)) == (HALVES, "nvcc")
    assert described(ours) == described(theirs)


def test_a_template_struct_is_described_though_only_a_kernel_uses_it():
    text = "template <class T> struct Pack { T v[4]; };\n__global__ void f(Pack<float> *p) {}\n"
    assert "Pack<float>" in [
        symbol[0] for symbol in built(text + LAUNCHER)._kb_symbols.native.symbols()
    ]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("#include <cuda_fp16.h>\n__global__ void h(half *x) { *x = hexp(*x); }", []),
        ("#include <cublas_v2.h>\n__global__ void h(__half *x, cuComplex *z) { *x = z->x; }", []),
        ("#include <cuda.h>\n__global__ void t(const __grid_constant__ CUtensorMap map) {}", []),
        (
            "#include <cub/cub.cuh>\n__global__ void r(long *x) {"
            "  __shared__ cub::WarpReduce<int64_t>::TempStorage s;"
            "  *x = cub::WarpReduce<int64_t>(s).Sum(*x); }",
            [],
        ),
        ("", ["--use_fast_math", "-O3", "-Xcompiler", "-Wall", "-maxrregcount", "32", "-lineinfo"]),
        ("template <class T> concept Small = requires { sizeof(T); };", ["-std=c++20"]),
    ],
    ids=["half", "cuBLAS's types", "the driver's types", "CUB", "options", "C++20"],
)
def test_what_needs_no_nvcc(text, options):
    assert why_nvcc(built(f"{text}\n{LAUNCHER}", options=options)) is None


NEEDS_NVCC = {
    "a __managed__ variable, at <source>:3": "__managed__ int shared;",
    "a launch from device code, at <source>:3": "__global__ void p(int *x) { k<<<1, 1>>>(x); }",
    "a __device__ lambda in host code, at <source>:4": (
        "template <class F> __global__ void each(F f) { f(); }\n"
        "void f() { each<<<1, 1>>>([] __device__() {}); }"
    ),
    "Thrust": "#include <thrust/pair.h>\nint f() { return thrust::make_pair(1, 2).first; }",
    "S, whose layout differs between host and device code": """
        struct S {
        #ifdef __CUDA_ARCH__
            int a, b;
        #else
            int b, a;
        #endif
        };
        __global__ void put(S *s) { s->a = 1; }""",
    "which is not the same in device code": (
        "template <class T> static __global__ void v() {}void f() { v<volatile int><<<1, 1>>>(); }"
    ),
    "an attribute, a wide literal": (
        "struct [[gnu::packed]] S { char a; long b; };\n__global__ void put(S *s) { s->b = 1; }"
    ),
    'does not compile without it .*"array"': (
        "#include <array>\n__global__ void a(int *x) { *x = std::array<int, 1>{2}[0]; }"
    ),
}


@pytest.mark.parametrize("reason", NEEDS_NVCC)
def test_what_goes_to_nvcc_says_why(reason):
    assert re.search(reason, why_nvcc(built(LAUNCHER + NEEDS_NVCC[reason])))


def test_the_choice_of_nvcc_is_cached(fake_compiler, tmp_path):
    fake_compiler(f'echo >> {tmp_path}/runs; exec $REAL "$@"')
    text = LAUNCHER + "__managed__ int cached;"
    assert route_of(built(text)) == "nvcc"
    (tmp_path / "runs").unlink()
    assert route_of(built(text)) == "nvcc"
    assert not (tmp_path / "runs").exists()


def test_inspect_gives_the_route(write_file):
    def heading(text):
        path = write_file("a.cu", text)
        printed = stdout_of(*KERNBIND, "inspect", path, "--arch", "sm_80")
        return printed.partition("\n\n")[0].replace(str(path), "a.cu")

    assert heading("__global__ void k() {}") == "a.cu, for sm_80, compiled by NVRTC"
    assert heading(LAUNCHER) == "a.cu, for sm_80, compiled by NVRTC and C++"
    assert heading(LAUNCHER + "__managed__ int x;") == (
        "a.cu, for sm_80, compiled by nvcc\nnvcc is needed for a __managed__ variable, at a.cu:3"
    )


def test_an_unknown_compiler_is_refused(monkeypatch):
    monkeypatch.setenv("KERNBIND_COMPILER", "clang")
    with pytest.raises(kb.Error, match="KERNBIND_COMPILER is 'clang'; it must be nvcc"):
        built(LAUNCHER)


MISTAKES = {
    "in a kernel": "__global__ void f() { missing(); }",
    "in host code": "void f() { missing(); }",
    "in an unused device function": "__device__ void f() { missing(); }",
    "host code calls device code": "__device__ int d() { return 1; } int f() { return d(); }",
    "device code calls host code": "int h() { return 1; } __global__ void f(int *x) { *x = h(); }",
    "device code uses a host variable": "int v; __global__ void f(int *x) { *x = v; }",
    "an assertion in a class": (
        "template <int N> struct A { static_assert(N > 1); }; __global__ void f() { A<1>(); }"
    ),
    "__global__ is left out": "__global__ void j(); void j() {} void f() { j<<<1, 1>>>(); }",
    "a kernel is called": "void f(int *x) { k(x); }",
    "a function is launched": "void h() {} void f() { h<<<1, 1>>>(); }",
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_is_reported_once_at_its_line(mistake):
    with pytest.raises(kb.CompileError) as caught:
        built(LAUNCHER + MISTAKES[mistake])
    errors = re.findall(r"(?m)^.*error:.*$", str(caught.value))
    assert len(set(errors)) == len(errors)
    assert re.match(r"<source>[:(]3\b", errors[0])


TRAITS = """is_void is_floating_point is_integral is_arithmetic is_signed is_unsigned is_const
    is_pointer is_enum is_class is_trivially_copyable"""
LIMITS = "max() min() lowest() epsilon() digits is_signed is_integer has_infinity"
CHANGES = "remove_const remove_volatile remove_cv remove_reference remove_pointer decay"
NUMBERS = "bool,char,signed char,uint8_t,short,unsigned,int64_t,unsigned long long,float,double"
OTHERS = "const int,volatile float,int *,const char *const,int &,int &&,int[2],int(),void,E,S"


def test_the_device_halfs_library_agrees_with_the_hosts():
    """The host computes each answer as a template's argument, and the kernel checks it."""
    numbers, types = NUMBERS.split(","), f"{NUMBERS},{OTHERS}".split(",")
    values = [f"std::{trait}_v<{x}>" for trait in TRAITS.split() for x in types]
    values += [f"std::is_convertible_v<{a}, {b}>" for a in types[-7:] for b in ("long", "S")]
    for name in LIMITS.split():
        values += [f"code(std::numeric_limits<{x}>::{name})" for x in numbers]
    values += [f"std::is_same_v<std::{change}_t<volatile int>, int>" for change in CHANGES.split()]
    kinds = [f"std::{c}_t<{x}>" for c in CHANGES.split() for x in types if "volatile" not in x]
    for name in "sqrt", "exp", "floor", "fabs", "lround":
        kinds += [f"decltype(std::{name}(std::declval<{x}>()))" for x in numbers]
    checks = "".join(f'static_assert(hosts[{i}] == {x}, "{x}");' for i, x in enumerate(values))
    kind_checks = "".join(
        f'static_assert(std::is_same_v<T{i}, {x}>, "{x}");' for i, x in enumerate(kinds)
    )
    text = f"""#include <cmath>\n#include <cstdint>\n#include <limits>\n#include <type_traits>
        #include <utility>
        enum E {{}};
        struct S {{ S() = default; S(const S &); }};
        template <class T> constexpr unsigned long code(T x) {{
            if constexpr (std::is_integral_v<T>) return x;
            double rest = x < 0 ? -x : x;
            long exponent = 0;
            for (; rest >= 2; rest /= 2) exponent++;
            for (; rest < 1; rest *= 2) exponent--;
            return (unsigned long)(rest * (1L << 52)) + exponent + (x < 0);
        }}
        template <{", ".join(f"class T{i}" for i in range(len(kinds)))}>
        __global__ void same_kinds() {{ {kind_checks} }}
        template <unsigned long... HOSTS> __global__ void same_values() {{
            constexpr unsigned long hosts[] = {{HOSTS...}};
            {checks}
        }}
        void run() {{
            same_kinds<{", ".join(kinds)}><<<1, 1>>>();
            same_values<{", ".join(values)}><<<1, 1>>>();
        }}"""
    assert why_nvcc(built(text)) is None


# Each is a declaration, and an expression whose value is {v} only if that declaration is kept. It
# is 0 if the expression finds the fall-back beside it.
FORMS = [
    (
        "constexpr int {n}(long) {{ return 0; }} constexpr int ({n})(int) {{ return {v}; }}",
        "{n}(1)",
    ),
    (
        "template <class T> constexpr int {n}(T) {{ return 0; }}"
        "template <> constexpr int {n}(int) {{ return {v}; }}",
        "{n}(1)",
    ),
    (
        "template <int N, bool = N < 5> struct {n} {{ enum {{ v }}; }};"
        "template <int N> struct {n}<N, true> {{ static constexpr int v = {v}; }};",
        "{n}<1>::v",
    ),
    (
        "struct {n} {{ constexpr operator int() const {{ return 0; }} }};"
        "constexpr int operator-(const {n} &) {{ return {v}; }}",
        "-{n}()",
    ),
    (
        "struct {n} {{ int a; constexpr {n}() : a{{{v}}} {{}} constexpr int f() const;"
        "constexpr int f(int) {{ return 0; }} }};"
        "constexpr int {n}::f() const {{ return a; }}",
        "{n}().f()",
    ),
    ("enum {{ {n}_a = 1 << 2, {n} = {v} }};", "{n}"),
    ("constexpr int {n}_a = 1, {n} = {v};", "{n}"),
    ("typedef struct {{ char a[{v}]; }} {n}_a, *{n};", "sizeof *{n}()"),
    ("struct {n} {{ union {{ char a[{v}]; }}; }};", "sizeof({n})"),
    ("namespace {n}_a {{ constexpr int {n} = {v}; }} using {n}_a::{n};", "{n}"),
    ("typedef char (*{n})[{v}];", "sizeof *{n}()"),
    ("auto {n}(long) -> char (&)[99]; auto {n}(int) -> char (&)[{v}];", "sizeof({n}(1))"),
    (
        "struct {n} {{ int a[1]; constexpr const int *begin() const {{ return a; }}"
        "constexpr const int *end() const {{ return a + 1; }} }};"
        "constexpr int {n}_f() {{ for (int x : {n}{{{{{v}}}}}) return x; return 0; }}",
        "{n}_f()",
    ),
]


@pytest.mark.parametrize("seed", range(3))
def test_each_half_keeps_the_declarations_that_it_needs(write_file, seed):
    """Builds a system header of random declarations, some of which depend on earlier ones."""
    rng, header, known = random.Random(seed), "", []
    for i in range(120):
        declaration, use = rng.choice(FORMS)
        text, value = rng.choice(known) if known and rng.random() < 0.5 else ("1", 1)
        step = rng.randint(1, 3)
        declaration = declaration.format(n=f"n{i}", v=f"int({text}) + {step}")
        header += (
            rng.choice(["%s\n", 'extern "C++" { %s }\n', "inline namespace a { %s }\n"])
            % declaration
        )
        known.append((use.format(n=f"n{i}"), value + step))
    host, device = (
        "".join(f"static_assert({text} == {value});\n" for text, value in rng.sample(known, 25))
        for _ in range(2)
    )
    folder = write_file("system/made.h", header).parent
    text = f"#include <made.h>\n__global__ void k() {{ {device} }}\n"
    text += f"void f() {{ {host} k<<<1, 1>>>(); }}"
    assert why_nvcc(built(text, options=["-isystem", str(folder)])) is None


FILES = {
    "shared.cuh": """const int ONE = 1;
        template <int N> __global__ void put(int *x) { *x = N * ONE; }""",
    "a.cu": """#include "shared.cuh"
        __device__ int first = 1;
        static __global__ void same_name(int *x) { *x = 10 + first; }
        __global__ void elsewhere(int *x);
        void from_a(int *x) {
            same_name<<<1, 1>>>(x); put<5><<<1, 1>>>(x + 1); elsewhere<<<1, 1>>>(x + 2);
        }""",
    "b.cu": """#include "shared.cuh"
        __device__ int second = 2;
        __device__ int count() { static int calls; return ++calls; }
        static __global__ void same_name(int *x) { *x = 20 + second; }
        __global__ void elsewhere(int *x) { *x = count(); }
        template <class T> __global__ void late(T *x) { *x = 100 * second + count(); }
        void from_b(int *x) { same_name<<<1, 1>>>(x); put<5><<<1, 1>>>(x + 1); }""",
    "c.cpp": "int plain() { return 3; }",
}


@pytest.fixture
def files(write_file):
    return [write_file(name, text) for name, text in FILES.items()][1:]


@pytest.mark.gpu
@pytest.mark.parametrize("route", [HALVES, "nvcc"])
def test_several_files(files, route, monkeypatch):
    if route == "nvcc":
        monkeypatch.setenv("KERNBIND_COMPILER", "nvcc")
    m, x = kb.load(files, device="cuda"), np.zeros(5, np.int32)
    m.second[...] = 4
    m.from_a(x), m.from_b(x[3:])
    assert (route_of(m), x.tolist(), m.plain()) == (route, [11, 5, 1, 24, 5], 3)
    m.late[1, 1](x)
    assert x[0] == 402


@pytest.mark.parametrize(
    ("added", "reason"),
    [
        (
            "__device__ int count(); __global__ void f(int *x) { *x = count(); }",
            "Unresolved|without",
        ),
        ("extern __device__ int second; __global__ void f() { second++; }", "of another file"),
        ("static __device__ int second; __global__ void f() { second++; }", "several files have"),
    ],
    ids=["a function", "a variable", "two variables of one name"],
)
def test_device_code_that_must_be_linked_goes_to_nvcc(files, added, reason):
    files[0].write_text(f"{FILES['a.cu']}\n{added}")
    assert re.search(reason, why_nvcc(build(None, files, arch="sm_80")))


def test_editing_one_file_compiles_only_that_one(files, fake_compiler, tmp_path, monkeypatch):
    log, cache = tmp_path / "log" / "commands", tmp_path / "log" / "cache"
    log.parent.mkdir(mode=0o700)
    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(cache))
    fake_compiler(f'echo "$@" >> {log}; exec $REAL "$@"')

    def compiled():
        log.write_text("")
        before = set(cache.glob("*.kbc"))
        assert route_of(build(None, files, arch="sm_80")) == HALVES
        new_entries = len(set(cache.glob("*.kbc")) - before)
        return sorted(re.findall(r"-c kb_unit_(\d)", log.read_text())), new_entries

    assert compiled() == (["0", "1", "2"], 6)  # Three host halves, two device halves and the whole.
    files[1].write_text(FILES["b.cu"].replace("x + 1", "x + 2"))
    assert compiled() == (["1"], 2)
    files[1].write_text(FILES["b.cu"].replace("x + 1", "x + 2").replace("20 +", "30 +"))
    assert compiled() == ([], 2)


def test_for_the_cpu_too_only_the_edited_file_is_compiled(write_file, fake_compiler, tmp_path):
    log = write_file("log/commands", "")
    fake_compiler(f'echo "$@" >> {log}; exec $REAL "$@"')
    caller = write_file("caller.cu", "int number();\nint twice() { return 2 * number(); }")
    for number, compiled in (3, ["0", "1"]), (4, ["1"]):
        log.write_text("")
        files = [caller, write_file("number.cu", f"int number() {{ return {number}; }}")]
        assert kb.load(files, device="cpu").twice() == 2 * number
        assert sorted(re.findall(r"-c kb_unit_(\d)", log.read_text())) == compiled


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_slow_build_shows_its_progress_on_a_terminal(write_file, fake_compiler, is_terminal):
    fake_compiler('case "$*" in *"-c kb_unit_0"*) sleep 2.5;; esac; exec $REAL "$@"')
    path = write_file("slow\033.cu", f"{LAUNCHER}// {is_terminal}")
    ours, theirs = pty.openpty() if is_terminal else os.pipe()
    command = [*KERNBIND, "inspect", path, "--arch", "sm_80"]
    environment = {**os.environ, "TERM": "xterm"}
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, env=environment, check=True)
    os.write(theirs, b"end")
    shown = ""
    while not shown.endswith("end"):
        shown += os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    line = r"\r\x1b\[Kkernbind: slow\?\.cu: [a-z ]+, \d+ s"
    assert re.fullmatch(rf"({line})+\r\x1b\[Kend" if is_terminal else "end", shown)
    assert is_terminal == ("compiling host code" in shown)


WITHOUT_NVCC = """
import sys, kernbind as kb
from kernbind._loading.load import build
for text in sys.argv[1:]:
    try:
        print(build(text.encode(), arch="sm_80")._kb_symbols.native.about()["compiled_by"])
    except kb.CompileError as error:
        print(repr(str(error)))
"""


def test_a_machine_with_no_nvcc(tmp_path):
    tools, home = kb._core.tools(), tmp_path / "home"
    toolkit = Path(tools["nvcc"]).resolve().parents[1]
    headers = next(toolkit.glob("**/include/cuda_runtime.h")).resolve().parent
    shutil.copytree(headers, home / "include")
    (home / "lib").mkdir()
    nvrtcs = Path(tools["nvrtc"]).parent.glob("libnvrtc*.so.*")
    for library in *headers.parent.glob("lib*/libcudart*"), *nvrtcs:
        if ".alt." not in library.name:
            shutil.copy(library, home / "lib")
    texts = LAUNCHER, LAUNCHER + "__managed__ int x;", LAUNCHER + MISTAKES["in host code"]
    command = sys.executable, "-c", WITHOUT_NVCC, *texts
    printed = run_without_toolkit(
        *command,
        CUDA_HOME=home,
        LD_LIBRARY_PATH=home / "lib",
        KERNBIND_CACHE_DIR=tmp_path / "cache",
    )
    plain, managed, mistaken = printed.splitlines()
    assert plain == HALVES
    assert (
        "nvcc is needed for a __managed__ variable, at <source>:3, and nvcc was not found"
        in managed
    )
    assert re.search("install it with `(pip|conda) install ", managed)
    assert re.findall(r"<source>:(\d+):\d+: error", mistaken) == ["3"]


@pytest.mark.gpu
def test_matmul_compiles_only_the_kernels_that_it_uses(run_python, tmp_path):
    script = """
        import glob, os, numpy as np, kernbind as kb
        from kernbind._builtin.definitions import _module
        for n in 8, 8, 700:
            a = np.ones((n, n), "f")
            assert (kb.ops.matmul(a, a) == n).all()
            print(len(glob.glob(os.environ["KERNBIND_CACHE_DIR"] + "/*.kbc")))
        print(_module("matmul", "auto")._kb_symbols.native.about()["compiled_by"])
    """
    *counts, route = run_python(script, KERNBIND_CACHE_DIR=str(tmp_path / "cache")).splitlines()
    small, again, large = map(int, counts)
    assert route == HALVES
    assert small == again == 2  # The host code and one kernel.
    assert small < large <= small + 4  # split, tensor, repair and sum_slices.
