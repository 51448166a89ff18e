"""Presents a source's structs and enums as Python classes, and its types as NumPy dtypes."""

from __future__ import annotations

import contextlib
import copy
import enum
import functools
import itertools
import keyword
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, NoReturn, cast

from kernbind._base.constants import constants
from kernbind._base.errors import ArgumentTypeError, Error, UnknownNameError
from kernbind._core import NativeModule

if TYPE_CHECKING:
    import numpy as np

SCALAR, ENUM, ARRAY, VECTOR, STRUCT = constants("KB_KIND_", "SCALAR ENUM ARRAY VECTOR STRUCT")
BIT_FIELD, OVERLAPS, INITIALIZED, ALTERNATIVE = constants(
    "KB_MEMBER_", "BIT_FIELD OVERLAPS INITIALIZED ALTERNATIVE"
)

_RESERVED_BY_ENUM = re.compile(r"mro|_[^_](.*[^_])?_")


class Description(NamedTuple):
    """A kb_type. `element` and the members' types are addresses of other kb_types. A struct's
    members are (name, type, offset, flags), and an enum's are (name, value)."""

    kind: int
    name: str
    size: int
    dtype: str
    element: int
    length: int
    members: list[Any]


def describe(native: NativeModule, address: int) -> Description:
    about = Description(*native.describe(address))
    if about.kind == ENUM and about.dtype == "uint64":  # The core reports enumerators as int64.
        about.members[:] = [(name, value % 2**64) for name, value in about.members]
    return about


def python_spelling(name: str) -> str:
    """Normalizes a name as Python's parser does: a micro sign becomes the Greek letter mu."""
    return unicodedata.normalize("NFKC", name)


def unescaped(name: str, known: Iterable[str]) -> str:
    """Returns the C name in `known` that the Python name `name` stands for, or else `name`. Unless
    there is an exact match, `in_` stands for `in`, and a normalized name for its original."""
    if name in known:
        return name
    if name.endswith("_") and keyword.iskeyword(name[:-1]):
        return name[:-1]
    alike = {other for other in known if not other.isascii() and python_spelling(other) == name}
    return alike.pop() if len(alike) == 1 else name


def source_keywords(function: Any, names: tuple[str, ...]) -> tuple[str, ...]:
    """Returns a call's keywords as the source spells them."""
    overloads = function._describe()
    known = {p["name"] for about in overloads for p in about["parameters"] if p["name"]}
    known |= {name for about in overloads for name in about["template_parameters"] if name}
    return tuple(unescaped(name, known) for name in names)


def scalar_dtype(name: str) -> np.dtype[Any]:
    """Returns the NumPy dtype called `name`. NumPy has bfloat16 and float8 only through ml_dtypes;
    without it, they become unsigned integers with `name` in their metadata."""
    import numpy as np

    if name.startswith(("bfloat", "float8")):
        try:
            import ml_dtypes  # noqa: F401
        except ImportError:
            return np.dtype("u2" if name == "bfloat16" else "u1", metadata={"kernbind": name})
    return np.dtype(name)


def dtype_of(native: NativeModule, address: int) -> np.dtype[Any]:
    import numpy as np

    about = describe(native, address)
    if about.kind in (ARRAY, VECTOR):
        inner = dtype_of(native, about.element)
        return np.dtype((inner.base, (about.length, *inner.shape)))
    if about.kind != STRUCT:
        return np.dtype("uint64") if about.element else scalar_dtype(about.dtype)
    members = [member for member in about.members if not member[3] & BIT_FIELD]
    fields: Any = {
        "names": [member[0] for member in members],
        "formats": [dtype_of(native, member[1]) for member in members],
        "offsets": [member[2] for member in members],
        "itemsize": about.size,
    }
    dtype: np.dtype[Any] = np.dtype(fields)
    return dtype


def record_dtype(record: Any) -> np.dtype[Any]:
    """Returns the dtype of a struct, given either that dtype or (module, its kb_type's address)."""
    dtype: np.dtype[Any] = dtype_of(*record).base if isinstance(record, tuple) else record
    return dtype


def zero_of(native: NativeModule, address: int) -> Any:
    about = describe(native, address)
    if about.kind in (ARRAY, VECTOR):
        items = [zero_of(native, about.element) for _ in range(about.length)]
        return items if about.kind == ARRAY else (1, 1, 1) if about.name == "dim3" else tuple(items)
    if about.kind == STRUCT:
        return class_of(native, address)()
    return None if about.element else 0.0 if "float" in about.dtype else 0


class _Owner:
    """Keeps a class's module alive, since the class holds addresses of the module's kb_types."""

    def __init__(self, native: NativeModule, name: str) -> None:
        self.native, self.name = native, name

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError(
            f"the class {self.name} cannot be pickled; pickle its module, and use m.{self.name}"
        )


def _reduce(instance: Any, protocol: object = None) -> tuple[Any, ...]:
    owner = instance._kb_owner
    plain = int(instance) if isinstance(instance, int) else instance._kb_values()
    return instance_of, (owner.native, owner.name, plain)


class _Dtype:
    def __get__(self, instance: object, owner: type[Struct]) -> np.dtype[Any]:
        return dtype_of(owner._kb_owner.native, owner._kb_type)


class _StructMeta(type):
    """The metaclass of structs. Makes static members and nested types attributes of the class."""

    _kb_owner: _Owner

    def _kb_statics(cls) -> Any:
        if "_kb_scope" not in vars(cls):
            cls._kb_scope = Struct._kb_open_scope(cls._kb_owner.native, f"{cls._kb_owner.name}::")
        return cls._kb_scope

    def __getattr__(cls, name: str) -> Any:
        if name.startswith(("_kb_", "__")) or not hasattr(cls, "_kb_owner"):
            raise AttributeError(name)
        statics = cls._kb_statics()
        if (member := unescaped(name, statics)) not in statics:
            raise UnknownNameError(f"{cls.__name__} has no public static member '{name}'")
        return statics[member]  # Not cached: a function kept on the class would leak the module.

    def __setattr__(cls, name: str, value: object) -> None:
        if not name.startswith(("_kb_", "__")) and hasattr(cls, "_kb_owner"):
            statics = cls._kb_statics()
            if unescaped(name, statics) in statics:
                setattr(statics, name, value)  # Raises an error that says how to assign a variable.
        super().__setattr__(name, value)

    def __dir__(cls) -> list[str]:
        return [*super().__dir__(), *(cls._kb_statics() if hasattr(cls, "_kb_owner") else ())]


class Struct(metaclass=_StructMeta):
    """The base class of a source's structs. An instance keeps its members in `__dict__`."""

    _kb_owner: ClassVar[_Owner]
    _kb_type: ClassVar[int]
    _kb_members: ClassVar[dict[str, tuple[int, int]]]  # Name to (type's address, flags).
    # Members that can be given by position; of a union, only the first, as in C++.
    _kb_positional: ClassVar[list[str]]
    # Returns the Namespace for a scope such as "Vec::". Namespace is in a higher layer, so
    # _loading/module.py sets this attribute.
    _kb_open_scope: ClassVar[Callable[[NativeModule, str], Any]]

    dtype = _Dtype()

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        title, members, positional = type(self).__name__, self._kb_members, self._kb_positional
        if len(args) > len(positional):
            raise ArgumentTypeError(
                f"{title} has {len(positional)} members ({', '.join(positional)}), "
                f"got {len(args)} values"
            )
        given = dict(zip(positional, args, strict=False))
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
            elif flags & INITIALIZED and not self._kb_is_replaced(name, given):
                raise ArgumentTypeError(
                    f"{title}(): member '{name}' must be given, since the struct's C++ constructor "
                    "and default values do not run"
                )
            elif not flags & OVERLAPS:
                self.__dict__[name] = zero_of(self._kb_owner.native, address)

    def _kb_is_replaced(self, name: str, given: Iterable[str]) -> bool:
        """Whether the member `name` may be omitted although it has a default value. True for a
        union's members after the first, and for the first if one of those is in `given`."""
        members = list(self._kb_members)
        for other in members[members.index(name) :]:
            flags = self._kb_members[other][1]
            if flags & ALTERNATIVE or not flags & OVERLAPS:
                break
        if other == name or not flags & ALTERNATIVE:
            return bool(flags & ALTERNATIVE)
        rest = members[members.index(other) :]
        alternatives = itertools.takewhile(lambda n: self._kb_members[n][1] & ALTERNATIVE, rest)
        return any(alternative in given for alternative in alternatives)

    def _kb_values(self) -> dict[str, Any]:
        return self.__dict__

    def __getattr__(self, name: str) -> Any:
        member = unescaped(name, self._kb_members)
        if member != name and member in self._kb_members:
            return getattr(self, member)
        raise UnknownNameError(f"this {type(self).__name__} has no value for '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        name = unescaped(name, self._kb_members)
        if name not in self._kb_members:
            raise UnknownNameError(f"{type(self).__name__} has no member '{name}'")
        self._kb_assign(name, value)

    def _kb_assign(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __copy__(self) -> Struct:
        return cast(Struct, wrap(self._kb_owner.native, self._kb_type, self._kb_values()))

    def __deepcopy__(self, memo: dict[int, object]) -> Struct:
        """Copies the members but shares the module, which the default, via pickling, would copy."""
        members = copy.deepcopy(self._kb_values(), memo)
        return cast(Struct, wrap(self._kb_owner.native, self._kb_type, members))

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self):
            return False
        names = {**self.__dict__, **other.__dict__}
        return [getattr(self, n) for n in names] == [getattr(other, n) for n in names]

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        members = ", ".join(f"{name}={value!r}" for name, value in self.__dict__.items())
        return f"{type(self).__name__}({members})"


class Overlapping(Struct):
    """A union, or a struct that contains one. `__dict__` holds only some of the members, which are
    kept consistent. Reading another member computes it from those, with kb_record_settle."""

    __slots__ = ("_kb_bytes", "_kb_given")
    # The struct's bytes when its members were last consistent. The core compares with them to find
    # changes made in place, like `s.v[0] = 1`. None until the first `_kb_settle`.
    _kb_bytes: bytes | None
    _kb_given: dict[str, Any]  # An alias of `__dict__`, which torch.compile cannot read directly.
    _kb_spans: ClassVar[dict[str, range]]  # The bytes that each overlapping member may touch.

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Overlapping:
        struct = super().__new__(cls)
        object.__setattr__(struct, "_kb_bytes", None)
        object.__setattr__(struct, "_kb_given", struct.__dict__)
        return struct

    def _kb_settle(self) -> dict[str, Any]:
        """Makes the overlapping members consistent, and returns the values of all members."""
        given = {name: x for name, x in self.__dict__.items() if name in self._kb_spans}
        now, whole = self._kb_owner.native.settle(self._kb_type, given, self._kb_bytes)
        object.__setattr__(self, "_kb_bytes", now)
        self.__dict__.update(given)
        return dict(vars(whole))

    def _kb_refresh(self) -> None:
        if self._kb_bytes is not None:
            self._kb_settle()

    def _kb_values(self) -> dict[str, Any]:
        self._kb_refresh()
        return self.__dict__

    def _kb_overlapping(self, name: str) -> list[str]:
        """Returns the other members in `__dict__` that share a byte with the member `name`."""
        own = self._kb_spans[name]
        spans = ((n, span) for n, span in self._kb_spans.items() if n != name and n in vars(self))
        return [n for n, span in spans if span.start < own.stop and own.start < span.stop]

    def _kb_read(self, name: str) -> Any:
        members = self.__dict__
        if name not in members:
            value = self._kb_settle()[name]
            return members.setdefault(name, value) if isinstance(value, _MUTABLE) else value
        may_be_stale = self._kb_bytes is not None or isinstance(members[name], _MUTABLE)
        if may_be_stale and self._kb_overlapping(name):
            self._kb_settle()
        return members[name]

    def _kb_assign(self, name: str, value: Any) -> None:
        members, own = self.__dict__, self._kb_spans.get(name)
        if own is None:
            members[name] = value
            return
        saved = dict(members)
        for other in self._kb_overlapping(name):
            span, flags = self._kb_spans[other], self._kb_members[name][1]
            is_covered = own.start <= span.start and span.stop <= own.stop and not flags & BIT_FIELD
            if is_covered and not isinstance(members[other], _MUTABLE):
                del members[other]
        try:
            if needs_settling := self._kb_overlapping(name):
                members.pop(name, None)
                self._kb_settle()  # Apply earlier changes first, so that the new value wins.
            members[name] = value
            if needs_settling:
                self._kb_settle()
        except Exception:
            members.clear()
            members.update(saved)
            raise

    def __repr__(self) -> str:
        with contextlib.suppress(Error):  # An invalid member raises later, in a call.
            self._kb_refresh()
        return super().__repr__()


_MUTABLE = (list, dict, Struct)


def _make_struct(native: NativeModule, about: Description) -> Any:
    types = {m[0]: describe(native, m[1]) for m in about.members}
    lines = [f"    {member.name} {name};" for name, member in types.items()]
    doc = "\n".join([f"struct {about.name} {{", *lines, f"}};  // {about.size} bytes"])
    spans = {
        name: range(offset, offset + types[name].size + bool(flags & BIT_FIELD))
        for name, _, offset, flags in about.members
        if flags & OVERLAPS
    }
    readers = {n: property(functools.partial(Overlapping._kb_read, name=n)) for n in spans}
    attributes = {
        **{name: reader for name, reader in readers.items() if name != "dtype"},
        "__doc__": doc,
        "__module__": "kernbind",
        "_kb_members": {m[0]: (m[1], m[3]) for m in about.members},
        "_kb_positional": [m[0] for m in about.members if not m[3] & ALTERNATIVE],
        "_kb_spans": spans,
    }
    return _StructMeta(about.name, (Overlapping if spans else Struct,), attributes)


def _make_class(native: NativeModule, address: int, about: Description) -> type[Any]:
    if about.kind == ENUM:
        allowed = [m for m in about.members if not _RESERVED_BY_ENUM.fullmatch(m[0])]
        names = {name for name, _ in allowed}
        allowed += [(python_spelling(n), x) for n, x in allowed if python_spelling(n) not in names]
        made = cast(Any, enum.IntEnum)(about.name, list(dict(allowed).items()), module="kernbind")
    else:
        made = _make_struct(native, about)
    made.__reduce_ex__ = _reduce
    made._kb_owner = _Owner(native, about.name)
    made._kb_type = address
    return cast("type[Any]", made)


def class_of(native: NativeModule, address: int) -> type[Any]:
    if address not in native.classes:
        about = describe(native, address)
        # Each late build has its own kb_type for a struct, so key the class by name and size.
        key = address if "(" in about.name else (about.name, about.size)
        if key not in native.classes:
            native.classes[key] = _make_class(native, address, about)
        native.classes[address] = native.classes[key]
    return native.classes[address]


def wrap(native: NativeModule, address: int, plain: Any) -> Any:
    """Converts `plain`, a dict or an int, to an instance of the struct or enum at `address`."""
    made = class_of(native, address)
    if issubclass(made, Struct):
        struct = made.__new__(made)
        struct.__dict__.update(plain)
        return struct
    try:
        return made(plain)
    except (ValueError, TypeError):  # Not an enumerator: ORed flags, or an empty enum.
        return plain


def instance_of(native: NativeModule, name: str, plain: Any) -> Any:
    """Unpickles a struct or an enumerator."""
    address = Struct._kb_open_scope(native, "")[name]._kb_type
    if describe(native, address).dtype == "uint64":  # kernbind 0.1 pickled 2**63 as -2**63.
        plain %= 2**64
    made = wrap(native, address, plain)
    if isinstance(made, Overlapping):
        try:
            made._kb_settle()
        except ValueError:  # kernbind 0.1 also pickled outdated union members. The last wins.
            made = wrap(native, address, {})
            for member, value in plain.items():
                setattr(made, member, value)
    return made
