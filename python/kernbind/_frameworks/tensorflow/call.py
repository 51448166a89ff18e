"""Calls an op in TensorFlow, as a node that src/adapters/tensorflow.cpp runs."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from kernbind import _core
from kernbind._base.errors import UnsupportedError
from kernbind._base.locks import fork_safe_lock
from kernbind._frameworks.publication import PROCESS, publication_of
from kernbind._frameworks.tensorflow import graphs, registered
from kernbind._frameworks.tensorflow.build import built
from kernbind._loading.pickling import saved
from kernbind._op.arguments import leaves_of, map_scalars
from kernbind._op.inference import Traced, infer, with_defaults
from kernbind._op.op import Op
from kernbind._op.tensorflow_op import TensorFlowOp
from kernbind._runtime.convert import dtype_name

_LOST_VJP = (
    "{}() lost its vjp when TensorFlow copied its node; in place of tf.vectorized_map use tf.map_fn"
)
_lock = fork_safe_lock()


def _no_gradient(node: Any, *grads: Any) -> None:
    """Raises for an op with no vjp. One with a vjp uses tf.custom_gradient, which can be saved."""
    raise UnsupportedError(node.get_attr("no_gradient").decode())


@functools.cache
def _load() -> tuple[Any, ctypes.CDLL]:
    with built(tf) as path:
        wrappers = tf.load_op_library(path)
        adapter = ctypes.CDLL(path)
    adapter.kb_tensorflow_start(PROCESS.encode(), _core.load_options())
    graphs.patch_serialization(adapter)
    for name in graphs.OP_TYPES:
        tf.RegisterGradient(name)(_no_gradient)
    for name in graphs.CALL_TYPES:
        tf.RegisterGradient(name)(registered.gradient)
    return wrappers, adapter


def _adapter() -> tuple[Any, ctypes.CDLL]:
    with _lock:  # Load only once: TensorFlow aborts if an op is registered twice.
        return _load()


def allow_saved_code() -> None:
    _adapter()[1].kb_tensorflow_allow_saved_code()


def call_registered(
    op: TensorFlowOp, groups: list[list[Any]], attrs: list[Any], name: str | None
) -> Any:
    return registered.call(_adapter(), op, groups, attrs, name)


def _traced(value: Any) -> Any:
    if not tf.is_tensor(value):
        return value
    return Traced(None if value.shape.rank is None else value.shape.as_list(), dtype_name(value))


def _is_array(value: object) -> bool:
    return tf.is_tensor(value) or isinstance(value, (np.ndarray, np.generic))


def _number(path: str, value: Any) -> Any:
    """Returns a scalar as a Python number if it is a NumPy scalar or an integer tensor with a
    static value. An integer may decide a shape or be invalid, so `infer` should see it."""
    if tf.is_tensor(value):
        value = tf.convert_to_tensor(value)
        known = tf.get_static_value(value) if value.dtype.is_integer else None
        value = value if known is None else known
    return value.item() if isinstance(value, (np.ndarray, np.generic)) and not value.ndim else value


def _as_tensor(op: Op, path: str, value: Any) -> Any:
    if not tf.is_tensor(value):
        array = np.asarray(value)  # The dtype is `object` for an integer wider than 64 bits.
        return tf.constant(array.astype(float) if array.dtype == object else array)
    # A float scalar raises if it is differentiated, unless it comes from tf.stop_gradient. Users
    # need that way out, since TensorFlow differentiates a tf.function by all its float arguments.
    is_stopped = tf.is_symbolic_tensor(value) and value.op.type == "StopGradient"
    if is_stopped or not (value.dtype.is_floating or value.dtype.is_complex):
        return value
    return tf.raw_ops.PreventGradient(input=value, message=str(op._no_scalar_gradient(path)))


def _in_this_graph(tensor: Any) -> Any:
    """Brings a tensor from another graph into the current one. A vjp uses tensors of the forward
    graph, which the graph of a second derivative could not otherwise reach."""
    is_foreign = tf.is_symbolic_tensor(tensor) and tensor.graph != tf.compat.v1.get_default_graph()
    return tf.identity(tensor) if is_foreign else tensor


def call(op: Op, inputs: list[Any], scalars: list[Any], outs: Sequence[Any]) -> Sequence[Any]:
    inputs = [tf.convert_to_tensor(x) if _is_array(x) else x for x in inputs]
    scalars = map_scalars(op, scalars, _number)
    leaves = leaves_of(op, scalars)
    named = {path: _traced(value) for path, value in leaves.items()}
    inference = infer(op, [_traced(x) for x in inputs], named, None)
    outputs = inference.outputs[: len(op._outputs)]
    operands = [_as_tensor(op, path, value) for path, value in leaves.items()]
    is_graph = not tf.executing_eagerly()
    publication = publication_of(op)
    if is_graph:
        graphs.keep_op(publication)

    def forward(*tensors: Any) -> Sequence[Any]:
        wrappers = _adapter()[0]
        node = wrappers.kernbind_stateful if publication.has_state else wrappers.kernbind
        node_outputs: Sequence[Any] = node(
            tensors[: len(inputs)],
            tensors[len(inputs) :],
            Toutputs=[tf.as_dtype(x.dtype) for x in outputs],
            shapes=[tf.TensorShape(x.shape if is_graph else None) for x in outputs],
            paths=list(leaves),
            op=publication.name,
            process=PROCESS,
            on_cpu=op._native.device == "cpu",
            module=saved(op._native) if is_graph and not publication.has_state else b"",
            definition=op._saved if is_graph else b"",
            no_gradient=str(op._no_backward())
            if op._backward is None
            else _LOST_VJP.format(op.__name__),
        )
        return node_outputs

    results: list[Any] = []  # The outputs of tf.custom_gradient, which higher derivatives need.

    def differentiable(*tensors: Any) -> tuple[Any, Any]:
        def backward(*grads: Any) -> list[Any]:
            dense = [
                tf.zeros_like(result) if grad is None else tf.convert_to_tensor(grad)
                for grad, result in zip(grads, results, strict=True)
            ]
            arrays, rest = tensors[: len(inputs)], tensors[len(inputs) :]
            traced = {
                path: x for path, x in zip(leaves, rest, strict=True) if tf.is_tensor(leaves[path])
            }
            given = with_defaults(map_scalars(op, scalars, traced.get), inference)
            # Give scalars zeros. With None, TensorFlow would skip the PreventGradient that raises.
            return [
                *op._gradients(dense, results, arrays, given),
                *(
                    tf.zeros_like(x) if path in traced else None
                    for path, x in zip(leaves, rest, strict=True)
                ),
            ]

        return forward(*tensors), backward

    if op._backward is None:
        return forward(*inputs, *operands)
    results += tf.custom_gradient(differentiable)(*map(_in_this_graph, (*inputs, *operands)))
    if is_graph:
        graphs.keep_gradient(results[0])
    return tuple(results)
