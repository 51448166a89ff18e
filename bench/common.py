"""What the benchmarks share."""

import os
import statistics
import subprocess
import sys
import textwrap
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

HERE = Path(__file__).parent
CALLS, ROUNDS = 2000, 31
Key = TypeVar("Key")


class Row(NamedTuple):
    name: str
    figure: str
    target: str = ""
    met: bool | None = None


def repeat(statement: str, names: dict[str, object], then: str = "") -> Callable[[], None]:
    """A loop with the statement written in it, so that no way pays for a wrapper."""
    exec(f"def loop(turns=(None,) * {CALLS}):\n for _ in turns: {statement}\n {then}", names)
    return names.pop("loop")


def medians_in_turn(
    ways: Mapping[Key, Callable[[], object]], wait: Callable[[], None], rounds: int = ROUNDS
) -> dict[Key, float]:
    """Each way's median time in seconds, with the ways taking turns."""
    samples: dict[Key, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            wait()
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def interleaved(loops: dict[str, Callable[[], None]], wait: Callable[[], None]) -> dict[str, float]:
    """Each loop's time for one call, in microseconds."""
    return {name: each / CALLS * 1e6 for name, each in medians_in_turn(loops, wait).items()}


def nvcc_shared(source: str, output: Path, *options: str, arch: str) -> None:
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-arch={arch}", HERE / source, "-o", output]
    subprocess.run([*command, *options], check=True)


def bundle_of(source: str, scratch: Path, arch: str) -> Path:
    """With the usual architectures, and this GPU's."""
    path = scratch / Path(source).with_suffix(".kb")
    command = ["kernbind", "build", HERE / source, "-o", path, "--arch", f"80,90,{arch},cpu"]
    subprocess.run([sys.executable, "-m", *command], check=True)
    return path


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
