"""Times the CPU back end against the first release's, plain C and PoCL.

Each runs in a process of its own, pinned to one or two cores, and they take turns.
`python bench/cpu.py matmul load` makes only those measurements; MEASUREMENTS has the names.
released.py builds the first release, unless KERNBIND_BENCH_RELEASED names a folder that has it.
"""

import contextlib
import functools
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cpu_cases
import released
from common import HERE, Row, in_new_process, show

TURNS, LOADS = 15, 5
SIDE, CHECKED_SIDE = 512, 192
LENGTHS = 1 << 16, 1 << 20, 1 << 24  # Fits a core's cache, the shared cache, or neither.
MATMUL = f"matmul({SIDE})"

PLAIN_ADD = """
    void add(float *c, const float *a, const float *b, int n)
    {
        for (int i = 0; i < n; i++) c[i] = a[i] + b[i];
    }
"""


class Way(NamedTuple):
    """A call to a function of cpu_cases.py, and where to make it."""

    call: str
    cores: int = 1
    site: Path | None = None  # The folder of another kernbind than this process's.

    def script(self, outer: str) -> str:
        cores = sorted(os.sched_getaffinity(0))[: self.cores]
        return (
            f"import os, sys; os.sched_setaffinity(0, {cores}); "
            + (f"sys.path.insert(0, {str(self.site)!r}); " if self.site else "")
            + f"import cpu_cases; {outer}(cpu_cases.{self.call})"
        )

    def value(self, **variables: str) -> float:
        return in_new_process(self.script("print"), **variables)[0]

    def start(self) -> subprocess.Popen[str]:
        command = [sys.executable, "-c", self.script("cpu_cases.serve")]
        variables = {**os.environ, "POCL_MAX_PTHREAD_COUNT": str(self.cores)}
        pipe = subprocess.PIPE
        return subprocess.Popen(
            command, stdin=pipe, stdout=pipe, cwd=HERE, env=variables, text=True, bufsize=1
        )


def answer_of(process: subprocess.Popen[str]) -> str:
    if not (line := process.stdout.readline()):
        raise SystemExit(f"this failed: {process.args[-1]}")
    return line


def seconds(*ways: Way) -> list[float]:
    """Times the cases in turn, and returns their medians."""
    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(way.start()) for way in ways]
        for process in processes:
            answer_of(process)
        samples: list[list[float]] = [[] for _ in ways]
        for _ in range(TURNS):
            for process, times in zip(processes, samples, strict=True):
                process.stdin.write("\n")
                times.append(float(answer_of(process)))
    return [statistics.median(times) for times in samples]


@functools.cache
def released_site() -> Path | str:
    """Returns the first release's folder, or the reason why there is none."""
    try:
        return released.site()
    except released.UnavailableError as error:
        return str(error)


def with_released(way: Way) -> list[Way]:
    site = released_site()
    return [way, way._replace(site=site)] if isinstance(site, Path) else [way]


def both(ours: float, theirs: float) -> str:
    return f"{ours * 1e3:#.4g} to {theirs * 1e3:#.4g} ms"


def time_row(name: str, ours: float, theirs: float, most: float | None = None) -> Row:
    figure = f"{both(ours, theirs)}, {ours / theirs:.2f}x"
    return Row(name, figure, f"<= {most}x", ours <= most * theirs) if most else Row(name, figure)


def speed_row(name: str, ours: float, theirs: float, least: float) -> Row:
    figure = f"{both(ours, theirs)}, {theirs / ours:.2f}x as fast"
    return Row(name, figure, f">= {least}x", theirs >= least * ours)


def released_row(name: str, times: list[float], *, most: float = 0, least: float = 0) -> Row:
    """`times` are those of `with_released`. The target is `most` in time, or `least` in speed."""
    name = f"{name}, to {released.NAME}"
    if len(times) == 1:
        return Row(name, f"{times[0] * 1e3:#.4g} ms; not compared: {released_site()}")
    return speed_row(name, *times, least) if least else time_row(name, *times, most)


def measure_adds(scratch: Path) -> Iterator[Row]:
    library = scratch / "plain_add.so"
    command = ["cc", "-O3", "-march=native", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=PLAIN_ADD, text=True, check=True)
    for n in LENGTHS:
        times = seconds(Way(f"add({n})"), Way(f"add_in_c({n}, {str(library)!r})"))
        most = 2 if n == max(LENGTHS) else None
        yield time_row(f"CPU add of {n:,} floats, to plain C", *times, most)


def measure_matmul(scratch: Path) -> Iterator[Row]:
    name, ways = f"CPU tiled matmul, {SIDE}^3", with_released(Way(MATMUL, 2))
    peers = [Way(f"matmul_by_pocl({SIDE})", 2)] if cpu_cases.pocl_devices() else []
    times = seconds(*ways, *peers)
    yield released_row(name, times[: len(ways)], least=2.5)
    if peers:
        yield speed_row(f"{name}, to PoCL", times[0], times[-1], 1)
    else:
        yield Row(f"{name}, to PoCL", "needs PoCL and pyopencl")


def measure_scaling(scratch: Path) -> Iterator[Row]:
    name = f"CPU tiled matmul, {SIDE}^3, two cores to one"
    if len(os.sched_getaffinity(0)) < 2:
        yield Row(name, "needs two cores")
    else:
        yield speed_row(name, *seconds(Way(MATMUL, 2), Way(MATMUL, 1)), 1.7)


def measure_shuffles(scratch: Path) -> Iterator[Row]:
    times = seconds(*with_released(Way("row_sums(2048, 1024)")))
    yield released_row("CPU shuffle sums of 2,048 rows of 1,024", times, least=4)


def measure_divergence(scratch: Path) -> Iterator[Row]:
    cases = {"Mandelbrot, 512^2": "mandelbrot(512, 256)", "Collatz, 2^17": "collatz(1 << 17)"}
    for name, call in cases.items():
        yield released_row(f"CPU divergent {name}", seconds(*with_released(Way(call))), most=3)


def measure_checks(scratch: Path) -> Iterator[Row]:
    cases = {"add": "add(1 << 22, True)", "tiled matmul": f"matmul({CHECKED_SIDE}, True)"}
    for name, call in cases.items():
        yield released_row(f"CPU checked {name}", seconds(*with_released(Way(call))), most=2)


def measure_loads(scratch: Path) -> Iterator[Row]:
    def first_loads(with_launcher: bool, check: bool) -> list[float]:
        ways = with_released(Way(f"first_load_seconds({with_launcher}, {check})", 2))
        turns = [
            [way.value(KERNBIND_CACHE_DIR=tempfile.mkdtemp(dir=scratch)) for way in ways]
            for _ in range(LOADS)
        ]
        return [statistics.median(times) for times in zip(*turns, strict=True)]

    yield released_row("CPU first load of a kernel", first_loads(False, False), most=0.2)
    yield released_row("CPU first load of a kernel, checked", first_loads(False, True), most=2)
    yield released_row("CPU first load of a launcher", first_loads(True, False))


def measure_memory(scratch: Path) -> Iterator[Row]:
    growth = Way("memory_growth()", 2).value()
    figure = f"{growth / 1e6:.1f} MB more"
    yield Row("CPU memory, 100 blocks to 100,000", figure, "<= 1 MB", growth <= 1e6)


MEASUREMENTS = {
    "add": measure_adds,
    "matmul": measure_matmul,
    "scaling": measure_scaling,
    "shuffles": measure_shuffles,
    "divergence": measure_divergence,
    "check": measure_checks,
    "load": measure_loads,
    "memory": measure_memory,
}


def measure(scratch: Path, arch: str) -> list[Row]:
    return [row for measurement in MEASUREMENTS.values() for row in measurement(scratch)]


def main() -> None:
    names = sys.argv[1:] or MEASUREMENTS
    if unknown := [name for name in names if name not in MEASUREMENTS]:
        raise SystemExit(f"no measurement is named {unknown[0]}; choose: {' '.join(MEASUREMENTS)}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNBIND_CACHE_DIR"] = f"{scratch}/cache"
        for name in names:
            show(list(MEASUREMENTS[name](Path(scratch))))


if __name__ == "__main__":
    main()
