"""The code that Dynamo, torch.compile's front end, traces in place of an op's call.

Dynamo records one call of `run`, and does not look inside. The later stages of torch.compile do
look inside, and find the op's operator and vjp. This is imported only under torch.compile.
"""

import enum
from typing import Any

import torch

from kernbind import ops
from kernbind._base import versions
from kernbind._base.c_types import Overlapping, Struct
from kernbind._op import tensorflow_op
from kernbind._op.op import LIVE, Op

versions.require("torch")


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run(serial: str, args: tuple[Any, ...], out: Any, named: dict[str, Any]) -> tuple[Any, ...]:
    op = LIVE[serial]
    return op._unwrap(op._dispatch(args, out, named))


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run_tensorflow_op(serial: str, args: tuple[Any, ...], named: dict[str, Any]) -> Any:
    return tensorflow_op.LIVE[serial](*args, **named)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run_untraced(name: str, *args: Any) -> Any:
    return getattr(ops, name)(*args[:-1], out=args[-1])


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def run_builtin(name: str, *args: Any) -> Any:
    """Calls a function of kb.ops, which may first have to make its op. After a graph break, Dynamo
    traces this function too. `_run_untraced` stops it from following the call back here."""
    return _run_untraced(name, *args)


@torch.compiler.allow_in_graph  # type: ignore[untyped-decorator]
def _if_batched(tensor: Any) -> Any:
    """Returns the tensor if vmap maps over it, else None. An older Dynamo cannot return a bool."""
    return tensor if torch._C._functorch.is_batchedtensor(tensor) else None


def _recordable(value: Any, is_scalar: bool = False) -> Any:
    if isinstance(value, Overlapping):
        return _recordable(value._kb_given)
    if isinstance(value, Struct):
        return {name: _recordable(getattr(value, name), True) for name in type(value)._kb_members}
    if isinstance(value, dict):
        return {name: _recordable(item, True) for name, item in value.items()}
    if isinstance(value, (tuple, list)):
        return tuple(_recordable(item, is_scalar) for item in value)
    if is_scalar and isinstance(value, torch.Tensor) and not value.ndim:
        # Call item() here, where Dynamo traces it. Leave a scalar that needs a gradient for `run`
        # to refuse.
        needs_grad = value.requires_grad and torch.is_grad_enabled()
        return value if needs_grad or _if_batched(value) is not None else value.item()
    return value.value if isinstance(value, enum.Enum) else value


def trace(op: Op, args: tuple[Any, ...], out: Any, named: dict[str, Any]) -> Any:
    count = len(op._inputs)
    scalars = op._names[count:]
    args = _recordable(args[:count]) + _recordable(args[count:], True)
    named = {name: _recordable(value, name in scalars) for name, value in named.items()}
    return op._wrap(run(op._serial, args, _recordable(out), named))
