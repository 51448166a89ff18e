"""Mistakes that `.op()` reports, and property tests of the contract parser and evaluator."""

import math
import re

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import kernbind as kb
from support.loading import load_once
from support.ops import ADD, MAP

MATRICES = "A.elements[m, k], B.elements[k, n] -> C.elements[m, n]"
SIZES = {f"{matrix}.{side}": "k" for matrix in "ABC" for side in ("width", "height")}
ONE = {"threads": 1}

MISTAKES = [
    # Syntax.
    ("add", "", {}, "expected an array's name at the end"),
    ("add", "a[n], b[n]", {}, "expected ',', or '->' and the outputs, at the end"),
    ("add", "a[n], b[n] ->", {}, "expected an array's name at the end"),
    ("add", "a, b -> c", {}, "expected the shape of 'a', such as [n] or [], at \", b -> c\""),
    ("add", "a[n], b[n -> c[n]", {}, "expected ',' or ']' at \"-> c[n]\""),
    ("add", "a[n], b[n] -> c[n] d", {}, "expected ',' at \"d\""),
    ("add", "a[n], b[n] -> c[n / 2]", {}, "divide with // or cdiv(a, b)"),
    ("add", "a[n], b[n] -> c[1.5]", {}, "expected a whole number"),
    ("add", "a[n], b[n] -> c[n > 1]", {}, "expected ',' or ']'"),
    ("add", "a[n], b[n] -> c[ceil(n)]", {}, "there is no function 'ceil'"),
    ("add", "a[n], b[n] -> c[min(n)]", {}, "a second argument"),
    ("add", "a[n], b[n] -> c[cdiv(n, 1, 2)]", {}, "expected ')'"),
    ("add", "a[n], b[n] -> c[9223372036854775808]", {}, "over 64 bits"),
    ("add", "a[*n, *m], b[n] -> c[n]", {}, "'a' has two stars"),
    ("add", "a[*3], b[n] -> c[n]", {}, "only a name can follow a star"),
    ("add", "a[n], b[n] -> c[*n]", {}, "'c' has *n, but no input has"),
    ("add", "a[n], a[n] -> c[n]", {}, "'a' is named twice"),
    ("add", "a[n], b[n] -> c[n], c[n]", {}, "'c' is named twice"),
    ("add", ADD, {"scratch": "a[n]"}, "'a' is named twice"),
    ("accumulate", "y[n], x[n] -> y[n, 1]", {}, "y[n] is updated, so it cannot become y[n, 1]"),
    ("copy_bytes", "to[size] -> to: int8[size]", {}, "keeps the dtype on the left"),
    # Limits.
    ("add", ADD + " " * 4096, {}, "over the limit of 4096 bytes"),
    ("add", ADD, {"threads": "(" * 65 + "n" + ")" * 65}, "more than 64 deep"),
    ("add", ADD, {"threads": "n" + "+1" * 64}, "more than 64 deep"),
    ("add", ADD, {"threads": "-" * 999 + "n"}, "more than 64 deep"),
    ("add", ADD, {"requires": "0<(" * 30 + "n" + ")<1" * 30}, "more than 64 deep"),
    ("add", f"a[{'n,' * 33}] -> c[n]", {}, "over the limit of 32 axes"),
    ("add", "a[n] -> " + ",".join(f"c{i}[]" for i in range(64)), {}, "limit of 64 arrays"),
    # Parameters.
    ("add", "a[n], x[n] -> c[n]", {}, "'x', which is not a parameter; the signature is"),
    ("add", "a[n] -> c[n]", {}, "the pointer 'b' (const float *) is left out"),
    ("product", "a[n] -> c[n]", {}, "the pointer 'b' (const T *) is left out"),
    ("add", "a[b] -> c[b]", {}, "the pointer 'b' (const float *) is left out"),
    ("add", "a[m], b[m], n[m] -> c[m]", {}, "'n' (int) is not a pointer"),
    ("square", "x[m], n[m] -> y[m]", {}, "'n' (int) is not a pointer"),
    ("sum_tables", "tables[n] -> y[n]", {}, "which an array cannot hold"),
    ("matmul", "A[m, k] -> C.elements[m, k]", {}, "name its member, as in A.elements"),
    ("matmul", "A.data[m, k] -> C.elements[m, k]", {}, "Matrix has no member 'data'"),
    ("matmul", MATRICES, ONE, "'A' (Matrix): it needs a value for its member 'width'"),
    (
        "matmul",
        "A.elements[k] -> C.elements[k]",
        {"bind": {name: size for name, size in SIZES.items() if name[0] != "B"}},
        "the pointer 'B.elements' (Matrix) is left out",
    ),
    ("matmul", MATRICES, {**ONE, "bind": SIZES}, 'bind={"bias": None}'),
    # bind.
    ("add", ADD, {"bind": {"m": 1}}, "bind has 'm', which is not a parameter"),
    ("add", ADD, {"bind": {"a": None}}, "'a' is given twice"),
    ("add", "a[m], b[m] -> c[m]", {"bind": {"n": 0.5}}, "needs an integer, got the float 0.5"),
    ("add", "a[m], b[m] -> c[m]", {"bind": {"n": 2**31}}, "holds -2147483648 to 2147483647"),
    ("add", "a[m], b[m] -> c[m]", {"bind": {"n": "m +"}}, "bind's 'n' \"m +\": expected"),
    ("add", "a[m], b[m] -> c[m]", {"bind": {"n": "n + 1"}}, "makes 'n' depend on itself"),
    ("add", "a[n] -> c[n]", {"bind": {"b": np.ones(2)}}, "(an array is an input)"),
    ("add", "a[n] -> c[n]", {"bind": {"b": 0}}, "needs an array of float32"),
    ("add", ADD, {"bind": ["n"]}, "bind needs a dict"),
    ("square", MAP, {"bind": {"T": "float"}}, "fix it with square.specialize(T=...)"),
    # Names and dtypes.
    ("add", "a[n], b[n] -> c[m]", ONE, "'m' has no value: it is not an input's dimension (n)"),
    ("add", "a[n], b[n] -> c[m]", {}, "'m' has no value"),
    ("add", ADD, {"threads": "N"}, "'N' has no value"),
    ("product", "a[n], b[n] -> c[factor]", ONE, "'factor' is used as a size, but is not an"),
    ("square", MAP, {"shared": "T"}, "its size is sizeof(T)"),
    ("add", ADD, {"shared": "sizeof(Thing)"}, "sizeof(Thing) needs"),
    ("add", "a[n], b[n] -> c: float[n]", {}, "write one such as float32"),
    ("add", "a[n], b[n] -> c: z.dtype[n]", {}, "names no input before it"),
    ("add", "a[n], b[n] -> c: int32[n]", {}, "is int32, but the parameter points to float"),
    ("split", "x[n] -> doubled[n], rounded: x.dtype[n]", {}, "is float32, but the parameter"),
    ("copy_bytes", "from[size] -> to[size]", {}, "'to' is a void *, so it needs a dtype"),
    ("convert", MAP, {}, "'To' cannot be deduced from the inputs"),
    ("row_sums", "x[rows, k] -> y[rows]", ONE, "row_sums.specialize(D=...)"),
    ("twice", "z[n] -> y[n]", {}, "the contract fits no overload"),
    # The launch.
    ("total", "x[*n] -> sum[]", {}, "give threads= or grid=, since x[*n] has the dimension n"),
    ("add", "a[n], b[n] -> c[2 * n]", {}, "give threads= or grid="),
    ("add", ADD, {"block": (16, 16)}, "since the block has several axes"),
    ("add", ADD, {"threads": 1, "grid": 1}, "not both"),
    ("add", ADD, {"grid": (1, 1, 1, 1)}, "grid needs 1 to 3 axes, got 4"),
    ("add", ADD, {"grid": ()}, "expected a number or a name"),
    ("add", ADD, {"block": 2048}, "allows at most 1024"),
    ("add", ADD, {"block": 0}, "at least 1 thread"),
    ("add", ADD, {"block": 1.5}, "block needs integers or expressions"),
    ("add", ADD, {"shared": -1}, "shared has a negative size"),
    ("add", ADD, {"threads": "n // (2 - 2)"}, "divides by zero"),
    ("add", ADD, {"requires": "1 > 2"}, "it requires 1 > 2"),
    ("add", ADD, {"requires": "n = 2"}, 'expected an operator at "= 2"'),
    ("add", ADD, {"zeros": ["a"]}, "only outputs can be cleared"),
    ("add", ADD, {"zeros": ["z"]}, "zeros names 'z', which is not in the contract"),
    ("add", ADD, {"host": True}, "host= is for a host function"),
    ("add", None, {}, "expected an array's name"),
    ("add", 5, {}, "the contract needs text"),
]


@pytest.mark.parametrize(
    ("name", "contract", "options", "message"), MISTAKES, ids=range(len(MISTAKES))
)
def test_mistakes(load, name, contract, options, message):
    with pytest.raises((TypeError, ValueError, OverflowError)) as refusal:
        load("ops.cu")[name].op(contract, **options)
    assert isinstance(refusal.value, kb.Error)
    assert str(refusal.value).startswith(f"{name}.op(): ")
    assert message in str(refusal.value)


def test_a_host_function_takes_no_launch(load):
    with pytest.raises(ValueError, match="it is a host function"):
        load("op_launchers.cu").add.op(ADD, block=128)


def test_overloads_that_dtypes_cannot_tell_apart(device):
    source = "__global__ void f(float *y, float *x, {0} n) {{ *y = sizeof n; }}\n"
    m = kb.load_source(source.format("int") + source.format("long"), device=device)
    with pytest.raises(ValueError, match=r"choose one with m\[\"f\(its parameter types\)\"\]"):
        m.f.op("x[n] -> y[n]")
    assert m["f(float *, float *, long)"].op("x[n] -> y[n]")([0]).tolist() == [8]


def test_sizeof(load):
    echo = load("ops.cu").echo
    for name, size in ("Tagged", 8), ("uchar3", 3), ("unsigned short", 2), ("result", 8):
        op = echo.op("-> result[]", bind={"value": f"sizeof({name})"}, grid=1, block=1)
        assert op(0, 0, 0) == size


def test_an_op_describes_itself(load):
    scale = load("ops.cu").scale.op(MAP)
    assert repr(scale) == "<kernbind op scale(x, alpha, offset) -> y>"


# ---- Properties. Python is the reference for what an expression means.

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)
LIMIT = 2**63


class Checked(int):
    """An integer whose arithmetic fails beyond 64 bits."""

    def __new__(cls, value):
        if not -LIMIT <= value < LIMIT:
            raise OverflowError
        return super().__new__(cls, value)

    def __neg__(self):
        return Checked(-int(self))


for _name in "add", "sub", "mul", "floordiv", "mod":
    _plain = getattr(int, f"__{_name}__")
    setattr(Checked, f"__{_name}__", lambda a, b, plain=_plain: Checked(plain(a, b)))


def reference(text, values):
    names = {name: Checked(value) for name, value in zip("abc", values, strict=True)}
    functions = {"cdiv": lambda a, b: Checked(-(-int(a) // int(b))), "Checked": Checked}
    try:
        return eval(re.sub(r"\d+", r"Checked(\g<0>)", f"({text})"), functions, names)
    except (ZeroDivisionError, OverflowError):
        return None


spaces = st.sampled_from(["", " ", "  ", "\n"])
integers = st.integers(-20, 20) | st.sampled_from([-LIMIT, LIMIT - 1, 2**31, -(2**32)])
values = st.tuples(integers, integers, integers)


def joined(*parts):
    return st.tuples(*(st.just(p) if isinstance(p, str) else p for p in parts)).map("".join)


arithmetic = st.recursive(
    st.sampled_from("abc") | st.integers(0, 9).map(str) | st.just(str(2**62)),
    lambda inner: st.one_of(
        joined(inner, spaces, st.sampled_from(["+", "-", "*", "//", "%"]), spaces, inner),
        joined("(", spaces, inner, ")"),
        joined("-", inner),
        joined(st.sampled_from(["cdiv", "min", "max"]), "(", inner, ",", spaces, inner, ")"),
        joined(st.sampled_from(["min", "max"]), "(", inner, ",", inner, ",", inner, ")"),
    ),
    max_leaves=10,
)
comparison = joined(st.sampled_from(["==", "!=", "<", "<=", ">", ">="]), spaces, arithmetic)
conditions = st.recursive(
    arithmetic | joined(arithmetic, comparison) | joined(arithmetic, comparison, comparison),
    lambda inner: st.one_of(
        joined(inner, st.sampled_from([" and ", " or "]), inner),
        joined("not ", inner),
        joined("(", inner, ")"),
    ),
    max_leaves=4,
)


def outcome(run):
    try:
        return run()
    except ValueError as error:
        if "it requires" in str(error):
            return False
        assert "overflows" in str(error) or "divides by zero" in str(error)  # noqa: PT017
        return None


def echo(**options):
    return load_once("ops.cu", "cpu").echo.op("-> result[]", grid=1, block=1, **options)


@seeded
@given(arithmetic, values)
@example("a // b", (-LIMIT, -1, 0))
@example("a % b", (-LIMIT, -1, 0))
@example("cdiv(a, b) * 10 + a // b", (-7, 2, 0))
@example("cdiv(a, b)", (LIMIT - 1, 2, 0))
def test_arithmetic_is_pythons(text, numbers):
    found = outcome(lambda: echo(bind={"value": text})(*numbers).item())
    assert found == reference(text, numbers)


@seeded
@given(conditions, values)
@example("b != 0 and a % b == 0", (4, 0, 0))
@example("not a < b <= c", (1, 2, 2))
def test_conditions_are_pythons(text, numbers):
    found = outcome(lambda: echo(bind={"value": 1}, requires=text)(*numbers).item() == 1)
    expected = reference(text, numbers)
    assert found == (expected if expected is None else bool(expected))


@seeded
@given(arithmetic, st.tuples(*[st.integers(0, 12)] * 3))
def test_the_tree_for_unknown_lengths_has_the_same_value(text, lengths):
    from kernbind._op.inference import Symbols, Traced, infer

    class Symbol:
        """A symbolic length, whose arithmetic is done in Python. The core never sees its value."""

        def __init__(self, value):
            self.value = int(value)

        def __int__(self):
            return self.value

        def __neg__(self):
            return Symbol(-self.value)

    for name in "add", "sub", "mul", "floordiv", "mod", "radd", "rsub", "rmul", "rfloordiv", "rmod":
        plain = getattr(int, f"__{name}__")
        setattr(Symbol, f"__{name}__", lambda a, b, plain=plain: Symbol(plain(int(a), int(b))))
    expected = reference(text, lengths)
    if expected is None or not 0 <= expected < 2**60:
        return
    op = load_once("ops.cu", "cpu").evens.op(f"x[a, b, c] -> y[{text}]", grid=1, bind={"n": 0})
    symbols = Symbols(lambda a, b: min(a, b, key=int), lambda a, b: max(a, b, key=int))
    shape = [Symbol(lengths[0]), lengths[1], Symbol(lengths[2])]
    (output,) = infer(op, [Traced(shape, "float32")], {}, symbols).outputs
    assert [int(length) for length in output.shape] == [expected]


dimension_lists = st.lists(st.sampled_from(["p", "q", "2", "*s"]), max_size=3).filter(
    lambda dims: dims.count("*s") < 2
)
shapes = st.lists(st.integers(0, 3), max_size=4).map(tuple)


def match(dims, shape, known):
    extra = len(shape) - len(dims)
    if extra < -1 or (extra and "*s" not in dims):
        return False
    if "*s" in dims:
        at = dims.index("*s")
        shape = (*shape[:at], shape[at : at + extra + 1], *shape[at + extra + 1 :])
    return all(known.setdefault(d, n) == n for d, n in zip(dims, shape, strict=True))


@seeded
@given(dimension_lists, dimension_lists, st.data())
def test_shapes_are_matched(first, second, data):
    sizes = {
        "2": (2,),
        "*s": data.draw(shapes),
        **{d: (data.draw(st.integers(0, 3)),) for d in "pq"},
    }
    a, b = (
        data.draw(st.just(sum((sizes[d] for d in dims), ())) | shapes) for dims in (first, second)
    )
    result = [*dict.fromkeys(second + first), *(["s"] if "*s" in first + second else [])]
    contract = f"a[{','.join(first)}], b[{','.join(second)}] -> c[{','.join(result)}]"
    op = load_once("ops.cu", "cpu").add.op(contract, grid=1, bind={"n": 0})
    inputs, known = [np.zeros(shape, np.float32) for shape in (a, b)], {"2": 2}
    if not (match(first, a, known) and match(second, b, known)):
        with pytest.raises(ValueError, match="but the contract has"):
            op(*inputs)
        return
    known["s"] = math.prod(known.get("*s", ()))
    assert op(*inputs).shape == sum((known[d] if d == "*s" else (known[d],) for d in result), ())


PIECES = [*"abcn[],*:.()+-% 019", "->", "//", "min(", "sizeof(", "float32", "a.dtype", "é", "\t"]


@seeded
@given(
    st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3), st.sampled_from(PIECES)), max_size=4)
)
def test_a_damaged_contract_is_refused_or_keeps_its_word(edits):
    text = "a[n], b[n] -> c: a.dtype[n + 0]"
    for at, size, piece in edits:
        text = text[:at] + piece + text[at + size :]
    try:
        op = load_once("ops.cu", "cpu").add.op(text, grid=1, bind={"n": "0"})
        result = op(*np.zeros((2, 3), np.float32))
    except kb.Error as error:
        assert str(error).startswith(("add.op(): ", "add(): "))  # noqa: PT017
    else:
        assert (text.count("["), text.count("]"), text.count("->")) == (3, 3, 1)
        assert result.dtype == np.float32
