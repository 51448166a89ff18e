"""The memory of an op's arrays: views, out=, streams and devices."""

import ctypes

import numpy as np
import pytest
import torch

import kernbind as kb
from support.loading import load_once, source_path
from support.ops import ADD, MAP, SLOW
from support.paths import ROOT
from support.projects import make_library

F, I = np.float32, np.int32  # noqa: E741

# ---- Views and out=, where arrays can have strides and can change.


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32, np.float64, np.complex128])
def test_views_are_made_dense(mutable, dtype):
    copy = mutable.ops().copy_bytes.op(
        "from[*n] -> to: from.dtype[*n]", threads="size", bind={"size": "n * sizeof(from)"}
    )
    host = np.arange(4 * 6 * 8).reshape(4, 6, 8).astype(dtype)
    x = mutable.from_numpy(host.copy())
    views = [
        lambda x: x.swapaxes(0, 2),
        lambda x: x.swapaxes(0, 1),
        lambda x: x[1:, ::2, 1:7],
        lambda x: x[:, 3, 5],
        lambda x: x[::3, :, :4],
        lambda x: x.ravel()[1:],
        lambda x: x[:, None, :2],
    ]
    if mutable.name != "torch":
        views.append(lambda x: x[::-1, :, ::-2])
    for view in views:
        np.testing.assert_array_equal(mutable.read(copy(view(x))), view(host), strict=True)
        target, expected = mutable.from_numpy(host * 0), host * 0
        view(expected)[...] = view(host)
        copy(copy(view(x)), out=view(target))
        np.testing.assert_array_equal(mutable.read(target), expected)


def test_broadcast_and_misaligned_inputs(mutable):
    m, x = mutable.ops(), mutable.array(range(13))
    package = __import__(mutable.name)
    assert mutable.list(m.square.op(MAP)(package.broadcast_to(x[2:4], (2, 2)))) == [[4, 9]] * 2
    assert mutable.list(m.wide_copy.op(MAP)(x[1:])) == [*range(1, 13)]
    offset = m.misalignment.op("x[n] -> bytes[]", grid=1, block=1)
    assert [mutable.list(offset(x[start:])) for start in range(4)] == [0] * 4


def test_out(mutable):
    m, A = mutable.ops(), mutable.array
    x, y, rounded = A([1, 2, 3]), A([9, 9, 9]), A([0, 0, 0], I)
    assert m.scale.op(MAP)(x, out=y, alpha=2) is y
    assert mutable.list(y) == [2, 4, 6]
    is_staged = (mutable.name, mutable.device) == ("numpy", "cuda")  # Only inputs are uploaded.
    if not is_staged:
        assert mutable.list(m.evens.op(MAP)(x, out=y)) == [1, 4, 3]
        assert mutable.list(m.evens.op(MAP)(x[:2], out=y[1:])) == [1, 3]
    z, evens = A([7, 8, 9]), m.evens.op("y[n], x[n] -> y[n]")
    assert mutable.list(evens(z, x, out=z)) == [1, 8, 3]
    assert mutable.list(evens(z[1:], x[:2], out=z[1:])) == [1, 3]
    result = m.split.op("x[n] -> doubled[n], rounded[n]")(x, out=(y, rounded))
    assert result.doubled is y
    assert result.rounded is rounded
    assert mutable.list(rounded) == [1, 2, 3]
    assert mutable.list(m.iota.op("-> y[n]")(3, 4, out=rounded)) == [4, 5, 6]


def test_out_may_overlap_the_inputs(mutable):
    m, values = mutable.ops(), np.arange(3000)
    x = mutable.array(values)
    m.reverse.op(MAP)(x, out=x)
    assert mutable.list(x) == values[::-1].tolist()
    m.reverse.op(MAP)(x[:2000], out=x[1000:])
    assert mutable.list(x[1000:]) == values[1000:].tolist()
    x = mutable.array(values)
    m.total.op("x[*n] -> sum[1]", threads="n", zeros=["sum"])(x[:8], out=x[4:5])
    assert mutable.list(x[:6]) == [0, 1, 2, 3, 28, 5]


def test_out_updates_in_place(mutable):
    accumulate, A = mutable.ops().accumulate.op("y[n], x[n] -> y[n]"), mutable.array
    y, other = A([1, 2, 4, 8]), A([0] * 4)
    assert accumulate(y, A([1] * 4), out=y) is y
    assert mutable.list(y) == [2, 3, 5, 9]
    accumulate(y, y, out=y)
    assert mutable.list(y) == [11, 8, 8, 11]
    accumulate(y[::2], A([1, 2]), out=y[::2])
    accumulate(y, y, out=other)
    assert (mutable.list(y), mutable.list(other)) == ([13, 8, 9, 11], [24, 17, 17, 24])


def test_a_refused_call_changes_nothing(mutable):
    m, A = mutable.ops(), mutable.array
    kept, x = A([7, 7]), A([1] * 2000)
    for options, kind in ({"block": "n"}, ValueError), ({"bind": {"n": "n*n*n"}}, OverflowError):
        with pytest.raises(kind):
            m.total.op("x[n] -> sum[2]", threads="n", zeros=["sum"], **options)(x, out=kept)
    assert mutable.list(kept) == [7, 7]


def test_wrong_out(mutable):
    m, A = mutable.ops(), mutable.array
    x, pair = A([1, 2]), m.tag.op("x[n] -> y[n], ranges[n]")
    square, package = m.square.op(MAP), __import__(mutable.name)
    with pytest.raises(ValueError, match=r"output 'y' .*needs the shape \(2,\), got \(3,\)"):
        square(x, out=A([1, 2, 3]))
    with pytest.raises(TypeError, match="output 'y' .*needs float32, got int32"):
        square(x, out=A([1, 2], I))
    with pytest.raises(ValueError, match="output 'y' .*(read-only|is broadcast)"):
        square(x, out=package.broadcast_to(A([1]), (2,)))
    with pytest.raises(TypeError, match="output 'y' needs an array, got a list"):
        square(x, out=([0, 0],))
    for out in x, (x, None):
        with pytest.raises(TypeError, match=r"an array for each of \(y, ranges\), got 1"):
            pair(x, out=out)
    both = A(np.zeros((2, 8)), np.uint8)
    with pytest.raises(ValueError, match="output 'ranges' .*overlaps the output 'y'"):
        pair(x, out=(both, both))


@pytest.mark.parametrize("name", ["jax", "tensorflow"])
def test_immutable_arrays_have_no_out(name, require):
    package = require(name)
    x = package.numpy.ones(2) if name == "jax" else package.ones(2)
    with pytest.raises(TypeError, match="out= needs arrays that can change"):
        load_once("ops.cu", "cpu").square.op(MAP)(x, out=x)


C_CALLER = """
    #include <kernbind.h>
    int reverse_evens(const char *path, const char *device, float *data, int memory) {
        kb_module *module; kb_function *function; kb_op *op;
        int64_t shape = 3, stride = 2;
        kb_tensor evens = {data, memory, -1, 1, {KB_DTYPE_FLOAT, 32, 1}, &shape, &stride};
        kb_load_options options = {sizeof options, .device = device};
        kb_value x = {KB_VALUE_ARRAY, .as.array.tensor = &evens};
        if (kb_module_load(&path, 1, &options, &module) ||
            kb_module_find(module, "reverse", &function) ||
            kb_op_create(function, &(kb_op_options){sizeof(kb_op_options), "x[n] -> y[n]"}, &op))
            return 1;
        return kb_op_run(op, &(kb_op_call){sizeof(kb_op_call), &x, 1, &x, 1}) ? 2 : 0;
    }

    static int give(void *data, size_t index, const kb_type *element, kb_tensor *tensor) {
        tensor->data = data;
        return tensor->memory != KB_MEMORY_CUDA;
    }

    int count_on_gpu(const char *path, int *data) {  // As TensorFlow's GPU kernel calls.
        kb_module *module; kb_function *function; kb_op *op;
        kb_load_options options = {sizeof options, .device = "cpu"};
        kb_op_options contract = {sizeof contract, "-> y[4]", "3", .zeros = "y"};
        kb_value n = {KB_VALUE_INT, .as.i = 3};
        kb_op_call call = {sizeof call, &n, 1, .allocate = give, data, .flags = KB_OP_ON_GPU};
        return kb_module_load(&path, 1, &options, &module) ||
               kb_module_find(module, "iota", &function) ||
               kb_op_create(function, &contract, &op) || kb_op_run(op, &call);
    }
"""


def test_a_caller_in_c(device, tmp_path):
    library = make_library(tmp_path / "c.so", C_CALLER, f"-I{ROOT}/include", kb._core.__file__)
    x = torch.arange(6.0, device=device)
    status = ctypes.CDLL(library).reverse_evens(
        bytes(source_path("ops.cu")), device.encode(), ctypes.c_void_p(x.data_ptr()), 1 + x.is_cuda
    )
    assert (status, x.tolist()) == (0, [4, 1, 2, 3, 0, 5])
    if device == "cuda":
        y = torch.full((4,), 9, dtype=torch.int32, device=device)
        count = ctypes.CDLL(library).count_on_gpu
        assert count(bytes(source_path("ops.cu")), ctypes.c_void_p(y.data_ptr())) == 0
        assert y.tolist() == [0, 1, 2, 0]


# ---- On the GPU.


@pytest.mark.gpu
def test_cupy_streams_and_graphs(cupy):
    m = load_once("ops.cu", "cuda")
    slow, total = m.slow_copy.op(MAP), m.total.op("x[*n] -> sum[]", threads="n", zeros=["sum"])
    with cupy.cuda.Stream(non_blocking=True) as stream:
        x = cupy.arange(6, dtype=F).reshape(2, 3)
        assert total(slow(x, SLOW).T).item() == 15
        result = cupy.empty((), F)
        stream.begin_capture()
        total(x, out=result)
        graph = stream.end_capture()
        x += 1
        graph.launch()
        graph.launch()
        assert result.item() == 21


@pytest.mark.gpu
def test_other_gpu_arrays_need_out(cupy):
    class Foreign:
        def __init__(self, array):
            self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__

    slow = load_once("ops.cu", "cuda").slow_copy.op(MAP)
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        x = Foreign(slow(cupy.arange(4, dtype=F), SLOW))
    y = cupy.zeros(4, F)
    assert slow(x, 0, out=y).tolist() == [0, 1, 2, 3]
    with pytest.raises(TypeError, match="or pass out="):
        slow(x, 0)


@pytest.mark.gpu
def test_host_and_device_do_not_mix():
    a, launchers = torch.ones(2, device="cuda"), load_once("op_launchers.cu", "cuda")
    with pytest.raises(ValueError, match="'b' is on the host but 'a' is on cuda:0"):
        launchers.add.op(ADD)(a, a.cpu())
    with pytest.raises(ValueError, match="make the op with host=True"):
        launchers.running_sum.op(MAP, bind={"mode": ""})(a)
    repeat = launchers.repeat_add.op("times[2], x[n] -> y[n], count[]", host="times", zeros="y")
    y, count = repeat(torch.tensor([1, 1], dtype=torch.int32), a)
    assert (y.tolist(), y.is_cuda, count.item()) == ([2, 2], True, 2)


def test_a_length_that_does_not_fit_its_parameter_is_refused(load):
    total = load("ops.cu").total.op("x[*n] -> sum[]", threads="1", zeros=["sum"])
    for shape in (2**31,), (2**16, 2**16):
        x = np.broadcast_to(np.float32(1), shape)
        with pytest.raises(OverflowError, match=rf"'n' \(int\) holds .* got {x.size}"):
            total(x)
