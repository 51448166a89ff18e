"""The names that JAX has added or changed since 0.5, in one spelling for every version."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from typing import Any

import jax
from jax._src import core, mesh, pjit

WHOLE = jax.sharding.PartitionSpec()

typeof = getattr(jax, "typeof", None) or core.get_aval
current_mesh = mesh.get_abstract_mesh  # In 0.5.0 it gives () if there is none.


def _experimental_shard_map() -> Any:
    return importlib.import_module("jax.experimental.shard_map")


def sharding_in(array_type: Any) -> Any:
    """None where types have no sharding."""
    return getattr(array_type, "sharding", None)


def whole_type(shape: tuple[Any, ...], dtype: Any, mesh: Any) -> Any:
    """Of an array that is not split among the devices of `mesh`, which may be None."""
    spec = jax.sharding.PartitionSpec(*[None] * len(shape))
    return core.ShapedArray(shape, dtype, sharding=mesh and jax.NamedSharding(mesh, spec))


def reshard(arrays: Any, mesh: Any, spec: Any) -> Any:
    function = getattr(jax.sharding, "reshard", None) or pjit.reshard
    return function(arrays, jax.NamedSharding(mesh, spec))


def varying_axes(array: Any) -> frozenset[Any]:
    """Under shard_map, the mesh axes along which an array differs. Types say so from 0.6."""
    about = typeof(array)
    return frozenset(about.mat.varying if hasattr(about, "mat") else getattr(about, "vma", ()))


def mark_varying(array: Any, axes: tuple[Any, ...]) -> Any:
    if hasattr(jax.lax, "pcast"):
        return jax.lax.pcast(array, axes, to="varying")
    return jax.lax.pvary(array, axes)


def vary_with_inputs(primitive: Any) -> None:
    """Up to 0.6.0, shard_map asks each primitive along which axes its results differ."""
    if not hasattr(jax, "shard_map"):
        module = _experimental_shard_map()

        @module.register_check(primitive)  # type: ignore[untyped-decorator]
        def replicated(mesh: Any, *inputs: Any, **params: Any) -> set[Any]:
            return set(mesh.axis_names).intersection(*(x for x in inputs if x is not None))

        module.register_standard_rewrite(primitive)


def line_of_devices(count: int, axis: str) -> Any:
    if hasattr(jax.sharding, "AxisType"):
        return jax.sharding.AbstractMesh((count,), (axis,))
    return jax.sharding.AbstractMesh(((axis, count),))


def on_each_device(function: Callable[..., Any], mesh: Any, axes: tuple[Any, ...]) -> Any:
    """A shard_map over `axes`, which are all that no outer one maps. Nothing is split."""
    common = {"mesh": mesh, "in_specs": WHOLE, "out_specs": WHOLE}
    if hasattr(jax, "shard_map"):
        return jax.shard_map(function, axis_names=set(axes), check_vma=False, **common)
    return _experimental_shard_map().shard_map(function, check_rep=False, **common)


def can_nest_effects() -> bool:
    """Before 0.11, Shardy fails or aborts on an ordered effect in a shard_map inside another."""
    return bool(jax.__version_info__ >= (0, 11) or not jax.config.jax_use_shardy_partitioner)
