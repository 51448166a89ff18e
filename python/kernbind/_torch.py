"""What a direct call must know of a PyTorch tensor beyond DLPack.

DLPack shows neither that a tensor needs a gradient nor that it is a lazily negated or conjugated
view, and autograd must be told of a write. Asking through Python costs more than the launch. So
the extension calls three of PyTorch's exported functions, and reads the tensor's dispatch keys,
which decide the rest. Where these are is found here, on sample tensors; nothing is linked or
assumed. If any of it fails, the methods below are used for every tensor.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from typing import Any

_WORD = 8
_IMPL_SIZE = 256  # The dispatch keys lie well within this.
_DESCRIBE = "_ZN2at17toDLPackNonOwningERKNS_6TensorEP8DLTensor"


def _offset_of(values: list[int], addresses: list[int], limit: int) -> int:
    for offset in range(_WORD, limit, _WORD):
        if [ctypes.c_uint64.from_address(at + offset).value for at in addresses] == values:
            return offset
    raise LookupError


def _function(torch: Any, library: str, symbol: str) -> int:
    loaded = ctypes.CDLL(os.path.join(torch.__path__[0], "lib", library), os.RTLD_NOLOAD)
    return ctypes.cast(getattr(loaded, symbol, 0), ctypes.c_void_p).value or 0


def _find_native(torch: Any) -> tuple[int, ...]:
    plain = torch.zeros(1, device="cpu")
    samples = [plain, plain._neg_view(), torch.zeros(1, dtype=torch.cfloat, device="cpu").conj()]
    impls = [sample._cdata for sample in samples]
    keys = [torch._C._dispatch_keys(sample).raw_repr() for sample in samples]
    if len(set(keys)) < len(samples):
        raise LookupError
    return (
        _offset_of(impls, [id(sample) for sample in samples], torch._C.TensorBase.__basicsize__),
        _offset_of(keys, impls, _IMPL_SIZE),
        _function(torch, "libc10.so", "_ZNK3c1010TensorImpl13requires_gradEv"),
        _function(torch, "libtorch_cpu.so", "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE"),
        _function(torch, "libtorch_cpu.so", _DESCRIBE + "b")
        or _function(torch, "libtorch_cpu.so", _DESCRIBE),
    )


class Support:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        try:
            found = _find_native(torch)
        except (LookupError, AttributeError, OSError, RuntimeError):
            found = (0,)
        if not all(found[:4]):
            found = (0, 0, 0, 0, 0)
        exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.native = (torch.Tensor, exchange, *found)

    def check(self, tensor: Any) -> bool:
        """Refuses what a kernel would misread. Returns whether the tensor has a version counter."""
        if tensor.requires_grad and self._torch.is_grad_enabled():
            raise ValueError(
                "needs a gradient, and autograd cannot see a direct call; make the function an "
                "op with .op(), or pass .detach() or call under torch.no_grad()"
            )
        if tensor.is_neg() or tensor.is_conj():
            raise ValueError("is a lazy view; pass .resolve_conj().resolve_neg()")
        if tensor.layout != self._torch.strided or tensor.is_meta:
            raise ValueError("is not a dense tensor with memory; pass .to_dense() on a real device")
        return not tensor.is_inference()

    def export(self, tensor: Any) -> tuple[Any, int]:
        """For a PyTorch without DLPack's exchange table."""
        stream = self._torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
        return self._torch.utils.dlpack.to_dlpack(tensor.detach()), stream

    def bump_version(self, tensor: Any) -> None:
        self._torch.autograd.graph.increment_version(tensor)


@functools.cache
def support() -> Support:
    return Support(sys.modules["torch"])
