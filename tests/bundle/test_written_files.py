"""Overwriting a user's file keeps the file's mode, owner and links, as np.save does."""

import os
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernbind as kb
from kernbind import _core
from kernbind._cli import _run
from kernbind._loading.load import write_bundle
from kernbind._packaging import package
from support.commands import KERNBIND, attempt

SOURCE = "void fill(float *y) { y[0] = 7; }"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("KERNBIND_DEVICE", "cpu")
    (tmp_path / "fill.cpp").write_text(SOURCE)
    return tmp_path


def build_package(folder):
    package.write("made", ["fill.cpp"], folder, archs="cpu", instances=[], libraries=[])


def test_each_writer_goes_through_a_link_and_keeps_the_mode(folder):
    names = "y.NPY", "y.npz", "fill.kb", "made/module.kb", "made/__init__.pyi"
    build_package(folder / "made")
    for number, name in enumerate(names):
        (target := folder / f"target{number}").write_text("old")
        target.chmod(0o640)
        (folder / name).unlink(missing_ok=True)
        (folder / name).symlink_to(target)
    assert _run(["run", "fill.cpp", "fill", "zeros:1", "-o", "y.NPY"]) == 0
    assert _run(["run", "fill.cpp", "fill", "y.NPY", "-o", "y.npz"]) == 0
    write_bundle("fill.cpp", "fill.kb", archs="cpu")
    build_package(folder / "made")
    for name in names:
        assert (os.path.islink(name), os.stat(name).st_mode & 0o777) == (True, 0o640)
    assert np.load("target0").tolist() == np.load("target1")["y"].tolist() == [7]
    assert "fill" in kb.load("fill.kb")
    assert (folder / "target3").read_bytes() == (folder / "target2").read_bytes()
    assert "fill" in (folder / "target4").read_text()


def test_hard_links_new_targets_and_pipes(folder):
    (folder / "one").write_text("the old and longer text")
    os.link("one", "two")
    os.symlink("absent", "dangling")
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        piped = pool.submit((folder / "pipe").read_text)
        for name in b"two", b"dangling", b"pipe":
            _core.write_file(name, b"new")
    assert [(folder / name).read_text() for name in ("one", "absent")] == ["new", "new"]
    assert piped.result() == "new"


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_stays(folder):
    (folder / "theirs").touch()
    os.chown("theirs", 12, 34)
    _core.write_file(b"theirs", b"new")
    assert os.stat("theirs")[4:7] == (12, 34, 3)


@pytest.mark.parametrize("links", [1, 2])
def test_a_failure_names_its_cause_and_loses_nothing(folder, links):
    np.save("y.npy", np.ones(3, "f"))
    if links > 1:
        os.link("y.npy", "other.npy")
    kb.load("fill.cpp")  # So that the command finds it in the cache.
    before = sorted(os.listdir())
    limited = "prlimit", f"--fsize={1 << 20}"
    done = attempt(*limited, *KERNBIND, "run", "fill.cpp", "fill", "zeros:999999", "-o", "y.npy")
    assert (done.returncode, done.stderr) == (1, "kernbind: cannot write y.npy: File too large\n")
    assert done.stdout.startswith("y = [7., 0.")
    assert (np.load("y.npy").tolist(), sorted(os.listdir())) == ([1, 1, 1], before)


def test_a_full_disk(capfd):
    os.symlink("/dev/full", "full.npy")
    assert _run(["run", "fill.cpp", "fill", "zeros:1", "-o", "full.npy"]) == 1
    assert "cannot write full.npy: No space left on device" in capfd.readouterr().err


def test_a_module_with_nothing_to_call_is_not_built(folder):
    build_package(folder / "made")
    before = {path: path.read_bytes() for path in (folder / "made").iterdir()}
    (folder / "fill.cpp").write_text("template <class T> T same(T x) { return x; }")
    with pytest.raises(ValueError, match=r'nothing to call; .* instances=\["same<\.\.\.>"\]'):
        build_package(folder / "made")
    assert {path: path.read_bytes() for path in (folder / "made").iterdir()} == before
