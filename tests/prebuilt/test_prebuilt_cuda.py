"""Prebuilt libraries that hold CUDA kernels and launchers."""

import functools

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, floats
from support.commands import run
from support.ops import ADD, SLOW
from support.prebuilt import PREBUILT, inspected, refusal_of


@pytest.fixture(scope="session")
def launchers(tmp_path_factory):
    """Returns a function that builds launchers.cu. nvcc adds PTX, so it runs on any GPU."""

    @functools.cache
    def make(flags="-g"):
        path = tmp_path_factory.mktemp("launchers") / "liblaunchers.so"
        source = PREBUILT / "launchers.cu"
        run("nvcc", "-shared", "-Xcompiler=-fPIC", *flags.split(), source, "-o", path)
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
    m = inspected(launchers(), headers=[PREBUILT / "launchers.cu"])
    assert m.plain_kernel.__doc__.startswith("__global__ void plain_kernel(float *x)")


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("has_device_code", [False, True])
def test_nvidias_structs_come_from_nvidias_headers(make, tmp_path, has_device_code):
    text = 'struct cudaDeviceProp; void f(cudaDeviceProp *) {} auto x = "libcuda.so";'
    path = make("query", text)
    device_code = "struct S { __device__ void wait() { __syncthreads(); } };" * has_device_code
    (tmp_path / "query.h").write_text(f"{device_code} void f(cudaDeviceProp *about);")
    m = kb.load(path, headers=tmp_path / "query.h", device="cpu")
    assert refusal_of(m.f) is None
    assert "cudaDeviceProp" in m


@pytest.mark.needs("nvcc")
def test_cuda_code_needs_a_gpu(launchers, make):
    with pytest.raises(kb.Error, match="needs a GPU"):
        kb.load(launchers(), device="cpu")
    with pytest.raises(kb.Error, match="needs a GPU"):
        kb.load(make("outer", "void f() {}", launchers()), device="cpu")


@pytest.fixture(scope="module", params=["static", "shared", "per-thread", "headers"])
def cuda(request, launchers, tmp_path_factory):
    if request.param == "headers":
        return kb.load(launchers("-O2"), headers=[PREBUILT / "launchers.cu"])
    flags = {"static": "", "shared": " -cudart=shared", "per-thread": " -default-stream=per-thread"}
    return kb.load(launchers(f"-g{flags[request.param]}"))


@pytest.mark.gpu
def test_launchers_and_kernels_run(cuda):
    c = filled_by(cuda.launch_add, np.zeros(2, np.float32), floats(1, 2), floats(10, 20), 2, 0)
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
    m = kb.load(tmp_path / "libstripped.so", headers=[PREBUILT / "launchers.cu"])
    assert m.launch_add.op(ADD, bind={"cycles": 0})(floats(1), floats(2)).tolist() == [3]
    with pytest.raises(kb.DeviceError, match="a CUDA call failed: invalid"):
        m.launch_scale(floats(1, 2), 2, 2000)


@pytest.mark.gpu
def test_host_code_refuses_device_arrays(shapes):
    m, x = kb.load(shapes()), kb.asarray(floats(1))
    with pytest.raises(ValueError, match="makes no CUDA call"):
        m.add(x, x, x, 1)
