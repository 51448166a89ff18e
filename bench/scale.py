"""Measures how load time grows with the number of kernels. Needs CUDA but no GPU; takes minutes."""

import ctypes
import statistics
from collections.abc import Callable
from pathlib import Path

from common import Row, seconds_of
from cuda import pathfinder

from kernbind._loading.load import build

FEW, MANY = 200, 2000
KERNEL = """__global__ void k{0}(float *y, const float *x, int n) {{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = x[i] * {0}.5f;
}}
"""


def source(count: int, more: str = "") -> bytes:
    return ("".join(map(KERNEL.format, range(count))) + more).encode()


def row(name: str, few: float, many: float, has_target: bool = True) -> Row:
    figure = f"{few * 1e3:,.1f} to {many * 1e3:,.1f} ms, {many / few:.1f}x"
    target = ("<= 10x", many <= 10 * few) if has_target else ()
    return Row(f"{FEW} to {MANY} kernels: {name}", figure, *target)


def plain_nvrtc(count: int) -> None:
    nvrtc = ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("nvrtc").abs_path)
    program, options = ctypes.c_void_p(), (ctypes.c_char_p * 2)(b"-arch=sm_90", b"--no-cache")
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source(count), b"k.cu", 0, None, None)
    if nvrtc.nvrtcCompileProgram(program, len(options), options):
        raise SystemExit("NVRTC failed")
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))


def measure(scratch: Path, arch: str) -> list[Row]:
    ways: dict[str, Callable[[int], object]] = {
        "NVRTC": lambda count: build(source(count), arch="sm_90"),
        "host code": lambda count: build(source(count, "void host() {}"), arch="sm_90"),
        "the CPU": lambda count: build(source(count), device="cpu"),
    }
    rows = []
    for name, way in ways.items():
        way(1)  # Warm up, so that loading the compiler is not timed.
        rows.append(row(f"first load, {name}", *(seconds_of(way, count) for count in (FEW, MANY))))
        cached = [statistics.median(seconds_of(way, n) for _ in range(9)) for n in (FEW, MANY)]
        rows.append(row(f"cached, {name}", *cached))
    plain_nvrtc(1)
    return [*rows, row("NVRTC alone", *(seconds_of(plain_nvrtc, n) for n in (FEW, MANY)), False)]
