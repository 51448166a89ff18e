"""Sources and helpers for the tests of bundles."""

import numpy as np

from support.calls import filled_by

KERNELS_ONLY, WITH_LAUNCHER = "shipped.cu", "shipped_launcher.cu"
STORES_ONE = "__global__ void one(int *x) { *x = 1; }"


def first_item(kernel, *args, dtype=np.int32):
    """Launches one thread on an array of one zero, and returns the array's item."""
    return filled_by(kernel[1, 1], np.zeros(1, dtype), *args)[0]
