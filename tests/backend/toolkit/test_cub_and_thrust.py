"""CUB and Thrust give the same results on every back end. On a GPU, NVIDIA's own code runs."""

from itertools import accumulate

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import kernbind as kb
from support.calls import filled_by, result
from support.loading import load_once, load_with, module_fixture

cub = module_fixture("cub.cu")
thrust = module_fixture("thrust.cu")


def integers(*shape):
    return np.random.default_rng(0).integers(-50, 50, shape, np.int32)


def chained(x):
    """The shifts of the source's Affine values, composed in order."""
    shifts = accumulate(x.tolist(), lambda shift, more: 3 * shift + more)
    return np.uint32([shift % 2**32 for shift in shifts]).view(np.int32)


def exclusive(operation, x, initial):
    return operation.accumulate([initial, *x.ravel()])[:-1].reshape(x.shape)


@pytest.mark.parametrize(("size", "spacing"), [(32, 32), (8, 8), (7, 32)])
def test_warp_forms(cub, size, spacing):
    values, out = integers(64), np.zeros((13, 64), np.int32)
    cub.run_warp_forms(out, values, size, 5)
    for first in range(0, 64, spacing):
        x, rows = values[first : first + size], out[:, first : first + size]
        assert rows[:4, 0].tolist() == [x.sum(), x[:5].sum(), x.max(), chained(x)[-1]]
        assert_array_equal(rows[4:6, ::3], [np.add.reduceat(x, range(0, size, 3))] * 2)
        scans = [x.cumsum(), exclusive(np.add, x, 0), [x.sum()] * size, exclusive(np.minimum, x, 7)]
        scans += [7 + x.cumsum(), exclusive(np.add, x, 7), [x[-1]] * size]
        assert_array_equal(rows[6:], scans)


@pytest.mark.parametrize(("threads", "valid"), [(20, 11), (70, 33), (128, 64), (1024, 1000)])
def test_block_forms(cub, threads, valid):
    items, out = integers(threads, 3), np.zeros((14, threads), np.int32)
    cub.run_block_forms(out, items, threads, valid)
    x = items[:, 0]
    reductions = [x.sum(), x[:valid].sum(), items.sum(), items.min(), x[:valid].argmax()]
    assert out[:5, 0].tolist() == reductions
    scans = [x.cumsum(), exclusive(np.add, x, 0), [x.sum()] * threads, exclusive(np.maximum, x, -7)]
    scans += [exclusive(np.add, items, 7)[:, 2], [items.sum()] * threads]
    scans += [exclusive(np.add, x, 100), 100 + x.sum() + items.cumsum()[1::3], chained(x)]
    assert_array_equal(out[5:], scans)


@pytest.mark.parametrize("threads", [32, 96, 100])
def test_a_block_smaller_than_its_class(cub, threads):
    x = np.arange(threads, dtype=np.float32)
    assert result(cub.short_block_sum, x, launch=(1, threads)) == sum(range(threads))


@pytest.mark.parametrize("striped", [False, True])
def test_load_and_store(cub, striped):
    data, sums, place = integers(192), np.zeros(64, np.int32), np.arange(192)
    owner, before = place % 64 if striped else place // 3, data.copy()
    cub.run_load_and_store(data, sums, 100, striped)
    assert_array_equal(data, before + np.where(place < 100, 1000 * owner, 0))
    assert_array_equal(sums, np.bincount(owner, np.where(place < 100, before, -1)))


def test_limits_of_the_narrow_formats(cub):
    if cub.device != "cpu" and kb._core.tools()["nvcc_version"] < 12090:
        pytest.skip("that libcu++ has no limits for half and bfloat16")
    out = filled_by(cub.limits[1, 1], np.zeros((2, 5), np.float32))
    assert out[0].tolist() == [2**-14, 65504, -65504, 2**-10, np.inf]
    assert out[1].tolist() == [2**-126, 255 * 2**120, -255 * 2**120, 2**-7, np.inf]


@pytest.mark.parametrize("n", [1, 5000])
def test_device_reductions_and_scans(cub, n):
    x, out = integers(n) * 2**25, np.zeros(5, np.int64)
    cub.device_reductions(out, x, n)
    assert out.tolist() == [x.sum(dtype=int), x.min(), x.max(), max(x.max(), 7), x.argmax()]
    x, in_place, out = integers(n), integers(n), np.zeros((3, n), np.int32)
    cub.device_scans(out, in_place, n)
    assert_array_equal(out, [x.cumsum(), np.maximum.accumulate(x), exclusive(np.minimum, x, 7)])
    assert_array_equal(in_place, exclusive(np.add, x, 0))


def test_device_radix_sort(cub):
    keys, out = np.float32(integers(5000) / 3), np.zeros(5000, np.float32)
    keys[:4] = -0.0, np.inf, 0, -np.inf
    order = np.zeros(5000, np.int32)
    cub.sort_floats_down(out, order, keys, np.arange(5000, dtype=np.int32), 5000)
    assert_array_equal(order, np.argsort(-keys, kind="stable"))
    assert_array_equal(out, keys[order])
    x = integers(5000) * 1234567
    for bits, by in ((0, 32), x), ((3, 14), x >> 3 & 2047):
        halves = np.stack([x, x])
        result = cub.sort_by_bits(halves, 5000, *bits)
        assert_array_equal(halves[result], x[np.argsort(by, kind="stable")])


def test_the_checker_holds_programs_to_cubs_rules():
    m = load_with("c++", "cub.cu", check=True)
    test_warp_forms(m, 7, 32)
    test_block_forms(m, 70, 33)
    test_block_forms(m, 128, 64)
    test_a_block_smaller_than_its_class(m, 100)
    with pytest.raises(kb.Error, match=r"(?s)race.*cub.cu:\d+"):
        m.reuses_too_soon[1, 64](kb.ref())


def test_the_rest_of_cub_runs():
    m, keys = load_once("cub.cu", "cpu"), integers(32)
    m.block_sort[1, 32](ordered := keys.copy())
    assert_array_equal(ordered, np.sort(keys))
    assert m.room_to_select(None, 10) > 0


def test_thrust_on_the_callers_arrays(thrust):
    x, y = integers(1000), np.arange(1000, dtype=np.int32)
    assert thrust.sum_of_squares(x, 1000) == (x**2).sum()
    thrust.scan_on_stream(x, y, 1000, 3)
    assert_array_equal(y, (3 * x + np.arange(1000)).cumsum())
    keys, values = x.copy(), np.arange(1000, dtype=np.float32)
    thrust.sort_pairs(keys, values, 1000)
    assert_array_equal(keys, np.sort(x))
    assert_array_equal(values, np.argsort(x, kind="stable"))


def test_thrust_sorts_floats_as_a_radix_sort_does(thrust):
    x = np.float32([np.nan, 0, 1, -0.0, -np.inf, 0])
    thrust.sort_floats(x, 6)
    assert_array_equal(x, [-np.inf, 0, 0, 0, 1, np.nan])
    assert np.signbit(x[1:4]).tolist() == [False, True, False]


def test_thrust_beside_kernels_and_the_runtime(thrust):
    assert thrust.through_vectors() == 32
    assert thrust.memory_is_the_runtimes()


def test_the_limits_of_half_beside_thrust(thrust):
    if not thrust.has_half_limits():
        pytest.skip("libcu++ has them from CUDA 12.9 on")
    assert thrust.largest_half() == 65504


def test_thrust_does_not_lose_small_terms(thrust):
    assert thrust.sum_of_ones(2**25) == pytest.approx(2**25, rel=1e-5)
