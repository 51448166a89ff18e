"""CUDA's built-in functions give the same results on every back end.

Expected values come from NumPy and the standard library, never from another back end. A run on
a real GPU therefore checks these tests, and a run on the CPU checks the stand-in headers.
"""

import math
from statistics import NormalDist

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support.calls import filled_by
from support.loading import module_fixture

# Significant bits, the exponent of the smallest step, and the largest finite value.
FLOAT32 = (24, -149, float(np.finfo(np.float32).max))
HALF = (11, -24, 65504.0)
BFLOAT16 = (8, -133, 255 * 2.0**120)
ROUNDINGS = (np.rint, np.trunc, np.ceil, np.floor)  # _rn, _rz, _ru and _rd

warp = module_fixture("warp.cu")
numbers = module_fixture("numbers.cu")
runtime = module_fixture("runtime_calls.cu")


def lanes_to_mask(lanes):
    return sum(1 << int(lane) for lane in lanes)


def per_element(kernel, rows, dtype, *inputs):
    """Runs one thread for each element, and returns the kernel's rows of results."""
    count = len(inputs[0])
    block = math.gcd(count, 64)
    out = np.zeros((rows, *inputs[0].shape), dtype)
    kernel[count // block, block](out, *inputs)
    return out


def round_to(number_format, exact, rounding=np.rint):
    """Rounds float64 values to a narrower format, and returns them as float64."""
    digits, smallest, largest = number_format
    exact = np.asarray(exact, np.float64)
    step = np.ldexp(1.0, np.maximum(np.frexp(exact)[1] - digits, smallest))
    rounded = rounding(exact / step) * step
    # A value that is too large becomes infinite, unless it is being rounded toward zero.
    inward = np.isfinite(exact) & (rounding(np.copysign(0.75, exact)) == 0)
    overflowed = np.copysign(np.where(inward, largest, np.inf), exact)
    return np.where(np.abs(rounded) > largest, overflowed, rounded)


def assert_same_numbers(actual, expected):
    """Exact equality, in which the sign of a zero counts and any NaN matches any other."""
    expected = np.asarray(expected)
    assert_array_equal(actual, expected)
    assert_array_equal(np.signbit(actual[actual == 0]), np.signbit(expected[actual == 0]))


def all_finite_halves():
    values = np.arange(0x7C00, dtype=np.uint16).view(np.float16)
    return values.astype(np.float64)


def all_finite_bfloat16s():
    values = (np.arange(0x7F80, dtype=np.uint32) << 16).view(np.float32)
    return values.astype(np.float64)


def hard_to_round(values, dtype):
    """The values, the ties between them, and the neighbours of both in `dtype`."""
    ties = values + np.diff(values, append=2 * values[-1] - values[-2]) / 2
    exact = np.concatenate([values, ties]).astype(dtype)
    near = [np.nextafter(exact, dtype(side)) for side in (0, np.inf)]
    positive = np.concatenate([exact, *near, [np.finfo(np.float32).max, np.inf, np.nan]])
    return np.resize(np.concatenate([positive, -positive]), 1 << 19).astype(dtype)


class TestBlocks:
    def test_static_shared_memory(self, warp, rng):
        x = rng.random((37, 50), np.float32)
        out = filled_by(warp.transpose[(4, 3), (16, 16)], np.zeros((50, 37), np.float32), x, 37, 50)
        assert_array_equal(out, x.T)

    @pytest.mark.parametrize("block", [1, 33, 1024])
    def test_dynamic_shared_memory_and_barriers_in_a_loop(self, warp, rng, block):
        x = rng.integers(-99, 99, (5, block), np.int32)
        out = filled_by(warp.block_prefix_sums[5, block, 4 * block], np.zeros_like(x), x)
        assert_array_equal(out, x.cumsum(axis=1))

    @pytest.mark.parametrize(("first", "end"), [(0, 64), (96, 256), (5, 77)])
    def test_a_barrier_does_not_wait_for_threads_that_returned(self, warp, first, end):
        x = np.arange(1, 257, dtype=np.int32)
        out, expected = np.zeros_like(x), np.zeros_like(x)
        expected[first:end] = x[first:end][::-1]
        warp.reverse_a_range[1, 256](out, x, first, end)
        assert_array_equal(out, expected)

    @pytest.mark.parametrize("count", [0, 1, 69, 70])
    def test_barriers_that_vote(self, warp, rng, count):
        flags = rng.permutation(np.where(np.arange(70) < count, -4, 0)).astype(np.int32)
        out = filled_by(warp.block_votes[1, (7, 5, 2)], np.zeros((3, 70), np.int32), flags)
        assert_array_equal(out.T, [[count, count == 70, count > 0]] * 70)


class TestWarps:
    @pytest.mark.parametrize("dtype", ["int32", "int64", "float32", "float64"])
    @pytest.mark.parametrize("width", [1, 2, 8, 32])
    def test_shuffles(self, warp, rng, dtype, width):
        x = rng.uniform(-1, 1, 96) * 2.0 ** (8 * np.dtype(dtype).itemsize - 2)
        x = x.astype(dtype)
        i = np.arange(96)
        first = i // width * width
        for operand in [0, 1, 5, 16, 31]:
            out = np.zeros((4, 96), dtype)
            getattr(warp, f"shuffle_{dtype}")[1, (8, 4, 3)](out, x, operand, width)
            sources = [
                first + operand % width,
                np.where(i - operand >= first, i - operand, i),
                np.where(i + operand < first + width, i + operand, i),
                np.where((i ^ operand) < first + width, i ^ operand, i),
            ]
            assert_array_equal(out, x[np.array(sources)], err_msg=f"operand {operand}")

    @pytest.mark.parametrize("mask", [0xFFFFFFFF, 0x0000FFFF, 0xAAAAAAAA, 0x80000001, 0x00000100])
    def test_votes_matches_and_reductions_under_a_mask(self, warp, rng, mask):
        x = rng.integers(-3, 4, 64, np.int32)
        x[32:] = 2
        out = filled_by(warp.warp_teams[1, 64], np.zeros((12, 64), np.uint32), x, mask)
        has_reductions = warp.device == "cpu" or out[7].any()  # Code for sm_75 or older has none.
        inside = np.array([mask >> lane & 1 for lane in range(32)])
        for i in range(64):
            lanes = np.flatnonzero(inside == inside[i % 32])
            team = x[i // 32 * 32 + lanes]
            same = (team == x[i]).all()
            expected = [
                lanes_to_mask(lanes[team > 0]),
                (team > 2).any(),
                (team > -3).all(),
                team[0],
                lanes_to_mask(lanes[team == x[i]]),
                lanes_to_mask(lanes) if same else 0,
                same,
            ]
            unsigned = team.view(np.uint32)
            reduced = team.sum(), team.min(), unsigned.max(), np.bitwise_xor.reduce(team)
            expected += [1, *reduced] if has_reductions else [0] * 5
            assert out[:, i].tolist() == [int(value) % 2**32 for value in expected], f"thread {i}"

    def test_syncwarp_orders_shared_memory(self, warp):
        x = np.arange(128, dtype=np.int32).reshape(4, 32)
        values = x.copy()
        warp.rotate_within_warps[1, 128](values, 5)
        assert_array_equal(values, np.roll(x, -5, axis=1))

    def test_activemask_holds_the_caller_and_nobody_from_another_branch(self, warp):
        odd, even = np.zeros(16, np.uint32), np.zeros(16, np.uint32)
        warp.active_in_branches[1, 32](odd, even, 2)
        own = (1 << 2 * np.arange(16)).astype(np.uint32)
        assert (even & own).all()
        assert (odd & own << 1).all()
        assert not (even & 0xAAAAAAAA).any()


class TestAtomics:
    def test_shared_and_global_histogram(self, warp, rng):
        x = rng.integers(0, 256, 100_000, np.uint8)
        bins = filled_by(warp.histogram[24, 96], np.zeros(256, np.uint32), x, x.size)
        assert_array_equal(bins, np.bincount(x, minlength=256))

    def test_integers(self, warp, rng):
        x = rng.integers(-9999, 9999, 1 << 16, np.int32)
        cells = np.array([0, 0, 0, 0, -1, 0, 0], np.int32)
        counters, wide = np.zeros(2, np.uint32), np.zeros(1, np.uint64)
        warp.integer_atomics[512, 128](cells, counters, wide, x)
        assert cells.tolist() == [
            x.sum(),
            -x.sum(),
            x.min(),
            x.max(),
            np.bitwise_and.reduce(x | 0x5550),
            np.bitwise_or.reduce(x & 0x5550),
            np.bitwise_xor.reduce(x),
        ]
        assert counters.tolist() == [x.size % 17, -x.size % 17]
        assert int(wide[0]) == (int(x.sum()) << 20) % 2**64

    def test_floats(self, warp, rng):
        x = rng.integers(0, 99, 1 << 16).astype(np.float32)  # Exact sums, in any order.
        single, twice, largest = np.zeros(1, np.float32), np.zeros(1), np.zeros(1, np.float32)
        warp.real_atomics[512, 128](single, twice, largest, x)
        assert [single[0], twice[0], largest[0]] == [x.sum(), x.sum(), x.max()]

    def test_each_old_value_is_returned_once(self, warp):
        n = 1 << 16
        tickets, displaced = np.zeros((2, n), np.int32)
        cells = np.zeros(2, np.int32)
        warp.take_tickets[512, 128](tickets, displaced, cells)
        assert_array_equal(np.sort(tickets), np.arange(n))
        assert_array_equal(np.sort(np.append(displaced, cells[1])), np.arange(n + 1))

    def test_a_fence_publishes_to_the_last_block(self, warp, rng):
        x = rng.integers(0, 99, (200, 32), np.int32)
        total = np.zeros(1, np.int32)
        warp.last_block_sums[200, 32](total, np.zeros(200, np.int32), np.zeros(1, np.uint32), x)
        assert total[0] == x.sum()


class TestCooperativeGroups:
    @pytest.mark.parametrize("size", [4, 32])
    def test_tiles(self, warp, rng, size):
        x = rng.integers(-99, 99, (96 // size, size), np.int32)
        out = np.zeros((13, *x.shape), np.int32)
        getattr(warp, f"tiles_of_{size}")[1, (16, 6)](out, x)
        rank = np.arange(size)
        expected = [
            rank,
            np.arange(len(x))[:, None],
            len(x),
            x[:, 3:4],
            x[:, np.maximum(rank - 1, 0)],
            x[:, np.where(rank + 2 < size, rank + 2, rank)],
            x[:, rank ^ 1],
            ((x > 0) << rank).sum(axis=1, keepdims=True).astype(np.int32),
            x.sum(axis=1, keepdims=True),
            x.min(axis=1, keepdims=True),
            x.max(axis=1, keepdims=True),
            x.cumsum(axis=1),
            x.cumsum(axis=1) - x,
        ]
        assert_array_equal(out, np.broadcast_arrays(*expected))

    def test_a_function_takes_a_block_or_a_tile(self, warp, rng):
        x = rng.integers(0, 99, 64, np.int32)
        out = filled_by(warp.sums_by_any_group[1, 64], np.zeros((2, 64), np.int32), x, 16)
        assert_array_equal(out[0], x.sum())
        assert_array_equal(out[1], x.reshape(4, 16).sum(axis=1).repeat(16))

    def test_coalesced_threads(self, warp, rng):
        x = rng.integers(-99, 99, 1000, np.int32)
        out, count = np.zeros_like(x), np.zeros(1, np.int32)
        warp.keep_positive[13, 80](out, count, x, x.size)
        assert_array_equal(np.sort(out[: count[0]]), np.sort(x[x > 0]))

    def test_ranks_in_the_grid(self, warp):
        out = filled_by(warp.grid_ranks[(3, 2), (5, 4)], np.zeros(6 * 20, np.int32))
        assert_array_equal(out, np.arange(out.size))


class TestMath:
    @pytest.mark.parametrize(
        ("kernel", "dtype", "rtol"),
        [("float_functions", np.float32, 2e-6), ("double_functions", np.float64, 1e-12)],
    )
    def test_functions_that_libm_lacks(self, numbers, kernel, dtype, rtol):
        x = (np.arange(256) + 0.5) / 32
        erfc = np.vectorize(math.erfc)
        expected = [
            x**-0.5,
            1 / np.cbrt(x),
            np.sin(np.pi * x),
            np.cos(np.pi * x),
            erfc(x / math.sqrt(2)) / 2,
            np.exp(x * x) * erfc(x),
            1 / np.hypot(x, 2),
            np.sqrt(x * x + 5),
            10**x,
        ]
        out = per_element(getattr(numbers, kernel), 9, dtype, x.astype(dtype))
        assert_allclose(out, expected, rtol=rtol)

    def test_sinpi_and_cospi_are_exact_at_multiples_of_a_half(self, numbers):
        x = np.array([0.5, 1, 1.5, 2, -0.5, -1, 1e15 + 1, 1e15 + 0.5])
        out = per_element(numbers.double_functions, 9, np.float64, x)
        assert_array_equal(out[2], [1, 0, -1, 0, -1, 0, 0, 1])
        assert_array_equal(out[3], [0, -1, 0, 1, 0, -1, -1, 0])

    def test_inverse_error_functions(self, numbers):
        p = np.concatenate([np.logspace(-300, -2, 64), np.linspace(0.02, 0.999, 64)])
        erfinv, erfcinv, normcdfinv = per_element(numbers.inverse_functions, 3, np.float64, p)
        quantile = np.vectorize(NormalDist().inv_cdf)
        assert_allclose(np.vectorize(math.erf)(erfinv), p, rtol=1e-13)
        assert_allclose(erfcinv, -quantile(p / 2) / math.sqrt(2), rtol=1e-13)
        assert_allclose(normcdfinv, quantile(p), rtol=1e-13)

    def test_inverse_error_functions_at_their_limits(self, numbers):
        out = per_element(numbers.inverse_functions, 3, np.float64, np.array([-1.0, 0, 1, 2]))
        inf, nan = np.inf, np.nan
        assert_array_equal(out, [[-inf, 0, inf, nan], [nan, inf, 0, -inf], [nan, -inf, inf, nan]])

    def test_fast_intrinsics(self, numbers):
        x = np.arange(1, 193) / 64
        functions = [np.exp, np.log, np.log2, np.sin, np.cos]
        expected = [f(x) for f in functions] + [x**1.5, np.pi / x, np.clip(x - 1, 0, 1)]
        out = per_element(numbers.fast_functions, 8, np.float32, x.astype(np.float32))
        assert_allclose(out, expected, rtol=1e-5, atol=2e-6)

    def test_min_and_max_ignore_a_nan(self, numbers):
        a, b = np.array([[1, np.nan, 3, np.nan], [2, 5, np.nan, np.nan]], np.float32)
        out = per_element(numbers.extremes, 2, np.float32, a, b)
        assert_array_equal(out, [np.fmin(a, b), np.fmax(a, b)])

    def test_conversions_to_integers_saturate(self, numbers):
        x = np.array([0.5, 1.5, 2.5, 2.7, 2**31 - 128, 2**31, 2**32, 1e30, np.inf, np.nan])
        x = np.concatenate([x, -x])
        expected = [
            np.nan_to_num(np.clip(rounding(x), limits.min, limits.max))
            for limits in (np.iinfo(np.int32), np.iinfo(np.uint32))
            for rounding in ROUNDINGS
        ]
        out = per_element(numbers.float_to_integers, 8, np.int64, x.astype(np.float32))
        assert_array_equal(out, expected)

    def test_directed_rounding(self, numbers, rng):
        a, b = (rng.uniform(1, 99, (2, 256)) * rng.choice([-1, 1], (2, 256))).astype(np.float32)
        whole = rng.integers(-(2**31), 2**31, 256, np.int32)
        wide = a.astype(np.float64)
        expected = [
            round_to(FLOAT32, exact, rounding)
            for exact in (wide + b, wide * b, wide * b, whole)
            for rounding in ROUNDINGS
        ]
        out = per_element(numbers.rounded_floats, 16, np.float32, a, b, whole)
        assert_array_equal(out, expected)

    def test_fmul_rn_is_never_fused(self, numbers, rng):
        a, b = rng.uniform(1, 2, (2, 256)).astype(np.float32)
        separate, fused = per_element(numbers.product_errors, 2, np.float32, a, b, a * b)
        assert_array_equal(separate, 0)
        assert_array_equal(fused, a.astype(np.float64) * b - a * b)

    def test_integer_intrinsics(self, numbers, rng):
        a, b = rng.integers(0, 2**32, (2, 64), np.uint32)
        a[:4] = [0, 1, 2**31, 2**32 - 1]
        out = per_element(numbers.integer_intrinsics, 13, np.uint32, a, b)
        for results, x, y in zip(out.T, a.tolist(), b.tolist(), strict=True):
            both = np.array([x, y], np.uint32)
            signed, signed_bytes = both.view(np.int32).tolist(), both.view(np.int8).astype(int)
            expected = [
                x.bit_count(),
                32 - x.bit_length(),
                (x & -x).bit_length(),
                int(f"{x:032b}"[::-1], 2),
                x * y >> 32,
                signed[0] * signed[1] >> 32,
                (x % 2**24) * (y % 2**24),
                abs(x - y) + 7,
                both.view(np.uint8)[[0, 7, 1, 4]].view(np.uint32)[0],
                y << 8 | x >> 24,
                y,
                signed_bytes[:4] @ signed_bytes[4:] + 7,
                min(x, y),
            ]
            assert results.tolist() == [int(value) % 2**32 for value in expected], (x, y)


class TestVectors:
    def test_sizes_and_alignments(self, numbers):
        out = filled_by(numbers.vector_layouts[1, 1], np.zeros((10, 2), np.int32))
        assert out[:, 0].tolist() == [3, 4, 4, 8, 8, 12, 16, 16, 24, 4]
        assert out[:, 1].tolist() == [1, 4, 4, 8, 8, 4, 16, 16, 8, 4]

    def test_loads_and_stores(self, numbers, rng):
        pixels, weights = rng.integers(0, 256, (64, 3), np.uint8), rng.random((64, 4), np.float32)
        out = filled_by(numbers.weigh_pixels[2, 32], np.zeros_like(weights), pixels, weights)
        assert_array_equal(out[:, :3], pixels[:, ::-1] * weights[:, :3])
        assert_array_equal(out[:, 3], weights[:, 3])

    def test_complex_numbers(self, numbers, rng):
        a, b = rng.standard_normal((2, 64, 2), np.float32)
        out = per_element(numbers.complex_arithmetic, 3, np.float32, a, b)
        x, y = a.view(np.complex64), b.view(np.complex64)
        expected = [x * y, x / y, x.conj() + abs(y)]
        assert_allclose(out.view(np.complex64), expected, rtol=1e-5, atol=1e-6)


class TestSixteenBitFloats:
    def test_every_value_widens(self, numbers):
        bits = np.arange(1 << 16, dtype=np.uint16)
        half, bfloat16 = per_element(numbers.widen, 2, np.float32, bits)
        with np.errstate(invalid="ignore"):  # Some of the NaNs signal.
            assert_same_numbers(half, bits.view(np.float16))
            assert_same_numbers(bfloat16, (bits.astype(np.uint32) << 16).view(np.float32))

    def test_float_to_half(self, numbers):
        x = hard_to_round(all_finite_halves(), np.float32)
        out = per_element(numbers.float_to_half, 4, np.float16, x)
        assert_same_numbers(out, [round_to(HALF, x, rounding) for rounding in ROUNDINGS])

    def test_float_to_bfloat16(self, numbers):
        x = hard_to_round(all_finite_bfloat16s(), np.float32)
        out = per_element(numbers.float_to_bfloat16, 4, np.float32, x)
        assert_same_numbers(out, [round_to(BFLOAT16, x, rounding) for rounding in ROUNDINGS])

    def test_double_to_half_rounds_once(self, numbers):
        x = hard_to_round(all_finite_halves(), np.float64)
        out = per_element(numbers.double_to_half, 1, np.float16, x)
        assert_same_numbers(out[0], round_to(HALF, x))

    @pytest.mark.parametrize(
        ("kernel", "number_format"), [("half_arithmetic", HALF), ("bfloat16_arithmetic", BFLOAT16)]
    )
    def test_arithmetic(self, numbers, rng, kernel, number_format):
        numbers.architecture[1, 1](architecture := [0])
        if number_format == BFLOAT16 and architecture[0] < 800:
            pytest.skip("code for sm_75 or older has no bfloat16 arithmetic")
        x, y = round_to(number_format, rng.uniform(-20, 20, (2, 1024)))
        exact = [x + y, x - y, x * y, x * y + y, np.maximum(x, y), abs(x), -x, x < y, np.trunc(x)]
        exact.append(x[np.arange(1024) ^ 1])
        a, b = x.astype(np.float32), y.astype(np.float32)
        out = per_element(getattr(numbers, kernel), 10, np.float32, a, b)
        assert_array_equal(out, round_to(number_format, exact))

    def test_pairs(self, numbers, rng):
        a, b = rng.uniform(-20, 20, (2, 64, 2)).astype(np.float16)
        out = per_element(numbers.half_pairs, 5, np.float16, a, b)
        assert_array_equal(out, [a + b, a * b, a > b, a[:, ::-1], np.c_[a[:, 1], b[:, 0]]])

    def test_atomics(self, numbers):
        neighbours, pair = np.zeros(2, np.float16), np.zeros((1, 2), np.float16)
        numbers.half_atomics[32, 32](neighbours, pair)
        assert neighbours.tolist() == [512, 512]
        assert pair.tolist() == [[1024, -2048]]


class TestRuntimeCalls:
    def test_device_pinned_and_managed_memory(self, runtime, rng):
        x = rng.random(1000, np.float32)
        out = filled_by(runtime.through_each_memory, np.zeros_like(x), x, x.size)
        assert_array_equal(out, 8 * x)

    def test_memset(self, runtime):
        rows = filled_by(runtime.fill_bytes, np.zeros((4, 10), np.uint8), 10, 7, 3)
        assert rows.tolist() == [[255] * 7 + [1] * 3] * 3 + [[0] * 10]

    def test_pitched_memory(self, runtime, rng):
        x = rng.random((9, 37), np.float32)
        out = filled_by(runtime.through_pitched, np.zeros_like(x), x, 9, 37)
        assert_array_equal(out, x + np.arange(9, dtype=np.float32)[:, None])

    def test_symbols(self, runtime):
        x = np.arange(-10, 10, dtype=np.float32)
        values = x.copy()
        assert runtime.through_symbols(values, 20) == 20
        assert_array_equal(values, np.polyval([4, 3, 2, 1], x))

    def test_streams_ordered_by_an_event(self, runtime):
        values = np.arange(1000, dtype=np.float32)
        runtime.across_streams(values, values.size)
        assert_array_equal(values, 6 * np.arange(1000))

    def test_events_measure_time(self, runtime):
        values = np.ones(1 << 18, np.float32)
        assert 0 < runtime.milliseconds_to_scale(values, values.size) < 60_000

    def test_occupancy_and_launch_by_argument_array(self, runtime):
        values = np.arange(3000, dtype=np.float32)
        runtime.scale_by_occupancy(values, 0.5, values.size)
        assert_array_equal(values, np.arange(3000) / 2)

    def test_opting_in_to_more_shared_memory(self, runtime):
        values = np.arange(15_000, dtype=np.float32)
        runtime.reverse_with_opt_in(values, values.size)
        assert_array_equal(values, np.arange(15_000)[::-1])

    def test_device_properties(self, runtime):
        out = filled_by(runtime.describe_device, np.zeros(7, np.int32))
        assert out[:5].tolist() == [32, 1024, 64, 65535, 48 * 1024]
        assert out[5] == out[6] > 0

    @pytest.mark.parametrize(
        ("which", "name"),
        [
            (0, "cudaErrorMemoryAllocation"),
            (1, "cudaErrorInvalidDevice"),
            (2, "cudaErrorInvalidValue"),
            (3, "cudaErrorInvalidSymbol"),
            (4, "cudaErrorInvalidMemcpyDirection"),
        ],
    )
    def test_mistakes(self, runtime, which, name):
        assert runtime.name_of_mistake(which) == name

    def test_an_error_stays_until_it_is_taken(self, runtime):
        history = filled_by(runtime.last_error_history, np.zeros(3, np.int32))
        assert history.tolist() == [101, 101, 0]

    def test_error_strings(self, runtime):
        strings = [runtime.error_string(status) for status in range(3)]
        assert strings == ["no error", "invalid argument", "out of memory"]
