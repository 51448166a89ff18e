"""cudaDeviceReset and its older names only synchronise: a real reset would free every array."""

import pytest

from support.commands import run

pytestmark = pytest.mark.needs("nvcc")

SOURCE = """
    #include <cuda_runtime.h>
    __global__ void add_one(float *x) { *x += 1; }

    void resets(float *x) {
        add_one<<<1, 1>>>(x);
        cudaDeviceReset();
    #if CUDART_VERSION < 13000
        cudaThreadExit();
    #endif
        add_one<<<1, 1>>>(x);
    }
"""


def test_the_names_of_cuda_12_only_wait(with_stand_in):
    script = """
        m = kb.load_source('''
            extern "C" cudaError_t cudaThreadExit();
            extern "C" cudaError_t cudaThreadSynchronize();
            void exits(cudaStream_t) { cudaThreadExit(); }
            void waits(cudaStream_t) { cudaThreadSynchronize(); }
        ''')
        capturing = type("Stream", (), {"cuda_stream": 77})()
        print(refusal(lambda: m.exits(capturing)), refusal(lambda: m.waits(capturing)))
    """
    assert with_stand_in(script).count("because it waits in cudaDeviceSynchronize") == 2


@pytest.mark.gpu
@pytest.mark.parametrize("runtime", ["static", "shared"])
def test_arrays_outlive_a_librarys_reset(run_python, tmp_path, runtime, write_file):
    source, library = write_file("resets.cu", SOURCE), tmp_path / "libresets.so"
    run("nvcc", "-shared", "-g", "-Xcompiler=-fPIC", f"-cudart={runtime}", source, "-o", library)
    script = """
        import sys, kernbind as kb
        m, x = kb.load(sys.argv[1]), kb.zeros(1, device="cuda")
        m.resets(x), m.add_one[1, 1](x), m.resets(x)
        print(x.tolist())
    """
    assert run_python(script, library).strip() == "[5.0]"
