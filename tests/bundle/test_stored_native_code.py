"""The first release compiled kernels to native code for the CPU. What it stored still runs.

Never regenerate the stored files: they represent the files that users have. Commit ed3514b built
each native_NAME_1.kb with `--arch cpu`, from its tests/sources/NAME.cu or tests/stored/calls.cu.
"""

import functools
import pickle

import numpy as np
import pytest

import kernbind as kb
from support import bundle_format
from support.paths import STORED

pytestmark = pytest.mark.usefixtures("on_the_cpu")


@pytest.fixture
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("KERNBIND_DEVICE", "cpu")


@functools.cache
def stored(name):
    return kb.load(STORED / f"native_{name}_1.kb", device="cpu")


def ints(*shape):
    return np.zeros(shape, np.int32)


@pytest.mark.parametrize("name", ["waiting", "volatile", "children", "textures", "blas", "calls"])
def test_each_has_only_native_code_of_version_1(name):
    data = (STORED / f"native_{name}_1.kb").read_bytes()
    assert {version for _, version, _ in bundle_format.records(data)} == {1}
    found = [(each.targets, each.guest_version) for each in bundle_format.read(data)[1]]
    assert found == [("x86_64+avx2", 1), ("x86_64", 1)]


class TestWaiting:
    @pytest.fixture
    def m(self):
        return stored("waiting")

    def test_barriers_and_fences(self, m):
        total, done, x = kb.ref(), kb.ref(), np.arange(3000, dtype=np.int32)
        m.last_block_sums[94, 32](total, ints(94), done, x, 3000)
        assert (total.value, done.value) == (x.sum(), 0)

    def test_parts_of_warps(self, m):
        y = ints(64)
        m.halves[1, 64](y)
        assert y.tolist() == [t ^ 7 if t % 32 < 24 else 0 for t in range(64)]

    def test_a_lock(self, m):
        total = kb.ref()
        m.counts_under_lock[6, 70](total, kb.ref())
        assert total.value == 420

    def test_spinning_on_blocks_that_have_not_started(self, m):
        order = ints(35)
        m.takes_turns[7, 5](order, kb.ref())
        assert order.tolist() == list(reversed(range(35)))

    def test_blocks_meet(self, m):
        by_hand, as_a_grid = ints(2, 40 * 48)
        m.meets_by_hand[40, 48](by_hand, ints(40 * 48), kb.ref())
        m.meets_as_a_grid[40, 48](as_a_grid, ints(40 * 48))
        expected = np.roll(np.repeat(np.arange(40), 48), -48).tolist()
        assert by_hand.tolist() == as_a_grid.tolist() == expected

    def test_dynamic_shared_memory(self, m):
        y = np.zeros(100, np.uint8)
        m.neighbouring_bytes[1, 128, 100](y, np.arange(100, dtype=np.uint8), 100)
        assert y.tolist() == list(range(99, -1, -1))

    def test_atomics_and_variables(self, m):
        total = kb.ref()
        m.calls[...] = 8
        m.bins_in_shared[3, 64](total, np.arange(1000, dtype=np.int32), 1000)
        assert (total.value, m.calls[...]) == (250 * 1111, 200)

    def test_malloc(self, m):
        y = ints(40)
        m.uses_the_heap[1, 40](y)
        assert y.tolist() == list(range(0, 80, 2))

    def test_a_launcher_that_allocates_and_copies(self, m):
        assert m.doubles_by_copies.op("x[n] -> y[n]")([1, 2, 3]).tolist() == [2, 4, 6]


class TestVolatile:
    @pytest.fixture
    def m(self):
        return stored("volatile")

    def test_a_static_constructor_launches(self, m):
        assert m.loaded_by[...] == 150

    @pytest.mark.parametrize("form", range(3))
    def test_lanes_take_turns(self, m, form):
        total = kb.ref()
        m.counts_in_turn[3, 70](total, [0, 0], form)
        assert total.value == 210

    def test_lanes_spin_on_each_other(self, m):
        ball = kb.ref()
        m.rallies[1, 2](ball)
        assert ball.value == 20

    def test_lockstep_code_is_refused(self, m):
        with pytest.raises(kb.Error, match=r"volatile.cu:10: .* at volatile.cu:11 .*__syncwarp"):
            m.lockstep_sum[1, 2](kb.ref())


class TestChildren:
    @pytest.fixture
    def m(self):
        return stored("children")

    def test_launches_run_in_order(self, m):
        by_python, by_the_host = ints(2, 24, 5)
        m.fill_rows[6, 4](by_python, 5)
        m.launch_rows(by_the_host, 24, 5)
        expected = 2 * (100 * np.arange(24)[:, None] + np.arange(5))
        assert by_python.tolist() == by_the_host.tolist() == expected.tolist()

    def test_recursion(self, m):
        out = [0] * 6
        m.descend[1, 2](out, 5)
        assert out == [2 * depth + 40 for depth in range(6)]

    def test_a_tail_launch(self, m):
        x = [0] * 41
        m.fill_then_sum[40, 1](x, 40)
        assert x == [*range(40), sum(range(40))]

    def test_in_a_graph(self, m):
        x = kb.zeros(4, "int32", "cpu")
        with kb.Graph("cpu") as graph:
            m.fill[1, 4](x, 7)
            m.double_row[1, 4](x)
        graph.launch()
        assert x.tolist() == [14, 16, 18, 20]


class TestTextures:
    @pytest.fixture
    def m(self):
        return stored("textures")

    def test_sampling(self, m):
        out = np.zeros(3, "f")
        m.along[1, 3](out, kb.Texture([0.0, 8.0]), np.float32([0.5, 0.75, 1.5]), 3)
        assert out.tolist() == [0, 2, 8]

    def test_fetching_by_index(self, m):
        out = [9.0] * 4
        m.fetch[1, 32](out, kb.Texture(np.arange(1, 6, dtype="f")), [0, 4, 5, -1], 4)
        assert out == [1, 5, 0, 0]

    def test_a_launcher_that_makes_its_own(self, m):
        out = [0.0, 0.0]
        m.resample(out, np.float32([[0, 1], [2, 3]]), 2, 2, [(1, 1), (9, 0)], 2)
        assert out == [1.5, 1]


class TestCublas:
    """cuBLAS reads a matrix by columns, so it sees the transpose of each array here."""

    SHAPE = 0, 0, 130, 100, 5, 130, 5, 130  # on_a, on_b, m, n, k, lda, ldb, ldc

    @pytest.fixture
    def operands(self, rng):
        return [rng.integers(-3, 4, shape) for shape in ((5, 130), (100, 5), (100, 130))]

    @pytest.mark.parametrize(("name", "dtype"), [("sgemm", "f4"), ("dgemm", "f8"), ("hgemm", "f2")])
    def test_gemm(self, operands, name, dtype):
        a, b, c = (x.astype(dtype) for x in operands)
        expected = 2 * b @ a - 3 * c
        assert getattr(stored("blas"), name)(self.SHAPE, 2, a, b, -3, c) == 0
        assert np.array_equal(c, expected)

    def test_lt_matmul(self, operands):
        a, b, c = (x.astype("f") for x in operands)
        d, cuda_r_32f = np.zeros_like(c), 0
        assert stored("blas").lt_matmul(self.SHAPE, cuda_r_32f, a, b, 2, c, d) == 0
        assert np.array_equal(d, b @ a / 4 + 2 * c)


class TestCalls:
    @pytest.fixture
    def m(self):
        return stored("calls")

    def test_shuffles_and_votes(self, m):
        y = np.zeros((64, 7), np.uint32)
        m.warp_operations[1, 64](y)
        assert y.tolist() == [
            [
                t // 32 * 32 + 3,
                t ^ 1,
                t + 2 if t % 8 < 6 else t,
                0xAAAAAAAA,
                0xFF << t % 32 // 8 * 8,
                16,
                0 if t % 2 else 0x55555555,
            ]
            for t in range(64)
        ]

    def test_printf(self, m, capfd):
        m.prints[1, 2](7)
        assert capfd.readouterr().out == "thread 0 has 7\nthread 1 has 7\n"

    def test_faults_raise(self, m):
        with pytest.raises(kb.DeviceError, match="value > 0"):
            m.asserts[1, 1](0)
        with pytest.raises(kb.DeviceError, match="writes"):
            m.writes[1, 1](None)
        with pytest.raises(kb.Error, match="inline PTX"):
            m.uses_ptx[1, 1]([0])
        m.asserts[1, 1](1)

    def test_host_code_that_throws_or_exits(self, m):
        with pytest.raises(kb.Error, match="thrown by the host"):
            m.throws()
        with pytest.raises(kb.Error, match=r"exit\(3\)"):
            m.exits()

    def test_a_cooperative_launch_by_address(self, m):
        x = [10, 20, 30]
        assert (m.launch_by_address(x, 3), x) == (0, [20, 30, 10])

    def test_the_runtime(self, m):
        out, invalid_device = [0] * 5, 101
        m.runtime_calls(out)
        written, resident_blocks, processors, *errors = out
        assert (written, resident_blocks, errors) == (1, 2048 // 256, [invalid_device, 0])
        assert processors >= 1

    def test_a_surface(self, m):
        out = ints(2, 3)
        m.through_a_surface(out, 2, 3)
        assert out.tolist() == [[0, 1, 2], [10, 11, 12]]


def test_a_pickle_whose_source_needs_cuda_12():
    """A pickle's source is compiled again. This one reads cudaDeviceProp::clockRate, which CUDA 13
    removed, and then the attribute with the same meaning."""
    m = pickle.loads((STORED / "clock_rate_1.pickle").read_bytes())
    rates, x = [0, 0], [1, 2]
    m.describe(rates)
    m.advance[1, 2](x)
    assert (m.device, x) == ("cpu", [6, 7])
    assert rates[0] == rates[1] > 0
