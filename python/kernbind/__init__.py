"""Call an unmodified CUDA source file from Python, on the GPU or on the CPU.

>>> m = kernbind.load("add.cu")
>>> m.add_kernel[grid, block](c, a, b, n)
>>> add = m.add_kernel.op("a[*n], b[*n] -> c[*n]")
"""

from kernbind import ops, tensorflow
from kernbind._core import VERSION as _VERSION
from kernbind._errors import CheckError, CompileError, DeviceError, Error
from kernbind._load import load, load_source
from kernbind._module import Module
from kernbind._values import const, pointer, ref, strided

__version__ = _VERSION

__all__ = [
    "CheckError",
    "CompileError",
    "DeviceError",
    "Error",
    "Module",
    "const",
    "load",
    "load_source",
    "ops",
    "pointer",
    "ref",
    "strided",
    "tensorflow",
]
