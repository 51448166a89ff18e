"""Host functions: their arguments and results, and every way they can fail."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by
from support.loading import module_fixture, source_path

m = module_fixture("launchers.cu")


@pytest.fixture
def a():
    return np.arange(300, dtype=np.float32)


def test_either_kind_of_launcher_takes_host_arrays(m, a):
    first, second = np.zeros_like(a), [0] * 300
    m.add(first, a, a, 300)
    assert m.add_with_copies(second, a, 300) is None
    assert first.tolist() == second == (2 * a).tolist()
    m.clear_then_add(first, a, 300)
    np.testing.assert_array_equal(first, a)


def test_stream_may_be_left_out(m, a):
    for stream in [], [None], [0]:
        c = np.zeros_like(a)
        m.add_on(*stream, c, a, 300)
        np.testing.assert_array_equal(c, 2 * a)
    with pytest.raises(TypeError, match="needs a stream, got an integer"):
        m.add_on(300, c, a, 300)


def test_structs_that_hold_arrays(m, a):
    c = m.Span(np.zeros_like(a), 300)
    m.add_spans(c, m.Span(a, 300), {"data": a, "size": 300})
    np.testing.assert_array_equal(c.data, 2 * a)


def test_launchers_and_direct_launches_share_globals(device, a):
    m = kb.load(source_path("launchers.cu"), device=device)
    m.set_bias(0.5)
    c = filled_by(m.add_kernel[3, 128], np.zeros_like(a), a, a, 300)
    assert (m.bias[...], c[1]) == (0.5, 2.5)
    assert kb.load(source_path("launchers.cu"), device=device).bias[...] == 0


def test_host_templates_share_globals(device):
    m = kb.load(source_path("launchers.cu"), device=device)
    m.calls[...], m.bias[...] = 10, 1
    out = np.zeros(2, np.int32)
    assert m.fill(out, 6, 2) == m.calls[...] == 11
    assert out.tolist() == [7, 7]


def test_static_and_inline_functions(m):
    m.gain[...] = 3
    assert (m.amplified(2), m.inlined(1)) == (6, 2)


def test_own_symbol_hides_libcs(m):
    assert m.calls_nice() == 101


@pytest.mark.parametrize(
    ("grid", "block", "message"),
    [(1, 2000, "2000 threads; this kernel allows at most 1024"), (0, 1, "at least 1 block")],
)
def test_ignored_launch_error(m, a, grid, block, message):
    with pytest.raises(kb.DeviceError, match=f"launch_sized\\(\\): .* add_kernel .*{message}"):
        m.launch_sized(a, grid, block)
    a[0] = 1
    m.launch_sized(a, 1, 1)
    assert a[0] == 2


def test_exit_after_a_failed_launch_names_the_cause(m, a):
    with pytest.raises(kb.DeviceError, match="2000 threads.*exit\\(3\\)"):
        m.launch_checked(a, 2000)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("exits", [2], "exit\\(2\\)"),
        ("exits", [0], "exit\\(0\\)"),
        ("aborts", [], "abort"),
        ("asserts", [0], "launchers.cu:\\d+: assertion `x > 0` failed"),
        ("throws", ["no luck"], "C\\+\\+ exception: no luck"),
        ("returns_status", [1], "returned cudaErrorInvalidValue"),
        ("allocate_too_much", [], "out of memory"),
    ],
)
def test_failures_raise_and_python_goes_on(m, name, args, message):
    with pytest.raises(kb.DeviceError, match=f"{name}\\(\\): .*{message}"):
        m[name](*args)
    assert m.returns_status(0) is None


def test_launcher_gets_large_shared_memory(m):
    assert filled_by(m.use_shared, kb.ref(), 20000).value == 20000


def test_raw_pointers_survive_a_reset(m, a):
    memory, c = kb.ref(None), np.zeros_like(a)
    m.allocate(memory, 300)
    assert isinstance(memory.value, kb.pointer)
    m.add(memory.value, a, a, 300)
    m.reset()
    m.download(c, memory.value, 300)
    m.release(memory.value)
    np.testing.assert_array_equal(c, 2 * a)


def test_results(m, a):
    assert (m.greeting(True), m.greeting(False)) == ("héllo", None)
    assert m.second(a) == kb.pointer(a.ctypes.data + 4)
    assert m.other(m.Color.Red) is m.Color.Green
    assert m.host_sum(a, 4) == 6


def test_calling_convention(m):
    assert m.cross((1, 0, 0), (0, 1, 0)) == (0, 0, 1)
    assert m.small(1, m.Small(2, 3, 4), m.Pair(5, 6), 0.5, (0, 0.25)) == m.Small(2.75, 4, 10)
    assert m.reversed(0, m.Large(list(range(9)))).values == list(range(8, -1, -1))
    assert m.many(*(2**i for i in range(9)), m.Pair(512, 0), 1024) == 2047


def test_references(m, a):
    quotient, rest, data = kb.ref(), kb.ref(), a[7:]
    m.divide(17, 5, quotient, rest)
    span = m.Span(data)
    m.measure(span)
    assert (quotient.value, rest.value, span.size) == (3, 2, 7)
    assert span.data is data
    with pytest.raises(TypeError, match="'quotient' \\(int &\\) needs kb.ref"):
        m.divide(17, 5, 0, rest)


def test_keywords_and_defaults(m):
    assert m.in_order(in_=1, first=5, runtime=0) == 4 + ord("c")
    message = "'runtime' must be given: its default, calls, is not a constant"
    with pytest.raises(TypeError, match=message):
        m.in_order(5, 1)


@pytest.mark.parametrize(
    ("name", "args", "message"),
    [
        ("takes_vector", [[1]], "takes const std::vector<int"),
        ("needs_function", [], "defined_elsewhere"),
        ("needs_variable", [], "variable_elsewhere"),
    ],
)
def test_uncallable_functions_say_why(m, name, args, message):
    with pytest.raises(kb.Error, match=f"{name}\\(\\): cannot be called: .*{message}"):
        m[name](*args)


def test_host_function_takes_no_launch_size(m):
    with pytest.raises(TypeError, match="it is a host function"):
        m.inlined[1, 1](1)


def test_main_is_one_more_function(m, capfd):
    assert m.main(2, ["program", "word"]) == 2
    assert capfd.readouterr().out == "main got word\n"


def test_threads_have_their_own_errors(m):
    def work(number):
        x = np.full(1000, number, np.float32)
        for _ in range(20):
            if number % 2:
                with pytest.raises(kb.DeviceError, match=f"has {2000 + number} threads"):
                    m.launch_sized(x, 1, 2000 + number)
            m.add(x, x, np.ones_like(x), 1000)
        return set(x.tolist())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(8))) == [{number + 20} for number in range(8)]
