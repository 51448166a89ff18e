"""The names by which users' pickles and saved programs refer to kernbind's classes and functions.

A stored name such as `kernbind._pickling.op` never changes, even if its code moves, and neither do
a stored function's parameters. This file provides the modules in these names.
"""

import importlib
import sys
import types
from typing import Any

from kernbind._base import c_types, errors, wrappers
from kernbind._loading import facts, load, magic, module, pickling, variable
from kernbind._op import arguments, op, tuning
from kernbind._op import pickling as op_pickling
from kernbind._runtime import array, bench, devices, streams


def _stored_module(name: str, real: types.ModuleType | None = None) -> Any:
    """Returns `kernbind.<name>`. If that is new, it becomes `real`, or else an empty module."""
    full_name = f"kernbind.{name}"
    stored = sys.modules.setdefault(full_name, real or types.ModuleType(full_name))
    setattr(sys.modules["kernbind"], name, stored)
    return stored


def _keep(module_name: str, *same_name: Any, **renamed: Any) -> None:
    """Makes pickle write and find each object as `kernbind.<module_name>.<name>`."""
    # inspect and typing look in a class's `__module__` for its source and its annotations' names.
    real = sys.modules[same_name[0].__module__] if same_name else None
    stored = _stored_module(module_name, real)
    for name, value in ({x.__name__: x for x in same_name} | renamed).items():
        value.__module__, value.__name__, value.__qualname__ = f"kernbind.{module_name}", name, name
        setattr(stored, name, value)


def _keep_lazily(module_name: str, path: str, *names: str) -> None:
    """Like `_keep`, but imports the module `path` on first use. `path` sets each `__module__`."""

    def find(name: str) -> Any:
        if name not in names:
            raise AttributeError(f"module 'kernbind.{module_name}' has no attribute '{name}'")
        return getattr(importlib.import_module(path), name)

    _stored_module(module_name).__getattr__ = find


_keep(
    "_pickling",
    array=array.unpickle_array,
    bare_op=op.unpickle_bare_op,
    function=pickling.unpickle_function,
    instance_of=c_types.instance_of,
    library=pickling.unpickle_native,
    member=module.unpickle_member,
    op=op_pickling.unpickle_op,
    set_backward=op_pickling.set_backward,
)
_keep("_arguments", arguments._make_result, arguments._Members)
_keep("_array", array.asarray)
_keep("_bench", bench.Timing, bench.bench)
_keep("_devices", devices.Device, devices.devices, devices.release_memory, devices.synchronize)
_keep(
    "_errors",
    *(x for x in vars(errors).values() if isinstance(x, type) and x.__module__ == errors.__name__),
)
_keep("_facts", facts.Facts)
_keep("_load", load.load, load.load_source)
_keep("_magic", magic.load_ipython_extension)
_keep("_module", module.Namespace)
_keep("_op", op.Op)
_keep("_streams", streams.current_stream)
_keep("_tuning", tuning.Trial, tuning.Tuning)
_keep("_values", wrappers.Marked, wrappers.const, wrappers.strided)
_keep("_variable", variable.Variable)
_keep_lazily("_jax_state", "kernbind._frameworks.jax.ordering", "StateEffect")
_keep_lazily("_op_fx", "kernbind._frameworks.torch.fx", "run", "run_in_order", "run_builtin")
_keep_lazily("_publication", "kernbind._frameworks.publication", "_check_reopened")
