"""When a GPU gets PTX in place of its own code, from the real compilers and from bundles."""

import re

import pytest

import kernbind as kb
from support import bundle_format
from support.paths import ROOT, TESTS

pytestmark = pytest.mark.needs("nvcc")

ARCH = """
    __device__ int total;
    __global__ void arch(int *x) {
    #ifdef __CUDA_ARCH__
        *x = __CUDA_ARCH__;
    #endif
    }
    template <int N> __global__ void add() { total += N; }
"""
TARGET = """
    print(kb.load_source(sys.argv[1])._kb_symbols.native.about()["target"])
"""


def test_a_gpu_newer_than_the_compiler_gets_its_newest_ptx(with_stand_in):
    target = with_stand_in(TARGET, ARCH, STAND_IN_GPUS="990", KERNBIND_PTX="")
    assert int(re.fullmatch(r"compute_(\d+)\n", target)[1]) >= 90


def test_only_ptx_that_the_gpu_runs_can_be_asked_for(with_stand_in):
    script = """
        for os.environ["KERNBIND_PTX"] in sys.argv[1:]:
            print(refusal(lambda: kb.load_source(KERNEL)))
    """
    wrong = "compute_90", "sm_75", "75", "compute_52", "compute_75 -G"
    *refusals, taken = with_stand_in(script, *wrong, "compute_75", STAND_IN_GPUS="86").splitlines()
    assert taken == "None"
    for value, refusal in zip(wrong, refusals, strict=True):
        assert re.search(f"KERNBIND_PTX is '{value}'.* from compute_60 to compute_86", refusal)


@pytest.mark.parametrize(
    ("driver", "gpu", "outcome"),
    [
        (12080, 89, "compute_86"),
        (12040, 90, "compute_80"),
        (12020, 90, "for sm_90 it has only PTX from CUDA 12.4, and the driver compiles PTX only"),
        (12000, 80, "sm_80"),
        (13000, 90, "sm_90"),
    ],
)
def test_a_bundle_gives_only_what_the_driver_runs(with_stand_in, tmp_path, driver, gpu, outcome):
    heading, binaries = bundle_format.read((TESTS / "stored/version_1.kb").read_bytes())
    sample = next(binary for binary in binaries if binary.cubin)
    made = {"sm_80": 12080, "sm_90": 13000, "compute_80": 12040, "compute_86": 12080}
    if gpu == 89:
        del made["sm_80"]
    binaries = [
        type(sample)(**vars(sample) | {"targets": target, "cuda_version": version})
        for target, version in made.items()
        if (target, driver) != ("compute_86", 12020)
    ]
    heading.count = len(binaries)
    (tmp_path / "mixed.kb").write_bytes(bundle_format.write(heading, binaries))
    script = """
        print(refusal(lambda: print(kb.load(sys.argv[1])._kb_symbols.native.about()["target"])))
    """
    printed = with_stand_in(
        script, tmp_path / "mixed.kb", STAND_IN_VERSION=driver, STAND_IN_GPUS=gpu
    )
    assert outcome in printed.splitlines()[0]


def test_building_a_bundle_does_not_start_the_driver(with_stand_in, tmp_path):
    script = """
        from kernbind._loading.load import write_bundle
        print(*set(calls(lambda: write_bundle(*sys.argv[1:], archs="80", instances=["add<int>"]))))
    """
    source = ROOT / "examples/add.cu"
    assert with_stand_in(script, source, tmp_path / "add.kb") == "cuDriverGetVersion:0\n"


@pytest.mark.gpu
@pytest.mark.parametrize("host_code", ["", "void f() {}"], ids=["nvrtc", "nvcc"])
def test_an_older_gpus_ptx_runs_and_shares_its_variables(monkeypatch, host_code):
    monkeypatch.setenv("KERNBIND_PTX", "compute_75")
    m, x = kb.load_source(ARCH + host_code, device="cuda"), [0]
    m.arch[1, 1](x)
    m.total[...] = 10
    m["add<2>"][1, 1]()
    m["add<3>"][1, 1]()
    assert (x, m.total[...]) == ([750], 15)
