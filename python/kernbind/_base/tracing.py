"""Whether a framework is tracing this thread's code to make a graph of it."""

import sys

from kernbind._base import torch_tensors, versions


def is_dynamo_tracing() -> bool:
    """Whether torch.compile's front end is reading this code."""
    torch = sys.modules.get("torch")
    if torch is None:
        return False
    try:
        # Before 2.3 the front end cannot catch an error, and must reach dynamo.py's refusal.
        ask = getattr(torch.compiler, "is_dynamo_compiling", None) or torch._utils.is_compiling
    except AttributeError:  # PyTorch is older still, or another thread is importing it.
        return False
    return bool(ask())


def is_proxy(value: object) -> bool:
    """Whether torch.fx.symbolic_trace made it."""
    return isinstance(value, getattr(sys.modules.get("torch.fx"), "Proxy", ()))


def is_torch_tracing(a: object, b: object = None) -> bool:
    """`is_dynamo_tracing`, or `is_proxy` of either, at the cost of one call."""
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
    """The one that is making a graph of this thread's code, as jax.jit and tf.function do."""
    jax, tf = sys.modules.get("jax._src.core"), sys.modules.get("tensorflow")
    if jax and not jax.trace_state_clean():
        versions.require("jax")
        if jax.unsafe_am_i_under_a_jit():
            return "jax"
    if tf and tf.inside_function():
        return "tensorflow"
    torch = sys.modules.get("torch")
    return "torch" if torch and torch_tensors.is_tracing(torch) else None
