"""Tensor's operations on large inputs, in graphs, and when they are misused."""

import re

import numpy as np
import pytest

import kernbind as kb
from kernbind.cpp_extension import load_inline
from support.loading import for_gpu, load_once, module_fixture

m = module_fixture("tensor_api.cu")


@pytest.fixture
def small(torch, device):
    return torch.arange(6.0, device=device).view(2, 3)


# These need three steps to reduce or scan, and leave a ragged last part at each.
@pytest.mark.parametrize("shape", [(140_001,), (4_100, 5), (3, 2_049, 4), (65, 65)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_long_dimensions(m, torch, device, shape, dtype):
    seeded = torch.Generator().manual_seed(0)
    x = torch.randint(-8, 8, shape, generator=seeded).to(getattr(torch, dtype))
    for dim in range(x.ndim):
        ordered = x.sort(dim=dim, descending=True, stable=True)
        added = torch.zeros_like(x).scatter_add_(dim, ordered.indices % 3, x)
        expected = [x.sum(dim), x.sum(), *x.max(dim), x.argmin(), x.cumsum(dim), *ordered]
        expected += [(x > 6).nonzero(), added, x * x + 1]
        got = m.along(x.to(device), dim)
        torch.testing.assert_close([each.cpu() for each in got], expected, rtol=0, atol=0)


def test_the_first_nan_is_the_maximum_and_the_minimum(m, torch, device):
    x = torch.zeros(5000)
    x[[33, 2050, 4999]] = torch.nan
    _, _, largest, place, lowest, *_ = m.along(x.to(device), 0)
    assert (largest.isnan().item(), place.item(), lowest.item()) == (True, 33, 33)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_long_products(m, torch, device, dtype):
    seeded = torch.Generator().manual_seed(0)
    a, b = (torch.randint(-2, 3, s, generator=seeded) for s in [(2, 1, 9, 130), (3, 7, 130)])
    a, b = a.to(getattr(torch, dtype)), b.to(getattr(torch, dtype)).mT
    assert torch.equal(m.product(a.to(device), b.to(device)).cpu(), a @ b)


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e5m2", "float8_e4m3fn"])
def test_casts_of_narrow_floats(m, torch, device, name):
    dtype = getattr(torch, name)
    bits = torch.arange(1 << 8 * dtype.itemsize).to(torch.uint8 if "8" in name else torch.int16)
    every = bits.view(dtype)
    wide = every.float()
    exactly = {"rtol": 0, "atol": 0, "equal_nan": True}
    torch.testing.assert_close(m.cast(every.to(device), wide.to(device)).cpu(), wide, **exactly)

    ties = wide[:-1] / 2 + wide[1:] / 2
    x = torch.cat([wide, ties, ties.nextafter(wide[:-1]), ties.nextafter(wide[1:])])
    if name != "float8_e4m3fn":  # What overflow gives for this one depends on PyTorch's version.
        x = torch.cat([x, wide * 1.3, wide * 1e-6, wide * 1e6])
    got = m.cast(x.to(device), every.to(device)).cpu()
    torch.testing.assert_close(got.float(), x.to(dtype).float(), **exactly)


@pytest.mark.parametrize("name", ["float32", "float64", "bfloat16"])
def test_pytorchs_default_dtype(m, torch, device, request, name):
    request.addfinalizer(lambda: torch.set_default_dtype(torch.float32))
    torch.set_default_dtype(dtype := getattr(torch, name))
    assert [x.dtype for x in m.of_default_dtype(torch.tensor([3], device=device))] == [dtype] * 9
    assert [x.dtype for x in m.of_default_dtype(np.int64([3]))] == [np.float32] * 9


def test_pytorchs_other_settings(m, torch, small, request):
    request.addfinalizer(lambda: torch.use_deterministic_algorithms(False))
    request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
    assert m.settings(small, True) == [False, False]
    torch.set_float32_matmul_precision("high")
    torch.use_deterministic_algorithms(True, warn_only=True)
    with pytest.warns(RuntimeWarning, match="settings does not have a deterministic"):
        assert m.settings(small, True) == [True, True]
    torch.use_deterministic_algorithms(True)
    with pytest.raises(RuntimeError, match="settings does not have a deterministic"):
        m.settings(small, True)
    assert m.settings(np.ones(1), True) == [False, False]


def test_literals(m, torch):
    assert [(str(x.dtype), x.tolist()) for x in m.literals()] == [
        ("int64", [1, 2]),
        ("float32", [[1.5], [2.5]]),
        ("int16", [3]),
        ("bool", True),
        ("float64", [1.5]),
        ("float32", [[0, 3], [1, 4]]),
        ("float32", [[1, 1], [2, 0]]),
        ("float32", [[2, 2], [3, 1]]),
    ]


def test_a_source_may_reuse_atens_names(m, small):
    assert m.unfold(small).tolist() == (small * 2).tolist()


def test_a_deleter_runs_once_after_the_last_view(m):
    assert (m.borrow(), m.count_deletions()) == (0, 1)


def test_which_results_require_gradients(m, small):
    assert list(m.tracked(small)) == [True] * 5 + [False] * 6 + [True]


def test_a_write_through_a_view_is_not_hidden_from_autograd(torch):
    source = "at::Tensor f(at::Tensor x) { auto y = at::zeros_like(x); y[0] = x[0]; return y; }"
    x = torch.ones(2, requires_grad=True)
    loss = (x + load_inline("through_view", source, functions=["f"]).f(x)).sum()
    with pytest.raises(RuntimeError, match="cannot differentiate"):
        loss.backward()


def test_printing(m, small):
    assert (
        m.show(small) == "[2, 3] cuda:0 CUDAFloatType Strided 0 1 2 3 4 5\n[ CUDAFloatType{2,3} ]"
    )


MISUSES = [
    "expected scalar type Double but found Float",
    "Dimension out of range (expected to be in range of [-2, 1], but got 2)",
    "TensorAccessor expected 1 dims but tensor has 2",
    "the tensor is undefined",
    "add(): argument 2 is an undefined tensor",
    "view(): shape '[4, -1]' is invalid for input of size 6",
    "use reshape()",
    "Expected all tensors to be on the same device, but found cuda:0 and cpu",
    "The size of tensor a (2) must match the size of tensor b (3) at non-singleton dimension 0",
    "mul_(): result type Float can't be cast to the desired output type Int",
    "a Tensor with 6 elements cannot be converted to Scalar",
    "without overflow",
    "as_strided(): the view is out of bounds",
    "negative dimension -1",
    "overflows 64 bits",
    "Invalid device string",
    "argument #2 'whole' to have the same type as x (while checking arguments for misuse)",
]


@pytest.mark.parametrize("how", range(len(MISUSES)))
def test_misuse(m, small, how):
    with pytest.raises(RuntimeError, match=re.escape(MISUSES[how])):
        m.misuse(small, how)


@pytest.mark.parametrize("bad", [2, -1, 1 << 40])
def test_an_index_out_of_range_is_an_error_and_no_fault(m, torch, device, small, bad):
    with pytest.raises(RuntimeError, match=f"index {bad} is out of bounds for dimension 0"):
        m.pick(small, torch.tensor([0, bad], device=device))
    assert m.pick(small, torch.tensor([1], device=device)).tolist() == [[3, 4, 5]]


@pytest.mark.parametrize(("name", "lack"), [("convolve", "at::conv2d"), ("soften", "at::softmax")])
def test_a_lacking_operation_is_refused_by_name(m, small, name, lack):
    with pytest.raises(kb.Error, match=lack):
        getattr(m, name)(small)


def test_a_graph_replays_operations(m, device):
    x, out = (
        kb.asarray([1.0] * 128, "float32", device=device),
        kb.zeros(128, "float32", device=device),
    )
    with kb.Graph(device=device) as graph:
        m.normalize(x, out)
    assert not any(out.tolist())
    graph.launch()
    assert out.tolist() == [(i + 1) / 128 for i in range(128)]


@pytest.mark.gpu
def test_a_graph_refuses_operations_that_wait():
    m = load_once("tensor_api.cu", "cuda")
    x, index = kb.zeros(3, "float32", device="cuda"), kb.zeros(1, "int64", device="cuda")
    with kb.Graph(device="cuda"):
        with pytest.raises(RuntimeError, match="waits for the GPU to read a value"):
            m.largest(x)
        with pytest.raises(RuntimeError, match="waits for the GPU to validate the indices"):
            m.pick(x, index)


@pytest.mark.needs("nvcc")
def test_it_compiles_for_a_gpu():
    assert for_gpu("tensor_api.cu").along
