"""kb.load: encodings, odd paths, includes, options and several files, and the errors of each."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.calls import filled_by, result
from support.commands import run
from support.projects import make_library, write

KERNEL = "__global__ void put(int *out) { *out = VALUE; }\n"

TEXT = """#define VALUE 7
// Stores a value. {}
__global__ void put(int *out) {{
    *out = VALUE * 100 + __LINE__;
}}
"""
SAVED = {
    "bom and crlf": TEXT.format("é").replace("\n", "\r\n").encode("utf-8-sig"),
    "cr": TEXT.format("").replace("\n", "\r").encode(),
    "utf-16": TEXT.format("𝛼").encode("utf-16"),  # noqa: RUF001
    "utf-32": ("\ufeff" + TEXT.format("é")).encode("utf-32-be"),
    "utf-16 with no mark": TEXT.format("").encode("utf-16-be"),
    "no-break spaces": TEXT.format("").replace(" ", "\xa0").encode(),
    "latin-1": TEXT.format("café").replace(" ", "\xa0").encode("latin-1"),
    "gbk ending in a backslash": TEXT.format("乗").encode("gbk"),
}


@pytest.mark.parametrize("saved", SAVED.values(), ids=SAVED)
def test_encodings_in_a_header(device, tmp_path, saved, write_file):
    (tmp_path / "saved.cuh").write_bytes(saved)
    m = kb.load(write_file("main.cu", '#include "saved.cuh"'), device=device)
    assert result(m.put) == 704
    assert "Stores a value." in m.put.__doc__


def test_backslashes_at_the_ends_of_lines(device, tmp_path):
    for name, saved in {
        "gbk.h": "// 乗 \n#define ONE 1\n".encode("gbk"),
        "latin.h": "#define TWO\xa0\\\n2\n".encode("latin-1"),
        "pasted.h": "#define UNUSED \\\xa0\n{\n// Not code: \\ \n{\n".encode(),
    }.items():
        (tmp_path / name).write_bytes(saved + b"#ifndef ONE\n#define ONE 0\n#endif\n")
    with (tmp_path / "pasted.h").open("a") as last:
        last.write("static __device__ int three = 3;\n")
    (tmp_path / "main.cu").write_text(
        '#include "gbk.h"\n#include "latin.h"\n#include "pasted.h"\n' + KERNEL
    )
    m = kb.load(tmp_path / "main.cu", defines={"VALUE": "10 * ONE + TWO"}, device=device)
    assert (result(m.put), m.three[...]) == (12, 3)


def test_odd_paths_defines_and_include_dirs(device, tmp_path):
    folder = tmp_path / "dé jà $(vu) 'a\" `b`"
    (folder / "inc").mkdir(parents=True)
    (folder / "inc/config.h").write_text("#pragma once\nconstexpr int BASE = 10;\n")
    (folder / "inc/computed.h").write_text("constexpr int MORE = 100;\n")
    (folder / "a b.cu").write_text(
        '#include <config.h>\n#include "inc\\config.h"\n#include HEADER\n'
        + KERNEL
        + "const char *file() { return __FILE__; }\nconst char *text() { return TEXT; }"
    )
    defines = {
        "VALUE": "BASE + MORE + ON + EXTRA",
        "ON": True,
        "HEADER": "<computed.h>",
        "TEXT": '"$a, `b`"',
    }
    options = ["-DEXTRA=1000", "--use_fast_math", "-Xcompiler", "-Wall", "-std=c++20"]
    settings = {"defines": defines, "include_dirs": [folder / "inc"], "options": options}
    m = kb.load(folder / "a b.cu", device=device, **settings)
    assert (result(m.put), m.file(), m.text()) == (1111, str(folder / "a b.cu"), "$a, `b`")


def test_a_macros_include_looks_only_where_a_compiler_would(device, tmp_path, write_file):
    for name, text in {
        "main.cu": '#include "a/one.h"\n#include "b/two.h"\n#include <wctype.h>\n' + KERNEL,
        "a/one.h": "",
        "a/wctype.h": "#error this is not the system's",
        "a/config.h": "#define VALUE 1",
        "b/two.h": '#define NAME "config.h"\n#include NAME',
        "b/config.h": "#define VALUE 2",
    }.items():
        write_file(name, text + "\n")
    assert result(kb.load(tmp_path / "main.cu", device=device).put) == 2
    (tmp_path / "b/config.h").write_text("\n#error wrong\n")
    with pytest.raises(kb.CompileError, match=f"\n{tmp_path}/b/config.h[:(]2"):
        kb.load(tmp_path / "main.cu", device=device)


@pytest.mark.parametrize("name", ["a\n#error\n.cu", "-o a\\.cu", "@a;$(touch made)%n.cu"])
def test_a_name_or_a_define_is_only_text(device, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(KERNEL + "const char *file() { return __FILE__; }")
    m = kb.load(name, defines={"A": '"/*" // \\ a remark', "VALUE": 3}, device=device)
    assert (result(m.put), m.file()) == (3, str(tmp_path / name))
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_a_path_that_is_no_plain_literal(device, tmp_path):
    folder = tmp_path / os.fsdecode(b"a\r\xe9??")  # With the slash, a trigraph.
    folder.mkdir()
    (tmp_path / "plain.h").write_text("const char *header() { return __FILE__; }")
    (folder / "main.cu").write_text(
        '#include "../plain.h"\nconst char *file() { return __FILE__; }\n' + KERNEL
    )
    options = ["-Xcompiler=-trigraphs"]
    m = kb.load(folder / "main.cu", defines={"VALUE": "__LINE__"}, options=options, device=device)
    assert result(m.put) == 3
    assert (m.file(), m.header()) == (str(folder / "main.cu"), str(tmp_path / "plain.h"))


def test_source_from_windows(device):
    source = """
        #include <windows.h>
        #include <stdio.h>
        #include "device_launch_parameters.h"
        #define API extern "C" __declspec(dllexport)
        __global__ void store(int *out) { *out = 3; }
        API BOOL __stdcall run(int *out) { store << <1, 1 >> > (out); return TRUE; }
    """
    m = kb.load_source(source, device=device)
    out = [0]
    assert (m.run(out), out) == (1, [3])


@pytest.mark.needs("nvcc")
def test_nvrtc_takes_the_branches_that_limits_choose(only_nvrtc):
    source = b"""
        #include <float.h>
        #include <limits.h>
        #include <stdint.h>
        #if UINTPTR_MAX == UINT64_MAX && ULONG_MAX > UINT_MAX && UINT8_MAX && FLT_MANT_DIG == 24
        __global__ void right() {}
        #else
        __global__ void wrong() {}
        #endif
    """
    assert list(build(source, arch="sm_90")) == ["right"]


def test_several_files(device, tmp_path):
    (tmp_path / "shared.h").write_text("__device__ int lane(int);\nvoid run(int *out, int n = 3);")
    (tmp_path / "a.cu").write_text(
        '#include "shared.h"\n__device__ int lane(int by) { return by * threadIdx.x; }'
    )
    (tmp_path / "b.cu").write_text(
        '#include "shared.h"\n'
        "template <class T> __global__ void lanes(T *out) { out[threadIdx.x] = lane(2); }\n"
        "void run(int *out, int n) { lanes<<<1, n>>>(out); }"
    )
    m = kb.load([tmp_path / "a.cu", tmp_path / "b.cu"], device=device)
    ints, doubles = [0] * 3, np.zeros(2)
    m.run(ints)
    m.lanes[1, 2](doubles)
    assert (ints, doubles.tolist()) == ([0, 2, 4], [0, 2])


def test_libraries(device, tmp_path):
    make_library(tmp_path / "libseven.so", "int seven(void) { return 7; }", soname=False)
    source = 'extern "C" int seven();\nint call() { return seven(); }'
    linking = {"libraries": ["seven", "cudart"], "options": [f"-L{tmp_path}"]}
    m = kb.load_source(source, device=device, **linking)
    assert m.call() == 7


def test_static_constructors_can_use_the_runtime(device):
    source = """
        struct Buffer { int *data; Buffer() { cudaMalloc(&data, 4); } };
        static Buffer buffer;
        __global__ void store(int *out) { *out = 5; }
        int run() {
            int value;
            store<<<1, 1>>>(buffer.data);
            cudaMemcpy(&value, buffer.data, 4, cudaMemcpyDeviceToHost);
            return value;
        }
    """
    assert kb.load_source(source, device=device).run() == 5


def test_compile_error_points_at_the_users_line(device, tmp_path):
    (tmp_path / "bad.cuh").write_text("\n\n" + KERNEL)
    (tmp_path / "main.cu").write_text('#include "bad.cuh"\n')
    with pytest.raises(kb.CompileError, match=f"{tmp_path}/bad.cuh[:(]3.*VALUE") as raised:
        kb.load(tmp_path / "main.cu", device=device)
    assert "kb_" not in str(raised.value)


def test_no_function(device):
    with pytest.raises(kb.CompileError, match="no function was found.*`#ifdef USE_GPU` around put"):
        kb.load_source(f"#ifdef USE_GPU\n{KERNEL}#endif\n", device=device)
    with pytest.raises(kb.CompileError, match="no function was found.*__global__"):
        kb.load_source("__device__ int one() { return 1; }", device=device)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda _: kb.load("absent.cu"), FileNotFoundError, "cannot read absent.cu"),
        (lambda folder: kb.load(folder), OSError, "not a regular file"),
        (lambda _: kb.load([]), ValueError, "no file to load"),
        (lambda _: kb.load(KERNEL), ValueError, "use load_source"),
        (lambda _: kb.load_source("add.cu"), ValueError, "use load"),
        (lambda _: kb.load(7), TypeError, "needs strings or paths"),
        (lambda _: kb.load_source(b"\x7fELF\x02\x01\x01\0"), kb.CompileError, "binary file"),
        (lambda _: kb.load_source(KERNEL.encode("utf-32-le")), kb.CompileError, "no byte-order"),
        (lambda _: kb.load_source(b"\xff\xfe;\0\n"), kb.CompileError, "valid UTF-16LE at byte 4"),
        (lambda _: kb.load_source(b" " * (64 * 2**20 + 1)), ValueError, "limit of 64 MiB"),
        (lambda _: kb.load_source("", defines={"A": "1\nint x;"}), ValueError, "on one line"),
        (lambda _: kb.load_source("", defines={"A": "/*", "B": "*/"}), ValueError, "on one line"),
        (lambda _: kb.load_source("", defines={"A": "1 \\ "}), ValueError, "on one line"),
        (lambda _: kb.load_source("", defines={"A": 'R"('}), ValueError, "on one line"),
        (lambda _: kb.load_source("", defines={"A B": 1}), ValueError, "a macro's name"),
        (lambda _: kb.load_source("", defines={"A": [1]}), TypeError, "a number or a string"),
        (lambda _: kb.load_source("", defines=["A"]), TypeError, "needs a dict"),
        (lambda _: kb.load_source("", device="gpu"), ValueError, "device is 'gpu'"),
        (lambda _: kb.load_source("", check=True, device="cuda"), ValueError, "run on the CPU"),
    ],
)
def test_wrong_load(tmp_path, call, error, message):
    with pytest.raises(error, match=message) as raised:
        call(tmp_path)
    assert isinstance(raised.value, kb.Error)


def test_missing_compiler(monkeypatch):
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(kb.CompileError, match="no C\\+\\+ compiler was found .*no-such-compiler"):
        kb.load_source(KERNEL, device="cpu")


def test_compiler_output_in_any_encoding(fake_compiler):
    fake_compiler("printf 'Fehler: ung\\374ltig'\nexit 1")
    with pytest.raises(kb.CompileError, match="Fehler: ung.ltig"):
        kb.load_source(KERNEL, device="cpu")


@pytest.mark.needs("clang++")
def test_clang(monkeypatch):
    monkeypatch.setenv("CXX", "clang++")
    source = """
        struct Pair { float a; int b; };
        template <class T> __global__ void last(T *out, Pair p) {
            extern __shared__ int values[];
            values[threadIdx.x] = threadIdx.x + p.b;
            __syncthreads();
            *out = values[3];
        }
        static int plain(int unused, int x) { return x + 1; }
        int caller() { return plain(0, 1); }
    """
    m, out = kb.load_source(source, device="cpu"), np.zeros(1, np.int16)
    m.last[1, 4, 16](out, m.Pair(b=10))
    assert (out[0], m.plain(0, 5)) == (13, 6)


def test_headers_of_an_installed_pytorch_are_found(device):
    source = """
        #include <c10/core/Device.h>
        #include <c10/util/Flags.h>  // The stand-in lacks this one.
        #include <c10/util/complex.h>
        static_assert(sizeof(c10::C10FlagParser) > 0);
        #ifndef __CUDACC__
        #error the source itself must still see CUDA's macros
        #endif
        __global__ void real_part(float *out) { *out = c10::complex<float>(3, 4).real(); }
        void launch(float *out) { real_part<<<1, 1>>>(out); }
        int index_of(const char *name) { return c10::Device(name).index(); }
    """
    m = kb.load_source(source, device=device)
    assert filled_by(m.launch, kb.ref()).value == 3
    with pytest.raises(kb.Error, match="cannot be called: it needs the symbol .*c10"):
        m.index_of("cuda:1")


REGISTRATIONS = {
    "torch": """
        #include <torch/library.h>
        TORCH_LIBRARY(extension, m) { m.def("put() -> int"); }
        TORCH_LIBRARY_FRAGMENT(extension, m) { m.def("other() -> int"); }
        TORCH_LIBRARY_IMPL(extension, CUDA, m) { m.impl("put", [] { return int64_t(1); }); }
    """,
    "torch.stable": """
        #include <torch/csrc/stable/library.h>
        STABLE_TORCH_LIBRARY(extension, m) { m.def("put() -> int"); }
        STABLE_TORCH_LIBRARY_FRAGMENT(extension, m) { m.def("other() -> int"); }
        STABLE_TORCH_LIBRARY_IMPL(extension, CUDA, m) { m.impl("put", nullptr); }
    """,
    "tensorflow": """
        #include "tensorflow/core/framework/op.h"
        REGISTER_OP("Put").Output("out: int32");
    """,
}


@pytest.mark.parametrize("framework", REGISTRATIONS)
def test_an_extension_that_registers_ops_loads(device, require, framework):
    package = require(framework.partition(".")[0])
    stable = Path(package.__file__).parent / "include/torch/csrc/stable/library.h"
    if framework == "torch.stable" and not stable.exists():
        pytest.skip("this PyTorch has no stable ABI")
    m = kb.load_source(REGISTRATIONS[framework] + KERNEL.replace("VALUE", "4"), device=device)
    assert result(m.put) == 4


@pytest.mark.needs("nvcc")
def test_headers_of_nvidias_other_libraries_are_read_for_the_cpu():
    plan = run("nvcc", "--dryrun", "-c", "a.cu")
    folder = Path(re.search('INCLUDES="-I(.*?)"', plan)[1])
    names = [name for name in ("cusparse.h", "cusolverDn.h") if (folder / name).exists()]
    if not names:
        pytest.skip("the toolkit has neither cuSPARSE nor cuSOLVER")
    source = "".join(f"#include <{name}>\n" for name in names) + KERNEL
    m = kb.load_source(source, defines={"VALUE": 4}, include_dirs=[folder], device="cpu")
    assert result(m.put) == 4


@pytest.mark.needs("nvcc")
def test_another_toolkit_on_the_include_path_does_not_lend_its_runtime(tmp_path, monkeypatch):
    write(tmp_path, {"include/cuda_runtime.h": "#error", "lib/libcudart_static.a": "damaged"})
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", str(tmp_path / "include"))
    source = b"#include <cuda_runtime.h>\nint f() { return cudaGetLastError(); }"
    assert "f" in build(source, arch="sm_90")
