"""The stand-ins for PyTorch's number types, dispatch, accessors and atomics agree with PyTorch."""

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import write_bundle
from support.loading import for_gpu, module_fixture, source_path

m = module_fixture("torch_numbers.cu")
templates = module_fixture("torch_templates.cu")

SIXTEEN_BITS = ["float16", "bfloat16"]
NARROW = [*SIXTEEN_BITS, "float8_e4m3fn", "float8_e5m2"]


def every_value(torch, dtype):
    """Returns the dtype's values, from its bit patterns in order."""
    bits = torch.arange(256**dtype.itemsize)
    return bits.to(torch.int16 if dtype.itemsize == 2 else torch.uint8).view(dtype)


def assert_same(got, expected):
    """Zeros must have the same sign, but any NaN will do."""
    got, expected = (x.cpu().float().numpy() for x in (got, expected))
    np.testing.assert_array_equal(got, expected)
    assert (np.signbit(got) == np.signbit(expected))[got == 0].all()


@pytest.mark.parametrize("in_kernel", [True, False])
@pytest.mark.parametrize("name", NARROW)
def test_conversions_round_as_pytorch_does(torch, m, device, name, in_kernel):
    narrow = every_value(torch, getattr(torch, name))
    wide = torch.empty(len(narrow), device=device)
    m.convert(wide, narrow.to(device), in_kernel)
    assert_same(wide, narrow)

    # Each tie, the floats on either side of it, and numbers beyond the largest.
    values = narrow.float()
    ties = values[1:] / 2 + values[:-1] / 2
    large = torch.finfo(narrow.dtype).max * torch.linspace(1, 1.2, 2049)
    x = torch.cat([values, ties, ties.nextafter(ties * 2), ties.nextafter(ties * 0), large, -large])
    rounded = torch.empty(len(x), dtype=narrow.dtype, device=device)
    m.convert(rounded, x.to(device), in_kernel)
    if name == "float8_e4m3fn":  # It saturates, where older versions of PyTorch gave NaN.
        x = x.clamp(-448, 448)
    assert_same(rounded, x.to(narrow.dtype))


@pytest.mark.parametrize("name", NARROW)
def test_numeric_limits(torch, m, device, name):
    info = torch.finfo(getattr(torch, name))
    like = torch.empty(1, dtype=getattr(torch, name), device=device)
    assert m.limits(like) == [info.min, info.max, info.tiny, info.eps]


@pytest.mark.parametrize("name", SIXTEEN_BITS)
def test_arithmetic_rounds_as_pytorch_does(torch, m, device, name):
    """An integer, and the operand of +=, is rounded first. A float otherwise is not."""
    a = every_value(torch, getattr(torch, name))
    b = a[torch.randperm(len(a), generator=torch.Generator().manual_seed(1))]
    b[::7] = a[::7]
    x, y = a.float(), b.float()
    expected = [x + y, x - y, x * y, x / y, -x, x * 2048, x * 0.1]
    expected += [x + a.new_tensor(0.1).float(), x < y, x >= 0, x == y]
    out = a.new_empty(len(a), len(expected), device=device).T  # The accessor follows strides.
    m.arithmetic(out, a.to(device), b.to(device))
    assert_same(out, torch.stack([row.to(a.dtype) for row in expected]))


@pytest.mark.parametrize("name", ["complex64", "complex128"])
def test_complex_arithmetic(torch, m, device, name):
    seed = torch.Generator().manual_seed(2)
    a, b = torch.randn(2, 64, dtype=getattr(torch, name), generator=seed)
    a[0], b[1] = -4, 1e30j  # A branch cut, and a divisor whose square overflows a float.
    expected = [a + b, 2 - a, a * b, a / b, 1 / a, a.abs()]
    expected += [a.exp(), a.log(), a.sqrt(), a.sin(), a.cos(), a.conj()]
    out = a.new_empty(len(expected), len(a), device=device)
    m.complex_arithmetic(out, a.to(device), b.to(device))
    torch.testing.assert_close(out.cpu(), torch.stack(expected))


@pytest.mark.parametrize(
    "name", [*SIXTEEN_BITS, "float32", "float64", "int8", "int16", "int32", "int64"]
)
def test_atomics(torch, m, device, name):
    x = torch.randint(-1, 2, [256], generator=torch.Generator().manual_seed(3))
    x[5], x[200] = 9, -7
    out = torch.tensor([0, 0, 0, 3], dtype=getattr(torch, name), device=device)
    m.reduce(out, x.to(out))
    assert out.tolist() == [x.sum(), 9, -7, 3 * (-1) ** int((x < 0).sum())]


def test_a_nan_wins_an_atomic_maximum_or_minimum(torch, m, device):
    x, out = torch.ones(64, device=device), torch.zeros(4, device=device)
    x[9] = torch.nan
    m.reduce(out, x)
    assert out[1:3].isnan().all()


def test_tensor_info_follows_strides(torch, m, device):
    x = torch.arange(60.0, device=device).view(3, 4, 5).permute(2, 0, 1)[1:, :, ::2]
    y = x.new_empty(x.numel())
    m.flatten(y, x)
    assert y.tolist() == x.flatten().tolist()


def test_cudas_half_is_there_without_its_header(templates):
    x = np.float16([1.5])
    templates.through_cudas_type[1, 1](x)
    assert x[0] == 4.5


def test_scalar_t_is_pytorchs_type_in_calls_ops_and_bundles(templates, tmp_path):
    x, y = np.float16([1, -4]), np.zeros(2, np.float16)
    templates.leaky[1, 2](y, x, 2)
    assert y.tolist() == [1, -2]
    leaky = templates.leaky.op("x[*n] -> y[*n]")
    assert leaky(x).tolist() == [1, -2]

    path, instances = tmp_path / "half.kb", ["leaky<at::Half>", "for_cudas_type<__half>"]
    write_bundle(source_path("torch_templates.cu"), path, archs="cpu", instances=instances)
    kb.load(path, device="cpu").leaky[1, 2](x, y, 2)
    assert x.tolist() == [1, -1]


def test_scalar_t_is_cudas_type_if_only_that_compiles(templates):
    x = np.float16([2])
    templates.for_cudas_type[1, 1](x)
    assert x[0] == -2


@pytest.mark.needs("nvcc")
def test_it_compiles_for_a_gpu():
    assert "reduce_kernel" in for_gpu("torch_numbers.cu")
