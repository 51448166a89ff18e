"""What `cmake --install` gives a C or C++ program, with no Python."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import kernbind as kb
from support.commands import KERNBIND, refusal, run
from support.paths import ROOT
from support.projects import cmake_build, copy_example


def use(prefix, folder, devices):
    project = copy_example("c", folder)
    cmake_build(project, folder / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    for device in devices:
        printed = run(folder / "build/main", cwd=project, KERNBIND_DEVICE=device)
        assert re.fullmatch(f"on {device}.*\n12 24 36 48\n", printed)
    return project


def test_cmake_install(tmp_path):
    """All in one test, because building the core is slow."""
    cmake_build(ROOT, tmp_path / "library", "-DCMAKE_BUILD_TYPE=None", "-DCMAKE_INSTALL_LIBDIR=lib")
    run("cmake", "--install", tmp_path / "library", "--prefix", tmp_path / "installed")
    shutil.rmtree(tmp_path / "library")
    prefix = (tmp_path / "installed").rename(tmp_path / "moved")
    project = use(prefix, tmp_path, ["cpu"])
    assert "libkernbind.so.0" in (needs := run("ldd", tmp_path / "build/main"))
    assert "python" not in needs
    assert "missing.cu" in refusal(tmp_path / "build/main", "missing.cu")

    exported = run("nm", "-D", "--defined-only", "-j", prefix / "lib/libkernbind.so").split()
    header = (prefix / "include/kernbind.h").read_text()
    assert set(re.findall(r"KB_API[^;(]*\b(kb_\w+)\(", header)) <= set(exported)

    if not shutil.which("pkg-config"):
        pytest.skip("pkg-config is not on PATH")
    found = {"PKG_CONFIG_PATH": prefix / "lib/pkgconfig"}
    assert run("pkg-config", "--modversion", "kernbind", **found) == f"{kb.__version__}\n"
    flags = shlex.split(run("pkg-config", "--cflags", "--libs", "kernbind", **found))
    run("cc", "main.c", *flags, "-o", "main", cwd=project)
    run(*KERNBIND, "build", "saxpy.cu", "--arch=cpu", "-o", "s.kb", cwd=project)
    alone = {"LD_LIBRARY_PATH": prefix / "lib", "CXX": "/no/compiler"}
    assert run("./main", "s.kb", cwd=project, **alone) == "on cpu\n12 24 36 48\n"


def test_the_python_package_is_a_prefix_too(tmp_path, device):
    use(Path(kb.__file__).parent, tmp_path, [device])
