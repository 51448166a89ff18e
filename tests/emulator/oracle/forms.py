"""The forms of the instructions on scalars."""

from .form import Form, form, spell, vector, width_of

INTEGERS = spell("{u,s}{16,32,64}")
WORDS = spell("{u,s}{32,64}")
BITS = spell("b{16,32,64}")
HALVES = spell("{f16,bf16}{,x2}")
ROUNDINGS = "{.rn,.rz,.rm,.rp}"
ORDERS = "{eq,ne,lt,le,gt,ge}"
FLOAT_ORDERS = "{eq,ne,lt,le,gt,ge,equ,neu,ltu,leu,gtu,geu,num,nan}"


def alike(pattern, arity, **options):
    """Forms whose result and inputs all have the type that ends the opcode."""
    for opcode in spell(pattern):
        kind = opcode.rpartition(".")[2]
        yield form(opcode, kind, f"{kind} " * arity, **options)


def each(pattern, results, inputs, operands=None, **options):
    return [form(opcode, results, inputs, operands, **options) for opcode in spell(pattern)]


def integers():
    for t in INTEGERS:
        yield from alike(f"{{add,sub,mul.lo,mul.hi,div,rem,min,max}}.{t}", 2)
        yield from alike(f"{{mad.lo,mad.hi,sad}}.{t}", 3)
        for constant in 1, 7, -1, -16:
            yield from each(
                f"{{add,mul.hi,div,rem,min}}.{t}", t, t, f"d0, a0, {constant}", count=256
            )
    for t in spell("{u,s}{16,32}"):
        wide = f"{t[0]}{2 * width_of(t)}"
        yield form(f"mul.wide.{t}", wide, f"{t} {t}")
        yield form(f"mad.wide.{t}", wide, f"{t} {t} {wide}")
    yield from alike("{abs,neg}.s{16,32,64}", 1)
    yield from alike("{add,sub}.sat.s32", 2)
    yield from alike("{mad,mad24}.hi.sat.s32", 3)
    yield from alike("mul24.{lo,hi}.{u32,s32}", 2)
    yield from alike("mad24.{lo,hi}.{u32,s32}", 3)
    yield from alike("{dp4a,dp2a.lo,dp2a.hi}.{u32,s32}.{u32,s32}", 3)
    yield from alike("{add,min,max}.{u,s}16x2", 2, capability=90)
    yield from alike("{min,max}.relu.{s32,s16x2}", 2, capability=90)
    for t in WORDS:
        starts = spell(f"{{add,sub}}.cc.{t} d0, a0, a1") + spell(
            f"mad.{{lo,hi}}.cc.{t} d0, a0, a1, a2"
        )
        middles = spell(f"{{addc,subc}}{{,.cc}}.{t} d1, a2, a3")
        middles += spell(f"madc.{{lo,hi}}{{,.cc}}.{t} d1, a1, a2, a3")
        for start in starts:
            for middle in middles:
                last = "subc" if middle.startswith("sub") else "addc"
                text = f"{start}; {middle}; {last}.{t} d2, 0, 0;"
                yield Form(text, (t,) * 3, (t,) * 4, count=256)


def bits():
    yield from alike("{and,or,xor}.{pred,b16,b32,b64}", 2, count=256)
    yield from alike("not.pred", 1, count=128)
    yield from alike("{not,cnot}.{b16,b32,b64}", 1, count=256)
    yield from each("{and,or,xor}.pred", "pred", "pred pred", "d0, !a0, a1", count=128)
    for t in BITS + INTEGERS:
        opcodes = f"{{shl,shr}}.{t}" if t in BITS else f"shr.{t}"
        yield from each(opcodes, t, f"{t} count")
        for count in 0, 5, 16, 31, 32, 64:
            yield from each(opcodes, t, t, f"d0, a0, {count}", count=128)
    yield from each("shf.{l,r}.{wrap,clamp}.b32", "b32", "b32 b32 count")
    for table in 0x00, 0x01, 0x1A, 0x80, 0x96, 0xCA, 0xE8, 0xFE:
        yield form("lop3.b32", "b32", "b32 b32 b32", f"d0, a0, a1, a2, {table}", count=256)
    yield from each(
        "lop3.{and,or}.b32", "b32 pred", "b32 b32 b32 pred", "d0|d1, a0, a1, a2, 0x80, a3"
    )
    for t in "b32", "b64":
        yield from each(f"{{popc,clz}}.{t}", "u32", t)
        yield form(f"brev.{t}", t, t)
        yield form(f"bfi.{t}", t, f"{t} {t} count count", count=4096)
    for t in WORDS:
        yield from each(f"bfind{{,.shiftamt}}.{t}", "u32", t)
        yield form(f"bfe.{t}", t, f"{t} count count", count=4096)
        for field in "0, 32", "3, 5", "8, 0", "24, 8", "28, 9", f"{width_of(t) - 1}, 30":
            yield form(f"bfe.{t}", t, t, f"d0, a0, {field}", count=128)
    yield Form(
        "sub.s32 a2, a2, 15; fns.b32 d0, a0, a1, a2;",
        ("b32",),
        ("b32", "u32:lane", "s32:lane"),
        4096,
    )
    yield from each("bmsk.{wrap,clamp}.b32", "b32", "count count")
    yield from each("szext.{wrap,clamp}.{u32,s32}", "b32", "b32 count")
    yield from each("prmt.b32{,.f4e,.b4e,.rc8,.ecl,.ecr,.rc16}", "b32", "random random random")


def comparisons():
    opcodes = spell(f"{ORDERS}.{{u,s}}{{16,32,64}}") + spell("{lo,ls,hi,hs}.u{16,32,64}")
    opcodes += spell("{eq,ne}.b{16,32,64}") + spell(f"{FLOAT_ORDERS}.{{f64,bf16,bf16x2}}")
    opcodes += spell(f"{FLOAT_ORDERS}{{,.ftz}}.{{f32,f16,f16x2}}")
    for opcode in opcodes:
        order, _, t = opcode.rpartition(".")
        options = {"capability": 90 if "bf16" in t else 80, "count": 512 if t in INTEGERS else 2048}
        results, written = ("pred", "d0") if t in ("f16", "bf16") else ("pred pred", "d0|d1")
        yield form(f"setp.{opcode}", results, f"{t} {t}", f"{written}, a0, a1", **options)
        if not order.startswith(("eq", "lt", "hs")):
            continue
        options["count"] = 512
        first, _, rest = opcode.partition(".")
        for logic, c in ("and", "a2"), ("or", "!a2"), ("xor", "a2"):
            combined = f"setp.{first}.{logic}.{rest}"
            yield form(combined, results, f"{t} {t} pred", f"{written}, a0, a1, {c}", **options)
        if t in HALVES:
            outputs = [t, "u32", "s32"] + ([] if "x2" in t else ["u16", "s16"])
        else:
            outputs = ["u32", "s32", "f32"]
            outputs += [] if order == "hs" else ["f16"] if "ftz" in order else ["f16", "bf16"]
        for d in outputs:
            options["capability"] = 90 if "bf16" in t + d else 80
            yield form(f"set.{order}.{d}.{t}", d, f"{t} {t}", **options)
            if order == "lt":
                yield form(f"set.lt.xor.{d}.{t}", d, f"{t} {t} pred", **options)
    for t in [*BITS, *INTEGERS, "f32", "f64"]:
        yield form(f"selp.{t}", t, f"{t} {t} pred", count=256)
        yield form(f"slct.{t}.s32", t, f"{t} {t} s32", count=256)
        yield from each(f"slct{{,.ftz}}.{t}.f32", t, f"{t} {t} f32", count=256)
    for t in "f32", "f64":
        yield from each(
            f"testp.{{finite,infinite,number,notanumber,normal,subnormal}}.{t}", "pred", t
        )


def floats():
    for t, flush, clamp in ("f32", "{,.ftz}", "{,.sat}"), ("f64", "", ""):
        yield from alike(f"{{add,sub,mul}}{{,.rn,.rz,.rm,.rp}}{flush}{clamp}.{t}", 2, count=4096)
        yield from alike(f"fma{ROUNDINGS}{flush}{clamp}.{t}", 3, count=8192)
        yield from alike(f"mad{ROUNDINGS}{flush}{clamp}.{t}", 3)
        yield from alike(f"div{ROUNDINGS}{flush}.{t}", 2, count=4096)
        yield from alike(f"{{rcp,sqrt}}{ROUNDINGS}{flush}.{t}", 1)
        yield from alike(f"{{abs,neg}}{flush}.{t}", 1, count=256)
        yield from alike(f"{{min,max}}{flush}.{t}", 2, count=2048)
        yield from alike(f"copysign.{t}", 2, count=2048)
        for constant in ["0f40490fdb", "0d3fb999999999999a", "-2.5"][t == "f64" :]:
            yield from each(f"{{add,mul,div}}.rn.{t}", t, t, f"d0, a0, {constant}", count=256)
    yield from alike("{min,max}{,.ftz}.NaN.f32", 2, count=2048)
    yield from alike("{min,max}{,.ftz}{,.NaN}.xorsign.abs.f32", 2, count=2048, capability=86)


def halves():
    for t in HALVES:
        flush, clamp, later = ("", "", 90) if "bf16" in t else ("{,.ftz}", "{,.sat}", 80)
        yield from alike(
            f"{{add,sub,mul}}{{,.rn}}{flush}{clamp}.{t}", 2, count=2048, capability=later
        )
        yield from alike(f"fma.rn{flush}{clamp}.{t}", 3, count=8192)
        yield from alike(f"fma.rn{flush}.relu.{t}", 3, count=4096)
        yield from alike(f"{{abs,neg}}{flush}.{t}", 1, count=256)
        yield from alike(f"{{min,max}}{flush}{{,.NaN}}.{t}", 2, count=2048)
        yield from alike(
            f"{{min,max}}{flush}{{,.NaN}}.xorsign.abs.{t}", 2, count=2048, capability=86
        )


def approximations():
    """The errors are those in the ISA, and half a unit more for the emulator's own rounding."""
    options = {"count": 512}
    yield from alike("rcp.approx{,.ftz}.f32", 1, ulps=1, **options)
    yield from alike("{sqrt,rsqrt,ex2}.approx{,.ftz}.f32", 1, ulps=2, **options)
    yield from alike("lg2.approx{,.ftz}.f32", 1, ulps=4, margin=2**-22, **options)
    yield from each(
        "{sin,cos}.approx{,.ftz}.f32", "f32", "f32:angle", ulps=1, margin=2**-14.7, **options
    )
    yield from alike("tanh.approx.f32", 1, ulps=2**13, **options)
    yield from alike("div.{approx,full}{,.ftz}.f32", 2, ulps=2, count=2048)
    yield from alike("{rcp,rsqrt}.approx.ftz.f64", 1, ulps=2**33, **options)
    yield from alike("rsqrt.approx.f64", 1, ulps=2, **options)
    yield from alike("ex2.approx.{f16,f16x2}", 1, ulps=2, **options)
    yield from alike("tanh.approx.{f16,f16x2}", 1, ulps=1, margin=2**-10.987, **options)
    yield from alike(
        "{ex2.approx.ftz,tanh.approx}.{bf16,bf16x2}", 1, ulps=1, capability=90, **options
    )


def conversion_modifiers(to, source):
    reals = ["f16", "bf16", "f32", "f64"]
    flush = "{,.ftz}" if "f32" in (to, source) else ""
    clamp = "" if "bf16" in (to, source) else "{,.sat}"
    if to not in reals and source not in reals:
        grows = int(to[1:]) > int(source[1:]) and (to[0], source[0]) != ("u", "s")
        return "" if grows or to == source else clamp
    if to not in reals:
        return "{.rni,.rzi,.rmi,.rpi}" + flush + clamp
    if to == source:
        return "{,.rni,.rzi,.rmi,.rpi}" + flush + clamp
    if source in reals and width_of(to) > width_of(source):
        return flush + clamp
    return ROUNDINGS + flush + clamp


def conversions():
    types = [*spell("{u,s}{8,16,32,64}"), "f16", "bf16", "f32", "f64"]
    for to in types:
        for source in types:
            if "bf16" in (to, source) and {to, source} & {"u8", "s8"}:
                continue
            pattern = f"cvt{conversion_modifiers(to, source)}.{to}.{source}"
            count = 2048 if "f" in to and "f" in source else 512
            yield from each(
                pattern, to, source, count=count, capability=90 if "bf16" in (to, source) else 80
            )
    for to in spell("{u,s}{8,16,32}"):  # A register may be wider than its type.
        yield from each(f"cvt.{to}.{{u,s}}{{8,16,32}}", "b64", "b64", count=128)
        yield form(f"cvt.rzi.{to}.f32", "b64", "f32", count=256)
    for t, other in ("f16", "bf16"), ("bf16", "f16"):
        yield form(f"cvt.{t}.{other}", t, other, capability=90)
        yield from each(f"cvt.{{rn,rz}}{{.relu,.satfinite,.relu.satfinite}}.{t}.f32", t, "f32")
        yield from each(f"cvt.{{rn,rz}}{{,.relu}}{{,.satfinite}}.{t}x2.f32", f"{t}x2", "f32 f32")
    yield from each("cvt.rna{,.satfinite}.tf32.f32", "b32", "f32", count=2048)
    yield from each("cvt.{rn,rz}{,.relu}.tf32.f32", "b32", "f32", count=2048, capability=90)
    for t in "e4m3x2", "e5m2x2":
        options = {"count": 2048, "capability": 89}
        yield from each(f"cvt.rn.satfinite{{,.relu}}.{t}.f32", t, "f32 f32", **options)
        yield from each(f"cvt.rn.satfinite{{,.relu}}.{t}.f16x2", t, "f16x2", **options)
        yield from each(f"cvt.rn{{,.relu}}.f16x2.{t}", "f16x2", t, **options)
    yield from each("cvt.pack.sat.{u16,s16}.s32", "b32", "s32 s32")
    yield from each("cvt.pack.sat.{u,s}{2,4,8}.s32.b32", "b32", "s32 s32 b32")


def atomics():
    """Each thread changes its own word, and reports the old value and the new."""
    opcodes = spell("{and,or,xor,exch,cas}.{b32,b64}") + spell("add.{u32,s32,u64,f32,f64}")
    opcodes += spell("{min,max}.{u,s}{32,64}") + spell("{inc,dec}.u32") + ["cas.b16"]
    opcodes += [f"add.noftz.{t}" for t in HALVES]
    for opcode in opcodes:
        t = opcode.rpartition(".")[2]
        inputs = (t,) * (3 if "cas" in opcode else 2)
        values, bits = "a1, a2" if "cas" in opcode else "a1", f"b{width_of(t)}"
        options = {"count": 2048 if "f" in t else 512, "capability": 90 if "bf16" in t else 80}
        for space, at in (".global", "[OUT]"), ("", "[OUT]"), (".shared", "[SHARED]"):
            before, after = f"st{space}.{bits} {at}, a0;", f"ld{space}.{bits} d0, {at};"
            text = f"{before} atom{space}.{opcode} d1, {at}, {values}; {after}"
            yield Form(text, (t, t), inputs, **options)
            if not opcode.startswith(("cas", "exch")):
                text = f"{before} red.relaxed.gpu{space}.{opcode} {at}, {values}; {after}"
                yield Form(text, (t,), inputs, **options)
    for opcode in (
        spell("add.{v2,v4}.f32")
        + spell("{add,min,max}.noftz.{v2,v4,v8}.{f16,bf16}")
        + spell("{add,min,max}.noftz.{v2,v4}.{f16x2,bf16x2}")
    ):
        _, count, t = opcode.rsplit(".", 2)
        count, size = int(count[1]), width_of(t) // 8
        stores = "".join(
            f"st.global.b{8 * size} [OUT+{i * size}], a{count + i}; " for i in range(count)
        )
        inputs, values = (t,) * 2 * count, vector("a", count)
        text = f"{stores}atom.global.{opcode} {vector('d', count, 2)}, [OUT], {values};"
        yield Form(text, ("memory",) * 2 + (t,) * count, inputs, 256, 90)
        yield Form(
            f"{stores}red.global.{opcode} [OUT], {values};", ("memory",) * 2, inputs, 256, 90
        )


def video():
    """There are too many combinations of selectors, so each form takes the next in turn."""
    parts = ["", ".b0", ".h1", ".b3", "", ".h0", ".b1", ".b2", ""]
    signs = "{u32,s32}.{u32,s32}"

    def scalar(pattern, operands, b="b32"):
        for i, opcode in enumerate(spell(pattern)):
            for j in 0, i + 1:
                chosen = operands.format(
                    parts[j % 9], parts[j * 4 % 7], ["b0", "h1", "b2", "h0", "b3"][(i + j) % 5]
                )
                yield form(opcode, "b32", f"b32 {b} b32", chosen, count=256)

    for start, b in (
        (f"{{vadd,vsub,vabsdiff,vmin,vmax}}.{{u32,s32}}.{signs}{{,.sat}}", "b32"),
        (f"{{vshl,vshr}}.{signs}.u32{{,.sat}}.{{clamp,wrap}}", "count"),
        (f"vset.{signs}.{ORDERS}", "b32"),
    ):
        yield from scalar(start, "d0, a0{0}, a1{1}", b)
        yield from scalar(start + ".{add,min,max}", "d0, a0{0}, a1{1}, a2", b)
        yield from scalar(start, "d0.{2}, a0{0}, a1{1}, a2", b)
        for part in ".b1", ".h0":
            yield from each(start, "b32", f"b32 {b} b32", f"d0{part}, a0, a1, a2", count=128)
    for signed in "a0{0}, a1{1}, a2", "-a0{0}, a1{1}, a2", "-a0{0}, -a1{1}, -a2":
        yield from scalar(f"vmad.s32.{signs}{{,.sat}}{{,.shr7,.shr15}}", f"d0, {signed}")
    yield from scalar(f"vmad.u32.{signs}{{,.po}}{{,.sat}}{{,.shr7}}", "d0, a0{0}, a1{1}, a2")
    for n, selections in (
        (2, ["d0.h0, a0.h01, a1.h13", "d0.h1, a0.h22, a1.h30", "d0.h10, a0.h31, a1"]),
        (4, ["d0.b20, a0.b0123, a1.b7250", "d0.b321, a0.b6644, a1", "d0.b1, a0, a1.b3715"]),
    ):
        opcodes = spell(
            f"{{vadd,vsub,vavrg,vabsdiff,vmin,vmax}}{n}.{{u32,s32}}.{signs}{{,.sat,.add}}"
        )
        for i, opcode in enumerate(opcodes + spell(f"vset{n}.{signs}.{ORDERS}{{,.add}}")):
            for selection in "d0, a0, a1", selections[(i + i // 3) % 3]:
                yield form(opcode, "b32", "b32 b32 b32", f"{selection}, a2", count=128)


def warps():
    for opcode in spell("shfl.sync.{up,down,bfly,idx}.b32"):
        yield form(opcode, "b32 pred", "random count random", "d0|d1, a0, a1, a2, -1", count=2048)
        for width in 32, 8:
            segment = (32 - width) << 8 | (0 if ".up" in opcode else 31)
            yield form(opcode, "b32", "random", f"d0, a0, 3, {segment}, -1", count=128)
    for mask in "-1", "a1":
        for a in "a0", "!a0":
            yield from each(
                "vote.sync.{all,any,uni}.pred", "pred", "pred:biased members", f"d0, {a}, {mask}"
            )
            yield form("vote.sync.ballot.b32", "b32", "pred:biased members", f"d0, {a}, {mask}")
        for t in "b32", "b64":
            yield form(f"match.any.sync.{t}", "b32", f"{t}:few members", f"d0, a0, {mask}")
            yield form(f"match.all.sync.{t}", "b32 pred", f"{t}:few members", f"d0|d1, a0, {mask}")
        for opcode in spell("{add,min,max}.{u32,s32}") + spell("{and,or,xor}.b32"):
            for a in "b32", "b32:few":
                yield form(f"redux.sync.{opcode}", "b32", f"{a} members", f"d0, a0, {mask}")
    yield form("activemask.b32", "b32", "b32", "d0", count=128)
