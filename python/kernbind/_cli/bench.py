"""Time a function, and compare its bandwidth with the device's ceiling.

Arrays are copied to the device first, except those in --host. The bandwidth assumes that each array
is read or written once, unless --bytes gives the count. The ceiling is the bandwidth of a large
copy on the same device, measured in the same run, counting both reads and writes. If the function
updates an array in place, each call gets the previous call's result.

example:
  kernbind bench add.cu add_kernel rand:50000000 rand:50000000 --op "a[*n], b[*n] -> c[*n]"
"""

import argparse
import json
from typing import Any

import numpy as np

import kernbind as kb
from kernbind._cli import invocation, values
from kernbind._loading import command_line
from kernbind._loading.command_line import UsageError
from kernbind._op.op import Op

_GPU_COPY_BYTES, _CPU_COPY_BYTES = 1 << 30, 1 << 28  # Far larger than any cache.


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = f"{values.HELP}\n\n{parser.epilog}"
    invocation.add_arguments(parser, {"help": "its C++ name"})
    parser.add_argument("--bytes", type=int, help="the bytes that one call reads and writes")
    parser.add_argument("--seconds", type=float, default=0.5, help="how long to run (default: 0.5)")
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")


def _ceiling(device: Any, seconds: float) -> float:
    """Measures the bandwidth of a large copy on the device, in GB/s."""
    most = (
        _CPU_COPY_BYTES if device.id == "cpu" else min(_GPU_COPY_BYTES, device.free_memory() // 4)
    )
    source, target = (kb.zeros(min(most, device.memory // 8), "uint8", device) for _ in range(2))
    timing = kb.bench(lambda: target.__setitem__(..., source), seconds=seconds, device=device)
    return 2 * source.nbytes / timing.median / 1e6


def _placed(call: invocation.Invocation, host_names: str | None) -> list[Any]:
    stay = {name.strip() for name in (host_names or "").split(",")}

    def place(name: str, value: Any) -> Any:
        moves = isinstance(value, np.ndarray) and value.ndim and name not in stay
        return kb.asarray(value, device=call.module.device) if moves else value

    return [place(argument.name, argument.value) for argument in call.arguments]


def run(options: argparse.Namespace) -> None:
    if options.bytes is not None and not 0 <= options.bytes < 1 << 64:
        raise UsageError("--bytes must be a count of bytes")
    call = invocation.prepare(command_line.load(options), options)
    device = next(d for d in kb.devices() if d.id == call.module.device)
    given = _placed(call, options.host)
    function = call.bound(given)
    returned = function()
    outputs = call.target._unwrap(returned) if isinstance(call.target, Op) else ()
    size = sum(x.nbytes for x in (*given, *outputs) if isinstance(x, (kb.Array, np.ndarray)))
    size = size if options.bytes is None else options.bytes
    timing = kb.bench(function, seconds=options.seconds, device=device)
    bandwidth, ceiling = size / timing.median / 1e6, _ceiling(device, min(options.seconds, 0.2))
    if options.json:
        figures = {"median_ms": timing.median, "spread_ms": timing.spread, "calls": timing.calls}
        rates = {"bytes": size, "gb_per_s": bandwidth, "ceiling_gb_per_s": ceiling}
        print(json.dumps({"function": options.function, "device": device.id} | figures | rates))
        return
    print(
        f"{options.function} on {device.id}" + ("" if device.id == "cpu" else f" ({device.name})")
    )
    print(f"time       {timing}, over {timing.calls} calls")
    share = bandwidth / ceiling
    print(f"bandwidth  {bandwidth:.4g} GB/s, for {size} bytes: {share:.0%} of the ceiling")
    print(f"ceiling    {ceiling:.4g} GB/s, for a copy")
    if share > 1.1:
        print("The arrays fit the device's cache, or the function uses only part of them.")
    elif size and size / ceiling / 1e6 < 0.01:
        print("Arrays this small take less time than a launch; larger ones show the bandwidth.")
