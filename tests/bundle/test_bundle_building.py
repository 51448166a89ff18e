"""Building a bundle: which GPUs get code, what the file reveals, and what a failure leaves."""

import os
import re

import pytest

import kernbind as kb
from kernbind._loading.load import build, write_bundle
from support import bundle_format
from support.bundles import KERNELS_ONLY, STORES_ONE, WITH_LAUNCHER, first_item
from support.gpu import arch_of


@pytest.mark.gpu
@pytest.mark.parametrize("source", [KERNELS_ONLY, WITH_LAUNCHER])
def test_a_later_gpu_runs_the_ptx(shipped, source):
    assert first_item(kb.load(shipped(source, "75"), device="cuda").architecture) == 750
    own = arch_of("cuda")
    both = kb.load(shipped(source, f"75,{own}"), device="cuda")
    assert first_item(both.architecture) == int(own) * 10


@pytest.mark.gpu
def test_device_arrays_meet_a_bundle_for_the_cpu(shipped):
    m = kb.load(shipped(WITH_LAUNCHER, "cpu"))
    assert m.device == "cpu"
    with pytest.raises(kb.Error, match=f"no code for sm_{arch_of('cuda')}, only for"):
        m.all_defaults[1, 1](kb.zeros(1, "int32", device="cuda"))


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize(
    ("text", "start"),
    [
        (f"#if __CUDA_ARCH__ == 800\n#error\n#endif\n{STORES_ONE}", "for the CPU, which"),
        ("__global__ void k() { oops; }", r"\S+ does not compile"),
        ("", "no function was found"),
    ],
)
def test_an_architecture_is_blamed_only_for_its_own_fault(bundle, text, start):
    with pytest.raises(kb.CompileError, match=f"^{start}"):
        bundle(text, archs="90,cpu")


@pytest.mark.needs("nvcc")
def test_each_gpu_gets_the_best_code(bundle):
    path = bundle(STORES_ONE, archs="8.0,sm_86,90a,90")
    for gpu, target in {80: "sm_80", 89: "sm_86", 90: "sm_90", 120: "compute_90"}.items():
        assert build(None, path, arch=f"sm_{gpu}")._kb_symbols.native.about()["target"] == target
    with pytest.raises(kb.Error, match="no code for sm_75, only for sm_80, sm_86, sm_90, compute"):
        build(None, path, arch="sm_75")
    with pytest.raises(kb.Error, match="no code for the CPU .* with cpu among its architectures"):
        kb.load(path, device="cpu")
    *cubins, ptx = [binary.cubin for binary in bundle_format.read(path.read_bytes())[1]]
    assert {cubin[:4] for cubin in cubins} == {b"\x7fELF"}
    assert b"\n.target sm_90\n" in ptx


@pytest.mark.needs("nvcc")
def test_one_host_library_serves_every_gpu(bundle, tmp_path):
    path = bundle(STORES_ONE + "void launch(int *x) { one<<<1, 1>>>(x); }", archs="80,90")
    (binary,) = bundle_format.read(path.read_bytes())[1]
    assert binary.targets == "sm_80 sm_90 compute_90"
    assert os.fsencode(tmp_path) not in binary.library
    # Each cubin's ELF header has its architecture among its flags, in a place that moved in ABI 8.
    cubins = re.findall(rb"(?s)\x7fELF.{4}(.).{9}\xbe\0.{28}(..)", binary.library)
    assert {flags[abi >= b"\x08"] for abi, flags in cubins} == {80, 90}
    if kb._core.tools()["nvcc_version"] >= 13000:  # It also records the assembler's options.
        assert b"-arch sm_90a " in binary.library


@pytest.mark.needs("nvcc")
def test_code_for_one_gpu_alone_has_no_ptx(bundle):
    source = '__global__ void f() { asm volatile("wgmma.fence.sync.aligned;"); }'
    with pytest.warns(RuntimeWarning, match="uses what only sm_90 has"):
        path = bundle(source, archs="90")
    with pytest.raises(kb.Error, match="no code for sm_100, only for sm_90;"):
        build(None, path, arch="sm_100")


def targets_of(path):
    return " ".join(binary.targets for binary in bundle_format.read(path.read_bytes())[1]).split()


@pytest.mark.needs("nvcc")
def test_by_default_it_runs_on_a_t4_if_the_source_can(bundle):
    assert targets_of(bundle(STORES_ONE, archs=None))[:4] == [
        "sm_75",
        "sm_80",
        "sm_90",
        "compute_90",
    ]
    source = '__global__ void f() { asm volatile("cp.async.wait_all;"); }'
    with pytest.raises(kb.CompileError, match="does not compile for sm_75"):
        bundle(source, archs="75,80")
    source = f"#ifdef __CUDA_ARCH_LIST__\n{source}\n#endif\n{STORES_ONE}"
    with pytest.warns(RuntimeWarning, match="needs a later GPU than sm_75"):
        assert targets_of(bundle(source, archs=None))[:3] == ["sm_80", "sm_90", "compute_90"]
    with pytest.raises(ValueError, match="sm_52 is too old; kernbind needs sm_60 or later"):
        bundle(STORES_ONE, archs="52")


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("host_code", ["", "void f() {}"], ids=["nvrtc", "nvcc"])
def test_a_gpu_that_the_compiler_does_not_know_gets_ptx(bundle, host_code):
    with pytest.warns(RuntimeWarning, match=r"CUDA 1\d\.\d does not know sm_990"):
        cubin, ptx = targets_of(bundle(STORES_ONE + host_code, archs="80,990"))
    assert cubin == "sm_80"
    assert int(ptx.removeprefix("compute_")) >= 90


def test_the_cpu_has_one_binary_for_every_processor(shipped):
    (binary,) = bundle_format.read(shipped(WITH_LAUNCHER, "cpu").read_bytes())[1]
    assert (binary.targets, binary.cubin) == ("cpu", b"")
    assert [".target sm_80" in unit for unit in binary.ptx] == [True]


def test_it_tells_nothing_of_the_machine_and_is_the_same_each_time(bundle, tmp_path, monkeypatch):
    source = "#include <cassert>\n__global__ void f(int x) { assert(x); }"
    data = bundle(source).read_bytes()
    assert os.fsencode(tmp_path) not in data
    assert os.fsencode(os.environ["KERNBIND_CACHE_DIR"]) not in data
    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path / "cold"))
    assert bundle(source).read_bytes() == data


def test_a_failed_build_loses_nothing(tmp_path):
    source, out = tmp_path / "one.cu", tmp_path / "one.kb"
    source.write_text(STORES_ONE + "template <class T> __global__ void two(T *x) { *x = 2; }")
    out.write_text("precious")
    for options, message in [
        ({"archs": "hopper"}, "'hopper' is no architecture"),
        ({"archs": []}, "at least one architecture"),
        ({"archs": "90", "options": ["-arch=sm_80"]}, "leave out -arch=sm_80"),
        ({"instances": ["two<int>", "two<void>"]}, "building two<void>: "),
        ({"instances": ["tow<int>"]}, "has no 'tow'"),
        ({"defines": {"one": "1"}}, r"(?s)does not compile for the CPU.*one\.cu\(1\)"),
    ]:
        with pytest.raises(kb.Error, match=message):
            write_bundle(source, out, **{"archs": "cpu", **options})
    with pytest.raises(ValueError, match="a bundle's name ends in .kb"):
        write_bundle(source, source, archs="cpu")
    assert (out.read_text(), source.read_text()[:10]) == ("precious", "__global__")
    assert sorted(tmp_path.iterdir()) == [source, out]
    with pytest.warns(RuntimeWarning, match="no instance of the kernel two"):
        write_bundle(source, out, archs="cpu")
