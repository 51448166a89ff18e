"""With check=True, each kind of fault is reported at its line, and correct kernels pass."""

import functools
import re

import numpy as np
import pytest

import kernbind as kb
from support.calls import int_zeros, pickled_copy
from support.frameworks import make_framework
from support.loading import load_with, source_path
from support.ops import MAP


def checked(name):
    return load_with("c++", name, check=True)


@pytest.fixture
def m():
    return checked("faulty.cu")


def at(comment):
    lines = source_path("faulty.cu").read_text().splitlines()
    (number,) = (i for i, line in enumerate(lines, 1) if line.endswith(f"// {comment}"))
    return f" at {source_path('faulty.cu')}:{number}"


def thread(index, block=0):
    return f"thread ({index}, 0, 0) of block ({block}, 0, 0)"


def finds(*parts):
    return pytest.raises(kb.CheckError, match=".*".join(map(re.escape, parts)))


def test_an_overrun_is_stopped_before_it_lands(m):
    whole, x = np.full(301, 5, np.float32), np.ones(300, np.float32)
    with finds(
        f"off_by_one(): overrun{at('writes past y')}: {thread(44, 2)} writes 4 bytes at offset "
        "1200 of argument 'y', which has 1200"
    ):
        m.off_by_one[3, 128](whole[:300], x, 300)
    assert whole[300] == 5
    m.off_by_one[3, 128](whole, x, 300)
    assert whole.tolist() == [1] * 300 + [-1]


@pytest.mark.parametrize(
    "make", [lambda x: x, lambda x: x.tolist(), lambda x: kb.asarray(x, device="cpu")]
)
@pytest.mark.parametrize("index", [-1, 4])
def test_one_element_either_side_of_an_argument(m, make, index):
    x, y = make(np.arange(4, dtype=np.float32)), kb.ref()
    with finds(f"overrun{at('reads x')}", f"reads 4 bytes at offset {4 * index} of argument 'x'"):
        m.reads_at[1, 1](y, x, index)
    m.reads_at[1, 1](y, x, 3)
    assert y.value == 3


def test_other_ways_out_of_an_argument(m):
    y = np.zeros(4, np.float32)
    with finds(at("writes a byte"), "1 byte at offset 5 of argument 'y', which has 5"):
        m.writes_byte[1, 1](np.zeros(5, np.uint8), 5)
    with finds(f"overrun{at('reads a vector')}", "of argument 'x', which has 28"):
        m.reads_vector[1, 1](y, np.zeros(7, np.float32), 4)
    with finds(at("copies"), "writes 1 byte at offset 100 of argument 'y'"):
        m.copies[1, 1](np.zeros(100, np.int8), np.zeros(200, np.int8), 101)
    with finds(f"invalid access{at('reads x')}", "through a null pointer"):
        m.reads_at[1, 1](y, None, 1)
    with finds("in its launch of writes_byte", at("writes a byte"), "offset 9 of argument 'y'"):
        m.child_overruns[1, 1](np.zeros(9, np.uint8), 9)
    with finds(f"write to read-only memory{at('writes an input')}", "argument 'x'"):
        m.writes_input[1, 1](y)
    assert not y.any()


def test_a_raw_address_has_no_known_end(m):
    y = np.zeros(8, np.uint8)
    m.writes_byte[1, 1](kb.pointer(y.ctypes.data), 7)
    assert y[7] == 1


def test_allocations(m):
    m.on_allocation(100, 99, False)
    for size, index in (100, 100), (512, 512), (100, -1):
        with finds(
            "in its kernel writes_byte", f"offset {index} of an allocation, which has {size}"
        ):
            m.on_allocation(size, index, False)
    with finds(at("writes a byte")):
        m.on_allocation(100, 0, True)
    with finds("invalid access", "or the host's"):
        m.on_host_memory()
    m.on_device_heap[1, 1](kb.ref(), 2)
    with finds(f"overrun{at('writes the heap')}: {thread(0)}"):
        m.on_device_heap[1, 1](kb.ref(), 3)


def test_copies_by_host_code(m):
    y = np.ones(20, np.float32)
    with finds("host code reads 44 bytes at offset 0 of an allocation, which has 40"):
        m.copies_back(y, 10, 11)
    with finds("host code writes 44 bytes at offset 0 of argument 'y', which has 40"):
        m.copies_back(y[:10], 11, 11)
    assert y.all()


@pytest.mark.parametrize(
    ("what", "size", "line", "message"),
    [
        (0, 16, "indexes shared", "offset 64 of the shared variable 'first', which has 64"),
        (2, 4, "indexes local", "writes 4 bytes at offset 16 of"),
        (3, 10, "indexes dynamic", "offset 40 of dynamic shared memory, which has 40"),
        (4, 16, "stores", "offset 64 of the shared variable 'first', which has 64"),
        (5, 16, "stores", "offset 64 of the shared variable 'second', which has 64"),
        (6, 8, "stores", "offset 32 of the variable 'table', which has 32"),
    ],
)
def test_shared_local_and_device_arrays(m, what, size, line, message):
    run = functools.partial(m.overruns[1, 1, 40], kb.ref(), what)
    run(size - 1)
    with finds(f"overrun{at(line)}: {thread(0)}", message):
        run(size)
    with finds(f"overrun{at(line)}"):
        run(-1)


def test_a_local_array_behind_a_pointer(m):
    m.overruns_local_by_pointer[1, 1](kb.ref(), 4)
    with finds(f"overrun{at('fills')}: {thread(0)}"):
        m.overruns_local_by_pointer[1, 1](kb.ref(), 5)


def test_misaligned_vectors(m):
    y, x = np.zeros(4, np.float32), np.arange(12, dtype=np.float32)
    with finds(f"misaligned access{at('reads a vector')}", "reads 16 bytes", "lies 8 bytes past"):
        m.reads_vector[1, 1](y, x, 2)
    with finds(f"misaligned access{at('writes halves')}", "lies 2 bytes past"):
        m.writes_halves[1, 1](np.zeros(4, np.float16), 1)
    with finds(f"misaligned access{at('writes a vector')}", "lies 8 bytes past"):
        load_with("c++", "faulty.cu").writes_vector[1, 1](x, 2)  # A checked build splits the store.
    m.reads_vector[1, 1](y, x, 4)
    assert y.tolist() == [4, 5, 6, 7]


def test_races_on_shared_memory(m):
    with finds(
        "race" + at("reads another's") + f": {thread(0)} reads the shared variable 'values' "
        f"at byte 252, and {thread(63)} writes it{at('writes its slot')}; put "
        "__syncthreads()"
    ):
        m.lacks_barrier[1, 64](int_zeros(64))
    with finds(f"race{at('refills')}: {thread(0)} writes", f"{thread(32)} reads it{at('uses')}"):
        m.lacks_second_barrier[1, 64](int_zeros(64))
    for width in 16, 32:
        with finds("race", at("offers"), "between them"):
            m.syncs_too_few[1, 64](int_zeros(64), width)
    m.syncs_too_few[1, 64](int_zeros(64), 8)


def test_races_on_global_memory(m):
    with finds(f"race{at('adds')}: {thread(0)} writes argument 'total'", thread(1), "__syncwarp"):
        m.lacks_atomic[1, 2](int_zeros(1))
    with finds(f"{thread(0, 1)} reads", f"{thread(0)} writes it{at('adds')}", "orders blocks"):
        m.lacks_atomic[2, 1](int_zeros(1))
    with finds(f"race{at('counts')}: {thread(0, 1)} atomically changes", at("clears")):
        m.clears_while_counting[2, 1](int_zeros(1))
    with finds(f"race{at('writes its byte')}", "at byte 3", at("writes the word")):
        m.shares_a_byte[1, 64](np.zeros(1, np.uint32))
    for in_block in False, True:
        with finds(f"race{at('collects')}: {thread(0, 2)} reads argument 'parts'", at("publishes")):
            m.lacks_fence[3, 1](int_zeros(3), kb.ref(), kb.ref(), in_block)


def test_a_racing_write_does_not_stay(m):
    y = int_zeros(1)
    with finds(f"race{at('overwrites')}: {thread(0, 1)} writes", f"{thread(0)} writes it"):
        m.writes_one_slot[2, 1](y)
    assert y[0] == 7


def test_divergence(m):
    y = int_zeros(64)
    with finds(f"divergent barrier{at('some wait')}: {thread(0)} waits", f"{thread(16)} went past"):
        m.barrier_in_branch[1, 64](y)
    with finds(
        f"divergent barrier{at('the first half waits')}",
        f"{thread(32)} waits at another{at('the second half waits')}",
    ):
        m.two_barriers[1, 64](y)
    m.uneven_loop[1, 64](y, 128)
    with finds(f"divergent barrier{at('waits each round')}", f"{thread(36)} went past"):
        m.uneven_loop[1, 64](y, 100)
    with finds(f"deadlock{at('shuffles')}: {thread(0)}", "0xffffffff"):
        m.wrong_mask[1, 32](y, False)
    with finds(f"{at('shuffles')}: {thread(16)} is not in its own mask"):
        m.wrong_mask[1, 32](y, True)


@pytest.mark.parametrize("dynamically", [False, True])
def test_unwritten_shared_memory(m, dynamically):
    m.reads_unwritten[2, 64, 256](int_zeros(128), 64, dynamically)
    with finds(
        f"unwritten shared memory{at('reads what was filled')}: {thread(0, 1)} reads", "byte 252"
    ):
        m.reads_unwritten[2, 64, 256](int_zeros(128), 63, dynamically)
    with finds(f"unwritten shared memory{at('counts in shared')}", "'count'"):
        m.counts_in_unwritten[1, 8](int_zeros(8))


def test_unwritten_outputs(m):
    op, x = m.skips_some.op(MAP), np.zeros(1000, np.float32)
    assert not op(x, 2000).any()
    with finds("unwritten output: 1 of the 1000 elements of 'y' was never", "index 599 on"):
        op(x, 600)
    assert not m.skips_some.op(MAP, zeros=["y"])(x, 600).any()
    contract, launch = "x[n] -> counts[4]", {"grid": 1, "block": 8}
    with finds(f"unwritten output{at('bins')}", "zeros="):
        m.histogram.op(contract, **launch)(int_zeros(8))
    zeroed = m.histogram.op(contract, zeros=["counts"], **launch)
    assert zeroed(int_zeros(8)).tolist() == [8, 0, 0, 0]


@pytest.mark.parametrize("name", ["torch", "jax", "tensorflow"])
def test_an_op_is_checked_in_a_framework(name, require, jax):
    xp = make_framework(name, "cpu", require)
    op = checked("faulty.cu").off_by_one.op(MAP)
    # JAX and TensorFlow raise errors of their own.
    with jax.default_device(jax.devices("cpu")[0]), pytest.raises(Exception, match="overrun at "):
        xp.read(op(xp.array([1, 2])))


def test_a_fault_has_its_line(m):
    with finds(f"integer division by zero{at('divides')} in {thread(0)}"):
        m.divides[1, 1](int_zeros(1), 0)


def test_checks_need_the_cpu(monkeypatch):
    monkeypatch.setenv("KERNBIND_DEVICE", "cuda")
    with pytest.raises(ValueError, match="checks run on the CPU, and this is for cuda:0"):
        kb.load(source_path("faulty.cu"), check=True, device="cuda")
    m = pickled_copy(checked("faulty.cu"))
    assert m.device == "cpu"
    with finds("race"):
        m.lacks_atomic[1, 2](int_zeros(1))


@pytest.mark.gpu
def test_device_arrays_are_not_run_unchecked():
    with pytest.raises(ValueError, match="checks run on the CPU"):
        checked("faulty.cu").lacks_atomic[1, 2](kb.zeros(1, np.int32, device="cuda"))
