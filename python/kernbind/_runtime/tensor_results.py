"""Makes a tensor function's results as the caller's kind of array. See python/ext/tensor_call.c."""

import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from kernbind._base import readers, torch_tensors
from kernbind._base.c_types import scalar_dtype
from kernbind._base.constants import constants
from kernbind._base.errors import ArgumentTypeError
from kernbind._runtime.allocators import CUPY, NUMPY
from kernbind._runtime.array import Array
from kernbind._runtime.convert import owner_of
from kernbind._runtime.devices import synchronize

_GPU, _VIEWS, _RESIZES = constants("KB_ALLOCATOR_", "GPU VIEWS RESIZES")


def _to_jax(array: Array) -> Any:
    jax = sys.modules["jax"]
    # Otherwise JAX would narrow a 64-bit result.
    with (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64(True):
        return jax.numpy.from_dlpack(array)


def _to_tensorflow(array: Array) -> Any:
    if array.device != "cpu":  # TensorFlow's stream does not wait for the default stream.
        synchronize(array.device)
    return sys.modules["tensorflow"].experimental.dlpack.from_dlpack(array.__dlpack__())


def maker_for(sample: Any, as_in_pytorch: bool) -> tuple[Any, int, Callable[[Array], Any] | None]:
    """Returns (allocator, KB_ALLOCATOR flags, conversion) for results like the array `sample`.

    JAX and TensorFlow cannot allocate a writable array, so they get a kb.Array through DLPack.
    """
    owner = owner_of(sample)
    if owner == "torch" or (sample is None and as_in_pytorch and "torch" in sys.modules):
        return torch_tensors.support(), _GPU | _VIEWS | _RESIZES, None
    if owner == "cupy":
        return CUPY, _GPU | _VIEWS, None
    if owner is None and not _is_on_gpu(sample):
        return NUMPY, _VIEWS, None
    return (
        readers.ALLOCATORS[Array],
        _GPU,
        {"jax": _to_jax, "tensorflow": _to_tensorflow}.get(str(owner)),
    )


def _is_on_gpu(array: Any) -> bool:
    if hasattr(array, "__dlpack_device__"):
        return array.__dlpack_device__()[0] in readers.DLPACK_GPU
    return hasattr(array, "__cuda_array_interface__")


def view(
    base: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    name: str,
    is_new: bool,
) -> Any:
    """Returns a view that starts `offset` bytes after `base` does. `strides` count items. `base`
    was made for the call if `is_new`, and is otherwise an argument."""
    owner = owner_of(base)
    if owner == "torch":
        return _torch_view(base, shape, strides, offset, name, is_new)
    if owner == "kernbind" and is_new:
        return base.reshape(shape)
    dtype = scalar_dtype(name)
    steps = tuple(stride * dtype.itemsize for stride in strides)
    if owner == "cupy":
        return sys.modules["cupy"].ndarray(shape, dtype, base.data + offset, steps)
    base = np.asarray(base)
    span = sum((n - 1) * step for n, step in zip(base.shape, base.strides, strict=True))
    count = span // base.itemsize + 1 if base.size else 0
    memory = np.lib.stride_tricks.as_strided(
        base.view(f"V{base.itemsize}"), (count,), (base.itemsize,)
    )
    if 0 in shape:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, memory.view(np.uint8), offset, steps)


def _torch_view(
    base: Any,
    shape: tuple[int, ...],
    strides: tuple[int, ...],
    offset: int,
    name: str,
    is_new: bool,
) -> Any:
    torch = sys.modules["torch"]
    dtype = getattr(torch, name)
    start = (base.storage_offset() * base.element_size() + offset) // dtype.itemsize
    if dtype == base.dtype and not is_new:  # As in PyTorch, autograd then follows the view.
        return base.as_strided(shape, strides, start)
    return base.new_empty(0, dtype=dtype).set_(base.untyped_storage(), start, shape, strides)


def become(argument: Any, resized: Any) -> None:
    """Gives an argument the memory and the shape that the function gave its Tensor."""
    if owner_of(argument) != "torch":
        raise ArgumentTypeError(
            "the function resized an argument in place, which only a PyTorch tensor allows"
        )
    with sys.modules["torch"].no_grad():
        argument.set_(resized.detach())


def refusing_backward(result: Any) -> Any:
    """PyTorch would differentiate the ATen operations that made `result`, and the stand-in cannot.
    So a backward pass through it raises, and does not silently lack that part of the gradient."""
    torch = sys.modules.get("torch")
    if not torch or owner_of(result) != "torch" or not torch.is_grad_enabled():
        return result
    if not (result.is_floating_point() or result.is_complex()):
        return result
    message = (
        "kernbind cannot differentiate the ATen operations in an extension's C++ code; call the "
        "function inside a torch.autograd.Function, or build it with PyTorch's own builder"
    )
    return torch._C._functions.DelayedError(message, 1)(result.detach().requires_grad_())
