"""Run Python with kernbind building its PyTorch extensions.

The arguments are Python's own: SCRIPT, -m MODULE or -c CODE, followed by the program's arguments.
In that process and its children, kernbind.cpp_extension takes the place of
torch.utils.cpp_extension. With no GPU, PyTorch's "cuda" means the CPU.
"""

import argparse
import os
import sys

from _kernbind_hooks import on_import

from kernbind import _core
from kernbind._runtime.devices import CPU


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [SCRIPT | -m MODULE | -c CODE] [ARG ...]"


def environment(on_cpu: bool) -> dict[str, str]:
    """Returns this process's variables, with those that start the drop-in in a new process."""
    path = filter(None, [on_import.STARTUP_FOLDER, os.environ.get("PYTHONPATH")])
    return {
        **os.environ,
        "PYTHONPATH": os.pathsep.join(path),
        on_import.VARIABLE: "cpu" if on_cpu else "gpu",
    }


def run(options: argparse.Namespace) -> int:
    # Look for a GPU here, so that the script starts with the driver unused and can still fork.
    on_cpu = os.environ.get("KERNBIND_CHECK") == "1" or _core.choose_device(None) == CPU
    os.execve(sys.executable, [sys.executable, *options.for_python], environment(on_cpu))
