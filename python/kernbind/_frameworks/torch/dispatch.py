"""Connects ops to PyTorch's autograd, and registers each as an operator that tracers can record."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import logging
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._functorch.autograd_function import unwrap_batched
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch._subclasses import FakeTensor

from kernbind._base.errors import ArgumentValueError
from kernbind._base.locks import fork_safe_lock
from kernbind._base.readers import ALLOCATORS
from kernbind._base.torch_tensors import support
from kernbind._core import OpBase, attach_torch
from kernbind._frameworks.torch import autocast, operator_names, tracers
from kernbind._op.arguments import leaves_of, map_scalars
from kernbind._op.inference import GPU, HOST, Inference, Symbols, Traced, infer, with_defaults
from kernbind._op.op import TENSOR_TYPES, Op
from kernbind._op.signature import COMPOUND, OPTIONAL
from kernbind._runtime.convert import dtype_name
from kernbind._runtime.streams import is_capturing

SYMBOLS = {torch.SymInt: "int64", torch.SymFloat: "float64", torch.SymBool: "bool"}
_BATCHED = torch._C.DispatchKeySet(torch._C.DispatchKey.FuncTorchBatched)
_fragment = torch.library.Library("kernbind", "FRAGMENT")
OPERATORS: dict[str, _Operator] = {}
_by_op: weakref.WeakKeyDictionary[Op, _Operator] = weakref.WeakKeyDictionary()
_lock = fork_safe_lock()


def _traced(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        place = (GPU, value.device.index) if value.is_cuda else (HOST, 0)
        return Traced(value.shape, dtype_name(value), *place)
    return Traced((), SYMBOLS[type(value)]) if type(value) in SYMBOLS else value


def infer_outputs(
    op: Op, inputs: Sequence[Any], scalars: Sequence[Any], outs: Sequence[Any] = ()
) -> Inference:
    leaves = leaves_of(op, scalars)
    symbols = Symbols(torch.sym_min, torch.sym_max, leaves, can_specialize=True)
    named = {name: _traced(value) for name, value in leaves.items()}
    return infer(op, [_traced(x) for x in inputs], named, symbols, [_traced(x) for x in outs])


def _needs_autograd(tensors: Sequence[Any]) -> bool:
    has_tangents: bool = torch.autograd.forward_ad._current_level >= 0
    return has_tangents or (torch.is_grad_enabled() and any(x.requires_grad for x in tensors))


def _is_transformed() -> bool:
    """Returns whether a torch.func transform is active and allows autograd functions, which
    `functionalize` does not."""
    levels = torch._C._functorch.get_interpreter_stack()
    return bool(levels) and all(level.key().name != "Functionalize" for level in levels)


@dataclasses.dataclass
class Call:
    """Everything about a call except its tensors. Not a tuple, which PyTorch would flatten."""

    op: Op
    scalars: Sequence[Any]
    operator: _Operator | None = None  # Set if the call came from the dispatcher.
    autocast: Callable[[], Any] | None = None  # Makes the autocast context for the vjp.
    batched: Sequence[str] = ()  # The paths of the scalars that vmap maps over.

    def arguments(self, tensors: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
        """Returns (inputs, scalars), given the inputs followed by the tensors for `batched`."""
        count = len(self.op._inputs)
        if not self.batched:
            return tensors[:count], self.scalars
        given = dict(zip(self.batched, tensors[count:], strict=False))
        return tensors[:count], map_scalars(self.op, self.scalars, given.get)


def run_forward(call: Call, inputs: Sequence[Any], outs: Sequence[Any] = ()) -> tuple[Any, ...]:
    op, scalars = call.op, call.scalars
    named = {"out": tuple(outs)} if outs else {}
    result = op._run_plain(*inputs, *scalars, **named)
    if result is not NotImplemented:
        return op._unwrap(result)
    if is_capturing():  # Bypass PyTorch's dispatcher, whose calls a kb.Graph would refuse.
        return op._unwrap(op._run(support(), *inputs, *scalars, **named))
    if outs:
        infer_outputs(op, inputs, scalars, outs)
    guard = torch._C._AutoDispatchBelowAutograd if call.operator else contextlib.nullcontext
    with guard():
        results = (call.operator or operator_for_trace(op)).dispatch(inputs, scalars)
    return tuple(out.copy_(x) for out, x in zip(outs, results, strict=True)) if outs else results


def _backward(call: Call, saved: Sequence[Any], grads: Sequence[Any]) -> tuple[Any, ...]:
    op, (inputs, scalars) = call.op, call.arguments(saved)
    outputs = saved[len(inputs) + len(call.batched) :] or [None] * len(grads)
    if any(value is None for value in scalars):
        scalars = with_defaults(
            scalars, infer_outputs(op, cast_inputs(op, inputs, scalars), scalars)
        )
    dense = [x if x.layout is torch.strided else x.to_dense() for x in grads]
    return (None, *op._gradients(dense, outputs, inputs, scalars), *[None] * len(call.batched))


class Transformed(torch.autograd.Function):  # type: ignore[misc]
    """An op's autograd function, in the `setup_context` style that torch.func requires."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, *inputs: Any) -> tuple[Any, ...]:
        return run_forward(call, inputs)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call = inputs[0]
        if type(output[0]) is FakeTensor:  # PyTorch can leak this node, so hold the op weakly.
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
    """Like `Transformed`, but several times faster to apply. Not usable under torch.func."""

    @staticmethod
    def forward(ctx: Any, call: Call, *inputs: Any) -> tuple[Any, ...]:
        outputs = run_forward(call, inputs)
        Transformed.setup_context(ctx, (call, *inputs), outputs)
        return outputs

    backward = staticmethod(Transformed.backward)


def each_item(
    call: Call,
    count: int,
    axes: Sequence[int | None],
    tensors: Sequence[Any],
    run: Callable[[Sequence[Any], Sequence[Any]], Sequence[Any]],
) -> tuple[Any, ...]:
    """Implements vmap by calling `run(inputs, scalars)` for each item of the batch. One call would
    be wrong, since a contract does not say that a kernel's elements are independent."""
    pairs = list(zip(tensors, axes, strict=False))
    if not count:
        sample = [x if axis is None else x.sum(axis, dtype=x.dtype) for x, axis in pairs]
        outputs = _empty_outputs(call.op, *call.arguments(sample))
        return tuple(x.new_empty((0, *x.shape)) for x in outputs)
    items = [
        run(*call.arguments([x if axis is None else x.select(axis, i) for x, axis in pairs]))
        for i in range(count)
    ]
    return tuple(torch.stack(each) for each in zip(*items, strict=True))


def _empty_outputs(op: Op, inputs: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
    """Returns uninitialised tensors with the shapes, dtypes and devices of the op's outputs."""
    outputs = infer_outputs(op, inputs, scalars).outputs[: len(op._outputs)]
    inputs = inputs or [torch.empty(0, device="cpu")]
    return [
        inputs[x.device_of or 0].new_empty(x.shape, dtype=getattr(torch, x.dtype)) for x in outputs
    ]


def cast_inputs(op: Op, inputs: Sequence[Any], scalars: Sequence[Any]) -> Sequence[Any]:
    if not autocast.is_on():
        return inputs
    return autocast.cast(op, inputs, lambda tried: infer_outputs(op, tried, scalars))


def has_autocast_rule(op: Op, inputs: Sequence[Any]) -> bool:
    return op in _by_op and autocast.has_rule(_by_op[op].overload, inputs)


def _apply_with_autocast(call: Call, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """Applies the user's autocast rule if there is one, and otherwise kernbind's default casts. The
    default is not registered with the dispatcher, so that the user can register a rule."""
    if not call.operator and has_autocast_rule(call.op, inputs):
        if not _is_transformed():
            return _by_op[call.op].dispatch(inputs, call.scalars)
        # torch.func cannot use the operator's autograd kernel, so `Transformed` differentiates the
        # call, and the user's rule runs inside its forward.
        call.autocast = autocast.scope_for_vjp(inputs, is_uncast=True)
        return tuple(Transformed.apply(call, *inputs))
    inputs = cast_inputs(call.op, inputs, call.scalars)
    call.autocast = autocast.scope_for_vjp(inputs)
    with autocast.switched_off():
        return apply(call, inputs)


def apply(call: Call, inputs: Sequence[Any]) -> tuple[Any, ...]:
    if autocast.is_on():
        return _apply_with_autocast(call, inputs)
    # Under vmap, `requires_grad` is not reliable, so transforms always use the autograd function.
    is_transformed = not call.operator and _is_transformed()
    if not is_transformed and not _needs_autograd(inputs):
        return run_forward(call, inputs)
    # Call only the operator, or TorchScript would record both it and the autograd function.
    if torch._C._is_tracing() and not call.operator:
        return operator_for_trace(call.op).dispatch(inputs, call.scalars)
    function: Any = Transformed if is_transformed else KernbindOp
    return tuple(function.apply(call, *inputs))


def _to_json(value: Any) -> Any:
    """Converts a struct, a complex number or a symbolic number to a value that JSON can hold."""
    if type(value) in SYMBOLS:
        return float(value) if isinstance(value, torch.SymFloat) else int(value)
    return {"": [value.real, value.imag]} if isinstance(value, complex) else vars(value)


def _from_json(members: dict[str, Any]) -> Any:
    return complex(*members[""]) if "" in members else members


class _Operator(OpBase):
    """An op's operator in the dispatcher. The object is also the operator's autograd kernel: the
    extension runs calls that need no gradient, and passes the others to `__call__`.

    PyTorch's caches keep an operator forever, so it refers to its op weakly. If the op has been
    freed, the caller must be an exported program, so `_resolve` looks for a matching op.
    """

    def __init__(self, op: Op, name: str) -> None:
        self.name, self.is_ordered, self.reference = name, False, weakref.ref(op)
        # Set this first: `define` looks the name up, and an unknown name would call `_resolve`.
        OPERATORS[name] = self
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
        # Without this tag, tracers would constant-fold calls that read the module's variables.
        tags = [torch.Tag.nondeterministic_seeded] if op._native.has_state else []
        _fragment.define(
            f"{name}({', '.join(parameters)}) -> ({results})",
            "CONSERVATIVE" if op._is_stateful() else "",  # TorchScript then keeps every call.
            tags=(torch.Tag.pt2_compliant_tag, *tags),
        )
        self.overload = getattr(torch.ops.kernbind, name).default
        self.bind(op)
        has_json = any(item.flags & COMPOUND for item in op._scalars)
        _fragment.impl(name, self.__call__ if has_json else self, "Autograd")
        _fragment.impl(name, self.kernel, "CompositeExplicitAutograd")
        torch.library.register_fake(f"kernbind::{name}", self.fake, lib=_fragment)
        _fragment.impl(name, self.batched, "FuncTorchBatched")

    def bind(self, op: Op) -> None:
        self._follow(op)
        self.reference = weakref.ref(op)
        self.note_state(op)

    def note_state(self, op: Op) -> None:
        """Orders the operator's calls once `op` is stateful, which a new instance can cause."""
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
        """Calls the operator through the dispatcher, which has no structs, so they go as JSON."""
        op = self.op
        encoded = [
            json.dumps(value, default=_to_json)
            if item.flags & COMPOUND and value is not None
            else value
            for item, value in zip(op._scalars, scalars, strict=True)
        ]
        with tracers.in_order(op) if self.is_ordered else contextlib.nullcontext():
            results = op._unwrap(self.overload(*inputs, *encoded))
        tracers.keep_in_trace(op)
        return results

    def split(self, args: Sequence[Any]) -> tuple[Sequence[Any], list[Any]]:
        """Returns (inputs, scalars), with None for each default that the dispatcher left out."""
        count = len(self.op._inputs)
        scalars = [
            json.loads(x, object_hook=_from_json) if isinstance(x, str) else x for x in args[count:]
        ]
        return args[:count], scalars + [None] * (len(self.op._scalars) - len(scalars))

    def result(self, tensors: Sequence[Any]) -> Any:
        return tensors[0] if len(tensors) == 1 else tuple(tensors)

    def __call__(self, *args: Any) -> Any:
        inputs, scalars = self.split(args)
        return self.result(apply(Call(self.op, scalars, self), inputs))

    def kernel(self, *args: Any) -> Any:
        """Runs the op. Also autocasts, since inference mode skips `__call__` and its casts."""
        op, (inputs, scalars) = self.op, self.split(args)
        return op._run(support(), *cast_inputs(op, inputs, scalars), *scalars)

    def fake(self, *args: Any) -> Any:
        op, (inputs, scalars) = self.op, self.split(args)
        outputs = _empty_outputs(op, cast_inputs(op, inputs, scalars), scalars)
        self.note_state(op)
        tracers.keep_while_faked(op, outputs[0])
        return self.result(outputs)

    def batched(self, *args: Any) -> Any:
        """Runs the op under vmap. `torch.library.register_vmap` would need PyTorch 2.5."""
        vmap = retrieve_current_functorch_interpreter()
        args, axes = unwrap_batched(args, vmap.level())
        with torch._C._ExcludeDispatchKeyGuard(_BATCHED):
            if all(axis is None for axis in axes):  # Only an outer vmap maps over the arguments.
                return self.overload(*args)
            inputs, scalars = self.split(args)
            call = Call(self.op, scalars)
            stacks = each_item(
                call, vmap.batch_size(), axes, inputs, lambda x, _: run_forward(call, x)
            )
        return self.result([torch._C._functorch._add_batch_dim(x, 0, vmap.level()) for x in stacks])


def _bind(op: Op, name: str) -> _Operator:
    attach()
    if name in OPERATORS:
        OPERATORS[name].bind(op)
    else:
        _Operator(op, name)
    return OPERATORS[name]


def _operator_for(op: Op, for_export: bool) -> _Operator:
    with _lock:
        while (name := str(operator_names.name_of(op, for_export))) in OPERATORS:
            if OPERATORS[name].reference() is op:
                return OPERATORS[name]
            operator_names.renumber(op)  # A loaded program has bound this name to another op.
        return _bind(op, name)


def registered(op: Op) -> _Operator:
    with _lock:
        if op not in _by_op:
            _by_op[op], op._has_operator = _operator_for(op, for_export=False), True
        return _by_op[op]


def operator_for_trace(op: Op) -> _Operator:
    """Returns the operator to trace. For an export, its name has the current vjp and variables."""
    return _operator_for(op, for_export=True) if tracers.is_exporting() else registered(op)


def _resolve(name: str) -> Op | None:
    """Finds the op for a stored program's operator name, and binds the operator to it. The op is
    kept forever, since PyTorch does not say when the program is freed."""
    read = operator_names.Name.read
    with _lock:
        others = ((read(key), x.reference()) for key, x in list(OPERATORS.items()))
        if op := operator_names.find(read(name), others):
            tracers.KEPT_FOREVER.add(op)
            _bind(op, name)
        return op


class _Namespace(type(torch.ops.kernbind)):  # type: ignore[misc]
    """Registers an op when its name is first looked up, as loading an exported program does."""

    __module__ = type(torch.ops.kernbind).__module__  # PyTorch builds operators' names from this.

    def __getattr__(self, name: str) -> Any:
        try:
            with _lock:
                if name not in OPERATORS:
                    _resolve(name)
        except ArgumentValueError as error:
            if torch.__version__.startswith("2.8."):  # Its torch.export.load hides this error.
                logging.getLogger("torch.export").error("%s", error)
            raise
        return super().__getattr__(name)


torch.ops.kernbind.__class__ = _Namespace


@functools.cache
def attach() -> None:
    ALLOCATORS[torch.Tensor] = ALLOCATORS[torch.nn.Parameter] = support()
    attach_torch(support())
    TENSOR_TYPES.update((torch.Tensor, torch.nn.Parameter))
