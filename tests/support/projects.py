"""Writes, copies and builds projects outside the checkout, as a user would."""

import os
import shutil
import subprocess
import textwrap

from support.commands import run
from support.paths import ROOT


def write(folder, files):
    """Writes a dict of names and texts under `folder`, and returns `folder`."""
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


def make_library(path, text, *flags, language="c", soname=True):
    """Compiles C or C++ text into the shared library `path`, and returns `path`."""
    command = ["cc" if language == "c" else "c++", "-shared", "-fPIC", f"-x{language}", "-"]
    command += [f"-Wl,-soname,{path.name}"] if soname else []
    subprocess.run([*command, "-o", path, "-xnone", *flags], input=text, text=True, check=True)
    return path
