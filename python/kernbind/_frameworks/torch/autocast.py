"""Under torch.autocast, an op's floating inputs are cast to the dtypes that its function takes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernbind._op.arguments import is_autocast
from kernbind._op.op import Op

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_FOR_OVERLOADS = torch.float32, torch.float64, torch.float16, torch.bfloat16

is_on: Callable[[], bool] = torch._C._is_any_autocast_enabled
switched_off = torch._C._DisableAutocast


def has_rule(overload: Any, inputs: Sequence[Any]) -> bool:
    """Whether the user has registered one for the operator, on these inputs' kind of device."""
    return any(
        torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), _KEYS[kind])
        for kind in {x.device.type for x in inputs if is_autocast(x)}
    )


def _widest(dtypes: set[Any]) -> Any:
    """Two of one size, as float16 and bfloat16 are, meet in float32."""
    widest = [x for x in dtypes if x.itemsize == max(other.itemsize for other in dtypes)]
    return widest[0] if len(widest) == 1 else torch.float32


def cast(op: Op, inputs: Sequence[Any], check: Callable[[Sequence[Any]], object]) -> list[Any]:
    """`check` raises a TypeError for inputs that the op does not take."""
    floats = {i: op._inputs[i] for i, x in enumerate(inputs) if is_autocast(x)}
    wanted = {}
    for i, item in floats.items():
        if item.dtype and getattr(torch, item.dtype).is_floating_point:
            wanted[i] = getattr(torch, item.dtype)
        elif item.generic:
            wanted[i] = _widest(
                {inputs[j].dtype for j in floats if floats[j].generic == item.generic}
            )

    def converted(dtypes: dict[int, Any]) -> list[Any]:
        changes = {i for i in dtypes if dtypes[i] != inputs[i].dtype}
        return [x.to(dtypes[i]) if i in changes else x for i, x in enumerate(inputs)]

    # Where overloads differ, each dtype is tried: the inputs' own, and then their widest.
    open_ones = [i for i, item in floats.items() if item.generic == ""]
    if open_ones:
        tries = _widest({inputs[i].dtype for i in open_ones}), *_FOR_OVERLOADS
        for choice in {}, *(dict.fromkeys(open_ones, dtype) for dtype in tries):
            with contextlib.suppress(TypeError):
                check(tried := converted(wanted | choice))
                return tried
    return converted(wanted)


def scope_for_vjp(inputs: Sequence[Any], is_uncast: bool = False) -> Callable[[], Any] | None:
    """The autocast of a call in half precision, whose vjp may call ops that take only floats. The
    vjp of any other call runs with autocast off, and so in its inputs' precision, unless it gets
    them uncast."""
    low = (x for x in inputs if is_autocast(x) and (is_uncast or x.dtype.itemsize < 4))
    kind = next((x.device.type for x in low), None)
    return kind and functools.partial(
        torch.autocast, kind, torch.get_autocast_dtype(kind), cache_enabled=False
    )
