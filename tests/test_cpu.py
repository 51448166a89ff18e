"""The CPU back end's own concerns: CUDA's syntax, the scheduler, and honest refusals."""

import itertools

import numpy as np
import pytest
from conftest import load_once

import kernbind as kb


@pytest.fixture
def m():
    return load_once("cpu_only.cu", "cpu")


def test_shared_memory_however_it_is_declared(m):
    out = np.zeros(64, np.float32)
    m.spellings[1, 64, 4](out)
    assert out.tolist() == [15] * 64


def test_launches_however_they_are_written(m):
    out = kb.ref()
    m.launch_forms(out, 2)
    assert out.value == 2 + 10 + 11 + 100 + 1000


@pytest.mark.parametrize("block", [(7, 1, 1), (33, 2, 1), (3, 5, 4), (16, 16, 4)])
def test_every_thread_runs_once_and_barriers_skip_ended_ones(m, block):
    total = kb.ref()
    m.count_threads[(5, 3, 2), block](total)
    threads = list(itertools.product(*map(range, reversed(block))))[5:]
    assert total.value == sum(
        len(threads) * 10**6 + b * 1000 + z for b in range(30) for z, _, _ in threads
    )


def test_warps_leave_a_barrier_together(m):
    out = [0] * 128
    m.reuses_a_slot[1, 128](out)
    assert out == [-7] * 128


def test_architecture_macro_is_defined(m):
    out = kb.ref()
    m.architecture[1, 1](out)
    assert out.value == 800


def test_a_thread_has_as_much_local_memory_as_on_a_gpu(m):
    out = [0] * 8
    m.big_locals[1, 8](out)
    assert out == list(range(0, 16, 2))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("uses_ptx", "cpu_only.cu:\\d+: inline PTX"),
        ("lockstep_sum", "cpu_only.cu:\\d+: .*volatile memory with no __syncwarp"),
    ],
)
def test_refusals(m, name, message):
    with pytest.raises(kb.Error, match=f"the CPU back end cannot run this: .*{message}"):
        m[name][1, 2](kb.ref())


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
        with pytest.raises(
            kb.DeviceError, match="deadlock at .*: thread \\(0, 0, 0\\) .* mask, 0xffffffff"
        ):
            m.deadlocks[4, 1024](kb.ref())
        with pytest.raises(kb.DeviceError, match="in its kernel asserts, .*threadIdx.x != 40"):
            m.launches_asserts(None)
    test_every_thread_runs_once_and_barriers_skip_ended_ones(m, (16, 16, 4))


def test_cublas_stops_only_the_functions_that_use_it():
    import torch  # noqa: F401 (its own cuBLAS must not be taken)

    m, x = load_once("with_cublas.cu", "cpu"), np.zeros(2, np.float32)
    m.increment(x, 2)
    with pytest.raises(kb.Error, match="cannot be called: it needs the symbol cublas"):
        m.increment_then_double(x, 2)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize("form", range(3))
def test_lockstep_loops_are_refused(m, form):
    with pytest.raises(kb.Error, match="volatile memory with no __syncwarp"):
        m.lockstep_loop[1, 32](kb.ref(), form)


def test_other_uses_of_volatile_run(m):
    out = list(range(32))
    m.volatile_but_safe[1, 32](out)
    assert out == list(range(62, -1, -2))
