"""What `kernbind doctor` says of the frameworks.

It reads the packages' records: importing them takes seconds, and may take the GPU's memory.
"""

from __future__ import annotations

import importlib.metadata
import re
import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import kernbind as kb
from kernbind import _versions

Packages = dict[str, importlib.metadata.Distribution]

# The names under which each is published, and those of its parts that are for one CUDA.
_PACKAGES = {
    "torch": "torch",
    "jax": r"jax|jaxlib|jax-cuda\d+-(plugin|pjrt)",
    "tensorflow": "tensorflow(-cpu)?|tf-nightly",
    "cupy": r"cupy(-cuda\d+x)?",
}


class Finding(NamedTuple):
    state: str  #: "ok", "FAULT", or "-" for what is absent and not needed.
    subject: str
    text: str
    mend: str = ""


def _built_for(name: str, own: Packages) -> int | None:
    """The major version of CUDA; 0 for a build without it, and None if that is unknown."""
    texts = list(own)
    if name == "torch":
        texts = [own[name].version, *(own[name].requires or ())]
    found = re.findall(r"(?:[-+]cu|-cuda|cuda-toolkit.*?==)(1\d)", "\n".join(texts))
    if found:
        return max(map(int, found))
    return 0 if name == "jax" or re.search(r"[-+]cpu", " ".join(texts)) else None


def _requirement(name: str, tools: dict[str, Any]) -> str:
    """What pip must install for this machine."""
    major = tools["newest_major"]
    if name == "cupy":
        return f"cupy-cuda{major}x"
    if tools["gpu_problem"]:
        return name
    if name == "torch" and major == 12:
        # pip's PyTorch is built without Pascal from 2.8, and for CUDA 13 from 2.11.
        return "torch<2.8" if kb.devices()[0].capability < (7, 0) else "torch<2.11"
    return {"jax": f"jax[cuda{major}]", "tensorflow": "tensorflow[and-cuda]"}.get(name, name)


def _framework(name: str, own: Packages, tools: dict[str, Any]) -> Finding:
    title, oldest = _versions.FRAMEWORKS[name]
    install = f"pip install {shlex.quote(_requirement(name, tools))}"
    if not own or (name == "jax" and name not in own):
        return Finding("-", title, "not installed", f"if you want it: {install}")
    version, cuda = own[min(own)].version, _built_for(name, own)
    text = version + (f", for CUDA {cuda}" if cuda else "")
    if _versions.is_too_old(name, version):
        fault = f"; kernbind needs {oldest} or later"
    elif not tools["gpu_problem"] and cuda == 0:
        fault = ", which cannot use the GPU"
    elif cuda and cuda > tools["newest_major"]:
        fault = f", and this machine needs CUDA {tools['newest_major']}"
    else:
        return Finding("ok", title, text)
    # Two builds of one framework share their files, so the old one must go first.
    return Finding(
        "FAULT", title, text + fault, f"pip uninstall -y {' '.join(sorted(own))} && {install}"
    )


def frameworks(tools: dict[str, Any]) -> Iterator[Finding]:
    packages = {
        re.sub("[_.]", "-", (d.metadata["Name"] or "").lower()): d
        for d in reversed(list(importlib.metadata.distributions()))
    }
    yield Finding("ok", "NumPy", np.__version__)
    for name, pattern in _PACKAGES.items():
        own = {key: package for key, package in packages.items() if re.fullmatch(pattern, key)}
        yield _framework(name, own, tools)
