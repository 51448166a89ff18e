"""Direct calls on PyTorch, JAX and CuPy arrays: no copy, the right stream, and autograd's rules."""

import weakref

import numpy as np
import pytest
import torch

import kernbind as kb
from support.frameworks import torch_capture
from support.loading import load_once, module_fixture, source_path
from support.ops import SLOW

m = module_fixture("launchers.cu")


@pytest.fixture
def gpu():
    return load_once("launchers.cu", "cuda")


def test_torch(m, device):
    a = torch.arange(300.0, device=device)
    first, second, third = (torch.zeros(301, device=device) for _ in range(3))
    m.add_kernel[3, 128](first[1:], a, a, 300)
    m.add(second[1:], a, a, 300)
    m.add_with_copies(third[1:], a, 300)
    assert first.tolist() == second.tolist() == third.tolist() == [0, *(2 * a).tolist()]


def test_torch_bfloat16(load, device):
    x = torch.arange(4, device=device, dtype=torch.bfloat16)
    load("names.cu").scale[1, 4](x, x, 0.5, 4)
    assert x.tolist() == [0, 0.5, 1, 1.5]


def test_write_bumps_the_version(m, device):
    weight = torch.ones(2, device=device, requires_grad=True)
    saved, other = torch.ones(2, device=device), torch.ones(2, device=device)
    loss = (weight * saved).sum()
    m.add(other, saved, saved, 2)
    loss.backward(retain_graph=True)
    m.add(saved, other, other, 2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_gradients(m, device):
    weight = torch.nn.Parameter(torch.ones(2, device=device))
    with pytest.raises(ValueError, match="'a' .* needs a gradient.*\\.op\\(\\)"):
        m.add(torch.ones(2, device=device), weight * 2, weight.detach(), 2)
    with torch.no_grad():
        m.add(weight, weight, weight, 2)
    with torch.inference_mode():
        fresh = torch.zeros(2, device=device)
    m.add(fresh, weight.detach(), weight.detach(), 2)
    assert fresh.tolist() == [4, 4]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda x: x.double(), "needs float32, got float64"),
        (lambda x: x.T, "not contiguous"),
        (lambda x: x[:1].expand(2, 2), "not contiguous"),
        (lambda x: x._neg_view(), "lazy view"),
        (lambda x: x.to_sparse(), "not a dense tensor"),
        (lambda x: x.to("meta"), "not a dense tensor"),
    ],
)
def test_wrong_tensors(m, device, make, message):
    x = torch.ones(2, 2, device=device)
    m.add(x, x, x, 4)  # From now on, plain tensors take the fast path.
    with pytest.raises(kb.Error, match=f"'b' .*{message}"):
        m.add(x, x, make(x), 4)
    assert x.tolist() == [[2, 2], [2, 2]]


def test_repeated_calls_are_checked_as_the_first_is(load, device):
    m = load("parameters.cu")
    out, x = torch.zeros(9, dtype=torch.int64, device=device), torch.zeros(4, device=device)
    for _ in range(2):
        m.fill[1, 2](x, 2, -0.1)
    assert x.tolist() == [np.float32(-0.1), 0] * 2
    for call, message in [
        (lambda: m.fill[1, 1](x, 2**31, 1.0), "holds"),
        (lambda: m.fill[1, 1](x, -(2**31) - 1, 1.0), "holds"),
        (lambda: m.fill[1, 1](x, 1, 1e39), "cannot hold"),
        (lambda: m.fill[1, 1](x, 1.0, 1.0), "needs an integer"),
        (lambda: m.fill[1, 1](out, 1, 1.0), "needs float32"),
        (lambda: m.fill[1, 1](x[::2], 1, 1.0), "not contiguous"),
        (lambda: m.fill[1, 1025](x, 1, 1.0), "1025 threads"),
        (lambda: m.fill[2**32 + 1, 1](x, 1, 1.0), "too large"),
        (lambda: m.fill(x, 1, 1.0), "it is a kernel"),
    ]:
        with pytest.raises(kb.Error, match=message):
            call()
    m.fill[0, 1](x, 1, 7.0)
    m.fill[1, 1](x[1:], value=5, stride=1)
    assert x.tolist() == [np.float32(-0.1), 5, np.float32(-0.1), 0]


def test_repeated_template_calls_deduce_anew(device):
    source = """
        template <class T, class N>
        __global__ void size(T *out, N n) { *out = sizeof n + sizeof *out; }
    """
    size = kb.load_source(source, device=device).size
    for function, n, n_size in (size, 2**40, 8), (size, 1, 4), (size.specialize(N="short"), 1, 2):
        for dtype in torch.float32, torch.float32, torch.float64:
            out = torch.zeros(1, dtype=dtype, device=device)
            function[1, 1](out, n)
            assert out.item() == n_size + dtype.itemsize


def test_the_short_way_is_found_in_this_pytorch():
    from kernbind._base.torch_tensors import slow_path, support

    assert all(support().for_calls)
    assert slow_path() is None


FLOAT8 = """
    #include <cuda_fp8.h>
    template <class T> __global__ void twice(T *y, const T *x, int n) {
        if (threadIdx.x < n) y[threadIdx.x] = T(2 * float(x[threadIdx.x]));
    }
"""


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_torch_float8(device, dtype):
    twice = kb.load_source(FLOAT8, device=device).twice
    x = torch.tensor([0.5, 7, -3], device=device).to(dtype)
    y = twice.op("x[n] -> y[n]")(x[::2])
    assert (y.dtype, y.float().tolist()) == (dtype, [1, -6])
    twice[1, 2](x[1:], y, 2)
    assert x.float().tolist() == [0.5, 2, -12]


def test_tensors_that_only_dlpack_can_describe(m, device, capfd):
    class Watched(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            with torch._C._DisableTorchDispatch():
                return function(*args, **(kwargs or {}))

    x = torch.ones(2, device=device)
    m.add(torch.Tensor._make_subclass(Watched, x), x, x, 2)
    assert x.tolist() == [2, 2]
    with pytest.raises(TypeError, match="argument 'b'"):
        m.add(x, x, torch.empty(2, dtype=torch.float8_e4m3fnuz, device=device), 2)
    with pytest.raises(kb.Error, match="argument 'b'|tracing"):
        torch.vmap(lambda item: m.add(x, x, item, 1))(x)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("offset", [0, 2])
def test_a_view_of_a_storage_with_no_memory_is_refused(m, device, offset):
    class Wrapper(torch.Tensor):
        @classmethod
        def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
            return wrapper()  # An older PyTorch exports a view.

    def wrapper():
        return torch.Tensor._make_wrapper_subclass(Wrapper, (2,), (1,), offset, device=device)

    x, freed = torch.ones(2, device=device), torch.ones(4, device=device)[offset:]
    freed.untyped_storage().resize_(0)
    for way in (
        lambda: m.add(x, x, freed, 2),
        lambda: m.add(x, x, wrapper(), 2),
        lambda: kb.ops.add(freed, freed),
    ):
        with pytest.raises(ValueError, match="has no memory"):
            way()


def test_without_the_short_way(run_python, device):
    script = """
        import sys, torch, kernbind as kb
        from kernbind._base.torch_tensors import slow_path, support
        support().for_calls = (torch.Tensor, None, 0, 0, 0, 0, 0, 0)
        assert "so each call reads its tensors through Python" in slow_path()
        x = torch.tensor([1.0, 3], device=sys.argv[2]).to(torch.float8_e5m2)
        kb.load_source(sys.argv[3], device=sys.argv[2]).twice[1, 1](x[1:], x[1:], 1)
        assert x.float().tolist() == [1, 6]
        m = kb.load(sys.argv[1], device=sys.argv[2])
        c, a = torch.zeros(1, device=sys.argv[2]), torch.ones(1, device=sys.argv[2])
        m.add(c, a, a, 1)
        print(c.item(), c._version, a._version)
        try:
            m.add(c, a, a.requires_grad_(), 1)
        except ValueError:
            print("refused")
    """
    printed = run_python(script, source_path("launchers.cu"), device, FLOAT8)
    assert printed.split() == ["2.0", "1", "0", "refused"]


def test_jax_arrays_are_inputs_only(m, device, jax):
    a = jax.device_put(np.arange(4, dtype=np.float32), jax.devices(device)[0]) * 2
    c = torch.zeros(4, device=device)
    m.add(c, a, a, 4)
    assert c.tolist() == [0, 4, 8, 12]
    with pytest.raises(ValueError, match="'c' .* read-only"):
        m.add(a, a, a, 4)


def test_any_dlpack_producer(m, device):
    class Wrapped:
        def __init__(self, tensor):
            self.tensor = tensor

        def __dlpack__(self, stream=None):
            return self.tensor.__dlpack__(stream=stream)

        def __dlpack_device__(self):
            return self.tensor.__dlpack_device__()

    x = torch.ones(2, device=device)
    m.add(Wrapped(x), x, x, 2)
    assert x.tolist() == [2, 2]


def test_variables_take_tensors(device):
    m = kb.load(source_path("names.cu"), device=device)
    m.weights[...] = torch.arange(4.0, device=device).reshape(2, 2).T
    assert m.weights[...].tolist() == [[0, 2], [1, 3]]


CALLS = {
    "kernel": lambda m, c, a: m.add_kernel[1, 128](c, a, a, len(c)),
    "launcher": lambda m, c, a: m.add(c, a, a, len(c)),
    "stream parameter": lambda m, c, a: m.add_on(c, a, len(c)),
    "memset": lambda m, c, a: m.clear_then_add(c, a * 2, len(c)),
}


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_side_stream_with_no_wait(gpu, call):
    with torch.cuda.stream(torch.cuda.Stream()):
        c, a = torch.zeros(2, 64, device="cuda")
        call(gpu, c, a)
        a.fill_(0)  # A kernel's first use waits for the device.
        torch.cuda._sleep(SLOW)
        a.fill_(3)
        call(gpu, c, a)
        assert not torch.cuda.current_stream().query()
        assert c.tolist() == [6] * 64


@pytest.mark.gpu
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_first_call_in_a_graph_that_outlives_its_module(call):
    m = kb.load(source_path("launchers.cu"), device="cuda")
    c, a = torch.zeros(2, 64, device="cuda")
    with torch_capture() as graph:
        call(m, c, a)
    del m
    for _ in range(20):
        kb.load(source_path("launchers.cu"), device="cuda")
    a.fill_(4)
    graph.replay()
    assert c.tolist() == [8] * 64


@pytest.mark.gpu
def test_template_first_built_in_a_graph():
    m = kb.load(source_path("names.cu"), device="cuda")
    out = torch.zeros(1, dtype=torch.int32, device="cuda")
    with torch_capture() as graph:
        m.tally[1, 1](out)
    m.counter[...] = 10
    graph.replay()
    graph.replay()
    assert (out.item(), m.counter[...]) == (15, 12)


@pytest.mark.gpu
def test_refusals_leave_a_capture_intact(gpu):
    c, a = torch.ones(2, 4, device="cuda")
    with torch_capture() as graph:
        with pytest.raises(kb.Error, match="waits in cudaDeviceSynchronize"):
            gpu.add_and_wait(c, a, 4)
        with pytest.raises(ValueError, match="host arrays.*cannot be captured"):
            gpu.add(c, a, np.ones(4, np.float32), 4)
        gpu.add(a, a, c, 4)
    graph.replay()
    assert a.tolist() == [3] * 4


@pytest.mark.gpu
def test_cublas_stays_in_order_and_refuses_capture():
    m = load_once("with_cublas.cu", "cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.zeros(64, device="cuda")
        m.increment_then_double(x, 64)
        x.fill_(0)
        torch.cuda._sleep(SLOW)
        x.fill_(3)
        m.increment_then_double(x, 64)
        assert x.tolist() == [8] * 64
    with torch_capture() as graph:
        with pytest.raises(kb.Error, match="cannot be captured.*cublas"):
            m.increment_then_double(x, 64)
        m.increment(x, 64)
    graph.replay()
    assert x.tolist() == [9] * 64


@pytest.mark.gpu
def test_stream_parameter_gets_the_current_stream(gpu, cupy):
    x, side, other = torch.ones(1, device="cuda"), torch.cuda.Stream(), cupy.cuda.Stream()
    with torch.cuda.stream(side):
        assert gpu.stream_handle(x) == gpu.stream_handle(None) == side.cuda_stream
        assert gpu.stream_handle(x, other) == other.ptr
    with other:
        assert gpu.stream_handle(cupy.ones(1, "f")) == other.ptr


@pytest.mark.gpu
def test_chosen_stream_follows_the_array_and_keeps_it(gpu):
    side, c = torch.cuda.Stream(), torch.zeros(64, device="cuda")
    a = torch.zeros(64, device="cuda")
    gpu.add_kernel[1, 64](c, a, a, 64)
    torch.cuda._sleep(SLOW)
    a.fill_(2)
    gpu.add_kernel[1, 64, 0, side](c, a, a, 64)
    alive = weakref.ref(a)
    del a
    assert alive() is not None
    side.synchronize()
    assert c.tolist() == [4] * 64
    gpu.inlined(1)
    assert alive() is None


@pytest.mark.gpu
def test_cupy(gpu, cupy):
    points = cupy.asarray(np.array([[1, 2]], np.float32))
    with cupy.cuda.Stream(non_blocking=True):
        a = cupy.arange(300, dtype="f")
        gpu.add(a, a, a, 300)
        assert a.tolist() == list(range(0, 600, 2))
    load_once("parameters.cu", "cuda").mirror[1, 1](points)
    assert points.tolist() == [[2, 1]]


@pytest.mark.gpu
def test_two_frameworks_streams_are_ordered(gpu, cupy):
    with cupy.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        c, a = cupy.zeros(64, "f"), torch.zeros(64, device="cuda")
        gpu.add(c, a, a, 64)
        torch.cuda._sleep(SLOW)
        a.fill_(5)
        gpu.add(c, a, a, 64)
        assert c.tolist() == [10] * 64


@pytest.mark.gpu
def test_cuda_array_interface_and_host_arrays_together(gpu):
    x = torch.ones(4, device="cuda")
    bare = type("Bare", (), {"__cuda_array_interface__": x.__cuda_array_interface__})()
    gpu.add_kernel[1, 4](bare, x, np.arange(4, dtype=np.float32), 4)
    assert x.tolist() == [1, 2, 3, 4]


@pytest.mark.gpu
def test_device_arrays_run_on_their_gpu_from_a_cpu_module():
    m = kb.load(source_path("launchers.cu"), device="cpu")
    m.bias[...] = 10
    x = torch.ones(2, device="cuda")
    m.add_spans(m.Span(x, 2), m.Span(x, 2), m.Span(x, 2))
    assert m.fill(x[1:], 5, 1) == m.calls[...] == 1
    assert x.tolist() == [12, 15]


@pytest.mark.gpu
def test_plain_host_code_refuses_device_arrays(gpu):
    with pytest.raises(ValueError, match="'values' is on the GPU"):
        gpu.host_sum(torch.ones(2, device="cuda"), 2)
