"""Turns what a loaded extension has registered into a Python module and PyTorch operators."""

import os
import sys
from types import ModuleType
from typing import Any

from _kernbind_hooks import on_import

from kernbind._loading.module import Module


def cuda_is_cpu() -> bool:
    """Whether `kernbind python` has made PyTorch's "cuda" mean the CPU."""
    return os.environ.get(on_import.VARIABLE) == "cpu"


def definitions(loaded: Module) -> list[dict[str, Any]]:
    return loaded._kb_symbols.native.about()["definitions"] or []


def _function(loaded: Module, spelling: str | None) -> Any:
    function = spelling and loaded._kb_symbols.native.find(spelling)
    if function and cuda_is_cpu():
        from kernbind._drop_in.cuda_on_cpu import calls

        return calls.with_marks(function)
    return function


def _submodule(module: ModuleType, path: str | None) -> ModuleType:
    for name in path.split("::") if path else ():
        child = vars(module).setdefault(name, ModuleType(f"{module.__name__}.{name}"))
        if sys.modules.get(module.__name__) is module:
            sys.modules[child.__name__] = child
        module = child
    return module


def fill(module: ModuleType, loaded: Module) -> None:
    """Gives `module` the functions, constants and submodules of PYBIND11_MODULE."""
    for item in definitions(loaded):
        if item["kind"] in ("function", "constant"):
            value = _function(loaded, item["spelling"]) or item["value"]
            setattr(_submodule(module, item["library"]), item["name"], value)


def register_operators(owner: str, loaded: Module) -> None:
    """Registers what TORCH_LIBRARY defines, in place of what `owner` registered before."""
    items = [x for x in definitions(loaded) if x["kind"] in ("schema", "implementation")]
    if items:
        from kernbind._drop_in import operators

        operators.register(owner, [(x, _function(loaded, x["spelling"])) for x in items])
