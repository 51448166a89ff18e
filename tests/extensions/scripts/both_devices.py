"""A user's tests of sources/drop_in.cu, which pass on a GPU and under `kernbind python`."""

from pathlib import Path

import pytest
import torch
from torch.utils.cpp_extension import load

import kernbind as kb

m = load("drop_in", [str(Path(__file__).parents[1] / "sources/drop_in.cu")])
step = torch.ops.drop_in.step
torch.library.register_fake("drop_in::step", lambda x, *args, **named: torch.empty_like(x))
torch.library.register_autograd("drop_in::step", lambda ctx, grad: (step(grad), None))


@pytest.mark.parametrize("function", [m.step, step])
@pytest.mark.parametrize(("where", "expected"), [("cuda", 1), ("cpu", -1)])
def test_each_device_takes_its_own_path(function, where, expected):
    y = function(torch.zeros(2, device=where))
    assert (y.device.type, y.tolist()) == (where, [expected] * 2)


def test_a_host_tensor_is_refused():
    assert m.step_cuda(times=3, x=torch.zeros(1).cuda()).item() == 3
    with pytest.raises(RuntimeError, match="x must be a CUDA tensor"):
        m.step_cuda(torch.zeros(1))


def test_results_are_where_the_extension_put_them():
    given = [torch.ones(1), torch.ones(1).cuda()]
    assert [x.is_cuda for x in m.inner.swap_devices(given)] == [True, False]
    assert [x.is_cuda for x in given] == [False, True]


def test_opcheck():
    """This compares a traced backward with an eager one, so each must reach the CUDA kernel."""
    torch.library.opcheck(step.default, (torch.ones(3, device="cuda", requires_grad=True), 2.0))


@pytest.mark.skipif("os.environ.get('KERNBIND_CHECK') != '1'")
def test_an_overrun():
    with pytest.raises(kb.CheckError, match="overrun"):
        step(torch.ones(3).cuda(), beyond=1)
