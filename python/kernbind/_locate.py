"""Finds compilers, libraries and headers among the installed Python packages.

The library asks only while it builds, and only for what the system's usual places lack.
"""

from __future__ import annotations

import os


def _package_folder(name: str) -> str | None:
    import importlib.util

    spec = importlib.util.find_spec(name)
    return os.path.dirname(spec.origin) if spec and spec.origin else None


def _framework_headers(header: str) -> list[str]:
    import sysconfig

    top = header.partition("/")[0]
    folders = []
    if top in ("torch", "ATen", "c10", "pybind11") and (torch := _package_folder("torch")):
        folders += [f"{torch}/include", f"{torch}/include/torch/csrc/api/include"]
    if top in ("tensorflow", "third_party", "unsupported") and (
        tf := _package_folder("tensorflow")
    ):
        folders.append(f"{tf}/include")
    if folders or header == "Python.h":
        folders.append(sysconfig.get_path("include"))
    return folders


def _nvidia(what: str, name: str) -> str | None:
    from cuda import pathfinder

    path: str | None
    try:
        if what == "header":
            path = pathfinder.find_nvidia_header_directory(
                "cccl" if name.startswith("thrust/") else "cudart"
            )
        elif what == "library":
            path = pathfinder.load_nvidia_dynamic_lib(name).abs_path
        else:
            path = pathfinder.find_nvidia_binary_utility(name)
    except (RuntimeError, ValueError, OSError, AttributeError):
        return None
    return path


def _nvidia_on_import_path(what: str, name: str) -> str | None:
    """pathfinder looks only in site-packages, and pip puts a build's requirements elsewhere."""
    import glob
    import sys

    if what == "header":
        part = "include/cccl" if name.startswith("thrust/") else "include/cuda_runtime.h"
    else:
        part = f"lib/lib{name}.so.*" if what == "library" else f"bin/{name}"
    for folder in filter(os.path.isabs, sys.path):
        if found := glob.glob(f"{glob.escape(folder)}/nvidia/*/{part}"):
            return os.path.dirname(min(found)) if what == "header" else min(found)
    return None


def locate(what: str, name: str) -> bytes | None:
    """See kb_load_options.locate."""
    if what == "header" and not name.startswith(("cuda_", "thrust/")):
        path: str | None = "\n".join(_framework_headers(name))
    else:
        path = _nvidia(what, name) or _nvidia_on_import_path(what, name)
    return os.fsencode(path) if path else None
