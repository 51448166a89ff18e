"""Records ops under torch.fx.symbolic_trace, whose proxies have neither shapes nor dtypes. The
graph holds the call's arguments as given, and the op becomes an attribute of the traced module."""

import itertools
from collections.abc import Sequence
from typing import Any

import torch.fx

from kernbind import ops
from kernbind._base import versions
from kernbind._base.c_types import Struct
from kernbind._base.tracing import is_proxy
from kernbind._op.arguments import leaves_of
from kernbind._op.op import Op

versions.require("torch")


def run(op: Op, args: Sequence[Any], outs: Sequence[Any]) -> tuple[Any, ...]:
    return op._unwrap(op(*args, out=tuple(outs)) if outs else op(*args))


@torch.fx.node.has_side_effect  # type: ignore[untyped-decorator]
def run_in_order(op: Op, args: Sequence[Any], outs: Sequence[Any]) -> tuple[Any, ...]:
    return run(op, args, outs)


@torch.fx.node.has_side_effect  # type: ignore[untyped-decorator]
def run_builtin(name: str, *args: Any) -> Any:
    return getattr(ops, name)(*args[:-1], out=args[-1])


# Saved graphs name these functions: see _stored_names.py.
run.__module__ = run_in_order.__module__ = run_builtin.__module__ = "kernbind._op_fx"


def trace_builtin(name: str, *args: Any) -> Any:
    tracer = next(x.tracer for x in args if is_proxy(x))
    return tracer.create_proxy("call_function", run_builtin, (name, *args), {})


def _recordable(value: Any) -> Any:
    if isinstance(value, (Struct, dict)):
        members = value if isinstance(value, dict) else vars(value)
        return {name: _recordable(item) for name, item in members.items()}
    if isinstance(value, (tuple, list)):
        return tuple(map(_recordable, value))
    return int(value) if isinstance(value, int) and not isinstance(value, bool) else value


def call(op: Op, inputs: list[Any], scalars: list[Any], outs: Sequence[Any]) -> Sequence[Any]:
    values = *inputs, *outs, *leaves_of(op, scalars).values()
    tracer = next(x.tracer for x in values if is_proxy(x))
    names = (f"_kernbind_op{n}" for n in itertools.count())
    name = next(x for x in names if vars(tracer.root).setdefault(x, op) is op)
    results = tracer.create_proxy(
        "call_function",
        run_in_order if outs or op._is_stateful() else run,
        (tracer.create_proxy("get_attr", name, (), {}), _recordable([*inputs, *scalars]), outs),
        {},
    )
    return [results[i] for i in range(len(op._outputs))]
