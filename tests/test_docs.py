"""The examples in the documentation run, and its links lead somewhere."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from projects import copy_example, run

import kernbind as kb

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    found = re.findall(f"(?ms)^```{language}\n(.*?)^```", (ROOT / page).read_text())
    assert found
    return found


@pytest.fixture
def run_page(device, by_default, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(page, without="\0"):
        for source in blocks(page, "cuda"):  # Each starts with "// its name".
            Path(source.split()[1]).write_text(source)
        names = {}
        exec("\n".join(code for code in blocks(page, "python") if without not in code), names)
        assert names["m"].device.startswith(device)
        return names

    return run


def test_readme(run_page):
    names = run_page("README.md")
    expected = np.logaddexp(names["x"].numpy(), 0)
    for result in names["y"], names["z"]:
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-5)
    with pytest.raises(kb.Error) as refusal:
        names["softplus"](names["x"].double())
    assert [f"{refusal.value}\n"] == blocks("README.md", "text")


def test_usage(run_page, capsys):
    run_page("docs/usage.md")
    assert "y = gain * x + offset" in capsys.readouterr().out


def test_ops(run_page):
    run_page("docs/ops.md", without="tensorflow")


def test_runtime(run_page):
    run_page("docs/runtime.md")


def run_commands(page, source):
    source.write_text(*blocks(page, "cuda"))
    for line in "".join(blocks(page, "sh")).splitlines():
        subprocess.run([sys.executable, "-m", *shlex.split(line)], cwd=source.parent, check=True)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_bundles(run_page, tmp_path):
    run_commands("docs/bundles.md", tmp_path / "scale.cu")
    run_page("docs/bundles.md")


def test_libraries(tmp_path, monkeypatch):
    page = "docs/libraries.md"
    monkeypatch.chdir(tmp_path)
    for source in blocks(page, "cpp"):
        Path(source.split()[1]).write_text(source)
    build, inspect = map(shlex.split, "".join(blocks(page, "sh")).splitlines())
    subprocess.run(build, check=True)
    subprocess.run([sys.executable, "-m", *inspect], check=True)
    exec(*blocks(page, "python"), {})


def test_command_line(by_default, tmp_path):
    run_commands("docs/command-line.md", tmp_path / "add.cu")
    assert np.load(tmp_path / "c.npy").tolist() == [[1, 2, 3], [4, 5, 6]]


def test_checking(tmp_path, monkeypatch, capsys):
    page = "docs/checking.md"
    monkeypatch.chdir(tmp_path)
    Path("reverse.cu").write_text(*blocks(page, "cuda"))
    exec(*blocks(page, "python"), {})
    assert [capsys.readouterr().out.replace(f"{tmp_path}/", "")] == blocks(page, "text")


@pytest.mark.parametrize(
    ("page", "language", "file"),
    [
        ("shipping.md", "py", "add2_setuptools/setup.py"),
        ("shipping.md", "toml", "add2_setuptools/pyproject.toml"),
        ("shipping.md", "cmake", "add2_cmake/CMakeLists.txt"),
        ("c.md", "c", "c/main.c"),
    ],
)
def test_quoted_examples(page, language, file):
    for block in blocks(f"docs/{page}", language):
        assert block in (ROOT / "examples" / file).read_text()


def test_shipping(tmp_path):
    page, project = "docs/shipping.md", copy_example("add2_cmake", tmp_path)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # The page sets PYTHONPATH, which may be how kernbind is found.
    script = blocks(page, "sh")[0].replace("PYTHONPATH=build", 'PYTHONPATH="build:$PYTHONPATH"')
    printed = run("sh", "-ec", script, cwd=project, PATH=path, KERNBIND_ARCHS="cpu")
    assert "Launches add2_kernel" in printed
    run(sys.executable, "-c", *blocks(page, "python"), cwd=project / "build")


def test_builtins():
    exec("\n".join(blocks("docs/builtins.md", "python")), {})


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_tensorrt(run_page, require):
    onnx = require("onnx")
    names = run_page("docs/tensorrt.md", without="import tensorrt")
    onnx.checker.check_model("model.onnx")
    assert [x.op_type for x in onnx.load("model.onnx").graph.node] == ["Relu", "Kernbind"]
    assert names["node"].output == ["y"]


def test_ops_in_tensorflow(run_page, require):
    require("tensorflow")
    run_page("docs/ops.md", without="torch")


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_paths_exist(page):
    text = page.read_text()
    links = [page.parent / to for to in re.findall(r"\]\(([\w./-]+\.\w+)[)#]", text)]
    named = [
        ROOT / path
        for path in re.findall(r"`((?:src|python|kernels|tests|bench|examples)/[\w./]*)`", text)
    ]
    assert [path for path in links + named if not path.exists()] == []
