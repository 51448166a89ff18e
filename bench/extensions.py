"""Builds and calls one small extension with kernbind.cpp_extension and with PyTorch's builder."""

import functools
import statistics
import tempfile
import time
from pathlib import Path
from types import ModuleType

import torch
from common import HERE, Row, in_new_process, interleaved, repeat, require
from torch.utils import cpp_extension as pytorchs

from kernbind import cpp_extension as ours

DEVICE, REPEATS = "cuda", 3
ARGUMENTS = {
    "cpp_sources": """
        void add(torch::Tensor c, torch::Tensor a, torch::Tensor b, int n);
        torch::Tensor added(torch::Tensor a, torch::Tensor b);
    """,
    "cuda_sources": "".join((HERE / f"add_{x}.cu").read_text() for x in ("kernel", "extension")),
    "functions": ["add", "added"],
    "extra_cflags": ["-O2"],
}

# As for PyTorch's builder, the time starts once the builder is imported and CUDA is running.
FIRST_LOAD = """
    import time, kernbind as kb
    from kernbind.cpp_extension import load_inline
    kb.zeros(1)
    kb.synchronize()
    start = time.perf_counter()
    module = load_inline("add_by_kernbind", **{!r})
    print(time.perf_counter() - start)
    assert type(module.added).__name__ == "Function", "PyTorch's builder took over"
"""


@functools.cache
def built_by_pytorch(scratch: Path) -> tuple[ModuleType, float]:
    """Returns the extension and its build's seconds. That is so slow that the parts share it."""
    folder, start = tempfile.mkdtemp(dir=scratch), time.perf_counter()
    module = pytorchs.load_inline("add_by_pytorch", build_directory=folder, **ARGUMENTS)
    return module, time.perf_counter() - start


def first_load(scratch: Path) -> float:
    caches = {"KERNBIND_CACHE_DIR": tempfile.mkdtemp(dir=scratch), "CUDA_CACHE_DISABLE": "1"}
    return in_new_process(FIRST_LOAD.format(ARGUMENTS), **caches)[0]


def measure(scratch: Path, arch: str) -> list[Row]:
    a, b = (torch.rand(256, device=DEVICE) for _ in range(2))
    modules = {"kernbind": ours.load_inline("add_by_kernbind", **ARGUMENTS)}
    seconds = statistics.median(first_load(scratch) for _ in range(REPEATS))
    modules["PyTorch"], their_seconds = built_by_pytorch(scratch)
    for name, module in modules.items():
        require(torch.equal(module.added(a, b), a + b), f"the extension built by {name}")
    loops = {k: repeat("m.added(a, b)", {"m": m, "a": a, "b": b}) for k, m in modules.items()}
    cost = interleaved(loops, getattr(torch, DEVICE).synchronize)
    times, ratio = their_seconds / seconds, cost["kernbind"] / cost["PyTorch"]
    load, call = "extension, first load", "extension, a call that allocates"
    return [
        Row(f"{load}: kernbind", f"{seconds:.2f} s, {times:.1f}x as fast", ">= 30x", times >= 30),
        Row(f"{load}: PyTorch", f"{their_seconds:.1f} s"),
        Row(f"{call}: kernbind", f"{cost['kernbind']:.2f} us, {ratio:.2f}x", "<= 1x", ratio <= 1),
        Row(f"{call}: PyTorch", f"{cost['PyTorch']:.2f} us"),
    ]
