"""cuRAND, compared with Python implementations of its generators."""

import functools
import itertools
from statistics import NormalDist

import numpy as np
import pytest

import kernbind as kb
from support.calls import filled_by
from support.loading import load_once, module_fixture

XORWOW, MT19937, PHILOX, SOBOL = 101, 142, 161, {32: 201, 64: 203}
WORD, SEED = 2**32 - 1, 0x123456789ABCDEF
NAMES = "BITS UNIFORM UNIFORM_DOUBLE NORMAL NORMAL_DOUBLE LOG_NORMAL LOG_NORMAL_DOUBLE"
KINDS = {name: value for value, name in enumerate(NAMES.split())}
each_kind = pytest.mark.parametrize("kind", KINDS)

m = module_fixture("random.cu")


def shift(state):
    """Advances XORWOW's 160-bit state, in which the oldest word is the lowest."""
    oldest, newest = state & WORD, state >> 128
    oldest ^= oldest >> 2
    return state >> 32 | ((newest ^ newest << 4 ^ oldest ^ oldest << 1) & WORD) << 128


@functools.cache
def shifts(power):
    """Returns the matrix that applies `shift` 2**power times to a row of the state's bits."""
    if not power:
        return np.array([[shift(1 << i) >> j & 1 for j in range(160)] for i in range(160)], "f4")
    return shifts(power - 1) @ shifts(power - 1) % 2


def xorwow(seed, sequence, offset):
    low = ((seed & WORD) ^ 0xAAD26B49) * 1099087573
    high = (seed >> 32 ^ 0xF7DCEFDD) * 2591861531
    words = 123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low
    bits = np.array([word >> i & 1 for word in words for i in range(32)], "f4")
    for power in range(131):
        if (sequence << 67 | offset) >> power & 1:
            bits = bits @ shifts(power) % 2
    state = sum(int(bit) << i for i, bit in enumerate(bits))
    for count in itertools.count(offset + 1):
        state = shift(state)
        yield (state >> 128) + 6615241 + low + high + 362437 * count & WORD


def philox(seed, sequence, offset):
    for position in itertools.count(offset):
        a, b, c, d = ((sequence << 64 | position // 4) >> 32 * i & WORD for i in range(4))
        for i in range(10):
            first, second = a * 0xD2511F53, c * 0xCD9E8D57
            a = (second >> 32 ^ b ^ seed + i * 0x9E3779B9) & WORD
            c = (first >> 32 ^ d ^ (seed >> 32) + i * 0xBB67AE85) & WORD
            b, d = second & WORD, first & WORD
        yield (a, b, c, d)[position % 4]


def sobol(bits, dimension, index):
    """The second dimension's directions are Pascal's triangle, modulo 2."""
    point, direction = 0, 1 << bits - 1
    for i in range(bits):
        point ^= direction * ((index ^ index >> 1) >> i & 1)
        direction = direction >> 1 ^ direction * dimension
    return point


def single(word):
    return float((np.float32(word) + np.float32(0.5)) * np.float32(2**-32))


def shaped(kind, normal):
    return np.exp(0.5 + 0.25 * normal) if "LOG" in kind else normal


def results(kind, words):
    def uniform():
        if "DOUBLE" in kind:
            return ((next(words) ^ next(words) << 21) + 0.5) * 2**-53
        return single(next(words))

    while "NORMAL" not in kind:
        yield next(words) if kind == "BITS" else uniform()
    while True:
        radius, angle = np.sqrt(-2 * np.log(uniform())), 2 * np.pi * uniform()
        yield from (shaped(kind, radius * wave(angle)) for wave in (np.sin, np.cos))


def take(count, items):
    return list(itertools.islice(items, count))


def check(kind, found, expected):
    # A GPU's single normals come from its fast sine, good to about 1e-6, times a radius of up to 6.
    tolerance = 0 if "NORMAL" not in kind else 1e-13 if "DOUBLE" in kind else 2e-5
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


def test_the_references_give_what_libcurand_does():
    assert [next(xorwow(0, i, 0)) for i in range(2)] == [3179217846, 3955638199]
    assert take(2, philox(0, 0, 0)) == [1713891541, 3781805453]


@each_kind
@pytest.mark.parametrize("words", [xorwow, philox])
@pytest.mark.parametrize(
    "start", [(0, 0, 0), (SEED, 2**64 - 4, 2**64 - 7), (5, WORD, 4 * WORD + 1)]
)
def test_in_a_kernel(m, kind, words, start):
    seed, sequence, offset = start
    out = np.zeros((3, 9))
    m[words.__name__][3, 1](out, KINDS[kind], 9, *start)
    for i, row in enumerate(out):
        source = words(seed, sequence + i, offset)
        if (words, kind) == (philox, "UNIFORM_DOUBLE"):
            check(kind, row, [(word + 1) * 2**-32 for word in take(9, source)])
        else:
            check(kind, row, take(9, results(kind, source)))


@pytest.mark.parametrize("offset", [0, 3])
def test_four_at_once(m, offset):
    found = np.zeros((1, 4), "u4"), np.zeros((1, 4), "f4"), np.zeros((1, 4), "f4")
    m.philox_fours[1, 1](*found, SEED, offset)
    words = philox(SEED, 0, offset)
    for kind, row in zip(("BITS", "UNIFORM", "NORMAL"), found, strict=True):
        check(kind, row[0], take(4, results(kind, words)))


@each_kind
@pytest.mark.parametrize("offset", [0, 4099])
def test_xorwow_from_the_host(m, kind, offset):
    """4,096 subsequences take turns, each giving one result or a pair of normals."""
    width, out = 2 if "NORMAL" in kind else 1, np.zeros(20_000)
    assert m.generate(out, KINDS[kind], 6, len(out) - 6, XORWOW, SEED, offset) == 0
    for draw in 0, 2, 3, 6, 4092, 4093, 4095:
        rounds, sequence = divmod(offset + draw, 4096)
        found = out.reshape(-1, width)[draw::4096].ravel()
        check(kind, found, take(len(found), results(kind, xorwow(SEED, sequence, rounds))))


@each_kind
@pytest.mark.parametrize("offset", [0, 6])
def test_philox_from_the_host(m, kind, offset):
    """65,536 subsequences take turns, each giving four results."""
    out = np.zeros(4 * 65536 + 40)
    assert m.generate(out, KINDS[kind], 10, len(out) - 10, PHILOX, SEED, offset) == 0
    turns = np.concatenate([np.zeros(offset), out])[: len(out)].reshape(-1, 4)
    for sequence in 2, 3, 4, 9, 65535:
        found = turns[sequence::65536].ravel()
        check(kind, found, take(len(found), results(kind, philox(SEED, sequence, 0))))


def test_a_new_seed(m):
    out = filled_by(m.reseed, np.zeros(8), XORWOW, False)
    assert out.tolist() == [next(xorwow(i // 4, i, 0)) for i in range(8)]
    m.reseed(out, PHILOX, True)
    assert out.tolist() == take(4, philox(0, 0, 0)) + take(4, philox(1, 0, 0))


def quasirandom(kind, bits, dimension, index):
    point = sobol(bits, dimension, index)
    if kind == "BITS":
        return point & WORD
    if kind == "UNIFORM":
        return single(point >> bits - 32)
    if kind == "UNIFORM_DOUBLE":
        return (point + 1) * 2**-32 if bits == 32 else ((point >> 11) + 0.5) * 2**-53
    kept = 53 if bits == 64 and "DOUBLE" in kind else 32
    return shaped(kind, NormalDist().inv_cdf(((point >> bits - kept) + 0.5) / 2**kept))


@each_kind
@pytest.mark.parametrize("bits", SOBOL)
def test_sobol(m, kind, bits):
    expected = np.array([[quasirandom(kind, bits, d, 1000 + i) for i in range(40)] for d in (0, 1)])
    out = filled_by(m.sobol, np.zeros((2, 40)), KINDS[kind], 40, bits, 2, 1000)
    check(kind, out, expected)
    if (kind, bits) != ("BITS", 64):
        out = np.zeros(80)
        assert m.generate(out, KINDS[kind], 20, 60, SOBOL[bits], 2, 1000) == 0
        check(kind, np.hstack([out[:20].reshape(2, -1), out[20:].reshape(2, -1)]), expected)


def test_statuses(m):
    type_error, out_of_range, not_multiple, out = 103, 104, 105, np.zeros(8)
    assert m.generate(out, KINDS["NORMAL"], 3, 2, XORWOW, 0, 0) == not_multiple
    assert m.generate(out, KINDS["UNIFORM"], 3, 2, SOBOL[32], 2, 0) == not_multiple
    assert m.generate(out, KINDS["UNIFORM"], 2, 2, SOBOL[32], 0, 0) == out_of_range
    assert m.generate(out, KINDS["BITS"], 2, 2, SOBOL[64], 1, 0) == type_error


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m, out: m.generate(out, KINDS["BITS"], 2, 2, MT19937, 0, 0), "Mersenne Twisters"),
        (
            lambda m, out: m.generate(out, KINDS["BITS"], 3, 3, SOBOL[32], 3, 0),
            "more than two dimensions",
        ),
        (lambda m, out: m.sobol(out, KINDS["BITS"], 1, 64, 3, 0), "more than two dimensions"),
        (lambda m, out: m.reseed(out, PHILOX, False), "no curandSetGeneratorOffset"),
        (lambda m, out: m.poisson[1, 1]([0]), "Poisson"),
    ],
)
def test_what_the_cpu_refuses(call, message):
    with pytest.raises(kb.Error, match=rf"cannot run this: .*random.cu:\d+: .*{message}"):
        call(load_once("random.cu", "cpu"), np.zeros(8))
