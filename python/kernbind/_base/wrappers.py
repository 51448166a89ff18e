"""`kb.pointer`, `kb.ref`, `kb.const` and `kb.strided`, which say how to pass an argument."""

import operator
from typing import Any, SupportsIndex, final

from kernbind._base.constants import constants
from kernbind._base.errors import ArgumentOverflowError, ArgumentTypeError

CONST, STRIDED = constants("KB_VALUE_", "CONST STRIDED")


@final
class pointer:
    """A raw address, passed without validation. Functions return their pointers as this type."""

    __module__ = "kernbind"
    __slots__ = ("_arrays", "address")  # `_arrays` keeps alive the arrays it may point into.

    def __init__(self, address: SupportsIndex) -> None:
        try:
            self.address = operator.index(address)
        except TypeError:
            raise ArgumentTypeError(f"kb.pointer needs an integer, got {address!r}") from None
        if not 0 <= self.address < 1 << 64:
            raise ArgumentOverflowError(f"{self.address} is not a 64-bit address")

    def __int__(self) -> int:
        return self.address

    def __bool__(self) -> bool:
        return self.address != 0

    def __eq__(self, other: object) -> bool:
        return isinstance(other, pointer) and other.address == self.address

    def __hash__(self) -> int:
        return hash(self.address)

    def __repr__(self) -> str:
        return f"kb.pointer({self.address:#x})"


@final
class ref:
    """Holds one value for a `T&` or `T*` parameter. After the call, `.value` is the new value."""

    __module__ = "kernbind"
    __slots__ = ("value",)

    def __init__(self, value: Any = 0) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"kb.ref({self.value!r})"


@final
class Marked:
    """What `const` and `strided` return."""

    __slots__ = ("flags", "value")

    def __init__(self, value: object, flags: int) -> None:
        self.value = value
        self.flags = flags


def const(array: object) -> Marked:
    """Promises that the function only reads `array`, even though its pointer is not const."""
    return Marked(array, CONST)


def strided(array: object) -> Marked:
    """Passes a non-contiguous view by its first element's address. Pass the strides yourself."""
    return Marked(array, STRIDED)
