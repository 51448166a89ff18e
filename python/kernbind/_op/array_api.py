"""A few operations on shapes, each in the array's own framework, which also differentiates it."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

from kernbind._op.arguments import is_autocast, owner_of

_LIBRARIES = {"jax": "jax.numpy", "kernbind": "kernbind._runtime.array", None: "numpy"}


def library(array: Any) -> Any:
    owner = owner_of(array)
    return sys.modules[_LIBRARIES.get(owner) or str(owner)]


def length(array: Any, axis: int) -> Any:
    """One that TensorFlow knows only at run time is a tensor."""
    known = array.shape[axis]
    return library(array).shape(array)[axis] if known is None else known


def shape(array: Any) -> tuple[Any, ...]:
    return tuple(length(array, axis) for axis in range(len(array.shape)))


def strides(array: Any) -> tuple[Any, ...]:
    """In the library's own unit; none where it has no views."""
    return tuple(array.stride() if owner_of(array) == "torch" else getattr(array, "strides", ()))


def product(a: Any, b: Any) -> Any:
    if not is_autocast(a):
        return a @ b
    with library(a).autocast(a.device.type, enabled=False):
        return a @ b


def reshaped(array: Any, lengths: Sequence[Any]) -> Any:
    return library(array).reshape(array, tuple(lengths))


def broadcast(array: Any, lengths: Sequence[Any]) -> Any:
    return library(array).broadcast_to(array, tuple(lengths))


def transposed(array: Any) -> Any:
    if owner_of(array) == "tensorflow":
        return library(array).linalg.matrix_transpose(array)
    return array.swapaxes(-1, -2)


def total(array: Any) -> Any:
    return library(array).reduce_sum(array) if owner_of(array) == "tensorflow" else array.sum()


def like(numbers: Any, other: Any) -> Any:
    """A NumPy array that was a list, in the other's framework and on its device."""
    owner, module = owner_of(other), library(other)
    if owner == "torch":  # It has no way in for NumPy's bfloat16.
        dtype = getattr(module, numbers.dtype.name)
        tensor = module.tensor(numbers.tolist(), dtype=dtype, device=other.device)
        return tensor.reshape(numbers.shape)
    if owner == "cupy":
        with other.device:
            return module.asarray(numbers)
    if owner == "kernbind":
        return module.asarray(numbers, device=other.device, pinned=other.pinned)
    return numbers


def may_be_on_gpu(array: Any) -> bool:
    """A traced array does not say where it will be. A kb.Array, which has no product of its own, is
    always taken to be."""
    owner = owner_of(array)
    if owner == "kernbind":
        return True
    if owner == "jax":
        return bool(sys.modules["jax"].default_backend() == "gpu")
    if owner == "tensorflow":
        return bool(library(array).config.get_visible_devices("GPU"))
    return bool(array.is_cuda) if owner == "torch" else hasattr(array, "__cuda_array_interface__")
