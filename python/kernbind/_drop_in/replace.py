"""Puts kernbind's builder in `torch.utils.cpp_extension`, under `kernbind python`."""

import os
from typing import Any

from kernbind import _core
from kernbind._drop_in import build_ext, fall_back, jit
from kernbind._drop_in.extension import cuda_is_cpu


def patch(module: Any) -> None:
    ours = {
        "load": jit.load,
        "load_inline": jit.load_inline,
        "CppExtension": build_ext.CppExtension,
        "CUDAExtension": build_ext.CUDAExtension,
        "BuildExtension": build_ext.BuildExtension,
    }
    fall_back.REPLACED.update({name: getattr(module, name) for name in ours})
    vars(module).update(ours)
    if module.CUDA_HOME is None and cuda_is_cpu():
        # With no CUDA_HOME, a setup.py leaves out its kernels. The CPU needs no toolkit for them.
        nvcc = _core.tools()["nvcc"]
        module.CUDA_HOME = os.path.dirname(os.path.dirname(nvcc or __file__))
