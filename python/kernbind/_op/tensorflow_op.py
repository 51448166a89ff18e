"""The function that a module has for each of its source's REGISTER_OPs."""

from __future__ import annotations

import itertools
import re
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from kernbind._base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    DeviceError,
    UnsupportedError,
)
from kernbind._base.tracing import is_dynamo_tracing, tracing_framework
from kernbind._core import NativeModule
from kernbind._loading import module
from kernbind._op.adapters import adapter_for, dynamo_adapter
from kernbind._op.op import Op
from kernbind._op.op_def import OpDef
from kernbind._runtime.convert import LISTS, dtype_name, owner_of

LIVE: weakref.WeakValueDictionary[str, TensorFlowOp] = weakref.WeakValueDictionary()

_MOST_REMEMBERED = 256
_serials = itertools.count()


class Outline(NamedTuple):
    """What is known of an input before the op runs. An unknown length is -1."""

    dtype: str
    shape: Sequence[int] | None = None
    value: Any = None


class Inferred(NamedTuple):
    has_gpu_kernel: bool
    counts: list[int]  # For each output, the length of its list; or -1 if it is one tensor.
    outputs: list[tuple[str, list[int] | None]]  # Each tensor's dtype and shape.

    def grouped(self, tensors: Sequence[Any]) -> list[Any]:
        rest = iter(tensors)
        return [next(rest) if n < 0 else list(itertools.islice(rest, n)) for n in self.counts]


def _call(function: Callable[..., Any], *args: Any) -> Any:
    """Calls one of an op's functions, which report every failure as a DeviceError."""
    try:
        return function(*args)
    except DeviceError as error:
        text = re.sub(r"__kb_(infer|on_cpu)_", "", str(error))
        kind = (
            ArgumentTypeError
            if "INVALID_ARGUMENT: input '" in text
            else ArgumentValueError
            if re.search("INVALID_ARGUMENT: (the length of )?attribute '", text)
            else None
        )
        if kind is None and text == str(error):
            raise
        raise (kind or type(error))(text) from None


def _is_for_tensorflow(values: Sequence[Any]) -> bool:
    """Lists and numbers go to TensorFlow if it is in use. NumPy's arrays do only in its graphs."""
    tf = sys.modules.get("tensorflow")
    if not hasattr(tf, "executing_eagerly"):
        return False
    assert tf
    owners = {owner_of(x) for x in values} - {None}
    if owners:
        return "tensorflow" in owners
    is_keras = any(type(x).__module__.startswith(("keras.", "tf_keras.")) for x in values)
    return is_keras or not tf.executing_eagerly() or all(isinstance(x, LISTS) for x in values)


class TensorFlowOp:
    """Takes the op's inputs, then its attributes. `is_bound` sends every call to TensorFlow."""

    def __init__(self, native: NativeModule, name: str, is_bound: bool = False) -> None:
        self._native, self._is_bound = native, is_bound
        self._def = OpDef(name, native.find(f"__kb_describe_{name}")())
        self.spelling = f"@@{name}@"  # Finds the op even if a kernel or a launcher has its name.
        self._function = native.find(self.spelling)
        self._inference = native.find(f"__kb_infer_{name}")
        self._ops: dict[str, Op] = {}
        self._publication: Any = None  # See _frameworks/tensorflow/registered.py.
        self._serial = str(next(_serials))
        LIVE[self._serial] = self
        self.type = self._def.type
        self.__name__ = self.__qualname__ = name
        self.__signature__ = self._def.signature
        self.__doc__ = f"{name}{self._def.signature}\n\n{self._def.doc}"

    def __call__(self, *args: Any, **named: Any) -> Any:
        if is_dynamo_tracing():
            return dynamo_adapter().run_tensorflow_op(self._serial, args, named)
        definition = self._def
        self._check_supported()
        groups, attrs, name = definition.bind(args, named)
        values = [x for group in groups for x in group]
        if self._is_bound or _is_for_tensorflow(values):
            return adapter_for("tensorflow").call_registered(self, groups, attrs, name)
        definition.convert(groups)
        inputs = definition.arguments(
            [[np.asarray(x) if isinstance(x, np.generic) else x for x in group] for group in groups]
        )
        tracer = getattr(sys.modules.get("jax.core"), "Tracer", ())
        if tracing_framework() or any(isinstance(x, tracer) for x in values):
            outputs = self._op_for(groups, attrs)(*inputs)
        else:
            outputs = _call(self._function, *inputs, *attrs)
        count = len(definition.outputs)
        return definition.result(outputs if count > 1 else [outputs] * count)

    def op(self, contract: str, **options: Any) -> Op:
        """Makes an op with this contract, as for any function that takes tensors."""
        self._check_supported()
        return self._function.op(contract, **options)

    def _check_supported(self) -> None:
        if self._def.problem:
            raise UnsupportedError(f"{self.__name__}() cannot be called: {self._def.problem}")

    def _infer(self, groups: list[list[Outline]], attrs: list[Any], with_shapes: bool) -> Inferred:
        inputs = self._def.arguments([[tuple(x) for x in group] for group in groups])
        return Inferred(*_call(self._inference, *inputs, *attrs, "shapes" * with_shapes))

    def _op_for(self, groups: list[list[Any]], attrs: list[Any]) -> Op:
        """Returns an op for these very shapes, whose contract comes from the shape function."""
        definition = self._def
        outlines = [
            [
                Outline(
                    dtype_name(x),
                    [int(n) for n in x.shape],
                    x if isinstance(x, np.ndarray) else None,
                )
                for x in group
            ]
            for group in groups
        ]
        try:
            inferred = self._infer(outlines, attrs, True)
        except DeviceError as error:
            raise ArgumentValueError(str(error)) from None
        has_lists = any(map(definition.is_list, definition.inputs + definition.outputs))
        is_known = all(shape is not None and -1 not in shape for _, shape in inferred.outputs)
        if definition.is_stateful or has_lists or not is_known or not inferred.outputs:
            reason = (
                "it is stateful"
                if definition.is_stateful or not inferred.outputs
                else "it has a list of tensors"
                if has_lists
                else "no shape function gives its outputs' shapes; write a contract, and trace "
                f"{self.__name__}.op(contract)"
            )
            raise UnsupportedError(f"{self.__name__}() can be traced only by TensorFlow: {reason}")
        pairs = zip(definition.inputs, outlines, strict=True)
        inputs = [f"{arg.name}: {x.dtype}{x.shape}" for arg, (x,) in pairs]
        outputs = [f"result_{i}: {x}{shape}" for i, (x, shape) in enumerate(inferred.outputs)]
        contract = f"{', '.join(inputs)} -> {', '.join(outputs)}"
        bind = {attr.name: value for attr, value in zip(definition.given, attrs, strict=True)}
        key = f"{contract} {bind}"
        if key not in self._ops:
            if len(self._ops) >= _MOST_REMEMBERED:
                self._ops.clear()
            self._ops[key] = self._function.op(contract, bind=bind)
        return self._ops[key]

    def __reduce__(self) -> tuple[Any, ...]:
        return module.unpickle_member, (self._native, self.spelling)

    def __repr__(self) -> str:
        return f"<kernbind TensorFlow op {self.__name__}{self._def.signature}>"
