"""Turns the command line of `run` or `bench` into one call of a source's function."""

import argparse
import contextlib
import enum
import re
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernbind._base.c_types import scalar_dtype
from kernbind._base.errors import UnknownNameError
from kernbind._cli import values
from kernbind._core import Function
from kernbind._loading import command_line
from kernbind._loading.command_line import UsageError
from kernbind._loading.module import Module
from kernbind._op.op import Op
from kernbind._runtime.convert import converted, numbers, open_dtype

_NAMED = re.compile(r"(?s)((?!\d)\w[\w.]*)=(.*)")
_OP_OPTIONS = "threads", "bind", "zeros", "scratch", "success"


def add_arguments(parser: argparse.ArgumentParser, function: dict[str, Any]) -> None:
    command_line.add_source(parser)
    parser.add_argument("function", metavar="FUNCTION", **function)
    parser.add_argument("words", metavar="ARG", nargs="*", default=[], help="see below")
    launch = parser.add_argument_group("launching")
    launch.add_argument("--grid", metavar="X[,Y[,Z]]", help="the number of blocks")
    launch.add_argument("--block", metavar="X[,Y[,Z]]", help="the threads in each block")
    launch.add_argument("--shared", metavar="BYTES", help="dynamic shared memory")
    meaning = "fix a template parameter"
    command_line.add_list(launch, "-T", dest="fixed", metavar="NAME=VALUE", help=meaning)
    op = parser.add_argument_group("as an op, which makes its own outputs")
    op.add_argument("--op", metavar="CONTRACT", help='such as "a[*n], b[*n] -> c[*n]"')
    op.add_argument("--threads", metavar="SIZES", help="total threads on each axis; sets the grid")
    command_line.add_list(op, "--bind", metavar="NAME=VALUE", help="give a parameter a value")
    op.add_argument("--zeros", metavar="NAMES", help="outputs to clear first")
    op.add_argument("--scratch", metavar="ARRAYS", help='work space, such as "tmp[n]"')
    op.add_argument("--success", metavar="VALUE", help="the result that means success, or any")
    launch.add_argument("--host", metavar="NAMES", help="arrays that host code reads directly")


class Argument(NamedTuple):
    name: str
    by_name: bool
    value: Any
    parameter: dict[str, Any]


class Invocation(NamedTuple):
    module: Module
    function: Function
    target: Callable[..., Any]  #: What to call: the function, `function[grid, block]` or an op.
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
    if not re.fullmatch(r"\d+(,\d+){0,2}" if flag != "--shared" else r"\d+", text):
        raise UsageError(f"{flag} needs whole numbers, as in {flag} 256, got {text!r}")
    return tuple(map(int, text.split(",")))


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


def _status(word: str) -> int | str:
    named: dict[str, int | str] = {"any": "any", "true": 1, "false": 0}
    try:
        return named[word.lower()] if word.lower() in named else int(word, 0)
    except ValueError:
        raise UsageError(f"--success needs an integer, true, false or any, got {word!r}") from None


def _op(function: Function, options: argparse.Namespace) -> Op:
    names = "threads", "grid", "block", "shared", "zeros", "scratch", "host"
    given = {name: getattr(options, name) for name in names if getattr(options, name)}
    if options.success is not None:
        given["success"] = _status(options.success)
    return function.op(options.op, bind=_pairs("--bind", options.bind), **given)


def _parameter_lists(function: Function, target: object) -> list[list[dict[str, Any]]]:
    """Returns each overload's parameters, in the order in which `target` takes arguments."""
    lists = [[p for p in o["parameters"] if not p["is_stream"]] for o in function._describe()]
    if not isinstance(target, Op):
        return lists
    choices = []
    for parameters in lists:
        known = {parameter["name"]: parameter for parameter in parameters}
        arrays = [
            known.get(x.name, {})
            | {"name": x.name, "is_pointer": True}
            | ({"dtype": x.dtype} if x.dtype else {})
            for x in target._inputs
        ]
        choices.append(arrays + [known.get(x.name, {}) | {"name": x.name} for x in target._scalars])
    return choices


def _matched(words: list[str], parameters: list[dict[str, Any]]) -> list[Argument]:
    """Pairs each word with its parameter. The values are not yet parsed."""
    by_name = {parameter["name"]: parameter for parameter in parameters}
    unnamed = iter(parameters)
    found: list[Argument] = []
    for index, word in enumerate(words):
        match = _NAMED.fullmatch(word)
        if match and (match[1] in by_name or not values.names_array(word)):
            if any(x.by_name and x.name == match[1] for x in found):
                raise UsageError(f"'{match[1]}' is given twice")
            found.append(Argument(match[1], True, match[2], by_name.get(match[1], {})))
        else:
            parameter = next(unnamed, {})
            found.append(
                Argument(parameter.get("name") or f"arg{index + 1}", False, word, parameter)
            )
    return found


def _with_dtypes(arguments: list[Argument]) -> list[Argument]:
    """For a template, copies a dtype stated for one array to the others of the same C type."""

    def kind(argument: Argument) -> str:
        return (argument.parameter.get("type") or "").removeprefix("const ")

    found = {kind(x): "float32" for x in arguments if values.is_new_array(x.value)}
    found |= {kind(x): name for x in arguments if (name := values.stated_dtype(x.value))}
    return [
        x._replace(
            parameter=x.parameter | {"dtype": x.parameter.get("dtype") or found.get(kind(x))}
        )
        for x in arguments
    ]


def _read(module: Module, title: str, argument: Argument, random: Any) -> Argument:
    word, parameter = argument.value, argument.parameter
    value, dtype = values.read(word, parameter, random), parameter["dtype"]
    if isinstance(value, str) and not parameter.get("is_text"):
        with contextlib.suppress(UnknownNameError, ValueError):
            value = module[value]
        if not isinstance(value, enum.Enum):
            raise UsageError(f"{word!r} is not a number, a list or a .npy file; see --help")
    is_table = (parameter.get("type") or "").count("*") > 1 or "{" in word
    if isinstance(value, list) and parameter.get("is_pointer") and not is_table:
        # Pass an array, not a list, so that its dtype selects the overload and is used to print.
        value = numbers(title, argument.name, value)
        dtype = scalar_dtype(dtype) if dtype else open_dtype([value])
        value = converted(title, argument.name, value, dtype)
    return argument._replace(value=value)


def _mismatch(arguments: list[Argument], parameters: list[dict[str, Any]]) -> tuple[bool, int, int]:
    """Returns a sort key that is lowest for the overload that best fits the arguments. As in a call
    from Python, a list of integers fits int32 best, and a list with a float fits float64."""
    required = sum(not parameter.get("default") for parameter in parameters)
    stated = ((values.stated_dtype(x.value), x.parameter["dtype"]) for x in arguments)
    clashes = sum(own not in (None, wanted) for own, wanted in stated)
    lists = [x for x in arguments if isinstance(values.literal(x.value), (list, tuple))]
    changes = sum(x.parameter["dtype"] != ("float64" if "." in x.value else "int32") for x in lists)
    return not required <= len(arguments) <= len(parameters), clashes, changes


def prepare(module: Module, options: argparse.Namespace) -> Invocation:
    function, words = _function(module, options), options.words + options.rest
    target = _op(function, options) if options.op is not None else _launched(function, options)
    readings = [(_with_dtypes(_matched(words, p)), p) for p in _parameter_lists(function, target)]
    refusals = []
    for arguments, _ in sorted(readings, key=lambda reading: _mismatch(*reading)):
        random = np.random.default_rng(0)
        try:
            read = [_read(module, function.__name__, x, random) for x in arguments]
            return Invocation(module, function, target, read)
        except (TypeError, OverflowError) as error:  # Another overload may take these lists.
            refusals.append(error)
    raise refusals[0]
