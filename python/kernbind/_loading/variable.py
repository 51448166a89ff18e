"""`Variable`, which reads and assigns one of a source's global variables."""

import numbers
import re
import sys
from typing import Any

from kernbind._base.c_types import ARRAY, BIT_FIELD, STRUCT, VECTOR, describe, dtype_of
from kernbind._base.errors import ArgumentTypeError, ArgumentValueError, UnknownNameError
from kernbind._base.tracing import is_dynamo_tracing, tracing_framework
from kernbind._core import NativeModule
from kernbind._loading.temporaries import Use, use_of_item


def _is_array(value: Any) -> bool:
    return hasattr(value, "__dlpack__") or hasattr(value, "__cuda_array_interface__")


def _on_host(value: Any) -> Any:
    """Returns an array as a contiguous host array of the same dtype; any other value as it is."""
    if not _is_array(value):
        return value
    import numpy as np

    if hasattr(value, "detach"):  # PyTorch
        return value.detach().cpu().contiguous()
    return np.asarray(value.get() if hasattr(value, "get") else value, order="C")


def _rank(value: Any) -> int:
    if isinstance(value, (list, tuple)):
        return 1 + _rank(value[0]) if value else 1
    return len(value.shape) if _is_array(value) else 0


def _is_complex(value: Any) -> bool:
    if isinstance(value, (list, tuple)):
        return any(map(_is_complex, value))
    kind = getattr(getattr(value, "dtype", None), "name", None) or str(getattr(value, "dtype", ""))
    return isinstance(value, complex) or "complex" in kind


def _is_whole(key: Any) -> bool:
    return key is ... or (isinstance(key, (slice, tuple)) and key in (slice(None), ()))


def _may_index(key: Any, axis: int) -> bool:
    """Whether `key` could reach `axis`, the last axis of the array that it indexes."""
    if isinstance(key, str) or _is_whole(key):
        return False
    parts = key if isinstance(key, tuple) else (key,)
    return any(part is ... for part in parts) or sum(_rank(part) or 1 for part in parts) > axis


def _records(value: Any) -> Any:
    """Converts nested lists to an object array. A tuple stands for a struct, so is one element."""
    import numpy as np

    if isinstance(value, list):
        return np.stack([_records(item) for item in value]) if value else value
    record = np.empty((), object)
    record[()] = value
    return record


def _flat(value: Any, shape: tuple[int, ...]) -> Any:
    """Broadcasts `value` to `shape`, and flattens it. A scalar stays a single element."""
    import numpy as np

    if not _is_array(value):
        value = np.array(value, None if isinstance(value, np.void) else object)
    extra = max(value.ndim - len(shape), 0)
    try:
        value = value.reshape(value.shape[extra:])
        if value.ndim:
            spread = getattr(type(value), "broadcast_to", np.broadcast_to)
            value = spread(value, shape)
    except (ValueError, RuntimeError):
        raise ArgumentValueError(f"needs shape {shape}, got {tuple(value.shape)}") from None
    value = value.reshape(-1)
    return value.tolist() if value.dtype == object else _on_host(value)


class Variable:
    """A global variable. `v[key]` reads a copy, and `v[key] = value` assigns; both wait for the
    device. The key is `...` for the whole variable, a member's name, or any NumPy index."""

    def __init__(self, native: NativeModule, name: str, index: int, unpickle: object) -> None:
        self._native, self._name, self._index, self._unpickle = native, name, index, unpickle
        self._type = native.variable_type(index)
        self._about = describe(native, self._type)
        self._is_assigned = False
        self.__doc__ = f"{self._about.name} {name};"

    def __getitem__(self, key: Any) -> Any:
        use = use_of_item(sys._getframe(1))
        if use is Use.CHANGED:
            raise ArgumentValueError(
                f"this would change a temporary copy of the variable; assign with one index, as in "
                f"{self._name}[i, j] = value or {self._name}['member'] = value"
            )
        import numpy as np

        if self._about.kind != ARRAY:
            value = self._native.read(self._index)
            if _is_whole(key):
                return value
            if isinstance(key, str):
                return getattr(value, self._member(self._type, key)[0])
            return value[key] if isinstance(key, (int, slice)) else np.asarray(value)[key]
        dtype = dtype_of(self._native, self._type)
        if dtype.base.metadata:  # bfloat16 or float8, without ml_dtypes.
            array = np.array(self._native.read(self._index), np.float32)
        else:
            array = np.frombuffer(self._native.read(self._index, True), dtype.base)
        # A slice is a copy, so make it read-only, or a write to it would silently be lost.
        array.flags.writeable = key is ... or use is Use.WRITTEN_BACK
        return array.reshape(dtype.shape)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if is_dynamo_tracing():  # Dynamo would turn the NumPy code below into PyTorch operations.
            sys.modules["torch"].compiler.disable(Variable.__setitem__)(self, key, value)
            return
        # Refuse under tracing, except the first time: the function may be setting up a new module.
        if self._is_assigned and tracing_framework():
            raise ArgumentValueError(
                f"variable '{self._name}' would be assigned only now, while the function is "
                "traced, and not when it runs; assign it outside, or pass the value as an argument"
            )
        self._assign(key, value)
        self._is_assigned = True

    def _assign(self, key: Any, value: Any) -> None:
        item, axes = self._elements(self._type, key, value)
        if _is_whole(key):
            try:
                self._native.write(self._index, _on_host(value))
                return
            except (ArgumentTypeError, ArgumentValueError):
                if isinstance(value, (str, bytes)) or _rank(value) >= max(len(axes), 1):
                    raise  # Broadcasting cannot help.
        import numpy as np

        start, member = 0, self._type
        if isinstance(key, str):
            _, member, start, flags, *_ = self._member(item, key)
            if flags & BIT_FIELD:
                raise ArgumentTypeError(f"'{key}' is a bit-field; assign the whole of its struct")
            item, inner = self._elements(member, key, value)
            key, axes = ..., axes + inner
        about = describe(self._native, item)
        if about.kind == STRUCT and isinstance(value, (list, tuple)):
            value = _records(value)
        elif about.kind == VECTOR and isinstance(value, numbers.Real):
            value = complex(value) if "Complex" in describe(self._native, member).name else value
        elif isinstance(value, (str, bytes)):  # Text fills a char array, padded with zeros.
            text = value.encode() if isinstance(value, str) else value
            value = np.frombuffer(
                text.ljust(max(axes[-1][0] if axes else 0, len(text) + 1), b"\0"), "i1"
            )
        shape = tuple(length for length, _ in axes)
        offsets = np.broadcast_to(np.uint64(start), shape)[key]
        for axis, (length, step) in enumerate(axes):
            along = np.arange(0, length * step, step, dtype=np.uint64)
            offsets = (
                offsets
                + np.broadcast_to(along[(..., *[None] * (len(axes) - axis - 1))], shape)[key]
            )
        try:
            values = _flat(_on_host(value), offsets.shape)
        except ArgumentValueError as error:
            raise ArgumentValueError(f"that part of variable '{self._name}' {error}") from None
        self._native.write(self._index, values, item, offsets.tobytes(), len(values) == 1)

    def _elements(self, address: int, key: Any, value: Any) -> tuple[int, list[tuple[int, int]]]:
        """Returns the innermost element type, and (length, stride in bytes) for each axis."""
        axes: list[tuple[int, int]] = []
        # As in C++, 4 means the dim3 (4, 1, 1) or the complex 4 + 0i. A variable that is a single
        # cuComplex has the type name float2.
        is_one_vector = isinstance(value, numbers.Real) and re.search(
            r"\bdim3\b|\bcu\w*Complex\b|^(float|double)2$", describe(self._native, address).name
        )
        kinds = (ARRAY,) if _is_complex(value) else (ARRAY, VECTOR)  # A complex is a whole float2.
        while (about := describe(self._native, address)).kind in kinds:
            if about.kind == VECTOR and is_one_vector and not _may_index(key, len(axes)):
                break
            address = about.element
            axes.append((about.length, describe(self._native, address).size))
        return address, axes

    def _member(self, address: int, name: str) -> Any:
        about = describe(self._native, address)
        for member in about.members if about.kind == STRUCT else ():
            if member[0] == name:
                return member
        raise UnknownNameError(f"{about.name} has no member '{name}'")

    def __reduce__(self) -> tuple[Any, ...]:
        return self._unpickle, (self._native, self._name)

    def __repr__(self) -> str:
        return f"<kernbind variable {self._name}: {self._about.name}>"
