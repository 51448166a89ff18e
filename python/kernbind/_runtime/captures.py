"""Refuses work that a graph capture would silently miss: a framework's operations inside a
kb.Graph, and kernbind's work on another stream inside PyTorch's or CuPy's capture."""

from __future__ import annotations

import contextlib
import functools
import sys
import types
from collections.abc import Iterator
from typing import Any

from kernbind._base import versions
from kernbind._base.errors import ArgumentValueError

_FRAMEWORKS = {"torch", "cupy", "jax", "tensorflow"}


def _refusal(what: str) -> ArgumentValueError:
    return ArgumentValueError(
        f"a graph cannot capture {what}; do it before or after, or use that framework's graphs"
    )


@functools.cache
def _torch_mode(torch: Any) -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Refusing(TorchDispatchMode):  # type: ignore[misc]
        """Refuses operations on devices of type `kind`, except views and empty allocations."""

        def __init__(self, kind: str) -> None:
            super().__init__()
            self.kind = kind

        def __torch_dispatch__(
            self, function: Any, classes: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            versions.require("torch")
            leaves = torch.utils._pytree.tree_leaves((args, kwargs))
            places = [x.device if isinstance(x, torch.Tensor) else x for x in leaves]
            does_no_work = function.is_view or function.name().startswith(
                ("aten::empty", "aten::new_empty", "prim::")
            )
            if not does_no_work and any(
                isinstance(x, torch.device) and x.type == self.kind for x in places
            ):
                raise _refusal(f"PyTorch's {function}")
            return function(*args, **(kwargs or {}))

    return Refusing


@functools.cache
def _fallback_no_execution() -> Any:
    """Returns a substitute for `jax.no_execution`, which older JAX versions lack. The setting is
    part of jit's cache key, so no cached call can bypass `execute`."""
    from jax._src import config
    from jax._src.interpreters import pxla

    setting = config.bool_state("kernbind_no_execution", False, "", include_in_jit_key=True)
    original = pxla.ExecuteReplicated.__call__

    def execute(*args: Any) -> Any:
        if setting.value:
            raise RuntimeError("no_execution is set")
        return original(*args)

    pxla.ExecuteReplicated.__call__ = execute
    return setting


@contextlib.contextmanager
def _refusing_jax(jax: Any) -> Iterator[None]:
    no_execution = jax.no_execution if hasattr(jax, "no_execution") else _fallback_no_execution()
    try:
        with no_execution(True):
            yield
    except RuntimeError as error:
        if "no_execution" not in str(error):
            raise
        raise _refusal("what JAX runs") from error


def _refuse_tensorflow(kind: str, *args: Any, **named: Any) -> None:
    if named.get("graph") is None:
        raise _refusal(f"TensorFlow's {kind}")


@contextlib.contextmanager
def refusing_frameworks(number: int, decoy: int) -> Iterator[None]:
    """Refuses frameworks' work in this thread while a kb.Graph captures on device `number`.

    `decoy` is a stream that fails the capture if it gets any work, or 0 on the CPU. It is made the
    current stream, to catch CuPy's work and whatever bypasses PyTorch's dispatcher, such as Triton.
    """
    imported = {name: sys.modules[name] for name in _FRAMEWORKS & sys.modules.keys()}
    with contextlib.ExitStack() as stack:
        if torch := imported.get("torch"):
            if decoy and torch.cuda.is_initialized():
                stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(decoy, number)))
            if hasattr(torch._C, "_len_torch_dispatch_stack"):  # PyTorch 1.12 has no modes.
                stack.enter_context(_torch_mode(torch)("cuda" if decoy else "cpu"))
        if decoy and (cupy := imported.get("cupy")):
            stack.enter_context(cupy.cuda.Device(number))
            stack.enter_context(
                cupy.cuda.Stream.from_external(
                    types.SimpleNamespace(__cuda_stream__=lambda: (0, decoy))
                )
                if hasattr(cupy.cuda.Stream, "from_external")
                else cupy.cuda.ExternalStream(decoy)
            )
        if "jax" in imported and not versions.is_too_old("jax"):
            stack.enter_context(_refusing_jax(imported["jax"]))
        if callbacks := sys.modules.get("tensorflow.python.framework.op_callbacks"):
            callbacks.add_op_callback(_refuse_tensorflow)
            stack.callback(callbacks.remove_op_callback, _refuse_tensorflow)
        yield
    for name in (_FRAMEWORKS & sys.modules.keys()) - imported.keys():
        raise _refusal(f"the import of {name}")


def check_capture(number: int, stream: int) -> None:
    """Refuses work on `stream` if PyTorch or CuPy is capturing a different stream of GPU `number`.
    The extension calls this only if either framework's current stream is not the default."""
    torch, cupy = sys.modules.get("torch"), versions.usable("cupy")
    capturing = {}
    if torch and torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        capturing[torch.cuda.current_stream(number).cuda_stream] = "PyTorch", "torch"
    if cupy and (current := cupy.cuda.get_current_stream(number)).ptr and current.is_capturing():
        capturing[current.ptr] = "CuPy", "cupy"
    if capturing and stream not in capturing:
        title, name = capturing.popitem()[1]
        raise ArgumentValueError(
            f"work on kb.Arrays or on a kb.Stream cannot be captured in a graph of {title}'s; "
            f"pass {name}.from_dlpack(array), outside any kb.Stream, or use a kb.Graph"
        )
