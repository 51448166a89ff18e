"""Random programs give the same results in device code as in host code.

Each thread runs its own path through branches, loops, switches, calls and arrays, on values that
are uniform, linear in the thread's index, or neither. The C++ compiler gives the right answers.
"""

import random

import numpy as np
import pytest

import kernbind as kb

FUNCTIONS = 12
NARROW, WIDE = ["a", "b", "c"], ["p", "q"]
EDGES = [0, 1, 3, 4, 255, 256, 2**24, 2**31 - 100, 2**31, 2**32 - 100, 2**32 - 1]


class Writer:
    def __init__(self, seed):
        self.random, self.loops, self.callees = random.Random(seed), 0, 0

    def pick(self, *forms):
        return self.random.choice(forms)()

    def constant(self):
        return f"{self.random.choice(EDGES)}u"

    def narrow(self, depth=2):
        if not depth:
            return self.random.choice([*NARROW, "t", "t", "n", self.constant()])
        x, y = self.narrow(depth - 1), self.narrow(depth - 1)
        return self.pick(
            lambda: x,
            lambda: f"({x} {self.random.choice('++--**^&|')} {y})",
            lambda: f"({x} * {self.constant()} + {y})",
            lambda: f"({x} {self.random.choice(['<<', '>>'])} {self.random.randrange(32)})",
            lambda: f"({x} {self.random.choice('/%')} ({y} | 1))",
            lambda: f"({self.test(depth - 1)} ? {x} : {y})",
            lambda: f"u32({self.wide(depth - 1)} >> {self.random.choice([0, 32])})",
            lambda: f"{self.random.choice(['words', 'bytes', 'row', 'x'])}[{x} % 8]",
            lambda: f"x[t + {self.random.randrange(8)}]",
        )

    def wide(self, depth=2):
        if not depth:
            return self.random.choice([*WIDE, "u64(t)"])
        x, y = self.narrow(depth - 1), self.narrow(depth - 1)
        return self.pick(
            lambda: f"u64({x})",
            lambda: f"u64((long long)int({x}) * int({y}))",
            lambda: f"(u64({x}) * {y})",
            lambda: f"({self.wide(depth - 1)} {self.random.choice('+-*^')} {self.wide(depth - 1)})",
        )

    def test(self, depth=1):
        sign = self.random.choice(["<", "<=", ">", "==", "!="])
        return self.pick(
            lambda: f"({self.narrow(depth)} {sign} {self.narrow(depth)})",
            lambda: f"(int({self.narrow(depth)}) {sign} int({self.narrow(depth)}))",
            lambda: f"({self.wide(depth)} {sign} {self.wide(depth)})",
            lambda: f"({self.narrow(depth)} % 3 == 1)",
        )

    def loop(self, depth):
        self.loops += 1
        i, unroll = f"i{self.loops}", self.random.choice(["", '_Pragma("unroll 1")'])
        body = self.block(depth - 1, in_loop=True)
        return f"{unroll} for (u32 {i} = {self.narrow(1)} % 5; {i}; {i}--) {{ c += {i}; {body} }}"

    def statement(self, depth, in_loop):
        def inner():
            return self.block(depth - 1, in_loop)

        def target():
            array = self.random.choice(["words", "bytes", "row"])
            return self.random.choice([*NARROW, f"{array}[{self.narrow(1)} % 8]"])

        def leave():
            ways = ["break", "continue"] * 2 * in_loop + [f"return {self.wide(1)}", "goto end"]
            return f"if ({self.test()} && {self.test()}) {self.random.choice(ways)};"

        def call():
            callee = f"f{self.random.randrange(min(self.callees, 3))}" if self.callees else "mix"
            return f"p += {callee}({self.narrow(1)} % 1024, n, x, words);"

        simple = [
            lambda: f"{target()} {self.random.choice(['=', '+=', '^='])} {self.narrow()};",
            lambda: f"{self.random.choice(NARROW)} = {self.narrow()};",
            lambda: f"{self.random.choice(WIDE)} += {self.wide()};",
            lambda: self.pick(leave, call),
        ]
        nested = [
            lambda: f"if {self.test()} {{ {inner()} }}",
            lambda: f"if {self.test()} {{ {inner()} }} else {{ {inner()} }}",
            lambda: self.loop(depth),
            lambda: (
                f"switch ({self.narrow(1)} % 5) {{ case 0: {inner()} case 1: {inner()} break;"
                f" case 3: {inner()} }}"
            ),
        ]
        return self.pick(*simple, *(nested if depth else []))

    def block(self, depth, in_loop=False):
        return "\n".join(self.statement(depth, in_loop) for _ in range(self.random.randint(1, 3)))

    def function(self):
        number, is_callee = self.callees, self.callees < 3
        body = "\n".join(self.block(1 if is_callee else 3) for _ in range(2))
        self.callees += 1
        inlining = "noinline" if is_callee else "always_inline"
        return f"""
            __host__ __device__ inline __attribute__(({inlining})) u64 f{number}(PARAMETERS) {{
                u32 a = t, b = n, c = x[t], words[8] = {{1, 2, t}};
                unsigned char bytes[8] = {{9}};
                u64 p = 0, q = t;
                {body}
                end: return (a + 3 * b + 5 * c + words[c % 8] + bytes[b % 8]) ^ p * 7 ^ q;
            }}
            RUNNERS({number})"""


PRELUDE = r"""
    typedef unsigned u32;
    typedef unsigned long long u64;
    #define PARAMETERS u32 t, u32 n, const u32 *x, u32 *row
    __host__ __device__ u64 mix(PARAMETERS) { return row[t % 8] += x[t] + n; }
    #define RUNNERS(i) \
        __global__ void device##i(u64 *y, u32 *rows, const u32 *x, u32 n) { \
            u32 t = blockIdx.x * blockDim.x + threadIdx.x; \
            if (t < n) y[t] = f##i(t, n, x, rows + 8 * t); \
        } \
        void host##i(u64 *y, u32 *rows, const u32 *x, u32 n) { \
            for (u32 t = 0; t < n; t++) y[t] = f##i(t, n, x, rows + 8 * t); \
        }
"""


@pytest.mark.parametrize("check", [False, True])
@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(x, marks=pytest.mark.slow) for x in range(2, 30))]
)
def test_device_code_agrees_with_host_code(seed, check, monkeypatch):
    writer = Writer(seed)
    source = PRELUDE + "".join(writer.function() for _ in range(FUNCTIONS))
    m = kb.load_source(source, device="cpu", check=check)
    x = np.random.default_rng(seed).integers(0, 2**32, 1032, dtype=np.uint32) >> np.uint32(
        seed % 3 * 14
    )
    for i in range(FUNCTIONS):
        for n, block in (1024, 256), (1000, 512), (333, 37):
            found, expected = ((np.zeros(n, np.uint64), np.ones(8 * n, np.uint32)) for _ in "ab")
            getattr(m, f"host{i}")(*expected, x, n)
            getattr(m, f"device{i}")[-(-n // block), block](*found, x, n)
            assert all(map(np.array_equal, found, expected)), (i, n, block)
