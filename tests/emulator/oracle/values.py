"""The inputs of each form: edge values, and random values that are often near an edge.

They depend only on the seed, and not on NumPy's version or on the host."""

import functools
import math
import zlib

import numpy as np

from .form import width_of

U64 = np.uint64
FORMATS = {  # The bits of the exponent and of the fraction.
    "f64": (11, 52),
    "f32": (8, 23),
    "tf32": (8, 23),
    "f16": (5, 10),
    "bf16": (8, 7),
    "e4m3": (4, 3),
    "e5m2": (5, 2),
}
# The exponents at which some format or integer type begins or ends.
LIMITS = [-1023, -149, -133, -126, -24, -14, -9, -6, 0, 7, 8, 15, 16, 23, 31, 32, 52, 63, 64, 127]


class Random:
    """Each call gives `count` numbers, by hashing a counter."""

    def __init__(self, seed, count):
        self.count, self.next = count, zlib.crc32(repr(seed).encode()) << 31

    def bits(self, width=64):
        x = (np.arange(self.count, dtype=U64) + U64(self.next)) * U64(0x9E3779B97F4A7C15)
        self.next += self.count
        for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
            x = (x ^ x >> U64(shift)) * U64(factor)
        return x >> U64(64 - width)

    def between(self, least, most):
        return self.bits(32).astype(np.int64) % (most - least + 1) + least

    def pick(self, values):
        return np.array(values, U64)[self.between(0, len(values) - 1)]

    def mix(self, *columns):
        return np.stack(columns)[self.between(0, len(columns) - 1), np.arange(self.count)]

    def nudge(self, bits):
        return bits + self.pick([0, 0, 1, 2**64 - 1])


def for_each_warp(column):
    return np.repeat(column[::32], 32)


def edges_of(kind):
    if kind in FORMATS:
        e, f = FORMATS[kind]
        unit, bias = 1 << f, (1 << e - 1) - 1
        one, infinity = bias * unit, (2 * bias + 1) * unit
        sizes = [0, 1, unit - 1, unit, unit + 1, one - unit, one - 1, one, one + 1, one + unit // 2]
        sizes += [one + unit + unit // 4, infinity - unit, infinity - 1, infinity]
        nans = [infinity + 1, infinity + unit // 2 + 1, 2 * infinity + 2 * unit - 2]
        return sizes + [size + infinity + unit for size in sizes] + nans
    if kind == "count":
        return [0, 1, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 255, 256, 257, 2**31, 2**32 - 1]
    bits = 8 if kind in ("u8", "s8") else max(width_of(kind), 16)
    sizes = [1, 2, 3, 2 ** (bits // 2) - 1, 2 ** (bits // 2), 2 ** (bits - 1) - 1]
    return [0, 2 ** (bits - 1), *sizes, *(2**bits - size for size in sizes)]


def real(random, kind, exponents, fractions):
    e, f = FORMATS[kind]
    fields = np.clip(exponents + (1 << e - 1) - 1, 0, (1 << e) - 2).astype(U64)
    return random.bits(1) << U64(e + f) | fields << U64(f) | fractions


def draw_real(random, kind):
    e, f = FORMATS[kind]
    cut = random.between(0, f).astype(U64)  # Short fractions give ties.
    short = random.nudge(random.bits(f) >> cut << cut) & U64(2**f - 1)
    fractions = random.mix(random.bits(f), short, short, U64(2**f - 1) >> cut << cut)
    limits = np.array(LIMITS)[random.between(0, len(LIMITS) - 1)] + random.between(-2, 1)
    exponents = random.mix(limits, limits, random.between(-3, 3), random.between(-f - 2, f + 2))
    usual = real(random, kind, exponents, fractions)
    return random.mix(random.bits(e + f + 1), *[usual] * 6, random.pick(edges_of(kind)))


def draw_integer(random, kind):
    bits = width_of(kind)
    cut = random.between(0, bits - 1).astype(U64)
    small = random.bits(bits) >> cut
    short = random.nudge(random.bits(bits) >> random.between(0, bits - 1).astype(U64) << cut)
    edgy = sum(random.pick([0, 1, 127, 128, 255]) << U64(at) for at in range(0, bits, 8))
    drawn = random.mix(random.bits(bits), small, ~small, short, edgy, random.pick(edges_of(kind)))
    return drawn & U64(2**bits - 1)


def draw_matrix_item(random, kind, is_sum):
    """Each warp has one style, since a single NaN or large term would hide the others."""
    e, f = FORMATS[kind]
    least = -(1 << e - 1) + 1
    styles = [
        real(random, kind, random.between(0, 1), random.bits(1) << U64(f - 1)),
        real(random, kind, random.between(-1, 1), random.bits(f)),
        real(random, kind, random.between(-12, 4), random.bits(f)),
        real(random, kind, random.between(-3, 3) + least // (1 if is_sum else 2), random.bits(f)),
        real(random, kind, random.between(-2, 1) + least * random.between(0, 1), random.bits(f)),
        real(random, kind, random.between(-4, 0) - least // (1 if is_sum else 2), random.bits(f)),
    ]
    zeros = random.bits(1) << U64(e + f)
    styles.append(random.mix(random.pick(edges_of(kind)), *[styles[1]] * 7))
    styles.append(random.mix(draw_real(random, kind), styles[4], *[zeros] * 4))
    index = np.arange(random.count)
    return np.stack(styles)[index // 32 % len(styles), index]


def draw_members(random):
    """Splits each warp into groups, and gives each lane its group's mask."""
    groups = (random.between(0, 11) % for_each_warp(random.between(1, 3))).reshape(-1, 32)
    together = groups[:, :, None] == groups[:, None, :]
    return (together.astype(U64) << np.arange(32, dtype=U64)).sum(2, dtype=U64).ravel()


def draw(random, kind):
    kind, _, style = kind.partition(":")
    item, _, count = kind.partition("x")
    if count:
        bits = sum(FORMATS[item]) + 1 if item in FORMATS else 16
        items = [draw(random, f"{item}:{style}") for _ in range(int(count))]
        return sum(items[i] << U64(i * bits) for i in range(int(count)))
    if style in ("factor", "sum") and kind in FORMATS:
        return draw_matrix_item(random, kind, style == "sum")
    if style == "angle":  # The ISA bounds the error only for small angles.
        angles = real(random, kind, random.between(-9, 6), random.bits(23))
        return random.mix(
            angles, angles, random.pick([0, 1, 2**31, 2**31 + 1, 255 << 23, 2**32 - 1])
        )
    if style == "few":  # So that lanes often agree.
        few = random.between(0, 11) % for_each_warp(random.between(1, 4))
        return few.astype(U64) << for_each_warp(random.pick([0, width_of(kind) - 2]))
    if style == "biased":
        return (
            random.between(1, 31) < for_each_warp(random.pick([0, 16, 31, 32]).astype(int))
        ).astype(U64) << U64(31)
    if style == "lane":
        return random.bits(5)
    if kind == "members":
        return draw_members(random)
    if kind in ("sparsity", "sparsity_tf32"):
        nibbles = [4, 14] if kind == "sparsity_tf32" else [4, 8, 9, 12, 13, 14]
        return sum(random.pick(nibbles) << U64(at) for at in range(0, 32, 4))
    if kind == "count":
        return random.mix(random.bits(5), random.bits(6), random.pick(edges_of(kind)))
    if kind in ("memory", "pred", "random"):
        return random.bits(64 if kind == "memory" else 32)
    return draw_real(random, kind) if kind in FORMATS else draw_integer(random, kind)


def decode(bits, kind):
    if kind == "bf16":
        return decode(bits << U64(16), "f32")
    size = width_of(kind) // 8
    with np.errstate(invalid="ignore"):
        return bits.astype(f"u{size}").view(f"f{size}").astype(float)


def encode(values, kind):
    if kind == "bf16":
        return encode(values, "f32") >> U64(16)
    size = width_of(kind) // 8
    return np.nan_to_num(values).astype(f"f{size}").view(f"u{size}").astype(U64)


def relate(random, kind, columns):
    """Makes some sums cancel, and some products and quotients barely underflow."""
    least = math.ldexp(1, 2 - 2 ** (FORMATS[kind][0] - 1))

    def near(values):
        return random.nudge(encode(values, kind)) & U64(2 ** width_of(kind) - 1)

    with np.errstate(all="ignore"):
        a = decode(columns[0], kind)
        related = [near(a), near(-a), near(least / a), near(a / least)]
        columns[1] = random.mix(*related, *[columns[1]] * 5)
        if len(columns) > 2:
            product = a * decode(columns[1], kind)
            columns[2] = random.mix(
                near(-product), near(least - product), near(a * 0), *columns[2:] * 3
            )


@functools.lru_cache(maxsize=64)
def draw_inputs(kinds, count, seed):
    random = Random((kinds, seed), count)
    columns = [draw(random, kind) for kind in kinds]
    plain = [i for i, kind in enumerate(kinds) if kind.isalnum() and "x" not in kind]
    plain = [
        i for i in plain if kinds[i] not in ("memory", "pred", "random", "members", "sparsity")
    ]
    if len(plain) > 1 and kinds[0] == kinds[1] and kinds[0] in FORMATS:
        alike = 3 if kinds[2:3] == kinds[:1] else 2
        related = columns[:alike]
        relate(random, kinds[0], related)
        columns[:alike] = related
    # The first cases have every combination of edges, or a sample if those are too many.
    edges = [np.array(edges_of(kinds[i]), U64) for i in plain]
    if edges and math.prod(map(len, edges)) <= count // 2:
        combinations = [grid.ravel() for grid in np.meshgrid(*edges)]
    else:
        combinations = [random.pick(each)[: count // 4] for each in edges]
    for i, combination in zip(plain, combinations, strict=True):
        columns[i][: len(combination)] = combination
    for i, kind in enumerate(kinds):
        if width_of(kind) == 16:
            columns[i] = columns[i] | random.bits(16) << U64(16)
    return np.stack(columns, 1)


def inputs_of(form, seed=0, scale=1):
    """Returns a row of 64-bit words for each case. The table has the default seed and scale."""
    return draw_inputs(form.inputs, form.count * scale, seed)
