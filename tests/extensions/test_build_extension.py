"""`CUDAExtension`, `CppExtension` and `BuildExtension`: wheels, in-place builds and fall-backs."""

import os
import re
import sys
import zipfile

import pytest

import kernbind as kb
from kernbind import _core
from kernbind._drop_in import flags, targets
from kernbind._loading.load import build
from support.commands import KERNBIND, refusal, run
from support.projects import copy_example, write

PIP = "-m", "pip", "--disable-pip-version-check"
OFFLINE = "--no-build-isolation", "--no-deps", "--no-index"
SETUP = """
    from setuptools import setup
    from {}.cpp_extension import BuildExtension, CppExtension

    setup(
        name="tiny",
        packages=["tiny"],
        ext_modules=[CppExtension("tiny._C", ["tiny.cpp"], define_macros=[("NUMBER", 5)])],
        cmdclass={{"build_ext": BuildExtension{}}},
    )
"""
TINY = """
    #include <torch/extension.h>
    int64_t five() { return NUMBER; }
    PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("five", five); }
    TORCH_LIBRARY(tiny, m) { m.def("five", five); }
"""


def tiny(folder, source=TINY, module="kernbind", options=""):
    files = {"setup.py": SETUP.format(module, options), "tiny.cpp": source, "tiny/__init__.py": ""}
    return write(folder, files)


def with_path(folder):
    return os.pathsep.join(filter(None, [str(folder), os.environ.get("PYTHONPATH")]))


@pytest.mark.needs("nvcc")
def test_the_example_as_a_wheel(tmp_path):
    project, site = copy_example("swiglu_extension", tmp_path), tmp_path / "site"
    major, minor = kb.devices()[0].capability
    listed = {"TORCH_CUDA_ARCH_LIST": f"{major}.{minor}+PTX"}
    run(sys.executable, *PIP, "wheel", *OFFLINE, project, cwd=tmp_path, **listed)
    [wheel] = tmp_path.glob("swiglu-1.0-py3-none-linux_*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(site)
    assert "Requires-Dist: kernbind>=" in (site / "swiglu-1.0.dist-info/METADATA").read_text()
    assert sorted(os.listdir(site / "swiglu")) == ["_C.abi3.so", "_C.kb", "__init__.py"]
    about = build(None, site / "swiglu/_C.kb", inspect=True)._kb_symbols.native.about()
    assert {f"compute_{major}{minor}", "cpu"} <= set(about["targets"])
    hidden = {"CXX": "no-such-compiler", "PYTHONPATH": with_path(site)}
    words = "python", "-m", "pytest", "--import-mode=importlib", project / "tests"
    assert "5 passed" in run(*KERNBIND, *words, cwd=site, **hidden)


def test_an_unmodified_project_in_place(tmp_path):
    options = ".with_options(no_python_abi_suffix=True)"
    project = tiny(tmp_path, module="torch.utils", options=options)
    write(project, {"tiny/_C.abi3.so": "An earlier build, which Python would prefer."})
    run(*KERNBIND, "python", "setup.py", "build_ext", "--inplace", cwd=project)
    script = """
import glob, importlib.machinery, torch
[path] = glob.glob("tiny/_C*.so")
assert importlib.machinery.PathFinder().find_spec("_C", ["tiny"]).origin.endswith("tiny/_C.so")
torch.ops.load_library(path)
print(torch.ops.tiny.five())
from tiny import _C
print(_C.five(), _C.__name__)
"""
    assert run(sys.executable, "-c", script, cwd=project) == "5\n5 tiny._C\n"
    (project / "tiny/_C.kb").unlink()
    printed = refusal(sys.executable, "-c", "import tiny._C", cwd=project)
    assert re.search("ImportError: .*_C.kb", printed)


def test_an_editable_install(tmp_path):
    source = TINY.replace("TORCH_LIBRARY", "// ")
    project, site = tiny(tmp_path / "project", source), tmp_path / "site"
    write(project, {"pyproject.toml": '[project]\nname = "tiny"\nversion = "1"\n'})
    run(sys.executable, *PIP, "install", *OFFLINE, "--target", site, "-e", project)
    assert "Requires-Dist: kernbind>=" in (site / "tiny-1.dist-info/METADATA").read_text()
    script = f"import site; site.addsitedir({str(site)!r}); import tiny._C as m; print(m.five())"
    assert run(sys.executable, "-c", script, cwd=tmp_path) == "5\n"


def test_pytorchs_builder_really_takes_over(tmp_path):
    source = """
        #include <Python.h>
        #include <c10/util/Exception.h>
        static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_C"};
        PyMODINIT_FUNC PyInit__C() {
            PyObject *module = PyModule_Create(&definition);
            PyModule_AddIntConstant(module, "LINE", c10::SourceLocation{"", "", NUMBER}.line);
            return module;
        }
    """
    printed = run(sys.executable, "setup.py", "bdist_wheel", cwd=tiny(tmp_path, source))
    assert printed.count("kernbind: PyTorch's builder takes over 'tiny._C': ") == 1
    [wheel] = tmp_path.glob("dist/tiny-*-cp3*-cp3*.whl")  # It is tied to this Python.
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    assert not list(tmp_path.glob("site/tiny/*.kb"))
    script = "import torch, tiny._C as m; print(m.LINE)"
    assert run(sys.executable, "-c", script, cwd=tmp_path / "site") == "5\n"


def test_a_mistake_is_reported_with_no_traceback(tmp_path):
    project = tiny(tmp_path, "int f() { return 1 }")
    printed = refusal(sys.executable, "setup.py", "build_ext", cwd=project)
    assert "error: Error building extension 'tiny._C'" in printed
    assert "Traceback" not in printed


def test_an_extension_is_compiled_once_for_each_target(tmp_path, write_file, fake_compiler):
    """Another bundle is compiled again for each default and template that Python could use."""
    fake_compiler(f'echo "$@" >> {tmp_path}/commands; exec $REAL "$@"')
    source = TINY + "template <int N = 1> int f() { return N; }\nint g(int x = f()) { return x; }"
    keywords = flags.Flags("tiny", False).keywords()
    keywords["paths"] = [write_file("tiny.cpp", source.replace("NUMBER", "5"))]
    targets.write("tiny", tmp_path / "tiny.kb", False, False, keywords)
    about = build(None, tmp_path / "tiny.kb", inspect=True)._kb_symbols.native.about()
    assert (tmp_path / "commands").read_text().count("-o kb_unit_0.txt") == len(about["targets"])


@pytest.mark.needs("nvcc")
def test_targets(tmp_path, monkeypatch, capsys):
    oldest = 75 if _core.tools()["nvcc_version"] >= 13000 else 60
    assert targets._listed_gpus("3.7+PTX;Ampere 9.0a") == [oldest, 80, 86, 90]
    monkeypatch.setenv("TORCH_CUDA_ARCH_LIST", "8.6")
    write(tmp_path, {"a.cu": "__global__ void f() { static_assert(__CUDA_ARCH_LIST__ > 800); }"})
    targets.write("a", tmp_path / "a.kb", True, False, {"paths": [tmp_path / "a.cu"]})
    assert "'a' does not compile for the CPU" in capsys.readouterr().err
    about = build(None, tmp_path / "a.kb", inspect=True)._kb_symbols.native.about()
    assert about["targets"] == ["sm_86", "compute_86"]
