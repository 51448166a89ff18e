"""Inline namespaces, parameter packs, wrapped types, static members, and names beyond ASCII."""

import gc
import weakref

import numpy as np
import pytest

import kernbind as kb
from kernbind._packaging.stubs import Stub
from support.calls import filled_by, pickled_copy, result
from support.commands import run
from support.loading import (
    COMPILERS,
    for_gpu,
    load_with,
    module_fixture,
    module_fixture_each_way,
    source_path,
)
from support.paths import TESTS

MICRO = "\u00b5"  # Python reads this sign, in its own code, as a Greek letter.

m = module_fixture_each_way("constructs.cu")
host = module_fixture("members.cu")


def test_inline_namespaces(m):
    lib = m.lib
    assert [result(scope.version) for scope in (lib, lib.v1, lib.v2)] == [2, 1, 2]
    assert [result(lib.mixed, 1), result(lib.mixed, 1.5), result(lib.v2.mixed, 1)] == [20, 21, 20]
    assert result(m["lib::width<short>"], 1) == 2
    lib.calls[...] = 10
    assert result(lib.detail.deep, lib.Size(lib.COLUMN)) == 12
    assert result(lib.fast.detail.deep, lib.v2.Size(lib.Order.ROW)) == 12
    assert {"Size", "calls", "detail", "v2", "version"} <= set(dir(lib))
    assert result(pickled_copy(lib.mixed), 1) == 20


def test_a_pack_is_deduced(m):
    out = filled_by(m.total[1, 1], np.zeros(2), 1, 2.5, np.float32(4))
    assert out.tolist() == [7.5, 16]
    m.total[1, 1](out)
    assert out.tolist() == [0, 0]
    values, one = np.float32([1]), kb.ref(2)
    m.bump[1, 1](values, one)
    assert (values[0], one.value) == (2, 3)
    assert [result(m.count), result(m.count, 1, 2.0)] == [-1, 2]


def test_a_pack_is_fixed(m):
    assert result(m.product.specialize(Ns=(2, 3, 7))) == 42
    with pytest.raises(TypeError, match=r"'Ns' cannot be deduced.*specialize\(Ns="):
        result(m.product)
    total = m.total.specialize(Terms=("int", np.float64, "float"))
    op = pickled_copy(total.op("-> out[2]", threads=1, block=1))
    assert op(1, 2, terms_2=4).tolist() == [7, 16]


def test_a_contract_names_a_packs_items(m):
    op = m.add_all.op("xs_0[n], xs_1[n] -> y: float64[n]")
    assert op(np.float32([1, 2]), np.int32([10, 20])).tolist() == [11, 22]


def test_a_complex_dtype_gives_its_parts_type(load):
    m = load("wrappers.cu")
    x, y = np.complex64([1 + 2j, 3j]), np.zeros(2, np.complex64)
    m.scale[1, 2](y, x, 2)
    assert y.tolist() == m.scale.op("x[n] -> y[n]", block="n")(x, 2).tolist() == [2 + 4j, 6j]
    norms = m.norm.op("x[n] -> y[n]", block="n", bind={"size": "sizeof(T)"})(x.astype(complex))
    assert (norms.tolist(), norms.dtype) == ([5 + 8, 9 + 8], np.float64)


def test_an_array_gives_a_structs_type(load):
    m = load("wrappers.cu")
    x = np.int32([[1, 2], [3, 4]])
    m.reverse[1, 1](x)
    y = m.second.op("x[n] -> y[n]", block="n")(x)
    assert (y.tolist(), y.dtype) == ([1, 4], np.int32)


def test_complex_types_of_libraries(load):
    host = load("wrappers.cu")
    x = np.complex64([1 + 2j, 3j])
    assert host.square.op("x[n] -> y[n]", block="n")(x).tolist() == [-3 + 4j, -9]
    assert host.real(x, 1j) == -2


def test_a_launcher_passes_a_pack_on(host):
    assert filled_by(host.launch, np.zeros(1, np.int32), 5)[0] == 5


def test_names_beyond_ascii(m):
    y, x = np.zeros(2, np.float32), np.float32([1, 2])
    m.weigh[1, 2](Δ=y, größe=x, µ=3, 数=2)
    m.weigh[1, 1](y, x, 数=1, **{MICRO: 5})
    m.twice.specialize(Ä="float")[1, 1](ö=y)
    assert y.tolist() == [10, 6]
    sizes = m.Maße(höhe=1, µ=2)
    sizes.µ += 1
    assert (vars(sizes), m.grün, m.µm, m.Farbe.µm) == ({"höhe": 1, MICRO: 3}, 3, 4, 4)


def test_a_contract_beyond_ascii(xp):
    op = xp.ops("constructs.cu").weigh.op("größe[数] -> Δ[数]")
    assert xp.list(op(größe=xp.array([1, 2]), µ=3)) == [3, 6]
    assert xp.list(op(xp.array([1, 2]), µ=4)) == [4, 8]


def test_pytorchs_dispatcher_takes_those_names(load, torch):
    m = load("constructs.cu")
    op = m.weigh.op("größe[数] -> Δ[数]")
    assert torch.vmap(lambda x: op(x, µ=2))(torch.ones(2, 1)).tolist() == [[2], [2]]
    turn = load("values.cu").turn.op("x[n] -> y[n]", block="n")
    ones = torch.ones(2, 1, dtype=torch.complex64)
    assert torch.vmap(lambda x: turn(x, 2j))(ones).tolist() == [[2j], [2j]]


def test_host_names_beyond_ascii(host):
    host.zähler[...] = 30
    assert (host.höhe(größe=host.Größe(µ=1), ﬁrst=200), host.µs(), host.été()) == (231, 6, 7)
    assert {"höhe", f"{MICRO}s", "zähler"} <= set(dir(host))


def check_static_members(m):
    api, y = m.tools.Api, np.zeros(1, np.int32)
    api.calls[...] = 0
    api.run(y)
    assert y[0] == 10
    m["tools::Api::run"](y, 4)
    assert (y[0], api.calls[...], api.weights[1]) == (4, 2, 2)
    assert (m.find(), api.find(1), api.find(api.FAST, 0)) == (1, 2, 31)
    assert (api.Limits.span(api.Limits(2, 9)), m.Shape.sides(), m.Local.next()) == (7, 3, 8)
    assert (m.lib.plain(), m.lib.Api.member()) == (11, 12)
    assert not hasattr(api, "secret")
    with pytest.raises(AttributeError, match=r"calls\[...\] = value"):
        api.calls = 1


def test_static_members(host):
    check_static_members(host)


@pytest.mark.parametrize("compiler", COMPILERS[1:])
def test_static_members_by_another_compiler(compiler):
    check_static_members(load_with(compiler, "members.cu"))


def test_a_static_member_does_not_keep_its_module():
    m = kb.load(source_path("members.cu"), device="cpu")
    assert m.Local.next() == 8
    made = weakref.ref(m.Local)
    del m
    gc.collect()
    assert made() is None


def test_static_members_and_templates(host):
    api = host.tools.Api
    assert (api.scaled(1.5), host.Sealed.bytes(1)) == (3, 4)
    assert api.size.specialize(M=api.FAST)(np.zeros(1)) == 8
    host["Box<int>::uses"][...] = 0
    assert (host["Box<int>::doubled"](4), host["Box<int>::uses"][...]) == (8, 1)
    assert host["Box<double>::doubled"](0.25) == 0.5


def test_results_and_references_of_host_code(host):
    values, one = [1], kb.ref(0)
    host.raise_both(one, one)
    assert (one.value, host.top()) == (11, 2**63)
    assert host.same(host.Span(values)).p is values


@pytest.mark.needs("nvcc")
def test_gpu_compilers_describe_the_same(describe):
    m = describe("constructs.cu")
    assert "lib::v2::version" in m.lib.version.__doc__
    assert f"float *Δ, const float *größe, float {MICRO}, int 数" in m.weigh.__doc__
    assert (m.Maße.dtype.names, m.Farbe.grün) == (("höhe", MICRO), 3)
    with pytest.raises(kb.Error, match="only to be inspected"):  # So the instance was built.
        result(m.count, 1, 2.0)


@pytest.mark.needs("nvcc")
def test_nvcc_describes_static_members():
    m = for_gpu("members.cu")
    assert {"Limits", "calls", "find", "run", "scaled", "weights"} <= set(dir(m.tools.Api))
    assert "int höhe(Größe größe" in m.höhe.__doc__


def test_a_stored_bundle():
    m = kb.load(TESTS / "stored/constructs_2.kb")
    out = filled_by(m.total[1, 1], np.zeros(2), 1, 2.5)
    assert (result(m.lib.version), result(m.lib.mixed, 1), out[0]) == (2, 20, 3.5)


def test_stubs():
    text = Stub(kb.load(source_path("members.cu"), device="cpu")).text
    compile(text, "members.pyi", "exec")
    assert f"top = {2**63}" in text
    assert "    run: _kb_tools_Api_run" in text
    assert "def __init__(self, /, \u03bc: _kb.Handle = ...)" in text
    text = Stub(kb.load(source_path("values.cu"), device="cpu")).text
    assert "last: _kb.Real = ..., *, r: _kb.Real = ..." in text


HEADER = """
    namespace lib { inline namespace v2 { int version(); } }
    enum class Bit : unsigned long long { top = 1ull << 63 };
    struct Api {
        union Word { int i; float f; };
        static Bit höhe(Word word);
        int höhe();
    };
"""


@pytest.mark.parametrize("described_by", ["-g", "headers"])
def test_a_library_built_elsewhere(tmp_path, described_by):
    (tmp_path / "api.h").write_text(HEADER)
    (tmp_path / "api.cpp").write_text(
        '#include "api.h"\nint lib::version() { return 2; }\nint Api::höhe() { return 0; }\n'
        "Bit Api::höhe(Word word) { return Bit((unsigned long long)word.i << 63); }"
    )
    flags = ["-g"] if described_by == "-g" else []
    run("c++", "-shared", "-fPIC", *flags, "api.cpp", "-o", "libapi.so", cwd=tmp_path)
    m = kb.load(tmp_path / "libapi.so", headers=[] if flags else [tmp_path / "api.h"])
    assert (m.lib.version(), m.Api.höhe((1,))) == (2, 2**63)
