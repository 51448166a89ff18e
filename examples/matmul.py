"""Multiplies matrices with matmul.cu: through its launcher, then by launching its kernel."""

import time
from pathlib import Path

import numpy as np

import kernbind as kb

start = time.perf_counter()
m = kb.load(Path(__file__).with_name("matmul.cu"))
print(f"loaded matmul.cu for {m.device} in {time.perf_counter() - start:.3f} s")

size = 256 if m.device == "cpu" else 2048
a, b = np.random.default_rng(0).standard_normal((2, size, size), dtype=np.float32)
expected = a.astype(np.float64) @ b

for name, function in [
    ("matmul(...)", m.matmul),
    ("matmul_kernel[grid, block](...)", m.matmul_kernel[(size // 16, size // 16), (16, 16)]),
]:
    for _ in range(2):  # Time the second call, since the first also initialises the device.
        c = np.full((size, size), np.nan, np.float32)
        start = time.perf_counter()
        function(c, a, b, size, size, size)
        seconds = time.perf_counter() - start
    error = np.linalg.norm(c - expected) / np.linalg.norm(expected)
    if not error < 1e-5:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.1e}")
    print(
        f"{name}: {size}x{size} on {m.device} in {seconds * 1e3:.1f} ms with copies, "
        f"{2 * size**3 / seconds / 1e9:.1f} GFLOP/s, relative error {error:.1e}"
    )
