"""`load` and `load_inline`, with the arguments of PyTorch's."""

import contextlib
import copy
import functools
import importlib.machinery
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from types import ModuleType
from typing import Any, ParamSpec

from kernbind import _core
from kernbind._base.errors import CompileError, SourceFileError, UnsupportedError
from kernbind._drop_in import extension, fall_back, flags
from kernbind._loading.load import Path
from kernbind._loading.load import load as load_module

_P = ParamSpec("_P")
_Words = Iterable[str] | None
_CUDA_HEADERS = "torch/types.h", "cuda.h", "cuda_runtime.h"


def _or_pytorchs(ours: Callable[_P, Any]) -> Callable[_P, Any]:
    """Gives the same arguments to PyTorch's function of the same name, if `ours` cannot build."""

    @functools.wraps(ours)
    def either(*args: _P.args, **named: _P.kwargs) -> Any:
        def theirs() -> Any:  # It changes the lists that it is given.
            function = fall_back.pytorchs(ours.__name__)
            return function(*map(copy.copy, args), **{k: copy.copy(v) for k, v in named.items()})

        if fall_back.is_forced():
            return theirs()
        try:
            return ours(*args, **named)
        except (CompileError, SourceFileError, UnsupportedError) as error:
            failure = error
        with_cuda = getattr(failure, "_kb_with_cuda", False)
        with fall_back.after(failure, str(args[0] if args else named["name"]), with_cuda):
            result = theirs()
        if with_cuda and extension.cuda_is_cpu() and isinstance(result, ModuleType):
            from kernbind._drop_in.cuda_on_cpu import calls

            calls.refuse_device_tensors(result)
        return result

    return either


def _new_module(name: str) -> ModuleType:
    """Makes a module, and lists it in sys.modules unless that would hide a module of Python's."""
    module = ModuleType(name)
    module.__spec__ = importlib.machinery.ModuleSpec(name, None, origin="kernbind")
    earlier = getattr(sys.modules.get(name, module), "__spec__", None)
    if earlier and earlier.origin == "kernbind":
        sys.modules[name] = module
    return module


def _load(
    name: str,
    sources: list[Path],
    for_cxx: _Words,
    for_nvcc: _Words,
    for_linker: _Words,
    include_paths: Iterable[Path] | None,
    with_cuda: bool | None,
    is_python_module: bool,
) -> ModuleType | None:
    with_cuda = bool(with_cuda) or flags.has_cuda(sources)
    try:
        given = flags.Flags(name, with_cuda)
        given.add(f"-I{os.fsdecode(folder)}" for folder in include_paths or ())
        given.add(flags.as_a_shell_would(for_cxx))
        given.add(flags.as_a_shell_would(for_nvcc if with_cuda else None), for_nvcc=True)
        given.add(flags.as_a_shell_would(for_linker))
        device = "auto" if with_cuda and not extension.cuda_is_cpu() else "cpu"
        loaded = load_module(sources, device=device, **given.keywords())
        fall_back.require_complete(loaded)
        if not is_python_module and not extension.definitions(loaded):
            raise UnsupportedError("it registers nothing, so it is wanted as a shared library")
        extension.register_operators(name, loaded)
    except (CompileError, UnsupportedError) as error:
        vars(error)["_kb_with_cuda"] = with_cuda
        raise
    if not is_python_module:
        return None
    module = _new_module(name)
    extension.fill(module, loaded)
    return module


@_or_pytorchs
def load(
    name: str,
    sources: Path | Iterable[Path],
    extra_cflags: _Words = None,
    extra_cuda_cflags: _Words = None,
    extra_sycl_cflags: _Words = None,
    extra_ldflags: _Words = None,
    extra_include_paths: Iterable[Path] | None = None,
    build_directory: Path | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    is_standalone: bool = False,
    keep_intermediates: bool = True,
) -> Any:
    """Compiles and loads a PyTorch extension. Returns its module, if `is_python_module`.

    Builds go to kernbind's cache, so `build_directory`, `verbose` and `keep_intermediates` matter
    only if PyTorch's builder takes over.
    """
    paths = [sources] if isinstance(sources, (str, bytes, os.PathLike)) else list(sources)
    if is_standalone or with_sycl or any(os.fsdecode(path).endswith(".sycl") for path in paths):
        raise UnsupportedError("kernbind builds neither SYCL nor standalone programs")
    extras = extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths
    return _load(name, paths, *extras, with_cuda, is_python_module)


def _listed(texts: str | Iterable[str] | None) -> list[str]:
    return [texts] if isinstance(texts, str) and texts else list(texts or ())


def _binding(functions: str | Iterable[str] | Mapping[str, str]) -> list[str]:
    docs = functions if isinstance(functions, Mapping) else {f: f for f in _listed(functions)}
    quoted = functools.partial(json.dumps, ensure_ascii=False)
    lines = [f"m.def({quoted(name)}, {name}, {quoted(doc)});" for name, doc in docs.items()]
    return ["PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {", *lines, "}"]


@_or_pytorchs
def load_inline(
    name: str,
    cpp_sources: str | Iterable[str],
    cuda_sources: str | Iterable[str] | None = None,
    sycl_sources: str | Iterable[str] | None = None,
    functions: str | Iterable[str] | Mapping[str, str] | None = None,
    extra_cflags: _Words = None,
    extra_cuda_cflags: _Words = None,
    extra_sycl_cflags: _Words = None,
    extra_ldflags: _Words = None,
    extra_include_paths: Iterable[Path] | None = None,
    build_directory: Path | None = None,
    verbose: bool = False,
    with_cuda: bool | None = None,
    with_sycl: bool | None = None,
    is_python_module: bool = True,
    with_pytorch_error_handling: bool = True,
    keep_intermediates: bool = True,
    use_pch: bool = False,
    no_implicit_headers: bool = False,
    gil_not_used: bool = False,
) -> Any:
    """Like `load`, for sources in strings. It writes the binding code for `functions`."""
    if sycl_sources or with_sycl:
        raise UnsupportedError("kernbind does not build SYCL")
    cpp = _listed(cpp_sources) + ([] if functions is None else _binding(functions))
    files = [("main.cpp", ["torch/extension.h"], cpp)]
    files += [("cuda.cu", list(_CUDA_HEADERS), _listed(cuda_sources))] if cuda_sources else []
    with contextlib.ExitStack() as stack:
        folder = os.fsdecode(build_directory or stack.enter_context(tempfile.TemporaryDirectory()))
        paths: list[Path] = [os.path.join(folder, file) for file, _, _ in files]
        for path, (_, headers, texts) in zip(paths, files, strict=True):
            lines = [f"#include <{header}>" for header in headers if not no_implicit_headers]
            _core.write_file(os.fsencode(path), "\n".join([*lines, *texts, ""]).encode())
        extras = extra_cflags, extra_cuda_cflags, extra_ldflags, extra_include_paths
        return _load(name, paths, *extras, with_cuda, is_python_module)
