"""SwiGLU as one fused kernel."""

from typing import Any

import torch

from . import _C


class _SwiGLU(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        ctx.save_for_backward(gate, up)
        return _C.forward(gate, up)

    @staticmethod
    def backward(ctx: Any, d_y: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(_C.backward(d_y, *ctx.saved_tensors))


swiglu = _SwiGLU.apply
