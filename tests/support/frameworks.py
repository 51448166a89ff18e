"""One way to make arrays, read them and take gradients in every framework."""

import contextlib
from typing import NamedTuple

import numpy as np

from support.loading import load_once


class Framework(NamedTuple):
    name: str
    device: str
    from_numpy: object
    type: type

    def array(self, values, dtype=np.float32):
        return self.from_numpy(np.array(values, dtype))

    def read(self, array):
        """Asserts that the array has this framework's type and device, and converts it to NumPy."""
        assert isinstance(array, self.type)
        if self.name == "torch":
            assert array.device.type == self.device
            return array.detach().cpu().numpy()
        if self.name == "jax":
            assert array.device.platform == {"cuda": "gpu"}.get(self.device, "cpu")
        return array.get() if self.name == "cupy" else np.asarray(array)

    def list(self, array):
        return self.read(array).tolist()

    def ops(self, name="ops.cu"):
        return load_once(name, self.device)


def make_framework(name, device, require):
    package = require(name)
    if name == "torch":
        return Framework(name, device, lambda x: package.from_numpy(x).to(device), package.Tensor)
    if name == "jax":
        return Framework(name, device, package.device_put, package.Array)
    if name == "tensorflow":
        return Framework(name, device, package.constant, package.Tensor)
    return Framework(name, device, package.asarray, package.ndarray)


@contextlib.contextmanager
def torch_capture():
    """Captures into a new PyTorch graph, which it yields. The mode is thread-local: JAX polls its
    streams from another thread, which in the default mode would break both the capture and JAX."""
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        yield graph


def gradients(xp, function, *arrays):
    """Returns the gradient of sum(function(*arrays)) with respect to each array."""
    package = __import__(xp.name)
    if xp.name == "torch":
        leaves = [x.clone().requires_grad_() for x in arrays]
        return package.autograd.grad(function(*leaves).sum(), leaves, materialize_grads=True)
    if xp.name == "jax":
        return package.grad(lambda *x: function(*x).sum(), tuple(range(len(arrays))))(*arrays)
    with package.GradientTape() as tape:
        tape.watch(arrays)
        result = function(*arrays)
    return tape.gradient(result, arrays, unconnected_gradients="zero")
