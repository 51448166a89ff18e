"""Times `import kernbind` and kb.load. Each measurement runs in a new process."""

import statistics
import tempfile
from pathlib import Path

from common import Row, bundle_of, in_new_process, nvcc_shared, seconds_of

REPEATS = 5

IMPORT = """
    import time, numpy
    def resident():
        return int(open("/proc/self/statm").read().split()[1]) * 4096 / 1e6
    before, start = resident(), time.perf_counter()
    import kernbind
    print((time.perf_counter() - start) * 1e3, resident() - before)
"""

# Times a first load, from when CUDA is running and the array is on the GPU to a verified result.
FIRST = """
    import time, cupy, numpy, kernbind as kb
    a = cupy.asarray(numpy.ones(256, "f"))
    start = time.perf_counter()
    {}
    assert a.get()[0] == 2
    print((time.perf_counter() - start) * 1e3)
"""
OURS = 'kb.load("add_kernel.cu").add_kernel[1, 256](a, a, a, 256)'
OURS_LAUNCHER = 'kb.load("add_launcher.cu").launch_add(a, a, a, 256)'
CUPY = 'cupy.RawKernel(open("add_kernel.cu").read(), "add_kernel")((1,), (256,), (a, a, a, 256))'

MATMUL_SIDES = 64, 512, 4096  # Each takes different kernels.
MATMUL = """
    import time, cupy, numpy, kernbind as kb
    a = cupy.asarray(numpy.ones(({0}, {0}), "f"))
    start = time.perf_counter()
    corner = kb.ops.matmul(a, a)[0, :1].get()
    print((time.perf_counter() - start) * 1e3)
    assert corner == {0}
"""

CACHED = """
    import ctypes, resource, time, numpy, kernbind as kb
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert not (driver.cuInit(0) or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0))
    a = numpy.ones(256, "f")
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    start = time.perf_counter()
    m = kb.load("{}")
    loaded = time.perf_counter()
    m.add_kernel[1, 256](a, a, a, 256)
    done = time.perf_counter()
    assert a[0] == 2
    spawned = resource.getrusage(resource.RUSAGE_CHILDREN) != children
    compiled = spawned or "nvrtc" in open("/proc/self/maps").read()
    print((loaded - start) * 1e3, (done - start) * 1e3, int(compiled))
"""


def medians(runs: list[list[float]]) -> list[float]:
    return [statistics.median(column) for column in zip(*runs, strict=True)]


def measure_import() -> list[Row]:
    ms, megabytes = medians([in_new_process(IMPORT) for _ in range(REPEATS)])
    figure, met = f"{ms:.1f} ms, {megabytes:.1f} MB", ms <= 30 and megabytes <= 10
    return [Row("import kernbind, after NumPy", figure, "<= 30 ms, 10 MB", met)]


def first_load(script: str, scratch: Path) -> float:
    cold = tempfile.mkdtemp(dir=scratch)
    caches = {"KERNBIND_CACHE_DIR": cold, "CUPY_CACHE_DIR": cold, "CUDA_CACHE_DISABLE": "1"}
    return in_new_process(script, **caches)[0]


def plain_nvcc(scratch: Path, arch: str) -> float:
    return seconds_of(nvcc_shared, "add_launcher.cu", scratch / "plain.so", arch=arch) * 1e3


def versus(kind: str, ours: float, peer: str, theirs: float, limit: float) -> list[Row]:
    figure = f"{ours:.0f} ms, {ours / theirs:.2f}x"
    return [
        Row(f"first load, {kind}: kernbind", figure, f"<= {limit}x", ours <= limit * theirs),
        Row(f"first load, {kind}: {peer}", f"{theirs:.0f} ms"),
    ]


def measure(scratch: Path, arch: str) -> list[Row]:
    def one_round() -> list[float]:
        times = [first_load(FIRST.format(way), scratch) for way in (OURS, CUPY, OURS_LAUNCHER)]
        return [*times, plain_nvcc(scratch, arch)]

    ours, cupy, launcher, nvcc = medians([one_round() for _ in range(REPEATS)])
    rows = versus("kernels only", ours, "CuPy RawKernel", cupy, 1.5)
    rows += versus("host code", launcher, "nvcc -shared", nvcc, 0.4)
    for n in MATMUL_SIDES:
        seconds = statistics.median(first_load(MATMUL.format(n), scratch) for _ in range(3)) / 1e3
        name = f"first result of kb.ops.matmul, {n}^3"
        rows.append(Row(name, f"{seconds:.2f} s", "<= 1.5 s", seconds <= 1.5))
    for kind, source in ("kernels only", "add_kernel.cu"), ("host code", "add_launcher.cu"):
        for way, path in ("cached", source), ("bundle", bundle_of(source, scratch, arch)):
            runs = [in_new_process(CACHED.format(path)) for _ in range(1 + REPEATS)][1:]
            ms, with_call, _ = medians(runs)
            met = ms <= 5 and not any(run[2] for run in runs)
            figure = f"{ms:.2f} ms ({with_call:.1f} with a first call)"
            rows.append(Row(f"{way} load, {kind}", figure, "<= 5 ms, no compiler", met))
    return rows
