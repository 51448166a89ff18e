"""Replaces the functions and classes of `torch.cuda`. All work is synchronous, on one device."""

import contextlib
import functools
import os
import sys
import time
import types
from typing import Any

import torch

from kernbind import _core
from kernbind._drop_in.cuda_on_cpu import marks
from kernbind._drop_in.cuda_on_cpu.hooks import wrap
from kernbind._drop_in.cuda_on_cpu.mode import CUDA, Function
from kernbind._runtime.devices import CPU

_DO_NOTHING = (
    "init synchronize empty_cache ipc_collect set_stream set_sync_debug_mode "
    "set_per_process_memory_fraction reset_peak_memory_stats reset_accumulated_memory_stats "
    "reset_max_memory_allocated reset_max_memory_cached nvtx.range_push nvtx.range_pop nvtx.mark "
    "profiler.start profiler.stop"
)
_GIVE_ZERO = (
    "current_device memory_allocated max_memory_allocated memory_reserved max_memory_reserved"
)
_TYPES = "Byte Char Short Int Long Half BFloat16 Float Double Bool"


def _is_available() -> bool:
    """PyTorch's own code is told that there is no GPU, so it never calls the driver."""
    if sys._getframe(2).f_globals.get("__name__", "").partition(".")[0] == "torch":
        return False
    marks.announce()
    return True


def _refuse(*args: Any, **named: Any) -> None:
    raise RuntimeError('this needs a real GPU, and kernbind has made PyTorch\'s "cuda" the CPU')


def _properties(device: Any = None) -> Any:
    _, (major, minor), memory, limits = _core.describe_device(CPU)
    return types.SimpleNamespace(
        name="CPU (kernbind)",
        major=major,
        minor=minor,
        total_memory=memory,
        multi_processor_count=limits["processors"],
        warp_size=limits["warp_size"],
        max_threads_per_block=limits["threads_per_block"],
        max_threads_per_multi_processor=limits["threads_per_processor"],
        regs_per_multiprocessor=limits["registers_per_block"],
        shared_memory_per_block=48 << 10,
        shared_memory_per_block_optin=limits["shared_bytes"],
        shared_memory_per_multiprocessor=limits["shared_bytes"],
    )


class Event:
    def __init__(self, enable_timing: bool = False, *args: Any, **named: Any) -> None:
        self._seconds: float | None = None

    def record(self, stream: Any = None) -> None:
        self._seconds = time.perf_counter()

    def elapsed_time(self, end_event: "Event") -> float:
        if self._seconds is None or end_event._seconds is None:
            raise RuntimeError("record both events before asking for the time between them")
        return (end_event._seconds - self._seconds) * 1e3

    def query(self) -> bool:
        return True

    def synchronize(self) -> None: ...
    def wait(self, stream: Any = None) -> None: ...


class Stream(contextlib.nullcontext[Any]):
    device, device_index, cuda_stream, priority = CUDA, 0, 0, 0

    def __init__(self, *args: Any, **named: Any) -> None:
        super().__init__(self)

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def synchronize(self) -> None: ...
    def wait_event(self, event: Event) -> None: ...
    def wait_stream(self, stream: "Stream") -> None: ...


class _DeviceContext(contextlib.nullcontext[None]):
    def __init__(self, device: Any) -> None:
        super().__init__()
        marks.means_cuda(device)


class _TensorType(type):
    """The class of torch.cuda.FloatTensor and its kin."""

    on_host: Any
    dtype: Any

    def __call__(cls, *args: Any, device: Any = None) -> Any:
        return cls.on_host(*args).cuda(device)

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, cls.on_host) and marks.is_on_device(value)


def _setting_default_type(set_type: Function) -> Function:
    def set_default_tensor_type(t: Any) -> None:
        name = t if isinstance(t, str) else f"{t.__module__}.{t.__name__}"
        set_type(name.replace(".cuda", ""))
        torch.set_default_device(CUDA if ".cuda." in name else None)

    return set_default_tensor_type


def _subclass(real: Any, make: Any, made: type) -> Any:
    """Returns a subclass of `real`, as PyTorch expects, whose instances `make` really makes."""

    class Meta(type(real)):  # type: ignore[misc]
        def __call__(cls, *args: Any, **named: Any) -> Any:
            return make(*args, **named)

        def __instancecheck__(cls, value: Any) -> bool:
            return isinstance(value, made)

    members = {name: value for name, value in vars(made).items() if not name.startswith("_")}
    return Meta(real.__name__, (real,), {"__module__": real.__module__, **members})


def _generator_class(real: Any) -> Any:
    def make(device: Any = "cpu") -> Any:
        return real("cpu" if marks.means_cuda(device) else device)

    return _subclass(real, make, real)


def _autocasting_on_cpu(start: Function) -> Function:
    @functools.wraps(start)
    def wrapper(self: Any, device_type: str, dtype: Any = None, *args: Any, **named: Any) -> None:
        if device_type == "cuda":
            is_nested = torch.is_autocast_enabled()
            dtype = dtype or (torch.get_autocast_dtype("cpu") if is_nested else torch.float16)
        start(self, "cpu" if device_type == "cuda" else device_type, dtype, *args, **named)

    return wrapper


def _asking_about_cpu(ask: Function) -> Function:
    return lambda device_type="cuda": ask("cpu" if device_type == "cuda" else device_type)


def install() -> None:
    generator, stream, about = torch.default_generator, Stream(), _properties()
    replacements: dict[str, Any] = {
        **dict.fromkeys(_DO_NOTHING.split(), lambda *args, **named: None),
        **dict.fromkeys(_GIVE_ZERO.split(), lambda device=None: 0),
        "_lazy_init": _refuse,
        "CUDAGraph": type("CUDAGraph", (), {"__init__": _refuse}),
        "is_available": lambda: _is_available(),
        "device_count": lambda: int(_is_available()),
        "is_bf16_supported": lambda *args, **named: True,
        "is_current_stream_capturing": lambda: False,
        "get_device_properties": _properties,
        "get_device_name": lambda device=None: about.name,
        "get_device_capability": lambda device=None: (about.major, about.minor),
        "mem_get_info": lambda device=None: (_core.free_memory(CPU), about.total_memory),
        "memory_summary": lambda *args, **named: "",
        "set_device": lambda device: _DeviceContext(device).__enter__(),
        "device": _DeviceContext,
        "device_of": lambda obj: _DeviceContext(None),
        "Event": _subclass(torch.cuda.Event, Event, Event),
        "Stream": _subclass(torch.cuda.Stream, Stream, Stream),
        "stream": lambda stream: _DeviceContext(None),
        "current_stream": lambda device=None: stream,
        "default_stream": lambda device=None: stream,
        "manual_seed": lambda seed: generator.manual_seed(int(seed)),
        "manual_seed_all": lambda seed: generator.manual_seed(int(seed)),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda new_state, device=None: generator.set_state(new_state),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state_all": lambda new_states: generator.set_state(new_states[0]),
    }
    for name in (f"{kind}Tensor" for kind in _TYPES.split()):
        on_host = getattr(torch, name)
        members = {"on_host": on_host, "dtype": on_host.dtype, "is_cuda": True}
        replacements[name] = _TensorType(name, (), {"__module__": "torch.cuda", **members})
    for path, replacement in replacements.items():
        submodule, _, name = path.rpartition(".")
        setattr(getattr(torch.cuda, submodule) if submodule else torch.cuda, name, replacement)
    if hasattr(torch, "accelerator"):
        torch.accelerator.is_available = replacements["is_available"]
        torch.accelerator.synchronize = replacements["synchronize"]
    wrap(torch, "Generator", _generator_class)
    wrap(torch, "set_default_tensor_type", _setting_default_type)
    wrap(torch.autocast, "__init__", _autocasting_on_cpu)
    wrap(torch, "is_autocast_enabled", _asking_about_cpu)
    wrap(torch, "get_autocast_dtype", _asking_about_cpu)
    torch.get_autocast_gpu_dtype = torch.get_autocast_dtype
    # The code that torch.compile generates would drop the marks, so it runs functions as they are.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
