"""The load options that the command line, the IPython magic and the CMake helper share."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from kernbind._base.errors import ArgumentValueError
from kernbind._loading.load import build
from kernbind._loading.module import Module


class UsageError(ArgumentValueError):
    """A mistake in the command line."""


class Parser(argparse.ArgumentParser):
    """A parser that raises UsageError for a mistake, instead of exiting."""

    def __init__(self, prog: str, **settings: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(prog, formatter_class=formatter, allow_abbrev=False, **settings)
        self._negative_number_matcher = re.compile(r"-(\.?\d|inf$)")  # Also accept -1e3 and -1,2.

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}\n`{self.prog} --help` lists the arguments")

    def parse_anywhere(self, words: Sequence[str]) -> argparse.Namespace:
        """Allows options between the arguments. Words after `--` go in the result's `rest`."""
        end = words.index("--") if "--" in words else len(words)
        options = self.parse_intermixed_args(words[:end])
        options.rest = list(words[end + 1 :])
        if options.rest and "words" not in options:
            self.error(f"unrecognized arguments: {' '.join(options.rest)}")
        return options


def printable(text: str) -> str:
    """Replaces control characters, so that text from a source cannot control the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", text)


def add_list(parser: argparse._ActionsContainer, flag: str, **settings: Any) -> None:
    """Adds an option that may be repeated. Its values are collected in a list."""
    parser.add_argument(flag, action="append", default=[], **settings)


def add_compiler_options(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("compiling")
    for flag, name, value, meaning in (
        ("-D", "defines", "NAME[=VALUE]", "define a macro"),
        ("-I", "include_dirs", "FOLDER", "search this folder for headers"),
        ("-l", "libraries", "LIBRARY", "link a library, by name or path"),
        ("--option", "options", "OPTION", "pass an nvcc option, as in --option=--use_fast_math"),
    ):
        add_list(group, flag, dest=name, metavar=value, help=meaning)


def add_bundle_options(parser: argparse.ArgumentParser) -> None:
    add_list(parser, "--arch", metavar="75,80,90,cpu", help="the targets (default: as shown)")
    meaning = "add a template instance, such as 'scale<float>'"
    add_list(parser, "--instance", dest="instances", metavar="SPELLING", help=meaning)
    add_compiler_options(parser)


def add_options(parser: argparse.ArgumentParser) -> None:
    add_compiler_options(parser)
    parser.add_argument("--device", default="auto", help="auto (the default), cpu, cuda or cuda:N")


def add_check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--check", action="store_true", help="run on the CPU; find overruns, races and other faults"
    )


def add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a CUDA source, a bundle or a shared library")
    meaning = "a header that declares the library's functions"
    add_list(parser, "--header", dest="headers", metavar="FILE", help=meaning)
    add_list(parser, "--with", dest="others", metavar="FILE", help="link this too")
    add_options(parser)


def compiler_options(options: argparse.Namespace) -> dict[str, Any]:
    defines = (define.partition("=") for define in options.defines)
    return {
        "defines": {name: value if equals else None for name, equals, value in defines},
        "include_dirs": options.include_dirs,
        "libraries": options.libraries,
        "options": options.options,
    }


def bundle_options(options: argparse.Namespace) -> dict[str, Any]:
    archs = ",".join(options.arch) if options.arch else None
    return {"archs": archs, "instances": options.instances, **compiler_options(options)}


def load(options: argparse.Namespace, text: str | None = None, inspect: bool = False) -> Module:
    return build(
        None if text is None else text.encode(errors="surrogateescape"),
        [options.file, *options.others] if text is None else (),
        **compiler_options(options),
        device=options.device,
        check=getattr(options, "check", False),
        arch=getattr(options, "arch", None),
        inspect=inspect,
        headers=getattr(options, "headers", ()),
    )
