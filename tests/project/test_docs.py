"""The examples in the documentation run, and its links lead somewhere.

Each code block must be in a test's `@covers`, in QUOTED or in NOT_RUN.
"""

import functools
import os
import re
import shlex
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kernbind as kb
from support.commands import KERNBIND, refusal, run
from support.paths import ROOT
from support.projects import copy_example

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{x.name}" for x in ROOT.glob("docs/*.md"))]
FENCE = re.compile(r"(?ms)^ *```(\w*)\n(.*?)^ *```")

# A block's page and first words, and why no test here runs it.
NOT_RUN = {
    ("README.md", "pip install ."): "it needs an index; .ci/run installs, runs the demo and tests",
    ("README.md", 'm = kb.load(["lltm'): "it only sketches what docs/extensions.md runs",
    ("docs/c.md", "cmake -S ."): "it builds the core, which test_c_package.py does once",
    ("docs/tensorrt.md", "import tensorrt"): "it needs the full TensorRT; see test_tensorrt.py",
    ("docs/tensorrt.md", "TENSORRT_HEADERS="): "it runs tests, with headers that no package has",
}
COVERED = set()  # (page, language)
MARKS = {page: [] for page in PAGES}  # The `needs` marks of the tests that cover each page.
READ = set()  # The (page, language) pairs that the current test has asked `blocks` for.


def covers(page, *languages):
    """Declares that a test runs or checks the page's blocks in these languages. The test then fails
    if it does not read them all. Put this above any `needs` mark."""
    claimed = {(page, language) for language in languages}
    COVERED.update(claimed)

    def decorate(test):
        MARKS[page] += [mark for mark in getattr(test, "pytestmark", []) if mark.name == "needs"]

        @functools.wraps(test)
        def run_and_compare(**fixtures):
            READ.clear()
            test(**fixtures)
            assert claimed - READ == set()

        return run_and_compare

    return decorate


def all_blocks(page):
    """Returns the page's (language, code) blocks, except those in NOT_RUN."""
    starts = tuple(start for where, start in NOT_RUN if where == page)
    return [x for x in FENCE.findall((ROOT / page).read_text()) if not x[1].startswith(starts)]


def blocks(page, language):
    READ.add((page, language))
    found = [code for kind, code in all_blocks(page) if kind == language]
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


@covers("README.md", "cuda", "python", "text")
def test_readme(run_page):
    names = run_page("README.md")
    expected = np.logaddexp(names["x"].numpy(), 0)
    for result in names["y"], names["z"]:
        np.testing.assert_allclose(np.asarray(result), expected, rtol=1e-5)
    with pytest.raises(kb.Error) as caught:
        names["softplus"](names["x"].double())
    assert [f"{caught.value}\n"] == blocks("README.md", "text")


@covers("docs/usage.md", "cuda", "python")
def test_usage(run_page, capsys):
    run_page("docs/usage.md")
    assert "y = gain * x + offset" in capsys.readouterr().out


@covers("docs/ops.md", "cuda", "python")  # With test_ops_in_tensorflow.
def test_ops(run_page):
    assert not [x for x in blocks("docs/ops.md", "python") if "torch" in x and "tensorflow" in x]
    run_page("docs/ops.md", without="tensorflow")


@covers("docs/extensions.md", "cuda", "python")
def test_extensions(run_page):
    run_page("docs/extensions.md")


@covers("docs/runtime.md", "cuda", "python")
def test_runtime(run_page):
    run_page("docs/runtime.md")


def run_commands(page, source):
    source.write_text(*blocks(page, "cuda"))
    for line in "".join(blocks(page, "sh")).splitlines():
        run(sys.executable, "-m", *shlex.split(line), cwd=source.parent)


@covers("docs/bundles.md", "cuda", "sh", "python")
@pytest.mark.needs("nvcc")
def test_bundles(run_page, tmp_path):
    run_commands("docs/bundles.md", tmp_path / "scale.cu")
    run_page("docs/bundles.md")


@covers("docs/tensorflow-ops.md", "cuda", "sh", "python")
def test_tensorflow_ops(run_page, tf, tmp_path, monkeypatch):
    run_page("docs/tensorflow-ops.md")
    monkeypatch.setenv("KERNBIND_DEVICE", "cpu")  # The page builds its bundle for the CPU alone.
    run_commands("docs/tensorflow-ops.md", tmp_path / "scale.cu.cc")


@covers("docs/libraries.md", "cpp", "sh", "python")
def test_libraries(tmp_path, monkeypatch):
    page = "docs/libraries.md"
    monkeypatch.chdir(tmp_path)
    for source in blocks(page, "cpp"):
        Path(source.split()[1]).write_text(source)
    build, inspect = map(shlex.split, "".join(blocks(page, "sh")).splitlines())
    run(*build)
    run(sys.executable, "-m", *inspect)
    exec(*blocks(page, "python"), {})


@covers("docs/libraries.md", "text")
def test_a_library_that_does_not_load(tmp_path):
    (tmp_path / "base.cpp").write_text("void helper(float *, long) {}")
    (tmp_path / "old.cpp").write_text("void helper(float *, int); void f() { helper(0, 0); }")
    link = "c++", "-shared", "-fPIC", "-nostdlib", "-Wl,--no-as-needed,-rpath,$ORIGIN"
    run(*link, "base.cpp", "-o", "libbase.so", cwd=tmp_path)
    run(*link, "old.cpp", "-L.", "-lbase", "-o", "libold.so", cwd=tmp_path)
    [shown] = blocks("docs/libraries.md", "text")
    printed = refusal(*KERNBIND, "inspect", tmp_path / "libold.so")
    assert " ".join(shown.split()) in printed


@covers("docs/command-line.md", "text")
def test_notebook_cell(by_default, require):
    """Runs the cell without a shell. test_command_line.py tests cells in a real IPython shell."""
    require("IPython")
    [cell] = blocks("docs/command-line.md", "text")
    line, source = cell.removeprefix("%%kernbind ").split("\n", 1)
    names, x = {}, [1, 2]
    kb._loading.magic._run_cell(SimpleNamespace(push=names.update), line, source)
    names["m"].up[1, 2](x)
    assert x == [3, 4]


@covers("docs/command-line.md", "cuda", "sh")
def test_command_line(by_default, tmp_path):
    run_commands("docs/command-line.md", tmp_path / "add.cu")
    assert np.load(tmp_path / "c.npy").tolist() == [[1, 2, 3], [4, 5, 6]]


@covers("docs/checking.md", "cuda", "python", "text")
def test_checking(tmp_path, monkeypatch, capsys):
    page = "docs/checking.md"
    monkeypatch.chdir(tmp_path)
    Path("reverse.cu").write_text(*blocks(page, "cuda"))
    exec(*blocks(page, "python"), {})
    assert [capsys.readouterr().out.replace(f"{tmp_path}/", "")] == blocks(page, "text")


QUOTED = [
    ("shipping.md", "py", "add2_setuptools/setup.py"),
    ("shipping.md", "toml", "add2_setuptools/pyproject.toml"),
    ("shipping.md", "cmake", "add2_cmake/CMakeLists.txt"),
    ("coming-from-pytorch.md", "py", "swiglu_extension/setup.py"),
    ("c.md", "c", "c/main.c"),
]
COVERED.update((f"docs/{page}", language) for page, language, _ in QUOTED)


@pytest.mark.parametrize(("page", "language", "file"), QUOTED)
def test_quoted_examples(page, language, file):
    for block in blocks(f"docs/{page}", language):
        assert block in (ROOT / "examples" / file).read_text()


@covers("docs/shipping.md", "sh", "python")
def test_shipping(tmp_path):
    page, project = "docs/shipping.md", copy_example("add2_cmake", tmp_path)
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    # The page sets PYTHONPATH, which may be how kernbind is found.
    [script] = blocks(page, "sh")
    script = script.replace("PYTHONPATH=build", 'PYTHONPATH="build:$PYTHONPATH"')
    printed = run("sh", "-ec", script, cwd=project, PATH=path, KERNBIND_ARCHS="cpu")
    assert "Launches add2_kernel" in printed
    run(sys.executable, "-c", "\n".join(blocks(page, "python")), cwd=project / "build")


@covers("docs/coming-from-pytorch.md", "python", "sh")
def test_coming_from_pytorch(by_default, tmp_path):
    page, project = "docs/coming-from-pytorch.md", copy_example("swiglu_extension", tmp_path)
    assert "takes over" not in run(*KERNBIND, "python", "-c", *blocks(page, "python"))
    for line in "".join(blocks(page, "sh")).splitlines():
        printed = run(sys.executable, "-m", *shlex.split(line), cwd=project)
    assert ("5 passed" in printed, "unchecked" in printed) == (True, False)


@covers("docs/builtins.md", "python")
def test_builtins():
    exec("\n".join(blocks("docs/builtins.md", "python")), {})


@covers("docs/tensorrt.md", "cuda", "python")
@pytest.mark.needs("nvcc")
def test_tensorrt(run_page, require):
    onnx = require("onnx")
    if not hasattr(require("torch.onnx"), "ops"):
        with pytest.raises(kb.Error, match=r"for_onnx\(\) needs torch.onnx.ops"):
            run_page("docs/tensorrt.md")
        assert run_page("docs/tensorrt.md", without="torch")["node"].output == ["y"]
        return
    names = run_page("docs/tensorrt.md")
    onnx.checker.check_model("model.onnx")
    assert [x.op_type for x in onnx.load("model.onnx").graph.node] == ["Relu", "Kernbind"]
    assert names["node"].output == ["y"]


def test_ops_in_tensorflow(run_page, tf):
    product = run_page("docs/ops.md", without="torch")["product"]
    quoted = "No registered 'Kernbind' OpKernel for XLA"  # In docs/errors.md.
    with pytest.raises(tf.errors.InvalidArgumentError, match=quoted):
        tf.function(product, jit_compile=True)(tf.ones(2), tf.ones(2))


@pytest.mark.parametrize("page", [pytest.param(page, marks=MARKS[page]) for page in PAGES])
def test_every_block_is_covered(page):
    """Skipped if a test that covers the page is skipped, since its blocks have then not run."""
    assert [code for language, code in all_blocks(page) if (page, language) not in COVERED] == []


def test_each_excuse_is_for_one_block():
    for page, start in NOT_RUN:
        found = FENCE.findall((ROOT / page).read_text())
        assert sum(code.startswith(start) for _, code in found) == 1, start


def prose(path):
    return FENCE.sub("", path.read_text())


def anchors(path):
    """Returns the anchors that GitHub makes from the page's headings."""
    headings = re.findall(r"(?m)^#+ (.*)", prose(path))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", re.sub("`.*?`", "", prose(ROOT / page))):
        file, _, anchor = link.partition("#")
        path = (ROOT / page).parent / file if file else ROOT / page
        if not path.exists() or (anchor and anchor not in anchors(path)):
            broken.append(link)
    assert broken == []


@pytest.mark.parametrize("page", PAGES)
def test_paths_and_make_targets_exist(page):
    text = (ROOT / page).read_text()
    paths = re.findall(
        r"(?:`|python )((?:src|python|kernels|tests|bench|examples)/[\w./]*)[` ]", text
    )
    assert [path for path in paths if not (ROOT / path).exists()] == []
    targets = re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text())
    named = re.findall(r"(?m)(?:`|^)make ([\w-]+)(?:`| +#)", text)
    assert [target for target in named if target not in targets] == []


def test_the_readme_lists_every_page():
    assert [page for page in PAGES[1:] if f"]({page})" not in prose(ROOT / "README.md")] == []
