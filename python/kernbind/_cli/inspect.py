"""List a file's functions, structs and globals, and why any cannot be called.

On a GPU, each kernel's registers, spills and shared memory are listed too. A source is loaded for
this, which runs its static constructors, unless --arch is given. No code of a bundle or a shared
library runs. If a library would fail to load, this command says why and exits with status 1.
"""

import argparse
import contextlib
import json
import textwrap
from collections.abc import Iterator
from typing import Any

from kernbind._base import c_types
from kernbind._base.errors import Error
from kernbind._core import Function, NativeModule
from kernbind._loading import command_line
from kernbind._loading.module import Module


def add_arguments(parser: argparse.ArgumentParser) -> None:
    command_line.add_source(parser)
    parser.add_argument("--arch", metavar="sm_90", help="build for this GPU, which may be absent")
    parser.add_argument("--json", action="store_true", help="print it all as JSON")


def _overloads(name: str, function: Function, has_gpu: bool) -> Iterator[dict[str, Any]]:
    for overload in function._describe():
        facts = None
        if has_gpu and overload["is_kernel"] and not overload["template_parameters"]:
            with contextlib.suppress(Error):  # facts() refuses an overloaded kernel.
                facts = function.facts()._asdict()
        yield {"name": name, **overload, "facts": facts}


def _struct(native: NativeModule, name: str, about: c_types.Description) -> dict[str, Any]:
    members = [
        {"name": member, "type": c_types.describe(native, kind).name, "offset": offset}
        for member, kind, offset, _ in about.members
    ]
    return {"name": name, "size": about.size, "members": members}


def _describe(module: Module, has_gpu: bool) -> dict[str, list[Any]]:
    native = module._kb_symbols.native
    found: dict[str, list[Any]] = {"functions": [], "structs": [], "enums": [], "globals": []}
    for name, kind, number in native.symbols():
        if kind == "function":
            found["functions"] += _overloads(name, native.find(f"::{name}"), has_gpu)
            continue
        about = c_types.describe(native, number if kind == "type" else native.variable_type(number))
        if kind == "variable":
            found["globals"].append({"name": name, "type": about.name, "size": about.size})
        elif about.kind == c_types.ENUM:
            found["enums"].append({"name": name, "values": dict(about.members)})
        else:
            found["structs"].append(_struct(native, name, about))
    return found


def _function_lines(function: dict[str, Any], with_symbol: bool) -> Iterator[str]:
    yield function["signature"]
    notes = [function["doc"], function["location"]]
    if function["instances"]:
        notes.append("instances: " + ", ".join(function["instances"]))
    if with_symbol and function["symbol"] != function["name"]:
        notes.append(f"its symbol is {function['symbol']}")
    if facts := function["facts"]:
        spills = "" if facts["spill_bytes"] is None else "{spill_bytes} bytes of spills, "
        about = "{registers} registers, " + spills + "{shared_bytes} bytes of shared memory; "
        about += "blocks of {suggested_block} give {occupancy:.0%} occupancy"
        notes.append(about.format(**facts))
    if function["refusal"]:
        notes.append(f"cannot be called: {function['refusal']}")
    yield from (textwrap.indent(note, "    ") for note in notes if note)


def _struct_lines(struct: dict[str, Any]) -> Iterator[str]:
    yield "{name}, {size} bytes".format(**struct)
    yield from ("    {offset:>4}  {type} {name}".format(**member) for member in struct["members"])


def _enum_line(enum: dict[str, Any]) -> str:
    return f"{enum['name']}: " + ", ".join(f"{n} = {v}" for n, v in enum["values"].items())


def _heading(file: str, device: str, about: dict[str, Any]) -> str:
    if about["origin"] == "source":
        compiler = f", compiled by {about['compiled_by']}" if about["compiled_by"] else ""
        why = f"\nnvcc is needed for {about['why_nvcc']}" if about["why_nvcc"] else ""
        return f"{file}, for {device}{compiler}{why}"
    heading = f"{file}, a {about['origin']} for {', '.join(about['targets'] or [about['target']])}"
    return heading + (f"\nneeds {', '.join(about['needs'])}" if about["needs"] else "")


def run(options: argparse.Namespace) -> int:
    module = command_line.load(options, inspect=True)
    about = module._kb_symbols.native.about()
    runs = about["origin"] == "source" and not options.arch
    if runs:  # Kernel facts and missing symbols are known only once the code is loaded.
        module = command_line.load(options)
    found = _describe(module, has_gpu=runs and module.device != "cpu")
    device = options.arch or module.device
    status = 1 if about["problems"] else 0
    if options.json:
        print(json.dumps({"file": options.file, "device": device, **about, **found}, indent=2))
        return status
    is_library = about["origin"] == "library"
    sections = {
        "functions": [
            line
            for function in found["functions"]
            for line in _function_lines(function, is_library)
        ],
        "structs": [line for struct in found["structs"] for line in _struct_lines(struct)],
        "enums": [_enum_line(enum) for enum in found["enums"]],
        "globals": ["{type} {name}".format(**variable) for variable in found["globals"]],
        "cannot be loaded": about["problems"],
    }
    print(command_line.printable(_heading(options.file, device, about)))
    for title, lines in sections.items():
        if lines:
            print(f"\n{title}:\n" + textwrap.indent(command_line.printable("\n".join(lines)), "  "))
    return status
