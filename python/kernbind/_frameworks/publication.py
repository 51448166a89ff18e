"""The names by which JAX's and TensorFlow's graphs find ops, and how long an op is kept for one."""

from __future__ import annotations

import gc
import os
import weakref
from collections.abc import Callable
from typing import Any

from kernbind._base.errors import ArgumentValueError
from kernbind._core import OpBase
from kernbind._op.op import Op

PROCESS = os.urandom(16).hex()
#: Each says that its framework has no call queued. Such a call can outlive the graph that made it.
IDLE_TESTS: list[Callable[[], bool]] = []

_dropped: list[tuple[OpBase, str]] = []
_stored: set[Publication] = set()


class Publication:
    """Keeps an op, and its module, under a name. The op holds it, and so does each graph."""

    def __init__(self, op: Op, is_stateful: bool) -> None:
        self.is_stateful = is_stateful
        self.has_state = is_stateful or op._native.has_state
        self.op = OpBase()  # Without the vjp and what was traced, which refer to graphs.
        self.op._share(op)
        self.name = self.op._publish(False)
        weakref.finalize(self, _dropped.append, (self.op, self.name)).atexit = False

    def store(self) -> None:
        """A file that has the name may be opened at any later time."""
        _stored.add(self)

    def __reduce__(self) -> tuple[Any, ...]:
        """JAX pickles this with a compiled executable."""
        self.store()
        return _check_reopened, (self.name, PROCESS if self.has_state else None)

    def __repr__(self) -> str:
        return self.name


def _check_reopened(name: str, process: str | None) -> None:
    if process not in (None, PROCESS):
        raise ArgumentValueError(
            f"this executable calls the op {name} of a module with variables in another process; "
            "compile it again, or store it with jax.export"
        )


_check_reopened.__module__ = "kernbind._publication"  # See _stored_names.py.


def publication_of(op: Op) -> Publication:
    """Ask after inferring the call: a template's instance may bring state."""
    _withdraw_dropped()
    is_stateful = op._is_stateful()
    if is_stateful not in op._publications:
        op._publications[is_stateful] = Publication(op, is_stateful)
    found: Publication = op._publications[is_stateful]
    return found


def _withdraw_dropped() -> None:
    dropped = []
    while _dropped:
        try:
            dropped.append(_dropped.pop())
        except IndexError:  # Another thread took the last.
            break
    if dropped and not all(is_idle() for is_idle in IDLE_TESTS):
        _dropped.extend(dropped)
        return
    for op, name in dropped:
        op._withdraw(name)


def _after_collection(phase: str, about: dict[str, int]) -> None:
    if phase == "stop" and about["generation"] == 2:
        _withdraw_dropped()


gc.callbacks.append(_after_collection)
