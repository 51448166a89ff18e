"""The `Op` class. The extension runs simple calls without Python. Other calls reach `Op.__call__`,
which passes them to the adapter for their framework."""

from __future__ import annotations

import collections
import dis
import functools
import itertools
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from kernbind._base import tracing, versions
from kernbind._base.errors import (
    ArgumentTypeError,
    ArgumentValueError,
    UnsupportedError,
    issue_warnings,
)
from kernbind._core import Function, NativeModule
from kernbind._op import arguments
from kernbind._op.adapters import adapter_for, dynamo_adapter
from kernbind._op.arguments import option_text
from kernbind._op.pickling import reduce_op
from kernbind._op.signature import INPUT, OPTIONAL, OUTPUT, SCALAR, Item, Signature
from kernbind._op.tuning import Tuning, tune
from kernbind._runtime import convert
from kernbind._runtime.streams import is_capturing

Sizes = int | str | Sequence[int | str]
Backward = TypeVar("Backward", bound=Callable[..., Any])


LIVE: weakref.WeakValueDictionary[str, Op] = weakref.WeakValueDictionary()  # By serial number.
_serial_numbers = itertools.count()
# torch.Tensor and Parameter, once PyTorch is in use. `_dispatch` has a shortcut for these types.
TENSOR_TYPES: set[type] = set()
_NUMBER_TYPES = {int, float, bool, type(None)}


def _uses_second_parameter(function: Any) -> bool:
    code, name = function.__code__, function.__code__.co_varnames[1]
    operands = (
        step.argval for step in dis.get_instructions(code) if step.opcode not in dis.hasconst
    )
    return (
        name in code.co_cellvars
        or "locals" in code.co_names
        or any(
            name in operand if isinstance(operand, tuple) else operand == name
            for operand in operands
        )
    )


@functools.cache
def _can_read_bytecode() -> bool:
    """Whether `_uses_second_parameter` works on this Python, whose bytecode may be new."""
    samples = lambda a, b: b, lambda a, b: (a, b), lambda a, b: lambda: b, lambda a, b: locals()
    return all(map(_uses_second_parameter, samples))


def _reads_output(backward: object) -> bool:
    """Whether a vjp may use `output`. If not, outputs are not saved, so users may modify them."""
    if not isinstance(backward, types.FunctionType) or backward.__code__.co_argcount < 2:
        return True
    return not _can_read_bytecode() or _uses_second_parameter(backward)


class Op(Signature):
    """A function with a contract. Call it with the contract's inputs, then any scalars that are not
    bound. It returns new arrays in the inputs' framework, or writes into the arrays in `out=`."""

    autograph_info__ = None  # Stops TensorFlow's AutoGraph from rewriting this class's code.
    tuning: Tuning | None = None

    def _finish(self, title: str) -> None:
        """Sets the Python attributes, after `_define` or `_restore` has made the core's op."""
        self._name, self._saved, self._can_capture, described = self._describe()
        items = [Item(*item) for item in described]
        self._inputs, self._scalars, self._outputs = (
            tuple(item for item in items if item.role == role) for role in (INPUT, SCALAR, OUTPUT)
        )
        self._names = tuple(item.name for item in self._inputs + self._scalars)
        required = [i for i, x in enumerate(items[: len(self._names)]) if not x.flags & OPTIONAL]
        self._required_count = max(required, default=-1) + 1
        if len(self._outputs) > 1:
            # `_make_result` is an alias for an older torch.compile, which cannot read a C member.
            self._result_type = self._make_result = arguments.result_type(
                tuple(x.identifier for x in self._outputs)
            )
        self.__name__ = title
        outputs = ", ".join(item.name for item in self._outputs)
        self.__doc__ = f"{title}({', '.join(self._names)}) -> {outputs}"
        self._publications: dict[bool, Any] = {}  # See _frameworks/publication.py.
        self._set_backward(None)
        if versions.usable("torch"):
            adapter_for("torch")  # Lets torch.export.load find this op by name.

    def _set_backward(self, backward: Callable[..., Any] | None) -> None:
        self._backward, self._reads_output = backward, _reads_output(backward)
        # Caches the op's jitted JAX functions. A new vjp makes the old entries invalid.
        self._traced: collections.OrderedDict[object, Any] = collections.OrderedDict()
        self._serial = str(next(_serial_numbers))  # torch.compile would make an int symbolic.
        LIVE[self._serial] = self

    def _for_graphs(self) -> Op:
        """Returns a copy of the op without `_traced`, for a graph to hold. JAX caches a graph while
        its jitted function lives, so a graph that held those functions would never be freed."""
        copy = Op()
        copy._share(self)
        copy._result_type = self._result_type
        copy.__dict__.update(self.__dict__, _traced=None)
        return copy

    def vjp(self, backward: Backward) -> Backward:
        """Sets the op's backward function, for every framework. Use it as a decorator.

        `backward(grad, output, *arguments)` returns a gradient, or None, for each input array.
        """
        if not callable(backward):
            raise ArgumentTypeError(f"{self.__name__}.vjp() needs a function, got {backward!r}")
        self._set_backward(backward)
        return backward

    def tune(self, /, *example_args: Any, **candidates: Any) -> Op:
        """Times candidates on the example arguments, then keeps using the fastest on that device.

        Pass lists such as `block=[128, 256]` or, for a template parameter, `TILE=[16, 32]`. Every
        combination is tried, and is rejected if it changes the outputs. The winner is cached, so
        the same tuning is not timed again. Returns the op, with the results in `op.tuning`.
        """
        self.tuning = tune(self, example_args, candidates)
        # Drop the published name, which an untuned op may share. The next call gets a new one.
        self._publications = {}
        self._traced.clear()
        return self

    @property
    def torch_op(self) -> Any:
        """The op's operator in PyTorch's dispatcher, for uses such as `torch.library.opcheck`."""
        return adapter_for("torch").overload_of(self)

    def __call__(self, /, *args: Any, out: Any = None, **named: Any) -> Any:
        if tracing.is_dynamo_tracing():
            return dynamo_adapter().trace(self, args, out, named)
        return self._dispatch(args, out, named)

    def _dispatch(self, args: Sequence[Any], out: Any, named: Mapping[str, Any]) -> Any:
        values = self._in_order(args, named)
        inputs, scalars = values[: len(self._inputs)], values[len(self._inputs) :]
        has_only_tensors = out is None and inputs and TENSOR_TYPES.issuperset(map(type, inputs))
        if has_only_tensors and _NUMBER_TYPES.issuperset(map(type, scalars)):
            return self._wrap(adapter_for("torch").call_with_numbers(self, inputs, scalars))
        inputs = [arguments.unwrapped(value) for value in inputs]
        outs = () if out is None else tuple(out) if isinstance(out, (tuple, list)) else (out,)
        outs = tuple(array for array in outs if array is not None)
        if out is not None and len(outs) != len(self._outputs):
            raise ArgumentTypeError(
                f"{self.__name__}(): out= needs an array for each of "
                f"({', '.join(item.name for item in self._outputs)}), got {len(outs)}"
            )
        framework = arguments.framework_of(self, inputs, scalars, outs)
        if framework in ("jax", "tensorflow") and is_capturing():
            raise ArgumentValueError(
                f"{self.__name__}(): a kb.Graph cannot capture what {convert.TITLES[framework]} "
                "runs; pass kb.Arrays"
            )
        results = adapter_for(framework).call(
            self, arguments.lists_as_arrays(self, inputs), scalars, outs
        )
        return self._wrap(results)

    def _wrap(self, arrays: Sequence[Any]) -> Any:
        return self._make_result(*arrays) if len(arrays) > 1 else arrays[0]

    def _unwrap(self, result: Any) -> tuple[Any, ...]:
        return tuple(result) if self._result_type else (result,)

    def _no_backward(self) -> UnsupportedError:
        return UnsupportedError(
            f"{self.__name__}() cannot be differentiated, since it has no backward; give it one "
            "with @op.vjp"
        )

    def _no_scalar_gradient(self, name: str) -> UnsupportedError:
        return UnsupportedError(
            f"{self.__name__}() cannot be differentiated by its scalar '{name}', since a vjp gives "
            "gradients only for arrays; stop the gradient there"
        )

    def _gradients(
        self,
        grads: Sequence[Any],
        outputs: Sequence[Any],
        inputs: Sequence[Any],
        scalars: Sequence[Any],
    ) -> tuple[Any, ...]:
        """Calls the vjp, and validates what it returns. `scalars` has the defaults filled in."""
        if self._backward is None:
            raise self._no_backward()
        if not _NUMBER_TYPES.issuperset(map(type, scalars)):
            scalars = arguments.map_scalars(self, scalars, lambda path, number: number)
        found = self._backward(self._wrap(grads), self._wrap(outputs), *inputs, *scalars)
        gradients = tuple(found) if isinstance(found, (tuple, list)) else (found,)
        if len(gradients) != len(inputs):
            raise ArgumentTypeError(
                f"the vjp of {self.__name__}() must return a gradient, or None, for each of "
                f"({', '.join(item.name for item in self._inputs)}); it returned {len(gradients)}"
            )
        for item, gradient, array in zip(self._inputs, gradients, inputs, strict=True):
            problem = None if gradient is None else arguments.mismatch(gradient, array)
            if problem:
                raise ArgumentValueError(
                    f"the vjp of {self.__name__}() gave '{item.name}' a gradient {problem}"
                )
        return gradients

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_op(self, unpickle_bare_op)

    def __copy__(self) -> Op:
        return self  # As for a Python function, a copy is the same object.

    def __deepcopy__(self, memo: object) -> Op:
        return self

    def __repr__(self) -> str:
        return f"<kernbind op {self.__doc__}>"


def unpickle_bare_op(native: NativeModule, definition: bytes, title: str) -> Op:
    """Restores a pickled op, without its vjp."""
    op = Op()
    op._restore(native, definition)
    op._finish(title)
    return op


def make(
    function: Function,
    contract: str,
    *,
    threads: Sizes | None = None,
    grid: Sizes | None = None,
    block: Sizes | None = None,
    shared: int | str | None = None,
    bind: Mapping[str, object] | None = None,
    requires: str | None = None,
    zeros: str | Sequence[str] = (),
    scratch: str | Sequence[str] | None = None,
    host: bool | str | Sequence[str] = False,
    success: int | str | None = None,
) -> Op:
    """Implements `Function.op`."""
    where = f"{function.__name__}.op()"
    if bind is not None and not (
        isinstance(bind, Mapping) and all(isinstance(name, str) for name in bind)
    ):
        raise ArgumentTypeError(
            f"{where}: bind needs a dict, such as {{'beta': 0.0}}, got {bind!r}"
        )
    sizes = {"threads": threads, "grid": grid, "block": block, "shared": shared}
    on_host = "*" if host is True else host or None
    words = {"requires": requires, "scratch": scratch, "zeros": zeros, "host": on_host}
    if hasattr(success, "__index__") or isinstance(success, np.bool_):
        success = str(int(success or 0))
    elif success is not None and not (isinstance(success, str) and success == "any"):
        raise ArgumentTypeError(f'{where}: success needs an integer or "any", got {success!r}')
    texts = (
        option_text(where, "the contract", contract, numbers=False) or "",
        *(option_text(where, what, value, numbers=True) for what, value in sizes.items()),
        *(option_text(where, what, value, numbers=False) for what, value in words.items()),
        success,
    )
    op = Op()
    try:
        op._define(function, texts, **arguments.bound_leaves(bind or {}))
    finally:
        issue_warnings(stacklevel=2)
    op._finish(function.__name__)
    return op
