"""Chooses the targets of an extension's bundle, and builds it."""

import os
import re
from pathlib import Path
from typing import Any

from kernbind import _core
from kernbind._base.errors import CompileError, UnsupportedError
from kernbind._drop_in.extension import cuda_is_cpu
from kernbind._drop_in.fall_back import say
from kernbind._loading.load import write_bundle

_FAMILIES = {
    "Kepler": "3.5",
    "Maxwell": "5.0",
    "Pascal": "6.0",
    "Volta": "7.0",
    "Turing": "7.5",
    "Ampere": "8.0 8.6",
    "Ada": "8.9",
    "Hopper": "9.0",
    "Blackwell": "10.0 12.0",
}


def _listed_gpus(text: str) -> list[int]:
    """Reads TORCH_CUDA_ARCH_LIST. An architecture that is too old for nvcc becomes its oldest."""
    oldest = 75 if (_core.tools()["nvcc_version"] or 0) >= 13000 else 60
    numbers = set()
    for word in re.sub(r"\w+", lambda x: _FAMILIES.get(x[0], x[0]), text).replace(";", " ").split():
        found = re.fullmatch(r"(\d+)\.(\d)[af]?(\+PTX)?", word)
        if not found:
            raise UnsupportedError(f"kernbind does not know {word} in TORCH_CUDA_ARCH_LIST")
        numbers.add(max(oldest, int(found[1] + found[2])))
    return sorted(numbers)


def _gpus(in_place: bool) -> list[int] | None:
    """Returns the GPU architectures to build for. None means those of a default bundle."""
    if not _core.tools()["nvcc"] and (cuda_is_cpu() or not _core.gpu_count()):
        return []
    if (text := os.environ.get("TORCH_CUDA_ARCH_LIST", "").strip()) not in ("", "native"):
        return _listed_gpus(text)
    present = {_core.describe_device(number)[1] for number in range(_core.gpu_count())}
    if present or in_place:
        return sorted(10 * major + minor for major, minor in present)
    return None


def write(name: str, bundle: Path, with_cuda: bool, in_place: bool, keywords: Any) -> None:
    if not with_cuda or os.environ.get("KERNBIND_ARCHS"):
        archs = os.environ["KERNBIND_ARCHS"] if with_cuda else "cpu"
        write_bundle(out=bundle, archs=archs, **keywords)
        return
    gpus = _gpus(in_place)
    try:
        write_bundle(
            out=bundle, archs=None if gpus is None else [*map(str, gpus), "cpu"], **keywords
        )
    except CompileError:
        if gpus == []:
            raise
        gpus = gpus or [80, 90]
        write_bundle(out=bundle, archs=gpus, **keywords)
        say(f"'{name}' does not compile for the CPU, so it is built only for the GPUs {gpus}")
    if gpus == []:
        say(f"'{name}' is built only for the CPU; a GPU needs nvcc and TORCH_CUDA_ARCH_LIST")
