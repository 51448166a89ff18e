"""Each kind of parameter arrives intact, and a wrong argument is refused before any effect."""

import array
import ctypes

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, floats, result
from support.loading import module_fixture_each_way

m = module_fixture_each_way("parameters.cu")


def aligned(count, dtype, offset=0):
    """Zeros that start `offset` bytes past a multiple of 64."""
    raw = np.zeros(count * np.dtype(dtype).itemsize + 128, np.uint8)
    start = -raw.ctypes.data % 64 + offset
    return raw[start : start + count * np.dtype(dtype).itemsize].view(dtype)


def test_arrays(m):
    a, b = np.random.default_rng(0).random((2, 1000), np.float32)
    c = filled_by(m.add[4, 256], np.full(1001, 9, np.float32), a, b, 1000)
    np.testing.assert_array_equal(c, [*(a + b), 9])


def test_buffers(m):
    c = array.array("f", [0, 0])
    m.add[1, 2](c, (ctypes.c_float * 2)(1, 2), memoryview(floats(10, 20)), 2)
    assert list(c) == [11, 22]


def test_lists_are_written_back_in_their_shape(m):
    c, a = [[0, 0], [0, 0]], [1, 2, 3, 4]
    m.add[1, 4](c, a, (0.5, 0.5, 0.5, 0.5), 4)
    assert (c, a) == ([[1.5, 2.5], [3.5, 4.5]], [1, 2, 3, 4])


def test_by_name(m):
    c = floats(0)
    m.add[1, 1](c, n=1, b=[2], a=[1])
    assert c[0] == 3


def test_integers_at_their_limits(m):
    values = [-128, 255, -(2**15), -(2**31), 2**32 - 1, -(2**63), 2**64 - 1, True, "A"]
    out = filled_by(m.integers[1, 1], np.zeros(9, np.int64), *values)
    assert out.tolist() == [*values[:6], -1, 1, 65]


def test_numpy_scalars(m):
    out = np.zeros(9, np.int64)
    m.integers[1, 1](out, np.int64(1), np.uint8(2), np.array(3), 4, 5, 6, 7, np.True_, 9)
    assert out.tolist() == [1, 2, 3, 4, 5, 6, 7, 1, 9]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("a", 128),
        ("b", -1),
        ("d", 2**31),
        ("e", -1),
        ("f", 2**63),
        ("g", 2**64),
        ("g", 10**400),
        ("h", 2),
    ],
    ids=lambda value: str(value)[:20],
)
def test_integer_out_of_range(m, name, value):
    with pytest.raises(OverflowError, match=f"integers\\(\\): argument '{name}' .* holds"):
        m.integers[1, 1]([0] * 9, **{**dict.fromkeys("abcdefghi", 0), name: value})


def test_floats_round_as_numpy_does(m):
    out = np.zeros(4)
    for value in [0.1, -2049, 6e-8, 2.9e-8, 65519.9, np.inf, np.nan, np.float32(1 / 3)]:
        m.floats[1, 1](out, value, value, value, 1.00390625 + 2**-30)
        np.testing.assert_array_equal(out, [np.float32(value), value, np.float16(value), 1.0078125])


@pytest.mark.parametrize(
    "values",
    [(1e39, 0, 0, 0), (0, 10**400, 0, 0), (0, 0, 65520, 0)],
    ids=["float", "double", "half"],
)
def test_float_out_of_range(m, values):
    with pytest.raises(OverflowError, match="cannot hold"):
        m.floats[1, 1](np.zeros(4), *values)


def test_vectors(m):
    out = np.zeros(9, np.float32)
    m.vectors[1, 1](out, (1, 2, 3), (4, 5), [6, 7], np.array([0, 0, 0, 8], np.uint8))
    assert out.tolist() == [1, 2, 3, 4, 5, 1, 6, 7, 8]
    with pytest.raises(ValueError, match="'a' \\(float3\\) needs 3 values, got 2"):
        m.vectors[1, 1](out, (1, 2), 1, (0, 0), (0, 0, 0, 0))


def test_enums(m):
    out = filled_by(m.enums[1, 1], [0, 0], m.Axis.ROWS, m.Mode.Negate)
    assert out == [-1, 200]
    m.enums[1, 1](out, m.COLUMNS, 0)
    assert (out, m.Unused.SPARE) == ([7, 0], 3)
    with pytest.raises(TypeError, match="needs a Axis or an integer, got a Mode"):
        m.enums[1, 1](out, m.Mode.Keep, 0)


def test_vector_pointers(m):
    quads, out = aligned(8, np.float32), floats(0, 0)
    quads[:] = range(8)
    m.sum_quads[1, 2](out, quads)
    assert out.tolist() == [6, 22]
    m.sum_quads[1, 2](out, [(1, 1, 1, 1), (2, 2, 2, 2)])
    assert out.tolist() == [4, 8]
    greens = bytearray(2)
    m.green[1, 2](greens, np.arange(6, dtype=np.uint8).reshape(2, 3))
    assert list(greens) == [1, 4]
    pairs = np.arange(4, dtype=np.float16)
    m.swap_halves[1, 2](pairs)
    assert pairs.tolist() == [1, 0, 3, 2]


def test_misaligned_vector_pointer(m):
    with pytest.raises(ValueError, match="'in' .* aligned to 16 bytes, but starts 4 past"):
        m.sum_quads[1, 1](floats(0), aligned(4, np.float32, offset=4))


def test_struct_by_value(m):
    out = np.zeros(5, np.float32)
    matrix = np.arange(6.0).reshape(2, 3)
    m.mixed[1, 1](m.Mixed("a", (0, 0, 0, 2), -3, matrix, m.Point(y=6), out))
    assert out.tolist() == [97, 2, -3, 5, 6]
    members = {"tag": 1, "wide": [2] * 4, "small": 3, "matrix": [[4] * 3] * 2, "out": out}
    m.mixed[1, 1]({**members, "at": {"x": 0, "y": 5}})
    assert out.tolist() == [1, 2, 3, 4, 5]


def test_struct_keeps_its_arrays(m):
    struct = m.Mixed(tag=7, out=np.zeros(5, np.float32))
    m.mixed[1, 1](struct)
    assert struct.out.tolist() == [7, 0, 0, 0, 0]


def test_wrong_structs(m):
    with pytest.raises(TypeError, match="member 'out' \\(float \\*\\) needs float32, got float64"):
        m.mixed[1, 1](m.Mixed(out=np.zeros(5)))
    with pytest.raises(TypeError, match="needs a Mixed or a dict, got a Point"):
        m.mixed[1, 1](m.Point())
    with pytest.raises(TypeError, match="needs a value for its member 'y'"):
        m.mirror[1, 1]({"x": 1})
    with pytest.raises(TypeError, match="has no member 'z'"):
        m.mirror[1, 1]({"x": 1, "y": 2, "z": 3})
    with pytest.raises(TypeError, match="has no member 'z', only x, y"):
        m.Point(z=1)
    with pytest.raises(AttributeError, match="has no member 'z'"):
        m.Point().z = 1


def test_struct_pointers(m):
    one, many = m.Point(1, 2), [m.Point(3, 4), {"x": 5, "y": 6}]
    records = np.array([(1, 2), (3, 4)], m.Point.dtype)
    rows = floats([1, 2], [3, 4])
    m.mirror[1, 1](one)
    for points in many, records, rows, rows.view(np.uint8), rows:
        m.mirror[1, 2](points)
    assert (one, many) == (m.Point(2, 1), [m.Point(4, 3), {"x": 6, "y": 5}])
    assert (records.tolist(), rows.tolist()) == ([(2, 1), (4, 3)], [[2, 1], [4, 3]])


def test_struct_arrays_need_the_compilers_layout(m):
    bodies = np.array([(1, 0.5)], np.dtype([("id", "i4"), ("mass", "f8")], align=True))
    m.grow[1, 1](bodies)
    assert (bodies.dtype, bodies["mass"][0]) == (m.Body.dtype, 1.5)
    with pytest.raises(TypeError, match="mass@8.*got .*mass@4.*Body.dtype"):
        m.grow[1, 1](np.zeros(1, [("id", "i4"), ("mass", "f8")]))
    with pytest.raises(TypeError, match="needs an array of Body.dtype, of uint8, got float64"):
        m.grow[1, 1](np.zeros((1, 2)))
    with pytest.raises(ValueError, match="last axis of 2 .* got shape \\(2, 3\\)"):
        m.mirror[1, 1](np.zeros((2, 3), np.float32))


def test_bit_fields_and_unions(m):
    flags = m.Flags(low=6, middle=-15, on=False, value=1.5)
    m.flip[1, 1](flags)
    assert (flags.low, flags.middle, flags.on, flags.value) == (7, 15, True, 3.0)
    flags.bits = 0x3F800000
    m.flip[1, 1](flags)
    assert flags.value == 2.0
    with pytest.raises(OverflowError, match="'low' .* holds 0 to 7, got 8"):
        m.flip[1, 1](m.Flags(low=8))


def test_base_classes_and_default_members(m):
    assert filled_by(m.derived[1, 1], [0] * 3, m.Derived(1, 2), m.Tuned(3, 0)) == [1, 2, 3]
    with pytest.raises(TypeError, match="'steps' must be given"):
        m.Tuned(rate=1)


def test_over_aligned_struct(m):
    many = aligned(2, m.Padded.dtype)
    many["value"] = 100
    assert result(m.padded, 1, m.Padded(20), many) == 121
    with pytest.raises(ValueError, match="aligned to 32 bytes"):
        result(m.padded, 1, m.Padded(), aligned(2, m.Padded.dtype, offset=16))


def test_none_and_a_struct_that_is_only_pointed_to(m):
    out = kb.ref(False)
    m.is_null[1, 1](out, None)
    assert out.value is True
    m.is_null[1, 1](out, m.Untouched(1, 2))
    assert out.value is False


def test_void_pointers_take_any_dtype(m):
    assert filled_by(m.copy_bytes[1, 8], np.zeros(1), np.array([2.5]).view(np.int16))[0] == 2.5


def test_lists_of_arrays(m):
    outs = [floats(0), floats(0)]
    first = outs[0]
    m.gather[1, 2](outs, (floats(1, 2), [3, 4]))
    assert outs[0] is first
    assert [out[0] for out in outs] == [2, 4]


def test_strings(m):
    for text, size in [("héllo", 6), (b"abc", 3), ("", 0)]:
        assert result(m.length, text) == size


def test_pointer_to_rows(m):
    out = np.zeros(4, np.float32)
    m.second_row[1, 4](out, np.arange(8, dtype=np.float32).reshape(2, 4))
    assert out.tolist() == [4, 5, 6, 7]
    m.second_row[1, 4](out, np.arange(1, 9, dtype=np.float32))
    assert out.tolist() == [5, 6, 7, 8]
    with pytest.raises(ValueError, match=r"'rows' .* needs a last axis of 4 .* shape \(4, 3\)"):
        m.second_row[1, 4](out, np.zeros((4, 3), np.float32))


@pytest.mark.parametrize("ragged", [[1, [2]], [[1], 2], [[1], [2, 3]]])
def test_ragged_lists(m, ragged):
    with pytest.raises(ValueError, match="needs rows of one length"):
        m.take[1, 1](floats(0), ragged, 1)


def test_defaults(m):
    out = filled_by(m.defaults[1, 1], np.zeros(6))
    assert out.tolist() == [-3, np.float32(0.1), 200, 1, 48, 2**32 - 1]
    m.defaults[1, 1](out, 1, mask=2)
    assert out.tolist() == [1, np.float32(0.1), 200, 1, 48, 2]


@pytest.mark.parametrize("stride", [3, -2])
def test_strided_views(m, stride):
    whole, out = np.arange(12, dtype=np.float32), np.zeros(4, np.float32)
    view = whole[::stride][:4]
    m.take[1, 4](out, kb.strided(view), stride)
    np.testing.assert_array_equal(out, view)
    expected = whole.copy()
    expected[::stride][:4] = -1
    m.fill[1, 4](kb.strided(view), stride, -1)
    np.testing.assert_array_equal(whole, expected)


def test_read_only_needs_const(m):
    frozen, out = floats(5), floats(0)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="'in' .* read-only.*kb.const\\(in\\)"):
        m.take[1, 1](out, frozen, 1)
    m.take[1, 1](out, in_=kb.const(frozen), stride=1)
    assert out[0] == 5


def test_overlapping_arguments_stay_one_memory(m):
    x, gap = floats(1, 2, 3, 4), kb.ref()
    m.add[1, 4](x, x, x, 4)
    m.distance[1, 1](gap, x, x[3:])
    assert (x.tolist(), gap.value) == ([2, 4, 6, 8], 3)


def test_a_list_that_is_passed_twice_is_one_memory(m):
    x, gap = [1, 2], kb.ref()
    m.distance[1, 1](gap, x, x)
    m.add[1, 2](x, x, x, 2)
    assert (x, gap.value) == ([2, 4], 0)


def test_empty_arrays_and_grids(m):
    c = floats(9)
    m.add[0, 256](c, c, c, 1)
    m.add[1, 256](floats(), floats(), [], 0)
    assert c[0] == 9


def test_launch_axes(m):
    assert filled_by(m.where[(2, np.int64(3), 4), [5, 6]], [0] * 6) == [2, 3, 4, 5, 6, 1]


def test_large_shared_memory_needs_no_opt_in(m):
    for count in 11 * 1024, 20 * 1024:  # With the static 8 KiB, both are over 48 KiB.
        assert result(m.last_shared, count, launch=(1, 1, 4 * count)) == count + 1


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        ((1, 2000), ValueError, "has 2000 threads; this kernel allows at most 1024"),
        ((1, (64, 32)), ValueError, "has 2048 threads"),
        ((1, 0), ValueError, "at least 1 thread"),
        ((1, (1, 1, 65)), ValueError, "at most 64 in z"),
        (((1, 65536), 1), ValueError, "65535"),
        ((-1, 1), ValueError, "negative"),
        ((2**70, 1), ValueError, "too large"),
        ((1, 1, 2**20), ValueError, "shared memory"),
        ((1, 1, -1), ValueError, "shared memory"),
        (((1, 1, 1, 1), 1), ValueError, "1 to 3 axes"),
        ((4 / 2, 1), TypeError, "divide with //"),
        (1, TypeError, "a launch is \\[grid, block\\]"),
        ((1, 1, 0, "fast"), TypeError, "needs a stream"),
    ],
)
def test_wrong_launch(m, launch, error, message):
    c = floats(9)
    with pytest.raises(error, match=f"add\\(\\): .*{message}") as raised:
        m.add[launch](c, c, c, 1)
    assert isinstance(raised.value, kb.Error)
    assert c[0] == 9


@pytest.mark.parametrize(
    ("wrong", "error", "message"),
    [
        (
            {"b": np.ones(2)},
            TypeError,
            "'b' \\(const float \\*\\) needs float32, got float64.*b.astype",
        ),
        ({"b": np.ones(2, np.int32)}, TypeError, "needs float32, got int32"),
        ({"b": np.ones(2, ">f4")}, TypeError, "'b' .* byte order"),
        ({"b": np.ones(2, object)}, TypeError, "'b' .* dtype object"),
        ({"b": np.ones(4, np.float32)[::2]}, ValueError, "ascontiguousarray.*kb.strided\\(b\\)"),
        ({"b": np.ones((2, 2), np.float32).T}, ValueError, "not contiguous"),
        ({"b": np.broadcast_to(np.float32(1), 2)}, ValueError, "not contiguous"),
        ({"b": 12345}, TypeError, "got an integer"),
        ({"b": "text"}, TypeError, "got a string"),
        ({"b": {1, 2}}, TypeError, "got an object of type set"),
        ({"b": [1, "x"]}, TypeError, "item 1 needs a number"),
        ({"b": [[1], [2, 3]]}, ValueError, "rows of one length"),
        ({"n": 2.0}, TypeError, "'n' \\(int\\) needs an integer, got the float 2"),
        ({"n": None}, TypeError, "needs a number, got None"),
        ({"n": np.ones(2)}, TypeError, "needs a number, got an array"),
        (
            {"m": 1},
            TypeError,
            "no parameter 'm'; the signature is __global__ void add\\(float \\*c",
        ),
        ({"c": floats(0)}, TypeError, "'c' is given twice"),
    ],
)
def test_wrong_argument(m, wrong, error, message):
    c = floats(9, 9)
    with pytest.raises(error, match=f"add\\(\\): .*{message}") as raised:
        m.add[1, 2](c, **{"a": floats(1, 2), "b": floats(1, 2), "n": 2, **wrong})
    assert isinstance(raised.value, kb.Error)
    assert c.tolist() == [9, 9]


def test_wrong_call(m):
    c = floats(0)
    with pytest.raises(TypeError, match="'n' is missing"):
        m.add[1, 1](c, c, c)
    with pytest.raises(TypeError, match="takes 4 arguments, got 5"):
        m.add[1, 1](c, c, c, 1, 1)
    with pytest.raises(TypeError, match="call it as add\\[grid, block\\]"):
        m.add(c, c, c, 1)
    with pytest.raises(ValueError, match="a tuple is read-only"):
        m.add[1, 1]((0,), c, c, 1)
    endless = []
    endless.append(endless)
    with pytest.raises(TypeError, match="'c' .*recursion"):
        m.add[1, 1](endless, c, c, 1)


@pytest.mark.parametrize("first", ["the deepest", "each"])
def test_structs_nest_64_deep(device, first):
    """The order in which types are met must not move the limit."""
    text = "struct S1 { int v; };"
    text += "".join(f"struct S{i} {{ S{i - 1} m[1]; }};" for i in range(2, 101))
    for depth in (100, 65, 64) if first == "the deepest" else (30, 64, 65, 100):
        text += f"__global__ void f{depth}(int *out, S{depth} s) {{ *out = *(int *)&s; }}"
    m, out, value = kb.load_source(text, device=device), np.zeros(1, np.int32), {"v": 5}
    for _ in range(63):
        value = {"m": [value]}
    m.f64[1, 1](out, value)
    assert out[0] == 5
    for function in m.f65, m.f100:
        with pytest.raises(kb.Error, match="which is over the limit of 64 nested structs"):
            function[1, 1](out, value)


def test_a_kernels_parameters_have_the_devices_limit(device):
    source = """
        struct Bytes { char all[SIZE]; };
        __global__ void last(char *out, Bytes bytes) { *out = bytes.all[SIZE - 1]; }
    """

    def last(size):
        m = kb.load_source(source, defines={"SIZE": size}, device=device)
        return filled_by(m.last[1, 1], np.zeros(1, "i1"), m.Bytes(all=[7] * size))[0]

    assert last(32756) == 7
    with pytest.raises(kb.Error, match="(?s)32765 bytes.* 32764"):
        last(32757)


@pytest.mark.filterwarnings("ignore:A builtin ctypes object")
def test_what_hides_in_a_buffer_is_not_lost(device):
    class Packed(ctypes.Structure):
        _pack_, _layout_ = 1, "ms"
        _fields_ = (("a", ctypes.c_char), ("b", ctypes.c_int))

    source = """
        __global__ void last(unsigned char *out, const void *x) { *out = ((const char *)x)[4]; }
    """
    last, out = kb.load_source(source, device=device).last[1, 1], np.zeros(1, np.uint8)
    last(out, Packed(b"a", 7 << 24))
    assert out[0] == 7
    with pytest.raises(TypeError, match="'out'"):
        last(Packed(), out)
    last(out, np.ma.array([1, 2], np.int32))
    assert out[0] == 2
    with pytest.raises(TypeError, match="'x' .*has a mask"):
        last(out, np.ma.array([1, 2], np.int32, mask=[0, 1]))
