"""Hides the differences between the versions of JAX since 0.5."""

import importlib
from collections.abc import Callable
from typing import Any

import jax
from jax._src import core, mesh, pjit

REPLICATED = jax.sharding.PartitionSpec()

typeof = getattr(jax, "typeof", None) or core.get_aval
current_mesh = mesh.get_abstract_mesh  # In JAX 0.5.0, this returns () if there is no mesh.


def _experimental_shard_map() -> Any:
    return importlib.import_module("jax.experimental.shard_map")


def sharding_in(array_type: Any) -> Any:
    """Returns the type's sharding, or None in a JAX whose types have none."""
    return getattr(array_type, "sharding", None)


def replicated_type(shape: tuple[Any, ...], dtype: Any, mesh: Any) -> Any:
    """Returns the type of an array that is replicated across `mesh`, which may be None."""
    spec = jax.sharding.PartitionSpec(*[None] * len(shape))
    return core.ShapedArray(shape, dtype, sharding=mesh and jax.NamedSharding(mesh, spec))


def reshard(arrays: Any, mesh: Any, spec: Any) -> Any:
    function = getattr(jax.sharding, "reshard", None) or pjit.reshard
    return function(arrays, jax.NamedSharding(mesh, spec))


def varying_axes(array: Any) -> frozenset[Any]:
    """Returns the mesh axes along which `array` varies in a shard_map. Empty before JAX 0.6."""
    aval = typeof(array)
    return frozenset(aval.mat.varying if hasattr(aval, "mat") else getattr(aval, "vma", ()))


def mark_varying(array: Any, axes: tuple[Any, ...]) -> Any:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, axes, to="varying")
    return jax.lax.pvary(array, axes)


def vary_with_inputs(primitive: Any) -> None:
    """Tells shard_map in JAX up to 0.6.0 that the results vary along the inputs' axes."""
    if not hasattr(jax, "shard_map"):
        module = _experimental_shard_map()

        @module.register_check(primitive)  # type: ignore[untyped-decorator]
        def replicated(mesh: Any, *inputs: Any, **params: Any) -> set[Any]:
            return set(mesh.axis_names).intersection(*(x for x in inputs if x is not None))

        module.register_standard_rewrite(primitive)


def one_axis_mesh(count: int, axis: str) -> Any:
    if hasattr(jax.sharding, "AxisType"):
        return jax.sharding.AbstractMesh((count,), (axis,))
    return jax.sharding.AbstractMesh(((axis, count),))


def on_each_device(function: Callable[..., Any], mesh: Any, axes: tuple[Any, ...]) -> Any:
    """Wraps `function` in a shard_map over `axes`, with every array replicated. `axes` must be all
    the axes that no outer shard_map covers."""
    common = {"mesh": mesh, "in_specs": REPLICATED, "out_specs": REPLICATED}
    if hasattr(jax, "shard_map"):
        return jax.shard_map(function, axis_names=set(axes), check_vma=False, **common)
    return _experimental_shard_map().shard_map(function, check_rep=False, **common)


def can_nest_effects() -> bool:
    """False if Shardy, before JAX 0.11, would fail on an ordered effect in nested shard_maps."""
    return bool(jax.__version_info__ >= (0, 11) or not jax.config.jax_use_shardy_partitioner)
