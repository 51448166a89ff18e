"""Compiles src/adapters/tensorflow.cpp, once for each TensorFlow, into kernbind's cache."""

import contextlib
import fcntl
import hashlib
import os
import signal
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kernbind import _core
from kernbind._base.errors import CompileError

_SOURCES = Path(_core.__file__).parent / "_adapters"


def _no_compiler(reason: object) -> CompileError:
    return CompileError(
        f"ops in TensorFlow need a C++ compiler, once ({reason}); install g++, or set CXX"
    )


def _compile(command: list[str], folder: str, version: str) -> None:
    """As in kb_os_spawn, the system kills the compiler once this process lets go of a pipe."""
    theirs, ours = os.pipe()
    try:
        compiler = subprocess.Popen(
            command,
            env={**os.environ, "TMPDIR": folder},
            stderr=subprocess.PIPE,
            pass_fds=[theirs],
            start_new_session=True,
        )
        fcntl.fcntl(theirs, fcntl.F_SETOWN, -compiler.pid)
        fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
        log = compiler.communicate()[1].decode(errors="replace")
    except OSError as error:
        raise _no_compiler(error) from None
    finally:
        os.close(ours)
        os.close(theirs)
    if compiler.returncode:
        raise CompileError(f"kernbind's op does not compile for TensorFlow {version}:\n{log}")


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str]:
    """Locked as src/base/os_linux_scratch.c does it, so a later build removes an abandoned one."""
    with (
        tempfile.TemporaryDirectory(prefix="kernbind-") as folder,
        open(os.path.join(folder, "kb_lock"), "w") as lock,
    ):
        with contextlib.suppress(OSError):
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, f"{lock.name}.{os.uname().nodename}")
        yield folder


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
    if not (compiler := _core.tools()["cxx"]):
        raise _no_compiler(f"looked for {os.environ.get('CXX') or 'c++, g++ and clang++'}")
    with _scratch_folder() as scratch:
        path = os.path.join(scratch, name)
        _compile([*compiler, *arguments, "-o", path], scratch, tf.version.VERSION)
        if cache:
            with contextlib.suppress(OSError):  # The next process then compiles it again.
                _core.write_file(os.fsencode(os.path.join(cache, name)), Path(path).read_bytes())
                path = os.path.join(cache, name)
        yield path
