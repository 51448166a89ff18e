"""Implements `Function.facts`, which reports the resources that a kernel uses."""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from kernbind._base.errors import ArgumentTypeError, ArgumentValueError
from kernbind._core import Function


class Facts(NamedTuple):
    """A kernel's resources and occupancy. On the CPU, the registers and byte counts are 0."""

    registers: int
    spill_bytes: int | None  #: None if the driver compiled PTX for an older GPU.
    local_bytes: int
    shared_bytes: int
    constant_bytes: int
    max_threads: int
    suggested_block: int
    blocks_per_processor: int
    occupancy: float
    cooperative: bool


def facts(function: Function, block: int | Sequence[int] | None = None, shared: int = 0) -> Facts:
    where = f"{function.__name__}.facts()"
    axes = () if block is None else block if isinstance(block, Sequence) else (block,)
    try:
        lengths, shared = [operator.index(length) for length in axes], operator.index(shared)
    except TypeError:
        raise ArgumentTypeError(f"{where}: block and shared need integers") from None
    if not all(0 < length < 1 << 16 for length in lengths) or len(lengths) > 3:
        raise ArgumentValueError(f"{where}: {block!r} is not the size of a block")
    threads = math.prod(lengths) if lengths else 0
    registers, spills, *rest = function._facts(threads, max(-1, min(shared, 1 << 32)))
    return Facts(registers, None if spills < 0 else spills, *rest)
