"""An op under each of JAX's transformations."""

import ctypes
import gc

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import kernbind as kb
from support.jax_names import P, cpu_mesh, enable_x64, map_one_axis, set_mesh, shard_map
from support.loading import load_once
from support.ops import ADD, MAP, SLOW, differentiable_product


@pytest.fixture
def m(load, device):
    with jax.default_device(jax.devices(device)[0]):
        yield load("ops.cu")


def test_jit_holds_a_custom_call_and_no_callback(m):
    add, x = m.add.op(ADD), jnp.arange(6.0).reshape(2, 3)
    function = jax.jit(lambda x: add(x.T, 2 * x.T) + 1)
    text = function.lower(x).as_text()
    assert "custom_call @kernbind" in text
    assert "callback" not in text
    np.testing.assert_array_equal(function(x), 3 * x.T + 1)


def test_compiled_code_outlives_the_op(m):
    x = jnp.arange(3.0)
    compiled = jax.jit(lambda x: m.evens.op("x[n] -> y[n]", zeros=["y"])(x)).lower(x).compile()
    gc.collect()
    assert compiled(x + 1).tolist() == [1, 0, 3]


def test_traced_scalars(m):
    scale, clip, x = m.scale.op(MAP), m.clip.op(MAP), jnp.arange(3.0)
    function = jax.jit(scale)
    assert [function(x, alpha, 1).tolist() for alpha in (2.0, 3.0)] == [[1, 3, 5], [1, 4, 7]]
    assert jax.vmap(lambda alpha: scale(np.float32([1, 2]), alpha))(x)[2].tolist() == [2, 4]
    clipped = jax.jit(lambda high, line: clip(x, m.Range(0, high), line))(1.0, jnp.array([2.0, 1]))
    assert clipped.tolist() == [1, 3, 3]
    with pytest.raises(TypeError, match="'offset' .* needs an integer"):
        function(x, 1.0, 1.0)


def test_a_shape_needs_a_static_scalar(m):
    resize, x = m.resize.op("x[n] -> y[size]", threads="size"), jnp.ones(1)
    assert jax.jit(resize, static_argnums=1)(x, 2).tolist() == [1, -1]
    with pytest.raises(TypeError, match="shape depends on 'size'.*make it static"):
        jax.jit(resize)(x, 2)


def test_a_traced_scalar_is_checked_when_it_runs(m):
    scale = m.scale.op(MAP, requires="offset >= 0")
    with pytest.raises(Exception, match="it requires offset >= 0; here offset is -1"):
        jax.jit(scale)(jnp.ones(1), 1.0, -1).block_until_ready()


def test_vmap_and_grad(m):
    product, reverse = differentiable_product(m.product), m.reverse.op(MAP)
    x, y = jnp.arange(15.0).reshape(5, 3), jnp.arange(5.0)
    np.testing.assert_array_equal(jax.vmap(reverse)(x), x[:, ::-1])
    np.testing.assert_array_equal(jax.jit(jax.vmap(product, (1, None)))(x, y), x.T * y)
    cube = lambda x: product(product(x, x), x).sum()  # noqa: E731
    np.testing.assert_array_equal(jax.jit(jax.vmap(jax.grad(cube)))(x), 3 * x * x)
    np.testing.assert_array_equal(jax.grad(lambda x: jax.vmap(cube)(x).sum())(x), 3 * x * x)
    np.testing.assert_array_equal(jax.grad(jax.checkpoint(cube))(y), 3 * y * y)


def test_loops_update_in_place(m):
    accumulate, x = m.accumulate.op("y[n], x[n] -> y[n]"), jnp.arange(3.0)
    loop = jax.jit(lambda y: jax.lax.fori_loop(0, 10, lambda _, y: accumulate(y, x), y))
    assert (loop(x).tolist(), x.tolist()) == ([20, 11, 2], [0, 1, 2])
    donating = jax.jit(lambda y: accumulate(y, y), donate_argnums=0)
    assert donating(x + 1).tolist() == [4, 4, 4]


def test_only_the_outputs_are_allocated(m):
    add, x = m.add.op(ADD), jnp.ones(1 << 16)
    memory = jax.jit(add).lower(x, x).compile().memory_analysis()
    assert (memory.output_size_in_bytes, memory.temp_size_in_bytes) == (x.nbytes, 0)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_shard_map(kind):
    m = load_once("ops.cu", "cpu")
    product, reverse = differentiable_product(m.product), m.reverse.op(MAP)
    mesh = cpu_mesh(kind, i=4)
    split, whole = P("i"), P()
    x = jax.device_put(np.arange(8, dtype=np.float32), jax.NamedSharding(mesh, split))
    weight = np.float32([1, 10])

    flipped = jax.jit(shard_map(reverse, mesh=mesh, in_specs=split, out_specs=split))(x)
    assert (flipped.tolist(), len(flipped.devices())) == ([1, 0, 3, 2, 5, 4, 7, 6], 4)
    with pytest.raises(ValueError, match="replicat"):  # JAX knows that the shards differ.
        shard_map(reverse, mesh=mesh, in_specs=split, out_specs=whole)(x)

    def loss(x, weight):
        return jax.lax.psum(product(x, weight).sum(), "i")

    sharded = shard_map(loss, mesh=mesh, in_specs=(split, whole), out_specs=whole)
    with set_mesh(mesh):
        value, (dx, dweight) = jax.jit(jax.value_and_grad(sharded, (0, 1)))(x, weight)
    assert (value, dx.tolist(), dweight.tolist()) == (172, [1, 10] * 4, [12, 16])


def test_shard_map_with_shared_inputs_and_scalars():
    product = differentiable_product(load_once("ops.cu", "cpu").product)
    mesh = cpu_mesh("Auto", i=2, j=2)
    x, weight = np.arange(8, dtype=np.float32).reshape(4, 2), np.float32([1, 10])

    def each(rows, weight, factor):
        scaled = jax.vmap(lambda row: product(row, weight, factor))(rows)
        return product(scaled, np.ones((2, 2), np.float32)), product(weight, weight)

    sharded = shard_map(each, mesh=mesh, in_specs=(P("i"), P(), P()), out_specs=(P("i"), P()))
    for function in sharded, jax.jit(sharded):
        scaled, squares = function(x, weight, jnp.float32(2))
        assert (scaled.tolist(), squares.tolist()) == ((2 * x * weight).tolist(), [1, 100])

    def loss(weight, factor):
        return sum(part.sum() for part in sharded(x, weight, factor))

    assert jax.jit(jax.grad(loss))(weight, 2.0).tolist() == [2 * 12 + 2, 2 * 16 + 20]
    with pytest.raises(kb.Error, match="by its scalar 'factor'"):
        jax.jit(jax.grad(loss, 1))(weight, 2.0)


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_sharded_array_outside_shard_map_is_one_array(kind):
    reverse = load_once("ops.cu", "cpu").reverse.op(MAP)
    reverse.vjp(lambda grad, output, x: reverse(grad))
    mesh = cpu_mesh(kind, i=4)
    with set_mesh(mesh):
        x = jax.device_put(np.arange(8, dtype=np.float32), jax.NamedSharding(mesh, P("i")))
        assert reverse(x).tolist() == [*range(7, -1, -1)]
        grad = jax.jit(jax.grad(lambda x: (reverse(x) * x).sum()))(x)
    assert grad.tolist() == [*range(14, -1, -2)]


def test_shard_map_over_one_axis_of_two():
    reverse, mesh = load_once("ops.cu", "cpu").reverse.op(MAP), cpu_mesh("Auto", i=2, j=2)
    x = jax.device_put(np.arange(8, dtype=np.float32), jax.NamedSharding(mesh, P(("i", "j"))))
    assert jax.jit(map_one_axis(reverse, mesh, "i"))(x).tolist() == [3, 2, 1, 0, 7, 6, 5, 4]


def test_vmap_over_an_explicitly_sharded_batch():
    product = differentiable_product(load_once("ops.cu", "cpu").product)
    mesh = cpu_mesh("Explicit", i=2, j=2)
    host = np.arange(16, dtype=np.float32).reshape(4, 4)
    with set_mesh(mesh):
        for spec in ("i",), ("i", "j"), (None, "j"), (("i", "j"),):
            x = jax.device_put(host, jax.NamedSharding(mesh, P(*spec)))
            squares = jax.vmap(lambda row: product(row, row) + row)
            np.testing.assert_array_equal(jax.jit(squares)(x), host * host + host)
            by_columns = jax.vmap(product, (1, None))(x, host[1])
            np.testing.assert_array_equal(by_columns, host.T * host[1])
            np.testing.assert_array_equal(jax.jit(jax.vmap(jax.vmap(product)))(x, x), host * host)
            slope = jax.jit(jax.grad(lambda x, f=squares: f(x).sum()))(x)
            np.testing.assert_array_equal(slope, 2 * host + 1)


def test_python_numbers_as_inputs(m):
    product = differentiable_product(m.product)
    assert jax.grad(product, (0, 1))(3.0, 4.0) == (4, 3)
    assert jax.grad(jax.grad(lambda x: product(x, x, 2.0)))(3.0) == 4
    assert jax.vjp(product, 3.0, 4.0)[1](2.0) == (8, 6)
    assert jax.grad(lambda x: product(x, 5))(3.0) == 5
    assert jax.jit(m.reverse.op(MAP))(3).dtype == np.float32  # As for the number itself.
    assert jax.jit(product)(3, 0.5) == 1.5
    with enable_x64(True):
        assert jax.grad(lambda x: product(x, np.float32(2)))(3.0) == 2


def test_export_with_symbolic_shapes(m, device):
    halves = m.resize.op("x[*n] -> y[size]", threads="size", bind={"size": "min(cdiv(n, 2), 4)"})
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows, 3"), np.float32)
    check = jax.export.DisabledSafetyCheck.custom_call("kernbind_captured")
    export = jax.export.export(jax.jit(halves), platforms=[device], disabled_checks=[check])
    exported = export(shape)
    assert [exported.call(jnp.ones((rows, 3))).shape for rows in (1, 9)] == [(2,), (4,)]


def test_the_default_device_decides_sm_count(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    resize = load_once("ops.cu", "cpu").resize
    op = resize.op("x[n] -> y[size]", threads="size", bind={"size": "sm_count"})
    with jax.default_device(jax.devices("cpu")[0]):
        assert op(jnp.ones(1)).tolist() == op(np.ones(1, np.float32)).tolist()


def test_64_bit_outputs(m):
    widen = m.convert.op("x[*n] -> y: float64[*n]")
    with pytest.raises(TypeError, match="'y' is float64, .*jax_enable_x64"):
        widen(jnp.ones(1))
    with enable_x64(True):
        assert widen(jnp.ones(1, np.float32)).dtype == np.float64


@pytest.mark.parametrize("other", ["", "__global__ void f(const long *x, float *y) {}"])
def test_64_bit_inputs(other):
    m = kb.load_source("__global__ void f(const double *x, float *y) {}" + other, device="cpu")
    with pytest.raises(TypeError, match="'x' is float64, .*jax_enable_x64"):
        m.f.op("x[1] -> y[1]", block=1)(jnp.ones(1))


def test_numpy_inputs_are_not_narrowed(m):
    gather = m.gather.op("x[n], index[count] -> y[count]", threads="count")
    with pytest.raises(TypeError, match="'index' .* needs int32, got int64"):
        gather(jnp.ones(2), np.array([2**32 + 1]))
    with pytest.raises(TypeError, match="'x' is float64, .*jax_enable_x64"):
        jax.jit(lambda alpha: m.scale.op(MAP)(np.ones(1), alpha))(1.0)


def test_subnormal_numbers_are_kept(m):
    scale, tiny = m.scale.op(MAP), np.full(1 << 16, 1e-40, np.float32)
    assert np.asarray(scale(jax.device_put(tiny), 1.0)).tobytes() == tiny.tobytes()
    assert np.asarray(scale(jax.device_put(np.ones_like(tiny)), 1e-40)).tobytes() == tiny.tobytes()


def test_empty_buffers_beside_others(m):
    total = m.total.op("x[*n] -> sum[]", threads="n", zeros=["sum"])
    assert jax.jit(lambda x: total((x + 1)[3:]))(jnp.ones(3)) == 0


@pytest.mark.parametrize(("xlas", "ours"), [(None, 1), (2, 2), (3, 3), (99, 3)])
def test_the_handlers_are_as_new_as_xla_allows(xlas, ours):
    words = ctypes.c_uint64 * 8  # A version's two numbers share a word, the minor above.
    api, metadata = words(0, 0, 0, 0, (xlas or 0) << 32), words()
    extension = words(0, 1, 0, ctypes.addressof(metadata))
    frame = words(0, ctypes.addressof(extension), ctypes.addressof(api) if xlas else 0)
    ctypes.CDLL(kb._core.__file__).kb_xla_host(frame)
    assert metadata[3] == ours << 32


def test_bfloat16(m):
    y = m.square.op(MAP)(jnp.full(2, 3, jnp.bfloat16))
    assert (y.dtype, y.tolist()) == (jnp.bfloat16, [9, 9])


@pytest.mark.gpu
def test_xlas_stream_and_command_buffers():
    m = load_once("ops.cu", "cuda")
    slow, total = m.slow_copy.op(MAP), m.total.op("x[*n] -> sum[]", threads="n", zeros=["sum"])
    launcher = load_once("op_launchers.cu", "cuda").add.op(ADD)

    def chain(x):
        for _ in range(4):
            x = slow(x + 1, SLOW // 10)
        return total(x), launcher(x * 2, x) + 1

    for options in {}, {"xla_gpu_graph_min_graph_size": 1}:
        function = jax.jit(chain, compiler_options=options)
        for value in range(4):
            summed, tripled = function(jnp.full(5, float(value)))
            assert (summed, tripled[0]) == (5 * (value + 4), 3 * (value + 4) + 1)
