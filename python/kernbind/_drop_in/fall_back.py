"""Decides when an extension goes to PyTorch's own builder, and says so."""

import contextlib
import importlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from kernbind import _core
from kernbind._base.errors import CompileError, Error, SourceFileError, UnsupportedError
from kernbind._drop_in.extension import cuda_is_cpu
from kernbind._loading.command_line import printable
from kernbind._loading.module import Module
from kernbind._runtime.devices import CPU

REPLACED: dict[str, Any] = {}  # PyTorch's own functions, once `kernbind python` has replaced them.

_ERROR = re.compile(r"(?m)^.*\berror\b(?: #[\w-]+)?: (.*)\n?(.*)")  # Also takes the quoted line.
_SYNTAX = re.compile(r"""expected (a )?['"‘][;)}\]]|expected (an |primary-)?expression""")  # noqa: RUF001
_UNDECLARED = re.compile(
    r"""(?:identifier )?['"‘]([a-z]\w*)(?<!_t)['"’] (?:was not declared in this|is undefined)"""  # noqa: RUF001
)


class BuildError(CompileError, RuntimeError):
    """An extension does not build. PyTorch raises a RuntimeError for this."""


def pytorchs(name: str) -> Any:
    """Returns PyTorch's own value of a name in `torch.utils.cpp_extension`."""
    module = importlib.import_module("torch.utils.cpp_extension")
    return REPLACED.get(name) or getattr(module, name)


def is_forced() -> bool:
    return os.environ.get("KERNBIND_TORCH_BUILDER", "0") not in ("", "0")


def say(line: str) -> None:
    print(printable(f"kernbind: {line}"), file=sys.stderr, flush=True)


def require_complete(module: Module) -> None:
    if lacks := module._kb_symbols.native.about()["lacks"]:
        raise UnsupportedError(f"kernbind lacks {', '.join(lacks)}")


def _is_users_own(error: Error) -> bool:
    """Whether PyTorch's headers would surely give the same error: a missing source, or a syntax
    error or an undeclared variable in a line with no macro and no qualified name."""
    found = _ERROR.search(str(error))
    if not found or re.search(r"::|\b[A-Z][A-Z\d]*_|\bTensor\b", found[2]):
        return isinstance(error, SourceFileError)
    if name := _UNDECLARED.match(found[1]):
        return bool(re.search(rf"\b{name[1]}\s*[-+*/%=;,)\[\]]", found[2]))
    return bool(_SYNTAX.match(found[1]))


def _summary(error: Error) -> str:
    found = _ERROR.search(str(error))
    return found[0].partition("\n")[0] if found else str(error).partition("\n")[0]


@contextlib.contextmanager
def after(error: Error, name: str, with_cuda: bool) -> Iterator[None]:
    """Surrounds a use of PyTorch's builder that follows kernbind's `error`."""
    if _is_users_own(error):
        raise BuildError(f"Error building extension '{name}': {error}") from None
    has_no_gpu = with_cuda and cuda_is_cpu()
    limit = ", so its kernels cannot run on the CPU" if has_no_gpu else ""
    say(f"PyTorch's builder takes over '{name}'{limit}: {_summary(error)}")
    variable = "TORCH_CUDA_ARCH_LIST"  # With no GPU, PyTorch cannot choose an architecture.
    needs_arch = has_no_gpu and not os.environ.get(variable)
    if needs_arch:
        os.environ[variable] = "{}.{}".format(*_core.describe_device(CPU)[1])
    try:
        yield
    except Exception as second:
        raise BuildError(
            f"Error building extension '{name}': {error}\n\nPyTorch's builder failed too: {second}"
        ) from second
    finally:
        if needs_arch:
            del os.environ[variable]
