"""Run a Python script or a CUDA file with every kernel checked.

By default, every module is loaded on the CPU with check=True, also in the script's child processes.
As under `kernbind python`, kernbind builds PyTorch extensions, and PyTorch's "cuda" means the CPU.
With --gpu, the script runs once under each compute-sanitizer tool, until one finds a fault.
Put this command's options before the script, and the script's arguments after it.
A CUDA file takes the arguments of `kernbind run`.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys

from kernbind import _core
from kernbind._base.errors import DeviceError, SourceFileError
from kernbind._base.locate import locate
from kernbind._cli.python import environment
from kernbind._loading.command_line import UsageError

_TOOLS = "memcheck", "racecheck", "synccheck", "initcheck"
_FOR_RUN = r"(?is).*\.(cuh?|c|cc|cpp|cxx|h|hpp|kb|so(\.\d+)*)"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--gpu", action="store_true", help="run under compute-sanitizer")
    parser.add_argument(
        "--tool", action="append", choices=_TOOLS, help="with --gpu, run only this tool; repeatable"
    )
    parser.add_argument(
        "-m", dest="is_module", action="store_true", help="SCRIPT is a module, as in -m pytest"
    )
    # One argparse argument takes the script and its arguments, or a `--` between them is lost.
    parser.add_argument(
        "words",
        metavar="SCRIPT",
        nargs=argparse.PARSER,
        help="a Python or CUDA file, and its arguments",
    )


def _sanitizer() -> str:
    name, tools = "compute-sanitizer", _core.tools()
    if tools["gpu_problem"]:
        raise DeviceError(f"--gpu needs a GPU: {tools['gpu_problem']}; leave it out to use the CPU")
    beside_nvcc = tools["nvcc"] and shutil.which(name, path=os.path.dirname(tools["nvcc"]))
    found = shutil.which(name) or beside_nvcc or locate("program", name)
    if not found:
        raise DeviceError(f"--gpu needs {name}, which comes with the CUDA toolkit; put it on PATH")
    return os.fsdecode(found).splitlines()[0]


def run(options: argparse.Namespace) -> int:
    if options.tool and not options.gpu:
        raise UsageError("--tool needs --gpu; on the CPU, one run makes every check")
    script, *arguments = options.words[options.words[0] == "--" :]
    if not options.is_module and not os.path.isfile(script):
        raise SourceFileError(f"the script {script} does not exist")
    command = [sys.executable, "-m" if options.is_module else "--", script, *arguments]
    if not options.is_module and re.fullmatch(_FOR_RUN, script):
        file = os.path.join(os.curdir, script) if script[0] == "-" else script
        command[1:3] = ["-m", "kernbind", "run", *([] if options.gpu else ["--check"]), file]
    if not options.gpu:
        os.execve(sys.executable, command, {**environment(on_cpu=True), "KERNBIND_CHECK": "1"})
    # Turn off memory pools: inside a pooled allocation, the sanitizer cannot see an array's end.
    settings = {"KERNBIND_CHECK": "gpu", "PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    if _core.tools()["nvcc"]:  # racecheck gives no lines for a launcher unless nvcc built it.
        settings["KERNBIND_COMPILER"] = "nvcc"
    sanitizer = [_sanitizer(), "--error-exitcode=1", "--report-api-errors=no"]
    for tool in options.tool or _TOOLS:
        print(f"kernbind: running {tool}", file=sys.stderr, flush=True)
        status = subprocess.call(
            [*sanitizer, f"--tool={tool}", *command], env={**environment(on_cpu=False), **settings}
        )
        if status:
            return 1
    return 0
