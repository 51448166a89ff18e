"""Encodes an op's call as a TensorRT layer's fields, which src/adapters/tensorrt/layer.h lists."""

import base64
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernbind import ops
from kernbind._base.errors import ArgumentTypeError, ArgumentValueError, issue_warnings
from kernbind._builtin.definitions import OPS
from kernbind._frameworks.scalars import encode_scalar
from kernbind._loading.load import Archs, encode_archs
from kernbind._op.arguments import leaves_of
from kernbind._op.inference import Traced, infer
from kernbind._op.op import Op

# The dtypes that TensorRT allows in a plugin, by TensorRT's names. uint8 is not among them.
DTYPES = {
    "FLOAT": "float32",
    "HALF": "float16",
    "BF16": "bfloat16",
    "FP8": "float8_e4m3fn",
    "INT8": "int8",
    "INT32": "int32",
    "INT64": "int64",
    "BOOL": "bool",
}
_MAX_RANK = 8


class Input(Traced):
    """A layer's input. `source` is the tensor in TensorRT, ONNX or PyTorch that it describes."""

    source: Any = None


class Layer(NamedTuple):
    name: str
    inputs: list[Any]  # The `source` of each Input.
    outputs: list[str]  # The outputs' names in the contract.
    fields: dict[str, str]
    op: Op


def described(source: Any, shape: Sequence[Any], dtype: str) -> Input:
    made = Input([n if isinstance(n, int) and n >= 0 else None for n in shape], dtype)
    made.source = source
    return made


def _add(a: Any, b: Any, pad: bool = False) -> tuple[str, list[Any]]:
    if not isinstance(a, Input) or (isinstance(b, Input) and not a.shape):
        a, b = b, a
    if not isinstance(b, Input):
        return "add_number", [a, b]
    return "add_item" if not b.shape else "add_padded" if pad else "add", [a, b]


def _matmul(a: Any, b: Any, method: str = "auto") -> tuple[str, list[Any]]:
    return ops._op_for_method(method), [a, b]


def _rgb_to_gray(image: Any) -> tuple[str, list[Any]]:
    return "rgb_to_gray", [image]


_BUILT_IN: dict[Any, Any] = {ops.add: _add, ops.matmul: _matmul, ops.rgb_to_gray: _rgb_to_gray}


def _scalar_text(op: Op, path: str, value: Any) -> str:
    if isinstance(value, (np.ndarray, np.generic)) and not value.ndim:
        value = value.item()
    if encoded := encode_scalar(value):
        return "{}={}:{:x}:{:x}".format(path, encoded[0], *struct.unpack("QQ", encoded[1]))
    what = "a tensor" if isinstance(value, Input) else type(value).__name__
    raise ArgumentTypeError(
        f"{op.__name__}(): an engine stores its scalars, so '{path}' needs a number, got {what}"
    )


def _validate_array(op: Op, name: str, dtype: str, shape: Sequence[Any] | None) -> None:
    if dtype not in DTYPES.values():
        raise ArgumentTypeError(
            f"{op.__name__}(): '{name}' is {dtype}, and TensorRT lets a layer have only "
            f"{', '.join(DTYPES.values())}"
        )
    if (rank := len(shape or ())) > _MAX_RANK:
        raise ArgumentValueError(
            f"{op.__name__}(): '{name}' has {rank} axes, and TensorRT allows {_MAX_RANK}"
        )


def _compiled(op: Op, archs: Archs | None) -> bytes:
    origin = op._native.about()["origin"]
    if origin == "library":
        raise ArgumentValueError(
            f"{op.__name__}(): an engine cannot hold a library that was built elsewhere; load its "
            "source, or a bundle"
        )
    if archs and origin == "bundle":
        raise ArgumentValueError(
            f"{op.__name__}(): its bundle is already compiled, so archs can have no effect"
        )
    if not archs and origin == "source" and op._native.device == "cpu":
        raise ArgumentValueError(
            f"{op.__name__}(): its module is on the CPU, and an engine needs code for a GPU; name "
            'the GPU, as in archs=["90"]'
        )
    try:
        return op._native.save_compiled(encode_archs(archs), ())
    finally:
        issue_warnings(stacklevel=4)


def make(op: Any, args: Sequence[Any], named: Mapping[str, Any], archs: Archs | None) -> Layer:
    """Returns the layer for a call whose arrays are `Input`s. Raises any error that running the op
    would, as far as the known lengths show."""
    if callable(op) and op in _BUILT_IN:
        name, args = _BUILT_IN[op](*args, **named)
        op, named = OPS[name], {}
    if not isinstance(op, Op):
        raise ArgumentTypeError(
            f"a layer needs an op, from a function's .op() or from kb.ops; got {op!r}"
        )
    values = op._in_order(args, named)
    inputs, leaves = values[: len(op._inputs)], leaves_of(op, values[len(op._inputs) :])
    for item, value in zip(op._inputs, inputs, strict=True):
        if not isinstance(value, Input):
            raise ArgumentTypeError(
                f"{op.__name__}(): argument '{item.name}' needs one of the network's tensors, got "
                f"{type(value).__name__}; add weights to the network as a constant first"
            )
        _validate_array(op, item.name, value.dtype, value.shape)
    scalars = [_scalar_text(op, path, value) for path, value in leaves.items()]
    # Inferring also builds the template instance, so that the saved module includes it.
    traced = [Traced(x.shape, x.dtype) for x in inputs]
    outputs = infer(op, traced, leaves, None).outputs[: len(op._outputs)]
    for item, output in zip(op._outputs, outputs, strict=True):
        _validate_array(op, item.name, output.dtype, output.shape)
    dtypes = [x.dtype for x in inputs] + [x.dtype for x in outputs]
    fields = {
        "module": base64.b64encode(_compiled(op, archs)).decode(),
        "op": base64.b64encode(op._saved).decode(),
        "call": "".join(f"{word} " for word in dtypes + scalars),
    }
    return Layer(op.__name__, [x.source for x in inputs], [x.name for x in op._outputs], fields, op)


def refuse_shared_state(op: Op, others: Iterable[Op]) -> None:
    """Raises if `op` can change its module's variables, and one of `others` shares that module."""
    if op._is_stateful() and any(other._native is op._native for other in others):
        raise ArgumentValueError(
            f"{op.__name__}(): its module can change its variables, which two layers cannot share; "
            "make them const, or load the source again for each layer"
        )
