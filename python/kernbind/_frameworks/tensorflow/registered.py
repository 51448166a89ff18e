"""Calls an op that a source registers with REGISTER_OP, as a node of the type KernbindCall."""

from __future__ import annotations

import ctypes
import itertools
import re
import weakref
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.framework import attr_value_pb2
from tensorflow.python.eager import context
from tensorflow.python.framework import ops

from kernbind._base.errors import ArgumentTypeError, ArgumentValueError, DeviceError, Error
from kernbind._core import NativeModule
from kernbind._frameworks.publication import PROCESS
from kernbind._frameworks.tensorflow import graphs
from kernbind._loading.pickling import saved
from kernbind._op.op_def import Attr, OpDef
from kernbind._op.tensorflow_op import Inferred, Outline, TensorFlowOp

_FIELDS = {"i": "i", "f": "f", "b": "b", "s": "s", "t": "type", "h": "shape"}  # Of an AttrValue.
_LARGEST_CONSTANT = 1024  # A shape function sees the value of an input with this many items.
_serials = itertools.count()
_stored: set[ModulePublication] = set()


class ModulePublication:
    """Lets the adapter find a module by name, while an op or any graph refers to this."""

    def __init__(self, adapter: ctypes.CDLL, native: NativeModule) -> None:
        self.native, self.name = native, f"module_{next(_serials)}"
        adapter.kb_tensorflow_publish(self.name.encode(), ctypes.c_void_p(native.address))
        weakref.finalize(
            self, adapter.kb_tensorflow_publish, self.name.encode(), None
        ).atexit = False

    def store(self) -> None:
        _stored.add(self)

    def changes_state(self) -> bool:
        return self.native.has_state


def _encode(attr: Attr, value: Any, out: Any) -> None:
    items = [
        tf.as_dtype(x).as_datatype_enum
        if attr.kind == "t"
        else _tensor_shape(x).as_proto()
        if attr.kind == "h"
        else x.encode()
        if attr.kind == "s"
        else x
        for x in (value if attr.is_list else [value])
    ]
    field = _FIELDS[attr.kind]
    out.CopyFrom(type(out)(**{"list": {field: items}} if attr.is_list else {field: items[0]}))


def _decode(value: Any) -> Any:
    """Returns an AttrValue's content, as `Operation.get_attr` does."""
    field = value.WhichOneof("value")
    if field != "list":
        return tf.as_dtype(value.type) if field == "type" else getattr(value, field)
    if value.list.type:
        return [tf.as_dtype(x) for x in value.list.type]
    return [x for name in _FIELDS.values() for x in getattr(value.list, name)]


def _attributes(definition: OpDef, groups: list[list[Any]], given: list[Any]) -> bytes:
    """Returns a NameAttrList that has the op's name and all of its attributes."""
    values = {x.name: x.default[0] for x in definition.attrs.values() if x.default}
    values |= {attr.name: value for attr, value in zip(definition.given, given, strict=True)}
    for arg, group in zip(definition.inputs, groups, strict=True):
        dtypes = [x.dtype.name for x in group]
        if arg.count_attr:
            values[arg.count_attr] = len(group)
        if arg.type_attr and definition.attrs[arg.type_attr].is_list:
            values[arg.type_attr] = dtypes
        elif arg.type_attr and group:
            values[arg.type_attr] = dtypes[0]
    all_values = attr_value_pb2.NameAttrList(name=definition.type)
    for name, value in values.items():
        _encode(definition.attrs[name], value, all_values.attr[name])
    return bytes(all_values.SerializeToString(deterministic=True))


class _AsRegistered:
    """Shows a node to a gradient function as the op that the source registered."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._attributes = attr_value_pb2.NameAttrList.FromString(node.get_attr("attributes"))
        self.type = self._attributes.name

    def get_attr(self, name: str) -> Any:
        if name not in self._attributes.attr:
            raise ValueError(f"the op {self.type} has no attribute named {name!r}")
        return _decode(self._attributes.attr[name])

    def __getattr__(self, name: str) -> Any:
        return getattr(self._node, name)


def gradient(node: Any, *grads: Any) -> Any:
    """Calls the function that was given to tf.RegisterGradient for the node's op."""
    name = tf.compat.as_str(node.get_attr("gradient"))
    if name not in ops._gradient_registry.list():
        raise LookupError(f"No gradient defined for the op {name}; use tf.RegisterGradient")
    function = ops._gradient_registry.lookup(name)
    return function(_AsRegistered(node), *grads) if function else [None] * len(node.inputs)


def _tensor_shape(lengths: list[int] | None) -> Any:
    return tf.TensorShape(None if lengths is None else [None if n < 0 else n for n in lengths])


def _packed(value: Any) -> Any:
    """Makes a tensor of a variable, or of a list that has tensors in it."""
    items = tf.nest.flatten(value) if isinstance(value, (list, tuple)) else [value]
    is_plain = all(isinstance(x, (int, float, complex, np.ndarray, np.generic)) for x in items)
    return value if is_plain else tf.convert_to_tensor(value)


def _outline(tensor: Any, is_graph: bool) -> Outline:
    dtype = tensor.dtype.base_dtype.name
    if not is_graph or tensor.shape.rank is None:
        return Outline(dtype)
    count = tensor.shape.num_elements()
    is_small = count is not None and count <= _LARGEST_CONSTANT
    value = tf.get_static_value(tensor) if is_small else None
    is_plain = value is not None and np.asarray(value).dtype.kind in "biuf"
    lengths = [-1 if n is None else n for n in tensor.shape.as_list()]
    return Outline(dtype, lengths, np.asarray(value, order="C") if is_plain else None)


def _infer(op: TensorFlowOp, groups: list[list[Any]], attrs: list[Any], is_graph: bool) -> Inferred:
    """As in TensorFlow, only a graph uses the shape function, and the errors' classes differ."""
    try:
        return op._infer([[_outline(x, is_graph) for x in xs] for xs in groups], attrs, is_graph)
    except Error as error:
        code = re.search(r"\b(NOT_FOUND|INVALID_ARGUMENT): ", str(error))
        if not code or (is_graph and isinstance(error, (ArgumentTypeError, ArgumentValueError))):
            raise
        if is_graph and code[1] == "INVALID_ARGUMENT" and isinstance(error, DeviceError):
            raise ArgumentValueError(str(error)) from None
        kind = tf.errors.NotFoundError if code[1] == "NOT_FOUND" else tf.errors.InvalidArgumentError
        raise kind(None, None, str(error)) from None


def call(
    loaded: tuple[Any, ctypes.CDLL],
    op: TensorFlowOp,
    groups: list[list[Any]],
    attrs: list[Any],
    name: str | None,
) -> Any:
    wrappers, adapter = loaded
    definition, native = op._def, op._native
    groups = [[_packed(x) for x in group] for group in groups]
    definition.convert(groups, casts_numpy=True)
    groups = [[tf.convert_to_tensor(x) for x in group] for group in groups]
    is_graph = not tf.executing_eagerly()
    inferred = _infer(op, groups, attrs, is_graph)
    publication = op._publication = op._publication or ModulePublication(adapter, native)
    overrides = tf.compat.v1.get_default_graph()._gradient_override_map if is_graph else {}
    if is_graph:
        graphs.keep_op(publication)
    device = tf.no_op().device if is_graph else context.context().device_name
    is_for_cpu = (
        not inferred.has_gpu_kernel or tf.DeviceSpec.from_string(device).device_type == "CPU"
    )
    has_state = definition.is_stateful or native.has_state
    node = wrappers.kernbind_call_stateful if has_state else wrappers.kernbind_call
    pairs = zip(definition.inputs, groups, strict=True)
    outputs = node(
        [x for group in groups for x in group],
        Toutputs=[tf.as_dtype(dtype) for dtype, _ in inferred.outputs],
        shapes=[_tensor_shape(shape) for _, shape in inferred.outputs],
        counts=[len(group) if definition.is_list(arg) else -1 for arg, group in pairs],
        function=definition.name,
        prefers_cpu=is_for_cpu,
        parameters=[attr.name for attr in definition.given],
        attributes=_attributes(definition, groups, attrs),
        gradient=overrides.get(definition.type, definition.type),
        op=publication.name,
        process=PROCESS,
        is_eager=not is_graph,
        on_cpu=is_for_cpu or native.device == "cpu" or not any(groups),
        module=saved(native) if is_graph and not has_state else b"",
        name=name or definition.type.rpartition(">")[2],
    )
    # With no outputs, a graph gives the node itself, so that it can be run.
    return definition.result(inferred.grouped(outputs)) if definition.outputs else outputs or None
