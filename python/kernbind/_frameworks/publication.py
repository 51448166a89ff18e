"""Publishes ops under names that JAX and TensorFlow graphs can call, until no graph needs them."""

from __future__ import annotations

import gc
import os
import weakref
from collections.abc import Callable
from typing import Any

from kernbind._base.errors import ArgumentValueError
from kernbind._core import OpBase
from kernbind._op.op import Op

PROCESS = os.urandom(16).hex()  # Identifies this process in saved graphs and executables.
#: Functions that return True if a framework has no call queued. An op stays published until all do,
# since a queued call can outlive its graph.
IDLE_TESTS: list[Callable[[], bool]] = []

_dropped: list[tuple[OpBase, str]] = []  # Unused ops and their names, waiting to be unpublished.
_stored: set[Publication] = set()


class Publication:
    """Keeps an op published, and its module loaded, while the op or any graph refers to this."""

    def __init__(self, op: Op, is_stateful: bool) -> None:
        self.is_stateful = is_stateful
        self.has_state = is_stateful or op._native.has_state
        self.op = OpBase()  # A copy with no vjp or cached traces, which would keep graphs alive.
        self.op._share(op)
        self.name, self.native = self.op._publish(False), op._native
        weakref.finalize(self, _dropped.append, (self.op, self.name)).atexit = False

    def store(self) -> None:
        """Keeps the op published until the process ends, since a saved file now has its name."""
        _stored.add(self)

    def changes_state(self) -> bool:
        return self.op._is_stateful()

    def __reduce__(self) -> tuple[Any, ...]:
        """Called when JAX pickles a compiled executable that calls the op."""
        self.store()
        return _check_reopened, (self.name, PROCESS if self.has_state else None)

    def __repr__(self) -> str:
        return self.name


def _check_reopened(name: str, process: str | None) -> None:
    if process not in (None, PROCESS):
        raise ArgumentValueError(
            f"this executable was compiled in another process, and its op {name} uses that "
            "process's variables; compile it again, or store it with jax.export"
        )


_check_reopened.__module__ = "kernbind._publication"  # See _stored_names.py.


def publication_of(op: Op) -> Publication:
    """Returns the op's Publication. Call `infer` first, as a template instance may add state."""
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
        except IndexError:  # Another thread emptied the list.
            break
    if dropped and not all(is_idle() for is_idle in IDLE_TESTS):
        _dropped.extend(dropped)
        return
    for op, name in dropped:
        op._withdraw(name)


def _after_collection(phase: str, info: dict[str, int]) -> None:
    if phase == "stop" and info["generation"] == 2:
        _withdraw_dropped()


gc.callbacks.append(_after_collection)
