"""Array operations that run in the array's own framework, so that they can be differentiated."""

import sys
from collections.abc import Sequence
from typing import Any

from kernbind._op.arguments import is_autocast
from kernbind._runtime import array as kb_array
from kernbind._runtime.convert import owner_of

_NAMESPACES = {"jax": "jax.numpy", "kernbind": kb_array.__name__, None: "numpy"}


def namespace_of(array: Any) -> Any:
    """Returns the Python module that has functions such as `reshape` for this array."""
    owner = owner_of(array)
    return sys.modules[_NAMESPACES.get(owner) or str(owner)]


def length(array: Any, axis: int) -> Any:
    """Returns an axis's length, as a tensor if TensorFlow will know it only at run time."""
    known = array.shape[axis]
    return namespace_of(array).shape(array)[axis] if known is None else known


def shape(array: Any) -> tuple[Any, ...]:
    return tuple(length(array, axis) for axis in range(len(array.shape)))


def strides(array: Any) -> tuple[Any, ...]:
    """Returns the strides in the framework's own unit, or () if the framework has no views."""
    return tuple(array.stride() if owner_of(array) == "torch" else getattr(array, "strides", ()))


def product(a: Any, b: Any) -> Any:
    if not is_autocast(a):
        return a @ b
    with namespace_of(a).autocast(a.device.type, enabled=False):
        return a @ b


def reshaped(array: Any, lengths: Sequence[Any]) -> Any:
    return namespace_of(array).reshape(array, tuple(lengths))


def broadcast(array: Any, lengths: Sequence[Any]) -> Any:
    return namespace_of(array).broadcast_to(array, tuple(lengths))


def transposed(array: Any) -> Any:
    if owner_of(array) == "tensorflow":
        return namespace_of(array).linalg.matrix_transpose(array)
    return array.swapaxes(-1, -2)


def total(array: Any) -> Any:
    return namespace_of(array).reduce_sum(array) if owner_of(array) == "tensorflow" else array.sum()


def like(numbers: Any, other: Any) -> Any:
    """Converts `numbers`, a NumPy array, to the framework and device of the array `other`."""
    owner, module = owner_of(other), namespace_of(other)
    if owner == "torch":  # Through a list, since PyTorch cannot read NumPy's bfloat16.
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
    """Returns whether `array` could be on a GPU. JAX and TensorFlow arrays may be traced, so they
    count if the framework has a GPU. A kb.Array always counts, as it has no `@` of its own."""
    owner = owner_of(array)
    if owner == "kernbind":
        return True
    if owner == "jax":
        return bool(sys.modules["jax"].default_backend() == "gpu")
    if owner == "tensorflow":
        return bool(namespace_of(array).config.get_visible_devices("GPU"))
    return bool(array.is_cuda) if owner == "torch" else hasattr(array, "__cuda_array_interface__")
