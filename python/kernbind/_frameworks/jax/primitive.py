"""The JAX primitive that lowers an op to the custom call described in src/adapters/xla.c. It is
used because `jax.ffi.ffi_call` would neither keep the op alive nor keep its calls in order."""

import ctypes
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from kernbind import _core
from kernbind._base.errors import UnsupportedError
from kernbind._frameworks.jax import compat, ordering
from kernbind._frameworks.jax.compat import REPLICATED, reshard, sharding_in, typeof
from kernbind._frameworks.publication import Publication, publication_of
from kernbind._op.op import Op

for _target, _on_gpu in ("kernbind", "kb_xla_cuda"), ("kernbind_captured", "kb_xla_cuda_captured"):
    for _platform, _handler in ("cpu", "kb_xla_host"), ("CUDA", _on_gpu):
        _capsule = jax.ffi.pycapsule(ctypes.CDLL(_core.__file__)[_handler])
        jax.ffi.register_ffi_target(_target, _capsule, platform=_platform)


class _Call(NamedTuple):
    target: str
    results: tuple[Any, ...]
    updates: tuple[tuple[int, int], ...]  # (input index, result index) for each in-place update.
    scalars: str  # `scalars` and `words` are the attributes that src/adapters/xla.c describes.
    words: bytes


def gathered(array: Any) -> Any:
    """Replicates an array that is sharded along explicit mesh axes: a kernel needs all of it."""
    sharding = sharding_in(typeof(array))
    return reshard(array, sharding.mesh, REPLICATED) if sharding and any(sharding.spec) else array


def bind(
    op: Op,
    inputs: Sequence[Any],
    operands: Sequence[Any],
    types: Sequence[Any],
    scalars: str,
    words: bytes,
) -> Sequence[Any]:
    """Calls the primitive. `operands` are traced scalars; `types` describe outputs and scratch."""
    publication = publication_of(op)
    if publication.has_state:
        ordering.track_calls(op._native)
    can_capture = op._can_capture and not operands and not publication.is_stateful
    call = _Call(
        "kernbind_captured" if can_capture else "kernbind",
        tuple((x.shape, x.dtype) for x in types),
        tuple((item.updates, i) for i, item in enumerate(op._outputs) if item.updates >= 0),
        scalars,
        words or bytes(8),  # XLA cannot pass an empty array.
    )
    results: Sequence[Any] = _primitive.bind(*inputs, *operands, op=publication, call=call)
    return results


def _evaluate(*arrays: Any, op: Publication, call: _Call) -> Any:
    with jax.disable_jit(False):
        return jax.jit(functools.partial(_primitive.bind, op=op, call=call))(*arrays)


def _mesh_of(types: Sequence[Any]) -> Any:
    """Returns the current mesh, or else the mesh of one of `types`, or else None."""
    shardings = filter(None, map(sharding_in, types))
    meshes = compat.current_mesh(), *(sharding.mesh for sharding in shardings)
    return next((mesh for mesh in meshes if mesh and not mesh.empty), None)


def _abstract_eval(*arrays: Any, op: Publication, call: _Call) -> tuple[list[Any], Any]:
    mesh = _mesh_of(arrays)
    results = [compat.replicated_type(shape, dtype, mesh) for shape, dtype in call.results]
    return results, {ordering.IN_ORDER} if op.is_stateful else set()


def _batch(
    arrays: Sequence[Any], axes: Sequence[int | None], *, op: Publication, call: _Call
) -> tuple[Any, Any]:
    """Implements vmap as a loop, since a kernel's elements may not be independent."""
    batches = {
        i: jax.numpy.moveaxis(gathered(arrays[i]), axis, 0)
        for i, axis in enumerate(axes)
        if axis is not None
    }

    def call_item(items: dict[int, Any]) -> Any:
        return _primitive.bind(*(items.get(i, x) for i, x in enumerate(arrays)), op=op, call=call)

    results = jax.lax.map(call_item, batches)
    # vmap requires the results' batch axis to be sharded like the inputs'.
    first = next(iter(batches))
    sharding = sharding_in(typeof(arrays[first]))
    if sharding and (split := sharding.spec[axes[first]]):
        results = reshard(results, sharding.mesh, jax.sharding.PartitionSpec(split))
    return results, [0] * len(results)


def _unmapped_axes(context: Any) -> tuple[Any, tuple[Any, ...]]:
    """Returns the mesh, and the axes that no shard_map covers, along which XLA repeats a call."""
    devices = context.module_context.axis_context
    mesh = (
        _mesh_of(context.avals_in)
        or getattr(devices, "mesh", None)
        or compat.one_axis_mesh(getattr(devices, "num_devices", 1), "kernbind")
    )
    manual = *getattr(mesh, "manual_axes", ()), *getattr(devices, "manual_axes", ())
    return mesh, tuple(axis for axis in mesh.axis_names if axis not in manual)


def _on_first_device(call_op: Any, axes: tuple[Any, ...], call: _Call, *arrays: Any) -> Any:
    results = jax.lax.cond(
        jax.lax.axis_index(axes) == 0,
        lambda: call_op(*arrays),
        lambda: [jax.numpy.zeros(*result) for result in call.results],
    )
    return [jax.lax.all_gather(result, axes)[0] for result in results]


def _lower(context: Any, *operands: Any, op: Publication, call: _Call) -> Any:
    mesh, axes = _unmapped_axes(context)
    # Wrap the call in a shard_map over the remaining axes, so that a stateful op runs only once.
    # Also, before JAX 0.7, XLA aborts on a custom call in a shard_map over only some axes.
    is_partly_mapped = len(axes) < len(mesh.axis_names)
    if (op.is_stateful or is_partly_mapped) and any(mesh.shape[axis] > 1 for axis in axes):
        each = functools.partial(_primitive.bind, op=op, call=call)
        if op.is_stateful and is_partly_mapped and not compat.can_nest_effects():
            raise UnsupportedError(
                f"JAX {jax.__version__} cannot call an op with state in a shard_map over only some "
                "of the mesh's axes; map all of them, or upgrade to JAX 0.11"
            )
        if op.is_stateful:
            each = functools.partial(_on_first_device, each, axes, call)
        return mlir.lower_fun(compat.on_each_device(each, mesh, axes))(context, *operands)
    if context.module_context.lowering_parameters.for_export:
        name = op.op._publish(True)
    else:
        name = op.name
        context.module_context.add_keepalive(op)
    tokens = int(op.is_stateful)
    rule = functools.partial(
        jax.ffi.ffi_lowering(
            call.target,
            has_side_effect=op.is_stateful,
            operand_output_aliases={tokens + i: tokens + j for i, j in call.updates},
        ),
        op=name,
        scalars=call.scalars,
        words=np.frombuffer(call.words, "u8"),
    )
    if op.is_stateful:
        return ordering.lower_in_order(rule, context, operands)
    return rule(context, *operands)


_primitive = Primitive("kernbind")
_primitive.multiple_results = True
# Keeps calls out of a cache in JAX 0.7.0, which would keep their ops alive forever.
_primitive.is_effectful = lambda params: True
_primitive.def_impl(_evaluate)
_primitive.def_effectful_abstract_eval(_abstract_eval)
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, _lower)
compat.vary_with_inputs(_primitive)
