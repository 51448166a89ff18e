"""JAX with ops that change their module's variables, and how long JAX keeps a dropped op."""

import gc
import pickle

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import serialize_executable

import kernbind as kb
from support.jax_names import P, cpu_mesh, map_one_axis, reopened, set_mesh, shard_map
from support.lifetimes import AMPLIFY, amplifier, modules_alive
from support.loading import load_once
from support.ops import MAP
from support.paths import TESTS

CHECKS = [jax.export.DisabledSafetyCheck.custom_call(x) for x in ("kernbind", "kernbind_captured")]


@pytest.fixture(autouse=True)
def _on_device(device):
    with jax.default_device(jax.devices(device)[0]):
        yield


@pytest.fixture
def m(load):
    module = load("state.cu")
    module.calls[...] = module.history[...] = 0
    return module


@pytest.fixture
def draw(m):
    op = m.draw.op(MAP)
    op.vjp(lambda grad, output, x: grad)
    return op


def serialized(function, x, device):
    return jax.export.export(function, platforms=[device], disabled_checks=CHECKS)(x).serialize()


def late(x):
    """Returns x, but only after JAX has done some slow work."""
    square = jnp.ones((600, 600))
    return x + 0 * (square @ square @ square).sum()


def test_equal_calls_are_not_merged_nor_unused_ones_dropped(m, draw):
    def function(x):
        draw(x)
        return draw(x), draw(x)

    assert np.ravel(jax.jit(function)(jnp.zeros(1))).tolist() == [1, 2]
    jax.jit(lambda x: (draw(late(x)), None)[1])(jnp.zeros(1))
    assert m.calls[...] == 4


def test_calls_keep_their_order(m):
    note, x = m.note.op(MAP), jnp.zeros(1 << 16)

    def function(x):
        inputs = [late(x), x + 1, late(x + 2), x]
        return [note(array, digit) for digit, array in enumerate(inputs, 1)][::-1]

    jax.jit(function)(x)
    note(x[:1], 5)
    note(late(x), 6)
    note(np.zeros(1, np.float32), 7)
    note(late(x), 8)
    m.note[1, 1](np.zeros(1, np.float32), np.zeros(1, np.float32), 1, 9)
    assert m.history[...] == 123456789


def scanned(function):
    return lambda w: jax.lax.scan(lambda total, _: (total + function(w), None), 0.0, length=3)[0]


WAYS = {  # Each transformation, and how many times it calls the function.
    "plain": (lambda f: f, 1),
    "remat": (jax.checkpoint, 1),
    "scan": (scanned, 3),
    "scan of remat": (lambda f: scanned(jax.checkpoint(f)), 3),
    "remat of scan": (lambda f: jax.checkpoint(scanned(f)), 3),
    "cond": (lambda f: lambda w: jax.lax.cond(w[0] > 0, f, jnp.sum, w), 1),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("outer", [lambda f: f, jax.jit], ids=["eager", "jit"])
def test_each_call_runs_once_under_grad(m, draw, way, outer):
    def loss(w):
        draw(w)
        return (w * draw(jnp.zeros(1)) + draw(w) ** 2).sum()

    wrap, times = WAYS[way]
    value, slope = outer(jax.value_and_grad(wrap(loss)))(jnp.ones(1))
    second, third = 3 * np.arange(times) + 1, 3 * np.arange(times) + 2
    assert value == (second + (1 + third) ** 2).sum()
    assert slope == (second + 2 * (1 + third)).sum()
    assert m.calls[...] == 3 * times


def test_remat_around_a_loop(m, draw):
    def loop(w):
        return jax.lax.scan(lambda y, _: (draw(y) * w, None), w, length=3)[0].sum()

    value, slope = jax.value_and_grad(jax.checkpoint(loop))(jnp.ones(1))
    assert (value, slope, m.calls[...]) == (4, 8, 3)  # w ** 4 + w ** 2 + 2 * w


@pytest.mark.parametrize("outer", [lambda f: f, jax.checkpoint], ids=["plain", "remat"])
def test_a_loop_keeps_unused_calls_in_a_branch_and_those_of_a_vjp(m, draw, outer):
    def step(y, _):
        jax.lax.cond(y[0] > 0, draw, jnp.abs, y)
        return draw(y), None

    draw.vjp(lambda grad, output, x: (draw(grad), grad)[1])
    loop = outer(lambda w: jax.lax.scan(step, w, length=3)[0].sum())
    value, slope = jax.value_and_grad(loop)(jnp.ones(1))
    assert (value, slope, m.calls[...]) == (1 + 1 + 3 + 5, 1, 9)


def test_vmap_and_while(m, draw):
    assert jax.vmap(draw, 1)(jnp.zeros((1, 3))).ravel().tolist() == [0, 1, 2]
    jax.jit(jax.vmap(lambda x: (draw(x), x)[1]))(jnp.zeros((2, 1)))
    zero = jnp.zeros(1)
    assert jax.lax.while_loop(lambda y: y[0] < 8, lambda _: draw(zero), zero) == 8
    with jax.disable_jit():
        assert draw(zero) == 9


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_sharded_array_is_one_call(kind):
    m = load_once("state.cu", "cpu")
    m.calls[...] = 0
    draw = m.draw.op(MAP)
    mesh = cpu_mesh(kind, i=4)
    x = jax.device_put(np.zeros(4, np.float32), jax.NamedSharding(mesh, P("i")))
    assert (draw(x).tolist(), m.calls[...]) == ([0] * 4, 1)
    if kind == "Auto":
        assert jax.jit(lambda x: draw(jnp.zeros(4)) + x)(x).tolist() == [1] * 4
    m.calls[...] = 0
    with set_mesh(mesh):
        assert jax.jit(lambda x: draw(draw(x)) + x)(x).tolist() == [1] * 4
        assert m.calls[...] == 2
        note = m.note.op(MAP)
        each = shard_map(lambda x: note(x, 0), mesh=mesh, in_specs=P("i"), out_specs=P("i"))
        assert jax.jit(each)(x + 1).tolist() == [1] * 4


def test_shard_map_over_one_axis_of_two_makes_a_call_for_each_shard():
    source = """
        __device__ int calls;
        __global__ void count(float *y, const float *x) { atomicAdd(&calls, 1); *y = *x + 1; }"""
    m = kb.load_source(source, device="cpu")
    count = m.count.op("x[1] -> y[1]", block=1)
    function = jax.jit(map_one_axis(count, cpu_mesh("Auto", i=2, j=2), "i"))
    if jax.config.jax_use_shardy_partitioner and jax.__version_info__ < (0, 11):
        with pytest.raises(kb.Error, match="over only some of the mesh's axes"):
            function(np.float32([1, 2]))
    else:
        assert (function(np.float32([1, 2])).tolist(), m.calls[...]) == ([2, 3], 2)


@pytest.mark.parametrize("before", [lambda x: x, late], ids=["at once", "queued"])
def test_a_failed_call_does_not_fail_later_ones(m, before):
    note, x = m.note.op(MAP, requires="digit < 10"), jnp.zeros(1)
    function = jax.jit(lambda x, digit: note(before(x), digit))
    with pytest.raises(Exception, match="it requires digit < 10"):
        function(x, 10).block_until_ready()
    function(x, 7).block_until_ready()
    assert m.history[...] == 7


def test_a_variable_is_read_as_it_was_at_the_call(device):
    m, amplify = amplifier(device, 1)
    function, results = jax.jit(lambda: amplify(late(jnp.ones(1)))), []
    for gain in 2, 3, 4:
        m.gain[...] = gain
        results.append(function())
    m.gain[...] = 5
    assert np.ravel(results).tolist() == [2, 3, 4]
    assert not jax.make_jaxpr(function)().effects  # No call can change a __constant__ here.


def test_calls_on_constants_are_made_in_each_run(m, draw):
    count = m.draw.op(" -> y[1]", bind={"x": None, "n": 0}, block=1)
    function = jax.jit(lambda: (count(), draw([0]), draw(np.zeros(1, np.float32)))[1:])
    assert np.ravel([function(), function()]).tolist() == [1, 2, 4, 5]


def test_a_templates_static_is_state_of_each_load(device):
    source = "template <class T> __global__ void f(T *y, const T *x) { static int n; *y = n++; }"
    for _ in range(2):
        op = kb.load_source(source, device=device).f.op("x[] -> y[]", block=1)
        assert np.ravel(jax.jit(lambda x, op=op: (op(x), op(x)))(0.0)).tolist() == [0, 1]


def test_a_stateless_op_is_pure(load):
    assert not jax.make_jaxpr(load("ops.cu").reverse.op(MAP))(jnp.ones(2)).effects


def test_dropped_ops_are_freed(device):
    before = modules_alive()
    for gain in range(3):
        assert amplifier(device, gain)[1](jnp.ones(1)) == gain
        assert jax.jit(amplifier(device, gain)[1])(1.0) == gain
    assert modules_alive() <= before


def test_dropped_ops_are_freed_after_grad_and_vmap(device):
    before = modules_alive()
    for gain in range(3):
        _, op = amplifier(device, gain)
        op.vjp(lambda grad, output, x, op=op: op(grad))
        assert jax.jit(jax.grad(op))(1.0) == jax.grad(op)(1.0) == op(jnp.ones(1)) == gain
        _, op = amplifier(device, gain)
        assert jax.jit(op)(1.0) == jax.jit(jax.vmap(op))(jnp.ones(1)) == gain
        assert jax.vmap(op)(jnp.ones(1)) == gain
    del _, op
    if jax.__version_info__ < (0, 7, 2):  # Its caches keep every graph that was transformed.
        jax.clear_caches()
    assert modules_alive() <= before


def test_what_is_alive_outlives_the_op(device):
    x = jnp.ones(1)
    lowered = jax.jit(amplifier(device, 2)[1]).lower(x)
    compiled = jax.jit(amplifier(device, 3)[1]).lower(x).compile()
    traced = jax.make_jaxpr(amplifier(device, 4)[1])(x)
    exported = serialized(jax.jit(amplifier(device, 5)[1]), x, device)
    op = amplifier(device, 6)[1]
    op(x)
    queued = op(late(x))
    del op
    jax.clear_caches()
    gc.collect()
    assert amplifier(device, 7)[1](x) == 7
    assert (lowered.compile()(x), compiled(x), queued) == (2, 3, 6)
    assert jax.extend.core.jaxpr_as_fun(traced)(x) == [4]
    assert jax.export.deserialize(exported).call(x) == 5


def test_a_stored_program_runs_its_own_op_or_refuses(device, tmp_path, run_python):
    script = """
        import pickle, sys, jax, jax.export, kernbind as kb
        sys.path.append(sys.argv[2])
        from support.jax_names import reopened
        source, device, exported, executable = pickle.loads(open(sys.argv[1], "rb").read())
        jax.config.update("jax_default_device", jax.devices(device)[0])
        x, kept = jax.numpy.ones(1), []
        def make(gain, variant):
            m = kb.load_source(source, device=device, defines={"VARIANT": variant})
            m.gain[...] = gain
            kept.append(m.amplify.op("x[*n] -> y[*n]"))
            kept[-1](x)
        def show(run):
            try:
                print(run()[0])
            except Exception as error:
                print("more than once" in str(error) or "another process" in str(error))
        make(2, 0), make(9, 1), make(3, 1), make(4, 2)
        for program in exported:
            show(lambda: jax.export.deserialize(program).call(x))
        show(lambda: reopened(executable, device)(x))
    """
    x, ops = jnp.ones(1), []
    for gain, variant in (2, 0), (3, 1), (4, 2), (5, 2):
        ops.append(jax.jit(amplifier(device, gain, defines={"VARIANT": variant})[1]))
        assert ops[-1](x) == gain
    executable = serialize_executable.serialize(ops[3].lower(x).compile())
    assert reopened(executable, device)(x) == 5
    stored = AMPLIFY, device, [serialized(ops[i], x, device) for i in (0, 1, 3)], executable
    (tmp_path / "stored").write_bytes(pickle.dumps(stored))
    printed = run_python(script, tmp_path / "stored", TESTS)
    assert printed.split() == ["2.0", "True", "True", "True"]


def test_an_exported_program_keeps_every_call(m, draw, device):
    x = jnp.zeros(1)
    again = jax.export.deserialize(serialized(jax.jit(lambda x: draw(x) + draw(x)), x, device))
    assert (again.call(x), again.call(x)) == (1, 5)
