"""Ops in PyTorch: autograd, and an operator in the dispatcher for everything that traces."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import itertools
import json
import numbers
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from kernbind import _builtins
from kernbind._arguments import (
    COMPOUND,
    NO_GRADIENT_WITH_OUT,
    OPTIONAL,
    dtype_name,
    leaves_of,
    map_scalars,
)
from kernbind._arrays import like
from kernbind._core import OpBase, attach_torch
from kernbind._errors import ArgumentValueError
from kernbind._inference import GPU, HOST, Inference, Symbols, Traced, infer, with_defaults
from kernbind._interop import ALLOCATORS
from kernbind._locks import lasting_lock
from kernbind._op import LIVE, TENSOR_TYPES, Op
from kernbind._streams import is_capturing
from kernbind._torch import support

_SYMBOLS = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}
_library = torch.library.Library("kernbind", "FRAGMENT")
_operators: dict[str, _Operator] = {}
_by_op: dict[Op, _Operator] = {}
_lock = lasting_lock()


def _traced(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        place = (GPU, value.device.index) if value.is_cuda else (HOST, 0)
        return Traced(value.shape, dtype_name(value), *place)
    return Traced((), _SYMBOLS[type(value)]) if type(value) in _SYMBOLS else value


def _infer(
    op: Op, inputs: Sequence[Any], scalars: Sequence[Any], outs: Sequence[Any] = ()
) -> Inference:
    leaves = leaves_of(op, scalars)
    symbols = Symbols(torch.sym_min, torch.sym_max, leaves, can_fix=True)
    named = {name: _traced(value) for name, value in leaves.items()}
    return infer(op, [_traced(x) for x in inputs], named, symbols, [_traced(x) for x in outs])


def _needs_autograd(tensors: Sequence[Any]) -> bool:
    has_tangents: bool = torch.autograd.forward_ad._current_level >= 0
    return has_tangents or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))


def _is_transformed() -> bool:
    """By torch.func, but not by its functionalize, which allows no autograd function."""
    levels = torch._C._functorch.get_interpreter_stack()
    return bool(levels) and all(level.key().name != "Functionalize" for level in levels)


@dataclasses.dataclass
class _Call:
    """All of a call but its tensors. PyTorch would look inside a tuple."""

    op: Op
    scalars: Sequence[Any]
    from_dispatcher: bool = False


def _forward(call: _Call, inputs: Sequence[Any], outs: Sequence[Any] = ()) -> tuple[Any, ...]:
    op, scalars = call.op, call.scalars
    named = {"out": tuple(outs)} if outs else {}
    result = op._run_plain(*inputs, *scalars, **named)
    if result is not NotImplemented:
        return op._unwrap(result)
    if is_capturing():  # A kb.Graph refuses whatever reaches the dispatcher.
        return op._unwrap(op._run(support(), *inputs, *scalars, **named))
    if outs:
        _infer(op, inputs, scalars, outs)
    operator = registered(op)
    guard = torch._C._AutoDispatchBelowAutograd if call.from_dispatcher else contextlib.nullcontext
    with guard():
        results = op._unwrap(operator.overload(*inputs, *operator.encode(scalars)))
    return tuple(out.copy_(x) for out, x in zip(outs, results, strict=True)) if outs else results


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    """In the form that torch.func needs."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *inputs: Any) -> tuple[Any, ...]:
        return _forward(call, inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]
        ctx.save_for_backward(*inputs[1:], *(output if ctx.call.op._reads_output else ()))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        op, scalars = ctx.call.op, ctx.call.scalars
        saved = ctx.saved_tensors
        inputs, outputs = saved[: len(op._inputs)], saved[len(op._inputs) :] or [None] * len(grads)
        if any(value is None for value in scalars):
            scalars = with_defaults(scalars, _infer(op, inputs, scalars))
        return (None, *op._gradients(grads, outputs, inputs, scalars))


class KernbindOp(torch.autograd.Function):  # type: ignore[misc]
    """The same in the older form, which PyTorch applies several times faster."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> tuple[Any, ...]:
        outputs = _forward(call, inputs)
        _Transformed.setup_context(ctx, (call, *inputs), outputs)
        return outputs

    backward = staticmethod(_Transformed.backward)


def _apply(call: _Call, inputs: Sequence[Any]) -> tuple[Any, ...]:
    # Under vmap, a tensor does not show that it needs a gradient.
    is_transformed = not call.from_dispatcher and _is_transformed()
    if not is_transformed and not _needs_autograd(inputs):
        return _forward(call, inputs)
    function: Any = _Transformed if is_transformed else KernbindOp
    return tuple(function.apply(call, *inputs))


def _plain(value: Any) -> Any:
    """For JSON: a struct, or a number that is not Python's own."""
    if type(value) in _SYMBOLS:
        return float(value) if isinstance(value, torch.SymFloat) else int(value)
    return vars(value)


class _Operator(OpBase):
    """The dispatcher's operator for an op. It is also its autograd kernel: so the
    extension answers a call that needs no gradient, and only the rest reach `__call__`."""

    def register(self, op: Op, name: str) -> None:
        self._follow(op)
        self.op = op
        parameters = [f"Tensor {item.identifier}" for item in op._inputs]
        has_default = False
        for item in op._scalars:
            has_default |= bool(item.flags & OPTIONAL)
            kind = "str" if item.flags & COMPOUND else "Scalar"
            parameter = (
                f"{kind}? {item.identifier}=None" if has_default else f"{kind} {item.identifier}"
            )
            parameters.append(parameter)
        results = ", ".join("Tensor" for _ in op._outputs)
        _library.define(
            f"{name}({', '.join(parameters)}) -> ({results})", tags=torch.Tag.pt2_compliant_tag
        )
        has_json = any(item.flags & COMPOUND for item in op._scalars)
        _library.impl(name, self.__call__ if has_json else self, "Autograd")
        _library.impl(name, self.kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(f"kernbind::{name}", self.fake, lib=_library)
        torch.library.register_vmap(f"kernbind::{name}", self.batched, lib=_library)
        self.overload = getattr(torch.ops.kernbind, name).default

    def encode(self, scalars: Sequence[Any]) -> list[Any]:
        """A schema has no structs, so each is JSON."""
        return [
            json.dumps(value, default=_plain)
            if item.flags & COMPOUND and value is not None
            else value
            for item, value in zip(self.op._scalars, scalars, strict=True)
        ]

    def split(self, args: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
        """The dispatcher leaves out arguments that have their defaults."""
        count = len(self.op._inputs)
        scalars = [json.loads(x) if isinstance(x, str) else x for x in args[count:]]
        return args[:count], scalars + [None] * (len(self.op._scalars) - len(scalars))

    def result(self, tensors: Sequence[Any]) -> Any:
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    def __call__(self, *args: Any) -> Any:
        inputs, scalars = self.split(args)
        return self.result(_apply(_Call(self.op, scalars, from_dispatcher=True), inputs))

    def kernel(self, *args: Any) -> Any:
        inputs, scalars = self.split(args)
        return self.op._run(support(), *inputs, *scalars)

    def fake(self, *args: Any) -> Any:
        inputs, scalars = self.split(args)
        outputs = _infer(self.op, inputs, scalars).outputs[: len(self.op._outputs)]
        inputs = inputs or [torch.empty(0, device="cpu")]
        return self.result(
            [
                inputs[x.beside or 0].new_empty(x.shape, dtype=getattr(torch, x.dtype))
                for x in outputs
            ]
        )

    def batched(self, info: Any, axes: Sequence[int | None], *args: Any) -> tuple[Any, Any]:
        """One call for each item: a contract does not say that a kernel's elements are apart."""
        inputs, scalars = self.split(args)
        pairs, call = list(zip(inputs, axes, strict=False)), _Call(self.op, scalars)
        items = [
            _forward(call, [x if axis is None else x.select(axis, i) for x, axis in pairs])
            for i in range(info.batch_size)
        ]
        results = [torch.stack(each) for each in zip(*items, strict=True)]
        if not items:
            one = (x if axis is None else x.sum(axis, dtype=x.dtype) for x, axis in pairs)
            outputs = self.op._unwrap(self.fake(*one, *args[len(inputs) :]))
            results = [x.new_empty((0, *x.shape)) for x in outputs]
        return self.result(results), self.result([0] * len(results))


def _twins(name: str) -> list[Op]:
    """The live ops that an operator's name could stand for, oldest first."""
    ops = dict.fromkeys(ref() for ref in LIVE.valuerefs())  # A copy: other threads make ops too.
    return [op for op in ops if op and re.fullmatch(rf"{op._name}(_\d+)?", name)]


def _register(op: Op, name: str) -> _Operator:
    _attach()
    operator = _operators[name] = _Operator()
    operator.register(op, name)
    return operator


def registered(op: Op) -> _Operator:
    """Ops of one source and contract may differ in their variables and their vjps, so each has its
    own operator. They are numbered in the order in which they were made."""
    with _lock:
        while op not in _by_op:
            oldest = next(twin for twin in _twins(op._name) if twin not in _by_op)
            names = (f"{op._name}_{n}" if n > 1 else op._name for n in itertools.count(1))
            _by_op[oldest] = _register(oldest, next(x for x in names if x not in _operators))
        return _by_op[op]


def _resolve(name: str) -> None:
    """The process that exported a program may have made its op more often than this one."""
    _builtins.make_if_named(name)
    twins = _twins(name)
    for op in twins:
        registered(op)
    alike = {(op._library if op._library.has_state else None, op._backward) for op in twins}
    if name not in _operators and len(alike) == 1:
        _register(twins[0], name)


class _Namespace(type(torch.ops.kernbind)):  # type: ignore[misc]
    """Registers an op when its name is first looked up, as loading an exported program does."""

    __module__ = type(torch.ops.kernbind).__module__  # PyTorch names its operators by this.

    def __getattr__(self, name: str) -> Any:
        with _lock:
            if name not in _operators:
                _resolve(name)
        return super().__getattr__(name)


torch.ops.kernbind.__class__ = _Namespace


@functools.cache
def _attach() -> None:
    ALLOCATORS[torch.Tensor] = ALLOCATORS[torch.nn.Parameter] = support()
    attach_torch(support())
    TENSOR_TYPES.update((torch.Tensor, torch.nn.Parameter))


def call_with_numbers(op: Op, inputs: Sequence[Any], scalars: Sequence[Any]) -> Sequence[Any]:
    """`call`, where there is nothing to convert."""
    return _apply(_Call(op, scalars), inputs)


def call(op: Op, inputs: list[Any], scalars: list[Any], outs: Sequence[Any]) -> Sequence[Any]:
    def number(path: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor) and value.requires_grad and torch.is_grad_enabled():
            raise op._no_scalar_gradient(path)
        return value.item() if getattr(value, "shape", None) == () else value

    _attach()
    beside = next(x for x in (*inputs, *outs) if isinstance(x, torch.Tensor))
    inputs = [like(x, beside) if isinstance(x, (np.ndarray, np.generic)) else x for x in inputs]
    scalars = map_scalars(op, scalars, number)
    suits_schema = all(isinstance(x, torch.Tensor) for x in (*inputs, *outs)) and all(
        item.flags & COMPOUND or value is None or isinstance(value, (numbers.Number, *_SYMBOLS))
        for item, value in zip(op._scalars, scalars, strict=True)
    )
    if not suits_schema:  # The library words the error.
        _infer(op, inputs, scalars, outs)
    if not outs:
        return call_with_numbers(op, inputs, scalars)
    if torch.is_grad_enabled() and any(x.requires_grad for x in (*inputs, *outs)):
        raise ArgumentValueError(NO_GRADIENT_WITH_OUT.format(op.__name__))
    return _forward(_Call(op, scalars), inputs, outs)
