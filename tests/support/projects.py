"""For tests that build and install projects as a user does, outside the checkout."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from support.paths import ROOT

# An environment's own programs, such as cmake, serve even if it is not active.
PATH = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])

# Covers the toolkits and each nvcc on PATH, in a mount namespace that only this command sees.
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


def attempt(*command, cwd=None, **variables):
    """A variable that is None is removed."""
    merged = {**os.environ, "PATH": PATH, **variables}
    return subprocess.run(
        [str(word) for word in command],
        cwd=cwd,
        env={name: str(value) for name, value in merged.items() if value is not None},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )


def run(*command, **settings):
    done = attempt(*command, **settings)
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_without_toolkit(*command, **variables):
    """As on a machine with no CUDA toolkit, but for those that the variables name."""
    if not shutil.which("unshare") or attempt(*NO_TOOLKIT, "true").returncode:
        pytest.skip("this system's toolkits cannot be hidden without a mount namespace")
    given = [f"{name}={value}" for name, value in variables.items()]
    return run(*NO_TOOLKIT, "env", *given, *command, **NO_CUDA_SETTINGS)


def refusal(*command, **settings):
    """What a failing command printed, on one line, since tools wrap their messages."""
    done = attempt(*command, **settings)
    assert done.returncode > 0, done.stdout
    return " ".join(done.stdout.split())


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


def copy_example(name, folder):
    made = shutil.ignore_patterns("build", "dist", "*.egg-info")
    return shutil.copytree(ROOT / "examples" / name, folder / name, ignore=made)


def cmake_build(source, build, *options, **variables):
    run("cmake", "-S", source, "-B", build, *options, **variables)
    return run("cmake", "--build", build, "--parallel", os.cpu_count(), **variables)
