"""These tests are written for a GPU. `kernbind check -m pytest` runs them with none."""

import pytest
import torch
from swiglu import swiglu


@pytest.mark.parametrize("shape", [(0,), (7,), (33, 40)])
def test_values(shape: tuple[int, ...]) -> None:
    gate, up = torch.randn(2, *shape, device="cuda")
    torch.testing.assert_close(swiglu(gate, up), torch.nn.functional.silu(gate) * up)


def test_gradients() -> None:
    gate, up = (torch.randn(3, 4).double().cuda().requires_grad_() for _ in range(2))
    assert torch.autograd.gradcheck(lambda a, b: swiglu(a.T, b.T), (gate, up))


def test_host_tensors_are_refused() -> None:
    with pytest.raises(RuntimeError, match="needs CUDA tensors"):
        swiglu(torch.ones(2), torch.ones(2))
