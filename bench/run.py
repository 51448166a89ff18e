"""Measures kernbind beside its peers, in one run. docs/performance.md gives the method.

With arguments, it runs only the parts that they name. The part `scale` runs only then.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import loads
from common import Row

import kernbind as kb

PARTS = ["calls", "ops", "runtime", "kernels", "loads", "cpu"]
NEED_NO_GPU = {"cpu", "scale"}


def show(rows: list[Row]) -> None:
    for row in rows:
        verdict = "" if row.met is None else f"{'met' if row.met else 'MISSED'}: {row.target}"
        print(f"{row.name:<54}{row.figure:<36}{verdict}".rstrip(), flush=True)


def gpu_architecture() -> str:
    import torch

    major, minor = torch.cuda.get_device_capability()
    print(f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}")
    os.environ["TORCH_CUDA_ARCH_LIST"] = f"{major}.{minor}"
    return f"sm_{major}{minor}"


def main() -> None:
    show(loads.measure_import())
    names, has_gpu = sys.argv[1:] or PARTS, len(kb.devices()) > 1
    if not has_gpu and not NEED_NO_GPU.issuperset(names):
        print("only the CPU's part runs: the rest need a GPU, with PyTorch, JAX, CuPy and Triton")
        names = ["cpu"]
    arch = "" if NEED_NO_GPU.issuperset(names) else gpu_architecture()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNBIND_CACHE_DIR"] = f"{scratch}/cache"
        for part in [importlib.import_module(name) for name in names]:
            show(part.measure(Path(scratch), arch))


if __name__ == "__main__":
    main()
