"""Runs commands. Keyword arguments in capitals set environment variables, and None unsets one."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

KERNBIND = sys.executable, "-m", "kernbind"
# Finds the virtual environment's programs, such as cmake, even if it has not been activated.
PATH = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])

# NO_TOOLKIT goes before a command, and hides every CUDA toolkit and nvcc from that command alone.
HIDE = """
for folder in /usr/local/cuda*/ /opt/cuda/; do
    [ ! -d "$folder" ] || mount -t tmpfs none "$folder" || exit
done
while nvcc=$(command -v nvcc); do mount --bind /dev/null "$nvcc" && hash -r || exit; done
exec "$@"
"""
NO_TOOLKIT = "unshare", "--map-root-user", "--mount", "sh", "-c", HIDE, "sh"
NO_CUDA_SETTINGS = dict.fromkeys(
    ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX", "KERNBIND_PTX", "LIBRARY_PATH", "LD_LIBRARY_PATH"]
)


def attempt(*command, cwd=None, stderr=subprocess.PIPE, **variables):
    """Returns the CompletedProcess, whether the command succeeds or fails."""
    merged = {**os.environ, "PATH": PATH, **variables}
    env = {name: str(value) for name, value in merged.items() if value is not None}
    pipes = {"stdout": subprocess.PIPE, "stderr": stderr}
    return subprocess.run([*map(str, command)], cwd=cwd, env=env, text=True, timeout=600, **pipes)


def stdout_of(*command, **settings):
    """The command must succeed. Returns its standard output."""
    done = attempt(*command, **settings)
    assert done.returncode == 0, f"{done.stdout}{done.stderr or ''}"
    return done.stdout


def run(*command, **settings):
    """The command must succeed. Returns its standard output and standard error together."""
    return stdout_of(*command, stderr=subprocess.STDOUT, **settings)


def refusal(*command, **settings):
    """The command must fail. Returns all its output on one line, since tools wrap messages."""
    done = attempt(*command, stderr=subprocess.STDOUT, **settings)
    assert done.returncode > 0, done.stdout
    return " ".join(done.stdout.split())


def run_without_toolkit(*command, **variables):
    """Like `run`, but the only CUDA toolkits that the command sees are those in `variables`."""
    if not shutil.which("unshare") or attempt(*NO_TOOLKIT, "true").returncode:
        pytest.skip("this system's toolkits cannot be hidden without a mount namespace")
    given = [f"{name}={value}" for name, value in variables.items()]
    return run(*NO_TOOLKIT, "env", *given, *command, **NO_CUDA_SETTINGS)
