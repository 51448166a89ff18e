"""`kernbind check`, and `pytest --kernbind-check`."""

import importlib
import sys

import pytest

import kernbind as kb
from kernbind._packaging import package
from support.commands import attempt
from support.gpu import missing_gpu
from support.loading import source_path
from support.paths import TESTS

USE = f"""
import numpy as np
import kernbind as kb

m = kb.load({str(source_path("faulty.cu"))!r}, defines=dict(WITHOUT_CHILDREN=1))

def copy(n, make=np.asarray):
    y, x = make(np.zeros(100, "f")), make(np.ones(100, "f"))
    m.off_by_one[1, 128](y, x, n)
    return y
"""

SCRIPT = """
import sys
from use import copy, kb, m, np

if sys.argv[1] == "race":
    m.lacks_barrier[1, 64](np.zeros(64, "i"))
else:
    copy(int(sys.argv[1]), kb.asarray if "--array" in sys.argv else np.asarray)
kb.synchronize()
print(m.device, *sys.argv[2:])
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "use.py").write_text(USE)
    (tmp_path / "script.py").write_text(SCRIPT)

    def run(*words):
        done = attempt(sys.executable, "-m", *words, cwd=tmp_path)
        return done.returncode, done.stdout + done.stderr

    return run


def test_a_script_is_checked(run):
    assert run("kernbind", "check", "script.py", "99", "--gpu", "-x") == (0, "cpu --gpu -x\n")
    for words in ["100"], ["100", "--array"]:
        status, output = run("kernbind", "check", "script.py", *words)
        assert status == 1
        assert "kernbind.CheckError: off_by_one(): overrun at " in output


def test_a_cuda_file_is_checked(run, tmp_path):
    (tmp_path / "a.cu").write_text("""
        __global__ void clear(int *x) { x[threadIdx.x] = 0; }
        int main() { int *x; cudaMalloc(&x, 4); clear<<<1, 2>>>(x); return cudaFree(x); }
    """)
    launch = "clear", "ones:2", "--grid", "1", "--block"
    assert run("kernbind", "check", "a.cu", *launch, "2") == (0, "x = [0, 0]\n")
    for words in ("check", "a.cu", "--", "--for-main"), ("run", "a.cu", *launch, "3", "--check"):
        status, output = run("kernbind", *words)
        assert (status, "overrun at " in output) == (1, True)


def test_mistakes(run):
    status, output = run("kernbind", "check", "absent.py")
    assert (status, output) == (1, "kernbind: the script absent.py does not exist\n")
    status, output = run("kernbind", "check", "--tool", "memcheck", "script.py")
    assert (status, "--tool needs --gpu" in output) == (2, True)
    if missing_gpu():
        status, output = run("kernbind", "check", "--gpu", "script.py", "99")
        assert (status, "--gpu needs a GPU" in output) == (1, True)


@pytest.mark.gpu
@pytest.mark.needs("compute-sanitizer")
@pytest.mark.parametrize(
    ("words", "last_tool", "finding"),
    [
        (["99"], "initcheck", ""),
        (["100"], "memcheck", "Invalid __global__ write of size 4"),
        (["100", "--array"], "memcheck", "Invalid __global__ write of size 4"),
        (["race"], "racecheck", "Race reported"),
    ],
)
def test_a_script_is_checked_on_a_gpu(run, words, last_tool, finding):
    status, output = run("kernbind", "check", "--gpu", "script.py", *words)
    assert status == bool(finding), output
    assert output.rpartition("kernbind: running ")[2].startswith(last_tool)
    for text in (finding, "faulty.cu") if finding else ["cuda:0"]:
        assert text in output, output


def test_a_users_tests_are_checked(run, tmp_path):
    (tmp_path / "conftest.py").write_text("import use")  # It loads before any test does.
    (tmp_path / "test_it.py").write_text(
        "from use import copy, m, np\n"
        "def test_right(): assert copy(99)[98] == 1\n"
        "def test_wrong(): m.lacks_barrier[1, 64](np.zeros(64, 'i'))\n"
    )
    status, output = run("pytest", "--kernbind-check")
    assert status == 1
    assert "1 failed, 1 passed" in output
    assert "test_wrong - kernbind.CheckError" in output
    assert run("pytest")[0] == 0


def test_a_shipped_module_runs_beside_checked_ones(tmp_path, monkeypatch):
    (tmp_path / "one.cpp").write_text("int one() { return 1; }")
    monkeypatch.setenv("KERNBIND_CHECK", "1")
    monkeypatch.syspath_prepend(tmp_path)
    sources, folder = [tmp_path / "one.cpp"], tmp_path / "shipped_one"
    package.write("shipped_one", sources, folder, archs="cpu", instances=[], libraries=[])
    assert importlib.import_module("shipped_one").one() == 1
    with pytest.warns(RuntimeWarning, match="is already compiled, and so runs unchecked"):
        assert kb.load(TESTS / "stored/version_1.kb").device == "cpu"
