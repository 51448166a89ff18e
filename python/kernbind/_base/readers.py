"""Chooses how to read arguments of types that are not built in. The extension asks once per type.

A reader is None for the buffer protocol, a `torch_tensors.Support`, the CuPy module, or a function
that returns a Reading (below). No framework is imported here: if one made the object, it is already
loaded.
"""

import enum
import functools
import math
import sys
from collections.abc import Callable
from typing import Any

from kernbind._base import torch_tensors, versions
from kernbind._base.constants import constants
from kernbind._base.tracing import is_proxy
from kernbind._core import CONSTANTS

# A Reading is a tuple of one of these tags, followed by the items that are listed beside it.
CAPSULE: int = CONSTANTS["READ_CAPSULE"]  # capsule, flags
ADDRESS: int = CONSTANTS["READ_ADDRESS"]  # address, shape, strides in bytes, dtype, stream, flags
NUMBER: int = CONSTANTS["READ_NUMBER"]  # number or text, dtype's name, enum's kb_type or 0
STREAM: int = CONSTANTS["READ_STREAM"]  # cudaStream_t
OTHER: int = CONSTANTS["READ_OTHER"]  # a description for the error message
BUFFER: int = CONSTANTS["READ_BUFFER"]  # an object with the buffer protocol
OUTLINE: int = CONSTANTS["READ_OUTLINE"]  # shape, dtype's name, memory, ordinal (for tracing)
TEXTURE: int = CONSTANTS["READ_TEXTURE"]  # capsule

Reading = tuple[Any, ...]
READERS: dict[type, Any] = {}
# Maps an array type to the allocator that makes an op's outputs of that type. Its method is
# allocate(shape, dtype's name, GPU or -1, record). For `record`, see c_types.record_dtype.
ALLOCATORS: dict[type, Any] = {}

_LEGACY_STREAM = 1  # The default stream's number in DLPack and __cuda_array_interface__.
DLPACK_GPU = constants("KB_MEMORY_", "CUDA MANAGED")
READ_ONLY, FREED_ANY_TIME = constants("KB_VALUE_", "READ_ONLY FREED_ANY_TIME")


def _dtype_text(dtype: Any) -> str:
    """Returns a dtype's name; or, for a record, its layout in the format of kernbind.h."""
    if not dtype.base.isnative:
        raise TypeError(
            "has the wrong byte order; convert it with .astype(x.dtype.newbyteorder('='))"
        )
    if dtype.shape:
        return f"[{math.prod(dtype.shape)}]{_dtype_text(dtype.base)}"
    if dtype.names is None:
        name = "int8" if dtype.char == "S" and dtype.itemsize == 1 else dtype.name
        return str((dtype.metadata or {}).get("kernbind", name))
    fields = (f"{n}@{dtype.fields[n][1]}:{_dtype_text(dtype.fields[n][0])};" for n in dtype.names)
    return f"{{{''.join(fields)}}}{dtype.itemsize}"


def describe_dtype(source: Any) -> tuple[str, int]:
    """Returns (name or layout, item size) for a dtype, or a buffer with an uncommon format."""
    import numpy as np

    dtype = source if isinstance(source, np.dtype) else np.asarray(source).dtype
    return _dtype_text(dtype), dtype.itemsize


def _read_interface(array: Any) -> Reading:
    import numpy as np

    about = array.__cuda_array_interface__
    if about.get("mask") is not None:
        raise TypeError("has a mask, which a kernel cannot see")
    dtype = np.dtype(about["typestr"])
    if dtype.kind == "V":
        dtype = np.dtype(getattr(array, "dtype", about.get("descr", dtype)))
    address, read_only = about["data"]
    stream, strides = about.get("stream"), about.get("strides")
    return (
        ADDRESS,
        address or 0,
        tuple(about["shape"]),
        None if strides is None else tuple(strides),
        dtype,
        0 if stream in (None, _LEGACY_STREAM) else stream,
        FREED_ANY_TIME | (READ_ONLY if read_only else 0),
    )


def _read_dlpack(array: Any, flags: int = 0) -> Reading:
    """Reads an array through DLPack. For a GPU array, its framework makes the default stream wait
    until the array is ready, and kernbind's call then waits for the default stream."""
    stream = _LEGACY_STREAM if array.__dlpack_device__()[0] in DLPACK_GPU else None
    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 3))
    except TypeError:  # A producer from before DLPack 1.0.
        capsule = array.__dlpack__(stream=stream)
    return CAPSULE, capsule, flags | FREED_ANY_TIME


def _read_tensorflow(tensor: Any) -> Reading:
    """Reads a TensorFlow tensor. No stream is passed: TensorFlow's DLPack export refuses one, and
    waits for its own stream instead. Tensors have `__dlpack__` only from TensorFlow 2.20."""
    if tensor.dtype.name in ("string", "resource", "variant"):  # Exporting these may abort.
        return OTHER, f"a tensor of {tensor.dtype.name}"
    export = getattr(type(tensor), "__dlpack__", None)
    export = export or sys.modules["tensorflow"].experimental.dlpack.to_dlpack
    return CAPSULE, export(tensor), READ_ONLY | FREED_ANY_TIME


def _read_masked(array: Any) -> Reading:
    if sys.modules["numpy.ma"].is_masked(array):
        raise TypeError("has a mask, which a kernel cannot see; pass .filled(value) or .data")
    return BUFFER, array.data


def _read_numpy_scalar(scalar: Any) -> Reading:
    if scalar.dtype.names:
        return BUFFER, sys.modules["numpy"].asarray(scalar)
    value = scalar.item()
    if scalar.dtype.kind in "mM" or not isinstance(value, (int, float, complex)):
        return OTHER, f"a {scalar.dtype}"
    return NUMBER, value, scalar.dtype.name, 0


def _read_class(made: Any) -> Reading:
    """Reads a dtype, or a struct or enum class, as its name, for use in `specialize`."""
    numpy = sys.modules.get("numpy")
    if hasattr(made, "_kb_type"):
        return NUMBER, made.__name__, "", 0
    if numpy and (isinstance(made, numpy.dtype) or issubclass(made, numpy.generic)):
        return NUMBER, numpy.dtype(made).name, "", 0
    return OTHER, f"the class {made.__name__}"


def _is_traced(sample: object) -> bool:
    jax, tensorflow = sys.modules.get("jax"), sys.modules.get("tensorflow")
    return bool(
        is_proxy(sample)
        or (jax and isinstance(sample, jax.core.Tracer))
        or (tensorflow and tensorflow.is_tensor(sample) and tensorflow.is_symbolic_tensor(sample))
    )


def _choose(sample: Any) -> Callable[[Any], Reading] | object | None:
    kind = type(sample)
    numpy, torch, cupy = (sys.modules.get(name) for name in ("numpy", "torch", "cupy"))
    if numpy and isinstance(sample, numpy.ndarray):
        return _read_masked if kind.__module__.startswith("numpy.ma") else None
    if numpy and isinstance(sample, numpy.generic):
        return _read_numpy_scalar
    if torch and isinstance(sample, torch.Tensor):
        return torch_tensors.support()
    if torch and isinstance(sample, torch.dtype):
        return lambda dtype: (NUMBER, str(dtype).removeprefix("torch."), "", 0)
    if torch and isinstance(sample, torch.device):
        return lambda device: (NUMBER, str(device), "", 0)
    if cupy and isinstance(sample, cupy.ndarray):
        versions.require("cupy")
        return cupy
    if isinstance(sample, type) or (numpy and isinstance(sample, numpy.dtype)):
        return _read_class
    if isinstance(sample, (int, float, complex)):  # A subclass, such as an enum.
        plain = next(number for number in (int, float, complex) if isinstance(sample, number))
        return lambda value: (NUMBER, plain(value), "", getattr(value, "_kb_type", 0))
    framework = kind.__module__.partition(".")[0].replace("jaxlib", "jax")
    if framework in ("jax", "tensorflow"):
        versions.require(framework)
    if _is_traced(sample):
        return lambda _: (OTHER, "a traced array; only an op can be traced, so make one with .op()")
    # Mark TensorFlow's and JAX's arrays read-only: they are immutable, but DLPack does not say so.
    if framework == "tensorflow" and (
        hasattr(kind, "__dlpack__") or kind.__name__ == "EagerTensor"
    ):
        return _read_tensorflow
    if hasattr(kind, "__dlpack__"):
        flags = READ_ONLY if framework == "jax" else 0
        return functools.partial(_read_dlpack, flags=flags)
    if hasattr(sample, "__cuda_array_interface__"):
        return _read_interface
    if hasattr(kind, "__cuda_stream__"):
        return lambda stream: (STREAM, int(stream.__cuda_stream__()[1]))
    if hasattr(sample, "cuda_stream"):
        return lambda stream: (STREAM, stream.cuda_stream)
    if cupy and isinstance(sample, (cupy.cuda.Stream, cupy.cuda.ExternalStream)):
        return lambda stream: (STREAM, stream.ptr)
    try:
        memoryview(sample).release()
    except TypeError:
        return lambda _: (OTHER, f"an object of type {kind.__name__}")
    return None


def reader_for(sample: object) -> object:
    reader = _choose(sample)
    # Enum types are not cached, since that would keep a source's module loaded.
    if not isinstance(sample, enum.Enum):
        READERS[type(sample)] = reader
    return reader


def current_stream(ordinal: int) -> int:
    """Returns PyTorch's or CuPy's current cudaStream_t, for a call that has no GPU array."""
    torch, cupy = sys.modules.get("torch"), versions.usable("cupy")
    stream = 0
    if torch and torch.cuda.is_initialized():
        stream = torch.cuda.current_stream(ordinal).cuda_stream
    if cupy and not stream:
        stream = cupy.cuda.get_current_stream(ordinal).ptr
    return stream
