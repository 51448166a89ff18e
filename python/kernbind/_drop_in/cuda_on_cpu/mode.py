"""The torch function mode that takes "cuda" out of calls, and passes marks on to their results."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.overrides import TorchFunctionMode, _get_current_function_mode_stack
from torch.utils._device import DeviceContext, _device_constructors

from kernbind._drop_in.cuda_on_cpu import marks

Function = Callable[..., Any]
Tensor = torch.Tensor
CUDA = torch.device("cuda", 0)
# What each of these gives for a tensor on the device.
_ANSWERS = {
    Tensor.device.__get__: CUDA,
    Tensor.is_cuda.__get__: True,
    Tensor.is_cpu.__get__: False,
    Tensor.get_device: 0,
}
_SHARE_MEMORY = torch.as_tensor, torch.asarray  # Their result may use a NumPy array's memory.


def _run(function: Function, args: Any, named: Any, on_device: bool | None = None) -> Any:
    """Calls `function`, and puts its results on the device if any argument is there. `on_device`
    overrides that. A view of an argument stays where it is."""
    given = [marks.storage_of(tensor) for tensor in marks.tensors_in((args, named))]
    result = function(*args, **named)
    if on_device is None and not any(map(marks.is_marked, given)):
        return result
    for tensor in marks.tensors_in(result):
        storage = marks.storage_of(tensor)
        is_new = function not in _SHARE_MEMORY and not any(storage is old for old in given)
        if is_new and not tensor.is_meta:
            marks.mark(storage, on_device is not False)
        elif on_device is not None and tensor is result and not tensor.is_meta:
            return marks.moved(result, on_device)
    return result


def _any_function(function: Function, /, *args: Any, **named: Any) -> Any:
    if named.get("device") is None and function in _device_constructors():
        for mode in _get_current_function_mode_stack():  # Otherwise it would add "cuda" after us.
            if isinstance(mode, DeviceContext):
                named["device"] = mode.device
    if named.get("pin_memory"):
        named["pin_memory"] = False
    if named.get("device") is None:
        return _run(function, args, named)
    on_device = marks.means_cuda(named["device"])
    return _run(function, args, {**named, "device": "cpu"} if on_device else named, on_device)


def _to(tensor: Any, /, *args: Any, **named: Any) -> Any:
    target = args[0] if args else named.get("tensor", named.get("other"))
    if isinstance(target, Tensor):
        return _run(Tensor.to, (tensor, *args), named, marks.is_on_device(target))
    if args and not isinstance(target, torch.dtype):
        names = "device", "dtype", "non_blocking", "copy"
        named, args = {**dict(zip(names, args, strict=False)), **named}, ()
    return _any_function(Tensor.to, tensor, *args, **named)


def _cuda(tensor: Any, device: Any = None, non_blocking: bool = False, **named: Any) -> Any:
    return _to(tensor, CUDA if device is None else device, **named)


def _type(tensor: Any, dtype: Any = None, *args: Any, **named: Any) -> Any:
    if dtype is None:
        name = tensor.type()
        return name.replace("torch.", "torch.cuda.") if marks.is_on_device(tensor) else name
    if isinstance(dtype, torch.dtype):
        return _to(tensor, dtype)
    name = dtype if isinstance(dtype, str) else f"{dtype.__module__}.{dtype.__name__}"
    return _run(Tensor.type, (tensor, name.replace(".cuda", ""), *args), named, ".cuda." in name)


def _grad(tensor: Any) -> Any:
    if (grad := tensor.grad) is not None:
        marks.mark(marks.storage_of(grad), marks.is_on_device(tensor))
    return grad


def _gradients(outputs: Any, inputs: Any, *args: Any, **named: Any) -> Any:
    grads = torch.autograd.grad(outputs, inputs, *args, **named)
    if not isinstance(grads, tuple) or not all(isinstance(x, Tensor) for x in inputs):
        return grads
    return tuple(map(marks.moved, grads, map(marks.is_on_device, inputs)))


def _register_hook(tensor: Any, hook: Function) -> Any:
    on_device = marks.is_on_device(tensor)
    return tensor.register_hook(lambda grad: hook(marks.moved(grad, on_device)))


_SPECIAL: dict[object, Function] = {
    Tensor.to: _to,
    Tensor.cuda: _cuda,
    Tensor.cpu: lambda tensor, **named: _to(tensor, "cpu", **named),
    Tensor.type: _type,
    Tensor.type_as: lambda tensor, other: _to(tensor, other),
    Tensor.pin_memory: lambda tensor, device=None: tensor.clone(),
    Tensor.record_stream: lambda tensor, stream: None,
    Tensor.grad.__get__: _grad,
    Tensor.register_hook: _register_hook,
    torch.autograd.grad: _gradients,
    # These only read a device's name.
    torch.device: torch.device,
    torch._C._nn._parse_to: torch._C._nn._parse_to,
}


class CudaOnCpu(TorchFunctionMode):  # type: ignore[misc]
    """PyTorch suspends a mode while it handles a call, so code inside sees plain CPU tensors."""

    def __torch_function__(
        self, function: Function, types: Any, args: Any = (), named: Any = None
    ) -> Any:
        if function in _ANSWERS and marks.is_on_device(args[0]) and not args[0].is_meta:
            return _ANSWERS[function]
        if function in _SPECIAL:
            return _SPECIAL[function](*args, **named or {})
        return _any_function(function, *args, **named or {})


def _is_active() -> bool:
    return any(isinstance(mode, CudaOnCpu) for mode in _get_current_function_mode_stack())


def with_mode(function: Function) -> Function:
    """Wraps a function that runs the user's code in a new thread, or inside a call of PyTorch's."""

    @functools.wraps(function)
    def wrapper(*args: Any, **named: Any) -> Any:
        if _is_active():
            return function(*args, **named)
        with CudaOnCpu():
            return function(*args, **named)

    return wrapper


def as_one_operation(function: Function) -> Function:
    """Wraps a function so that it sees plain CPU tensors, and its results get their marks."""

    @functools.wraps(function)
    def wrapper(*args: Any, **named: Any) -> Any:
        stack = [torch._C._pop_torch_function_stack() for _ in _get_current_function_mode_stack()]
        others = [mode for mode in stack if not isinstance(mode, (CudaOnCpu, DeviceContext))]
        try:
            _push(others)
            return _run(function, args, named)
        finally:
            for _ in others:
                torch._C._pop_torch_function_stack()
            _push(stack)

    return wrapper


def _push(modes: list[Any]) -> None:
    for mode in reversed(modes):
        torch._C._push_on_torch_function_stack(mode)
