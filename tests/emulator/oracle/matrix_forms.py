"""The forms of the tensor cores' instructions."""

import re

from .form import Form, form, spell, vector

BITS = {"b1": 1, "u4": 4, "s4": 4, "u8": 8, "s8": 8, "e4m3": 8, "e5m2": 8, "f16": 16, "bf16": 16}
BITS |= {"tf32": 32, "f32": 32, "s32": 32, "f64": 64}
WMMA_SHAPES = "{m16n16k16,m8n32k16,m32n8k16}"
LAYOUTS = "{row,col}.{row,col}"


def shape_in(opcode):
    return map(int, re.search(r"m(\d+)n(\d+)k(\d+)", opcode).groups())


def fragment(t, items, role):
    """The kinds of the registers with which a warp holds so many items."""
    count = items * BITS[t] // 32 // max(BITS[t], 32)
    if t[0] in "us" or t == "b1":
        return ["b32:" if role == "sum" else "random"] * count
    return [f"{t}x{32 // BITS[t]}:{role}" if BITS[t] < 32 else f"{t}:{role}"] * count


def product(opcode, selector=None, capability=80):
    m, n, k = shape_in(opcode)
    types = [word for word in opcode.split(".") if word in BITS]
    d, a, b, c = types if len(types) == 4 else (types[0], "f16", "f16", types[1])
    a_items, b_items, sums = m * k, k * n, m * n
    if opcode.startswith("wmma") and a == "f16":
        a_items = b_items = 512
    elif (k, a) == (4, "f16"):  # A warp computes four of these.
        a_items, b_items, sums = 128, 128, 256
    elif selector is not None:
        a_items //= 2
    parts = [
        fragment(a, a_items, "factor"),
        fragment(b, b_items, "factor"),
        fragment(c, sums, "sum"),
    ]
    results, inputs = fragment(d, sums, "sum"), []
    operands = [vector("d", len(results))]
    for part in parts:
        operands.append(vector("a", len(part), len(inputs)))
        inputs += part
    if selector is not None:
        operands += [f"a{len(inputs)}", str(selector)]
        inputs.append("sparsity_tf32" if a == "tf32" else "sparsity")
    count = 256 if d == "s32" else 1024
    return form(
        opcode,
        " ".join(results),
        " ".join(inputs),
        ", ".join(operands),
        count=count,
        capability=capability,
    )


def products():
    for pattern in (
        f"m8n8k4.{LAYOUTS}.{{f16.f16.f16.f16,f32.f16.f16.f16,f32.f16.f16.f32}}",
        "m16n8k{8,16}.row.col.{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32}",
        "m16n8k{4,8}.row.col.f32.tf32.tf32.f32",
        "m8n8k4.row.col{,.rn,.rz,.rm,.rp}.f64.f64.f64.f64",
        "{m8n8k16,m16n8k16,m16n8k32}.row.col{,.satfinite}.s32.{u8,s8}.{u8,s8}.s32",
        "{m8n8k32,m16n8k32,m16n8k64}.row.col{,.satfinite}.s32.{u4,s4}.{u4,s4}.s32",
        "{m8n8k128,m16n8k128,m16n8k256}.row.col.s32.b1.b1.s32.{and,xor}.popc",
    ):
        yield from map(product, spell(f"mma.sync.aligned.{pattern}"))
    for opcode in spell("mma.sync.aligned.m16n8k{4,8,16}.row.col.f64.f64.f64.f64"):
        yield product(opcode, capability=90)
    for short, long, types in (
        (16, 32, "{f16.f16.f16.f16,f32.f16.f16.f32,f32.bf16.bf16.f32}"),
        (8, 16, "f32.tf32.tf32.f32"),
        (32, 64, "{,satfinite.}s32.{u8,s8}.{u8,s8}.s32"),
        (64, 128, "{,satfinite.}s32.{u4,s4}.{u4,s4}.s32"),
    ):
        selectors = 2 if "s32" in types else 4
        for k, count in (short, selectors), (long, selectors // 2):
            for opcode in spell(f"mma.sp.sync.aligned.m16n8k{k}.row.col.{types}"):
                yield from (product(opcode, selector) for selector in range(count))
    yield product("mma.sp::ordered_metadata.sync.aligned.m16n8k32.row.col.f32.f16.f16.f32", 1)
    for pattern in (
        f"{LAYOUTS}.{WMMA_SHAPES}.{{f16.f16,f32.f32,f16.f32,f32.f16,f32.bf16.bf16.f32}}",
        f"{LAYOUTS}.{WMMA_SHAPES}.s32.{{u8.u8,s8.s8}}.s32{{,.satfinite}}",
        f"{LAYOUTS}.m16n16k8.f32.tf32.tf32.f32",
        f"{LAYOUTS}.m8n8k4{{,.rz}}.f64.f64.f64.f64",
        "row.col.m8n8k32.s32.{u4.u4,s4.s4}.s32{,.satfinite}",
    ):
        yield from map(product, spell(f"wmma.mma.sync.aligned.{pattern}"))
    yield from map(
        product, spell("wmma.mma.{and,xor}.popc.sync.aligned.row.col.m8n8k128.s32.b1.b1.s32")
    )


def transfer(matrix, layout, shape, t):
    m, n, k = shape_in(shape)
    items = {"a": m * k, "b": k * n}.get(matrix, m * n)
    count = len(fragment(t, 512 if t == "f16" and matrix in "ab" else items, "sum"))
    kinds, memory = ("b64" if t == "f64" else "random",) * count, ("memory",) * 32
    stride = max(48, 384 // BITS[t])
    for space, rest in ("", ""), (".global", f", {stride}"):
        opcode = f"{matrix}.sync.aligned.{layout}.{shape}{space}.{t}"
        if matrix == "d":
            yield Form(
                f"wmma.store.{opcode} [WARP_OUT], {vector('a', count)}{rest};", memory, kinds, 128
            )
        else:
            yield Form(
                f"wmma.load.{opcode} {vector('d', count)}, [WARP_IN+32]{rest};", kinds, memory, 128
            )


def transfers():
    for pattern in (
        f"{{a,b}} {{row,col}} {WMMA_SHAPES} {{f16,bf16,u8,s8}}",
        f"{{c,d}} {{row,col}} {WMMA_SHAPES} {{f16,f32,s32}}",
        "{a,b} {row,col} m16n16k8 tf32",
        "{c,d} {row,col} m16n16k8 f32",
        "{a,b,c,d} {row,col} m8n8k4 f64",
        "{a row,b col} {m8n8k32 u4,m8n8k32 s4,m8n8k128 b1}",
        "{c,d} {row,col} {m8n8k32,m8n8k128} s32",
    ):
        for words in spell(pattern):
            yield from transfer(*words.split())
    # Each lane fills its own row of shared memory, and gives the address of another lane's.
    row, words = "bar.warp.sync -1; xor.b32 t, SHARED, 0x150;", ("random",) * 4
    for count in 1, 2, 4:
        for opcode in spell(f"sync.aligned.m8n8.x{count}{{,.trans}}.shared.b16"):
            fill = f"st.shared.v4.b32 [SHARED], {vector('a', 4)}; {row}"
            yield Form(
                f"{fill} ldmatrix.{opcode} {vector('d', count)}, [t];", words[:count], words, 128
            )
            read = f"bar.warp.sync -1; ld.shared.v4.b32 {vector('d', 4)}, [SHARED];"
            text = f"{fill} stmatrix.{opcode} [t], {vector('a', count)}; {read}"
            yield Form(text, words, words, 128, 90)
    wide = "{ .reg .b64 p; cvt.u64.u32 p, t; cvta.shared.u64 p, p;"
    text = f"{fill} {wide} ldmatrix.sync.aligned.m8n8.x4.b16 {vector('d', 4)}, [p]; }}"
    yield Form(text, words, words, 128)
    for opcode in spell("wmma.load.{a,b}.sync.aligned.{row,col}.m16n16k16.shared.bf16"):
        text = f"{fill} and.b32 t, t, -512; {opcode} {vector('d', 4)}, [t], 16;"
        yield Form(text, words, words, 128)
    yield form("movmatrix.sync.aligned.m8n8.trans.b16", "b32", "random", count=128)
