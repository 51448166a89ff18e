"""Measures kernbind beside its peers, in one run. docs/performance.md gives the method.

With arguments, it runs only the parts that they name.
"""

import importlib
import os
import sys
import tempfile
from pathlib import Path

import loads
from common import Row

PARTS = ["calls", "ops", "runtime", "kernels", "loads"]


def show(rows: list[Row]) -> None:
    for row in rows:
        verdict = "" if row.met is None else f"{'met' if row.met else 'MISSED'}: {row.target}"
        print(f"{row.name:<54}{row.figure:<36}{verdict}".rstrip(), flush=True)


def main() -> None:
    show(loads.measure_import())
    import torch

    if not torch.cuda.is_available():
        sys.exit("the other benchmarks need a GPU, with PyTorch, JAX, CuPy, Triton and cuda.core")
    parts = [importlib.import_module(name) for name in sys.argv[1:] or PARTS]

    major, minor = torch.cuda.get_device_capability()
    print(f"{torch.cuda.get_device_name()}, CUDA {torch.version.cuda}, PyTorch {torch.__version__}")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["KERNBIND_CACHE_DIR"] = f"{scratch}/cache"
        os.environ["TORCH_CUDA_ARCH_LIST"] = f"{major}.{minor}"
        for part in parts:
            show(part.measure(Path(scratch), f"sm_{major}{minor}"))


if __name__ == "__main__":
    main()
