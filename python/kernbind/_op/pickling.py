"""Pickles an op together with its vjp."""

import io
import pickle
import types
from typing import Any

from kernbind._base.errors import ArgumentValueError
from kernbind._core import NativeModule

_OP_VERSION = 1


def unpickle_op(version: int, data: bytes, natives: list[NativeModule]) -> Any:
    if version != _OP_VERSION:
        raise ArgumentValueError(
            f"this op was pickled in format {version}, and this kernbind reads {_OP_VERSION}"
        )

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> NativeModule:
            return natives[index]

    return Unpickler(io.BytesIO(data)).load()


def set_backward(op: Any, backward: Any) -> None:
    op.vjp(backward)


def _by_value(backward: Any) -> Any:
    """Copies a function, so that cloudpickle stores its code and not a name to import."""
    if not isinstance(backward, types.FunctionType):
        return backward
    copy = types.FunctionType(
        backward.__code__, backward.__globals__, None, backward.__defaults__, backward.__closure__
    )
    copy.__kwdefaults__ = backward.__kwdefaults__
    return copy


def reduce_op(root: Any, unpickle_bare: object) -> tuple[Any, ...]:
    """Implements `Op.__reduce__`. Plain pickle cannot store a vjp that is named `_`, as many are,
    and a vjp may call its own op. So cloudpickle writes the op and all that it refers to as a
    nested pickle. Modules stay in the outer pickle, where other objects can share them."""
    import cloudpickle

    natives: list[NativeModule] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> int | None:
            if not isinstance(value, NativeModule):
                return None
            if value not in natives:
                natives.append(value)
            return natives.index(value)

        def reducer_override(self, value: Any) -> Any:
            if not isinstance(value, type(root)):
                return super().reducer_override(value)
            arguments = value._native, value._saved, value.__name__
            return unpickle_bare, arguments, _by_value(value._backward), None, None, set_backward

    data = io.BytesIO()
    Pickler(data, protocol=4).dump(root)
    return unpickle_op, (_OP_VERSION, data.getvalue(), natives)
