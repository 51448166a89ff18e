"""`kb.Texture`, the argument for a `cudaTextureObject_t` parameter."""

from collections.abc import Sequence
from typing import Any, final

from kernbind import _core
from kernbind._base import readers
from kernbind._base.constants import constants
from kernbind._base.errors import ArgumentValueError
from kernbind._runtime.array import Array, asarray
from kernbind._runtime.streams import Handle

_ADDRESSES = "clamp", "border", "wrap", "mirror"


@final
class Texture(Handle):
    """A copy of a 1-D or 2-D array, to pass as a `cudaTextureObject_t`. x is the last axis.

    filter      "linear" or "point"; by default linear for floats, and point for integers
    address     out of bounds: "clamp", "border" (zeros), "wrap" or "mirror"; or a pair for x and y
    normalized  coordinates span 0 to 1; on by default for wrap and mirror, which need it
    as_float    integers are read as fractions of their range; on by default if filter is linear
    channels    an extra last axis holds each texel's 1, 2 or 4 channels; on by default if 3-D
    fetched     True if tex1Dfetch reads it, False if tex1D does; needed only if the code uses both
    """

    __module__ = "kernbind"

    def __init__(
        self,
        array: Any,
        filter: str | None = None,
        address: str | Sequence[str] = "clamp",
        *,
        normalized: bool | None = None,
        as_float: bool | None = None,
        channels: bool | None = None,
        fetched: bool | None = None,
        device: object = None,
    ) -> None:
        modes = tuple(address) if isinstance(address, (tuple, list)) else (address, address)
        if filter not in (None, "linear", "point"):
            raise ArgumentValueError(f"filter must be 'linear' or 'point', got {filter!r}")
        if len(modes) != 2 or not all(mode in _ADDRESSES for mode in modes):
            raise ArgumentValueError(
                f"address must be one of {', '.join(map(repr, _ADDRESSES))}, or a pair of them; "
                f"got {address!r}"
            )
        texels: Array = asarray(array, "float32" if isinstance(array, list) else None, device)
        linear = filter == "linear" if filter else texels.dtype.kind == "f" or bool(as_float)
        choices = {
            "LINEAR": linear,
            "NORMALIZED": bool({"wrap", "mirror"} & {*modes}) if normalized is None else normalized,
            "AS_FLOAT": linear if as_float is None else as_float,
            "CHANNELS": texels.ndim == 3 if channels is None else channels,
            "FETCHED" if fetched else "SAMPLED": fetched is not None,
        }
        flags = sum(_core.CONSTANTS[f"KB_TEXTURE_{name}"] for name in choices if choices[name])
        self._number = texels._device
        self._capsule = _core.texture_open(
            texels, flags, *constants("KB_ADDRESS_", " ".join(modes).upper())
        )


def _read(texture: Texture) -> readers.Reading:
    if texture._capsule is None:
        raise ValueError("is a texture that has been closed")
    return readers.TEXTURE, texture._capsule


readers.READERS[Texture] = _read
