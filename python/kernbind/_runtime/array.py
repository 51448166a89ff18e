"""`kb.Array`. NumPy computes the layout of each view; the core validates it and does the copies."""

from __future__ import annotations

import math
import operator
import sys
import types
from collections.abc import Iterator
from typing import Any, final

import numpy as np

from kernbind import _core
from kernbind._base import readers
from kernbind._base.c_types import Struct, record_dtype, scalar_dtype
from kernbind._base.constants import constants
from kernbind._base.errors import ArgumentIndexError, ArgumentTypeError, ArgumentValueError
from kernbind._core import ArrayBase, empty
from kernbind._runtime import convert
from kernbind._runtime.devices import CPU, name_of
from kernbind._runtime.streams import is_capturing

_DLPACK_CPU, _DLPACK_CUDA = constants("KB_MEMORY_", "HOST CUDA")
_FAKE_ADDRESS = 1 << 62  # The data address of the arrays that `Array._layout` returns.


def _numpy_at(address: int, shape: Any, strides: Any, size: int, owner: object) -> Any:
    about = {"version": 3, "data": (address, False), "shape": shape, "strides": strides}
    interface = about | {"typestr": f"|V{size}"}
    return np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=owner))


def _dtype_of(given: Any) -> np.dtype[Any]:
    """Converts a name, a source's struct, or a dtype of NumPy, PyTorch or TensorFlow."""
    given = getattr(given, "as_numpy_dtype", given)
    if type(given).__module__ == "torch":
        given = str(given).removeprefix("torch.")
    try:
        if isinstance(given, str):
            return scalar_dtype(given)
        return np.dtype("float32" if given is None else given)
    except (TypeError, ValueError):
        raise ArgumentTypeError(f"dtype needs a dtype, such as 'float32', got {given!r}") from None


@final
class Array(ArrayBase):
    """An array in a device's memory, or in pinned memory. `Array(x)` copies any array `x`.

    Slices are views, and `a[...] = b` copies on the current stream. PyTorch, CuPy and JAX can share
    the array's memory through their `from_dlpack`.
    """

    __module__ = "kernbind"
    __slots__ = ("__weakref__",)

    def __new__(
        cls,
        array: Any,
        dtype: Any = None,
        device: object = None,
        *,
        pinned: bool = False,
        pitched: bool = False,
    ) -> Array:
        wanted = None if dtype is None else _dtype_of(dtype)
        source = _source(array, wanted)
        if device is None:
            device = _gpu_of(source)
        if wanted is not None and convert.dtype_name(source) != wanted.name:
            on_host = source if isinstance(source, np.ndarray) else Array(source, None, "cpu")
            source = np.asarray(on_host).astype(wanted)
        wanted = source.dtype if wanted is None else wanted
        made = empty(tuple(source.shape), wanted, device, pinned=pinned, pitched=pitched)
        made._write(source)
        return made

    @staticmethod
    def _describe_dtype(given: Any) -> tuple[np.dtype[Any], str, int]:
        dtype = _dtype_of(given)
        try:
            return dtype, *readers.describe_dtype(dtype)
        except TypeError as error:
            raise ArgumentTypeError(f"the array {error}") from None

    @property
    def device(self) -> str:
        """ "cpu" or "cuda:N"; for a pinned array, the device that it was pinned for."""
        return name_of(self._device)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize

    @property
    def strides(self) -> tuple[int, ...]:
        """The strides in bytes, as in NumPy."""
        return tuple(step * self.dtype.itemsize for step in self._steps)

    @property
    def pitch(self) -> int:
        """The distance in bytes from one row to the next. A row runs along the last axis."""
        return self.strides[-2] if self.ndim > 1 else self.nbytes

    def _layout(self) -> Any:
        """Returns a NumPy array of 1-byte items with this layout and no memory. Never read it."""
        return _numpy_at(_FAKE_ADDRESS, self.shape, self._steps, 1, None)

    def _view_like(self, layout: Any) -> Array:
        offset = layout.__array_interface__["data"][0] - _FAKE_ADDRESS if layout.size else 0
        return self._view(offset, layout.shape, layout.strides)

    def __getitem__(self, key: Any) -> Array:
        parts = [_basic_index(part) for part in (key if isinstance(key, tuple) else (key,))]
        try:  # With an ellipsis, NumPy gives a view even of one element.
            return self._view_like(self._layout()[(*parts, *[...] * (... not in parts))])
        except (IndexError, TypeError, ValueError) as error:
            raise ArgumentIndexError(str(error)) from None

    def __setitem__(self, key: Any, value: Any) -> None:
        target = self if key is ... else self[key]
        source = _source(value, self.dtype)
        if source.shape == () and self.pinned and isinstance(source, np.ndarray):
            source = np.broadcast_to(source, target.shape)
        elif source.shape == ():  # Broadcast on the device, so that a graph can capture it.
            item = source if isinstance(source, Array) else empty((), source.dtype, self.device)
            if item is not source:
                (item._write_now if is_capturing() else item._write)(source)
            source = broadcast_to(item, target.shape)
        target._write(source)

    def __len__(self) -> int:
        if not self.shape:
            raise ArgumentTypeError("a 0-dimensional array has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Array]:
        return (self[i] for i in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    # Comparisons are elementwise, and return a NumPy array.
    def __eq__(self, other: object) -> Any:
        return self.numpy() == other

    def __ne__(self, other: object) -> Any:
        return self.numpy() != other

    def reshape(self, *shape: Any) -> Array:
        """Returns a view if the array is contiguous, and otherwise a copy."""
        if not self._layout().flags.c_contiguous:
            return Array(self, device=self.device, pinned=self.pinned).reshape(*shape)
        try:
            return self._view_like(self._layout().reshape(*shape))
        except (TypeError, ValueError) as error:
            raise ArgumentValueError(str(error)) from None

    def numpy(self, *, out: Any = None, device: object = None) -> np.ndarray[Any, Any]:
        """Waits for the array, and returns a NumPy copy, in `out` if given. A pinned array with no
        `out` returns a view of its own memory instead. As in NumPy, `device` can only be "cpu"."""
        if device is not None and str(device) != "cpu":
            raise ArgumentValueError(f"a NumPy array is on the 'cpu', got device={device!r}")
        if out is not None and not isinstance(out, np.ndarray):
            raise ArgumentTypeError(f"numpy(): out= needs a NumPy array, got {type(out).__name__}")
        result: np.ndarray[Any, Any]
        if self.pinned and out is None:
            self._wait()
            size = self.dtype.itemsize
            result = _numpy_at(self._address, self.shape, self.strides, size, self).view(self.dtype)
        else:
            result = np.empty(self.shape, self.dtype) if out is None else out
            self._read(result)
        return result

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def item(self) -> Any:
        return self.numpy().item()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        if copy is False and not self.pinned:
            raise ArgumentValueError(f"the array is on {self.device}, so NumPy needs a copy of it")
        array = self.numpy()
        return array.astype(dtype or array.dtype, copy=bool(copy and self.pinned))

    @property
    def _on_gpu(self) -> bool:
        return self._device != CPU and not self.pinned

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CUDA, self._device) if self._on_gpu else (_DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if self.dtype.names:
            raise BufferError("DLPack cannot describe an array of structs")
        moves = dl_device is not None and tuple(dl_device) != self.__dlpack_device__()
        if min(self._steps, default=0) < 0 and not (moves or copy):
            # PyTorch aborts on a negative stride, so refuse to share one.
            raise BufferError("a reversed view cannot be shared; pass kb.Array(view), a copy")
        shared, flags = self, 0
        if moves or copy:
            kind, ordinal = dl_device or self.__dlpack_device__()
            if copy is False or kind not in (_DLPACK_CPU, _DLPACK_CUDA):
                raise BufferError(
                    "moving the array needs a dl_device that is CPU or CUDA, and not copy=False"
                )
            shared = Array(self, device=name_of(CPU if kind == _DLPACK_CPU else ordinal))
            flags = _core.CONSTANTS["KB_DLPACK_COPIED"]
        shared._export(stream if stream and stream > 0 else 0)
        return shared._capsule(flags if max_version is not None and max_version[0] >= 1 else None)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._on_gpu:
            raise AttributeError("the array is in host memory")
        self._export(0)
        address = self._address if self.size else 0
        about = {"shape": self.shape, "strides": self.strides, "data": (address, False)}
        return about | {"typestr": self.dtype.str, "version": 3, "stream": 1}

    def __reduce__(self) -> tuple[Any, ...]:
        return unpickle_array, (np.array(self), self._device == CPU, self.pinned)

    def __repr__(self) -> str:
        where = f"pinned for {self.device}" if self.pinned else f"on {self.device}"
        return f"<kernbind array {self.shape} of {self.dtype}, {where}>"


def unpickle_array(data: Any, on_cpu: bool, pinned: bool) -> Array:
    """Unpickles a kb.Array. One that was on a GPU is put on the default device."""
    return Array(data, device="cpu" if on_cpu else "auto", pinned=pinned)


def _basic_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, (int, np.integer)) and not isinstance(part, bool):
        return operator.index(part)
    raise ArgumentTypeError(
        f"a kb.Array takes integers and slices, got {type(part).__name__}; index its .numpy()"
    )


def _gpu_of(array: Any) -> str | None:
    kind, ordinal = getattr(array, "__dlpack_device__", lambda: (_DLPACK_CPU, 0))()
    return name_of(ordinal) if kind in readers.DLPACK_GPU else None


def _records(value: Any, dtype: np.dtype[Any]) -> Any:
    """Rewrites each struct as a tuple. Refuses a bare number, which NumPy would broadcast."""
    names = dtype.base.names
    if isinstance(value, list if names else (list, tuple)):
        return [_records(item, dtype) for item in value]
    if not names:
        if isinstance(value, int) and dtype.base.kind in "iu":  # NumPy 1 misses overflow.
            value.to_bytes(dtype.base.itemsize, "little", signed=dtype.base.kind == "i")
        return value
    members = vars(value) if isinstance(value, Struct) else value
    items = [members[name] for name in names] if isinstance(members, dict) else members
    return tuple(_records(x, dtype.base[name]) for name, x in zip(names, items, strict=True))


def _source(value: Any, dtype: np.dtype[Any] | None) -> Any:
    """Returns `value` as an array that the core can copy. `dtype` applies to Python values."""
    if isinstance(value, Array):
        return value
    owner = convert.owner_of(value)
    if owner == "torch":
        return value.detach().resolve_conj().resolve_neg()
    if owner == "cupy" or _gpu_of(value):
        return value
    if hasattr(value, "__cuda_array_interface__") and hasattr(value, "shape"):
        return value
    if dtype is not None and dtype.names and isinstance(value, (list, tuple, dict, Struct)):
        try:
            return np.array(_records(value, dtype), dtype)
        except (TypeError, ValueError, KeyError, OverflowError):
            raise ArgumentTypeError(
                f"a struct needs a tuple, a dict or an instance with ({', '.join(dtype.names)})"
            ) from None
    if isinstance(value, convert.LISTS) and not isinstance(value, np.generic):
        numbers = convert.numbers("asarray", "array", value)
        return numbers if dtype is None else convert.converted("asarray", "array", numbers, dtype)
    if hasattr(value, "__dlpack__") and not hasattr(value, "__array__"):
        value = np.from_dlpack(value)
    array = convert.bare_array("asarray", "array", value)
    if array.dtype.kind in "OUS":
        raise ArgumentTypeError(f"a kb.Array is made from numbers, got a {type(value).__name__}")
    return array


def asarray(
    array: Any,
    dtype: Any = None,
    device: object = None,
    *,
    pinned: bool = False,
    pitched: bool = False,
) -> Array:
    """Copies a list or any framework's array to a kb.Array. A kb.Array that already matches the
    options is returned as it is. Without `device`, an array on a GPU stays on that GPU. A change of
    `dtype` is made on the host, by NumPy's `astype`."""
    if isinstance(array, Array) and array.pinned == pinned and not pitched:
        stays = device is None or _core.choose_device(device) == array._device
        if stays and (dtype is None or _dtype_of(dtype) == array.dtype):
            return array
    return Array(array, dtype, device, pinned=pinned, pitched=pitched)


# _op/array_api.py uses this module as kb.Array's namespace, and needs these two functions.
reshape = Array.reshape


def broadcast_to(array: Array, shape: tuple[int, ...]) -> Array:
    return array._view_like(np.broadcast_to(array._layout(), shape))


class _Allocator:
    """Allocates an op's outputs as kb.Arrays: see `readers.ALLOCATORS`."""

    def allocate(self, shape: tuple[int, ...], name: str, ordinal: int, record: Any) -> Array:
        dtype = sys.intern(name) if record is None else record_dtype(record)
        return empty(shape, dtype, name_of(ordinal))


readers.ALLOCATORS[Array] = _Allocator()
