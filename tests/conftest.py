"""Hooks and shared fixtures. A test that takes `device` or `load` runs on each back end."""

import contextlib
import ctypes
import functools
import importlib
import os
import shutil
import sys
import tempfile
import textwrap

import numpy as np
import pytest

import kernbind as kb
from support import older_numpy  # noqa: F401
from support.commands import stdout_of
from support.frameworks import make_framework
from support.gpu import missing_gpu
from support.loading import HALVES, for_gpu, load_by_nvcc, load_once, route_of
from support.ops import SLOW, differentiable_product
from support.projects import write
from support.stand_in_driver import PRELUDE, make_driver


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail where a GPU case would skip")
    for name in "nvcc", "nvrtc":
        parser.addoption(f"--{name}", metavar="12.6", help=f"stop unless this {name} is chosen")


def pytest_sessionstart(session):
    for name in "nvcc", "nvrtc":
        if wanted := session.config.getoption(name):
            version = kb._core.tools()[f"{name}_version"] or 0
            if wanted != (chosen := f"{version // 1000}.{version % 1000 // 10}"):
                raise pytest.UsageError(f"--{name} is {wanted}, but kernbind chooses {chosen}")


def pytest_configure(config):
    os.environ.pop("KERNBIND_DEVICE", None)
    os.environ.pop("KERNBIND_COMPILER", None)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    if not hasattr(config, "workerinput"):  # Workers inherit one cold cache.
        cache = os.environ["KERNBIND_CACHE_DIR"] = tempfile.mkdtemp(prefix="kernbind-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache))
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{cache}/inductor"


def pytest_collection_modifyitems(items):
    def is_pointless(item):
        params = item.callspec.params if hasattr(item, "callspec") else {}
        return params.get("load") == "forced" and params.get("device") == "cpu"

    items[:] = [item for item in items if not is_pointless(item)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and missing_gpu():
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)(missing_gpu())
    for mark in item.iter_markers("needs"):
        if not shutil.which(*mark.args):
            pytest.skip(f"{mark.args[0]} is not on PATH")


@pytest.fixture(autouse=True)
def usual_arithmetic():
    """Resets the floating-point mode. Code compiled by PyTorch 2.4 makes the thread flush
    subnormals to zero, which would spoil the expected values that later tests get from NumPy."""
    ctypes.CDLL("libm.so.6").fesetenv(ctypes.c_void_p(-1))


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture
def by_default(device, monkeypatch):
    """Makes the device the default one, in new processes too."""
    monkeypatch.setenv("KERNBIND_DEVICE", device)


@pytest.fixture(scope="session")
def slow(device):
    """Clock cycles for a kernel to wait. Zero on the CPU, where no work can overtake."""
    return SLOW if device == "cuda" else 0


@pytest.fixture(scope="session", params=["usual", "forced"])
def load(device, request):
    """Loads a source by name. On a GPU, a source that takes the route without nvcc is also tested
    with nvcc forced, so that both routes must give the expected results."""

    def load_by_name(name, **defines):
        module = load_once(name, device, **defines)
        if request.param == "usual":
            return module
        if route_of(module) != HALVES:
            pytest.skip("this source has only one route")
        return load_by_nvcc(name, **defines)

    return load_by_name


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(("cpu", {}), id="cpu"),
        pytest.param(("cuda", {}), id="nvrtc", marks=pytest.mark.gpu),
        pytest.param(("cuda", {"WITH_HOST_CODE": 1}), id="halves", marks=pytest.mark.gpu),
        pytest.param(("nvcc", {"WITH_HOST_CODE": 1}), id="nvcc", marks=pytest.mark.gpu),
    ],
)
def load_each_way(request):
    """Like `load`, for a source that has host code only if WITH_HOST_CODE."""
    device, defines = request.param
    if device == "nvcc":
        return lambda name: load_by_nvcc(name, **defines)
    return lambda name: load_once(name, device, **defines)


@pytest.fixture
def only_nvrtc(monkeypatch):
    """Hides the C++ compiler, so that kernbind can use only NVRTC."""
    monkeypatch.setenv("CXX", "no-such-compiler")


@pytest.fixture(params=["nvrtc", "halves", "nvcc"])
def describe(request, monkeypatch):
    """`for_gpu`, by each of the three routes in turn."""
    if request.param == "nvcc":
        monkeypatch.setenv("KERNBIND_COMPILER", "nvcc")
        return functools.partial(for_gpu, WITH_HOST_CODE=1, BY_NVCC=1)  # Not the cached module.
    if request.param == "halves":
        return functools.partial(for_gpu, WITH_HOST_CODE=1)
    request.getfixturevalue("only_nvrtc")
    return for_gpu


@pytest.fixture(scope="session")
def require(pytestconfig):
    """Imports a package. A missing one skips the test only under `make test-gpu`, which installs
    no packages."""
    may_skip = pytestconfig.getoption("--require-gpu")
    return pytest.importorskip if may_skip else importlib.import_module


# Each framework as a fixture, so that a file imports it only for the tests that use it.
torch = pytest.fixture(lambda: importlib.import_module("torch"))
jax = pytest.fixture(lambda: importlib.import_module("jax"))
cupy = pytest.fixture(lambda: importlib.import_module("cupy"))
tf = pytest.fixture(lambda require: require("tensorflow"))
rng = pytest.fixture(lambda: np.random.default_rng(0))


def framework_fixture(names):
    """Returns a fixture that gives a Framework for each name, on each device that it supports."""
    params = [pytest.param((n, "cpu"), id=f"{n}-cpu") for n in names if n != "cupy"]
    params += [pytest.param((n, "cuda"), id=f"{n}-cuda", marks=pytest.mark.gpu) for n in names]

    @pytest.fixture(params=params)
    def fixture(request, require):
        name, device = request.param
        with contextlib.ExitStack() as stack:
            if name == "jax":
                jax = require(name)
                stack.enter_context(jax.default_device(jax.devices(device)[0]))
            yield make_framework(name, device, require)

    return fixture


xp = framework_fixture(["numpy", "torch", "jax", "tensorflow", "cupy"])
mutable = framework_fixture(["numpy", "torch", "cupy"])
differentiable = framework_fixture(["torch", "jax", "tensorflow"])


@pytest.fixture(params=["as it comes", "by the op"])
def matmul_route(request, monkeypatch):
    """Runs a test twice: with matmul's usual choice, and with its GPU op forced on every device."""
    if request.param == "by the op":
        for module in kb.ops, kb._builtin.matmul_shapes, kb._builtin.definitions:
            monkeypatch.setattr(module, "has_default_gpu", lambda: True)


@pytest.fixture
def product(m):
    """A differentiable op. The test file's `m` must be the module of ops.cu."""
    return differentiable_product(m.product)


@pytest.fixture
def write_file(tmp_path):
    """Writes a text file in the test's folder, and returns its path."""
    return lambda name, text: write(tmp_path, {name: text}) / name


@pytest.fixture
def fake_compiler(write_file, monkeypatch):
    """Sets CXX to a shell script, in which $REAL is the real C++ compiler."""

    def install(script):
        path = write_file("compiler", f"#!/bin/sh\nREAL={shutil.which('c++')}\n{script}\n")
        path.chmod(0o755)
        monkeypatch.setenv("CXX", str(path))

    return install


@pytest.fixture
def run_python():
    """Runs a script in a new process, and returns what it printed."""

    def run(script, *args, **variables):
        return stdout_of(sys.executable, "-c", textwrap.dedent(script), *args, **variables)

    return run


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    return make_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def with_stand_in(run_python, driver_folder):
    """Like `run_python`, on the stand-in driver and after its PRELUDE."""

    def run(script, *args, **variables):
        text = textwrap.dedent(PRELUDE) + textwrap.dedent(script)
        folders = filter(None, [str(driver_folder), os.environ.get("LD_LIBRARY_PATH")])
        return run_python(text, *args, **{"LD_LIBRARY_PATH": ":".join(folders), **variables})

    return run
