"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).parent
CALLS, ROUNDS = 2000, 31


class Row(NamedTuple):
    name: str
    figure: str
    target: str = ""
    met: bool | None = None


def repeat(statement: str, names: dict[str, object], then: str = "") -> Callable[[], None]:
    """A loop with the statement written in it, so that no way pays for a wrapper."""
    exec(f"def loop(turns=(None,) * {CALLS}):\n for _ in turns: {statement}\n {then}", names)
    return names.pop("loop")


def interleaved(loops: dict[str, Callable[[], None]], wait: Callable[[], None]) -> dict[str, float]:
    """Each loop's median time for one call, in microseconds, with the loops taking turns."""
    samples: dict[str, list[float]] = {name: [] for name in loops}
    for _ in range(ROUNDS):
        for name, loop in loops.items():
            start = time.perf_counter()
            loop()
            wait()
            samples[name].append((time.perf_counter() - start) / CALLS * 1e6)
    return {name: statistics.median(times) for name, times in samples.items()}


def nvcc_shared(source: str, output: Path, *options: str, arch: str) -> None:
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-arch={arch}", HERE / source, "-o", output]
    subprocess.run([*command, *options], check=True)


def in_new_process(script: str, **variables: str) -> list[float]:
    """The numbers that the script prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**os.environ, **variables},
        cwd=HERE,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [float(word) for word in done.stdout.split()]
