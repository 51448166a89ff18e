"""Registers an extension's TORCH_LIBRARY definitions with PyTorch's dispatcher."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch

from kernbind._base.errors import UnsupportedError

Kernel = Callable[..., Any]
# The schema's type for each code of kb_guest_definition.types.
_TYPES = {
    **dict.fromkeys("csilCSIL", "int"),
    **dict.fromkeys("fd", "float"),
    "v": "()",
    "b": "bool",
    "z": "complex",
    "n": "Scalar",
    "t": "str",
    "T": "Tensor",
    "y": "ScalarType",
    "D": "Device",
}

# Each registration has its own torch.library.Library, so that a reload can replace it alone.
_SCHEMAS: dict[str, tuple[str, Any]] = {}  # By operator: the schema, and its library.
_KERNELS: dict[tuple[str, str], tuple[str, Any]] = {}  # By operator and key: the owner, and same.


def _types(codes: Iterator[str]) -> Iterator[str]:
    """Yields a schema's types, up to the end of `codes` or of the tuple that they are in."""
    for code in codes:
        if code == ")":
            return
        if code == "(":
            yield f"({', '.join(_types(codes))})"
        elif code in "?[":
            yield next(_types(codes)) + ("?" if code == "?" else "[]")
        elif code in _TYPES:
            yield _TYPES[code]
        else:
            raise UnsupportedError("an operator has a type that kernbind cannot convert")


def _inferred_schema(name: str, codes: str) -> str:
    result, *parameters = _types(iter(codes))
    return f"{name}({', '.join(f'{x} _{i}' for i, x in enumerate(parameters))}) -> {result}"


def _operator(name: str) -> Any:
    namespace, _, rest = name.partition("::")
    packet, _, overload = rest.partition(".")
    return getattr(getattr(getattr(torch.ops, namespace), packet), overload or "default")


def _with_all_arguments(name: str, function: Kernel) -> Kernel:
    """The dispatcher gives a Python kernel keywords, and leaves out arguments that have their
    default values. The C++ function needs every argument, in order."""

    @functools.cache
    def parameters() -> list[tuple[str, Any]]:  # Another library may define the schema later.
        return [(x.name, x.default_value) for x in _operator(name)._schema.arguments]

    def kernel(*args: Any, **named: Any) -> Any:
        return function(*args, *(named.get(*each) for each in parameters()[len(args) :]))

    is_plain = name in _SCHEMAS and not {"=", "*"} & set(_SCHEMAS[name][0])
    return function if is_plain else kernel


def _define(name: str, schema: str) -> None:
    if name in _SCHEMAS and _SCHEMAS[name][0] != schema:
        _SCHEMAS.pop(name)[1]._destroy()
    if name not in _SCHEMAS:
        library = torch.library.Library(name.partition("::")[0], "FRAGMENT")
        library.define(schema)
        _SCHEMAS[name] = schema, library


def _implement(owner: str, name: str, key: str, function: Kernel) -> None:
    if (name, key) in _KERNELS:
        _KERNELS.pop((name, key))[1]._destroy()
    namespace, _, short = name.partition("::")
    library = torch.library.Library(namespace, "IMPL")
    library.impl(short, _with_all_arguments(name, function), key)
    _KERNELS[name, key] = owner, library


def register(owner: str, items: list[tuple[dict[str, Any], Kernel | None]]) -> None:
    """`items` has each definition of a schema or an implementation, with its function."""
    schemas, kernels = {}, {}
    for item, function in items:
        head, bracket, rest = (item["schema"] or item["name"]).partition("(")
        namespace, _, short = head.strip().rpartition("::")
        name = f"{namespace or item['library']}::{short}"
        if item["kind"] == "schema":
            schemas[name] = f"{short}({rest}" if bracket else _inferred_schema(short, item["types"])
        if function:
            key = item["key"] if item["key"] not in (None, "", "CatchAll") else None
            kernels[name, key or "CompositeImplicitAutograd"] = function
    for name, schema in schemas.items():
        _define(name, schema)
    for place in [x for x in _KERNELS if _KERNELS[x][0] == owner and x not in kernels]:
        _KERNELS.pop(place)[1]._destroy()
    for (name, key), function in kernels.items():
        _implement(owner, name, key, function)
