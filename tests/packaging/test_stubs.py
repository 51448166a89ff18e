"""A module shipped in a wheel behaves like a loaded one, and its .pyi stub agrees with it."""

import importlib
import pydoc
import re
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest

import kernbind as kb
from kernbind._packaging import package
from support.calls import pickled_copy
from support.commands import attempt
from support.loading import source_path
from support.projects import write

ODD_ENUMS = """
enum Reserved { ordinary, _COUNT_, mro };
enum class Id : int {};
Id id(int number) { return Id(number); }
"""
SETTING = """\
import numpy as np
import kernbind as kb
import shipped as m
x, i = np.ones(4, np.float32), np.zeros(1, np.int32)
"""
RIGHT = """\
m.scale[1, 4](x, x, 4)
m.scale[(1, 1), [4], 0, None](x, x=kb.const(x), n=np.int64(4), factor=0.5)
m.scale.specialize(T="float")[1, 4](x, [1, 2, 3, 4], 4)
m.scale.op("x[*n] -> y[*n]")(x)
m.mark[1, 1](i)
m.mark[1, 1](None, x=i)
m.gain[...] = 2
a: float = m.width(m.Range(1, high=2.5, in_=1)) + m.width({"low": 0, "high": 1, "in": 0})
b: m.Range = m.widen(m.Range(), by=np.float32(2))
assert b.high == 2 and m.Range.dtype.itemsize == 12
c: m.Mode = m.flip(m.Mode.Keep)
assert m.flip(m.Negate) is m.Mode["Keep"] and m.side(True) is m.left
assert (m._COUNT_, m.mro, len(m.Reserved), m.id(5)) == (1, 2, 1, 5)
assert m.own(m.Other(self=3, Range=b)) == 3
m.count(kb.ref(0))
assert m.length("four") == 4 and m.greet().upper() == "HELLO"
m.wait(1)
m.wait(None, 1)
m.wait(n=1, stream=None)
assert m.volume((2, 3), (0, 0)) == m.volume(6, [0, 0])
assert m.twice(2) == m.twice(2.0)
assert m.lambda_(self=3, from_=1) == m.list(str=2)
d: m.outer.Point = m.Point(5)
assert m.unique(d) == m.outer.unique(d) == 5
assert m.outer.inner.shared() == 2
assert m.device.startswith("cpu")
"""
WRONG = """\
m.scale(x, x, 4)
m.scale[1](x, x, 4)
m.scale[0.5, 4](x, x, 4)
m.scale[1, 4](x, x)
m.scale[1, 4](x, x, 4.0)
m.scale[1, 4](x, 4, x)
m.scale[1, 4](x, x, size=4)
m.scale[1, 4]("x", x, 4)
m.scale.op(threads=4)
m.mark[1, 1](x, i, 1)
m.width[1, 1](m.Range())
m.width(m.Other())
m.width(m.Range()).upper()
m.width(m.Range(lo=1))
m.width(m.Range(low="1"))
m.Range().middle
m.flip(0.5)
m.Mode.Drop
m.count(1)
m.length(4)
m.wait()
m.volume(1, 1)
m.total([1])
m.shared()
m.widht
m.gain = 2
"""
# What users' existing wheels need from kernbind. Add to these, but never change them.
OLD_LOADER = """\
from kernbind._shipped import install as _kb_install

__all__ = ['twice']
_kb_install(__name__, 'module.kb')
"""
OLD_HINTS = (
    "Any, Character, Complex, Enum, Function, Handle, Integer, Kernel, Number, Pointer, Real, "
    "Record, Reference, Stream, String, Struct, Text, Tuple, Variable, Vector, pointer"
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stubs")
    plain = {"archs": "cpu", "instances": (), "libraries": ()}
    source = folder / "stubs.cu"
    source.write_text(source_path(source.name).read_text() + ODD_ENUMS)
    package.write("shipped", [str(source)], folder / "shipped", **plain)
    return folder


@pytest.fixture
def m(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("shipped")
    del sys.modules["shipped"]


def test_mypy_refuses_the_wrong_calls_alone(folder, require):
    """The stub itself is checked too, since it is not in site-packages."""
    require("mypy")
    calls = f"{SETTING}{RIGHT}{WRONG}from kernbind._hints import {OLD_HINTS}"
    settings = "[mypy]\n[mypy-torch.*,jax.*,tensorflow.*]\nfollow_imports=skip"
    write(folder, {"calls.py": calls, "mypy.ini": settings})
    printed = attempt(sys.executable, "-m", "mypy", "--strict", "calls.py", cwd=folder).stdout
    first = (SETTING + RIGHT).count("\n") + 1
    wrong = {f"calls.py:{first + i}" for i in range(WRONG.count("\n"))}
    assert set(re.findall(r"(?m)^(\S+): error", printed)) == wrong, printed


def test_the_module_refuses_the_same_calls(m):
    names = {}
    exec(SETTING + RIGHT, names)
    for line in WRONG.splitlines():
        with pytest.raises((TypeError, AttributeError, kb.Error)):
            exec(line, names)


def test_it_is_a_module_and_a_kernbind_module(m):
    assert m["device"]() == 7
    assert m["twice(double)"](1) == 2.0
    assert pickled_copy(m) is m
    assert pickled_copy(m.twice)(4) == 8
    assert "y = factor * x" in pydoc.render_doc(m)
    assert {"scale", "Range", "outer", "lambda_", "device"} <= set(dir(m))
    names = {}
    exec("from shipped import *", names)
    assert names["twice"](1) == 2
    with mock.patch.object(m, "twice", return_value=0):
        assert m.twice(1) == 0
    assert importlib.reload(m).twice(1) == 2


def test_an_old_wheel_still_opens(folder, tmp_path, run_python):
    old = shutil.copytree(folder / "shipped", tmp_path / "old")
    (old / "__init__.py").write_text(OLD_LOADER)
    script = "import sys; sys.path.append(sys.argv[1]); import old; print(old.twice(4))"
    assert run_python(script, tmp_path) == "8\n"


def test_a_comment_stays_text(m):
    assert m.width.__doc__.strip() in m.__doc__
    assert '"""; raise SystemExit(\'ran\') #' in m.__doc__
    stub = Path(m.__file__).with_suffix(".pyi").read_text()
    compile(stub, "stub", "exec")
    assert len(re.findall("(?m)^# mypy", stub)) == 1
