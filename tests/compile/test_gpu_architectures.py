"""kernbind's own kernels compile for the oldest and the newest GPU that nvcc supports."""

import functools
import re

import pytest

from kernbind._loading.load import build
from support.commands import run, stdout_of
from support.paths import EXAMPLES, KERNELS, ROOT

pytestmark = pytest.mark.needs("nvcc")


@functools.cache
def known_gpus():
    numbers = sorted(map(int, re.findall(r"sm_(\d+)", stdout_of("nvcc", "--list-gpu-code"))))
    return [f"sm_{number}" for number in numbers if number >= 60]


@pytest.fixture(params=[0, -1], ids=["oldest", "newest"])
def arch(request):
    return known_gpus()[request.param]


def test_matmul(arch):
    assert "matmul" in dir(build(None, KERNELS / "matmul.cu", arch=arch))


def test_narrow_floats(arch):
    """Old GPUs have no arithmetic on half and bfloat16."""
    text = f"""
        #include <cuda_bf16.h>
        #include <cuda_fp16.h>
        #include "{KERNELS}/add.cu"
        #include "{KERNELS}/rgb_to_gray.cu"
    """
    for t in "__half", "__nv_bfloat16":
        text += f"""
            template __global__ void add({t} *, const {t} *, {t}, long, long);
            template __global__ void spread_gray({t} *, const {t} *, long, int);
            template __global__ void rgb_to_gray({t} *, const {t} *, long, int, long, long);
        """
    assert {"add", "rgb_to_gray"} <= set(dir(build(text.encode(), arch=arch)))


def test_an_example_with_atomics(arch):
    text = f"""
        #include "{EXAMPLES}/layernorm.cu"
        __device__ auto *in_doubles = layernorm_backward<double>;
    """
    assert "layernorm_backward" in dir(build(text.encode(), arch=arch))


def test_the_copy_kernel(arch, tmp_path):
    source = ROOT / "src/backend/cuda/strided.c"
    lines = re.findall(r'(?m)^    "(.*)\\n"', source.read_text())
    (tmp_path / "copy.ptx").write_text("\n".join(lines))
    run("nvcc", "-cubin", f"-arch={arch}", "copy.ptx", cwd=tmp_path)
    assert b"kernbind_copy" in (tmp_path / "copy.cubin").read_bytes()
