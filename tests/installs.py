"""kernbind installs into a clean environment, outside the checkout, and works there.

These tests need a package index, so only `make test-install` and `make test-install-all` run them.
"""

import functools
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from support.commands import NO_CUDA_SETTINGS, NO_TOOLKIT, attempt, run
from support.loading import source_path
from support.paths import ROOT
from support.projects import copy_example, write
from support.stand_in_driver import make_driver

OLDEST, NEWEST = "3.10", "3.13"
CLEAN = {"PYTHONPATH": None, "KERNBIND_DEVICE": "cpu"}
full = pytest.mark.full

MAIN_JOB = """
import sys, numpy as np, kernbind as kb
assert kb.__file__.startswith(sys.prefix)
m = kb.load(sys.argv[1])
print(m.add.op("a[*n], b[*n] -> c[*n]")([1, 2], [10, 20]).tolist())
print(kb.ops.rgb_to_gray(np.full((1, 1, 3), 7, np.uint8)).tolist())
"""
ADD2 = """
import add2
c = [0.0, 0.0]
add2.launch_add2(c, [1, 2], [10, 20], 2)
print(c, add2.add2_kernel.op("a[*n], b[*n] -> c[*n]")(c, c).tolist())
"""
ADDED = "[11.0, 22.0] [22.0, 44.0]\n"
EXAMPLES = "add2_setuptools", "add2_cmake"


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("installs")


@pytest.fixture(scope="session")
def find_python(folder):
    """Returns a function that finds a Python on PATH or in pyenv, or gets it from conda-forge."""

    @functools.cache
    def find(version):
        name = f"python{version}"
        known = [shutil.which(name)]
        if shutil.which("pyenv"):
            known += Path(run("pyenv", "root").strip()).glob(f"versions/{version}.*/bin/{name}")
        for path in known:
            if path and attempt(path, "-c", "import venv").returncode == 0:
                return path
        assert shutil.which("micromamba"), f"put {name}, pyenv or micromamba on PATH"
        channel = "--override-channels", "-c", "conda-forge"
        run("micromamba", "create", "-y", "-p", folder / name, *channel, f"python={version}")
        return folder / name / "bin" / name

    return find


class Environment:
    def __init__(self, base, path, wrapper=(), **variables):
        run(base, "-m", "venv", "--without-pip", path, **CLEAN)
        self.path, self.python = path, path / "bin/python"
        self._wrapper, self._settings = wrapper, {"cwd": path, **CLEAN, **variables}

    def run(self, *command, **settings):
        return run(*self._wrapper, *command, **{**self._settings, **settings})

    def pip(self, *words, **settings):
        return self.run(sys.executable, "-m", "pip", "--python", self.python, *words, **settings)

    def install(self, *words, **settings):
        return self.pip("install", "--no-compile", *words, **settings)


@pytest.fixture
def environment(find_python, tmp_path):
    return lambda version: Environment(find_python(version), tmp_path / version)


@pytest.fixture(scope="session")
def sdist(folder):
    script = "import sys, scikit_build_core.build as b; b.build_sdist(sys.argv[1])"
    run(sys.executable, "-c", script, folder, cwd=ROOT)
    return next(folder.glob("kernbind-*.tar.gz"))


@pytest.fixture(scope="session")
def git_url(sdist, folder):
    """A repository of the files as they are now, whether or not they are committed."""
    shutil.unpack_archive(sdist, folder / "repository")
    [tree] = (folder / "repository").iterdir()
    (tree / "PKG-INFO").unlink()
    identity = "-c", "user.name=test", "-c", "user.email=test", "-c", "commit.gpgsign=false"
    for words in ["init"], ["add", "."], [*identity, "commit", "-m", "All"]:
        run("git", *words, cwd=tree)
    return f"git+{tree.as_uri()}"


@pytest.fixture(scope="session")
def wheel(sdist, find_python, folder):
    @functools.cache
    def build(version):
        builder = Environment(find_python(version), folder / f"builder{version}")
        builder.pip("wheel", "--no-deps", "--no-cache-dir", sdist)
        return next(builder.path.glob("kernbind-*.whl"))

    return build


@pytest.mark.parametrize(
    ("way", "version"),
    [
        ("wheel", OLDEST),
        ("git_url", NEWEST),
        pytest.param("wheel", NEWEST, marks=full),
        pytest.param("git_url", OLDEST, marks=full),
        pytest.param("sdist", OLDEST, marks=full),
        pytest.param("sdist", NEWEST, marks=full),
    ],
)
def test_kernbind(way, version, environment, request):
    found = request.getfixturevalue(way)
    clean = environment(version)
    clean.install(found(version) if way == "wheel" else found)
    source = shutil.copy(ROOT / "examples/add.cu", clean.path)
    assert clean.run(clean.python, "-c", MAIN_JOB, source) == "[11, 22]\n[[7]]\n"
    assert "void add(" in clean.run(clean.path / "bin/kernbind", "inspect", source)


@pytest.fixture(scope="session")
def from_wheels(wheel, find_python, folder):
    """pip's options for taking kernbind from this checkout, and never from an index."""

    @functools.cache
    def options(version, extra=""):
        fetcher = Environment(find_python(version), folder / f"wheels{version}{extra}")
        tools = "setuptools", "scikit-build-core", "cmake", "ninja"
        fetcher.pip("download", f"{wheel(version)}{extra}", *tools)
        return "--no-index", "--find-links", fetcher.path

    return options


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_brings_kernbind(name, environment, from_wheels, tmp_path):
    clean = environment(OLDEST)
    archs = None if shutil.which("nvcc") else "cpu"
    clean.install(*from_wheels(OLDEST), ".", cwd=copy_example(name, tmp_path), KERNBIND_ARCHS=archs)
    assert clean.run(clean.python, "-c", ADD2, CXX="/no/compiler") == ADDED


@full
@pytest.mark.parametrize("name", EXAMPLES)
def test_one_wheel_built_with_no_toolkit(name, environment, find_python, from_wheels, tmp_path):
    project = copy_example(name, tmp_path)
    settings = project / "pyproject.toml"
    settings.write_text(settings.read_text().replace('"kernbind"', '"kernbind[cu13]"', 1))
    variables = {**NO_CUDA_SETTINGS, "KERNBIND_CACHE_DIR": tmp_path / "cache"}
    builder = Environment(find_python(OLDEST), tmp_path / "builder", NO_TOOLKIT, **variables)
    builder.pip("wheel", "--no-deps", *from_wheels(OLDEST, "[cu13]"), project)
    [built] = builder.path.glob("add2-*.whl")
    for version in OLDEST, NEWEST:
        clean = environment(version)
        clean.install(*from_wheels(version), built)
        assert clean.run(clean.python, "-c", ADD2, CXX="/no/compiler") == ADDED
    [bundle] = clean.path.glob("lib/*/site-packages/add2/*.kb")
    assert "sm_75, sm_80, sm_90" in clean.run(clean.path / "bin/kernbind", "inspect", bundle)


@full
@pytest.mark.parametrize("version", [OLDEST, NEWEST])
def test_cu13_compiles_with_no_toolkit(version, find_python, wheel, tmp_path):
    variables = {**NO_CUDA_SETTINGS, "KERNBIND_CACHE_DIR": tmp_path / "cache"}
    clean = Environment(find_python(version), tmp_path / version, NO_TOOLKIT, **variables)
    inspect = clean.path / "bin/kernbind", "inspect", "--arch", "sm_90"
    kernels = shutil.copy(ROOT / "examples/c/saxpy.cu", clean.path)
    launcher = shutil.copy(ROOT / "examples/add2_cmake/kernel/add2.cu", clean.path)
    thrust = shutil.copy(source_path("thrust.cu"), clean.path)
    clean.install(wheel(version))
    assert "void saxpy(" in clean.run(*inspect, kernels)
    assert "FAULT" not in clean.run(inspect[0], "doctor")
    with pytest.raises(AssertionError, match="nvcc was not found"):
        clean.run(*inspect, thrust)

    clean.install(f"{wheel(version)}[cu13]")
    script = "import kernbind; t = kernbind._core.tools(); print(t['nvrtc']); print(t['nvcc'])"
    tools = clean.run(clean.python, "-c", script).splitlines()
    assert [path.startswith(str(clean.path)) for path in tools] == [True, True]
    assert "void saxpy(" in clean.run(*inspect, kernels)
    assert "void launch_add2(" in clean.run(*inspect, launcher)
    assert "functions:" in clean.run(*inspect, thrust)


@full
def test_the_advice_mends_a_machine_with_a_cuda_12_driver(find_python, wheel, tmp_path):
    """The machine starts with the wheels of PyTorch's cu121 build, which lack some headers."""
    variables = NO_CUDA_SETTINGS | {
        "KERNBIND_CACHE_DIR": tmp_path / "cache",
        "LD_LIBRARY_PATH": make_driver(tmp_path),
        "STAND_IN_VERSION": 12020,
        "STAND_IN_GPUS": 75,
    }
    clean = Environment(find_python(OLDEST), tmp_path / "clean", NO_TOOLKIT, **variables)
    torchs = (f"nvidia-cuda-{part}-cu12==12.1.105" for part in ("nvrtc", "runtime"))
    clean.install(wheel(OLDEST), *torchs)
    headers = "cooperative_groups/reduce.h", "cuda/atomic", "cuda/std/cstdint", "mma.h"
    kernels = "".join(f"#include <{name}>\n" for name in headers) + "__global__ void k() {}\n"
    write(clean.path, {"kernels.cu": kernels, "launcher.cu": kernels + "void f() {}"})
    inspect = clean.path / "bin/kernbind", "inspect", "--arch", "sm_75"

    def advice(source):
        script = f"import kernbind; kernbind.load({source!r}, device='cuda')"
        with pytest.raises(AssertionError) as failure:
            clean.run(clean.python, "-c", script)
        return shlex.split(re.search("install \\w+ with `(.*?)`", str(failure.value))[1])

    clean.pip(*advice("kernels.cu")[1:])
    assert "void k(" in clean.run(*inspect, "kernels.cu")

    _, _, *words = advice("launcher.cu")  # `conda install`, into the active environment.
    run("micromamba", "create", "-qy", "-p", tmp_path / "conda", *words)
    assert "void f(" in clean.run(*inspect, "launcher.cu", CONDA_PREFIX=tmp_path / "conda")
