"""`kb.Module` and its namespaces, which look up a source's functions, variables and types."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from kernbind._base.c_types import ENUM, Struct, class_of, describe, unescaped, wrap
from kernbind._base.errors import ArgumentTypeError, UnknownNameError
from kernbind._core import NativeModule
from kernbind._loading.variable import Variable

_MOST_SPELLINGS = 64  # The most spellings of one name. Each inline namespace doubles them.


class _Symbols:
    """Looks up names in a module. `table` maps each qualified name to (kind, index or address)."""

    make_tensorflow_op: ClassVar[Callable[[NativeModule, str], Any]]  # _callbacks.py sets this.

    def __init__(self, native: NativeModule) -> None:
        self.native = native
        self._table: dict[str, tuple[str, int]] | None = None
        self._variables: dict[int, Variable] = {}
        self._spellings: dict[str, list[str]] | None = None
        self._tensorflow_ops: dict[str, Any] = {}

    @property
    def table(self) -> dict[str, tuple[str, int]]:
        if self._table is None:
            table = {name: (kind, number) for name, kind, number in self.native.symbols()}
            for name, (kind, number) in list(table.items()):
                if name.startswith("__kb_"):  # See src/guest/tensorflow/kb_registry.h.
                    del table[name]
                if name != (own := name.removeprefix("__kb_describe_")):
                    self._tensorflow_ops[own] = _Symbols.make_tensorflow_op(self.native, own)
                about = describe(self.native, number) if kind == "type" else None
                scope = name[: name.rfind("::") + 2] if "::" in name else ""
                for member in about.members if about and about.kind == ENUM else ():
                    table.setdefault(f"{name}::{member[0]}", ("enumerator", number))
                    # Allow a bare `A` too: debug information does not say if an enum is scoped.
                    taken = table.setdefault(scope + member[0], ("alias", number))
                    if taken[0] == "alias" and taken[1] != number:
                        table[scope + member[0]] = ("ambiguous", 0)
            self._table = table
        return self._table

    @property
    def tensorflow_ops(self) -> dict[str, Any]:
        """The source's REGISTER_OPs, by their names in snake_case."""
        return self._tensorflow_ops if self.table else {}

    def _tensorflow_op(self, name: str) -> Any:
        """Returns the op that `name` means, if any. The source's own C++ names come first."""
        for own, op in self.tensorflow_ops.items():
            if name == op.spelling or (name == op.type and name not in self.spellings):
                return op
            if name == own and self.table[own][0] == "function":
                return op if len(self.native.find(own)._describe()) == 1 else None
        return None

    @property  # Not cached_property, whose lock before Python 3.12 can deadlock a forked child.
    def spellings(self) -> dict[str, list[str]]:
        """Maps each spelling, with or without inline namespaces, to the names in `table`."""
        if self._spellings is not None:
            return self._spellings
        inline = set(self.native.about()["inline_namespaces"] or ())
        spellings: dict[str, list[str]] = {}
        for name in self.table:
            *parts, last = name.split("::") if inline else [name]
            prefixes = [""]
            for count, part in enumerate(parts, 1):
                may_skip = "::".join(parts[:count]) in inline and len(prefixes) < _MOST_SPELLINGS
                prefixes = [f"{p}{part}::" for p in prefixes] + (prefixes if may_skip else [])
            for prefix in prefixes:
                spellings.setdefault(prefix + last, []).append(name)
        self._spellings = spellings
        return spellings

    def _is_member(self, name: str) -> bool:
        kind, number = self.table.get(name.rpartition("::")[0], ("", 0))
        return kind == "type" and describe(self.native, number).kind != ENUM

    def _qualify(self, name: str) -> str:
        """Returns the full name. `name` may omit namespaces if unambiguous. Spaces are ignored."""
        if name in self.table:
            return name
        found = list(dict.fromkeys(self.spellings.get(name.removeprefix("::"), ())))
        if found and all(self.table[known][0] == "function" for known in found):
            return name  # They are overloads of one function, which the core looks up together.
        bare = "::" + name.replace(" ", "").removeprefix("::")
        found = found or [
            known
            for known, (kind, _) in self.table.items()
            if kind != "enumerator" or "::" in name
            if ("::" + known.replace(" ", "")).endswith(bare)
        ]
        found = [known for known in found if not self._is_member(known)] or found
        if len(found) > 1 and not name.startswith("::"):
            raise UnknownNameError(f"'{name}' is ambiguous: write {' or '.join(map(repr, found))}")
        return min(found, key=len, default=name)

    def _has_scope(self, scope: str) -> bool:
        return any(known.startswith(scope) for known in self.spellings)

    def find(self, name: str) -> Any:
        if name not in self.table and name not in self.spellings and self._has_scope(f"{name}::"):
            return Namespace(self, f"{name}::")
        if op := self._tensorflow_op(name):
            return op
        qualified = self._qualify(name)
        kind, number = self.table.get(qualified, ("function", 0))
        if kind == "function":
            return self.native.find(qualified)
        if kind == "variable":
            variable = Variable(self.native, qualified, number, unpickle_member)
            return self._variables.setdefault(number, variable)
        if kind == "ambiguous":
            raise UnknownNameError(f"several enums have a '{name}'; write it as Enum.{name}")
        if kind == "type":
            return class_of(self.native, number)
        values = dict(describe(self.native, number).members)
        return wrap(self.native, number, values[qualified.rpartition("::")[2]])

    def names_in(self, scope: str) -> list[str]:
        names = (
            name.removeprefix(scope).partition("::")[0]
            for name, named in self.spellings.items()
            if name.startswith(scope)
            and self.table[named[0]][0] in ("function", "variable", "type")
        )
        return sorted({name for name in names if name.isidentifier()})


class Namespace:
    """A C++ namespace: its functions, variables, structs and enums are attributes."""

    _kb_symbols: _Symbols
    _kb_scope: str

    def __init__(self, symbols: _Symbols, scope: str) -> None:
        self.__dict__.update(_kb_symbols=symbols, _kb_scope=scope)

    def __getitem__(self, spelling: str) -> Any:
        """Looks up a name in the source by any C++ spelling, such as "ns::reduce<float, 256>"."""
        if not isinstance(spelling, str):
            raise ArgumentTypeError(f"a C++ name is a string, got {spelling!r}")
        return self._kb_symbols.find(self._kb_scope + spelling.strip())

    def __contains__(self, name: Any) -> bool:
        return self._kb_scope + name in self._kb_symbols.spellings

    def __iter__(self) -> Iterator[str]:
        return iter(self._kb_symbols.names_in(self._kb_scope))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_kb_") or (name.startswith("__") and name.endswith("__")):
            raise AttributeError(name)
        # `name` may be an enumerator or omit its namespaces, so compare with each `::` part.
        known = (part for full in self._kb_symbols.table for part in full.split("::"))
        found = self.__dict__[name] = self[name if name in self else unescaped(name, set(known))]
        return found

    def __setattr__(self, name: str, value: object) -> None:
        raise UnknownNameError(
            f"cannot assign to '{name}'; set a variable with .{name}[...] = value"
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle_member, (self._kb_symbols.native, self._kb_scope[:-2])

    def __dir__(self) -> list[str]:
        return self._kb_symbols.names_in(self._kb_scope)

    def __repr__(self) -> str:
        return f"<kernbind namespace {self._kb_scope[:-2]}>"


class _ModuleDoc:
    """A descriptor for `Module.__doc__`. On a loaded module it lists the source's contents, for
    `help(m)`. On the class it is `text`, for `help(kb.Module)`."""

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
    __doc__ = _ModuleDoc(
        """What `load` returns. The source's functions, variables, structs, enums and namespaces
        are its attributes; `m["name"]` takes any C++ spelling."""
    )

    def __init__(self, native: NativeModule) -> None:
        super().__init__(_Symbols(native), "")

    @property
    def device(self) -> str:
        """The device on which calls with host arrays run: "cpu" or "cuda:N"."""
        return self._kb_symbols.native.device

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), "device"})

    def __repr__(self) -> str:
        return f"<kernbind module on {self.device}: {', '.join(super().__dir__())}>"


def unpickle_member(native: NativeModule, name: str) -> Any:
    """Unpickles a namespace or a variable; or the module itself, if `name` is empty."""
    return Module(native)[name] if name else Module(native)


Struct._kb_open_scope = lambda native, scope: Namespace(_Symbols(native), scope)
