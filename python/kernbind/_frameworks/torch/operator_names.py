"""Which op a PyTorch operator's name stands for. An exported program holds only that name.

Ops of one source and contract are twins, which may differ in their vjps and in their modules'
variables. So a name has marks of both: see docs/formats.md.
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
_MOST_ITEMS = 256  # Of a list or a dict that a vjp holds.
_UNMARKED = bytearray()  # Stands for values that a mark leaves out, and adds nothing to it.
_numbers: weakref.WeakKeyDictionary[Op, int] = weakref.WeakKeyDictionary()
_last_numbers: collections.Counter[str] = collections.Counter()


class Name(NamedTuple):
    base: str
    number: int
    vjp: str = ""
    variables: str = ""
    has_rivals: bool = False  # The exporter had twins in other modules.

    @classmethod
    def read(cls, text: str) -> Name:
        found = _NAME.fullmatch(text)
        base, number, vjp, kind, variables = found.groups("") if found else [""] * 5
        return cls(base, int(number or 1), vjp, variables, kind == "r")

    def __str__(self) -> str:
        number = f"_{self.number}" if self.number > 1 else ""
        variables = f"_{'r' if self.has_rivals else 's'}{self.variables}" if self.variables else ""
        return f"{self.base}{number}{self.vjp and '_v'}{self.vjp}{variables}"


def _mark(parts: Iterable[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:8]


def _parts(value: Any, seen: set[int], names: set[str]) -> Iterator[bytes | bytearray]:
    """What is the same of a vjp in every process: its code, and the values that it holds. Of an
    object, those are the attributes in `names`, which gathers what the code so far has named."""
    inner: Iterable[Any] = ()
    if value is None or isinstance(value, (int, float, complex, str, bytes)):
        yield repr(value).encode()
    elif isinstance(value, (np.ndarray, np.generic)) and not value.dtype.hasobject:
        yield value.tobytes()
    elif isinstance(value, Op):
        yield value._name.encode()
        if value._native.has_state and id(value._native) not in seen:
            yield _UNMARKED
    elif hasattr(type(value), "__dlpack__"):
        yield type(value).__name__.encode()
        yield _UNMARKED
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
            inner = _held(value, names)
    for item in inner:
        yield from _parts(item, seen, names)


def _held(value: Any, names: set[str]) -> Iterator[Any]:
    """The parts of something that may refer to itself."""
    if isinstance(value, types.FunctionType):
        yield from (value.__code__, value.__defaults__, *(value.__kwdefaults__ or {}).items())
        shown = (value.__globals__.get(name) for name in value.__code__.co_names)
        yield from (
            item
            for item in shown
            if isinstance(item, (int, float, str, Op)) or hasattr(type(item), "__dlpack__")
        )
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # The cell is empty.
                yield cell.cell_contents
    elif isinstance(value, (list, dict)):
        yield from itertools.islice(
            value.items() if isinstance(value, dict) else value, _MOST_ITEMS
        )
    elif not isinstance(value, (type, types.ModuleType)):
        call = vars(type(value)).get("__call__")
        if isinstance(call, types.FunctionType):
            yield call
        yield from [item for item in getattr(value, "__dict__", {}).items() if item[0] in names]


def _vjp_parts(op: Op) -> Iterator[bytes | bytearray]:
    return _parts(op._backward, {id(op._native)}, set())  # The op's own variables have a mark.


def _vjp_mark(op: Op) -> str:
    return "" if op._backward is None else _mark(_vjp_parts(op))


def _variables_mark(op: Op) -> str:
    """Pointers are left out, since they differ between processes. It waits for the device."""
    native = op._native
    return _mark(
        native.read(index, True)
        for _, kind, index in sorted(native.symbols())
        if kind == "variable" and "*" not in describe(native, native.variable_type(index)).name
    )


def _twins(base: str) -> list[Op]:
    """The live ops of this source and contract, oldest first, and numbered in that order."""
    ops = dict.fromkeys(ref() for ref in LIVE.valuerefs())  # A copy: other threads make ops too.
    twins = [op for op in ops if op and (op._name == base or op._had_name(base))]
    for op in twins:
        if op not in _numbers:
            renumber(op)
    return twins


def renumber(op: Op) -> None:
    _last_numbers[op._name] += 1
    _numbers[op] = _last_numbers[op._name]


def _module_of(op: Op) -> object:
    """None if any load of its source would do."""
    return op._native if op._native.has_state else None


def name_of(op: Op, for_export: bool) -> Name:
    """Only an export's name marks the variables: torch.compile's cache is keyed by names too."""
    if definitions.make_if_named(op._name) is op:
        return Name(op._name, 1)

    def has_rivals() -> bool:
        return any(twin._native is not op._native for twin in _twins(op._name))

    _twins(op._name)
    name = Name(op._name, _numbers[op], _vjp_mark(op))
    if not (for_export and _module_of(op)):
        return name
    if has_rivals():
        gc.collect()  # An op with a vjp is often in a cycle, and so outlasts its last use.
    return name._replace(variables=_variables_mark(op), has_rivals=has_rivals())


def find(name: Name, others: Iterable[tuple[Name, Op | None]]) -> Op | None:
    """The op for a stored name; None if it has no twin here. `others` are the names in use."""
    if builtin := definitions.make_if_named(name.base):
        return builtin
    twins = _twins(name.base)
    if not twins:
        return None

    def refusal(reason: str) -> ArgumentValueError:
        return ArgumentValueError(
            f"the exported program's op {name} is not among this process's: {reason}; before "
            "loading, make the same ops with the same vjps, and give the variables their values"
        )

    if name.variables and (name.has_rivals or len({_module_of(op) for op in twins}) > 1):
        twins = [op for op in twins if _variables_mark(op) == name.variables]
    if name.has_rivals:  # Two modules that started alike must not become one.
        taken = {
            op._native
            for other, op in others
            if op and (other.base, other.variables) == (name.base, name.variables)
        }
        twins = [op for op in twins if op._native not in taken or _numbers[op] == name.number]
    if not twins:
        raise refusal("no module has the variables that it was exported with")
    if name.vjp and len({_vjp_mark(op) for op in twins}) > 1:
        twins = [op for op in twins if _vjp_mark(op) == name.vjp]
    if (
        name.vjp
        and len({id(op._backward) for op in twins}) > 1
        and any(part is _UNMARKED for op in twins for part in _vjp_parts(op))
    ):
        raise refusal(
            "several could be meant, whose vjps hold other tensors or variables; "
            "give each its own defines="
        )
    numbered = [op for op in twins if _numbers[op] == name.number]
    if not numbered and len({(_module_of(op), _vjp_mark(op)) for op in twins}) != 1:
        raise refusal("several could be meant")
    return (numbered or twins)[0]
