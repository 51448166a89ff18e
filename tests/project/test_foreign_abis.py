"""kernbind's declarations of DLPack, XLA, the CUDA driver and NVRTC match the official headers."""

import re
from importlib.util import find_spec
from pathlib import Path

import pytest

import kernbind as kb
from support.commands import attempt, stdout_of
from support.paths import ROOT


def check(folder, text, claims, *flags, compiler="c++"):
    """Compiles `text`, followed by a static_assert of each claim."""
    (folder / "check.cpp").write_text(text + "".join(f"static_assert({x});\n" for x in claims))
    includes = f"-I{ROOT}/include", f"-I{ROOT}/src"
    done = attempt(compiler, "-std=c++17", *includes, *flags, "-c", "check.cpp", cwd=folder)
    assert done.returncode == 0, done.stderr
    assert compiler == "nvcc" or not done.stderr  # nvcc may warn of its own defaults.


def test_dlpack_layout(tmp_path):
    header = Path(find_spec("torch").origin).parent / "include/ATen/dlpack.h"
    if "kDLFloat8_e4m3fn" not in header.read_text():
        pytest.skip("this PyTorch has the header of a DLPack before 1.1")
    fields = {  # For each pair of structs, the pairs of members. Ours comes first in each pair.
        "kb_tensor:DLTensor": "data:data memory:device.device_type ordinal:device.device_id "
        "ndim:ndim dtype.bits:dtype.bits dtype.lanes:dtype.lanes shape:shape strides:strides "
        "byte_offset:byte_offset",
        "kb_dlpack_versioned:DLManagedTensorVersioned": "major:version.major owner:manager_ctx "
        "deleter:deleter flags:flags tensor:dl_tensor",
        "kb_dlpack_legacy:DLManagedTensor": "tensor:dl_tensor owner:manager_ctx deleter:deleter",
    }
    constants = (
        "KB_DTYPE_INT:kDLInt KB_DTYPE_UINT:kDLUInt KB_DTYPE_FLOAT:kDLFloat KB_DTYPE_BOOL:kDLBool "
        "KB_DTYPE_BFLOAT:kDLBfloat KB_DTYPE_COMPLEX:kDLComplex "
        "KB_DTYPE_FLOAT8_E4M3:kDLFloat8_e4m3fn "
        "KB_DTYPE_FLOAT8_E5M2:kDLFloat8_e5m2 KB_MEMORY_HOST:kDLCPU KB_MEMORY_CUDA:kDLCUDA "
        "KB_MEMORY_PINNED:kDLCUDAHost KB_MEMORY_MANAGED:kDLCUDAManaged "
        "KB_DLPACK_READ_ONLY:DLPACK_FLAG_BITMASK_READ_ONLY "
        "KB_DLPACK_COPIED:DLPACK_FLAG_BITMASK_IS_COPIED"
    )
    claims = ["(int){} == (int){}".format(*pair.split(":")) for pair in constants.split()]
    for structs, pairs in fields.items():
        ours, theirs = structs.split(":")
        claims.append(f"sizeof({ours}) == sizeof({theirs})")
        for mine, official in (pair.split(":") for pair in pairs.split()):
            claims.append(f"offsetof({ours}, {mine}) == offsetof({theirs}, {official})")
    text = f'#include "{header}"\n#include "{ROOT}/python/ext/dlpack.h"\n'
    check(tmp_path, text, claims)


def test_xla_layout(tmp_path):
    header = Path(find_spec("jaxlib").origin).parent / "include/xla/ffi/api/c_api.h"
    ours = (ROOT / "src/adapters/xla.h").read_text()
    official = {
        "version": "Api_Version",
        "metadata": "Metadata",
        "error_args": "Error_Create_Args",
        "stream_args": "Stream_Get_Args",
        "api": "Api",
        "buffer": "Buffer",
        "buffers": "Args",
        "text": "ByteSpan",
        "array": "Array",
        "attributes": "Attrs",
        "frame": "CallFrame",
    }
    claims = [f"(int)KB_{name} == (int){name}" for name in re.findall(r"KB_(XLA_FFI_\w+) =", ours)]
    claims += [f"XLA_FFI_DataType_{n} == {v}" for n, v in re.findall(r"X\((\w+), (\d+),", ours)]
    bare = re.sub(r"/\*.*?\*/|\(kb_\w+ \*args\)", "", ours)
    structs = dict(re.findall(r"(?s)typedef struct kb_xla_(\w+) {(.*?)}", bare))
    assert structs.keys() == {*official, "extension"}
    pairs = [
        (f"kb_xla_{name}", field, f"XLA_FFI_{theirs}", field)
        for name, theirs in official.items()
        for field in re.findall(r"(\w+)\)?[,;]", structs[name])
    ]
    pairs += [
        ("kb_xla_buffers", "args", "XLA_FFI_Rets", "rets"),
        ("kb_xla_extension", "type", "XLA_FFI_Metadata_Extension", "extension_base.type"),
        ("kb_xla_extension", "metadata", "XLA_FFI_Metadata_Extension", "metadata"),
    ]
    claims += ["offsetof({}, {}) == offsetof({}, {})".format(*pair) for pair in pairs]
    claims += ["sizeof({}{{}}.{}) == sizeof({}{{}}.{})".format(*pair) for pair in pairs]
    text = f'#include "{header}"\n#include "adapters/xla.h"\n'
    check(tmp_path, text, claims, "-fpermissive", "-w")


# Two function types agree if each parameter has the same size, and both or neither are pointers.
SAME_ABI = """
    #include <type_traits>
    template <class T> constexpr int kind = sizeof(T) + 100 * std::is_pointer_v<T>;
    template <> constexpr int kind<unsigned long long> = kind<void *>;  // CUdeviceptr
    template <class R, class... A, class... B> constexpr bool same(R (*)(A...), int (*)(B...)) {
        return sizeof(R) == sizeof(int) && ((kind<A> == kind<B>) && ...);
    }
    struct kb_nvrtc_program;
"""


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize(
    ("ours", "theirs"), [("backend/cuda/driver.h", "cuda.h"), ("compile/nvrtc/api.h", "nvrtc.h")]
)
def test_nvidia_declarations(tmp_path, ours, theirs, write_file):
    text = (ROOT / "src" / ours).read_text().replace("\\\n", "")
    functions = re.findall(r'X\(\w+,\s*"(\w+)",\s*(\((?:[^()]|\([^()]*\))*\))\)', text)
    assert len(functions) == text.count('"cu') + text.count('"nvrtc') > 0
    claims = [f"same({name}, (int (*){params}) nullptr)" for name, params in functions]
    claims += [
        f"{name} == {value}"
        for name, value in re.findall(r"KB_(CU(?:DA_ERROR)?_\w+) = (\d+)", text)
    ]
    # A name that the header maps to a later version would be bound to an old ABI.
    stale = "".join(f"#ifdef {name}\n#error {name}\n#endif\n" for name, _ in functions)
    # CUDA 13's header has only a later version of this function, which older drivers lack.
    older = "#include <cudaTypedefs.h>\n" if theirs == "cuda.h" else ""
    typed = "PFN_cuStreamGetCaptureInfo_v11030()"
    claims = [x.replace("cuStreamGetCaptureInfo_v2", typed) for x in claims]
    tools = kb._core.tools()
    beside_nvrtc = f"-I{Path(tools['nvrtc']).parents[1]}/include"  # A toolkit may have no NVRTC.
    if tools["nvcc_version"] < 13000:
        # Its headers lack the later constants and optional functions, and map a name to itself.
        source = write_file("all.cpp", f"#include <{theirs}>")
        definitions = stdout_of("nvcc", beside_nvrtc, "-E", "-Xcompiler=-dD", source)
        words = set(re.findall(r"\w+", definitions))
        known = [x for x in claims if typed in x or re.match(r"(?:same\()?(\w+)", x)[1] in words]
        optional = text.split("_OPTIONAL_SYMBOLS(X)")[1]
        lacking = [re.match(r"(?:same\()?(\w+)", x)[1] for x in claims if x not in known]
        assert [x for x in lacking if x not in optional and not x.startswith("CUDA_ERROR")] == []
        claims, stale = known, stale.replace("#error cuStreamGetCaptureInfo_v2", "")
    text = f"#include <{theirs}>\n{stale}{older}{SAME_ABI}"
    check(tmp_path, text, claims, *[beside_nvrtc] * (theirs == "nvrtc.h"), compiler="nvcc")


@pytest.mark.needs("nvcc")
def test_a_driver_for_cuda_12_0_has_every_required_symbol(write_file):
    """NVIDIA's typedef for each function has the CUDA version that added it in its name."""
    text = (ROOT / "src/backend/cuda/driver.h").read_text()
    required = re.findall(r'"(cu\w+)"', text.split("#define KB_CUDA_OPTIONAL_SYMBOLS")[0])
    source = write_file("all.cpp", "#define __CUDA_API_VERSION_INTERNAL\n#include <cudaTypedefs.h>")
    types = stdout_of("nvcc", "-E", source)
    for symbol in required:
        name, _, revision = symbol.partition("_v")
        versions = sorted(map(int, re.findall(rf"PFN_{name}_v(\d+)\)", types)))
        assert versions[int(revision or 1) - 1] <= 12000, symbol


@pytest.mark.needs("nvcc")
def test_texture_declarations(tmp_path):
    text = re.sub(r"/\*.*?\*/", "", (ROOT / "src/backend/cuda/textures.h").read_text())
    claims = [f"(int)KB_{name} == (int){name}" for name in re.findall(r"KB_(CU_\w+) =", text)]
    structs = re.findall(r"(?s)typedef struct kb_(\w+) {(.*?)\n}", text)
    assert len(structs) == 4
    for name, body in structs:
        claims.append(f"sizeof(kb_{name}) == sizeof({name})")
        fields = re.findall(r"(\w+)(?:\[\d+\])?[,;]", re.sub(r"(?s)union {.*}", "", body))
        if "union" in body:
            fields += [
                f"res.linear.{f}" for f in ("devPtr", "format", "numChannels", "sizeInBytes")
            ]
        claims += [f"offsetof(kb_{name}, {field}) == offsetof({name}, {field})" for field in fields]
    modes = "WRAP", "CLAMP", "MIRROR", "BORDER"
    claims += [f"(int)KB_GUEST_{mode} == (int)CU_TR_ADDRESS_MODE_{mode}" for mode in modes]
    headers = "cuda.h", "backend/cuda/textures.h", "guest/table.h"
    check(tmp_path, "".join(f"#include <{name}>\n" for name in headers), claims, compiler="nvcc")
