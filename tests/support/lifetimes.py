"""For the tests of how long frameworks keep ops."""

import gc

import kernbind as kb

AMPLIFY = """
__constant__ float gain;
__global__ void amplify(float *y, const float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = gain * x[i];
}"""


def libraries_alive():
    for _ in range(3):  # Each round lets a framework's caches let go of more.
        gc.collect()
    return sum(type(x) is kb._core.NativeModule for x in gc.get_objects())
