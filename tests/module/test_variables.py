"""Reading and assigning variables by index, and saving them with their module."""

import functools
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis.extra import numpy as arrays

import kernbind as kb
from support.calls import filled_by, pickled_copy, result
from support.paths import TESTS

SOURCE = """
#include <cuComplex.h>
struct Inner { int a; float v[2]; };
struct Config { float gain; Inner inner; unsigned flag : 1; };
__device__ float table[4];
__constant__ int cube[2][3][4];
__device__ Config config, configs[3];
__device__ float3 point, points[2];
__device__ char names[2][4];
__device__ short many[2000];
__device__ cuComplex roots[2];
__device__ Inner inners[3];
__device__ dim3 grid, grids[2];
__global__ void sum(float *y) { *y = table[0] + table[3] + cube[1][2][3] + config.gain; }
"""


@pytest.fixture(scope="module")
def m(device):
    return kb.load_source(SOURCE, device=device)


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    key=arrays.basic_indices((2, 3, 4), allow_newaxis=True)
    | arrays.integer_array_indices((2, 3, 4))
    | arrays.arrays(bool, (2, 3))
)
def test_any_index_means_what_it_does_in_numpy(m, key):
    expected = np.arange(24, dtype=np.int32).reshape(2, 3, 4)
    m.cube[...] = expected
    assert np.array_equal(m.cube[key], expected[key])
    values = np.asarray(-expected[key])
    for value in 7, values, values.tolist() if values.size else 0:
        expected[key] = m.cube[key] = value
        assert np.array_equal(m.cube[...], expected)


def test_many_scattered_items(m):
    m.many[...] = 1
    m.many[1::2] = np.arange(1000, dtype=np.int16)
    assert m.many[...].reshape(-1, 2).tolist() == [[1, i] for i in range(1000)]


def test_kernels_see_assigned_items(m):
    m.table[...], m.cube[...] = 0, [1, 2, 3, 4]
    m.table[0], m.table[-1], m.config["gain"] = 10, 200, 3000
    m.table[:1] += 1
    assert filled_by(m.sum[1, 1], kb.ref()).value == 11 + 200 + 4 + 3000


def test_structs_vectors_and_text(m):
    m.configs["gain"] = [1, 2, 3]
    m.configs[1] = m.Config(5, m.Inner(6, [7, 8]), 1)
    m.configs[2] = m.configs[1]
    m.config["inner"] = {"a": 4, "v": [0, 9]}
    assert m.configs["gain"].tolist() == [1, 5, 5]
    assert (m.configs[2]["inner"]["a"], m.config["inner"].v[1]) == (6, 9)
    m.point[1], m.points[:, 2], m.points[0] = 5, 6, (1, 2, 3)
    assert (m.point[...], m.points[...].tolist()) == ((0, 5, 0), [[1, 2, 3], [0, 0, 6]])
    m.names[1] = "abc"
    assert m.names[...].tobytes() == b"\0\0\0\0abc\0"


def test_a_whole_variable_takes_what_an_argument_does(m):
    m.cube[...], m.names[...] = np.arange(24, dtype=np.int32), ["a", "bc"]
    assert (m.cube[1, 2, 3], m.names[...].tobytes()) == (23, b"a\0\0\0bc\0\0")


def test_a_number_is_one_dim3_or_one_complex_number(m):
    m.grid[...], m.grids[...], m.grids[1], m.grids[0, 2] = 4, 2, 3, 5
    assert (m.grid[...], m.grids[...].tolist()) == ((4, 1, 1), [[2, 1, 5], [3, 1, 1]])
    m.roots[...], m.roots[0], m.roots[1, 1] = 1, 2.5, 3
    assert m.roots[...].tolist() == [[2.5, 0], [1, 3]]


def test_a_tuple_is_one_struct(m):
    m.inners[0], m.inners[1:] = (1, (2, 3)), [(4, (5, 6)), m.Inner(7, [8, 9])]
    m.config["inner"] = (2, (0, 0))
    assert (m.inners["a"].tolist(), m.inners["v"][1, 1]) == ([1, 4, 7], 6)
    assert m.config["inner"].a == 2


@pytest.mark.parametrize(
    ("statement", "error", "message"),
    [
        ("m.table[4] = 1", IndexError, "out of bounds"),
        ("m.table[:2] = [1, 2, 3]", ValueError, r"needs shape \(2,\), got \(3,\)"),
        ("m.table[:2] = np.ones(2)", TypeError, "needs float32, got float64"),
        ("m.cube[0, 0, :2] = [1, 0.5]", TypeError, "cube"),
        ("m.cube[0, 0, 0] = 2**40", OverflowError, "cube"),
        ("m.config['flag'] = 1", TypeError, "bit-field"),
        ("m.config['gian'] = 1", kb.Error, "no member 'gian'"),
        ("m.names[0] = 'abcd'", ValueError, "shape"),
    ],
)
def test_a_wrong_assignment_changes_nothing(m, statement, error, message):
    before = m.table[...].tolist(), m.cube[...].tolist(), m.config[...]
    with pytest.raises(error, match=message):
        exec(statement, {"m": m, "np": np})
    assert (m.table[...].tolist(), m.cube[...].tolist(), m.config[...]) == before


@pytest.mark.parametrize(
    "statement",
    [
        "m.table[...][0] = 5",
        "m.table[...][1:3] = 5",
        "m.table[...][len(m.table[...]) - 1 if m else 0] += 5",
        "m.table[...].fill(5)",
        "m.table[...].reshape(2, 2)[0, 1] = 5",
        "m.table[...][[i for i in range(2)]] = 5",
        "m.table[...][1 if m else 0] = 5",
        "m.cube[0][1][2] = 5",
        "m.cube[...].T[0] = 5",
        "m.config[...].gain = 5",
        "m.config[...].gain += 5",
        "m.config[...].inner.v[0] = 5",
        "m.configs[0]['gain'] = 5",
        "def f(v, i): v[...][i], _ = 5, 6\nf(m.table, 0)",
    ],
)
def test_changing_a_temporary_copy_is_refused(m, statement):
    with pytest.raises(ValueError, match="temporary copy"):
        exec(statement, {"m": m})


def test_a_copy_with_a_name_can_change(m):
    m.table[...] = 1
    other, table, config = np.zeros((2, 4)), m.table[...], m.config[...]
    table[0] = config.gain = 5
    other[0] = m.table[...]
    other[1][int(m.table[...][0])] = m.table[...][1:].sum()
    m.cube[0, 0, 0] = 2
    other[m.cube[0, 0, 0] :] += m.table[...].reshape(1, 4)[0]
    (m.table[...] + 1)[0] = m.table[...].copy()[0] = 9
    assert (table.tolist(), other.tolist()) == ([5, 1, 1, 1], [[1, 1, 1, 1], [0, 3, 0, 0]])
    assert m.table[...].tolist() == [1, 1, 1, 1]


@pytest.mark.parametrize("name", ["jax", "tensorflow", "torch"])
def test_an_assignment_that_a_graph_would_leave_out_is_refused(require, name):
    m, package = kb.load_source(SOURCE, device="cpu"), require(name)

    def assign():
        m.table[0] += 1

    if name == "torch":
        trace = require("torch.fx.experimental.proxy_tensor").make_fx
    elif name == "jax":
        trace = package.jit
    else:
        trace = functools.partial(package.function, autograph=False)
    trace(assign)()
    with pytest.raises(ValueError, match="'table' would be assigned only now"):
        trace(lambda: assign())()
    assert m.table[0] == 1
    (package.compile(assign, backend="eager") if name == "torch" else assign)()
    assert m.table[0] == 2


@pytest.fixture(scope="module")
def two_files(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("two_files")
    (folder / "common.cuh").write_text(
        "__constant__ int taps[2] = {4, 5};\nstatic __device__ float level;\nstatic int calls;\n"
    )
    for name, kind in ("a", "int"), ("b", "double"):
        (folder / f"{name}.cu").write_text(
            f'#include "common.cuh"\nstatic {kind} unlike;\n'
            f"__global__ void {name}(float *y, float step) {{ *y = taps[1] + (level += step); }}\n"
            f"int count_{name}() {{ return ++calls + unlike; }}\n"
        )
    return lambda: kb.load([folder / "a.cu", folder / "b.cu"], device=device)


def test_an_assignment_reaches_every_files_copy(two_files):
    m = two_files()
    assert (result(m.a, 0), result(m.b, 0)) == (5, 5)
    m.taps[1], m.level[...], m.calls[...] = 10, 3, 7
    assert (result(m.a, 0), result(m.b, 0), m.count_a(), m.count_b()) == (13, 13, 8, 8)
    assert (m.taps[...].tolist(), m.calls[...], dir(m).count("taps")) == ([4, 10], 8, 1)
    with pytest.raises(TypeError, match="'unlike' .* another file has a double"):
        m.unlike[...] = 1


def test_copies_that_differ_are_saved_but_not_read(two_files):
    m = two_files()
    result(m.b, 2)
    with pytest.raises(ValueError, match="'level' .* the copies differ"):
        m.level[...]
    twin = pickled_copy(m)
    assert (result(twin.a, 0), result(twin.b, 0)) == (5, 7)


def test_a_bundle_of_version_1_cannot_reach_each_copy():
    m = kb.load(TESTS / "stored/two_files_1.kb")
    assert (m.count_a(), m.count_a(), m.count_b()) == (1, 2, 1)
    with pytest.raises(kb.Error, match="'calls' .* build the bundle again"):
        m.calls[...] = 5


POINTERS = """
__device__ float table[3] = {1, 2, 3};
__device__ const float fixed[2] = {10, 20};
struct Config { float gain; float *at, *end; const float *constant; const char *name; };
__device__ Config config = {0, 0, 0, 0, "text"};
__device__ int draw() { static int next; return next++; }
__global__ void start() {
    config.gain = 3, config.at = table + 1, config.end = table + 3, config.constant = fixed + 1;
}
__global__ void read(float *y) {
    static int reads;
    y[0] = config.gain * *config.at + *config.constant;
    y[1] = config.end - table, y[2] = config.name[0], y[3] = draw(), y[4] = reads++;
}
template <class T> __global__ void late(T *y) { static int calls; *y = ++calls; }
#ifdef WITH_HOST_CODE
int host_function() { return 0; }
#endif
"""


def read(m):
    return filled_by(m.read[1, 1], np.zeros(5, np.float32)).tolist()


def late(m):
    return filled_by(m.late[1, 1], np.zeros(1, np.int32))[0]


@pytest.mark.parametrize("defines", [{}, {"WITH_HOST_CODE": 1}], ids=["kernels", "host code"])
def test_a_pickle_has_pointers_and_statics(device, defines):
    m = kb.load_source(POINTERS, device=device, defines=defines)
    m.start[1, 1]()
    assert (read(m), late(m)) == ([26, 3, ord("t"), 0, 0], 1)
    twin = pickled_copy(pickled_copy(m))  # The first copy never builds the instance.
    twin.table[1] = 5
    assert (read(twin), late(twin)) == ([35, 3, ord("t"), 1, 1], 2)
    assert (read(m), late(m)) == ([26, 3, ord("t"), 1, 1], 2)


@pytest.mark.gpu
def test_a_gpus_state_reaches_a_worker_without_one(monkeypatch):
    m = kb.load_source(POINTERS)
    m.start[1, 1]()
    read(m)
    data = pickle.dumps(m)
    late(m)
    with_instance = pickle.dumps(m)
    monkeypatch.setenv("KERNBIND_DEVICE", "cpu")
    assert read(pickle.loads(data)) == [26, 3, ord("t"), 1, 1]
    with pytest.raises(ValueError, match="kind of device that it was saved from"):
        pickle.loads(with_instance)


def test_stored_state_of_version_2(by_default):
    m = pickle.loads((TESTS / "stored/state_2.pickle").read_bytes())
    assert read(m) == [26, 3, ord("t"), 1, 1]


HOST_STATE = """
#include <atomic>
#include <cstdio>
#include <random>
#include <string>
#include <vector>
static std::vector<int> history = {1};
static const std::vector<int> steps = {2, 3};
static std::string title = "short";
static std::atomic<int> hits;
static std::mt19937 engine;
const char *greeting = "hello";
float *raw;
FILE *messages = stderr;
int note() { history[0]++; return history[0]; }
int step() { static int calls = steps[0]; title += "!"; return 100 * (calls += steps[1]) + ++hits; }
unsigned next() { fflush(messages); return engine() + greeting[0] + title.size(); }
void allocate() { static float *work; if (!work) cudaMalloc(&work, 4); }
void stash() { static unsigned long long address; cudaMalloc((void **)&address, 4); }
"""


def test_a_pickle_has_host_objects(device):
    m = kb.load_source(HOST_STATE, device=device)
    assert m.step() == 501
    m.next()
    twin = pickled_copy(m)
    assert (twin.step(), twin.next(), twin.note()) == (m.step(), m.next(), 2)


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ("m.note()", "variable 'history'"),
        ("m.allocate()", "the static 'work' of allocate"),
        ("m.stash()", "the static 'address' of stash"),
        ("m.raw[...] = kb.pointer(4096)", "variable 'raw'"),
    ],
)
def test_a_pickle_refuses_memory_outside_the_variables(device, change, name):
    m = kb.load_source(HOST_STATE, device=device)
    exec(change, {"m": m, "kb": kb})
    with pytest.raises(kb.Error, match=f"{name} holds the address of memory outside"):
        pickle.dumps(m)
