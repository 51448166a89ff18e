"""Keeps an op alive for as long as a PyTorch graph calls it, and keeps stateful calls in order.

A graph holds only the operator's name, so each tracer needs its own way to refer to the op.
"""

import contextlib
import functools
import inspect
import sys
import threading
import weakref
from collections.abc import Iterator
from typing import Any

import torch

from kernbind._base.errors import UnsupportedError
from kernbind._base.torch_tensors import proxy_mode
from kernbind._op.op import Op

_KEY = "_kernbind_ops"  # The attribute or key under which one of PyTorch's objects holds its ops.
KEPT_FOREVER: set[Op] = set()  # The ops of graphs whose lifetime PyTorch does not expose.


class _Running(threading.local):
    vjp_of: Op | None = None  # The op whose vjp is running. It keeps alive the ops that it calls.


running = _Running()


def is_exporting() -> bool:
    """Returns whether torch.export is tracing. Before PyTorch 2.7 this uses `is_compiling`, which
    outside Dynamo is true only during an export."""
    return bool(getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)())


def _not_for_the_disk_cache() -> None:
    """A no-op that keeps a graph out of PyTorch's disk cache, which skips unknown functions. The
    cache knows an operator only by name, so would reuse an old vjp or autocast rule."""


class _GuardedOp:
    """A guard on `serial` makes torch.compile recompile if the op is freed or gets a new vjp."""

    def __init__(self, op: Op) -> None:
        self.op = weakref.ref(op)

    @property
    def serial(self) -> str | None:
        op = self.op()
        return op._serial if op else None


def _last_node(graph: Any) -> Any:
    return next(iter(reversed(graph.nodes)))


def _replace_torch_ops(graph: Any) -> None:
    """Replaces each `op.torch_op`, which would keep its op alive, with PyTorch's own OpOverload."""
    for node in graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "kernbind":
            node.target = node.target.overloadpacket.default
            node.meta.get("source_fn_stack", [])[-1:] = [(node.name, node.target)]
    by_target = graph._find_nodes_lookup_table
    by_target.table.clear()
    for node in graph.nodes:
        by_target.insert(node)


class _Backend:
    """Wraps torch.compile's back end, for one graph that calls ops.

    PyTorch keeps compiled code until it is reset, so that code must not keep its ops alive. Guards
    ensure that the ops are alive at each call, and then the results' autograd nodes hold them.
    """

    def __init__(self, backend: Any) -> None:
        self.backend, self.__name__ = backend, getattr(backend, "__name__", "")
        self.guarded: list[_GuardedOp] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)

    def __call__(self, module: Any, *args: Any, **named: Any) -> Any:
        for part in module.modules():
            if isinstance(part, torch.fx.GraphModule):
                _replace_torch_ops(part.graph)
        with module.graph.inserting_before(_last_node(module.graph)):
            module.graph.call_function(_not_for_the_disk_cache)
        module.recompile()
        compiled, guarded = self.backend(module, *args, **named), self.guarded

        @functools.wraps(compiled, updated=("__dict__",) if inspect.isfunction(compiled) else ())
        def run(*inputs: Any) -> Any:
            results = compiled(*inputs)
            for result in results if torch.is_grad_enabled() else ():
                if node := getattr(result, "grad_fn", None):
                    node.metadata.setdefault(_KEY, set()).update(x.op() for x in guarded)
            return results

        # An older PyTorch would follow this attribute to `compiled`, and never call `run`.
        vars(run).pop("_torchdynamo_orig_callable", None)
        return run


def _add_guard(output: Any, op: Op) -> None:
    """Adds a guard on `op` to `output`, the graph that Dynamo is building."""
    from torch._dynamo import guards, source

    if not isinstance(output.compiler_fn, _Backend):
        output.compiler_fn = _Backend(output.compiler_fn)
    if all(x.op() is not op for x in output.compiler_fn.guarded):
        output.compiler_fn.guarded.append(guarded := _GuardedOp(op))
        serial = source.AttrSource(
            source.GlobalSource(output.install_global_by_id(_KEY, guarded)), "serial"
        )
        guards.install_guard(serial.make_guard(guards.GuardBuilder.EQUALS_MATCH))


def keep_while_faked(op: Op, sample: Any) -> None:
    """Keeps `op` alive for the graph being traced, after a call on fake tensors like `sample`."""
    dynamo = sys.modules.get("torch._dynamo.symbolic_convert")
    translator = getattr(getattr(dynamo, "tls", None), "current_tx", None)
    if translator is None or translator.output.export or is_exporting():
        if mode := getattr(sample, "fake_mode", None):  # The graph's nodes keep the mode alive.
            vars(mode).setdefault(_KEY, set()).add(op)
    elif running.vjp_of:
        vars(running.vjp_of).setdefault(_KEY, set()).add(op)
    elif not translator.output.should_exit:
        _add_guard(translator.output, op)


def keep_in_trace(op: Op) -> None:
    """Keeps `op` alive for any graph being traced, after a call of its operator on real tensors."""
    mode = proxy_mode(torch)
    if mode and mode.tracing_mode == "real" and not torch._guards.detect_fake_mode():
        _last_node(mode.tracer.graph).meta[_KEY] = op
    elif torch.jit.is_tracing():
        KEPT_FOREVER.add(op)


def keep_in_order(overload: Any) -> None:
    """Gives the operator a side effect, so that its calls are never merged, dropped or moved."""
    from torch._higher_order_ops import effects

    effects._register_effectful_op(overload, effects._EffectType.ORDERED)
    torch.fx.node.has_side_effect(overload)  # For eliminate_dead_code in an older PyTorch.


@contextlib.contextmanager
def in_order(op: Op) -> Iterator[None]:
    """Wraps a call of a stateful op, to exclude it from activation checkpointing, which would
    repeat the call in the backward pass."""
    mode = running.vjp_of and torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FUNCTIONAL)
    if mode and not hasattr(mode, "_tokens_forward_output"):
        raise UnsupportedError(
            f"{op.__name__}() has state, and PyTorch {torch.__version__} cannot compile a vjp that "
            "calls such an op; upgrade to PyTorch 2.5 or later"
        )
    tags = torch.fx.traceback.get_current_meta()
    removed = {key: tags.pop(key) for key in ("recompute", "ac_graph_id") if key in tags}
    try:
        yield
    finally:
        tags.update(removed)
