"""The oldest supported version of each framework, the refusal of an older one, and the command
that installs a build which suits this machine."""

import functools
import re
import sys
from typing import Any, NamedTuple

from kernbind import _core
from kernbind._base.errors import UnsupportedError


class Framework(NamedTuple):
    title: str
    oldest: str
    packages: str  #: Matches the names that it is published under, and those of its plugins.


# By the name that is imported.
FRAMEWORKS = {
    "numpy": Framework("NumPy", "1.23", "numpy"),
    "torch": Framework("PyTorch", "2.4", "torch"),
    "jax": Framework("JAX", "0.5", r"jax|jaxlib|jax-cuda\d+-(plugin|pjrt)"),
    "tensorflow": Framework("TensorFlow", "2.18", "(tensorflow|tf-nightly)(-[cg]pu)?"),
    "cupy": Framework("CuPy", "13", r"cupy(-cuda\d+x?)?"),
}


@functools.cache
def _numbers(version: str) -> list[int]:
    """The major and minor numbers. A prerelease counts as the release that it leads to."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _imported_version(name: str) -> str:
    return str(getattr(sys.modules.get(name), "__version__", ""))


def installed_packages(name: str) -> dict[str, Any]:
    """The framework's `Distribution`s, by their normalised names."""
    from importlib.metadata import distributions

    named = {
        re.sub("[_.]", "-", (package.metadata["Name"] or "").lower()): package
        for package in reversed(list(distributions()))  # The first on the path wins.
    }
    return {key: named[key] for key in named if re.fullmatch(FRAMEWORKS[name].packages, key)}


def _requirement(name: str) -> str:
    """What pip must install for this machine, quoted for a shell."""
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
    """Two builds of one framework share their files, so it first removes the one that is there."""
    old = " ".join(sorted(installed_packages(name)))
    return (f"pip uninstall -y {old} && " if old else "") + f"pip install {_requirement(name)}"


def is_too_old(name: str, version: str | None = None) -> bool:
    """Without `version`, asks the imported module. False if there is none."""
    found = _numbers(version or _imported_version(name))
    return bool(found) and found < _numbers(FRAMEWORKS[name].oldest)


def usable(name: str) -> Any:
    """The framework's module, if it is imported and not too old; else None."""
    module = sys.modules.get(name)
    return None if module is None or is_too_old(name) else module


def require(name: str, version: str | None = None) -> None:
    """Refuses a framework that `is_too_old`. Keep it off warm paths."""
    if is_too_old(name, version):
        title, oldest, _ = FRAMEWORKS[name]
        raise UnsupportedError(
            f"{title} {version or _imported_version(name)} is too old: kernbind needs {oldest} or "
            f"later; upgrade it with: {install_command(name)}"
        )
