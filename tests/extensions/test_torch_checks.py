"""PyTorch's checks, warnings, guards and handles work in host code, with no PyTorch."""

import numpy as np
import pytest

import kernbind as kb
from support.loading import module_fixture

m = module_fixture("torch_checks.cu")
x = np.ones((2, 3), np.float32)

MESSAGES = {
    "bare": r"checks.cu:\d+: Expected n < 0 to be true, but got false\.",
    "values": r": 2 2\.5 0\.5!1$",
    "tensor": r": \[2, 3\] Float float$",
    "own": ": 1/2 3 4$",
    "assert": "n == 7 INTERNAL ASSERT FAILED. n is 2",
    "error": ": no 2$",
    "compare": r"Check failed: n\+\+ == 7 \(2 vs. 7\). n is now 3",
    "dispatch": "\"count\" not implemented for 'Float'",
    "cuda": "CUDA error: invalid argument",
    "thc": "invalid argument 1: 2 is too many",
    "device": "cannot switch to cuda:1",
    "host": "expected a CUDA device, but got cpu",
    "stream": "cannot change the current stream",
}


@pytest.mark.parametrize("which", MESSAGES)
def test_a_failed_check_raises_its_message(m, which):
    with pytest.raises(RuntimeError, match=MESSAGES[which]) as raised:
        m.fail(which, x)
    assert isinstance(raised.value, kb.DeviceError)


def test_a_check_that_passes_evaluates_its_condition_once_and_not_its_message(m):
    assert m.passes(x) == 3


def test_thcs_state_needs_no_definition(m):
    assert m.uses_thc_state()


def test_warnings(m, capfd):
    m.warn(1), m.warn(2)
    assert capfd.readouterr().err == "Warning: first 1\nWarning: each 1\nWarning: each 2\n"


def test_values_print_to_an_ostream(m):
    assert m.printed(x) == "[2, 3] Float 1.5\n"


def test_the_devices_properties_and_cublas_handle(m):
    assert m.processors() >= 1
    a, squared = np.float32([[1, 2], [3, 4]]), np.zeros((2, 2), np.float32)
    m.square(squared, a)
    assert (squared == a @ a).all()
