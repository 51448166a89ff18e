"""Copying host arrays to a GPU and back: large arrays, memory pools and their limits."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from support.loading import load_once, module_fixture, source_path
from support.ops import MAP

MIB = 1 << 20

m = module_fixture("staging.cu")


def numbers(n, seed=0):
    return np.random.default_rng(seed).integers(-(2**30), 2**30, n, np.int32)


@pytest.mark.parametrize("n", [MIB // 4 + 1, MIB // 2, MIB + 3, 20 * MIB - 1])
def test_every_way_at_every_size(m, n):
    x = numbers(n + 1)[1:]
    ways = [
        lambda y: m.increment[(n + 255) // 256, 256](y, x, n),
        lambda y: m.launch(y, x, n, [1]),
        lambda y: m.increment.op(MAP)(x, out=y),
        lambda y: m.launch.op(MAP, bind={"every": None})(x, out=y),
        lambda y: m.launch_apart.op(MAP)(x, out=y),
    ]
    for way in ways:
        padded = np.full(n + 8, 7, np.int32)
        way(padded[4:-4])
        np.testing.assert_array_equal(padded[4:-4], x + 1)
        assert (padded[:4] == 7).all()
        assert (padded[-4:] == 7).all()


def test_a_direct_call_keeps_what_it_does_not_write(m):
    n = 3 * MIB
    x, y = numbers(n), numbers(n, seed=1)
    expected = np.where(np.arange(n) % 3 == 0, x + 1, y)
    m.increment[n // 256, 256](y, x, n, 3)
    np.testing.assert_array_equal(y, expected)


def test_zeros_and_updates(m):
    x, y = numbers(3 * MIB), numbers(3 * MIB, seed=1)
    cleared = m.accumulate.op(MAP, scratch="work[n]", zeros=["y", "work"])
    updated = m.accumulate.op("y[n], x[n] -> y[n]", scratch="work[n]", zeros="work")
    for _ in range(2):  # The second round reuses the first round's memory.
        np.testing.assert_array_equal(cleared(x, out=y.copy()), x)
        np.testing.assert_array_equal(updated(y, x), x + y)


def test_threads(m):
    op = m.increment.op(MAP)

    def check(seed):
        x = numbers(MIB * (1 + seed % 5) + seed, seed)
        return np.array_equal(op(x), x + 1)

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(check, range(24)))


@pytest.mark.gpu
def test_pinned_arrays():
    x = torch.from_numpy(numbers(3 * MIB)).pin_memory()
    y = torch.zeros_like(x).pin_memory()
    load_once("staging.cu", "cuda").increment.op(MAP)(x, out=y)
    assert torch.equal(y, x + 1)


@pytest.mark.gpu
def test_an_op_moves_only_what_it_must():
    op = load_once("staging.cu", "cuda").accumulate.op(MAP, scratch="work[n]", zeros="work")
    x, y = numbers(4 * MIB), numbers(4 * MIB)
    op(x, out=y)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        op(x, out=y)
    events = profile.profiler.kineto_results.events()
    copies = [[e for e in events if f"Memcpy {way}" in e.name()] for way in ("HtoD", "DtoH")]
    assert len(copies[0]) == len(copies[1]) > 1  # One array each way, in chunks.
    assert all("Pinned" in e.name() for e in copies[0] + copies[1])


@pytest.mark.gpu
def test_a_host_function_in_an_op_gets_device_pointers():
    function, x = load_once("staging.cu", "cuda").launch_and_look, np.int32([1, 2])
    y = np.int32([7, 7])
    with pytest.raises(ValueError, match="uses an array on the host.*the op's host="):
        function.op(MAP)(x, out=y)
    assert y.tolist() == [7, 7]
    function(y, x, 2)
    assert y.tolist() == [3, 3]


SOURCE = source_path("staging.cu")
START = """
    import re, sys, threading, numpy as np, kernbind as kb
    m = kb.load(sys.argv[1], device="cuda")
    op = m.increment.op("x[*n] -> y[*n]")
    op(np.int32([1]))

    def pinned():  # The driver maps it as shared memory.
        return int(re.search(r"RssShmem:\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10
"""


@pytest.mark.gpu
@pytest.mark.parametrize("limit", [None, 16 * MIB, 0])
def test_pinned_memory_stays_under_its_limit(run_python, limit):
    script = """
    limit = int(sys.argv[2])
    m.launch(np.int32([0]), np.int32([0]), 1, None)
    before, peaks, done = pinned(), [], threading.Event()

    def watch():
        while not done.wait(0.001):
            peaks.append(pinned() - before)

    def call(size):
        x = np.arange(size // 4, dtype=np.int32)
        y = np.zeros_like(x)
        m.launch(y, x, x.size, [1] if limit else None)
        return np.array_equal(y, x + 1) and np.array_equal(op(x), y)

    from concurrent.futures import ThreadPoolExecutor
    threading.Thread(target=watch, daemon=True).start()
    sizes = [int(max(limit, 8 << 20) * share) for share in (0.1, 0.3, 0.4, 0.45, 0.7, 0.2)]
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(call, sizes))
    done.set()
    print(max(peaks))
    """
    setting = {} if limit is None else {"KERNBIND_PINNED_MAX_BYTES": limit}
    limit = 512 * MIB if limit is None else limit
    peak = int(run_python(START + script, SOURCE, limit, **setting))
    assert limit // 2 <= peak <= limit + MIB


@pytest.mark.gpu
def test_over_the_limit_a_launcher_cannot_look(run_python):
    script = """
    x, y = np.ones(1 << 20, np.int32), np.zeros(1 << 20, np.int32)
    try:
        m.launch_and_look(y, x, x.size)
    except ValueError as error:
        print(error, y.any())
    m.launch_and_look(y[:5], x[:5], 5)
    print(y[:6])
    """
    output = run_python(START + script, SOURCE, KERNBIND_PINNED_MAX_BYTES=4 * MIB)
    assert "over the limit on pinned memory; raise KERNBIND_PINNED_MAX_BYTES" in output
    assert output.endswith("False\n[2 2 2 2 2 0]\n")


@pytest.mark.gpu
def test_a_limit_that_is_no_number(run_python):
    script = """
    import sys, kernbind as kb
    try:
        kb.load(sys.argv[1], device="cuda").launch([0], [0], 1, None)
    except ValueError as error:
        print(error)
    """
    output = run_python(script, SOURCE, KERNBIND_PINNED_MAX_BYTES="1G")
    assert "KERNBIND_PINNED_MAX_BYTES is '1G'; it must be a number of bytes" in output


@pytest.mark.gpu
@pytest.mark.alone
def test_a_full_device_flushes_the_pool_and_then_says_so(run_python):
    script = """
    import cupy
    free = lambda: cupy.cuda.runtime.memGetInfo()[0]
    x = np.arange(200 << 20, dtype=np.int32)
    y = np.zeros_like(x)
    start = free()
    op(x[: 100 << 20], out=y[: 100 << 20])
    assert start - free() >= 790 << 20  # It is kept,
    kept = free()
    op(x[: 90 << 20], out=y[: 90 << 20])
    assert free() == kept  # and used again.
    hog = cupy.cuda.runtime.malloc(free() - (600 << 20))
    op(x[: 150 << 20], out=y[: 150 << 20])  # Only the pool and the rest together hold this.
    try:
        op(x, out=y)
    except kb.DeviceError as error:
        print(error, y[-1])
    cupy.cuda.runtime.free(hog)
    assert np.array_equal(op(x, out=y), x + 1)
    """
    output = run_python(START + script, SOURCE)
    assert "out of memory on cuda:0: a copy of the arrays needs 1601 MiB" in output
    assert output.endswith(" 0\n")
