"""Allocates results as NumPy or CuPy arrays."""

import functools
import sys
from typing import Any

import numpy as np

from kernbind._base.c_types import record_dtype, scalar_dtype
from kernbind._base.errors import ArgumentTypeError
from kernbind._base.readers import ALLOCATORS

_scalar_dtype = functools.cache(scalar_dtype)


def _dtype(name: str, record: Any) -> Any:
    return _scalar_dtype(name) if record is None else record_dtype(record)


class _NumpyAllocator:
    """Allocates NumPy arrays: see `ALLOCATORS` in _base/readers.py."""

    def allocate(self, shape: tuple[int, ...], name: str, ordinal: int, record: Any) -> Any:
        if ordinal < 0:
            return np.empty(shape, _dtype(name, record))
        raise ArgumentTypeError(
            "an op makes its outputs on a GPU only for kernbind, PyTorch, CuPy, JAX and TensorFlow "
            "arrays; convert the inputs with kb.asarray(), or pass out="
        )


class _CupyAllocator:
    def allocate(self, shape: tuple[int, ...], name: str, ordinal: int, record: Any) -> Any:
        if ordinal < 0:  # A tensor function's CPU tensor.
            return NUMPY.allocate(shape, name, ordinal, record)
        cupy, dtype = sys.modules["cupy"], _dtype(name, record)
        if cupy.cuda.runtime.getDevice() == ordinal:
            return cupy.ndarray(shape, dtype)
        with cupy.cuda.Device(ordinal):
            return cupy.ndarray(shape, dtype)


ALLOCATORS[np.ndarray] = NUMPY = _NumpyAllocator()
CUPY = _CupyAllocator()
