"""Compiles src/adapters/tensorflow.cpp into kernbind's cache, once for each TensorFlow version."""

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
        f"ops in TensorFlow need a C++ compiler at first use ({reason}); install g++, or set CXX"
    )


def _compile(command: list[str], folder: str, version: str) -> None:
    """Runs the compiler. If this process dies, a pipe closes and Linux kills the compiler."""
    read_end, write_end = os.pipe()  # The same method as in kb_os_spawn.
    try:
        compiler = subprocess.Popen(
            command,
            env={**os.environ, "TMPDIR": folder},
            stderr=subprocess.PIPE,
            pass_fds=[read_end],
            start_new_session=True,
        )
        fcntl.fcntl(read_end, fcntl.F_SETOWN, -compiler.pid)
        fcntl.fcntl(read_end, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
        log = compiler.communicate()[1].decode(errors="replace")
    except OSError as error:
        raise _no_compiler(error) from None
    finally:
        os.close(write_end)
        os.close(read_end)
    if compiler.returncode:
        raise CompileError(f"kernbind's op does not compile for TensorFlow {version}:\n{log}")


@contextlib.contextmanager
def _scratch_folder() -> Iterator[str]:
    """Yields a temporary folder, locked in the same way as in src/base/os_linux_scratch.c, so that
    a later build removes the folder if this process is killed."""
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
    """Yields the path of the compiled tensorflow.cpp. No lock: concurrent builds are equivalent."""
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
    if not (compiler := _core.tools("cpu")["cxx"]):
        raise _no_compiler(f"looked for {os.environ.get('CXX') or 'c++, g++ and clang++'}")
    with _scratch_folder() as scratch:
        path = os.path.join(scratch, name)
        _compile([*compiler, *arguments, "-o", path], scratch, tf.version.VERSION)
        if cache:
            with contextlib.suppress(OSError):  # If this fails, the next process compiles again.
                _core.write_file(os.fsencode(os.path.join(cache, name)), Path(path).read_bytes())
                path = os.path.join(cache, name)
        yield path
