"""Keeps JAX's calls of an op in order with each other, and with other uses of the module's state.

JAX has no public way to declare an effect, so all that uses its private names is here."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from jax._src import core, dispatch, effects, util, xla_bridge
from jax._src.interpreters import mlir, partial_eval
from jax._src.lax.control_flow import loops

from kernbind._core import Library
from kernbind._errors import UnsupportedError
from kernbind._publication import IDLE_TESTS, Publication


@dataclasses.dataclass(frozen=True)
class StateEffect(effects.Effect):  # type: ignore[misc]
    """Exported programs store this class's module and name."""


IN_ORDER = StateEffect()

for _kinds in (
    effects.ordered_effects,
    effects.shardable_ordered_effects,
    effects.lowerable_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.remat_allowed_effects,
    effects.partial_eval_kept_effects,
):
    _kinds.add_type(StateEffect)

# JAX would otherwise keep thousands of ops in its cache of primitives' result types.
if hasattr(util, "weakref_cache_key_types"):
    util.weakref_cache_key_types.add(Publication)


def lower_in_order(rule: Callable[..., Any], context: Any, operands: Sequence[Any]) -> Any:
    """Passes a token through the custom call."""
    with_token = context.replace(
        avals_in=[core.abstract_token, *context.avals_in],
        avals_out=[core.abstract_token, *context.avals_out],
    )
    token, *results = rule(with_token, context.tokens_in.get(IN_ORDER), *operands)
    context.set_tokens_out(context.tokens_in.update_tokens(mlir.TokenSet({IN_ORDER: token})))
    return results


def _queued() -> Iterable[Any]:
    """The arrays that are still being computed. Takes no lock: a garbage collection may ask."""
    for backend in list(xla_bridge._backends.values()):
        yield from (x for x in backend.live_arrays() if not x.is_deleted() and not x.is_ready())


IDLE_TESTS.append(lambda: not any(True for _ in _queued()))


def _finish_calls() -> None:
    """Waits for this thread's ordered calls. Whoever uses a result is told of its failure."""
    tokens = dispatch.runtime_tokens.current_tokens
    if IN_ORDER in tokens:
        with contextlib.suppress(RuntimeError):
            tokens[IN_ORDER].block_until_ready()
        del tokens[IN_ORDER]


def _await_calls(assigns: bool) -> None:
    _finish_calls()
    # An op that only reads has no token. A callback on one of XLA's threads would wait for itself.
    if assigns and not isinstance(threading.current_thread(), threading._DummyThread):
        for array in _queued():
            with contextlib.suppress(RuntimeError):
                array.block_until_ready()


def follow(library: Library) -> None:
    """From now on, any other use of the module waits for the calls that JAX has queued."""
    library.await_calls = _await_calls
    _mend_jax()


@functools.cache
def _mend_jax() -> None:
    """Each changes only what JAX does with this effect."""
    hoist = loops._scan_known_hoisting

    def hoist_if_pure(body: Any, constants: Any, residuals: int, *rest: Any) -> Any:
        """Under grad, JAX moves a call on a loop's constants out of the loop, effects and all."""
        if IN_ORDER in body.effects:
            return body, constants, [False] * residuals, []
        return hoist(body, constants, residuals, *rest)

    split = partial_eval.partial_eval_jaxpr_custom_rules[loops.scan_p]

    def split_or_refuse(*args: Any) -> Any:
        """Under remat it does the same, in a place that cannot be replaced."""
        known, *rest = split(*args)
        parts = [part for part in core.jaxprs_in_params(known.params) if IN_ORDER in part.effects]
        if any(IN_ORDER in step.effects for part in parts for step in part.eqns[:-1]):
            raise UnsupportedError(
                "jax.checkpoint around a loop would call an op with state only once, since its "
                "inputs are the same in each step; put jax.checkpoint inside the loop"
            )
        return known, *rest

    next_token = dispatch.RuntimeTokenSet.get_token_input

    @functools.cache
    def first_token(*devices: Any) -> Any:
        return next_token(dispatch.RuntimeTokenSet(), IN_ORDER, list(devices))

    def token_that_works(tokens: Any, effect: Any, devices: Any) -> Any:
        """JAX waits for the last call's token, and would fail every later call if that failed."""
        if effect != IN_ORDER:
            return next_token(tokens, effect, devices)
        _finish_calls()
        return first_token(*devices)

    loops._scan_known_hoisting = hoist_if_pure
    partial_eval.partial_eval_jaxpr_custom_rules[loops.scan_p] = split_or_refuse
    dispatch.RuntimeTokenSet.get_token_input = token_that_works
