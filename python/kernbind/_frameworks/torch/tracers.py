"""What PyTorch's tracers need to be told of an op. Their graphs call it by its operator's name, so
each graph is given a reference to the op, which is freed with the last of them."""

from __future__ import annotations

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

_KEY = "_kernbind_ops"
_kept_for_good: set[Op] = set()


class _Running(threading.local):
    vjp_of: Op | None = None  # That op keeps the ops which a compiled backward pass calls.


running = _Running()


def is_exporting() -> bool:
    """PyTorch has `is_exporting` from 2.7. Before, only an export sets `is_compiling` outside
    torch.compile's front end."""
    return bool(getattr(torch.compiler, "is_exporting", torch.compiler.is_compiling)())


def keep_for_good(op: Op) -> None:
    """For a graph that gives no sign when it goes."""
    _kept_for_good.add(op)


def _not_for_the_disk_cache() -> None:
    """PyTorch's cache knows an operator by its name alone, and would keep an old vjp or autocast
    rule. It skips graphs that call an unknown function, such as this one, before it traces them."""


class _Watched:
    """For a guard of compiled code, which then fails once the op is freed or has a new vjp."""

    def __init__(self, op: Op) -> None:
        self.op = weakref.ref(op)

    @property
    def serial(self) -> str | None:
        op = self.op()
        return op._serial if op else None


def _last_node(graph: Any) -> Any:
    return next(iter(reversed(graph.nodes)))


def _disown(graph: Any) -> None:
    """Puts PyTorch's own object in the place of each `op.torch_op`, which keeps its op."""
    for node in graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload) and node.target.namespace == "kernbind":
            node.target = node.target.overloadpacket.default
            node.meta.get("source_fn_stack", [])[-1:] = [(node.name, node.target)]
    by_target = graph._find_nodes_lookup_table
    by_target.table.clear()
    for node in graph.nodes:
        by_target.insert(node)


class _Backend:
    """Stands in front of torch.compile's back end, for one graph that has ops.

    PyTorch keeps compiled code until it is reset, so that code must not keep its ops. Its guards
    see to it that they are alive at a call, and from then on the results' autograd nodes keep them.
    """

    def __init__(self, backend: Any) -> None:
        self.backend, self.__name__ = backend, getattr(backend, "__name__", "")
        self.watched: list[_Watched] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self.backend, name)

    def __call__(self, module: Any, *args: Any, **named: Any) -> Any:
        for part in module.modules():
            if isinstance(part, torch.fx.GraphModule):
                _disown(part.graph)
        with module.graph.inserting_before(_last_node(module.graph)):
            module.graph.call_function(_not_for_the_disk_cache)
        module.recompile()
        compiled, watched = self.backend(module, *args, **named), self.watched

        @functools.wraps(compiled, updated=("__dict__",) if inspect.isfunction(compiled) else ())
        def run(*inputs: Any) -> Any:
            results = compiled(*inputs)
            for result in results if torch.is_grad_enabled() else ():
                if node := getattr(result, "grad_fn", None):
                    node.metadata.setdefault(_KEY, set()).update(x.op() for x in watched)
            return results

        # An older PyTorch would follow this attribute to `compiled`, and never call `run`.
        vars(run).pop("_torchdynamo_orig_callable", None)
        return run


def _watch(output: Any, op: Op) -> None:
    """`output` is the graph that torch.compile's front end is making."""
    from torch._dynamo import guards, source

    if not isinstance(output.compiler_fn, _Backend):
        output.compiler_fn = _Backend(output.compiler_fn)
    if all(x.op() is not op for x in output.compiler_fn.watched):
        output.compiler_fn.watched.append(watched := _Watched(op))
        serial = source.AttrSource(
            source.GlobalSource(output.install_global_by_id(_KEY, watched)), "serial"
        )
        guards.install_guard(serial.make_guard(guards.GuardBuilder.EQUALS_MATCH))


def keep_while_faked(op: Op, sample: Any) -> None:
    """Follows each call on fake tensors, of which `sample` is one."""
    front_end = sys.modules.get("torch._dynamo.symbolic_convert")
    reader = getattr(getattr(front_end, "tls", None), "current_tx", None)
    if reader is None or reader.output.export or is_exporting():
        if mode := getattr(sample, "fake_mode", None):  # The graph's nodes lead to it.
            vars(mode).setdefault(_KEY, set()).add(op)
    elif running.vjp_of:
        vars(running.vjp_of).setdefault(_KEY, set()).add(op)
    elif not reader.output.should_exit:
        _watch(reader.output, op)


def keep_in_trace(op: Op) -> None:
    """Follows a call of the operator, which a tracer of real tensors may have recorded."""
    mode = proxy_mode(torch)
    if mode and mode.tracing_mode == "real" and not torch._guards.detect_fake_mode():
        _last_node(mode.tracer.graph).meta[_KEY] = op
    elif torch.jit.is_tracing():
        keep_for_good(op)


def keep_in_order(overload: Any) -> None:
    """Gives the operator a side effect, so that its calls are never merged, dropped or moved."""
    from torch._higher_order_ops import effects

    effects._register_effectful_op(overload, effects._EffectType.ORDERED)
    torch.fx.node.has_side_effect(overload)  # An older eliminate_dead_code knows only this mark.


@contextlib.contextmanager
def in_order(op: Op) -> Iterator[None]:
    """Around a call of an ordered operator. Takes the call out of any checkpoint, whose calls the
    backward pass repeats."""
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
