"""Refuses frameworks that are too old, and says how to install a build that suits this machine."""

import functools
import re
import sys
from typing import Any, NamedTuple

from kernbind import _core
from kernbind._base.errors import UnsupportedError


class Framework(NamedTuple):
    title: str
    oldest: str
    packages: str  #: A regex for the names of its packages and plugins on PyPI.


# Keyed by the name of the framework's module.
FRAMEWORKS = {
    "numpy": Framework("NumPy", "1.23", "numpy"),
    "torch": Framework("PyTorch", "2.4", "torch"),
    "jax": Framework("JAX", "0.5", r"jax|jaxlib|jax-cuda\d+-(plugin|pjrt)"),
    "tensorflow": Framework("TensorFlow", "2.18", "(tensorflow|tf-nightly)(-[cg]pu)?"),
    "cupy": Framework("CuPy", "13", r"cupy(-cuda\d+x?)?"),
}


@functools.cache
def _numbers(version: str) -> list[int]:
    """Returns [major, minor]. A prerelease counts as its final release."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _imported_version(name: str) -> str:
    return str(getattr(sys.modules.get(name), "__version__", ""))


def installed_packages(name: str) -> dict[str, Any]:
    """Returns the framework's installed `Distribution`s, keyed by normalized name."""
    from importlib.metadata import distributions

    named = {
        re.sub("[_.]", "-", (package.metadata["Name"] or "").lower()): package
        for package in reversed(list(distributions()))  # The first on the path wins.
    }
    return {key: named[key] for key in named if re.fullmatch(FRAMEWORKS[name].packages, key)}


def _requirement(name: str) -> str:
    """Returns the pip requirement for the framework on this machine, quoted for a shell."""
    if name == "numpy":
        return name
    tools = _core.tools()
    major = tools["newest_major"]
    if name == "cupy":
        return f"cupy-cuda{major}x"
    if tools["gpu_problem"]:
        return name
    if name == "jax":  # No JAX for Python 3.10 has a plugin for CUDA 13.
        return f"'jax[cuda{major if sys.version_info >= (3, 11) else 12}]'"
    if name == "torch" and major == 12:
        # pip's PyTorch is built without Pascal from 2.8, and for CUDA 13 from 2.11.
        _, capability, *_ = _core.describe_device(0)
        return "'torch<2.8'" if capability < (7, 0) else "'torch<2.11'"
    return "'tensorflow[and-cuda]'" if name == "tensorflow" else name


@functools.cache
def install_command(name: str) -> str:
    """Returns the shell command that installs the framework. The command first uninstalls any
    existing build, since two builds of one framework would overwrite each other's files."""
    old = " ".join(sorted(installed_packages(name)))
    return (f"pip uninstall -y {old} && " if old else "") + f"pip install {_requirement(name)}"


def is_too_old(name: str, version: str | None = None) -> bool:
    """Whether `version`, or else the imported framework's, is too old. False if unknown."""
    found = _numbers(version or _imported_version(name))
    return bool(found) and found < _numbers(FRAMEWORKS[name].oldest)


def usable(name: str) -> Any:
    """The framework's module, if it is imported and not too old; else None."""
    module = sys.modules.get(name)
    return None if module is None or is_too_old(name) else module


def require(name: str, version: str | None = None) -> None:
    """Raises if the framework is too old. This is too slow to run on every call."""
    if is_too_old(name, version):
        title, oldest, _ = FRAMEWORKS[name]
        raise UnsupportedError(
            f"{title} {version or _imported_version(name)} is too old: kernbind needs {oldest} or "
            f"later; upgrade it with: {install_command(name)}"
        )
