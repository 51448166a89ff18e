"""The layers include only what they may, and foreign ABIs are declared as their owners do."""

import re
import shutil
import subprocess
from importlib.util import find_spec
from pathlib import Path

import pytest

import kernbind as kb

ROOT = Path(__file__).parents[1]

# Besides `base` and itself. Guest code shows the core only its table and its list of hooks.
MAY_INCLUDE = {
    "base": "",
    "source": "",
    "reflect": "",
    "bundle": "reflect",
    "prebuilt": "reflect",
    "build": "source reflect bundle prebuilt guest",
    "backend": "reflect bundle guest",
    "runtime": "backend",
    "call": "reflect backend runtime",
    "module": "source reflect bundle prebuilt build backend call",
    "contract": "",
    "op": "bundle build call module contract",
    "adapters": "tensorflow xla",
}


def includes(folder):
    files = [path for path in folder.rglob("*") if path.suffix in (".c", ".h", ".cpp")]
    assert files
    return {
        (path, name) for path in files for name in re.findall('#include "(.*)"', path.read_text())
    }


def test_every_layer_is_listed():
    assert {path.name for path in (ROOT / "src").iterdir()} == {*MAY_INCLUDE, "guest"}


@pytest.mark.parametrize("layer", MAY_INCLUDE)
def test_layers(layer):
    allowed = {layer, "base", "kernbind.h", *MAY_INCLUDE[layer].split()}
    used = {name for _, name in includes(ROOT / "src" / layer)}
    assert {name for name in used if name.split("/")[0] not in allowed} == set()
    assert {name for name in used if name.startswith("guest/")} <= {
        "guest/table.h",
        "guest/cuda/wrapped.h",
    }


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
def test_the_copy_kernel_assembles(tmp_path):
    lines = re.findall(r'(?m)^    "(.*)\\n"', (ROOT / "src/backend/cuda/strided.c").read_text())
    (tmp_path / "copy.ptx").write_text("\n".join(lines))
    subprocess.run(["nvcc", "-cubin", "-arch=sm_90", "copy.ptx"], cwd=tmp_path, check=True)
    assert b"kernbind_copy" in (tmp_path / "copy.cubin").read_bytes()


@pytest.mark.parametrize("folder", ["python/ext", "src/guest"])
def test_outsiders_see_no_internals(folder):
    for path, name in includes(ROOT / folder):
        if (folder, name) != ("python/ext", "kernbind.h"):
            places = path.parent / name, ROOT / folder / "cpu" / name
            assert any(p.exists() and (ROOT / folder) in p.resolve().parents for p in places), name


def compiles(text, *flags, compiler="c++"):
    language = "c" if compiler == "cc" else "c++"
    command = [
        compiler,
        "-fsyntax-only",
        f"-I{ROOT}/include",
        f"-I{ROOT}/src",
        *flags,
        "-x",
        language,
        "-",
    ]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    return done.stderr or done.returncode == 0


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c99"), ("c++", "c++11")])
def test_public_header_stands_alone(compiler, standard):
    flags = f"-std={standard}", "-Wall", "-Wextra", "-pedantic"
    assert compiles("#include <kernbind.h>\n", *flags, compiler=compiler) is True


def test_one_version():
    assert f'\nversion = "{kb.__version__}"' in (ROOT / "pyproject.toml").read_text()


def test_every_wrapped_function_has_a_hook():
    listing = (ROOT / "src/guest/cuda/wrapped.h").read_text().split("#define")[2]
    hooks = (ROOT / "src/guest/cuda/hooks.cpp").read_text()
    defined = set(re.findall(r"(?:\nWRAP\(|extern \"C\" \w+ __wrap_)(\w+)", hooks))
    assert set(re.findall(r"\w*cuda[A-Z]\w+", listing)) == defined


def test_dlpack_layout():
    header = Path(find_spec("torch").origin).parent / "include/ATen/dlpack.h"
    fields = {
        ("kb_tensor", "DLTensor"): "data:data memory:device.device_type ordinal:device.device_id "
        "ndim:ndim dtype.bits:dtype.bits dtype.lanes:dtype.lanes shape:shape strides:strides "
        "byte_offset:byte_offset",
        (
            "kb_dlpack_versioned",
            "DLManagedTensorVersioned",
        ): "major:version.major owner:manager_ctx deleter:deleter flags:flags tensor:dl_tensor",
        (
            "kb_dlpack_legacy",
            "DLManagedTensor",
        ): "tensor:dl_tensor owner:manager_ctx deleter:deleter",
        ("kb_dlpack_exchange", "DLPackExchangeAPI"): "major:header.version.major "
        "borrow_tensor:dltensor_from_py_object_no_sync current_stream:current_work_stream",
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
    for (ours, theirs), pairs in fields.items():
        claims.append(f"sizeof({ours}) == sizeof({theirs})")
        for mine, official in (pair.split(":") for pair in pairs.split()):
            claims.append(f"offsetof({ours}, {mine}) == offsetof({theirs}, {official})")
    text = f'#include "{header}"\n#include "{ROOT}/python/ext/dlpack.h"\n'
    assert compiles(text + "".join(f"static_assert({claim});\n" for claim in claims)) is True


def test_xla_layout():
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
    asserts = "".join(f"static_assert({claim});\n" for claim in claims)
    assert compiles(text + asserts, "-fpermissive", "-w") is True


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


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
@pytest.mark.parametrize(
    ("ours", "theirs"), [("backend/cuda/driver.h", "cuda.h"), ("build/nvrtc_api.h", "nvrtc.h")]
)
def test_nvidia_declarations(tmp_path, ours, theirs):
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
    check_with_nvcc(tmp_path, f"#include <{theirs}>\n{stale}{SAME_ABI}", claims)


def check_with_nvcc(folder, text, claims):
    asserts = "".join(f"static_assert({claim});\n" for claim in claims)
    (folder / "check.cpp").write_text(text + asserts)
    command = ["nvcc", "-std=c++17", f"-I{ROOT}/src", "-c", "check.cpp"]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


@pytest.mark.skipif(not shutil.which("nvcc"), reason="nvcc is not on PATH")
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
    check_with_nvcc(tmp_path, "".join(f"#include <{name}>\n" for name in headers), claims)
