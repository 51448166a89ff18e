"""Ops under torch.autocast."""

import pytest
import torch

import kernbind as kb
from support.ops import ADD, MAP, differentiable_product

BF16, F16, F32 = torch.bfloat16, torch.float16, torch.float32
NEEDS_RULES = pytest.mark.skipif(
    not hasattr(torch.library, "register_autocast"), reason="this PyTorch has no register_autocast"
)


@pytest.fixture
def m(load):
    torch.compiler.reset()
    return load("op_torch.cu")


@pytest.fixture
def times(m):
    return differentiable_product(m.times)


@pytest.fixture
def full(device):
    return lambda value, dtype: torch.full((2, 2), value, dtype=dtype, device=device)


@pytest.fixture(params=["eagerly", "compiled"])
def run(request, device):
    """Calls a function under autocast."""

    def call(function, *args):
        if request.param == "compiled":
            function = torch.compile(function, fullgraph=True, backend="aot_eager")
        with torch.autocast(device, BF16):
            return function(*args)

    return call


def described(*tensors):
    return [(x.dtype, x.flatten()[0].item()) for x in tensors]


def test_inputs_are_cast_to_what_the_function_takes(m, times, run, full, device):
    gather, halve = m.gather.op("x[k], at[n] -> y[n]", threads="n"), m.halve.op(MAP)
    total, negate, operator = m.sum.op(ADD), m.negate.op(MAP), times.torch_op
    at = torch.zeros(1, dtype=torch.int32, device=device)

    def function(low, half, single):
        fixed = times(low, half), operator(low, single), gather(low[0], at), halve(single)
        return *fixed, total(low, low), total(low, single), total(half, low), negate(low)

    assert described(*run(function, full(3, BF16), full(5, F16), full(7, F32))) == [
        *[(F32, 15), (F32, 21), (F32, 3), (F16, 3.5)],
        *[(BF16, 6), (F32, 10), (F32, 8), (F32, -3)],
    ]


def test_nothing_else_is_cast(m, times, full, device):
    low = full(1, BF16)
    with pytest.raises(TypeError, match="needs float32, got bfloat16"):
        times(low, low)
    with torch.autocast(device):
        with pytest.raises(TypeError, match="needs float32, got int32"):
            times(low, low.int())
        with pytest.raises(TypeError, match="needs float32, got bfloat16"):
            m.times[1, 4](low.float(), low, low, 4)
        with torch.autocast(device, enabled=False), pytest.raises(TypeError, match="bfloat16"):
            times(low, low)
        with torch.inference_mode():
            assert described(times(low, low), times.torch_op(low, low)) == [(F32, 1)] * 2


@NEEDS_RULES
def test_a_registered_rule_wins(m, run, full, device):
    total, plain = m.sum.op(ADD), m.sum.op(ADD)
    total.vjp(lambda grad, output, a, b: (grad, grad))
    operator, x = total.torch_op, full(1, F32).requires_grad_()
    torch.library.register_autocast(operator, device, F16)

    def function(x, y, out):
        return total(x, y), operator(x, y), total(y, y), plain(y, y), total(y, y / 4096, out=out)

    results = run(function, x, full(1, F32), full(0, F32))
    assert described(*results) == [(F16, 2), (F16, 2), (F16, 2), (F32, 2), (F32, 1)]
    assert described(*torch.autograd.grad(results[0].sum(), x), total(x, x)) == [(F32, 1), (F32, 2)]


def test_out_and_updated_inputs(m, times, run, full):
    add_into = m.add_into.op("y[*n], x[*n] -> y[*n]")

    def function(low, single):
        return add_into(low, low), times(low, low, out=single), add_into(low, single, out=low)

    low, single = full(3, BF16), full(0, F32)
    assert described(*run(function, low, single)) == [(F32, 6), (F32, 9), (BF16, 12)]
    assert described(low, single) == [(BF16, 12), (F32, 9)]
    with pytest.raises(Exception, match=r"needs the shape \(2, 2\)"):
        run(lambda low, out: times(low, low, out=out), low, torch.stack([low, low]))


@pytest.mark.usefixtures("matmul_route")
def test_the_built_in_ops(run, full):
    def function(low, single, out):
        sums = kb.ops.add(low, single), kb.ops.add(low, single[0, 0]), kb.ops.add(low, 1)
        return *sums, kb.ops.matmul(low, low), kb.ops.matmul(low, single[0], out=out[0])

    assert described(*run(function, full(3, BF16), full(1, F32), full(0, BF16))) == [
        *[(F32, 4), (F32, 4), (BF16, 4)],
        *[(F32, 18), (BF16, 6)],
    ]


def test_a_vjp_runs_in_its_calls_precision(m, times, run, full, device):
    """A float32 op's vjp stays in float32, and a bfloat16 op's vjp may call a float32-only op."""
    exact, total, fine = m.times.op(ADD), m.sum.op(ADD), 1 + 2**-12
    exact.vjp(lambda grad, output, a, b, factor: (grad @ b, None))
    total.vjp(lambda grad, output, a, b: (times(grad, b), None))
    x, y = full(1, F32).requires_grad_(), full(1, BF16).requires_grad_()
    loss = run(
        lambda x, y, b: exact(x, b).sum() + total(y, 3 * y.detach()).sum(), x, y, full(fine, F32)
    )
    with torch.autocast(device, BF16):
        loss.backward()
    assert described(x.grad, y.grad) == [(F32, 2 * fine), (BF16, 3)]


@pytest.mark.parametrize("has_rule", [False, pytest.param(True, marks=NEEDS_RULES)])
def test_function_transforms(times, full, device, has_rule):
    low = full(3, BF16)
    if has_rule:
        torch.library.register_autocast(times.torch_op, device, F32)
    with torch.autocast(device, BF16):
        slopes = torch.vmap(torch.func.grad(lambda x: times(x, x).sum()))(low)
        assert described(slopes, torch.vmap(times)(low, low)) == [(BF16, 6), (F32, 9)]


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_training_with_a_scaler_matches_pytorchs_own(times, device, backend):
    def train(multiply, backend):
        torch.manual_seed(0)
        layer, x = torch.nn.Linear(4, 4, device=device), torch.randn(8, 4, device=device)
        optimizer = torch.optim.SGD(layer.parameters(), lr=0.1)
        scaler = torch.amp.GradScaler(device, init_scale=2.0**20)  # The first steps overflow.

        def loss(x):
            with torch.autocast(device, F16):
                return (multiply(layer(x), x) - 1).square().mean()

        step = torch.compile(loss, fullgraph=True, backend=backend) if backend else loss
        for _ in range(10):
            optimizer.zero_grad()
            scaler.scale(step(x)).backward()
            scaler.step(optimizer)
            scaler.update()
        return layer.weight, scaler.get_scale()

    weight, scale = train(lambda a, b: a.float() * b, None)
    assert 2**10 < scale < 2**20
    torch.testing.assert_close(train(times, backend), (weight, scale), atol=2e-3, rtol=0)
