"""Call an unmodified CUDA source file from Python, on the GPU or on the CPU.

>>> m = kernbind.load("add.cu")
>>> m.add_kernel[grid, block](c, a, b, n)
>>> add = m.add_kernel.op("a[*n], b[*n] -> c[*n]")
"""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from kernbind import _callbacks, _stored_names, ops, tensorflow  # noqa: F401
from kernbind._base import versions as _versions
from kernbind._base.errors import CheckError, CompileError, DeviceError, Error
from kernbind._base.wrappers import const, pointer, ref, strided
from kernbind._core import VERSION as _VERSION
from kernbind._core import empty, zeros
from kernbind._loading import magic as _magic
from kernbind._loading.load import load, load_source
from kernbind._loading.magic import load_ipython_extension
from kernbind._loading.module import Module
from kernbind._runtime.array import Array, asarray
from kernbind._runtime.bench import bench
from kernbind._runtime.devices import devices, release_memory, synchronize
from kernbind._runtime.streams import Event, Graph, Stream, current_stream
from kernbind._runtime.texture import Texture

__version__ = _VERSION

__all__ = [
    "Array",
    "CheckError",
    "CompileError",
    "DeviceError",
    "Error",
    "Event",
    "Graph",
    "Module",
    "Stream",
    "Texture",
    "asarray",
    "bench",
    "const",
    "current_stream",
    "devices",
    "empty",
    "load",
    "load_ipython_extension",
    "load_source",
    "ops",
    "pointer",
    "ref",
    "release_memory",
    "strided",
    "synchronize",
    "tensorflow",
    "tensorrt",
    "zeros",
]

if _TYPE_CHECKING:  # If a type checker saw __getattr__, it would allow any name.
    from kernbind import tensorrt
else:

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})

    def __getattr__(name: str) -> object:
        if name in (
            "cpp_extension",
            "setuptools",
            "tensorrt",
        ):  # Rarely needed, so imported on first use.
            return _import_module(f"kernbind.{name}")
        raise AttributeError(f"module 'kernbind' has no attribute '{name}'")


_versions.require("numpy")
_magic.register_if_in_ipython()
