"""Reads the values of C's enums from the extension, so that no number is written twice."""

from kernbind._core import CONSTANTS


def constants(prefix: str, names: str) -> list[int]:
    """Returns the value of each of `names`, which are separated by spaces, after the C prefix."""
    return [CONSTANTS[prefix + name] for name in names.split()]
