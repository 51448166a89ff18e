"""What a call must know of a PyTorch tensor beyond DLPack.

DLPack shows neither that a tensor needs a gradient nor that it is a lazily negated or conjugated
view, and autograd must be told of a write. Asking through Python costs more than the launch. So
the extension calls a few of PyTorch's exported functions, and reads the tensor's dispatch keys,
which decide the rest. An op also makes its outputs so, and reads the thread's keys to see whether
it may skip the dispatcher. Where these are is found here, on samples; nothing is linked. If any of
it fails, the methods below are used for every tensor, and ops go through the dispatcher.
"""

from __future__ import annotations

import ctypes
import functools
import os
import sys
from typing import Any

from kernbind._errors import ArgumentValueError

_WORD = 8
_IMPL_SIZE = 256  # The dispatch keys lie well within this.
_DESCRIBE = "_ZN2at17toDLPackNonOwningERKNS_6TensorEP8DLTensor"
_EMPTY = "_ZN2at6detail{}EN3c108ArrayRefIlEENS1_10ScalarTypeE{}INS1_12MemoryFormatEE"
_DTYPES = (
    "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 "
    "float8_e4m3fn float8_e5m2 complex64 complex128"
)


def _offset_of(values: list[int], addresses: list[int], limit: int) -> int:
    for offset in range(_WORD, limit, _WORD):
        if [ctypes.c_uint64.from_address(at + offset).value for at in addresses] == values:
            return offset
    raise LookupError


def _function(torch: Any, library: str, symbol: str) -> int:
    """Also finds this thread's copy of a thread-local variable. 0 if there is none."""
    try:
        loaded = ctypes.CDLL(os.path.join(torch.__path__[0], "lib", library), os.RTLD_NOLOAD)
    except OSError:
        return 0
    return ctypes.cast(getattr(loaded, symbol, 0), ctypes.c_void_p).value or 0


def _find_native(torch: Any) -> tuple[int, ...]:
    # The first tensor may be met while PyTorch traces.
    with torch.utils._python_dispatch._disable_current_modes(), torch._C._DisableFuncTorch():
        plain, pair = (torch.zeros(1, dtype=d, device="cpu") for d in (torch.float, torch.cfloat))
        samples = [plain, plain._neg_view(), pair.conj()]
    impls = [sample._cdata for sample in samples]
    keys = [torch._C._dispatch_keys(sample).raw_repr() for sample in samples]
    if len(set(keys)) < len(samples):
        raise LookupError
    return (
        _offset_of(impls, [id(sample) for sample in samples], torch._C.TensorBase.__basicsize__),
        _offset_of(keys, impls, _IMPL_SIZE),
        _function(torch, "libc10.so", "_ZNK3c1010TensorImpl13requires_gradEv"),
        _function(torch, "libtorch_cpu.so", "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE"),
        _function(torch, "libc10.so", "_ZN3c108GradMode10is_enabledEv"),
        _function(torch, "libtorch_cpu.so", _DESCRIBE + "b")
        or _function(torch, "libtorch_cpu.so", _DESCRIBE),
    )


def _scalar_types(torch: Any) -> dict[str, int]:
    found = {
        n: _function(torch, "libtorch_cpu.so", f"aoti_torch_dtype_{n}") for n in _DTYPES.split()
    }
    return {name: ctypes.CFUNCTYPE(ctypes.c_int32)(at)() for name, at in found.items() if at}


def _raw_keys(torch: Any, *names: str) -> int:
    first, second = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, x)) for x in names)
    return int((first | second).raw_repr())


def _harmless_keys(torch: Any, included: int) -> int:
    """The keys that every thread starts with. PyTorch stores how the thread's differ from those."""
    usual = _raw_keys(torch, "BackendSelect", "ADInplaceOrView")
    with torch._C._IncludeDispatchKeyGuard(torch._C.DispatchKey.Functionalize):
        now = torch._C._dispatch_tls_local_include_set().raw_repr()
        return (
            usual if included and ctypes.c_uint64.from_address(included).value == now ^ usual else 0
        )


class Support:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        try:
            found = _find_native(torch)
        except (LookupError, AttributeError, OSError, RuntimeError):
            found = (0,)
        if len(found) < 5 or not all(found[:5]):
            found = (0, 0, 0, 0, 0, 0)
        exchange = getattr(torch.Tensor, "__dlpack_c_exchange_api__", None)
        self.native = (torch.Tensor, exchange, *found)
        try:
            harmless = _harmless_keys(torch, self.included_keys()) if found[0] else 0
        except (AttributeError, RuntimeError):
            harmless = 0
        self.for_ops = (
            _function(torch, "libtorch_cpu.so", _EMPTY.format("9empty_cpu", "bSt8optional")),
            _function(
                torch,
                "libtorch_cuda.so",
                _EMPTY.format("10empty_cuda", "St8optionalINS1_6DeviceEES5_"),
            ),
            _function(torch, "libtorch_python.so", "_Z16THPVariable_WrapON2at10TensorBaseE"),
            _scalar_types(torch),
            harmless,
            vars(torch.autograd.forward_ad),
            sys.intern("_current_level"),
            _raw_keys(torch, "AutocastCPU", "AutocastCUDA") if harmless else 0,
        )

    def included_keys(self) -> int:
        """The address of the calling thread's."""
        return _function(self._torch, "libc10.so", "_ZN3c104impl26raw_local_dispatch_key_setE")

    def allocate(self, shape: tuple[int, ...], dtype: str, ordinal: int, record: object) -> Any:
        """See `_interop.ALLOCATORS`."""
        device = "cpu" if ordinal < 0 else f"cuda:{ordinal}"
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=device)

    def check(self, tensor: Any) -> bool:
        """Refuses what a kernel would misread. Returns whether the tensor has a version counter."""
        if tensor.requires_grad and self._torch.is_grad_enabled():
            raise ValueError(
                "needs a gradient, and autograd cannot see a direct call; make the function an "
                "op with .op(), or pass .detach() or call under torch.no_grad()"
            )
        if tensor.is_neg() or tensor.is_conj():
            raise ValueError("is a lazy view; pass .resolve_conj().resolve_neg()")
        if tensor._is_zerotensor():
            raise ValueError("is a gradient that stands for zeros and has no memory; pass .clone()")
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


def proxy_mode(torch: Any) -> Any:
    """The mode by which make_fx, torch.export or torch.compile is tracing; or None."""
    key = torch._C._TorchDispatchModeKey.PROXY
    return torch._ops._get_dispatch_mode_pre_dispatch(key) or torch._C._get_dispatch_mode(key)


def is_tracing(torch: Any) -> bool:
    """Whether PyTorch is making a graph of this thread's code, or running it on fake tensors."""
    if getattr(torch.__spec__, "_initializing", False):  # Another thread is importing it.
        return False
    core, modes = torch._C, torch.utils._python_dispatch
    # Asking for a mode is slow. The stack leaves out the modes that come before dispatch.
    may_have_mode = core._len_torch_dispatch_stack() or modes.is_in_torch_dispatch_mode()
    if may_have_mode and (
        core._get_dispatch_mode(core._TorchDispatchModeKey.FAKE) or proxy_mode(torch)
    ):
        return True
    # torch.jit.trace records an autograd function as one call. Forward mode is off inside one.
    return bool(
        core._is_tracing() and (core._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    )


def is_watching(torch: Any) -> bool:
    """Whether a tracer, a transform of torch.func or forward mode must see each use of a tensor."""
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    return has_tangents or torch._C._are_functorch_transforms_active() or is_tracing(torch)


def check_direct_call(function: Any, library: Any, args: list[Any], tensors: list[Any]) -> None:
    """The extension asks when PyTorch may be tracing, or in forward mode, and at the first call."""
    from kernbind._core import attach_torch

    torch = sys.modules["torch"]
    if getattr(torch.__spec__, "_initializing", False):  # Another thread is importing it.
        return
    attach_torch(support())
    if any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise ArgumentValueError(
            f"{function.__name__}(): an argument has a tangent, and forward mode cannot see a "
            "direct call; pass .detach(), or call inside a torch.autograd.Function with a jvp"
        )
    # A function of plain numbers and no state gives a constant, which a trace may hold.
    if is_tracing(torch) and (
        library.has_state or not all(isinstance(x, (int, float, str)) for x in args)
    ):
        raise ArgumentValueError(
            f"{function.__name__}(): PyTorch is tracing, and would leave a direct call out of its "
            "graph; make the function an op with .op()"
        )
