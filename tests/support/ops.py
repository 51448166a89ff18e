"""Contracts, constants and ops that many tests use."""

import functools

import kernbind as kb
from support.paths import KERNELS, source_path

ADD, MAP = "a[*n], b[*n] -> c[*n]", "x[*n] -> y[*n]"
SLOW = 200_000_000  # Cycles: long enough for work on the wrong stream to overtake.


@functools.cache
def forced_matmul(device):
    """The module, and an op of (a, b, way, swapped, slices)."""
    m = kb.load(source_path("matmul_ways.cu"), include_dirs=[KERNELS], device=device)
    steps = {f"{x}{i}": f"stride({x}, {i})" for x in "ab" for i in range(3)}
    contract = "a[batch, m, k], b[batch, k, n] -> c[batch, m, n]"
    return m, m.run_way.op(contract, scratch=f"work[{8 << 20}]", bind=steps)


def differentiable_product(m):
    op = m.product.op(ADD)
    op.vjp(lambda grad, output, a, b, factor: (op(grad, b, factor), op(grad, a, factor)))
    return op
