"""Keeps a TensorFlow graph's ops alive, and stores their modules in the graph when it is saved."""

import ctypes
import functools
import itertools
import weakref
from typing import Any, Protocol

import tensorflow as tf
from tensorflow.python.framework import ops
from tensorflow.python.saved_model import save_context

from kernbind._base.errors import Error, UnsupportedError
from kernbind._core import NativeModule
from kernbind._frameworks.publication import PROCESS
from kernbind._loading.pickling import saved

OP_TYPES = "Kernbind", "KernbindStateful"
CALL_TYPES = "KernbindCall", "KernbindCallStateful"


class Publication(Protocol):
    """An op or a module that a node refers to by name."""

    name: str
    native: NativeModule

    def store(self) -> None: ...
    def changes_state(self) -> bool: ...


_Take = ctypes.CFUNCTYPE(None, ctypes.c_bool, ctypes.c_void_p, ctypes.c_size_t)
_in_graphs: weakref.WeakSet[Publication] = weakref.WeakSet()


def _keep(graph: Any, value: object) -> None:
    if not hasattr(graph, "_kernbind_kept"):
        graph._kernbind_kept = set()
    graph._kernbind_kept.add(value)


def keep_op(publication: Publication) -> None:
    _keep(tf.compat.v1.get_default_graph(), publication)
    _in_graphs.add(publication)


def keep_gradient(result: Any) -> None:
    """Moves a custom gradient into its graph. TensorFlow's registry would keep both forever."""
    entry = ops._gradient_registry._registry[result.op.get_attr("_gradient_op_type").decode()]
    _keep(result.graph, entry["type"])
    entry["type"] = weakref.proxy(entry["type"])


def _saved_again(adapter: ctypes.CDLL, process: bytes, owner: bytes, module: bytes) -> bytes:
    """Returns a loaded model's module, saved with the current values of its variables."""
    answers = [(False, module)]
    take = _Take(lambda failed, *text: answers.append((failed, ctypes.string_at(*text))))
    size = ctypes.c_size_t(len(module))
    adapter.kb_tensorflow_save_again(process, owner, module, size, take)
    failed, answer = answers[-1]
    if failed:
        raise UnsupportedError(answer.decode(errors="replace"))
    return answer


def _store_modules(adapter: ctypes.CDLL, definition: Any) -> None:
    """Writes each module, with the current values of its variables, into a GraphDef's nodes."""
    saved_now, saved_again = functools.cache(saved), functools.cache(_saved_again)
    by_name = {publication.name.encode(): publication for publication in _in_graphs}
    in_functions = (function.node_def for function in definition.library.function)
    for node in itertools.chain(definition.node, *in_functions):
        if node.op not in OP_TYPES + CALL_TYPES:
            continue
        process, module = node.attr["process"], node.attr["module"]
        publication = by_name.get(node.attr["op"].s) if process.s == PROCESS.encode() else None
        if publication:
            publication.store()
            # Store on_cpu only if the module requires the CPU: another machine may have a GPU.
            needs_cpu = node.op in CALL_TYPES and (
                node.attr["prefers_cpu"].b or not node.attr["Tinputs"].list.type
            )
            node.attr["on_cpu"].b = needs_cpu or publication.native.is_for_cpu
        if not node.op.endswith("Stateful"):
            continue
        owner = node.attr["shared_name"]
        try:
            if publication:
                kind = b"module" if publication.changes_state() else b"constant"
                owner.s = b"%s_%x" % (kind, id(publication.native))
                module.s = saved_now(publication.native)
            else:
                owner.s = owner.s or b"module"
                module.s = saved_again(adapter, process.s, owner.s, module.s)
        except Error:
            if save_context.in_save_context():
                raise
            module.s = b""  # The graph can still be displayed, but other processes cannot run it.


def patch_serialization(adapter: ctypes.CDLL) -> None:
    """Makes every saved graph store its modules, by patching `Graph._as_graph_def`. TensorFlow has
    no hook for this, but every way of saving a graph calls that method."""
    original = tf.Graph._as_graph_def

    @functools.wraps(original)
    def as_graph_def(*args: Any, **named: Any) -> Any:
        definition, version = original(*args, **named)
        _store_modules(adapter, definition)
        return definition, version

    tf.Graph._as_graph_def = as_graph_def
