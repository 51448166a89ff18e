"""An op whose contract uses stride() passes a view to its function without copying it."""

import numpy as np
import pytest

from support.loading import load_once

CONTRACT = "x[*rows, width] -> y[*rows, width], seen[3]"
BOTH = {"down": "stride(x, 0)", "across": "stride(x, 1)"}


def address(xp, array):
    if xp.name == "torch":
        return array.data_ptr()
    return array.data.ptr if xp.name == "cupy" else array.ctypes.data


def check(xp, op, view, strides, in_place, shape=(4, 6, 8)):
    host = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    x = view(xp.from_numpy(host))
    y, seen = op(x)
    np.testing.assert_array_equal(xp.read(y), view(host), strict=True)
    *steps, start = xp.list(seen)
    if (xp.name, xp.device) != ("numpy", "cuda"):
        assert (steps, start == address(xp, x) % 2**30) == (strides, in_place)


def test_views_need_no_copy(mutable):
    op = mutable.ops("strides.cu").gather.op(CONTRACT, bind=BOTH)
    package = __import__(mutable.name)
    check(mutable, op, lambda x: x, [8, 1], True)
    check(mutable, op, lambda x: x[1].T, [1, 8], True)
    check(mutable, op, lambda x: x[:, :, 1:6:2], [8, 2], True)
    check(mutable, op, lambda x: x[:, 2:3, 1:], [48, 1], True)
    check(mutable, op, lambda x: x[0, :, 3], [6, 8], True)
    if mutable.name != "torch":
        check(mutable, op, lambda x: x[::-1, ::-1, ::-1], [-8, -1], True)
    y, seen = op(package.broadcast_to(mutable.array([1, 2]), (3, 2)))
    assert (mutable.list(y), mutable.list(seen)[:2]) == ([[1, 2]] * 3, [0, 1])


def test_what_the_strides_cannot_say_is_copied(mutable):
    gather = mutable.ops("strides.cu").gather
    check(mutable, gather.op(CONTRACT, bind=BOTH), lambda x: x[:, :5], [8, 1], False)
    rows_only = gather.op(CONTRACT, bind={"down": "stride(x, 0)", "across": 1})
    check(mutable, rows_only, lambda x: x[:, :, 1:7], [8, 1], True)
    check(mutable, rows_only, lambda x: x[1].T, [6, 1], False)


def test_strides_count_c_elements(mutable):
    op = mutable.ops("strides.cu").gather.specialize(T="float2").op(CONTRACT, bind=BOTH)
    check(mutable, op, lambda x: x.swapaxes(0, 1), [1, 6], True, shape=(4, 6, 2))
    check(mutable, op, lambda x: x[:, :, 2:4], [24, 4], True)
    check(mutable, op, lambda x: x[:, :, 1:3], [6, 1], False)  # Misaligned.
    check(mutable, op, lambda x: x[:, :, ::4], [6, 1], False)  # Its floats lie apart.
    check(mutable, op, lambda x: x[:, :, :2], [6, 1], False, shape=(4, 6, 3))


def test_subclasses_are_not_copied():
    op = load_once("strides.cu", "cpu").gather.op(CONTRACT, bind=BOTH)
    assert op(np.ones((2, 3)).T.view(np.memmap)).seen[:2].tolist() == [1, 3]


def test_traced_arrays(xp):
    op = xp.ops("strides.cu").gather.op(CONTRACT, bind=BOTH)
    y, seen = op(xp.array([[1, 2, 3], [4, 5, 6]]))
    assert (xp.list(y), xp.list(seen)[:2]) == ([[1, 2, 3], [4, 5, 6]], [3, 1])


@pytest.mark.gpu
def test_wide_gaps_are_not_uploaded(load):
    op = load("strides.cu").gather.op(CONTRACT, bind=BOTH)
    x = np.arange(4000, dtype=np.float32).reshape(4, 1000)
    assert op(x[:, 1:]).seen[0] == 1000
    assert op(x[:, :2]).seen[0] == (1000 if load("strides.cu").device == "cpu" else 2)


@pytest.mark.parametrize(
    ("down", "message"),
    [
        ("stride(x)", r"as in stride\(a, 0\)"),
        ("stride(x, rows)", "a number, counted from 0"),
        ("stride(x, -1)", "a number, counted from 0|a dimension that"),
        ("stride(x, 2)", r"a dimension that x\[\*rows, width\] lacks"),
        ("stride(y, 0)", "needs an input"),
        ("stride(z, 0)", "needs an input"),
    ],
)
def test_mistakes(load, down, message):
    with pytest.raises(ValueError, match=message):
        load("strides.cu").gather.op(CONTRACT, bind={"down": down, "across": 1})
