"""The scripts in examples/, run as a user would run them."""

import runpy
from importlib.util import find_spec

import pytest
import torch

from support.paths import EXAMPLES


@pytest.fixture
def run(device, by_default, capsys):
    def run_example(name):
        names = runpy.run_path(str(EXAMPLES / name))
        assert names["m"].device.startswith(device)
        return names, capsys.readouterr().out.splitlines()

    return run_example


def test_add(run):
    first, *others = run("add.py")[1]
    assert first == "lists [11, 22, 33]"
    names = [n for n in ("numpy", "torch", "jax.numpy", "tensorflow", "cupy") if find_spec(n)]
    assert [line.rpartition(" ")[0] for line in others] == [
        f"{n} [11.0, 22.0, 33.0]" for n in names
    ]


def test_histogram(run):
    names, _ = run("histogram.py")
    x = torch.rand(100_000, device=names["m"].device)
    counts = names["histogram"](x, 16)
    assert torch.equal(counts, torch.bincount((x * 16).int()).int())


def test_particles(run):
    assert run("particles.py")[1] == [
        "a copy [5.0, -5.0, -5.0] from [0.0, 0.0, 0.0]",
        "bounces after 2 s [2, 1, 0]",
    ]


def test_streams(run):
    names, lines = run("streams.py")
    assert [line.split()[0] for line in lines] == ["serial", "overlapped"]
    with pytest.raises(AssertionError):
        names["check"](lambda: None)


def test_layernorm_and_its_backward(run, device):
    layernorm = run("layernorm.py")[0]["layernorm"]
    torch.manual_seed(0)
    x, weight, bias = (
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in [(2, 2, 35), 35, 35]
    )
    expected = torch.nn.functional.layer_norm(x, [35], weight, bias)
    torch.testing.assert_close(layernorm(x, weight, bias).y, expected)
    assert torch.autograd.gradcheck(layernorm, (x, weight, bias), nondet_tol=1e-12)


def test_every_framework_trains_to_one_loss(run_python, device, pytestconfig):
    names = ["torch", "jax", "tensorflow"]
    if pytestconfig.getoption("--require-gpu"):
        names = [name for name in names if find_spec(name)]
    script = """
        import runpy, sys
        sys.path.insert(0, sys.argv.pop(1))
        runpy.run_module("train", run_name="__main__")
    """
    hidden = {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"} if device == "cpu" else {}
    lines = [line.split() for line in run_python(script, EXAMPLES, *names, **hidden).splitlines()]
    assert [line[0] for line in lines] == names
    losses = [[float(word) for word in line[1:]] for line in lines]
    assert losses[0][1] < losses[0][0] / 10
    assert losses == [pytest.approx(losses[0], rel=1e-3)] * len(names)
