"""Ops that a source registers with REGISTER_OP, called with no TensorFlow."""

import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.tensorflow_ops import DEFINES, SOURCES, ops_on


@pytest.fixture
def m(device, monkeypatch):
    monkeypatch.delitem(sys.modules, "tensorflow", raising=False)  # Another test may import it.
    return ops_on(device)


def test_lists_become_the_declared_dtype(m):
    result = m.add_one([[1, 2], [3, 4]])
    assert (type(result), result.dtype, result.tolist()) == (np.ndarray, np.int32, [[2, 3], [4, 5]])
    assert m.AddOne(input=7).tolist() == 8
    assert [m.scale(x).out.dtype for x in ([8], [8.0])] == [np.int32, np.float32]
    with pytest.raises(TypeError, match="'input' needs int32, got a list of float64"):
        m.add_one([1.5])
    with pytest.raises(OverflowError):
        m.add_one([2**31])


def test_each_framework_gets_its_own_arrays_back(xp):
    m, values = ops_on(xp.device), [[4, -8], [12, 16]]
    for dtype, is_for_gpu in {np.float16: True, np.float32: True, np.int32: False}.items():
        out, on_gpu = m.scale(xp.array(values, dtype))
        assert (xp.list(out), xp.read(out).dtype) == ([[1, -2], [3, 4]], dtype)
        assert xp.list(on_gpu) is is_for_gpu
    assert xp.list(m.positives(xp.array(values))) == [4, 12, 16]
    assert xp.read(m.positives(xp.array([-1]))).shape == (0,)
    assert xp.read(m.scale(xp.array(np.zeros((0, 3))))[0]).shape == (0, 3)


def test_host_memory_fills_and_atomics(xp, rng):
    rows, ids = rng.integers(9, size=(300, 5)), rng.integers(6, size=300)
    for start in 0, 1.5:
        expected = np.full((7, 5), start)
        np.add.at(expected, ids, rows)
        inputs = xp.array(rows), xp.array(ids, np.int32), xp.array(7, np.int32)
        assert xp.list(ops_on(xp.device).sum_rows(*inputs, start=start)) == expected.tolist()


def test_lists_mix_with_arrays_and_strides_are_removed(mutable):
    rows = mutable.array([[1, 2, 3], [4, 5, 6]]).T
    sums = ops_on(mutable.device).sum_rows(rows, [1, 0, 1], 2)
    assert mutable.list(sums) == [[2, 5], [4, 10]]


def test_lists_of_tensors(m):
    x = np.float32([1, 2])
    result = m.swap_lists([[3], x], [[True], 2.5])
    assert [(y.dtype, y.tolist()) for y in result.same_out] == [("f", [3]), ("f", [1, 2])]
    assert [(y.dtype, y.tolist()) for y in result.mixed_out] == [("?", [True]), ("f", 2.5)]
    assert not np.shares_memory(x, result.same_out[1])
    with pytest.raises(TypeError, match="'same' makes T float64, but 'same' made it float32"):
        m.swap_lists([x, x.astype(float)], [x])
    with pytest.raises(ValueError, match="'N' must be at least 2, got 1"):
        m.swap_lists([x], [x])


def test_attributes(m):
    assert m.show_attrs(5).tobytes() == b"1 5 SAME abc' 1,-2 0.5,-inf,1000  int32 [2,?]"
    given = 1, False, "VALID", b"x", (7, 8, 9), [2], ["a", "b"], np.float32, [None]
    assert m.show_attrs(*given).tobytes() == b"0 1 VALID x 7,8,9 2 a,b float [?]"
    assert "show_attrs(size, flag=True, mode='SAME'," in m.show_attrs.__doc__


@pytest.mark.parametrize(
    ("given", "kind", "message"),
    [
        ({"size": 0}, ValueError, "'size' must be at least 1, got 0"),
        ({"size": 1.5}, TypeError, "'size' needs an integer, got 1.5"),
        ({"size": 2**40}, kb.DeviceError, "'size' does not fit"),
        ({"mode": "same"}, ValueError, "must be one of {SAME, VALID}, got same"),
        ({"steps": [1]}, ValueError, "length of attribute 'steps' must be at least 2"),
        ({"words": "abc"}, TypeError, "'words' needs a list"),
        ({"kind": "int8"}, ValueError, "must be one of {float32, int32}, got int8"),
        ({"colour": 1}, TypeError, "unexpected keyword argument 'colour'"),
    ],
)
def test_bad_attributes(m, given, kind, message):
    with pytest.raises(kind, match=message):
        m.show_attrs(**{"size": 1, **given})


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("status", r"OUT_OF_RANGE: shape \[2\] is too 1.5"),
        ("dtype", "reads a float32 tensor as int32"),
        ("rank", r"asked for 3 dimensions of the shape \[2\]"),
        ("axis", "no dimension 5"),
        ("input", "no input or output number 1"),
        ("negative", "INVALID_ARGUMENT: .*negative"),
        ("output", "gave output 0 the wrong dtype"),
        ("check", 'Check failed: .how. != ."check". with 1'),
        ("nothing", "did not set output 0"),
    ],
)
def test_a_kernels_failure_is_an_error(m, how, message):
    with pytest.raises(kb.DeviceError, match=rf"misbehave\(\): .*{message}"):
        m.misbehave([1, 2], how)


def test_ops_that_cannot_run_say_why(m):
    for call, kind, message in [
        (lambda: m.add_one(np.ones(1)), TypeError, "'input' needs int32, got float64"),
        (lambda: m.scale(np.int8([1])), ValueError, "'T' must be one of .*, got int8"),
        (
            lambda: m.scale(np.int64([1])),
            kb.Error,
            "for T=int64; there are kernels for .*T=float16",
        ),
        (lambda: m.scale([1], by=13), kb.DeviceError, "unlucky factor 13"),
        (lambda: m.count_words(["a"]), kb.Error, "a string tensor is not supported"),
        (m.bad_spec, kb.Error, 'expected an integer at "many"'),
        (lambda: m.addons_no_lstm_kernel2d(1), kb.Error, "no kernel is registered; load the file"),
    ]:
        with pytest.raises(kind, match=message):
            call()


@pytest.mark.parametrize(
    ("shape", "sizes"),
    [((), [1] * 6), ((2, 3), [1, 2, 3, 2, 3, 1]), ((2, 3, 4, 5, 6), [24, 5, 6, 2, 3, 120])],
)
def test_folded_axes(m, shape, sizes):
    assert m.folded_sizes(np.zeros(shape, np.float32)).tolist() == sizes


def test_a_kernel_keeps_its_members_between_calls(m):
    sums = [m.running_sum(x, key=key) for x, key in [(1, 1), (10, 2), (2, 1)]]
    assert [x.tolist() for x in sums] == [1, 10, 3]
    with ThreadPoolExecutor(4) as pool:
        assert sorted(map(int, pool.map(m.running_sum, [1] * 99, [3] * 99))) == [*range(1, 100)]
    with pytest.raises(kb.DeviceError, match="exit"):
        m.running_sum(-1, key=4)
    assert m.running_sum(5, key=4) == 5


def test_the_shape_function_is_the_contract_in_jax(m, jax):
    traced = jax.jit(lambda rows, ids: m.sum_rows(m.scale(rows, by=2).out, ids, 3, start=1))
    assert traced(np.float32([[1], [2]]), np.int32([2, 2])).tolist() == [[1], [1], [7]]
    with pytest.raises(ValueError, match="Dimensions must be equal, but are 2 and 1"):
        traced(np.float32([[1], [2]]), np.int32([2]))
    with pytest.raises(kb.Error, match="no shape function"):
        jax.jit(m.add_one)(np.int32([1]))
    with pytest.raises(kb.Error, match="stateful"):
        jax.jit(m.running_sum)(1)
    assert jax.jit(m.add_one.op("input: int32[*n] -> y: int32[*n]"))(np.int32([1])).tolist() == [2]


def test_torch_compile(m, torch, device):
    compiled = torch.compile(lambda x: m.scale(x + 1, 3)[0], fullgraph=True, backend="aot_eager")
    for size in 2, 3:
        assert compiled(torch.ones(size, device=device)).tolist() == [6] * size


def test_pickling(m):
    assert pickle.loads(pickle.dumps(m.add_one))([1]).tolist() == [2]
    assert not [name for name in dir(m) if name.startswith("__kb")]


@pytest.mark.needs("nvcc")
def test_it_compiles_for_a_gpu():
    assert {"add_one_kernel", "add_one"} <= {*build(None, SOURCES, arch="sm_90", defines=DEFINES)}
