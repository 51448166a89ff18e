"""Compiles src/adapters/tensorflow.cpp, once for each TensorFlow, into kernbind's cache."""

from __future__ import annotations

import contextlib
import hashlib
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernbind import _core
from kernbind._errors import CompileError

_SOURCES = Path(_core.__file__).parent / "_adapters"


def _compiler() -> list[str]:
    setting = os.environ.get("CXX")
    if setting:
        return [setting] if shutil.which(setting) else shlex.split(setting)
    return [next(filter(None, map(shutil.which, ("c++", "g++", "clang++"))), "c++")]


def _compile(command: list[str], version: str) -> None:
    try:
        done = subprocess.run(
            command, capture_output=True, text=True, errors="replace", check=False
        )
    except OSError as error:
        raise CompileError(
            f"ops in TensorFlow need a C++ compiler, once ({error}); install g++, or set CXX"
        ) from None
    if done.returncode:
        raise CompileError(
            f"kernbind's op does not compile for TensorFlow {version}:\n{done.stderr}"
        )


@contextlib.contextmanager
def built(tf: Any) -> Iterator[str]:
    """The library's path. Processes that race each build it, and any one's result serves."""
    arguments = [
        *("-shared", "-fPIC", "-O1", "-w", "-DNDEBUG", "-fvisibility=hidden", f"-I{_SOURCES}"),
        *tf.sysconfig.get_compile_flags(),
        str(_SOURCES / "tensorflow.cpp"),
        _core.__file__,
        *tf.sysconfig.get_link_flags(),
    ]
    key = hashlib.sha256(repr((arguments, tf.version.VERSION, tf.version.GIT_VERSION)).encode())
    for source in sorted(_SOURCES.iterdir()):
        key.update(source.read_bytes())
    cache = _core.cache_folder()
    name = f"tensorflow-{key.hexdigest()[:32]}.so"
    if cache and os.path.exists(path := os.path.join(cache, name)):
        yield path
        return
    cache = cache if cache and os.access(cache, os.W_OK) else None
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        path = os.path.join(scratch, name)
        _compile([*_compiler(), *arguments, "-o", path], tf.version.VERSION)
        if cache:
            os.replace(path, path := os.path.join(cache, name))
        yield path
