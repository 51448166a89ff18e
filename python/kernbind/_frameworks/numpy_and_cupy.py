"""Ops on NumPy, CuPy and kernbind arrays, and on any other array. Nothing here is traced."""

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
    """See `_interop.ALLOCATORS`."""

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
    beside = next((x for x in (*inputs, *outs) if owner_of(x)), None)
    kind = _NUMPY if beside is None else ALLOCATORS.get(type(beside), _CUPY)
    if kind is _CUPY:
        ALLOCATORS[sys.modules["cupy"].ndarray] = _CUPY
    for i, value in enumerate(inputs):
        if not isinstance(value, (np.ndarray, np.generic)):
            continue
        array = bare_array(op.__name__, op._inputs[i].name, value)
        inputs[i] = array if beside is None else like(array, beside)
    named = {"out": tuple(outs)} if outs else {}
    return op._unwrap(op._run(kind, *inputs, *scalars, **named))
