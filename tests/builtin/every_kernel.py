"""Runs each built-in kernel through each of its branches, for compute-sanitizer. Each array has
its own allocation, so the sanitizer sees an overrun of even one byte."""

import itertools

import cupy
import numpy as np

import kernbind as kb
from support.ops import forced_matmul

cupy.cuda.set_allocator(None)
rng = np.random.default_rng(0)


def numbers(*shape, dtype=np.float32):
    return rng.integers(0, 9, shape).astype(dtype)


def check(found, expected):
    np.testing.assert_allclose(found.get(), expected, rtol=1e-5)


for dtype in np.uint8, np.float32:
    host = numbers(5003, dtype=dtype)
    x = cupy.asarray(host)
    check(kb.ops.add(x, x), host * 2)
    check(kb.ops.add(x[1:], x[:7], pad=True)[7:], host[8:])
    check(kb.ops.add(x[::-2], 1), host[::-2] + 1)
    for channels in 3, 4:
        image = cupy.asarray(np.repeat(host[:, None], channels, 1))
        check(kb.ops.rgb_to_gray(image), host)
        check(kb.ops.rgb_to_gray(image[1:, :3]), host[1:])
check(kb._builtin.definitions.OPS["spread_gray"](x, 4)[:, 1], host * 0.587)

UNTILED = 4  # The number of untiled matmul kernels. They come first, and need a long K.
m, op = forced_matmul("cuda")
shapes = [(132, 68, 260, 1), (67, 131, 131, 2), (1, 36, 1100, 17), (1, 33, 4200, 1)]
for way, (rows, columns, k, slices) in itertools.product(range(m.way_count()), shapes):
    a, b = numbers(1, rows, k), numbers(1, k, columns)
    for swapped, order in itertools.product((False, True), "CF"):
        if m.can_run(way, swapped, rows, columns) and (k < 1000 or way < UNTILED):
            operands = (cupy.asarray(np.asarray(x[0], order=order))[None] for x in (a, b))
            check(op(*operands, way, swapped, slices), a @ b)

if m.can_run(0, False, 0, 0):  # The tensor-core kernel, with a few and then many repairs.
    a, b = numbers(1, 300, 260) + 1, np.eye(260, dtype=np.float32)[None]
    a[0, 5, 9] = a[0, 299, 259] = a[0, 130:140, :100] = 1e-20
    check(op(cupy.asarray(a), cupy.asarray(b), 0, False, 1), a)
print("every kernel ran")
