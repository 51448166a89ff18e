"""An op treats a host function's return value as a status, and raises if it means failure."""

import numpy as np
import pytest

import kernbind as kb
from support.calls import pickled_copy
from support.loading import module_fixture
from support.ops import ADD, MAP
from support.paths import TESTS

X = np.float32([1, 2])

m = module_fixture("op_launchers.cu")


def test_a_failure_raises_in_every_framework(xp):
    m, x = xp.ops("op_launchers.cu"), xp.array(X)
    by_sign, only_one = m.own_status.op(MAP), m.own_status.op(MAP, success=1)
    template = m.whole_numbers.op(MAP, host=True)
    for run, words in [
        (lambda: by_sign(x, -3), r"own_status\(\): it returned -3; if that is no failure"),
        (lambda: only_one(x, 0), "it returned 0, and success is 1"),
        (lambda: template(xp.array([0.5])), "it returned -1"),
    ]:
        with pytest.raises(Exception, match=words):
            xp.read(run())
    assert xp.list(by_sign(x, 5)) == xp.list(only_one(x, 1)) == [2, 4]
    assert xp.list(template(x)) == [1, 2]


@pytest.mark.parametrize(
    ("function", "success", "good", "bad", "words"),
    [
        ("own_status", None, [0, 7], -1, "returned -1"),
        ("own_status", 0, [0], 7, "returned 7"),
        ("own_status", -1, [-1], 0, "returned 0"),
        ("own_bool", None, [1], 0, "returned false"),
        ("own_bool", False, [0], 1, "returned true"),
        ("own_size", 2**64 - 1, [-1], 1, "returned 1"),
        ("own_enum", None, [0, 1], -1, "returned diverged"),
        ("own_enum", 0, [0], 1, "returned unsure"),
    ],
)
def test_which_results_are_failures(m, device, function, success, good, bad, words):
    op = m[function].op(MAP, success=success)
    for x in X, kb.asarray(X, device=device):
        assert [op(x, status).tolist() for status in good] == [[2, 4]] * len(good)
        with pytest.raises(kb.DeviceError, match=words):
            op(x, bad)
        assert m[function].op(MAP, success="any")(x, bad).tolist() == [2, 4]


def test_other_kinds_of_result(m):
    assert m.own_size.op(MAP)(X, -1).tolist() == [2, 4]
    assert m.own_enum.op(MAP, success=m.Outcome.unsure)(X, 1).tolist() == [2, 4]
    assert m.failing.op(MAP, success="any")(X).tolist() == [2, 4]
    assert m.failing.op(MAP, success=1)(X).tolist() == [2, 4]
    with pytest.raises(kb.DeviceError, match="cudaErrorInvalidValue"):
        m.failing.op(MAP, success=0)(X)
    assert m.own_status.op(MAP)(X[:0], -1).tolist() == []  # It is not run.


@pytest.mark.parametrize(
    ("function", "success", "words"),
    [
        ("amplify", 0, "this returns void"),
        ("own_status", "some", 'success needs an integer or "any"'),
        ("own_status", 1.0, 'success needs an integer or "any"'),
        ("own_status", 2**40, "is not a value of int"),
        ("own_status", 2**64, "an integer of 64 bits"),
        ("own_size", -1, "is not a value of"),
        ("own_bool", 2, "is not a value of bool"),
    ],
)
def test_mistakes(m, function, success, words):
    with pytest.raises(kb.Error, match=words):
        m[function].op(MAP, success=success)


def test_a_saved_op_keeps_it(m):
    """Never regenerate the stored op: it represents the files that users have."""
    stored = (TESTS / "stored/version_2.op").read_bytes()
    made = m.own_status.op(MAP, success=1)
    for op in pickled_copy(made), kb._pickling.bare_op(made._native, stored, "f"):
        assert op(X, 1).tolist() == [2, 4]
        with pytest.raises(kb.DeviceError, match="it returned 0, and success is 1"):
            op(X, 0)


def test_an_op_without_it_has_the_name_that_programs_store(device):
    m = kb.load_source("int add(float *c, float *a, float *b) { return 0; }", device=device)
    assert m.add.op(ADD)._name == "add_1e7939d21f5c24eb"
