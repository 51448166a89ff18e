"""A dropped module's code is unloaded, but only once no thread can still run it."""

import gc
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernbind as kb

SOURCE = """
    #include <atomic>
    #include <pthread.h>
    #include <stdlib.h>
    #include <thread>

    enum { UNLOADED, DESTROYED, MISPLACED, GO, DONE };
    static std::atomic<int> *counts;
    __global__ void nothing() {}

    void report_to(double address)
    {
        counts = (std::atomic<int> *)(size_t)address;
        atexit([] { counts[UNLOADED]++; });
    }

    struct Own {
        pthread_t thread = pthread_self();
        ~Own() { counts[thread == pthread_self() ? DESTROYED : MISPLACED]++; }
    };
    void uses_thread_local() { thread_local Own own; }

    void uses_key()
    {
        static pthread_key_t key;
        static int status = pthread_key_create(&key, [](void *own) { delete (Own *)own; });
        if (!status && !pthread_getspecific(key)) pthread_setspecific(key, new Own);
    }

    static void *work(void *)
    {
        uses_thread_local();
        while (!counts[GO]) std::this_thread::yield();
        counts[DONE]++;
        return nullptr;
    }
    void joins() { std::thread(uses_thread_local).join(); }
    void detaches() { std::thread(work, nullptr).detach(); }
    void detaches_posix()
    {
        pthread_t thread;
        pthread_create(&thread, nullptr, work, nullptr);
        pthread_detach(thread);
    }
"""
UNLOADED, DESTROYED, MISPLACED, GO, DONE = range(5)


@pytest.fixture
def counts():
    return np.zeros(5, np.int32)


@pytest.fixture
def fresh(device, counts):
    def load():
        m = kb.load_source(SOURCE, device=device)
        m.report_to(float(counts.ctypes.data))
        return m

    return load


def settle():
    gc.collect()
    kb.release_memory()


@pytest.mark.parametrize("name", ["uses_thread_local", "uses_key", "joins"])
def test_it_goes_with_its_objects(fresh, counts, name):
    for _ in range(3):
        fresh()[name]()
    settle()
    assert counts[:GO].tolist() == [3, 3, 0]


@pytest.mark.parametrize("name", ["uses_thread_local", "uses_key"])
def test_each_thread_destroys_its_own_objects(fresh, counts, name):
    with ThreadPoolExecutor(1) as other:
        for _ in range(4):
            function = fresh()[name]
            other.submit(function).result()
            other.submit(int).result()  # The worker has now let go of the function.
            del function
            settle()
        assert counts[:GO].tolist() == [3, 3, 0]
    await_unloading(counts, 4)
    assert counts[:GO].tolist() == [4, 4, 0]


def await_unloading(counts, expected):
    """Polls, because a thread still runs destructors after Python or the source has seen it end."""
    for _ in range(6000):
        kb.release_memory()
        if counts[UNLOADED] == expected:
            return
        time.sleep(0.01)


@pytest.mark.parametrize("name", ["detaches", "detaches_posix"])
def test_a_thread_that_it_started_keeps_it(fresh, counts, name):
    fresh()[name]()
    settle()
    assert counts.tolist() == [0, 0, 0, 0, 0]
    counts[GO] = 1
    await_unloading(counts, 1)
    assert counts.tolist() == [1, 1, 0, 1, 1]


def test_openmps_threads_outlive_it(run_python):
    script = """
        import sys, kernbind as kb
        def cycle(count):
            for _ in range(count):
                assert kb.load_source(sys.argv[1], options=["-Xcompiler=-fopenmp"]).team() == 2
            return open("/proc/self/maps").read().count("memfd:kernbind")
        print(cycle(3) == cycle(20))
    """
    source = """
        #include <vector>
        thread_local std::vector<int> own;
        int team()
        {
            int size = 0;
            #pragma omp parallel num_threads(2) reduction(+ : size)
            own.push_back(0), size += own.size();
            return size;
        }
    """
    assert run_python(script, source, KERNBIND_DEVICE="cpu") == "True\n"
