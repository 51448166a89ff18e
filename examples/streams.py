"""Two streams and pinned memory: one chunk comes back from the device while the next goes there."""

from pathlib import Path

import numpy as np

import kernbind as kb

m = kb.load(Path(__file__).with_suffix(".cu"))
distance = m.distance.op("x[*n] -> y[*n]", bind={"height": 2.0})

CHUNKS, LENGTH = 16, 1 << (16 if m.device == "cpu" else 22)
source = kb.empty((CHUNKS, LENGTH), "float32", pinned=True)
result = kb.empty((CHUNKS, LENGTH), "float32", pinned=True)
np.random.default_rng(0).random(dtype=np.float32, out=source.numpy())
streams = kb.Stream(), kb.Stream()


def serial() -> None:
    result[...] = distance(kb.asarray(source))


def overlapped() -> None:
    for chunk in range(CHUNKS):
        with streams[chunk % 2]:
            result[chunk] = distance(kb.asarray(source[chunk]))


expected = np.hypot(source.numpy(), 2)
for way in serial, overlapped:
    result[...] = 0
    way()
    np.testing.assert_allclose(result.numpy(), expected, rtol=1e-6)  # This waits for the copies.
    print(f"{way.__name__:<11} {kb.bench(way)}")
