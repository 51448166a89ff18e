"""Which compilers are chosen on each kind of machine, and whether the advice fixes it.

A machine is a stand-in driver and a folder of compilers that only report their versions. Real
compilers are tested in test_ptx_fallback.py and installs.py.
"""

import functools
import json
import os
import re
import shutil
import sys
from typing import NamedTuple

import pytest

from support.commands import run_without_toolkit
from support.projects import write
from support.stand_in_driver import make_nvrtc

TO_HOPPER = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90]
KNOWS = {
    "11.8": [35, 37, *TO_HOPPER],
    "12.0": TO_HOPPER,
    "12.4": TO_HOPPER,
    "12.6": TO_HOPPER,
    "12.8": [*TO_HOPPER, 100, 101, 120],
    "12.9": [*TO_HOPPER, 100, 101, 103, 120, 121],
    "13.0": [75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121],
}
CU12, CU13 = "pip install 'kernbind[cu12]'", "pip install 'kernbind[cu13]'"
CONDA = "conda install -c conda-forge cuda-nvcc cuda-version=12"
JAXS_NEWEST = 12 if sys.version_info < (3, 11) else 13  # Of CUDA, for this Python.
INSTALLS = {CU12: "wheel 12.9", CU13: "wheel 13.0", CONDA: "conda 12.9"}


class Machine(NamedTuple):
    driver: int
    gpu: int
    #: Wheels, and toolkits by their place: "path", "conda", "second" for CUDA_PATH, and "home" or
    #: "bare" for CUDA_HOME. A bare one has no NVRTC.
    has: str = ""
    nvrtc: str = ""  #: The chosen compiler and its target, or the command that installs a compiler.
    nvcc: str = ""  #: Given only where it differs from `nvrtc`.


MACHINES = {
    "a notebook's T4": Machine(
        12040, 75, "path 12.4, wheel 12.6", "wheel 12.6 sm_75", "path 12.4 sm_75"
    ),
    "Ubuntu's toolkit": Machine(12020, 86, "path 12.0", "path 12.0 sm_86"),
    "only PyTorch": Machine(12080, 89, "wheel 12.6", "wheel 12.6 sm_89", CONDA),
    "only a CUDA 12 driver": Machine(12070, 80, "", CU12, CONDA),
    "only a CUDA 13 driver": Machine(13000, 90, "", CU13),
    "CUDA 13 on a CUDA 12 driver": Machine(12040, 80, "home 13.0, wheel 13.0", CU12, CONDA),
    "both toolkits, and a CUDA 12 driver": Machine(
        12080, 80, "path 13.0, path 12.4", "path 12.4 sm_80"
    ),
    "both wheels, and a CUDA 12 driver": Machine(
        12060, 80, "wheel 13.0, wheel 12.6", "wheel 12.6 sm_80", CONDA
    ),
    "both wheels, and a CUDA 13 driver": Machine(
        13000, 80, "wheel 12.6, wheel 13.0", "wheel 13.0 sm_80"
    ),
    "both wheels, and a V100": Machine(
        13000, 70, "wheel 13.0, wheel 12.6", "wheel 12.6 sm_70", CONDA
    ),
    "CUDA 13, and a P100": Machine(13000, 60, "home 13.0", CU12, CONDA),
    "CUDA_HOME is 12": Machine(13000, 90, "home 12.4, path 13.0, wheel 13.0", "home 12.4 sm_90"),
    "CUDA_HOME is 12, with no NVRTC": Machine(
        13000, 90, "bare 12.4, wheel 13.0", CU12, "bare 12.4 sm_90"
    ),
    "CUDA_HOME is 12, and CUDA_PATH is 13": Machine(
        13000, 90, "bare 12.4, second 13.0, wheel 12.6", "wheel 12.6 sm_90", "bare 12.4 sm_90"
    ),
    "CUDA_HOME is 11": Machine(12040, 80, "home 11.8, conda 12.4", "conda 12.4 sm_80"),
    "an RTX 50 with 12.4": Machine(12080, 120, "home 12.4", "home 12.4 compute_90"),
    "an RTX 50 with 12.4, and PyTorch's 12.8": Machine(
        12080, 120, "home 12.4, wheel 12.8", "wheel 12.8 sm_120", "home 12.4 compute_90"
    ),
    "a GPU that no compiler knows": Machine(
        13000, 121, "path 12.4, path 12.8", "path 12.8 compute_120"
    ),
}

# The wheels of the Python that runs the tests are not part of the machine.
START = """
import json, os, sys, kernbind as kb, kernbind._cli.doctor
sys.path[:] = [sys.argv[1]] + [x for x in sys.path if not os.path.isdir(f"{x}/nvidia")]
def print_error(function, *args, **named):
    try:
        function(*args, **named)
    except kb.Error as error:
        print(error)
"""
CHOICE = """
tools, errors = kb._core.tools(), ""
for name, text in ("nvrtc", ""), ("nvcc", "void f() {}"):
    try:
        tools[name] or kb.load_source("__global__ void k() {}" + text)
    except kb.CompileError as error:
        errors += str(error)
print(json.dumps([tools, errors]))
"""
DOCTOR = """
kb._cli.doctor._launches = list
kb._cli.doctor._once_imported = lambda finding: finding
kb._cli.doctor.run(None)
"""


@pytest.fixture(scope="module")
def nvrtc_of(tmp_path_factory):
    return functools.cache(lambda x: make_nvrtc(tmp_path_factory.mktemp("nvrtc"), x, KNOWS[x]))


@pytest.fixture
def on(tmp_path, driver_folder, nvrtc_of):
    """Gives a function that runs a script on a Machine. Toolkit folders are named as in `has`."""

    def install(entry, variables):
        place, version = entry.split()
        major = version.split(".")[0]
        root = tmp_path / entry
        if place == "wheel":
            root = tmp_path / "site/nvidia" / ("cuda_nvrtc" if major == "12" else f"cu{major}")
            shutil.rmtree(root, ignore_errors=True)
        if place != "bare":
            (root / "lib").mkdir(parents=True, exist_ok=True)
            shutil.copy(nvrtc_of(version), root / "lib")
        if (place, major) != ("wheel", "12"):
            known = " ".join(f"compute_{x}" for x in KNOWS[version])
            script = f'#!/bin/sh\n[ "$1" = --version ] && echo "release {version}," || echo {known}'
            write(root, {"bin/nvcc": script})
            (root / "bin/nvcc").chmod(0o700)
        if place == "path":
            variables["PATH"] += f":{root}/bin"
        elif place != "wheel":
            variable = {"conda": "CONDA_PREFIX", "second": "CUDA_PATH"}.get(place, "CUDA_HOME")
            variables[variable] = root

    def run(machine, script, *more):
        variables = {
            "PATH": os.environ["PATH"],
            "LD_LIBRARY_PATH": driver_folder,
            "STAND_IN_VERSION": machine.driver,
            "STAND_IN_GPUS": machine.gpu,
            "KERNBIND_CACHE_DIR": tmp_path / "cache",
        }
        for entry in [*filter(None, machine.has.split(", ")), *more]:
            install(entry, variables)
        command = sys.executable, "-c", START + script, tmp_path / "site"
        return run_without_toolkit(*command, **variables)

    return run


def chosen(tools, name):
    choice, path, version = tools[f"{name}_choice"], tools[name], tools[f"{name}_version"]
    if not path:
        return choice["install"]
    place = "wheel" if "/site/nvidia/" in path else re.search(r"/(\w+) 1\d\.\d/", path)[1]
    return f"{place} {version // 1000}.{version % 1000 // 10} {choice['target']}"


@pytest.mark.parametrize("machine", MACHINES.values(), ids=MACHINES)
def test_the_choice_and_the_advice(on, machine):
    tools, errors = json.loads(on(machine, CHOICE))
    nvrtc, nvcc = machine.nvrtc, machine.nvcc or machine.nvrtc
    assert (chosen(tools, "nvrtc"), chosen(tools, "nvcc")) == (nvrtc, nvcc)
    advice = {nvrtc, nvcc} & INSTALLS.keys()
    # Where there is an nvcc, it builds kernels too, and so no load fails.
    assert set(re.findall("`(.*?)`", errors)) == (advice if nvcc in advice else set())
    if advice:
        tools, _ = json.loads(on(machine, CHOICE, *(INSTALLS[x] for x in sorted(advice))))
        targets = [tools[f"{name}_choice"]["target"] for name in ("nvrtc", "nvcc")]
        assert targets == [f"sm_{machine.gpu}"] * 2


@pytest.mark.parametrize(("name", "stays"), [("CUDA_HOME is 12", False), ("a notebook's T4", True)])
def test_an_nvrtc_that_the_wheels_do_not_match_is_unloaded(on, name, stays):
    """If that NVRTC stayed loaded, CuPy would use it in place of the wheel's."""
    script = "kb._core.tools()\nprint('libnvrtc' in open('/proc/self/maps').read())"
    assert on(MACHINES[name], script) == f"{stays}\n"


def test_doctor_gives_the_reasons(on):
    text = on(MACHINES["an RTX 50 with 12.4, and PyTorch's 12.8"], DOCTOR)
    assert "FAULT  NVRTC       12.8, builds sm_120" in text
    assert "chosen because it is among the Python packages" in text
    passed_over = "passed over: .*home 12.4/lib/.* is CUDA 12.4, which does not know sm_120"
    assert re.search(passed_over, text)
    assert re.search(r"it lacks headers.*\n +fix: .* -m pip install 'kernbind\[cu12\]'", text)
    assert "ok     nvcc        12.4, builds compute_90" in text
    assert "none knows sm_120, so the driver compiles its PTX" in text


@pytest.mark.parametrize(
    ("driver", "gpu", "packages", "expected"),
    [
        (12040, 80, "torch-2.12.0+cu130", "uninstall -y torch && pip install 'torch<2.11'"),
        (13000, 60, "torch-2.12.0+cu130", "uninstall -y torch && pip install 'torch<2.8'"),
        (13000, 90, "torch-2.12.0+cpu", "uninstall -y torch && pip install torch"),
        (13000, 90, "torch-2.3.1+cu121", "uninstall -y torch && pip install torch"),
        (13000, 90, "torch-2.4.0+cu121", None),
        (12040, 52, "torch-2.12.0+cu130", None),  # No build would make this GPU usable.
        (12040, 80, "cupy_cuda117-10.6", "uninstall -y cupy-cuda117 && pip install cupy-cuda12x"),
        (13000, 90, "jax-0.6.2", f"uninstall -y jax && pip install 'jax[cuda{JAXS_NEWEST}]'"),
        (13000, 70, "cupy_cuda13x-14.0", "uninstall -y cupy-cuda13x && pip install cupy-cuda12x"),
        (
            12080,
            89,
            "jax-0.9.0 jax_cuda13_plugin-0.9.0",
            "uninstall -y jax jax-cuda13-plugin && pip install 'jax[cuda12]'",
        ),
        (
            12080,
            89,
            "tensorflow_cpu-2.19.0",
            "uninstall -y tensorflow-cpu && pip install 'tensorflow[and-cuda]'",
        ),
    ],
)
def test_doctor_replaces_a_framework_that_cannot_run(on, tmp_path, driver, gpu, packages, expected):
    for package in packages.split():
        name, version = package.split("-")
        write(tmp_path, {f"site/{package}.dist-info/METADATA": f"Name: {name}\nVersion: {version}"})
    alone = "import glob\nsys.path[1:] = [x for x in sys.path[1:] if not glob.glob(x + '/*-info')]"
    text = on(Machine(driver, gpu), alone + DOCTOR)
    fixes = re.findall("fix: pip (uninstall.*)", text.replace(f"{sys.executable} -m ", ""))
    assert fixes == ([expected] if expected else [])


def test_a_refusal_advises_a_framework_that_the_driver_runs(on):
    script = 'print_error(kb._base.versions.require, "torch", "2.3.1")'
    assert on(Machine(12040, 80), script).endswith("pip install 'torch<2.11'\n")


@pytest.mark.parametrize(
    ("driver", "gpu", "problem"),
    [(11080, 80, "driver runs only CUDA 11.8"), (12040, 52, "has compute capability 5.2")],
)
def test_what_is_too_old_is_refused_by_its_version(on, write_file, driver, gpu, problem):
    plain = write_file("plain.cpp", "int f() { return 7; }")
    script = f"""
print_error(kb.load_source, "void f() {{}}", device="cuda")
print(kb.load({str(plain)!r}).f())
"""
    refusal, rest = on(Machine(driver, gpu), script + DOCTOR).split("\n", 1)
    assert problem in refusal
    assert re.search(f"(?s)running on the CPU.*{problem}", rest)
    assert "7" in rest.splitlines()
    assert re.search(f"FAULT .*{problem}.*\n +fix: ", rest)
