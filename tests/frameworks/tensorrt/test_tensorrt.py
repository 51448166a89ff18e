"""Layers in TensorRT itself: its registry, ONNX parser, builder and runtime.

TensorRT for RTX, which `make test` installs, builds engines with no GPU. The full TensorRT is used
where it is installed, and needs a GPU."""

import ctypes
import importlib.util
import platform
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import kernbind as kb
from kernbind._frameworks import tensorrt_layer
from support.commands import run
from support.gpu import arch_of, missing_gpu
from support.loading import load_once, source_path
from support.ops import ADD, SLOW, reverse_op
from support.paths import TESTS
from support.projects import make_library

onnx = pytest.importorskip("onnx")

ARCHS = {"archs": ["cpu"]} if missing_gpu() else {}
IS_RTX = bool(missing_gpu()) or not importlib.util.find_spec("tensorrt")
PACKAGE = "tensorrt_rtx_bindings" if IS_RTX else "tensorrt"
STORED = TESTS / "stored/layer_1.onnx"

DEVICE = "cpu" if missing_gpu() else "cuda"
m = pytest.fixture(lambda: load_once("layers.cu", DEVICE), scope="module")
launchers = pytest.fixture(lambda: kb.load(source_path("layer_launchers.cu"), device=DEVICE))

pytestmark = [pytest.mark.skipif(platform.machine() != "x86_64", reason="no wheel of TensorRT")]
pytestmark += [] if missing_gpu() else [pytest.mark.gpu]


@pytest.fixture(scope="module")
def parser_support(require, tmp_path_factory):
    """Builds libtensorrt_rtx.so, which TensorRT for RTX's parser opens but its wheel lacks."""
    if not IS_RTX:
        return ""
    if not (importlib.util.find_spec("nvidia") and importlib.util.find_spec("nvidia.cu13")):
        pytest.skip("TensorRT for RTX is installed only beside CUDA 13's packages")
    (folder,) = require("tensorrt_rtx_libs").__path__
    path = tmp_path_factory.mktemp("rtx") / "libtensorrt_rtx.so"
    flags = "-shared", f"-Wl,-soname,{path.name},--no-as-needed,-rpath,{folder}"
    run("cc", *flags, f"{folder}/{path.name}.1", "-o", path)
    return str(path)


@pytest.fixture(scope="module")
def trt(require, parser_support):
    package = require(PACKAGE)
    ctypes.CDLL(parser_support)
    assert package.get_plugin_registry().load_library(kb.tensorrt.plugin_library())
    return package


@pytest.fixture(scope="module")
def shared_logger(trt):
    """TensorRT keeps the first logger that it is given."""

    class Logger(trt.ILogger):
        def log(self, severity, message):
            if found := re.match(r"Max Scratch Memory: (\d+)", message):
                self.scratch = int(found[1])
            if severity <= trt.ILogger.WARNING:
                self.lines.append(f"{severity.name}: {message}")

    made = Logger()
    made.lines, made.builder = [], trt.Builder(made)
    return made


@pytest.fixture
def logger(shared_logger):
    shared_logger.lines.clear()
    return shared_logger


class Network:
    def __init__(self, trt, logger):
        self.trt, self.logger, self.builder = trt, logger, logger.builder
        flag = getattr(trt.NetworkDefinitionCreationFlag, "STRONGLY_TYPED", None)
        self.network = self.builder.create_network(0 if flag is None else 1 << int(flag))
        self.config = self.builder.create_builder_config()
        if IS_RTX and not missing_gpu():
            self.config.num_compute_capabilities = 1
            self.config.set_compute_capability(trt.ComputeCapability.CURRENT, 0)

    def parse(self, model):
        self.parser = self.trt.OnnxParser(self.network, self.logger)
        assert self.parser.parse(model.SerializeToString()), self.logger.lines
        return self

    def outputs(self):
        tensors = map(self.network.get_output, range(self.network.num_outputs))
        return [(x.dtype.name, *x.shape) for x in tensors]

    def serialize(self, **ranges):
        """Returns the engine, or None. `ranges` maps dynamic inputs to (least, most) shapes."""
        if ranges:
            profile = self.builder.create_optimization_profile()
            for name, (least, most) in ranges.items():
                profile.set_shape(name, least, most, most)
            self.config.add_optimization_profile(profile)
        plan = self.builder.build_serialized_network(self.network, self.config)
        return plan and bytes(plan)

    def build(self, **ranges):
        gpu = "SM{}{}".format(*kb.devices()[0].capability)
        if IS_RTX and gpu not in self.trt.ComputeCapability.__members__:
            pytest.skip(f"TensorRT for RTX runs no engine on {gpu}")
        plan = self.serialize(**ranges)
        assert plan, self.logger.lines
        self.runtime = self.trt.Runtime(self.logger)
        engine = self.runtime.deserialize_cuda_engine(plan)
        assert engine, self.logger.lines
        return Context(self, engine)


class Context:
    def __init__(self, network, engine):
        self.network, self.engine = network, engine
        self.context = engine.create_execution_context()
        assert self.context, network.logger.lines
        self.names = list(engine)

    def bind(self, *inputs):
        """Returns the outputs."""
        import cupy

        for name, x in zip(self.names, inputs, strict=False):
            assert self.context.set_input_shape(name, x.shape)
        outputs = [
            cupy.full(
                tuple(self.context.get_tensor_shape(name)),
                99,
                self.network.trt.nptype(self.engine.get_tensor_dtype(name)),
            )
            for name in self.names[len(inputs) :]
        ]
        for name, x in zip(self.names, [*inputs, *outputs], strict=True):
            self.context.set_tensor_address(name, x.data.ptr)
        cupy.cuda.Device().synchronize()
        return outputs

    def __call__(self, *arrays):
        import cupy

        inputs, stream = [cupy.array(x) for x in arrays], cupy.cuda.Stream(non_blocking=True)
        outputs = self.bind(*inputs)
        assert self.context.execute_async_v3(stream.ptr)
        stream.synchronize()
        return [x.get() for x in outputs] if len(outputs) > 1 else outputs[0].get()


@pytest.fixture
def network(trt, logger):
    return Network(trt, logger)


def tensor(name, *shape, dtype="float32"):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    return onnx.helper.make_tensor_value_info(name, code, shape)


def model_of(nodes, inputs, outputs, weights=()):
    graph = onnx.helper.make_graph(nodes, "test", inputs, outputs, weights)
    opsets = [onnx.helper.make_opsetid(*pair) for pair in (("", 18), ("kernbind", 1))]
    return onnx.helper.make_model(graph, opset_imports=opsets)


def one_node(op, *inputs):
    node = kb.tensorrt.onnx_node(op, inputs, ["y"], **ARCHS)
    return model_of([node], inputs, [onnx.helper.make_tensor_value_info("y", 1, None)])


def floats(*shape):
    return (np.arange(np.prod(shape)).reshape(shape) % 23 - 5).astype(np.float32)


def resize(m, size):
    return m.resize.op("x[n] -> y[size]", threads="size", bind={"size": size})


X, UP_TO_1000 = tensor("x", "n"), ((1,), (1000,))


# ---- Building.


def test_an_engine_holds_the_layer(network, logger, m):
    model = one_node(reverse_op(m), X)
    assert network.parse(model).outputs() == [("FLOAT", -1)]
    plan = network.serialize(x=UP_TO_1000)
    assert [x.name for x in model.graph.node[0].attribute if x.s not in plan] == []
    assert str(TESTS).encode() not in plan
    assert logger.lines == []


def test_shapes_and_dtypes_reach_the_network(network, m):
    split, x = m.split.op("x[*n] -> doubled[*n], rounded[*n]"), tensor("x", 7)
    nodes = [
        kb.tensorrt.onnx_node(resize(m, "cdiv(n, 2) + 1"), [x], "y", **ARCHS),
        kb.tensorrt.onnx_node(split, [tensor("y", 5)], ["a", "b"], **ARCHS),
    ]
    outputs = tensor("a", None), tensor("b", None, dtype="int32")
    assert network.parse(model_of(nodes, [x], outputs)).outputs() == [("FLOAT", 5), ("INT32", 5)]
    assert network.serialize()


@pytest.mark.parametrize(
    ("size", "longest"),
    [
        *(("2 * n - 1", 2001), ("n // 4", 250), ("cdiv(n, 4)", 251), ("min(n, 9)", 9)),
        *(("max(1, 1000 - n)", 996), ("1 + n % 998", 998)),  # Not at the longest input.
    ],
)
def test_a_dynamic_length_decides_the_next_layers_workspace(network, logger, m, size, longest):
    nodes = [
        kb.tensorrt.onnx_node(resize(m, size), [X], "y", **ARCHS),
        kb.tensorrt.onnx_node(reverse_op(m, "65536 * n"), [tensor("y", "k")], "z", **ARCHS),
    ]
    assert network.parse(model_of(nodes, [X], [tensor("z", "k")])).serialize(x=((4,), (1001,)))
    allowed = logger.scratch // 65536
    assert allowed >= longest if "%" in size else allowed == longest


@pytest.mark.parametrize(("theirs", "ours"), tensorrt_layer.DTYPES.items())
def test_each_dtype(network, logger, m, theirs, ours):
    op = m.copy_bytes.op("x[n] -> y: x.dtype[n]", bind={"size": "n"})
    x, y = (tensor(name, 16, dtype=ours) for name in "xy")
    node = kb.tensorrt.onnx_node(op, [x], "y", **ARCHS)
    assert network.parse(model_of([node], [x], [y])).outputs() == [(theirs, 16)]
    assert network.serialize(), logger.lines


def test_weights(network, m):
    x, y = (tensor(name, 4, 3) for name in "xy")
    weights = onnx.numpy_helper.from_array(floats(4, 3), "w")
    node = kb.tensorrt.onnx_node(m.product.op(ADD), [x, weights], "y", **ARCHS)
    assert network.parse(model_of([node], [x], [y], [weights])).outputs() == [("FLOAT", 4, 3)]
    assert network.serialize()


def test_an_engine_can_carry_the_plugin(network, m):
    network.config.plugins_to_serialize = [kb.tensorrt.plugin_library()]
    plan = network.parse(one_node(reverse_op(m), X)).serialize(x=UP_TO_1000)
    assert Path(kb.tensorrt.plugin_library()).read_bytes() in plan


def test_a_refusal_fails_the_build_and_is_in_the_log(network, logger, m):
    network.parse(one_node(reverse_op(m, "n * n * n"), X))
    assert network.serialize(x=((1,), (2**30,))) is None
    expected = "the shape of 'marks' has no bound within 64 bits; narrow the optimization profile"
    assert f"ERROR: kernbind: reverse_y: {expected}" in logger.lines


def test_an_input_of_another_dtype_fails_the_build(network, logger, m):
    model = one_node(reverse_op(m), X)
    model.graph.input[0].CopyFrom(tensor("x", "n", dtype="float16"))
    assert network.parse(model).serialize(x=UP_TO_1000) is None
    assert "input 0 is float16, but the layer was made for float32" in "".join(logger.lines)


def test_no_code_runs_until_the_plugin_is_loaded(parser_support, run_python, tmp_path):
    source = f"""
        #include <stdio.h>
        static int announced = fclose(fopen("{tmp_path}/ran", "w"));
        __global__ void copy(float *y, const float *x, int n) {{ y[0] = x[0]; }}"""
    op = kb.load_source(source, device=DEVICE).copy.op("x[n] -> y[n]")
    onnx.save(one_node(op, X), tmp_path / "model.onnx")
    (tmp_path / "ran").unlink()
    script = f"""
        import ctypes, os, kernbind as kb, {PACKAGE} as trt
        ctypes.CDLL({parser_support!r})
        logger = trt.Logger(trt.Logger.INTERNAL_ERROR)
        builder = trt.Builder(logger)
        for _ in range(2):
            network = builder.create_network(0)
            parsed = trt.OnnxParser(network, logger).parse_from_file("{tmp_path}/model.onnx")
            print(parsed, os.path.exists("{tmp_path}/ran"))
            trt.get_plugin_registry().load_library(kb.tensorrt.plugin_library())"""
    assert run_python(script) == "False False\nTrue True\n"


def test_the_stored_model_builds(network):
    network.parse(onnx.load(STORED))
    assert network.outputs() == [("FLOAT", -1)]
    assert network.serialize(x=UP_TO_1000)


# ---- add_layer.


needs_full = pytest.mark.skipif(IS_RTX, reason="TensorRT for RTX has no add_plugin_v3")


@pytest.fixture
def add_plugin(trt, monkeypatch):
    """Mocks add_plugin_v3, which the Python package of TensorRT for RTX lacks."""
    double = mock.Mock()
    monkeypatch.setattr(trt.INetworkDefinition, "add_plugin_v3", double, raising=False)
    return double


@needs_full
def test_an_added_layer_runs(trt, network, m):
    net = network.network
    x = net.add_input("x", trt.float32, (-1, 3))
    relu = net.add_activation(x, trt.ActivationType.RELU).get_output(0)
    layer = kb.tensorrt.add_layer(net, m.product.op(ADD), [relu, x], factor=0.5)
    net.mark_output(net.add_unary(layer.get_output(0), trt.UnaryOperation.NEG).get_output(0))
    context = network.build(x=((1, 3), (500, 3)))
    for x in floats(1, 3), floats(500, 3), floats(7, 3):
        np.testing.assert_array_equal(context(x), -np.maximum(x, 0) * x / 2, strict=True)


def test_add_layer_hands_over_the_tensors_and_a_plugin(trt, network, add_plugin, m):
    x = network.network.add_input("x", trt.float32, (-1, 3))
    split = m.split.op("x[*n] -> doubled[*n], rounded[*n]")
    assert kb.tensorrt.add_layer(network.network, split, [x], **ARCHS) is add_plugin.return_value
    inputs, shape_inputs, plugin = add_plugin.call_args.args
    assert (inputs, shape_inputs) == ([x], [])
    assert isinstance(plugin, trt.IPluginV3)
    assert plugin.get_capability_interface(trt.PluginCapabilityType.BUILD).num_outputs == 2


def test_add_layer_refuses_what_a_call_would(trt, network, add_plugin, m):
    network, op = network.network, m.product.op(ADD)
    x = network.add_input("x", trt.float32, (-1, 3))
    other = network.add_input("other", trt.float32, (-1, 4))
    with pytest.raises(ValueError, match=r"argument 'b' has shape \(\?, 4\)"):
        kb.tensorrt.add_layer(network, op, [x, other], **ARCHS)
    with pytest.raises(TypeError, match="'b' needs one of the network's tensors, got ndarray"):
        kb.tensorrt.add_layer(network, op, [x, floats(2, 3)], **ARCHS)
    with pytest.raises(TypeError, match="'factor' needs a number, got a tensor"):
        kb.tensorrt.add_layer(network, op, [x, x, x], **ARCHS)
    message = "'a' is uint8, and TensorRT lets a layer have only float32"
    with pytest.raises(TypeError, match=message):
        kb.tensorrt.add_layer(network, op, [network.add_input("bytes", trt.uint8, (3,)), x])
    with pytest.raises(TypeError, match="a layer needs an op"):
        kb.tensorrt.add_layer(network, m.product, [x, x], **ARCHS)
    with pytest.raises(TypeError, match="needs TensorRT's INetworkDefinition first, got Op"):
        kb.tensorrt.add_layer(op, network, [x, x])
    add_plugin.assert_not_called()


def test_two_layers_cannot_share_variables_that_change(trt, network, add_plugin, launchers, torch):
    amplify = launchers.amplify.op("x[n] -> y[n]")
    x = network.network.add_input("x", trt.float32, (3,))
    kb.tensorrt.add_layer(network.network, amplify, [x], **ARCHS)
    with pytest.raises(ValueError, match="which two layers cannot share"):
        kb.tensorrt.add_layer(network.network, amplify, [x], **ARCHS)

    class Model(torch.nn.Module):
        def forward(self, x, times):
            return amplify(amplify(x)) if times == 2 else amplify(x)

    once, twice = (torch.export.export(Model(), (torch.ones(3, device=DEVICE), n)) for n in (1, 2))
    model = torch.onnx.export(kb.tensorrt.for_onnx(once, **ARCHS), verbose=False).model_proto
    assert [node.op_type for node in model.graph.node] == ["Kernbind"]
    with pytest.raises(ValueError, match="which two layers cannot share"):
        kb.tensorrt.for_onnx(twice, **ARCHS)


@pytest.mark.skipif(not IS_RTX, reason="this TensorRT has add_plugin_v3")
def test_add_layer_points_rtx_to_onnx(network, m):
    with pytest.raises(kb.Error, match=r"no add_plugin_v3.*onnx_node\(\)"):
        kb.tensorrt.add_layer(network.network, reverse_op(m), [])


# ---- ONNX.


def test_onnx_node_refuses(m):
    with pytest.raises(TypeError, match="'y' is float64, and TensorRT lets a layer have only "):
        one_node(m.widen.op("x[n] -> y[n]"), X)
    with pytest.raises(ValueError, match="'x' has 9 axes, and TensorRT allows 8"):
        one_node(m.accumulate.op("x[*n] -> y[*n]"), tensor("x", *[1] * 9))
    with pytest.raises(TypeError, match=r"needs a name for each of \(y\), got 2"):
        kb.tensorrt.onnx_node(reverse_op(m), [X], ["y", "z"], **ARCHS)
    with pytest.raises(ValueError, match="'x' needs an element type and a number of axes"):
        one_node(reverse_op(m), onnx.helper.make_empty_tensor_value_info("x"))
    with pytest.raises(ValueError, match=r'an engine needs code for a GPU.*archs=\["90"\]'):
        kb.tensorrt.onnx_node(reverse_op(load_once("layers.cu", "cpu")), [X], "y")


def test_a_module_from_a_bundle_brings_that(network, tmp_path):
    (tmp_path / "a.cu").write_text("__global__ void first(float *y, float *x, int n) { *y = *x; }")
    kb._loading.load.write_bundle(tmp_path / "a.cu", tmp_path / "a.kb", archs=[arch_of(DEVICE)])
    op = kb.load(tmp_path / "a.kb").first.op("x[n] -> y[]", threads=1)
    network.parse(model_of([kb.tensorrt.onnx_node(op, [X], "y")], [X], [tensor("y")]))
    assert network.serialize(x=UP_TO_1000)
    with pytest.raises(ValueError, match="its bundle is already compiled, so archs can have no"):
        kb.tensorrt.onnx_node(op, [X], "y", archs=["80"])


def test_a_library_built_elsewhere_is_refused(tmp_path):
    text = "void first(float *y, const float *x, int n) { *y = *x; }"
    op = kb.load(make_library(tmp_path / "a.so", text, "-g")).first.op("x[n] -> y[]", host=True)
    with pytest.raises(ValueError, match="an engine cannot hold a library that was built"):
        kb.tensorrt.onnx_node(op, [X], "y")


@pytest.fixture(scope="module")
def exported(m):
    import torch

    product, split = m.product.op(ADD), m.split.op("x[*n] -> doubled[*n], rounded[*n]")

    class Model(torch.nn.Module):
        def forward(self, x):
            return tuple(split(product(x.relu(), x, 0.5) + 1))

    example, rows = torch.ones(4, 3, device=DEVICE), {"x": {0: torch.export.Dim("rows")}}
    program = torch.export.export(Model(), (example,), dynamic_shapes=rows)
    return torch.onnx.export(kb.tensorrt.for_onnx(program, **ARCHS), verbose=False).model_proto


def test_from_pytorch(network, exported):
    kinds = [node.op_type for node in exported.graph.node]
    assert kinds == ["Relu", "Kernbind", "Add", "Kernbind"]
    assert network.parse(exported).outputs() == [("FLOAT", -1, 3), ("INT32", -1, 3)]
    assert network.serialize(x=((1, 3), (50, 3)))


# ---- Running.


@pytest.mark.gpu
def test_a_model_from_pytorch_runs(network, exported):
    x = floats(9, 3)
    doubled, rounded = network.parse(exported).build(x=((1, 3), (50, 3)))(x)
    expected = np.maximum(x, 0) * x / 2 + 1
    np.testing.assert_array_equal(doubled, 2 * expected, strict=True)
    np.testing.assert_array_equal(rounded, expected.astype(np.int32), strict=True)


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["directly", "in a graph"])
def test_a_launcher_runs_on_the_contexts_stream(network, launchers, way, cupy):
    launchers.gain[...] = 3
    op = launchers.amplify_twice.op("x[n] -> y[n]", scratch="tmp[n]")
    context = network.parse(one_node(op, X)).build(x=UP_TO_1000)
    x, values = cupy.zeros(500, np.float32), cupy.array(floats(500))
    slow_copy, stream = load_once("ops.cu", "cuda").slow_copy, cupy.cuda.Stream(non_blocking=True)
    (y,) = context.bind(x)

    def execute():
        assert context.context.execute_async_v3(stream.ptr)

    execute()
    stream.synchronize()
    if way == "in a graph":
        stream.begin_capture()
        execute()
        graph = stream.end_capture()
    with stream:
        slow_copy[2, 256](x, values, 500, SLOW)
        execute() if way == "directly" else graph.launch(stream)
        assert not stream.done
        assert y.tolist() == (9 * values).tolist()
