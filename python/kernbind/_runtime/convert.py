"""Finds which framework an array belongs to, and converts lists and numbers to NumPy arrays."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernbind._base import versions
from kernbind._base.errors import ArgumentOverflowError, ArgumentTypeError, ArgumentValueError
from kernbind._core import ArrayBase

TITLES = {
    "torch": "PyTorch",
    "jax": "JAX",
    "tensorflow": "TensorFlow",
    "cupy": "CuPy",
    "kernbind": "kernbind",
}
LISTS = (list, tuple, range, int, float, complex)
# NumPy 1.23 accepts rows of different lengths unless it is given a dtype, so `numbers` gives one.
_ALLOWS_RAGGED = np.__version__.startswith("1.23.")


@functools.cache
def _supported(framework: str) -> str:
    versions.require(framework)
    return framework


def owner_of(value: object) -> str | None:
    """Returns an array's framework as a key of TITLES, or None. Raises for a version too old."""
    if isinstance(value, ArrayBase):
        return "kernbind"
    torch, jax, tf, cupy, _ = map(sys.modules.get, TITLES)
    if torch and isinstance(value, torch.Tensor):
        return _supported("torch")
    if isinstance(value, getattr(jax, "Array", ())):
        return _supported("jax")
    if tf and isinstance(value, (tf.Tensor, tf.Variable, tf.IndexedSlices)):
        return _supported("tensorflow")
    return _supported("cupy") if cupy and isinstance(value, cupy.ndarray) else None


def bare_array(title: str, name: str, array: Any) -> np.ndarray[Any, Any]:
    """Converts a NumPy scalar, or an array of a subclass, to a plain ndarray. Error messages call
    the function `title` and the argument `name`."""
    if hasattr(array, "filled") and np.any(array.mask):
        raise ArgumentTypeError(
            f"{title}(): argument '{name}' has masked entries, which a kernel would take for "
            f"numbers; pass {name}.filled(0)"
        )
    plain = np.asarray(array)
    # A view of one field of a record array may have strides that are not whole items.
    is_odd = any(step % (plain.itemsize or 1) for step in plain.strides)
    return np.asarray(plain, order="C") if is_odd else plain


def dtype_name(array: Any) -> str:
    dtype = array.dtype
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def numbers(title: str, name: str, value: Any) -> np.ndarray[Any, Any]:
    try:
        if _ALLOWS_RAGGED:
            np.asarray(value, bool)
        array = np.asarray(value)
    except ValueError:
        raise ArgumentValueError(f"{title}(): argument '{name}' needs rows of one length") from None
    if array.dtype.kind not in "biufc":
        raise ArgumentTypeError(
            f"{title}(): argument '{name}' needs an array, or a list of numbers of at most 64 bits"
        )
    return array


def converted(title: str, name: str, array: np.ndarray[Any, Any], dtype: np.dtype[Any]) -> Any:
    where = f"{title}(): argument '{name}'"
    is_integer = dtype.kind in "biu"
    if array.size and array.dtype.kind not in ("biu" if is_integer else "biuf" + dtype.kind):
        raise ArgumentTypeError(f"{where} needs {dtype.name}, got a list of {array.dtype.name}")
    with np.errstate(over="ignore"):
        result = array.astype(dtype)
    if np.any(result != array if is_integer else np.isfinite(result) != np.isfinite(array)):
        raise ArgumentOverflowError(f"{where} has a number beyond the range of {dtype.name}")
    return result


def open_dtype(lists: Sequence[np.ndarray[Any, Any]]) -> np.dtype[Any]:
    """Chooses a dtype for lists when nothing else decides it. As in a direct call, floats become
    float64, and integers become int32 if they all fit."""
    dtype = np.result_type(*(array.dtype for array in lists))
    fits = dtype.kind == "i" and all(np.all(array == array.astype(np.int32)) for array in lists)
    return np.dtype(np.int32) if fits else dtype
