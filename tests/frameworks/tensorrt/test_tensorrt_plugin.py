"""The TensorRT plugin, driven by plugin_host/, a stand-in for TensorRT. The tests use the GPU if
there is one. TENSORRT_HEADERS may list folders of NVIDIA's headers, separated by colons."""

import concurrent.futures
import ctypes
import functools
import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import kernbind as kb
from kernbind._frameworks import tensorrt_layer
from support.commands import run, stdout_of
from support.gpu import missing_gpu
from support.loading import load_once, source_path
from support.ops import ADD, MAP, SLOW, reverse_op
from support.paths import ROOT

ARCHS = ["cpu"] if missing_gpu() else None
TYPES = ["float32", "float16", "int8", "int32", "bool", "uint8", "float8", "bfloat16", "int64"]
GUARD = 4096
HOST = Path(__file__).with_name("plugin_host")
HEADERS = [folder for folder in os.environ.get("TENSORRT_HEADERS", "").split(":") if folder]
OFFICIAL = HEADERS or [pytest.param("", marks=pytest.mark.skip("TENSORRT_HEADERS is not set"))]

DEVICE = "cpu" if missing_gpu() else "cuda"
m = pytest.fixture(lambda: load_once("layers.cu", DEVICE), scope="module")
launchers = pytest.fixture(lambda: kb.load(source_path("layer_launchers.cu"), device=DEVICE))

pytestmark = [] if missing_gpu() else [pytest.mark.gpu]
xp = np if missing_gpu() else pytest.importorskip("cupy")


class Tensor(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int64),
        ("ndim", ctypes.c_int64),
        ("shape", ctypes.c_int64 * 8),
        ("data", ctypes.c_void_p),
    )


def address(array):
    return ctypes.c_void_p(array.ctypes.data if xp is np else array.data.ptr)


def tensors(specs):
    """Returns a C array of Tensor, with one for each (dtype, shape, address)."""
    made = [Tensor(TYPES.index(str(t)), len(shape), tuple(shape), at) for t, shape, at in specs]
    return (Tensor * len(made))(*made)


def official_flags(folder):
    cuda = Path(shutil.which("nvcc")).resolve().parents[1] / "include"
    return ["-isystem", folder, "-isystem", str(cuda)]


def compile_cpp(*arguments):
    run("c++", "-std=c++17", "-fPIC", f"-I{ROOT}/src", f"-I{ROOT}/include", *arguments)


class Refusal(Exception):
    pass


class Host:
    def __init__(self, folder, *flags):
        self.path = folder / "libhost.so"
        compile_cpp("-shared", *flags, HOST / "host.cpp", "-o", self.path, "-ldl")
        self.c = ctypes.CDLL(self.path)
        for name in "open", "log", "build", "run":
            getattr(self.c, f"host_{name}").restype = ctypes.c_char_p
        self.c.host_attach.restype = ctypes.c_void_p

    def check(self, step):
        if step:
            raise Refusal(f"{step.decode()}: {self.c.host_log().decode()}")

    def open(self):
        self.check(self.c.host_open(kb.tensorrt.plugin_library().encode()))
        return self


def fields_of(op, *inputs, **scalars):
    """An input is (dtype, length, ...), where a dynamic length is a range."""
    args = [tensorrt_layer.described(None, shape, dtype) for dtype, *shape in inputs]
    return tensorrt_layer.make(op, args, scalars, ARCHS).fields


class Engine:
    def __init__(self, host, fields, *inputs):
        self.host, self.handle = host, ctypes.c_void_p()
        texts = [text.encode() for pair in fields.items() for text in pair]
        least, most = (
            tensors((t, [n[end] if isinstance(n, range) else n for n in s], 0) for t, *s in inputs)
            for end in (0, -1)
        )
        count, size = ctypes.c_int(), ctypes.c_size_t()
        results = map(ctypes.byref, (self.handle, count, size))
        listed = (ctypes.c_char_p * (len(texts) + 1))(*texts)
        host.check(host.c.host_build(listed, len(inputs), least, most, *results))
        self.output_count, self.workspace_size = count.value, size.value
        self.context = Context(self)

    def __call__(self, *arrays):
        return self.context(*arrays)

    def __del__(self):
        self.host.c.host_destroy(self.handle)


class Context:
    def __init__(self, engine):
        self.host, self.engine, self.count = engine.host, engine.handle, engine.output_count
        self.handle = ctypes.c_void_p(self.host.c.host_attach(engine.handle))
        assert self.handle
        self.workspace = xp.full(engine.workspace_size + GUARD, 0x55, np.uint8)

    def outputs_for(self, inputs):
        shapes = (Tensor * self.count)()
        self.host.c.host_shapes(self.engine, tensors((x.dtype, x.shape, 0) for x in inputs), shapes)
        return [xp.full(x.shape[: x.ndim], 99, TYPES[x.type]) for x in shapes]

    def enqueue(self, arrays, stream=0):
        # An empty tensor's address is not to be trusted.
        described = tensors((x.dtype, x.shape, address(x) if x.size else 8) for x in arrays)
        where = address(self.workspace), ctypes.c_void_p(stream)
        self.host.check(self.host.c.host_run(self.engine, self.handle, described, *where))

    def __call__(self, *arrays):
        inputs = [xp.array(x) for x in arrays]
        outputs = self.outputs_for(inputs)
        self.enqueue(inputs + outputs)
        assert (self.workspace[-GUARD:] == 0x55).all()
        assert [x.tolist() for x in inputs] == [x.tolist() for x in arrays]
        results = [x if xp is np else x.get() for x in outputs]
        return results if self.count > 1 else results[0]

    def __del__(self):
        self.host.c.host_detach(self.handle)


@pytest.fixture(scope="module")
def new_host(tmp_path_factory):
    return functools.cache(lambda *flags: Host(tmp_path_factory.mktemp("host"), *flags))


@pytest.fixture(params=HEADERS or [""], ids=lambda folder: Path(folder).name or "ours")
def host(request, new_host):
    flags = ("-DOFFICIAL", *official_flags(request.param)) if request.param else ()
    opened = new_host(*flags).open()
    yield opened
    assert opened.c.host_log() == b""


@pytest.fixture
def build(host):
    return lambda op, *inputs, **scalars: Engine(host, fields_of(op, *inputs, **scalars), *inputs)


ANY = range(0, 1001)
VECTOR = "float32", ANY


def floats(*shape, dtype=np.float32):
    return (np.arange(np.prod(shape)).reshape(shape) % 23).astype(dtype)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_dynamic_shapes(build, m, dtype):
    engine = build(m.product.op(ADD), (dtype, ANY, 3), (dtype, ANY, 3))
    for rows in 1, 1000, 0, 7:
        x = floats(rows, 3, dtype=dtype)
        np.testing.assert_array_equal(engine(x, x), 2 * x * x, strict=True)
    assert engine.workspace_size == 0


@pytest.mark.parametrize(
    "size",
    ["n + 3", "2 * n - 1", "n // 4", "cdiv(n, 4)", "n % 7", "min(n, 9)", "max(n, 9)", "-n % 5"],
)
def test_an_outputs_length_is_an_expression(build, m, size):
    op = m.resize.op("x[n] -> y[size]", threads="size", bind={"size": size})
    engine = build(op, ("float32", range(1, 50)))
    for n in 1, 8, 13, 49:
        np.testing.assert_array_equal(engine(floats(n)), op(floats(n)), strict=True)


def test_several_outputs(build, m):
    doubled, rounded = build(m.split.op("x[n] -> doubled[n], rounded[n]"), VECTOR)(floats(5) + 0.5)
    assert (doubled.tolist(), rounded.tolist()) == ([1, 3, 5, 7, 9], [0, 1, 2, 3, 4])
    assert rounded.dtype == np.int32


def test_an_updated_name_leaves_its_input_alone(build, m):
    engine = build(m.accumulate.op("y[n], x[n] -> y[n]"), VECTOR, VECTOR)
    assert engine(floats(3), floats(3) + 10).tolist() == [10, 12, 14]


def test_zeros_and_a_length_in_a_template(build, m):
    op = m.row_sums.op("x[rows, WIDTH] -> sums[rows]", threads="rows", zeros="sums")
    assert build(op, ("float32", ANY, 4))(floats(2, 4)).tolist() == [6, 22]
    with pytest.raises(TypeError, match="must be known"):
        fields_of(op, ("float32", ANY, ANY))
    message = "getOutputShapes.*template parameter, so it cannot be dynamic"
    with pytest.raises(Refusal, match=message):
        Engine(build(op, ("float32", 2, 4)).host, fields_of(op, ("float32", 2, 4)), (*VECTOR, ANY))


def test_vector_elements(build, m):
    engine = build(m.gray.op("rgb[*n] -> y[*n]"), ("float32", ANY, ANY, 3))
    assert engine(floats(1, 2, 3)).tolist() == [[1, 4]]


def test_scalars(build, m):
    scalars = {"range": m.Range(1, 2.5), "edge": m.Edge.Zero, "negate": np.True_, "seed": 2**64 - 1}
    assert build(m.clip.op(MAP), VECTOR, **scalars)(floats(4)).tolist() == [3, 2, 1, 3]
    engine = build(m.product.op(ADD), VECTOR, VECTOR, factor=np.float32(0.1))
    assert engine(floats(2), floats(2)).tolist() == [0, np.float32(0.1)]
    assert build(m.iota.op(" -> y[n]"), n=2, start=-(2**40))().tolist() == [-(2**40), 1 - 2**40]


@pytest.mark.parametrize(
    "size",
    [
        *("n", "n % 300", "1000 - n", "5000 // n", "cdiv(n * n, n)", "max(0, 700 - 2 * n)"),
        *("-n // -3", "n * sm_count", "-(n % -300)", "(n - 1000) * (n - 1000) // 100"),
    ],
)
def test_the_workspace_holds_the_scratch_of_every_shape(build, m, size):
    engine = build(reverse_op(m, size), ("float32", range(1, 1001)))
    for n in 1, 299, 301, 1000:
        np.testing.assert_array_equal(engine(floats(n)), floats(n)[::-1])
    assert (engine.context.workspace[:8000] != 0x55).any()


def test_the_workspace_is_no_larger_than_needed(build, m):
    assert build(reverse_op(m), VECTOR).workspace_size == 8192 + 1024
    assert build(reverse_op(m, "n % 300"), VECTOR).workspace_size == 8192 + 512


def test_sizes_that_a_builder_cannot_know(build, m):
    with pytest.raises(Refusal, match="configurePlugin.*'marks' has no bound within 64 bits"):
        build(reverse_op(m, "n * n * n"), ("float32", range(1, 2**30)))
    with pytest.raises(Refusal, match="configurePlugin.*'marks' depends on a stride"):
        build(reverse_op(m, "stride(x, 0)"), VECTOR)
    op = m.resize.op("x[n] -> y[size]", threads="size", bind={"size": "stride(x, 0)"})
    with pytest.raises(Refusal, match="getOutputShapes.*'y' depends on a stride"):
        build(op, VECTOR)


def amplify_twice(launchers):
    return launchers.amplify_twice.op("x[n] -> y[n]", scratch="tmp[n]")


def test_a_launcher_and_its_variables_as_they_were(build, launchers):
    launchers.gain[...] = 3
    engine = build(amplify_twice(launchers), VECTOR)
    launchers.gain[...] = 5
    assert engine(floats(3)).tolist() == [0, 9, 18]


def test_a_host_function(build, launchers):
    engine = build(launchers.running_sum.op("x[n] -> y[n]", host=True), VECTOR)
    assert engine(floats(4)).tolist() == [0, 1, 3, 6]


def test_each_context_has_its_own_variables(build, launchers):
    engine = build(launchers.count.op(" -> y[]", grid=1, block=1))
    assert [engine(), engine(), Context(engine)(), launchers.calls[...]] == [1, 2, 1, 0]


def test_contexts_side_by_side(build, m):
    engine = build(reverse_op(m), VECTOR)

    def run(n):
        context = Context(engine)
        return all((context(floats(n)) == floats(n)[::-1]).all() for _ in range(20))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, [3, 100, 999, 50]))


def test_layers_share_a_module_until_the_last_is_gone(build, m):
    first = build(reverse_op(m), VECTOR)
    second = build(m.resize.op("x[n] -> y[size]", threads=4), VECTOR, size=4)
    del first
    assert second(floats(3)).tolist() == [0, 1, 2, 0]


def test_built_in_ops(build):
    x, image = floats(5), floats(2, 3, 4)
    assert build(kb.ops.add, VECTOR, VECTOR)(x, x).tolist() == (x + x).tolist()
    assert build(kb.ops.add, VECTOR, b=1.5)(x).tolist() == (x + 1.5).tolist()
    assert build(kb.ops.add, VECTOR, ("float32",))(x, x[2, ...]).tolist() == (x + 2).tolist()
    assert build(kb.ops.add, VECTOR, VECTOR, pad=True)(x[:2], x).tolist() == [0, 2, 2, 3, 4]
    gray = build(kb.ops.rgb_to_gray, ("float32", ANY, ANY, 4))(image)
    np.testing.assert_array_equal(gray, kb.ops.rgb_to_gray(image), strict=True)


@pytest.mark.gpu
@pytest.mark.parametrize("method", ["auto", "fp32"])
def test_built_in_matmul(build, method):
    matrix = "float32", range(1, 2049), range(1, 2049)
    engine = build(kb.ops.matmul, matrix, matrix, method=method)
    for rows, inner, columns in (3, 5, 2), (512, 2048, 640), (8, 2048, 8):
        a, b = floats(rows, inner), floats(inner, columns)
        np.testing.assert_allclose(engine(a, b), a.astype(float) @ b, rtol=1e-6)


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["directly", "in a graph", "in a graph, on the first call"])
@pytest.mark.parametrize("kind", ["kernel", "launcher"])
def test_work_goes_on_the_given_stream(build, m, launchers, kind, way):
    launchers.gain[...] = -1
    engine = build(reverse_op(m) if kind == "kernel" else amplify_twice(launchers), VECTOR)
    context = engine.context
    x, y, values = xp.zeros(500, np.float32), xp.zeros(500, np.float32), xp.array(floats(500))
    slow_copy = load_once("ops.cu", "cuda").slow_copy
    stream = xp.cuda.Stream(non_blocking=True)
    if way != "in a graph, on the first call":
        context.enqueue([x, y])
    xp.cuda.Device().synchronize()
    if way != "directly":
        stream.begin_capture()
        context.enqueue([x, y], stream.ptr)
        graph = stream.end_capture()
    with stream:
        slow_copy[2, 256](x, values, 500, SLOW)
        context.enqueue([x, y], stream.ptr) if way == "directly" else graph.launch(stream)
        assert not stream.done
        assert y.tolist() == (values[::-1] if kind == "kernel" else values).tolist()


def test_a_run_that_is_refused_is_logged_and_the_next_works(build, m):
    engine = build(m.product.op(ADD, requires="n != 4"), VECTOR, VECTOR)
    message = r"onShapeChange.*: 1 kernbind: layer: product\(\): argument 'b'"
    with pytest.raises(Refusal, match=message):
        engine(floats(3), floats(2))
    with pytest.raises(Refusal, match="it requires n != 4"):
        engine(floats(4), floats(4))
    assert engine(floats(2), floats(2)).tolist() == [0, 2]


def test_a_failed_launch_is_logged(build, launchers):
    with pytest.raises(Refusal, match=r"enqueue.*amplify_twice\(\): .*2048"):
        build(amplify_twice(launchers), VECTOR, block=2048)(floats(3))


def test_a_status_is_logged(build, launchers):
    assert build(launchers.parity.op("x[n] -> y[]", host=True), VECTOR)(floats(3)) == 0
    with pytest.raises(Refusal, match=r"enqueue.*parity\(\): it returned 1, and success is 0"):
        build(launchers.parity.op("x[n] -> y[]", host=True, success=0), VECTOR)(floats(3))


def test_a_network_that_differs_from_the_layer(host, m):
    fields = fields_of(reverse_op(m), VECTOR)
    message = "inputs and outputs are 1 and 1, and the layer's are 2 and 1"
    with pytest.raises(Refusal, match=message):
        Engine(host, fields, VECTOR, VECTOR)
    with pytest.raises(Refusal, match="2 kernbind: layer: input 0 is float16, but .* for float32"):
        Engine(host, fields, ("float16", ANY))
    with pytest.raises(Refusal, match=r"argument 'x' has shape \(\?, 2\), but the contract has"):
        Engine(host, fields, (*VECTOR, 2))


@pytest.mark.parametrize(
    ("name", "change", "words"),
    [
        ("op", None, "the field 'op' is missing"),
        ("module", lambda text: text[:-100], "restoring"),
        ("module", lambda text: f"{text[:200]}AAAABBBB{text[208:]}", "restoring"),
        ("module", lambda text: f"*{text}", "the field 'module' is damaged"),
        ("op", lambda text: "", "restoring a saved op"),
        ("call", lambda text: "float32 ", "the field 'call' is damaged"),
        ("call", lambda text: "float32 real ", "the field 'call' is damaged"),
        ("call", lambda text: f"{text}size=2:1 ", "the field 'call' is damaged"),
        ("call", lambda text: f"{text}size=9:1:0 ", "the field 'call' is damaged"),
        ("call", lambda text: f"{text}size=2:1:0", "the field 'call' is damaged"),
        ("call", lambda text: f"{text}other=2:1:0 ", "there is no argument 'other'"),
        ("call", lambda text: "float32 float64 ", "a dtype that TensorRT lacks"),
    ],
)
def test_damaged_fields(host, m, name, change, words):
    fields = fields_of(reverse_op(m), VECTOR)
    text = fields.pop(name)
    with pytest.raises(Refusal, match=words):
        Engine(host, fields | ({name: change(text)} if change else {}), VECTOR)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="its code is for x86-64")
def test_a_stored_layer(host, require):
    """The layer computes y[i] = gain * x[i % n] + offset for n + 1 outputs, with gain 3 and offset
    0.5. It is a template with scratch, built for the CPU, sm_80 and PTX."""
    (node,) = require("onnx").load(ROOT / "tests/stored/layer_1.onnx").graph.node
    engine = Engine(host, {x.name: x.s.decode() for x in node.attribute}, VECTOR)
    assert engine(floats(3) + 1).tolist() == [3.5, 6.5, 9.5, 3.5]


def test_the_logger_of_version_10(new_host):
    with pytest.raises(Refusal, match="1 kernbind: layer: the field 'module' is missing"):
        Engine(new_host("-DBEFORE_11").open(), {})


def test_a_process_with_no_python_and_no_compiler(host, m, launchers, tmp_path):
    shutil.copy(kb.tensorrt.plugin_library(), tmp_path / "plugin.so")
    compile_cpp(HOST / "alone.cpp", host.path, "-ldl", "-o", tmp_path / "alone")
    launchers.gain[...] = 2
    for op, expected in (reverse_op(m), "3 2 1 "), (amplify_twice(launchers), "4 8 12 "):
        pairs = fields_of(op, VECTOR).items()
        (tmp_path / "fields").write_text("".join(f"{name}\n{text}\n" for name, text in pairs))
        bare = {"CXX": "/absent", "KERNBIND_CACHE_DIR": str(tmp_path / "cache"), "PATH": ""}
        bare["LD_LIBRARY_PATH"] = os.environ.get("LD_LIBRARY_PATH", "")
        command = ["./alone", "./plugin.so", "fields"]
        assert subprocess.check_output(command, cwd=tmp_path, env=bare, text=True) == expected
        assert list(tmp_path.glob("cache/*")) == []


def test_the_library_exports_only_its_entry_points():
    exported = stdout_of("nm", "-D", "--defined-only", "-j", kb.tensorrt.plugin_library())
    assert exported.split() == ["getCreators", "setLoggerFinder"]


def virtual_functions(folder, *flags):
    """Returns the plugin's vtables, and the size and alignment of each TensorRT class."""
    dump = folder / "classes"
    source = ROOT / "src/adapters/tensorrt/plugin.cpp"
    compile_cpp("-c", *flags, f"-fdump-lang-class={dump}", source, "-o", folder / "plugin.o")
    text = dump.read_text()
    table = re.search(r"(?s)Vtable for \{anonymous\}::Plugin\n(.*?)\n\n", text)[1]
    table += re.search(r"(?s)Vtable for \{anonymous\}::Creator\n(.*?)\n\n", text)[1]
    return table, dict(re.findall(r"Class (nvinfer1::\S+)\n +(size=\d+ align=\d+)", text))


@pytest.mark.parametrize("folder", OFFICIAL)
def test_the_plugin_is_the_same_with_the_official_headers(folder, tmp_path):
    table, sizes = virtual_functions(tmp_path)
    swap = "-DKB_ADAPTERS_TENSORRT_ABI_H", "-include", "NvInferRuntime.h", *official_flags(folder)
    official_table, official_sizes = virtual_functions(tmp_path, *swap)
    assert table == official_table
    differing = {name for name in sizes if sizes[name] != official_sizes.get(name)}
    assert {name for name in differing if "ILogger" not in name} == set()
