"""The CPU runs code that NVIDIA's compilers built: its routes, its runtime and its bounds."""

import functools
import re

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import write_bundle
from support.calls import filled_by, int_zeros, pickled_copy, result
from support.loading import HALVES, route_of, source_path

STORE = "__global__ void store(int *y, int index) { y[index] = 1; }"


@functools.cache
def bounds(check=False):
    return kb.load(source_path("bounds.cu"), device="cpu", check=check)


def on_cpu(source, **options):
    return kb.load_source(source, device="cpu", **options)


def at(comment):
    lines = source_path("bounds.cu").read_text().splitlines()
    (number,) = (i for i, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))
    return f"{source_path('bounds.cu')}:{number}"


def raises(*parts):
    return pytest.raises(kb.Error, match=".*".join(map(re.escape, parts)))


def test_kernels_need_no_cxx_compiler(only_nvrtc):
    m = on_cpu("#include <curand_kernel.h>\n" + STORE)
    assert (route_of(m), result(m.store, 0)) == ("NVRTC", 1)


def test_each_source_takes_the_fastest_route(write_file):
    assert route_of(bounds()) == HALVES
    m = kb.load(write_file("plain.cpp", "int twice(int x) { return 2 * x; }"), device="cpu")
    assert (route_of(m), m.twice(4)) == ("C++", 8)


def test_cxx_files_can_call_the_runtime(write_file):
    text = "#include <cuda_runtime.h>\nint count() { int n; cudaGetDeviceCount(&n); return n; }"
    assert kb.load(write_file("plain.cpp", text), device="cpu").count() == 1


def test_options_for_a_gpu_are_dropped():
    options = ["-gencode", "arch=compute_60,code=sm_60", "-Xptxas", "-O3", "-rdc=true"]
    m = on_cpu("__global__ void arch(int *y) { *y = __CUDA_ARCH__; }", options=options)
    assert (route_of(m), result(m.arch)) == ("NVRTC", 800)


def test_a_source_that_needs_hopper_is_built_for_it():
    m = on_cpu("__global__ void __cluster_dims__(1) arch(int *y) { *y = __CUDA_ARCH__; }")
    assert (route_of(m), result(m.arch)) == ("NVRTC", 900)


def test_host_code_has_no_architecture():
    m = on_cpu("int arch() {\n#ifdef __CUDA_ARCH__\nreturn 1;\n#endif\nreturn 0; }")
    assert m.arch() == 0


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("int f() { return 1; }\n__global__ void k(int *y) { *y = f(); }", "__host__ function"),
        ("__constant__ int t[20000];\n__global__ void k(int *y) { *y = t[*y]; }", "constant data"),
        (
            "__global__ void k(int *y) { __shared__ int t[16384]; t[*y] = 1; *y = t[y[1]]; }",
            "65536 bytes of static shared memory",
        ),
        ("__global__ void __launch_bounds__(4) k(int *y) {}", "allows at most 4"),
    ],
    ids=["host function", "constant memory", "shared memory", "launch bounds"],
)
@pytest.mark.needs("nvcc")
def test_what_a_gpu_refuses_is_refused(source, message):
    with pytest.raises((kb.Error, ValueError), match=message):
        on_cpu(source).k[1, 8](int_zeros(2))


def test_an_overrun_raises_with_no_checks():
    whole = int_zeros(8)
    with raises(f"overrun at {at('stores')}", "offset 16 of argument 'y', which has 16"):
        bounds().store[1, 1](whole[:4], 4)
    assert not whole.any()


def test_a_view_may_use_its_storage_unless_it_is_checked():
    whole = kb.zeros(8, np.int32, device="cpu")
    bounds().store[1, 1](whole[:4], 7)
    assert np.asarray(whole)[7] == 1
    with raises("overrun", "which has 32"):
        bounds().store[1, 1](whole[:4], 8)
    with raises("overrun", "which has 16"):
        bounds(check=True).store[1, 1](whole[:4], 7)


def test_a_graph_keeps_its_bounds():
    y = kb.zeros(4, np.int32, device="cpu")
    with kb.Graph(device="cpu") as graph:
        bounds().store[1, 1](y, 4)
    with raises("overrun", "argument 'y', which has 16"):
        graph.launch()


def test_a_late_instance_keeps_to_the_modules_variable():
    m = bounds()
    m.store_in_table[1, 1](np.int16(3))
    assert m.table[3] == 5
    with raises("overrun", "offset 16 of the variable 'table'"):
        m.store_in_table[1, 1](np.int16(4))


def test_a_tensor_that_an_extension_allocates_has_bounds():
    source = f"""
        #include <torch/extension.h>
        {STORE}
        torch::Tensor stored(torch::Tensor x, int index) {{
            auto y = torch::zeros_like(x);
            store<<<1, 1>>>(y.data_ptr<int>(), index);
            return y;
        }}
    """
    m = on_cpu(source)
    assert m.stored(int_zeros(2), 1).tolist() == [0, 1]
    with raises("overrun", "offset 8 of an allocation, which has 8"):
        m.stored(int_zeros(2), 2)


def test_copies_by_host_code_have_bounds():
    m, whole = bounds(), np.ones(8, np.int32)
    with raises(f"overrun at {at('copies')}: host code writes 20 bytes", "'y', which has 16"):
        m.copy_in(whole[:4], 5)
    assert whole.all()
    m.clear_rows(2)
    with raises(f"overrun at {at('clears')}", "80 bytes at offset 0 of an allocation"):
        m.clear_rows(3)
    m.clear_table(4)
    with raises("20 bytes at offset 0 of the variable 'table', which has 16"):
        m.clear_table(5)


def test_a_matrix_product_has_bounds():
    x, whole = np.ones(9, np.float32), np.zeros(9, np.float32)
    with raises("host code writes 36 bytes", "'y', which has 32"):
        bounds().square(whole[:8], x, 3)
    assert not whole.any()
    square = bounds(check=True).square.op("x[n, n] -> y[n, n]")
    assert not square(np.zeros((3, 3), np.float32)).any()


def test_the_driver_is_never_reached(torch):
    assert bounds().maybe_use_driver(False) == 7
    with raises(f"cannot run this: {at('uses the driver')}: the driver API (cuInit)"):
        bounds().maybe_use_driver(True)


def test_a_launcher_that_lacks_its_return_is_named():
    y = int_zeros(1)
    with raises("lacks_return(): ", "no return statement"):
        bounds().lacks_return(y)
    assert y[0] == 1


@pytest.mark.parametrize("from_copy", [False, True])
def test_fresh_memory_is_unwritten(from_copy):
    m = bounds(check=True)
    assert [filled_by(m.read_fresh, [9], i, from_copy) for i in (0, 1)] == [[0], [1]]
    with pytest.raises(kb.CheckError, match=f"unwritten .*{re.escape(at('loads'))}"):
        m.read_fresh(kb.ref(), 2, from_copy)


def test_fresh_memory_is_zeros_with_no_checks():
    for _ in range(3):  # The later rounds reuse the memory.
        assert [filled_by(bounds().read_fresh, [9], i, True)[0] for i in range(4)] == [0, 1, 0, 0]


def test_checks_refuse_a_variable_with_no_first_value():
    source = "__global__ void add(int *y) { int sum; sum += y[1]; *y = sum; }"
    on_cpu(source)
    with pytest.raises(kb.CompileError, match='"sum" is used before its value is set'):
        on_cpu(source, check=True)


def test_a_bundle_can_be_checked_with_no_compiler(tmp_path, monkeypatch):
    path = tmp_path / "bounds.kb"
    write_bundle(source_path("bounds.cu"), path, archs="cpu", instances=["store_in_table<int>"])
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path / "cache"))
    kb.load(path).read_fresh(kb.ref(), 2, False)
    line = at("loads").rpartition("/")[2]
    with pytest.raises(kb.CheckError, match=f"unwritten .* at {line}"):
        pickled_copy(kb.load(path, check=True)).read_fresh(kb.ref(), 2, False)
