"""Namespaces, overloads, templates, variables, and help."""

import pydoc

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, result
from support.loading import module_fixture_each_way

m = module_fixture_each_way("names.cu")


def test_namespaces(m):
    spellings = m.outer.inner.which, m["outer::inner::which"], m["inner::which"]
    assert [result(kernel) for kernel in spellings] == [1, 1, 1]
    assert result(m.outer.which) == 2
    assert m.outer.inner.UP == m.Rounding.UP == m["outer::inner::Rounding"].UP == 1
    with pytest.raises(AttributeError, match="ambiguous"):
        m.which  # noqa: B018


def test_every_linkage(m):
    kernels = m.hidden, m.local, m.unmangled, m["device"], m.from_macro
    assert [result(kernel) for kernel in kernels] == [3, 4, 5, 6, 7]
    assert m.device in ("cpu", "cuda:0")


def test_kernels_may_take_the_c_librarys_names(device):
    source = """
        __constant__ int time = 1, index = 20;
        __device__ int random() { return 300; }
        __device__ int rand() { return 4000; }
        __device__ float gamma(float x) { return 5 * x; }
        extern "C" __global__ void select(int *out) {
            *out = time + index + random() + rand() + gamma(1e4);
        }
    """
    m = kb.load_source(source, device=device)
    assert (result(m.select), m.time[...]) == (54321, 1)


def test_unknown_names(m):
    with pytest.raises(AttributeError, match="no 'wiegh'; did you mean 'weigh'"):
        m.wiegh  # noqa: B018
    with pytest.raises(KeyError, match="__device__ function cannot be called"):
        m["device_only"]
    assert not hasattr(m, "absent")


def test_overloads(m):
    singles, doubles = np.zeros(1, np.float32), np.zeros(1)
    calls = [(singles,), (doubles,), (1,), (1.0,), (np.float32(1),), (singles, 1)]
    assert [result(m.pick, *args) for args in calls] == [10, 11, 12, 13, 13, 14]
    with pytest.raises(TypeError, match="(?s)no overload .*needs float32, got int8"):
        result(m.pick, np.zeros(1, np.int8))


def test_ambiguous_overloads(m):
    with pytest.raises(TypeError, match="(?s)fit these overloads equally.*signed char"):
        result(m.tie, 1)
    assert [result(m.tie, np.int8(1)), result(m.tie, 300)] == [21, 20]
    assert result(m["tie(int *, signed char)"], 1) == 21


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.float16])
def test_deduction(m, dtype):
    x, y = np.arange(4, dtype=dtype), np.zeros(4, dtype)
    m.scale[1, 4](x, y, 3, 4)
    assert y.tolist() == [0, 3, 6, 9]


def test_deduced_types_are_still_checked(m):
    with pytest.raises(TypeError, match="'y' .* needs float32, got float64"):
        m.scale[1, 1](np.zeros(1, np.float32), np.zeros(1), 1, 1)


def test_specialize(m):
    out = filled_by(m.shaped.specialize(ROWS=2)[1, 1], np.zeros(4, np.int32))
    assert out.tolist() == [42, 0, 2, 4]
    out = [0] * 4
    m.shaped.specialize(STEP=9, T=np.float64).specialize(ROWS=1)[1, 1](out, 0.5)
    assert out == [0.5, 0, 9, 8]
    assert result(m.rounded.specialize(R=m.UP)) == 1


def test_wrong_specialization(m):
    out = np.zeros(4, np.int32)
    with pytest.raises(TypeError, match="'ROWS' cannot be deduced.*shaped.specialize\\(ROWS="):
        m.shaped[1, 1](out)
    with pytest.raises(TypeError, match="(?s)COLUMNS.*template <class T, int ROWS"):
        m.shaped.specialize(COLUMNS=1)
    with pytest.raises(ValueError, match="not a C\\+\\+ name, type or constant"):
        m.shaped.specialize(T="int; int x")
    with pytest.raises(kb.CompileError, match="STEP cannot hold 256"):
        m.shaped.specialize(ROWS=1, STEP=256)[1, 1](out)


def test_spelled_instances(m):
    out = filled_by(m["outer::repeat<float, 2>"][1, 1], np.zeros(3, np.float32), 1)
    assert out.tolist() == [1, 1, 0]
    m["repeat< float,1+2 >"][1, 1](out, 2)
    assert out.tolist() == [2, 2, 2]


def test_templates_among_overloads(m):
    chars, shorts, singles = (np.zeros(1, dtype) for dtype in (np.int8, np.int16, np.float32))
    calls = [(chars,), (shorts,), (chars, 1), (singles,)]
    assert [result(m.kind, *args) for args in calls] == [30, 31, 32, 33]


def test_variables(m):
    m.weights[...] = np.array([[10, 30], [20, 40]], np.float32).T
    m.offset[...] = 1
    assert filled_by(m.weigh[1, 4], np.zeros(4, np.float32)).tolist() == [11, 21, 31, 41]
    assert m.weights[...].tolist() == [[10, 20], [30, 40]]
    m.counter[...], m.managed_total[...], m.range[...] = 5, 100, m.Range(1, 4)
    m.count[1, 1](2)
    assert (m.counter[...], m.managed_total[...], m.range[...].high, m.fixed[1]) == (7, 103, 4, 9)


def test_wrong_assignment(m):
    m.weights[...] = 1
    with pytest.raises(TypeError, match="variable 'weights' .* needs float32, got float64"):
        m.weights[...] = np.zeros((2, 2))
    with pytest.raises(ValueError, match="shape"):
        m.weights[...] = np.zeros((1, 4), np.float32)
    with pytest.raises(TypeError, match="is const"):
        m.fixed[...] = [1, 2]
    with pytest.raises(AttributeError, match="weights\\[...\\] = value"):
        m.weights = 2
    assert m.weights[...].tolist() == [[1, 1], [1, 1]]


def test_instances_share_the_variables(m):
    m.weights[...], m.counter[...] = [[0, 0], [0, 50]], 1
    first, second = np.zeros(1, np.int32), np.zeros(1)
    m.tally[1, 1](first)
    m.count[1, 1](10)
    m.tally[1, 1](second)
    assert (first[0], second[0], m.counter[...]) == (51, 62, 13)


def test_host_device_function(m):
    assert m.twice(21) == 42


def test_help_and_dir(m):
    text = pydoc.render_doc(m.outer.inner.which, renderer=pydoc.plaintext)
    assert "__global__ void outer::inner::which(int *out)" in text
    assert "Says which\n    function ran." in text
    assert "y = factor * x" in m.scale.__doc__
    assert "template <typename T> __global__ void scale(" in pydoc.render_doc(m)
    assert {"Range", "counter", "outer", "scale", "weigh"} <= set(dir(m))
    assert not {"absent", "device_only", "which"} & set(dir(m))
    assert dir(m.outer) == ["inner", "repeat", "which"]
