"""Defines the ops behind `kb.ops`, as contracts on the sources in kernels/. Each is made lazily."""

import functools
import os
from collections.abc import Callable
from typing import Any

from kernbind import _core
from kernbind._base.errors import DeviceError
from kernbind._base.locks import fork_safe_lock
from kernbind._loading.load import load
from kernbind._op import array_api
from kernbind._op.op import Op
from kernbind._runtime.devices import devices

_PREFIX = "builtin_"
_FOLDER = os.path.join(os.path.dirname(_core.__file__), "kernels")
_HOPPER = 9, 0
_RGB_OR_RGBA = "channels == 3 or channels == 4"
_THREAD_PER_16_BYTES = {"threads": "cdiv(n * sizeof(T), 16)", "block": 256}

# The size of matmul's workspace. It holds partial sums over slices of K, and the "planes": the two
# float16 matrices that each operand is split into. The launcher picks a method that fits, so too
# small a size only costs speed.
_BYTES_FOR_SLICES = f"min(4 * batch * m * n * (k // 32), {32 << 20})"
_BYTES_FOR_PLANES = (
    "min(1, k // 256, m // 48, n // 48) * (1024 + min(1, k // 1025) * 144 * 65536"
    " + batch * (16 * cdiv(m, 128) * cdiv(n, 128)"
    " + (cdiv(m, 128) + cdiv(n, 128)) * (32768 * cdiv(k, 64) + 1024)))"
)

_lock = fork_safe_lock()


@functools.cache
def has_default_gpu() -> bool:
    return _core.choose_device("auto") >= 0


@functools.cache
def _module(name: str, device: str = "auto") -> Any:
    path = os.path.join(_FOLDER, f"{name}.cu")
    if name != "matmul":
        return load(path, device=device)
    # A product uses few of the kernels, so each is compiled at its first use. The first product
    # also waits for the host code, which compiles in two thirds of the time with -O1.
    return load(path, device=device, defines={"KB_COMPILE_AT_USE": 1}, options=["-O1"])


def _add(contract: str, backward: Callable[..., Any], **bind: object) -> Op:
    bind = {"a_step": "stride(a, 0)", "b_step": "stride(b, 0)"} | bind
    op: Op = _module("add").add.op(contract, bind=bind, **_THREAD_PER_16_BYTES)
    op.vjp(backward)
    return op


def _add_number() -> Op:
    function = _module("add").add
    op: Op = function.op("a[*n] -> c[*n]", bind={"a_step": "stride(a, 0)"}, **_THREAD_PER_16_BYTES)
    op.vjp(lambda grad, output, a, b: grad)
    return op


def _rgb_to_gray() -> Op:
    op: Op = _module("rgb_to_gray").rgb_to_gray.op(
        "image[*n, channels] -> gray[*n]",
        bind={"pixel_step": "stride(image, 0)", "channel_step": "stride(image, 1)"},
        requires=_RGB_OR_RGBA,
        **_THREAD_PER_16_BYTES,
    )
    op.vjp(lambda grad, output, image: OPS["spread_gray"](grad, array_api.length(image, -1)))
    return op


def _spread_gray() -> Op:
    op: Op = _module("rgb_to_gray").spread_gray.op(
        "gray[*n] -> image[*n, channels]", requires=_RGB_OR_RGBA
    )
    op.vjp(lambda grad, output, gray, channels: OPS["rgb_to_gray"](grad))
    return op


def _matmul(may_split: bool) -> Op:
    try:  # Load for a GPU even if the default device is the CPU, since the arrays may be on a GPU.
        m = _module("matmul", "auto" if has_default_gpu() else "cuda")
    except DeviceError:  # There is no GPU, but a program exported on a GPU may still need the op.
        m = _module("matmul", "auto")
    may_split = may_split and any(device.capability == _HOPPER for device in devices())
    work_bytes = f"{_BYTES_FOR_SLICES} + {_BYTES_FOR_PLANES}" if may_split else _BYTES_FOR_SLICES
    steps = {
        f"{array}_{axis}_step": f"stride({array}, {i})"
        for array in "ab"
        for i, axis in enumerate(("batch", "row", "column"))
    }
    op: Op = m.matmul.op(
        "a[*batch, m, k], b[*batch, k, n] -> c[*batch, m, n]",
        scratch="work[work_bytes]",
        bind={**steps, "work_bytes": work_bytes, "may_split": may_split},
    )
    op._rename("matmul_5682b267f21d9058" if may_split else "matmul_8e1471afe88186a9")
    op.vjp(
        lambda grad, output, a, b: (
            op(grad, array_api.transposed(b)),
            op(array_api.transposed(a), grad),
        )
    )
    return op


# Exported programs refer to these ops by name, so never change an op's arguments or meaning. In
# PyTorch the name comes from the key below. In JAX it is a hash of the source, so an op whose
# source has changed since the first release calls `_rename` with the name that it had then.
_MAKERS: dict[str, Callable[[], Op]] = {
    "add": lambda: _add(
        "a[*n], b[*n] -> c[*n]", lambda grad, output, a, b: (grad, grad), a_length="n", b_length="n"
    ),
    "add_padded": lambda: _add(
        "a[a_length], b[b_length] -> c[n]",
        lambda grad, output, a, b: tuple(grad[: array_api.length(x, 0)] for x in (a, b)),
        n="max(a_length, b_length)",
    ),
    "add_item": lambda: _add(
        "a[*n], b[] -> c[*n]",
        lambda grad, output, a, b: (grad, array_api.total(grad)),
        a_length="n",
        b_length="n",
        b_step=0,
    ),
    "add_number": _add_number,
    "matmul": lambda: _matmul(may_split=True),
    "matmul_fp32": lambda: _matmul(may_split=False),
    "rgb_to_gray": _rgb_to_gray,
    "spread_gray": _spread_gray,
}


class _Ops(dict[str, Op]):
    def __missing__(self, name: str) -> Op:
        with _lock:
            if name not in self:
                op = _MAKERS[name]()
                op._name = _PREFIX + name  # Not a hash, so the name survives source changes.
                self[name] = op
            return self[name]


OPS = _Ops()


def make_if_named(operator: str) -> Op | None:
    """Returns the built-in op whose PyTorch operator has this name, or None if there is none."""
    name = operator.removeprefix(_PREFIX)
    return OPS[name] if name != operator and name in _MAKERS else None
