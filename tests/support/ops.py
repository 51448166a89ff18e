"""Contracts, constants and ops that many tests use."""

import functools

import kernbind as kb
from support.loading import source_path
from support.paths import KERNELS

ADD, MAP = "a[*n], b[*n] -> c[*n]", "x[*n] -> y[*n]"
SLOW = 200_000_000  # Clock cycles to wait, so that work on the wrong stream would overtake.


@functools.cache
def forced_matmul(device):
    """Returns matmul_ways.cu's module, and an op of (a, b, way, swapped, slices) that runs the
    chosen matmul kernel."""
    m = kb.load(source_path("matmul_ways.cu"), include_dirs=[KERNELS], device=device)
    steps = {f"{x}{i}": f"stride({x}, {i})" for x in "ab" for i in range(3)}
    contract = "a[batch, m, k], b[batch, k, n] -> c[batch, m, n]"
    return m, m.run_way.op(contract, scratch=f"work[{8 << 20}]", bind=steps)


def differentiable_product(function):
    """Makes an op, with its vjp, of a function that computes c = factor * a * b."""
    op = function.op(ADD)
    op.vjp(lambda grad, output, a, b, factor: (op(grad, b, factor), op(grad, a, factor)))
    return op


def reverse_op(m, size="n"):
    """Makes an op of layers.cu with two scratch arrays; `size` is the second array's length."""
    options = {"scratch": "copy[n], marks[size]", "zeros": "marks", "bind": {"size": size}}
    return m.reverse.op("x[n] -> y[n]", grid=1, **options)
