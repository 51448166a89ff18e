"""Fixtures that build shared libraries with real compilers."""

import functools

import pytest

from support.commands import run
from support.prebuilt import PREBUILT


@pytest.fixture(scope="session")
def shapes(tmp_path_factory):
    """Returns a function that builds libshapes.so from one C++ file and one C file."""

    @functools.cache
    def make(compiler="gcc", flags="-g -O2"):
        path = tmp_path_factory.mktemp("shapes") / "libshapes.so"
        sources = PREBUILT / "plain.c", PREBUILT / "shapes.cpp"
        run(compiler, "-shared", "-fPIC", *flags.split(), *sources, "-lstdc++", "-o", path)
        return path

    return make


@pytest.fixture(scope="session")
def stripped(shapes, tmp_path_factory):
    path = tmp_path_factory.mktemp("stripped") / "libshapes.so"
    run("strip", shapes(), "-o", path)
    return path


@pytest.fixture
def make(tmp_path):
    """Returns a function that builds a library from C++ text, or from C with suffix="c"."""

    def library(name, text, *flags, suffix="cpp"):
        (tmp_path / f"{name}.{suffix}").write_text(text)
        command = "gcc", "-w", "-shared", "-fPIC", f"{name}.{suffix}", "-o", f"lib{name}.so"
        run(*command, "-L.", "-Wl,--no-as-needed", *flags, cwd=tmp_path)
        return tmp_path / f"lib{name}.so"

    return library
