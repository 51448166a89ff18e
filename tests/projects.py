"""For tests that build and install projects as a user does, outside the checkout."""

import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[1]
# An environment's own programs, such as cmake, serve even if it is not active.
PATH = os.pathsep.join([os.environ["PATH"], str(Path(sys.executable).parent)])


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
