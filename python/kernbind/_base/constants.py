"""Reads the values of C's enums from the extension, so that no number is written twice."""

from kernbind._core import CONSTANTS


def constants(prefix: str, names: str) -> list[int]:
    """Returns the value of the C constant `prefix + name` for each word in `names`."""
    return [CONSTANTS[prefix + name] for name in names.split()]
