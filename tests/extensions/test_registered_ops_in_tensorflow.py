"""Ops that a source registers with REGISTER_OP, in TensorFlow's eager mode, graphs and files."""

import pickle
import shutil

import numpy as np
import pytest

import kernbind as kb
from support.commands import KERNBIND, stdout_of
from support.lifetimes import modules_alive
from support.paths import TESTS
from support.tensorflow_ops import DEFINES, SOURCES, ops_on

m = pytest.fixture(lambda tf, device: ops_on(device))


@pytest.fixture(scope="module")
def gradients(require):
    tf, m = require("tensorflow"), ops_on("cpu")
    tf.no_gradient("Positives")

    @tf.RegisterGradient("Scale")
    def _scale(op, grad, _):
        assert (op.type, op.get_attr("T"), len(op.outputs)) == ("Scale", op.inputs[0].dtype, 2)
        return [m.scale(grad, by=op.get_attr("by")).out]


def test_eager_calls(tf, m):
    assert m.add_one([[1, 2], [3, 4]]).numpy().tolist() == [[2, 3], [4, 5]]
    assert m.add_one([tf.constant(1), 2]).numpy().tolist() == [2, 3]
    assert m.sum_rows(np.ones((2, 1)), tf.Variable([0, 0]), 1).numpy().tolist() == [[2]]
    given = 1, False, "VALID", "", [7, 8], [], ["é"], tf.float32, tf.TensorShape(None)
    assert m.show_attrs(*given).numpy().tobytes().decode() == "0 1 VALID  7,8  é float <unknown>"
    mixed, same = m.swap_lists([tf.ones(1, tf.half), [2]], [tf.constant(True)])
    assert [x.dtype for x in mixed + same] == [tf.bool, tf.half, tf.half]


def test_errors_have_tensorflows_classes(tf, m):
    with pytest.raises(tf.errors.OutOfRangeError, match=r"shape \[2\] is too 1.5"):
        m.misbehave(tf.ones(2), "status")
    with pytest.raises(tf.errors.InvalidArgumentError, match="'input' needs int32, got float32"):
        m.add_one(tf.ones(2))
    with pytest.raises(tf.errors.NotFoundError, match="no kernel"):
        m.scale(tf.ones(2, tf.int64))
    with tf.Graph().as_default():
        with pytest.raises(TypeError, match="'input' needs int32"):
            m.add_one(tf.ones(2))
        with pytest.raises(ValueError, match="Shape must be rank 2 but is rank 1"):
            m.sum_rows(tf.ones(2), [0, 0], 1)


def test_asking_for_the_cpu_gives_the_cpus_kernel(tf, m):
    def on(device, dtype=tf.float32):
        with tf.device(device):
            return m.scale(tf.ones(1, dtype)).on_gpu

    for run in on, tf.function(on, autograph=False):
        assert [run("/cpu:0"), run("/gpu:0"), run("/cpu:0", tf.half)] == [False, True, True]


def test_a_graph_has_static_shapes_and_no_python(tf, m):
    def both(rows, ids, count):
        return m.sum_rows(rows, ids, 3), m.sum_rows(rows, ids, count), m.add_one(ids, name="more")

    specs = tf.TensorSpec([None, 2]), tf.TensorSpec(None, tf.int32), tf.TensorSpec([], tf.int32)
    function = tf.function(both, autograph=False).get_concrete_function(*specs)
    assert [str(x.shape) for x in function.outputs] == ["(3, 2)", "(None, 2)", "<unknown>"]
    nodes = {node.name: node.type for node in function.graph.get_operations()}
    assert nodes["SumRows"] == nodes["more"] == "KernbindCall"
    results = function(tf.ones((2, 2)), tf.constant([0, 0]), tf.constant(1))
    assert [x.numpy().tolist() for x in results] == [[[2, 2], [0, 0], [0, 0]], [[2, 2]], [1, 1]]


def test_a_v1_session(tf, m, gradients):
    v1 = tf.compat.v1
    with tf.Graph().as_default(), v1.Session() as session:
        x, weight = v1.placeholder(tf.float32), v1.Variable(2.0, use_resource=False)
        y = m.scale(x * weight, by=3).out
        first, second = m.running_sum(1), m.running_sum(1)
        session.run(weight.initializer)
        assert session.run(m.positives(y), {x: [1, -1, 2]}).tolist() == [6, 12]
        assert session.run(tf.gradients(y, weight), {x: [1, 4]}) == [15]
        assert m.scale(weight).out.eval() == 0.5
        assert m.add_one(np.arange(2)).eval().tolist() == [1, 2]
        assert [first.eval(), first.eval(), second.eval()] == [1, 2, 1]  # Each node has a kernel.
        with tf.Graph().as_default() as graph, graph.gradient_override_map({"Scale": "Positives"}):
            x = tf.ones(1)
            assert tf.gradients(m.scale(x).out, x) == [None]


@pytest.mark.parametrize("is_traced", [False, True])
def test_registered_gradients(tf, m, gradients, is_traced):
    def slopes(x):
        with tf.GradientTape() as outer:
            with tf.GradientTape(persistent=True) as tape:
                y, kept = m.scale(x * x, by=3).out, m.positives(x)
            slope = tape.gradient(y, x)
        return slope, outer.gradient(slope, x), tape.gradient(kept, x)

    x = tf.Variable(2.0)
    assert (tf.function(slopes, autograph=False) if is_traced else slopes)(x) == (12, 6, None)
    with tf.GradientTape() as tape:
        y = m.sum_rows([[x]], [0], 1)
    with pytest.raises(LookupError, match="No gradient defined for the op SumRows"):
        tape.gradient(y, x)


def test_keras(tf, m):
    model = tf.keras.Sequential(
        [tf.keras.Input([2]), tf.keras.layers.Lambda(lambda x: m.scale(x)[0])]
    )
    assert model(np.float32([[4, 8]])).numpy().tolist() == [[1, 2]]


def test_a_graph_keeps_its_module_alive_and_no_longer(tf, device):
    before = modules_alive()
    ops = [kb.load(SOURCES, defines=DEFINES, device=device).add_one]
    assert ops[0](1) == 2
    function = tf.function(
        lambda: ops.pop()(tf.constant(2)), autograph=False
    ).get_concrete_function()
    assert (modules_alive(), function()) == (before + 1, 3)
    del function
    assert modules_alive() == before


NEXT = """
#include "tensorflow/core/framework/op_kernel.h"
using namespace tensorflow;
struct NextOp : OpKernel {
    using OpKernel::OpKernel;
    void Compute(OpKernelContext *c) { c->set_output(0, Tensor(c->input(0).scalar<int>()() + 1)); }
};
REGISTER_OP("Next").Input("x: int32").Output("y: int32");
REGISTER_KERNEL_BUILDER(Name("Next").Device(DEVICE_CPU), NextOp);
"""
SCRIPT = """
import sys, numpy as np, tensorflow as tf, kernbind.tensorflow
from tensorflow.python.framework import load_library, test_util

x = tf.constant([4.0, 8.0])
try:
    tf.load_op_library(sys.argv[1]).next(1)
    tf.saved_model.load(sys.argv[3]).run(x)
except tf.errors.PermissionDeniedError as error:
    print("allow_saved_code" in error.message)
kernbind.tensorflow.allow_saved_code()
tf.RegisterGradient("Scale")(lambda op, grad, *_: [grad * op.get_attr("by")])
for path in sys.argv[3:]:
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.saved_model.load(path).run(x)
    print(y.numpy().tolist(), tape.gradient(y, x).numpy().tolist())

class Test(tf.test.TestCase):
    @test_util.run_gpu_only
    def test_it(self):
        with tf.device("/gpu:0"):
            print(load_library.load_op_library(sys.argv[2]).Next(x=np.int64(4)))

Test().test_it()
"""


def test_saved_models_and_load_op_library_in_a_new_process(tf, tmp_path, write_file):
    """Never regenerate saved_model_3: it represents users' files."""
    m, model = ops_on("cpu"), tf.Module()
    model.run = tf.function(
        lambda x: m.scale(x, by=3).out + tf.cast(m.running_sum(2), tf.float32),
        [tf.TensorSpec([None])],
        autograph=False,
    )
    tf.saved_model.save(model, tmp_path / "model")
    bundle = tmp_path / "beside.kb"
    source = write_file("next.cc", NEXT)
    stdout_of(*KERNBIND, "build", source, "--arch", "cpu", "-o", bundle)
    libraries = tmp_path / "beside.so", shutil.copy(bundle, tmp_path / "renamed.so")
    models = tmp_path / "model", TESTS / "stored/saved_model_3"
    words = "python", "-c", SCRIPT, *libraries, *models
    assert stdout_of(*KERNBIND, *words, KERNBIND_DEVICE="cpu").splitlines() == [
        "True",
        *["[14.0, 26.0] [3.0, 3.0]"] * 2,
        "tf.Tensor(5, shape=(), dtype=int32)",
    ]


def test_a_launcher_keeps_a_name_that_an_op_also_has(tf):
    launcher = "int next(const int *x, const char *node) { return -*x; }"
    m = kb.load_source(NEXT + launcher, device="cpu")
    assert m.next(np.int32([4]), "") == -4
    for op in m.Next, pickle.loads(pickle.dumps(m.Next)):
        assert op(np.int32(4)) == op(tf.constant(4)) == tf.function(op, autograph=False)(4) == 5
