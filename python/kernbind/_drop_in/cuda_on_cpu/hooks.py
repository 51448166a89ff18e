"""Keeps the marks right where the mode cannot see: in autograd, the dispatcher and saved files."""

import functools
import inspect
import threading
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorConverter
from torch.autograd.function import BackwardCFunction
from torch.utils import checkpoint

from kernbind._base import torch_tensors
from kernbind._drop_in.cuda_on_cpu import calls, marks
from kernbind._drop_in.cuda_on_cpu.mode import Function, as_one_operation, with_mode
from kernbind._op.op import Op

_KERNEL_KEYS = "", "CPU", "CUDA", "CompositeExplicitAutograd", "CompositeImplicitAutograd"


def wrap(owner: Any, name: str, wrapper: Function) -> None:
    """Replaces a function, if this version of PyTorch has it, with `wrapper(function)`."""
    if hasattr(owner, name):
        setattr(owner, name, wrapper(getattr(owner, name)))


def _noting_outputs(apply: Any) -> Any:
    """Wraps the class method autograd.Function.apply, to record where each output is."""

    def wrapper(cls: type, /, *args: Any, **named: Any) -> Any:
        result = apply.__get__(None, cls)(*args, **named)
        outputs = result if isinstance(result, tuple) else (result,)
        sides = [isinstance(x, torch.Tensor) and marks.is_on_device(x) for x in outputs]
        for output in outputs:
            node = output.grad_fn if isinstance(output, torch.Tensor) else None
            if isinstance(node, BackwardCFunction):
                vars(node).setdefault("_kb_sides", sides)
        return result

    return classmethod(wrapper)


def _placing_gradients(backward: Function) -> Function:
    """Wraps a custom backward, so that each gradient arrives where its output was."""

    def wrapper(node: Any, *grads: Any) -> Any:
        is_boxed = len(grads) == 1 and isinstance(grads[0], list)
        every = grads[0] if is_boxed else list(grads)
        placed = list(map(marks.moved, every, getattr(node, "_kb_sides", ())))
        every[: len(placed)] = placed
        return backward(node, every) if is_boxed else backward(node, *every)

    return wrapper


def _backend_chooser(name: str) -> Function:
    """Returns a BackendSelect kernel that sends tensors on the device to the CUDA kernel."""
    key = torch._C.DispatchKey
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")

    def choose(keys: Any, /, *args: Any, **named: Any) -> Any:
        operator = getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")
        keys = keys.remove(key.BackendSelect)
        on_device = any(map(marks.is_on_device, marks.tensors_in((args, named))))
        if on_device and keys.highestPriorityTypeId() == key.CPU:
            keys = torch._C.DispatchKeySet(key.CUDA)
        return operator.redispatch(keys, *args, **named)

    return choose


def _choosing_backends(register: Function) -> Function:
    """Wraps torch.library.Library.impl, through which every kernel written in Python passes."""

    @functools.wraps(register)
    def impl(self: Any, op_name: Any, fn: Any, dispatch_key: str = "", **named: Any) -> None:
        key = dispatch_key or self.dispatch_key
        is_users = self.ns not in ("aten", "prims") and fn is not torch.library.fallthrough_kernel
        kernel = with_mode(fn) if is_users and key in _KERNEL_KEYS and callable(fn) else fn
        register(self, op_name, kernel, dispatch_key, **named)
        if is_users and key == "CUDA":
            name = op_name if isinstance(op_name, str) else op_name.name()
            chooser = _backend_chooser(f"{self.ns}::{name.rpartition('::')[2]}")
            register(self, op_name, chooser, "BackendSelect", **{**named, "with_keyset": True})

    return impl


def _tag(storage: Any) -> str | None:
    return "cuda:0" if marks.is_marked(storage) else None


def _restore(storage: Any, location: str) -> Any:
    if not marks.means_cuda(location):
        return None
    marks.mark(storage)
    return storage


def install() -> None:
    wrap(threading.Thread, "_bootstrap_inner", with_mode)
    wrap(torch.autograd, "_engine_run_backward", with_mode)
    wrap(torch._ops.HigherOrderOperator, "dispatch", with_mode)
    custom = torch.autograd.Function
    custom.apply = _noting_outputs(inspect.getattr_static(custom, "apply"))
    wrap(BackwardCFunction, "apply", _placing_gradients)
    wrap(BackwardCFunction, "apply_boxed", _placing_gradients)
    wrap(torch.library.Library, "impl", _choosing_backends)
    torch.serialization.register_package(0, _tag, _restore)
    # A fake tensor must copy the real device, or tracing it would start CUDA.
    wrap(FakeTensorConverter, "from_real_tensor", as_one_operation)
    # A checkpoint compares devices that it reads inside and outside of PyTorch's calls.
    checks = getattr(checkpoint, "_allowed_determinism_checks_to_fns", {})
    checks.update({name: as_one_operation(check) for name, check in checks.items()})
    for callable_type in torch._C.ScriptFunction, torch._C.ScriptMethod, Op:
        wrap(callable_type, "__call__", as_one_operation)
    torch_tensors.support().use_python_for_ops()
    vars(torch_tensors.support())["note_on_device"] = calls.mark_result
