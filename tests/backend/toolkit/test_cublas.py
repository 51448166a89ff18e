"""cuBLAS's products give the same results on every back end. On a GPU, the real cuBLAS runs.

Inputs are small integers, so every type holds every sum exactly, in whatever order it is taken.
A C-ordered array holds its transpose in cuBLAS's order, hence each `.T.copy()` and `.T`.
"""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import kernbind as kb
from support.loading import load_once, module_fixture

INVALID_VALUE, NOT_SUPPORTED = 7, 15
TYPES = {"float32": 0, "float64": 1, "float16": 2, "int8": 3, "int32": 10, "bfloat16": 14}
COMPUTE_16F, COMPUTE_32F, COMPUTE_64F, COMPUTE_32I = 64, 68, 70, 72
RELU, BIAS, DRELU, BGRAD, GELU, DGELU, AUX, BGRADA, BGRADB = (2 << i for i in range(9))

blas = module_fixture("blas.cu")


@pytest.fixture
def draw(rng):
    return lambda *shape: rng.integers(-2, 3, shape).astype(np.float32)


def shape(m, n, k, on_a=0, on_b=0, pad=0, **others):
    steps = {"lda": (k if on_a else m) + pad, "ldb": (n if on_b else k) + pad, "ldc": m + pad}
    return {"on_a": on_a, "on_b": on_b, "m": m, "n": n, "k": k, **steps, **others}


def stored(matrix, dtype="float32", transposed=False, pad=0):
    """Returns the matrix in column-major order, with `pad` NaNs after each column."""
    columns = matrix if transposed else np.swapaxes(matrix, -1, -2)
    if pad:
        columns = np.pad(columns, [(0, 0), (0, pad)], constant_values=np.nan)
    if dtype == "bfloat16":
        return (columns.astype(np.float32, order="C").view(np.uint32) >> 16).astype(np.uint16)
    return columns.astype(dtype, order="C")


@pytest.mark.parametrize("size", [(1, 1, 1), (5, 7, 3), (131, 101, 99), (4, 3, 0)])
@pytest.mark.parametrize(("name", "dtype"), [("s", "float32"), ("d", "float64"), ("h", "float16")])
def test_gemm(blas, draw, name, dtype, size):
    m, n, k = size
    a, b, c = draw(m, k), draw(k, n), draw(m, n)
    for on_a, on_b in itertools.product(range(3), range(2)):
        out = stored(c, dtype, pad=2)
        inputs = stored(a, dtype, on_a, 2), stored(b, dtype, on_b, 2)
        assert blas[f"{name}gemm"](shape(*size, on_a, on_b, 2), 2, *inputs, -3, out) == 0
        assert_array_equal(out, stored(2 * a @ b - 3 * c, dtype, pad=2))


def test_gemm_keeps_the_digits_of_a_double(blas, rng):
    a, b, out = rng.random((40, 500)), rng.random((500, 30)), np.zeros((30, 40))
    assert blas.dgemm(shape(40, 30, 500), 1, a.T.copy(), b.T.copy(), 0, out) == 0
    assert_allclose(out.T, a @ b, rtol=1e-13)


def test_a_factor_of_zero_leaves_its_matrices_unread(blas, draw):
    a, nans = draw(8, 8), np.full((8, 8), np.nan, np.float32)
    out = nans.copy()
    assert blas.sgemm(shape(8, 8, 8), 1, a, a, 0, out) == 0
    assert blas.sgemm(shape(8, 8, 8), 0, nans, nans, 2, out) == 0
    assert_array_equal(out, 2 * a @ a)


@pytest.mark.parametrize(
    "wrong", [{"m": -1}, {"n": -1}, {"k": -1}, {"lda": 3}, {"ldb": 3}, {"ldc": 3}, {"on_a": 7}]
)
def test_gemm_checks_its_arguments(blas, draw, wrong):
    a, out = draw(4, 4), np.ones((4, 4), np.float32)
    assert blas.sgemm(shape(4, 4, 4) | wrong, 1, a, a, 0, out) == INVALID_VALUE
    assert (out == 1).all()


def test_handles(blas, draw):
    a, b, c = draw(9, 5), draw(5, 7), draw(9, 7)
    out = stored(c)
    assert blas.gemm_on_stream(shape(9, 7, 5), np.float32([3, 2]), stored(a), stored(b), out) == 0
    assert_array_equal(out.T, 3 * a @ b + 2 * c)
    assert blas.no_handle_is_named()


def test_batches(blas, draw):
    a, b, c = draw(3, 130, 5), draw(5, 100), draw(3, 130, 100)
    out = stored(c)
    assert blas.gemm_strided(shape(130, 100, 5), stored(a), stored(b), out, 3) == 0
    assert_array_equal(out, stored(a @ b + c))
    for extended in False, True:
        out = stored(c)
        assert blas.gemm_listed(shape(130, 100, 5), stored(a), stored(b), out, extended) == 0
        assert_array_equal(out, stored(a[::-1] @ b + c))


@pytest.mark.parametrize(
    ("given", "result", "compute"),
    [
        ("float16", "float16", COMPUTE_16F),
        ("float16", "float16", COMPUTE_32F),
        ("float16", "float32", COMPUTE_32F),
        ("bfloat16", "bfloat16", COMPUTE_32F),
        ("bfloat16", "float32", COMPUTE_32F),
        ("float64", "float64", COMPUTE_64F),
        ("int8", "int32", COMPUTE_32I),
    ],
)
def test_mixed_types(blas, draw, given, result, compute):
    a, b, c = draw(48, 16), draw(16, 32), draw(48, 32)
    inputs, out = (stored(a, given, True), stored(b, given)), stored(c, result)
    size = shape(48, 32, 16, on_a=1)
    assert blas.gemm_mixed(size, *inputs, TYPES[given], out, TYPES[result], compute) == 0
    assert_array_equal(out, stored(2 * a @ b - c, result))


def test_types_that_cublas_lacks(blas, draw):
    a, types = draw(4, 4), (TYPES["float32"], np.zeros(16, np.float16), TYPES["float16"])
    assert blas.gemm_mixed(shape(4, 4, 4), a, a, *types, COMPUTE_32F) == NOT_SUPPORTED


def test_types_that_only_the_cpu_lacks_are_refused():
    m, a = load_once("blas.cu", "cpu"), np.zeros(16, np.complex64)
    with pytest.raises(kb.Error, match=r"blas.cu:\d+: a cuBLAS product of complex numbers"):
        m.gemm_mixed(shape(4, 4, 4), a, a, 4, a.copy(), 4, COMPUTE_32F)


@pytest.mark.parametrize(("incx", "incy"), [(1, 1), (2, 3), (-1, -2)])
@pytest.mark.parametrize("on_a", [0, 1])
def test_gemv(blas, draw, on_a, incx, incy):
    a = draw(140, 101)
    applied = a.T if on_a else a
    x = draw((applied.shape[1] - 1) * abs(incx) + 1).astype(float)
    y = draw((applied.shape[0] - 1) * abs(incy) + 1).astype(float)
    expected = y.copy()
    expected[::incy] = 2 * applied @ x[::incx] - y[::incy]
    assert blas.gemv(on_a, 140, 101, stored(a, float, pad=1), 141, x, incx, y, incy) == 0
    assert_array_equal(y, expected)
    assert blas.gemv(on_a, 140, 101, stored(a, float), 139, x, incx, y, incy) == INVALID_VALUE
    expected[::incy] = 2 * applied.sum(1) * x[0] - y[::incy]
    assert blas.gemv(on_a, 140, 101, stored(a, float), 140, x, 0, y, incy) == 0
    assert_array_equal(y, expected)


def test_copies(blas):
    x = np.zeros(6, np.float32)
    assert blas.copies(x) == 0
    assert x.tolist() == [1, 2, 4, 5, 1, 4]


@pytest.mark.parametrize("by_rows", [0, 1])
def test_lt_layouts(blas, draw, by_rows):
    a, b, c = draw(2, 24, 8), draw(2, 8, 16), draw(2, 24, 16)
    size = shape(24, 16, 8, **({"lda": 8, "ldb": 16, "ldc": 16} if by_rows else {}))
    a_, b_, c_, out = (stored(x, transposed=by_rows) for x in (a, b, c, 0 * c))
    assert blas.lt_matmul(size, 0, a_, b_, 2, c_, out, batches=2, order=by_rows) == 0
    assert_array_equal(out, stored(a @ b / 4 + 2 * c, transposed=by_rows))


def gelu(x):
    return x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3)))


class Epilogues:
    """Runs one product with any epilogue. It uses float16, where every GPU has all epilogues."""

    def __init__(self, blas, draw):
        self.blas, self.a, self.b = blas, draw(256, 16), draw(16, 104)
        self.product = self.a.astype(float) @ self.b / 4

    def __call__(self, epilogue, bias=None, aux=None, on_b=0):
        inputs = stored(self.a, "float16"), stored(self.b, "float16", on_b)
        out, size = np.zeros((104, 256), np.float16), shape(256, 104, 16, on_b=on_b)
        assert self.blas.lt_matmul(size, 2, *inputs, 0, out, out, epilogue, bias, aux, 256) == 0
        return out.T


@pytest.fixture
def run(blas, draw):
    return Epilogues(blas, draw)


def test_lt_bias_and_relu(run, draw):
    bias = (draw(256) + 0.125).astype(np.float16)  # No sum is zero, where either slope would do.
    x = run.product + bias[:, None]
    assert_array_equal(run(BIAS, bias), x)
    assert_array_equal(run(RELU), np.maximum(run.product, 0))
    mask = np.zeros((104, 32), np.uint8)
    assert_array_equal(run(RELU | AUX | BIAS, bias, mask), np.maximum(x, 0))
    assert_array_equal(np.unpackbits(mask, axis=1, bitorder="little").T, x > 0)
    assert_array_equal(run(DRELU | AUX | BGRAD, bias, mask), run.product * (x > 0))
    assert_array_equal(bias, (run.product * (x > 0)).sum(1))


def test_lt_gelu(run, draw):
    bias, aux = draw(256).astype(np.float16), np.zeros((104, 256), np.float16)
    x, close = run.product + bias[:, None], {"rtol": 4e-3, "atol": 4e-3}
    assert_allclose(run(GELU), gelu(run.product), **close)
    assert_allclose(run(GELU | AUX | BIAS, bias, aux), gelu(x), **close)
    assert_array_equal(aux.T, x)
    gradient = run.product * (gelu(x + 1e-6) - gelu(x - 1e-6)) / 2e-6
    assert_allclose(run(DGELU | AUX | BGRAD, bias, aux), gradient, rtol=1e-2, atol=1e-2)
    assert_allclose(bias, gradient.sum(1), rtol=1e-2, atol=0.1)


def test_lt_sums_of_inputs(run):
    rows, columns = np.zeros(256, np.float16), np.zeros(104, np.float16)
    assert_array_equal(run(BGRADA, rows, on_b=1), run.product)
    assert_array_equal(run(BGRADB, columns, on_b=1), run.product)
    assert_array_equal(rows, run.a.sum(1))
    assert_array_equal(columns, run.b.sum(0))


def test_lt_checks_its_layouts(blas, draw):
    a, out = draw(8, 8), np.ones((8, 8), np.float32)
    assert blas.lt_matmul(shape(8, 8, 8, lda=4), 0, a, a, 0, a, out) != 0
    assert (out == 1).all()
