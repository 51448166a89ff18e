"""Pickles carry a module's source, so that another machine needs neither the file nor a shared
disk. Stored pickles name the functions under "Loading": each keeps its name and its arguments."""

from __future__ import annotations

import collections
import io
import os
import pickle
import types
from typing import TYPE_CHECKING, Any

from kernbind import _core
from kernbind._base.c_types import Overlapping, describe, wrap
from kernbind._base.errors import ArgumentValueError, issue_warnings
from kernbind._base.locks import lasting_lock
from kernbind._loading.module import Module

if TYPE_CHECKING:
    from kernbind._op.op import Op

_OP_VERSION = 1
_KEPT = 16

# A worker unpickles the same module for each of its tasks. One with no state can serve them all.
_recent: collections.OrderedDict[object, _core.Library] = collections.OrderedDict()
_lock = lasting_lock()

# ---- Loading.


def library(data: bytes) -> _core.Library:
    key = data, os.environ.get("KERNBIND_DEVICE"), os.environ.get("KERNBIND_CHECK")
    with _lock:
        found = _recent.pop(key, None)
    try:
        found = found or _core.restore(data)
    finally:
        issue_warnings(stacklevel=2)
    with _lock:
        if not found.has_state:
            _recent[key] = found
        if len(_recent) > _KEPT:
            _recent.popitem(last=False)
    return found


def member(owner: _core.Library, name: str) -> Any:
    """The module itself, a namespace or a variable."""
    return Module(owner)[name] if name else Module(owner)


def function(owner: _core.Library, spelling: str) -> _core.Function:
    return owner.find(spelling)


def instance_of(owner: _core.Library, name: str, plain: Any) -> Any:
    """A struct or an enumerator."""
    address = Module(owner)[name]._kb_type
    if describe(owner, address).dtype == "uint64":  # The first release stored 2**63 as -2**63.
        plain %= 2**64
    made = wrap(owner, address, plain)
    if isinstance(made, Overlapping):
        try:
            made._kb_settle()
        except ValueError:  # The first release kept a union's older members; the last one won.
            made = wrap(owner, address, {})
            for member, value in plain.items():
                setattr(made, member, value)
    return made


def op(version: int, data: bytes, libraries: list[_core.Library]) -> Any:
    if version != _OP_VERSION:
        raise ArgumentValueError(
            f"this op was pickled in format {version}, and this kernbind reads {_OP_VERSION}"
        )

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> _core.Library:
            return libraries[index]

    return Unpickler(io.BytesIO(data)).load()


def bare_op(owner: _core.Library, definition: bytes, title: str) -> Op:
    from kernbind._op.op import Op

    made = Op()
    made._restore(owner, definition)
    made._finish(title)
    return made


def set_backward(made: Op, backward: Any) -> None:
    made.vjp(backward)


def array(data: Any, on_cpu: bool, pinned: bool) -> Any:
    """One that was on a GPU goes to the default device."""
    from kernbind._runtime.array import Array

    return Array(data, device="cpu" if on_cpu else "auto", pinned=pinned)


# ---- Storing.


def saved(owner: _core.Library) -> bytes:
    try:
        return owner.save()
    finally:
        issue_warnings(stacklevel=3)


def reduce_library(owner: _core.Library) -> tuple[Any, ...]:
    return library, (saved(owner),)


def _by_value(backward: Any) -> Any:
    """A copy, which cannot be found by its name. Importing it would need the source file."""
    if not isinstance(backward, types.FunctionType):
        return backward
    twin = types.FunctionType(
        backward.__code__, backward.__globals__, None, backward.__defaults__, backward.__closure__
    )
    twin.__kwdefaults__ = backward.__kwdefaults__
    return twin


def reduce_op(root: Op) -> tuple[Any, ...]:
    """A vjp is often named `_`, which pickle cannot store, and it may call the op itself. So the
    op and all that it reaches are a pickle of their own, by cloudpickle. Their modules stay in the
    outer pickle, where other objects can share them."""
    import cloudpickle

    libraries: list[_core.Library] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, _core.Library):
                return None
            if value not in libraries:
                libraries.append(value)
            return libraries.index(value)

        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, type(root)):
                return super().reducer_override(value)
            arguments = value._library, value._saved, value.__name__
            return bare_op, arguments, _by_value(value._backward), None, None, set_backward

    data = io.BytesIO()
    Pickler(data, protocol=4).dump(root)
    return op, (_OP_VERSION, data.getvalue(), libraries)
