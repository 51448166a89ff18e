"""Infers the dtypes and shapes of an op's outputs, for a framework that is tracing."""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from kernbind._base.constants import constants
from kernbind._base.errors import ArgumentTypeError
from kernbind._base.readers import OUTLINE, READERS, Reading
from kernbind._op.signature import Signature

HOST, GPU = constants("KB_MEMORY_", "HOST CUDA")

_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "cdiv": lambda a, b: (a + b - 1) // b if isinstance(b, int) and b > 0 else -(-a // b),
}


@dataclasses.dataclass
class Traced:
    """An array that is being traced, so has no data. A length is an int, a symbol or None."""

    shape: Sequence[Any] | None
    dtype: str
    memory: int = 0  # HOST, GPU, or 0 if the device is unknown.
    ordinal: int = 0

    def read(self) -> Reading:
        shape = (
            None
            if self.shape is None
            else tuple(n if isinstance(n, int) else -1 for n in self.shape)
        )
        return OUTLINE, shape, self.dtype, self.memory, self.ordinal


READERS[Traced] = Traced.read


class Output(NamedTuple):
    dtype: str
    shape: list[Any] | None
    device_of: int | None  # The index of the input whose device the output goes on.


class Inference(NamedTuple):
    outputs: list[Output]  # The outputs, then the scratch arrays.
    defaults: list[Any]  # One for each scalar: its default value, if the call left it out.


class Symbols(NamedTuple):
    """Describes how a framework computes with symbolic sizes."""

    min: Callable[[Any, Any], Any]
    max: Callable[[Any, Any], Any]
    scalars: Mapping[str, Any] = {}  # The symbols for scalars that were passed as `Traced`.
    can_specialize: bool = False  # Whether int() of a symbol gives its value.


def _evaluate(op: Signature, size: Any, inputs: Sequence[Traced], symbols: Symbols | None) -> Any:
    """Evaluates `size`, an int or an expression tree from the core, in the framework's symbols."""
    if isinstance(size, int) or symbols is None:
        return size if isinstance(size, int) else None
    kind, *operands = size
    if kind == "axis":
        return (inputs[operands[0]].shape or ())[operands[1]]
    name = op._names[operands[0]] if kind == "argument" else ""
    if name in symbols.scalars:
        return symbols.scalars[name]
    if name or kind == "unknown":
        what = repr(name) if name else "the device or a stride"
        raise ArgumentTypeError(
            f"{op.__name__}(): an output's shape depends on {what}, which is not known while "
            "tracing; pass it as a Python integer, or make it static"
        )
    apply = _OPERATORS.get(kind) or getattr(symbols, kind)
    return apply(*(_evaluate(op, operand, inputs, symbols) for operand in operands))


def _has_unknown(size: Any) -> bool:
    return isinstance(size, list) and (size[0] == "unknown" or any(map(_has_unknown, size[1:])))


def _specialize(
    op: Signature, size: Any, inputs: Sequence[Traced], scalars: dict[str, Any], symbols: Symbols
) -> None:
    """Replaces each symbol that `size` uses with its value, in `inputs` and `scalars`."""
    kind, *operands = ("",) if isinstance(size, int) else size
    if kind == "axis":
        shape = list(inputs[operands[0]].shape or ())
        shape[operands[1]] = int(shape[operands[1]])
        inputs[operands[0]].shape = shape
    elif kind == "argument":
        scalars[op._names[operands[0]]] = int(symbols.scalars[op._names[operands[0]]])
    else:
        for operand in operands:
            _specialize(op, operand, inputs, scalars, symbols)


def infer(
    op: Signature,
    inputs: Sequence[Any],
    scalars: Mapping[str, Any],
    symbols: Symbols | None,
    outs: Sequence[Any] = (),
) -> Inference:
    """Returns the outputs' dtypes and shapes, or raises the error that running the op would. Values
    other than `Traced` go to the core unchanged. Without `symbols`, an unknown length is None."""
    scalars = dict(scalars)
    while "needs" in (answer := op._infer(tuple(outs), *inputs, **scalars)):
        if symbols is None or not symbols.can_specialize or _has_unknown(answer["needs"]):
            raise ArgumentTypeError(
                f"{op.__name__}(): a length sets a template parameter, so it must be known while "
                "tracing; give the inputs static shapes"
            )
        _specialize(op, answer["needs"], inputs, scalars, symbols)
    outputs = [
        Output(dtype, shape and [_evaluate(op, n, inputs, symbols) for n in shape], device_of)
        for dtype, shape, device_of in answer["outputs"]
    ]
    return Inference(outputs, answer["scalars"])


def with_defaults(scalars: Sequence[Any], inference: Inference) -> list[Any]:
    pairs = zip(scalars, inference.defaults, strict=True)
    return [default if value is None else value for value, default in pairs]
