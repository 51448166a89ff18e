"""Calls an op in JAX: handles its arguments, shardings and gradients. primitive.py runs it."""

from __future__ import annotations

import contextlib
import functools
import gc
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from kernbind._base.errors import ArgumentTypeError, Error
from kernbind._frameworks.jax import primitive
from kernbind._frameworks.jax.compat import mark_varying, typeof, varying_axes
from kernbind._frameworks.scalars import encode_scalar
from kernbind._op.arguments import leaves_of, map_scalars
from kernbind._op.inference import GPU, HOST, Inference, Symbols, Traced, infer, with_defaults
from kernbind._op.op import Op
from kernbind._op.signature import Item
from kernbind._runtime.convert import dtype_name

_CACHE_SIZE = 64  # How many jitted functions an op keeps. Each set of Python scalars needs one.

_with_vjps: list[weakref.ref[Any]] = []


def _encoded(value: Any) -> tuple[int | str, bytes] | None:
    """Like `encode_scalar`, but returns ("a", b"") for a JAX array, which becomes an operand."""
    return ("a", b"") if isinstance(value, jax.Array) else encode_scalar(value)


def _infer(op: Op, inputs: Sequence[Any], leaves: dict[str, Any]) -> Inference:
    chosen = jax.config.jax_default_device  # A device, a platform's name, or None.
    platform = getattr(chosen, "platform", chosen) or jax.default_backend()
    memory = GPU if platform == "gpu" else HOST

    def traced(value: Any) -> Any:
        is_array = isinstance(value, (jax.Array, np.ndarray))
        return Traced(value.shape, dtype_name(value), memory) if is_array else value

    named = {path: traced(value) for path, value in leaves.items()}
    symbols = Symbols(jax.core.min_dim, jax.core.max_dim)
    arrays = [traced(x) for x in inputs]
    try:
        return infer(op, arrays, named, symbols)
    except ArgumentTypeError:
        # If the op needs 64 bits, advise jax_enable_x64: the core's astype() advice would not work.
        for name, dtype in _wanted_dtypes(op, arrays, named):
            if _needs_x64(dtype):
                raise _x64_error(op, name, dtype) from None
        raise


def _wanted_dtypes(op: Op, arrays: list[Any], named: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """For a refused call, yields each input that has the wrong dtype, and the dtype it needs."""
    given = [(item, x) for item, x in zip(op._inputs, arrays, strict=True) if isinstance(x, Traced)]
    deduced = {item.generic: x.dtype for item, x in reversed(given) if item.generic}
    for item, x in given:
        if (wanted := item.dtype or deduced.get(item.generic or "", x.dtype)) != x.dtype:
            yield item.name, wanted
    # If the overloads differ in an input's dtype, try each 64-bit dtype to see if one is accepted.
    undecided = [(item, x) for item, x in given if item.generic == ""]
    for dtype in ("float64", "int64", "uint64", "complex128") if undecided else ():
        for _, x in undecided:
            x.dtype = dtype
        with contextlib.suppress(Error):
            infer(op, arrays, named, None)
            yield undecided[0][0].name, dtype


def _varied(array: Any, axes: frozenset[Any]) -> Any:
    missing = tuple(sorted(axes - varying_axes(array)))
    return mark_varying(array, missing) if missing else array


def _needs_x64(dtype: Any) -> bool:
    return bool(jax.dtypes.canonicalize_dtype(dtype) != np.dtype(dtype))


def _x64_error(op: Op, name: str, dtype: Any) -> ArgumentTypeError:
    return ArgumentTypeError(
        f"{op.__name__}(): '{name}' is {dtype}, which JAX has only after "
        'jax.config.update("jax_enable_x64", True)'
    )


def _result_types(op: Op, inference: Inference) -> list[Any]:
    for item, output in zip(op._outputs, inference.outputs, strict=False):
        if _needs_x64(output.dtype):
            raise _x64_error(op, item.name, output.dtype)
    return [jax.ShapeDtypeStruct(output.shape, output.dtype) for output in inference.outputs]


def _attributes(leaves: dict[str, Any]) -> tuple[str, bytes]:
    scalars, words = "", b""
    for path, value in leaves.items():
        kind, bits = _encoded(value) or ("", b"")
        scalars, words = f"{scalars}{kind}{path} ", words + bits
    return scalars, words


def _without_gradient(op: Op, path: str, scalar: Any) -> Any:
    """Returns `scalar`, wrapped so that differentiating with respect to it raises an error."""

    def refuse(*_: Any) -> Any:
        raise op._no_scalar_gradient(path)

    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(refuse)
    return identity(scalar) if jax.numpy.issubdtype(scalar.dtype, np.inexact) else scalar


def _traceable(op: Op, scalars: list[Any], paths: list[str]) -> Any:
    """Returns the jitted function `run(inputs, operands)` for the op. `operands` are the scalars at
    `paths`, which are traced. The other scalars are constants, taken from `scalars`."""

    def filled(operands: Sequence[Any]) -> list[Any]:
        return map_scalars(op, scalars, dict(zip(paths, operands, strict=True)).get)

    def prepared(inputs: Sequence[Any], operands: Sequence[Any]) -> tuple[list[Any], list[Any]]:
        axes = frozenset().union(*map(varying_axes, (*inputs, *operands)))
        gathered = map(primitive.gathered, inputs)
        return [_varied(x, axes) for x in gathered], [_varied(x, axes) for x in operands]

    def compute(inputs: Sequence[Any], operands: Sequence[Any]) -> tuple[Any, ...]:
        inputs, operands = prepared(inputs, operands)
        leaves = leaves_of(op, filled(operands))
        types = _result_types(op, _infer(op, inputs, leaves))
        results = primitive.bind(op, inputs, operands, types, *_attributes(leaves))
        axes = frozenset().union(*map(varying_axes, (*inputs, *operands)))
        return tuple(_varied(result, axes) for result in results[: len(op._outputs)])

    def save(inputs: Sequence[Any], operands: Sequence[Any]) -> tuple[Any, Any]:
        outputs = differentiable(inputs, operands)
        return outputs, (outputs, inputs, operands)

    def backward(saved: Any, grads: Sequence[Any]) -> tuple[Any, Any]:
        # Convert to arrays: a Python number given to jax.grad or a pullback arrives here as it is.
        outputs, inputs, operands = jax.tree.map(jax.numpy.asarray, saved)
        grads = [
            jax.numpy.zeros_like(output)
            if typeof(grad).dtype == jax.dtypes.float0
            else jax.numpy.asarray(grad)
            for grad, output in zip(grads, outputs, strict=True)
        ]
        given = filled(operands)
        inference = _infer(op, inputs, leaves_of(op, given))
        gradients = op._gradients(grads, outputs, inputs, with_defaults(given, inference))
        return [
            _varied(gradient, varying_axes(x))
            if gradient is not None and jax.numpy.issubdtype(x.dtype, np.inexact)
            else None
            for gradient, x in zip(gradients, inputs, strict=True)
        ], [None] * len(operands)

    compute.__name__ = op.__name__
    forward = jax.jit(compute, inline=True)
    differentiable: Any = jax.custom_vjp(compute)
    differentiable.defvjp(save, backward)

    @functools.cache
    def with_vjp() -> Any:
        def call(inputs: Sequence[Any], operands: Sequence[Any]) -> Any:
            operands = list(map(functools.partial(_without_gradient, op), paths, operands))
            # Call `prepared` outside the vjp, so JAX sums a shared input's gradient over shards.
            return differentiable(*prepared(inputs, operands))

        call.__name__ = op.__name__
        return jax.jit(call, inline=True)

    def run(inputs: Sequence[Any], operands: Sequence[Any]) -> Any:
        is_traced = any(isinstance(x, jax.core.Tracer) for x in (*inputs, *operands))
        return (with_vjp() if is_traced else forward)(inputs, operands)

    if op._backward is not None:
        _with_vjps.append(weakref.ref(with_vjp))
    return run


def _before_collection(phase: str, info: dict[str, int]) -> None:
    """Drops the jitted functions that have vjps, so that a full collection can free their ops. JAX
    keeps a trace while its function lives. The trace holds the vjp, which may hold the op, which
    holds the function. The garbage collector cannot see that cycle."""
    if phase == "start" and info["generation"] == 2:
        _with_vjps[:] = [reference for reference in _with_vjps if reference()]
        for reference in _with_vjps:
            if with_vjp := reference():
                with_vjp.cache_clear()


gc.callbacks.append(_before_collection)


def _convert_weak_types(op: Op, inputs: Sequence[Any]) -> list[Any]:
    """Converts weakly typed inputs, which stand for Python numbers, to the float type needed."""
    generic = [(i.generic, x) for i, x in zip(op._inputs, inputs, strict=True) if i.generic]
    # A template parameter takes the dtype of a strongly typed input, or else of a weak float.
    typed = {name: x.dtype for name, x in generic if x.dtype.kind == "f"}
    typed |= {name: x.dtype for name, x in generic if not getattr(x, "weak_type", False)}

    def converted(item: Item, x: Any) -> Any:
        dtype = item.dtype or typed.get(item.generic or "", x.dtype)
        is_real = getattr(x, "weak_type", False) and x.dtype.kind != "c"
        converts = is_real and jax.numpy.issubdtype(dtype, np.floating) and not _needs_x64(dtype)
        return x.astype(dtype) if converts and x.dtype != dtype else x

    return list(map(converted, op._inputs, inputs))


def _number(path: str, value: Any) -> Any:
    """Converts a 0-d array to a Python number, except a tracer or a JAX float array. Those stay
    arrays, so that a new value needs no recompiling."""
    if getattr(value, "shape", None) != () or isinstance(value, jax.core.Tracer):
        return value
    is_float = isinstance(value, jax.Array) and jax.numpy.issubdtype(value.dtype, np.inexact)
    return value if is_float else value.item()


def call(op: Op, inputs: list[Any], scalars: list[Any], outs: Sequence[Any]) -> Sequence[Any]:
    scalars = map_scalars(op, scalars, _number)
    leaves = leaves_of(op, scalars)
    encoded = {path: _encoded(value) for path, value in leaves.items()}
    if not all(encoded.values()) or not all(hasattr(x, "dtype") for x in inputs):
        _infer(op, inputs, leaves)  # The core raises a more exact error, if it can.
        raise ArgumentTypeError(
            f"{op.__name__}(): JAX takes only arrays, and scalars made of numbers"
        )
    for item, x in zip(op._inputs, inputs, strict=True):
        if isinstance(x, (np.ndarray, np.generic)) and _needs_x64(x.dtype):
            # JAX would silently convert it to 32 bits.
            _infer(op, inputs, leaves)
            raise _x64_error(op, item.name, x.dtype)
    if any(getattr(x, "weak_type", False) for x in inputs):
        inputs = _convert_weak_types(op, inputs)
    operands = {path: value for path, value in leaves.items() if isinstance(value, jax.Array)}
    key = (*map(type, scalars), *encoded.items())
    function = op._traced.pop(key, None)
    if function is None:
        static = map_scalars(op, scalars, lambda path, value: 0 if path in operands else value)
        function = _traceable(op._for_graphs(), static, list(operands))
    op._traced[key] = function
    if len(op._traced) > _CACHE_SIZE:
        op._traced.popitem(last=False)
    results: Sequence[Any] = function(inputs, list(operands.values()))
    return results
