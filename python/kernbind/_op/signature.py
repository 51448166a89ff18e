"""An op's inputs, scalars and outputs."""

import keyword
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from kernbind._base.c_types import python_spelling, unescaped
from kernbind._base.constants import constants
from kernbind._core import OpBase

INPUT, SCALAR, OUTPUT = constants("KB_ROLE_", "INPUT SCALAR OUTPUT")
OPTIONAL, COMPOUND = constants("KB_ITEM_", "OPTIONAL COMPOUND")


class Item(NamedTuple):
    """A kb_op_item."""

    name: str
    role: int
    flags: int
    dtype: str
    generic: str | None
    updates: int

    @property
    def identifier(self) -> str:
        """The name as Python's code spells it."""
        name = python_spelling(self.name.replace(".", "_"))
        return f"{name}_" if keyword.iskeyword(name) else name

    @property
    def schema_name(self) -> str:
        """PyTorch's schemas are ASCII."""
        return self.identifier.encode("ascii", "backslashreplace").decode().replace("\\", "_")


class Signature(OpBase):
    """The base of `Op`: all that is needed to arrange a call's arguments and infer its outputs."""

    __name__: str
    _inputs: tuple[Item, ...]
    _scalars: tuple[Item, ...]
    _outputs: tuple[Item, ...]
    _names: tuple[str, ...]  # The names of the inputs, and then of the scalars.
    _required_count: int  # The fewest positional arguments that make a whole call.

    def _in_order(self, args: Sequence[Any], named: Mapping[str, Any]) -> list[Any]:
        """Every argument; None for a scalar that is left out."""
        if self._required_count <= len(args) <= len(self._names) and not named:
            return [*args, *[None] * (len(self._names) - len(args))]
        rest = self._names[len(args) :]
        given = {unescaped(name, rest): named[name] for name in named}
        items = (self._inputs + self._scalars)[len(args) :]
        required = {item.name for item in items if not item.flags & OPTIONAL}
        if len(args) > len(self._names) or not required <= given.keys() <= set(rest):
            self._infer((), *(0 for _ in args), **dict.fromkeys(named, 0))  # It words the error.
        return [*args, *(given.get(name) for name in rest)]
