"""Streams, events and graphs, and which of them this thread is in."""

from __future__ import annotations

import atexit
import contextlib
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, final

from kernbind import _core
from kernbind._base import readers
from kernbind._base.errors import ArgumentTypeError, ArgumentValueError
from kernbind._runtime import captures
from kernbind._runtime.devices import CPU, name_of


class Handle:
    """One of the library's objects. Work that is under way keeps it, however it is let go."""

    _capsule: object = None
    _number: int

    @property
    def _open(self) -> object:
        capsule = self._capsule
        if capsule is None:
            raise ArgumentValueError(f"the {type(self).__name__.lower()} has been closed")
        return capsule

    @property
    def device(self) -> str:
        """ "cpu" or "cuda:N"."""
        return name_of(self._number)

    def close(self) -> None:
        """Lets go now, as dropping the last reference would. Any later use is an error."""
        self._capsule = None

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError(f"a kb.{type(self).__name__} cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<kernbind {type(self).__name__.lower()} on {self.device}>"


class _Scope(NamedTuple):
    """One `with`. Inside a capture, every stream stands for the graph's."""

    owner: Handle
    stream: Stream
    target: object
    graph: object


class _Entered(threading.local):
    def __init__(self) -> None:
        self.scopes: list[_Scope] = []


_entered = _Entered()


def _push(scope: _Scope) -> None:
    _entered.scopes.append(scope)
    _core.enter(scope.target, scope.graph)


def _pop(owner: Handle) -> None:
    """Generators and coroutines can leave in another order than they entered."""
    scopes = _entered.scopes
    at = max((i for i, scope in enumerate(scopes) if scope.owner is owner), default=None)
    if at is None:
        raise ArgumentValueError(f"{owner!r} was entered on another thread")
    left = scopes.pop(at)
    if isinstance(owner, Graph):
        scopes[at:] = [scope._replace(target=None, graph=None) for scope in scopes[at:]]
    _core.enter(*(scopes[-1][2:] if scopes else (None, None)))
    del left  # Only now may its stream go.


def _capture() -> _Scope | None:
    scopes = _entered.scopes
    return scopes[-1] if scopes and scopes[-1].graph else None


def is_capturing() -> bool:
    return _capture() is not None


@functools.cache
def _finish_callbacks_at_exit(number: int) -> None:
    """Later, there would be no interpreter to run them. This also shows an unreported exception."""
    process = os.getpid()

    @atexit.register
    def finish_callbacks() -> None:
        if os.getpid() == process:
            _core.synchronize(number)


@final
class Event(Handle):
    """The moment when a stream finishes the work that it had at `Stream.record()`."""

    __module__ = "kernbind"

    def __init__(self) -> None:
        raise ArgumentTypeError("an event comes from a stream: kb.current_stream().record()")

    @property
    def done(self) -> bool:
        return _core.event_query(self._open)

    def synchronize(self) -> None:
        """Waits for it. Raises what the callbacks of its stream raised."""
        _core.event_synchronize(self._open)

    def ms_since(self, earlier: Event) -> float:
        """By the device's clock. It waits for both."""
        return _core.event_elapsed(_event("ms_since", earlier), self._open)


def _event(method: str, event: object) -> object:
    if not isinstance(event, Event):
        kind = type(event)
        raise ArgumentTypeError(
            f"{method}() needs a kb.Event, from a kb.Stream's record(); got a "
            f"{kind.__module__}.{kind.__qualname__}"
        )
    return event._open


@final
class Stream(Handle):
    """A queue of work on one device. Inside `with`, this thread's calls, ops and copies go on it.

    Streams run side by side, and each is in order with the default stream.
    """

    __module__ = "kernbind"

    def __init__(self, device: object = None) -> None:
        self._start(_core.choose_device(device), is_default=False)

    def _start(self, number: int, is_default: bool) -> Stream:
        self._number, self._capsule = number, _core.stream_open(Stream, number, is_default)
        return self

    @property
    def _target(self) -> object:
        """Where its work goes."""
        own, capture = self._open, _capture()
        if capture and capture.stream._number != self._number:
            raise ArgumentValueError(
                f"the stream is on {self.device}, but the graph being captured is on "
                f"{capture.stream.device}; make them with the same device="
            )
        return capture.target if capture else own

    def __enter__(self) -> Stream:
        capture = _capture()
        _push(_Scope(self, self, self._target, capture and capture.graph))
        return self

    def __exit__(self, *exception: object) -> None:
        _pop(self)

    def synchronize(self) -> None:
        """Waits for its work. Raises what its callbacks have raised since the last time."""
        _core.stream_synchronize(self._target)

    def record(self) -> Event:
        event = object.__new__(Event)
        event._number, event._capsule = self._number, _core.stream_record(self._target)
        return event

    def wait(self, event: Event) -> None:
        """Makes its later work wait for the event. The caller does not wait."""
        _core.stream_wait(self._target, _event("wait", event))

    def call(self, function: Callable[[], object]) -> None:
        """Runs `function()`, on some thread, after its earlier work and before its later work.

        The function may use pinned arrays, but not the device.
        """
        if not callable(function):
            raise ArgumentTypeError(f"call() needs a function, got {function!r}")
        _finish_callbacks_at_exit(self._number)
        graphs = [scope.owner for scope in _entered.scopes if isinstance(scope.owner, Graph)]
        _core.stream_call(self._target, graphs[0]._own(function) if graphs else function)

    def __cuda_stream__(self) -> tuple[int, int]:
        """For other libraries: the protocol's version, and the cudaStream_t."""
        if self._number == CPU:
            raise ArgumentValueError("the stream is the CPU's, and has no cudaStream_t")
        return 0, _core.stream_handle(self._target)


readers.READERS[Stream] = lambda stream: (readers.STREAM, _core.stream_handle(stream._target))


def _default_stream(number: int) -> Stream:
    return object.__new__(Stream)._start(number, is_default=True)


def current_stream(device: object = None) -> Stream:
    """The stream of the `with` that this thread is in, or else the device's default stream."""
    number, scopes = _core.choose_device(device), _entered.scopes
    is_entered = scopes and scopes[-1].stream._number == number
    return scopes[-1].stream if is_entered else _default_stream(number)


@final
class Graph(Handle):
    """Inside `with`, this thread's calls, ops and copies are recorded and not run. `launch()` then
    runs them all at the cost of one, on the same arrays, which the graph keeps alive."""

    __module__ = "kernbind"

    def __init__(self, device: object = None) -> None:
        self._number = _core.choose_device(device)
        self._refusal: str | None = "nothing has been captured; use `with kb.Graph() as graph:`"
        self._is_new = True
        self._callbacks: list[Callable[[], object]] = []
        self._refusing = contextlib.ExitStack()

    def _own(self, function: Callable[[], object]) -> Callable[[], object]:
        """The library gets a weak reference, since the collector cannot see a cycle through C."""
        self._callbacks.append(owned := functools.partial(function))
        return weakref.proxy(owned)

    def __enter__(self) -> Graph:
        if is_capturing():
            raise ArgumentValueError("a graph cannot capture the capture of another")
        if not self._is_new:
            raise ArgumentValueError("a graph captures once, before it is closed; make a new one")
        stream = _default_stream(self._number)
        self._capsule, target, decoy = _core.graph_begin(self._number)
        self._is_new, self._refusal = False, "its capture has not ended"
        _push(_Scope(self, stream, target, self._capsule))
        try:
            self._refusing.enter_context(captures.refusing_frameworks(self._number, decoy))
        except BaseException:
            self.__exit__(*sys.exc_info())
            raise
        return self

    def __exit__(self, kind: Any, *exception: Any) -> None:
        _pop(self)
        self._refusal = "its capture failed"
        try:
            self._refusing.__exit__(kind, *exception)
            if kind is None:
                if self._capsule is not None:
                    _core.graph_end(self._capsule)
                self._refusal = None
        finally:
            if self._refusal:
                self._capsule = None

    def launch(self) -> None:
        """Replays it on the current stream, and does not wait."""
        if self._refusal:
            raise ArgumentValueError(f"the graph cannot be launched: {self._refusal}")
        callbacks = self._callbacks
        _core.graph_launch(self._open)
        if callbacks:  # The graph may be dropped before the replay reaches them.
            current_stream(self.device).call(callbacks.__len__)

    def close(self) -> None:
        super().close()
        self._is_new, self._refusal, self._callbacks = False, None, []
