"""Builds the first release, whose CPU back end compiled kernels as C++, for use as a baseline."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE

COMMIT = "ed3514b375aaaa82568a404e987516adc326008b"
NAME = COMMIT[:7]
VARIABLE = "KERNBIND_BENCH_RELEASED"  # A folder in which that commit is already installed.


class UnavailableError(Exception):
    """Says why there is no build of the release."""


def output_of(command: list[str | Path], need: str, given: bytes = b"") -> bytes:
    try:
        return subprocess.run(command, input=given, capture_output=True, check=True).stdout
    except OSError as error:
        raise UnavailableError(f"needs {command[0]}") from error
    except subprocess.CalledProcessError as error:
        sys.stderr.write(error.stderr.decode(errors="replace"))
        raise UnavailableError(f"needs {need}") from error


def site() -> Path:
    """Returns a folder for PYTHONPATH that holds the release. Builds it if there is none."""
    if given := os.environ.get(VARIABLE):
        if not Path(given, "kernbind/__init__.py").exists():
            raise UnavailableError(f"{given} holds no kernbind")
        return Path(given).resolve()
    target = HERE.parent.resolve() / f"build/{NAME}-{sys.implementation.cache_tag}"
    if not target.exists():
        archive = output_of(["git", "-C", HERE.parent, "archive", COMMIT], "the git history")
        print(f"building {NAME} into {target}", file=sys.stderr)
        target.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as source:
            output_of(["tar", "-x", "-C", source], "room for the source", archive)
            built = Path(source, "site")
            offline = "--no-build-isolation", "--no-deps", "--no-index"
            install = [sys.executable, "-m", "pip", "install", *offline, "--target", built, source]
            output_of(install, "scikit-build-core, CMake and a C compiler")
            built.rename(target)
    return target
