"""Threads that wait for each other give the same results on a GPU, on the CPU and when checked."""

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, int_zeros, result
from support.loading import COMPILERS, load_once, load_with


@pytest.fixture(params=[pytest.param("cuda", marks=pytest.mark.gpu), "cpu", "checked"])
def way(request):
    return request.param


@pytest.fixture(params=COMPILERS)
def m(request, way):
    if way == "cuda":
        return load_once("waiting.cu", way)
    return load_with(request.param, "waiting.cu", check=way == "checked")


def test_the_last_block_sees_every_part(m):
    total, done, x = kb.ref(), kb.ref(), np.arange(3000, dtype=np.int32)
    m.last_block_sums[94, 32](total, int_zeros(94), done, x, 3000)
    assert (total.value, done.value) == (x.sum(), 0)


def test_a_lock(m):
    assert result(m.counts_under_lock, kb.ref(), launch=(6, 70)) == 420


@pytest.mark.parametrize(("grid", "block"), [(1, 70), (20, 1), (7, 5)])
def test_spinning_on_threads_that_have_not_started(m, grid, block):
    order = filled_by(m.takes_turns[grid, block], int_zeros(grid * block), kb.ref())
    assert order.tolist() == list(reversed(range(grid * block)))


def test_blocks_meet(m):
    expected = np.roll(np.repeat(np.arange(40), 48), -48).tolist()
    y = int_zeros(40 * 48)
    m.meets_by_hand[40, 48](y, int_zeros(y.size), kb.ref())
    assert y.tolist() == expected
    y = int_zeros(y.size)
    m.meets_as_a_grid[40, 48](y, int_zeros(y.size))
    assert y.tolist() == expected


@pytest.mark.parametrize("setter", [0, 17, 95])
def test_a_volatile_flag(m, setter):
    assert filled_by(m.signals[1, 96], int_zeros(96), setter).tolist() == [42] * 96


def test_parts_of_warps(m):
    y = filled_by(m.halves[1, 64], int_zeros(64))
    assert y.tolist() == [t ^ 7 if t % 32 < 24 else 0 for t in range(64)]
    assert result(m.relays, launch=(1, 32)) == 5


def test_what_only_looks_like_a_race(m):
    assert result(m.raises_one_flag, np.arange(500, dtype=np.int32), 500, launch=(4, 128)) == 1
    y = np.zeros(100, np.uint8)
    m.neighbouring_bytes[1, 128, 100](y, np.arange(100, dtype=np.uint8), 100)
    assert y.tolist() == list(range(99, -1, -1))


def test_atomics_and_variables(m):
    total = kb.ref()
    m.calls[...] = 0
    m.bins_in_shared[3, 64](total, np.arange(1000, dtype=np.int32), 1000)
    assert (total.value, m.calls[...]) == (250 * 1111, 192)


def test_memory_of_every_kind(m):
    y, x = int_zeros(40), np.arange(40, dtype=np.int32)
    m.uses_the_heap[1, 40](y)
    assert y.tolist() == (2 * x).tolist()
    m.doubles[1, 40](y, y)
    assert y.tolist() == (4 * x).tolist()
    op = m.doubles_by_copies.op("x[n] -> y[n]")
    for _ in range(2):  # The second output may already hold the result.
        assert op(x).tolist() == (2 * x).tolist()


def test_a_lane_knows_its_place(m):
    y = filled_by(m.reads_lane[1, 40], np.zeros((40, 6), np.uint32))
    places = [(t % 32, 1 << t % 32) for t in range(40)]
    assert y.tolist() == [
        [lane, bit, bit - 1, 2 * bit - 1, 2**32 - bit, 2**32 - 2 * bit] for lane, bit in places
    ]
