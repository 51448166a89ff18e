"""Ops in PyTorch: autograd, and an operator in the dispatcher for everything that traces."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import logging
import numbers
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch._functorch.autograd_function import unwrap_batched
from torch._functorch.pyfunctorch import (
    retrieve_current_functorch_interpreter,
    temporarily_pop_interpreter_stack,
)
from torch._subclasses import FakeTensor

from kernbind._base.errors import ArgumentValueError
from kernbind._base.locks import lasting_lock
from kernbind._base.readers import ALLOCATORS
from kernbind._base.torch_tensors import support
from kernbind._core import OpBase, attach_torch
from kernbind._frameworks.torch import autocast, operator_names, tracers
from kernbind._op.arguments import (
    COMPOUND,
    NO_GRADIENT_WITH_OUT,
    OPTIONAL,
    dtype_name,
    is_autocast,
    leaves_of,
    map_scalars,
)
from kernbind._op.array_api import like
from kernbind._op.inference import GPU, HOST, Inference, Symbols, Traced, infer, with_defaults
from kernbind._op.op import TENSOR_TYPES, Op
from kernbind._runtime.streams import is_capturing

_SYMBOLS = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}
_BATCHED = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)
_library = torch.library.Library("kernbind", "FRAGMENT")
_operators: dict[str, _Operator] = {}
_by_op: weakref.WeakKeyDictionary[Op, _Operator] = weakref.WeakKeyDictionary()
_overloads: weakref.WeakValueDictionary[int, _Overload] = weakref.WeakValueDictionary()  # By id.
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
    operator: _Operator | None = None  # If the call came from the dispatcher.
    autocast: Callable[[], Any] | None = None  # Makes the scope in which the vjp runs.
    batched: Sequence[str] = ()  # The scalars that vmap maps over, whose tensors follow the inputs.

    def arguments(self, tensors: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """The inputs and the scalars."""
        count = len(self.op._inputs)
        if not self.batched:
            return tensors[:count], self.scalars
        given = dict(zip(self.batched, tensors[count:], strict=False))
        return tensors[:count], map_scalars(self.op, self.scalars, given.get)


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
    guard = torch._C._AutoDispatchBelowAutograd if call.operator else contextlib.nullcontext
    with guard():
        results = (call.operator or _to_trace(op)).dispatch(inputs, scalars)
    return tuple(out.copy_(x) for out, x in zip(outs, results, strict=True)) if outs else results


def _backward(call: _Call, saved: Sequence[Any], grads: Sequence[Any]) -> tuple[Any, ...]:
    op, (inputs, scalars) = call.op, call.arguments(saved)
    outputs = saved[len(inputs) + len(call.batched) :] or [None] * len(grads)
    if any(value is None for value in scalars):
        scalars = with_defaults(scalars, _infer(op, _cast(op, inputs, scalars), scalars))
    dense = [x if x.layout is torch.strided else x.to_dense() for x in grads]
    return (None, *op._gradients(dense, outputs, inputs, scalars), *[None] * len(call.batched))


class _Transformed(torch.autograd.Function):  # type: ignore[misc]
    """In the form that torch.func needs."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: _Call, *inputs: Any) -> tuple[Any, ...]:
        return _forward(call, inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]
        if type(output[0]) is FakeTensor:  # PyTorch keeps some of these nodes for good.
            ctx.call = dataclasses.replace(ctx.call, op=weakref.proxy(ctx.call.op))
        ctx.save_for_backward(*inputs[1:], *(output if ctx.call.op._reads_output else ()))

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
        call, running = ctx.call, tracers.running
        outer, running.vjp_of = running.vjp_of, call.op
        try:
            if not (call.autocast or autocast.is_on()):
                return _backward(call, ctx.saved_tensors, grads)
            with (call.autocast or autocast.switched_off)():
                return _backward(call, ctx.saved_tensors, grads)
        finally:
            running.vjp_of = outer


class KernbindOp(torch.autograd.Function):  # type: ignore[misc]
    """The same in the older form, which PyTorch applies several times faster."""

    @staticmethod
    def forward(ctx: Any, call: _Call, *inputs: Any) -> tuple[Any, ...]:
        outputs = _forward(call, inputs)
        _Transformed.setup_context(ctx, (call, *inputs), outputs)
        return outputs

    backward = staticmethod(_Transformed.backward)


def _each_item(
    call: _Call,
    count: int,
    axes: Sequence[int | None],
    tensors: Sequence[Any],
    run: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]],
) -> tuple[Any, ...]:
    """vmap makes one call for each item: a contract does not say that a kernel's elements are
    independent. `run` takes an item's inputs and scalars."""
    pairs = list(zip(tensors, axes, strict=False))
    if not count:
        one = [x if axis is None else x.sum(axis, dtype=x.dtype) for x, axis in pairs]
        return tuple(x.new_empty((0, *x.shape)) for x in _empty(call.op, *call.arguments(one)))
    items = [
        run(*call.arguments([x if axis is None else x.select(axis, i) for x, axis in pairs]))
        for i in range(count)
    ]
    return tuple(torch.stack(each) for each in zip(*items, strict=True))


class _OverScalars(_Transformed):
    """Under a vmap over a scalar, which the dispatcher's operator takes only as a number."""

    generate_vmap_rule = False

    @staticmethod
    def vmap(info: Any, axes: Sequence[int | None], mapped: _Call, *tensors: Any) -> Any:
        def run(inputs: Sequence[Any], scalars: Sequence[Any]) -> Sequence[Any]:
            return call(mapped.op, list(inputs), list(scalars), ())

        return _each_item(mapped, info.batch_size, axes[1:], tensors, run), 0


def _layers(value: Any) -> list[Any]:
    """A tensor as each transform of torch.func sees it; nothing for any other value."""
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
    with contextlib.ExitStack() as lowered:  # An inner transform would hide the tangent.
        for transform in functorch.get_interpreter_stack() or ():
            if transform.level() > functorch.maybe_get_level(tensor):
                lowered.enter_context(temporarily_pop_interpreter_stack())
        return forward_ad.unpack_dual(tensor).tangent is not None


def _empty(op: Op, inputs: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
    """Tensors like the outputs."""
    outputs = _infer(op, inputs, scalars).outputs[: len(op._outputs)]
    inputs = inputs or [torch.empty(0, device="cpu")]
    return [
        inputs[x.beside or 0].new_empty(x.shape, dtype=getattr(torch, x.dtype)) for x in outputs
    ]


def _cast(op: Op, inputs: Sequence[Any], scalars: Sequence[Any]) -> Sequence[Any]:
    if not autocast.is_on():
        return inputs
    return autocast.cast(op, inputs, lambda tried: _infer(op, tried, scalars))


def _has_rule(op: Op, inputs: Sequence[Any]) -> bool:
    return op in _by_op and autocast.has_rule(_by_op[op].overload, inputs)


def _apply_with_autocast(call: _Call, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """The default is no rule in the dispatcher, which leaves that place to the user's."""
    if not call.operator and _has_rule(call.op, inputs):
        if not _is_transformed():
            return _by_op[call.op].dispatch(inputs, call.scalars)
        # torch.func cannot use the operator's autograd kernel, so the rule runs below autograd.
        call.autocast = autocast.scope_for_vjp(inputs, is_uncast=True)
        return tuple(_Transformed.apply(call, *inputs))
    inputs = _cast(call.op, inputs, call.scalars)
    call.autocast = autocast.scope_for_vjp(inputs)
    with autocast.switched_off():
        return _apply(call, inputs)


def _write_with_autocast(call: _Call, inputs: Sequence[Any], outs: Sequence[Any]) -> Sequence[Any]:
    """A floating out= keeps its dtype, and the result is converted to it."""
    op, scalars = call.op, call.scalars
    cast = _cast(op, inputs, scalars)
    wanted = [getattr(torch, x.dtype) for x in _infer(op, cast, scalars).outputs]
    fitting = [
        out.new_empty(out.shape, dtype=dtype)
        if out.dtype != dtype and dtype.is_floating_point and is_autocast(out)
        else out
        for out, dtype in zip(outs, wanted, strict=False)
    ]
    if _has_rule(op, inputs):
        _infer(op, cast, scalars, fitting)
        results = _apply(call, inputs)
    else:
        with autocast.switched_off():
            results = _forward(call, cast, fitting)
    return [out if out is x else out.copy_(x) for out, x in zip(outs, results, strict=True)]


def _apply(call: _Call, inputs: Sequence[Any]) -> tuple[Any, ...]:
    if autocast.is_on():
        return _apply_with_autocast(call, inputs)
    # Under vmap, a tensor does not show that it needs a gradient.
    is_transformed = not call.operator and _is_transformed()
    if not is_transformed and not _needs_autograd(inputs):
        return _forward(call, inputs)
    # TorchScript would record both the autograd function and the operator inside it.
    if torch._C._is_tracing() and not call.operator:
        return _to_trace(call.op).dispatch(inputs, call.scalars)
    function: Any = _Transformed if is_transformed else KernbindOp
    return tuple(function.apply(call, *inputs))


def _plain(value: Any) -> Any:
    """For JSON: a struct, or a number that is not Python's own."""
    if type(value) in _SYMBOLS:
        return float(value) if isinstance(value, torch.SymFloat) else int(value)
    return {"": [value.real, value.imag]} if isinstance(value, complex) else vars(value)


def _from_plain(members: dict[str, Any]) -> Any:
    return complex(*members[""]) if "" in members else members


class _Operator(OpBase):
    """The dispatcher's operator for an op. It is also its autograd kernel: so the
    extension answers a call that needs no gradient, and only the rest reach `__call__`.

    PyTorch's caches keep an operator for good, so it holds its op weakly. A call after the op is
    gone comes from a stored program, and finds another op as loading that program would.
    """

    def __init__(self, op: Op, name: str) -> None:
        self.name, self.is_ordered, self.reference = name, False, weakref.ref(op)
        _operators[name] = self  # Defining the operator looks its name up.
        parameters = [f"Tensor {item.schema_name}" for item in op._inputs]
        has_default = False
        for item in op._scalars:
            has_default |= bool(item.flags & OPTIONAL)
            kind = "str" if item.flags & COMPOUND else "Scalar"
            parameter = (
                f"{kind}? {item.schema_name}=None" if has_default else f"{kind} {item.schema_name}"
            )
            parameters.append(parameter)
        results = ", ".join("Tensor" for _ in op._outputs)
        # Tracers run other operators on constants, and keep the result.
        tags = [torch.Tag.nondeterministic_seeded] if op._library.has_state else []
        _library.define(
            f"{name}({', '.join(parameters)}) -> ({results})",
            "CONSERVATIVE" if op._is_stateful() else "",  # TorchScript then keeps every call.
            tags=(torch.Tag.pt2_compliant_tag, *tags),
        )
        self.overload = getattr(torch.ops.kernbind, name).default
        self.bind(op)
        has_json = any(item.flags & COMPOUND for item in op._scalars)
        _library.impl(name, self.__call__ if has_json else self, "Autograd")
        _library.impl(name, self.kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(f"kernbind::{name}", self.fake, lib=_library)
        _library.impl(name, self.batched, "FuncTorchBatched")

    def bind(self, op: Op) -> None:
        self._follow(op)
        self.reference = weakref.ref(op)
        self.note_state(op)

    def note_state(self, op: Op) -> None:
        """A template's statics show only once its instance is built."""
        if not self.is_ordered and op._is_stateful():
            self.is_ordered = True
            tracers.keep_in_order(self.overload)

    @property
    def op(self) -> Op:
        op = self.reference() or _resolve(self.name)
        if op is None:
            raise ArgumentValueError(f"the op {self.name} has been freed; make it again")
        return op

    def dispatch(self, inputs: Sequence[Any], scalars: Sequence[Any]) -> tuple[Any, ...]:
        """A schema has no structs, so each is JSON."""
        op = self.op
        encoded = [
            json.dumps(value, default=_plain)
            if item.flags & COMPOUND and value is not None
            else value
            for item, value in zip(op._scalars, scalars, strict=True)
        ]
        with tracers.in_order(op) if self.is_ordered else contextlib.nullcontext():
            results = op._unwrap(self.overload(*inputs, *encoded))
        tracers.keep_in_trace(op)
        return results

    def split(self, args: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
        """The dispatcher leaves out arguments that have their defaults."""
        count = len(self.op._inputs)
        scalars = [
            json.loads(x, object_hook=_from_plain) if isinstance(x, str) else x
            for x in args[count:]
        ]
        return args[:count], scalars + [None] * (len(self.op._scalars) - len(scalars))

    def result(self, tensors: Sequence[Any]) -> Any:
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    def __call__(self, *args: Any) -> Any:
        inputs, scalars = self.split(args)
        return self.result(_apply(_Call(self.op, scalars, self), inputs))

    def kernel(self, *args: Any) -> Any:
        """It casts too, as does `fake`, since inference mode skips the autograd kernel."""
        op, (inputs, scalars) = self.op, self.split(args)
        return op._run(support(), *_cast(op, inputs, scalars), *scalars)

    def fake(self, *args: Any) -> Any:
        op, (inputs, scalars) = self.op, self.split(args)
        outputs = _empty(op, _cast(op, inputs, scalars), scalars)
        self.note_state(op)
        tracers.keep_while_faked(op, outputs[0])
        return self.result(outputs)

    def batched(self, *args: Any) -> Any:
        """The kernel under vmap. `torch.library.register_vmap` would need PyTorch 2.5."""
        vmap = retrieve_current_functorch_interpreter()
        args, axes = unwrap_batched(args, vmap.level())
        with torch._C._ExcludeDispatchKeyGuard(_BATCHED):
            if all(axis is None for axis in axes):  # Only an outer vmap maps over these.
                return self.overload(*args)
            inputs, scalars = self.split(args)
            call = _Call(self.op, scalars)
            stacks = _each_item(
                call, vmap.batch_size(), axes, inputs, lambda x, _: _forward(call, x)
            )
        return self.result([torch._C._functorch._add_batch_dim(x, 0, vmap.level()) for x in stacks])


class _Overload(torch._ops.OpOverload):  # type: ignore[misc]
    """`op.torch_op`: equal to PyTorch's own object for the operator, but it keeps the op alive."""

    __slots__ = ("owner",)

    def __init__(self, op: Op) -> None:
        self.__dict__, self.owner = vars(_registered(op).overload), op  # type: ignore[misc]

    def __eq__(self, other: object) -> bool:
        return getattr(other, "__dict__", None) is vars(self)

    __hash__ = torch._ops.OpOverload.__hash__

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        op = self.owner
        if not torch._C._len_torch_dispatch_stack() and not torch._C._is_tracing():
            return self._op(*args, **named)
        has_rule = _has_rule(op, args[: len(op._inputs)])
        result = (_registered(op) if has_rule else _to_trace(op)).overload(*args, **named)
        tracers.keep_in_trace(op)
        return result


def overload_of(op: Op) -> Any:
    """The same object for as long as the caller holds it."""
    return _overloads.get(id(op)) or _overloads.setdefault(id(op), _Overload(op))


def _bind(op: Op, name: str) -> _Operator:
    _attach()
    if name in _operators:
        _operators[name].bind(op)
    else:
        _Operator(op, name)
    return _operators[name]


def _named_for(op: Op, for_export: bool) -> _Operator:
    with _lock:
        while (name := str(operator_names.name_of(op, for_export))) in _operators:
            if _operators[name].reference() is op:
                return _operators[name]
            operator_names.renumber(op)  # A loaded program has given the name to a twin.
        return _bind(op, name)


def _registered(op: Op) -> _Operator:
    with _lock:
        if op not in _by_op:
            _by_op[op], op._has_operator = _named_for(op, for_export=False), True
        return _by_op[op]


def _to_trace(op: Op) -> _Operator:
    """An export gets an operator whose name describes the op as it is now."""
    return _named_for(op, for_export=True) if tracers.is_exporting() else _registered(op)


def _resolve(name: str) -> Op | None:
    """Gives a stored name its op. Nothing tells when the program that holds the name goes."""
    read = operator_names.Name.read
    with _lock:
        others = ((read(key), x.reference()) for key, x in list(_operators.items()))
        if op := operator_names.find(read(name), others):
            tracers.keep_for_good(op)
            _bind(op, name)
        return op


class _Namespace(type(torch.ops.kernbind)):  # type: ignore[misc]
    """Registers an op when its name is first looked up, as loading an exported program does."""

    __module__ = type(torch.ops.kernbind).__module__  # PyTorch names its operators by this.

    def __getattr__(self, name: str) -> Any:
        try:
            with _lock:
                if name not in _operators:
                    _resolve(name)
        except ArgumentValueError as refusal:
            if torch.__version__.startswith("2.8."):  # Its torch.export.load discards the reason.
                logging.getLogger("torch.export").error("%s", refusal)
            raise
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
    batched: dict[str, Any] = {}

    def number(path: str, value: Any) -> Any:
        layers = _layers(value)
        if any(map(_is_differentiated, layers)):
            raise op._no_scalar_gradient(path)
        if any(map(torch._C._functorch.is_batchedtensor, layers)):
            return batched.setdefault(path, value)
        return value.item() if getattr(value, "shape", None) == () else value

    _attach()
    beside = next((x for x in (*inputs, *outs) if isinstance(x, torch.Tensor)), None)
    if beside is None:
        beside = torch.empty(0, device="cpu")
    inputs = [like(x, beside) if isinstance(x, (np.ndarray, np.generic)) else x for x in inputs]
    scalars = map_scalars(op, scalars, number)
    if batched and outs:
        raise ArgumentValueError(f"{op.__name__}(): vmap over a scalar cannot fill out=")
    if batched:
        mapped = _Call(op, scalars, batched=tuple(batched))
        return tuple(_OverScalars.apply(mapped, *_cast(op, inputs, scalars), *batched.values()))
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
    write = _write_with_autocast if autocast.is_on() else _forward
    return write(_Call(op, scalars), inputs, outs)
