"""Converts the arguments of an op's call on PyTorch tensors, and provides `op.torch_op`."""

from __future__ import annotations

import contextlib
import numbers
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._functorch.pyfunctorch import temporarily_pop_interpreter_stack

from kernbind._base.errors import ArgumentValueError
from kernbind._frameworks.torch import autocast, dispatch, tracers
from kernbind._frameworks.torch.dispatch import Call, apply
from kernbind._op.arguments import NO_GRADIENT_WITH_OUT, is_autocast, map_scalars
from kernbind._op.array_api import like
from kernbind._op.op import Op
from kernbind._op.signature import COMPOUND

_overloads: weakref.WeakValueDictionary[int, _Overload] = weakref.WeakValueDictionary()


class _OverScalars(dispatch.Transformed):
    """Runs an op when vmap maps over a scalar, which the operator takes only as a number."""

    generate_vmap_rule = False

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], mapped: Call, *tensors: Any) -> Any:
        def run(inputs: Sequence[Any], scalars: Sequence[Any]) -> Sequence[Any]:
            return call(mapped.op, list(inputs), list(scalars), ())

        return dispatch.each_item(mapped, info.batch_size, axes[1:], tensors, run), 0


def _layers(value: Any) -> list[Any]:
    """Returns a tensor and each tensor that torch.func has wrapped in it; [] for a non-tensor."""
    functorch = torch._C._functorch
    layers = [value] if isinstance(value, torch.Tensor) else []
    while layers and functorch.is_functorch_wrapped_tensor(layers[-1]):
        layers.append(functorch.get_unwrapped(layers[-1]))
    return layers


def _is_differentiated(tensor: Any) -> bool:
    if tensor.requires_grad and torch.is_grad_enabled():
        return True
    forward_ad, functorch = torch.autograd.forward_ad, torch._C._functorch
    if forward_ad._current_level < 0 or functorch.is_batchedtensor(tensor):
        return False
    with contextlib.ExitStack() as lowered:  # Leave inner transforms, which hide the tangent.
        for transform in functorch.get_interpreter_stack() or ():
            if transform.level() > functorch.maybe_get_level(tensor):
                lowered.enter_context(temporarily_pop_interpreter_stack())
        return forward_ad.unpack_dual(tensor).tangent is not None


def _write_with_autocast(call: Call, inputs: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
    """Runs a call with out=. A floating-point out= keeps its dtype: the result is converted."""
    op, scalars = call.op, call.scalars
    cast = dispatch.cast_inputs(op, inputs, scalars)
    wanted = [getattr(torch, x.dtype) for x in dispatch.infer_outputs(op, cast, scalars).outputs]
    buffers = [
        out.new_empty(out.shape, dtype=dtype)
        if out.dtype != dtype and dtype.is_floating_point and is_autocast(out)
        else out
        for out, dtype in zip(outs, wanted, strict=False)
    ]
    if dispatch.has_autocast_rule(op, inputs):
        dispatch.infer_outputs(op, cast, scalars, buffers)
        results = apply(call, inputs)
    else:
        with autocast.switched_off():
            results = dispatch.run_forward(call, cast, buffers)
    return [out if out is x else out.copy_(x) for out, x in zip(outs, results, strict=True)]


class _Overload(torch._ops.OpOverload):  # type: ignore[misc]
    """The type of `op.torch_op`: equal to PyTorch's own OpOverload, but it keeps the op alive."""

    __slots__ = ("owner",)

    def __init__(self, op: Op) -> None:
        self.__dict__, self.owner = vars(dispatch.registered(op).overload), op  # type: ignore[misc]

    def __eq__(self, other: object) -> bool:
        return getattr(other, "__dict__", None) is vars(self)

    __hash__ = torch._ops.OpOverload.__hash__

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        op = self.owner
        if not torch._C._len_torch_dispatch_stack() and not torch._C._is_tracing():
            return self._op(*args, **named)
        has_rule = dispatch.has_autocast_rule(op, args[: len(op._inputs)])
        operator = dispatch.registered(op) if has_rule else dispatch.operator_for_trace(op)
        result = operator.overload(*args, **named)
        tracers.keep_in_trace(op)
        return result


def overload_of(op: Op) -> Any:
    """Returns `op.torch_op`, which stays the same object for as long as anyone refers to it."""
    return _overloads.get(id(op)) or _overloads.setdefault(id(op), _Overload(op))


def call_with_numbers(op: Op, inputs: Sequence[Any], scalars: Sequence[Any]) -> Sequence[Any]:
    """A shortcut for `call`, when the inputs are tensors and the scalars are plain numbers."""
    return apply(Call(op, scalars), inputs)


def call(op: Op, inputs: list[Any], scalars: list[Any], outs: Sequence[Any]) -> Sequence[Any]:
    batched: dict[str, Any] = {}

    def number(path: str, value: Any) -> Any:
        layers = _layers(value)
        if any(map(_is_differentiated, layers)):
            raise op._no_scalar_gradient(path)
        if any(map(torch._C._functorch.is_batchedtensor, layers)):
            return batched.setdefault(path, value)
        return value.item() if getattr(value, "shape", None) == () else value

    dispatch.attach()
    sample = next((x for x in (*inputs, *outs) if isinstance(x, torch.Tensor)), None)
    if sample is None:
        sample = torch.empty(0, device="cpu")
    inputs = [like(x, sample) if isinstance(x, (np.ndarray, np.generic)) else x for x in inputs]
    scalars = map_scalars(op, scalars, number)
    if batched and outs:
        raise ArgumentValueError(f"{op.__name__}(): vmap over a scalar cannot fill out=")
    if batched:
        mapped = Call(op, scalars, batched=tuple(batched))
        return tuple(
            _OverScalars.apply(
                mapped, *dispatch.cast_inputs(op, inputs, scalars), *batched.values()
            )
        )
    matches_schema = all(isinstance(x, torch.Tensor) for x in (*inputs, *outs)) and all(
        item.flags & COMPOUND
        or value is None
        or isinstance(value, (numbers.Number, *dispatch.SYMBOLS))
        for item, value in zip(op._scalars, scalars, strict=True)
    )
    if not matches_schema:  # The core raises a better error than the dispatcher would.
        dispatch.infer_outputs(op, inputs, scalars, outs)
    if not outs:
        return call_with_numbers(op, inputs, scalars)
    if torch.is_grad_enabled() and any(x.requires_grad for x in (*inputs, *outs)):
        raise ArgumentValueError(NO_GRADIENT_WITH_OUT.format(op.__name__))
    write = _write_with_autocast if autocast.is_on() else dispatch.run_forward
    return write(Call(op, scalars), inputs, outs)
