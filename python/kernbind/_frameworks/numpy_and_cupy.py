"""Runs ops on NumPy, CuPy and kernbind arrays, and on any other array that is never traced."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernbind._base.c_types import record_dtype, scalar_dtype
from kernbind._base.errors import ArgumentTypeError
from kernbind._base.readers import ALLOCATORS
from kernbind._op.array_api import like
from kernbind._op.op import Op
from kernbind._runtime.convert import bare_array, owner_of

_scalar_dtype = functools.cache(scalar_dtype)


def _dtype(name: str, record: Any) -> Any:
    return _scalar_dtype(name) if record is None else record_dtype(record)


class _Allocator:
    """Allocates an op's outputs as NumPy arrays: see `ALLOCATORS` in _base/readers.py."""

    def allocate(self, shape: tuple[int, ...], name: str, ordinal: int, record: Any) -> Any:
        if ordinal < 0:
            return np.empty(shape, _dtype(name, record))
        raise ArgumentTypeError(
            "an op makes its outputs on a GPU only for kernbind, PyTorch, CuPy, JAX and TensorFlow "
            "arrays; convert the inputs with kb.asarray(), or pass out="
        )


class _CupyAllocator:
    def allocate(self, shape: tuple[int, ...], name: str, ordinal: int, record: Any) -> Any:
        cupy, dtype = sys.modules["cupy"], _dtype(name, record)
        if cupy.cuda.runtime.getDevice() == ordinal:
            return cupy.ndarray(shape, dtype)
        with cupy.cuda.Device(ordinal):
            return cupy.ndarray(shape, dtype)


ALLOCATORS[np.ndarray] = _NUMPY = _Allocator()
_CUPY = _CupyAllocator()


def call(op: Op, inputs: list[Any], scalars: list[Any], outs: Sequence[Any]) -> Sequence[Any]:
    sample = next((x for x in (*inputs, *outs) if owner_of(x)), None)
    allocator = _NUMPY if sample is None else ALLOCATORS.get(type(sample), _CUPY)
    if allocator is _CUPY:
        ALLOCATORS[sys.modules["cupy"].ndarray] = _CUPY
    for i, value in enumerate(inputs):
        if not isinstance(value, (np.ndarray, np.generic)):
            continue
        array = bare_array(op.__name__, op._inputs[i].name, value)
        inputs[i] = array if sample is None else like(array, sample)
    named = {"out": tuple(outs)} if outs else {}
    return op._unwrap(op._run(allocator, *inputs, *scalars, **named))
