"""Names each op's PyTorch operator, and finds the op for a name that an exported program stored.

Ops with the same source and contract share a base name, but may differ in their vjps and in their
modules' variables. So a full name also has a hash of each: see docs/formats.md.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import gc
import hashlib
import itertools
import re
import types
import weakref
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kernbind._base.c_types import describe
from kernbind._base.errors import ArgumentValueError
from kernbind._builtin import definitions
from kernbind._op.op import LIVE, Op

_NAME = re.compile(r"(.+?)(?:_(\d{1,9}))?(?:_v([0-9a-f]{8}))?(?:_([sr])([0-9a-f]{8}))?")
_MAX_ITEMS = 256  # How many items of a list or a dict go into a vjp's hash.
_UNHASHED = bytearray()  # Marks a value that the hash leaves out. Empty, so it changes no hash.
_numbers: weakref.WeakKeyDictionary[Op, int] = weakref.WeakKeyDictionary()
_last_numbers: collections.Counter[str] = collections.Counter()


class Name(NamedTuple):
    base: str
    number: int
    vjp: str = ""
    variables: str = ""
    has_other_modules: bool = False  # When exported, another module had an op with this base name.

    @classmethod
    def read(cls, text: str) -> Name:
        found = _NAME.fullmatch(text)
        base, number, vjp, kind, variables = found.groups("") if found else [""] * 5
        return cls(base, int(number or 1), vjp, variables, kind == "r")

    def __str__(self) -> str:
        number = f"_{self.number}" if self.number > 1 else ""
        prefix = "_r" if self.has_other_modules else "_s"
        variables = self.variables and prefix + self.variables
        return f"{self.base}{number}{self.vjp and '_v'}{self.vjp}{variables}"


def _hash(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:8]


def _parts(value: Any, seen: set[int], names: set[str]) -> Iterator[bytes | bytearray]:
    """Yields the bytes to hash for a vjp: its code and the values that it refers to, in a form that
    is the same in every process. `names` collects the names that the code uses, and only those
    attributes of an object are hashed."""
    inner: Iterable[Any] = ()
    if value is None or isinstance(value, (int, float, complex, str, bytes)):
        yield repr(value).encode()
    elif isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        yield value.tobytes()
    elif isinstance(value, Op):
        yield value._name.encode()
        if value._native.has_state and id(value._native) not in seen:
            yield _UNHASHED
    elif hasattr(type(value), "__dlpack__"):
        yield type(value).__name__.encode()
        yield _UNHASHED
    elif isinstance(value, tuple):
        inner = value
    elif isinstance(value, functools.partial):
        inner = value.func, value.args, *value.keywords.items()
    elif isinstance(value, types.MethodType):
        inner = value.__func__, value.__self__
    elif isinstance(value, types.CodeType):
        names.update(value.co_names)
        inner = value.co_code, value.co_names, value.co_consts
    else:
        if id(value) in seen or not isinstance(value, types.FunctionType):
            yield type(value).__name__.encode()
        if id(value) not in seen:
            seen.add(id(value))
            inner = _referents(value, names)
    for item in inner:
        yield from _parts(item, seen, names)


def _referents(value: Any, names: set[str]) -> Iterator[Any]:
    """Yields the values that a function, list, dict or other object refers to."""
    if isinstance(value, types.FunctionType):
        yield from (value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).items())
        used_globals = (value.__globals__.get(name) for name in value.__code__.co_names)
        yield from (
            item
            for item in used_globals
            if isinstance(item, (int, float, str, Op)) or hasattr(type(item), "__dlpack__")
        )
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                yield cell.cell_contents
    elif isinstance(value, (list, dict)):
        yield from itertools.islice(value.items() if isinstance(value, dict) else value, _MAX_ITEMS)
    elif not isinstance(value, (type, types.ModuleType)):
        call = vars(type(value)).get("__call__")
        if isinstance(call, types.FunctionType):
            yield call
        yield from [item for item in getattr(value, "__dict__", {}).items() if item[0] in names]


def _vjp_parts(op: Op) -> Iterator[bytes | bytearray]:
    return _parts(op._backward, {id(op._native)}, set())  # Its own module is hashed separately.


def _vjp_hash(op: Op) -> str:
    return "" if op._backward is None else _hash(_vjp_parts(op))


def _variables_hash(op: Op) -> str:
    """Hashes the module's variables, except pointers, which differ between processes. Reading the
    variables waits for the device."""
    native = op._native
    return _hash(
        native.read(index, True)
        for _, kind, index in sorted(native.symbols())
        if kind == "variable" and "*" not in describe(native, native.variable_type(index)).name
    )


def _ops_named(base: str) -> list[Op]:
    """Returns the live ops with this base name, oldest first, and gives each a number."""
    live = dict.fromkeys(ref() for ref in LIVE.valuerefs())  # A copy: other threads make ops too.
    ops = [op for op in live if op and (op._name == base or op._had_name(base))]
    for op in ops:
        if op not in _numbers:
            renumber(op)
    return ops


def renumber(op: Op) -> None:
    _last_numbers[op._name] += 1
    _numbers[op] = _last_numbers[op._name]


def _state_owner(op: Op) -> object:
    """Returns the op's module if it has variables. Else None, as any load of the source will do."""
    return op._native if op._native.has_state else None


def name_of(op: Op, for_export: bool) -> Name:
    """Returns the name for the op's operator. Only an export's name includes the variables' hash:
    torch.compile's cache is keyed by operator names, so each new value would recompile."""
    if definitions.make_if_named(op._name) is op:
        return Name(op._name, 1)

    def has_other_modules() -> bool:
        return any(other._native is not op._native for other in _ops_named(op._name))

    _ops_named(op._name)  # Gives the op its number.
    name = Name(op._name, _numbers[op], _vjp_hash(op))
    if not (for_export and _state_owner(op)):
        return name
    if has_other_modules():
        gc.collect()  # Free unused ops, which a vjp often keeps in a reference cycle.
    return name._replace(variables=_variables_hash(op), has_other_modules=has_other_modules())


def find(name: Name, others: Iterable[tuple[Name, Op | None]]) -> Op | None:
    """Returns the op for a stored name, or None if no live op has its base name. `others` lists the
    registered operators' names and ops."""
    if builtin := definitions.make_if_named(name.base):
        return builtin
    ops = _ops_named(name.base)
    if not ops:
        return None

    def refusal(reason: str) -> ArgumentValueError:
        return ArgumentValueError(
            f"the exported program's op {name} is not among this process's: {reason}; before "
            "loading, make the same ops with the same vjps, and give the variables their values"
        )

    if name.variables and (name.has_other_modules or len({_state_owner(op) for op in ops}) > 1):
        ops = [op for op in ops if _variables_hash(op) == name.variables]
    if name.has_other_modules:  # Do not map two exported modules with equal variables to one.
        taken = {
            op._native
            for other, op in others
            if op and (other.base, other.variables) == (name.base, name.variables)
        }
        ops = [op for op in ops if op._native not in taken or _numbers[op] == name.number]
    if not ops:
        raise refusal("no module has the variables that it was exported with")
    if name.vjp and len({_vjp_hash(op) for op in ops}) > 1:
        ops = [op for op in ops if _vjp_hash(op) == name.vjp]
    if (
        name.vjp
        and len({id(op._backward) for op in ops}) > 1
        and any(part is _UNHASHED for op in ops for part in _vjp_parts(op))
    ):
        raise refusal(
            "several ops match, and their vjps may differ only in tensors or variables; "
            "load each op's source with different defines="
        )
    numbered = [op for op in ops if _numbers[op] == name.number]
    if not numbered and len({(_state_owner(op), _vjp_hash(op)) for op in ops}) != 1:
        raise refusal("several ops match")
    return (numbered or ops)[0]
