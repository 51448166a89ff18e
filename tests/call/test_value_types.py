"""Unions, enums, complex numbers, and lists or structs that are passed twice in one call."""

import copy
import pickle

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.calls import filled_by, pickled_copy
from support.loading import load_once, module_fixture_each_way, source_path
from support.paths import STORED

TOP, ALL = 2**63, 2**64 - 1

m = module_fixture_each_way("values.cu")


def outputs(kernel, count, *args, threads=1, **named):
    return filled_by(kernel[1, threads], [0] * count, *args, **named)


# ---- Unions.


def test_values_by_position_take_the_order_of_cxx(m):
    for make in lambda made, *values: made(*values), lambda made, *values: values:
        assert outputs(m.colour, 3, make(m.Colour, 1, 2, 3)) == [1, 2, 3]
        assert outputs(m.triple, 4, make(m.Triple, 1, 2, 3, 4), threads=4) == [1, 2, 3, 4]
        assert outputs(m.uneven, 2, make(m.Uneven, 1, 2)) == [1, 2]
        assert outputs(m.both, 4, make(m.Both, 1, 2, 3, -4)) == [1, 2, 3, -4]
    with pytest.raises(TypeError, match=r"Word has 1 members \(u\), got 2"):
        m.Word(1, 2)
    with pytest.raises(TypeError, match="takes 3 values, got 4"):
        outputs(m.colour, 3, (1, 2, 3, 4))
    with pytest.raises(TypeError, match="needs a value for its member 'y'"):
        outputs(m.colour, 3, (1,))


def test_a_list_of_tuples_is_an_array_of_structs(m):
    colours = [(1, 2, 3), (4, 5, 6)]
    m.colours[1, 2](colours)
    assert colours == [m.Colour(1, 3, 3), m.Colour(4, 6, 6)]


@pytest.mark.parametrize("bits", [0x7F800001, 0xFFFFFFFF, 0x0203FF04, 0x80000000])
def test_a_union_that_was_read_keeps_every_bit(m, bits):
    word, members = m.Word(), {}
    m.set_word[1, 1](word, bits)
    m.set_word[1, 1](members, bits)
    m.stored[...] = word
    for again in word, members, m.stored[...], copy.deepcopy(word):
        assert outputs(m.get_word, 1, again) == [bits]


def test_members_that_overlap_follow_each_other(m):
    t = m.Triple(1, 2, 3)
    assert (t.v, m.Colour(r=5).x, m.Colour().g) == ([1, 2, 3], 5, 0)
    m.grow[1, 1](t)
    t.y, row = 20, t.v
    row[0] = 10
    assert outputs(m.triple, 3, t, threads=3) == row == [t.x, t.y, t.z] == [10, 20, 4]
    m.grow[1, 1](t)
    row[0] = 10  # As it was before the call.
    assert outputs(m.triple, 3, copy.copy(t), threads=3) == [10, 21, 5]

    word = m.Word(0x11223344)
    word.gap.a = 0x55  # The byte after it is padding.
    assert outputs(m.get_word, 1, word) == [word.u] == [0x11223355]
    both = m.Both(word=0xF0)
    both.low = 3
    assert both.word == 0xF3
    with pytest.raises(OverflowError, match="'low' .* holds 0 to 15"):
        both.low = 16
    assert both.low == 3

    variant = m.Variant(7)
    variant.text = "A"
    assert outputs(m.initial, 1, variant) == [65]


def test_members_that_disagree_are_refused(m):
    for colour in m.Colour(x=1, r=2), {"x": 0, "r": 2, "last": 0}:
        with pytest.raises(ValueError, match="different values in its members 'x' and 'r'"):
            outputs(m.colour, 3, colour)
    assert outputs(m.colour, 3, m.Colour(x=1, r=1)) == [1, 0, 0]


def test_default_values_in_unions_and_bases_are_not_zeroed(m):
    with pytest.raises(TypeError, match="'steps' must be given"):
        m.Preset()
    with pytest.raises(TypeError, match="'first' must be given"):
        m.Heir(second=1)
    assert outputs(m.presets, 1, m.Preset(rate=0), m.Heir(7, 0)) == [7]


def test_unions_in_ops(xp):
    m = xp.ops("values.cu")
    op, x = m.tint.op("x[1] -> y[3]", threads=1, block=1), xp.array([10])
    colour = m.Colour(1, 2, 3)
    assert xp.list(op(x, (1, 2, 3))) == xp.list(op(x, colour)) == [11, 2, 3]
    if xp.name == "torch":
        import torch

        reads_slots = torch.__version__ >= "2.8"  # An older one breaks its graph there.
        compiled = torch.compile(lambda x: op(x, colour), fullgraph=reads_slots, backend="eager")
        assert xp.list(compiled(x)) == [11, 2, 3]
        colour.r = 5
        assert xp.list(compiled(x)) == [15, 2, 3]


# ---- Enums.


def check_enums(m):
    assert (m.Flag.top, m.Flag.all, m.WIDEST, m.Settings.Level.high) == (TOP, ALL, ALL, TOP)
    assert m.Signed.minus == -1
    fields = [m.Settings.dtype[name].name for name in m.Settings.dtype.names]
    assert fields == ["uint64", "uint64", "uint32", "int8", "int32"]


def test_enums_have_their_own_sign(m):
    check_enums(m)
    assert outputs(m.flag, 2) == [TOP, 3 << 62]
    assert outputs(m.flag, 2, m.Flag.all, TOP + 1) == [ALL, TOP + 1]
    with pytest.raises(OverflowError, match=f"holds 0 to {ALL}, got -1"):
        outputs(m.flag, 2, -1)
    s = m.Settings(mask=1, step=1, plain=-1)
    m.invert[1, 1](s)
    assert s.flag is m.Flag.all
    assert (s.level, s.mask, s.step, s.plain, s.small) == (TOP, 2**32 - 2, -1, -1, 3)
    assert m.current[...] is m.Flag.top
    assert m.history[...].tolist() == [ALL, 1]


def test_enums_as_template_arguments(m):
    for kernel in m.fixed.specialize(F=m.Flag.top), m.fixed.specialize(F=TOP):
        assert outputs(kernel, 1) == [TOP]


def test_enums_in_ops(m):
    x = np.int32([1])
    assert m.tagged.op("x[1] -> y[1]", block=1)(x, m.Flag.top).tolist() == [TOP + 1]
    bound = m.tagged.op("x[1] -> y[1]", block=1, bind={"f": m.Flag.top})
    assert pickled_copy(bound)(x).tolist() == [TOP + 1]


@pytest.mark.needs("nvcc")
def test_gpu_compilers_describe_the_same(describe, request):
    if "nvrtc" in request.node.name and kb._core.tools()["nvrtc_version"] < 12080:
        pytest.skip("that NVRTC leaves a source with an anonymous struct to nvcc")
    gpu = describe("values.cu")
    check_enums(gpu)
    assert repr(gpu.Both(1, 2, 3, 4)) == "Both(base_id=1, id=2, low=3, bits=4)"
    assert repr(gpu.Uneven(1, 2)) == "Uneven(c=1, after=2)"
    with pytest.raises(TypeError, match="'first' must be given"):
        gpu.Heir(second=1)


@pytest.mark.needs("nvcc")
def test_an_enum_whose_sign_nvrtc_hides_goes_to_nvcc():
    source = b"""
        #define DECLARE(name) enum class name : unsigned long { top = 1ul << 63 };
        DECLARE(Bit)
        __global__ void k(Bit bit) {}
    """
    assert build(source, arch="sm_90").Bit.top == TOP


def test_what_the_first_release_stored():
    m = kb.load(STORED / "unions_1.kb")
    assert outputs(m.spill, 4, m.Vec(1, 2, 3, 4)) == [1, 2, 3, 4]
    assert outputs(m.flag, 1, m.Flag.top) == outputs(m.flag, 1, TOP) == [TOP]
    m, top, vec, op = pickle.loads((STORED / "unions_1.pickle").read_bytes())
    assert top is m.Flag.top
    assert (top, vec.x, op().tolist()) == (TOP, 5, [TOP])


# ---- Complex numbers.


def test_a_pair_of_floats_takes_a_complex_number(m):
    x, y = np.complex64([1 + 2j, 3]), np.zeros(2, np.complex64)
    for by in 1j, np.complex64(1j), np.array(1j, np.complex64), (0, 1):
        m.turn[1, 2](y, x, by)
        assert y.tolist() == [-2 + 1j, 3j]
    values, wave = [1, 2j], m.Wave(1 + 2j)
    m.turn[1, 2](values, values, 2j)
    m.conjugate[1, 1](wave)
    assert (values, wave.phase) == ([2j, -4], 1 - 2j)
    assert [outputs(m.precision, 1, z) for z in (1j, np.complex64(1j))] == [[64], [32]]
    m.roots[...] = x
    assert m.roots[...].tolist() == [[1, 2], [3, 0]]
    m.roots[...] = 1j
    m.roots[:1] = x[1:]
    assert m.roots[...].tolist() == [[3, 0], [0, 1]]
    m.roots[1] = 2 + 1j
    assert m.roots[1].tolist() == [2, 1]
    with pytest.raises(OverflowError, match="'by'"):
        m.turn[1, 2](y, x, 1e39j)


def test_complex_scalars_in_ops(xp):
    op = xp.ops("values.cu").turn.op("x[n] -> y[n]", block="n")
    assert xp.list(op(xp.array([1, 2j], np.complex64), 1j)) == [1j, -2]


def test_an_op_takes_the_closest_overload(m):
    op = m.closest.op("x[n] -> y[1]", threads=1)
    assert [op(np.zeros(1, dtype))[0] for dtype in (np.float32, np.int8)] == [2, 1]


# ---- Containers.


def test_a_container_behind_two_pointers(m):
    view = m.View(np.zeros(1, np.int32), 0)
    m.views[1, 1](view, view)
    assert (view.n, view.p[0]) == (11, 11)
    calls = [
        lambda x: m.by_value[1, 1](m.View(x), {"p": x, "n": 0}),
        lambda x: m.by_value[1, 1](*[m.View(x)] * 2),
        lambda x: m.beside[1, 1](x, m.View(x)),
        lambda x: m.table[1, 1]([x, x]),
        lambda x: m.table[1, 1]((x, x)),
        lambda x: m.signs[1, 1](y=x, x=x),
    ]
    for call in calls:
        values, one = [0], kb.ref(0)
        call(values)
        call(one)
        assert values[0] == one.value == 11
    values = [0, 0]
    m.reads[1, 1](values, kb.const(values))
    assert values == [5, 5]


def test_a_container_as_two_types(m):
    values, pair = [0] * 4, {"a": 0, "b": 0}
    m.lanes[1, 1](values, values)
    m.others[1, 1](pair, pair)
    assert values[3] == pair["a"] == 11


def test_a_container_inside_another(m):
    first, second = m.Pair(), m.Pair()
    m.pairs[1, 1]([first, second], 1, second)
    m.pairs[1, 1](first, 0, [first, second])
    assert (first.a, second.a) == (11, 11)
    many = [m.Pair() for _ in range(3)]
    m.pairs[1, 1](many, 1, many[1:])
    assert [pair.a for pair in many] == [0, 11, 0]
    rows = [[0, 0], [0, 0], [0, 0]]
    m.ints[1, 1](rows, 2, rows[1])
    m.ints[1, 1](rows, 2, rows[1:])
    assert rows == [[0, 0], [22, 0], [0, 0]]
    outer = m.Outer()
    m.parts[1, 1](outer.pair, outer, outer.tail)
    assert (outer.pair.b, outer.tail) == (11, [0, 11])


def test_structs_that_point_to_each_other(m):
    a, b = m.Node(), m.Node()
    a.next, b.next = b, a
    m.walk[1, 1](a, 5)
    m.walk[1, 1]([b, a], 5)
    assert (a.value, b.value) == (5, 5)


def test_one_object_in_two_elements_becomes_two(m):
    rows, pairs = [[0] * 2] * 3, [m.Pair(0, 7)] * 3
    m.number[1, 6](rows)
    m.label[1, 3](pairs)
    assert (rows, pairs) == ([[0, 1], [2, 3], [4, 5]], [m.Pair(i, 7) for i in range(3)])


def test_containers_that_cannot_be_one_memory_are_refused(m):
    a, b = m.Pair(), m.Pair()
    for first, second in ([a, b], [b, a]), ([a, a], [a, a]):
        with pytest.raises(ValueError, match="has a part that is also in '.', laid out so that"):
            m.pairs[1, 1](first, 0, second)
    assert a == b == m.Pair()


def test_moved_pointers_lead_back_to_their_lists(m):
    first, second = [1], [10]
    x, y = m.View(first), m.View(second)
    m.trade[1, 1](x, y)
    assert x.p is second
    assert y.p is first
    m.finish[1, 1](x)
    assert (first, second, x.p) == ([2], [9], None)


def test_a_shared_tensor_is_marked_as_written(torch):
    m = load_once("values.cu", "cpu")
    view = m.View(torch.zeros(1, dtype=torch.int32))
    m.views[1, 1](view, view)
    assert view.p._version > 0


def test_checks_see_one_memory():
    m, pairs = kb.load(source_path("values.cu"), check=True), [{"a": 0, "b": 0}, {"a": 0, "b": 0}]
    m.pairs[1, 1](pairs, 1, pairs[1])
    assert pairs[1]["a"] == 11
