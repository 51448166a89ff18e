"""The work that cpu.py measures, in processes of its own. The first release must run this too.

Each case runs its work once and verifies the result. It returns a function that runs it again.
"""

import ctypes
import functools
import resource
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import HERE, require, seconds_of

import kernbind as kb

Run = Callable[[], object]

MATMUL = HERE.parent / "examples/matmul.cu"
MATMUL_KERNEL = MATMUL.read_text().partition("// Copies a and b")[0]
KERNELS = HERE / "cpu_kernels.cu"
TILE, BLOCK = 16, 256

OPENCL_SPELLINGS = {
    "constexpr int TILE = 16;": "#define TILE 16",
    "__global__": "__kernel",
    "const float *": "const __global float*",
    "float *c": "__global float *c",
    "__shared__": "__local",
    "__syncthreads()": "barrier(CLK_LOCAL_MEM_FENCE)",
    "threadIdx.x": "get_local_id(0)",
    "threadIdx.y": "get_local_id(1)",
    "blockIdx.x": "get_group_id(0)",
    "blockIdx.y": "get_group_id(1)",
}


def arrays(*shape: int) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [np.zeros(shape, "f"), random.random(shape, "f"), random.random(shape, "f")]


def is_product(c: np.ndarray, a: np.ndarray, b: np.ndarray) -> bool:
    return np.allclose(c, np.einsum("ik,kj", a, b), rtol=1e-4)  # `@` would start BLAS's threads.


def add(n: int, check: bool = False) -> Run:
    c, a, b = arrays(n)
    kernel = kb.load(HERE / "add_kernel.cu", device="cpu", check=check).add_kernel
    run = functools.partial(kernel[n // BLOCK, BLOCK], c, a, b, n)
    run()
    require(np.array_equal(c, a + b), "the add")
    return run


def add_in_c(n: int, library: str) -> Run:
    c, a, b = arrays(n)
    addresses = [x.ctypes.data_as(ctypes.c_void_p) for x in (c, a, b)]  # These hold the arrays.
    run = functools.partial(ctypes.CDLL(library).add, *addresses, n)
    run()
    require(np.array_equal(c, a + b), "the C loop")
    return run


def matmul(n: int, check: bool = False) -> Run:
    c, a, b = arrays(n, n)
    kernel = kb.load_source(MATMUL_KERNEL, device="cpu", check=check).matmul_kernel
    run = functools.partial(kernel[(n // TILE, n // TILE), (TILE, TILE)], c, a, b, n, n, n)
    run()
    require(is_product(c, a, b), "the tiled matmul")
    return run


def pocl_devices() -> list[object]:
    try:
        import pyopencl as cl

        (platform,) = (p for p in cl.get_platforms() if "Portable" in p.name)
        return platform.get_devices(cl.device_type.CPU)
    except Exception:  # pyopencl or PoCL is not installed.
        return []


def matmul_by_pocl(n: int) -> Run:
    import pyopencl as cl

    text = MATMUL_KERNEL
    for cuda, opencl in OPENCL_SPELLINGS.items():
        text = text.replace(cuda, opencl)
    context = cl.Context(pocl_devices())
    queue, kernel = cl.CommandQueue(context), cl.Program(context, text).build().matmul_kernel
    c, a, b = arrays(n, n)
    buffers = [cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=x) for x in (c, a, b)]

    def run() -> None:
        kernel(queue, (n, n), (TILE, TILE), *buffers, *[np.int32(n)] * 3).wait()

    run()
    require(is_product(c, a, b), "PoCL")
    return run


def row_sums(rows: int, width: int) -> Run:
    sums, x = np.zeros(rows, "f"), arrays(rows, width)[1]
    run = functools.partial(kb.load(KERNELS, device="cpu").row_sums[rows, BLOCK], sums, x, width)
    run()
    require(np.allclose(sums, x.sum(1, dtype=float), rtol=1e-5), "the row sums")
    return run


def mandelbrot(side: int, limit: int) -> Run:
    steps, expected = np.zeros((2, side, side), np.int32)
    kernel = kb.load(KERNELS, device="cpu").mandelbrot
    run = functools.partial(kernel[(side // TILE, side // TILE), (TILE, TILE)], steps, side, limit)
    run()
    axis = 2.5 * np.arange(side) / side
    c = (axis - 2 + 1j * (axis[:, None] - 1.25)).ravel()
    z, inside = np.zeros_like(c), np.arange(c.size)
    for _ in range(limit):
        expected.flat[inside] += 1
        z = z * z + c[inside]
        stays = z.real**2 + z.imag**2 <= 4
        z, inside = z[stays], inside[stays]
    # At the set's edge, a difference in the last bit changes the count.
    require(np.mean(steps != expected) < 0.005, "the Mandelbrot set")
    return run


def collatz(n: int) -> Run:
    steps, expected = np.zeros((2, n), np.int32)
    run = functools.partial(kb.load(KERNELS, device="cpu").collatz[n // BLOCK, BLOCK], steps, n)
    run()
    x, going = np.arange(2, n + 1), np.arange(1, n)
    while going.size:
        expected[going] += 1
        x = np.where(x % 2, 3 * x + 1, x // 2)
        x, going = x[x != 1], going[x != 1]
    require(np.array_equal(steps, expected), "the Collatz counts")
    return run


def serve(run: Run) -> None:
    """Prints an empty line, and then the seconds of one run for each line of input."""
    print(flush=True)
    for _ in sys.stdin:
        run()  # Another process has had the processor's caches since the last turn.
        print(seconds_of(run), flush=True)


def first_load_seconds(with_launcher: bool, check: bool) -> float:
    """Includes a launch of one block, so that work which a load puts off counts too."""
    text, (c, a, b) = MATMUL.read_text() if with_launcher else MATMUL_KERNEL, arrays(TILE, TILE)

    def load_and_run() -> None:
        m = kb.load_source(text, device="cpu", check=check)
        run = m.matmul if with_launcher else m.matmul_kernel[1, (TILE, TILE)]
        run(c, a, b, TILE, TILE, TILE)

    seconds = seconds_of(load_and_run)
    require(is_product(c, a, b), "the first launch")
    return seconds


def memory_growth() -> float:
    """Returns how many more bytes are resident after a launch of 100,000 blocks than of 100."""
    kernel, (c, a, b) = kb.load_source(MATMUL_KERNEL, device="cpu").matmul_kernel, arrays(1, 1)
    pages = []
    for blocks in 100, 100_000:
        c.fill(0)
        kernel[blocks, (TILE, TILE)](c, a, b, 1, 1, 1)
        pages.append(int(Path("/proc/self/statm").read_text().split()[1]))
        require(is_product(c, a, b), f"a launch of {blocks} blocks")
    return (pages[1] - pages[0]) * resource.getpagesize()
