"""Tracing needs a few of the core's rules in Python too. Each table here holds both copies."""

import keyword
import re

import numpy as np
import pytest

import kernbind as kb
from kernbind._op import inference
from support.paths import ROOT

NOT_IN_CXX = "and break class continue else for if not or return try while".split()  # noqa: SIM905
KEYWORDS = [name for name in keyword.kwlist if name not in NOT_IN_CXX]
SOURCE = f"""
template <class T> __global__ void copy(T *y, const T *x) {{ *y = *x; }}
template <class T> int size_of(const T *x) {{ return sizeof(T); }}
__global__ void f(int *y, const int *x, int in, int as = 5) {{ *y = *x + 10 * in + 100 * as; }}
__global__ void keywords(int *y, const int *x, {", ".join(f"int {name} = 0" for name in KEYWORDS)})
{{ *y = {" + ".join(KEYWORDS)}; }}
"""
X = np.ones(1, np.int32)


@pytest.fixture(scope="module")
def m():
    return kb.load_source(SOURCE, device="cpu")


def outcome(call, *args, **named):
    try:
        return call(*args, **named).tolist()
    except kb.Error as error:
        return type(error)


def test_arguments_are_bound_alike(m):
    """The core binds a plain call, and Python binds one that comes through `__call__`."""
    f, keywords = (function.op("x[1] -> y[1]", block=1) for function in (m.f, m.keywords))
    cases = [((2,), {}), ((2, 3), {}), ((), {"in_": 2}), ((), {"as": 1, "in": 2}), ((), {})]
    cases += [((2, None), {}), ((2, 3, 4), {}), ((2,), {"in_": 2}), ((2,), {"other": 1})]
    for args, named in cases:
        assert outcome(f.__call__, X, *args, **named) == outcome(f, X, *args, **named)
    for named in ({f"{name}_": 7} for name in KEYWORDS):
        assert keywords.__call__(X, **named) == keywords(X, **named) == 7


@pytest.mark.parametrize(
    ("dtype", "fitting", "refused"),
    [
        ("bool", [0, True], [-1, 2, 0.5]),
        ("int8", [-128, 127], [-129, 128, 1.0]),
        ("uint64", [0, 2**64 - 1], [-1, 1j]),
        ("float32", [2**63, 3.4e38, -np.inf], [3.5e38, 1j]),
    ],
)
def test_lists_have_the_same_range(m, dtype, fitting, refused):
    """The core converts a direct call's list, and Python converts an op's."""
    copy = m.copy.specialize(T=np.dtype(dtype))
    op, y = copy.op("x[1] -> y[1]", block=1), np.zeros(1, dtype)
    for number in fitting + refused:
        found = outcome(lambda x: copy[1, 1](y, x) or y, [number])
        assert (outcome(op, [number]), isinstance(found, list)) == (found, number in fitting)


@pytest.mark.parametrize("number", [True, 2**31 - 1, -(2**31), 2**31, 2**63, 0.5])
def test_lists_have_the_same_default_type(m, number):
    assert m.copy.op("x[1] -> y[1]", block=1)([number]).itemsize == m.size_of([number])


def test_every_operator_on_sizes_has_a_python_function():
    listed = re.findall(r'X\(\w+, "(.*?)"\)', (ROOT / "src/base/size_operators.h").read_text())
    assert {*listed} == {*inference._OPERATORS, "min", "max"}
