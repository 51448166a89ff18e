"""A user's tests, which pass on a real GPU. test_python_command.py runs them with none."""

import copy
import io
import threading

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

import kernbind as kb

CUDA = torch.device("cuda:0")


def ones(*shape, **named):
    return torch.ones(*shape, device="cuda", **named)


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2).cuda(),
        lambda: torch.ones(2).cuda(0, non_blocking=True),
        lambda: torch.ones(2).to("cuda", torch.half),
        lambda: torch.ones(2).to(device=0),
        lambda: torch.ones(2).to(ones(1)),
        lambda: torch.ones(2).type_as(ones(1)),
        lambda: torch.ones(2).type(torch.cuda.IntTensor),
        lambda: torch.ones(2).type(ones(1).type()),
        lambda: torch.ones(2, pin_memory=True).pin_memory().cuda(),
        lambda: torch.tensor([1, 1], device=CUDA),
        lambda: torch.as_tensor(np.ones(2), device="cuda"),
        lambda: torch.cuda.FloatTensor([1, 1]),
        lambda: torch.cuda.LongTensor(2).fill_(1),
        lambda: ones(0).new_ones(2),
        lambda: ones(4)[::2].contiguous().double(),
        lambda: torch.ones_like(ones(2)),
        lambda: torch.cat([ones(1), ones(1)]).sort().values,
        lambda: ones(2) * torch.tensor(1),
        lambda: nn.functional.one_hot(ones(2, dtype=torch.long))[:, 1],
        lambda: copy.deepcopy(nn.Parameter(ones(2))).data,
        lambda: torch.vmap(lambda x: x * x.is_cuda)(ones(2)),
        lambda: torch.compile(lambda x: x * 1, backend="eager", fullgraph=True)(ones(2)),
        lambda: torch.jit.CompilationUnit("def f(x):\n return x * 1\n").f(ones(2)),
    ],
)
def test_on_the_device(make):
    x = make()
    assert (x.is_cuda, x.is_cpu, x.device, x.get_device()) == (True, False, CUDA, 0)
    assert x.tolist() == [1, 1]


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.ones(2),
        lambda: ones(2).cpu(),
        lambda: ones(2).to("cpu"),
        lambda: ones(2).to(torch.ones(1)),
        lambda: ones(2).type(torch.FloatTensor),
        lambda: torch.ones_like(ones(2), device="cpu"),
        lambda: torch.zeros(2).copy_(ones(2)),
        lambda: torch.ones(1).expand_as(ones(2)),
    ],
)
def test_on_the_host(make):
    x = make()
    assert (x.is_cuda, x.device.type, x.numpy().tolist()) == (False, "cpu", [1, 1])


def test_moving_copies_only_between_devices():
    array = np.zeros(2)
    host = torch.from_numpy(array)
    for moved in host.cuda(), torch.as_tensor(array, device="cuda"):
        assert moved.cuda() is moved.to(CUDA) is torch.as_tensor(moved, device="cuda") is moved
        moved += 1
    assert (host.is_cuda, array.tolist()) == (False, [0, 0])
    assert ones(2).to("meta").is_meta
    with pytest.raises(RuntimeError):
        torch.ones(1, device="cuda:99")


def test_default_device():
    with torch.device("cuda"):
        assert nn.Linear(2, 2).weight.is_cuda
        assert not torch.ones(1, device="cpu").is_cuda
    torch.set_default_device("cuda")
    assert torch.tensor([1]).is_cuda
    torch.set_default_device(None)
    assert not torch.ones(1).is_cuda


class Double(torch.autograd.Function):
    """Like most wrappers of a kernel, this refuses a tensor on the host."""

    @staticmethod
    def forward(ctx, x):
        assert x.is_cuda
        ctx.save_for_backward(x)
        return 2 * x, 3 * x, x.cpu()

    @staticmethod
    def backward(ctx, first, second, third):
        assert [x.is_cuda for x in (*ctx.saved_tensors, first, second, third)] == [1, 1, 1, 0]
        return 2 * first + 3 * second + third.to(first.device)


def test_gradients():
    host, seen = torch.ones(3, requires_grad=True), []
    x = host.cuda()
    x.register_hook(lambda grad: seen.append(grad.is_cuda))
    checkpoint(lambda x: Double.apply(x)[0].sin(), x, use_reentrant=False)[1].cpu().backward()
    assert (seen, host.grad.is_cuda) == ([True], False)
    grads = torch.autograd.grad(Double.apply(x := host.cuda())[1].sum(), [x, host])
    assert [(grad.is_cuda, grad.tolist()) for grad in grads] == [(1, [3] * 3), (0, [3] * 3)]
    leaf = ones(2, dtype=torch.double, requires_grad=True)
    for fast in False, True:
        assert torch.autograd.gradcheck(lambda x: Double.apply(x)[:2], leaf, fast_mode=fast)


def test_training():
    model = nn.Sequential(nn.Linear(2, 2), nn.BatchNorm1d(2), nn.Dropout()).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    with torch.autocast("cuda"):
        y = model[0](ones(4, 2))
        assert (y.dtype, torch.is_autocast_enabled()) == (torch.half, True)
    model(y.float()).sum().backward()
    optimizer.step()
    assert all(x.is_cuda and x.grad.is_cuda for x in model.parameters())
    torch.save([model.state_dict(), torch.ones(1)], file := io.BytesIO())
    for where, sides in (None, [1, 0]), ("cpu", [0, 0]), ("cuda", [1, 1]):
        state, other = torch.load(io.BytesIO(file.getvalue()), where, weights_only=True)
        assert [state["0.bias"].is_cuda, other.is_cuda] == sides
    assert not any(x.is_cuda for x in model.to("cpu").state_dict().values())


def test_an_operator_gets_the_kernel_of_its_device():
    @torch.library.custom_op("user::which", mutates_args=(), device_types="cuda")
    def which(x: torch.Tensor) -> torch.Tensor:
        return torch.full((1,), int(x.clone().is_cuda), device=x.device)

    with pytest.raises(NotImplementedError, match="CPU"):
        which(torch.ones(1))
    which.register_kernel("cpu", lambda x: torch.full((1,), 7))
    assert (which(ones(1)).item(), which(torch.ones(1)).item()) == (1, 7)


def test_kernbinds_own_ops():
    m = kb.load_source("__global__ void up(float *y, const float *x) { *y = *x + 1; }")
    up = m.up.op("x[1] -> y[1]", grid=1, block=1)
    for _ in range(2):  # A second call may take a faster path.
        torch.testing.assert_close(up(ones(1)), 2 * ones(1))


def test_threads():
    made = []
    thread = threading.Thread(target=lambda: made.append(ones(1) + 1))
    thread.start()
    thread.join()
    assert made[0].is_cuda


def test_random_numbers():
    def draw():
        torch.cuda.manual_seed(1)
        generator = torch.Generator("cuda").manual_seed(2)
        assert isinstance(generator, torch.Generator)
        return torch.rand(2, device="cuda") + torch.rand(2, device="cuda", generator=generator)

    assert torch.equal(draw(), draw())


def test_streams_and_timing():
    assert (torch.cuda.is_available(), torch.cuda.current_device()) == (True, 0)
    assert torch.cuda.get_device_capability()[0] == torch.cuda.get_device_properties(0).major
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.device(0), torch.cuda.stream(stream):
        start.record()
        ones(1000).sum()
        end.record()
    torch.cuda.synchronize()
    assert start.elapsed_time(end) > 0


def test_profiler():
    kinds = torch.profiler.ProfilerActivity
    with torch.profiler.profile(activities=[kinds.CPU, kinds.CUDA]) as profile:
        ones(2).sum()
    assert "aten::sum" in profile.key_averages().table(sort_by="cuda_time_total")
