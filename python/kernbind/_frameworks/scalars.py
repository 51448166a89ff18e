"""Encodes the scalars that XLA's programs and TensorRT's engines store."""

import struct

from kernbind._base.constants import constants

_BOOL, _INT, _UINT, _FLOAT, _COMPLEX = constants("KB_VALUE_", "BOOL INT UINT FLOAT COMPLEX")


def encode_scalar(value: object) -> tuple[int, bytes] | None:
    """Returns the kind and the two 64-bit words of a number's kb_value; None if not a number."""
    if isinstance(value, int) and -(2**63) <= value < 2**64:
        kind = _BOOL if isinstance(value, bool) else _UINT if value >= 2**63 else _INT
        return kind, struct.pack("QQ", value % 2**64, 0)
    if isinstance(value, (int, float, complex)):
        kind = _COMPLEX if isinstance(value, complex) else _FLOAT
        return kind, struct.pack("dd", value.real, value.imag)
    return None
