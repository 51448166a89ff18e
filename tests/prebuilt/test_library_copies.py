"""kernbind loads a copy of each user library, so the file can be rebuilt while it is in use."""

import ctypes
import gc
import os
import shutil

import pytest

import kernbind as kb
from kernbind._loading.load import write_bundle
from support.projects import make_library

TOP = "int base(); int top() { return 10 * N + base(); }"
BASE = """
    inline int &shared() { static int value = N; return value; }
    int base() { return shared(); }
"""


@pytest.fixture
def write(tmp_path):
    """Builds a library, and writes it over any earlier one in place, as `cp` does."""

    def library(name, text, *flags, n=0):
        flags = "-g", f"-DN={n}", f"-L{tmp_path}", *flags
        fresh = make_library(tmp_path / "fresh", text, *flags, language="c++", soname=False)
        return shutil.copyfile(fresh, tmp_path / f"lib{name}.so")

    return library


def test_a_library_and_its_dependency(write, tmp_path):
    (tmp_path / "versions").write_text("BASE_1 { global: *; };")
    base_flags = "-Wl,-soname,libbase.so", f"-Wl,--version-script={tmp_path}/versions"
    top_flags = "-lbase", "-Wl,-rpath,$ORIGIN"
    write("base", BASE, *base_flags, n=1)
    modules = [kb.load(write("top", TOP, *top_flags, n=1))]
    modules.append(kb.load(write("top", TOP, *top_flags, n=2)))
    write("base", BASE, *base_flags, n=2)
    modules.append(kb.load(tmp_path / "libtop.so"))
    for name in "libtop.so", "libbase.so":
        os.truncate(tmp_path / name, 0)
    assert [m.top() for m in modules] == [11, 21, 22]


def test_one_that_is_not_linked(write):
    top = write("top", TOP, n=1)
    modules = [kb.load(top, libraries=[write("base", BASE, n=n)]) for n in (1, 2)]
    assert [m.top() for m in modules] == [11, 12]


def test_one_file_by_two_paths_is_one_copy(write):
    base = write("base", "int count; int base() { return ++count; }")
    write("side", "int base(); int side() { return base(); }", "-lbase", "-Wl,-rpath,$ORIGIN/.")
    top = "int base(), side(); int top() { return base(), side(); }"
    path = write("top", top, "-lside", "-Wl,-rpath,$ORIGIN")
    m = kb.load(path, libraries=[base])
    assert (m.top(), kb.load(base).count[...], m.top()) == (2, 2, 4)


@pytest.mark.parametrize("flags", [(), ("-Wl,-soname,libbase.so",)], ids=["path", "soname"])
def test_a_sources_library(write, device, flags):
    source = TOP + "__global__ void k() {} template <class T> T late(T x) { return x + base(); }"
    modules = [
        kb.load_source(
            source, defines={"N": 1}, libraries=[write("base", BASE, *flags, n=n)], device=device
        )
        for n in (1, 2)
    ]
    assert [m.top() for m in modules] == [11, 12]
    assert modules[0].late(100) == 101


def test_a_bundles_library(write, tmp_path):
    (tmp_path / "top.cu").write_text(TOP)
    base = write("base", BASE, n=1)
    bundle = tmp_path / "top.kb"
    write_bundle(tmp_path / "top.cu", bundle, archs="cpu", defines={"N": 1}, libraries=[base])
    old = kb.load(bundle)
    write("base", BASE, n=2)
    assert (old.top(), kb.load(bundle).top()) == (11, 12)


def test_a_library_that_calls_back_serves_one_module(write):
    base = write("base", "int own(); int base() { return own(); }")
    source = "int number; int own() { return number; } int base(); int top() { return base(); }"
    first, second = (kb.load_source(source, libraries=[base], device="cpu") for _ in range(2))
    first.number[...], second.number[...] = 1, 2
    assert (first.top(), second.top()) == (1, 2)


def test_modules_share_a_copy_until_the_last_is_dropped(write, tmp_path):
    text = f"""
        #include <stdio.h>
        struct Mark {{ ~Mark() {{ fclose(fopen("{tmp_path}/unloaded", "w")); }} }};
        inline Mark mark;
        int count;
        extern "C" int next() {{ return ++count; }}
    """
    path = write("counter", text)
    first, second = kb.load(path), kb.load(path)
    assert (first.next(), second.next()) == (1, 2)
    del first
    gc.collect()
    assert not (tmp_path / "unloaded").exists()
    del second
    gc.collect()
    assert (tmp_path / "unloaded").exists()
    third = kb.load(path)
    assert (third.next(), ctypes.CDLL(path).next()) == (1, 2)


def test_one_that_gave_out_a_pointer_stays(write):
    text = "int *make() { static int x = 5; return &x; } int get(int *x) { return *x; }"
    path = write("handle", text)
    handle = kb.load(path).make()
    gc.collect()
    assert kb.load(path).get(handle) == 5


def test_it_still_finds_its_own_folder(write):
    text = """
        #include <dlfcn.h>
        const char *own_path() { Dl_info x; dladdr((void *)own_path, &x); return x.dli_fname; }
        bool finds_plugin() { return dlopen("libplugin.so", RTLD_NOW); }
    """
    write("plugin", "")
    path = write("finder", text, "-Wl,-rpath,$ORIGIN")
    m = kb.load(path)
    assert (m.own_path(), m.finds_plugin()) == (str(path), True)


def test_failures_in_it_and_in_its_dependency(write, monkeypatch):
    base = """
        #include <mutex>
        #include <stdlib.h>
        static int constructed = getenv("GIVE_UP") ? (exit(0), 0) : 1;
        static std::mutex lock;
        int base(int bad) {
            if (!lock.try_lock()) return -1;
            if (bad) exit(0);
            return lock.unlock(), constructed;
        }
    """
    write("base", base)
    top = "int base(int); void top(int bad, int *out) { *out = base(bad); }"
    path, out = write("top", top, "-lbase", "-Wl,-rpath,$ORIGIN"), kb.ref(0)
    monkeypatch.setenv("GIVE_UP", "1")
    with pytest.raises(kb.DeviceError, match=r"constructor of .*libbase.so failed: .*exit\(0\)"):
        kb.load(path)
    monkeypatch.delenv("GIVE_UP")
    m = kb.load(path)
    with pytest.raises(kb.DeviceError, match=r"exit\(0\)"):
        m.top(1, out)
    m.top(0, out)
    assert out.value == 1
