"""A form of an instruction, and the kernels that run forms."""

import itertools
import re
from dataclasses import dataclass

BLOCK = 128
FORMS_IN_A_KERNEL = 200


@dataclass(frozen=True)
class Form:
    """`text` reads the registers a0, a1... and writes d0, d1... Each has a kind, such as "f32",
    which gives its width and, for an input, how values.py draws it. A kind of "memory" is 8 bytes
    with no register. `text` may use these addresses: OUT, of the thread's results; SHARED, of its
    16 bytes of shared memory; and WARP_IN and WARP_OUT, of the first lane's inputs and results."""

    text: str
    results: tuple
    inputs: tuple
    count: int = 1024  # Its cases. Each is one thread.
    capability: int = 80
    ulps: int = 0  # For an approximation: how far two valid answers can be apart,
    margin: float = 0  # or else their absolute difference.


def form(opcode, results, inputs, operands=None, **options):
    """The operands are the results and then the inputs, unless they are given."""
    results, inputs = tuple(results.split()), tuple(inputs.split())
    if operands is None:
        operands = ", ".join(registers("d", len(results)) + registers("a", len(inputs)))
    return Form(f"{opcode} {operands}".strip() + ";", results, inputs, **options)


def registers(letter, count, first=0):
    return [f"{letter}{i}" for i in range(first, first + count)]


def vector(letter, count, first=0):
    return "{" + ", ".join(registers(letter, count, first)) + "}"


def spell(pattern):
    """Expands "add{,.sat}.{u32,s32}" as a shell would."""
    parts = re.split(r"\{(.*?)\}", pattern)
    choices = [part.split(",") if i % 2 else [part] for i, part in enumerate(parts)]
    return ["".join(chosen) for chosen in itertools.product(*choices)]


def width_of(kind):
    """The bits in a register of this kind. Anything after a colon only affects the values."""
    kind = kind.partition(":")[0]
    if kind == "pred":
        return 1
    if kind in ("e4m3x2", "e5m2x2"):
        return 16
    match = re.fullmatch(r"(?:[busf]|bf)(8|16|64)", kind)
    return max(int(match[1]), 16) if match else 32


def assembly_of(form):
    loads, stores = [], []
    for letter, kinds in ("a", form.inputs), ("d", form.results):
        for i, kind in enumerate(kinds):
            if kind == "memory":
                continue
            name, bits = f"{letter}{i}", width_of(kind)
            loads.append(f".reg .{'pred' if bits == 1 else f'b{bits}'} {name};")
            if letter == "d":
                first = f"selp.b32 t, 1, 0, {name}; " if bits == 1 else ""
                what = f"b32 [%1+{8 * i}], t" if bits == 1 else f"b{bits} [%1+{8 * i}], {name}"
                stores.append(f"{first}st.global.{what};")
            elif bits < 32:  # So that the emulator's register has garbage above the value.
                last = f"setp.lt.s32 {name}, t, 0" if bits == 1 else f"cvt.u16.u32 {name}, t"
                loads.append(f"ld.global.b32 t, [%0+{8 * i}]; {last};")
            else:
                loads.append(f"ld.global.b{bits} {name}, [%0+{8 * i}];")
    text = form.text.replace("%", "%%")
    for name, number in ("WARP_IN", 3), ("WARP_OUT", 4), ("OUT", 1), ("SHARED", 2):
        text = text.replace(name, f"%{number}")
    return " ".join(["{ .reg .b32 t;", *loads, text, *stores, "}"])


def source_of(forms):
    """The source of a kernel `run`, which runs the form whose index is `which`."""
    cases = "".join(
        f'    case {i}: RUN("{assembly_of(form)}"); break;\n' for i, form in enumerate(forms)
    )
    return f"""
#define RUN(text) asm volatile(text :: "l"(a + lane * inputs * 8), "l"(d + lane * results * 8), \\
                               "r"(shared), "l"(a), "l"(d) : "memory")
extern "C" __global__ void run(unsigned long long *out, const unsigned long long *in,
                               int results, int inputs, int which) {{
    __shared__ __align__(512) uint4 slots[{BLOCK}];
    size_t lane = threadIdx.x % 32, first = blockIdx.x * {BLOCK} + threadIdx.x - lane;
    size_t a = __cvta_generic_to_global(in + first * inputs);
    size_t d = __cvta_generic_to_global(out + first * results);
    unsigned shared = __cvta_generic_to_shared(slots + threadIdx.x);
    switch (which) {{
{cases}    }}
}}
"""


def batches_of(forms):
    """Splits forms into lists that each make one kernel, and need one compute capability."""
    for capability in sorted({form.capability for form in forms}):
        alike = [form for form in forms if form.capability == capability]
        for start in range(0, len(alike), FORMS_IN_A_KERNEL):
            yield alike[start : start + FORMS_IN_A_KERNEL]
