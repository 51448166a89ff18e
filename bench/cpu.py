"""Times the CPU back end against plain C and PoCL, in new processes pinned to one or two cores."""

import ctypes
import functools
import os
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from common import HERE, Row, in_new_process, medians_in_turn, seconds_of

import kernbind as kb

MATMUL = HERE.parent / "examples/matmul.cu"
SIDE, CHECKED_SIDE, TILE = 512, 192, 16
LENGTHS = 1 << 16, 1 << 20, 1 << 24  # Fits a core's cache, the shared cache, or neither.

PLAIN_ADD = """
    void add(float *c, const float *a, const float *b, int n)
    {
        for (int i = 0; i < n; i++) c[i] = a[i] + b[i];
    }
"""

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


def seconds(*ways: Callable[[], object]) -> list[float]:
    return list(medians_in_turn(dict(enumerate(ways)), lambda: None, 15).values())


def add(check: bool, n: int) -> tuple[Callable[[], object], list[np.ndarray]]:
    c, a, b = arrays(n)
    kernel = kb.load(HERE / "add_kernel.cu", device="cpu", check=check).add_kernel
    run = functools.partial(kernel[n // 256, 256], c, a, b, n)
    run()
    assert np.array_equal(c, a + b)
    return run, [c, a, b]


def matmul(check: bool, n: int) -> Callable[[], object]:
    c, a, b = arrays(n, n)
    kernel = kb.load(MATMUL, device="cpu", check=check).matmul_kernel
    run = functools.partial(kernel[(n // TILE, n // TILE), (TILE, TILE)], c, a, b, n, n, n)
    run()
    assert np.allclose(c, np.einsum("ik,kj", a, b), rtol=1e-4)
    return run


def matmul_by_pocl(n: int) -> Callable[[], object] | None:
    try:
        import pyopencl as cl

        (platform,) = (p for p in cl.get_platforms() if "Portable" in p.name)
    except Exception:  # pyopencl or PoCL is not installed.
        return None
    text = MATMUL.read_text().partition("// Copies a and b")[0]
    for cuda, opencl in OPENCL_SPELLINGS.items():
        text = text.replace(cuda, opencl)
    context = cl.Context(platform.get_devices(cl.device_type.CPU))
    queue, kernel = cl.CommandQueue(context), cl.Program(context, text).build().matmul_kernel
    c, a, b = arrays(n, n)
    buffers = [cl.Buffer(context, cl.mem_flags.USE_HOST_PTR, hostbuf=x) for x in (c, a, b)]

    def run() -> None:
        kernel(queue, (n, n), (TILE, TILE), *buffers, *[np.int32(n)] * 3).wait()

    run()
    assert np.allclose(c, np.einsum("ik,kj", a, b), rtol=1e-4)
    return run


def time_adds(library: str) -> list[float]:
    times = []
    for n in LENGTHS:
        ours, operands = add(False, n)
        addresses = [ctypes.c_void_p(x.ctypes.data) for x in operands]
        times += seconds(ours, functools.partial(ctypes.CDLL(library).add, *addresses, n))
    return times


def time_matmuls(with_peer: bool) -> list[float]:
    peer = matmul_by_pocl(SIDE) if with_peer else None
    return seconds(matmul(False, SIDE), *([peer] if peer else []))


def time_checks() -> list[float]:
    """Returns the seconds per memory access of the add and of the matmul, with check=True."""
    n = CHECKED_SIDE
    # At each step, a matmul thread makes 4 accesses to fill the tiles and 2 * TILE to read them.
    counts = 3 << 22, n * n * (1 + n // TILE * (4 + 2 * TILE))
    times = seconds(add(True, 1 << 22)[0], matmul(True, n))
    return [each / count for each, count in zip(times, counts, strict=True)]


def time_first_load(check: bool) -> list[float]:
    return [seconds_of(matmul, check, TILE)]


def resident_bytes() -> list[float]:
    """Returns the process's resident memory after a launch of 100 blocks, and after 100,000."""
    kernel, (c, a, b) = kb.load(MATMUL, device="cpu").matmul_kernel, arrays(1, 1)
    sizes = []
    for blocks in 100, 100_000:
        kernel[blocks, (TILE, TILE)](c, a, b, 1, 1, 1)
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * 4096.0)
    return sizes


def on_cores(count: int, call: str, **variables: str) -> list[float]:
    cores = sorted(os.sched_getaffinity(0))[:count]
    script = f"import os; os.sched_setaffinity(0, {cores}); import cpu; print(*cpu.{call})"
    return in_new_process(script, POCL_MAX_PTHREAD_COUNT=str(count), **variables)


def measure_adds(scratch: Path) -> list[Row]:
    library = scratch / "plain_add.so"
    command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=PLAIN_ADD, text=True, check=True)
    times, rows = on_cores(1, f"time_adds({str(library)!r})"), []
    for n, ours, plain in zip(LENGTHS, times[::2], times[1::2], strict=True):
        figure = f"{ours * 1e6:.0f} to {plain * 1e6:.0f} us, {ours / plain:.2f}x"
        name = f"CPU add of {n:,} floats, to plain C"
        rows.append(Row(name, figure, "<= 1.3x", ours <= 1.3 * plain))
    return rows


def measure_matmuls() -> list[Row]:
    (alone,), (ours, *peer) = on_cores(1, "time_matmuls(False)"), on_cores(2, "time_matmuls(True)")
    name = f"CPU tiled matmul, {SIDE}^3"
    scaling = f"{ours * 1e3:.0f} to {alone * 1e3:.0f} ms, {alone / ours:.2f}x"
    rows = [Row(f"{name}, two cores to one", scaling, ">= 1.7x", alone >= 1.7 * ours)]
    if not peer:
        return [*rows, Row(f"{name}, to PoCL", "needs PoCL and pyopencl")]
    figure = f"{ours * 1e3:.0f} to {peer[0] * 1e3:.0f} ms, {ours / peer[0]:.2f}x"
    return [*rows, Row(f"{name}, to PoCL", figure, "<= 2x", ours <= 2 * peer[0])]


def measure(scratch: Path, arch: str) -> list[Row]:
    rows = measure_adds(scratch) + measure_matmuls()
    for name, cost in zip(("add", "tiled matmul"), on_cores(1, "time_checks()"), strict=True):
        figure = f"{cost * 1e9:.1f} ns an access"
        rows.append(Row(f"CPU checked {name}", figure, "<= 15 ns", cost <= 15e-9))
    for check in False, True:
        name, call = f"CPU first load{', checked' * check}", f"time_first_load({check})"
        caches = [tempfile.mkdtemp(dir=scratch) for _ in range(5)]
        load = statistics.median(on_cores(2, call, KERNBIND_CACHE_DIR=x)[0] for x in caches)
        rows.append(Row(name, f"{load:.2f} s", "<= 1.5 s", load <= 1.5))
    small, large = on_cores(2, "resident_bytes()")
    figure, met = f"{(large - small) / 1e6:.1f} MB more", large - small <= 1e6
    return [*rows, Row("CPU memory, 100 blocks to 100,000", figure, "<= 1 MB", met)]
