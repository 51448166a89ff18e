"""kb.ops.add. Host arrays run on the GPU if there is one."""

import array

import ml_dtypes
import numpy as np
import pytest
import torch

import kernbind as kb
from support.frameworks import gradients

add = kb.ops.add
INTEGERS = [np.dtype(f"{kind}{size}") for kind in "iu" for size in (1, 2, 4, 8)]
FLOATS = [np.dtype(x) for x in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]


def any_bits(dtype, n, seed):
    """Returns random bits, so that integer sums wrap and floats include subnormals, inf and NaN."""
    return np.random.default_rng(seed).integers(0, 256, n * dtype.itemsize, np.uint8).view(dtype)


@pytest.mark.parametrize("dtype", INTEGERS + FLOATS, ids=str)
def test_every_dtype_at_every_offset(dtype):
    a, b = any_bits(dtype, 20000, 0), any_bits(dtype, 20000, 1)
    for start, n in (0, 16384), (0, 19001), (1, 4099), (3, 17), (5, 1), (2, 0):
        x, y = a[start : start + n], b[2 * start : 2 * start + n]
        with np.errstate(all="ignore"):
            expected = x + y
            found = add(x, y)
            assert found.dtype == dtype
            assert ((found == expected) | ((found != found) & (expected != expected))).all()


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
def test_views(mutable, dtype):
    host = (np.arange(6 * 700).reshape(6, 700) % 100).astype(dtype)
    x = mutable.from_numpy(host)
    pairs = [
        lambda x: (x.ravel()[1:], x.ravel()[:-1]),
        lambda x: (x[:, 1], x[:, 2]),
        lambda x: (x[:3, 1:], x[3:, :-1]),
        lambda x: (x[:, :6].T, x[:, :6]),
    ]
    for pair in pairs:
        np.testing.assert_array_equal(mutable.read(add(*pair(x))), np.add(*pair(host)), strict=True)


def test_every_framework(xp):
    a = xp.array([[1, 2], [3, 4]])
    assert xp.list(add(a, a)) == [[2, 4], [6, 8]]
    assert xp.list(add(a, [[1, 0], [0, 1]])) == [[2, 2], [3, 5]]
    for scalar in 0.5, np.float32(0.5), xp.array(0.5):
        assert xp.list(add(a, scalar)) == xp.list(add(scalar, a)) == [[1.5, 2.5], [3.5, 4.5]]
    assert xp.list(add(xp.array([1, 2], np.int32), -3)) == [-2, -1]
    short, long = xp.array([1, 2]), xp.array([10, 20, 30])
    assert xp.list(add(short, long, pad=True)) == xp.list(add(long, short, True)) == [11, 22, 30]


def test_lists():
    assert add([1, 2], [3, 4]).tolist() == [4, 6]
    assert add([1, 2], [0.5, 0.25]).tolist() == [1.5, 2.25]
    assert add([1, 2], 0.5).tolist() == [1.5, 2.5]
    assert add([2**31 - 1], [1]).tolist() == add([1], np.int64(2**31 - 1)).tolist() == [2**31]
    assert add([1, 2, 3], [10], pad=True).tolist() == [11, 2, 3]
    assert add([], [2**60 + 1], pad=True).tolist() == [2**60 + 1]
    assert add(list(range(100)), [1] * 37, pad=True).tolist() == [i + (i < 37) for i in range(100)]
    assert add(array.array("h", [1, 2]), 1).tolist() == [2, 3]


def test_out(mutable):
    a, out = mutable.array(range(9)), mutable.array([0] * 9)
    assert add(a, a, out=out) is out
    add(out[:-1], 1, out=out[1:])
    assert mutable.list(out) == [0, 1, 3, 5, 7, 9, 11, 13, 15]


@pytest.mark.parametrize(
    ("a", "b", "kind", "message"),
    [
        ([1, 2], [1, 2, 3], ValueError, r"'b' has shape \(3,\).* is \(2,\) in 'a'"),
        (np.ones(2, "f4"), np.ones(2), TypeError, "'b' .*needs float32, got float64"),
        (np.ones(2, "i4"), 0.5, TypeError, "'b'"),
        (np.ones(2, "u1"), 256, OverflowError, "'b'"),
        (np.ones(2, bool), np.ones(2, bool), TypeError, "got bool"),
        ([1j], [1], TypeError, "got complex128"),
        (np.ma.array([1, 2], mask=[0, 1]), 1, TypeError, "masked entries"),
        ("ab", [1], TypeError, "'a'"),
        ([[1], [2, 3]], [1], ValueError, "rows of one length"),
    ],
)
def test_refusals(a, b, kind, message):
    with pytest.raises(kind, match=f"^add.*{message}") as refusal:
        add(a, b)
    assert isinstance(refusal.value, kb.Error)


def test_a_third_array_is_not_taken_for_pad():
    with pytest.raises(TypeError, match="pass an output as out="):
        add([1], [2], np.ones(1))


def test_only_vectors_are_padded():
    with pytest.raises(ValueError, match=r"'a' has shape \(1, 2\)"):
        add([[1, 2]], [1], pad=True)


def test_gradients(differentiable):
    xp = differentiable
    a, b, weights = xp.array([1, 2, 3]), xp.array([4, 5]), xp.array([1, 10, 100])

    def slopes(function, *arrays):
        return [xp.list(g) for g in gradients(xp, lambda *x: function(*x) * weights, *arrays)]

    assert slopes(add, a, a + 1) == [[1, 10, 100]] * 2
    assert slopes(lambda x: add(x, 2.5), a) == [[1, 10, 100]]
    assert slopes(add, a, xp.array(2)) == [[1, 10, 100], 111]
    assert slopes(lambda x, y: add(x, y, pad=True), b, a) == [[1, 10], [1, 10, 100]]


@pytest.mark.gpu
@pytest.mark.alone
def test_past_32_bits():
    n = 2**32 + 77
    a = torch.randint(0, 256, (n + 1,), dtype=torch.uint8, device="cuda")
    assert torch.equal(add(a[:n], a[1:]), a[:n] + a[1:])
    assert torch.equal(add(a, 3), a + 3)
