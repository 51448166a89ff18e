"""Times the runtime: allocation against CuPy's, overlapped copies, and replaying a graph."""

import contextlib
import io
import runpy
from collections.abc import Callable
from pathlib import Path

import cupy
import numpy as np
import torch
from common import HERE, ROUNDS, Row, interleaved, medians_in_turn, repeat, require

import kernbind as kb

N, LAUNCHES = 256, 100


def waited(ways: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Returns each function's median microseconds, from an idle GPU to the end of its work."""
    return {name: each * 1e6 for name, each in medians_in_turn(ways, kb.synchronize).items()}


def allocation() -> list[Row]:
    rows = []
    for title, shape in ("1 KiB", N), ("64 MiB", (4096, 4096)):
        names = {"shape": shape, "dtype": np.float32}
        loops = {
            xp.__name__: repeat("empty(shape, dtype)", names | {"empty": xp.empty})
            for xp in (kb, cupy)
        }
        ours, theirs = interleaved(loops, kb.synchronize).values()
        figure = f"{ours:.2f} us, CuPy {theirs:.2f}, {ours / theirs:.2f}x"
        name = f"runtime: kb.empty and its release, {title}"
        rows.append(Row(name, figure, "<= 1x", ours <= theirs))
    return rows


def overlap() -> list[Row]:
    with contextlib.redirect_stdout(io.StringIO()):  # The example verifies its own results.
        example = runpy.run_path(str(HERE.parent / "examples/streams.py"))
    count = example["source"].size
    hosts = [torch.empty(count, pin_memory=True) for _ in range(2)]
    devices = [torch.empty(count, device="cuda") for _ in range(2)]
    copies = [(hosts[0], devices[0]), (devices[1], hosts[1])]  # A download and an upload.
    streams = [torch.cuda.Stream() for _ in copies]

    def both_ways() -> None:
        for stream, (target, source) in zip(streams, copies, strict=True):
            with torch.cuda.stream(stream):
                target.copy_(source, non_blocking=True)

    ways = {name: example[name] for name in ("serial", "overlapped")}
    serial, both, bus = waited(ways | {"bus": both_ways}).values()
    figure = f"{both / 1000:.2f} ms, serial {serial / 1000:.2f}, {serial / both:.2f}x"
    return [
        Row("runtime: two streams, pinned memory", figure, ">= 1.3x", serial >= 1.3 * both),
        Row("runtime: its bytes both ways at once, by PyTorch", f"{bus / 1000:.2f} ms"),
    ]


def graph() -> Row:
    kernel = kb.load(HERE / "add_kernel.cu").add_kernel[1, N]
    total, ones = kb.zeros(N), kb.asarray(np.ones(N, np.float32))

    def launches() -> None:
        for _ in range(LAUNCHES):
            kernel(total, total, ones, N)

    with kb.Graph() as recorded:
        launches()
    made, replayed = waited({"launches": launches, "replay": recorded.launch}).values()
    require(total.tolist() == [2 * ROUNDS * LAUNCHES] * N, "the graph")
    figure = f"{replayed:.0f} us, launches {made:.0f}, {made / replayed:.2f}x"
    return Row(f"runtime: a graph of {LAUNCHES} launches", figure, ">= 2x", made >= 2 * replayed)


def measure(scratch: Path, arch: str) -> list[Row]:
    return [*allocation(), *overlap(), graph()]
