"""Launchers from PyTorch and TensorFlow extensions run without linking the framework."""

from pathlib import Path

import numpy as np
import pytest

import kernbind as kb
from support.frameworks import torch_capture
from support.loading import load_once


def test_checks_raise(torch, load, device):
    m = load("extension.cu")
    x, y = torch.ones(2, 2048, dtype=torch.bfloat16, device=device)
    m.twice(y, x, 2)
    assert y[:3].tolist() == [2, 2, 1]
    for n, message in {0: r"extension.cu:\d+: n is 0", 13: "unlucky", 2048: "2048 threads"}.items():
        with pytest.raises(kb.DeviceError, match=message):
            m.twice(y, x, n)


@pytest.mark.gpu
def test_the_current_stream_and_device_are_pytorchs(torch):
    m = load_once("extension.cu", "cuda", WITH_PROPERTIES=1)
    assert m.processors() == torch.cuda.get_device_properties().multi_processor_count
    x = torch.ones(4, dtype=torch.bfloat16, device="cuda")
    with torch_capture() as graph:
        m.twice(x, x, 4)
    assert x.tolist() == [1] * 4
    graph.replay()
    assert x.tolist() == [2] * 4


def test_eigens_narrow_floats_are_dtypes(tf):
    source = """
        #include "tensorflow/core/platform/bfloat16.h"
        __global__ void convert(Eigen::half *y, const Eigen::bfloat16 *x, Eigen::half by) {
            *y = Eigen::half(float(*x) * float(by));
        }
    """
    x, y = kb.asarray([3], "bfloat16", device="cpu"), np.zeros(1, np.float16)
    kb.load_source(source, device="cpu").convert[1, 1](y, x, 0.5)
    assert y[0] == 1.5


@pytest.mark.parametrize("by_name", [False, True])
def test_a_source_that_links_pytorch_gets_its_own_errors(torch, by_name):
    """The message is a std::string, whose ABI differs between PyTorch's versions."""
    source = """
        #include <c10/util/Exception.h>
        bool is_pytorchs(int n) {
            try { TORCH_CHECK(false, "n is ", n); }
            catch (const c10::Error &error) { return error.msg() == "n is 7"; }
        }
    """
    folder = Path(torch.__file__).parent / "lib"
    linked = {"options": [f"-L{folder}", "-lc10"]}
    options = linked if by_name else {"libraries": [folder / "libc10.so"]}
    assert kb.load_source(source, device="cpu", **options).is_pytorchs(7)
