"""Trains one small model in each framework that you name, and prints the first and last loss.

python train.py torch jax tensorflow
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
from layernorm import layernorm

STEPS, RATE = 40, 0.05


def problem() -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """Returns the inputs, the targets and the initial parameters."""
    random = np.random.default_rng(0)
    x, first, last = (random.standard_normal(s, np.float32) for s in [(32, 8), (8, 16), (16, 1)])
    return x, np.tanh(x[:, :1] - x[:, 1:2]), [first, *np.float32([[1] * 16, [0] * 16]), last / 4]


def squared_errors(parameters: list[Any], x: Any, target: Any) -> Any:
    first, weight, bias, last = parameters
    return (layernorm(x @ first, weight, bias).y @ last - target) ** 2


def train_torch() -> Iterator[float]:
    import torch

    x, target, start = problem()
    torch.set_default_device("cuda" if torch.cuda.is_available() else "cpu")
    parameters = [torch.tensor(p, requires_grad=True) for p in start]
    optimizer = torch.optim.SGD(parameters, RATE)
    for _ in range(STEPS):
        loss = squared_errors(parameters, torch.tensor(x), torch.tensor(target)).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def train_jax() -> Iterator[float]:
    import jax

    jax.config.update("jax_default_matmul_precision", "float32")
    x, target, parameters = problem()
    step = jax.jit(jax.value_and_grad(lambda p: squared_errors(p, x, target).mean()))
    for _ in range(STEPS):
        loss, grads = step(parameters)
        parameters = [p - RATE * g for p, g in zip(parameters, grads, strict=True)]
        yield float(loss)


def train_tensorflow() -> Iterator[float]:
    import tensorflow as tf

    x, target, start = problem()
    parameters = [tf.Variable(p) for p in start]

    @tf.function
    def step() -> Any:
        with tf.GradientTape() as tape:
            loss = tf.reduce_mean(squared_errors(parameters, tf.constant(x), target))
        for parameter, grad in zip(parameters, tape.gradient(loss, parameters), strict=True):
            parameter.assign_sub(RATE * grad)
        return loss

    for _ in range(STEPS):
        yield float(step())


if __name__ == "__main__":
    trainers = {"torch": train_torch, "jax": train_jax, "tensorflow": train_tensorflow}
    for name in sys.argv[1:] or trainers:
        first_loss, *_, last_loss = trainers[name]()
        print(f"{name} {first_loss:.6f} {last_loss:.6f}")
