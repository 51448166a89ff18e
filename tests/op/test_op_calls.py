"""Calling an op gives the same results and the same errors in every framework."""

import gc
import os
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import kernbind as kb
from support.loading import module_fixture, source_path
from support.ops import ADD, MAP

MATRICES = {
    "contract": "A.elements[m, k], B.elements[k, n] -> C.elements[m, n]",
    "threads": "n, m",
    "block": (4, 4),
    "bind": {
        **{"A.width": "k", "A.height": "m", "B.width": "n", "B.height": "k"},
        **{"C.width": "n", "C.height": "m", "bias": None, "beta": 0.5},
    },
}

m = module_fixture("ops.cu")


@pytest.mark.parametrize("shape", [(), (5,), (3, 100), (2, 1, 3), (0,), (4, 0)])
def test_any_axes(xp, shape):
    a = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    c = xp.read(xp.ops().add.op(ADD)(xp.array(a), xp.array(2 * a)))
    np.testing.assert_array_equal(c, np.float32(3) * a, strict=True)


def test_scalars(xp):
    scale, x = xp.ops().scale.op(MAP), xp.array([1, 2])
    assert xp.list(scale(x, 2)) == [2, 4]
    assert xp.list(scale(x, 0.5, 10)) == [10.5, 11]
    assert xp.list(scale(x, offset=np.int8(1), alpha=np.float32(3))) == [4, 7]
    assert xp.list(scale(alpha=-1, x=x)) == [-1, -2]
    assert xp.list(scale(x, xp.array(4), xp.array(1, np.int32))) == [5, 9]
    assert np.signbit(xp.read(scale(x, -0.0, 0)) * -1).all()
    assert xp.list(x) == [1, 2]


def test_wide_integers(xp):
    echo = xp.ops().echo_seed.op("x[n] -> halves[2]", grid=1, block=1)
    assert xp.list(echo(xp.array([0]), 2**64 - 2)) == [2**32 - 1, 2**32 - 2]


def test_structs_vectors_and_enums_as_scalars(xp):
    m = xp.ops()
    clip, x = m.clip.op(MAP), xp.array([0, 2, 9])
    assert xp.list(clip(x, m.Range(1, 3), (1, 0))) == [1, 2, 3]
    assert xp.list(clip(x, {"low": 1, "high": np.inf}, [2, 1], negate=True)) == [-1, -3, -17]
    assert xp.list(clip(x, m.Range(1, 3), np.float32([1, 5]), m.Edge.Zero)) == [5, 7, 5]
    bound = m.clip.op(MAP, bind={"range": m.Range(1, 3), "line": ("n", 0), "edge": m.Edge.Zero})
    assert xp.list(bound(x)) == [0, 6, 0]


def test_templates_follow_the_dtypes(xp):
    m = xp.ops()
    square = m.square.op(MAP)
    for dtype in np.float32, np.int32, np.float16:
        y = xp.read(square(xp.array([2, 3], dtype)))
        np.testing.assert_array_equal(y, np.array([4, 9], dtype), strict=True)
    y = m.convert.op("x[*n] -> y: float16[*n]")(xp.array([7], np.int32))
    np.testing.assert_array_equal(xp.read(y), np.float16([7]), strict=True)


def test_dimensions_fill_template_parameters(xp):
    m, rows = xp.ops(), "x[rows, D] -> y[rows]"
    row_sums = m.row_sums.op(rows, threads="rows", requires="D % STEP == 0")
    assert xp.list(row_sums(xp.array([[1, 2], [3, 4]]))) == [3, 7]
    assert xp.list(row_sums(xp.array([[1, 2, 3]]))) == [6]
    for fixed in m.row_sums.specialize(D=2), m["row_sums<2, 1>"]:
        op = fixed.op(rows, threads="rows", block="32 * D")
        assert xp.list(op(xp.array([[1, 2]]))) == [3]
        with pytest.raises(ValueError, match=r"'x' has shape \(1, 3\).* D is 2"):
            op(xp.array([[1, 2, 3]]))
    bound = m.row_sums.op("x[rows, k] -> y[rows]", threads="rows", bind={"D": "k", "STEP": 2})
    assert xp.list(bound(xp.array([[1, 2, 3]]))) == [4]


def test_overloads(xp):
    twice = xp.ops().twice.op(MAP)
    assert xp.list(twice(xp.array([1]))) == [2]
    assert xp.list(twice(xp.array([1], np.int32))) == [3]
    with pytest.raises(TypeError, match="(?s)no overload(?=.*needs float32)(?=.*needs int32)"):
        twice(xp.array([1], np.uint8))


def test_struct_members(xp):
    a, b = np.arange(15.0).reshape(5, 3), np.arange(21.0).reshape(3, 7)
    c = xp.ops().matmul.op(**MATRICES)(xp.array(a), xp.array(b))
    assert xp.list(c) == (a @ b + 0.5).tolist()


def test_several_outputs(xp):
    result = xp.ops().split.op("x[*n] -> doubled[*n], rounded[*n]")(xp.array([1.5]))
    assert result._fields == ("doubled", "rounded")
    assert xp.list(result.doubled) == [3]
    np.testing.assert_array_equal(xp.read(result[1]), np.int32([1]), strict=True)


def test_zeros(xp):
    total = xp.ops().total.op("x[*n] -> sum[]", threads="n", zeros=["sum"])
    for values in [[1, 2], [3, 4]], [5] * 1000, []:
        assert xp.list(total(xp.array(values))) == np.sum(values)


def test_scratch(xp):
    scratch = {"scratch": "tmp[n]", "zeros": ["tmp"]}
    op = xp.ops().through_scratch.op("x[n] -> y[n]", grid=1, block="n", **scratch)
    for _ in range(2):
        assert xp.list(op(xp.array([1, 2, 3]))) == [3, 2, 1]
    assert xp.list(op(xp.array([]))) == []


def test_an_updated_input_is_copied(xp):
    accumulate = xp.ops().accumulate.op("y[n], x[n] -> y[n]")
    y = xp.array([1, 2, 4])
    assert xp.list(accumulate(y, xp.array([10, 20, 30]))) == [31, 22, 14]
    assert xp.list(accumulate(y, y)) == [5, 4, 5]
    assert xp.list(y) == [1, 2, 4]


def test_sizes_from_scalars_and_expressions(xp):
    m, x = xp.ops(), xp.array([1, 2, 3])
    assert xp.list(m.resize.op("x[n] -> y[size]", threads="size")(x, 4)) == [1, 2, 3, -1]
    half = m.resize.op("x[n] -> y[size]", threads="size", bind={"size": "cdiv(n, 2)"})
    assert xp.list(half(x)) == [1, 2]
    lengths = m.row_lengths.op("rows[n], offsets[n + 1] -> lengths[n]", threads="n")
    assert xp.list(lengths(x, xp.array([0, 2, 2, 7], np.int32))) == [2, 0, 5]
    with pytest.raises(ValueError, match=r"shape \(1,\), .* offsets\[n \+ 1\]; here n is 3"):
        lengths(x, xp.array([0], np.int32))


def test_dimensions_count_c_elements(xp):
    m = xp.ops()
    gray = m.gray.op("rgb[h, w] -> y[h, w]", bind={"n": "h * w"})
    assert xp.list(gray(xp.array([[[1, 2, 3], [10, 20, 60]]], np.uint8))) == [[2, 30]]
    with pytest.raises(ValueError, match=r"\(1, 2\), .*each element has the shape \(3,\)"):
        gray(xp.array([[1, 2]], np.uint8))
    swap = m.swap.op(MAP)
    assert xp.list(swap(xp.array([[1, 2]]))) == [[2, 1]]
    assert xp.list(swap(xp.array([1 + 2j], np.complex64))) == [2 + 1j]


def test_void_pointers(xp):
    copy = xp.ops().copy_bytes.op(
        "from[*n] -> to: from.dtype[*n]", threads="size", bind={"size": "n * sizeof(from)"}
    )
    y = copy(from_=xp.array([[1, 2, 3]], np.int16))
    np.testing.assert_array_equal(xp.read(y), np.int16([[1, 2, 3]]), strict=True)


def test_arrays_of_structs(xp):
    m = xp.ops()
    tagged, ranges = m.tag.op("x[n] -> y[n], ranges[n]")(xp.array([5, 6]))
    again = xp.read(m.retag.op("items[n] -> items[n]")(tagged))
    if xp.name == "numpy":
        assert (again.dtype, ranges.dtype) == (m.Tagged.dtype, m.Range.dtype)
    else:
        assert (again.dtype, again.shape, xp.list(ranges)) == ("u1", (2, 8), [[-5, 5], [-6, 6]])
    assert again.view(m.Tagged.dtype).ravel().tolist() == [(5, 10), (6, 11)]


def test_lists_beside_arrays(xp):
    m = xp.ops()
    gather = m.gather.op("x[n], index[count] -> y[count]", threads="count")
    assert xp.list(gather(xp.array([5, 6, 7]), [2, 0])) == [7, 5]
    c = m.product.op(ADD)([2, 3], xp.array([4, 5], np.float16))
    np.testing.assert_array_equal(xp.read(c), np.float16([8, 15]), strict=True)


def test_host_functions(xp):
    m, a = xp.ops("op_launchers.cu"), xp.array(range(300))
    assert xp.list(m.add.op(ADD)(a, a)) == xp.list(m.doubled.op(MAP)(a)) == [*range(0, 600, 2)]
    assert xp.list(m.add.op(ADD)(a[:0], a[:0])) == []
    assert xp.list(m.add_from_host.op(ADD, host=True)(a[1:4], a[:6:2])) == [2, 4, 7]
    running = m.running_sum.op("x[n] -> y[n]", host=True, bind={"mode": "minus"})
    assert xp.list(running(a[:4])) == [0, -1, -3, -6]
    repeat = m.repeat_add.op("x[n], times[2] -> y[n], count[]", host=["times"], zeros=["y"])
    y, count = repeat(a[:3], xp.array([1, 2], np.int32))
    assert (xp.list(y), xp.list(count)) == ([0, 3, 6], 3)


def test_a_host_functions_failure(xp):
    with pytest.raises(Exception, match=r"failing\(\): it returned cudaErrorInvalidValue"):
        xp.read(xp.ops("op_launchers.cu").failing.op(MAP)(xp.array([1])))


def test_each_module_has_its_own_variables(xp):
    modules = [kb.load(source_path("op_launchers.cu"), device=xp.device) for _ in range(2)]
    ops, x = [m.amplify.op(MAP) for m in modules], xp.array([1])
    for step in 0, 10:
        for gain, m in enumerate(modules, 2):
            m.gain[...] = gain + step
        assert [xp.list(op(x)) for op in ops] == [[2 + step], [3 + step]]


F, I = np.float32, np.int32  # noqa: E741
REFUSALS = [
    (
        lambda m, A: m.add.op(ADD)(A([1]), A([1], I)),
        TypeError,
        "add(): argument 'b' (const float *) needs float32, got int32; convert it with "
        'b.astype("float32"), or in PyTorch b.to(torch.float32)',
    ),
    (
        lambda m, A: m.add.op(ADD)(A([[1, 2]]), A([1, 2])),
        ValueError,
        "add(): argument 'b' has shape (2,), but the contract has b[*n], and *n is (1, 2) in 'a'",
    ),
    (
        lambda m, A: m.matmul.op(**MATRICES)(A([[1, 2]]), A([[1, 2]])),
        ValueError,
        "matmul(): argument 'B.elements' has shape (1, 2), but the contract has B.elements[k, n], "
        "and k is 2 in 'A.elements'",
    ),
    (
        lambda m, A: m.reverse.op("x[n] -> y[n]")(A([[1]])),
        ValueError,
        "reverse(): argument 'x' has shape (1, 1), but the contract has x[n]",
    ),
    (
        lambda m, A: m.wide_copy.op(MAP, requires="n % 4 == 0 and n > 0")(A([1, 2])),
        ValueError,
        "wide_copy(): it requires n % 4 == 0 and n > 0; here n is 2",
    ),
    (
        lambda m, A: m.add.op(ADD)(A([1])),
        TypeError,
        "add(): argument 'b' is missing; the op takes (a, b)",
    ),
    (
        lambda m, A: m.scale.op(MAP)(A([1]), 1, 2, 3),
        TypeError,
        "scale(): takes 3 arguments, got 4; the op takes (x, alpha, offset=...)",
    ),
    (
        lambda m, A: m.scale.op(MAP)(A([1]), 1, n=1),
        TypeError,
        "scale(): there is no argument 'n'; the op takes (x, alpha, offset=...)",
    ),
    (
        lambda m, A: m.scale.op(MAP)(A([1]), 1, alpha=1),
        TypeError,
        "scale(): argument 'alpha' is given twice; the op takes (x, alpha, offset=...)",
    ),
    (
        lambda m, A: m.scale.op(MAP)(A([1]), None),
        TypeError,
        "scale(): argument 'alpha' is missing; the op takes (x, alpha, offset=...)",
    ),
    (
        lambda m, A: m.add.op(ADD)(A([1]), None),
        TypeError,
        "add(): argument 'b' needs an array, got None",
    ),
    (
        lambda m, A: m.scale.op(MAP)(A([1]), 1, 0.5),
        TypeError,
        "scale(): argument 'offset' (int) needs an integer, got the float 0.5; round it, or "
        "divide with //",
    ),
    (
        lambda m, A: m.scale.op(MAP)(A([1]), 1, 2**31),
        OverflowError,
        "scale(): argument 'offset' (int) holds -2147483648 to 2147483647, got 2147483648",
    ),
    (
        lambda m, A: m.scale.op(MAP)(A([1]), 1, 2**70),
        OverflowError,
        "scale(): argument 'offset' (int) holds -2147483648 to 2147483647, got 1.18059e+21",
    ),
    (
        lambda m, A: m.product.op(ADD)(A([1]), A([1]), "2"),
        TypeError,
        "product(): argument 'factor' (float) needs a number, got a string",
    ),
    (
        lambda m, A: m.product.op(ADD)(A([1]), A([1]), A([1, 2])),
        TypeError,
        "product(): argument 'factor' (float) needs a number, got an array; check the order of "
        "the arguments, or use .item()",
    ),
    (
        lambda m, A: m.clip.op(MAP)(A([1]), {"low": 0}, (1, 0)),
        TypeError,
        "clip(): argument 'range' (Range) needs a value for its member 'high'",
    ),
    (
        lambda m, A: m.resize.op("x[n] -> y[size]", threads="n")(A([1]), -1),
        ValueError,
        "resize(): y[size] has a negative size: size is -1",
    ),
    (
        lambda m, A: m.resize.op("x[n] -> y[n // size]", threads="n")(A([1]), 0),
        ValueError,
        "resize(): n // size divides by zero; here n is 1, size is 0",
    ),
    (
        lambda m, A: m.resize.op("x[n] -> y[size, size, size]", threads="n")(A([1]), 2**30),
        ValueError,
        "resize(): the size of y[size, size, size] overflows 64 bits",
    ),
    (
        lambda m, A: m.reverse.op(MAP, block="n")(A([0] * 1025)),
        ValueError,
        "reverse(): block (1025, 1, 1) has 1025 threads; this kernel allows at most 1024",
    ),
    (
        lambda m, A: m.add.op(ADD, bind={"n": "n * 2147483648"})(A([1]), A([1])),
        OverflowError,
        "add(): argument 'n' (int) holds -2147483648 to 2147483647, got 2147483648",
    ),
    (
        lambda m, A: m.gather.op("x[n], index[count] -> y[count]", threads=1)(A([1]), [0.5]),
        TypeError,
        "gather(): argument 'index' needs int32, got a list of float64",
    ),
]


@pytest.mark.parametrize(("call", "kind", "message"), REFUSALS, ids=range(len(REFUSALS)))
def test_refusals_are_the_same_everywhere(xp, call, kind, message):
    with pytest.raises(kind) as refusal:
        call(xp.ops(), xp.array)
    assert isinstance(refusal.value, kb.Error)
    assert str(refusal.value).splitlines()[0] == message


def test_one_framework_in_a_call(xp):
    add = xp.ops().add.op(ADD)
    other = np.ones(1, F) if xp.name == "torch" else torch.ones(1)
    with pytest.raises(TypeError, match="'[ab]' is a .* array but '[ab]' is a .* one"):
        add(xp.array([1]), other)


# ---- Lists and NumPy.


def test_lists_give_numpy(m):
    add, square = m.add.op(ADD), m.square.op(MAP)
    np.testing.assert_array_equal(add([[1, 2]], ((3, 4.5),)), F([[4, 6.5]]), strict=True)
    np.testing.assert_array_equal(add(1, F(2)), np.array(3, F), strict=True)
    assert [square(x).dtype for x in ([2], [2.0])] == ["int32", "float64"]
    for bad, kind in ([1e99], OverflowError), ([[1], [2, 3]], ValueError), (["a"], TypeError):
        with pytest.raises(kind, match="argument 'a'"):
            add(bad, [1])


def test_no_inputs(m):
    iota = m.iota.op("-> y[n]")
    assert iota(3, start=5).tolist() == [5, 6, 7]


def test_read_only_and_field_views(m):
    records = np.array([(1, 7), (2, 8)], [("x", F), ("pad", "u1")])
    assert m.scale.op(MAP)(records["x"], 2).tolist() == [2, 4]
    assert m.scale.op(MAP)(np.frombuffer(F([3]).tobytes(), F), 2).tolist() == [6]
    assert m.scale.op(MAP)(memoryview(F([3])), 2).tolist() == [6]


def test_a_void_output_has_the_records_of_the_input_that_it_names(device):
    source = "__global__ void f(const void *a, void *b, void *c, int unused) {}"
    f = kb.load_source(source, device=device).f
    a, b = np.zeros(2, [("i", "i4"), ("f", F)]), np.zeros(2, [("g", F), ("j", "i4")])
    op = f.op("a[n], b[n] -> b[n], c: b.dtype[n]")
    assert [x.dtype for x in op(a, b, 0)] == [b.dtype, b.dtype]


def test_names_that_look_like_escaped_keywords(device):
    source = """
        struct Decay { float lambda_; int in; };
        __global__ void f(float *y, const float *x, Decay d, float from_)
        { *y = *x * d.lambda_ + d.in + from_; }
    """
    m, x = kb.load_source(source, device=device), np.ones((), F)
    op, decay = m.f.op("x[] -> y[]", block=1), m.Decay(lambda_=2, in_=10)
    decay.lambda_ += 1
    assert op.tune(x, decay, from_=100, block=[1])(x, decay, from_=100) == 113
    op.vjp(lambda grad, output, x, d, from_: grad * d.lambda_ * d.in_)
    assert op._gradients(*[[x[None]]] * 3, [vars(decay), 0]) == (30,)


def test_an_output_behind_const_works_and_warns(m):
    with pytest.warns(RuntimeWarning, match="'y' is an output, but its pointer is const"):
        op = m.behind_const.op(MAP)
    assert op([1, 2]).tolist() == [1, 2]


def test_launch_sizes(m):
    def launch(**options):
        return m.launch_size.op("x[h, w] -> sizes[6]", **options)(np.zeros((5, 300), F)).tolist()

    assert launch(threads="w") == [2, 1, 1, 256, 1, 1]
    assert launch(threads=("w", "h", 3), block=(16, 2)) == [19, 3, 3, 16, 2, 1]
    assert launch(grid="h, 2", block="min(w, 64), 1, 2") == [5, 2, 1, 64, 1, 2]
    assert launch(grid="sm_count", block=np.int64(1))[0] == processors(m.device)


def processors(device):
    if device == "cpu":
        return len(os.sched_getaffinity(0))
    return torch.cuda.get_device_properties(device).multi_processor_count


def test_dense_inputs_are_not_copied(m):
    add, a = m.add.op(ADD), np.ones(1 << 20, F)
    add(a, a)
    tracemalloc.start()
    c = add(a, a)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert c.nbytes <= peak < 1.01 * c.nbytes


def test_an_op_keeps_its_module_and_can_be_dropped(device):
    op = kb.load(source_path("ops.cu"), device=device).add.op(ADD)
    gc.collect()
    assert op([1], [2]).tolist() == [3]
    op.vjp(lambda grad, output, a, b, itself=op: (grad, grad))
    gone = weakref.ref(op)
    del op
    gc.collect()
    assert gone() is None


def test_threads_share_an_op(m):
    square = m.square.op(MAP)

    def wrong_lengths(dtype):
        return [n for n in range(200) if square(np.full(n, 3, dtype)).sum() != 9 * n]

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(wrong_lengths, (F, I, np.float64) * 2)) == [[]] * 6
