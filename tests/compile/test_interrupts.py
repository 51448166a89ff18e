"""Ctrl-C stops a build and the next load works. If Python is killed, its compilers stop too."""

import fcntl
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import kernbind as kb

QUICK = "int value() { return 1; }"
SCRIPT = """
import signal, sys, kernbind as kb
signal.signal(signal.SIGINT, signal.default_int_handler)
print("loading", flush=True)
try:
    kb.load(sys.argv[1], device=sys.argv[2])
except KeyboardInterrupt:
    print("stopped", flush=True)
sys.stdin.readline()
print(kb.load(sys.argv[3], device="cpu").value())
"""


def others_in_session(leader):
    names = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            head, _, rest = stat.read_text().rpartition(")")
        except OSError:
            continue
        state, _, _, session = rest.split()[:4]
        if int(session) == leader and state != "Z" and stat.parent.name != str(leader):
            names.append(head.partition("(")[2])
    return names


def until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def start(tmp_path):
    (tmp_path / "quick.cpp").write_text(QUICK)
    started = []

    def start(source, device):
        process = subprocess.Popen(
            [sys.executable, "-c", SCRIPT, source, device, tmp_path / "quick.cpp"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        started.append(process)
        assert process.stdout.readline() == "loading\n"
        return process

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)


def expect_a_stop(process):
    until(lambda: select.select([process.stdout], [], [], 0)[0])
    assert process.stdout.readline() == "stopped\n"
    until(lambda: not others_in_session(process.pid))


def start_endless(start, device, folder):
    os.mkfifo(folder / "endless.h")  # The preprocessor waits for a writer.
    source = folder / "slow.cu"
    source.write_text(f'#define NAME "endless.h"\n#include NAME\n{QUICK}')
    process = start(source, device)
    until(lambda: any(name.startswith(("cc1", "clang")) for name in others_in_session(process.pid)))
    return process


@pytest.mark.parametrize("send", [os.kill, os.killpg], ids=["to Python", "from a terminal"])
def test_the_compiler_is_stopped(start, device, tmp_path, send):
    process = start_endless(start, device, tmp_path)
    send(process.pid, signal.SIGINT)
    expect_a_stop(process)
    assert process.communicate("\n")[0] == "1\n"


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_build_leaves_nothing(start, device, tmp_path, monkeypatch, ending, write_file):
    def build(number):
        kb.load(write_file("next.cpp", f"int value() {{ return {number}; }}"), device="cpu")
        return {path.name for path in place.iterdir()}

    (place := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(place))
    (place / "kernbind-source").mkdir()
    (place / "kernbind-source/notes").touch()
    (tmp_path / f"kb_lock.{os.uname().nodename}").touch()
    (place / "kernbind-linked").symlink_to(tmp_path)
    process = start_endless(start, device, tmp_path)
    [in_use] = build(1) - {"kernbind-source", "kernbind-linked"}
    assert (place / in_use / "kb_file_0.h").exists()
    process.send_signal(ending)
    process.wait()
    until(lambda: not others_in_session(process.pid))
    assert build(2) == {"kernbind-source", "kernbind-linked"}
    assert {"notes"} == set(os.listdir(place / "kernbind-source"))
    assert (tmp_path / "endless.h").exists()  # Cleaning up did not follow a link to this folder.


def test_the_wait_for_another_process_is_stopped(start, tmp_path, monkeypatch):
    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path / "cache"))
    kb.load(tmp_path / "quick.cpp", device="cpu")
    [entry] = (tmp_path / "cache").iterdir()
    shutil.move(entry, tmp_path / "entry")
    with open(f"{entry}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        process = start(tmp_path / "quick.cpp", "cpu")
        files = Path(f"/proc/{process.pid}/fd")
        until(lambda: any(os.path.realpath(file) == lock.name for file in files.iterdir()))
        process.send_signal(signal.SIGINT)
        expect_a_stop(process)
    shutil.move(tmp_path / "entry", entry)
    assert process.communicate("\n")[0] == "1\n"


@pytest.mark.parametrize(
    "best",
    ["template <class T> int pick(T) { return 2; }", "int pick(int, int k = 1 + 1) { return k; }"],
)
def test_a_stopped_compiler_does_not_choose_an_overload(
    best, monkeypatch, fake_compiler, write_file
):
    fake_compiler('[ -z "$DIE" ] || kill -9 $$\nexec $REAL "$@"')
    m = kb.load(write_file("pick.cpp", "int pick(double) { return 1; }" + best), device="cpu")
    monkeypatch.setenv("DIE", "1")
    with pytest.raises(kb.CompileError, match="the compiler was stopped by signal 9"):
        m.pick(5)
    monkeypatch.delenv("DIE")
    assert m.pick(5) == 2


def test_a_diagnostic_is_not_taken_for_a_stopped_compiler(tmp_path):
    (source := tmp_path / "pick.cpp").write_text(
        "int pick(double) { return 1; } template <class T> int pick(T)"
        '{ static_assert(!sizeof(T), "the compiler was stopped"); return 2; }'
    )
    assert kb.load(source, device="cpu").pick(5) == 1
