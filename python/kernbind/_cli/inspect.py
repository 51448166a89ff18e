"""List a file's functions, structs and globals, and why any cannot be called.

Each kernel has its registers, spills and shared memory if the device is a GPU. The file is loaded,
which runs its static constructors, unless --arch is given.
"""

from __future__ import annotations

import argparse
import contextlib
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from kernbind import _types
from kernbind._cli import loading
from kernbind._core import Function, Library
from kernbind._errors import Error
from kernbind._module import Module


def add_arguments(parser: argparse.ArgumentParser) -> None:
    loading.add_source(parser)
    parser.add_argument("--arch", metavar="sm_90", help="as built for that GPU, without needing it")
    parser.add_argument("--json", action="store_true", help="print it all as JSON")


def _overloads(name: str, function: Function, has_gpu: bool) -> Iterator[dict[str, Any]]:
    for overload in function._describe():
        facts = None
        if has_gpu and overload["is_kernel"] and not overload["template_parameters"]:
            with contextlib.suppress(Error):  # As for one of several overloads.
                facts = function.facts()._asdict()
        yield {"name": name, **overload, "facts": facts}


def _struct(library: Library, name: str, about: _types.Description) -> dict[str, Any]:
    members = [
        {"name": member, "type": _types.describe(library, kind).name, "offset": offset}
        for member, kind, offset, _ in about.members
    ]
    return {"name": name, "size": about.size, "members": members}


def _describe(module: Module, has_gpu: bool) -> dict[str, list[Any]]:
    library = module._kb_symbols.library
    found: dict[str, list[Any]] = {"functions": [], "structs": [], "enums": [], "globals": []}
    for name, kind, number in library.symbols():
        if kind == "function":
            found["functions"] += _overloads(name, library.find(f"::{name}"), has_gpu)
            continue
        about = _types.describe(
            library, number if kind == "type" else library.variable_type(number)
        )
        if kind == "variable":
            found["globals"].append({"name": name, "type": about.name, "size": about.size})
        elif about.kind == _types.ENUM:
            found["enums"].append({"name": name, "values": dict(about.members)})
        else:
            found["structs"].append(_struct(library, name, about))
    return found


def _function_lines(function: dict[str, Any]) -> Iterator[str]:
    yield function["signature"]
    notes = [function["doc"], function["location"]]
    if facts := function["facts"]:
        notes.append(
            "{registers} registers, {spill_bytes} bytes of spills, {shared_bytes} bytes of shared "
            "memory; blocks of {suggested_block} give {occupancy:.0%} occupancy".format(**facts)
        )
    if function["refusal"]:
        notes.append(f"cannot be called: {function['refusal']}")
    yield from (textwrap.indent(note, "    ") for note in notes if note)


def _struct_lines(struct: dict[str, Any]) -> Iterator[str]:
    yield "{name}, {size} bytes".format(**struct)
    yield from ("    {offset:>4}  {type} {name}".format(**member) for member in struct["members"])


def _enum_line(enum: dict[str, Any]) -> str:
    return f"{enum['name']}: " + ", ".join(f"{n} = {v}" for n, v in enum["values"].items())


def run(options: argparse.Namespace) -> None:
    module = loading.load(options)
    found = _describe(module, has_gpu=module.device != "cpu" and not options.arch)
    device = options.arch or module.device
    if options.json:
        print(json.dumps({"file": options.file, "device": device, **found}, indent=2))
        return
    sections = {
        "functions": [
            line for function in found["functions"] for line in _function_lines(function)
        ],
        "structs": [line for struct in found["structs"] for line in _struct_lines(struct)],
        "enums": [_enum_line(enum) for enum in found["enums"]],
        "globals": ["{type} {name}".format(**variable) for variable in found["globals"]],
    }
    print(f"{options.file}, for {device}")
    for title, lines in sections.items():
        if lines:
            print(f"\n{title}:\n" + textwrap.indent("\n".join(lines), "  "))
