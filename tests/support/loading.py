"""Loads sources for the tests, each at most once in a process."""

import functools
import os
from unittest import mock

import kernbind as kb
from kernbind._loading.load import build
from support.paths import source_path


@functools.cache
def load_once(name, device, **defines):
    return kb.load(source_path(name), device=device, defines=defines)


@functools.cache
def load_with(compiler, name, check=False):
    """For the CPU."""
    with mock.patch.dict(os.environ, CXX=compiler):
        return kb.load(source_path(name), device="cpu", check=check)


@functools.cache
def for_gpu(name, **defines):
    return build(None, source_path(name), arch="sm_90", defines=defines)
