"""`kb.bench`, which times a function on a device."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernbind import _core
from kernbind._base.errors import ArgumentTypeError
from kernbind._runtime.streams import current_stream, is_capturing


class Timing(NamedTuple):
    """The time of one call in milliseconds, measured over several rounds of calls."""

    median: float
    spread: float  #: The interquartile range.
    least: float
    calls: int  #: How many calls were timed.

    def __str__(self) -> str:
        scale, unit = (1, "ms") if self.median >= 1 else (1000, "us")
        return f"{self.median * scale:.4g} {unit}, spread {self.spread * scale:.2g} {unit}"


def bench(function: Callable[[], Any], *, seconds: float = 0.2, device: object = None) -> Timing:
    """Times `function()` with device events, after a warm-up, for about `seconds`.

    Calls run back to back with no wait between them, so the result is the longer of the device's
    time and the host's. Data that fits in the device's cache stays there between calls.
    """
    if not callable(function):
        raise ArgumentTypeError(f"bench() needs a function, such as a lambda, got {function!r}")
    if not isinstance(seconds, (int, float)):
        raise ArgumentTypeError(f"bench(): seconds needs a number, got {seconds!r}")
    stream = current_stream(device)._target
    # JAX may return before it has queued the work on the device, so wait for its results.
    is_deferred = not is_capturing() and hasattr(function(), "block_until_ready")
    timed = (lambda: function().block_until_ready()) if is_deferred else function
    return Timing(*_core.bench(stream, timed, seconds))
