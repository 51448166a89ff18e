"""A template instance that is compiled after the load shares the module's variables."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by
from support.commands import stdout_of
from support.loading import COMPILERS, for_gpu, module_fixture_each_way, source_path
from support.projects import make_library

m = module_fixture_each_way("shared_state.cu")


def run(kernel, dtype, *args, size=1):
    return filled_by(kernel[1, 1], np.zeros(size, dtype), *args).tolist()


def test_a_pointer_to_a_variable_and_its_name_are_one_memory(m):
    m.pool[...] = 0
    m.start[1, 1]()
    assert run(m.push, np.int32, 42, size=2) == [42, 1]
    assert m.pool[...].tolist() == [0, 42, 1, 0]
    assert run(m.follow, np.int32) == [126]


def test_threads_and_streams_lose_no_update(m):
    m.total[...] = 0

    def work(kernel):
        with kb.Stream(device=m.device) as stream:
            for _ in range(20):
                kernel[4, 32](5)
        stream.synchronize()

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(work, [m.add_plain, m["add<int>"], m["add<short>"]]))
    assert m.total[...] == 3 * 20 * 4 * 32 * 5


def test_constants_as_they_are_at_each_replay(m):
    out = kb.zeros(3, device=m.device)
    with kb.Graph(device=m.device) as graph:  # The instance is built during the capture.
        m.filter[1, 3](out)
    for last in 3, 100:
        m.taps[2] = last
        graph.launch()
        assert out.tolist() == [11 + last, 22 + last, 30 + 2 * last]


def test_managed_static_and_large_variables(m):
    m.managed[...], m.hidden[...], m.wide[60000] = 10, 200, 3000
    assert run(m.touch, np.int32) == [3213]
    assert (m.managed[...], m.hidden[...], m.wide[60000]) == (11, 201, 3001)


def test_a_constant_table_leads_to_the_modules_variables(m):
    m.right[...] = 50
    assert (run(m.side, np.int32, 1), m.right[...]) == ([51], 51)


def test_a_constant_has_one_address(m):
    m.start[1, 1]()
    assert run(m.place_in_steps, np.int32) == [2]


def test_variables_with_names_that_ptx_uses(m):
    m.ret[...], m.low[...] = 2, 40
    assert run(m.clash, np.int32) == [342]


def test_state_with_no_name_in_python(m):
    [first] = run(m.draw_plain, np.int32)
    assert run(m.draw, np.float32) + run(m.draw_plain, np.int32) == [first + 1, first + 2]
    counts = [run(m.count_floats, dtype)[0] for dtype in ("i4", "f8", "i4")]
    assert counts == [1, 2, 3]  # Only instances have this variable.


def test_addresses_of_device_functions(m):
    assert run(m.choose, np.int32, 0) + run(m.choose, np.int32, 1) == [12, -6]
    with pytest.raises(kb.Error, match="cannot use 'current'"):
        run(m.call_current, np.int32)
    with pytest.raises(kb.Error, match="'table' .* holds a device function's address"):
        m.table[0] = None


def test_the_checker_knows_the_modules_variables():
    source = "__device__ int a[4]; template <class T> __global__ void k(T i) { a[0] = *(a + i); }"
    m = kb.load_source(source, check=True)
    m.a[3] = 7
    m.k[1, 1](3)
    assert m.a[0] == 7
    with pytest.raises(kb.CheckError, match="overrun"):
        m.k[1, 1](4)


def host_module(device, log):
    return kb.load(source_path("shared_host_state.cu"), device=device, defines={"LOG": f'"{log}"'})


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("late") / "log"


@pytest.fixture(scope="module")
def host(device, log):
    return host_module(device, log)


def test_host_objects_and_statics(host):
    host.set_slot(9)
    assert (host.remember(2), host.remember(3.5)) == (9, 9)
    assert (host.history_size(), host.plain_number[...]) == (5, 2)
    assert (host.count_up(1), host.count_up(1.5)) == (6, 7)


def test_a_class_is_the_same_class(host):
    assert host.classify(1) == 11


def test_a_launcher_sets_the_modules_symbols(host):
    host.managed[...] = 0
    y = np.ones(1, np.float32)
    assert host.set_and_scale(y, 3) == host.gain[...] == 3
    host.amplify[1, 1](y)
    assert (y[0], host.managed[...]) == (12, 1)


@pytest.mark.gpu
def test_a_launcher_launches_the_modules_kernel_through_a_pointer(log):
    host, y = host_module("cuda", log), np.ones(1, np.float32)
    host.gain[...] = 5
    host.launch_chosen(y, 1)
    assert y[0] == 5


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("read_per_thread", "'per_thread', which cannot be shared"),
        ("registered", "constructor"),
        ("count_type", "constructor"),
        ("is_chosen", "'handler'"),
        ("read_computed", "constructor"),
    ],
)
def test_what_cannot_be_shared_is_refused(host, name, why):
    with pytest.raises(kb.Error, match=f"{why}.*instantiate it in the source"):
        host[name](1)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_constructors_and_destructors_run_once(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("CXX", compiler)
    host = host_module("cpu", tmp_path / "log")
    host.plan_farewell(1)  # The module's destructor then calls the instance's code.
    assert sorted((tmp_path / "log").read_text().split()) == ["born", "early"]
    del host
    gc.collect()
    events = (tmp_path / "log").read_text().split()
    assert sorted(events) == ["born", "early", "farewell", "gone", "late"]


@pytest.mark.gpu
def test_dropped_modules_unload_with_their_instances(tmp_path):
    for _ in range(20):
        host, y = host_module("cuda", tmp_path / "log"), np.ones(1, np.float32)
        host.plan_farewell(1)
        host.set_and_scale(y, 3)
        assert y[0] == 4
    events = (tmp_path / "log").read_text().split()
    assert events.count("born") == 20
    assert 0 < events.count("gone") == events.count("farewell")


@pytest.mark.parametrize("host_code", ["", "void host() {}"], ids=["kernels", "host code"])
def test_constants_that_only_assignments_write(device, host_code):
    source = (
        "__constant__ int c[2]; template <class T> __global__ void k(T *y) { *y = c[0] + c[1]; }"
    )
    m = kb.load_source(source + host_code, device=device)
    m.c[0] = 1
    assert run(m.k, np.int32) == [1]
    m.c[1] = 20
    assert run(m.k, np.int32) + run(m.k, np.int64) == [21, 21]


def test_variables_of_other_files(device, tmp_path):
    (tmp_path / "a.cu").write_text(
        "__constant__ int base[2]; static __device__ int own = 1;\n"
        "__global__ void first(int *y) { *y = own + base[1]; }"
    )
    (tmp_path / "b.cu").write_text(
        "extern __constant__ int base[2]; static __device__ int own = 2;\n"
        "__global__ void second(int *y) { *y = own; }\n"
        "template <class T> __global__ void k(T *y) { *y = (own += 10) + base[1]; }"
    )
    m = kb.load([tmp_path / "a.cu", tmp_path / "b.cu"], device=device)
    m.base[1] = 100
    assert [run(kernel, np.int32)[0] for kernel in (m.k, m.first, m.second)] == [112, 101, 12]


def test_a_static_librarys_state(device, tmp_path):
    (tmp_path / "count.c").write_text("static int n; int count(void) { return ++n; }")
    stdout_of("sh", "-c", "cc -fPIC -c count.c && ar rc libcount.a count.o", cwd=tmp_path)
    m = kb.load_source(
        'extern "C" int count(); int plain() { return count(); }\n'
        "template <class T> int late(T) { return count(); }",
        device=device,
        libraries=[tmp_path / "libcount.a"],
    )
    assert [m.plain(), m.late(1), m.plain()] == [1, 2, 3]


@pytest.mark.needs("nvcc")
def test_a_launcher_builds_for_a_gpu_without_one():
    m = for_gpu("shared_host_state.cu", LOG='""')
    assert "set_and_scale<float>" in m["set_and_scale<float>"].__doc__


@pytest.mark.needs("nvcc")
@pytest.mark.parametrize("defines", [{}, {"WITH_HOST_CODE": 1}], ids=["nvrtc", "nvcc"])
def test_instances_build_for_a_gpu_without_one(defines):
    m = for_gpu("shared_state.cu", **defines)
    assert "clash<float>" in m["clash<float>"].__doc__
    with pytest.raises(kb.Error, match="cannot use 'current'"):
        m["call_current<int>"]


@pytest.mark.parametrize("host_code", ["", "void f() {}"], ids=["kernels", "host code"])
def test_a_name_like_the_compilers_own_is_shared(device, host_code):
    source = "__device__ int __count; template <int N> __global__ void add() { __count += N; }"
    m = kb.load_source(source + host_code, device=device)
    m["__count"][...] = 10
    m["add<2>"][1, 1]()
    m["add<3>"][1, 1]()
    assert m["__count"][...] == 15


@pytest.mark.needs("nvcc")
def test_the_runtime_is_neither_taken_from_a_framework_nor_given_to_one(with_stand_in, tmp_path):
    """PyTorch makes its runtime's symbols global, and a framework asks for its own by name."""
    text = "#include <stdlib.h>\nvoid __cudaRegisterFatBinary(void) { abort(); }"
    script = """
        ctypes.CDLL(sys.argv[1], os.RTLD_GLOBAL)
        m = kb.load_source("template <int N> __global__ void k() {} void f() {}")
        m["k<1>"]
        for name in "libcudart.so.12", "libcudart.so.13":
            try:
                ctypes.CDLL(name, os.RTLD_NOLOAD)
            except OSError:
                print("free")
    """
    assert with_stand_in(script, make_library(tmp_path / "libother.so", text)) == "free\nfree\n"


@pytest.mark.needs("nvcc")
def test_a_library_of_the_users_keeps_its_own_runtime(with_stand_in, tmp_path):
    """Modules share the library, so it must not use one module's runtime, which may be unloaded."""
    text = "int cudaRuntimeGetVersion(void) { return 77; }"
    runtime = make_library(tmp_path / "libcudart.so.12", text, "-Wl,--default-symver")
    text = "int cudaRuntimeGetVersion(int *); int ask(int x) { return cudaRuntimeGetVersion(&x); }"
    library = make_library(tmp_path / "libasker.so", text, runtime, f"-Wl,-rpath,{tmp_path}")
    script = """
        source = 'extern "C" int ask(int); int v, theirs = ask(0), own = cudaRuntimeGetVersion(&v);'
        m = kb.load_source(source + "void f() {}", libraries=sys.argv[1:])
        print(m.theirs[...], m.own[...])
    """
    assert with_stand_in(script, library) == "77 0\n"
