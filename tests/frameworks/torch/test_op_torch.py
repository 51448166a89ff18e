"""Ops in PyTorch: autograd, torch.compile, export, function transforms and CUDA graphs."""

import copy
import io
import sys
import threading
from pathlib import Path

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import kernbind as kb
from support.frameworks import torch_capture
from support.loading import load_once, source_path
from support.ops import ADD, MAP, SLOW


@pytest.fixture
def m(load):
    torch.compiler.reset()
    return load("ops.cu")


@pytest.fixture
def random(device):
    torch.manual_seed(0)
    return lambda *shape, **options: torch.randn(*shape, device=device, **options)


def test_opcheck(m, product, random):
    x, leaf = random(6, 4), random(6, 4, requires_grad=True)
    for op, args in [
        (product, (x, leaf)),
        (product, (leaf.detach().T.requires_grad_(), x.T, 0.5)),
        (m.split.op("x[*n] -> doubled[*n], rounded[*n]"), (x,)),
        (m.accumulate.op("y[*n], x[*n] -> y[*n]"), (x, x)),
        (m.resize.op("x[*n] -> y[size]", threads="size"), (x, 30)),
    ]:
        assert set(torch.library.opcheck(op.torch_op, args).values()) == {"SUCCESS"}


def test_gradcheck(product, random):
    args = [random(3, 2, dtype=torch.float64, requires_grad=True) for _ in range(2)]
    for function in product, product.torch_op:
        assert torch.autograd.gradcheck(function, (*args, 2.0), check_batched_grad=True)
        assert torch.autograd.gradgradcheck(function, args)


def counting(backend):
    graphs = []

    def compile_graph(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend(backend)(graph, inputs)

    return graphs, compile_graph


@pytest.mark.parametrize("backend", ["eager", "aot_eager", "inductor"])
def test_compile_with_dynamic_shapes(m, product, random, backend):
    halves = m.resize.op("x[*n] -> y[size]", threads="size", bind={"size": "cdiv(n, 2)"})
    split = m.split.op("x[*n] -> doubled[*n], rounded[*n]")
    resize = m.resize.op("x[*n] -> y[size]", threads="size")

    def function(x, weight):
        plain = x.detach()
        y = product(x.T + 1, weight.T, factor=0.5)
        return y, halves(plain), resize(plain, x.shape[0] + 1) * 2, split(plain).rounded

    graphs, compiler = counting(backend)
    compiled = torch.compile(function, fullgraph=True, dynamic=True, backend=compiler)
    for shape in (3, 5), (4, 9), (7, 2):
        x, weight = random(*shape, requires_grad=True), random(*shape)
        results = compiled(x, weight)
        torch.testing.assert_close(results, function(x, weight))
        torch.testing.assert_close(torch.autograd.grad(results[0].sum(), x)[0], weight / 2)
    assert len(graphs) == 1


def test_compile_with_every_kind_of_argument(m, random):
    clip, scale = m.clip.op(MAP), m.scale.op(MAP)
    row_sums = m.row_sums.op("x[rows, D] -> y[rows]", threads="rows")
    limits, zero = m.Range(-0.5, 0.5), m.Edge.Zero

    def function(x, alpha, target):
        scale(x, alpha, out=target)
        return clip(x, limits, (alpha, 1), zero), row_sums(x), target

    compiled = torch.compile(function, fullgraph=True, dynamic=True)
    for shape, alpha, high in ((5, 3), 2.0, 0.5), ((6, 3), 3.0, 0.5), ((6, 2), 3.0, 0.25):
        x, limits.high = random(*shape), high
        torch.testing.assert_close(compiled(x, alpha, x * 0), function(x, alpha, x * 0))


def test_compile_tells_ops_and_vjps_apart(m, random):
    compiled = torch.compile(lambda op, x: op(x), fullgraph=True, backend="aot_eager")
    x, square = random(3), m.square.op(MAP)
    torch.testing.assert_close(compiled(square, x), x * x)
    torch.testing.assert_close(compiled(m.reverse.op(MAP), x), x.flip(0))
    x.requires_grad_()
    for slope in 2, 3:
        square.vjp(lambda grad, output, x, slope=slope: grad * slope)
        assert torch.autograd.grad(compiled(square, x).sum(), x)[0].tolist() == [slope] * 3


def test_an_op_is_registered_while_another_thread_makes_one(m):
    op, made = m.reverse.op("x[n] -> y[n]"), []

    def interrupt(frame, event, argument):
        """Makes an op inside _ops_named, as another thread could if it ran at that moment."""
        if event == "call" and frame.f_back.f_code.co_name == "_ops_named" and len(made) < 4:
            made.append(m.add.op(ADD))

    sys.setprofile(interrupt)
    try:
        assert op.torch_op is not None
    finally:
        sys.setprofile(None)
    assert made


def test_a_vjp_reads_a_struct_however_it_is_reached(m, random):
    clip, limits, x = m.clip.op(MAP), m.Range(0, 3), random(2, requires_grad=True)
    clip.vjp(lambda grad, output, x, limits, *rest: grad * limits.high)
    function = lambda x: clip(x, limits, (1, 0))  # noqa: E731
    compiled = torch.compile(function, fullgraph=True, backend="aot_eager")
    for y in compiled(x), clip.torch_op(x, '{"low": 0, "high": 3}', "[1, 0]"):
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [3, 3]


def test_compile_reports_a_wrong_shape(m, random):
    compiled = torch.compile(m.add.op(ADD), fullgraph=True, backend="aot_eager")
    with pytest.raises(Exception, match=r"argument 'b' has shape \(3,\)"):
        compiled(random(2), random(3))
    with pytest.raises(Exception, match=r"argument 'b' has shape \(5,\)"):
        compiled(random(4), random(5))


@pytest.mark.slow
def test_compile_is_the_first_use_and_its_cache_keeps_no_old_vjp(run_python, device):
    script = """
        import sys, kernbind as kb
        square = kb.load(sys.argv[1], device=sys.argv[2]).square.op("x[*n] -> y[*n]")
        square.vjp(lambda grad, output, x: square(grad * float(sys.argv[3])))
        import torch
        x = torch.ones(1, device=sys.argv[2], requires_grad=True)
        torch.compile(lambda x: square(x), fullgraph=True)(x).backward()
        print(x.grad.item())
    """
    printed = [run_python(script, source_path("ops.cu"), device, n) for n in (2, 3)]
    assert printed == ["4.0\n", "9.0\n"]


class Model(torch.nn.Module):
    def __init__(self, op):
        super().__init__()
        self.op = op

    def forward(self, x):
        return self.op(x, x + 1, 2.0)


@pytest.mark.parametrize("strict", [False, True])
def test_export(product, random, strict):
    shapes = {"x": {0: torch.export.Dim("rows")}}
    inputs = (random(3, 2),)
    program = torch.export.export(Model(product), inputs, dynamic_shapes=shapes, strict=strict)
    assert product.torch_op in [node.target for node in program.graph.nodes]
    x = random(9, 2, requires_grad=True)
    y = program.module()(x)
    torch.testing.assert_close(y, 2 * x * (x + 1))
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 4 * x + 2)


def test_an_exported_program_has_each_ops_own_vjp(m, random):
    first, second = m.square.op(MAP), m.square.op(MAP)
    first.vjp(lambda grad, output, x: grad)
    second.vjp(lambda grad, output, x: grad * 100)
    program = torch.export.export(Model(lambda x, *_: first(x) + second(x)), (random(1),))
    x = random(1, requires_grad=True)
    assert torch.autograd.grad(program.module()(x), x)[0].item() == 101


def test_an_exported_program_loads_in_a_new_process(run_python, device, tmp_path):
    script = """
        import sys, torch, kernbind as kb
        path, device, program, action = sys.argv[1:]
        modules = [kb.load(path, device=device) for _ in range(2)]
        modules[0].gain[...], modules[1].gain[...] = 2, 100
        first, second = (m.amplify.op("x[*n] -> y[*n]") for m in modules)
        for _ in range(3 if action == "save" else 1):  # As when a notebook's cell is run again.
            add = modules[0].add.op("a[*n], b[*n] -> c[*n]")
            add.torch_op if action == "save" else None
        x = torch.ones(1, device=device)
        class Model(torch.nn.Module):
            def forward(self, x):
                return add(second(x), first(x + 1))
        if action == "save":
            torch.export.save(torch.export.export(Model(), (x,)), program)
        else:
            print(torch.export.load(program).module()(x).tolist())
    """
    source, program = source_path("op_launchers.cu"), tmp_path / "model.pt2"
    run_python(script, source, device, program, "save")
    (tmp_path / "moved.cu").write_bytes(source.read_bytes())
    assert run_python(script, tmp_path / "moved.cu", device, program, "load") == "[104.0]\n"


def test_vmap(m, product, random):
    reverse, x, y = m.reverse.op(MAP), random(4, 3), random(4)
    torch.testing.assert_close(torch.vmap(reverse)(x), x.flip(1))
    torch.testing.assert_close(torch.vmap(reverse, 1, 1)(x), x.flip(0))
    torch.testing.assert_close(torch.vmap(torch.vmap(reverse))(x[None]), x.flip(1)[None])
    torch.testing.assert_close(torch.vmap(product, (1, None))(x, y), x.T * y)
    split = torch.vmap(m.split.op("x[*n] -> doubled[*n], rounded[*n]"))
    torch.testing.assert_close(tuple(split(x)), (2 * x, x.int()))
    assert split(x[:0]).rounded.shape == (0, 3)


def test_function_transforms(product, random):
    x = random(4, 3)
    square = lambda x: product(x, x)  # noqa: E731
    torch.testing.assert_close(torch.vmap(torch.func.grad(lambda x: square(x).sum()))(x), 2 * x)
    torch.testing.assert_close(torch.func.grad(lambda x: torch.vmap(square)(x).sum())(x), 2 * x)
    torch.testing.assert_close(torch.func.jacrev(square)(x[0]), torch.diag(2 * x[0]))
    torch.testing.assert_close(torch.func.functionalize(square)(x), x * x)


def test_forward_mode_is_refused_and_not_dropped(product, random):
    x = random(2)
    product(x, x)
    with torch.autograd.forward_ad.dual_level():
        dual = torch.autograd.forward_ad.make_dual(x, x)
        for function in product, product.torch_op:
            with pytest.raises(NotImplementedError, match="jvp"):
                function(dual, x)


def test_no_derivative_by_a_scalar_is_dropped(product, device):
    x = torch.ones((), device=device)

    def slope(factor):
        return torch.func.grad(lambda y: product(y, y, 2 * factor))(x)

    for function in (lambda s: product(x, x, s), lambda s: product(1.0, 1.0, s), slope):
        for transform in torch.func.jacfwd, torch.func.grad:
            with pytest.raises(kb.Error, match="cannot be differentiated by its scalar"):
                transform(function)(x)
    assert torch.func.jacfwd(lambda y: y * product(x, x, 3 * y.detach()))(x) == 3


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.seen.append(function)
        return function(*args, **(kwargs or {}))


def test_modes_and_tracers_see_the_op(m, random):
    square, x = m.square.op(MAP), random(3)
    square(x)
    with Recorder() as mode:
        square(x)
        other = threading.Thread(target=square, args=(x,))
        other.start()
        other.join()
    assert mode.seen == [square.torch_op]
    graph = torch.fx.experimental.proxy_tensor.make_fx(lambda x: square(x))(x)
    torch.testing.assert_close(graph(x + 1), (x + 1) ** 2)
    assert square(torch.empty(2, 3, device="meta")).shape == (2, 3)


def test_plain_calls_run_no_python(m, random):
    class Failing(torch.nn.Module):  # In PyTorch 2.4, it leaves a dispatch key on the thread.
        def forward(self, x):
            m.add[1, 1](x, x, x, 1)

    with pytest.raises(ValueError, match="PyTorch is tracing"):
        torch.export.export(Failing(), (random(3),), strict=False)
    add, x, weight = m.add.op(ADD), random(3), torch.nn.Parameter(random(3))
    operator, frames = add.torch_op._op, []

    def calls():
        with torch.no_grad():
            add(x, weight), add(x, x, out=weight), operator(x, weight)
        return add(x, x)

    calls()
    sys.setprofile(lambda frame, event, _: event == "call" and frames.append(frame.f_code))
    try:
        result = calls()
    finally:
        sys.setprofile(None)
    package = str(Path(kb.__file__).parent)
    ours = [code.co_name for code in frames if code.co_filename.startswith(package)]
    assert ours == []
    assert (result._use_count(), result._version, result.is_contiguous()) == (1, 0, True)
    assert result.resize_(100).shape == (100,)


def test_gradients_that_stand_for_zeros(product, random):
    x = random(3, requires_grad=True)
    assert torch.autograd.grad(product(x, x).sgn().sum(), x)[0].tolist() == [0, 0, 0]


def test_outputs_are_kept_if_bytecode_cannot_be_read(m, monkeypatch):
    monkeypatch.setattr("dis.get_instructions", lambda code: ())
    monkeypatch.setattr(kb._op.op, "_can_read_bytecode", kb._op.op._can_read_bytecode.__wrapped__)
    scale, x = m.scale.op(MAP), torch.ones(1, device=m.device, requires_grad=True)
    scale.vjp(lambda grad, output, *arguments: output)
    assert torch.autograd.grad(scale(x, 3.0).sum(), x)[0].item() == 3


def test_an_output_may_change_unless_the_vjp_reads_it(m, product, random):
    x, square = random(3, requires_grad=True), m.square.op(MAP)
    torch.testing.assert_close(torch.autograd.grad(product(x, x).add_(1).sum(), x)[0], 2 * x)
    for backward in lambda g, y, x: 2 * g * y / x, lambda g, y, x: (lambda: 2 * g * y / x)():
        square.vjp(backward)
        torch.testing.assert_close(torch.autograd.grad(square(x).sum(), x)[0], 2 * x)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            square(x).add_(1).sum().backward()


def test_compile_with_a_tensor_for_a_scalar(m, random):
    scale, x = m.scale.op(MAP), random(3)
    compiled = torch.compile(lambda x: scale(x, alpha=x.max()), fullgraph=True, backend="aot_eager")
    # By PyTorch 2.11, fullgraph=True lets a number come out of a tensor.
    with torch._dynamo.config.patch(capture_scalar_outputs=torch.__version__ < "2.11"):
        for factor in 1, 2:
            torch.testing.assert_close(compiled(x * factor), x * x.max() * factor**2)


def test_out_and_autograd(m, random):
    scale, weight, saved = m.scale.op(MAP), random(2, requires_grad=True), random(2)
    loss = (weight * saved).sum()
    scale(random(2), 2, out=saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(ValueError, match="autograd cannot follow a call with out="):
        scale(weight, 2, out=saved)
    with torch.no_grad():
        scale(saved, 1, out=weight)
    assert torch.equal(weight, saved)


def test_inputs_keep_their_version(m, random):
    x = random(2)
    m.scale.op(MAP)(x, 2)
    assert x._version == 0


def test_lazy_views_inference_and_bfloat16(m, random):
    x = random(3, dtype=torch.cfloat)
    torch.testing.assert_close(m.swap.op(MAP)(x.conj()), torch.complex(-x.imag, x.real))
    scale = m.scale.op(MAP)
    torch.testing.assert_close(scale(x.conj().imag, 1), -x.imag)
    with torch.inference_mode():
        y = scale(x.real.bfloat16(), 2)
    assert y.is_inference()
    assert torch.equal(y, x.real.bfloat16() * 2)


def test_running_out_of_memory_is_pytorchs_error(m, random):
    huge = m.resize.op("x[n] -> y[size, size]", threads="n")
    with pytest.raises(RuntimeError, match="out of memory|can't allocate"):
        huge(random(1), 2**29)


def test_without_the_short_way(run_python, device):
    script = """
        import sys, torch, kernbind as kb
        from kernbind._base.torch_tensors import support
        support().for_calls = (torch.Tensor, None, 0, 0, 0, 0, 0, 0)
        support().for_ops = (0, 0, 0, {}, 0, {}, "")
        square = kb.load(sys.argv[1], device=sys.argv[2]).square.op("x[*n] -> y[*n]")
        square.vjp(lambda grad, output, x: 2 * grad * x)
        x = torch.full((2, 1), 3.0, device=sys.argv[2], requires_grad=True)
        square(x.T).sum().backward()
        print(square(x.detach()).tolist(), x.grad.tolist())
    """
    assert run_python(script, source_path("ops.cu"), device) == "[[9.0], [9.0]] [[6.0], [6.0]]\n"


def test_a_model_with_an_op_is_copied_and_saved(product, random):
    model, file, x = Model(product), io.BytesIO(), random(2)
    torch.save(model, file)
    file.seek(0)
    for twin in copy.deepcopy(model), torch.load(file, weights_only=False):
        assert torch.equal(twin(x), model(x))


# ---- On the GPU.


@pytest.mark.gpu
def test_side_streams():
    m = load_once("ops.cu", "cuda")
    slow, total = m.slow_copy.op(MAP), m.total.op("x[*n] -> sum[]", threads="n", zeros=["sum"])
    launcher = load_once("op_launchers.cu", "cuda").add.op(ADD)
    for cycles in 0, SLOW:  # Loading code waits for the device, which would hide a race.
        with torch.cuda.stream(torch.cuda.Stream()):
            x = slow(torch.full((4, 6), cycles + 0.0, device="cuda") / SLOW + 1, cycles)
            results = [total(x.T), launcher(x, x).sum(), slow.torch_op(x, 0).sum()]
            is_busy = not torch.cuda.current_stream().query()
            results = [result.item() for result in results]
    assert (is_busy, results) == (True, [48, 96, 48])


@pytest.mark.gpu
def test_cuda_graphs():
    m = kb.load(source_path("ops.cu"), device="cuda")  # Its first calls are made while capturing.
    total = m.total.op("x[*n] -> sum[]", threads="n", zeros=["sum"])
    accumulate, square = m.accumulate.op("y[*n], x[*n] -> y[*n]"), m.square.op(MAP)
    launcher = load_once("op_launchers.cu", "cuda").add.op(ADD)
    x = torch.ones(2, 3, device="cuda")
    with torch_capture() as graph:
        result = total(launcher(accumulate(square(x), x).T, x.T))
    for value in 2, 3:
        x.fill_(value)
        graph.replay()
        assert result.item() == 6 * (value * value + 2 * value)


@pytest.mark.gpu
def test_what_a_graph_cannot_capture_is_refused():
    from_host = load_once("op_launchers.cu", "cuda").add_from_host.op(ADD, host=True)
    x = torch.ones(2, device="cuda")
    with torch_capture() as graph:
        with pytest.raises(ValueError, match="cannot be captured"):
            from_host(x, x)
        y = x + 1
    graph.replay()
    assert y.tolist() == [2, 2]


@pytest.mark.gpu
def test_compile_with_cuda_graphs():
    torch.compiler.reset()
    square = load_once("ops.cu", "cuda").square.op(MAP)
    compiled = torch.compile(lambda x: square(x + 1), fullgraph=True, mode="reduce-overhead")
    for value in range(5):
        assert compiled(torch.full((3,), float(value), device="cuda"))[0] == (value + 1) ** 2


@pytest.mark.gpu
def test_only_the_outputs_are_allocated():
    m, x = load_once("ops.cu", "cuda"), torch.ones(1 << 20, device="cuda")
    ops = [
        (m.add.op(ADD), (x, x), 1),
        (m.add.op(ADD).torch_op, (x, x), 1),
        (m.split.op("x[*n] -> doubled[*n], rounded[*n]"), (x,), 2),
        (m.accumulate.op("y[n], x[n] -> y[n]"), (x, x), 1),
        (lambda a: m.accumulate.op("y[n], x[n] -> y[n]")(a, x, out=a), (x * 1,), 0),
        (m.square.op(MAP), (x[::2],), 2),
    ]
    for op, args, expected in ops:
        count = torch.cuda.memory_stats()["allocation.all.allocated"]
        size = torch.cuda.memory_allocated()
        op(*args)
        assert torch.cuda.memory_stats()["allocation.all.allocated"] - count == expected
        assert torch.cuda.memory_allocated() == size
