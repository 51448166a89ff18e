"""One vjp gives the gradients in PyTorch, JAX and TensorFlow."""

import numpy as np
import pytest

import kernbind as kb
from support.frameworks import gradients
from support.ops import ADD, MAP

xp = pytest.fixture(lambda differentiable: differentiable)  # Only frameworks that have gradients.


def lists(xp, function, *arrays):
    return [xp.list(gradient) for gradient in gradients(xp, function, *arrays)]


def test_the_vjp_gets_the_ops_arguments(xp):
    product, seen = xp.ops().product.op(ADD), []

    @product.vjp
    def _(grad, output, a, b, factor):
        seen.append(factor)
        return product(grad, b, factor), product(grad, a, factor)

    a, b = xp.array([1, 2]), xp.array([3, 4])
    assert lists(xp, product, a, b) == [[3, 4], [1, 2]]
    assert lists(xp, lambda a: product(a, a, factor=10), a) == [[20, 40]]
    assert seen == [1, 10]
    assert lists(xp, lambda a: product(a, b, xp.array(2)), a) == [[6, 8]]


def test_the_output_and_struct_scalars(xp):
    m = xp.ops()
    clip = m.clip.op(MAP)

    @clip.vjp
    def _(grad, output, x, limits, line, edge, negate):
        assert (edge, negate) == (m.Edge.Clamp, False)
        return grad * output * limits.high * line[0]

    assert lists(xp, lambda x: clip(x, m.Range(0, 3), (2, 0)), xp.array([1, 5])) == [[12, 36]]


def test_unused_gradients_are_zeros(xp):
    split = xp.ops().split.op("x[*n] -> doubled[*n], rounded[*n]")
    resize = xp.ops().convert.op("x[*n] -> y: float32[*n]")

    @split.vjp
    def _(grad, output, x):
        return 2 * grad.doubled + resize(grad.rounded) + 100 * resize(output.rounded)

    assert lists(xp, lambda x: split(x).doubled, xp.array([1.5])) == [[102]]


def test_none_and_integer_inputs(xp):
    gather = xp.ops().gather.op("x[n], index[count] -> y[count]", threads="count")
    gather.vjp(lambda grad, output, x, index: (gather(grad, index), None))
    swap = xp.array([1, 0], np.int32)
    assert lists(xp, lambda x: gather(x, swap) * xp.array([5, 7]), xp.array([0, 0])) == [[7, 5]]
    add = xp.ops().add.op(ADD)
    add.vjp(lambda grad, output, a, b: (grad, None))
    assert lists(xp, add, xp.array([1]), xp.array([1])) == [[1], [0]]


def test_second_derivatives(xp):
    product = xp.ops().product.op(ADD)
    product.vjp(lambda grad, output, a, b, factor: (product(grad, b), product(grad, a)))

    def slope(x):
        cube = lambda x: product(product(x, x), x)  # noqa: E731
        if xp.name != "torch":
            return gradients(xp, cube, x)[0]
        return __import__("torch").autograd.grad(cube(x).sum(), x, create_graph=True)[0]

    assert lists(xp, slope, xp.array([1, 2])) == [[6, 12]]


def test_each_op_has_its_own_vjp(xp):
    first, second, bare = (xp.ops().square.op(MAP) for _ in range(3))
    first.vjp(lambda grad, output, x: grad * 3)
    second.vjp(lambda grad, output, x: grad * 5)
    x = xp.array([1])
    assert lists(xp, lambda x: first(x) + second(x), x) == [[8]]
    first.vjp(lambda grad, output, x: grad * 7)
    assert lists(xp, first, x) == [[7]]
    with pytest.raises(kb.Error, match=r"square\(\) cannot be differentiated.*@op.vjp"):
        gradients(xp, bare, x)


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda g, y, a, b: g, r"for each of \(a, b\); it returned 1"),
        (lambda g, y, a, b: (g, g[:1]), r"gave 'b' a gradient of shape \(1,\), expected \(2,\)"),
        (lambda g, y, a, b: (g > 0, g), "gave 'a' a gradient of bool, expected float32"),
        (lambda g, y, a, b: (g, 1.0), "gave 'b' a gradient that is a float, not an array"),
    ],
)
def test_a_wrong_vjp(xp, backward, message):
    add, x = xp.ops().add.op(ADD), xp.array([1, 2])
    add.vjp(backward)
    with pytest.raises(kb.Error, match=message):
        gradients(xp, add, x, x)


def test_a_scalar_has_no_silent_zero_gradient(xp):
    scale, x = xp.ops().scale.op(MAP), xp.array([1, 2])
    scale.vjp(lambda grad, output, x, alpha, offset: scale(grad, alpha))
    with pytest.raises(Exception, match="cannot be differentiated by its scalar 'alpha'"):
        gradients(xp, lambda alpha: scale(x, alpha), xp.array(2))
