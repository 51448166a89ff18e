"""Streams, events, callbacks, graphs and timing."""

import gc
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernbind as kb
from support.loading import load_once, module_fixture, source_path
from support.ops import MAP, SLOW

m = module_fixture("streams.cu")


def test_other_libraries_arrays(mutable):
    m, x = mutable.ops("streams.cu"), mutable.array([1, 2])
    slow = 0 if mutable.device == "cpu" else SLOW
    with kb.Stream(m.device):
        m.add_to[1, 32](x, 2, 1, slow)
        y = m.twice.op(MAP)(x, slow)
    assert mutable.list(y) == [4, 6]


@pytest.mark.gpu
class TestBesideOtherLibraries:
    @pytest.fixture
    def m(self):
        return load_once("streams.cu", "cuda")

    def test_with_pytorchs_streams(self, m, torch):
        x, d = torch.zeros(4, device="cuda"), kb.zeros(4)
        with torch.cuda.stream(torch.cuda.Stream()) as _, kb.Stream():
            torch.cuda._sleep(SLOW)
            x += 1
            m.twice[1, 32](d, x, 4, SLOW)
            x += 1
        assert d.tolist() == [2] * 4
        m.add_to[1, 32](d, 4, 1, SLOW)
        m.add_to[1, 32, 0, torch.cuda.Stream()](d, 4, 1, SLOW)
        assert d.tolist() == [4] * 4

    def test_two_streams_do_not_meet_in_pytorchs_cache(self, m, torch):
        twice, first, second = m.twice.op(MAP), kb.Stream(), kb.Stream()
        ones, tens = (torch.full((64,), x, device="cuda") for x in (1.0, 10.0))
        twice(twice(ones))
        with first:
            y = twice(between := twice(ones), SLOW)
        alive = weakref.ref(between)
        del between
        with second:
            z = twice(twice(tens))
        assert (y.tolist(), z.tolist()) == ([4] * 64, [40] * 64)
        kb.synchronize()
        assert alive() is None

    def test_cupy_takes_a_stream(self, cupy):
        if not hasattr(cupy.cuda.Stream, "from_external"):
            pytest.skip("CuPy 13 does not know __cuda_stream__")
        s = kb.Stream()
        assert cupy.cuda.Stream.from_external(s).ptr == s.__cuda_stream__()[1] != 0

    def test_pytorchs_tensors_in_a_graph(self, m, torch):
        x, twice = torch.ones(4, device="cuda"), m.twice.op(MAP)
        with kb.Graph() as g:
            m.add_to[1, 32](x, 4, 1)
            between = twice(x)
            y = twice(between)
        alive = weakref.ref(between)
        del between
        g.launch()
        assert (x.tolist(), y.tolist()) == ([2] * 4, [8] * 4)
        assert alive() is not None
        g.close()
        assert alive() is None

    def test_another_librarys_wait_fails_a_capture(self, m, cupy):
        x = kb.zeros(1)

        def capture():
            with kb.Graph():
                m.add_to[1, 1](x, 1, 1)
                with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
                    cupy.cuda.runtime.deviceSynchronize()

        with pytest.raises(kb.DeviceError, match="something waited for the GPU"):
            capture()
        m.add_to[1, 1](x, 1, 5)
        assert x.item() == 5


def fail():
    raise KeyError("in a callback")


@pytest.mark.usefixtures("by_default")
class TestStreams:
    def test_in_order_with_what_is_outside(self, m, slow):
        x, y = kb.zeros(4), kb.zeros(4)
        m.add_to[1, 32](x, 4, 1, slow)
        with kb.Stream() as s:
            assert kb.current_stream() is s
            m.twice[1, 32](y, x, 4, slow)
        assert kb.current_stream() is not s
        m.add_to[1, 32](y, 4, 1)
        assert y.tolist() == [3] * 4

    def test_an_event_orders_two(self, m, slow):
        x, y, first, second = kb.zeros(4), kb.zeros(4), kb.Stream(), kb.Stream()
        m.add_to[1, 32, 0, first](x, 4, 1, slow)
        second.wait(first.record())
        with second:
            m.twice[1, 32](y, x, 4)
        second.synchronize()
        assert y.tolist() == [2] * 4

    @pytest.mark.parametrize("way", ["kernel", "launcher", "parameter", "op", "copy"])
    def test_work_goes_on_it_and_on_no_other(self, m, slow, way):
        x, y, busy, free = kb.zeros(4), kb.zeros(4), kb.Stream(), kb.Stream()
        ones, add = kb.asarray(np.ones(4, "f4"), pinned=True), m.add_to.op("x[n] -> x[n]")

        def work():
            if way == "parameter":
                return m.launch_add_on(y, 4, free)
            with free:
                {
                    "kernel": lambda: m.add_to[1, 32](y, 4, 1),
                    "launcher": lambda: m.launch_add(y, 4, 1),
                    "op": lambda: add(y, 1, out=y),
                    "copy": lambda: y.__setitem__(..., ones),
                }[way]()

        work()  # Loading code waits for the device.
        y[...] = 0
        m.add_to[1, 32, 0, busy](x, 4, 1, 5 * slow)
        end = busy.record()
        work()
        free.synchronize()
        assert end.done == (not slow)
        assert y.tolist() == [1] * 4

    def test_copies_with_pinned_memory(self, m, slow):
        source, result = kb.asarray([1, 2], "float32", pinned=True), kb.zeros(2, pinned=True)
        with kb.Stream() as s:
            d = kb.asarray(source)
            m.add_to[1, 32](d, 2, 1, slow)
            result[...] = d
        assert s.record().done == (not slow)
        assert result.tolist() == [2, 3]
        view = result.numpy()
        m.add_to[1, 32](d, 2, 1, slow)
        result[...] = d  # Outside a stream, it waits.
        assert view.tolist() == [3, 4]

    def test_each_thread_has_its_own(self, m):
        def count(index):
            with kb.Stream() as s:
                x = kb.zeros(4)
                for _ in range(200):
                    x = add(x, index)
                return x.tolist(), kb.current_stream() is s

        add = m.add_to.op("x[n] -> x[n]")
        with ThreadPoolExecutor(6) as pool:
            assert list(pool.map(count, range(6))) == [([200 * i] * 4, True) for i in range(6)]

    def test_events_time_what_lies_between(self):
        s = kb.Stream()
        start = s.record()
        s.call(lambda: time.sleep(0.05))
        end = s.record()
        assert end.ms_since(start) == -start.ms_since(end) >= 49
        assert end.done


@pytest.mark.usefixtures("by_default")
class TestCallbacks:
    def test_between_the_work_before_and_after(self, m, slow):
        host, d = kb.zeros(2, pinned=True), kb.zeros(2)
        with kb.Stream() as s:
            m.add_to[1, 32](d, 2, 3, slow)
            host[...] = d
            s.call(lambda: (time.sleep(0.02), np.square(host.numpy(), out=host.numpy())))
            d[...] = host
        assert d.tolist() == [9, 9]

    @pytest.mark.parametrize(
        "wait",
        [kb.Stream.synchronize, lambda s: s.record().synchronize(), lambda s: kb.synchronize()],
    )
    def test_an_exception_surfaces_once(self, wait):
        s, other, later = kb.Stream(), kb.Stream(), []
        s.call(fail)
        s.call(lambda: 1 / 0)
        s.call(lambda: later.append(1))
        other.synchronize()
        with pytest.raises(KeyError, match="in a callback") as caught:
            wait(s)
        assert (caught.traceback[-1].name, later) == ("fail", [1])
        wait(s)

    def test_an_exception_outlives_its_stream(self):
        kb.Stream().call(fail)
        kb.zeros(1).numpy()
        kb.Stream().synchronize()
        with pytest.raises(KeyError):
            kb.synchronize()

    @pytest.mark.parametrize("what", ["launch", "read", "allocate", "wait"])
    def test_it_cannot_use_the_device(self, m, what):
        s, d = kb.Stream(), kb.zeros(1)
        m.add_to[1, 1](d, 1, 1)
        uses = {"launch": lambda: m.add_to[1, 1](d, 1, 1), "read": d.numpy, "wait": s.synchronize}
        s.call(uses.get(what, lambda: kb.empty(1)))
        with pytest.raises(kb.Error, match="callback cannot use the device"):
            s.synchronize()
        assert d.tolist() == [1]

    def test_it_can_assign_to_pinned_arrays(self):
        s, a, b = kb.Stream(), kb.zeros(2, pinned=True), kb.zeros(2, pinned=True)
        s.call(lambda: (a.__setitem__(..., 3), b.__setitem__(..., a)))
        s.synchronize()
        assert b.tolist() == [3, 3]

    def test_timing_leaves_an_exception_where_it_is(self):
        s = kb.Stream()
        s.call(fail)
        kb.bench(list, seconds=0.001)
        with pytest.raises(KeyError):
            s.synchronize()

    def test_it_can_drop_anything(self):
        s = kb.Stream()
        with kb.Graph() as g:
            kb.zeros(1)
        held = [g, kb.zeros(1), kb.Texture([1.0]), s.record(), kb.Stream()]
        del g
        s.call(held.clear)
        s.synchronize()
        assert (held, kb.zeros(1).tolist()) == ([], [0])

    def test_it_is_let_go(self):
        def function():
            pass

        s, alive = kb.Stream(), weakref.ref(function)
        s.call(function)
        del function
        s.synchronize()
        assert alive() is None

    def test_those_left_at_exit_run(self, run_python):
        script = """
            import sys, time, kernbind as kb
            sys.stderr = sys.stdout
            s = kb.Stream()
            s.call(lambda: (time.sleep(0.2), print("ran")))
            s.call(lambda: 1 / 0)
        """
        output = run_python(script)
        assert output.startswith("ran\n")
        assert "ZeroDivisionError" in output


@pytest.mark.usefixtures("by_default")
class TestGraphs:
    def test_it_runs_at_each_launch_and_not_before(self, m):
        x, host = kb.zeros(4), kb.zeros(4, pinned=True)
        total = m.total.op("x[n] -> sum[]", threads="n", zeros="sum")
        with kb.Graph() as g:
            m.add_to[1, 32](x, 4, 1)
            m.launch_add(x, 4, 10)
            y = total(x[::2])
            z = kb.zeros(4)
            m.add_to[1, 32](z, 4, 5)
            host[...] = z
            z[1:] = 9
        assert x.tolist() == [0] * 4
        g.launch()
        with kb.Stream():
            g.launch()
        assert (x.tolist(), y.item(), host.tolist()) == ([22] * 4, 44, [5] * 4)
        assert z.tolist() == [5, 9, 9, 9]

    def test_streams_events_and_callbacks_inside(self, m):
        x, host, seen = kb.zeros(1), kb.zeros(1, pinned=True), []
        first, second = kb.Stream(), kb.Stream()
        before = first.record()
        with kb.Graph() as g:
            second.wait(before)
            m.add_to[1, 1, 0, first](x, 1, 1)
            inside = first.record()
            with second:
                second.wait(inside)
                m.launch_add_on(x, 1, first)
                host[...] = x
                second.call(lambda: seen.append(host.item()))
        assert (seen, x.item()) == ([], 0)
        g.launch()
        g.launch()
        kb.synchronize()
        assert seen == [2, 4]
        with pytest.raises(ValueError, match="recorded while a graph was being captured"):
            inside.synchronize()

    def test_a_callbacks_exception_goes_to_the_launchs_stream(self):
        with kb.Graph() as g:
            kb.current_stream().call(fail)
        with kb.Stream() as s:
            g.launch()
        with pytest.raises(KeyError):
            s.synchronize()

    def test_it_keeps_what_it_uses(self, device, slow):
        m, out, ones = kb.load(source_path("streams.cu")), kb.zeros(64), kb.zeros(64)
        m.offset[...] = 3
        with kb.Graph() as g:
            m.add_to[1, 64](out, 64, 0, slow)
            m.twice[1, 64](out, m.twice.op(MAP)(ones), 64)
            m.add_offset[1, 64](out)
        ones[...] = 1
        del m, ones
        gc.collect()
        others = [kb.asarray(np.full(64, 9, "f4")) for _ in range(4)]
        with kb.Stream():
            g.launch()
        g.close()
        with kb.Stream():
            others += [kb.zeros(64) for _ in range(4)]
        assert out.tolist() == [7] * 64
        assert [x.numpy()[0] for x in others] == [9] * 4 + [0] * 4

    def test_what_it_refuses_leaves_it_whole(self, m, jax):
        x, s, twice = kb.zeros(2), kb.Stream(), m.twice.op(MAP)
        host, traced = np.zeros(2, np.float32), jax.numpy.zeros(2)
        with kb.Graph() as other:
            pass
        with kb.Graph() as g:
            m.add_to[1, 32](x, 2, 1)
            for refused in (
                lambda: m.add_to[1, 32](host, 2, 1),
                lambda: m.launch_add([0.0], 1, 1),
                lambda: twice(host),
                lambda: twice(traced),
                lambda: m.add_to[1, 32, 0, 1](x, 2, 1),
                lambda: kb.asarray(host),
                lambda: m.offset[...],
                lambda: kb.Texture(x),
                lambda: kb.bench(list),
                lambda: m.add_to.op("x[n] -> x[n]")(x, x[0]),
                kb.zeros(1, pinned=True).numpy,
                x.numpy,
                s.synchronize,
                kb.synchronize,
                other.launch,
                kb.Graph().__enter__,
            ):
                with pytest.raises(ValueError, match="capture"):
                    refused()
            kb.load(source_path("streams.cu")).add_to[1, 32](x, 2, 10)
        g.launch()
        assert (x.tolist(), host.tolist()) == ([11, 11], [0, 0])

    def test_one_that_is_not_whole(self, m):
        x, g = kb.zeros(1), kb.Graph()
        with pytest.raises(ValueError, match="nothing has been captured"):
            g.launch()

        def capture():
            with g:
                m.add_to[1, 1](x, 1, 1)
                with pytest.raises(ValueError, match="has not ended"):
                    g.launch()
                fail()

        with pytest.raises(KeyError):
            capture()
        with pytest.raises(ValueError, match="its capture failed"):
            g.launch()
        with pytest.raises(ValueError, match="captures once"):
            g.__enter__()
        m.add_to[1, 1](x, 1, 5)
        kb.synchronize()
        assert x.item() == 5


@pytest.mark.usefixtures("by_default")
class TestHandles:
    def test_closed(self, m, slow):
        s, x = kb.Stream(), kb.zeros(1)
        with kb.Graph() as g:
            m.add_to[1, 1](x, 1, 1, slow)
        with s:
            g.launch()
        e, live, launch = s.record(), kb.Stream(), m.add_to[1, 1, 0, s]
        for handle in s, e, g, s:
            handle.close()
        uses = {
            "stream": [
                s.synchronize,
                s.record,
                s.__enter__,
                lambda: s.call(list),
                lambda: launch(x, 1, 1),
                lambda: m.add_to[1, 1, 0, s],
                lambda: m.launch_add_on(x, 1, s),
            ],
            "event": [
                e.synchronize,
                lambda: e.done,
                lambda: live.wait(e),
                lambda: live.record().ms_since(e),
            ],
            "graph": [g.launch],
        }
        for kind, functions in uses.items():
            for use in functions:
                with pytest.raises(kb.Error, match=f"the {kind} has been closed"):
                    use()
        m.add_to[1, 1](x, 1, 1)
        assert x.item() == 2

    def test_closed_inside_its_with(self, m):
        x = kb.zeros(1)
        with kb.Stream() as s:
            s.close()
            m.add_to[1, 1](x, 1, 1)
        with kb.Graph() as g:
            g.close()
            m.add_to[1, 1](x, 1, 1)
        kb.synchronize()
        assert x.item() == 1

    def test_of_another_kind(self):
        s = kb.Stream()
        for use in s.wait, s.record().ms_since:
            for wrong in threading.Event(), s, 7:
                with pytest.raises(TypeError, match="needs a kb.Event"):
                    use(wrong)
        for use in lambda: s.call(3), kb.Event, lambda: pickle.dumps(s):
            with pytest.raises(kb.Error):
                use()

    @pytest.mark.gpu
    def test_of_another_device(self, m, device):
        elsewhere = "cuda" if device == "cpu" else "cpu"
        x, s, foreign = kb.zeros(1), kb.Stream(), kb.Stream(elsewhere)
        with kb.Graph() as g:
            pass

        def inside(scope, use):
            with scope:
                use()

        for use in (
            lambda: m.add_to[1, 1, 0, foreign](x, 1, 1),
            lambda: m.launch_add_on(x, 1, foreign),
            lambda: s.wait(foreign.record()),
            lambda: s.record().ms_since(foreign.record()),
            lambda: inside(foreign, g.launch),
            lambda: inside(foreign, lambda: m.twice.op(MAP)(x)),
            lambda: inside(kb.Graph(elsewhere), lambda: m.add_to[1, 1](x, 1, 1)),
            lambda: inside(kb.Graph(elsewhere), s.record),
        ):
            with pytest.raises(ValueError, match="is on (cpu|cuda:0).* on (cpu|cuda:0)"):
                use()
        assert x.item() == 0


@pytest.mark.usefixtures("by_default")
class TestBench:
    def test_it_times_work_that_outlasts_the_call(self, m, device):
        x, s = kb.zeros(1), kb.Stream()
        on_device = kb.bench(lambda: m.add_to[1, 1](x, 1, 1, 4_000_000), seconds=0.05)
        assert on_device.median >= on_device.least > 1  # No clock runs at 4 GHz.
        assert on_device.spread >= 0
        assert 5 <= on_device.calls < x.item()
        assert kb.bench(lambda: s.call(lambda: time.sleep(0.003)), seconds=0.05).median >= 3

    def test_mistakes(self):
        with pytest.raises(KeyError):
            kb.bench(fail)
        with pytest.raises(TypeError, match="needs a function"):
            kb.bench(None)
        with pytest.raises(ValueError, match="seconds must be over 0"):
            kb.bench(list, seconds=0)
