"""`kb.load` and `kb.load_source`, and the function that builds bundles."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

from kernbind import _core
from kernbind._base.errors import ArgumentTypeError, ArgumentValueError, issue_warnings
from kernbind._loading.module import Module

Path = str | bytes | os.PathLike[str]
Defines = Mapping[str, bool | int | float | str | None]
Archs = str | int | Iterable[str | int]
Sources = tuple[tuple[bytes, ...], ...]


def _encode(what: str, items: Any) -> tuple[bytes, ...]:
    try:
        many = [items] if isinstance(items, (str, bytes, os.PathLike)) else items
        encoded = tuple(os.fsencode(item) for item in many or ())
    except TypeError:
        raise ArgumentTypeError(f"{what} needs strings or paths, got {items!r}") from None
    if any(b"\0" in item for item in encoded):
        raise ArgumentValueError(f"{what} holds a null character")
    return encoded


def _define(name: str, value: object) -> str:
    if value is not None and not isinstance(value, (int, float, str)):
        value = getattr(value, "item", lambda: value)()  # A NumPy scalar.
        if not isinstance(value, (int, float)):
            raise ArgumentTypeError(f"defines[{name!r}] needs a number or a string, got {value!r}")
    return name if value is None else f"{name}={int(value) if isinstance(value, int) else value}"


def _sources(
    paths: Path | Iterable[Path],
    defines: Defines | None = None,
    include_dirs: Iterable[Path] = (),
    libraries: Iterable[Path] = (),
    options: Iterable[str] = (),
    headers: Iterable[Path] = (),
) -> Sources:
    if defines is not None and not isinstance(defines, Mapping):
        raise ArgumentTypeError(f"defines needs a dict, such as {{'N': 4}}, got {defines!r}")
    return (
        _encode("the path", paths),
        _encode("defines", [_define(*item) for item in (defines or {}).items()]),
        _encode("include_dirs", include_dirs),
        _encode("libraries", libraries),
        _encode("options", options),
        _encode("headers", headers),
    )


def encode_archs(archs: Archs | None) -> tuple[bytes, ...] | None:
    """Encodes a list of targets, or one string such as "75,80,cpu"."""
    if archs is None:
        return None
    many = str(archs).replace(",", " ").split() if isinstance(archs, (str, int)) else archs
    return _encode("archs", [str(arch) for arch in many])


def write_bundle(
    paths: Path | Iterable[Path],
    out: Path | None,
    *,
    archs: Archs | None = None,
    instances: Iterable[str] = (),
    **compiling: Any,
) -> list[str]:
    """Builds a bundle, and returns the user's files that it read. `out=None` only lists them."""
    try:
        return _core.write_bundle(
            _sources(paths, **compiling),
            encode_archs(archs),
            _encode("instances", instances),
            None if out is None else _encode("the bundle's path", [out])[0],
        )
    finally:
        issue_warnings(stacklevel=2)


def _load(
    text: bytes | None,
    sources: Sources,
    device: object,
    check: bool,
    arch: str | None = None,
    inspect: bool = False,
) -> Module:
    try:
        native = _core.load(text, sources, str(device), arch, check, inspect)
    finally:
        issue_warnings(stacklevel=3)
    return Module(native)


def build(
    text: bytes | None,
    paths: Path | Iterable[Path] = (),
    *,
    device: object = "auto",
    check: bool = False,
    arch: str | None = None,
    inspect: bool = False,
    **compiling: Any,
) -> Module:
    """Loads the source `text`, or else the files in `paths`. With `inspect` or `arch`, no code runs
    and the module can only be inspected. `arch` is a GPU target, and needs no GPU."""
    return _load(text, _sources(paths, **compiling), device, check, arch, inspect)


def load(
    path: Path | Iterable[Path],
    *,
    defines: Defines | None = None,
    include_dirs: Iterable[Path] = (),
    libraries: Iterable[Path] = (),
    options: Iterable[str] = (),
    device: str = "auto",
    check: bool = False,
    headers: Iterable[Path] = (),
) -> Module:
    """Compiles a CUDA file, or several, into a module. A cached build is reused.

    `path` may also be a bundle from `kernbind build`, which needs no compiler and takes only
    `device`; or a prebuilt library, whose types come from its debug information or `headers`.

    defines       macros, such as {"TILE": 16}
    include_dirs  folders to search for headers
    libraries     libraries to link, by name or path; NVIDIA's are found without being named
    options       nvcc options, such as ["--use_fast_math"]
    device        where calls with host arrays run: "auto", "cpu", "cuda" or "cuda:N"
    check         run on the CPU, and raise CheckError for overruns, races and other faults
    headers       headers that declare a prebuilt library's functions
    """
    if isinstance(path, str) and "\n" in path and "{" in path and not os.path.exists(path):
        raise ArgumentValueError("load needs a path, got a source's text; use load_source()")
    sources = _sources(path, defines, include_dirs, libraries, options, headers)
    return _load(None, sources, device, check)


def load_source(
    text: str | bytes,
    *,
    defines: Defines | None = None,
    include_dirs: Iterable[Path] = (),
    libraries: Iterable[Path] = (),
    options: Iterable[str] = (),
    device: str = "auto",
    check: bool = False,
) -> Module:
    """Like `load`, for source in a string. `#include "..."` searches the current folder."""
    if not isinstance(text, (str, bytes)):
        raise ArgumentTypeError(f"load_source needs the source's text, got {text!r}; use load()")
    if isinstance(text, str) and len(text.split()) == 1 and text.endswith((".cu", ".kb", ".so")):
        raise ArgumentValueError(f"load_source needs the source's text, got {text!r}; use load()")
    encoded = text.encode(errors="surrogateescape") if isinstance(text, str) else text
    return _load(encoded, _sources((), defines, include_dirs, libraries, options), device, check)
