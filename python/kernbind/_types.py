"""A source's structs and enums as Python classes, and its types as NumPy dtypes."""

from __future__ import annotations

import copy
import enum
import keyword
import re
from collections.abc import Container
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, cast

from kernbind._errors import ArgumentTypeError, UnknownNameError

if TYPE_CHECKING:
    import numpy as np

    from kernbind._core import Library

# kb_kind, and a member's flags.
SCALAR, ENUM, POINTER, REFERENCE, ARRAY, VECTOR, STRUCT = range(1, 8)
BIT_FIELD, OVERLAPS, INITIALIZED = 1, 2, 4


_RESERVED_BY_ENUM = re.compile(r"mro|_[^_](.*[^_])?_")


class Description(NamedTuple):
    """A kb_type. Other types are given by address."""

    kind: int
    name: str
    size: int
    dtype: str
    element: int
    length: int
    members: list[Any]


def describe(library: Library, address: int) -> Description:
    return Description(*library.describe(address))


def unescaped(name: str, known: Container[str]) -> str:
    """The C name for one that Python reserves, and so spells with an underscore: `in_`. The source
    may have that underscore itself."""
    is_escaped = name.endswith("_") and keyword.iskeyword(name[:-1]) and name not in known
    return name[:-1] if is_escaped else name


def scalar_dtype(name: str) -> np.dtype[Any]:
    """NumPy knows bfloat16 and float8 only through ml_dtypes; without it they are raw bits."""
    import numpy as np

    if name.startswith(("bfloat", "float8")):
        try:
            import ml_dtypes  # noqa: F401
        except ImportError:
            return np.dtype("u2" if name == "bfloat16" else "u1", metadata={"kernbind": name})
    return np.dtype(name)


def dtype_of(library: Library, address: int) -> np.dtype[Any]:
    import numpy as np

    about = describe(library, address)
    if about.kind in (ARRAY, VECTOR):
        inner = dtype_of(library, about.element)
        return np.dtype((inner.base, (about.length, *inner.shape)))
    if about.kind != STRUCT:
        return np.dtype("uint64") if about.element else scalar_dtype(about.dtype)
    members = [member for member in about.members if not member[3] & BIT_FIELD]
    fields: Any = {
        "names": [member[0] for member in members],
        "formats": [dtype_of(library, member[1]) for member in members],
        "offsets": [member[2] for member in members],
        "itemsize": about.size,
    }
    dtype: np.dtype[Any] = np.dtype(fields)
    return dtype


def record_dtype(record: Any) -> np.dtype[Any]:
    """Of what an allocator is given: a dtype, or a library and one of its types."""
    dtype: np.dtype[Any] = dtype_of(*record).base if isinstance(record, tuple) else record
    return dtype


def zero_of(library: Library, address: int) -> Any:
    about = describe(library, address)
    if about.kind in (ARRAY, VECTOR):
        items = [zero_of(library, about.element) for _ in range(about.length)]
        return items if about.kind == ARRAY else (1, 1, 1) if about.name == "dim3" else tuple(items)
    if about.kind == STRUCT:
        return class_of(library, address)()
    return None if about.element else 0.0 if "float" in about.dtype else 0


class _Owner:
    """Keeps a class's library, which owns the memory that the class has addresses in."""

    def __init__(self, library: Library, name: str) -> None:
        self.library, self.name = library, name

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError(
            f"the class {self.name} cannot be pickled; pickle its module, and use m.{self.name}"
        )


def _reduce(instance: Any, protocol: object = None) -> tuple[Any, ...]:
    from kernbind._pickling import instance_of

    owner = instance._kb_owner
    plain = int(instance) if isinstance(instance, int) else vars(instance)
    return instance_of, (owner.library, owner.name, plain)


class _Dtype:
    def __get__(self, instance: object, owner: type[Struct]) -> np.dtype[Any]:
        return dtype_of(owner._kb_owner.library, owner._kb_type)


class Struct:
    """The base of a source's structs. The members are the instance's `__dict__`."""

    _kb_owner: ClassVar[_Owner]
    _kb_type: ClassVar[int]
    _kb_members: ClassVar[dict[str, tuple[int, int]]]  # Each one's type and flags.

    dtype = _Dtype()

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        title, members = type(self).__name__, self._kb_members
        if len(args) > len(members):
            raise ArgumentTypeError(f"{title} has {len(members)} members, got {len(args)} values")
        given = dict(zip(members, args, strict=False))
        for name, value in kwargs.items():
            member = unescaped(name, members)
            if member not in members:
                raise ArgumentTypeError(
                    f"{title} has no member '{name}', only {', '.join(members)}"
                )
            if member in given:
                raise ArgumentTypeError(f"{title}(): member '{name}' is given twice")
            given[member] = value
        for name, (address, flags) in members.items():
            if name in given:
                self.__dict__[name] = given[name]
            elif flags & INITIALIZED and not flags & OVERLAPS:
                raise ArgumentTypeError(
                    f"{title}(): member '{name}' must be given, since the struct's C++ constructor "
                    "and default values do not run"
                )
            elif not flags & OVERLAPS:
                self.__dict__[name] = zero_of(self._kb_owner.library, address)

    def __getattr__(self, name: str) -> Any:
        member = unescaped(name, self.__dict__)
        if member in self.__dict__:
            return self.__dict__[member]
        raise UnknownNameError(f"this {type(self).__name__} has no value for '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        name = unescaped(name, self._kb_members)
        if name not in self._kb_members:
            raise UnknownNameError(f"{type(self).__name__} has no member '{name}'")
        if self._kb_members[name][1] & OVERLAPS:
            self.__dict__.pop(name, None)  # Members are packed in order, so the last one set wins.
        self.__dict__[name] = value

    def __copy__(self) -> Struct:
        return cast(Struct, wrap(self._kb_owner.library, self._kb_type, self.__dict__))

    def __deepcopy__(self, memo: dict[int, object]) -> Struct:
        """Unlike a pickle, it shares the module."""
        members = copy.deepcopy(self.__dict__, memo)
        return cast(Struct, wrap(self._kb_owner.library, self._kb_type, members))

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and other.__dict__ == self.__dict__

    def __repr__(self) -> str:
        members = ", ".join(f"{name}={value!r}" for name, value in self.__dict__.items())
        return f"{type(self).__name__}({members})"


def _make_class(library: Library, address: int, about: Description) -> type[Any]:
    made: Any
    if about.kind == ENUM:
        allowed = [m for m in about.members if not _RESERVED_BY_ENUM.fullmatch(m[0])]
        made = cast(Any, enum.IntEnum)(about.name, allowed, module="kernbind")
    else:
        lines = [f"    {describe(library, m[1]).name} {m[0]};" for m in about.members]
        doc = "\n".join([f"struct {about.name} {{", *lines, f"}};  // {about.size} bytes"])
        made = type(about.name, (Struct,), {"__doc__": doc, "__module__": "kernbind"})
        made._kb_members = {m[0]: (m[1], m[3]) for m in about.members}
    made._kb_owner = _Owner(library, about.name)
    made.__reduce_ex__ = _reduce
    made._kb_type = address
    return cast("type[Any]", made)


def class_of(library: Library, address: int) -> type[Any]:
    if address not in library.classes:
        about = describe(library, address)
        # A template's instance is a build of its own, which describes the same struct again.
        key = address if "(" in about.name else (about.name, about.size)
        if key not in library.classes:
            library.classes[key] = _make_class(library, address, about)
        library.classes[address] = library.classes[key]
    return library.classes[address]


def wrap(library: Library, address: int, plain: Any) -> Any:
    """A result as an instance of its struct or enum."""
    made = class_of(library, address)
    if issubclass(made, Struct):
        struct = made.__new__(made)
        struct.__dict__.update(plain)
        return struct
    try:
        return made(plain)
    except (ValueError, TypeError):  # Flags, combined; or the enum has no members.
        return plain
