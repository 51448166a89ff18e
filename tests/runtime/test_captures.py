"""Graph captures and tracers refuse work that they would miss, and a graph frees what it kept."""

import contextlib
import gc
import sys
import threading
import traceback
import weakref

import numpy as np
import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.flop_counter import FlopCounterMode

import kernbind as kb
from support.frameworks import torch_capture
from support.loading import load_once, module_fixture, source_path
from support.ops import MAP
from support.torch_modules import Calling

m = module_fixture("streams.cu")


def capture(*actions):
    with kb.Graph() as graph:
        for action in actions:
            action()
    return graph


@pytest.mark.usefixtures("by_default")
class TestInsideAGraph:
    def test_pytorchs_operations_are_refused_and_leave_it_whole(self, m, device):
        x = kb.zeros(2)
        shared = torch.from_dlpack(x)
        with kb.Graph() as graph:
            m.add_to[1, 32](x, 2, 1)
            for refused in (
                lambda: shared.add_(10),
                lambda: torch.ones(2, device=device),
                lambda: torch.cat([shared, shared]),
                lambda: shared[0].item(),
                lambda: torch.from_dlpack(x),
            ):
                with pytest.raises(ValueError, match="a graph cannot capture"):
                    refused()
            assert shared[1:].view(1, 1).shape == torch.empty(1, 1, device=device).shape
            other = threading.Thread(target=shared.add_, args=(100,))
            other.start()
            other.join()
        graph.launch()
        assert shared.mul_(2).tolist() == [202, 202]

    def test_jaxs_operations_are_refused(self, jax):
        x, double = jax.numpy.ones(2), jax.jit(lambda x: x * 2)
        for function in double, lambda x: x + x:
            function(x), function(x)  # JAX now has a fast path.
            with pytest.raises(ValueError, match="cannot capture what JAX runs"):
                capture(lambda function=function: function(x))
            assert function(x).tolist() == [2, 2]
        kb.synchronize()

    def test_tensorflows_operations_are_refused(self, tf):
        x = tf.ones(2)
        with pytest.raises(ValueError, match="cannot capture TensorFlow's AddV2"):
            capture(lambda: x + x)
        assert (x + x).numpy().tolist() == [2, 2]

    def test_a_library_that_is_first_imported_inside_is_refused(self, monkeypatch):
        monkeypatch.delitem(sys.modules, "torch")
        with pytest.raises(ValueError, match="cannot capture the import of torch"):
            capture(monkeypatch.undo)


@pytest.mark.gpu
class TestOnAGPU:
    @pytest.fixture
    def m(self):
        return load_once("streams.cu", "cuda")

    def test_cupys_operations_fail_a_graph_and_do_not_run(self, m, cupy):
        x = cupy.zeros(2, "float32")
        x += 1
        with pytest.raises(ValueError, match="cannot capture another library's operations"):
            capture(lambda: m.add_to[1, 32](x, 2, 1), lambda: x.__iadd__(1))
        assert (x.tolist(), cupy.cuda.get_current_stream().ptr) == ([1, 1], 0)
        with kb.Graph() as graph:
            y = m.twice.op(MAP)(x)
        x += 1
        graph.launch()
        assert y.tolist() == [4, 4]

    def test_pytorchs_work_is_refused_by_any_route(self):
        x, side = torch.zeros(2, device="cuda"), torch.cuda.Stream()
        torch.cuda._sleep(1)
        with pytest.raises(ValueError, match="cannot capture another library's operations"):
            capture(lambda: torch.cuda._sleep(1))  # It does not pass the dispatcher.
        with kb.Graph(), torch.cuda.stream(side), pytest.raises(ValueError, match="PyTorch's"):
            x += 1
        assert (x.tolist(), torch.cuda.current_stream().cuda_stream) == ([0, 0], 0)

    def test_an_op_writes_into_a_tensor_in_a_graph(self, m):
        x, y, twice = torch.ones(2, device="cuda"), torch.zeros(2, device="cuda"), m.twice.op(MAP)
        graph = capture(lambda: twice(x, out=y))
        assert y.tolist() == [0, 0]
        graph.launch()
        assert y.tolist() == [2, 2]

    @pytest.mark.parametrize("framework", ["torch", "cupy"])
    def test_another_librarys_capture_refuses_what_it_would_miss(self, m, framework, require):
        module, twice, stream = require(framework), m.twice.op(MAP), kb.Stream()
        x, y = kb.zeros(2), kb.zeros(2)
        shared, ours = module.from_dlpack(y), capture(lambda: m.add_to[1, 32](x, 2, 1))
        m.twice[1, 32](shared, x, 2)

        def on_our_stream():
            with stream:
                m.add_to[1, 32](shared, 2, 1)

        with contextlib.ExitStack() as stack:
            if framework == "torch":
                graph = stack.enter_context(torch_capture())
            else:
                side = stack.enter_context(module.cuda.Stream(non_blocking=True))
                m.add_to[1, 32](x, 2, 0)  # A side stream alone is no capture.
                side.begin_capture()
            for refused in (
                lambda: m.add_to[1, 32](x, 2, 1),
                lambda: m.launch_add(x, 2, 1),
                lambda: m.twice[1, 32](x, shared, 2),
                lambda: twice(x),
                lambda: x.__setitem__(..., y),
                lambda: x.__setitem__(..., 3),
                lambda: kb.zeros(2),
                lambda: stream.call(list),
                x.numpy,
                ours.launch,
                on_our_stream,
            ):
                with pytest.raises(ValueError, match="cannot be captured in a graph of"):
                    refused()
            m.twice[1, 32](shared, x, 2)
            replay = graph.replay if framework == "torch" else side.end_capture().launch
        m.add_to[1, 32](x, 2, 4)
        kb.synchronize()
        replay()
        kb.synchronize()
        assert (x.tolist(), y.tolist()) == ([4, 4], [8, 8])

    def test_pytorchs_graph_keeps_code_and_arrays_while_it_lives(self):
        m, x = kb.load(source_path("streams.cu"), device="cuda"), kb.asarray([3, 3], "float32")
        y = torch.zeros(2, device="cuda")
        with torch_capture() as graph:
            m.twice[1, 32](y, x, 2)
        del m, x
        gc.collect()
        kb.release_memory()
        others = [kb.zeros(2) for _ in range(4)]
        for _ in range(10):  # Loads unload what has been dropped.
            kb.load(source_path("streams.cu"), device="cuda")
        graph.replay()
        assert (y.tolist(), others[0].tolist()) == ([6, 6], [0, 0])

    @pytest.mark.parametrize("owner", ["kernbind", "torch"])
    def test_captured_modules_are_unloaded(self, owner):
        source = "__device__ char big[64 << 20]; __global__ void k(float *x) { *x = big[0]++; }"
        x, free = torch.zeros(1, device="cuda"), []
        for _ in range(40):
            m = kb.load_source(source, device="cuda")
            with kb.Graph() if owner == "kernbind" else torch_capture():
                m.k[1, 1](x)
            free.append(torch.cuda.mem_get_info()[0])
        # The free memory rises only when code is unloaded.
        assert np.diff(free).max() >= 128 << 20


@pytest.mark.usefixtures("by_default")
class TestCallbacks:
    def test_a_graph_that_its_callback_refers_to_is_collected(self, m, slow):
        x, seen = kb.zeros(1), []

        def launch_and_drop():
            with kb.Graph() as graph:
                m.add_to[1, 1](x, 1, 1, slow)
                kb.current_stream().call(lambda: seen.append(type(graph)))
            graph.launch()
            return weakref.ref(graph)

        alive = launch_and_drop()
        gc.collect()
        kb.synchronize()
        gc.collect()
        assert (seen, alive()) == ([kb.Graph], None)

    def test_every_exception_is_reported(self):
        stream, repeated = kb.Stream(), ValueError("repeated")

        def throw(error, cause=None):
            raise error from cause

        for error, cause in (
            (KeyError("first"), OSError("its cause")),
            (repeated, None),
            (repeated, None),
            (IndexError("last"), None),
        ):
            stream.call(lambda error=error, cause=cause: throw(error, cause))
        try:
            raise RuntimeError("being handled")
        except RuntimeError:
            with pytest.raises(KeyError) as caught:
                stream.synchronize()
        lines = "".join(traceback.format_exception(caught.value)).splitlines()
        assert [line for line in lines if line.partition(":")[0].isidentifier()] == [
            "IndexError: last",
            "ValueError: repeated",
            "OSError: its cause",
            "KeyError: 'first'",
        ]
        stream.synchronize()

    def test_so_are_those_of_several_streams(self):
        streams = kb.Stream(), kb.Stream()
        for key, stream in enumerate(streams):
            stream.call(lambda key=key: {}[key])
        with pytest.raises(KeyError) as caught:
            kb.synchronize()
        assert {caught.value.args, caught.value.__context__.args} == {(0,), (1,)}


def with_fake_tensors(function, x):
    with FakeTensorMode(allow_non_fake_inputs=True):
        function(x)


TRACERS = {
    "make_fx": lambda f, x: make_fx(f)(x),
    "before dispatch": lambda f, x: make_fx(f, pre_dispatch=True)(x),
    "symbolic": lambda f, x: make_fx(f, tracing_mode="symbolic")(x),
    "jit": lambda f, x: getattr(torch.jit, "trace", torch.jit._get_trace_graph)(f, x),
    "export": lambda f, x: torch.export.export(Calling(f), (x,), strict=False),
    "fake": with_fake_tensors,
}


@pytest.mark.filterwarnings("ignore:.*torch.jit")
class TestDirectCalls:
    @pytest.mark.parametrize("tracer", TRACERS)
    def test_a_tracer_refuses_one(self, m, device, tracer):
        x, own = torch.zeros(2, device=device), kb.zeros(2, device=device)
        for function in (
            lambda x: (m.add_to[1, 32](x, 2, 1), x + 1)[1],
            lambda x: (m.launch_add(own, 2, 1), x + 1)[1],
        ):
            with pytest.raises(ValueError, match="PyTorch is tracing"):
                TRACERS[tracer](function, x)
        assert x.tolist() == own.tolist() == [0, 0]

    def test_what_misses_nothing_still_runs(self, m, device):
        x = torch.zeros(2, device=device)

        @torch.library.custom_op(f"test_captures::plus_one_{device}", mutates_args=())
        def plus_one(x: torch.Tensor) -> torch.Tensor:
            y = x.clone()
            m.add_to[1, 32](y, 2, 1)
            return y

        assert make_fx(lambda x: plus_one(x))(x)(x + 1).tolist() == [2, 2]
        with FlopCounterMode(display=False):
            m.add_to[1, 32](x, 2, 1)
        torch.compile(lambda x: m.add_to[1, 32](x, 2, 1), backend="aot_eager")(x)
        assert x.tolist() == [2, 2]

    def test_a_tangent_is_refused(self, m, device):
        forward = torch.autograd.forward_ad
        x, y = torch.ones(2, device=device), torch.zeros(2, device=device)
        m.twice[1, 32](y, x, 2)
        with forward.dual_level():
            dual = forward.make_dual(x.clone(), x)
            for args in (dual, x), (y, dual), (y, dual[:]):
                with pytest.raises(ValueError, match="has a tangent"):
                    m.twice[1, 32](*args, 2)
            m.twice[1, 32](y, (dual * 3).detach(), 2)
        assert (y.tolist(), dual.tolist()) == ([6, 6], [1, 1])

    @pytest.mark.parametrize("name", ["jvp", "vmap", "grad", "functionalize"])
    def test_a_transform_refuses_one(self, m, device, name):
        def function(x):
            m.add_to[1, 32](x, 2, 1)
            return x.sum()

        x, transform = torch.zeros(2, 2, device=device), getattr(torch.func, name)
        with pytest.raises(kb.Error):
            transform(function, (x,), (x,)) if name == "jvp" else transform(function)(x)
        assert not x.any()
