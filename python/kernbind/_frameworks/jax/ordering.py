"""Keeps JAX's calls of an op in order with each other, and with other uses of module variables.

JAX has no public way to declare an effect, so this uses its private names."""

import contextlib
import dataclasses
import functools
import threading
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
from jax._src import core, dispatch, effects, util, xla_bridge
from jax._src.interpreters import mlir, partial_eval
from jax._src.lax.control_flow import loops

from kernbind._core import NativeModule
from kernbind._frameworks.publication import IDLE_TESTS, Publication


@dataclasses.dataclass(frozen=True)
class StateEffect(effects.Effect):  # type: ignore[misc]
    """The JAX effect of an op that changes variables. Exported programs store the class's name."""

    __module__ = "kernbind._jax_state"


IN_ORDER = StateEffect()

for _kinds in (
    effects.ordered_effects,
    effects.shardable_ordered_effects,
    effects.lowerable_effects,
    effects.control_flow_allowed_effects,
    effects.custom_derivatives_allowed_effects,
    effects.remat_allowed_effects,
):
    _kinds.add_type(StateEffect)

if hasattr(effects, "partial_eval_kept_effects"):
    effects.partial_eval_kept_effects.add_type(StateEffect)

# Make JAX's cache of result types hold Publications weakly, or it would keep thousands of ops.
if hasattr(util, "weakref_cache_key_types"):
    util.weakref_cache_key_types.add(Publication)


def lower_in_order(rule: Callable[..., Any], context: Any, operands: Sequence[Any]) -> Any:
    """Lowers a custom call with `rule`, adding the token that keeps stateful calls in order."""
    with_token = context.replace(
        avals_in=[core.abstract_token, *context.avals_in],
        avals_out=[core.abstract_token, *context.avals_out],
    )
    token, *results = rule(with_token, context.tokens_in.get(IN_ORDER), *operands)
    context.set_tokens_out(context.tokens_in.update_tokens(mlir.TokenSet({IN_ORDER: token})))
    return results


def _queued() -> Iterable[Any]:
    """Yields the arrays still being computed. Takes no lock, as the garbage collector calls it."""
    for backend in list(xla_bridge._backends.values()):
        yield from (x for x in backend.live_arrays() if not x.is_deleted() and not x.is_ready())


IDLE_TESTS.append(lambda: not any(True for _ in _queued()))


def _await_ordered_calls() -> None:
    """Waits for this thread's stateful calls. JAX raises a failure when its result is used."""
    tokens = dispatch.runtime_tokens.current_tokens
    if IN_ORDER in tokens:
        with contextlib.suppress(RuntimeError):
            tokens[IN_ORDER].block_until_ready()
        del tokens[IN_ORDER]


def _await_calls(assigns: bool) -> None:
    _await_ordered_calls()
    # Assigning a variable also waits for ops that only read it. Those have no ordering token, so
    # wait for every array, except in a callback on an XLA thread, which would wait for itself.
    if assigns and not isinstance(threading.current_thread(), threading._DummyThread):
        for array in _queued():
            with contextlib.suppress(RuntimeError):
                array.block_until_ready()


def track_calls(native: NativeModule) -> None:
    """Makes every later use of the module outside JAX wait for the calls that JAX has queued."""
    native.await_calls = _await_calls
    _keep_calls_in_loops()
    _recover_from_failed_calls()


def _hoist_under_grad(function: Any, inputs: Sequence[Any], **options: Any) -> Any:
    """Like JAX's `trace_to_jaxpr_nounits`, but moves nothing out of a loop with stateful calls."""
    (body,) = function.f.args
    if IN_ORDER not in body.effects:
        return partial_eval.trace_to_jaxpr_nounits(function, inputs, **options)
    return (
        partial_eval.move_binders_to_front(body, [x.is_known() for x in inputs]).jaxpr,
        list(map(partial_eval.PartialVal.unknown, body.out_avals)),
        [x.get_known() for x in inputs if x.is_known()],
    )


def _hoist_under_remat(body: Any, varying: Sequence[bool], instantiate: Any) -> Any:
    """Like `partial_eval_jaxpr_nounits`, but moves nothing out of a loop with stateful calls."""
    if IN_ORDER not in body.effects:
        return partial_eval.partial_eval_jaxpr_nounits(body, varying, instantiate)
    constants = [x for x, varies in zip(body.in_avals, varying, strict=True) if not varies]
    identity = jax.make_jaxpr(lambda *values: values)(*constants)
    return (
        # This strips the argument names, or JAX would reuse them for a different argument list.
        partial_eval.partial_eval_jaxpr_nounits(identity, [False] * len(constants), False)[0],
        partial_eval.move_binders_to_front(body, [not varies for varies in varying]),
        [True] * len(body.out_avals),
        constants,
    )


def _partial_eval_with(**replaced: Any) -> Any:
    return types.SimpleNamespace(**vars(partial_eval) | replaced)


@functools.cache
def _keep_calls_in_loops() -> None:
    """Stops JAX from moving stateful calls out of a scan. When differentiating a scan, JAX hoists
    calls on constants despite their effects, and may drop a call whose result is unused. JAX's scan
    rules import partial_eval as `pe`, so this points `pe` at a patched copy of that module."""
    loops.pe = _partial_eval_with(trace_to_jaxpr_nounits=_hoist_under_grad)
    # Patch partial_eval_jaxpr_nounits only for the remat rule, by giving it its own globals.
    rules = partial_eval.partial_eval_jaxpr_custom_rules
    names = vars(loops) | {"pe": _partial_eval_with(partial_eval_jaxpr_nounits=_hoist_under_remat)}
    rules[loops.scan_p] = types.FunctionType(rules[loops.scan_p].__code__, names)


@functools.cache
def _recover_from_failed_calls() -> None:
    next_token = dispatch.RuntimeTokenSet.get_token_input

    @functools.cache
    def first_token(*devices: Any) -> Any:
        return next_token(dispatch.RuntimeTokenSet(), IN_ORDER, list(devices))

    def fresh_token(tokens: Any, effect: Any, devices: Any) -> Any:
        """Waits for the last stateful call, and returns a new token. JAX would reuse that call's
        token, so that one failure would fail every later call."""
        if effect != IN_ORDER:
            return next_token(tokens, effect, devices)
        _await_ordered_calls()
        return first_token(*devices)

    dispatch.RuntimeTokenSet.get_token_input = fresh_token
