"""Runs ops on NumPy, CuPy and kernbind arrays, and on any other array that is never traced."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from kernbind._base.readers import ALLOCATORS
from kernbind._op.array_api import like
from kernbind._op.op import Op
from kernbind._runtime.allocators import CUPY, NUMPY
from kernbind._runtime.convert import bare_array, owner_of


def call(op: Op, inputs: list[Any], scalars: list[Any], outs: Sequence[Any]) -> Sequence[Any]:
    sample = next((x for x in (*inputs, *outs) if owner_of(x)), None)
    allocator = NUMPY if sample is None else ALLOCATORS.get(type(sample), CUPY)
    if allocator is CUPY:
        ALLOCATORS[sys.modules["cupy"].ndarray] = CUPY
    for i, value in enumerate(inputs):
        if not isinstance(value, (np.ndarray, np.generic)):
            continue
        array = bare_array(op.__name__, op._inputs[i].name, value)
        inputs[i] = array if sample is None else like(array, sample)
    named = {"out": tuple(outs)} if outs else {}
    return op._unwrap(op._run(allocator, *inputs, *scalars, **named))
