"""Measures call overhead: launches a 256-element add through kernbind and through each peer."""

import ctypes
from pathlib import Path

import cupy
import torch
import triton
import triton.language as tl
from common import CALLS, HERE, Row, bundle_of, interleaved, nvcc_shared, repeat, require
from cuda.core import Device, LaunchConfig, Program, ProgramOptions, launch
from extensions import built_by_pytorch

import kernbind as kb

N = 256
KERNEL = (HERE / "add_kernel.cu").read_text()
BARE = "bare cuLaunchKernel loop in C"
OURS = "kernbind k[grid, block](...)"
OURS_LAUNCHER = "kernbind host launcher"
OURS_CUPY = "kernbind k[grid, block](...), CuPy arrays"
BUNDLED = {name: f"{name}, from a bundle" for name in (OURS, OURS_LAUNCHER)}
CTYPES = "ctypes host launcher"


@triton.jit
def triton_add(c, a, b, n):  # noqa: ANN001, ANN201 (Triton would interpret annotations)
    i = tl.arange(0, 256)
    tl.store(c + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


def measure(scratch: Path, arch: str) -> list[Row]:
    a, b, c = (torch.rand(N, device="cuda") for _ in range(3))
    nvcc_shared("bare_loop.cu", scratch / "bare.so", "-O2", "-lcuda", arch=arch)
    nvcc_shared("add_launcher.cu", scratch / "launcher.so", "-O2", arch=arch)
    bare, library = ctypes.CDLL(scratch / "bare.so"), ctypes.CDLL(scratch / "launcher.so")
    library.launch_add.argtypes = [ctypes.c_void_p] * 3 + [ctypes.c_int]
    bare.bare_loop.argtypes = [*library.launch_add.argtypes, ctypes.c_int]

    device = Device()
    device.set_current()
    program = Program(KERNEL, "c++", ProgramOptions(arch=arch))
    names = {
        **dict(c=c, a=a, b=b, n=N),
        **dict(zip(["cc", "ca", "cb"], map(cupy.from_dlpack, (c, a, b)), strict=True)),
        "m": kb.load(HERE / "add_kernel.cu"),
        "launcher": kb.load(HERE / "add_launcher.cu"),
        "m_kb": kb.load(bundle_of("add_kernel.cu", scratch, arch)),
        "launcher_kb": kb.load(bundle_of("add_launcher.cu", scratch, arch)),
        "library": library,
        "extension": built_by_pytorch(scratch)[0],
        "raw": cupy.RawKernel(KERNEL, "add_kernel"),
        "n32": cupy.int32(N),
        "launch": launch,
        "stream": device.default_stream,
        "config": LaunchConfig(grid=1, block=256),
        "core": program.compile("cubin").get_kernel("add_kernel"),
        "triton_add": triton_add,
    }
    pointers = "c.data_ptr(), a.data_ptr(), b.data_ptr()"
    loops = {
        BARE: lambda: bare.bare_loop(c.data_ptr(), a.data_ptr(), b.data_ptr(), N, CALLS),
        OURS: repeat("m.add_kernel[1, 256](c, a, b, n)", names),
        OURS_LAUNCHER: repeat("launcher.launch_add(c, a, b, n)", names),
        BUNDLED[OURS]: repeat("m_kb.add_kernel[1, 256](c, a, b, n)", names),
        BUNDLED[OURS_LAUNCHER]: repeat("launcher_kb.launch_add(c, a, b, n)", names),
        OURS_CUPY: repeat("m.add_kernel[1, 256](cc, ca, cb, n)", names),
        "PyTorch extension": repeat("extension.add(c, a, b, n)", names),
        CTYPES: repeat(f"library.launch_add({pointers}, n)", names),
        "cuda.core, raw pointers": repeat(f"launch(stream, config, core, {pointers}, n32)", names),
        "CuPy RawKernel, CuPy arrays": repeat("raw((1,), (256,), (cc, ca, cb, n32))", names),
        "Triton": repeat("triton_add[(1,)](c, a, b, n)", names),
    }
    for name, loop in loops.items():
        c.fill_(float("nan"))
        loop()
        require(torch.equal(c, a + b), name)

    cost = interleaved(loops, torch.cuda.synchronize)
    best_peer = min(cost[name] for name in cost if name != BARE and "kernbind" not in name)
    targets = {
        OURS: ("<= 1.25x, ahead of every peer", cost[OURS] <= min(1.25 * cost[BARE], best_peer)),
        OURS_LAUNCHER: ("<= ctypes", cost[OURS_LAUNCHER] <= cost[CTYPES]),
    }
    for source, bundled in BUNDLED.items():
        ratio = cost[bundled] / cost[source]
        targets[bundled] = f"<= 1.03x the source's: {ratio:.3f}x", ratio <= 1.03
    ratio = cost[OURS_LAUNCHER] / cost[BUNDLED[OURS_LAUNCHER]]  # nvcc built the bundle.
    met = targets[OURS_LAUNCHER][1] and ratio <= 1.03
    targets[OURS_LAUNCHER] = f"<= ctypes, and 1.03x nvcc's: {ratio:.3f}x", met
    return [
        Row(
            f"call: {name}",
            f"{cost[name]:.2f} us, {cost[name] / cost[BARE]:.2f}x",
            *targets.get(name, ()),
        )
        for name in loops
    ]
