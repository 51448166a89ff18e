"""Timing, reporting and build helpers for the benchmarks."""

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
    """One line of the report. `met` is None if the row has no target."""

    name: str
    figure: str
    target: str = ""
    met: bool | None = None


def show(rows: list[Row]) -> None:
    for row in rows:
        verdict = "" if row.met is None else f"{'met' if row.met else 'MISSED'}: {row.target}"
        print(f"{row.name:<54}{row.figure:<40}{verdict}".rstrip(), flush=True)


def require(is_right: object, what: str) -> None:
    if not is_right:
        raise SystemExit(f"{what} gave a wrong result")


def repeat(statement: str, names: dict[str, object], then: str = "") -> Callable[[], None]:
    """Returns a function that runs `statement` CALLS times, with no wrapper call, then `then`."""
    exec(f"def loop(turns=(None,) * {CALLS}):\n for _ in turns: {statement}\n {then}", names)
    return names.pop("loop")


def seconds_of(function: Callable[..., object], *args: object, **named: object) -> float:
    start = time.perf_counter()
    function(*args, **named)
    return time.perf_counter() - start


def medians_in_turn(
    ways: Mapping[Key, Callable[[], object]], wait: Callable[[], None], rounds: int = ROUNDS
) -> dict[Key, float]:
    """Times the functions in turn, each followed by `wait`. Returns their medians in seconds."""
    samples: dict[Key, list[float]] = {name: [] for name in ways}
    for _ in range(rounds):
        for name, way in ways.items():
            start = time.perf_counter()
            way()
            wait()
            samples[name].append(time.perf_counter() - start)
    return {name: statistics.median(times) for name, times in samples.items()}


def interleaved(loops: dict[str, Callable[[], None]], wait: Callable[[], None]) -> dict[str, float]:
    """Times loops of CALLS calls in turn. Returns each loop's microseconds per call."""
    return {name: each / CALLS * 1e6 for name, each in medians_in_turn(loops, wait).items()}


def nvcc_shared(source: str, output: Path, *options: str, arch: str) -> None:
    command = ["nvcc", "-shared", "-Xcompiler=-fPIC", f"-arch={arch}", HERE / source, "-o", output]
    subprocess.run([*command, *options], check=True)


def bundle_of(source: str, scratch: Path, arch: str) -> Path:
    """Builds a bundle for sm_80, sm_90, `arch` and the CPU, and returns its path."""
    path = scratch / Path(source).with_suffix(".kb")
    command = ["kernbind", "build", HERE / source, "-o", path, "--arch", f"80,90,{arch},cpu"]
    subprocess.run([sys.executable, "-m", *command], check=True)
    return path


def in_new_process(script: str, **variables: str) -> list[float]:
    """Runs a Python script with extra environment variables. Returns the numbers it prints."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(script)],
        env={**os.environ, **variables},
        cwd=HERE,
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    return [float(word) for word in done.stdout.split()]
