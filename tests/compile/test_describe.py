"""Signatures of code compiled for a GPU (none is needed), and struct layouts against pyelftools."""

import random

import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.loading import for_gpu, source_path
from support.projects import make_library


@pytest.mark.needs("nvcc")
def test_kernels(describe):
    m = describe("parameters.cu")
    assert m.add.__doc__.startswith(
        "__global__ void add(float *c, const float *a, const float *b, int n)\n\nc = a + b, one"
    )
    assert "Mode mode = Mode::Negate" in m.defaults.__doc__
    assert "const float (*rows)[4]" in m.second_row.__doc__
    assert (m.Axis.ROWS, m.Mode.Negate, m.Unused.SPARE) == (-1, 200, 3)
    with pytest.raises(TypeError, match="needs float32"):
        m.add[1, 1](bytearray(4), None, None, 1)
    with pytest.raises(kb.Error, match="only to be inspected"):
        m.add[1, 1](None, None, None, 1)


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("name", ["parameters.cu", "names.cu"])
def test_every_compiler_sees_the_same_source(describe, name, monkeypatch):
    gpu = describe(name)
    monkeypatch.undo()
    cpu = kb.load(source_path(name), device="cpu")
    assert set(dir(gpu)) - {"host_code"} == set(dir(cpu))
    structs = [name for name in dir(cpu) if hasattr(getattr(cpu, name), "dtype")]
    assert structs
    assert [gpu[name].dtype for name in structs] == [cpu[name].dtype for name in structs]


@pytest.mark.needs("nvcc")
def test_instances(describe):
    doc = describe("names.cu")["scale<double>"].__doc__
    assert "scale<double>(const double *x, double *y, double factor, int n)" in doc


@pytest.mark.needs("nvcc")
def test_host_functions():
    m = for_gpu("launchers.cu")
    assert "void add_on(cudaStream_t stream, float *c, const float *a, int n)" in m.add_on.__doc__
    assert "Cannot be called: it takes const std::vector" in m.takes_vector.__doc__
    assert {"amplified", "inlined", "main", "bias", "gain"} <= set(dir(m))


@pytest.mark.needs("nvcc")
def test_a_source_that_calls_cublas():
    assert "increment_then_double" in dir(for_gpu("with_cublas.cu"))


@pytest.mark.needs("nvcc")
def test_compile_error():
    message = '(?s)for sm_90:.*<source>\\(2\\): .*"oops" is undefined'
    with pytest.raises(kb.CompileError, match=message):
        build(b"\n__global__ void k() { oops; }", arch="sm_90")


def random_structs(seed, count):
    rng = random.Random(seed)
    types = ["char", "short", "int", "long long", "float", "double", "bool", "float *"]
    text = []
    for index in range(count):
        members = "".join(
            rng.choice(["", "", "", "alignas(16) "])
            + f"{rng.choice(types)} m{member}{rng.choice(['', '', '[3]', '[2][2]'])}; "
            for member in range(rng.randint(1, 5))
        )
        text.append(f"struct S{index} {{ {members}}};")
        if index < count // 2:
            types.append(f"S{index}")
    return "\n".join(text)


def layouts_by_pyelftools(path):
    elffile = pytest.importorskip("elftools.elf.elffile", reason="pyelftools is not installed")
    with path.open("rb") as file:
        return {
            die.attributes["DW_AT_name"].value.decode(): (
                die.attributes["DW_AT_byte_size"].value,
                [
                    member.attributes["DW_AT_data_member_location"].value
                    for member in die.iter_children()
                ],
            )
            for unit in elffile.ELFFile(file).get_dwarf_info().iter_CUs()
            for die in unit.iter_DIEs()
            if die.tag == "DW_TAG_structure_type"
        }


ON_GPU = pytest.param("gpu", marks=pytest.mark.needs("nvcc"))


@pytest.mark.parametrize("way", ["-gdwarf-2", "-gdwarf-3", "-gdwarf-4", "-gdwarf-5", ON_GPU])
def test_layouts_agree_with_pyelftools(tmp_path, way):
    text = random_structs(way, 24)
    flags = "-g", "-fno-eliminate-unused-debug-types"
    expected = layouts_by_pyelftools(make_library(tmp_path / "a.so", text, *flags, language="c++"))
    source = f"{text}\n__global__ void k() {{}}".encode()
    m = build(source, arch="sm_90") if way == "gpu" else build(source, device="cpu", options=[way])
    dtypes = {name: m[name].dtype for name in expected}
    assert len(expected) == 24
    layouts = {n: (d.itemsize, [d.fields[f][1] for f in d.names]) for n, d in dtypes.items()}
    assert layouts == expected
