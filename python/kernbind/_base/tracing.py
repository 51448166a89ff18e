"""Detects whether a framework is tracing this thread's code to make a graph of it."""

import sys

from kernbind._base import torch_tensors, versions


def is_dynamo_tracing() -> bool:
    """Whether Dynamo, torch.compile's front end, is tracing this code."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    try:
        # Use getattr: Dynamo before 2.3 cannot trace a caught AttributeError, and would fail before
        # _frameworks/torch/dynamo.py could report that it is too old.
        ask = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
    except AttributeError:  # PyTorch has neither function, or another thread is importing it.
        return False
    return bool(ask())


def is_proxy(value: object) -> bool:
    """Whether `value` is a placeholder made by torch.fx.symbolic_trace."""
    return isinstance(value, getattr(sys.modules.get("torch.fx"), "Proxy", ()))


def is_torch_tracing(a: object, b: object = None) -> bool:
    """Equals `is_dynamo_tracing() or is_proxy(a) or is_proxy(b)`, but is faster."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    try:
        proxy = torch.fx.Proxy
        ask = getattr(torch.compiler, "is_dynamo_compiling", is_dynamo_tracing)
        return ask() or isinstance(a, proxy) or isinstance(b, proxy)
    except AttributeError:
        return is_proxy(a) or is_proxy(b)


def tracing_framework() -> str | None:
    """Names the framework that is tracing this thread's code, as under jax.jit; or None."""
    jax, tf = sys.modules.get("jax._src.core"), sys.modules.get("tensorflow")
    if jax and not jax.trace_state_clean():
        versions.require("jax")
        if jax.unsafe_am_i_under_a_jit():
            return "jax"
    if tf and tf.inside_function():
        return "tensorflow"
    torch = sys.modules.get("torch")
    return "torch" if torch and torch_tensors.is_tracing(torch) else None
