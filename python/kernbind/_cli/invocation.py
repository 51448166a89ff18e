"""One call of a source's function, as `run` and `bench` are told it."""

from __future__ import annotations

import argparse
import enum
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from kernbind import _arguments
from kernbind._cli import loading, values
from kernbind._cli.loading import UsageError
from kernbind._core import Function
from kernbind._errors import UnknownNameError
from kernbind._module import Module
from kernbind._op import Op
from kernbind._types import scalar_dtype

_NAMED = re.compile(r"(?s)([A-Za-z_][\w.]*)=(.*)")
_OP_OPTIONS = "threads", "bind", "zeros", "scratch"


def add_arguments(parser: argparse.ArgumentParser, function: dict[str, Any]) -> None:
    loading.add_source(parser)
    parser.add_argument("function", metavar="FUNCTION", **function)
    parser.add_argument("words", metavar="ARG", nargs="*", default=[], help="see below")
    launch = parser.add_argument_group("launching")
    launch.add_argument("--grid", metavar="X[,Y[,Z]]", help="a kernel's blocks")
    launch.add_argument("--block", metavar="X[,Y[,Z]]", help="the threads of each")
    launch.add_argument("--shared", metavar="BYTES", help="dynamic shared memory")
    repeated: dict[str, Any] = {"action": "append", "default": []}
    launch.add_argument(
        "-T", dest="fixed", metavar="NAME=VALUE", help="fix a template parameter", **repeated
    )
    op = parser.add_argument_group("as an op, which makes its own outputs")
    op.add_argument("--op", metavar="CONTRACT", help='such as "a[*n], b[*n] -> c[*n]"')
    op.add_argument("--threads", metavar="SIZES", help="the total on each axis, for a grid")
    op.add_argument("--bind", metavar="NAME=VALUE", help="fill a parameter", **repeated)
    op.add_argument("--zeros", metavar="NAMES", help="outputs to clear first")
    op.add_argument("--scratch", metavar="ARRAYS", help='work space, such as "tmp[n]"')
    launch.add_argument("--host", metavar="NAMES", help="arrays that a host function reads itself")


class Argument(NamedTuple):
    name: str
    by_name: bool
    value: Any
    parameter: dict[str, Any]


class Invocation(NamedTuple):
    module: Module
    function: Function
    target: Callable[..., Any]  #: The function, its launch or its op.
    arguments: list[Argument]

    def bound(self, given: list[Any]) -> Callable[[], Any]:
        pairs = list(zip(self.arguments, given, strict=True))
        positional = [value for argument, value in pairs if not argument.by_name]
        named = {argument.name: value for argument, value in pairs if argument.by_name}
        target = self.target
        return lambda: target(*positional, **named)


def _pairs(flag: str, words: list[str]) -> dict[str, Any]:
    found = [_NAMED.fullmatch(word) for word in words]
    if not all(found):
        raise UsageError(f"{flag} needs NAME=VALUE, got {words[found.index(None)]!r}")
    return {match[1]: values.literal(match[2]) for match in found if match}


def _sizes(flag: str, text: str) -> tuple[int, ...]:
    if not re.fullmatch(r"\d+([,x]\d+){0,2}" if flag != "--shared" else r"\d+", text):
        raise UsageError(f"{flag} needs whole numbers, as in {flag} 256, got {text!r}")
    return tuple(map(int, re.split("[,x]", text)))


def _function(module: Module, options: argparse.Namespace) -> Function:
    try:
        function = module[options.function]
    except UnknownNameError as error:
        raise UnknownNameError(str(error).replace("dir()", "`kernbind inspect`")) from None
    if not isinstance(function, Function):
        raise UsageError(f"'{options.function}' is not a function")
    return function.specialize(**_pairs("-T", options.fixed)) if options.fixed else function


def _launched(function: Function, options: argparse.Namespace) -> Callable[..., Any]:
    for name in _OP_OPTIONS:
        if getattr(options, name):
            raise UsageError(f"--{name} needs --op")
    overloads = function._describe()
    kinds = {overload["is_kernel"] for overload in overloads if not overload["refusal"]}
    sizes = options.grid, options.block
    if not any((*sizes, options.shared)) and kinds != {True}:
        return function
    if kinds == {False} and not any(overload["template_parameters"] for overload in overloads):
        raise UsageError(f"{function.__name__} is a host function, which makes its own launches")
    if not all(sizes):
        raise UsageError(f"{function.__name__} is a kernel: give --grid and --block, or --op")
    shared = _sizes("--shared", options.shared or "0")[0]
    return function[_sizes("--grid", options.grid), _sizes("--block", options.block), shared]


def _op(function: Function, options: argparse.Namespace) -> Op:
    names = "threads", "grid", "block", "shared", "zeros", "scratch", "host"
    given = {name: getattr(options, name) for name in names if getattr(options, name)}
    return function.op(options.op, bind=_pairs("--bind", options.bind), **given)


def _parameters(function: Function, target: object, count: int) -> list[dict[str, Any]]:
    """In the order of the arguments. Of several overloads, the first that takes so many."""
    lists = [[p for p in o["parameters"] if not p["is_stream"]] for o in function._describe()]
    if not isinstance(target, Op):
        return next(
            (p for p in lists if sum(not x["default"] for x in p) <= count <= len(p)), lists[0]
        )
    known = {parameter["name"]: parameter for parameter in lists[0]}
    arrays = [{"name": x.name, "dtype": x.dtype, "is_pointer": True} for x in target._inputs]
    return arrays + [known.get(x.name, {}) | {"name": x.name} for x in target._scalars]


def _read(module: Module, word: str, parameter: dict[str, Any], random: Any) -> Any:
    value = values.read(word, parameter, random)
    if isinstance(value, str) and not parameter.get("is_text"):
        try:
            named = module[value]
        except (UnknownNameError, ValueError):
            named = None
        if not isinstance(named, enum.Enum):
            raise UsageError(f"{word!r} is not a number, a list or a .npy file; see --help")
        return named
    return value


def _arguments_of(
    module: Module, words: list[str], parameters: list[dict[str, Any]]
) -> Iterator[Argument]:
    random = np.random.default_rng(0)
    by_name = {parameter["name"]: parameter for parameter in parameters}
    unnamed = iter(parameters)
    for index, word in enumerate(words):
        match = _NAMED.fullmatch(word)
        is_named = match is not None and (match[1] in by_name or not word.endswith(".npy"))
        if match and is_named:
            name, word, parameter = match[1], match[2], by_name.get(match[1], {})
        else:
            parameter = next(unnamed, {})
            name = parameter.get("name") or f"arg{index + 1}"
        yield Argument(name, is_named, _read(module, word, parameter, random), parameter)


def as_array(invocation: Invocation, argument: Argument) -> Any:
    """A list of numbers for a pointer, as an array of its dtype; anything else as it is."""
    value, parameter = argument.value, argument.parameter
    is_list = isinstance(value, list) and parameter.get("is_pointer")
    if (
        not is_list
        or (value and isinstance(value[0], dict))
        or "**" in (parameter.get("type") or "").replace(" ", "")
    ):
        return value
    title = invocation.function.__name__
    numbers = _arguments.numbers(title, argument.name, value)
    dtype = parameter.get("dtype")
    return (
        _arguments.converted(title, argument.name, numbers, scalar_dtype(dtype))
        if dtype
        else numbers
    )


def prepare(module: Module, options: argparse.Namespace) -> Invocation:
    function, words = _function(module, options), options.words + options.rest
    target = _op(function, options) if options.op is not None else _launched(function, options)
    parameters = _parameters(function, target, len(words))
    return Invocation(module, function, target, list(_arguments_of(module, words, parameters)))
