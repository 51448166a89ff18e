"""Direct calls of functions that take and return torch::Tensor."""

import gc
import pickle
import tracemalloc
import weakref

import numpy as np
import pytest

import kernbind as kb
from support.frameworks import torch_capture
from support.loading import load_once, load_with, module_fixture, source_path

SOURCE = "tensor_functions.cu"
m = module_fixture(SOURCE)
keeper = module_fixture("kept_tensors.cu")


def floats(*values):
    return np.array(values, np.float32)


def test_results_are_the_callers_kind_of_array(xp):
    m, x = xp.ops(SOURCE), xp.array([[1, 2, 3], [4, 5, 6]])
    assert xp.list(m.add(x, x, scale=2)) == [[3, 6, 9], [12, 15, 18]]
    assert xp.list(m.second_row(x)) == [4, 5, 6]
    assert xp.list(m.copy_transposed(x)) == [[1, 4], [2, 5], [3, 6]]
    assert xp.list(m.copy_flat(x)) == [1, 2, 3, 4, 5, 6]
    assert [xp.list(y)[0] for y in m.sum_and_difference(x, x)] == [[2, 4, 6], [0, 0, 0]]
    assert m.same(x) is x
    assert m.last_of([m.add(x, x), x]) is x
    zeros, count, undefined = m.mixed(x)
    assert (xp.list(zeros), xp.read(zeros).dtype, count, undefined) == ([0, 0], np.int32, 6, None)
    assert xp.read(m.add(xp.array([]), xp.array([]))).shape == (0,)
    assert np.asarray(m.on_host(x)).tolist() == [[1, 2, 3], [4, 5, 6]]


def test_kernbinds_arrays(m, device):
    x = kb.asarray(floats([1, 2], [3, 4]), device=device)
    with kb.Stream(device):
        results = m.add(x, x), m.second_row(x), m.copy_transposed(x), m.copy_flat(x)
    assert {(type(y), y.device) for y in results} == {(kb.Array, x.device)}
    assert [y.tolist() for y in results] == [
        [[2, 4], [6, 8]],
        [3, 4],
        [[1, 3], [2, 4]],
        [1, 2, 3, 4],
    ]


def test_arguments_are_not_copied(m, device, torch, jax):
    x = torch.ones(4, 6, device=device)[1:, ::2]
    assert (m.address_of(x), m.strides_of(x)) == (x.data_ptr(), [6, 2])
    frozen = jax.device_put(floats(1, 2), jax.devices(device)[0])
    assert m.address_of(frozen) == frozen.unsafe_buffer_pointer()


def test_a_view_shares_its_arguments_memory(mutable):
    x = mutable.array([[1, 2, 0], [3, 4, 0], [5, 6, 0]])
    row = mutable.ops(SOURCE).second_row(x[1:, :2])
    row[1] = 9
    assert mutable.list(x) == [[1, 2, 0], [3, 4, 0], [5, 9, 0]]


def test_writes_reach_the_caller(mutable):
    m, x, c = mutable.ops(SOURCE), mutable.array([[1, 2], [3, 4]]), mutable.array([[0, 0], [0, 0]])
    m.add_into(c, x.T, x)
    m.wipe(x[:, 1])
    assert (mutable.list(c), mutable.list(x)) == ([[2, 5], [5, 8]], [[1, 0], [3, 0]])


def test_an_immutable_array_is_never_changed(xp):
    m, x, c = xp.ops(SOURCE), xp.array([1, 2, 3]), xp.array([7, 7, 7])
    if xp.name == "numpy":
        c.flags.writeable = False
    elif xp.name not in ("jax", "tensorflow"):
        pytest.skip("its arrays are always writable")
    for write in lambda: m.add_into(c, x, x), lambda: m.wipe(c):
        with pytest.raises(kb.Error, match="it writes to argument '[cx]', which is read-only"):
            write()
        assert xp.list(c) == [7, 7, 7]


def test_autograd_hears_of_writes_but_not_of_reads(m, device, torch):
    a, b, c = (torch.ones(2, device=device) for _ in range(3))
    m.add(a, b)
    assert (a._version, b._version) == (0, 0)
    m.add_into(c, kb.const(a), kb.const(b))
    m.wipe(b)
    assert (a._version, b._version, c._version) == (0, 1, 1)
    with pytest.raises(ValueError, match="needs a gradient"):
        m.add(a.requires_grad_(), b)


def test_resizing_an_argument(m, device, torch):
    for place in device, "cpu":
        x = torch.arange(3.0, device=place)
        m.grow(x, 1000)
        assert (x.shape, x[:3].tolist(), x.device.type) == ((1000,), [0, 1, 2], place)
        m.grow(x, 2)
        assert x.tolist() == [0, 1]
    with pytest.raises(kb.DeviceError, match="changes the shape of argument 'x' in place"):
        m.grow(floats(1), 2)
    m.grow(floats(1, 2), 2)


def test_other_parameters(m, torch):
    x = floats(1, 2)
    assert (m.maybe_biased(x).tolist(), m.maybe_biased(x, x).tolist()) == ([1, 2], [2, 4])
    made = m.make((2, 3), np.int16)
    assert (type(made), made.shape, made.dtype, made.any()) == (np.ndarray, (2, 3), np.int16, False)
    assert m.make([], torch.float64).dtype == np.float64
    assert m.describe(2, (1, 0.5), "cuda", None) == "2 1 0.5 1 -1"
    assert m.describe(0.25, [1, 2], torch.device("cpu"), torch.Size([4, 5])) == "0.25 1 2 0 2"


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda m, x: m.add(x, x[:1]), RuntimeError, r"\.cu:\d+: the sizes \[2\] and \[1\] differ"),
        (lambda m, x: m.add(x, x.astype("d")), kb.DeviceError, "Float but found Double"),
        (
            lambda m, x: m.add(x, None),
            TypeError,
            r"argument 'b' \(Tensor\) needs an array, got None",
        ),
        (lambda m, x: m.add(x, kb.pointer(8)), TypeError, "needs an array, got a kb.pointer"),
        (lambda m, x: m.add(x, x[::-1]), ValueError, "has a negative stride"),
        (lambda m, x: m.add(x, np.zeros(2, "f,f")), TypeError, "a dtype that no Tensor can have"),
        (lambda m, x: m.last_of([x, 1]), TypeError, "item 1 needs an array, got an integer"),
        (lambda m, x: m.make([1.5], "int8"), TypeError, "'sizes'.* item 0 "),
        (lambda m, x: m.make([1], "word"), ValueError, 'needs a dtype, got "word"'),
        (lambda m, x: m.make([-1], "int8"), kb.DeviceError, "negative dimension -1"),
        (lambda m, x: m.make([1 << 40, 1 << 40], "int8"), kb.DeviceError, "overflows"),
        (lambda m, x: m.describe(1, (1,), "cpu", None), TypeError, "needs 2 values, got 1"),
        (lambda m, x: m.describe(1, (1 << 40, 1), "cpu", None), OverflowError, "item 0"),
        (lambda m, x: m.describe(1, (1, 1), "tpu", None), ValueError, 'got "tpu"'),
        (lambda m, x: m.lacking(x), kb.Error, "it uses at::softmax, which .* stand-in lacks"),
        (lambda m, x: m.lacking_lambda(x), kb.Error, "at::softmax"),
        (lambda m, x: m.generic(x), kb.Error, "a template must be registered"),
        (lambda m, x: m.unconvertible(x, {"n": 1}), kb.Error, "cannot convert one of its types"),
    ],
)
def test_mistakes(m, call, error, message):
    with pytest.raises(error, match=message) as caught:
        call(m, floats(1, 2))
    assert isinstance(caught.value, kb.Error)


def test_a_warning(m):
    with pytest.warns(RuntimeWarning, match="x has 1 axes"):
        m.complain(floats(1))


def test_registered_names(m):
    x = floats(1, 2)
    assert m.plus(x, y=x).tolist() == [11, 22]
    assert "Tensor plus(Tensor x, Tensor y, float times = 10)\n\nAdds two" in m.plus.__doc__
    assert (m.twice(4), m.twice(x).tolist(), m.half(x)) == (8, [2, 4], 0.5)
    assert (m.yes(), m.no()) == ("yes!", "no!")
    assert m.clear(x) is m.unnamed(x) is m.generic_float(x=x) is x
    assert m.axpy(x, x).tolist() == [1.5, 3]
    assert m.demo.axpy(x, b=x, alpha=2).tolist() == [3, 6]
    assert m.older.minus(x, x).tolist() == [0, 0]
    assert (m.placed(x), m.host(x), m.on_cpu_only(x)) == (False, True, True)


def test_a_kernel_keeps_a_name_that_is_also_registered(m):
    x, c = floats(1, 2), floats(0, 0)
    m.add_kernel[1, 2](c, x, x, 2, 3)
    assert (c.tolist(), m.add_kernel(x, x).tolist()) == ([4, 8], [2, 4])
    assert m.add_kernel.op("a[n], b[n] -> c[n]")(x, x, 2).tolist() == [3, 6]


def test_pickling(m):
    plus, axpy = pickle.loads(pickle.dumps((m.plus, m.axpy)))
    assert (plus(floats(1), floats(1)).tolist(), axpy(floats(2), floats(2)).tolist()) == ([11], [3])


@pytest.mark.parametrize(
    ("how", "message"), [("exit", r"exit\(3\)"), ("throw", "no good"), ("check", "gave up with 1")]
)
def test_a_failed_call_holds_nothing(m, device, torch, how, message):
    x = torch.ones(2, device=device)
    with pytest.raises(kb.DeviceError, match=message):
        m.give_up(x, 1, how)
    before = used_memory(torch, device)
    for _ in range(4):
        with pytest.raises(kb.DeviceError):
            m.give_up(x, 64, how)
    assert used_memory(torch, device) - before < 32 << 20
    gone = weakref.ref(x)
    del x
    assert gone() is None


def used_memory(torch, device):
    if device == "cuda":
        return torch.cuda.memory_allocated()
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * 4096


@pytest.mark.gpu
def test_temporaries_are_freed_during_a_call(torch):
    m, x = load_once(SOURCE, "cuda"), torch.ones(1, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    assert m.churn(x, 100) == 100 * (8 << 20)
    assert 32 << 20 <= torch.cuda.max_memory_allocated() - before < 400 << 20
    assert torch.cuda.memory_allocated() == before


def test_host_temporaries_are_freed_during_a_call():
    m = load_once(SOURCE, "cpu")
    tracemalloc.start()
    try:
        m.churn(floats(1), 30)
        left, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert left < 1 << 20
    assert 32 << 20 < peak < 400 << 20


def test_a_kept_argument_stays_alive_until_it_is_forgotten(keeper, device, torch):
    x = torch.arange(3.0, device=device)
    alive = weakref.ref(x)
    keeper.keep(x)
    x += 1
    del x
    gc.collect()
    assert keeper.kept_tensor(torch.ones(1, device=device)).tolist() == [1, 2, 3]
    assert keeper.kept_tensor(floats(1)).tolist() == [1, 2, 3]
    keeper.forget(floats(1))
    assert alive() is None


def test_kept_tensors_survive_their_call(xp):
    keeper, x = xp.ops("kept_tensors.cu"), xp.array([4, 5])
    for keep in keeper.keep, keeper.keep_copy:
        keep(xp.array([1, 2, 3]))
        gc.collect()
        overwriting = [xp.array([9, 9, 9]) for _ in range(8)]
        assert xp.list(keeper.kept_tensor(overwriting[0])) == [1, 2, 3]
    keeper.forget(x)


def test_unloading_frees_what_a_static_or_an_exit_kept():
    keeper, x, y = kb.load(source_path("kept_tensors.cu"), device="cpu"), floats(1), floats(2)
    alive = [weakref.ref(x), weakref.ref(y)]
    with pytest.raises(kb.DeviceError, match="exit"):
        keeper.keep_and_exit(x, y)
    assert keeper.kept_tensor(y).tolist() == [1]
    del keeper, x, y
    gc.collect()
    assert [ref() for ref in alive] == [None, None]


def test_state_in_a_registered_lambda_is_pickled():
    m = kb.load_source(
        """
        #include <torch/extension.h>
        PYBIND11_MODULE(counting, m) {
            m.def("count", [](at::Tensor) { static int calls; return ++calls; });
            m.def("keep", [](at::Tensor x) { static at::Tensor kept = x; });
        }
        """,
        device="cpu",
    )
    assert (m.count(floats(1)), pickle.loads(pickle.dumps(m)).count(floats(1))) == (1, 2)
    m.keep(floats(1))
    with pytest.raises(kb.Error, match="holds the address of memory outside"):
        pickle.dumps(m)


def test_checks_know_a_new_tensors_size(torch):
    m = load_with("c++", SOURCE, check=True)
    assert m.add(torch.ones(3), torch.ones(3)).tolist() == [2, 2, 2]
    assert m.copy_transposed(floats([1, 2], [3, 4])).tolist() == [[1, 3], [2, 4]]
    with pytest.raises(
        kb.CheckError, match="overrun.*writes 4 bytes at offset 12 of an allocation"
    ):
        m.overrun(floats(1, 2, 3, 4))


def test_a_graph_replays_a_call(m, device):
    a, c = kb.asarray(floats(1, 2), device=device), kb.zeros(2, "float32", device)
    with kb.Graph(device) as graph:
        m.add_into(c, a, a, 2)
    assert c.tolist() == [0, 0]
    a[...] = floats(10, 20)
    graph.launch()
    assert c.tolist() == [30, 60]


@pytest.mark.gpu
def test_pytorch_captures_a_call_that_allocates(torch):
    m, x = load_once(SOURCE, "cuda"), torch.ones(2, 3, device="cuda")
    m.sum_and_difference(x.T, x.T)
    with torch_capture() as graph:
        total, _ = m.sum_and_difference(x.T, x.T)
    x.fill_(4)
    graph.replay()
    assert total.tolist() == [[8, 8]] * 3


@pytest.mark.gpu
def test_a_call_runs_on_the_callers_stream(torch):
    m, x = load_once(SOURCE, "cuda"), torch.zeros(2, 3, device="cuda")
    m.add(x.T, x.T)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        x += 1
        assert m.add(x.T, x.T).tolist() == [[2, 2]] * 3


@pytest.mark.gpu
def test_a_host_array_beside_a_gpus_is_a_cpu_tensor(torch):
    m, x = load_once(SOURCE, "cuda"), torch.ones(1)
    assert (m.where(x, x), m.where(x, x.cuda())) == ((True, True), (False, True))
    assert m.add(x, x).device.type == "cpu"
