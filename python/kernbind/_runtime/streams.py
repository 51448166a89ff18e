"""`kb.Stream`, `kb.Event` and `kb.Graph`, and each thread's stack of their `with` blocks."""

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
    """Wraps one of the core's objects. Queued work keeps the object alive, even after `close`."""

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
        """Releases the object now, like dropping the last reference. Any later use is an error."""
        self._capsule = None

    def __reduce__(self) -> NoReturn:
        raise ArgumentTypeError(f"a kb.{type(self).__name__} cannot be pickled or copied")

    def __repr__(self) -> str:
        return f"<kernbind {type(self).__name__.lower()} on {self.device}>"


class _Scope(NamedTuple):
    """One active `with` block of `owner`, a stream or graph. `target` is the capsule of the stream
    that gets the work: in a capture, the graph's own. `graph` is that graph's capsule, or None."""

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
    """Ends `owner`'s `with`. In a generator or coroutine, it may not be the innermost."""
    scopes = _entered.scopes
    at = max((i for i, scope in enumerate(scopes) if scope.owner is owner), default=None)
    if at is None:
        raise ArgumentValueError(f"{owner!r} was entered on another thread")
    left = scopes.pop(at)
    if isinstance(owner, Graph):
        scopes[at:] = [scope._replace(target=None, graph=None) for scope in scopes[at:]]
    _core.enter(*(scopes[-1][2:] if scopes else (None, None)))
    del left  # Only now may its stream be freed, as the extension no longer points to it.


def _capture() -> _Scope | None:
    scopes = _entered.scopes
    return scopes[-1] if scopes and scopes[-1].graph else None


def is_capturing() -> bool:
    return _capture() is not None


@functools.cache
def _finish_callbacks_at_exit(number: int) -> None:
    """Makes the process wait at exit for a device's queued callbacks, while Python can still run
    them. The wait also prints any callback's exception that was never reported."""
    process = os.getpid()

    @atexit.register
    def finish_callbacks() -> None:
        if os.getpid() == process:
            _core.synchronize(number)


@final
class Event(Handle):
    """The moment when a stream finishes the work that was queued before `Stream.record()`."""

    __module__ = "kernbind"

    def __init__(self) -> None:
        raise ArgumentTypeError("an event comes from a stream: kb.current_stream().record()")

    @property
    def done(self) -> bool:
        return _core.event_query(self._open)

    def synchronize(self) -> None:
        """Waits for the event. Raises any exception from its stream's callbacks."""
        _core.event_synchronize(self._open)

    def ms_since(self, earlier: Event) -> float:
        """Waits for both events, and returns the time since `earlier` by the device's clock."""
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

    Streams run concurrently with each other, but each runs in order with the default stream.
    """

    __module__ = "kernbind"

    def __init__(self, device: object = None) -> None:
        self._start(_core.choose_device(device), is_default=False)

    def _start(self, number: int, is_default: bool) -> Stream:
        self._number, self._capsule = number, _core.stream_open(Stream, number, is_default)
        return self

    @property
    def _target(self) -> object:
        """The capsule of the stream that gets the work: this stream, or a capturing graph's."""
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
        """Waits for the stream's work. Raises any callback's exception not yet reported."""
        _core.stream_synchronize(self._target)

    def record(self) -> Event:
        event = object.__new__(Event)
        event._number, event._capsule = self._number, _core.stream_record(self._target)
        return event

    def wait(self, event: Event) -> None:
        """Makes the stream's later work wait for `event`. The caller does not wait."""
        _core.stream_wait(self._target, _event("wait", event))

    def call(self, function: Callable[[], object]) -> None:
        """Queues `function()` to run, on any thread, in order with the stream's other work.

        The function may use pinned arrays, but not the device.
        """
        if not callable(function):
            raise ArgumentTypeError(f"call() needs a function, got {function!r}")
        _finish_callbacks_at_exit(self._number)
        graphs = [scope.owner for scope in _entered.scopes if isinstance(scope.owner, Graph)]
        _core.stream_call(self._target, graphs[0]._keep_callback(function) if graphs else function)

    def __cuda_stream__(self) -> tuple[int, int]:
        """Returns (protocol version, cudaStream_t), so that a framework can use the stream."""
        if self._number == CPU:
            raise ArgumentValueError("the stream is the CPU's, and has no cudaStream_t")
        return 0, _core.stream_handle(self._target)


readers.READERS[Stream] = lambda stream: (readers.STREAM, _core.stream_handle(stream._target))


def _default_stream(number: int) -> Stream:
    return object.__new__(Stream)._start(number, is_default=True)


def current_stream(device: object = None) -> Stream:
    """Returns the stream of the innermost `with` if it is on `device`, else the default stream."""
    number, scopes = _core.choose_device(device), _entered.scopes
    is_entered = scopes and scopes[-1].stream._number == number
    return scopes[-1].stream if is_entered else _default_stream(number)


@final
class Graph(Handle):
    """Inside `with`, records this thread's calls, ops and copies instead of running them.

    `launch()` replays them all for the cost of one launch. The replay uses the same arrays, which
    the graph keeps alive.
    """

    __module__ = "kernbind"

    def __init__(self, device: object = None) -> None:
        self._number = _core.choose_device(device)
        self._refusal: str | None = "nothing has been captured; use `with kb.Graph() as graph:`"
        self._is_new = True
        self._callbacks: list[Callable[[], object]] = []
        self._refusing = contextlib.ExitStack()

    def _keep_callback(self, function: Callable[[], object]) -> Callable[[], object]:
        """Keeps a callback alive, and returns a weak proxy to give to the core. A strong reference
        could form a cycle through C, which the garbage collector cannot see."""
        self._callbacks.append(owned := functools.partial(function))
        return weakref.proxy(owned)

    def __enter__(self) -> Graph:
        if is_capturing():
            raise ArgumentValueError("a graph cannot capture inside another graph's capture")
        if not self._is_new:
            raise ArgumentValueError("a graph captures once, and not after close(); make a new one")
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
        """Replays the graph on the current stream, and does not wait."""
        if self._refusal:
            raise ArgumentValueError(f"the graph cannot be launched: {self._refusal}")
        callbacks = self._callbacks
        _core.graph_launch(self._open)
        if callbacks:  # A queued no-op keeps them alive in the replay, if the graph is dropped.
            current_stream(self.device).call(callbacks.__len__)

    def close(self) -> None:
        super().close()
        self._is_new, self._refusal, self._callbacks = False, None, []
