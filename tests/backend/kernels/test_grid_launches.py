"""Kernels that launch kernels, cooperative launches, and kernel.facts()."""

import re
import shutil
import time

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.calls import filled_by
from support.commands import KERNBIND, attempt
from support.loading import source_path


class TestChildren:
    @pytest.fixture
    def m(self, load):
        return load("children.cu")

    def test_launches_run_in_order(self, m):
        expected = 2 * (100 * np.arange(24)[:, None] + np.arange(5))
        for run in lambda x: m.fill_rows[6, 4](x, 5), lambda x: m.launch_rows(x, 24, 5):
            rows = filled_by(run, np.zeros((24, 5), np.int32))
            assert np.array_equal(rows, expected)

    def test_recursion(self, m):
        assert filled_by(m.descend[1, 2], [0] * 6, 5) == [2 * depth + 40 for depth in range(6)]

    def test_a_tail_launch(self, m):
        assert filled_by(m.fill_then_sum[40, 1], [0] * 41, 40) == [*range(40), sum(range(40))]

    def test_an_instance_in_a_graph(self, m, device):
        x = kb.zeros(4, "int32", device)
        with kb.Graph(device) as g:
            m["by_macro<7>"][1, 1](x)
        g.launch()
        assert x.tolist() == [7, 8, 9, 10]


class TestCooperative:
    @pytest.fixture
    def m(self, load_each_way):
        return load_each_way("cooperative.cu")

    @pytest.mark.parametrize(("blocks", "threads"), [(1, 7), (3, 256), (100, 32)])
    def test_the_grid_synchronises(self, m, blocks, threads):
        x = np.arange(blocks * threads, dtype=np.int32)
        expected = np.roll(x, -5)[::-1]
        m.rotate[blocks, threads](x, 5)
        m.reverse[blocks, threads](x)
        assert np.array_equal(x, expected)

    def test_as_an_op_in_a_graph(self, m):
        op = m.normalize.op("x[n] -> y[n], sum[]", zeros="sum")
        x = kb.asarray(np.ones(2048, np.float32), device=m.device)
        with kb.Graph(m.device) as g:
            y = op(x).y
        g.launch()
        assert y.tolist() == [1 / 2048] * 2048

    def test_a_grid_too_large_to_run_at_once(self, m):
        x, total = np.arange(100_000 * 32, dtype=np.int32), kb.ref(0)
        message = r"rotate\(\): it synchronises its grid.* more than the \d+ "
        with pytest.raises(ValueError, match=message):
            m.rotate[100_000, 32](x, 1)
        m.count[100_000, 2](total)
        assert total.value == 100_000

    def test_from_a_launcher(self, load):
        m, x = load("cooperative.cu", WITH_HOST_CODE=1), np.arange(8 * 32, dtype=np.int32)
        m.launch_rotate(x, 8, 3)
        assert np.array_equal(x, np.roll(np.arange(8 * 32), -3))
        message = "its launch of rotate failed: it synchronises its grid"
        with pytest.raises(kb.DeviceError, match=message):
            m.launch_rotate(np.zeros(100_000 * 32, np.int32), 100_000, 1)

    @pytest.mark.gpu
    @pytest.mark.parametrize("option", ["-G", "-rdc=true"])
    def test_however_it_is_built(self, option):
        m = kb.load(source_path("cooperative.cu"), options=[option], device="cuda")
        assert [m[name].facts().cooperative for name in ("rotate", "reverse")] == [True, True]
        x = list(range(64))
        m.reverse[2, 32](x)
        assert x == list(range(64))[::-1]


class TestFacts:
    @pytest.fixture
    def m(self, load_each_way):
        return load_each_way("facts.cu")

    def test_occupancy(self, m):
        facts = m.plain.facts()
        assert (facts.max_threads, facts.suggested_block, facts.occupancy) == (1024, 1024, 1)
        assert (facts.spill_bytes, facts.shared_bytes, facts.cooperative) == (0, 0, False)
        assert m.plain.facts((8, 4))[7:9] == (32, 0.5)
        assert m.plain.facts(256, shared=100_000)[7:9] == (2, 0.25)
        assert m.plain.facts(2048).occupancy == m.plain.facts(shared=1 << 20).occupancy == 0

    @pytest.mark.gpu
    @pytest.mark.parametrize("defines", [{}, {"WITH_HOST_CODE": 1}])
    def test_what_a_gpus_kernel_uses(self, defines, monkeypatch):
        monkeypatch.setenv("KERNBIND_PTX", "compute_75")
        m = kb.load(source_path("facts.cu"), device="cuda", defines=defines)
        assert (m.plain.facts().spill_bytes, m.crowded.facts().spill_bytes) == (0, None)
        monkeypatch.delenv("KERNBIND_PTX")
        m = kb.load(source_path("facts.cu"), device="cuda", defines=defines)
        crowded = m.crowded.facts()
        assert m.plain.facts().registers < crowded.registers == 32
        assert min(crowded.spill_bytes, crowded.local_bytes) >= 4 * (96 - 32)
        assert m.bounded.facts().max_threads == m.bounded.facts().suggested_block == 128
        staged = m.staged.specialize(FLOATS=10_000).facts(128)
        assert (staged.shared_bytes, staged.blocks_per_processor) == (40_000, 5)

    @pytest.mark.gpu
    def test_a_second_build_has_the_same(self, tmp_path, monkeypatch):
        found = set()
        monkeypatch.delenv("KERNBIND_PTX", raising=False)
        for folder in "ab":
            monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path / folder))
            found.add(kb.load(source_path("facts.cu"), device="cuda").crowded.facts().spill_bytes)
        assert min(found) == max(found) > 0

    def test_mistakes(self, load):
        m = load("facts.cu", WITH_HOST_CODE=1)
        for ask, message in (
            (m.staged.facts, r"fix it with staged.specialize\(FLOATS="),
            (m.launch.facts, "it is a host function"),
            (lambda: m.plain.facts(0), "not the size of a block"),
            (lambda: m.plain.facts(2.5), "need integers"),
            (lambda: m.plain.facts(shared=-1), "negative or too large"),
        ):
            with pytest.raises(kb.Error, match=message):
                ask()


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("name", ["children.cu", "cooperative.cu", "textures.cu"])
def test_they_build_for_a_gpu_with_no_flag(name):
    assert len(list(build(None, source_path(name), arch="sm_90"))) >= 4


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("files", [1, 2])
def test_a_device_lambda_behind_a_macro_needs_no_flag(tmp_path, files):
    for i in range(files):
        (tmp_path / f"{i}.cu").write_text(f"""
            #define ON_GPU __device__
            template <class F> __global__ void apply{i}(int *x, F f) {{ *x = f(*x); }}
            void twice{i}(int *x) {{ apply{i}<<<1, 1>>>(x, [] ON_GPU(int v) {{ return 2 * v; }}); }}
        """)
    assert f"twice{files - 1}" in build(None, sorted(tmp_path.iterdir()), arch="sm_90")


@pytest.mark.needs("nvcc")
def test_pytorchs_half_compares_as_in_its_own_build():
    source = b"""
        #include <c10/util/Half.h>
        __global__ void larger(c10::Half *x) { if (x[1] > x[0]) x[0] = x[1]; }
    """
    assert "larger" in build(source, arch="sm_90")


@pytest.mark.needs("nvcc")
def test_line_information_does_not_trip_on_a_path(tmp_path):
    source = shutil.copy(source_path("facts.cu"), tmp_path / 'a"b.cu')
    assert "plain" in build(None, source, arch="sm_90")


@pytest.mark.needs("nvcc")
def test_unnamed_kernels_are_named_alike_in_every_pass(tmp_path, monkeypatch):
    source = b"struct S { int x; }; namespace { __global__ void k(S *s) { s->x = 1; } }"
    names = set()
    for folder in tmp_path / "a", tmp_path / "b":
        monkeypatch.setenv("KERNBIND_CACHE_DIR", str(folder))
        build(source, arch="sm_90")
        (entry,) = folder.glob("*.kbc")
        names |= set(re.findall(rb"_ZN\d+_GLOBAL__N_\w+?1kEP1S", entry.read_bytes()))
        time.sleep(1.1)  # The compiler's own choice changes each second.
    assert len(names) == 1


@pytest.mark.gpu
def test_linking_keeps_what_no_host_code_names(tmp_path, write_file):
    write_file("a.cu", "__device__ int g = 3; __global__ void f(int *x) { *x = 1; }")
    write_file("b.cu", "__global__ void h() {} void launch() { h<<<1, 1>>>(); }")
    m, x = kb.load(sorted(tmp_path.glob("*.cu")), device="cuda"), kb.ref(0)
    m.f[1, 1](x)
    assert (x.value, m.g[...]) == (1, 3)


@pytest.mark.gpu
@pytest.mark.needs("compute-sanitizer")
@pytest.mark.parametrize("define", ["NOTHING", "WITH_HOST_CODE"])
def test_a_fault_is_shown_at_the_users_line(define):
    source = source_path("facts.cu")
    line = 1 + [" overrun(" in text for text in source.read_text().splitlines()].index(True)
    run = *KERNBIND, "run", source, "overrun", "0,", "-D", define, "--grid=1", "--block=1"
    assert f"facts.cu:{line}" in attempt("compute-sanitizer", *run, "--device=cuda").stdout
