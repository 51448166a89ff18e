"""When a source gets the stand-in for PyTorch's headers, and when it gets real ones."""

import numpy as np
import pytest

import kernbind as kb
from support.paths import ROOT
from support.projects import write

X = np.float32([1, 2])


def test_standard_headers_come_as_the_real_ones_bring_them():
    m = kb.load_source(
        """
        #include <ATen/ATen.h>
        #define IN_STD(name) std::name
        std::string names(at::Tensor x) {
            IN_STD(map)<int, int> hidden_by_a_macro = {{1, 2}};
            std::ostringstream out;
            out << x.sizes() << hidden_by_a_macro[1];
            return out.str();
        }
        """,
        device="cpu",
    )
    assert m.names(X) == "[2]2"


def test_a_file_that_relies_on_an_older_gcc_for_cstdint(write_file):
    files = [
        write_file("other.cpp", "int size() { return sizeof(std::uintptr_t) + sizeof(uint8_t); }"),
        write_file(
            "main.cpp", "#include <ATen/ATen.h>\nint size();\nint f(at::Tensor) { return size(); }"
        ),
    ]
    assert kb.load(files, device="cpu").f(X) == 9


def test_the_c_librarys_names_need_no_std(write_file):
    source = "#include <ATen/ATen.h>\ndouble f(at::Tensor) { return abs(-.5) + cos(0) + !FLT_MAX; }"
    assert kb.load(write_file("plain.cpp", source), device="cpu").f(X) == 1.5


def test_what_the_stand_in_cannot_compile_gets_the_installed_headers():
    m = kb.load_source(
        """
        #include <c10/util/Flags.h>
        namespace at { struct Tensor { Tensor(const Tensor &); }; }
        __global__ void put(int *x) { *x = 7; }
        void takes(at::Tensor) {}
        """,
        device="cpu",
    )
    x = [0]
    m.put[1, 1](x)
    assert x == [7]
    with pytest.raises(kb.Error, match="stand-in does not compile the source: .*\\(3\\): error"):
        m.takes(X)


def test_a_mistake_is_reported_against_the_stand_in(fake_compiler, tmp_path):
    fake_compiler(f'echo "$@" >> {tmp_path}/commands; exec $REAL "$@"')
    with pytest.raises(kb.CompileError, match=r"(:2:|\(2\)).*expected"):
        kb.load_source("#include <c10/util/Half.h>\nint f() { return 1 }", device="cpu")
    commands = (tmp_path / "commands").read_text()
    assert ("kb_guest/pytorch" in commands, "kb_guest/frameworks" in commands) == (True, False)


@pytest.mark.parametrize("files", [{}, {"ATen/ATen.h": ""}], ids=["alone", "a whole PyTorch"])
def test_headers_in_include_dirs_win(device, tmp_path, files):
    folder = write(tmp_path, {"c10/util/Half.h": "#define WHOSE 42\n", **files})
    source = "#include <c10/util/Half.h>\nint whose() { return WHOSE; }"
    assert kb.load_source(source, include_dirs=[folder], device=device).whose() == 42


def test_the_installed_pytorchs_folder_does_not_replace_the_stand_in(torch):
    source = "#include <ATen/ATen.h>\nint64_t count(at::Tensor x) { return x.numel(); }"
    folder = f"{torch.__path__[0]}/include"
    assert kb.load_source(source, include_dirs=[folder], device="cpu").count(X) == 2


def test_a_source_with_no_cuda_gets_cpu_tensors(device, write_file):
    source = """
        #include <ATen/ATen.h>
        float first(at::Tensor x) { TORCH_CHECK(x.is_cpu()); return x.accessor<float, 1>()[0]; }
    """
    assert kb.load(write_file("plain.cpp", source), device=device).first(X) == 1


@pytest.mark.parametrize(
    "headers",
    [
        ["torch/extension.h", "ATen/cuda/CUDAContext.h", "ATen/cuda/Atomic.cuh"],
        ["tensorflow/core/framework/op_kernel.h", "tensorflow/core/util/gpu_kernel_helper.h"],
    ],
    ids=["torch", "tensorflow"],
)
def test_a_stand_in_compiles_beside_every_header_of_the_cpu_back_end(headers):
    names = [path.name for path in sorted((ROOT / "src/guest/libraries").glob("cu*"))]
    names += ["cuda_fp16.h", "cuda_bf16.h", "cuda_profiler_api.h"]
    source = "".join(f"#include <{name}>\n" for name in headers + names)
    source += "int has_cuda() { return KB_HAS_CUDA; }"  # Only the stand-ins define this macro.
    assert kb.load_source(source, device="cpu").has_cuda() == 1
