"""Compiler options as PyTorch users write them, and headers that no plain #include names."""

import pickle

import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.ops import MAP
from support.projects import write

SCALE = "__global__ void scale(float *y, const float *x, int n) { *y = FACTOR * *x; }"
TOGETHER = [
    "-Xptxas -O3",
    "-Xptxas -dlcm=ca -lineinfo",
    " -O3  --use_fast_math ",
    "-maxrregcount 64",
    "-std=c++17 ",
    "-isystem/no such folder",
    "-Xcompiler '-O2 -Wall'",
    "-Xcompiler=-O2 -Wall",
    "-gencode arch=compute_90,code=sm_90",
]


def name_of(*options, text=SCALE):
    return build(text.encode(), arch="sm_90", options=["-DFACTOR=2", *options]).scale.op(MAP)._name


@pytest.mark.needs("nvcc")
def test_several_words_in_one_string_for_a_gpu(request):
    assert name_of(*TOGETHER)
    request.getfixturevalue("only_nvrtc")
    assert name_of("-Xptxas -O3") == name_of("-Xptxas", "-O3") != name_of()


def test_paths_and_values_keep_their_spaces(tmp_path, write_file):
    for folder, header in ("a b", "one.h"), ("c -d", "two.h"), ("e f", "three.h"):
        write_file(f"{folder}/{header}", f"#define {header[:-2].upper()} 1\n")
    (tmp_path / "all.cpp").write_text(
        '#include "one.h"\n#include "two.h"\nconst char *text() { return TEXT; }\n'
        "int sum(int size) { return ONE + TWO + THREE + A + B + C + FLAG + LESS; }"
    )
    options = [
        *TOGETHER,
        f"-I {tmp_path}/a b",
        f"-I{tmp_path}/c -d",
        f"-include '{tmp_path}/e f/three.h'",
        "-DA=10 -DB=20 -O2",
        "-D C=30 -DFLAG -I. -g",
        "-DLESS=100 -size",
        '-DTEXT="a -DB=1 c"',
    ]
    m = kb.load(tmp_path / "all.cpp", options=options, device="cpu")
    assert (m.sum(7), m.text()) == (157, "a -DB=1 c")


@pytest.fixture
def project(tmp_path):
    forced, inner = '#pragma once\n#include "inner.h"\n', "constexpr int FACTOR = 3;\n"
    return write(tmp_path / "first", {"scale.cu": SCALE, "forced.h": forced, "inner.h": inner})


def test_a_forced_header_is_part_of_the_source(device, project, monkeypatch):
    def load(folder, header):
        options = ["-include", header, "-include", "cstdint"]
        return kb.load(folder / "scale.cu", options=options, device=device).scale.op(MAP)

    first, other = load(project, str(project / "forced.h")), project.with_name("second")
    data = pickle.dumps(first)
    project.rename(other)
    assert pickle.loads(data)([2]).tolist() == [6]
    assert load(other, "forced.h")._name == first._name
    monkeypatch.chdir(other)
    assert load(other, "./forced.h")._name == first._name
    (other / "inner.h").write_text("constexpr int FACTOR = 4;\n")
    edited = load(other, "forced.h")
    assert (edited([2]).tolist(), edited._name != first._name) == ([8], True)


def test_an_exported_programs_name_from_the_first_release(project, torch):
    op = kb.load(project / "scale.cu", options=["-include", "forced.h"], device="cpu").scale.op(MAP)
    op(torch.ones(1))
    assert torch.ops.kernbind.scale_94daf3bea8b8bce1(torch.ones(1)).tolist() == [3]


def test_a_pickle_keeps_what_has_include_found(device, project):
    (project / "scale.cu").write_text(
        '#if __has_include("inner.h") && __has_include("forced.h") && !__has_include("new.h")\n'
        f'#include "inner.h"\n#else\n#define FACTOR 1\n#endif\n{SCALE}'
    )
    data = pickle.dumps(kb.load(project / "scale.cu", device=device).scale.op(MAP))
    (project / "inner.h").rename(project / "new.h")
    (project / "forced.h").unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERNBIND_CACHE_DIR", str(project / "cold"))
        assert pickle.loads(data)([2]).tolist() == [6]


@pytest.mark.parametrize("name", ["forced.h", "{}/forced.h"])
def test_a_header_that_a_macro_names_must_stay_as_it_was(project, name):
    (project / "scale.cpp").write_text(
        "#if __has_include(NAME)\n#include NAME\n#else\n#define FACTOR 1\n#endif\n"
        "int factor() { return FACTOR; }\ntemplate <class T> T scale(T x) { return FACTOR * x; }"
    )
    m = kb.load(project / "scale.cpp", defines={"NAME": f'"{name.format(project)}"'}, device="cpu")
    data = pickle.dumps(m)
    assert pickle.loads(data).factor() == 3
    kb._loading.pickling._recent.clear()
    (project / "inner.h").write_text("constexpr int FACTOR = 4;\n")
    for use in lambda: pickle.loads(data), lambda: m.scale(1):
        with pytest.raises(kb.Error, match="the header inner.h is not as it was when .*scale.cpp"):
            use()
    (project / "forced.h").unlink()
    with pytest.raises(kb.Error, match="the header forced.h is not as it was"):
        pickle.loads(data)
