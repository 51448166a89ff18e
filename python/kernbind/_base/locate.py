"""Finds compilers, libraries and headers among the installed Python packages.

The core calls `locate` only when it has to build, and chooses among the paths that it gets.
"""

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


def _in_wheels(pattern: str) -> list[str]:
    """Returns the paths in NVIDIA's wheels that match `pattern`, with CUDA 13 first per folder.
    Searches all of `sys.path`, since pip installs build requirements in a separate folder."""
    import glob
    import sys

    return [
        path
        for folder in filter(os.path.isabs, sys.path)
        for path in sorted(glob.glob(f"{glob.escape(folder)}/nvidia/{pattern}"))
    ]


def _by_pathfinder(what: str, name: str) -> list[str]:
    """Asks cuda.pathfinder, which looks beyond the wheels. This loads any library that it finds."""
    from cuda import pathfinder

    try:
        if what == "library":
            path = pathfinder.load_nvidia_dynamic_lib(name).abs_path
        else:
            path = pathfinder.find_nvidia_binary_utility(name)
    except (RuntimeError, ValueError, OSError, AttributeError):
        return []
    return [path] if path else []


def locate(what: str, name: str) -> bytes | None:
    """Implements kb_load_options.locate: returns one path per line, or None."""
    if what == "header" and name.startswith("cuda_"):
        paths = _in_wheels("cu[0-9]*/include") + _in_wheels("cuda_*/include")
    elif what == "header":
        paths = _framework_headers(name)
    else:
        paths = _in_wheels(f"*/lib/lib{name}.so.*" if what == "library" else f"*/bin/{name}")
        if name not in ("nvrtc", "nvcc"):  # The core has its own search for these two.
            paths = list(dict.fromkeys(_by_pathfinder(what, name) + paths))
    return os.fsencode("\n".join(paths)) or None
