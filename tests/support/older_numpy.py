"""Adds the `strict` argument of NumPy 1.24's `assert_array_equal` to NumPy 1.23."""

import inspect

import numpy as np

_lenient = np.testing.assert_array_equal


def _assert_array_equal(found, wanted, *args, strict=False, **named):
    if strict:
        found, wanted = np.asanyarray(found), np.asanyarray(wanted)
        assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    _lenient(found, wanted, *args, **named)


if "strict" not in inspect.signature(_lenient).parameters:
    np.testing.assert_array_equal = _assert_array_equal
