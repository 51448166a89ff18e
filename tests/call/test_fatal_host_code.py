"""Host code that exits, aborts or crashes raises an exception and does not end the process."""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import kernbind as kb
from support.commands import attempt
from support.loading import load_once, module_fixture, source_path

m = module_fixture("endings.cu")


def one():
    return np.ones(1, np.int32)


ENDINGS = {
    "exits_at_once": ([], r"it called exit\(3\)"),
    "exits_quickly": ([], r"it called exit\(4\)"),
    "terminates": ([], r"std::terminate\(\) was called"),
    "throws_while_unwinding": ([], r"it threw a C\+\+ exception: second; then std::terminate"),
    "divides": ([0], "its host code divided an integer by zero"),
    "traps": ([], "its host code trapped"),
    "has_a_large_array": ([0], "its host code overflowed the stack"),
    "recurses": ([0], "its host code overflowed the stack"),
    "reads": ([one(), None], "its host code used the bad address 0,"),
    "copies": ([one(), kb.pointer(64), 1024], "its host code used the bad address"),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_it_raises_on_any_thread_and_the_next_call_works(m, name):
    def fail_and_go_on():
        args, message = ENDINGS[name]
        for _ in range(2):
            with pytest.raises(kb.DeviceError, match=rf"{name}\(\): {message}"):
                m[name](*args)
        x = one()
        m.reads(x, x)
        return x[0], m.exceptions_under_way()

    with ThreadPoolExecutor(1) as other:
        assert fail_and_go_on() == other.submit(fail_and_go_on).result() == (2, 0)


def test_a_static_whose_initializer_failed_is_initialized_again(m, device, run_python):
    """Runs in a new process, because the bug that it looks for is a hang."""
    script = """
        import signal, sys, threading, kernbind as kb
        m = kb.load(sys.argv[1], device=sys.argv[2])
        threading.Thread().start()  # Until there is a second thread, a static has no lock.
        signal.alarm(30)
        for way in 1, 2, 3, 0, 1:
            try:
                print(m.initializes_once(way))
            except kb.DeviceError:
                print("failed")
    """
    printed = run_python(script, source_path("endings.cu"), device)
    assert printed.split() == ["failed"] * 3 + ["7"] * 2


@pytest.mark.gpu
def test_a_launcher_reads_a_gpus_array_on_the_host(torch):
    m = load_once("endings.cu", "cuda")
    x = torch.zeros(1024, dtype=torch.int32, device="cuda")
    m.reads(one(), one())  # Success on host arrays must not carry over to GPU arrays.
    ops = [partial(m.reads.op("from[n] -> x[n]", zeros=zeros), x) for zeros in ([], ["x"])]
    for call in [*ops, lambda: m.reads(x, x), lambda: m.copies(x, x, 1024)] * 2:
        with pytest.raises(kb.DeviceError, match="'x' is on the GPU, where host code cannot read"):
            call()
    for _ in range(3):
        m.reads_if(x, x, 0)
    with pytest.raises(kb.DeviceError, match="bad address 0,"):
        m.reads_if(x, None, 1)
    assert x[0] == 4 + 3 + 1


def test_a_static_constructor_fails_the_load(device, monkeypatch):
    source = """
        #include <stdlib.h>
        __global__ void nothing() {}
        static int construct() {
            char way = *getenv("WAY");
            if (way == 'e') exit(0);
            if (way == 't') throw "thrown";
            if (way == 'n') *(volatile int *)8 = 1;
            nothing<<<1, 1>>>();
            return 7;
        }
        static int made = construct();
        int value() { return made; }
    """
    for way, message in {"e": r"exit\(0\)", "t": "thrown", "n": "bad address 0x8"}.items():
        monkeypatch.setenv("WAY", way)
        with pytest.raises(kb.DeviceError, match=f"a static constructor .* failed: .*{message}"):
            kb.load_source(source, device=device)
    monkeypatch.setenv("WAY", "well")
    assert kb.load_source(source, device=device).value() == 7


@pytest.mark.parametrize(
    ("ending", "number"),
    [("ctypes.string_at(8)", signal.SIGSEGV), ("runtime._ZSt9terminatev()", signal.SIGABRT)],
)
def test_outside_a_call_the_process_still_ends(ending, number):
    source = str(source_path("endings.cu"))
    script = (
        f"import ctypes, kernbind as kb; m = kb.load({source!r}, device='cpu')"
        f"; m.divides(1); runtime = ctypes.CDLL('libstdc++.so.6'); {ending}"
    )
    assert attempt(sys.executable, "-c", script).returncode == -number


def test_a_child_forked_during_a_call_survives_with_handlers_of_its_own(run_python):
    script = """
        import faulthandler, os, sys, threading, numpy as np, kernbind as kb
        m, steps = kb.load(sys.argv[1], device="cpu"), np.zeros(2, np.int32)
        threading.Thread(target=m.waits, args=[steps]).start()
        while not steps[0]:
            pass
        if not os.fork():
            faulthandler.enable()
            try:
                m.divides(0)
            except kb.DeviceError:
                os._exit(0)
        steps[1] = 1
        print(os.wait()[1])
    """
    assert run_python(script, source_path("endings.cu")) == "0\n"
