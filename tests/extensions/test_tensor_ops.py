"""Ops made from tensor functions, and such functions in bundles and wheels."""

import pickle

import numpy as np
import pytest

import kernbind as kb
from kernbind._packaging import package
from support.frameworks import gradients, torch_capture
from support.loading import load_once, module_fixture

SOURCE = "tensor_functions.cu"
BOTH = "a[*n], b[*n] -> total[*n], difference[*n]"
m = module_fixture(SOURCE)


def floats(*values):
    return np.array(values, np.float32)


def compiled(xp, function):
    package = __import__(xp.name)
    if xp.name == "torch":
        return package.compile(function, fullgraph=True, backend="aot_eager")
    return package.jit(function) if xp.name == "jax" else package.function(function)


def test_outputs_name_results_or_parameters(xp):
    m, a, b = xp.ops(SOURCE), xp.array([[1, 2], [3, 4]]), xp.array([[1, 1], [2, 2]])
    both = m.sum_and_difference.op(BOTH)
    for _ in range(3):  # Later calls allocate the results in the outputs' own memory.
        total, difference = both(a, b)
        assert (xp.list(total), xp.list(difference)) == ([[2, 3], [5, 6]], [[0, 1], [1, 2]])
    assert xp.list(m.add_into.op("a[*n], b[*n] -> c[*n]")(a, b, 2)) == [[3, 4], [7, 8]]
    assert xp.list(m.copy_transposed.op("x[r, c] -> y[c, r]")(a)) == [[1, 3], [2, 4]]
    assert xp.list(m.second_row.op("x[r, c] -> y[c]")(a)) == [3, 4]
    assert xp.list(m.maybe_biased.op("x[*n] -> y[*n]")(a)) == [[1, 2], [3, 4]]
    assert xp.list(m.maybe_biased.op("x[*n], bias[*n] -> y[*n]")(a, b)) == [[2, 3], [5, 6]]
    assert xp.list(m.wipe.op("x[*n] -> x[*n]")(a)) == [[0, 0], [0, 0]]
    assert xp.list(a) == [[1, 2], [3, 4]]


def test_compiling_and_gradients(differentiable):
    xp = differentiable
    plus = xp.ops(SOURCE).plus.op("x[*n], y[*n] -> z[*n]")

    @plus.vjp
    def _(grad, z, x, y, times):
        return grad, grad * times

    a, b = xp.array([1, 2]), xp.array([3, 4])
    assert xp.list(compiled(xp, lambda a, b: plus(a, b, times=2.0) * 2)(a, b)) == [14, 20]
    assert [xp.list(g) for g in gradients(xp, plus, a, b)] == [[1, 1], [10, 10]]


def test_a_result_is_made_in_its_output(device, torch):
    m = kb.load_source(
        """
        #include <ATen/ATen.h>
        at::Tensor own_address(const at::Tensor &x) {
            auto decoy = at::empty_like(x), y = at::empty_like(x);
            int64_t address = int64_t(y.data_ptr());
            cudaMemcpy(y.data_ptr(), &address, sizeof address, cudaMemcpyHostToDevice);
            return y;
        }
        """,
        device=device,
    )
    op, x = m.own_address.op("x[1] -> y[1]"), torch.zeros(1, dtype=torch.int64, device=device)
    op(x)
    y = op(x)
    assert y.item() == y.data_ptr()


def test_a_static_keeps_a_result_of_its_own(load):
    op = load("kept_tensors.cu").remembered.op("x[n] -> y[n]")
    op(floats(1, 2))[...] = 0
    assert op(floats(3, 4)).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("name", "contract", "message"),
    [
        ("copy_flat", "x[r, c] -> y[r, c]", r"returned the shape \(2,\) for 'y', .* says \(1, 2\)"),
        ("mixed", "x[r, c] -> y[c]", r"returned int32 for 'y', .* says float32; write y: int32\["),
        ("copy_flat", "x[r, c] -> y[c], z[c]", "returned 1 tensor, and the contract names 2"),
        ("wipe", "x[r, c] -> y[c]", "the contract has 'y', which is not a parameter"),
        ("add", "a[r, c] -> y[r, c]", "'b'.* is left out"),
    ],
)
def test_a_contract_that_the_function_breaks(m, name, contract, message):
    with pytest.raises(kb.Error, match=message):
        m[name].op(contract)(floats([1, 2]))


def test_a_stated_dtype_and_out(m):
    assert m.mixed.op("x[n] -> y: int32[2]")(floats(1)).dtype == np.int32
    a, b = floats(1, 2), floats(5, 5)
    m.sum_and_difference.op(BOTH)(a, b, out=(b, a))
    assert (b.tolist(), a.tolist()) == ([6, 7], [-4, -3])


def test_pickling_an_op(m):
    op = pickle.loads(pickle.dumps(m.axpy.op("a[n], b[n] -> y[n]")))
    assert op(floats(1), floats(4)).tolist() == [3]


def test_a_graph_replays_an_op(m, device):
    a = kb.asarray(floats(1, 2), device=device)
    with kb.Graph(device) as graph:
        total, difference = m.sum_and_difference.op(BOTH)(a, a)
    a[...] = floats(10, 20)
    graph.launch()
    assert (total.tolist(), difference.tolist()) == ([20, 40], [0, 0])


@pytest.mark.gpu
def test_pytorch_captures_an_op(torch):
    op, x = load_once(SOURCE, "cuda").sum_and_difference.op(BOTH), torch.ones(3, device="cuda")
    op(x, x)
    with torch_capture() as graph:
        total, difference = op(x, x)
    x.fill_(4)
    graph.replay()
    assert (total.tolist(), difference.tolist()) == ([8] * 3, [0] * 3)


SMALL = """
#include <torch/extension.h>
__global__ void double_kernel(float *y) { y[threadIdx.x] *= 2; }
torch::Tensor doubled(torch::Tensor x, int times = 1 + 0) {
    auto y = x + 1;
    while (times--) double_kernel<<<1, y.numel()>>>(y.data_ptr<float>());
    return y;
}
PYBIND11_MODULE(small, m) { m.def("forward", &doubled); }
"""


def test_a_shipped_module_needs_no_compiler(device, tmp_path, write_file, run_python):
    arch = "cpu" if device == "cpu" else "{}{}".format(*kb.devices()[0].capability)
    source = write_file("small.cu", SMALL)
    package.write("small", [source], tmp_path / "small", archs=arch, libraries=())
    assert "forward" in (tmp_path / "small/__init__.pyi").read_text()
    script = """
        import sys, numpy as np
        sys.path.append(sys.argv[1])
        import small
        x = np.float32([1, 2])
        print(small.forward(x), small.doubled.op("x[n] -> y[n]")(x, 2))
    """
    assert run_python(script, tmp_path, CXX="no-such-compiler") == "[4. 6.] [ 8. 12.]\n"
