"""Finds out whether this machine has a GPU, and which."""

import ctypes
import functools

import kernbind as kb


@functools.cache
def missing_gpu():
    """Returns why there is no GPU, or None if there is one. Asks the driver, not kernbind."""
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "no NVIDIA driver"
    return f"the NVIDIA driver reports error {status}" if status else None


def arch_of(device):
    """Returns the `archs=` value that compiles for this machine's "cpu" or "cuda" device."""
    return "cpu" if device == "cpu" else "{}{}".format(*kb.devices()[0].capability)
