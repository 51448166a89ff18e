"""Records which tensors are on the pretended GPU."""

import os
import sys
from collections.abc import Iterator
from typing import Any

import torch

_MARK = "_kb_is_on_device"
_SAID = "KERNBIND_SAID_CUDA_IS_CPU"  # In the environment, so that child processes do not repeat it.


def announce() -> None:
    if _SAID not in os.environ:
        os.environ[_SAID] = "1"
        print('kernbind: PyTorch\'s "cuda" means the CPU in this run', file=sys.stderr, flush=True)


def storage_of(tensor: Any) -> Any:
    """Returns the storage, whose Python object lasts as long as the memory does; or None."""
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        if tensor.is_sparse:
            tensor = tensor._values()
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else None


def is_marked(storage: Any) -> bool:
    return getattr(storage, _MARK, False)


def mark(storage: Any, on_device: bool = True) -> None:
    if storage is not None:
        setattr(storage, _MARK, on_device)


def is_on_device(tensor: Any) -> bool:
    return is_marked(storage_of(tensor))


def tensors_in(value: Any) -> Iterator[Any]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, (tuple, list, dict)):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def moved(value: Any, on_device: bool) -> Any:
    """Returns `value`, or a copy on the wanted side if it is a tensor on the other side."""
    if not isinstance(value, torch.Tensor) or is_on_device(value) == on_device:
        return value
    with torch._C.DisableTorchFunction():
        copy = value.clone()
    mark(storage_of(copy), on_device)
    return copy


def means_cuda(device: Any) -> bool:
    """Whether `device` names a GPU. Raises for any GPU but the first."""
    if isinstance(device, str) and device.startswith("cuda"):
        device = torch.device(device)
    if isinstance(device, torch.device) and device.type == "cuda":
        device = device.index or 0
    if type(device) is not int:
        return False
    if device > 0:
        raise RuntimeError(f"there is no cuda:{device}; kernbind runs only cuda:0 on the CPU")
    announce()
    return True
