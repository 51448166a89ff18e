"""The process as a whole: importing, choosing a device, faults and leaks."""

import sys

import pytest

import kernbind as kb
from support.commands import stdout_of
from support.gpu import missing_gpu
from support.loading import source_path
from support.paths import EXAMPLES
from support.projects import make_library

LAUNCHERS = source_path("launchers.cu")


def test_import_touches_neither_cuda_nor_a_framework(run_python):
    script = """
        import sys, kernbind
        print([name for name in ("torch", "jax", "cupy", "cuda.pathfinder") if name in sys.modules])
        print([name for name in ("libcuda", "nvrtc") if name in open("/proc/self/maps").read()])
    """
    assert run_python(script).split() == ["[]", "[]"]


def test_choice_of_device(monkeypatch):
    assert kb.load(LAUNCHERS).device == ("cpu" if missing_gpu() else "cuda:0")
    monkeypatch.setenv("KERNBIND_DEVICE", "cpu")
    assert kb.load(LAUNCHERS).device == "cpu"
    monkeypatch.setenv("KERNBIND_DEVICE", "tpu")
    assert kb.load(LAUNCHERS, device="cpu").device == "cpu"
    with pytest.raises(ValueError, match="KERNBIND_DEVICE is 'tpu'"):
        kb.load(LAUNCHERS)
    with pytest.raises(kb.DeviceError, match="cuda:99 cannot be used"):
        kb.load(LAUNCHERS, device="cuda:99")


def test_broken_driver_warns_once(run_python, tmp_path):
    make_library(tmp_path / "libcuda.so.1", "")
    script = """
        import sys, warnings, kernbind as kb
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            print(kb.load(sys.argv[1]).device, kb.load(sys.argv[1]).device)
        print(*(warning.message for warning in caught), sep="\\n")
    """
    devices, warning = run_python(script, LAUNCHERS, LD_LIBRARY_PATH=tmp_path).splitlines()
    assert devices == "cpu cpu"
    assert "running on the CPU: the NVIDIA driver lacks cuInit" in warning


@pytest.mark.gpu
def test_fault_says_to_restart_and_leaves_host_arrays_alone(run_python):
    script = """
        import sys, numpy as np, kernbind as kb
        m, x = kb.load(sys.argv[1]), np.ones(4, "f")
        for call in lambda: m.add_kernel[1, 4](x, kb.pointer(8), x, 4), lambda: m.add(x, x, x, 4):
            try:
                call()
            except kb.DeviceError as error:
                print(error, x.tolist())
    """
    lines = run_python(script, LAUNCHERS).splitlines()
    assert len(lines) == 2
    for line in lines:
        assert "[1.0, 1.0, 1.0, 1.0]" in line
        for part in "illegal memory access", "restarts", "add_kernel", "compute-sanitizer":
            assert part in line


def test_memory_and_descriptors_stay_flat(run_python, device):
    script = """
        import os, sys, numpy as np, kernbind as kb
        def usage():
            pages = int(open("/proc/self/statm").read().split()[1])
            return pages * 4096, len(os.listdir("/proc/self/fd"))
        def work(loads):
            for _ in range(loads):
                m, x = kb.load(sys.argv[1], device=sys.argv[2]), np.ones(4, "f")
                for _ in range(500):
                    m.add(x, x, [0] * 4, 4)
                    m.greeting(True)
        work(100)
        before = usage()
        work(1000)
        print(*(after - earlier for after, earlier in zip(usage(), before)))
    """
    grown, descriptors = map(int, run_python(script, LAUNCHERS, device).split())
    assert grown < 16 << 20  # The smallest leak in each of the million calls would be 32 MB.
    assert descriptors == 0


def test_example(device, by_default):
    assert stdout_of(sys.executable, EXAMPLES / "matmul.py").count(f" on {device}") == 2


def test_two_copies_of_kernbind_each_load_their_own_code(run_python):
    script = """
        import ctypes, os, kernbind as kb
        source = '#include <stdio.h>\\nstatic int said = puts("%s");\\n__global__ void f() {}'
        first = kb.load_source(source % "first", device="cpu")
        other = ctypes.CDLL(os.path.dirname(kb._core.__file__) + "/lib/libkernbind.so")
        text, second = (source % "second").encode(), ctypes.byref(ctypes.c_void_p())
        assert not other.kb_module_load_source(text, ctypes.c_size_t(len(text)), None, second)
    """
    assert run_python(script, KERNBIND_DEVICE="cpu") == "first\nsecond\n"
