"""SIMD intrinsics and fp8 on every back end. The CPU refuses tensor-core code."""

import operator

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernbind as kb
from support.loading import load_once, module_fixture

m = module_fixture("packed.cu")


def simd_results(x, y, size):
    """Returns the expected results in packed.cu's order, for parts of `size` bytes."""
    (a, b), (p, q) = ([v.view(f"{k}{size}").astype(int) for v in (x, y)] for k in "iu")
    top = 256**size

    def words(parts):
        return (parts % top).astype(f"u{size}").view(np.uint32)

    def signed(parts):
        return parts.clip(-top // 2, top // 2 - 1)

    def signs(function):
        return [function(a, b), function(p, q)]

    parts = [a + b, signed(a + b), (p + q).clip(0, top - 1)]
    parts += [a - b, signed(a - b), (p - q).clip(0, top - 1)]
    parts += [-a, signed(-a), abs(a), signed(abs(a)), (p + q) // 2]
    parts += [-1 * (a == b), -1 * (a != b), 1 * (a == b), 1 * (a != b)]
    distances = signs(lambda u, v: abs(u - v))
    rest = signs(lambda u, v: np.sign(u + v) * ((abs(u + v) + 1) // 2))
    rest += signs(np.minimum) + signs(np.maximum)
    for true in -1, 1:
        for order in operator.lt, operator.le, operator.gt, operator.ge:
            rest += [true * holds for holds in signs(order)]
    sums = [distance.reshape(len(x), -1).sum(1) for distance in distances]
    return np.transpose([*map(words, parts + distances), *sums, *map(words, rest)])


def test_simd_intrinsics(m):
    edges = np.uint8([0, 0, 0, 1, 2, 77, 127, 128, 129, 200, 255, 255])
    x, y = np.random.default_rng(0).choice(edges, (2, 8000)).view(np.uint32)
    expected = np.stack([simd_results(x, y, 2), simd_results(x, y, 1)], -1)
    out = np.zeros(expected.shape, np.uint32)
    m.simd[len(x), 1](out, x, y, out[0].size)
    assert_array_equal(out, expected)


def test_nth_set_bit(m):
    out, none = np.zeros(7, np.uint32), 2**32 - 1
    m.nth_set_bit[1, 7](out, 0b1001_0010, 4)
    assert out.tolist() == [none, 1, 4, 4, 4, 7, none]


def test_complex_multiply_add(m):
    x = np.float16([[1, 2], [3, 4], [5, 6]])
    m.complex_multiply_add[1, 1](x)
    assert complex(*x[0]) == (1 + 2j) * (3 + 4j) + (5 + 6j)


@pytest.mark.parametrize(
    ("wide", "digits", "smallest", "largest", "beyond"),
    [(False, 4, -9, 448, np.nan), (True, 3, -16, 57344, np.inf)],
)
def test_fp8(m, wide, digits, smallest, largest, beyond):
    exact = np.ldexp(np.arange(32, 64, dtype=np.float32)[:, None], np.arange(-24, 13)).ravel()
    x = np.concatenate([exact, np.nextafter(exact, np.float32(0)), np.float32([0, 1e30, np.nan])])
    x = np.concatenate([x, -x])
    out = np.zeros((len(x), 3), np.float32)
    m.to_fp8[len(x), 1](out, x, wide)
    step = np.ldexp(1.0, np.maximum(np.frexp(x)[1] - digits, smallest))
    rounded = np.rint(x / step) * step
    assert_array_equal(out[:, :2].T, [rounded.clip(-largest, largest)] * 2)
    assert_array_equal(out[:, 2], np.where(abs(rounded) > largest, np.copysign(beyond, x), rounded))


def test_tensor_cores_and_shared_addresses():
    m, c = load_once("packed.cu", "cpu"), np.zeros((16, 16), np.float32)
    a, b = np.random.default_rng(0).integers(-4, 5, (2, 16, 16)).astype(np.float16)
    m.tensor_product[1, 32](c, a, b)
    assert_array_equal(c, 2 * (a @ b))
    m.shared_address[1, 1](found := kb.ref())
    assert found.value == 7
