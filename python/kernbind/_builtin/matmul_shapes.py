"""Applies NumPy's matmul rules for vectors and broadcasting. The op itself needs equal batches."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kernbind._base.errors import ArgumentTypeError, ArgumentValueError
from kernbind._builtin.definitions import OPS, has_default_gpu
from kernbind._op import arguments, array_api
from kernbind._runtime import convert


def is_plain(a: Any, b: Any) -> bool:
    """Returns whether the op takes `a` and `b` without reshaping or broadcasting."""
    rank = getattr(a, "ndim", None)
    if rank is None or rank < 2 or rank != getattr(b, "ndim", None):
        return False
    if rank == 2:
        return True
    batch = tuple(a.shape[:-2])
    return batch == tuple(b.shape[:-2]) and None not in batch


def _operand(name: str, value: Any, other: Any) -> Any:
    if isinstance(value, convert.LISTS) and not hasattr(value, "dtype"):
        numbers = convert.numbers("matmul", name, value)
        value = array_api.like(convert.converted("matmul", name, numbers, np.dtype("f4")), other)
    if not hasattr(value, "dtype"):
        raise ArgumentTypeError(
            f"matmul(): argument '{name}' needs an array, got {type(value).__name__}"
        )
    if isinstance(value, np.ndarray):
        value = convert.bare_array("matmul", name, value)
    if not getattr(value.dtype, "isnative", True):
        raise ArgumentTypeError(
            f"matmul(): argument '{name}' has the wrong byte order; convert it with "
            f'{name}.astype("float32")'
        )
    if arguments.is_autocast(value):
        value = value.float()
    if convert.dtype_name(value) != "float32":
        raise ArgumentTypeError(
            f"matmul(): argument '{name}' needs float32, got {convert.dtype_name(value)}; "
            f'convert it with {name}.astype("float32"), or in PyTorch {name}.to(torch.float32)'
        )
    if getattr(value.shape, "rank", 0) is None:
        raise ArgumentValueError(
            f"matmul(): argument '{name}' needs a known number of axes; use tf.ensure_shape"
        )
    if not len(value.shape):
        raise ArgumentValueError(f"matmul(): argument '{name}' needs one or more axes")
    return value


def _differ(left: Any, right: Any) -> bool:
    """Returns whether two lengths are known to differ. Unknown ones are validated at run time."""
    return isinstance(left, int) and isinstance(right, int) and left != right


def _broadcast_length(left: Any, right: Any) -> Any:
    if isinstance(left, int) or isinstance(right, int):
        known, other = (left, right) if isinstance(left, int) else (right, left)
        return other if known == 1 else known
    if convert.owner_of(left) == "tensorflow":
        return array_api.namespace_of(left).where(left == 1, right, left)
    return left


def _broadcast_shape(left: Sequence[Any], right: Sequence[Any]) -> list[Any] | None:
    pairs = list(itertools.zip_longest(left[::-1], right[::-1], fillvalue=1))[::-1]
    if any(_differ(x, y) and 1 not in (x, y) for x, y in pairs):
        return None
    return [_broadcast_length(x, y) for x, y in pairs]


def _stacks_rows(a: Any, columns: Any) -> bool:
    """For a batch `a` times one matrix, returns whether to stack a's rows and do a single product.
    Stacking copies `a` if its rows are unevenly spaced. That pays only if each matrix in `a` has
    fewer rows than the other matrix has `columns`."""
    *lengths, _ = a.shape
    if not all(isinstance(n, int) for n in (*lengths, columns)) or len(lengths) < 2:
        return True
    axes = [axis for axis in zip(lengths, array_api.strides(a), strict=False) if axis[0] > 1]
    is_even = all(outer[1] == n * step for outer, (n, step) in itertools.pairwise(axes))
    return is_even or lengths[-1] < columns


def _product(multiply: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    left, right = array_api.shape(a), array_api.shape(b)
    rows, columns = left[-2:-1], right[-1:] if len(right) > 1 else ()
    inner = right[-2] if columns else right[0]
    batch = _broadcast_shape(left[:-2], right[:-2])
    if batch is None or _differ(left[-1], inner):
        raise ArgumentValueError(
            f"matmul(): argument 'b' has shape {tuple(b.shape)}, and 'a' has {tuple(a.shape)}; "
            + (
                "their batch axes do not broadcast"
                if batch is None
                else "b needs a row for each of a's columns"
            )
        )
    if not columns:
        b = array_api.reshaped(b, (inner, 1))
    if len(right) <= 2 and _stacks_rows(a, math.prod(columns)):
        a = array_api.reshaped(a, (math.prod(left[:-1]), left[-1]))
    else:
        a = array_api.broadcast(a, (*batch, *(rows or (1,)), left[-1]))
        b = array_api.broadcast(b, (*batch, inner, *(columns or (1,))))
    return array_api.reshaped(multiply(a, b), (*batch, *rows, *columns))


def _problem_with_out(out: Any, result: Any) -> str | None:
    if problem := arguments.mismatch(out, result):
        return problem
    if not getattr(getattr(out, "flags", None), "writeable", True):
        return "that is read-only"
    axes = zip(out.shape, array_api.strides(out), strict=False)
    is_broadcast = 0 not in out.shape and any(n > 1 and not step for n, step in axes)
    return "that is broadcast" if is_broadcast else None


def _fill(out: Any, result: Any) -> Any:
    if problem := _problem_with_out(out, result):
        raise ArgumentValueError(f"matmul(): cannot write the product to an out= {problem}")
    if getattr(result, "requires_grad", False):
        raise ArgumentValueError(arguments.NO_GRADIENT_WITH_OUT.format("matmul"))
    out[...] = result
    return out


def general(name: str, a: Any, b: Any, out: Any) -> Any:
    a, b = arguments.unwrapped(a), arguments.unwrapped(b)
    a, b = _operand("a", a, b), _operand("b", b, a)
    outs = [] if out is None else [("c", out)]
    arguments.common_owner("matmul", [("a", a), ("b", b), *outs], bool(outs))
    on_gpu = has_default_gpu() or array_api.may_be_on_gpu(a) or array_api.may_be_on_gpu(b)
    result = _product(OPS[name] if on_gpu else array_api.product, a, b)
    return result if out is None else _fill(out, result)
