"""Parses a function's arguments from the words of the command line."""

import ast
import functools
import re
import tokenize
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernbind._base.c_types import scalar_dtype
from kernbind._base.errors import SourceFileError
from kernbind._loading.command_line import UsageError

HELP = """An argument, by position or as NAME=ARG, is one of:
  3, -0.5, true, null    a number, a bool or a null pointer
  1,2,3 or [[1,2],[3,4]] a list, converted to the parameter's type; [7] has one item
  x.npy                  an array, which must have the parameter's dtype
  zeros:4x256            a new array of the parameter's dtype; also ones:, range: and rand:
  rand:1000:float64      a new array of that dtype; for a template, the default is float32
  "{'low': 0, 'high': 1}"  a struct
  any other text         a string or an enumerator"""

_MADE = re.compile(r"(zeros|ones|range|rand):(.*)")
_WORDS: dict[str, Any] = {"true": True, "false": False, "inf": np.inf, "nan": np.nan}
_WORDS |= dict.fromkeys(["null", "nullptr", "NULL"], None)


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS[node.id]) if node.id in _WORDS else node


def literal(word: str) -> Any:
    """Parses a Python literal, allowing true, false, null, inf and nan. Else returns `word`."""
    try:
        return ast.literal_eval(_Words().visit(ast.parse(word.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return word


def names_array(word: str) -> bool:
    return word.lower().endswith(".npy")


@functools.cache  # Callers copy the cached array, since a function may write to it.
def _read_file(path: str) -> np.ndarray[Any, Any]:
    try:
        with open(path, "rb") as file:
            return np.asarray(np.lib.format.read_array(file), order="C")
    except OSError as error:
        raise SourceFileError(f"cannot read {path}: {error.strerror or error}") from None
    except (ValueError, TypeError, EOFError, SyntaxError, tokenize.TokenError) as error:
        raise SourceFileError(f"cannot read {path} as an array: {error}") from None


def _make(word: str, how: str, rest: str, usual: str, random: np.random.Generator) -> Any:
    lengths, _, name = rest.partition(":")
    try:
        made = np.zeros([int(n) for n in lengths.split("x")], scalar_dtype(name or usual))
        if how == "range":
            made[...] = np.arange(made.size).reshape(made.shape)
        elif how == "rand":
            made[...] = random.random(made.shape) * (100 if made.dtype.kind in "iu" else 1)
        else:
            made[...] = how == "ones"
    except (ValueError, TypeError, OverflowError):
        raise UsageError(f"{word!r} must be like {how}:256 or {how}:4x256:int32") from None
    if made.dtype.metadata and how != "zeros":
        raise UsageError(f"{word!r} needs NumPy to know its dtype: pip install ml_dtypes")
    return made


def _as_lists(value: Any) -> Any:
    """Converts tuples to lists at every depth, so that the function may write to them."""
    if isinstance(value, dict):
        return {name: _as_lists(item) for name, item in value.items()}
    return [_as_lists(item) for item in value] if isinstance(value, (tuple, list)) else value


def stated_dtype(word: str) -> str | None:
    """Returns the dtype of a .npy file, or the one in a word like zeros:4:int32; else None."""
    if names_array(word):
        return str(_read_file(word).dtype.name)
    made = _MADE.fullmatch(word)
    return made[2].partition(":")[2] or None if made else None


def is_new_array(word: str) -> bool:
    return _MADE.fullmatch(word) is not None


def read(word: str, parameter: Mapping[str, Any], random: np.random.Generator) -> Any:
    """Parses one argument. `parameter` comes from kb_function_describe, or is empty if unknown."""
    if names_array(word):
        return _read_file(word).copy()
    if made := _MADE.fullmatch(word):
        return _make(word, made[1], made[2], parameter.get("dtype") or "float32", random)
    value = literal(word)
    is_text = parameter.get("is_text") and parameter.get("is_pointer")
    return word if is_text and not word.startswith("[") else _as_lists(value)
