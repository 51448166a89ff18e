"""Check the driver, the compilers, the frameworks and the cache, and say what mends each fault.

It ends by compiling and launching a kernel on each back end, with no cache. The exit status is 0 if
any back end works.
"""

from __future__ import annotations

import argparse
import glob
import importlib.metadata
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import kernbind as kb
from kernbind import _core
from kernbind._cli import cache

_OLDEST_CUDA = 12
_PATIENCE = 300  # Seconds for a compiler, or for a launch.
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
# In a process of its own, so that a crash is one more finding.
_LAUNCH = """
import sys
import kernbind as kb
text = "__global__ void twice(int *x) { x[threadIdx.x] *= 2; }"
launcher = "void launch(int *x) { twice<<<1, 4>>>(x); }" if sys.argv[2] == "launcher" else ""
x = [1, 2, 3, 4]
try:
    m = kb.load_source(text + launcher, device=sys.argv[1])
    m.launch(x) if launcher else m.twice[1, 4](x)
except kb.Error as error:
    sys.exit(str(error))
sys.exit(0 if x == [2, 4, 6, 8] else f"it doubled [1, 2, 3, 4] to {x}")
"""


class Finding(NamedTuple):
    state: str  #: "ok", "FAULT", or "-" for what is absent and not needed.
    subject: str
    text: str
    mend: str = ""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def _output(command: Sequence[str], **variables: str) -> tuple[bool, str]:
    """Whether it succeeded, and what it printed."""
    try:
        done = subprocess.run(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_PATIENCE,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return not done.returncode, done.stdout.strip() or f"it ended with status {done.returncode}"


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _pip(what: str) -> str:
    return f"{shlex.quote(sys.executable)} -m pip install {what}"


def _system_install(debian: str, others: str) -> str:
    return f"sudo dnf install {others}" if shutil.which("dnf") else f"sudo apt install {debian}"


def _toolkit_mend(driver: int | None) -> str:
    """The wheels of CUDA 12 have no nvcc."""
    if driver and driver < 13000:
        return f"conda install -c conda-forge cuda-nvcc cuda-version={_dotted(driver)}"
    return _pip("'kernbind[cu13]'")


def _has_nvidia_card() -> bool:
    def read(folder: str, name: str) -> str:
        with open(os.path.join(folder, name)) as file:
            return file.read()

    return any(
        read(folder, "vendor").startswith(_NVIDIA_VENDOR)
        and read(folder, "class").startswith(_DISPLAY_CLASS)
        for folder in glob.glob("/sys/bus/pci/devices/*")
    )


def _driver(tools: dict[str, Any]) -> Iterator[Finding]:
    version, problem = tools["driver"], tools["gpu_problem"]
    install = (
        _system_install("nvidia-driver", "nvidia-driver")
        + "  # then restart; in a container: docker run --gpus all"
    )
    is_absent = problem is not None and "no NVIDIA driver" in problem
    if is_absent and not _has_nvidia_card():
        yield Finding(
            "-", "driver", f"{problem}, and no NVIDIA GPU was seen", f"with a GPU: {install}"
        )
    elif version is None:
        yield Finding("FAULT", "driver", problem, install)
    else:
        yield Finding("ok", "driver", f"runs CUDA {_dotted(version)} and earlier")
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES")
    if problem and version:
        mend = "nvidia-smi  # if that fails too, restart the machine"
        yield Finding(
            "FAULT", "GPU", problem, mend if hidden is None else "unset CUDA_VISIBLE_DEVICES"
        )
    for device in kb.devices()[:-1]:
        capability = ".".join(map(str, device.capability))
        yield Finding(
            "ok",
            "GPU",
            f"{device.id}: {device.name}, capability {capability}, {device.memory / 2**30:.0f} GiB",
        )


def _nvidia_compilers(tools: dict[str, Any]) -> Iterator[Finding]:
    driver = tools["driver"]
    missing = "-" if tools["gpu_problem"] else "FAULT"
    if tools["nvrtc"]:
        yield Finding("ok", "NVRTC", f"{_dotted(tools['nvrtc_version'])}, {tools['nvrtc']}")
    else:
        extra = "cu12" if driver and driver < 13000 else "cu13"
        text = "none that the driver can run was found; kernels load fastest on a GPU with it"
        yield Finding(missing, "NVRTC", text, _pip(f"'kernbind[{extra}]'"))
    if not tools["nvcc"]:
        text = "not found; a source with host code needs it on a GPU"
        yield Finding(missing, "nvcc", text, _toolkit_mend(driver))
        return
    _, printed = _output([tools["nvcc"], "--version"])
    release = re.search(r"release ((\d+)\.\d+)", printed)
    text = f"{release[1] if release else printed}, {tools['nvcc']}"
    if release and _OLDEST_CUDA <= int(release[2]) <= (driver or 10**6) // 1000:
        yield Finding("ok", "nvcc", text)
        return
    needed = f"CUDA {_OLDEST_CUDA} or later" + (
        f", up to the driver's {driver // 1000}" if driver else ""
    )
    mend = f"{_toolkit_mend(driver)}  # then set CUDA_HOME to its folder"
    yield Finding("FAULT", "nvcc", f"{text}; it must be of {needed}", mend)


def _host_compiler(tools: dict[str, Any]) -> Finding:
    mend = "unset CXX" if os.environ.get("CXX") else _system_install("g++", "gcc-c++")
    if not tools["cxx"]:
        looked = os.environ.get("CXX") or "c++, g++ and clang++"
        return Finding(
            "FAULT", "C++", f"not found (looked for {looked}); the CPU and host code need it", mend
        )
    works, printed = _output([*tools["cxx"], "--version"])
    text = f"{printed.splitlines()[0]}, {tools['cxx'][0]}"
    return Finding("ok", "C++", text) if works else Finding("FAULT", "C++", text, mend)


def _framework(
    title: str, version: str | None, cuda: int | None, tools: dict[str, Any], mend: str
) -> Finding:
    """`cuda` is the major version that it was built for; 0 for none, None if unknown."""
    if version is None:
        return Finding("-", title, "not installed", f"if you want it: {mend}")
    if cuda == 0 and not tools["gpu_problem"]:
        return Finding("FAULT", title, f"{version}, which cannot use the GPU", mend)
    if cuda and tools["driver"] and cuda > tools["driver"] // 1000:
        return Finding(
            "FAULT", title, f"{version}, for CUDA {cuda}, which the driver cannot run", mend
        )
    return Finding("ok", title, version + (f", for CUDA {cuda}" if cuda else ""))


def _frameworks(tools: dict[str, Any]) -> Iterator[Finding]:
    """From the packages' records: importing them takes seconds, and may take the GPU's memory."""
    packages = {
        re.sub("[_.]", "-", (d.metadata["Name"] or "").lower()): d
        for d in reversed(list(importlib.metadata.distributions()))
    }

    def version(pattern: str) -> str | None:
        return next(
            (d.version for name, d in packages.items() if re.fullmatch(pattern, name)), None
        )

    def cuda(pattern: str, texts: Iterable[str]) -> int:
        return max((int(m[1]) for text in texts if (m := re.search(pattern, text))), default=0)

    major = (tools["driver"] or 13000) // 1000
    has_gpu = not tools["gpu_problem"]
    torch = packages.get("torch")
    about_torch = [torch.version, *(torch.requires or ())] if torch else []
    built_for = cuda(r"(?:\+cu|-cu|cuda-toolkit.*?==)(1\d)", about_torch) or (
        0 if torch and "+cpu" in torch.version else None
    )
    mend = _pip("--force-reinstall torch" if torch else "torch")
    yield Finding("ok", "NumPy", np.__version__)
    yield _framework(
        "PyTorch",
        version("torch"),
        built_for,
        tools,
        mend + (f"  # a build for CUDA {major}" if has_gpu else ""),
    )
    mend = _pip(f"'jax[cuda{major}]'" if has_gpu else "jax")
    yield _framework("JAX", version("jax"), cuda(r"^jax-cuda(\d+)-plugin", packages), tools, mend)
    mend = _pip("'tensorflow[and-cuda]'" if has_gpu else "tensorflow")
    built_for = 0 if "tensorflow-cpu" in packages else None
    yield _framework("TensorFlow", version("tensorflow(-cpu)?|tf-nightly"), built_for, tools, mend)
    built_for = cuda(r"^cupy-cuda(\d+)x", packages) or None
    yield _framework(
        "CuPy", version(r"cupy(-cuda\d+x)?"), built_for, tools, _pip(f"cupy-cuda{major}x")
    )


def _settings() -> Iterator[Finding]:
    try:
        text, writable = cache.summary(), os.access(_core.cache_folder() or "", os.W_OK)
        text += "" if writable else "; it cannot be written"
    except kb.Error as error:
        text, writable = str(error), False
    mend = "export KERNBIND_CACHE_DIR=$(mktemp -d)  # or any folder that only you can write to"
    yield Finding("ok", "cache", text) if writable else Finding("FAULT", "cache", text, mend)
    try:
        yield Finding("ok", "device", f"calls on host arrays run on {kb.current_stream().device}")
    except kb.Error as error:
        yield Finding("FAULT", "device", str(error), "unset KERNBIND_DEVICE")


def _launches() -> Iterator[Finding]:
    gpus = [(device.id, way) for device in kb.devices()[:-1] for way in ("kernel", "launcher")]
    for device, way in [*gpus, ("cpu", "launcher")]:
        with tempfile.TemporaryDirectory() as folder:
            command = [sys.executable, "-c", _LAUNCH, device, way]
            works, printed = _output(command, KERNBIND_CACHE_DIR=folder)
        what = f"a kernel{' from host code' * (way == 'launcher')} on {device}"
        yield Finding("ok" if works else "FAULT", "launch", what if works else f"{what}: {printed}")


def _findings() -> Iterator[Finding]:
    tools = _core.tools()
    yield Finding("ok", "kernbind", f"{kb.__version__}, on Python {sys.version.split()[0]}")
    yield from _driver(tools)
    yield from _nvidia_compilers(tools)
    yield _host_compiler(tools)
    yield from _frameworks(tools)
    yield from _settings()
    yield from _launches()


def run(options: argparse.Namespace) -> int:
    works = False
    indent = "\n" + " " * 19
    for state, subject, text, mend in _findings():
        lines = text.splitlines() + (
            [f"mend: {mend}" if state == "FAULT" else mend] if mend else []
        )
        print(f"{state:<7}{subject:<12}{indent.join(lines)}", flush=True)
        works |= (state, subject) == ("ok", "launch")
    return 0 if works else 1
