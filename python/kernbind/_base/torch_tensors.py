"""Finds what the extension needs to read PyTorch tensors quickly, and provides the slow path.

A call must find out if a tensor needs a gradient or is a lazily negated or conjugated view, and
must tell autograd of each write. DLPack does neither, and Python would cost more than the launch.
So the extension calls a few of PyTorch's exported functions, and reads the tensor's dispatch keys.
An op allocates outputs the same way, and reads the thread's keys to see if it may skip the
dispatcher.

Nothing is linked: this file looks up the functions, and finds field offsets in sample tensors. If
that fails, the methods of `Support` read every tensor, and ops go through the dispatcher.
"""

import contextlib
import ctypes
import functools
import operator
import os
import struct
import sys
from typing import Any

from kernbind._base import versions
from kernbind._base.constants import constants
from kernbind._base.errors import ArgumentValueError
from kernbind._core import NativeModule, attach_torch

_DTYPE, _DETERMINISTIC = constants("KB_SETTING_", "DTYPE DETERMINISTIC")
_WORD = 8
_IMPL_SIZE = 256  # Bytes of a TensorImpl to search for the dispatch keys.
# In the order of torch_getters in python/ext/ext.h.
_GETTERS = "data_ptr storage_offset dim sizes strides dtype device_type device_index"
_EMPTY = "_ZN2at6detail{}EN3c108ArrayRefIlEENS1_10ScalarTypeE{}INS1_12MemoryFormatEE"
# The symbols of THPVariable_Wrap. Its parameter is a TensorBase &&, a const TensorBase & or a
# TensorBase, depending on PyTorch's version. All three are passed as an address.
_WRAPS = [f"_Z16THPVariable_Wrap{kind}N2at10TensorBaseE" for kind in ("O", "RK", "")]
_THREAD_KEYS = "_ZN3c104impl26raw_local_dispatch_key_setE"
_NOT_FOUND = LookupError, AttributeError, OSError, RuntimeError, TypeError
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
    """Returns the address of `symbol` in one of PyTorch's libraries, or 0 if it is absent. For a
    thread-local variable, the address is that of this thread's copy."""
    try:
        loaded = ctypes.CDLL(os.path.join(torch.__path__[0], "lib", library), os.RTLD_NOLOAD)
    except OSError:
        return 0
    return ctypes.cast(getattr(loaded, symbol, 0), ctypes.c_void_p).value or 0


def _key_set(torch: Any, *names: str) -> Any:
    sets = (torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, name)) for name in names)
    return functools.reduce(operator.or_, sets)


def _stored_keys(torch: Any, keys: Any) -> int:
    """Returns the thread-local word in which PyTorch stores `keys`, XORed with the default keys."""
    address = _function(torch, "libc10.so", _THREAD_KEYS)
    if not address:
        raise LookupError
    with torch._C._ForceDispatchKeyGuard(keys, _key_set(torch, "Undefined")):
        return ctypes.c_uint64.from_address(address).value


def _bits(torch: Any, keys: Any) -> int:
    """Returns the bits of a DispatchKeySet, which older PyTorch versions do not expose."""
    return _stored_keys(torch, keys) ^ _stored_keys(torch, _key_set(torch, "Undefined"))


def _find_for_calls(torch: Any) -> tuple[Any, ...]:
    """Returns the addresses and offsets that `torch_attach` in python/ext/torch.c parses."""
    # Suspend any tracing, since the samples must be real tensors.
    with torch.utils._python_dispatch._disable_current_modes(), torch._C._DisableFuncTorch():
        plain, pair = (torch.zeros(1, dtype=d, device="cpu") for d in (torch.float, torch.cfloat))
        samples = [plain, plain._neg_view(), pair.conj()]
    impls = [sample._cdata for sample in samples]
    keys = [_bits(torch, torch._C._dispatch_keys(sample)) for sample in samples]
    getters = [_function(torch, "libtorch_cpu.so", f"aoti_torch_get_{x}") for x in _GETTERS.split()]
    functions = (
        _function(torch, "libc10.so", "_ZNK3c1010TensorImpl13requires_gradEv"),
        _function(torch, "libtorch_cpu.so", "_ZN5torch8autograd4impl12bump_versionERKN2at6TensorE"),
        _function(torch, "libc10.so", "_ZN3c108GradMode10is_enabledEv"),
        _function(torch, "libtorch_cpu.so", "aoti_torch_delete_tensor_object"),
    )
    if len(set(keys)) < len(samples) or not all((*getters, *functions)):
        raise LookupError
    getters.append(_function(torch, "libtorch_cuda.so", "aoti_torch_get_current_cuda_stream"))
    return (
        struct.pack(f"{len(getters)}P", *getters),
        _offset_of(impls, [id(sample) for sample in samples], torch._C.TensorBase.__basicsize__),
        _offset_of(keys, impls, _IMPL_SIZE),
        *functions,
    )


def _scalar_types(torch: Any) -> dict[str, int]:
    found = {
        n: _function(torch, "libtorch_cpu.so", f"aoti_torch_dtype_{n}") for n in _DTYPES.split()
    }
    return {name: ctypes.CFUNCTYPE(ctypes.c_int32)(at)() for name, at in found.items() if at}


def _ignorable_keys(torch: Any) -> int:
    """Returns the dispatch keys that do not stop an op from bypassing the dispatcher: the default
    keys, and Dense. PyTorch 2.4's fake tensors can leave Dense set, but alone it has no effect."""
    usual = _key_set(torch, "BackendSelect", "ADInplaceOrView")
    return 0 if _stored_keys(torch, usual) else _bits(torch, usual | _key_set(torch, "Dense"))


class Support:
    def __init__(self, torch: Any) -> None:
        self._torch = torch
        self.for_calls = (torch.Tensor, None, 0, 0, 0, 0, 0, 0)
        ignorable = autocast = 0
        with contextlib.suppress(*_NOT_FOUND):
            self.for_calls = (torch.Tensor, *_find_for_calls(torch))
        with contextlib.suppress(*_NOT_FOUND):
            autocast = _bits(torch, _key_set(torch, "AutocastCPU", "AutocastCUDA"))
            ignorable = _ignorable_keys(torch)
        self.for_ops = (
            _function(torch, "libtorch_cpu.so", _EMPTY.format("9empty_cpu", "bSt8optional")),
            _function(
                torch,
                "libtorch_cuda.so",
                _EMPTY.format("10empty_cuda", "St8optionalINS1_6DeviceEES5_"),
            ),
            next(filter(None, (_function(torch, "libtorch_python.so", x) for x in _WRAPS)), 0),
            _scalar_types(torch),
            ignorable,
            vars(torch.autograd.forward_ad),
            sys.intern("_current_level"),
            autocast,
        )

    def use_python_for_ops(self) -> None:
        """Makes every op on tensors reach `Op.__call__`. Call this before the first such call."""
        self.for_ops = (*self.for_ops[:4], 0, *self.for_ops[5:])

    def included_keys(self) -> int:
        """Returns the address of the calling thread's dispatch keys."""
        return _function(self._torch, "libc10.so", _THREAD_KEYS)

    def allocate(self, shape: tuple[int, ...], dtype: str, ordinal: int, record: object) -> Any:
        """Allocates an op's output as a tensor: see `readers.ALLOCATORS`."""
        device = "cpu" if ordinal < 0 else f"cuda:{ordinal}"
        return self._torch.empty(shape, dtype=getattr(self._torch, dtype), device=device)

    def setting(self, which: int) -> int:
        """Returns the value of a `kb_setting`."""
        torch = self._torch
        if which == _DTYPE:
            dtypes = torch.float32, torch.float64, torch.float16, torch.bfloat16
            return dtypes.index(torch.get_default_dtype())
        if which == _DETERMINISTIC:
            return (0, 2, 1)[torch.get_deterministic_debug_mode()]
        matmul = torch.backends.cuda.matmul  # Reading `allow_tf32` may raise in newer versions.
        if hasattr(torch.backends, "fp32_precision"):
            return int(matmul.fp32_precision == "tf32")
        return int(matmul.allow_tf32)

    def note_on_device(self, result: Any, sample: Any) -> None:
        """Gets each new result that is on the CPU back end's device. `kernbind python` replaces
        this. `sample` is an argument, if the function counted every array as on the device."""

    def check(self, tensor: Any, allows_gradient: bool) -> tuple[bool, bool]:
        """Refuses a tensor that a kernel would misread. Returns whether it has a version counter,
        and whether PyTorch's C getters can read it. Just trying them would print an error."""
        versions.require("torch")
        if tensor.requires_grad and not allows_gradient and self._torch.is_grad_enabled():
            raise ValueError(
                "needs a gradient, and autograd cannot see a direct call; make the function an "
                "op with .op(), or pass .detach() or call under torch.no_grad()"
            )
        if tensor.is_neg() or tensor.is_conj():
            raise ValueError("is a lazy view; pass .resolve_conj().resolve_neg()")
        if tensor._is_zerotensor():
            raise ValueError("is an all-zero gradient that has no memory; pass .clone()")
        if tensor.layout != self._torch.strided or tensor.is_meta:
            raise ValueError("is not a dense tensor with memory; pass .to_dense() on a real device")
        core = self._torch._C
        is_wrapper = (
            core._dispatch_keys(tensor).has(core.DispatchKey.Python)
            or self._torch._is_functional_tensor(tensor)
            or tensor.is_nested
        )
        return not tensor.is_inference(), core._has_storage(tensor) and not is_wrapper

    def export(self, tensor: Any) -> tuple[Any, int, int, str | None]:
        """Returns (DLPack capsule, stream, storage offset, dtype). `dtype` is None, except for a
        float8 tensor, which is exported as uint8: then it names the real dtype."""
        torch = self._torch
        stream = torch.cuda.current_stream(tensor.device).cuda_stream if tensor.is_cuda else 0
        name = None
        if tensor.dtype in (torch.float8_e4m3fn, torch.float8_e5m2):  # Older DLPack has neither.
            tensor, name = tensor.view(torch.uint8), str(tensor.dtype).removeprefix("torch.")
        return torch.utils.dlpack.to_dlpack(tensor), stream, tensor.storage_offset(), name

    def bump_version(self, tensor: Any) -> None:
        self._torch.autograd.graph.increment_version(tensor)


@functools.cache
def support() -> Support:
    return Support(sys.modules["torch"])


def slow_path() -> str | None:
    """Returns a note for `kernbind doctor` if calls on this PyTorch's tensors take a slow path."""
    import torch

    versions.require("torch")
    found = support()
    empty_cpu, empty_cuda, wrap, _, ignorable = found.for_ops[:5]
    slow = {
        "each call reads its tensors through Python": not found.for_calls[1],
        "each op goes through the dispatcher": not ignorable,
        "an op makes its outputs through Python": not (
            empty_cpu and wrap and (empty_cuda or not torch.version.cuda)
        ),
    }
    if not any(slow.values()):
        return None
    return (
        f"PyTorch {torch.__version__} lacks functions that kernbind's fast path calls, so "
        f"{', and '.join(what for what in slow if slow[what])}, which costs tens of microseconds"
    )


def proxy_mode(torch: Any) -> Any:
    """Returns the dispatch mode by which make_fx, torch.export or torch.compile traces; or None."""
    key = torch._C._TorchDispatchModeKey.PROXY
    return torch._ops._get_dispatch_mode_pre_dispatch(key) or torch._C._get_dispatch_mode(key)


def is_tracing(torch: Any) -> bool:
    """Whether PyTorch is making a graph of this thread's code, or running it on fake tensors."""
    if getattr(torch.__spec__, "_initializing", False):  # Another thread is importing it.
        return False
    core = torch._C
    try:
        # Getting a mode is slow, so first test if any is active. That takes two tests, since the
        # dispatch stack omits pre-dispatch modes.
        if (
            core._len_torch_dispatch_stack()
            or torch.utils._python_dispatch.is_in_torch_dispatch_mode()
        ) and (core._get_dispatch_mode(core._TorchDispatchModeKey.FAKE) or proxy_mode(torch)):
            return True
    except AttributeError:
        if not versions.is_too_old("torch"):
            raise
        return bool(torch.jit.is_tracing())
    # torch.jit.trace does not trace the body of an autograd.Function, so return False there. Such a
    # body is recognized by forward-mode AD being off, unless inference mode has turned it off.
    return bool(
        core._is_tracing() and (core._is_fwd_grad_enabled() or torch.is_inference_mode_enabled())
    )


def is_watching(torch: Any) -> bool:
    """Whether a tracer, a transform of torch.func or forward mode must see each use of a tensor."""
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    return has_tangents or torch._C._are_functorch_transforms_active() or is_tracing(torch)


def check_direct_call(
    function: Any, native: NativeModule, args: list[Any], tensors: list[Any]
) -> None:
    """Refuses a direct call that PyTorch's tracers or forward-mode AD would miss. The extension
    calls this when either may be active, and at the first call after PyTorch is imported."""
    torch = sys.modules["torch"]
    if getattr(torch.__spec__, "_initializing", False):  # Another thread is importing it.
        return
    attach_torch(support())
    if any(torch.autograd.forward_ad.unpack_dual(x).tangent is not None for x in tensors):
        raise ArgumentValueError(
            f"{function.__name__}(): an argument has a tangent, and forward mode cannot see a "
            "direct call; pass .detach(), or call inside a torch.autograd.Function with a jvp"
        )
    if function.__name__.startswith(("__kb_infer_", "__kb_describe_")):  # They run no kernel.
        return
    # Numbers and strings give a constant result, safe to trace, if the module has no variables.
    if is_tracing(torch) and (
        native.has_state or not all(isinstance(x, (int, float, str)) for x in args)
    ):
        raise ArgumentValueError(
            f"{function.__name__}(): PyTorch is tracing, and would leave a direct call out of its "
            "graph; make the function an op with .op()"
        )
