"""Ops in TensorFlow: eager mode, graphs, gradients, Keras and saved models."""

import copy
import gc
import os

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import write_bundle
from support.commands import run
from support.lifetimes import amplifier, modules_alive
from support.loading import module_fixture, source_path
from support.ops import ADD, MAP
from support.paths import TESTS

m = module_fixture("ops.cu")


def value_and_slope(tf, function, x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = function(x)
    return y, tape.gradient(y, x)


def test_it_is_a_registered_op_with_both_kernels(tf, m):
    from tensorflow.python.framework import kernels

    square = m.square.op(MAP)
    graph = tf.function(lambda x: square(x)).get_concrete_function(tf.ones(2)).graph
    assert [node.type for node in graph.get_operations()] == ["Placeholder", "Kernbind", "Identity"]
    for name in "Kernbind", "KernbindStateful":
        found = kernels.get_registered_kernels_for_op(name).kernel
        memories = {k.device_type: list(k.host_memory_arg) for k in found}
        assert memories == {"CPU": [], "GPU": ["scalars"]}


def places(nodes):
    """The devices for which TensorFlow finds a kernel, and so may choose, for the one op's node."""
    from tensorflow.python.util._pywrap_kernel_registry import TryFindKernelClass

    (node,) = [copy.copy(node) for node in nodes if node.op.startswith("Kernbind")]
    found = set()
    for kind in "CPU", "GPU":
        node.device = f"/device:{kind}:0"
        found |= {kind} if TryFindKernelClass(node.SerializeToString()) else set()
    return found


def places_now_and_once_saved(tf, op, folder):
    model = tf.Module()
    model.run = tf.function(op, autograph=False).get_concrete_function(tf.TensorSpec([1]))
    tf.saved_model.save(model, folder)
    graphs = model.run.graph, tf.saved_model.load(folder).run.graph
    return [places(node.node_def for node in graph.get_operations()) for graph in graphs]


@pytest.mark.parametrize("way", ["device", "check", "bundle"])
def test_a_module_for_the_cpu_alone_has_no_gpu_kernel(tf, way, tmp_path):
    if way == "bundle":
        write_bundle([source_path("state.cu")], tmp_path / "state.kb", archs="cpu")
        m = kb.load(tmp_path / "state.kb")
    else:
        m = kb.load(source_path("state.cu"), **{way: "cpu" if way == "device" else True})
    assert places_now_and_once_saved(tf, m.draw.op(MAP), tmp_path / "model") == [{"CPU"}] * 2


def test_a_model_whose_load_named_no_device_may_use_a_gpu_later(tf, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNBIND_DEVICE", "cpu")
    reverse = kb.load(source_path("ops.cu")).reverse.op(MAP)
    assert places_now_and_once_saved(tf, reverse, tmp_path) == [{"CPU"}, {"CPU", "GPU"}]


def test_the_adapter_has_no_unresolved_symbol(tf, m):
    m.square.op(MAP)(tf.ones(1))
    cache = os.environ["KERNBIND_CACHE_DIR"]
    (name,) = [name for name in os.listdir(cache) if name.startswith("tensorflow-")]
    listing = run("ldd", "-r", f"{cache}/{name}", LD_LIBRARY_PATH=tf.sysconfig.get_lib())
    assert "libtensorflow_framework" in listing
    lines = listing.splitlines()
    assert [line for line in lines if "undefined symbol" in line and name in line] == []


def test_unknown_dimensions(tf, m):
    add, resize = m.add.op(ADD), m.resize.op("x[rows, n] -> y[size, n]", threads="size")
    shapes = []

    @tf.function(input_signature=[tf.TensorSpec([None, 2]), tf.TensorSpec([None, 2])])
    def function(a, b):
        c = add(a, b)
        shapes.extend([c.shape, resize(c, 3).shape, resize(c, tf.shape(a)[0] + 1).shape])
        return c

    for rows in 1, 5:
        assert function(tf.ones([rows, 2]), tf.ones([rows, 2])).numpy().tolist() == [[2, 2]] * rows
    assert [shape.as_list() for shape in shapes] == [[None, 2], [3, 2], [None, 2]]
    with pytest.raises(tf.errors.InvalidArgumentError, match=r"'b' has shape \(4, 2\), but"):
        function(tf.ones([3, 2]), tf.ones([4, 2]))
    specs = tf.TensorSpec([None, 2]), tf.TensorSpec([None, 3])
    with pytest.raises(ValueError, match=r"'b' has shape \(\?, 3\), but"):
        tf.function(lambda a, b: add(a, b)).get_concrete_function(*specs)


def test_unknown_rank_and_traced_scalars(tf, m):
    scale = m.scale.op(MAP)
    signature = [tf.TensorSpec(None), tf.TensorSpec([]), tf.TensorSpec([], tf.int32)]
    function = tf.function(lambda *args: scale(*args), input_signature=signature)
    assert function([[1.0, 2]], 3.0, 1).numpy().tolist() == [[4, 7]]
    assert function(2.0, 5.0, 0).numpy() == 10


def test_a_template_parameter_needs_a_known_length(tf, m):
    row_sums = m.row_sums.op("x[rows, D] -> y[rows]", threads="rows")
    function = tf.function(lambda x: row_sums(x))
    assert function.get_concrete_function(tf.TensorSpec([None, 2]))(tf.ones([1, 2])) == [2]
    with pytest.raises(TypeError, match="must be known while tracing"):
        function.get_concrete_function(tf.TensorSpec([1, None]))


def test_slices_need_not_be_aligned(tf, m):
    x = tf.range(13.0)
    assert m.wide_copy.op(MAP)(x[1:]).numpy().tolist() == [*range(1, 13)]


def test_a_modules_variables_are_not_folded_into_constants(tf, load):
    m = load("op_launchers.cu")
    amplify, x = m.amplify.op(MAP), tf.ones([2, 1])
    function = tf.function(lambda: amplify(tf.ones(2)) + 1, autograph=False)
    try:
        for gain in 3, 5:
            m.gain[...] = gain
            assert function().numpy().tolist() == [gain + 1] * 2
        assert tf.vectorized_map(lambda row: amplify(row), x).numpy().tolist() == [[5], [5]]
    finally:
        m.gain[...] = 1
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = amplify(x)
    with pytest.raises(kb.Error, match="vjp"):
        tape.gradient(y, x)


def test_subnormal_numbers_are_kept(tf, m):
    scale, tiny = m.scale.op(MAP), np.full(1 << 16, 1e-40, np.float32)
    assert scale(tf.constant(tiny), 1.0).numpy().tobytes() == tiny.tobytes()
    assert scale(tf.ones(tiny.shape), 1e-40).numpy().tobytes() == tiny.tobytes()


def test_its_dtypes_make_arrays(tf):
    """`kb.asarray` passes TensorFlow's dtype to `kb.empty` when a tensor is on a GPU."""
    assert [kb.empty(1, x).dtype.name for x in (tf.int8, tf.bfloat16)] == ["int8", "bfloat16"]


def test_a_direct_call_takes_bfloat16(tf, device):
    source = """
        #include <cuda_bf16.h>
        __global__ void widen(float *y, const __nv_bfloat16 *x) { *y = __bfloat162float(*x); }"""
    y = kb.zeros(1, device=device)
    kb.load_source(source, device=device).widen[1, 1](y, tf.constant([3], tf.bfloat16))
    assert y.tolist() == [3]


def test_a_direct_call_refuses_a_tensor_of_strings(tf, m):
    with pytest.raises(TypeError, match="'x' .* got a tensor of string"):
        m.reverse[1, 1](np.zeros(1, np.float32), tf.constant(["a"]), 1)


def test_a_direct_call_cannot_be_traced(tf, m):
    with pytest.raises(TypeError, match="only an op can be traced"):
        tf.function(lambda x: m.add[1, 1](x, x, x, 1), autograph=False)(tf.ones(1))


def test_v1_session(tf, product):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, [None])
        weight = tf.compat.v1.get_variable("weight", initializer=[3.0, 4.0])
        y = product(x, weight)
        session.run(weight.initializer)
        found = session.run([y, *tf.gradients(y, [x, weight])], {x: [1, 2]})
    assert [array.tolist() for array in found] == [[3, 8], [3, 4], [1, 2]]


def test_a_tape_around_a_function_and_sparse_gradients(tf, product):
    weight = tf.Variable([3.0, 4.0])
    square = tf.function(lambda x: product(x, x), input_signature=[tf.TensorSpec([None])])
    with tf.GradientTape() as tape:
        y = tf.gather(square(weight), [1]) + tf.gather(product(weight, weight), [0])
    assert tape.gradient(y, weight).numpy().tolist() == [6, 8]


def test_higher_derivatives_through_the_output_and_an_op(tf, m):
    square = m.square.op(MAP)
    square.vjp(lambda grad, output, x: grad * (output + square(x)) / x)

    def slope_of(function):
        return lambda x: value_and_slope(tf, function, x)[1]

    x, fourth_power = tf.constant([1.0, 2.0]), lambda x: square(square(x))
    traced = tf.function(fourth_power, autograph=False)
    for second in (
        slope_of(slope_of(fourth_power)),
        slope_of(slope_of(traced)),
        tf.function(slope_of(slope_of(fourth_power)), autograph=False),
        tf.function(
            lambda x: tf.gradients(tf.gradients(fourth_power(x), x), x)[0], autograph=False
        ),
    ):
        np.testing.assert_allclose(second(x), [12, 48], rtol=1e-6)
    np.testing.assert_allclose(slope_of(slope_of(slope_of(fourth_power)))(x), [24, 48], rtol=1e-6)


def with_vjp(device, gain):
    _, op = amplifier(device, gain)
    op.vjp(lambda grad, output, x: op(grad))
    return op


def test_dropped_ops_are_freed(tf, device):
    x, before = tf.ones(1), modules_alive()
    for gain in range(3):
        op = with_vjp(device, gain)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = op(x) + tf.function(lambda x, op=op: op(x), autograph=False)(x)
        assert tape.gradient(y, x) == 2 * gain
    del op, tape
    assert modules_alive() <= before


def test_graphs_outlive_the_op(tf, device, tmp_path):
    def traced(gain):
        function = tf.function(lambda x: with_vjp(device, gain)(x), autograph=False)
        return function.get_concrete_function(tf.TensorSpec([1]))

    def branched(x):
        return tf.cond(x[0] > 0, lambda: with_vjp(device, 4)(x), lambda: x)

    x, alone = tf.ones(1), traced(2)
    outer = tf.function(lambda x: traced(3)(x), autograph=False).get_concrete_function(x)
    branch = tf.function(branched, autograph=False).get_concrete_function(x)
    items = iter(tf.data.Dataset.from_tensors(x).map(lambda x: with_vjp(device, 5)(x)))
    model = tf.Module()
    model.run = traced(6)
    tf.saved_model.save(model, tmp_path)
    del model
    gc.collect()
    gc.collect()
    assert next(items) == 5
    saved = tf.saved_model.load(tmp_path).run
    for function, gain in (alone, 2), (outer, 3), (branch, 4), (saved, 6):
        assert value_and_slope(tf, function, x) == (gain, gain)


def test_each_call_that_changes_state_runs_in_order(tf, load):
    m = load("state.cu")
    m.history[...], note, x = 0, m.note.op(MAP), tf.ones(1)
    tf.function(lambda x: [note(x, digit) for digit in (1, 1, 2, 3)][:1], autograph=False)(x)
    assert m.history[...] == 1123
    on_constants = tf.function(lambda: (note([0], 4), note(np.zeros(1, "f"), 5)), autograph=False)
    on_constants(), on_constants()
    assert m.history[...] == 11234545


def test_a_model_has_the_variables_as_they_are_when_it_is_saved(tf, device, tmp_path, run_python):
    loads = [kb.load(source_path("state.cu"), device=device) for _ in range(2)]
    first, second = (m.draw.op(MAP) for m in loads)
    model = tf.Module()
    function = tf.function(lambda x: 100 * first(x) + second(x), autograph=False)
    model.run = function.get_concrete_function(tf.TensorSpec([1]))
    # Traces an op equal to `first`, which is then dropped.
    tf.function(loads[0].draw.op(MAP)).get_concrete_function(tf.ones(1))
    gc.collect()
    for calls in 1, 2:
        model.run(tf.zeros(1))
        tf.saved_model.save(model, tmp_path / str(calls))
    script = """
        import sys, tensorflow as tf, kernbind as kb
        kb.tensorflow.allow_saved_code()
        for name in "1", "2", "after 1", "1":
            model = tf.saved_model.load(f"{sys.argv[1]}/{name}")
            print(*(int(model.run(tf.zeros(1))[0]) for _ in range(3)))
            tf.saved_model.save(model, f"{sys.argv[1]}/after {name}")
    """
    assert run_python(script, tmp_path) == "101 202 303\n202 303 404\n404 505 606\n101 202 303\n"


def test_state_that_cannot_be_saved_is_refused_only_then(tf, device, tmp_path):
    source = """
        float *kept;
        void f(float *y, const float *x) { if (!kept) kept = new float(3); *y = *kept * *x; }"""
    op = kb.load_source(source, device=device).f.op("x[] -> y[]", host=True)
    assert op(tf.ones([])) == 3
    model = tf.Module()
    model.run = tf.function(lambda x: op(x), [tf.TensorSpec([])], autograph=False)
    assert model.run(2.0) == 6
    with pytest.raises(kb.Error, match="kept"):
        tf.saved_model.save(model, tmp_path)


def test_gradients_that_are_stopped_or_lost(tf, m, product):
    x, square = tf.constant([[3.0], [3.0]]), m.square.op(MAP)

    def gradient(function):
        _, slope = value_and_slope(tf, lambda x: tf.function(function)(x, tf.constant(2.0)), x)
        return tf.convert_to_tensor(slope)[1, 0]

    assert gradient(lambda x, factor: product(x, x, tf.stop_gradient(factor))) == 12
    assert gradient(lambda x, factor: x * tf.stop_gradient(square(factor))) == 4
    assert gradient(lambda x, _: tf.map_fn(lambda row: product(row, row), x)) == 6
    with pytest.raises(kb.Error, match="use tf.map_fn"):
        gradient(lambda x, _: tf.vectorized_map(lambda row: product(row, row), x))


def test_datasets_and_vectorized_map(tf, m):
    reverse, x = m.reverse.op(MAP), tf.reshape(tf.range(6.0), [3, 2])
    expected = x.numpy()[:, ::-1]
    np.testing.assert_array_equal(tf.vectorized_map(lambda row: reverse(row), x), expected)
    mapped = tf.data.Dataset.from_tensor_slices(x).map(reverse)
    np.testing.assert_array_equal(list(mapped.as_numpy_iterator()), expected)


def test_a_keras_layer_trains(tf, product):
    class Gain(tf.keras.layers.Layer):
        def build(self, shape):
            self.gain = self.add_weight(shape=shape[1:], initializer="ones")

        def call(self, x):
            return product(x, tf.ones_like(x) * product(self.gain, self.gain))

    model = tf.keras.Sequential([tf.keras.Input([2]), Gain()])
    model.compile(tf.keras.optimizers.SGD(0.05), "mse", jit_compile=False)
    x = np.ones((4, 2), np.float32)
    model.fit(x, x * [4, 9], epochs=30, batch_size=2, verbose=0)
    assert model.output_shape == (None, 2)
    np.testing.assert_allclose(model.layers[0].gain.numpy(), [2, 3], rtol=1e-3)


LOADER = """
    import sys, tensorflow as tf, kernbind as kb
    kb.load_source("__global__ void f(float *y, float *x) {}").f.op("x[] -> y[]")(tf.ones([]))
    x = tf.constant([1.0, 2.0, 3.0])
    try:
        tf.saved_model.load(sys.argv[1]).run(x)
    except tf.errors.PermissionDeniedError as error:
        print("allow_saved_code" in error.message)
    kb.tensorflow.allow_saved_code()
    for path in sys.argv[1:]:
        model = tf.saved_model.load(path)
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = model.run(x)
        print(y.numpy().tolist(), tape.gradient(y, x).numpy().tolist())
"""


def test_saved_models_load_in_a_new_process(tf, device, tmp_path, run_python, write_file):
    source = write_file("kernels.cu", source_path("op_launchers.cu").read_text())
    m = kb.load(source, device=device)
    amplify, doubled = m.amplify.op(MAP), m.doubled.op(MAP)
    amplify.vjp(lambda grad, output, x: amplify(grad))
    doubled.vjp(lambda grad, output, x: doubled(grad))
    for gain in 3, 5:
        m.gain[...] = gain
        model = tf.Module()
        model.run = tf.function(lambda x: doubled(amplify(x)), [tf.TensorSpec([None])])
        tf.saved_model.save(model, tmp_path / str(gain))
    source.unlink()
    assert run_python(LOADER, tmp_path / "3", tmp_path / "5").splitlines() == [
        "True",
        "[6.0, 12.0, 18.0] [6.0, 6.0, 6.0]",
        "[10.0, 20.0, 30.0] [10.0, 10.0, 10.0]",
    ]
    m.gain[...] = 7  # In the process that saved it, a model goes on using the module.
    assert tf.saved_model.load(tmp_path / "3").run([1.0]).numpy().tolist() == [14]


def test_no_compiler_is_a_clear_error(tf, tmp_path, monkeypatch):
    from kernbind._frameworks.tensorflow.build import built

    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("CXX", "no-such-compiler")
    with pytest.raises(kb.CompileError, match="need a C\\+\\+ compiler"), built(tf):
        pass


def test_stored_models_still_open(tf, run_python):
    """Never regenerate these models: they represent users' files. saved_model_2 has `on_cpu`."""
    printed = run_python(LOADER, *(TESTS / f"stored/saved_model_{i}" for i in (1, 2)))
    assert printed == "True\n" + "[3.0, 6.0, 9.0] [3.0, 3.0, 3.0]\n" * 2
