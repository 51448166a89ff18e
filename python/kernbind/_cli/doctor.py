"""Check the driver, the compilers, the frameworks and the cache, and say how to fix each fault.

The last step compiles and launches a kernel on each back end, with no cache. The exit status is 0
if any back end works.
"""

import argparse
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import kernbind as kb
from kernbind import _core
from kernbind._base import versions
from kernbind._cli import cache
from kernbind._cli.doctor_frameworks import Finding, frameworks

_TIMEOUT_SECONDS = 300  # For a compiler, or for a test launch.
_NVIDIA_VENDOR, _DISPLAY_CLASS = "0x10de", "0x03"
# The test launch runs in a child process, so that a crash is reported like any other fault.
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
_ASK_TORCH = """
import torch
from kernbind._base.torch_tensors import slow_path
print("architectures:", getattr(torch._C, "_cuda_getArchFlags", str)() or "")
print("slow:", slow_path() or "")
"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """This command takes no arguments."""


def _output(command: Sequence[str], **variables: str) -> tuple[bool, str]:
    """Runs a command with extra environment variables. Returns (succeeded, its output)."""
    try:
        done = subprocess.run(
            command,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return False, str(error)
    return not done.returncode, done.stdout.strip() or f"it ended with status {done.returncode}"


def _dotted(version: int) -> str:
    return f"{version // 1000}.{version % 1000 // 10}"


def _runnable(command: str) -> str:
    """Makes a command use this Python's pip, since another pip may come first on PATH."""
    return re.sub(
        r"(^|&& |: )pip ", lambda m: f"{m[1]}{shlex.quote(sys.executable)} -m pip ", command
    )


def _system_install(debian: str, others: str) -> str:
    return f"sudo dnf install {others}" if shutil.which("dnf") else f"sudo apt install {debian}"


def _has_nvidia_card() -> bool:
    return any(
        (folder / "vendor").read_text().startswith(_NVIDIA_VENDOR)
        and (folder / "class").read_text().startswith(_DISPLAY_CLASS)
        for folder in Path("/sys/bus/pci/devices").glob("*")
    )


def _driver(tools: dict[str, Any]) -> Iterator[Finding]:
    version, problem = tools["driver"], tools["gpu_problem"]
    install = (
        "sudo ubuntu-drivers install"
        if shutil.which("ubuntu-drivers")
        else _system_install("nvidia-driver", "nvidia-driver")
    ) + "  # then restart; in a container: docker run --gpus all"
    if tools["driver_fault"] == "absent" and not _has_nvidia_card():
        yield Finding(
            "-", "driver", f"{problem}, and no NVIDIA GPU was seen", f"with a GPU: {install}"
        )
    elif version is None or tools["driver_fault"] == "old":
        yield Finding("FAULT", "driver", problem, install)
        return
    else:
        yield Finding("ok", "driver", f"runs CUDA {_dotted(version)} and earlier")
    if problem and version:
        if _core.gpu_count():  # The driver works, so the GPU itself is too old.
            fix = "export KERNBIND_DEVICE=cpu"
        elif "CUDA_VISIBLE_DEVICES" in os.environ:
            fix = "unset CUDA_VISIBLE_DEVICES"
        else:
            fix = "nvidia-smi  # if that fails too, restart the machine"
        yield Finding("FAULT", "GPU", problem, fix)
    for device in kb.devices()[:-1]:
        capability = ".".join(map(str, device.capability))
        yield Finding(
            "ok",
            "GPU",
            f"{device.id}: {device.name}, capability {capability}, {device.memory / 2**30:.0f} GiB",
        )


def _nvidia_compiler(title: str, use: str, tools: dict[str, Any]) -> Finding:
    name = title.lower()
    choice = tools[f"{name}_choice"]
    is_optional = name == "nvcc" and tools["nvrtc"] and not tools["nvrtc_choice"]["lacks_headers"]
    state_if_missing = "-" if is_optional else "FAULT"
    if tools[name]:
        target = f", builds {choice['target']}" if choice["target"] else ""
        lines = [f"{_dotted(tools[f'{name}_version'])}{target}, {tools[name]}"]
        lines.append(f"chosen because {choice['reason']}")
    else:
        lines = [f"no suitable version was found; {use}"]
    lines += [f"passed over: {why}" for why in choice["passed_over"] or ()]
    if choice["lacks_headers"]:
        lines.append("it lacks headers for cooperative groups, libcu++ or mma.h")
    elif tools[name]:
        return Finding("ok", title, "\n".join(lines))
    return Finding(state_if_missing, title, "\n".join(lines), choice["install"])


def _host_compiler(tools: dict[str, Any]) -> Finding:
    fix = "unset CXX" if os.environ.get("CXX") else _system_install("g++", "gcc-c++")
    if not tools["cxx"]:
        looked = os.environ.get("CXX") or "c++, g++ and clang++"
        return Finding("FAULT", "C++", f"not found (looked for {looked}); host code needs it", fix)
    works, printed = _output([*tools["cxx"], "--version"])
    text = f"{printed.splitlines()[0]}, {tools['cxx'][0]}"
    return Finding("ok", "C++", text) if works else Finding("FAULT", "C++", text, fix)


def _has_code_for(architectures: str, capability: tuple[int, int]) -> bool:
    """Whether PyTorch's code runs on a GPU. A cubin runs on later GPUs of its major version, and
    PTX on all later GPUs. src/bundle/bundle.c is stricter, since kernbind's sm_90 means sm_90a."""
    return any(
        (int(major), int(minor)) <= capability and (kind != "sm" or int(major) == capability[0])
        for kind, major, minor in re.findall(r"(sm|compute)_(\d+)(\d)", architectures)
    )


def _once_imported(torch: Finding) -> Finding:
    """Imports PyTorch in a child process, to report its GPU architectures and any slow path."""
    works, printed = _output([sys.executable, "-c", _ASK_TORCH])
    said = dict(re.findall(r"(?m)^(architectures|slow): (.+)", printed))
    gpus, built = kb.devices()[:-1], said.get("architectures")
    if not works:
        fault = f": {printed.splitlines()[-1]}"
    elif gpus and built and not _has_code_for(built, gpus[0].capability):
        fault = f", has no code for this GPU, but only for {built}"
    else:
        return torch._replace(text=f"{torch.text}\n{said.get('slow', '')}")
    return Finding("FAULT", torch.subject, torch.text + fault, versions.install_command("torch"))


def _settings() -> Iterator[Finding]:
    try:
        text, writable = cache.summary(), os.access(_core.cache_folder() or "", os.W_OK)
        text += "" if writable else "; it cannot be written"
    except kb.Error as error:
        text, writable = str(error), False
    fix = "export KERNBIND_CACHE_DIR=$(mktemp -d)  # or any folder that only you can write to"
    yield Finding("ok", "cache", text) if writable else Finding("FAULT", "cache", text, fix)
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
    yield _nvidia_compiler("NVRTC", "sources load fastest with it", tools)
    yield _nvidia_compiler("nvcc", "Thrust and a few other things need it", tools)
    yield _host_compiler(tools)
    for finding in frameworks(tools):
        yield _once_imported(finding) if finding[:2] == ("ok", "PyTorch") else finding
    yield from _settings()
    yield from _launches()


def run(options: argparse.Namespace) -> int:
    works = False
    indent = "\n" + " " * 19
    for state, subject, text, fix in _findings():
        fix = _runnable(fix)
        lines = text.splitlines() + ([f"fix: {fix}" if state == "FAULT" else fix] if fix else [])
        print(f"{state:<7}{subject:<12}{indent.join(lines)}", flush=True)
        works |= (state, subject) == ("ok", "launch")
    return 0 if works else 1
