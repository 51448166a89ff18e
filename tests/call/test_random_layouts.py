"""Random structs and signatures: every number must arrive byte for byte."""

import random
from typing import NamedTuple

import numpy as np
import pytest

import kernbind as kb

SCALARS = {
    "bool": "?",
    "signed char": "i1",
    "unsigned char": "u1",
    "short": "i2",
    "unsigned short": "u2",
    "int": "i4",
    "unsigned": "u4",
    "long long": "i8",
    "unsigned long": "u8",
    "float": "f4",
    "double": "f8",
}
VECTORS = {
    "uchar3": "u1",
    "short2": "i2",
    "int4": "i4",
    "float2": "f4",
    "float3": "f4",
    "double2": "f8",
}
STRUCTS, FUNCTIONS, MOST_LEAVES = 30, 20, 40


class Sample(NamedTuple):
    spelling: str
    value: object
    leaves: list  # Each number's path in C++, and its bytes.


def number(rng, dtype, bits=0):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        value = rng.random() < 0.5
    elif dtype.kind == "f":
        value = dtype.type(rng.uniform(-1e6, 1e6)).item()
    else:
        bits = bits or 8 * dtype.itemsize
        value = rng.getrandbits(bits) - (dtype.kind == "i") * 2 ** (bits - 1)
    return value, [("", dtype.type(value).tobytes())]


def within(paths, parts):
    pairs = zip(paths, parts, strict=True)
    return [(path + rest, data) for path, leaves in pairs for rest, data in leaves]


def sample(rng, structs):
    kind = rng.random()
    if structs and kind < 0.4:
        return rng.choice(structs)
    if kind > 0.85:
        name = rng.choice(list(VECTORS))
        axes = [f".{axis}" for axis in "xyzw"[: int(name[-1])]]
        values, parts = zip(*(number(rng, VECTORS[name]) for _ in axes), strict=True)
        return Sample(name, values, within(axes, parts))
    name = rng.choice(list(SCALARS))
    return Sample(name, *number(rng, SCALARS[name]))


def member(rng, structs, name):
    """Returns a random member's declaration, value and leaves."""
    kind = rng.random()
    if kind < 0.15:
        spelling, bits = rng.choice(["int", "unsigned"]), rng.randint(1, 31)
        return f"{spelling} {name} : {bits};", *number(rng, SCALARS[spelling], bits)
    if kind < 0.3:
        spelling = rng.choice(list(SCALARS))
        paths = [f"[{i}]" for i in range(rng.randint(1, 3))]
        values, parts = zip(*(number(rng, SCALARS[spelling]) for _ in paths), strict=True)
        return f"{spelling} {name}[{len(paths)}];", values, within(paths, parts)
    spelling, value, leaves = sample(rng, structs)
    return f"{'alignas(32) ' * (kind > 0.95)}{spelling} {name};", value, leaves


def struct(rng, structs):
    names = [f"m{i}" for i in range(rng.randint(1, 5))]
    lines, values, parts = zip(*(member(rng, structs, name) for name in names), strict=True)
    own = f"S{len(structs)}"
    text = f"struct {'__align__(32) ' * (rng.random() < 0.1)}{own} {{ {' '.join(lines)} }};"
    leaves = within([f".{name}" for name in names], parts)
    return text, Sample(own, dict(zip(names, values, strict=True)), leaves)


def program(seed, qualifier):
    """The source, and each function's arguments and the bytes that it should store."""
    rng, structs, calls = random.Random(seed), [], []
    lines = ["#define STORE(i, x) { auto copy = x; memcpy(out + i, &copy, sizeof copy); }"]
    while len(structs) < STRUCTS:
        text, made = struct(rng, structs)
        if len(made.leaves) <= MOST_LEAVES:
            lines.append(text)
            structs.append(made)
    for i in range(FUNCTIONS):
        args = {f"a{n}": sample(rng, structs) for n in range(rng.randint(1, 10))}
        leaves = within(args, [arg.leaves for arg in args.values()])
        params = ", ".join(f"{arg.spelling} {name}" for name, arg in args.items())
        body = "".join(f"STORE({n}, {path})" for n, (path, _) in enumerate(leaves))
        lines.append(f"{qualifier} void f{i}({params}, long *out) {{ {body} }}")
        calls.append(([arg.value for arg in args.values()], dict(leaves)))
    return "\n".join(["#include <string.h>", *lines]), calls


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("way", ["kernels", "kernels with host code", "host functions"])
def test_arguments_arrive_byte_for_byte(device, way, seed):
    text, calls = program(f"{way} {seed}", "__global__" if "kernels" in way else "")
    m = kb.load_source(text + "\nvoid host() {}" * ("host code" in way), device=device)
    for i, (args, expected) in enumerate(calls):
        out = np.zeros(len(expected), np.int64)
        (m[f"f{i}"][1, 1] if "kernels" in way else m[f"f{i}"])(*args, out)
        stored = zip(expected.items(), out, strict=True)
        assert {path: x.tobytes()[: len(data)] for (path, data), x in stored} == expected
