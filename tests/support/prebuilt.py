"""Paths and helpers for the tests of prebuilt libraries."""

from kernbind._loading.load import build
from support.loading import source_path

PREBUILT = source_path("prebuilt")
HEADERS = [PREBUILT / "shapes.h", PREBUILT / "plain.h"]


def inspected(path, **options):
    """Opens a library only to read its signatures, which is quicker as no thunk is compiled."""
    return build(None, path, inspect=True, **options)


def refusal_of(function):
    return function._describe()[0]["refusal"]
