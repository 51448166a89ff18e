"""Timing."""

from collections.abc import Callable
from typing import Any, NamedTuple

from kernbind import _core
from kernbind._base.errors import ArgumentTypeError
from kernbind._runtime.streams import current_stream, is_capturing


class Timing(NamedTuple):
    """Milliseconds for one call, over rounds of calls."""

    median: float
    spread: float  #: Between the quartiles.
    least: float
    calls: int  #: That were timed.

    def __str__(self) -> str:
        scale, unit = (1, "ms") if self.median >= 1 else (1000, "us")
        return f"{self.median * scale:.4g} {unit}, spread {self.spread * scale:.2g} {unit}"


def bench(function: Callable[[], Any], *, seconds: float = 0.2, device: object = None) -> Timing:
    """Times `function()` by the device's events, after a warm-up, for about `seconds`.

    Calls follow each other with no wait, so the time is the device's or the host's, whichever is
    longer, and what fits the device's cache stays there.
    """
    if not callable(function):
        raise ArgumentTypeError(f"bench() needs a function, such as a lambda, got {function!r}")
    if not isinstance(seconds, (int, float)):
        raise ArgumentTypeError(f"bench(): seconds needs a number, got {seconds!r}")
    stream = current_stream(device)._target
    # JAX may return before the device has been given the work.
    is_deferred = not is_capturing() and hasattr(function(), "block_until_ready")
    timed = (lambda: function().block_until_ready()) if is_deferred else function
    return Timing(*_core.bench(stream, timed, seconds))
