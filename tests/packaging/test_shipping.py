"""Projects ship a module through setuptools or CMake. tests/installs.py installs the examples into
clean environments; these need no package index."""

import functools
import platform
import re
import shutil
import site
import sys
import sysconfig
import zipfile
from pathlib import Path

import pytest

import kernbind as kb
from support.commands import KERNBIND, refusal, run
from support.projects import cmake_build, copy_example, write

PACKAGE = Path(kb.__file__).parent
PIP = sys.executable, "-m", "pip", "--disable-pip-version-check"
OFFLINE = "--use-pep517", "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"
FIND = f"-Dkernbind_ROOT={PACKAGE}", f"-DPython_EXECUTABLE={sys.executable}"
NO_COMPILER = {"CXX": "/no/compiler", "PATH": "/no/programs"}
ARCHS = None if shutil.which("nvcc") else "cpu"

SCALE = {
    "src/scale.cu": """
        #include "factor.h"
        __device__ int base = 0;
        template <class T> __global__ void scale(T *x) { *x = *x * FACTOR + base + OFFSET; }
    """,
    "my include/factor.h": "#define FACTOR 2\n",
}
CALL = """
import numpy as np
from shapes import _kernels
x = np.ones(1, np.int32)
_kernels.scale[1, 1](x)
print(x[0])
"""
SETUP = """
    from setuptools import setup
    import kernbind

    kernels = kernbind.setuptools.Extension(
        "shapes._kernels", "src/scale.cu", archs=["cpu"], instances=["scale<int>"],
        defines={"OFFSET": 10}, include_dirs=["my include"],
    )
    setup(name="shapes", version="1", packages=["shapes"], package_dir={"": "python"},
          ext_modules=[kernels])
"""
SHAPES = {**SCALE, "setup.py": SETUP, "python/shapes/__init__.py": ""}
TRIPLE = {
    "triple.c": "int triple(int x) { return 3 * x; }\n",
    "uses.cu": 'extern "C" int triple(int);\nint nine() { return triple(3); }\n',
}


def build_wheel(project, out, **variables):
    run(*PIP, "wheel", *OFFLINE, "-w", out, project, **variables)
    [wheel] = out.glob("*.whl")
    return wheel


def unpacked(wheel):
    zipfile.ZipFile(wheel).extractall(wheel.parent / "site")
    return wheel.parent / "site"


def metadata(wheel):
    [path] = unpacked(wheel).glob("*.dist-info/METADATA")
    return path.read_text().splitlines()


def python(script, folder, **variables):
    return run(sys.executable, "-c", script, cwd=folder, **variables)


@functools.cache
def example_wheel(name, base):
    folder = base / name
    return build_wheel(copy_example(name, folder), folder / "out", KERNBIND_ARCHS=ARCHS)


@pytest.fixture(params=["add2_setuptools", "add2_cmake"])
def example(request, tmp_path_factory):
    return example_wheel(request.param, tmp_path_factory.getbasetemp())


def test_one_small_wheel_for_every_python(example):
    assert example.name == f"add2-1.0-py3-none-linux_{platform.machine()}.whl"
    assert example.stat().st_size < 1_000_000
    assert any(line.startswith("Requires-Dist: kernbind") for line in metadata(example))
    files = {name for name in zipfile.ZipFile(example).namelist() if "dist-info" not in name}
    names = "__init__.py", "__init__.pyi", "module.kb", "py.typed"
    assert files == {f"add2/{name}" for name in names}
    listing = run(*KERNBIND, "inspect", unpacked(example) / "add2/module.kb")
    assert ("cpu" if ARCHS else "sm_80, sm_90, compute_90") in listing


def test_either_import_order(example, device, by_default):
    """On the CPU each wheel tries only one order, since importing PyTorch is slow."""
    script = """
import {}
a = torch.arange(300.0, device=add2.device)
c = torch.zeros_like(a)
add2.launch_add2(c, a, a, 300)
d = add2.add2_kernel.op("a[*n], b[*n] -> c[*n]")(c, a)
print(d.device.type, torch.equal(d, 3 * a))
"""
    orders = ["torch, add2", "add2; add2.device; import torch"]
    if device == "cpu":
        orders.pop("scikit" in next(unpacked(example).glob("*/WHEEL")).read_text())
    for order in orders:
        printed = python(script.format(order), unpacked(example), **NO_COMPILER)
        assert printed.endswith(f"{device} True\n")


def test_importing_opens_nothing(example):
    script = "import add2, os; assert 'c = a + b' in add2.__doc__; os.remove('add2/module.kb'); "
    folder = shutil.copytree(unpacked(example), example.parent / "copy")
    script += "assert not hasattr(add2, 'other'); add2.launch_add2"
    assert "add2/module.kb" in refusal(sys.executable, "-c", script, cwd=folder)[-200:]


def test_an_sdist_has_the_headers(tmp_path):
    project = write(tmp_path / "project", SHAPES)
    python("import setuptools.build_meta as b; b.build_sdist('..')", project)
    shutil.rmtree(project)
    wheel = build_wheel(tmp_path / "shapes-1.tar.gz", tmp_path / "out")
    assert python(CALL, unpacked(wheel), **NO_COMPILER) == "12\n"


@pytest.mark.parametrize("mode", ["lenient", pytest.param("strict", marks=pytest.mark.slow)])
def test_editable_and_rebuilt_for_a_header(tmp_path, mode):
    project, environment = write(tmp_path / "project", SHAPES), tmp_path / "environment"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    [packages] = environment.glob("lib/*/site-packages")
    (packages / "outer.pth").write_text("\n".join(site.getsitepackages()))
    inner = environment / "bin/python"
    setting = "--config-settings", f"editable_mode={mode}"
    run(inner, *PIP[1:], "install", *OFFLINE, *setting, "-e", project)
    assert run(inner, "-c", CALL, cwd=tmp_path) == "12\n"
    (project / "my include/factor.h").write_text("#define FACTOR 5\n")
    run(inner, "setup.py", "build_ext", "--inplace", cwd=project)
    assert run(inner, "-c", CALL, cwd=tmp_path) == "15\n"


def test_beside_an_ordinary_extension_and_a_library(tmp_path):
    files = {
        "plain.c": """
            #include <Python.h>
            static PyModuleDef plain = {PyModuleDef_HEAD_INIT, "plain", GREETING};
            PyObject *PyInit_plain(void) { return PyModule_Create(&plain); }
        """,
        "own_command.py": """
            from setuptools.command.build_ext import build_ext
            class Build(build_ext):
                def build_extensions(self):
                    [plain] = self.extensions
                    plain.define_macros.append(("GREETING", '"hello"'))
                    super().build_extensions()
        """,
        "pyproject.toml": """
            [project]
            name = "mixed"
            version = "1"
            dependencies = ["kernbind<9"]
            [tool.setuptools]
            packages = []
            cmdclass = {build_ext = "own_command.Build"}
        """,
        "setup.py": """
            import setuptools
            from kernbind.setuptools import Extension
            uses = Extension("uses", ["uses.cu"], archs="cpu", libraries=["./libtriple.so"])
            setuptools.setup(ext_modules=[uses, setuptools.Extension("plain", ["plain.c"])])
        """,
    }
    project = write(tmp_path / "project", {**TRIPLE, **files})
    linking = "-shared", "-fPIC", "-Wl,-soname,libtriple.so.1"
    run("cc", *linking, "-o", "libtriple.so", "triple.c", cwd=project)
    wheel = build_wheel(project, tmp_path / "out")
    shutil.rmtree(project)
    assert f"-cp{sysconfig.get_config_var('py_version_nodot')}-" in wheel.name
    assert [line for line in metadata(wheel) if "kernbind" in line] == ["Requires-Dist: kernbind<9"]
    script = "import plain, uses; print(plain.__doc__, uses.nine())"
    assert python(script, unpacked(wheel)) == "hello 9\n"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"my include/factor.h": "#define FACTOR oops\n"}, "kernbind: .*oops"),
        ({"python/shapes/_kernels.py": ""}, "would clash with python/shapes/_kernels.py"),
        ({"python/shapes/_kernels/__init__.py": "mine"}, "name it shapes._kernels._kernels"),
        (
            {"pyproject.toml": "[project]\nname = 'shapes'\nversion = '1'\n"},
            'add "kernbind>=.*" to the dependencies',
        ),
    ],
    ids=["source", "module", "package", "dependency"],
)
def test_setuptools_refusals(tmp_path, changes, message):
    write(tmp_path, {**SHAPES, **changes})
    printed = refusal(sys.executable, "setup.py", "build_ext", "--inplace", cwd=tmp_path)
    assert re.search(message, printed)
    assert "Traceback" not in printed
    assert {name: (tmp_path / name).read_text() for name in changes} == changes


@pytest.mark.parametrize("name", ["add-2", "a..b", "a.class", "", None])
def test_a_name_that_cannot_be_imported(name):
    with pytest.raises(ValueError, match="Python cannot import"):
        kb.setuptools.Extension(name, ["add2.cu"])


@pytest.mark.parametrize(
    "generator", ["Unix Makefiles", pytest.param("Ninja", marks=pytest.mark.needs("ninja"))]
)
def test_cmake_rebuilds_for_a_header(tmp_path, generator):
    lists = """
        cmake_minimum_required(VERSION 3.20)
        project(shapes C)
        find_package(kernbind 0.1 REQUIRED)
        kernbind_add_module(shapes._kernels src/scale.cu ARCHS cpu INSTANCES "scale<int>"
                            DEFINES OFFSET=10 INCLUDE_DIRS "my include" DESTINATION python)
        add_library(triple SHARED triple.c)
        kernbind_add_module(uses uses.cu ARCHS cpu LIBRARIES triple DESTINATION python)
    """
    project = write(tmp_path / "a project", {**SCALE, **TRIPLE, "CMakeLists.txt": lists})
    build = tmp_path / "a build"
    cmake_build(project, build, "-G", generator, *FIND)
    assert python(CALL, build) == "12\n"
    assert "kernbind module" not in run("cmake", "--build", build)
    (project / "my include/factor.h").write_text("#define FACTOR 5\n")
    assert run("cmake", "--build", build).count("Building the kernbind module") == 1
    run("cmake", "--install", build, "--prefix", tmp_path / "prefix")
    shutil.rmtree(build)
    assert python(CALL + "import uses; print(uses.nine())", tmp_path / "prefix/python") == "15\n9\n"


@pytest.mark.parametrize(
    ("call", "option", "message"),
    [
        ("add-2 add2.cu", "-DA=", "Python cannot import 'add-2'"),
        ("add2 ARCHS cpu", "-DA=", "needs a source file"),
        ("add2 add2.cu", "-DPython_EXECUTABLE=/bin/false", "needs the Python package kernbind"),
    ],
)
def test_cmake_refusals(tmp_path, call, option, message):
    lists = f"project(p NONE)\nfind_package(kernbind REQUIRED)\nkernbind_add_module({call})\n"
    write(tmp_path, {"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.20)\n{lists}"})
    assert message in refusal("cmake", "-S", tmp_path, "-B", tmp_path / "build", *FIND, option)
