"""Describes an op's inputs, scalars and outputs, and puts a call's arguments in order."""

import keyword
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernbind._base.c_types import python_spelling, unescaped
from kernbind._base.constants import constants
from kernbind._core import OpBase

INPUT, SCALAR, OUTPUT = constants("KB_ROLE_", "INPUT SCALAR OUTPUT")
OPTIONAL, COMPOUND = constants("KB_ITEM_", "OPTIONAL COMPOUND")


class Item(NamedTuple):
    """One of an op's arrays or scalars: see kb_op_item in kernbind.h."""

    name: str
    role: int
    flags: int
    dtype: str  # "" if the dtype can differ between calls.
    generic: str | None  # Arrays with the same `generic` share a dtype. "" if overloads decide it.
    updates: int

    @property
    def identifier(self) -> str:
        """The name as a valid Python identifier."""
        name = python_spelling(self.name.replace(".", "_"))
        return f"{name}_" if keyword.iskeyword(name) else name

    @property
    def schema_name(self) -> str:
        """The name in a PyTorch schema, which must be ASCII."""
        return self.identifier.encode("ascii", "backslashreplace").decode().replace("\\", "_")


class Signature(OpBase):
    """The base class of `Op`, with just enough to arrange arguments and infer outputs."""

    __name__: str
    _inputs: tuple[Item, ...]
    _scalars: tuple[Item, ...]
    _outputs: tuple[Item, ...]
    _names: tuple[str, ...]  # The names of the inputs, and then of the scalars.
    _required_count: int  # The fewest positional arguments that a call can have.

    def _in_order(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """Returns all the arguments by position, with None for each scalar that was left out."""
        if self._required_count <= len(args) <= len(self._names) and not named:
            return [*args, *[None] * (len(self._names) - len(args))]
        rest = self._names[len(args) :]
        given = {unescaped(name, rest): named[name] for name in named}
        items = (self._inputs + self._scalars)[len(args) :]
        required = {item.name for item in items if not item.flags & OPTIONAL}
        if len(args) > len(self._names) or not required <= given.keys() <= set(rest):
            self._infer((), *(0 for _ in args), **dict.fromkeys(named, 0))  # Raises the error.
        return [*args, *(given.get(name) for name in rest)]
