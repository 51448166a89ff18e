"""Times kb.ops against cuBLAS, PyTorch and CuPy, each called from Python as a user would."""

import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np
import torch
from common import Row, require

import kernbind as kb

TURNS, UNTIMED, TIMED, ROUND_SECONDS = 2, 10, 5, 0.02
SQUARES = {1024: 1.5, 2048: 0, 4096: 3.0, 8192: 3.0}  # Size: target speedup, or 0 for none.
# Each shape is (batch, m, n, k, whether b is a transposed view, as a linear layer's weights are).
SHAPES = {
    "ragged": [
        (1, 513, 513, 513, False),
        (1, 1000, 1000, 1000, False),
        (1, 2049, 2049, 2049, False),
        (1, 4097, 4095, 4099, False),
        (1, 1537, 2500, 777, True),
        (1, 5000, 7000, 300, False),
        (1, 3000, 200, 3000, False),
    ],
    "skinny": [
        (1, 1, 4096, 4096, False),
        (1, 16, 4096, 4096, True),
        (1, 64, 4096, 4096, False),
        (1, 256, 4096, 4096, True),
        (1, 4096, 4096, 64, False),
        (1, 128, 128, 65536, False),
        (1, 65536, 256, 256, False),
    ],
    "batched": [
        (512, 64, 64, 64, False),
        (256, 128, 128, 128, False),
        (96, 1024, 1024, 64, True),
        (32, 512, 512, 512, False),
        (16, 1000, 1000, 1000, True),
        (8, 2048, 2048, 2048, False),
    ],
}


def seconds_for(function: Callable[[], object], calls: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / calls


def race(*functions: Callable[[], object]) -> list[float]:
    """Times the functions in turn, and returns each one's median seconds per call. Each turn starts
    with untimed rounds, so that the GPU's clock settles under that function's power draw."""
    times: list[list[float]] = [[] for _ in functions]
    for _ in range(TURNS):
        for function, found in zip(functions, times, strict=True):
            function()
            calls = max(2, round(ROUND_SECONDS / seconds_for(function, 5)))
            found += [seconds_for(function, calls) for _ in range(UNTIMED + TIMED)][UNTIMED:]
    return [statistics.median(found) for found in times]


def product(
    batch: int, m: int, n: int, k: int, transposed: bool, method: str = "auto"
) -> list[float]:
    """Returns the TFLOP/s of kernbind and of cuBLAS for one shape of matrix product."""
    a = torch.randn(batch, m, k, device="cuda").squeeze(0)
    b = torch.randn(batch, *((n, k) if transposed else (k, n)), device="cuda").squeeze(0)
    b = b.mT if transposed else b
    require((kb.ops.matmul(a, b, method) - a @ b).abs().max() < 1e-4 * k**0.5, "matmul")
    times = race(lambda: kb.ops.matmul(a, b, method), lambda: torch.matmul(a, b))
    return [2e-12 * batch * m * n * k / seconds for seconds in times]


def versus(name: str, ours: float, theirs: float, unit: str, least: float = 0) -> Row:
    target = (f">= {least}x", ours / theirs >= least) if least else ()
    return Row(name, f"{ours:.1f} to {theirs:.1f} {unit}, {ours / theirs:.3f}x", *target)


def products(figures: Path) -> list[Row]:
    torch.backends.cuda.matmul.allow_tf32 = False
    groups = {"square": [(1, n, n, n, False) for n in SQUARES], **SHAPES}
    rows, found = [], []
    for group, shapes in groups.items():
        for batch, m, n, k, transposed in shapes:
            rates = product(batch, m, n, k, transposed)
            name = f"{f'{batch} of ' * (batch > 1)}{m} x {n} x {k}{', b.T' * transposed}"
            least = SQUARES[m] if group == "square" else 0.8
            rows.append(versus(f"matmul to cuBLAS: {name}", *rates, "TFLOP/s", least))
            found.append((group, name, *rates))
    figures.write_text(json.dumps([torch.cuda.get_device_name(), found]))
    mean = statistics.geometric_mean(x[2] / x[3] for x in found[len(SQUARES) :])
    plain = product(1, 4096, 4096, 4096, False, "fp32")
    return [
        *rows,
        Row("matmul: mean of all but the squares", f"{mean:.2f}x", ">= 1.5x", mean >= 1.5),
        versus('matmul to cuBLAS: 4096 cubed, method="fp32"', *plain, "TFLOP/s"),
    ]


def sums() -> list[Row]:
    x, y = (torch.randn(2**28 + 1, device="cuda") for _ in range(2))
    rows = []
    for name, a, b, least in ("", x[:-1], y[:-1], 0.99), (", misaligned", x[1:], y[1:], 0):
        require(torch.equal(kb.ops.add(a, b), a + b), "add")
        times = race(lambda a=a, b=b: kb.ops.add(a, b), lambda a=a, b=b: torch.add(a, b))
        rates = (3e-9 * a.nbytes / seconds for seconds in times)
        rows.append(versus(f"add to torch.add: 2^28 floats{name}", *rates, "GB/s", least))
    return rows


def grays() -> list[Row]:
    rows = []
    for dtype, count, channels in (torch.uint8, 32, 3), (torch.uint8, 32, 4), (torch.float32, 8, 3):
        frames = torch.randint(0, 256, (count, 2160, 3840, channels), dtype=dtype, device="cuda")
        gray, target = kb.ops.rgb_to_gray(frames), torch.empty_like(frames)
        exact = frames[-1, ..., :3].float() @ torch.tensor([0.299, 0.587, 0.114], device="cuda")
        require((gray[-1] - exact).abs().max() < 0.51, "rgb_to_gray")
        ours, copy = race(
            lambda x=frames: kb.ops.rgb_to_gray(x), lambda x=frames, y=target: y.copy_(x)
        )
        rates = 1e-9 * (frames.nbytes + gray.nbytes) / ours, 2e-9 * frames.nbytes / copy
        name = f"rgb_to_gray to a copy: {count} 4K, {channels} of {str(dtype)[6:]}"
        rows.append(versus(name, *rates, "GB/s", 0.85))
    return rows


def round_trips() -> list[Row]:
    a, b = (np.random.default_rng(seed).random(2**26, np.float32) for seed in (0, 1))
    out = np.zeros_like(a)
    require(np.array_equal(kb.ops.add(a, b, out=out), a + b), "add of NumPy arrays")
    ours, theirs, alone = race(
        lambda: kb.ops.add(a, b, out=out),
        lambda: (cupy.asarray(a) + cupy.asarray(b)).get(out=out),
        lambda: np.add(a, b, out=out),
    )
    figure = f"{ours * 1e3:.1f} to {theirs * 1e3:.1f} ms, {theirs / ours:.2f}x"
    return [
        Row("add to CuPy: two 256 MiB NumPy arrays", figure, ">= 3x", theirs / ours >= 3),
        Row("add: NumPy alone", f"{alone * 1e3:.1f} ms"),
    ]


def measure(scratch: Path, arch: str) -> list[Row]:
    figures = Path(__file__).parents[1] / "build/matmul.json"  # chart.py reads this file.
    figures.parent.mkdir(exist_ok=True)
    rows = [*products(figures), *sums(), *grays(), *round_trips()]
    torch.cuda.empty_cache()
    return rows
