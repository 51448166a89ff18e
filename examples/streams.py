"""Uses two streams and pinned memory to copy one chunk while the device computes another."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import kernbind as kb

m = kb.load(Path(__file__).with_suffix(".cu"))
kepler = m.kepler.op("mean[*n] -> anomaly[*n]", bind={"e": 0.9})

CHUNKS, LENGTH = 16, 1 << (12 if m.device == "cpu" else 22)
source = kb.empty((CHUNKS, LENGTH), "float32", pinned=True)
result = kb.empty((CHUNKS, LENGTH), "float32", pinned=True)
np.random.default_rng(0).random(dtype=np.float32, out=source.numpy())
streams = kb.Stream(), kb.Stream()


def serial() -> None:
    result[...] = kepler(kb.asarray(source))


def overlapped() -> None:
    for chunk in range(CHUNKS):
        with streams[chunk % 2]:
            result[chunk] = kepler(kb.asarray(source[chunk]))


def check(way: Callable[[], None]) -> None:
    result[...] = 0
    way()
    x = result.numpy()  # numpy() waits for the copies.
    np.testing.assert_allclose(x - 0.9 * np.sin(x), source.numpy(), atol=1e-6)


for way in serial, overlapped:
    check(way)
    print(f"{way.__name__:<11} {kb.bench(way)}")
