"""Under torch.autocast, casts an op's floating-point inputs to dtypes that its function takes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from kernbind._op.arguments import is_autocast
from kernbind._op.op import Op

_KEYS = {"cpu": "AutocastCPU", "cuda": "AutocastCUDA"}
_FLOAT_DTYPES = torch.float32, torch.float64, torch.float16, torch.bfloat16

is_on: Callable[[], bool] = torch._C._is_any_autocast_enabled
switched_off = torch._C._DisableAutocast


def has_rule(overload: Any, inputs: Sequence[Any]) -> bool:
    """Returns whether the user has registered an autocast rule for the inputs' device type."""
    return any(
        torch._C._dispatch_has_kernel_for_dispatch_key(overload.name(), _KEYS[kind])
        for kind in {x.device.type for x in inputs if is_autocast(x)}
    )


def _widest(dtypes: set[Any]) -> Any:
    """Returns the widest dtype, or float32 for a tie such as float16 with bfloat16."""
    widest = [x for x in dtypes if x.itemsize == max(other.itemsize for other in dtypes)]
    return widest[0] if len(widest) == 1 else torch.float32


def cast(op: Op, inputs: Sequence[Any], validate: Callable[[Sequence[Any]], object]) -> list[Any]:
    """Returns the cast inputs. `validate` must raise TypeError for inputs that the op refuses."""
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

    # If overloads take different dtypes, try the inputs' own dtypes, the widest, and then the rest.
    undecided = [i for i, item in floats.items() if item.generic == ""]
    if undecided:
        tries = _widest({inputs[i].dtype for i in undecided}), *_FLOAT_DTYPES
        for choice in {}, *(dict.fromkeys(undecided, dtype) for dtype in tries):
            with contextlib.suppress(TypeError):
                validate(tried := converted(wanted | choice))
                return tried
    return converted(wanted)


def scope_for_vjp(inputs: Sequence[Any], is_uncast: bool = False) -> Callable[[], Any] | None:
    """Returns a function that re-enters the current autocast for the vjp, or None if the vjp should
    run with autocast off. A vjp may call ops that take only float32, so it needs autocast if its
    inputs are in half precision, or were never cast (`is_uncast`)."""
    low = (x for x in inputs if is_autocast(x) and (is_uncast or x.dtype.itemsize < 4))
    kind = next((x.device.type for x in low), None)
    return kind and functools.partial(
        torch.autocast, kind, torch.get_autocast_dtype(kind), cache_enabled=False
    )
