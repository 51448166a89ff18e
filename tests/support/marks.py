"""Marks and parameters for tests that need a GPU or an optional compiler."""

import ctypes
import functools
import shutil

import pytest

needs_nvcc = pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")


@functools.cache
def missing_gpu():
    """Why there is no GPU, asked of the driver and not of kernbind; None if there is one."""
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "no NVIDIA driver"
    return f"the NVIDIA driver reports error {status}" if status else None


def compilers():
    absent = pytest.mark.skipif(not shutil.which("clang++"), reason="clang++ is not on PATH")
    return ["c++", pytest.param("clang++", marks=absent)]
