"""Loads an extension that BuildExtension built. docs/formats.md describes its files."""

import json
import os
from pathlib import Path
from types import ModuleType

from kernbind._base.errors import Error
from kernbind._drop_in import extension
from kernbind._loading.load import load
from kernbind._loading.module import Module

_LOADED: dict[str, Module] = {}  # By the shim's path, since it can be both imported and opened.


def files_beside(shim: str | Path) -> tuple[Path, Path]:
    """Returns the paths of the bundle, and of the record of the sources and their flags."""
    stem = Path(shim).name.partition(".")[0]
    return Path(shim).with_name(f"{stem}.kb"), Path(shim).with_name(f"{stem}.kb.json")


def _open(shim: str) -> Module:
    bundle, record = files_beside(shim)
    if os.environ.get("KERNBIND_CHECK") == "1" and record.exists():  # A bundle cannot be checked.
        keywords = json.loads(record.read_text())
        if all(map(os.path.exists, keywords["path"])):
            return load(**keywords)
    return load(bundle, device="cpu" if extension.cuda_is_cpu() else "auto")


def install(library: str, module: ModuleType | None) -> None:
    shim = os.path.abspath(library)
    if shim not in _LOADED:
        try:
            loaded = _open(shim)
        except Error as error:  # Packages catch ImportError, to go on without their extension.
            raise ImportError(f"{shim}: {error}", path=shim) from error
        extension.register_operators(shim, loaded)
        _LOADED[shim] = loaded
    if module:
        extension.fill(module, _LOADED[shim])
