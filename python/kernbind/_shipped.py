"""The module that a user's wheel provides. Wheels call `install` and `install_extension`, so their
signatures are frozen."""

import importlib
import os
import sys
import types
from typing import Any

from kernbind._base.errors import UnknownNameError
from kernbind._loading.load import load
from kernbind._loading.module import Module
from kernbind._loading.variable import Variable


class _Shipped(types.ModuleType):
    """Loads its bundle on first use, so importing it touches no GPU and is safe before a fork."""

    __all__: list[str]
    _kb_path: str

    def _kb_open(self) -> Module:
        # No lock is used, as a fork could leave it held. If two threads load, the first wins.
        if "_kb_module" not in vars(self):
            vars(self).setdefault("_kb_module", load(self._kb_path))
        module: Module = vars(self)["_kb_module"]
        return module

    def __getattr__(self, name: str) -> Any:
        if name == "device":
            return self._kb_open().device
        if name not in self.__all__:  # Do not load when pickle or a debugger tries a name.
            raise UnknownNameError(f"module '{self.__name__}' has no attribute '{name}'")
        return vars(self).setdefault(name, getattr(self._kb_open(), name))

    def __getitem__(self, spelling: str) -> Any:
        return self._kb_open()[spelling]

    __iter__ = None  # Otherwise iteration would call __getitem__ with 0, 1 and so on.

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__all__ and isinstance(getattr(self, name), Variable):
            setattr(self._kb_open(), name, value)  # Raises, saying how to assign a variable.
        super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*self.__all__, "device", *(n for n in vars(self) if n.startswith("__"))})

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (self.__name__,)


def install(name: str, bundle: str) -> None:
    """Makes the module `name` get the names in its `__all__` from the file `bundle` beside it."""
    module = sys.modules[name]
    folder = os.path.dirname(os.path.abspath(module.__file__ or ""))
    vars(module)["_kb_path"] = os.path.join(folder, bundle)
    module.__class__ = _Shipped


def install_extension(library: str, module: types.ModuleType | None) -> None:
    """Loads the PyTorch extension whose shim is the file `library`, and puts its names in `module`.
    `module` is None if the shim was opened as a plain library, for its operators."""
    from kernbind._drop_in import built

    built.install(library, module)
