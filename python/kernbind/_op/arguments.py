"""Prepares an op's arguments: finds their framework, flattens scalars and converts lists."""

from __future__ import annotations

import collections
import copy
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from kernbind._base import torch_tensors
from kernbind._base.c_types import Struct, scalar_dtype, unescaped
from kernbind._base.errors import ArgumentTypeError
from kernbind._base.readers import ALLOCATORS
from kernbind._base.tracing import is_proxy, tracing_framework
from kernbind._op.signature import COMPOUND, Signature
from kernbind._runtime.convert import (
    LISTS,
    TITLES,
    converted,
    dtype_name,
    numbers,
    open_dtype,
    owner_of,
)

NO_GRADIENT_WITH_OUT = (
    "{}(): autograd cannot follow a call with out=; leave it out, or call under torch.no_grad()"
)
_MAX_ITEMS = 4096  # An array with more items cannot fit in a kernel's parameters.

Change = Callable[[str, Any], Any]


class _Members(dict[str, Any]):
    """A struct that was passed as a dict. A vjp can read its members as attributes."""

    def __getattr__(self, name: str) -> Any:
        member = unescaped(name, self)
        if member not in self:
            raise AttributeError(name)
        return self[member]


def _make_result(fields: tuple[str, ...], *arrays: Any) -> Any:
    return result_type(fields)(*arrays)


@functools.cache
def result_type(fields: tuple[str, ...]) -> Any:
    made = cast(Any, collections.namedtuple)("Outputs", fields, rename=True)
    made.__module__ = _make_result.__module__
    made.__reduce__ = lambda self: (_make_result, (fields, *self))
    return made


def unwrapped(value: Any) -> Any:
    """Returns the array inside a Keras variable, or any other value unchanged."""
    variable = getattr(sys.modules.get("keras"), "Variable", ())
    return value.value if isinstance(value, variable) else value


def is_autocast(array: Any) -> bool:
    """Returns whether `array` is a floating-point tensor on a device where torch.autocast is on."""
    if owner_of(array) != "torch" or array.device.type not in ("cpu", "cuda"):
        return False
    return bool(
        array.is_floating_point() and sys.modules["torch"].is_autocast_enabled(array.device.type)
    )


def _map_leaves(value: Any, path: str, change: Change, splits_arrays: bool) -> Any:
    def part(key: object, item: Any) -> Any:
        return _map_leaves(item, f"{path}.{key}", change, True)

    value = unwrapped(value)
    if isinstance(value, Struct):
        struct = copy.copy(value)
        vars(struct).update({name: part(name, item) for name, item in vars(value).items()})
        return struct
    if isinstance(value, np.void) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    if isinstance(value, Mapping) and value:
        return _Members({name: part(name, item) for name, item in value.items()})
    if isinstance(value, (tuple, list)) and value:
        return tuple(part(i, item) for i, item in enumerate(value))
    shape = getattr(value, "shape", None) if splits_arrays else None
    if shape and isinstance(shape[0], int) and 0 < shape[0] <= _MAX_ITEMS:
        return tuple(part(i, value[i]) for i in range(shape[0]))
    return change(path, value)


def map_scalars(op: Signature, scalars: Sequence[Any], change: Change) -> list[Any]:
    """Returns a copy of `scalars` with each number replaced by `change(path, number)`. A path is a
    scalar's name, or names part of a struct or vector, as in "range.low" or "size.0"."""
    return [
        None
        if value is None
        else _map_leaves(value, item.name, change, bool(item.flags & COMPOUND))
        for item, value in zip(op._scalars, scalars, strict=True)
    ]


def leaves_of(op: Signature, scalars: Sequence[Any]) -> dict[str, Any]:
    """Flattens `scalars` to {path: number}, like {"range.low": 0}. The core accepts such names."""
    found: dict[str, Any] = {}
    map_scalars(op, scalars, found.setdefault)
    return found


def bound_leaves(bind: Mapping[str, Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, value in bind.items():
        _map_leaves(value, name, found.setdefault, splits_arrays=False)
    return found


def common_owner(title: str, arrays: Sequence[tuple[str, Any]], has_out: bool) -> str | None:
    """Returns the framework of the (name, array) pairs, or None for NumPy. Raises for a mixture."""
    owners = [(name, value, owner_of(value)) for name, value in arrays]
    first = next((entry for entry in owners if entry[2]), None)
    if first is None:
        return None
    framework = first[2] or ""
    is_immutable = framework in ("jax", "tensorflow")
    for name, value, owner in owners:
        # JAX and TensorFlow accept NumPy arrays beside their own, as constants.
        must_match = owner or (isinstance(value, np.ndarray) and not is_immutable)
        if must_match and owner != framework:
            raise ArgumentTypeError(
                f"{title}(): '{name}' is a {TITLES.get(owner or '', 'NumPy')} array but "
                f"'{first[0]}' is a {TITLES[framework]} one; convert one of them"
            )
    if has_out and is_immutable:
        raise ArgumentTypeError(
            f"{title}(): out= needs arrays that can change, and {TITLES[framework]}'s "
            "cannot; use the result"
        )
    return framework


def framework_of(
    op: Signature, inputs: Sequence[Any], scalars: Sequence[Any], outs: Sequence[Any]
) -> str:
    """Returns the name of the adapter that runs the call, for `adapter_for`."""
    if any(map(is_proxy, (*inputs, *outs, *scalars))):
        return "fx"
    arrays = [*zip(op._inputs, inputs, strict=True), *zip(op._outputs, outs, strict=False)]
    framework = common_owner(op.__name__, [(item.name, x) for item, x in arrays], bool(outs))
    if framework is None:
        traced = {owner_of(leaf) for leaf in leaves_of(op, scalars).values()}
        if "torch" in traced and (outs or not torch_tensors.is_watching(sys.modules["torch"])):
            traced.remove("torch")  # Nothing needs to record the call, so just read the number.
        if (
            not outs
            and (tracer := tracing_framework())
            and (op._native.has_state or op._is_stateful())
        ):
            traced.add(tracer)  # The op uses variables, so the graph must repeat the call.
        return next((name for name in ("jax", "tensorflow", "torch") if name in traced), "numpy")
    return "numpy" if framework in ("cupy", "kernbind") else framework


def lists_as_arrays(op: Signature, inputs: Sequence[Any]) -> list[Any]:
    """Converts lists and numbers to NumPy arrays, of the dtype that the op or other inputs need."""
    arrays = list(inputs)
    lists = {
        i: numbers(op.__name__, op._inputs[i].name, value)
        for i, value in enumerate(inputs)
        if isinstance(value, LISTS) and not isinstance(value, np.generic)
    }
    for i, array in lists.items():
        item = op._inputs[i]
        peers = [
            j
            for j, other in enumerate(op._inputs)
            if j == i or (item.generic is not None and other.generic == item.generic)
        ]
        typed = (dtype_name(inputs[j]) for j in peers if hasattr(inputs[j], "dtype"))
        name = item.dtype or next(typed, "")
        dtype = scalar_dtype(name) if name else open_dtype([lists[j] for j in peers if j in lists])
        arrays[i] = converted(op.__name__, item.name, array, dtype)
    return arrays


def mismatch(gradient: Any, array: Any) -> str | None:
    """Describes how `gradient` differs from `array` in dtype or shape, or returns None."""
    if not hasattr(gradient, "dtype"):
        return f"that is a {type(gradient).__name__}, not an array"
    if (
        type(array) in ALLOCATORS
        and gradient.dtype is array.dtype
        and gradient.shape == array.shape
    ):
        return None
    # Under autocast, allow another float dtype: the vjp cannot choose it, and PyTorch converts it.
    if dtype_name(gradient) != dtype_name(array) and not (
        is_autocast(gradient) and is_autocast(array)
    ):
        return f"of {dtype_name(gradient)}, expected {dtype_name(array)}"
    if any(getattr(x.shape, "rank", 0) is None for x in (gradient, array)):
        return None
    got, expected = tuple(gradient.shape), tuple(array.shape)
    known = [pair for pair in zip(got, expected, strict=False) if {*map(type, pair)} == {int}]
    fits = len(got) == len(expected) and all(a == b for a, b in known)  # Unknown lengths match.
    return None if fits else f"of shape {got}, expected {expected}"


def option_text(where: str, what: str, value: object, numbers: bool) -> str | None:
    """Returns the option named `what` as the comma-separated text that the core takes."""
    texts = []
    for item in value if isinstance(value, (tuple, list)) else () if value is None else (value,):
        if numbers and hasattr(item, "__index__") and not isinstance(item, bool):
            item = str(item.__index__())
        if not isinstance(item, str) or "\0" in item:
            wanted = "integers or expressions" if numbers else "text"
            raise ArgumentTypeError(f"{where}: {what} needs {wanted}, got {value!r}")
        texts.append(item)
    return ", ".join(texts) if texts or (numbers and value is not None) else None
