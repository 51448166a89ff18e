"""A source's global variables."""

from __future__ import annotations

import numbers
from typing import Any

from kernbind._core import Library
from kernbind._errors import ArgumentTypeError
from kernbind._types import ARRAY, describe, dtype_of


def _on_host(value: Any) -> Any:
    """A variable takes a copy, so any layout and device will do. The dtype must still match."""
    if not hasattr(value, "__dlpack__") and not hasattr(value, "__cuda_array_interface__"):
        return value
    import numpy as np

    if hasattr(value, "detach"):  # PyTorch
        return value.detach().cpu().contiguous()
    return np.asarray(value.get() if hasattr(value, "get") else value, order="C")


class Variable:
    """`v[...]` reads a copy, and `v[...] = value` assigns. Both wait for the device."""

    def __init__(self, library: Library, name: str, index: int) -> None:
        self._library, self._name, self._index = library, name, index
        self._type = library.variable_type(index)
        self._about = describe(library, self._type)
        self.__doc__ = f"{self._about.name} {name};"

    def __getitem__(self, key: Any) -> Any:
        if self._about.kind != ARRAY:
            value = self._library.read(self._index)
            return value if key is ... else value[key]
        import numpy as np

        dtype = dtype_of(self._library, self._type)
        if dtype.base.metadata:  # NumPy has no such float.
            return np.array(self._library.read(self._index), np.float32)[key]
        array = np.frombuffer(self._library.read(self._index, True), dtype.base)
        array.flags.writeable = key is ...  # Else v[0][0] = x would change a copy, unnoticed.
        return array.reshape(dtype.shape)[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        if key is not ... and not (isinstance(key, slice) and key == slice(None)):
            raise ArgumentTypeError(f"a variable is assigned whole: {self._name}[...] = value")
        if self._about.kind == ARRAY and isinstance(value, numbers.Number):
            for length in reversed(dtype_of(self._library, self._type).shape):
                value = [value] * length
        self._library.write(self._index, _on_host(value))

    def __reduce__(self) -> tuple[Any, ...]:
        from kernbind._pickling import member

        return member, (self._library, self._name)

    def __repr__(self) -> str:
        return f"<kernbind variable {self._name}: {self._about.name}>"
