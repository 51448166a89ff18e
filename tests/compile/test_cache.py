"""The cache never returns a stale build, and survives concurrent processes and damaged files."""

import itertools
import os
import signal
import subprocess
import sys

import pytest

import kernbind as kb
from support.commands import attempt, run
from support.projects import make_library, write

VALUE = "int value() { return VALUE; }"
LOAD = "import sys, kernbind as kb; print(kb.load(sys.argv[1], device='cpu').value())"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KERNBIND_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def builds(fake_compiler, write_file):
    """Counts builds, by putting a script in front of the real compiler."""
    log = write_file("log", "")
    fake_compiler(f'echo "$@" >> {log}\nexec $REAL "$@"')
    return lambda: log.read_text().count(" -E ")


@pytest.fixture
def source(write_file):
    write_file("include/value.h", "#define VALUE 1\n")
    template = "template <class T> T later(T x) { return x + VALUE; }"
    return write_file("source.cu", f'#include "value.h"\n{VALUE}\n{template}\n')


@pytest.fixture
def plain(write_file):
    """A .cpp source, which compiles faster than a .cu file."""
    return write_file("plain.cpp", "int value() { return 1; }")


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
    (source.parent / "value.h").write_text("#define VALUE 3\n")  # This one hides include/value.h.
    assert load(source).value() == 3
    assert (old.value(), old.later(10)) == (1, 11)


def test_edited_system_header(source):
    options = ["-isystem", str(source.parent / "include")]
    assert kb.load(source, options=options, device="cpu").value() == 1
    rewrite_keeping_the_date(source.parent / "include/value.h", "#define VALUE 2\n")
    assert kb.load(source, options=options, device="cpu").value() == 2


@pytest.mark.parametrize("way", ["a macro's include", "a system header's include", "CPATH"])
def test_a_new_header_hides_the_one_that_was_compiled(tmp_path, builds, monkeypatch, way):
    first, second = tmp_path / "first", tmp_path / "second"
    (first / "lib").mkdir(parents=True)
    write(second, {"lib/value.h": "#define VALUE 1\n", "outer.h": "#include <lib/value.h>\n"})
    text, options = "#include <outer.h>", [f"-isystem{first}", f"-isystem{second}"]
    if way == "CPATH":
        monkeypatch.setenv("CPATH", f"{first}:{second}")
        options = []
    elif way == "a macro's include":
        text, options = "#define NAME <lib/value.h>\n#include NAME", [f"-I{first}", f"-I{second}"]
    (source := tmp_path / "source.cpp").write_text(f"{text}\n{VALUE}")
    assert load(source, options=options).value() == 1
    for folder in tmp_path, first, first / "lib":
        (folder / "unrelated.h").touch()
    assert (load(source, options=options).value(), builds()) == (1, 1)
    (first / "lib/value.h").write_text("#define VALUE 2\n")
    assert load(source, options=options).value() == 2


def test_a_link_to_a_header_comes_to_lead_elsewhere(tmp_path, write_file):
    source, link = write_file("source.cpp", f"#include <outer.h>\n{VALUE}"), tmp_path / "inner.h"
    (tmp_path / "outer.h").write_text("#include <inner.h>\n")
    for value in 1, 2:
        (tmp_path / f"{value}.h").write_text(f"#define VALUE {value}\n")
        link.unlink(missing_ok=True)
        link.symlink_to(f"{value}.h")
        assert load(source, options=["-isystem", str(tmp_path)]).value() == value


def test_a_header_that_was_asked_for_appears(tmp_path, write_file):
    text = "#if __has_include(<new.h>)\n#include <new.h>\n#else\n#define VALUE 1\n#endif\n"
    source, options = write_file("source.cpp", text + VALUE), ["-isystem", str(tmp_path)]
    assert load(source, options=options).value() == 1
    (tmp_path / "new.h").write_text("#define VALUE 2\n")
    assert load(source, options=options).value() == 2


def test_a_file_of_options_is_part_of_the_key(write_file):
    source = write_file("source.cpp", VALUE)
    for value in 1, 2:
        options = write_file("options", f"-DVALUE={value}")
        assert load(source, options=[f"-Xcompiler=@{options}"]).value() == value


@pytest.mark.parametrize("way", ["LIBRARY_PATH", "its file's name", "a shared one in front"])
def test_a_linked_library_changes(tmp_path, monkeypatch, way):
    source, options = tmp_path / "source.cpp", [f"-L{tmp_path}"]
    source.write_text('extern "C" int linked();\nint value() { return linked(); }')
    if way == "LIBRARY_PATH":
        monkeypatch.setenv("LIBRARY_PATH", str(tmp_path))
        options = []
    name = ":liblinked.a" if way == "its file's name" else "linked"
    for value in 1, 2:
        (tmp_path / "linked.c").write_text(f"int linked(void) {{ return {value}; }}")
        command = "cc -c -fPIC linked.c && ar rc liblinked.a linked.o"
        if (way, value) == ("a shared one in front", 2):
            command = "cc -shared -fPIC linked.c -o liblinked.so"
        run("sh", "-c", command, cwd=tmp_path)
        assert load(source, libraries=[name], options=options).value() == value


@pytest.mark.parametrize("flag", ["-I", "-isystem"])
def test_a_file_edited_during_the_build(tmp_path, flag, fake_compiler, write_file):
    source = write_file("source.cpp", f"#include <value.h>\n{VALUE}")
    header = write_file("value.h", "#define VALUE 1\n")
    # The header is edited right after the compiler's first run, which preprocesses the source.
    fake_compiler(f'$REAL "$@" || exit\ngrep -q 2 {header} || echo "#define VALUE 2" > {header}')
    assert [load(source, options=[flag, str(tmp_path)]).value() for _ in range(2)] == [1, 2]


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


def test_a_build_killed_at_any_step_leaves_the_cache_usable(plain, tmp_path, fake_compiler):
    """Kills the loading process after 1, 2, 3... runs of the compiler, until a load finishes."""
    log = tmp_path / "log"
    fake_compiler(
        f'$REAL "$@" || exit\necho $PPID >> {log}\n'
        f'[ "$(grep -cx $PPID {log})" -lt "$STEP" ] || kill -9 $PPID'
    )
    for step in itertools.count(1):
        done = attempt(sys.executable, "-c", LOAD, plain, STEP=step, TMPDIR=tmp_path)
        if done.returncode != -signal.SIGKILL:
            break
    assert step > 3
    assert done.stdout == "1\n"


def test_a_file_system_with_no_locks(plain, cache, run_python, tmp_path):
    text = "#include <errno.h>\nint flock(int file, int how) { errno = ENOLCK; return -1; }"
    no_locks = make_library(tmp_path / "no_locks.so", text)
    assert run_python(LOAD, plain, LD_PRELOAD=no_locks) == "1\n"
    assert len(list(cache.glob("*.kbc"))) == 1


@pytest.mark.parametrize("problem", ["not a folder", "other users can write"])
def test_works_without_a_cache_after_one_warning(plain, cache, problem):
    if problem == "not a folder":
        cache.touch()
    else:
        cache.mkdir()
        cache.chmod(0o777)
    done = attempt(sys.executable, "-Walways", "-c", f"{LOAD}; {LOAD}", plain)
    assert (done.returncode, done.stdout) == (0, "1\n1\n")
    assert done.stderr.count("working without the cache") == done.stderr.count(problem) == 1


@pytest.mark.parametrize(
    ("mounting", "problem"), [("size=64k", "No space left"), ("ro", "Read-only file system")]
)
def test_a_disk_that_takes_nothing(plain, tmp_path, mounting, problem):
    """Both the home folder and the temporary folder are on the unwritable disk."""
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = f"mount -t tmpfs -o {mounting} none {disk}"
    if attempt("unshare", "-rm", "sh", "-c", mount).returncode:
        pytest.skip("this process cannot mount a file system of its own")
    script = (
        f"{mount}; cat /dev/zero > {disk}/filler; exec env -u KERNBIND_CACHE_DIR -u XDG_CACHE_HOME "
        f'HOME={disk} TMPDIR={disk} "$@"'
    )
    command = [sys.executable, "-Walways", "-c", LOAD, plain]
    done = attempt("unshare", "-rm", "sh", "-c", script, "sh", *command)
    assert done.stdout == "1\n", done.stderr
    [warning] = [line for line in done.stderr.splitlines() if "without the cache" in line]
    assert problem in warning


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


def test_a_limit_that_is_no_number_warns(plain, monkeypatch):
    monkeypatch.setenv("KERNBIND_CACHE_MAX_BYTES", "4G")
    with pytest.warns(RuntimeWarning, match="KERNBIND_CACHE_MAX_BYTES is '4G'"):
        assert load(plain).value() == 1
