"""Adds ops to networks of TensorRT 10 and later, directly or through ONNX.

An engine or an ONNX file with such a layer contains the module's compiled code. A process that has
loaded kernbind's plugin will run that code, so load only files that you trust."""

import functools
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernbind import _core
from kernbind._base.errors import ArgumentTypeError, ArgumentValueError, UnsupportedError
from kernbind._base.locks import fork_safe_lock
from kernbind._frameworks import tensorrt_layer
from kernbind._loading.load import Archs
from kernbind._runtime.convert import dtype_name

__all__ = ["add_layer", "for_onnx", "onnx_node", "plugin_library"]

_NAME, _VERSION, _NAMESPACE = "Kernbind", "1", ""
_DOMAIN = "kernbind"
_PLUGIN_ATTRIBUTES = {"plugin_version": _VERSION, "plugin_namespace": _NAMESPACE}
_lock = fork_safe_lock()
_ops_by_network: weakref.WeakKeyDictionary[Any, list[Any]] = weakref.WeakKeyDictionary()


def plugin_library() -> str:
    """Returns the path of kernbind's plugin, for `trtexec --dynamicPlugins` or a plugin registry's
    `load_library`. The plugin is a single file, and needs neither Python nor a compiler."""
    path = os.path.join(os.path.dirname(_core.__file__), "lib", "libkernbind_tensorrt.so")
    if not os.path.exists(path):
        raise UnsupportedError(
            "kernbind was built with no C++ compiler, so it lacks its TensorRT plugin; install "
            "g++, then reinstall kernbind"
        )
    return path


def _creator(trt: Any) -> Any:
    registry = trt.get_plugin_registry()
    with _lock:
        if registry.get_creator(_NAME, _VERSION, _NAMESPACE) is None:
            registry.load_library(plugin_library())
    creator = registry.get_creator(_NAME, _VERSION, _NAMESPACE)
    if creator is None:
        raise UnsupportedError(f"TensorRT did not load {plugin_library()}; its log says why")
    return creator


def _plugin(trt: Any, layer: tensorrt_layer.Layer) -> Any:
    fields = [
        trt.PluginField(name, np.frombuffer(text.encode(), np.int8), trt.PluginFieldType.CHAR)
        for name, text in layer.fields.items()
    ]
    collection = trt.PluginFieldCollection(fields)
    plugin = _creator(trt).create_plugin(layer.name, collection, trt.TensorRTPhase.BUILD)
    if plugin is None:
        raise UnsupportedError(f"{layer.name}(): the plugin refused it; TensorRT's log says why")
    return plugin


def _make_layer(
    describe: Callable[[Any], Any], op: Any, args: Any, named: dict[str, Any], archs: Archs | None
) -> tensorrt_layer.Layer:
    args = args if isinstance(args, (list, tuple)) else [args]
    named = {name: describe(value) for name, value in named.items()}
    return tensorrt_layer.make(op, [describe(value) for value in args], named, archs)


def _from_tensorrt(trt: Any, value: Any) -> Any:
    if not isinstance(value, trt.ITensor):
        return value
    if value.shape.__len__() < 0:  # The rank is unknown, for which len() would raise.
        raise ArgumentValueError(f"tensor '{value.name}' has no shape; TensorRT's log says why")
    dtype = value.dtype.name
    return tensorrt_layer.described(
        value, tuple(value.shape), tensorrt_layer.DTYPES.get(dtype, dtype.lower())
    )


def add_layer(
    network: Any, op: Any, inputs: Sequence[Any], *, archs: Archs | None = None, **scalars: Any
) -> Any:
    """Adds a layer to `network` that calls an op or a function of `kb.ops`. Returns the layer.

    `inputs` are the network's tensors, then any scalars. Scalars may also be passed by keyword.
    `archs` lists the GPUs to compile for, as in ["80", "90"]; the default is the module's GPU.
    """
    trt = sys.modules.get(type(network).__module__)
    if type(network) is not getattr(trt, "INetworkDefinition", None):
        raise ArgumentTypeError(
            f"add_layer() needs TensorRT's INetworkDefinition first, got {type(network).__name__}"
        )
    if not hasattr(network, "add_plugin_v3"):
        raise UnsupportedError(
            "this TensorRT's networks have no add_plugin_v3; install TensorRT 10 or later, or in "
            "TensorRT for RTX parse a model with an onnx_node()"
        )
    layer = _make_layer(functools.partial(_from_tensorrt, trt), op, inputs, scalars, archs)
    ops = _ops_by_network.setdefault(network, [])
    tensorrt_layer.refuse_shared_state(layer.op, ops)
    added = network.add_plugin_v3(layer.inputs, [], _plugin(trt, layer))
    if added is None:
        raise ArgumentValueError(f"{layer.name}(): TensorRT refused the layer; its log says why")
    ops.append(layer.op)
    added.name = f"{layer.name}_{network.num_layers - 1}"
    return added


def _from_onnx(value: Any) -> Any:
    import onnx

    if isinstance(value, onnx.TensorProto):
        value = onnx.helper.make_tensor_value_info(value.name, value.data_type, value.dims)
    if not isinstance(value, onnx.ValueInfoProto):
        return value
    tensor = value.type.tensor_type
    if not tensor.elem_type or not tensor.HasField("shape"):
        raise ArgumentValueError(f"'{value.name}' needs an element type and a number of axes")
    shape = [n.dim_value if n.HasField("dim_value") else None for n in tensor.shape.dim]
    dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return tensorrt_layer.described(value.name, shape, dtype.name)


def onnx_node(
    op: Any,
    inputs: Sequence[Any],
    outputs: Sequence[str],
    *,
    archs: Archs | None = None,
    **scalars: Any,
) -> Any:
    """Like `add_layer`, but returns an `onnx.NodeProto`.

    Each input tensor is a `ValueInfoProto`, or an initializer's `TensorProto`. `outputs` are the
    names for the results. The model must import version 1 of the domain "kernbind".
    """
    import onnx

    layer = _make_layer(_from_onnx, op, inputs, scalars, archs)
    outputs = [outputs] if isinstance(outputs, str) else outputs
    if len(outputs) != len(layer.outputs):
        raise ArgumentTypeError(
            f"{layer.name}(): needs a name for each of ({', '.join(layer.outputs)}), "
            f"got {len(outputs)}"
        )
    node = onnx.helper.make_node(_NAME, layer.inputs, outputs, f"{layer.name}_{outputs[0]}")
    node.domain = _DOMAIN
    attributes = layer.fields | _PLUGIN_ATTRIBUTES
    node.attribute.extend(onnx.helper.make_attribute(*pair) for pair in attributes.items())
    return node


def _as_node(operator: Any, archs: Archs | None, *args: Any) -> Any:
    import torch

    def describe(x: Any) -> Any:
        is_tensor = isinstance(x, torch.Tensor)
        return tensorrt_layer.described(x, x.shape, dtype_name(x)) if is_tensor else x

    inputs, scalars = operator.split(args)
    layer = _make_layer(describe, operator.op, [*inputs, *scalars], {}, archs)
    results = operator.op._unwrap(operator.fake(*args))
    nodes = torch.onnx.ops.symbolic_multi_out(
        f"{_DOMAIN}::{_NAME}",
        layer.inputs,
        layer.fields | _PLUGIN_ATTRIBUTES,
        dtypes=[x.dtype for x in results],
        shapes=[x.shape for x in results],
        version=1,
    )
    return operator.result(nodes)


def for_onnx(program: Any, *, archs: Archs | None = None) -> Any:
    """Returns a `torch.export` program with its ops replaced by nodes for `torch.onnx.export`."""
    import torch.onnx

    if not hasattr(torch.onnx, "ops"):
        raise UnsupportedError(
            f"for_onnx() needs torch.onnx.ops, which PyTorch {torch.__version__} lacks; use "
            "onnx_node(), or upgrade to PyTorch 2.8 or later"
        )
    from kernbind._frameworks.torch.dispatch import OPERATORS

    operators = {x.overload: x for x in OPERATORS.values()}
    graphs = [x.graph for x in program.graph_module.modules() if hasattr(x, "graph")]
    nodes = {
        x: operators[x.target] for graph in graphs for x in graph.nodes if x.target in operators
    }
    ops = [operator.op for operator in nodes.values()]
    for index, op in enumerate(ops):
        tensorrt_layer.refuse_shared_state(op, ops[:index])

    def converter(operator: Any) -> Callable[..., Any]:
        return lambda *args: _as_node(operator, archs, *args)

    # run_decompositions skips operators with side effects, so temporarily point their nodes
    # straight at the converter.
    ordered = {node: operator for node, operator in nodes.items() if operator.is_ordered}
    try:
        for node, operator in ordered.items():
            node.target = converter(operator)
        return program.run_decompositions({x.overload: converter(x) for x in nodes.values()})
    finally:
        for node, operator in ordered.items():
            node.target = operator.overload
