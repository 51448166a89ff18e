"""Calling a prebuilt library, with types from its debug information, headers or symbol names."""

import shutil
import sys

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by, floats
from support.commands import attempt, run, stdout_of
from support.prebuilt import HEADERS, PREBUILT, inspected, refusal_of


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("gcc", "-g -O2"), id="gcc"),
        pytest.param(("gcc", "-gdwarf-4 -O2 -flto -gz -Wl,-z,now"), id="gcc-4-lto-zlib"),
        pytest.param(("clang", "-gdwarf-5 -O2"), id="clang", marks=pytest.mark.needs("clang")),
        "headers",
        "both",
    ],
)
def m(request, shapes, stripped):
    if isinstance(request.param, tuple):
        return kb.load(shapes(*request.param))
    return kb.load(stripped if request.param == "headers" else shapes(), headers=HEADERS)


def test_functions_go_by_their_names(m):
    c = filled_by(m.add, np.zeros(2, np.float32), floats(1, 2), b=floats(10, 20), n=2)
    assert c.tolist() == [11, 22]
    assert m.device == "cpu"
    assert (m.c_scale(1.5, 4), m.halve(3)) == (6, 1.5)
    assert m.geo.norm({"x": 1.5, "n": 2}) == 3
    assert m.combine(5, 2, m.Mode.Subtract) == 3
    with pytest.raises(TypeError, match=r"argument 'a' \(const float \*\) needs float32"):
        m.add(c, np.zeros(2), c, 2)
    with pytest.raises(kb.Error, match="did you mean 'twice'"):
        m.twise(1)


def test_c_functions(m):
    assert filled_by(m.fill, np.zeros(3), 3, True).tolist() == [1, 3, 5]
    assert m.clamp(9, m.range(2, 5)) == 5


def test_overloads_and_instances(m):
    assert (m.twice(4), m.twice(4.0), m["twice(double)"](4)) == (8, 8.5, 8.5)
    assert m.geo.largest(floats(1, 7.5, 2), 3) == 7.5
    assert m.largest(values=np.array([4, 9], np.int32), n=2) == 9
    assert (m["times<double, 3>"](2), m["times<double, 4>"](2)) == (6, 8)
    assert m.size_of(m.Pair(0, 1)) == 9
    with pytest.raises(kb.Error, match=r"(?s)only the functions and instances.*times<double, 4>"):
        m["times<double, 5>"]


def test_structs_by_value(m):
    swapped, wide = m.swap(m.Pair(3.0, 7)), m.widen(1.0, 9)
    assert (swapped.x, swapped.n, list(wide.v), wide.scale) == (7, 3, [1, 2, 3, 4], 9)
    with pytest.raises(TypeError, match="member 'scale' must be given"):
        m.Wide([1, 2, 3, 4])


def test_what_only_cxx_can_call(m):
    assert "only C++ can construct" in refusal_of(m.count)
    assert "only C++ can hold" in refusal_of(m.label)
    assert "variable number" in refusal_of(m.total)
    with pytest.raises(kb.Error, match=r"has no 'plus'|cannot be called"):
        m["plus"](1)


def test_endings_raise(m):
    with pytest.raises(kb.Error, match=r"called exit\(3\)"):
        m.quit(3)
    with pytest.raises(kb.Error, match=r"shapes.cpp:\d+: assertion `x > 0` failed"):
        m.insist(0)
    with pytest.raises(kb.Error, match="exception: no good"):
        m.complain()
    assert m.twice(1) == 2


def test_exit_outside_a_call_still_exits(shapes):
    script = "import ctypes, sys, kernbind\nkernbind.load(p := sys.argv[1])\n"
    script += "ctypes.CDLL(p)._Z4quiti(5)"
    assert attempt(sys.executable, "-c", script, shapes()).returncode == 5


def test_headers_add_defaults_and_comments(stripped):
    m = kb.load(stripped, headers=HEADERS)
    assert m.combine(5, 2) == 7
    assert "Writes a + b to c." in m.add.__doc__
    assert "never_built" not in m


def test_a_source_serves_as_a_header(stripped):
    m = kb.load(stripped, headers=[PREBUILT / "shapes.cpp"])
    assert (m.twice(4), m.largest(floats(1, 2), 2)) == (8, 2)
    assert "add a header that declares it" in refusal_of(m.clamp)


def test_variables(shapes):
    m, x = kb.load(shapes()), floats(1)
    m.calls[...] = 40
    m.add(x, x, x, 1)
    assert (m.calls[...], m.limit[...]) == (41, 7)
    with pytest.raises(TypeError, match="is const"):
        m.limit[...] = 1


def test_a_name_alone_proves_little(stripped):
    m = kb.load(stripped)
    assert m["times<double, 3>"](2) == 6
    for name, reason in {
        "widen": "does not give its return type",
        "add": "does not give its return type",
        "clamp": "a C name says nothing",
        "geo::largest<int>": "whether geo is a namespace or a class",
        "Counter::as<int>": "whether Counter is a namespace or a class",
        "size_of": "does not give the layout of Pair",
    }.items():
        with pytest.raises(kb.Error, match=f"{reason}.*no debug information.*headers=.* -g"):
            m[name](1)


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ("-g1", "has no types for it"),
        ("-gdwarf-4 -gsplit-dwarf", "has no types for it"),
        ("-gdwarf-5 -gsplit-dwarf", "-gsplit-dwarf"),
        ("-gdwarf-4 -fdebug-types-section", "-fdebug-types-section"),
        ("-g -gdwarf64", "-gdwarf64"),
        ("-g -Wl,--compress-debug-sections=zlib-gnu", "--decompress-debug-sections"),
    ],
)
def test_debug_information_that_does_not_serve(make, flags, reason):
    path = make("f", "struct S { int x; }; int f(S s, S *t) { return s.x; }", *flags.split())
    assert reason in refusal_of(inspected(path).f)


def test_unusual_conventions_are_refused(make):
    text = """
        typedef float v4 __attribute__((vector_size(16)));
        struct box { v4 v; };
        float old(x) float x; { return x; }
        float simd(v4 v) { return v[3]; }
        float boxed(struct box b) { return b.v[3]; }
        float pointed(v4 *v) { return (*v)[3]; }
    """
    m = inspected(make("odd", text, "-g", suffix="c"))
    assert "no prototype" in refusal_of(m.old)
    assert "by value" in refusal_of(m.simd)
    assert "by value" in refusal_of(m.boxed)
    assert refusal_of(m.pointed) is None


def test_folded_functions_keep_their_own_types(make):
    text = "int as_int(int x) { return x; } unsigned as_unsigned(unsigned x) { return x; }"
    flags = "-g", "-O2", "-ffunction-sections", "-fuse-ld=gold", "-Wl,--icf=all"
    m = kb.load(make("folded", text, *flags[: None if shutil.which("ld.gold") else 3]))
    assert (m.as_int(-1), m.as_unsigned(2**32 - 1)) == (-1, 2**32 - 1)


@pytest.mark.parametrize("link_flag", ["--build-id", "--build-id=none"])
def test_separate_debug_file(make, tmp_path, link_flag):
    other = make("other", "long f(long x) { return x; }", "-g", f"-Wl,{link_flag}")
    path = make("split", "int f(int x) { return x; }", "-g", f"-Wl,{link_flag}")
    debug = tmp_path / "split.debug"
    run("objcopy", "--only-keep-debug", "--compress-debug-sections=zlib", path, debug)
    run("objcopy", "--strip-all", f"--add-gnu-debuglink={debug}", path)
    assert inspected(path).f.__doc__ == "int f(int x)"
    with pytest.raises(ValueError, match="if it is a debug file"):
        kb.load(debug)
    run("objcopy", "--only-keep-debug", other, debug)
    assert "split.debug is from another build" in refusal_of(inspected(path).f)
    debug.unlink()
    assert "split.debug is not beside it" in refusal_of(inspected(path).f)


@pytest.mark.parametrize(
    ("has_dwarf", "header", "message"),
    [
        (False, "float f(S *, long);", r"f\(S \*, long\).*\n.*has f\(S \*, int\)"),
        (False, 'extern "C" float f(S *, int);', r'declares extern "C" f'),
        (True, "double f(S *, int);", r"declares double f.*\n.*has float f"),
        (True, "int g(long);", r"declares int g\(long.*\n.*has int g\(int\)"),
        (True, "struct S { int b, a; }; float f(S *, int);", "other definitions"),
    ],
)
def test_a_header_that_disagrees(make, tmp_path, has_dwarf, header, message):
    text = """
        struct S { int a, b; };
        float f(S *s, int n) { return n; }
        extern "C" int g(int x) { return x; }
    """
    (tmp_path / "old.h").write_text(f"struct S;\n{header}\n")
    with pytest.raises(ValueError, match=f"(?s)headers do not match.*old.h:2.*{message}"):
        inspected(make("old", text, "-g" if has_dwarf else "-s"), headers=[tmp_path / "old.h"])


def test_headers_take_defines_and_report_their_errors(make, tmp_path):
    path, header = make("real", "double f(double x) { return x / 4; }"), tmp_path / "real.h"
    header.write_text("\nREAL f(REAL x);\n")
    assert kb.load(path, headers=header, defines={"REAL": "double"}).f(1) == 0.25
    with pytest.raises(kb.CompileError, match=r"(?s)headers do not compile.*real.h:2"):
        inspected(path, headers=header)


def test_habits_of_c_headers(make, tmp_path):
    path = make("c", "int f(int x) { return x; } int g(int x) { return x; }", suffix="c")
    (tmp_path / "c.h").write_text("extern int (f)(int x);\nint g();\n")
    m = inspected(path, headers=tmp_path / "c.h")
    assert m.f.__doc__.startswith("int f(int x)")
    assert "leaves its parameters open" in refusal_of(m.g)


def test_the_systems_own_library(tmp_path):
    """libm's functions have several versions, and the loader picks code to suit the processor."""
    found = stdout_of("gcc", "-print-file-name=libm.so.6").strip()
    (tmp_path / "m.h").write_text("double exp(double x); double frexp(double x, int *power);")
    m, power = kb.load(found, headers=[tmp_path / "m.h"]), kb.ref(0)
    assert (m.exp(0), m.frexp(12, power), power.value) == (1, 0.75, 4)


def test_a_struct_that_points_to_an_array_of_itself(make, tmp_path):
    path = make("node", "struct S { S (*pair)[2]; int v; }; int get(S s) { return s.v; }", "-g")
    assert kb.load(path, headers=[tmp_path / "node.cpp"]).get({"pair": None, "v": 3}) == 3
