"""Short programs of products and sums, which show what ptxas fuses."""

from .form import Form, registers, width_of
from .values import Random

# Each may stand between a product and its use. It reads a0, and writes the last result.
BETWEEN = [
    *(f"{name}.f32 d1, a0;" for name in ("sqrt.rn", "rcp.rz.ftz", "abs")),
    *(f"{name} d1, a0, a1;" for name in ("div.rn.f32", "div.s32", "div.u32", "rem.s32", "rem.u32")),
    *(
        f"{text} mov.b32 d1, a0;"
        for text in (
            "membar.gl;",
            "membar.cta;",
            "fence.acq_rel.gpu;",
            "bar.sync 0;",
            "bar.warp.sync -1;",
        )
    ),
    "shfl.sync.bfly.b32 d1, a0, 1, 31, -1;",
    "add.rn.f32 a0, a0, a1; mov.b32 d1, a0;",
    "mov.b32 d1, p0;",
    "abs.f32 p0, p0; mov.b32 d1, a0;",
    "mov.b32 p1, p0; neg.f32 p0, p1; mov.b32 d1, a0;",
    "mov.b32 d1, 0; @c add.f32 d1, p0, a3;",
    "@c mov.b32 p0, a3; mov.b32 d1, a0;",
    "mov.b32 d1, 0; @c bra skip; atom.global.exch.b32 d1, [OUT], a0; skip:",
]


def program(text, t, results):
    start = f"{{ .reg .b{width_of(t)} p<8>; .reg .pred c; setp.lt.s32 c, a6, 0;"
    return Form(f"{start} {text} }}", (t,) * results, (f"{t}:factor",) * 6 + ("random",), 128)


def tangle(seed, t, flush):
    """Every value is used. No two products have the same factors."""
    numbers = iter(Random(seed, 100).bits(32).tolist())

    def one_of(choices):
        return choices[next(numbers) % len(choices)]

    values, unused, lines, results = registers("a", 6), [], [], 0
    for i in range(one_of([1, 2, 2, 3, 4])):
        lines.append(f"mul{flush}.{t} p{i}, a{i}, a{i + 1};")
        if one_of([0, 0, 0, 1]):
            lines.append(f"neg{flush}.{t} p{i}, p{i};")
        unused.append(f"p{i}")
    products, pairs = unused.copy(), []
    for _ in range(one_of([1, 2, 3, 4])):
        pair = [one_of(products), one_of(one_of([products, values]))][:: one_of([1, -1])]
        if pair[0] != pair[1] and sorted(pair) not in pairs:
            lines.append(f"{one_of(['add', 'sub'])}{flush}.{t} d{results}, {pair[0]}, {pair[1]};")
            pairs.append(sorted(pair))
            values.append(f"d{results}")
            unused = [name for name in unused if name not in pair]
            results += 1
    for name in unused + one_of([[], [], [], [one_of(products)]]):
        lines.append(f"mov.b{width_of(t)} d{results}, {name};")
        results += 1
    return program(" ".join(lines), t, results)


def fusions():
    for text in BETWEEN:
        yield program(f"mul.f32 p0, a0, a1; {text} sub.f32 d0, p0, a2;", "f32", 2)
    for first in "", ".rn", ".ftz", ".sat":
        for second in "", ".rn", ".ftz", ".sat":
            yield program(f"mul{first}.f32 p0, a0, a1; sub{second}.f32 d0, a2, p0;", "f32", 1)
    for t, flush, count in (
        ("f32", "", 150),
        ("f32", ".ftz", 30),
        ("f64", "", 60),
        ("f16", "", 30),
        ("f16x2", "", 30),
    ):
        tangles = [tangle((t, flush, seed), t, flush) for seed in range(count)]
        # ptxas treats neg.ftz as a sum of its own, which the emulator does not imitate.
        yield from (each for each in tangles if "neg.ftz" not in each.text)
