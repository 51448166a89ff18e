"""Cooperative groups, and libcu++'s barriers, pipelines and atomics, on every back end."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernbind as kb
from support.calls import filled_by, result
from support.loading import load_with, module_fixture

m = module_fixture("groups.cu")


def integers(low, high, *shape):
    return np.random.default_rng(0).integers(low, high, shape, np.int32)


@pytest.mark.parametrize(("size", "threads"), [(64, 64), (64, 256), (128, 384), (512, 1024)])
def test_tiles_of_several_warps(m, size, threads):
    tiles, out = integers(-99, 99, threads // size, size), np.zeros((8, threads), np.int32)
    m.wide_tiles[1, threads](out, tiles, size)
    for t, x in enumerate(tiles):
        halves = x.reshape(2, -1).sum(1).repeat(size // 2)
        rows = np.roll(x, t + 1), x.sum(), x.max(), x.cumsum(), x.cumsum() - x, x[37], 1 + (t > 0)
        assert_array_equal(out[:, t * size : (t + 1) * size], np.broadcast_arrays(*rows, halves))


def test_partitions(m):
    labels, out = integers(0, 4, 48), np.zeros((2, 6, 48), np.int32)
    labels[32:] = 3
    m.partitions[1, 48](out, labels)
    m.release[1, 1](release := [0])
    for thread in range(48):
        tile = range(thread // 16 * 16, thread // 16 * 16 + 16)
        for rows, keys, order in (out[0], labels, dict.fromkeys), (out[1], labels > 1, np.unique):
            members = [i for i in tile if keys[i] == keys[thread]]
            groups = list(order(keys[tile]))
            place = [members.index(thread), len(members), groups.index(keys[thread]), len(groups)]
            if keys is labels and release[0] < 12080:  # Those headers number the groups with gaps.
                place[2] = rows[2, thread]
            assert rows[:, thread].tolist() == [*place, sum(members), len(members)]


def test_scans_and_reductions_into_atomics(m):
    counts, starts, totals = integers(1, 9, 256), np.zeros(256, np.int32), np.int32([10, 0])
    m.allocate[4, 64](starts, totals, counts)
    order = starts.argsort()
    assert_array_equal(starts[order], 10 + counts[order].cumsum() - counts[order])
    assert totals.tolist() == [10 + counts.sum(), counts.max()]


@pytest.mark.parametrize("way", range(6))
def test_asynchronous_copies(m, way):
    x, out = integers(0, 999, 5, 64), np.zeros((5, 64), np.int32)
    m.staged_reverse[1, 64](out, x, way)
    assert_array_equal(out, x[:, ::-1])


def test_a_pipeline_with_roles(m):
    x, out = integers(0, 999, 5, 64), np.zeros((5, 64), np.int32)
    m.specialised_reverse[1, 128](out, x)
    assert_array_equal(out, x[:, ::-1])


def test_threads_leave_a_barrier(m):
    assert filled_by(m.dwindle[1, 64], [0] * 63) == list(range(63, 0, -1))


def test_atomic_ref(m):
    ints, total = [0] * 5, kb.ref()
    m.atomics[8, 64](ints, total)
    assert ints == [512, -sum(range(512)), 511, 2**20 - 1, 3 * 512]
    assert total.value == 256


def test_a_semaphore(m):
    assert result(m.locked_count, launch=(8, 32)) == 256


def test_a_thread_waits_on_an_atomic(m):
    assert result(m.handed_back, launch=(1, 96)) == 42


def test_the_checker_sees_these_waits():
    m = load_with("c++", "groups.cu", check=True)
    test_tiles_of_several_warps(m, 64, 256)
    for way in range(6):
        test_asynchronous_copies(m, way)
    test_a_pipeline_with_roles(m)
    test_threads_leave_a_barrier(m)
    test_a_semaphore(m)
    test_a_thread_waits_on_an_atomic(m)
