"""One suite for every back end: a test that takes `device` or `load` runs on each."""

import ctypes
import functools
import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

import kernbind as kb

SOURCES = Path(__file__).parent / "sources"


@functools.cache
def missing_gpu():
    """Why there is no GPU, asked of the driver and not of kernbind; None if there is one."""
    try:
        status = ctypes.CDLL("libcuda.so.1").cuInit(0)
    except OSError:
        return "no NVIDIA driver"
    return f"the NVIDIA driver reports error {status}" if status else None


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="fail where a GPU case would skip")


def pytest_configure(config):
    os.environ.pop("KERNBIND_DEVICE", None)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if not hasattr(config, "workerinput"):  # Workers inherit one cold cache.
        cache = os.environ["KERNBIND_CACHE_DIR"] = tempfile.mkdtemp(prefix="kernbind-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and missing_gpu():
        (pytest.fail if item.config.getoption("--require-gpu") else pytest.skip)(missing_gpu())


@pytest.fixture(scope="session", params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@functools.cache
def load_once(name, device, **defines):
    return kb.load(SOURCES / name, device=device, defines=defines)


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
