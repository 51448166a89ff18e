"""The cache serves only what is current, and survives other processes and damage."""

import itertools
import os
import shutil
import signal
import subprocess
import sys

import pytest

import kernbind as kb

LOAD = "import sys, kernbind as kb; print(kb.load(sys.argv[1], device='cpu').value())"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(tmp_path, monkeypatch):
    """Counts builds, by putting a script in front of the real compiler."""
    log, script = tmp_path / "log", tmp_path / "compiler"
    log.touch()
    script.write_text(f'#!/bin/sh\necho "$@" >> {log}\nexec {shutil.which("c++")} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    return lambda: log.read_text().count(" -E ")


@pytest.fixture
def source(tmp_path):
    (tmp_path / "include").mkdir()
    (tmp_path / "include/value.h").write_text("#define VALUE 1\n")
    path = tmp_path / "source.cu"
    path.write_text(
        '#include "value.h"\n'
        "int value() { return VALUE; }\n"
        "template <class T> T later(T x) { return x + VALUE; }\n"
    )
    return path


@pytest.fixture
def plain(tmp_path):
    (tmp_path / "plain.cu").write_text("int value() { return 1; }")
    return tmp_path / "plain.cu"


def load(source, **options):
    return kb.load(source, include_dirs=[source.parent / "include"], device="cpu", **options)


def rewrite_keeping_the_date(path, text):
    before = path.stat()
    path.write_text(text)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_new_process_runs_no_compiler(plain, builds, run_python, cache):
    assert run_python(LOAD, plain) == run_python(LOAD, plain) == "1\n"
    assert builds() == 1
    assert cache.stat().st_mode & 0o777 == 0o700


def test_edits_are_seen_and_old_modules_keep_their_source(source):
    old = load(source)
    rewrite_keeping_the_date(source.parent / "include/value.h", "#define VALUE 2\n")
    assert load(source).value() == 2
    (source.parent / "value.h").write_text("#define VALUE 3\n")  # Found before the other.
    assert load(source).value() == 3
    assert (old.value(), old.later(10)) == (1, 11)


def test_edited_system_header(source):
    def value():
        return kb.load(
            source, options=["-isystem", str(source.parent / "include")], device="cpu"
        ).value()

    assert value() == 1
    rewrite_keeping_the_date(source.parent / "include/value.h", "#define VALUE 2\n")
    assert value() == 2


def test_options_and_the_compiler_are_part_of_the_key(plain, builds, tmp_path):
    load(plain)
    load(plain, defines={"OTHER": 1})
    load(plain)
    assert builds() == 2
    with (tmp_path / "compiler").open("a") as script:
        script.write("# A new version.\n")
    load(plain)
    assert builds() == 3


@pytest.mark.parametrize(
    "damage", [lambda b: b[: len(b) // 2], lambda b: b[:-9] + b"x" * 9, lambda _: b""]
)
def test_damaged_entry_is_rebuilt(plain, builds, cache, damage):
    load(plain)
    [entry] = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert load(plain).value() == load(plain).value() == 1
    assert builds() == 2


def test_processes_on_a_cold_cache_build_once(plain, builds, cache):
    command = [sys.executable, "-c", LOAD, plain]
    processes = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(32)]
    assert [process.communicate()[0] for process in processes] == [b"1\n"] * 32
    assert builds() == len(list(cache.iterdir())) == 1


def test_a_build_killed_at_any_step_leaves_the_cache_usable(plain, tmp_path, monkeypatch):
    """Each process is killed one run of the compiler later than the last, until one is not."""
    script, log = tmp_path / "compiler", tmp_path / "log"
    script.write_text(
        f'#!/bin/sh\n{shutil.which("c++")} "$@" || exit\necho $PPID >> {log}\n'
        f'[ "$(grep -cx $PPID {log})" -lt "$STEP" ] || kill -9 $PPID\n'
    )
    script.chmod(0o755)
    monkeypatch.setenv("CXX", str(script))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    for step in itertools.count(1):
        monkeypatch.setenv("STEP", str(step))
        command = [sys.executable, "-c", LOAD, plain]
        done = subprocess.run(command, stdout=subprocess.PIPE, timeout=120, check=False)
        if done.returncode != -signal.SIGKILL:
            break
    assert step > 3
    assert done.stdout == b"1\n"


@pytest.mark.parametrize("problem", ["not a folder", "other users can write"])
def test_works_without_a_cache_after_one_warning(plain, cache, problem):
    if problem == "not a folder":
        cache.touch()
    else:
        cache.mkdir()
        cache.chmod(0o777)
    command = [sys.executable, "-Walways", "-c", f"{LOAD}; {LOAD}", plain]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == "1\n1\n"
    assert done.stderr.count("working without the cache") == done.stderr.count(problem) == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder to any group")
@pytest.mark.parametrize(("group", "entries"), [(0, 1), (1, 0)])
def test_only_the_users_own_group_may_write(plain, cache, run_python, group, entries):
    cache.mkdir()
    cache.chmod(0o770)
    os.chown(cache, 0, group)
    assert run_python(LOAD, plain) == "1\n"
    assert [path.stat().st_mode & 0o777 for path in cache.iterdir()] == [0o600] * entries


def test_size_limit_spares_loaded_modules_and_other_files(plain, cache, monkeypatch):
    monkeypatch.setenv("KERNBIND_CACHE_MAX_BYTES", "1")
    first = load(plain)
    (cache / "notes.txt").write_text("mine")
    load(plain, defines={"OTHER": 1})
    assert sorted(path.suffix for path in cache.iterdir()) == [".kbc", ".txt"]
    assert first.value() == 1
