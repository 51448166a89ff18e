"""C++ constructs where a wrong signature or a wrong call would go unnoticed."""

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, result
from support.loading import module_fixture

m = module_fixture("corners.cu")


def test_structs_with_an_unusual_calling_convention(m):
    assert m.odd_structs(m.Leading(x=1), m.Gap(x=2), {"a": 4}, 8, 16) == 31


def test_each_overload_has_its_own_default(m):
    x = np.zeros(1, np.float32)
    assert (m.by_const(x), m.by_const(kb.const(x))) == (2, 1)


def test_integer_overloads(m):
    assert (m.width(1), m.width(2**40), m.narrow(1), m.narrow(1.0)) == (4, 8, 1, 2)
    with pytest.raises(OverflowError, match="holds -2147483648 to 2147483647"):
        m.narrow(2**31 + 1)


def test_defaults_that_only_look_like_literals(m):
    assert m.defaults() == 1 + 2**31


def test_nested_initializers_are_not_zeroed(m):
    with pytest.raises(TypeError, match="'inner' must be given"):
        m.Nested(b=1)


def test_union_survives_a_round_trip(m):
    assert m.same_bits(m.same_bits(m.Bits(i=0x0202))).i == 0x0202


def test_moved_pointers_lead_back_to_their_arrays(m):
    first, second = np.zeros((2, 1), np.float32)
    buffers = m.Buffers(first, second)
    m.step(buffers)
    assert buffers.now is second
    returned = m.swapped(buffers)
    assert returned.now is first
    assert (first[0], second[0]) == (2, 1)


def test_no_write_is_lost_to_an_object_that_is_passed_twice(m):
    number, total = kb.ref(100), m.Total(100)
    m.raise_both(number, number)
    m.raise_both(total, total)
    assert number.value == total.value == 111
    with pytest.raises(ValueError, match="'b' .* is also passed as 'a', of another type"):
        m.raise_unlike(number, number)


def test_exit_with_no_value_to_return(m):
    with pytest.raises(kb.DeviceError, match="exit\\(0\\)"):
        m.gives_up()


def test_instances_share_statics_and_objects(m):
    first = m.takes_ticket(1)
    assert (m.takes_ticket(1.5), m.takes_ticket(1)) == (first + 1, first + 2)
    before = m.reads_history(1)
    m.remember(5)
    assert m.reads_history(1) == before + 1


def test_deduction(m):
    total = filled_by(m.count[1, 5], np.zeros(1, np.uint64))
    assert (total[0], m.family(total), m.special(total.view(np.int64))) == (5, 1, 1)
    m.set_first[1, 1](total)
    assert total[0] == 9


HIDDEN = {
    "a head under #if": "#if NO\n__global__ void k(int *o, int v = 1) {\n#else\n"
    "__global__ void k(int *o, int v = 2) {\n#endif\n*o = v; }",
    "#if in a default": "__global__ void k(int *o, int v =\n#if NO\n-\n#endif\n2) { *o = v; }",
    "a macro redefined": "#define V 2\n__global__ void k(int *o, int v = V) { *o = v; }\n"
    "#undef V\n#define V 3",
    "a macro's kernel": "#define K __global__ void k(int *o, int v = 2) { *o = v; }\nK",
}


@pytest.mark.parametrize("source", HIDDEN.values(), ids=HIDDEN)
def test_defaults_behind_the_preprocessor(device, source):
    assert result(kb.load_source(source, device=device).k) == 2


def test_alignment_of_a_template_struct(device):
    source = """
        template <class T> struct __align__(16) Pack { T v[4]; };
        __global__ void k(Pack<float> *p) { p->v[0] = 1; }
    """
    x = np.zeros(12, np.float32)
    off = x[1 - x.ctypes.data % 16 // 4 + 4 :][:4]
    with pytest.raises(ValueError, match="aligned to 16 bytes"):
        kb.load_source(source, device=device).k[1, 1](off)


TICKETS = """
    {} __device__ int ticket() {{
        static const int steps[2] = {{1, 1}};
        static int counts[3];
        return atomicAdd(&counts[2], steps[threadIdx.x]);
    }} {}
    template <class T> __global__ void later(T *out) {{ *out = ticket(); }}
    #if WITH_PLAIN
    __global__ void plain(int *out) {{ *out = ticket(); }}
    #endif
"""


@pytest.mark.gpu
@pytest.mark.parametrize("linkage", [("", ""), ("static", ""), ("namespace {", "}")])
@pytest.mark.parametrize("host_code", ["", "int host() { return 0; }"], ids=["nvrtc", "nvcc"])
def test_instances_share_a_device_functions_statics(linkage, host_code):
    source = TICKETS.format(*linkage) + host_code
    m, out = kb.load_source(source, device="cuda", defines={"WITH_PLAIN": 1}), np.zeros(1, np.int32)
    for kernel in m.plain, m.later, m.plain:
        kernel[1, 1](out)
    assert (out[0], set(m) - {"host"}) == (2, {"later", "plain"})

    m, wide = kb.load_source(source, device="cuda"), np.zeros(1, np.float64)
    for array in out, wide, out, wide:
        m.later[1, 1](array)
    assert (out[0], wide[0]) == (2, 3)


def test_instances_share_a_static_that_only_they_use():
    m = kb.load_source(TICKETS.format("inline", ""), device="cpu")
    narrow, wide = np.zeros(1, np.int32), np.zeros(1, np.float64)
    for array in narrow, wide, narrow:
        m.later[1, 1](array)
    assert (narrow[0], wide[0]) == (2, 1)
