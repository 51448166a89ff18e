"""Tells an extension which of its arguments are on the pretended GPU."""

import functools
import inspect
from types import ModuleType
from typing import Any

import torch

from kernbind._base.constants import constants
from kernbind._base.wrappers import Marked
from kernbind._drop_in.cuda_on_cpu import marks
from kernbind._drop_in.cuda_on_cpu.mode import Function

(_ON_DEVICE,) = constants("KB_VALUE_", "ON_DEVICE")


def _argument(value: Any) -> Any:
    if isinstance(value, (list, tuple)):
        return [_argument(item) for item in value]
    is_on_device = isinstance(value, torch.Tensor) and marks.is_on_device(value)
    return Marked(value, _ON_DEVICE) if is_on_device else value


def with_marks(function: Function) -> Function:
    """Wraps an extension's function. Its results get their marks from `mark_result`."""

    @functools.wraps(function)
    def wrapper(*args: Any, **named: Any) -> Any:
        return function(*map(_argument, args), **{k: _argument(v) for k, v in named.items()})

    return wrapper


def mark_result(result: Any, sample: Any) -> None:
    """Takes the place of `Support.note_on_device`."""
    marks.mark(marks.storage_of(result), sample is None or marks.is_on_device(sample))


def refuse_device_tensors(module: ModuleType) -> None:
    """Guards an extension that PyTorch built. Its launches would fail, perhaps with no error."""

    def guarded(name: str, function: Function) -> Function:
        def wrapper(*args: Any, **named: Any) -> Any:
            if any(map(marks.is_on_device, marks.tensors_in((args, named)))):
                raise RuntimeError(
                    f"{name}(): PyTorch built this extension, so it needs a real GPU"
                )
            return function(*args, **named)

        return wrapper

    vars(module).update({k: guarded(k, v) for k, v in vars(module).items() if inspect.isbuiltin(v)})
