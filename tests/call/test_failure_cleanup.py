"""After host code fails, there is no false result, no held lock and no leaked device memory."""

import gc

import numpy as np
import pytest

import kernbind as kb
from support.loading import module_fixture, source_path
from support.ops import MAP

SOURCE = source_path("failures.cu")

m = module_fixture("failures.cu")


def test_exit_with_zero_is_no_success(m):
    x = np.ones(3, np.float32)
    for call in (
        lambda: m.gives_up(x, x, 3),
        lambda: m.gives_up.op(MAP)(x),
        m.gives_up_with_no_status,
        m.complains,
    ):
        with pytest.raises(kb.DeviceError, match=r"it called exit\(0\)"):
            call()
    with pytest.raises(kb.DeviceError, match=r"pthread_exit\(\) was called"):
        m.ends_its_thread()


def test_a_child_that_it_forks_does_exit(m):
    assert m.forks() == 7


def test_the_next_call_gets_the_lock(m, device, run_python):
    """Runs in a new process, because the bug that it looks for is a hang."""
    script = """
        import signal, sys, kernbind as kb
        from concurrent.futures import ThreadPoolExecutor
        m, other = kb.load(sys.argv[1], device=sys.argv[2]), ThreadPoolExecutor(1)
        signal.alarm(100)
        def outcome(lock, way):
            try:
                return m.locks(lock, way)
            except kb.DeviceError as error:
                return "spins" if "spins, as on a lock" in str(error) else "failed"
        for lock in range(m.Lock.Spin):
            for way in m.Way.Exit, m.Way.Assert, m.Way.Throw, m.Way.Fault:
                print(outcome(lock, way), other.submit(outcome, lock, m.Way.Well).result())
        print(outcome(m.Lock.Spin, m.Way.Assert), outcome(m.Lock.Spin, m.Way.Well))
        print(m.works(1 << 31) == (1 + (1 << 31)))  # Half the generator's period.
    """
    lines = run_python(script, SOURCE, device).splitlines()
    assert lines == ["failed 1"] * 32 + ["failed spins", "True"]


def test_a_lock_that_a_good_call_kept_stays_held(m):
    assert m.enters()
    with pytest.raises(kb.DeviceError):
        m.locks(m.Lock.ByHand, m.Way.Exit)
    assert not m.enters()
    m.leaves()


@pytest.fixture
def after_drop(m, device):
    """Runs the steps on a new module and drops it. Returns whether each allocation survived."""

    def run(*steps, kinds=None):
        own, addresses = kb.load(SOURCE, device=device), []
        for step in steps:
            step(own)
            addresses.append(own.last_address())
        assert all(addresses)
        del own
        gc.collect()
        kb.release_memory()
        kinds = kinds or [m.Kind.Plain] * len(steps)
        return [m.frees(address, int(kind)) for address, kind in zip(addresses, kinds, strict=True)]

    return run


def failing(name, *args):
    def step(module):
        with pytest.raises(kb.DeviceError):
            module[name](*map(int, args))

    return step


def test_memory_of_a_failed_call_goes_with_the_module(m, after_drop):
    cases = [(kind, way) for kind in m.Kind for way in m.Way if way != m.Way.Well]
    steps = [lambda own: own.makes(), *(failing("leaks", *case) for case in cases)]
    kinds = [m.Kind.Plain, *(kind for kind, _ in cases)]
    assert after_drop(*steps, kinds=kinds) == [True] + [False] * len(cases)


def test_arrays_that_could_hold_an_address_do_not_keep_it(after_drop):
    def fails(own):
        with pytest.raises(kb.DeviceError):
            own.leaks_beside(np.zeros(8, np.uint8), np.zeros(1), np.zeros(1, np.int64))

    assert after_drop(fails) == [False]


def test_a_workspace_goes_with_the_module(after_drop):
    assert after_drop(lambda own: own.leaks(0, 0)) == [False]


def test_memory_that_the_user_can_reach_stays(m, after_drop):
    def fails_and_shows_it(own):
        failing("leaks", m.Kind.Plain, m.Way.Exit)(own)
        own.kept_as_number()

    def fails_with_a_handle(own):
        with pytest.raises(kb.DeviceError):
            own.grows(own.opens(), own.Way.Throw)

    steps = [
        lambda own: own.makes_through(kb.ref(None)),
        lambda own: own.opens(),
        fails_and_shows_it,
        fails_with_a_handle,
    ]
    assert after_drop(*steps) == [True] * 4


def test_memory_that_another_module_freed_is_not_freed_again(m, after_drop):
    reused = []

    def fails(own):
        failing("leaks", m.Kind.Plain, m.Way.Exit)(own)
        assert m.frees(own.last_address(), m.Kind.Plain)
        m.leaks(m.Kind.Plain, m.Way.Well)  # Most likely at the same address.
        reused.append(m.last_address())
        own.makes()

    assert after_drop(fails) == [True]
    assert m.frees(reused[0], m.Kind.Plain)
