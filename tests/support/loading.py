"""Finds and loads the tests' sources by name. Modules are cached, and tests share them."""

import functools
import os
from unittest import mock

import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.paths import TESTS

HALVES = "NVRTC and C++"
COMPILERS = ["c++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]


@functools.cache
def source_path(name):
    """Finds a source by name, in tests/sources/ or in any area's sources/ folder."""
    [path] = TESTS.glob(f"**/sources/{name}")
    return path


@functools.cache
def load_once(name, device, **defines):
    return kb.load(source_path(name), device=device, defines=defines)


@functools.cache
def load_by_nvcc(name, **defines):
    with mock.patch.dict(os.environ, KERNBIND_COMPILER="nvcc"):
        return kb.load(source_path(name), device="cuda", defines=defines)


def route_of(module):
    return module._kb_symbols.native.about()["compiled_by"]


@functools.cache
def load_with(compiler, name, check=False):
    """Loads a source for the CPU with the given C++ compiler."""
    with mock.patch.dict(os.environ, CXX=compiler):
        return kb.load(source_path(name), device="cpu", check=check)


@functools.cache
def for_gpu(name, **defines):
    """Compiles a source for sm_90, which needs no GPU. The module can only be inspected."""
    return build(None, source_path(name), arch="sm_90", defines=defines)


def module_fixture(name):
    """Returns a fixture for a source's module, on each device: `m = module_fixture("ops.cu")`."""
    return pytest.fixture(lambda load: load(name))


def module_fixture_each_way(name):
    """Like `module_fixture`, but on a GPU the source takes each of the three routes in turn."""
    return pytest.fixture(lambda load_each_way: load_each_way(name))
