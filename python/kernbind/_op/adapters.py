"""Imports a framework's code from _frameworks/ at first use. The rest of _op/ never imports it."""

import functools
import importlib
from typing import Any

from kernbind._base import versions

_ADAPTERS = {
    "numpy": "kernbind._frameworks.numpy_and_cupy",
    "torch": "kernbind._frameworks.torch.call",
    "fx": "kernbind._frameworks.torch.fx",
    "jax": "kernbind._frameworks.jax.call",
    "tensorflow": "kernbind._frameworks.tensorflow.call",
}


@functools.cache
def adapter_for(framework: str) -> Any:
    """Returns the module whose `call(op, inputs, scalars, outs)` runs an op in `framework`."""
    if framework in versions.FRAMEWORKS:
        versions.require(framework, importlib.import_module(framework).__version__)
    return importlib.import_module(_ADAPTERS[framework])


def dynamo_adapter() -> Any:
    """Like `adapter_for`, for torch.compile, which can trace an import but not importlib."""
    from kernbind._frameworks.torch import dynamo

    return dynamo
