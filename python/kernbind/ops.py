"""Tuned kernels, provided as ops. Each takes NumPy, PyTorch, CuPy, JAX or TensorFlow arrays, or
lists, and has a gradient. Their sources are in the package's kernels/ folder."""

from typing import Any

import numpy as np

from kernbind._base import tracing
from kernbind._base.errors import ArgumentTypeError, ArgumentValueError
from kernbind._builtin import matmul_shapes
from kernbind._builtin.definitions import OPS, has_default_gpu
from kernbind._op import adapters, arguments, array_api
from kernbind._runtime import convert

__all__ = ["add", "matmul", "rgb_to_gray"]

_FLOATS = frozenset(("float16", "bfloat16", "float32", "float64"))
_INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))
_ADD_DTYPES = _FLOATS | _INTEGERS
_IMAGE_DTYPES = _FLOATS | {"uint8"}
_NUMBERS = int, float, complex, np.generic
_METHODS = {"auto": "matmul", "fp32": "matmul_fp32"}
_dtype_names: dict[object, str] = {}


def _trace(name: str, *args: Any) -> Any:
    if not tracing.is_dynamo_tracing() and any(map(tracing.is_proxy, args)):
        return adapters.adapter_for("fx").trace_builtin(name, *args)
    return adapters.dynamo_adapter().run_builtin(name, *args)


def _dtype_is_not(array: Any, names: frozenset[str]) -> bool:
    """Returns whether `array` has a dtype that is not in `names`. False if it has no dtype."""
    dtype = getattr(array, "dtype", None)
    if dtype is None:
        return False
    key = type(dtype), dtype
    if key not in _dtype_names:  # Cached, since NumPy takes microseconds to name a dtype.
        _dtype_names[key] = convert.dtype_name(array)
    return _dtype_names[key] not in names


def _run(name: str, out: Any, *args: Any) -> Any:
    return OPS[name](*args) if out is None else OPS[name](*args, out=out)


def _is_number(value: Any) -> bool:
    """Returns whether `value` is a Python or NumPy number, or a symbolic number from PyTorch."""
    return isinstance(value, _NUMBERS) or type(value).__name__ in ("SymInt", "SymFloat")


def _is_scalar(value: Any) -> bool:
    return _is_number(value) or getattr(value, "shape", None) == ()


def _add_scalar(a: Any, b: Any, out: Any) -> Any:
    """Adds the scalar `b` to `a`. A 0-d array of a's dtype is passed as an array, so that it gets a
    gradient and the host need not wait to read it. Any other scalar is passed as a number."""
    if _is_number(b) or not hasattr(a, "dtype"):
        return _run("add_number" if _is_number(b) else "add_item", out, a, b)
    if getattr(b, "weak_type", False) and convert.dtype_name(a) in _FLOATS:
        b = array_api.namespace_of(b).asarray(b, a.dtype)  # `b` is a Python number under jit.
    names = {convert.dtype_name(a), convert.dtype_name(b)}
    is_alike = len(names) == 1 or (names <= _FLOATS and arguments.is_autocast(a))
    return _run("add_item" if is_alike else "add_number", out, a, b)


def add(a: Any, b: Any, pad: bool = False, *, out: Any = None) -> Any:
    """Returns a + b, for an array and a scalar, or two arrays of the same shape and dtype.

    The dtype is an integer or float type, and integers wrap on overflow. With `pad=True`, `a` and
    `b` are vectors, and the shorter is extended with zeros.
    """
    if tracing.is_torch_tracing(a, b):
        return _trace("add", a, b, pad, out)
    if not isinstance(pad, (bool, np.bool_)):
        raise ArgumentTypeError(
            f"add(): pad needs True or False, got {type(pad).__name__}; pass an output as out="
        )
    if _is_scalar(a) and not (_is_scalar(b) and hasattr(a, "dtype")):
        a, b = b, a
    if (
        not hasattr(a, "dtype")
        and isinstance(a, convert.LISTS)
        and isinstance(b, convert.LISTS + _NUMBERS)
    ):
        # Use NumPy's default dtype. The op would choose int32 for small ints, whose sum could wrap.
        lists = [convert.numbers("add", name, x) for name, x in (("a", a), ("b", b))]
        dtype = np.result_type(*[x.dtype for x in lists if x.size] or lists)
        a, b = (x.astype(dtype) for x in lists)
    if _dtype_is_not(a, _ADD_DTYPES) or (not hasattr(a, "dtype") and _dtype_is_not(b, _ADD_DTYPES)):
        got = convert.dtype_name(a if hasattr(a, "dtype") else b)
        raise ArgumentTypeError(f"add(): needs integers, or floats of 16 bits or more, got {got}")
    if _is_scalar(b):
        return _add_scalar(a, b, out)
    return _run("add_padded" if pad else "add", out, a, b)


def _op_for_method(method: object) -> str:
    if not isinstance(method, str) or method not in _METHODS:
        raise ArgumentValueError(f"matmul(): method must be 'auto' or 'fp32', got {method!r}")
    return _METHODS[method]


def matmul(a: Any, b: Any, method: str = "auto", *, out: Any = None) -> Any:
    """Returns a @ b in float32, with NumPy's rules for vectors and batches.

    On Hopper GPUs, "auto" may multiply float16 parts of the operands on the tensor cores, with
    float32 accuracy. "fp32" uses plain arithmetic. With no GPU, this calls the framework's `@`.
    """
    if tracing.is_torch_tracing(a, b):
        return _trace("matmul", a, b, method, out)
    name = _op_for_method(method)
    if has_default_gpu() and matmul_shapes.is_plain(a, b):
        return _run(name, out, a, b)
    return matmul_shapes.general(name, a, b, out)


def rgb_to_gray(image: Any, *, out: Any = None) -> Any:
    """Returns 0.299 R + 0.587 G + 0.114 B, for a uint8 or float image in RGB or RGBA.

    The channels are the last axis, which the result lacks. The dtype is kept, and alpha is ignored.
    """
    if tracing.is_torch_tracing(image):
        return _trace("rgb_to_gray", image, out)
    if not hasattr(image, "dtype"):
        image = _from_pillow(image)
    if isinstance(image, convert.LISTS) and not hasattr(image, "dtype"):
        image = convert.numbers("rgb_to_gray", "image", image)
        if image.dtype.kind == "i" and np.all(image == image.astype(np.uint8)):
            image = image.astype(np.uint8)
    if _dtype_is_not(image, _IMAGE_DTYPES):
        raise ArgumentTypeError(
            f"rgb_to_gray(): argument 'image' needs uint8 or floats, got "
            f'{convert.dtype_name(image)}; convert it with image.astype("float32")'
        )
    return _run("rgb_to_gray", out, image)


def _from_pillow(image: Any) -> Any:
    """Converts Pillow images to arrays. Refuses modes such as HSV, which would pass for RGB."""
    if isinstance(image, (list, tuple)) and any(hasattr(item, "mode") for item in image):
        return [_from_pillow(item) for item in image]
    if not hasattr(image, "__array_interface__"):
        return image
    mode = getattr(image, "mode", "RGB")
    if mode not in ("RGB", "RGBA", "RGBX"):
        raise ArgumentValueError(
            f"rgb_to_gray(): argument 'image' has the mode {mode}; pass image.convert(\"RGB\")"
        )
    return np.asarray(image)
