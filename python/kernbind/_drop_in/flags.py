"""Translates the flags of a PyTorch extension into the keywords of `kb.load`."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from kernbind._base.errors import UnsupportedError

_HALF_MACROS = "HALF_OPERATORS HALF_CONVERSIONS HALF2_OPERATORS BFLOAT16_CONVERSIONS"
_LONG_NAMES = {
    "--define-macro": "-D",
    "--undefine-macro": "-U",
    "--include-path": "-I",
    "--system-include": "-I",
    "-isystem": "-I",
    "--library": "-l",
    "--library-path": "-L",
    "--pre-include": "-include",
    "--compiler-options": "-Xcompiler",
    "--std": "-std",
}
# nvcc's flags for the architecture, for warnings and for packaging, which kernbind decides itself.
_DROPPED_WITH_VALUE = (
    "-gencode --generate-code -arch --gpu-architecture -code --gpu-code -t --threads -Xfatbin "
    "--compress-mode -Werror --Werror --optimize -x -Xlinker"
)
_KEPT_WITH_VALUE = "-Xptxas --ptxas-options -Xcudafe -Xnvlink"  # Their values look like flags.
_DROPPED = re.compile(r"-O.*|-g\d?|-W.*|-w|-v|--verbose|--debug|-?-keep|-?-use-local-env")
# The host compiler's flags that change the code. Fast math is left out, because on the CPU back end
# it would apply to the kernels too.
_FOR_HOST = re.compile(r"-pthread|-m.+|-f(?!diagnostics|color|visibility|PIC|pic|lto|fast-math).+")
_PYTORCHS_LIBRARIES = re.compile(r"c10(_cuda)?|torch(_cpu|_cuda|_python)?|cudart(_static)?")


def has_cuda(sources: Iterable[Any]) -> bool:
    return any(os.fsdecode(source).endswith((".cu", ".cuh")) for source in sources)


def as_a_shell_would(flags: Iterable[str] | None) -> list[str]:
    """Splits and unquotes the flags of `load`, which PyTorch writes into a shell command."""
    try:
        return shlex.split(" ".join(flags or ()))
    except ValueError as error:
        raise UnsupportedError(f"its flags cannot be read: {error}") from None


def _pairs(words: Iterable[str], for_nvcc: bool) -> Iterator[tuple[str, str | None]]:
    """Yields each flag, with its value if this file needs to know that it has one."""
    valued = {"-D", "-U", "-I", "-l", "-L", "-include", "-Xcompiler", "-std", "-Xlinker"}
    valued.update(f"{_DROPPED_WITH_VALUE} {_KEPT_WITH_VALUE}".split() if for_nvcc else ())
    rest = iter(words)
    for word in rest:
        flag, *attached = re.split(r"[= ]", word.strip(), maxsplit=1)
        flag = _LONG_NAMES.get(flag, flag)
        if flag in valued:
            yield flag, attached[0] if attached else next(rest, "")
        elif (short := re.match(r"-[DUIL]|-l(?!ineinfo)|-isystem", word)) is not None:
            yield _LONG_NAMES.get(short[0], short[0]), word[short.end() :]
        elif flag:
            yield word, None


class Flags:
    """Collects an extension's flags. kernbind compiles all of its files with the same ones."""

    def __init__(self, name: str, with_cuda: bool) -> None:
        self._defines: dict[str, str | None] = {
            "KB_DROP_IN": None,
            "TORCH_EXTENSION_NAME": name.rpartition(".")[2],
            "TORCH_API_INCLUDE_EXTENSION_H": None,
        }
        self._options = ["--expt-relaxed-constexpr"] if with_cuda else []
        if with_cuda:
            self._defines.update({f"__CUDA_NO_{x}__": None for x in _HALF_MACROS.split()})
        self._for_host: dict[str, str | None] = {}
        self._lists: dict[str, list[str]] = {"-I": [], "-L": [], "-l": []}
        self._standard = 17

    def add(self, words: Iterable[str], for_nvcc: bool = False) -> None:
        for flag, value in _pairs(words, for_nvcc):
            if value is None:
                self._add_plain(flag, for_nvcc)
            elif flag in self._lists:
                self._lists[flag].append(value)
            elif flag == "-D":
                self._define(value, for_nvcc)
            elif flag == "-U":
                self._defines.pop(value, None)
                self._options += [] if value.startswith("__CUDA_NO_") else [f"-U{value}"]
            elif flag == "-std":
                year = value[-2:].replace("2a", "20").replace("2b", "23")
                self._standard = max(self._standard, int(year) if re.match(r"2\d", year) else 0)
            elif flag == "-Xcompiler":
                self.add(re.split(r"[, ]", value.strip("'\"")))
            elif flag == "-include":
                self._options += [flag, os.path.abspath(value) if os.path.exists(value) else value]
            elif flag in _KEPT_WITH_VALUE.split():
                self._options.append(f"{flag}={value}")

    def _add_plain(self, word: str, for_nvcc: bool) -> None:
        if re.fullmatch(r"[^-].*\.(a|o|so[.\d]*)", word):
            self._lists["-l"].append(os.path.abspath(word))
        elif for_nvcc and not _DROPPED.fullmatch(word):
            self._options.append(word)
        elif not for_nvcc and _FOR_HOST.fullmatch(word):
            self._options.append(f"-Xcompiler={word}")

    def _define(self, text: str, for_nvcc: bool) -> None:
        name, has_value, given = text.partition("=")
        value = given if has_value else None
        if not for_nvcc:
            self._for_host[name] = value
        elif self._for_host.get(name, value) != value:
            raise UnsupportedError(f"{name} has one value for C++ and another for CUDA")
        self._defines[name] = value
        self._options = [option for option in self._options if option != f"-U{name}"]

    def _library(self, name: str) -> str:
        """Returns the library's path if it is in one of the -L folders, and otherwise its name."""
        files = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
        folders = [x for x in self._lists["-L"] if not _is_the_builders(x)]
        paths = (os.path.abspath(Path(folder, file)) for folder in folders for file in files)
        return next(filter(os.path.isfile, paths), name.removeprefix(":"))

    def keywords(self) -> dict[str, Any]:
        folders = [os.path.abspath(x) for x in self._lists["-I"] if os.path.isdir(x)]
        libraries = [x for x in self._lists["-l"] if not _PYTORCHS_LIBRARIES.fullmatch(x)]
        return {
            "defines": self._defines,
            "include_dirs": [x for x in dict.fromkeys(folders) if not _is_the_builders(x)],
            "libraries": [self._library(name) for name in dict.fromkeys(libraries)],
            "options": self._options + ["-std=c++20"] * (self._standard > 17),
        }


def _is_the_builders(folder: str) -> bool:
    """Whether the folder is PyTorch's, pybind11's, Python's or the CUDA toolkit's. kernbind has a
    stand-in for each of these, or finds it itself."""
    signs = "ATen/ATen.h torch/all.h pybind11/pybind11.h Python.h cuda_runtime.h libcudart.so"
    is_thc = Path(folder).parts[-3:] == ("torch", "include", "THC")
    return is_thc or any(Path(folder, sign).exists() for sign in signs.split())
