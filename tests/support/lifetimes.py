"""For the tests of how long a framework keeps an op's module alive."""

import gc

import kernbind as kb
from support.ops import MAP

AMPLIFY = """
__constant__ float gain;
__global__ void amplify(float *y, const float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) y[i] = gain * x[i];
}"""


def amplifier(device, gain, **options):
    """Returns a new module of AMPLIFY with the given gain, and an op of its kernel."""
    m = kb.load_source(AMPLIFY, device=device, **options)
    m.gain[...] = gain
    return m, m.amplify.op(MAP)


def modules_alive():
    for _ in range(3):  # Each round lets a framework's caches let go of more.
        gc.collect()
    return sum(type(x) is kb._core.NativeModule for x in gc.get_objects())
