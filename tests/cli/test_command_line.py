"""The command line, and the cell magic, each in a process of its own."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sysconfig
import time
from pathlib import Path

import numpy as np
import pytest

import kernbind as kb
from kernbind._cli import doctor
from support.commands import KERNBIND, attempt, stdout_of
from support.gpu import missing_gpu
from support.loading import source_path
from support.ops import ADD

FILE = shlex.quote(str(source_path("command.cu")))


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Returns a function that runs a kernbind command, and gives its stdout, or else its stderr."""
    monkeypatch.chdir(tmp_path)

    def run(line, status=0, **variables):
        done = attempt(*KERNBIND, *shlex.split(line.replace("FILE", FILE)), **variables)
        assert "Traceback" not in done.stderr
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout or done.stderr

    return run


def test_the_installed_script():
    places = Path(kb.__file__).parents[1] / "bin", sysconfig.get_path("scripts")
    script = shutil.which("kernbind", path=os.pathsep.join(map(str, places)))
    assert stdout_of(script, "--version") == f"kernbind {kb.__version__}\n"


def test_help(command):
    listing = command("--help")
    for name in "run", "inspect", "build", "bench", "doctor", "cache":
        assert f"\n    {name} " in listing
        assert command(f"{name} --help").startswith(f"usage: kernbind {name}")
    assert "required: COMMAND" in command("", 2)
    assert "invalid choice: 'rnu'" in command("rnu", 2)


@pytest.mark.usefixtures("by_default")
class TestRun:
    @pytest.mark.parametrize(
        ("line", "output"),
        [
            ("add zeros:3 1,2,3 --grid 1 -1e1,20,30 3 --block 32", "c = [-9., 22., 33.]"),
            ("launch_add zeros:2 n=2 b=ones:2 a=range:2", "c = [1., 2.]"),
            (f"add [[1],[2]] ones:2x1 --op '{ADD}'", "c = [[2.],\n     [3.]]"),
            ("scale 1,2 2 -T FACTOR=5 --grid 1 --block 2", "x = [ 5, 10]"),
            ("scale range:3:float64 --op 'x[n] -> x[n]' --block 8", "x = [0., 2., 4.]"),
            (
                """clip 0,5 [0] "{'low': 0.5, 'high': inf}" negate --grid 1 --block 2""",
                "x = [-0.5, -5. ]\nclipped = [1]",
            ),
            ("scale ones:2 2 -T T=double --grid 1 --block 2", "x = [2., 2.]"),
            ("third 0, ones:1:float64", "y = [0.3333333333333333]"),
            ("third zeros:1 3,", "y = [1]"),
            ("third 0, 1.5,", "y = [0.5]"),
            ("""bump "{'items': [1, 2], 'n': 2}" """, "span.items = [2, 3]"),
            ("length 12345", "5"),
            ("halve 3", "x = 1.5"),
        ],
    )
    def test_results_are_printed(self, command, line, output):
        assert command(f"run FILE {line}") == output + "\n"

    def test_results_are_saved(self, command):
        x = np.arange(6, dtype=np.float32).reshape(2, 3)
        np.save("x=1.npy", np.asfortranarray(x))
        command(f"run FILE add x=1.npy b=x=1.npy --op '{ADD}' -o c.npy")
        np.testing.assert_array_equal(np.load("c.npy"), 2 * x, strict=True)
        clip = """run FILE clip c.npy zeros:1 "{'low': 0, 'high': 5}" --grid 1 --block 6"""
        command(f"{clip} -o both.npz")
        with np.load("both.npz") as saved:
            assert (saved["x"].max(), saved["clipped"].tolist()) == (5, [3])
        assert "clipped = [3]" in command(f"{clip} -o one.npy", 2)  # Nothing is lost.
        assert "clipped = [3]" in command(f"{clip} -o absent/both.npz", 1)
        np.testing.assert_array_equal(np.load("c.npy"), 2 * x)
        assert sorted(os.listdir()) == ["both.npz", "c.npy", "x=1.npy"]

    def test_main(self, command):
        assert command("run FILE") == ""
        assert command("run FILE -- --size 'a b'", 2) == "<--size><a b>"
        assert command("run FILE main 7", 7) == "<7>"


@pytest.mark.parametrize(
    ("line", "status", "message"),
    [
        ("run", 2, "required: FILE"),
        ("run absent.cu f", 1, "cannot read absent.cu"),
        ("run broken.cu", 1, "broken.cu does not compile"),
        ("run kernel.cu", 2, "has no main; name the function to run, one of: f"),
        ("run FILE ad", 2, "did you mean 'add'?"),
        ("run FILE gain", 2, "'gain' is not a function"),
        ("run FILE add 1, 1, 1, 1", 2, "give --grid and --block, or --op"),
        ("run FILE add --grid x --block 1", 2, "--grid needs whole numbers"),
        ("run FILE halve 1 --grid 1 --block 1", 2, "is a host function"),
        ("run FILE halve 1 --zeros x", 2, "--zeros needs --op"),
        ("run FILE halve 1 --host x", 2, "--host needs --op"),
        ("run FILE halve 1 -o x.txt", 2, "ends in .npy or .npz"),
        ("run FILE halve one", 2, "'one' is not a number"),
        ("run FILE halve 1 2", 2, "the signature is void halve"),
        ("run FILE launch_add zeros:many", 2, "must be like zeros:256"),
        ("run FILE launch_add absent.npy", 1, "cannot read absent.npy"),
        ("run FILE launch_add text.npy", 1, "cannot read text.npy as an array"),
        (
            "run FILE launch_add 0, doubles.npy 0, 1",
            2,
            "argument 'a' (const float *) needs float32",
        ),
        ("run FILE add 1,2 1, --op 'a[n], b[n] -> c[n]'", 2, "argument 'b'"),
        ("run FILE size_of 1,", 1, "cannot be called"),
        ("bench FILE sum_on_host ones:4 4 --seconds 0", 2, "seconds must be over 0"),
        ("inspect FILE --device tpu", 2, "device is 'tpu'"),
        ("run FILE halve x=1 x=2", 2, "'x' is given twice"),
        ("run FILE launch_add damaged.npy", 1, "cannot read damaged.npy as an array"),
        ("run FILE launch_add null 1, 1, 1", 1, "in its kernel add, invalid access"),
        ("run FILE sum_on_host null 1", 1, "its host code used the bad address 0"),
        ("run FILE crash_in_libc", -signal.SIGSEGV, "the source's code crashed"),
        ("cache -- clear", 2, "unrecognized arguments: clear"),
        ("cache purge", 2, "invalid choice"),
    ],
)
def test_mistakes(command, line, status, message):
    Path("broken.cu").write_text("__global__ void f() { undeclared(); }")
    Path("kernel.cu").write_text("__global__ void f() {}")
    Path("text.npy").write_text("1 2 3")
    np.save("doubles.npy", np.zeros(1))
    Path("damaged.npy").write_bytes(Path("doubles.npy").read_bytes().replace(b"}", b" "))
    assert message in command(line, status, KERNBIND_DEVICE="cpu")


def test_no_text_controls_the_terminal(command):
    clear = "\x1b[2J\x07\x9b2J"
    text = f'// Says {clear}.\nvoid f(const char *s = "{clear}") {{}}\n'
    Path(name := f"a{clear}.cpp").write_text(text)
    Path("broken.cpp").write_text(f'#error "{clear}"\n')
    with pytest.raises(kb.CompileError) as refusal:
        kb.load("broken.cpp", device="cpu")
    m = kb.load(name, device="cpu")
    for shown in command(f"inspect '{name}' --device cpu"), str(refusal.value), m.__doc__:
        assert "[2J" in shown
        assert shown.replace("\n", "").isprintable()


def test_an_interrupt_stops_a_kernel(write_file):
    text = """
        #include <cstdio>
        __global__ void forever() { for (;;) clock64(); }
        void spin() { printf("in\\n"); fflush(stdout); forever<<<1, 1>>>(); }
    """
    source = write_file("spin.cu", text)
    line = [*KERNBIND, "run", source, "spin", "--device=cpu"]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"in\n"
        time.sleep(0.5)  # Lets the kernel start.
        child.send_signal(signal.SIGINT)
        assert (child.wait(60), child.stderr.read()) == (-signal.SIGINT, b"")


def test_inspect(command, device):
    found = json.loads(command(f"inspect FILE --json --device {device}"))
    functions = {function["name"]: function for function in found["functions"]}
    add = functions["add"]
    assert (add["is_kernel"], add["doc"], add["refusal"]) == (True, "c = a + b", None)
    assert [(p["name"], p["dtype"], p["is_writable"]) for p in add["parameters"]] == [
        ("c", "float32", True),
        ("a", "float32", False),
        ("b", "float32", False),
        ("n", "int32", False),
    ]
    assert add["facts"] is None if device == "cpu" else add["facts"]["registers"] > 0
    assert functions["scale"]["template_parameters"] == ["T", "FACTOR"]
    assert "which only C++ can construct" in functions["size_of"]["refusal"]
    assert functions["incomplete"]["refusal"].startswith("it needs the symbol elsewhere (_Z9else")
    members = found["structs"][0]["members"]
    assert [(m["name"], m["offset"]) for m in members] == [("low", 0), ("high", 4)]
    assert found["enums"] == [{"name": "Mode", "values": {"keep": 0, "negate": 3}}]
    assert found["globals"] == [{"name": "gain", "type": "float", "size": 4}]

    text = command(f"inspect FILE --device {device}")
    assert add["signature"] in text
    for part in "cannot be called: it takes", "Range, 8 bytes", "negate = 3", "float gain":
        assert part in text


def test_an_ops_status(command):
    line = f"run {source_path('op_launchers.cu')} own_status 1,2 -1 --op 'x[n] -> y[n]'"
    assert "it returned -1" in command(line, 1)
    assert "[2., 4.]" in command(f"{line} --success -1")
    assert "[2., 4.]" in command(f"{line} --success any")
    assert "and success is 0" in command(f"{line} --success 0", 1)
    assert "--success needs an integer" in command(f"{line} --success some", 2)


def test_bench(command, device):
    n = 1 << (26 if device == "cuda" else 16)
    line = f"bench FILE add rand:{n} ones:{n} --op '{ADD}' --device {device} --seconds 0.05"
    figures = json.loads(command(f"{line} --json"))
    assert figures["bytes"] == 12 * n
    assert figures["gb_per_s"] == pytest.approx(12 * n / figures["median_ms"] / 1e6)
    assert figures["ceiling_gb_per_s"] > 0
    text = command(
        f"bench FILE launch_add zeros:4 1,2,3,4 ones:4 4 --device {device} --seconds 0.02"
    )
    assert "for 48 bytes: 0% of the ceiling" in text


def test_cache(command, tmp_path):
    folder = tmp_path / "cache"

    def cache(action, status=0):
        return command(f"cache {action}", status, KERNBIND_CACHE_DIR=folder)

    command("run FILE length a --device cpu", KERNBIND_CACHE_DIR=folder)
    sizes = [entry.stat().st_size for entry in folder.glob("*.kbc")]
    (folder / "notes.txt").write_text("the user's own")
    assert (cache("place"), int(cache("size"))) == (f"{folder}\n", sum(sizes))
    assert cache("").startswith(f"{folder}: {len(sizes)} files, ")
    assert cache("clear").startswith("cleared")
    assert (os.listdir(folder), cache("size")) == (["notes.txt"], "0\n")
    folder = folder / "notes.txt"
    assert "notes.txt" in cache("", 1)


class TestDoctor:
    @staticmethod
    def findings(text):
        """Maps each subject in doctor's report to its state, and to its text with any fix."""
        lines = text.replace("\n" + " " * 19, " ").splitlines()
        return {line[7:19].strip(): (line[:7].strip(), line[19:]) for line in lines}

    def test_this_machine(self, command):
        text = command("doctor")
        found = self.findings(text)
        assert found.keys() >= {"driver", "NVRTC", "nvcc", "C++", "PyTorch", "JAX", "CuPy", "cache"}
        assert (found["C++"][0], found["PyTorch"][0]) == ("ok", "ok")
        assert "fast path" not in found["PyTorch"][1]
        assert text.endswith("ok     launch      a kernel from host code on cpu\n")
        assert ("ok     launch      a kernel on cuda:0" in text) == (not missing_gpu())

    @staticmethod
    def of_pytorch(monkeypatch, script):
        monkeypatch.setattr(doctor, "_ASK_TORCH", script)
        return doctor._once_imported(doctor.Finding("ok", "PyTorch", "2.9"))

    def test_a_slow_path_in_pytorch_is_named(self, monkeypatch):
        lacking = "import kernbind._base.torch_tensors\nkernbind._base.torch_tensors._WRAPS = []"
        found = self.of_pytorch(monkeypatch, lacking + doctor._ASK_TORCH)
        assert found.state == "ok"
        assert "so an op makes its outputs through Python, which" in found.text.splitlines()[1]

    def test_a_pytorch_that_cannot_be_imported(self, monkeypatch):
        found = self.of_pytorch(monkeypatch, "raise ImportError('no libcudnn')")
        assert found[:3] == ("FAULT", "PyTorch", "2.9: ImportError: no libcudnn")
        assert "pip install " in found.fix

    @pytest.mark.parametrize(
        ("capability", "built", "state"),
        [
            ((6, 0), "sm_70 sm_120 compute_120", "FAULT"),
            ((12, 0), "sm_50 sm_90a", "FAULT"),
            ((12, 0), "sm_90 compute_90", "ok"),
            ((8, 9), "sm_86 sm_100", "ok"),
        ],
    )
    def test_pytorch_needs_code_for_the_gpu(self, monkeypatch, capability, built, state):
        cpu = kb.devices()[-1]
        monkeypatch.setattr(kb, "devices", lambda: [cpu._replace(capability=capability), cpu])
        assert self.of_pytorch(monkeypatch, f"print('architectures: {built}')").state == state

    def test_each_fault_has_its_mend(self, command, tmp_path, write_file):
        nvcc = write_file("bin/nvcc", "#!/bin/sh\necho Cuda compilation tools, release 11.8")
        nvcc.chmod(0o700)
        broken = {
            "CXX": "absent++",
            "CUDA_HOME": tmp_path,
            "KERNBIND_CACHE_DIR": nvcc,
            "KERNBIND_DEVICE": "tpu",
        }
        found = self.findings(command("doctor", 1, CUDA_VISIBLE_DEVICES="", **broken))
        fixes = {
            "C++": "unset CXX",
            "cache": "export KERNBIND_CACHE_DIR",
            "device": "unset KERNBIND_DEVICE",
        }
        if not missing_gpu():
            fixes["GPU"] = "unset CUDA_VISIBLE_DEVICES"
        for subject, fix in fixes.items():
            assert found[subject][0] == "FAULT"
            assert fix in found[subject][1].partition("fix: ")[2]
        assert found["launch"][0] == "FAULT"
        assert f"passed over: {nvcc} is CUDA 11.8, and kernbind needs 12.0" in found["nvcc"][1]

    @pytest.mark.gpu
    def test_one_back_end_is_enough(self, command):
        report = command("doctor", CXX="absent++")
        assert "FAULT  launch      a kernel from host code on cpu" in report


@pytest.mark.parametrize("start", ["%load_ext kernbind", "import kernbind"])
def test_the_cell_magic(require, run_python, by_default, tmp_path, start):
    require("IPython")
    cells = [
        start,
        "%%kernbind m -D STEP=2\n__global__ void up(int *x) { *x += STEP; }",
        "x = [1]; m.up[1, 1](x); print(x)",
        "%%kernbind\nint answer() { return 41; }",
        "old = answer",
        "%%kernbind\nint answer() { return 42; }",
        "%%kernbind m\n\nint broken() { return undeclared; }",
        "%%kernbind checked --check\n__global__ void race(int *x) { *x = threadIdx.x; }",
        "try: checked.race[1, 2]([0])\nexcept Exception as error: print(type(error).__name__)",
        "%%kernbind --wrong\nint f();",
        "m.up[1, 1](x); print(x, old(), answer())",
    ]
    script = """
        import json, sys
        from IPython import InteractiveShell
        sys.stderr = sys.stdout
        shell = InteractiveShell.instance()
        print([shell.run_cell(cell).success for cell in json.loads(sys.argv[1])])
    """
    output = run_python(script, json.dumps(cells), IPYTHONDIR=tmp_path)
    assert output.startswith("[3]\nUsageError: <source> does not compile")
    assert "<source>:3:" in output or "<source>(3)" in output
    assert "unrecognized arguments: --wrong" in output
    assert output.endswith(f"[5] 41 42\n{[True] * 6 + [False, True, True, False, True]}\n")
    assert "\nCheckError\n" in output
