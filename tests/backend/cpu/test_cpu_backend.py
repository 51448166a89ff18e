"""The CPU back end: unusual syntax, scheduling, faults, and the code that it refuses."""

import itertools
import os

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, result
from support.loading import load_once, source_path


@pytest.fixture
def m():
    return load_once("cpu_only.cu", "cpu")


@pytest.fixture
def with_volatile():
    return load_once("volatile.cu", "cpu")


def test_shared_memory_however_it_is_declared(m):
    assert filled_by(m.spellings[1, 64, 4], np.zeros(64, np.float32)).tolist() == [15] * 64


def test_launches_however_they_are_written(m):
    assert filled_by(m.launch_forms, kb.ref(), 2).value == 2 + 10 + 11 + 100 + 1000


@pytest.mark.parametrize("block", [(7, 1, 1), (33, 2, 1), (3, 5, 4), (16, 16, 4)])
def test_every_thread_runs_once_and_barriers_skip_ended_ones(m, block):
    threads = list(itertools.product(*map(range, reversed(block))))[5:]
    each = (len(threads) * 10**6 + b * 1000 + z for b in range(30) for z, _, _ in threads)
    assert result(m.count_threads, launch=((5, 3, 2), block)) == sum(each)


def test_warps_leave_a_barrier_together(m):
    assert filled_by(m.reuses_a_slot[1, 128], [0] * 128) == [-7] * 128


def test_architecture_macro_is_defined(m):
    assert result(m.architecture) == 800


def test_a_thread_has_as_much_local_memory_as_on_a_gpu(m):
    assert filled_by(m.big_locals[1, 8], [0] * 8) == list(range(0, 16, 2))


def test_inline_ptx_runs(m):
    out = kb.ref(-1)
    m.uses_ptx[1, 2](out)
    assert 0 <= out.value < os.cpu_count()


def test_an_unknown_instruction_stops_only_the_threads_that_reach_it():
    m = kb.load_source('\n__global__ void k(int *x) { if (*x) asm("no.such;"); }', device="cpu")
    m.k[1, 1]([0])
    with pytest.raises(kb.Error, match="CPU back end cannot run this: <source>:2: .*no.such"):
        m.k[1, 1]([1])


def test_indices_past_an_int(m):
    out = filled_by(m.notes_large_indices[2**21 + 1, 1024], np.zeros(4, np.uint32))
    assert out.tolist() == list(range(2**31 - 2, 2**31 + 2))


def test_what_a_gpu_would_drop_or_hang_on_is_an_error(m):
    with pytest.raises(kb.DeviceError, match="launch kernels over 64 deep"):
        m.launches_itself[1, 1](kb.ref())
    with pytest.raises(ValueError, match="its launch of add_value failed: block \\(2048"):
        m.launches_too_many_threads[1, 1](kb.ref())
    for block in 0, 20, 49:
        with pytest.raises(kb.DeviceError, match="deadlock: a block ended while others wait"):
            m.one_block_leaves[50, 4](kb.ref(block))


def test_failed_kernels_leave_the_back_end_usable(m):
    for _ in range(40):
        message = "deadlock at .*: thread \\(0, 0, 0\\) .* mask, 0xffffffff"
        with pytest.raises(kb.DeviceError, match=message):
            m.deadlocks[4, 1024](kb.ref())
        with pytest.raises(kb.DeviceError, match="in its kernel asserts, .*threadIdx.x != 40"):
            m.launches_asserts(None)
    test_every_thread_runs_once_and_barriers_skip_ended_ones(m, (16, 16, 4))


def test_cublas_stops_only_the_functions_that_use_it(torch):
    """PyTorch is imported, and the cuBLAS that it loads must not be used."""
    m, x = load_once("with_cublas.cu", "cpu"), np.zeros(2, np.float32)
    m.increment(x, 2)
    with pytest.raises(kb.Error, match="cannot be called: it needs the symbol cublas"):
        m.increment_then_double(x, 2)
    assert x.tolist() == [1, 1]


def test_lanes_run_in_lockstep(with_volatile):
    assert result(with_volatile.lockstep_sum, launch=(1, 2)) == 2
    sums = [result(with_volatile.lockstep_rereads, scans, launch=(1, 32)) for scans in (0, 1)]
    assert sums == [32 * sum(range(32)), sum(min(lane + 1, 16) for lane in range(32))]


@pytest.mark.parametrize("first", [0, 3], ids=["atomics", "repeated reads"])
def test_lanes_run_in_lockstep_whatever_came_first(with_volatile, first):
    for is_scan in 0, 1:
        total = result(with_volatile.lockstep_after, kb.ref(), first, is_scan, launch=(1, 32))
        assert total == sum(range(1, 33))


@pytest.mark.parametrize("form", range(3))
def test_lanes_that_take_turns_run(with_volatile, form):
    assert result(with_volatile.counts_in_turn, [0, 0], form, launch=(3, 70)) == 210


def test_a_spin_is_never_taken_for_lockstep(with_volatile):
    x = np.zeros(300, np.int32)
    for reads in range(x.size):
        with_volatile.waits_for_a_lane[1, 2](x, reads)
    with_volatile.rallies[1, 2](x)
    assert x[0] == 20


def test_other_uses_of_volatile_run(with_volatile):
    out = list(range(32))
    with_volatile.volatile_but_safe[1, 32](out)
    assert out == list(range(62, -1, -2))


def test_a_static_constructor_launches(with_volatile):
    assert with_volatile.loaded_by[...] == 150


@pytest.mark.parametrize("launch", [(1, 1), (2, 1), (5, 40)])
def test_an_endless_spin_is_reported(m, with_volatile, launch, monkeypatch):
    monkeypatch.setenv("KERNBIND_SPIN_SECONDS", "0.05")
    for module in m, with_volatile:
        with pytest.raises(kb.DeviceError, match="deadlock: thread .* has spun for 0.05 s"):
            module.spins_for_ever[launch](kb.ref())
        module.spins_for_ever[launch](kb.ref(1))


def test_a_warp_that_loops_on_warp_operations_lets_others_run(m):
    assert result(m.waits_plainly, kb.ref(), 0, launch=(1, 96)) == 64


@pytest.mark.parametrize("form", range(1, 9))
@pytest.mark.parametrize("launch", [(1, 96), (20, 32)])
def test_a_spin_on_a_plain_flag_ends_or_is_reported(m, launch, form, monkeypatch):
    woken = kb.ref()
    reads_once = form in (2, 3, 8)  # NVIDIA's compiler does, and a GPU then hangs.
    if not reads_once:
        m.waits_plainly[launch](woken, kb.ref(), form)
        assert woken.value == launch[0] * launch[1] - 32
    monkeypatch.setenv("KERNBIND_SPIN_SECONDS", "0.01")
    with pytest.raises(kb.DeviceError, match="deadlock: thread .* has spun"):
        m.waits_plainly[1, 1](woken, kb.ref(), form)  # Too few threads for one to set the flag.


def test_nvccs_built_in_atomics(m):
    x, total = [0, -1] + [0] * 8, kb.ref()
    m.uses_built_in_atomics[5, 2](x, total, kb.ref())
    assert (x, total.value) == ([-20, -16, 15, 1, -9, 9, 36, 9, 36, 30], 5)


def test_banks_have_four_bytes(m):
    assert m.bank_size() == 1


def test_atomics_do_not_split_the_active_lanes(m):
    fewest, count = kb.ref(32), kb.ref()
    m.counts_active_lanes[8, 256](fewest, kb.ref())
    m.spins_on_active_lanes[1, 32](count)
    assert (fewest.value, count.value) == (32, 31)


OVERFLOW = r"stack overflow at .*:\d+: thread"


@pytest.mark.parametrize("thread", [0, 63])
def test_a_stack_overflow_is_an_error(m, thread):
    with pytest.raises(kb.DeviceError, match=f"{OVERFLOW} \\({thread}, 0, 0\\)"):
        m.recurses[4, 64](kb.ref(), 10**6, thread)
    assert result(m.recurses, 1000, thread, launch=(1, 64)) == 1000


def test_a_stack_overflow_in_a_crowd(m):
    for block in range(0, 12, 5):
        with pytest.raises(kb.DeviceError, match=rf"{OVERFLOW} \(1000, 0, 0\)"):
            m.recurses_in_a_crowd[12, 1024](kb.ref(block), 50_000)


def test_a_bad_address_is_an_error_and_a_division_by_zero_is_not(m):
    out = np.full(50, 6, np.int32)
    for _ in range(3):
        for address in None, kb.pointer(1 << 44):
            with pytest.raises(kb.Error, match=r"invalid access at .*only.cu:\d+: .*thread"):
                m.divides[50, 1](address, 1)
    m.divides[50, 1](out, 2)
    assert out.tolist() == [3] * 50
    m.divides[50, 1](out, 0)
    assert out.tolist() == [-1] * 50


def test_ctrl_c_stops_kernels(run_python):
    script = """
        import os, signal, sys, threading
        import kernbind as kb
        signal.signal(signal.SIGINT, signal.default_int_handler)
        m = kb.load(sys.argv[1], device="cpu")
        ways = m.computes_for_ever[8, 2], m.launches_for_ever, m.spins_for_ever[3, 2]
        for endless, value in zip(ways, (-1, 0, 0)):
            threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                endless(kb.ref(value))
            except KeyboardInterrupt:
                out = kb.ref(6)
                m.divides[1, 1](out, 2)
                print(out.value)
    """
    printed = run_python(script, source_path("cpu_only.cu"), KERNBIND_SPIN_SECONDS=1000)
    assert printed.split() == ["3"] * 3


def test_memory_does_not_grow_with_the_grid(run_python):
    script = """
        import sys
        import kernbind as kb
        m = kb.load(sys.argv[1], device="cpu")
        for blocks in 500, 500, 50_000:
            m.count_threads[blocks, 64](kb.ref())
            print(open("/proc/self/statm").read().split()[1])
    """
    _, before, after = map(int, run_python(script, source_path("cpu_only.cu")).split())
    assert after - before < 100 * len(os.sched_getaffinity(0))  # A thread may start late.


def test_a_sources_own_threads_outlive_its_module(run_python):
    text = '#include <thread>\nvoid start() { std::thread([] { for (;;) asm(""); }).detach(); }'
    script = """
        import gc, sys, time
        import kernbind as kb
        kb.load_source(sys.argv[1], device="cpu").start()
        gc.collect()
        time.sleep(0.1)
        print("alive")
    """
    assert run_python(script, text) == "alive\n"


def test_the_hosts_floating_point_mode_does_not_reach_a_kernel(run_python):
    script = """
        import ctypes, numpy as np, kernbind as kb
        source = "__global__ void third(float *x) { x[blockIdx.x] /= 3; }"
        m, x = kb.load_source(source, device="cpu"), np.ones(100_000, "f")
        expected, libm = np.float32(1) / np.float32(3), ctypes.CDLL("libm.so.6")
        toward_zero = 0xC00 if not libm.fesetround(0xC00) else 0xC00000
        libm.fesetround(toward_zero)
        m.third[x.size, 1](x)
        print((x == expected).all(), libm.fegetround() == toward_zero)
    """
    assert run_python(script) == "True True\n"


def test_an_unclosed_attribute_is_the_compilers_to_report():
    with pytest.raises(kb.CompileError, match="does not compile for the CPU"):
        kb.load_source("extern __attribute__((aligned(16) __shared__ float all[];", device="cpu")
