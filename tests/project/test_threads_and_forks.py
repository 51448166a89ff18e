"""A load or a call lets other threads run, and a forked child works whatever they were doing."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernbind as kb
from support.loading import source_path

LAUNCHERS = source_path("launchers.cu")


@pytest.fixture
def gate(tmp_path, fake_compiler):
    """A pipe. With GATE set to its path, the compiler's first run writes to it and then waits until
    the script closes it."""
    fake_compiler(
        'if [ -n "$GATE" ] && mkdir "$GATE.once" 2> /dev/null; then\n'
        'echo > "$GATE"; read line < "$GATE"; fi\nexec $REAL "$@"'
    )
    os.mkfifo(tmp_path / "gate")
    return tmp_path / "gate"


def test_a_load_lets_other_threads_run(gate, run_python, device):
    script = """
        import os, sys, threading, kernbind as kb
        def open_gate():
            open(os.environ["GATE"]).read()
            open(os.environ["GATE"], "w").close()
        threading.Thread(target=open_gate).start()
        print(kb.load_source("int one() { return 1; }", device=sys.argv[1]).one())
    """
    assert run_python(script, device, GATE=gate) == "1\n"


def test_a_call_lets_other_threads_run(device):
    """Each side waits for the other's step, so neither may hold the interpreter."""
    source = """
        #include <time.h>
        __global__ void waits(volatile int *steps) {
            steps[0] = 1;
            for (long i = 0; i < 1L << 32 && !steps[1]; i++) __threadfence_system();
            steps[2] = steps[1];
        }
        void launches(int *steps) { waits<<<1, 1>>>(steps); cudaDeviceSynchronize(); }
    """
    m = kb.load_source(source, device=device)
    for call in m.waits[1, 1], m.launches:
        pinned = kb.zeros(3, "int32", device=device, pinned=True)
        steps = pinned.numpy()
        with ThreadPoolExecutor(1) as other:
            done = other.submit(lambda call=call, at=steps.ctypes.data: call(kb.pointer(at)))
            while not steps[0] and not (done.done() and done.exception()):
                pass
            steps[1] = 5
            done.result()
        kb.current_stream(device).synchronize()
        assert steps[2] == 5


def test_sixteen_threads_call_one_module(load):
    m, together = load("launchers.cu"), threading.Barrier(16)

    def work(number):
        x, total = np.full(1000, number, np.float32), np.zeros(1000, np.float32)
        together.wait()
        for _ in range(20):
            m.add(total, total, x, 1000)
            m.add_kernel[4, 256](total, total, x, 1000)
        return set(total.tolist())

    with ThreadPoolExecutor(16) as pool:
        assert list(pool.map(work, range(16))) == [{40 * number} for number in range(16)]


def test_fork(run_python, device):
    script = """
        import os, sys, numpy as np, kernbind as kb
        m, x = kb.load(sys.argv[1], device=sys.argv[2]), np.ones(1000, "f")
        m.add(x, x, x, 1000)
        if not os.fork():
            try:
                m.add(x, x, x, 1000)
                print(x.min(), flush=True)
            except kb.DeviceError as error:
                print(error, flush=True)
            os._exit(0)
        os.wait()
    """
    assert ("4.0" if device == "cpu" else '"spawn"') in run_python(script, LAUNCHERS, device)


def test_fork_while_threads_load_and_call(run_python):
    script = """
        import os, signal, sys, threading, numpy as np, kernbind as kb
        x, stop = np.ones(1000, "f"), False
        def work():
            add = kb.load(sys.argv[1], device="cpu").add_kernel.op("a[n], b[n] -> c[n]")
            with kb.Stream(device="cpu"):
                d = kb.asarray(x, device="cpu")
                assert add(d, d).numpy().min() == 2
        def keep_working():
            while not stop:
                work()
        work()
        threads = [threading.Thread(target=keep_working) for _ in range(3)]
        for thread in threads:
            thread.start()
        statuses = set()
        for _ in range(150):
            if not (child := os.fork()):
                signal.alarm(60)
                work()
                os._exit(0)
            statuses.add(os.waitpid(child, 0)[1])
        stop = True
        print(*statuses)
    """
    assert run_python(script, LAUNCHERS) == "0\n"


def test_fork_while_a_thread_builds_an_instance(gate, run_python):
    script = """
        import os, signal, sys, threading, kernbind as kb
        m = kb.load_source("template <class T> T same(T x) { return x; } int one() { return 1; }")
        os.environ["GATE"] = gate = sys.argv[1]
        thread = threading.Thread(target=lambda: print(m.same(7), flush=True))
        thread.start()
        open(gate).read()
        if not (child := os.fork()):
            signal.alarm(60)
            try:
                m.one()
            except kb.Error as error:
                print(error, flush=True)
            os._exit(0)
        os.waitpid(child, 0)
        open(gate, "w").close()
        thread.join()
    """
    refusal, value = run_python(script, gate, KERNBIND_DEVICE="cpu").splitlines()
    assert "forked while another thread was building" in refusal
    assert '"spawn"' in refusal
    assert value == "7"
