"""A histogram op: a scalar sizes the output, zeros= clears it, and the grid suits the device."""

from pathlib import Path

import numpy as np

import kernbind as kb

m = kb.load(Path(__file__).with_name("histogram.cu"))
histogram = m.histogram.op(
    "x[*n] -> counts[bins]",
    grid="min(cdiv(n, 256), 4 * sm_count)",
    shared="bins * sizeof(int)",
    zeros=["counts"],
    requires="bins > 0",
)

x = np.random.default_rng(0).integers(-512, 512, (300, 400)).astype(np.float32) / 64
counts = histogram(x, bins=8, low=-4, high=4)
if not np.array_equal(counts, np.histogram(x[x < 4], 8, (-4, 4))[0]):
    raise SystemExit(f"the counts are wrong: {counts}")
print("counts", counts.tolist())
