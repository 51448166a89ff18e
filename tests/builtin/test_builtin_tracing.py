"""kb.ops under each framework's compiler, and under compute-sanitizer."""

import os
import re
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import kernbind as kb
from kernbind._builtin import definitions
from support.commands import stdout_of
from support.paths import TESTS


def model(image, weights):
    hidden = kb.ops.matmul(kb.ops.rgb_to_gray(image), weights)
    return kb.ops.add(kb.ops.add(hidden, hidden), 1.0)


def expected(image, weights):
    return 2 * (image @ np.float32([0.299, 0.587, 0.114])) @ weights + 1


def inputs(*batch):
    rng = np.random.default_rng(0)
    return rng.random((*batch, 5, 3), np.float32), rng.random((5, 2), np.float32)


@pytest.mark.usefixtures("matmul_route")
def test_torch_compile(device):
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for batch in (4,), (6,), (2, 7):
        leaves = [torch.tensor(x, device=device, requires_grad=True) for x in inputs(*batch)]
        result = compiled(*leaves)
        np.testing.assert_allclose(result.detach().cpu(), expected(*inputs(*batch)), rtol=1e-5)
        slopes = [torch.autograd.grad(y.sum(), leaves) for y in (result, model(*leaves))]
        torch.testing.assert_close(*slopes)


def test_scalars_and_mistakes_under_torch_compile(device):
    torch.compiler.reset()
    x = torch.ones(3, device=device)
    shift = torch.compile(lambda x, s: kb.ops.add(kb.ops.add(x, s), len(x)), backend="aot_eager")
    for n, s in (3, 1), (2, 2), (3, 1.5), (2, 2.5):
        assert shift(x[:n], s).tolist() == [1 + s + n] * n
    assert torch.compile(lambda: kb.ops.add([1], [2]), backend="eager")().tolist() == [3]
    with pytest.raises(Exception, match="needs float32, got float64"):
        torch.compile(lambda x: kb.ops.matmul(x.double(), x), backend="eager")(x)


def test_traced_numbers_in_jax(jax):
    for dtype in "float32", "bfloat16", "int8":
        assert jax.jit(kb.ops.add)(jax.numpy.ones(2, dtype), 2).tolist() == [3, 3]
    assert jax.grad(lambda s: kb.ops.add(jax.numpy.ones(3), s).sum())(1.0) == 3


def test_the_first_call_can_be_compiled_and_exported(run_python, device, tmp_path):
    save = """
        import sys, torch, kernbind as kb
        kb.ops.has_default_gpu = kb._builtin.definitions.has_default_gpu = lambda: True
        class Model(torch.nn.Module):
            def forward(self, x):
                return kb.ops.add(kb.ops.matmul(x, x.T), 1.0)
        x = torch.ones(2, 3, device=sys.argv[1])
        print(torch.compile(Model(), fullgraph=True, backend="eager")(x).tolist())
        torch.export.save(torch.export.export(Model(), (x,)), sys.argv[2])
    """
    restore = """
        import sys, torch, kernbind as kb
        kb.ops.rgb_to_gray([0, 0, 0])
        model = torch.export.load(sys.argv[2]).module()
        print(model(torch.ones(2, 3, device=sys.argv[1])).tolist())
    """
    for script in save, restore:
        assert run_python(script, device, tmp_path / "model.pt2") == "[[4.0, 4.0], [4.0, 4.0]]\n"


@pytest.mark.usefixtures("matmul_route")
def test_jax(device, jax):
    with jax.default_device(jax.devices(device)[0]):
        image, weights = inputs(3, 4)
        for function in jax.jit(model), jax.jit(jax.vmap(model, (0, None))):
            np.testing.assert_allclose(function(image, weights), expected(image, weights), 1e-5)


@pytest.mark.parametrize(
    ("key", "capability", "released"),
    [
        ("add", 8, "add_adc67d696da9baee"),
        ("add_padded", 8, "add_d5d32f5abde03003"),
        ("add_item", 8, "add_c352cf3747f0b90c"),
        ("add_number", 8, "add_5803e05536b5f1b4"),
        ("matmul", 8, "matmul_8e1471afe88186a9"),
        ("matmul", 9, "matmul_5682b267f21d9058"),
        ("matmul_fp32", 9, "matmul_8e1471afe88186a9"),
        ("rgb_to_gray", 8, "rgb_to_gray_d925dda3dda148f7"),
        ("spread_gray", 8, "spread_gray_3459a5d8da3655c9"),
    ],
)
def test_the_names_in_released_jax_exports_still_hold(monkeypatch, key, capability, released):
    monkeypatch.setattr(definitions, "devices", lambda: [Mock(capability=(capability, 0))])
    assert definitions._MAKERS[key]()._publish(True).startswith(f"{released}@")


@pytest.mark.usefixtures("matmul_route")
def test_tensorflow_with_unknown_lengths(tf):
    @tf.function(input_signature=[tf.TensorSpec([None] * 4), tf.TensorSpec([None] * 3)])
    def step(image, weights):
        with tf.GradientTape() as tape:
            tape.watch(image)
            result = model(image, weights)
        return result, tape.gradient(result, image)

    image, weights = inputs(3, 4)
    result, slope = step(image, weights[None])
    np.testing.assert_allclose(result, expected(image, weights), rtol=1e-5)
    np.testing.assert_allclose(slope[0, 0, :, 0], 2 * 0.299 * weights.sum(1), rtol=1e-5)


@pytest.mark.gpu
@pytest.mark.needs("compute-sanitizer")
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_the_sanitizer_finds_nothing(tool):
    script = Path(__file__).parent / "every_kernel.py"
    sanitizer = "compute-sanitizer", f"--tool={tool}", "--error-exitcode=9"
    paths = os.pathsep.join(filter(None, [str(TESTS), os.environ.get("PYTHONPATH")]))
    printed = stdout_of(*sanitizer, sys.executable, script, PYTHONPATH=paths)
    assert "every kernel ran" in printed
    assert re.search(r"SUMMARY: 0 (errors|hazards)", printed)
