"""What REGISTER_OP says about an op, and how Python's values become its inputs and attributes."""

from __future__ import annotations

import builtins
import collections
import inspect
import keyword
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernbind._base.errors import ArgumentTypeError
from kernbind._runtime.convert import LISTS, converted, dtype_name, numbers, open_dtype


class Arg(NamedTuple):
    """An input or an output."""

    name: str
    dtype: str | None
    type_attr: str | None
    count_attr: str | None


class Attr(NamedTuple):
    name: str
    kind: str  # As in kb_guest_attr.
    is_list: bool
    is_inferred: bool
    dtypes: list[str]  # The allowed types; empty for all.
    default: list[Any]  # Empty, or holds the default.


def _dtype(value: Any) -> str:
    name = value if isinstance(value, str) else getattr(value, "name", None)
    is_torch = str(value).startswith("torch.")
    return name or (str(value).removeprefix("torch.") if is_torch else np.dtype(value).name)


def _shape(value: Any) -> list[int] | None:
    if value is None or getattr(value, "rank", 0) is None:
        return None
    lengths = value.as_list() if hasattr(value, "as_list") else value
    return [-1 if n is None else operator.index(n) for n in lengths]


def _only(*types: type, then: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def convert(value: Any) -> Any:
        if not isinstance(value, types):
            raise TypeError
        return then(value)

    return convert


_KINDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "i": ("an integer", operator.index),
    "f": ("a number", _only(int, float, np.integer, np.floating, then=float)),
    "b": ("a bool", _only(bool, np.bool_, then=bool)),
    "s": ("a string", _only(str, bytes, then=lambda x: x.decode() if isinstance(x, bytes) else x)),
    "t": ("a dtype", _dtype),
    "h": ("a shape", _shape),
}


def _python_name(name: str) -> str:
    return f"{name}_" if keyword.iskeyword(name) or name == "name" else name


def _natural_dtype(attr: Attr, lists: Sequence[np.ndarray[Any, Any]]) -> str:
    """Chooses a type attribute's value when its inputs are all Python lists or numbers."""
    natural = open_dtype(lists).name.replace("float64", "float32")
    default = [] if attr.is_list else attr.default
    choices = [natural] * (natural in attr.dtypes) + default + attr.dtypes
    kinds = {"f": "fc", "c": "c", "b": "b"}.get(np.dtype(natural).kind, "iufc")
    return next((x for x in choices if x.replace("bfloat", "f")[0] in kinds), natural)


class OpDef:
    def __init__(self, name: str, description: tuple[Any, ...]) -> None:
        """`description` comes from `describe` in src/opdef/opdef.c."""
        self.name = name
        self.type, self.doc, self.problem, self.is_stateful, inputs, outputs, attrs = description
        self.inputs = [Arg(*x) for x in inputs]
        self.outputs = [Arg(*x) for x in outputs]
        self.attrs = {x[0]: Attr(*x) for x in attrs}
        self.given = [x for x in self.attrs.values() if not x.is_inferred]
        empty, kind = inspect.Parameter.empty, inspect.Parameter.POSITIONAL_OR_KEYWORD
        defaults = {x.name: empty for x in self.inputs}
        defaults |= {x.name: (*x.default, empty)[0] for x in self.given}
        self.signature = inspect.Signature(
            [inspect.Parameter(_python_name(x), kind, default=defaults[x]) for x in defaults]
            + [inspect.Parameter("name", kind, default=None)]
        )
        # TensorFlow also puts an underscore after the names of some of Python's built-ins.
        self._aliases = {f"{x}_": x for x in defaults if hasattr(builtins, x)}
        self._result: Any = collections.namedtuple(  # type: ignore[misc]
            self.type.rpartition(">")[2], [_python_name(x.name) for x in self.outputs], rename=True
        )

    def is_list(self, arg: Arg) -> bool:
        return bool(arg.count_attr or (arg.type_attr and self.attrs[arg.type_attr].is_list))

    def bind(
        self, args: Sequence[Any], named: Mapping[str, Any]
    ) -> tuple[list[list[Any]], list[Any], str | None]:
        """Returns a list of tensors for each input, the attributes in `given`, and the name."""
        try:
            bound = self.signature.bind(*args, **{self._aliases.get(x, x): named[x] for x in named})
        except TypeError as error:
            raise ArgumentTypeError(f"{self.name}{self.signature}: {error}") from None
        bound.apply_defaults()
        *values, name = bound.args
        groups = []
        for arg, value in zip(self.inputs, values, strict=False):
            if self.is_list(arg) and not isinstance(value, (list, tuple)):
                raise ArgumentTypeError(
                    f"{self.name}(): input '{arg.name}' needs a list of tensors, got "
                    f"{type(value).__name__}"
                )
            groups.append(list(value) if self.is_list(arg) else [value])
        pairs = zip(self.given, values[len(self.inputs) :], strict=True)
        return groups, [self._attribute(attr, value) for attr, value in pairs], name

    def _attribute(self, attr: Attr, value: Any) -> Any:
        if value is None and attr.default:
            return attr.default[0]
        wanted, convert = _KINDS[attr.kind]
        try:
            if attr.is_list and isinstance(value, (str, bytes)):
                raise TypeError
            return [convert(x) for x in value] if attr.is_list else convert(value)
        except (TypeError, ValueError):
            raise ArgumentTypeError(
                f"{self.name}(): attribute '{attr.name}' needs "
                f"{'a list, each item ' * attr.is_list}{wanted}, got {value!r}"
            ) from None

    def convert(self, groups: list[list[Any]], casts_numpy: bool = False) -> None:
        """Replaces lists and numbers with NumPy arrays of the dtypes that the op declares. With
        `casts_numpy`, NumPy's arrays get those dtypes too, as they do in TensorFlow."""
        loose = (*LISTS, np.ndarray, np.generic) if casts_numpy else LISTS
        sharing: dict[object, list[tuple[Arg, list[Any], int]]] = {}  # The tensors of one dtype.
        for arg, group in zip(self.inputs, groups, strict=True):
            is_mixed = self.is_list(arg) and not arg.count_attr
            for i in range(len(group)):
                key = arg.type_attr or arg.name, is_mixed and i
                sharing.setdefault(key, []).append((arg, group, i))
        for places in sharing.values():
            arg, values = places[0][0], [group[i] for _, group, i in places]
            if not any(isinstance(x, loose) for x in values):
                continue
            arrays: dict[int, Any] = {
                n: numbers(self.name, places[n][0].name, x) if isinstance(x, LISTS) else x
                for n, x in enumerate(values)
                if isinstance(x, loose)
            }
            typed = sorted(
                (x for x in values if hasattr(x, "dtype")), key=lambda x: isinstance(x, loose)
            )
            dtype = arg.dtype or (
                dtype_name(typed[0])
                if typed
                else _natural_dtype(self.attrs[str(arg.type_attr)], list(arrays.values()))
            )
            for n, array in arrays.items():
                own, group, i = places[n]
                is_right = array.dtype.name == dtype
                group[i] = (
                    array if is_right else converted(self.name, own.name, array, np.dtype(dtype))
                )

    def arguments(self, groups: Sequence[list[Any]]) -> list[Any]:
        """Returns the inputs as the op's function takes them."""
        return [
            x if self.is_list(arg) else x[0] for arg, x in zip(self.inputs, groups, strict=True)
        ]

    def result(self, outputs: Sequence[Any]) -> Any:
        """Returns the outputs as TensorFlow's functions do: one alone, and several by name."""
        return self._result(*outputs) if len(outputs) > 1 else outputs[0] if outputs else None
