"""kernbind follows NVIDIA's rules for the driver and NVRTC. Tested with stand-ins, and on a GPU."""

import re
import resource
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import kernbind as kb
from kernbind._loading.load import build
from support.commands import run, stdout_of
from support.frameworks import torch_capture
from support.loading import load_once
from support.ops import SLOW
from support.paths import TESTS
from support.projects import make_library
from support.stand_in_driver import KERNEL, make_nvrtc


class TestWithAStandIn:
    @pytest.mark.needs("nvcc")
    def test_every_error_that_lasts_says_so(self, with_stand_in):
        listed = stdout_of("nvcc", "-M", "-x", "c++", "-include", "cuda.h", "/dev/null")
        header = Path(re.search(r"\S+/cuda\.h", listed)[0]).read_text()
        errors = re.findall(r"(?s)/\*\*((?:(?!\*/).)*)\*/\s*CUDA_ERROR_\w+\s*= (\d+)", header)
        lasting = {number for text, number in errors if "relaunched" in text}
        assert "700" in lasting
        script = """
            for status in sys.argv[1:]:
                fail("cuStreamSynchronize", int(status))
                if "until this process restarts" in refusal(kb.current_stream().synchronize):
                    print(status)
        """
        assert set(with_stand_in(script, *lasting, 1, 701, 720).split()) == lasting

    def test_a_thread_keeps_its_current_device(self, with_stand_in):
        with_stand_in("""
            now = ctypes.c_long()
            for before in 0, 100, 101, 55:
                driver.cuCtxSetCurrent(ctypes.c_long(before))
                kb.zeros(1, device="cuda:1")
                driver.cuCtxGetCurrent(ctypes.byref(now))
                assert now.value == before
        """)

    @pytest.mark.needs("nvcc")
    def test_a_call_follows_its_arrays_to_a_second_gpu(self, with_stand_in):
        with_stand_in("""
            m, now = kb.load_source("__global__ void k(float *a, float *b) {}"), ctypes.c_long()
            first, second = (kb.zeros(1, device=f"cuda:{i}") for i in range(2))
            launched_in = ctypes.c_long.in_dll(driver, "launched_in")
            for x, context, lookups in (first, 100, 1), (second, 101, 1), (first, 100, 0):
                made = calls(lambda: m.k[1, 1](x, x))
                assert sum("cuKernelGetFunction" in call for call in made) == lookups, made
                driver.cuCtxGetCurrent(ctypes.byref(now))
                assert (launched_in.value, now.value) == (context, 100)
            assert "move them to one device" in refusal(lambda: m.k[1, 1](first, second))
        """)

    @pytest.mark.needs("nvcc")
    @pytest.mark.parametrize("options", ["", "-G"])
    def test_a_texture_that_would_be_misread_is_refused(self, with_stand_in, options):
        script = """
            sys.path.append(sys.argv[1])
            from support.loading import source_path
            from support.paths import STORED
            from support.textures import check_reads
            m = kb.load(source_path("texture_reads.cu"), options=sys.argv[2].split())
            check_reads(m, runs=False)
            check_reads(kb.load(STORED / "texture_reads_2.kb"), runs=False)
        """
        with_stand_in(script, TESTS, options)

    def test_captures_of_other_libraries_are_left_alone(self, with_stand_in):
        with_stand_in("""
            def use():
                d, stream = kb.zeros(4), kb.Stream()
                d.numpy(), kb.Texture(d), stream.record().ms_since(stream.record())
                with kb.Graph():
                    pass
                kb.release_memory()

            made = calls(use)
            modes = {"StreamSynchronize": 1, "EventSynchronize": 1, "MemcpyAsync": 1}
            free = "MemAlloc_v2 MemFree_v2 ArrayCreate_v2 ArrayDestroy GraphExecDestroy"
            for name, mode in (modes | dict.fromkeys(free.split(), 2)).items():
                assert {x for x in made if x.startswith(f"cu{name}:")} == {f"cu{name}:{mode}"}, name

            d = kb.zeros(4)
            order = lambda stream: [
                x for x in calls(lambda: d.__dlpack__(stream=stream)) if re.search("Wait|Sync", x)
            ]
            assert (order(76), order(77)) == (["cuStreamWaitEvent:0"], ["cuEventSynchronize:2"])
        """)

    @pytest.mark.needs("nvcc")
    def test_a_callback_never_reaches_the_driver(self, with_stand_in):
        with_stand_in("""
            m, stream = kb.load_source("__global__ void k(float *x) {}"), kb.Stream()
            about = {"shape": (1,), "typestr": "<f4", "data": (256, False), "version": 3}
            x = type("Bare", (), {"__cuda_array_interface__": about})()
            for action in lambda: kb.load_source(KERNEL), lambda: m.k[1, 1](x):
                made = calls(lambda: stream.call(action))
                assert not [x for x in made if "Library" in x or "Pointer" in x], made
                assert "callback cannot use the device" in refusal(stream.synchronize)
                action()
        """)

    @pytest.mark.needs("nvcc")
    def test_code_is_unloaded_only_after_a_wait(self, with_stand_in):
        with_stand_in("""
            modules = [kb.load_source(KERNEL) for _ in range(8)]
            [m.k[1, 1]() for m in modules]
            del modules
            gc.collect()
            kept = []
            for status, unloaded in (900, 0), (0, 8):
                fail("cuCtxSynchronize", status)
                made = calls(lambda: kept.append(kb.load_source(KERNEL)))
                assert made.count("cuLibraryUnload:2") == unloaded, made
        """)

    @pytest.mark.needs("nvcc")
    def test_captured_code_is_unloaded_once_the_graph_is_gone(self, with_stand_in):
        with_stand_in("""
            kept = []

            def unloaded_by_a_load():
                gc.collect()
                return calls(lambda: kept.append(kb.load_source(KERNEL))).count("cuLibraryUnload:2")

            modules = [kb.load_source(KERNEL) for _ in range(8)]
            capturing = type("Stream", (), {"cuda_stream": 77})()
            made = calls(modules[0].k[1, 1, 0, capturing])
            assert "cuGraphRetainUserObject:0" in made, made
            del modules
            assert unloaded_by_a_load() == 0
            assert calls(driver.destroy_graph) == []
            assert unloaded_by_a_load() == 8
        """)

    def test_memory_of_a_failed_call_goes_with_its_library(self, with_stand_in, tmp_path):
        """The library allocates through the driver, like a static runtime, and a shared runtime."""
        text = """
            #include <dlfcn.h>
            #include <stdlib.h>
            int cudaMalloc(void **, long), cudaFree(void *);
            void takes(int frees, int fails) {
                void *driver = dlopen("libcuda.so.1", RTLD_NOW), *memory, *more;
                int (*find)(const char *, void *, int, long, void *), (*take)(void **, long);
                int (*release)(void *) = dlsym(driver, "cuMemFree_v2");
                find = dlsym(driver, "cuGetProcAddress_v2");
                find("cuMemAlloc", &take, 3020, 0, 0);
                take(&memory, 64), cudaMalloc(&more, 64);
                if (frees) release(memory), cudaFree(more);
                if (fails) exit(1);
            }
        """
        runtime = """
            #include <stdlib.h>
            int cudaMalloc(void **out, long size) { return !(*out = malloc(size)); }
            int cudaFree(void *memory) { return 0; }
            int cudaGetLastError(void) { return 0; }
        """
        (header := tmp_path / "takes.h").write_text("void takes(int frees, int fails);")
        script = """
            m = kb.load(sys.argv[1], headers=[sys.argv[2]], device="cuda")
            for frees, fails in (0, 1), (0, 1), (1, 1), (0, 0):
                assert bool(refusal(lambda: m.takes(frees, fails))) == fails
            del m
            print(*(x for x in calls(kb.release_memory) if re.match("cuMemFree|cuCtxSync", x)))
        """
        shared = make_library(tmp_path / "libcudart.so.99", runtime)
        library = make_library(tmp_path / "libtakes.so", text, shared, "-Wl,-rpath,$ORIGIN")
        seen = with_stand_in(script, library, header).split()
        assert seen == ["cuCtxSynchronize:1"] + ["cuMemFree_v2:1"] * 4

    @pytest.mark.needs("nvcc")
    def test_an_error_that_a_stripped_runtime_ignored_is_raised(self, with_stand_in, tmp_path):
        """The error comes from the real CUDA runtime, which cannot start on the stand-in driver."""
        source, library = tmp_path / "waits.cpp", tmp_path / "libwaits.so"
        source.write_text("""
            #include <cuda_runtime.h>
            const char *name() { return "cudaGetLastError"; }
            void waits() { cudaDeviceSynchronize(); }
        """)
        run("nvcc", "-shared", "-Xcompiler=-fPIC", source, "-o", library)
        run("strip", library)
        script = """
            import warnings
            warnings.simplefilter("error")
            print(refusal(kb.load(sys.argv[1], headers=[sys.argv[2]]).waits))
        """
        message = with_stand_in(script, library, source)
        assert re.match(r"waits\(\): a CUDA call failed: [\w ]+ \(error \d+\)", message)

    def test_what_arrays_export(self, with_stand_in):
        with_stand_in("""
            empty, full = (kb.zeros(4)[:n].__cuda_array_interface__ for n in (0, 4))
            assert empty["data"] == (0, False) != full["data"]
        """)

    def test_the_driver_says_which_gpu_a_capsule_is_on(self, with_stand_in):
        """The tensor imitates TensorFlow, which calls the second GPU 0 if it sees no other."""
        with_stand_in("""
            source = kb.zeros(4, device="cuda:0")

            class Tensor:
                __module__ = "tensorflow.python.framework.ops"
                shape, dtype = source.shape, source.dtype

                def __dlpack__(self, *, stream=None, max_version=None):
                    if stream is not None:
                        raise RuntimeError("no export with a stream")
                    return source.__dlpack__()

                def __dlpack_device__(self):
                    return 2, 0

            for device, waits in ("cuda:0", 2), ("cuda:1", 1):  # Another GPU's is waited for too.
                to = kb.empty(4, device=device)
                made = calls(lambda: to._write(Tensor()))
                assert made.count("cuStreamSynchronize:1") == waits, made
        """)


@pytest.mark.needs("nvcc")
@pytest.mark.usefixtures("only_nvrtc")
class TestNVRTC:
    def test_headers_are_not_taken_from_the_working_folder(self, tmp_path, monkeypatch, write_file):
        monkeypatch.chdir(tmp_path)
        kernel = "__global__ void k(int (*)[SIZE]) {}"
        for name in "size.h", "cuda_fp16.h":
            Path(name).write_text("#define SIZE 1")
            write_file("source/k.cu", f'#include "{name}"\n{kernel}')
            with pytest.raises(kb.CompileError):
                build(None, "source/k.cu", arch="sm_90")
        Path("source/size.h").write_text("#pragma once\nenum { SIZE = 2 };")
        write_file("source/k.cu", '#include "size.h"\n' * 2 + kernel)
        assert "[2]" in build(None, "source/k.cu", arch="sm_90").k.__doc__

    def test_the_limit_on_the_stack_is_left_alone(self):
        limits = {resource.getrlimit(resource.RLIMIT_STACK)}
        with ThreadPoolExecutor() as pool:
            done = pool.submit(build, f"{KERNEL} // {uuid.uuid4()}".encode(), arch="sm_90")
            while not done.done():
                limits.add(resource.getrlimit(resource.RLIMIT_STACK))
        assert done.result().k
        assert len(limits) == 1

    def test_one_that_lacks_the_gpu_is_passed_over(self, run_python, tmp_path):
        script = """
            import ctypes, sys
            from kernbind._loading.load import build
            ctypes.CDLL(sys.argv[1])
            build(sys.argv[2].encode(), arch="sm_90")
        """
        run_python(script, make_nvrtc(tmp_path, "13.0", [75]), f"{KERNEL} // {uuid.uuid4()}")


@pytest.mark.gpu
class TestOnAGPU:
    @pytest.fixture
    def m(self):
        return load_once("streams.cu", "cuda")

    def test_another_thread_works_during_a_capture(self, m, torch):
        def work():
            d = kb.asarray(np.ones(4, np.float32), device="cuda")
            m.add_to[1, 4](d, 4, 1)
            kb.Texture(d)
            stream = kb.Stream("cuda")
            stream.record().synchronize()
            return d.tolist()

        kb.release_memory()  # A crowded pool waits for the whole GPU, as loading a kernel can.
        work()
        x, graph = torch.zeros(1, device="cuda"), torch.cuda.CUDAGraph()
        x += 1
        with ThreadPoolExecutor() as pool, torch.cuda.graph(graph):
            x += 1
            assert pool.submit(work).result() == [2] * 4
        graph.replay()
        assert x.item() == 2

    def test_a_graph_is_dropped_and_an_array_taken_during_a_capture(self, m, torch):
        kb.release_memory()
        d, y = kb.zeros(4, device="cuda"), torch.zeros(4, device="cuda")
        m.add_to[1, 4](d, 4, 0)
        with kb.Graph("cuda") as dropped:
            m.add_to[1, 4](d, 4, 1)
        with torch_capture() as graph:
            del dropped
            m.add_to[1, 4, 0, kb.Stream("cuda")](d, 4, 3, SLOW)
            y.copy_(torch.from_dlpack(d))
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
            assert y.tolist() == [3] * 4

    def test_a_capsule_is_placed_on_a_thread_with_no_context(self, m, jax):
        x, y = jax.numpy.ones(4).block_until_ready(), kb.zeros(4, device="cuda")
        sums = np.zeros(1, np.float32)
        with ThreadPoolExecutor() as pool:
            pool.submit(m.total[1, 4], sums, x, 4).result()
        m.twice[1, 4](y, x, 4)
        assert (sums[0], y.tolist()) == (4, [2] * 4)

    def test_threads_raise_a_kernels_shared_memory_together(self):
        source = """
            __global__ void k(int *count, int size) {
                extern __shared__ char bytes[];
                volatile char *last = bytes + size - 1;
                *last = 1;
                atomicAdd(count, *last);
            }"""
        m, count = kb.load_source(source, device="cuda"), kb.zeros(1, "int32", "cuda")
        sizes = [range((48 << 10) + first, 64 << 10, 64) for first in range(8, 72, 8)]
        start = threading.Barrier(8)

        def launch(own_sizes):
            start.wait()
            for size in own_sizes:
                m.k[1, 1, size](count, size)

        with ThreadPoolExecutor(8) as pool:
            list(pool.map(launch, sizes))
        kb.synchronize()
        assert count.item() == sum(map(len, sizes))
