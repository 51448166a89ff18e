"""Runs the benchmarks of kernbind and its peers. docs/performance.md describes the method.

Arguments choose the parts to run. The default is PARTS, which leaves out the slow part `scale`.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import loads
from common import show

import kernbind as kb

PARTS = ["calls", "ops", "runtime", "kernels", "loads", "extensions", "cpu"]
NEED_NO_GPU = {"cpu", "scale"}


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
        print("running only the CPU benchmarks: the rest need a GPU, PyTorch, JAX, CuPy and Triton")
        names = ["cpu"]
    arch = "" if NEED_NO_GPU.issuperset(names) else gpu_architecture()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNBIND_CACHE_DIR"] = f"{scratch}/cache"
        for part in [importlib.import_module(name) for name in names]:
            show(part.measure(Path(scratch), arch))


if __name__ == "__main__":
    main()
