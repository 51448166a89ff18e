"""The less common parts of CUDA's runtime API, and the CPU back end's copy of its constants."""

import re

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by
from support.commands import attempt
from support.loading import load_once, load_with, module_fixture, source_path
from support.paths import ROOT

HEADERS = ROOT / "src/guest"

m = module_fixture("runtime_api.cu")


def test_launching_with_attributes(m):
    values = np.arange(8, dtype="f4")
    m.launch_with_attributes(values, 0)
    assert values.tolist() == list(range(11, 19))


def test_launching_in_clusters():
    values = np.arange(8, dtype="f4")
    load_once("runtime_api.cu", "cpu").launch_with_attributes(values, 2)
    assert values.tolist() == list(range(11, 19))


def test_a_memory_pool(m):
    values, facts = [1.0, 2.0, 3.0, 4.0], [-1] * 5
    m.through_a_pool(values, facts)
    assert (values, facts) == ([4, 3, 2, 1], [0, 1 << 40, 1, 1, 1])


def test_registered_memory(m):
    for module in m, load_with("c++", "runtime_api.cu", check=True):
        values, status = [1.0, 2.0, 3.0, 4.0], [0]
        module.through_registered(values, status)
        assert (values, status) == ([4, 3, 2, 1], [713])  # cudaErrorHostMemoryNotRegistered


@pytest.mark.parametrize("flags", [0, 1])
def test_a_stream_knows_its_flags(m, flags):
    assert filled_by(m.describe_stream, [-1] * 3, flags) == [flags, 1, 0]


def test_limits(m):
    assert filled_by(m.describe_limits, [-1] * 5) == [1024, 16384, 65536, 2048, 32]


def test_a_path_that_avoids_graphs_runs(m):
    values = [1.0, 2.0, 3.0, 4.0]
    m.maybe_by_graph(values, False)
    assert values == [4, 3, 2, 1]


@pytest.mark.parametrize(
    ("function", "arguments", "call", "feature"),
    [
        ("maybe_by_graph", [True], "cudaStreamBeginCapture", "graphs made in C"),
        ("share", [], "cudaIpcGetMemHandle", "sharing with other processes"),
    ],
)
def test_the_cpu_names_what_it_lacks_and_where(function, arguments, call, feature):
    line = source_path("runtime_api.cu").read_text().split(call)[0].count("\n") + 1
    with pytest.raises(kb.Error, match=f"cannot run this: .*runtime_api.cu:{line}: {feature}"):
        load_once("runtime_api.cu", "cpu")[function]([0.0] * 8, *arguments)


def test_plain_cxx_may_take_cudas_names(tmp_path):
    (tmp_path / "kernel.cu").write_text("__global__ void k(uchar4 *out) { out->x = 1; }")
    (tmp_path / "host.cpp").write_text(
        "typedef int uchar4;\nunsigned umin(unsigned a, unsigned b) { return uchar4(a + b); }"
    )
    assert kb.load(sorted(tmp_path.iterdir()), device="cpu").umin(2, 3) == 5


@pytest.mark.needs("nvcc")
def test_the_cpus_constants_are_cudas(tmp_path, write_file):
    text = "".join(path.read_text() for x in ("lists.h", "curand.h") for path in HEADERS.rglob(x))
    number = r"(-?(?:0x)?\d+)\b"
    values = dict(re.findall(rf"\b(cuda[A-Z]\w+|CURAND_\w+_\w+)(?: =|,)? {number}", text))
    del values["cudaDevAttrCooperativeMultiDeviceLaunch"]  # Release 13 lacks it.
    assert len(values) > 240
    claims = "".join(f"static_assert({name} == {value});\n" for name, value in values.items())
    if_installed = r"#if __has_include(<curand.h>)\n#include <curand.h>\n\g<0>\n#endif"
    claims = re.sub(".*CURAND_.*", if_installed, claims)
    source = write_file("check.cpp", "#include <cuda_runtime.h>\n" + claims)
    done = attempt("nvcc", "-std=c++17", "-c", source, cwd=tmp_path)
    only_lacks_names = done.stderr.count("error:") == done.stderr.count("was not declared") > 0
    is_older = kb._core.tools()["nvcc_version"] < 13000
    assert done.returncode == 0 or (is_older and only_lacks_names), done.stderr


def test_an_error_that_is_ignored_is_named(device):
    m = kb.load_source("void choose() { cudaSetDevice(99); }", device=device)
    with pytest.raises(kb.DeviceError, match=r"invalid device ordinal \(error 101\)"):
        m.choose()
