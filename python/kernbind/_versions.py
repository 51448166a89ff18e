"""The oldest supported version of each framework, and the refusal of an older one."""

from __future__ import annotations

import functools
import re
import sys
from typing import Any, NamedTuple

from kernbind._errors import UnsupportedError


class Framework(NamedTuple):
    title: str
    oldest: str


# By the name that is imported.
FRAMEWORKS = {
    "numpy": Framework("NumPy", "1.23"),
    "torch": Framework("PyTorch", "2.4"),
    "jax": Framework("JAX", "0.5"),
    "tensorflow": Framework("TensorFlow", "2.18"),
    "cupy": Framework("CuPy", "13"),
}


@functools.cache
def _numbers(version: str) -> list[int]:
    """The major and minor numbers. A prerelease counts as the release that it leads to."""
    return [int(number) for number in re.findall(r"\d+", version)[:2]]


def _imported_version(name: str) -> str:
    return str(getattr(sys.modules.get(name), "__version__", ""))


def _requirement(name: str) -> str:
    """What pip must upgrade. CuPy and TensorFlow are published under several names, and JAX's
    plugin for CUDA must be upgraded with it."""
    from importlib.metadata import packages_distributions

    installed = packages_distributions()
    extra = "[cuda12]" if name == "jax" and "jax_cuda12_plugin" in installed else ""
    return f"{installed.get(name, [name])[0]}{extra}>={FRAMEWORKS[name].oldest}"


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
        title, oldest = FRAMEWORKS[name]
        raise UnsupportedError(
            f"{title} {version or _imported_version(name)} is too old: kernbind needs {oldest} or "
            f'later; upgrade it with: pip install -U "{_requirement(name)}"'
        )
