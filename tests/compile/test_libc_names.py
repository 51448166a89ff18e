"""A source may define names that the C library has too."""

import re

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import write_bundle
from support import bundle_format
from support.commands import stdout_of

FILES = {
    "own.cu": """
        extern "C" int close(int x) { return x + 1; }
        extern "C" int read(int x) { return 2 * x; }
        extern "C" int dlopen(int x) { return -x; }
        int listen = 5;
    """,
    "user.cu": """
        extern "C" { int close(int); int read(int); int dlopen(int); }
        extern int listen;
        __global__ void put(int *y, int value) { *y = value; }
        void go(int *y) { put<<<1, 1>>>(y, dlopen(close(read(listen)))); }
    """,
}


@pytest.fixture
def paths(write_file):
    return [write_file(name, text) for name, text in FILES.items()]


def test_the_source_gets_its_own(paths, device):
    m, y = kb.load(paths, device=device), np.zeros(1, np.int32)
    m.listen[...] = 20
    m.go(y)
    assert (y[0], m.read(4), m.close(4)) == (-41, 8, 5)


@pytest.mark.needs("nvcc")
def test_the_cuda_runtime_gets_the_c_librarys(paths, tmp_path):
    write_bundle(paths, tmp_path / "own.kb", archs="90")
    _, (binary,) = bundle_format.read((tmp_path / "own.kb").read_bytes())
    (tmp_path / "own.so").write_bytes(binary.library)
    listing = stdout_of("readelf", "-WDs", tmp_path / "own.so")
    assert {"read", "close", "dlopen", "listen"} <= set(re.findall(r"UND (\w+)", listing))
