# The types that generated stubs use. The stubs are in users' wheels, so no name here may change.
#
# The hints ignore an array's dtype, which most frameworks' types do not carry. Calls validate it.

import enum
import typing
from typing import Any as Any
from typing import ClassVar, Generic, Protocol, SupportsFloat, SupportsIndex, TypeAlias, TypeVar

import numpy as np
from typing_extensions import Buffer, Self

from kernbind._base.wrappers import Marked, ref
from kernbind._base.wrappers import pointer as pointer
from kernbind._core import FunctionBase
from kernbind._loading.variable import Variable as Variable
from kernbind._runtime.texture import Texture

Enum = enum.IntEnum
Text: TypeAlias = str
Complex: TypeAlias = complex
Tuple: TypeAlias = tuple[Any, ...]

class _DLPack(Protocol):
    def __dlpack__(self, *args: Any, **kwargs: Any) -> Any: ...

class _CudaArray(Protocol):
    @property
    def __cuda_array_interface__(self) -> Any: ...

_Array: TypeAlias = _DLPack | _CudaArray | Buffer | Marked

# What each kind of C parameter accepts.
Integer: TypeAlias = SupportsIndex | np.bool_
Character: TypeAlias = Integer | str | bytes
Handle: TypeAlias = Integer | Texture
Real: TypeAlias = SupportsFloat | SupportsIndex
Number: TypeAlias = Real | typing.SupportsComplex | complex
Vector: TypeAlias = tuple[Any, ...] | list[Any] | _Array
Record: TypeAlias = dict[str, Any] | tuple[Any, ...] | _Array
Reference: TypeAlias = _Array | list[Any] | ref | pointer
Pointer: TypeAlias = Reference | tuple[Any, ...] | None
String: TypeAlias = Pointer | str
Stream: TypeAlias = object

_Size: TypeAlias = SupportsIndex | typing.Sequence[SupportsIndex]
_Call = TypeVar("_Call", covariant=True)

class Function(FunctionBase):
    def specialize(self, **parameters: Any) -> Self: ...

class Kernel(Function, Generic[_Call]):
    def __getitem__(
        self,
        launch: tuple[_Size, _Size]
        | tuple[_Size, _Size, SupportsIndex]
        | tuple[_Size, _Size, SupportsIndex, Stream],
        /,
    ) -> _Call: ...

class Struct:
    dtype: ClassVar[Any]
