"""A PyTorch, CuPy or NumPy that is too old is refused by version, and other arrays still work."""

import pytest

from kernbind._base import versions

SOURCE = """
    __device__ int calls;
    __global__ void twice(float *y, const float *x, int n) { *y = 2 * *x, calls++; }
"""
PRELUDE = """
        import sys, types, numpy as np, kernbind as kb
        from kernbind._runtime import captures
        from kernbind._base import readers

        def refuses(ways, message):
            for number, way in enumerate(ways):
                try:
                    way()
                except kb.Error as error:
                    assert message in str(error), (number, error)
                else:
                    raise AssertionError(number)

        def check(array, message, *more):
            m, x = kb.load_source(sys.argv[1], device="cpu"), np.ones(1, "f")
            op = m.twice.op("x[n] -> y[n]", block=1)
            ways = (
                lambda: m.twice[1, 1](x, array, 1),
                lambda: op(array),
                lambda: op(x, out=array),
                lambda: op.tune(array, block=[1]),
                lambda: kb.ops.add(array, array),
                lambda: kb.ops.matmul(array, array),
                lambda: kb.asarray(array),
                *(lambda way=way: way(op) for way in more),
            )
            for _ in range(2):
                refuses(ways, message)
                m.calls[...], own = 0, kb.asarray(x, device="cpu")
                with kb.Graph(device="cpu") as graph:
                    m.twice[1, 1](own, own, 1)
                graph.launch()
                assert (op(x)[0], op([3.0])[0], own.item(), m.calls[...]) == (2, 6, 2, 3)
                assert kb.ops.matmul(x, x) == 1
"""


@pytest.mark.parametrize(
    ("name", "older", "oldest"),
    [
        ("torch", "2.3.1+cu121", "2.4.0a0+git1f2e"),
        ("torch", "1.13.1", "2.10.0"),
        ("cupy", "12.3.0", "13.0.0rc1"),
        ("numpy", "1.22.4", "2.0.0"),
    ],
)
def test_versions_are_compared_as_numbers(name, older, oldest):
    versions.require(name, oldest)
    with pytest.raises(versions.UnsupportedError, match=f"pip install '?{name}"):
        versions.require(name, older)


def test_pytorch(run_python):
    script = """
        import torch
        torch.__version__ = "2.2.2"
        del torch.compiler.is_dynamo_compiling, torch.library.register_fake
        del torch.utils._python_dispatch.is_in_torch_dispatch_mode
        check(
            torch.ones(1),
            "PyTorch 2.2.2 is too old: kernbind needs 2.4 or later",
            lambda op: op.torch_op,
            lambda op: op(torch.ones(1, requires_grad=True)),
            lambda op: torch.fx.symbolic_trace(lambda x: op(x)),
            lambda op: torch.fx.symbolic_trace(lambda x: kb.ops.add(x, x)),
        )
        torch._utils.is_compiling = lambda: True  # As its torch.compile reads this function.
        refuses([lambda: kb.ops.add([1], [2])], "PyTorch 2.2.2 is too old")
    """
    run_python(PRELUDE + script, SOURCE)


def test_cupy(run_python):
    """CuPy 12 cannot be imported without a driver. Its get_current_stream takes no device."""
    script = """
        class ndarray:
            dtype, shape = np.dtype("f"), (1,)
        cupy = sys.modules["cupy"] = types.ModuleType("cupy")
        cupy.__version__, cupy.ndarray = "12.3.0", ndarray
        cupy.cuda = types.SimpleNamespace(
            get_current_stream=lambda: None, Stream=(), ExternalStream=()
        )
        check(ndarray(), "CuPy 12.3.0 is too old: kernbind needs 13 or later")
        assert readers.current_stream(0) == 0
        captures.check_capture(0, 0)
    """
    run_python(PRELUDE + script, SOURCE)


def test_numpy(run_python):
    script = """
        import numpy
        numpy.__version__ = "1.22.4"
        try:
            import kernbind
        except Exception as error:
            print(error)
    """
    assert run_python(script).startswith("NumPy 1.22.4 is too old: kernbind needs 1.23 or later")
