"""`kernbind python`, and `kernbind check` with PyTorch."""

import os
import sys

import pytest

from support.commands import KERNBIND, attempt, run, stdout_of
from support.paths import TESTS

SCRIPTS = TESTS / "extensions/scripts"
PYTEST = "-m", "pytest", "--noconftest", "-p", "no:cacheprovider", "-q"
NOTICE = 'kernbind: PyTorch\'s "cuda" means the CPU in this run\n'


def test_it_takes_pythons_arguments(write_file):
    script = write_file("show.py", "import sys; print(*sys.argv[1:]); sys.exit(3)")
    for start in [script], ["-u", "-m", "show"], ["-c", script.read_text()]:
        done = attempt(*KERNBIND, "python", *start, "-h", "--", "x", cwd=script.parent)
        assert (done.returncode, done.stdout, done.stderr) == (3, "-h -- x\n", "")
    assert "-m MODULE" in stdout_of(*KERNBIND, "python", "--help")


def test_it_imports_no_framework_and_keeps_sitecustomize(write_file):
    folder = write_file("sitecustomize.py", "MINE = 1").parent
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))
    script = "import sys, sitecustomize as s; print(s.MINE, {'torch', 'numpy'} & {*sys.modules})"
    assert run(*KERNBIND, "python", "-c", script, PYTHONPATH=path) == "1 set()\n"


def test_children_are_covered_and_the_notice_comes_once():
    child = """
import torch.utils.cpp_extension as theirs, torch, kernbind.cpp_extension as ours
print(theirs.load is ours.load, bool(theirs.CUDA_HOME), torch.ones(1).cuda().device)
"""
    parent = (
        "import subprocess, sys, torch; torch.cuda.is_available(); subprocess.run(sys.argv[1:])"
    )
    words = "python", "-c", parent, sys.executable, "-c", child
    done = attempt(*KERNBIND, *words, KERNBIND_DEVICE="cpu")
    assert (done.stdout, done.stderr.count(NOTICE)) == ("True True cuda:0\n", 1)


@pytest.mark.parametrize("command", ["check", pytest.param("python", marks=pytest.mark.gpu)])
def test_tests_that_were_written_for_a_gpu(command):
    """With a GPU, this also shows that the scripts expect what PyTorch really does."""
    scripts = SCRIPTS / "cuda_on_cpu.py", SCRIPTS / "both_devices.py"
    printed = run(*KERNBIND, command, *PYTEST, "-s", *scripts)
    assert "takes over" not in printed
    assert (NOTICE in printed, " skipped" in printed) == (command == "check", command == "python")
