"""Call a function, and print or save its results.

The results are the return value and each argument that the function may write, or an op's outputs.
With no FUNCTION, the file's main runs with the words after `--`, and sets the exit status.

examples:
  kernbind run add.cu add_kernel zeros:3 1,2,3 10,20,30 3 --grid 1 --block 32
  kernbind run add.cu add_kernel a.npy b.npy --op "a[*n], b[*n] -> c[*n]" -o c.npy
  kernbind run program.cu -- --size 100
"""

import argparse
import io
import os
import re
import sys
import zipfile
from typing import Any

import numpy as np

from kernbind import _core
from kernbind._base.errors import DeviceError, UnknownNameError
from kernbind._base.wrappers import ref
from kernbind._cli import invocation, values
from kernbind._loading import command_line
from kernbind._loading.command_line import UsageError
from kernbind._loading.module import Module
from kernbind._op.op import Op


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"{values.HELP}\n\n{parser.epilog}"
    invocation.add_arguments(parser, {"nargs": "?", "help": "its C++ name; main by default"})
    command_line.add_check(parser)
    parser.add_argument(
        "-o", "--output", metavar="FILE", help="save one result as .npy, or all as .npz"
    )


def _run_main(module: Module, options: argparse.Namespace) -> int:
    if "main" not in module:
        raise UnknownNameError(
            f"{options.file} has no main; name the function to run, one of: {', '.join(module)}"
        )
    if options.output or options.op or options.grid or options.block:
        raise UsageError("main takes no -o, --op, --grid or --block; put its arguments after --")
    words = [os.fsencode(word) for word in (options.file, *options.words, *options.rest)]
    environment = [name + b"=" + value for name, value in os.environb.items()]
    count = len(module["main"]._describe()[0]["parameters"])
    try:
        return int(module["main"](*[len(words), words, environment][:count]) or 0)
    except DeviceError as error:
        exited = re.fullmatch(r"main\(\): it called exit\((-?\d+)\)", str(error))
        if not exited:
            raise
        return int(exited[1])


def _results(call: invocation.Invocation) -> dict[str, Any]:
    def is_one_result(argument: invocation.Argument) -> bool:
        is_reference = "&" in (argument.parameter.get("type") or "")
        return is_reference and isinstance(argument.value, (int, float, complex))

    given = [ref(x.value) if is_one_result(x) else x.value for x in call.arguments]
    returned = call.bound(given)()
    if isinstance(call.target, Op):
        outputs = call.target._unwrap(returned)
        return dict(zip((item.name for item in call.target._outputs), outputs, strict=True))
    results = {}
    for x, value in zip(call.arguments, given, strict=True):
        if x.parameter.get("is_writable") and value is not None:
            results[x.name] = value.value if isinstance(value, ref) else value
        elif isinstance(value, dict):  # The function may have written through a struct's pointers.
            results |= {f"{x.name}.{k}": v for k, v in value.items() if isinstance(v, list)}
    return results if returned is None else results | {"return": returned}


def _show(results: dict[str, Any]) -> None:
    for name, value in results.items():
        head = f"{name} = " if len(results) > 1 or name != "return" else ""
        if isinstance(value, np.ndarray):
            value = np.array2string(value, 100, separator=", ", prefix=head, floatmode="unique")
        print(command_line.printable(f"{head}{value}"))


def _save_all(file: Any, arrays: dict[str, Any]) -> None:
    """Like np.savez, which cannot save an array named `file`."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                np.save(entry, array)


def _save(results: dict[str, Any], path: str) -> None:
    try:
        arrays = {name: np.asarray(value) for name, value in results.items()}
    except ValueError:  # The rows have different lengths.
        arrays = {}
    is_single = values.names_array(path)
    if (
        (is_single and len(arrays) != 1)
        or not arrays
        or any(x.dtype.hasobject for x in arrays.values())
    ):
        _show(results)
        raise UsageError(
            f"the results are ({', '.join(results)}); a .npy file holds one array of numbers, and "
            "a .npz file one or more"
        )
    content = io.BytesIO()
    if is_single:
        np.save(content, next(iter(arrays.values())))
    else:
        _save_all(content, arrays)
    try:
        _core.write_file(os.fsencode(path), content.getbuffer())
    except OSError:
        _show(results)
        raise
    for name, array in arrays.items():
        print(f"{path}: {name}, {array.dtype} {array.shape}", file=sys.stderr)


def run(options: argparse.Namespace) -> int:
    if options.output is not None and not options.output.lower().endswith((".npy", ".npz")):
        raise UsageError(f"-o needs a name that ends in .npy or .npz, got {options.output!r}")
    if options.host and not options.op:
        raise UsageError("--host needs --op")
    module = command_line.load(options)
    if options.function in (None, "main"):
        return _run_main(module, options)
    results = _results(invocation.prepare(module, options))
    if options.output:
        _save(results, options.output)
    else:
        _show(results)
    return 0
