"""What `kernbind doctor` says of the frameworks.

It reads the packages' records: importing them takes seconds, and may take the GPU's memory.
"""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from kernbind._base import versions


class Finding(NamedTuple):
    state: str  #: "ok", "FAULT", or "-" for what is absent and not needed.
    subject: str
    text: str
    mend: str = ""


def _built_for(name: str, own: dict[str, Any]) -> int | None:
    """The major version of CUDA; 0 for a build without it, and None if that is unknown."""
    texts = list(own)
    if name == "torch":
        texts = [own[name].version, *(own[name].requires or ())]
    found = re.findall(r"(?:[-+]cu|-cuda|cuda-toolkit.*?==)(1\d)", "\n".join(texts))
    if found:
        return max(map(int, found))
    return 0 if name == "jax" or re.search(r"[-+]cpu", " ".join(texts)) else None


def _framework(name: str, tools: dict[str, Any]) -> Finding:
    title, oldest, _ = versions.FRAMEWORKS[name]
    own, has_gpu = versions.installed_packages(name), not tools["gpu_problem"]
    if not own or (name == "jax" and name not in own):
        advice = f"if you want it: {versions.install_command(name)}"
        return Finding("-", title, "not installed", advice)
    version, cuda = own[min(own)].version, _built_for(name, own)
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
