"""Loading and pickling a prebuilt library, and the explanation when one does not load."""

import json
import pickle
import re

import pytest

import kernbind as kb
from support.calls import floats
from support.commands import KERNBIND, attempt
from support.ops import ADD
from support.prebuilt import HEADERS, PREBUILT, inspected


def problems(path):
    return "\n".join(inspected(path)._kb_symbols.native.about()["problems"] or ())


def test_op_and_pickle(stripped, run_python, tmp_path):
    add = kb.load(stripped, headers=HEADERS).add.op(ADD)
    assert add(floats(1, 2), floats(3, 4)).tolist() == [4, 6]
    (tmp_path / "op").write_bytes(pickle.dumps(add))
    script = "import pickle, sys; print(pickle.load(open(sys.argv[1], 'rb'))([1.0], [2.0]))"
    assert run_python(script, tmp_path / "op") == "[3.]\n"


def test_a_rebuilt_library(make):
    path = make("twice", "int state; int f(int x) { return x + 1; }", "-g")
    old = kb.load(path)
    old.state[...] = 4
    stored = pickle.dumps(old)
    old.state[...] = 5
    assert (pickle.loads(stored).state[...], old.state[...], kb.load(path).state[...]) == (4, 5, 5)
    path.unlink()
    with pytest.raises(kb.Error, match=r"cannot read .*libtwice.so"):
        pickle.loads(stored)
    new = kb.load(make("twice", "double f(double x) { return x * 10; }", "-g"))
    assert (old.f(2), new.f(2.5)) == (3, 25)
    with pytest.raises(ValueError, match="has changed since"):
        pickle.loads(stored)


def test_files_that_are_something_else(shapes, make, tmp_path):
    whole = shapes().read_bytes()
    for content, message in {
        b"": "not a shared library",
        b"GROUP ( libm.so.6 )": "linker script",
        b"MZ\x90\0": "for Windows",
        b"!<arch>\n": "a static library",
        whole[:40]: "cut short",
        whole[:-200]: "cut short",
        whole[:18] + b"\x15\0" + whole[20:]: "another kind of processor",
        make("object", "", "-c").read_bytes(): "an object file",
    }.items():
        (tmp_path / "libbad.so").write_bytes(content)
        with pytest.raises(ValueError, match=f"libbad.so is .*{message}"):
            kb.load(tmp_path / "libbad.so")
    with pytest.raises(kb.Error, match=r"cannot read .*libabsent.so"):
        kb.load(tmp_path / "libabsent.so")
    with pytest.raises(ValueError, match="exports no function"):
        kb.load(make("hidden", "void f() {}", "-fvisibility=hidden"))


def test_options_that_do_not_apply(shapes):
    for path, options, message in (
        (shapes(), {"defines": {"N": 1}}, "already compiled"),
        (shapes(), {"libraries": ["m"]}, "needs paths"),
        (shapes(), {"check": True}, "load its source"),
        ([shapes(), PREBUILT / "plain.c"], {}, "is a library, not a source"),
        (PREBUILT / "plain.c", {"headers": HEADERS}, "describes a shared library"),
    ):
        with pytest.raises(kb.Error, match=message):
            kb.load(path, **options)


@pytest.mark.parametrize(
    ("user", "provider", "expected"),
    [
        (
            "void g(int);",
            "",
            r"g\(int\) \(_Z1gi\), which libuser.so needs\n  It is defined nowhere",
        ),
        ("void g(int);", 'extern "C" void g(int) {}', "libbase.so defines it with C linkage"),
        ('extern "C" void g(int);', "void g(int) {}", r"with C\+\+ linkage, as g\(int\)"),
        ("void g(int);", "void g(long) {}", r"another signature.*\n +g\(long\), in libbase.so"),
        ("void g(int);", '[[gnu::visibility("hidden")]] void g(int) {}', "does not export it"),
        (
            "template <class T> void g(T);",
            "template <class T> void g(T) {} template void g(float);",
            r"never made.*\n +void g<float>\(float\)",
        ),
        (
            "#include <string>\nvoid g(const std::string *);",
            "#define _GLIBCXX_USE_CXX11_ABI 0\n#include <string>\nvoid g(const std::string *) {}",
            "for the old ABI of std::string.*libuser.so with -D_GLIBCXX_USE_CXX11_ABI=0",
        ),
        ('extern "C" void cufftDestroy(int);\n#define g cufftDestroy', "", "with -lcufft"),
    ],
    ids=["nowhere", "c", "c++", "signature", "hidden", "instance", "abi", "cufft"],
)
def test_undefined_symbols(make, user, provider, expected):
    make("base", provider)
    path = make("user", f"{user}\nvoid f() {{ g(0); }}", "-lbase", "-Wl,-rpath,$ORIGIN")
    assert re.search(f"^undefined symbol (?s:.*){expected}", problems(path))


def test_a_library_that_is_not_linked(make):
    helper = make("helper", "int kb_test_helper(int x) { return x + 1; }")
    path = make("user", "int kb_test_helper(int); int f() { return kb_test_helper(1); }", "-g")
    explanation = problems(path)
    assert f"{helper} defines it, but is not linked" in explanation
    with pytest.raises(kb.Error) as failure:
        kb.load(path)
    assert str(failure.value) == f"cannot load {path}:\n{explanation}"
    assert kb.load(path, libraries=[helper]).f() == 2


def test_missing_dependency(make, tmp_path, monkeypatch):
    make("deep", "void deep() {}")
    make("middle", "void deep(); void middle() { deep(); }", "-ldeep", "-Wl,-rpath,$ORIGIN/gone")
    path = make("top", "void middle(); void f() { middle(); }", "-lmiddle", "-Wl,-rpath,$ORIGIN")
    explanation = problems(path)
    assert explanation.startswith("missing library libdeep.so, which libmiddle.so needs")
    assert f"A file of that name is in {tmp_path}" in explanation
    assert f"{tmp_path}/gone (the R" in explanation
    assert "undefined" not in explanation
    with pytest.raises(kb.Error) as failure:
        kb.load(path)
    assert explanation in str(failure.value)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    assert "only as it was when the process started" in problems(path)
    assert inspect(path).returncode == 0


def test_a_dependency_that_is_cut_short(make):
    cut = make("cut", "char data[100000] = {1};")
    path = make("user", "void f() {}", "-lcut", "-Wl,-rpath,$ORIGIN")
    cut.write_bytes(cut.read_bytes()[:5000])
    with pytest.raises(kb.Error, match=r"libcut\.so is cut short"):
        kb.load(path)


def test_missing_cuda_runtime(make):
    make("cudart", "", "-Wl,-soname,libcudart.so.9.0")
    path = make("old", "void f() {}", "-lcudart")
    assert "NVIDIA's CUDA runtime, of the version in its name" in problems(path)
    with pytest.raises(kb.Error, match="missing library libcudart.so.9.0"):
        kb.load(path)


def test_missing_version(make, tmp_path):
    def base(version):
        (tmp_path / "versions").write_text(f"{version} {{ global: *; }};")
        make("versioned", "void g() {}", "-Wl,--version-script=versions")

    base("BASE_2")
    path = make("user", "void g(); void f() { g(); }", "-lversioned", "-Wl,-rpath,$ORIGIN")
    assert problems(path) == ""
    base("BASE_1")
    with pytest.raises(kb.Error, match="missing version BASE_2 of libversioned.so"):
        kb.load(path)


def inspect(*words):
    return attempt(*KERNBIND, "inspect", *words)


def test_inspect_runs_nothing(make, tmp_path):
    text = f"""
        extern "C" int creat(const char *, int);
        static int mark = creat("{tmp_path}/ran", 0600);
        int launch(float *x) {{ return mark; }}
    """
    path = make("eager", text, "-g")
    done = inspect(path)
    assert done.returncode == 0
    assert "  int launch(float *x)\n      its symbol is _Z6launchPf\n" in done.stdout
    assert not (tmp_path / "ran").exists()
    kb.load(path)
    assert (tmp_path / "ran").exists()


def test_inspect_explains(make, tmp_path):
    path = make("broken", "void g(); int f(int x) { g(); return x; }")
    (tmp_path / "f.h").write_text("int f(int number);")
    done = inspect(path)
    assert done.returncode == 1
    assert "cannot be loaded:\n  undefined symbol g() (_Z1gv)" in done.stdout
    found = json.loads(inspect(path, "--json", "--header", tmp_path / "f.h").stdout)
    assert (found["origin"], len(found["problems"])) == ("library", 1)
    assert [function["signature"] for function in found["functions"]] == ["int f(int number)"]
