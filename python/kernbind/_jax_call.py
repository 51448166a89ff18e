"""JAX's primitive for an op: a custom call to src/adapters/xla.c, which describes its form.

`jax.ffi.ffi_call` would neither keep the op for a compiled program, nor keep calls in order."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

from kernbind import _core, _jax_state
from kernbind._publication import Publication, publication_of

if TYPE_CHECKING:
    from kernbind._op import Op

for _target, _on_gpu in ("kernbind", "kb_xla_cuda"), ("kernbind_captured", "kb_xla_cuda_captured"):
    for _platform, _handler in ("cpu", "kb_xla_host"), ("CUDA", _on_gpu):
        _capsule = jax.ffi.pycapsule(ctypes.CDLL(_core.__file__)[_handler])
        jax.ffi.register_ffi_target(_target, _capsule, platform=_platform)


class _Call(NamedTuple):
    target: str
    results: tuple[Any, ...]
    updates: tuple[tuple[int, int], ...]  # Each updated input, and its result.
    scalars: str
    words: bytes


def gathered(array: Any) -> Any:
    """A kernel takes a whole array. On a mesh with explicit axes, that must be said."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    return jax.sharding.reshard(array, sharding.update(spec=jax.sharding.PartitionSpec()))


def bind(
    op: Op,
    inputs: Sequence[Any],
    operands: Sequence[Any],
    types: Sequence[Any],
    scalars: str,
    words: bytes,
) -> Sequence[Any]:
    """`operands` are the traced scalars. `types` are those of the outputs and the scratch."""
    publication = publication_of(op)
    if publication.has_state:
        _jax_state.follow(op._library)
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
    current = jax.sharding.get_abstract_mesh()
    return next((x for x in (current, *(x.sharding.mesh for x in types)) if not x.empty), current)


def _describe(*arrays: Any, op: Publication, call: _Call) -> tuple[list[Any], Any]:
    whole = jax.NamedSharding(_mesh_of(arrays), jax.P())
    results = [jax.core.ShapedArray(*result, sharding=whole) for result in call.results]
    return results, {_jax_state.IN_ORDER} if op.is_stateful else set()


def _batch(
    arrays: Sequence[Any], axes: Sequence[int | None], *, op: Publication, call: _Call
) -> tuple[Any, Any]:
    """One call for each item: a contract does not say that a kernel's elements are apart."""
    batches = {
        i: jax.numpy.moveaxis(gathered(arrays[i]), axis, 0)
        for i, axis in enumerate(axes)
        if axis is not None
    }

    def one(items: dict[int, Any]) -> Any:
        return _primitive.bind(*(items.get(i, x) for i, x in enumerate(arrays)), op=op, call=call)

    results = jax.lax.map(one, batches)
    # Each batch that vmap maps over must be split among the devices alike.
    first = next(iter(batches))
    sharding = jax.typeof(arrays[first]).sharding
    split = sharding.spec[axes[first]]
    if split:
        results = jax.sharding.reshard(results, sharding.update(spec=jax.P(split)))
    return results, [0] * len(results)


def _shared_mesh(context: Any) -> Any:
    """The mesh of the devices that would each make this one call; None if there is only one."""
    mesh = _mesh_of(context.avals_in)
    if not mesh.empty:
        return None if all(mesh.shape[x] == 1 for x in _automatic_axes(mesh)) else mesh
    count = getattr(context.module_context.axis_context, "num_devices", 1)
    return jax.sharding.AbstractMesh((count,), ("kernbind",)) if count > 1 else None


def _automatic_axes(mesh: Any) -> tuple[Any, ...]:
    return tuple(axis for axis in mesh.axis_names if axis not in mesh.manual_axes)


def _on_first_device(mesh: Any, *arrays: Any, op: Publication, call: _Call) -> Any:
    axes = _automatic_axes(mesh)

    def each(*arrays: Any) -> Any:
        results = jax.lax.cond(
            jax.lax.axis_index(axes) == 0,
            lambda: _primitive.bind(*arrays, op=op, call=call),
            lambda: [jax.numpy.zeros(*result) for result in call.results],
        )
        return [jax.lax.all_gather(result, axes)[0] for result in results]

    specs = {"in_specs": jax.P(), "out_specs": jax.P()}
    return jax.shard_map(each, mesh=mesh, axis_names=set(axes), check_vma=False, **specs)(*arrays)


def _lower(context: Any, *operands: Any, op: Publication, call: _Call) -> Any:
    if op.is_stateful and (mesh := _shared_mesh(context)) is not None:
        once = functools.partial(_on_first_device, mesh, op=op, call=call)
        return mlir.lower_fun(once)(context, *operands)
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
        return _jax_state.lower_in_order(rule, context, operands)
    return rule(context, *operands)


_primitive = Primitive("kernbind")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_effectful_abstract_eval(_describe)
batching.primitive_batchers[_primitive] = _batch
mlir.register_lowering(_primitive, _lower)
