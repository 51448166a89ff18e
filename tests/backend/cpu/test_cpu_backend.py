"""The CPU back end: the syntax that it rewrites, its scheduler, and the code that it refuses."""

import itertools
import mmap
import os

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, result
from support.loading import COMPILERS, load_once, load_with, source_path


@pytest.fixture(params=COMPILERS)
def m(request):
    return load_with(request.param, "cpu_only.cu")


@pytest.fixture(params=COMPILERS)
def with_volatile(request):
    return load_with(request.param, "volatile.cu")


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


@pytest.mark.parametrize("compiler", COMPILERS)
def test_errors_keep_their_columns(compiler, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    lines = [
        "__global__ void first(int *x) { __shared__ int s; *x = missing; }",
        "__device__ int second() { return missing; }",
        "__global__ void third(int *x) { first<<<1, 1>>>(x); *x = missing; }",
    ]
    with pytest.raises(kb.CompileError) as caught:
        kb.load_source("\n".join(lines), device="cpu")
    for number, line in enumerate(lines, 1):
        at = line.index("missing")  # gcc's preprocessor drops a column after a system's macro.
        assert caught.match(f":{number}:({at}|{at + 1}): error")


def test_architecture_macro_is_defined(m):
    assert result(m.architecture) == 800


def test_a_thread_has_as_much_local_memory_as_on_a_gpu(m):
    assert filled_by(m.big_locals[1, 8], [0] * 8) == list(range(0, 16, 2))


def test_inline_ptx_stops_only_its_kernel(m):
    with pytest.raises(kb.Error, match="CPU back end cannot run this: .*only.cu:\\d+: inline PTX"):
        m.uses_ptx[1, 2](kb.ref())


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
        message = "deadlock: thread \\(0, 0, 0\\) .* mask, 0xffffffff"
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


LOCKSTEP = "cannot run this: the access at .*volatile.cu:\\d+: .*volatile memory with no __syncwarp"


@pytest.mark.parametrize("form", range(6))
def test_lockstep_code_is_refused(with_volatile, form):
    with pytest.raises(kb.Error, match=LOCKSTEP):
        with_volatile.lockstep_loop[1, 32](kb.ref(), form)
    with pytest.raises(kb.Error, match=LOCKSTEP):
        with_volatile.lockstep_sum[1, 2](kb.ref())


@pytest.mark.parametrize("is_scan", [0, 1])
@pytest.mark.parametrize("first", [0, 3], ids=["atomics", "repeated reads"])
def test_lockstep_code_is_refused_whatever_came_first(with_volatile, first, is_scan):
    with pytest.raises(kb.Error, match=LOCKSTEP):
        with_volatile.lockstep_after[1, 32](kb.ref(), kb.ref(), first, is_scan)


@pytest.mark.parametrize(
    ("include", "header"),
    [
        ("HEADER", "template <class T> using Same = T; using Shaky = Same<__volatile__ int>;"),
        ("<hidden.h>", "typedef volatile int Shaky;"),
        ("<hidden.h>", "__device__ void add(volatile int *v) { *v += v[1]; }\n#define Shaky int"),
    ],
    ids=["named by a macro", "a system's type", "a system's function"],
)
def test_volatile_is_found_in_any_header(tmp_path, include, header):
    (tmp_path / "hidden.h").write_text(header)
    source = f"""
        #define HEADER "{tmp_path}/hidden.h"
        #include {include}
        #ifndef Shaky
        __device__ void add(Shaky *v) {{ *v += v[1]; }}
        #endif
        __global__ void sums(int *x) {{ add((Shaky *)x + threadIdx.x); }}
    """
    m = kb.load_source(source, device="cpu", options=["-isystem", str(tmp_path)])
    with pytest.raises(kb.Error, match="volatile memory with no __syncwarp"):
        m.sums[1, 2]([1, 1, 1])


@pytest.mark.parametrize("is_scan", [0, 1])
def test_lockstep_code_is_never_taken_for_a_spin(with_volatile, is_scan):
    with pytest.raises(kb.Error, match=LOCKSTEP):
        with_volatile.lockstep_rereads[1, 32](kb.ref(), is_scan)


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


@pytest.mark.parametrize("thread", [0, 63])
def test_a_stack_overflow_is_an_error(m, thread):
    with pytest.raises(kb.DeviceError, match=f"stack overflow in thread \\({thread}, 0, 0\\)"):
        m.recurses[4, 64](kb.ref(), 10**6, thread)
    assert result(m.recurses, 1000, thread, launch=(1, 64)) == 1000


def test_every_stack_of_a_crowd_has_a_guard():
    try:
        mmap.mmap(-1, 4096, mmap.MAP_PRIVATE).madvise(102)
    except OSError:
        pytest.skip("this system has no guards that take no mapping")
    m = load_with("c++", "cpu_only.cu")
    for block in range(0, 12, 2):  # Which blocks exceed the budget of stacks varies between runs.
        with pytest.raises(kb.DeviceError, match=r"stack overflow in thread \(1000, 0, 0\)"):
            m.recurses_in_a_crowd[12, 1024](kb.ref(block), 50_000)


def test_faults_are_errors(m):
    out = np.full(50, 6, np.int32)
    for _ in range(3):
        with pytest.raises(kb.DeviceError, match="integer division by zero in block .*check=True"):
            m.divides[50, 1](out, 0)
        with pytest.raises(kb.DeviceError, match="illegal access to the address .* in block"):
            m.divides[50, 1](None, 1)
    m.divides[50, 1](out, 2)
    assert out.tolist() == [3] * 50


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
