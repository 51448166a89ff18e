"""Which op a PyTorch graph runs, how often it runs it, and how long it keeps it."""

import copy
import gc
import io
import weakref

import numpy as np
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.jit._trace import trace as jit_trace
from torch.utils.checkpoint import checkpoint

import kernbind as kb
from support.lifetimes import AMPLIFY, amplifier
from support.loading import module_fixture
from support.ops import ADD, MAP, differentiable_product
from support.paths import STORED
from support.torch_modules import Calling

COUNT = """
    __device__ int calls;
    __global__ void count(float *y, const float *x, int n) { if (!threadIdx.x) *y = *x * ++calls; }
"""


@pytest.fixture(autouse=True)
def _afresh():
    torch.compiler.reset()


m = module_fixture("op_torch.cu")


@pytest.fixture
def one(device):
    return torch.ones(1, device=device)


def exported(function, x, strict=False):
    return torch.export.export(Calling(function), (x,), strict=strict)


def compiled(function, x, backend="aot_eager"):
    return torch.compile(function, fullgraph=True, backend=backend)


TRACERS = {
    "aot_eager": compiled,
    "inductor": lambda f, x: compiled(f, x, "inductor"),
    "export": lambda f, x: exported(f, x).module(),
    "strict": lambda f, x: exported(f, x, strict=True).module(),
    "decomposed": lambda f, x: exported(f, x).run_decompositions().module(),
    "make_fx": lambda f, x: make_fx(f)(x),
    "fx": lambda f, x: torch.fx.symbolic_trace(Calling(f)),
}


class TestState:
    @pytest.fixture
    def counter(self, device):
        m = kb.load_source(COUNT, device=device)
        return m, m.count.op("x[n] -> y[n]")

    @pytest.mark.parametrize("tracer", TRACERS)
    def test_each_call_runs_once_and_in_order(self, counter, one, tracer):
        if tracer == "decomposed" and torch.__version__ < "2.6":
            pytest.skip("this PyTorch cannot decompose a program that has effects")
        m, count = counter

        def function(x):
            count(x)
            first, second = count(x), count(x)
            # Other tracers would run an op on a constant at once; symbolic_trace always does.
            constant = x if tracer == "fx" else torch.tensor([1.0], device=one.device)
            return count(constant), second, first

        traced = TRACERS[tracer](function, one)
        if isinstance(traced, torch.fx.GraphModule):
            traced.graph.eliminate_dead_code()
            traced.recompile()
        if tracer == "make_fx":  # It traces by running.
            m.calls[...] = 0
        assert [torch.cat(traced(one)).tolist() for _ in range(2)] == [[4, 3, 2], [8, 7, 6]]

    @pytest.mark.parametrize("recomputes", [False, True])
    def test_a_compiled_backward_repeats_no_call(self, counter, one, recomputes):
        m, count = counter
        count.vjp(lambda grad, output, x: count(grad) * output)

        def function(x):
            return count(x).square()

        whole = (lambda x: checkpoint(function, x, use_reentrant=False)) if recomputes else function
        x = one.requires_grad_()
        if torch.__version__ >= "2.5":  # It began to order effects in a backward pass.
            compiled(whole, x)(x).backward()
            assert (x.grad.item(), m.calls[...]) == (4, 2)
            return
        with pytest.raises(Exception, match="cannot compile a vjp that calls such an op"):
            compiled(whole, x)(x)
        count.vjp(lambda grad, output, x: grad * output)
        compiled(whole, x)(x).backward()
        assert (x.grad.item(), m.calls[...]) == (2, 1)

    @pytest.mark.parametrize("tracer", ["aot_eager", "decomposed"])
    def test_a_variable_is_read_at_each_run(self, device, one, tracer):
        m, amplify = amplifier(device, 0)
        traced = TRACERS[tracer](lambda x: x * amplify(torch.tensor(1.0, device=device)), one)
        for gain in 2, 3:
            m.gain[...] = gain
            assert traced(one).item() == gain

    @pytest.mark.parametrize("tracer", ["aot_eager", "export", "make_fx"])
    def test_a_call_on_a_list_is_made_in_each_run(self, counter, tracer):
        m, count = counter
        x = torch.ones(1)
        traced = TRACERS[tracer](lambda x: x + torch.as_tensor(count([10.0])), x)
        m.calls[...] = 0
        assert [traced(x).item() for _ in range(2)] == [11, 21]

    @pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore::torch.jit.TracerWarning")
    def test_torchscript_keeps_each_call_and_an_autograd_function(self, counter, one):
        m, count = counter

        class Direct(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                m.count[1, 1](y := torch.empty_like(x), x, 1)
                return y

        def function(x):
            count(x)
            return count(x) + Direct.apply(x)

        for x in one, one.clone().requires_grad_():
            traced = jit_trace(function, x, check_trace=False)
            m.calls[...] = 0
            assert [traced(x).item() for _ in range(3)] == [5, 11, 17]

    @pytest.mark.gpu
    def test_in_cuda_graphs(self):
        count = kb.load_source(COUNT, device="cuda").count.op("x[n] -> y[n]")
        step = torch.compile(lambda x: count(x) + count(x), mode="reduce-overhead")
        x = torch.ones(1, device="cuda")
        assert [step(x).item() for _ in range(4)] == [3, 7, 11, 15]


class TestLifetime:
    @pytest.mark.parametrize(
        ("tracer", "way"),
        [
            *((x, "op") for x in TRACERS if x != "strict"),  # PyTorch never frees a strict export.
            *((x, "torch_op") for x in ("aot_eager", "export", "make_fx")),
        ],
    )
    def test_a_graph_keeps_its_op_and_no_longer(self, device, one, tracer, way):
        def trace():
            m, op = amplifier(device, 3)
            op.vjp(lambda grad, output, x: m.amplify.op(MAP)(grad))
            held = [op if way == "op" else op.torch_op]
            traced = TRACERS[tracer](lambda x: held[0](x), x)
            y = traced(x)
            held.clear()
            return traced, y, weakref.ref(op)

        x = one.requires_grad_()
        traced, y, alive = trace()
        gc.collect()
        if isinstance(traced, torch.fx.GraphModule):
            traced = copy.deepcopy(traced)
            gc.collect()
            assert traced(x).item() == 3
        assert torch.autograd.grad(y, x)[0].item() == 3
        del traced, y
        trace()  # PyTorch remembers a little of its last trace.
        gc.collect()
        gc.collect()
        assert alive() is None


SCRIPT = """
    import io, logging, sys, traceback, torch, kernbind as kb
    source, folder, action = sys.argv[1:]
    x = torch.ones(1, requires_grad=True)

    def make(case, gain, slope=None):
        m = kb.load_source(f"{source} // {case}", device="cpu")
        op = m.amplify.op("x[*n] -> y[*n]")
        op.torch_op  # Before the variable and the vjp are set.
        m.gain[...] = gain
        if slope:
            op.vjp(lambda grad, output, x: grad * slope)
        return op

    def save(name, function):
        model = type("Model", (torch.nn.Module,), {"forward": lambda self, x: function(x)})()
        program = torch.export.export(model, (x.detach(),), strict=False)
        torch.export.save(program, f"{folder}/{name}.pt2")

    def load(name, *ops):
        log = io.StringIO()  # PyTorch logs or chains the reason, and raises an error of its own.
        logging.getLogger("torch.export").addHandler(logging.StreamHandler(log))
        try:
            y = torch.export.load(f"{folder}/{name}.pt2").module()(x)
        except (RuntimeError, KeyError):
            is_ours = "is not among this process's" in traceback.format_exc() + log.getvalue()
            return print(name, "refused" if is_ours else "failed")
        print(name, y.item(), *(torch.autograd.grad(y, x)[0].tolist() if name == "vjps" else ()))
"""


@pytest.mark.slow
def test_an_exported_program_finds_its_ops_in_any_order(run_python, tmp_path):
    script = """
    if action == "save":
        small, big = make(1, 2), make(1, 10)
        save("variables", lambda x: big(x) + 100 * small.torch_op(x))
        gentle, steep = make(2, 1, 3), make(2, 1, 7)
        save("vjps", lambda x: steep(x) + 100 * gentle(x))
        small, big = make(3, 2), make(3, 10)
        save("absent", big)
        save("alone", make(4, 2))
        save("unclear", make(5, 2))
        first, second = make(6, 2), make(6, 2)
        save("merged", lambda x: first(x) + second(x))
        gentle, steep = make(7, 1, torch.tensor(3.0)), make(7, 1, torch.tensor(7.0))
        save("tensors", steep)
    else:
        load("variables", make(1, 10), make(1, 2))
        load("vjps", make(2, 1, 7), make(2, 1, 3))
        load("absent", make(3, 2))
        load("alone", make(4, 5))
        load("unclear", make(5, 3), make(5, 4))
        load("merged", make(6, 2))
        load("tensors", make(7, 1, torch.tensor(7.0)), make(7, 1, torch.tensor(3.0)))
    """
    run_python(SCRIPT + script, AMPLIFY, tmp_path, "save")
    assert run_python(SCRIPT + script, AMPLIFY, tmp_path, "load").splitlines() == [
        "variables 210.0",
        "vjps 101.0 307.0",
        "absent refused",
        "alone 5.0",
        "unclear refused",
        "merged refused",
        "tensors refused",
    ]


@pytest.mark.skipif(torch.__version__ < "2.16", reason="a later PyTorch wrote the programs")
def test_stored_programs_load(run_python):
    """program_1 identifies its ops by creation order, and program_2 by their variables' values."""
    script = """
        import sys, torch, kernbind as kb
        source = "__constant__ float gain; __global__ void amplify(float *y, const float *x) "
        modules = [kb.load_source(source + "{ *y = gain * *x; }", device="cpu") for _ in range(2)]
        ops = [m.amplify.op("x[1] -> y[1]") for m in modules]
        ops[0].vjp(lambda grad, output, x: grad)
        for version, gains in (1, (2, 10)), (2, (10, 2)):
            modules[0].gain[...], modules[1].gain[...] = gains
            program = torch.export.load(f"{sys.argv[1]}/program_{version}.pt2")
            print(program.module()(torch.ones(1)).item())
    """
    assert run_python(script, STORED).split() == ["210.0", "210.0"]


def test_an_edited_vjp_is_used_by_the_operator(m, one):
    op, x = m.times.op(ADD), one.requires_grad_()
    operator, slope = op.torch_op, [0]
    assert op.torch_op is operator
    step = torch.compile(lambda x: operator(x, x), fullgraph=True)
    for slope[0] in 3, 4:  # The second could come from the compiled function, or from the disk.
        op.vjp(lambda grad, output, a, b, factor: (grad * slope[0], None))
        assert torch.autograd.grad(step(x), x)[0].item() == slope[0]


def test_vjps_that_hold_other_values_have_other_names(m):
    class Scaler:
        def __init__(self, slope, unread):
            self.slope, self.unread, self.itself = slope, unread, self

        def __call__(self, grad, output, x):
            return grad * self.itself.slope

    def closure(held):
        return lambda grad, output, x: grad * held[0]

    def mark(vjp):
        op = m.line.op(MAP)
        op.vjp(vjp)
        return op.torch_op.name().rpartition("_v")[2]

    for make in (
        Scaler,
        lambda *values: Scaler(*values).__call__,
        lambda slope, _: closure([slope]),
        lambda slope, _: closure({0: slope}),
        lambda slope, _: closure(np.float32([slope])),
    ):
        assert mark(make(2, 0)) == mark(make(2, 1)) != mark(make(3, 0))


def test_symbolic_trace(m, device):
    times, line = differentiable_product(m.times), m.line.op(MAP)
    weight = torch.full((2,), 2.0, device=device)

    def function(x):
        y = line(x.detach(), m.Line(2, 1))
        times(y, weight, out=y)
        return times(x, x, factor=x.shape[0]), kb.ops.add(y, 1)

    traced, file = torch.fx.symbolic_trace(Calling(function)), io.BytesIO()
    traced.graph.eliminate_dead_code()
    traced.recompile()
    torch.save(traced, file)
    file.seek(0)
    x = torch.tensor([1.0, 3.0], device=device, requires_grad=True)
    for model in traced, torch.load(file, weights_only=False):
        squares, lines = model(x)
        assert (squares.tolist(), lines.tolist()) == ([2, 18], [7, 15])
        assert torch.autograd.grad(squares.sum(), x)[0].tolist() == [4, 12]
    with pytest.raises(TypeError, match="only an op can be traced"):
        torch.fx.symbolic_trace(lambda x: m.add_into[1, 2](x, x, 2))


def test_vmap_over_a_scalar(m, device):
    times, line = m.times.op(ADD), m.line.op(MAP)
    times.vjp(lambda grad, output, a, b, factor: (times(grad, b, factor), grad * a * factor))
    x, factors = (torch.tensor(v, device=device) for v in ([[1.0, 2], [3, 4]], [10.0, 100]))
    square = lambda x, factor: times(x, x, factor)  # noqa: E731
    expected, slopes = x * x * factors[:, None], 2 * x * factors[:, None]
    for result, wanted in (
        (torch.vmap(square)(x, factors), expected),
        (torch.vmap(square, (None, 0))(x[0], factors), x[0] ** 2 * factors[:, None]),
        (torch.vmap(torch.vmap(square, (0, None)))(x[None], factors[:1]), 10 * x[None] ** 2),
        (torch.vmap(torch.vmap(square, (None, 0)), (0, None))(x, factors)[1, 1], expected[1]),
        (torch.vmap(lambda s: square(2.0, s))(factors).to(device), 4 * factors),
        (torch.vmap(square)(x[:0], factors[:0]), x[:0]),
        (
            torch.vmap(lambda s: line(x[0], {"slope": s, "offset": 1}))(factors),
            x[0] * factors[:, None] + 1,
        ),
        (torch.vmap(torch.func.grad(lambda *a: square(*a).sum()))(x, factors), slopes),
        (torch.func.grad(lambda x: torch.vmap(square)(x, factors).sum())(x), slopes),
        (torch.compile(torch.vmap(square), backend="aot_eager")(x, factors), expected),
    ):
        torch.testing.assert_close(result, wanted)
    with pytest.raises(kb.Error, match="cannot be differentiated by its scalar"):
        torch.vmap(square)(x, factors.requires_grad_())


def test_a_sparse_gradient(m, device):
    times = m.times.op(ADD)
    times.vjp(lambda grad, output, a, b, factor: (times(grad, b), times(grad, a)))
    x, rows = torch.full((3, 2), 3.0, device=device).requires_grad_(), torch.tensor([2, 2, 0])
    for function in times, times.torch_op:
        picked = torch.nn.functional.embedding(rows.to(device), function(x, x), sparse=True)
        assert torch.autograd.grad(picked.sum(), x)[0].tolist() == [[6, 6], [0, 0], [12, 12]]
