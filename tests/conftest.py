"""One suite for every back end: a test that takes `device` or `load` runs on each."""

import contextlib
import ctypes
import functools
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap

import pytest

import kernbind as kb
from support import (
    older_numpy,  # noqa: F401
    stand_in_driver,
)
from support.frameworks import make_framework
from support.loading import for_gpu, load_once
from support.marks import missing_gpu
from support.ops import SLOW, differentiable_product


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
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "2"
    if not hasattr(config, "workerinput"):  # Workers inherit one cold cache.
        cache = os.environ["KERNBIND_CACHE_DIR"] = tempfile.mkdtemp(prefix="kernbind-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache))
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = f"{cache}/inductor"


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and missing_gpu():
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)(missing_gpu())


@pytest.fixture(autouse=True)
def usual_arithmetic():
    """Code that PyTorch 2.4 compiles makes the thread flush subnormals, which would spoil the
    references that later tests compute with NumPy."""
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
    """Cycles. On the CPU nothing can overtake."""
    return SLOW if device == "cuda" else 0


@pytest.fixture(scope="session")
def load(device):
    return lambda name, **defines: load_once(name, device, **defines)


@pytest.fixture(
    scope="session",
    params=[
        pytest.param(("cpu", {}), id="cpu"),
        pytest.param(("cuda", {}), id="nvrtc", marks=pytest.mark.gpu),
        pytest.param(("cuda", {"WITH_HOST_CODE": 1}), id="nvcc", marks=pytest.mark.gpu),
    ],
)
def load_each_way(request):
    """For a source of kernels alone, which has host code too if WITH_HOST_CODE is defined."""
    device, defines = request.param
    return lambda name: load_once(name, device, **defines)


@pytest.fixture(params=["nvrtc", "nvcc"])
def describe(request, monkeypatch):
    if request.param == "nvcc":
        return functools.partial(for_gpu, WITH_HOST_CODE=1)
    monkeypatch.setenv("CXX", "no-such-compiler")  # So that nvcc cannot step in.
    return for_gpu


@pytest.fixture(scope="session")
def require(pytestconfig):
    """Imports a package that `make test` installs. `make test-gpu` installs none, and may skip."""
    return (
        pytest.importorskip if pytestconfig.getoption("--require-gpu") else importlib.import_module
    )


def framework_fixture(names):
    """For each of these frameworks, on each device that it has."""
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
    """With no GPU, the op that a GPU would get can still run on the CPU back end."""
    if request.param == "by the op":
        for module in kb.ops, kb._builtin.matmul_shapes, kb._builtin.definitions:
            monkeypatch.setattr(module, "has_default_gpu", lambda: True)


@pytest.fixture
def product(m):
    """From the test file's own `m`, which must be ops.cu."""
    return differentiable_product(m)


@pytest.fixture
def run_python():
    """Runs a script in a new process, and returns what it printed."""

    def run(script, *args, **variables):
        done = subprocess.run(
            [sys.executable, "-c", textwrap.dedent(script), *map(str, args)],
            env={**os.environ, **{name: str(value) for name, value in variables.items()}},
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@pytest.fixture(scope="session")
def driver_folder(tmp_path_factory):
    return stand_in_driver.make_driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def with_stand_in(run_python, driver_folder):
    """As `run_python`, with the driver and the prelude of stand_in_driver.py."""

    def run(script, *args, **variables):
        text = textwrap.dedent(stand_in_driver.PRELUDE) + textwrap.dedent(script)
        folders = filter(None, [str(driver_folder), os.environ.get("LD_LIBRARY_PATH")])
        return run_python(text, *args, **{"LD_LIBRARY_PATH": ":".join(folders), **variables})

    return run
