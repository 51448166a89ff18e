"""Threads run together, wait and meet as on a GPU. Every case runs on one too, if there is one."""

import functools

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, int_zeros, result
from support.loading import source_path

ALL = 2**32 - 1
WAYS = [pytest.param("cuda", marks=pytest.mark.gpu), "cpu", "checked"]


@functools.cache
def loaded(name, way):
    if name == "clusters.cu" and way == "cuda" and max(x.capability for x in kb.devices()) < (9, 0):
        pytest.skip("this GPU has no clusters")
    return kb.load(
        source_path(name), device="cuda" if way == "cuda" else "cpu", check=way == "checked"
    )


@pytest.fixture(params=WAYS)
def way(request):
    return request.param


@pytest.fixture
def m(way):
    return loaded("scheduling.cu", way)


def test_lanes_part_and_meet_again(m):
    x = np.random.default_rng(0).integers(0, 40, 320, dtype=np.int32)
    y = filled_by(m.notes_active_lanes[1, 320], np.zeros((320, 4), np.uint32), x)
    taken = ((x % 3 != 0).reshape(-1, 32) << np.arange(32)).sum(1).repeat(32)
    assert y.tolist() == [[mask, mask, ALL, ALL] for mask in taken]


def test_a_warp_runs_in_lockstep(m):
    x = np.arange(64, dtype=np.int32) ** 2
    assert result(m.sums_in_lockstep, x, launch=(1, 64)) == x.sum()


def test_lanes_shuffle_from_different_places(m):
    y = filled_by(m.meets_across_a_branch[1, 64], int_zeros(64))
    assert y.tolist() == [(t ^ 1) + 1000 if t % 2 else (t ^ 3) * 10 for t in range(64)]


def test_named_barriers(m):
    assert filled_by(m.hands_over[1, 128], int_zeros(64), 5).tolist() == [
        10 * (63 - t) for t in range(64)
    ]
    assert filled_by(m.pairs_up[1, 512], int_zeros(512)).tolist() == [t ^ 63 for t in range(512)]


def test_warps_leave_a_barrier_together(m, way):
    if way == "checked":
        with pytest.raises(kb.CheckError, match="race"):
            m.reads_then_overwrites[1, 1024](int_zeros(1024), 5)
    else:
        assert set(filled_by(m.reads_then_overwrites[1, 1024], int_zeros(1024), 5)) == {5 * 1024}


def test_each_lane_calls_its_own_function(m):
    fibonacci = 0, 1, 1, 2, 3, 5, 8, 13, 21, 34, 55
    expected = [(2 * (t % 11), -(t % 11), fibonacci[t % 11])[t % 3] for t in range(300)]
    assert filled_by(m.calls_by_pointer[1, 300], int_zeros(300)).tolist() == expected


def test_alloca(m):
    y = filled_by(m.uses_alloca[1, 70], int_zeros(70))
    assert y.tolist() == [sum(i * i for i in range(t % 20)) for t in range(70)]


def test_inline_ptx_has_scopes_labels_and_expressions(m):
    y, z = int_zeros(40), np.zeros(4)
    m.has_inline_ptx[1, 40](y, z)
    assert y.tolist() == [(t + 1) * (t + 2) // 2 + 3 + (16, -3, 32)[t % 3] for t in range(40)]
    assert z.tolist() == [0, 0, 0.15, 2]


def test_printf(m, capfd):
    m.prints[1, 1]()
    kb.synchronize()
    assert capfd.readouterr().out == "  -42|3.14  |text|k|10000000000|1|%|+5.000000e-01|abc\n"


def test_a_copy_is_padded_with_zeros(way):
    x = np.random.default_rng(1).integers(1, 256, (64, 16), dtype=np.uint8)
    y = np.ones((64, 4), np.uint32)
    loaded("asynchronous.cu", way).copies_with_zeros[1, 64](y, x.view(np.uint32))
    expected = x * (np.arange(16) < np.arange(64)[:, None] % 17)
    assert np.array_equal(y.view(np.uint8), expected[::-1])


def test_a_pipeline(way):
    x = np.arange(5 * 64, dtype=np.int32)
    y = filled_by(loaded("asynchronous.cu", way).sums_in_stages[1, 64], int_zeros(64), x, 5)
    assert np.array_equal(y, x.reshape(5, 64).sum(0)[::-1])


def test_an_mbarrier(way):
    x = np.arange(320, dtype=np.int32)
    y = filled_by(loaded("asynchronous.cu", way).rotates[1, 320], int_zeros(320), x, 7)
    assert np.array_equal(y, np.roll(x, -7 * 32) + 7)


def test_a_cluster_shares_its_memory(way):
    m = loaded("clusters.cu", way)
    y = filled_by(m.reads_a_neighbour[(4, 2), 48], int_zeros(8 * 48), 0, True)
    assert y.tolist() == [1000 * block + t for block in (1, 4, 3, 6, 5, 0, 7, 2) for t in range(48)]
    x, bins = np.random.default_rng(2).integers(0, 24, 6 * 300, dtype=np.int32), int_zeros(24)
    m.count_in_clusters(bins, x, 6, 3)
    assert np.array_equal(bins, np.bincount(x))


def test_mistakes_in_a_cluster():
    y = int_zeros(8 * 48)
    with pytest.raises(
        kb.CheckError, match=r"overrun.*thread \(47, 0, 0\).* 192 of the shared variable 'values'"
    ):
        loaded("clusters.cu", "cpu").reads_a_neighbour[(4, 2), 48](y, 1, True)
    with pytest.raises(kb.CheckError, match="race|unwritten shared"):
        loaded("clusters.cu", "checked").reads_a_neighbour[(4, 2), 48](y, 0, False)
    with pytest.raises(ValueError, match=r"cluster \(2, 2, 1\) must divide the grid \(3, 2, 1\)"):
        loaded("clusters.cu", "cpu").reads_a_neighbour[(3, 2), 48](y, 0, True)


@pytest.mark.parametrize("threads", [64, 256, 1024])
def test_a_missing_barrier_is_not_hidden(threads):
    source = """__global__ void reverse(int *y) {
        __shared__ int values[1024];
        values[threadIdx.x] = -1;
        __syncthreads();
        values[threadIdx.x] = threadIdx.x;
        y[threadIdx.x] = values[blockDim.x - 1 - threadIdx.x];
    }"""
    y = filled_by(kb.load_source(source, device="cpu").reverse[1, threads], int_zeros(threads))
    assert y.tolist() == [-1] * (threads // 2) + list(reversed(range(threads // 2)))


def test_bounds_hold_for_lanes_that_an_earlier_block_lacked():
    source = """__global__ void k(char *y, int active) {
        extern __shared__ char bytes[];
        if (threadIdx.x >= (blockIdx.x ? active : 16)) return;
        bytes[threadIdx.x] = 1;
        __syncthreads();
        y[blockIdx.x] = bytes[0];
    }"""
    k, y = kb.load_source(source, device="cpu").k, np.zeros(500, np.int8)
    k[500, (32, 2), 16](y, 16)
    assert y.all()
    with pytest.raises(kb.CheckError, match="offset 16 of dynamic shared memory"):
        k[500, (32, 2), 16](y, 17)


def test_a_loop_that_watches_a_flag_while_it_computes_is_no_deadlock(monkeypatch):
    monkeypatch.setenv("KERNBIND_SPIN_SECONDS", "5")
    source = """__global__ void k(int *y, volatile int *stop, int count) {
        int sum = 0;
        for (int i = 0; i < count && !*stop; i++) sum += i % 3;
        *y = sum;
    }"""
    assert result(kb.load_source(source, device="cpu").k, kb.ref(), 600_000) == 600_000


def test_an_instruction_that_is_missing_fails_only_when_it_is_reached():
    source = """__global__ void k(int *y, int by) {
        if (threadIdx.x == by) asm volatile("txq.width.b32 %0, [%1];" : "=r"(*y) : "l"(0ULL));
        y[1] = 5;
    }"""
    m, y = kb.load_source(source, device="cpu"), int_zeros(2)
    m.k[1, 8](y, 8)
    assert y[1] == 5
    with pytest.raises(
        kb.Error, match="cannot run this: <source>:2: the instruction txq.width.b32;"
    ):
        m.k[1, 8](y, 7)
