"""Generates programs from sources/cases.h, and compares the stand-in's run with PyTorch's."""

import json
import math
import random
import re
import warnings

import torch

from support.loading import source_path

DTYPES = {
    0: torch.uint8,
    1: torch.int8,
    2: torch.int16,
    3: torch.int32,
    4: torch.int64,
    5: torch.float16,
    6: torch.float32,
    7: torch.float64,
    9: torch.complex64,
    10: torch.complex128,
    11: torch.bool,
    15: torch.bfloat16,
}
NUMBERS = {dtype: number for number, dtype in DTYPES.items()}
COMMON_DTYPES = [DTYPES[number] for number in (0, 1, 2, 3, 4, 4, 5, 6, 6, 6, 7, 9, 11, 15)]
FORMATS = [
    torch.contiguous_format,
    torch.preserve_format,
    torch.channels_last,
    torch.channels_last_3d,
]
TENSORS = ["a", "b", "mask", "line", "picks", "right"]
LISTS = ["shape", "wider", "order", "dims", "sizes", "repeats"]
SPELLINGS = [
    (r"\.index\(\{(.*)\}\)", r"[\1,]"),
    (r"a\.index_put_\(\{(.*)\}, (\w)\)", r"put(a, (\1,), \2)"),
    (r"\.alias\(\)", "[...]"),
    (r"\.dtype\(\)", ".dtype"),
    (r"Slice\(\)", "slice(None)"),
    (r"Slice", "slice"),
    (r"::", "."),
    (r"\{", "["),
    (r"\}", "]"),
    (r"false", "False"),
    (r"true", "True"),
    (r", here", ""),
    (r"\bF\b", "memory_format=F"),
]


def read_cases():
    """Maps each case's line number to its Python expression. Case 0 makes `a` a register."""
    cases = {0: "a"}
    for number, line in enumerate(source_path("cases.h").read_text().splitlines(), 1):
        if found := re.fullmatch(r"CASE\((.*?)\)(?: // (.*))?", line):
            cases[number] = found[2] or found[1]
            for pattern, replacement in SPELLINGS:
                cases[number] = re.sub(pattern, replacement, cases[number])
    return cases


CASES = read_cases()


class UndefinedError(Exception):
    """PyTorch does not define the result, or one side lacks the operation for its dtype."""


def random_tensor(rng, shape, dtype):
    pool = [-3, -2, -1, 0, 0, 1, 1, 2, 3, 5, 7]
    if dtype.is_floating_point:
        pool += [0.5, -0.5, 1.5, 2.5, 0.1, -7.3] + [math.nan, math.inf] * (rng.random() < 0.15)
    elif not dtype.is_signed:
        pool = [x for x in pool if x >= 0]
    values = torch.tensor(rng.choices(pool, k=2 * math.prod(shape)), dtype=torch.float64)
    real, imaginary = values.view(2, *shape)
    return (torch.complex(real, imaginary) if dtype.is_complex else real).to(dtype, copy=True)


def random_shape(rng):
    shape = rng.choices([1, 2, 2, 3, 3, 4], k=rng.choice([0, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5]))
    if shape and rng.random() < 0.1:
        shape[rng.randrange(len(shape))] = rng.choice([0, 0, 70])
    return shape


def random_variables(rng, a, registers):
    """Returns values that usually suit `a`."""

    def usually(value, otherwise):
        return value if rng.random() < 0.95 else otherwise

    def dim():
        return usually(rng.randrange(-max(a.ndim, 1), max(a.ndim, 1)), rng.randint(-6, 6))

    def broadcastable():
        sizes = a.shape[rng.choice([0, 0, 0, 1]) :]
        return usually([n if rng.random() < 0.85 else 1 for n in sizes], random_shape(rng))

    d = dim()
    length = a.shape[d] if -a.ndim <= d < a.ndim else 1

    def indices(shape):
        pool = usually(range(max(length, 1)), range(-length - 1, length + 1))
        return torch.tensor(rng.choices(pool, k=math.prod(shape)), dtype=torch.int64).view(shape)

    shape = [1]
    for size in rng.sample(a.shape, a.ndim) if rng.random() < 0.3 else a.shape:
        shape[-1] *= size
        shape += [1] * (rng.random() < 0.6)
    if rng.random() < 0.3:
        shape[rng.randrange(len(shape))] = -1
    alike = [x for x in registers if x.shape == a.shape]
    b = random_tensor(rng, broadcastable(), rng.choice([a.dtype, rng.choice(COMMON_DTYPES)]))
    return {
        "a": a,
        "b": rng.choice([b, b, b, rng.choice(alike or [b]), rng.choice(registers or [b])]),
        "mask": random_tensor(rng, broadcastable(), torch.bool),
        "line": indices([rng.randint(0, 4)]),
        "picks": indices([rng.randint(1, max(n, 1)) for n in a.shape]),
        "right": random_tensor(
            rng,
            [*a.shape[rng.choice([0, 0, 1]) : -2], *a.shape[-1:], 3][: rng.choice([1, 9, 9])],
            a.dtype,
        ),
        "d": d,
        "e": dim(),
        "i": rng.choice([-2, -1, 0, 0, 1, 1, 1, 2, 3]),
        "j": rng.randint(-3, 5),
        "n": rng.choice([0, 1, 1, 2, 2, 3]),
        "k": rng.random() < 0.5,
        "r": rng.choice([-1.5, 0.5, 2.0, 0.1, 4.25]),
        "T": rng.choice(COMMON_DTYPES),
        "F": rng.choice([*FORMATS[:2], FORMATS[2 + (a.ndim == 5)]]),
        "s": rng.choice([True, 0, 1, 2, -3, 300, 0.5, -2.0, 0.1]),
        "shape": usually(shape, random_shape(rng)),
        "wider": [2] * rng.randint(0, 1) + [rng.choice([-1, 3 if n == 1 else n]) for n in a.shape],
        "order": usually(rng.sample(range(a.ndim), a.ndim), [dim(), dim()]),
        "dims": [dim() for _ in range(rng.choice([0, 1, 2, 2]))],
        "sizes": random_shape(rng),
        "repeats": rng.choices([0, 1, 1, 1, 2, 2], k=usually(a.ndim + rng.randint(0, 1), 1)),
    }


def encode(case, variables, registers):
    """Returns the numbers that interpreter.cu reads for one step."""
    words = [case]
    for name in TENSORS:
        x = variables[name]
        position = next((i for i, each in enumerate(registers) if each is x), -1)
        words.append(position)
        if position < 0:
            values = torch.view_as_real(x) if x.is_complex() else x
            words += [NUMBERS[x.dtype], x.ndim, *x.shape, *values.double().flatten().tolist()]
    words += [variables[name] for name in "deijnkr"]
    words += [NUMBERS[variables["T"]], FORMATS.index(variables["F"])]
    words += [[bool, int, float].index(type(variables["s"])), variables["s"]]
    for name in LISTS:
        words += [len(variables[name]), *variables[name]]
    return " ".join(str(float(word)) for word in words)


def put(a, index, value):
    a[index] = value
    return a


def address(x):
    return x.untyped_storage()._cdata


def overlaps_itself(x):
    size = x.untyped_storage().nbytes() + 1
    places = torch.arange(size).as_strided(x.shape, x.stride()) if x.numel() else x
    return places.numel() and places.unique().numel() < x.numel()


def copied(variables):
    """Copies `a`'s storage, for all the tensors that share it."""
    a = variables["a"]
    storage = a.untyped_storage().clone()
    return variables | {
        name: x.new_empty(0).set_(storage, x.storage_offset(), x.shape, x.stride())
        for name in TENSORS
        if address(x := variables[name]) == address(a)
    }


def check_defined(text, variables):
    a, b = variables["a"], variables["b"]
    if text == "a.view(T)" and variables["T"] == torch.bool:
        raise UndefinedError
    if "clamp" in text and a.dtype == torch.uint8 and min(variables["i"], variables["j"]) < 0:
        raise UndefinedError  # It depends on PyTorch's version.
    if text.startswith("put") and overlaps_itself(a):
        raise UndefinedError  # Only some versions of PyTorch refuse it.
    casts = {"a.to(T": (a, variables["T"]), "a.type_as": (a, b.dtype), "a.copy_": (b, a.dtype)}
    for start, (x, dtype) in (casts | {"put(a, (i,": (b, a.dtype)}).items():
        if text.startswith(start) and not dtype.is_floating_point and not dtype.is_complex:
            x = x.real if x.is_complex() else x
            if x.is_floating_point() and not ((x >= -100 * dtype.is_signed) & (x < 100)).all():
                raise UndefinedError


def evaluate(case, variables, registers):
    """Returns PyTorch's results as a list of tensors, or its exception."""
    text, names = CASES[case], {"torch": torch, "put": put, "first": lambda pair: pair[0]}
    a, b = variables["a"], variables["b"]
    check_defined(text, variables)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if re.match(r"a\.\w+_\(|put", text):  # PyTorch refuses only some overlaps.
                eval(text, names | copied(variables))
                if any(address(x) == address(a) and x.dtype != a.dtype for x in registers):
                    raise UndefinedError  # A view of the bits would show any rounding error.
                if overlaps_itself(a) and not re.match(r"a\.(fill|zero)_", text):
                    raise UndefinedError
                variables = variables | {"b": b.clone()}
            result = eval(text, names | variables)
    except (RuntimeError, IndexError, ValueError, TypeError) as error:
        if re.search("not implemented for|not supported|does not support|not yet", str(error)):
            raise UndefinedError from None
        return error
    if not isinstance(result, torch.Tensor | tuple | list):
        kinds = {bool: torch.bool, int: torch.int64, float: torch.float64, complex: torch.cdouble}
        result = torch.tensor(result, dtype=kinds[type(result)])
    if getattr(result, "dtype", None) == torch.complex32:
        raise UndefinedError
    return [result] if isinstance(result, torch.Tensor) else list(result)


def generate(seed, length):
    """Returns a program's text, and its steps. A register in a step is given by its position."""
    rng, registers, lines, steps = random.Random(seed), [], [], []
    cases = list(CASES)
    views = cases[1 : cases.index(next(k for k in CASES if CASES[k] == "a.contiguous()"))]
    while len(steps) < length:
        usable = [x for x in registers if x.numel() < 3000 and x.ndim < 7]
        if not usable or rng.random() < 0.1:
            case, a = 0, random_tensor(rng, random_shape(rng), rng.choice(COMMON_DTYPES))
        else:
            case, a = rng.choice(rng.choice([views, cases, cases])), rng.choice(usable[-4:])
        variables = random_variables(rng, a, usable)
        places = {id(x): position for position, x in enumerate(registers)}
        step = variables | {
            name: (places[id(x)],) if id(x := variables[name]) in places else x.clone()
            for name in TENSORS
        }
        line = encode(case, variables, registers)
        try:
            results = evaluate(case, variables, registers)
        except UndefinedError:
            continue
        registers += results if isinstance(results, list) else []
        lines.append(line), steps.append((case, step))
    return " ".join(lines), steps


def decode(dtype, sizes, digits):
    data = torch.tensor(list(bytes.fromhex(digits)), dtype=torch.uint8)
    return data.view(dtype).view(sizes) if digits else torch.empty(sizes, dtype=dtype)


def compare(registers, described, tolerance):
    assert len(described) == len(registers)
    for x, (number, sizes, strides, offset, owner, digits) in zip(
        registers, described, strict=True
    ):
        assert (DTYPES[number], sizes) == (x.dtype, list(x.shape))
        if x.numel():
            assert offset == x.storage_offset()
            assert all(n == 1 or s == t for n, s, t in zip(sizes, strides, x.stride(), strict=True))
            assert owner == [address(each) for each in registers].index(address(x))
        got = decode(x.dtype, sizes, digits)
        if x.is_floating_point() or x.is_complex():
            close = tolerance * torch.finfo(x.dtype).eps
            torch.testing.assert_close(got, x, rtol=close, atol=close, equal_nan=True)
        else:
            assert torch.equal(got, x), (got, x)
        if x.numel() and strides != list(x.stride()):
            raise UndefinedError  # The stride of a size 1 is free, but later steps may read it.


def adopt(registers, described):
    """Gives PyTorch our values, so that a rounding error does not grow or change a comparison."""
    for x, (_, sizes, *_, digits) in zip(registers, described, strict=True):
        if 0 not in x.stride() and (x.is_floating_point() or x.is_complex()):
            x.copy_(decode(x.dtype, sizes, digits))


def check(module, like, seed, length=12):
    """Runs one program both ways, and returns the cases that worked and those that were refused."""
    text, steps = generate(seed, length)
    log = json.loads(module.run(like, text, len(steps), seed % 8 == 0))[:-1]
    registers, worked, refused = [], [], []
    for (case, step), ours in zip(steps, log, strict=True):
        variables = {k: registers[v[0]] if isinstance(v, tuple) else v for k, v in step.items()}
        used = {k: v for k, v in variables.items() if re.search(rf"\b{k}\b", CASES[case])}
        shown = {k: (v.dtype, v.shape, v.stride()) if k in TENSORS else v for k, v in used.items()}
        if isinstance(ours, str) and "not implemented for 'Complex" in ours:
            break
        if "out of bounds for" in ours and "line" in used and not variables["a"].numel():
            break  # PyTorch may not look at the indices of an empty tensor.
        try:
            theirs = evaluate(case, variables, registers)
            if like.is_cuda and isinstance(theirs, Exception) and "ZeroDivision" in str(theirs):
                break  # Neither reports this on a GPU.
            assert isinstance(ours, str) == isinstance(theirs, Exception), (
                ours if isinstance(ours, str) else theirs
            )
            if isinstance(ours, str):
                refused.append(case)
                continue
            registers += theirs
            adds_up = re.search("sum|mean|prod|right|_add|linspace", CASES[case])
            compare(registers, ours[:-1], 64 if adds_up else 4)
        except UndefinedError:
            break
        except AssertionError as error:
            raise AssertionError(f"seed {seed}: {CASES[case]} with {shown}: {error}") from None
        adopt(registers, ours[:-1])
        worked.append(case)
    return worked, refused
