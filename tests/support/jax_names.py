"""One spelling for each JAX function that JAX's versions name differently."""

import inspect

import jax
import jax.experimental
import numpy as np
import pytest
from jax.experimental.serialize_executable import deserialize_and_load

P = jax.sharding.PartitionSpec
enable_x64 = (jax if hasattr(jax, "enable_x64") else jax.experimental).enable_x64

if hasattr(jax, "shard_map"):
    shard_map = jax.shard_map
else:
    from jax.experimental.shard_map import shard_map


def cpu_mesh(kind, **sizes):
    """Returns a mesh of CPU devices. `kind` is the type of every axis: "Auto" or "Explicit"."""
    devices = np.reshape(jax.devices("cpu"), [*sizes.values()])
    if kind == "Auto":
        return jax.sharding.Mesh(devices, [*sizes])
    if not hasattr(jax.sharding, "AxisType"):
        pytest.skip("this JAX has no explicit mesh axes")
    explicit = (jax.sharding.AxisType.Explicit,) * len(sizes)
    return jax.sharding.Mesh(devices, [*sizes], axis_types=explicit)


def set_mesh(mesh):
    if hasattr(jax, "set_mesh"):
        return jax.set_mesh(mesh)
    return jax.sharding.use_mesh(mesh) if hasattr(jax.sharding, "AxisType") else mesh


def reopened(executable, device):
    takes_devices = "execution_devices" in inspect.signature(deserialize_and_load).parameters
    devices = [jax.devices(device)[:1]] if takes_devices else []
    return deserialize_and_load(*executable, device, *devices)


def map_one_axis(function, mesh, axis):
    specs = {"mesh": mesh, "in_specs": P(axis), "out_specs": P(axis)}
    if hasattr(jax, "shard_map"):
        return shard_map(function, axis_names={axis}, **specs)
    return shard_map(function, auto=frozenset(mesh.axis_names) - {axis}, check_rep=False, **specs)
