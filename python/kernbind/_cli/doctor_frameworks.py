"""The findings of `kernbind doctor` about the frameworks.

They come from package metadata, since importing a framework takes seconds and may take GPU memory.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernbind._base import versions


class Finding(NamedTuple):
    state: str  #: "ok", "FAULT", or "-" for something optional that is absent.
    subject: str
    text: str
    fix: str = ""


def _built_for(name: str, packages: dict[str, Any]) -> int | None:
    """Returns the major CUDA version of a framework's build; 0 if CPU-only, None if unknown."""
    texts = list(packages)
    if name == "torch":
        texts = [packages[name].version, *(packages[name].requires or ())]
    found = re.findall(r"(?:[-+]cu|-cuda|cuda-toolkit.*?==)(1\d)", "\n".join(texts))
    if found:
        return max(map(int, found))
    return 0 if name == "jax" or re.search(r"[-+]cpu", " ".join(texts)) else None


def _framework(name: str, tools: dict[str, Any]) -> Finding:
    title, oldest, _ = versions.FRAMEWORKS[name]
    packages, has_gpu = versions.installed_packages(name), not tools["gpu_problem"]
    if not packages or (name == "jax" and name not in packages):
        advice = f"if you want it: {versions.install_command(name)}"
        return Finding("-", title, "not installed", advice)
    version, cuda = packages[min(packages)].version, _built_for(name, packages)
    text = version + (f", for CUDA {cuda}" if cuda else "")
    if versions.is_too_old(name, version):
        fault = f"; kernbind needs {oldest} or later"
    elif has_gpu and cuda == 0:
        fault = ", which cannot use the GPU"
    elif has_gpu and cuda and cuda > tools["newest_major"]:
        fault = f", and this machine needs CUDA {tools['newest_major']}"
    else:
        return Finding("ok", title, text)
    return Finding("FAULT", title, text + fault, versions.install_command(name))


def frameworks(tools: dict[str, Any]) -> Iterator[Finding]:
    yield Finding("ok", "NumPy", np.__version__)
    for name in versions.FRAMEWORKS:
        if name != "numpy":
            yield _framework(name, tools)
