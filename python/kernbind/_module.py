"""A loaded source, and the names in it."""

from __future__ import annotations

import enum
from collections.abc import Iterator
from typing import Any

from kernbind._core import Library
from kernbind._errors import ArgumentTypeError, UnknownNameError
from kernbind._types import ENUM, class_of, describe, unescaped, wrap
from kernbind._variable import Variable


class _Symbols:
    """Every qualified name of a library, read at first need."""

    def __init__(self, library: Library) -> None:
        self.library = library
        self._table: dict[str, tuple[str, int]] | None = None

    @property
    def table(self) -> dict[str, tuple[str, int]]:
        if self._table is None:
            table = {name: (kind, number) for name, kind, number in self.library.symbols()}
            for name, (kind, number) in list(table.items()):
                about = describe(self.library, number) if kind == "type" else None
                scope = name[: name.rfind("::") + 2] if "::" in name else ""
                for member in about.members if about and about.kind == ENUM else ():
                    table.setdefault(f"{name}::{member[0]}", ("enumerator", number))
                    # Debug information does not say whether an enum is scoped.
                    taken = table.setdefault(scope + member[0], ("alias", number))
                    if taken[0] == "alias" and taken[1] != number:
                        table[scope + member[0]] = ("ambiguous", 0)
            self._table = table
        return self._table

    def _qualify(self, name: str) -> str:
        """Namespaces may be left out where that is unambiguous, and spaces differ freely."""
        if name in self.table:
            return name
        bare = "::" + name.replace(" ", "").removeprefix("::")
        found = [
            known
            for known, (kind, _) in self.table.items()
            if kind != "enumerator" or "::" in name
            if ("::" + known.replace(" ", "")).endswith(bare)
        ]
        if len(found) > 1 and not name.startswith("::"):
            raise UnknownNameError(f"'{name}' is ambiguous: write {' or '.join(map(repr, found))}")
        return min(found, key=len, default=name)

    def find(self, name: str) -> Any:
        if name not in self.table and any(known.startswith(f"{name}::") for known in self.table):
            return Namespace(self, f"{name}::")
        qualified = self._qualify(name)
        kind, number = self.table.get(qualified, ("function", 0))
        if kind == "function":
            return self.library.find(qualified)
        if kind == "variable":
            return Variable(self.library, qualified, number)
        if kind == "ambiguous":
            raise UnknownNameError(f"several enums have a '{name}'; write it as Enum.{name}")
        if kind == "type":
            return class_of(self.library, number)
        values = dict(describe(self.library, number).members)
        return wrap(self.library, number, values[qualified.rpartition("::")[2]])

    def names_in(self, scope: str) -> list[str]:
        names = (
            name.removeprefix(scope).partition("::")[0]
            for name, (kind, _) in self.table.items()
            if name.startswith(scope) and kind in ("function", "variable", "type")
        )
        return sorted({name for name in names if name.isidentifier()})


class Namespace:
    """A C++ namespace: its functions, variables, structs and enums are attributes."""

    _kb_symbols: _Symbols
    _kb_scope: str

    def __init__(self, symbols: _Symbols, scope: str) -> None:
        self.__dict__.update(_kb_symbols=symbols, _kb_scope=scope)

    def __getitem__(self, spelling: str) -> Any:
        """The source's own symbol, by any C++ spelling, such as "ns::reduce<float, 256>"."""
        if not isinstance(spelling, str):
            raise ArgumentTypeError(f"a C++ name is a string, got {spelling!r}")
        return self._kb_symbols.find(self._kb_scope + spelling.strip())

    def __contains__(self, name: Any) -> bool:
        return self._kb_scope + name in self._kb_symbols.table

    def __iter__(self) -> Iterator[str]:
        return iter(self._kb_symbols.names_in(self._kb_scope))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_kb_") or (name.startswith("__") and name.endswith("__")):
            raise AttributeError(name)
        found = self.__dict__[name] = self[unescaped(name, self)]
        return found

    def __setattr__(self, name: str, value: object) -> None:
        raise UnknownNameError(
            f"cannot assign to '{name}'; set a variable with .{name}[...] = value"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        from kernbind._pickling import member

        return member, (self._kb_symbols.library, self._kb_scope[:-2])

    def __dir__(self) -> list[str]:
        return self._kb_symbols.names_in(self._kb_scope)

    def __repr__(self) -> str:
        return f"<kernbind namespace {self._kb_scope[:-2]}>"


class _Listing:
    """`help(m)` lists the source's contents, and `help(kb.Module)` the class."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __get__(self, module: Module | None, owner: type) -> str:
        if module is None:
            return self._text
        table = module._kb_symbols.table
        found = (module[f"::{n}"] for n in table if table[n][0] in ("function", "variable", "type"))
        return "\n\n".join(
            f"enum {x.__name__}: {', '.join(x.__members__)}"
            if isinstance(x, enum.EnumMeta)
            else x.__doc__
            for x in found
        )


class Module(Namespace):
    __module__ = "kernbind"
    __doc__ = _Listing(
        """What `load` returns. The source's functions, variables, structs, enums and namespaces
        are its attributes; `m["name"]` takes any C++ spelling."""
    )

    def __init__(self, library: Library) -> None:
        super().__init__(_Symbols(library), "")

    @property
    def device(self) -> str:
        """Where host arrays run: "cpu" or "cuda:N"."""
        return self._kb_symbols.library.device

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), "device"})

    def __repr__(self) -> str:
        return f"<kernbind module on {self.device}: {', '.join(super().__dir__())}>"
