"""Two stand-in GPUs: work on cuda:1 opens no context on cuda:0, and each GPU gets its own code."""

import textwrap

import pytest

from support.commands import KERNBIND, stdout_of

pytestmark = pytest.mark.needs("nvcc")

SOURCE = """
    __device__ int bias;
    __constant__ int table[2];
    __global__ void plain(float *y, const float *x, int n, int k = 2 * 3) { *y = bias + *table; }
    template <class T> __global__ void late(T *y, const T *x, int n) { *y = bias; }
"""
PRELUDE = f"""
    import pickle
    SOURCE = {SOURCE!r}

    def number(name, kind=ctypes.c_long):
        return kind.in_dll(driver, name).value

    def opened():
        return [gpu for gpu in range(2) if number("opened", ctypes.c_int) >> gpu & 1]

    def bias_on(gpu):
        return (ctypes.c_int * 16 * 128 * 8).in_dll(driver, "variables")[gpu][ord("b")][0]

    def stay_off_the_first(*actions):
        for index, action in enumerate(actions):
            action()
            assert 0 not in opened(), index
"""


@pytest.fixture
def run(with_stand_in):
    def run(script, *args, gpus="90 90"):
        text = textwrap.dedent(PRELUDE) + textwrap.dedent(script)
        return with_stand_in(text, *args, STAND_IN_GPUS=gpus, KERNBIND_PTX="")

    return run


def test_calls_ops_and_arrays(run):
    run("""
        m, x = kb.load_source(SOURCE), kb.zeros((4, 3), device="cuda:1")
        op = m.plain.op("x[*n] -> y[*n]")

        def capture():
            with kb.Graph("cuda:1") as graph:
                op(x, out=x)
            graph.launch()

        stay_off_the_first(
            lambda: m.plain.facts(),
            lambda: m.plain[1, 1](x, x, 4),
            lambda: m.late[1, 1](x, x, 4),
            lambda: m.late.specialize(T="int").facts(),
            lambda: op(x[:, 1]),
            lambda: m.late.op("x[*n] -> y[*n]")(kb.zeros(4, "float64", "cuda:1")),
            lambda: refusal(lambda: op.tune(x, block=[32, 64])),  # No kernel wrote its output.
            lambda: kb.ops.add(x, 1),
            lambda: kb.ops.rgb_to_gray(x),
            lambda: (x.numpy(), kb.Texture(x), kb.devices()),
            lambda: (kb.current_stream(), kb.asarray(x, pinned=True).numpy()),
            capture,
            kb.synchronize,
        )
        del m, op
        stay_off_the_first(gc.collect, kb.release_memory)
        assert opened() == [1]
    """)


def test_variables_reach_a_gpu_when_it_is_first_used(run):
    run("""
        m = kb.load_source(SOURCE)
        m.bias[...], m.table[...] = 5, [1, 2]
        assert opened() == []
        x = kb.zeros(4, device="cuda:1")
        assert (m.bias[...], bias_on(1)) == (5, 5)
        m.late[1, 1](x, x, 4)
        m.bias[...] = 6
        assert (m.bias[...], bias_on(1), opened()) == (6, 6, [1])

        saved = pickle.dumps(m)
        m.bias[...] = 7
        assert (pickle.loads(saved).bias[...], opened()) == (6, [1])

        first = kb.zeros(4, device="cuda:0")
        m.late[1, 1](first, first, 4)
        assert (bias_on(0), number("launched_in")) == (7, 100)
        m.bias[...] = 8
        assert (bias_on(0), bias_on(1)) == (8, 8)
    """)


def test_a_saved_variable_that_the_gpu_lacks_is_refused_at_once(run):
    run("""
        os.environ["KERNBIND_DEVICE"] = "cpu"
        m = kb.load_source("template <int N> __global__ void k() { static int lost; lost++; }")
        m["k<1>"][1, 1]()
        saved = pickle.dumps(m)
        del os.environ["KERNBIND_DEVICE"], m
        assert "is not in this build" in refusal(lambda: pickle.loads(saved))
    """)


def test_a_gpu_that_another_library_has_opened_serves(run):
    run("""
        driver.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_long()), 1)
        kb.load_source(SOURCE).plain.facts()
        assert opened() == [1]
        kb.load_source(SOURCE, device="cuda:0").plain.facts()
        assert opened() == [0, 1]
    """)


def test_each_gpu_gets_its_own_code(run, tmp_path, write_file):
    script = """
        modules = [kb.load(path) for path in sys.argv[1:]]
        for gpu, capability, in_use in (1, 90, [1]), (0, 75, [0, 1]):
            x = kb.zeros(4, device=f"cuda:{gpu}")
            for kernel in [getattr(m, name) for m in modules for name in ("plain", "late")]:
                kernel[1, 1](x, x, 4)
                assert (number("launched"), number("launched_in")) == (capability, 100 + gpu)
            assert opened() == in_use
    """
    source, bundle = write_file("k.cu", SOURCE), tmp_path / "k.kb"
    stdout_of(*KERNBIND, "build", source, "--arch=75,90", "--instance=late<float>", "-o", bundle)
    run(script, source, bundle, gpus="75 90")


def test_host_code(run):
    """A static constructor would allocate on the current GPU, so this one records the context."""
    run("""
        text = '''
            #include <dlfcn.h>
            #include <stdio.h>
            static long current() {
                long context = -1;
                void *driver = dlopen("libcuda.so.1", RTLD_NOW);
                ((int (*)(long *))dlsym(driver, "cuCtxGetCurrent"))(&context);
                return context;
            }
            long constructed_in = current();
            int rounded(int n) { return (n + 255) / 256; }
            void report(int n) { printf("%d", n); }
        '''
        now = ctypes.c_long()
        for before, device, context in (0, "cuda:1", 101), (101, "cuda:0", 0):
            driver.cuCtxSetCurrent(ctypes.c_long(before))
            assert kb.load_source(text, device=device).constructed_in[...] == context
            driver.cuCtxGetCurrent(ctypes.byref(now))
            assert now.value == before

        m = kb.load_source(text)
        m.constructed_in[...] = 3
        assert m.rounded(257) == 2 and "report" in m.report.__doc__
        assert (m.constructed_in[...], opened()) == (3, [1])
        del m
        stay_off_the_first(gc.collect, kb.release_memory)
    """)


def test_a_function_that_uses_no_gpu_does_not_count_as_running_last(run):
    run("""
        text = '''
            int calls;
            int rounded(int n) { return (n + 255) / 256; }
            void count(float *x) { calls++, cudaGetLastError(); }
        '''
        m, arrays = kb.load_source(text), [kb.zeros(4, device=f"cuda:{gpu}") for gpu in (0, 1)]
        refusal(lambda: m.count(arrays[1]))  # It may report that CUDA's runtime cannot start.
        assert (m.calls[...], m.rounded(257), m.calls[...]) == (1, 2, 1)
    """)


def test_matmul(run):
    """CUDA's runtime cannot start on the stand-in, so the launcher gets no further than that."""
    run("""
        x = kb.zeros((4, 4), device="cuda:1")
        assert "a CUDA call failed" in refusal(lambda: kb.ops.matmul(x, x))
        assert opened() == [1]
    """)
