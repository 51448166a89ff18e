"""One way to make arrays, read them and take gradients in every framework."""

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
        """As NumPy's, once it has proved to be this framework's, on this device."""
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
    library = require(name)
    if name == "torch":
        return Framework(name, device, lambda x: library.from_numpy(x).to(device), library.Tensor)
    if name == "jax":
        return Framework(name, device, library.device_put, library.Array)
    if name == "tensorflow":
        return Framework(name, device, library.constant, library.Tensor)
    return Framework(name, device, library.asarray, library.ndarray)


def torch_capture(graph):
    """JAX polls its streams on a thread of its own. During a capture in PyTorch's default mode,
    that fails both the capture and JAX."""
    import torch

    return torch.cuda.graph(graph, capture_error_mode="thread_local")


def gradients(xp, function, *arrays):
    """Of the sum of the function's result, by each array."""
    library = __import__(xp.name)
    if xp.name == "torch":
        leaves = [x.clone().requires_grad_() for x in arrays]
        return library.autograd.grad(function(*leaves).sum(), leaves, materialize_grads=True)
    if xp.name == "jax":
        return library.grad(lambda *x: function(*x).sum(), tuple(range(len(arrays))))(*arrays)
    with library.GradientTape() as tape:
        tape.watch(arrays)
        result = function(*arrays)
    return tape.gradient(result, arrays, unconnected_gradients="zero")
