"""Times an op's call, including the allocation of its output, against each framework's add."""

import os
from collections.abc import Callable
from pathlib import Path

import cupy
import torch
from common import HERE, Row, interleaved, repeat, require

import kernbind as kb

N = 256
EAGER, ADD = "kernbind op", "torch.add"
DISPATCHED, CUSTOM = "kernbind op, through the dispatcher", "torch.library.custom_op"
JITTED, JNP = "kernbind op, jax.jit", "jnp.add, jax.jit"
ON_CUPY, CUPY = "kernbind op, CuPy arrays", "cupy.add"


def measure(scratch: Path, arch: str) -> list[Row]:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax

    m = kb.load(HERE / "add_kernel.cu")
    add, kernel = m.add_kernel.op("a[*n], b[*n] -> c[*n]"), m.add_kernel[1, 256]

    # The peer launches the same kernel with a direct call, the fastest way from Python.
    @torch.library.custom_op("bench::add", mutates_args=())
    def custom(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor:
        c = torch.empty_like(a)
        kernel(c, a, b, N)
        return c

    a, b = (torch.rand(N, device="cuda") for _ in range(2))
    on_cupy = [cupy.from_dlpack(x) for x in (a, b)]
    on_jax = [jax.numpy.asarray(x.cpu().numpy()) for x in (a, b)]
    ways = {
        EAGER: (add, a, b),
        ADD: (torch.add, a, b),
        DISPATCHED: (add.torch_op, a, b),
        CUSTOM: (torch.ops.bench.add.default, a, b),
        JITTED: (jax.jit(add), *on_jax),
        JNP: (jax.jit(jax.numpy.add), *on_jax),
        ON_CUPY: (add, *on_cupy),
        CUPY: (cupy.add, *on_cupy),
    }
    loops: dict[str, Callable[[], None]] = {}
    for name, (f, x, y) in ways.items():
        require(f(x, y).tolist() == (a + b).tolist(), name)
        wait = "f(a, b).block_until_ready()" if name in (JITTED, JNP) else ""
        loops[name] = repeat("f(a, b)", {"f": f, "a": x, "b": y}, then=wait)
    cost = interleaved(loops, torch.cuda.synchronize)

    peers = {EAGER: (ADD, 1.0), DISPATCHED: (CUSTOM, 0.5), JITTED: (JNP, 1.2), ON_CUPY: (CUPY, 0)}
    rows = []
    for name, (peer, limit) in peers.items():
        ratio = cost[name] / cost[peer]
        target = (f"<= {limit}x {peer}", ratio <= limit) if limit else ()
        rows.append(Row(f"op: {name}", f"{cost[name]:.2f} us, {ratio:.2f}x", *target))
        rows.append(Row(f"op: {peer}", f"{cost[peer]:.2f} us"))

    def allocations() -> int:
        return torch.cuda.memory_stats()["allocation.all.allocated"]

    before = allocations()
    add(a, b)
    count = allocations() - before
    return [*rows, Row("op: allocations in a call", str(count), "its one output", count == 1)]
