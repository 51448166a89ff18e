"""`kernbind.cpp_extension.load` and `load_inline`."""

import importlib
import pickle
import sys

import pytest
import torch

import kernbind as kb
from kernbind import cpp_extension
from kernbind._drop_in import fall_back, flags
from kernbind._loading.load import build
from kernbind.cpp_extension import load, load_inline
from support.paths import TESTS


@pytest.fixture(scope="module")
def m(device):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNBIND_DEVICE", device)
        source = TESTS / "extensions/sources/drop_in.cu"
        return load("drop_in", [source], extra_cuda_cflags=["-O3 -DSTEP=2 -arch=sm_35"])


@pytest.fixture
def x(device):
    return torch.zeros(3, device=device)


@pytest.fixture
def expected(device):
    """The source's CPU path subtracts STEP, and its kernel adds it."""
    return 2 if device == "cuda" else -2


@pytest.fixture(autouse=True)
def pytorchs_builder(monkeypatch):
    """Records the calls of PyTorch's builder in its place, since it takes half a minute."""
    calls = []
    for name in "load", "load_inline":
        monkeypatch.setitem(fall_back.REPLACED, name, lambda *a, **k: calls.append((a, k)) or "it")
    return calls


def test_the_module(m, x, expected):
    assert importlib.import_module("drop_in") is m
    assert sys.modules["drop_in.inner"] is m.inner
    assert [x for x in dir(m) if x[0] != "_"] == ["STEP", "inner", "step", "step_cuda"]
    assert (m.STEP, type(m.step)) == (2, kb._core.Function)
    assert m.step(x).tolist() == pickle.loads(pickle.dumps(m.step))(x).tolist() == [expected] * 3
    with pytest.raises(RuntimeError, match="x must be a CUDA tensor"):
        m.step_cuda(x.cpu())


CXX_ONLY = """
    #include <cuda_runtime_api.h>
    #ifdef __CUDACC__
    #error PyTorch gives a C++ file to the host compiler
    #endif
    __device__ inline float min(float a, float b) { return a < b ? a : b; }
    float least(float a, float b) { return min(a, b); }
"""


def test_a_cxx_file_is_not_cuda(device, monkeypatch):
    monkeypatch.setenv("KERNBIND_DEVICE", device)
    assert (
        load_inline("cxx", CXX_ONLY, "__global__ void k() {}", functions=["least"]).least(2, 1) == 1
    )


@pytest.mark.needs("nvcc")
def test_nvcc_does_not_see_a_cxx_file(write_file):
    files = write_file("a.cpp", CXX_ONLY), write_file("k.cu", "__global__ void k() {}")
    assert {"least", "k"} <= {
        *build(None, files, arch="sm_90", **flags.Flags("x", True).keywords())
    }


def test_operators(m, x, expected):
    ops = torch.ops.drop_in
    assert [ops.step(x)[0], ops.step(x, 3.0, beyond=0)[0]] == [expected, 3 * expected]
    assert str(ops.measure.default._schema) == (
        "drop_in::measure(Tensor _0, Tensor? _1, int[] _2) -> (int, bool)"
    )
    assert ops.measure(x, None, [0]) == (3, False)
    ops.clear(ones := torch.ones(2))
    assert ones.tolist() == [0, 0]


def test_operators_work_with_pytorchs_tools(m, x, expected):
    step = torch.ops.drop_in.step.default
    with torch.library._scoped_library("drop_in", "FRAGMENT") as lib:
        torch.library.register_fake(step, lambda x, *a, **k: torch.empty_like(x), lib=lib)
        torch.library.register_autograd(step, lambda ctx, grad: (step(grad, 0.0), None), lib=lib)
        torch.library.opcheck(step, (x.requires_grad_(), 2.0))
        y = torch.compile(lambda x: 5 * step(x), backend="aot_eager", fullgraph=True)(x)
        y.sum().backward()
    assert (y.tolist(), x.grad.tolist()) == ([5 * expected] * 3, [5] * 3)


def test_loading_again_replaces_operators():
    def build(text):
        source = (
            f"int64_t get(int64_t x) {{ return x + NUMBER; }} TORCH_LIBRARY(again, m) {{ {text}; }}"
        )
        flags = [f"-DNUMBER={len(text)}"]
        assert load_inline("again", source, extra_cflags=flags, is_python_module=False) is None
        return len(text)

    first = build('m.def("get", get)')
    held = torch.ops.again.get.default
    assert held(0) == first
    second = build('m.def("get", &get)')
    assert held(0) == torch.ops.again.get(0) == second
    third = build('m.def("get(int x=100) -> int", get)')
    assert torch.ops.again.get() == 100 + third


def test_load_inline(tmp_path):
    source = "std::string name() { return TEXT; } int twice(int x) { return 2 * x; }"
    docs = {"name": 'A "quoted"\nline.', "twice": ""}
    given = {"functions": docs, "extra_cflags": ['-DTEXT=\\"a\\"'], "build_directory": tmp_path}
    m = load_inline("json", [source], **given)
    assert (m.name(), m.twice(4)) == ("a", 8)
    assert docs["name"] in m.name.__doc__
    assert source in (tmp_path / "main.cpp").read_text()
    assert importlib.import_module("json").dumps(1) == "1"  # A real module keeps its name.


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ("return at::linalg_inv(x);", "linalg_inv"),
        ("return at::not_in_the_stand_in(x);", "not_in_the_stand_in"),
        ("C10_UNHEARD_OF int y; return x;", "C10_UNHEARD_OF"),
    ],
)
def test_what_is_lacking_goes_to_pytorch(pytorchs_builder, capsys, body, named):
    source = [f"at::Tensor f(at::Tensor x) {{\n{body}\n}}"]
    assert load_inline("lacking", source, functions="f", verbose=True) == "it"
    assert pytorchs_builder == [(("lacking", source), {"functions": "f", "verbose": True})]
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("kernbind: PyTorch's builder takes over 'lacking': ")
    assert named in line


def test_matrix_products_on_a_gpu_go_to_pytorch(device, monkeypatch, capsys):
    monkeypatch.setenv("KERNBIND_DEVICE", device)
    source = "at::Tensor f(at::Tensor x) { return x.mm(x); }"
    module = load_inline("product", source, functions="f", with_cuda=True)
    assert (module == "it") == ("lacks a fast at::matmul" in capsys.readouterr().err)
    assert (module == "it") == (device == "cuda")


@pytest.mark.parametrize("body", ["return 1", "return typo + 1;"])
def test_a_plain_mistake_is_reported_at_once(pytorchs_builder, body):
    with pytest.raises(RuntimeError, match=r"(?s)Error building extension 'wrong'.*main.cpp:2"):
        load_inline("wrong", f"int f() {{ {body} }}", functions="f")
    with pytest.raises(RuntimeError, match="absent.cpp"):
        load("wrong", "absent.cpp")
    assert pytorchs_builder == []


def test_both_errors_are_shown(monkeypatch):
    monkeypatch.setitem(fall_back.REPLACED, "load", lambda *args, **named: 1 / 0)
    with pytest.raises(RuntimeError, match=r"(?s)SYCL.*failed too: division by zero"):
        load("other", ["a.sycl"])


def test_pytorchs_builder_can_be_forced(pytorchs_builder, monkeypatch, capsys):
    monkeypatch.setenv("KERNBIND_TORCH_BUILDER", "1")
    assert (load("forced", ["absent.cpp"]), capsys.readouterr().err) == ("it", "")


def test_other_names_are_pytorchs():
    assert cpp_extension.include_paths is torch.utils.cpp_extension.include_paths
    assert not hasattr(cpp_extension, "no_such_name")


def test_flags(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "libmine.so").touch()
    given = flags.Flags("package._C", with_cuda=True)
    given.add(f"-I{folder}" for folder in cpp_extension.include_paths())
    given.add(["-O3", "-g", "-Wall", "-std=c++14", "-fopenmp", "-ffast-math", "-DA=x=1 2", "-I."])
    for_nvcc = (
        "-gencode arch=compute_35,code=sm_35 -arch=sm_35 --threads 4 -Xfatbin -compress-all -D B "
        "-U__CUDA_NO_HALF_OPERATORS__ -UC -Xptxas -O3 -lineinfo -Xcompiler -O2,-mavx2,-fPIC "
        "--use_fast_math -diag-suppress 177 -Werror all-warnings --std=c++20 -lcublas"
    )
    given.add(for_nvcc.split(), for_nvcc=True)
    given.add(["-L", ".", "-lmine", "-ltorch", "-lc10_cuda", "-s", "-Wl,-rpath,/lib", "extra.a"])
    found = given.keywords()
    assert found["include_dirs"] == [str(tmp_path)]
    assert found["libraries"] == ["cublas", f"{tmp_path}/libmine.so", f"{tmp_path}/extra.a"]
    assert " ".join(found["options"]) == (
        "--expt-relaxed-constexpr -Xcompiler=-fopenmp -UC -Xptxas=-O3 -lineinfo -Xcompiler=-mavx2 "
        "--use_fast_math -diag-suppress 177 -std=c++20"
    )
    defines = found["defines"]
    assert (defines["A"], defines["B"], defines["TORCH_EXTENSION_NAME"]) == ("x=1 2", None, "_C")
    assert [f"__CUDA_NO_{x}_OPERATORS__" in defines for x in ("HALF", "HALF2")] == [False, True]
    with pytest.raises(kb.Error, match=r"A has one value for C\+\+ and another for CUDA"):
        given.add(["-DA=2"], for_nvcc=True)
