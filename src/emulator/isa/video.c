/* The video instructions, which work on a word's bytes or halves. */
#include "emulator/isa/arithmetic.h"

/* The comparisons come last, in the order of their modifiers. */
typedef enum operation {
    ADD,
    SUBTRACT,
    DISTANCE,
    LEAST,
    MOST,
    AVERAGE,
    LEFT,
    RIGHT,
    EQ,
    NE,
    LT,
    LE,
    GT,
    GE
} operation;

static s64 operate(operation op, s64 a, s64 b)
{
    u64 sum = (u64)a + (u64)b, difference = (u64)a - (u64)b;
    switch (op) {
    case ADD: return (s64)sum;
    case SUBTRACT: return (s64)difference;
    case DISTANCE: return (s64)(a < b ? -difference : difference);
    case LEAST: return a < b ? a : b;
    case MOST: return a > b ? a : b;
    case AVERAGE: return (s64)(sum + !(sum >> 63)) >> 1;
    case LEFT: return (s64)((u64)a << (b & 63));
    case RIGHT: return a >> (b & 63);
    case EQ: return a == b;
    case NE: return a != b;
    case LT: return a < b;
    case LE: return a <= b;
    case GT: return a > b;
    default: return a >= b;
    }
}

typedef union mode_bits { /* A primitive's mode. */
    struct {
        unsigned op : 4, bits : 6, mask : 4, scale : 4;
        unsigned d_is_signed : 1, a_is_signed : 1, b_is_signed : 1, saturates : 1, adds : 1;
        unsigned negates_product : 1, negates_c : 1, adds_one : 1;
    };
    u32 word;
} mode_bits;

static mode_bits take_operation(kb_lowering *l)
{
    static const char *const names[] = {"vadd*", "vsub*",  "vabsdiff*", "vmin*",
                                        "vmax*", "vavrg*", "vshl",      "vshr"};
    mode_bits m = {.word = 0};
    if (kb_is(l, "vset*")) {
        int order = kb_take_one(l, "eq ne lt le gt ge");
        kb_require(l, order >= 0);
        m.op = (unsigned)(EQ + order) & 15;
    } else {
        for (unsigned op = ADD; op < EQ; op++)
            if (kb_is(l, names[op])) m.op = op & 15;
        m.d_is_signed = kb_is_signed(kb_take_type_in(l, "u32 s32"));
        m.saturates = kb_take(l, "sat");
    }
    m.a_is_signed = kb_is_signed(kb_take_type_in(l, "u32 s32"));
    m.b_is_signed = kb_is_signed(kb_take_type_in(l, kb_is(l, "vshl vshr") ? "u32" : "u32 s32"));
    return m;
}

static const char *selector_of(kb_lowering *l, size_t index)
{
    const kb_ptx_operand *operand = kb_operand(l, index);
    return operand->kind == KB_OPERAND_REGISTER ? operand->name : NULL;
}

static kb_reg whole_word(kb_lowering *l, size_t index)
{
    kb_require(l, !kb_operand(l, index)->is_negated || kb_is(l, "vmad"));
    return kb_read(l, kb_operand(l, index), KB_B32);
}

/* ---- Scalar. What ptxas makes of these for Hopper departs from the
 * ISA in several corners. The results here are ptxas's. */

typedef struct part {
    unsigned start, bits;
} part;

static part part_of(kb_lowering *l, size_t index)
{
    const char *selector = selector_of(l, index);
    if (!selector) return (part){0, 32};
    kb_require(l, kb_name_in(selector, "b0 b1 b2 b3 h0 h1"));
    unsigned bits = *selector == 'b' ? 8 : 16;
    return (part){(unsigned)(selector[1] - '0') * bits, bits};
}

static kb_reg read_part(kb_lowering *l, size_t index, bool is_signed)
{
    part p = part_of(l, index);
    return kb_extend(l, kb_shifted_right(l, whole_word(l, index), p.start), p.bits, is_signed,
                     true);
}

static s64 saturated(s64 d, mode_bits m)
{
    if (m.op == LEFT) d = kb_extended((u64)d, 34, true);
    if (m.op == LEFT || m.op == RIGHT) return (s32)kb_clamped(d, 32, m.d_is_signed);
    u64 most = kb_low_bits(m.bits - m.d_is_signed);
    if (m.bits < 32) return (s64)((u64)d < most ? (u64)d : most); /* Even if it is negative. */
    return m.d_is_signed || d < 0 ? kb_clamped(d, 32, m.d_is_signed) : d;
}

static s64 first_step(s64 a, s64 b, mode_bits m)
{
    s64 d = operate(m.op, a, b);
    if (m.saturates) d = saturated(d, m);
    return m.op <= SUBTRACT ? (s32)d : d;
}

static u32 second_step(s64 d, u32 c, mode_bits m)
{
    s64 other = kb_extended(c, 32, m.d_is_signed);
    bool is_less = m.d_is_signed ? d < other : (u64)d < (u64)other;
    return m.op == ADD ? (u32)d + c : is_less == (m.op == LEAST) ? (u32)d : c;
}

KB_RARE(shift_count, 1, u64, u64, u32, u32, !mode ? a & 31 : a < 32 ? a : 32);
KB_RARE(scalar, 2, s64, s64, s64, u32, first_step(a, b, (mode_bits){.word = mode}));
KB_RARE(secondary, 2, u32, s64, u32, u32, second_step(a, b, (mode_bits){.word = mode}));

void kb_lower_scalar_video(kb_lowering *l)
{
    mode_bits m = take_operation(l);
    part to = part_of(l, 0);
    int second = kb_take_one(l, "add min max");
    kb_require(l, second < 0 || to.bits == 32);
    kb_require_inputs(l, second < 0 && to.bits == 32 ? 2 : 3);
    kb_reg a = read_part(l, 1, m.a_is_signed), b = read_part(l, 2, m.b_is_signed);
    if (kb_is(l, "vshl vshr")) {
        int clamps = kb_take_one(l, "wrap clamp");
        kb_require(l, clamps >= 0);
        b = kb_apply_mode(l, &shift_count, (u32)clamps, b, 0, 0);
    }
    m.bits = to.bits & 63;
    kb_reg d = kb_apply_mode(l, &scalar, m.word, a, b, 0);
    if (second >= 0) {
        if (m.op >= EQ) m.d_is_signed = m.a_is_signed;
        m.op = second == 0 ? ADD : second == 1 ? LEAST : MOST;
        kb_output(l, KB_B32, kb_apply_mode(l, &secondary, m.word, d, kb_input(l, 3, KB_B32), 0));
        return;
    }
    d = kb_extend(l, d, 32, false, false);
    if (to.bits == 8) d = kb_shifted_left(l, d, to.start); /* An upper half is not shifted. */
    if (to.bits < 32)
        d = kb_selected(l, kb_narrow(l, (u32)kb_low_bits(to.bits) << to.start), d,
                        kb_input(l, 3, KB_B32));
    kb_output(l, KB_B32, d);
}

/* The words are multiplied and added as signed, whatever their types. */
static u32 scaled_product(s64 a, s64 b, u32 c, mode_bits m)
{
    bool is_signed = m.a_is_signed || m.b_is_signed || m.negates_product || m.negates_c;
    s64 product = (s64)(s32)a * (s32)b, addend = (s32)c;
    s64 d =
        (m.negates_product ? -product : product) + (m.negates_c ? -addend : addend) + m.adds_one;
    d = is_signed ? d >> m.scale : (s64)((u64)d >> m.scale);
    return (u32)(m.saturates ? kb_clamped(d, 32, is_signed) : d);
}

KB_RARE(multiply_add, 3, u32, s64, s64, u32, scaled_product(a, b, c, (mode_bits){.word = mode}));

void kb_lower_vmad(kb_lowering *l)
{
    mode_bits m = take_operation(l);
    int scale = kb_take_one(l, "shr7 shr15");
    m.scale = scale < 0 ? 0 : scale == 0 ? 7 : 15;
    m.adds_one = kb_take(l, "po");
    m.negates_product = kb_operand(l, 1)->is_negated != kb_operand(l, 2)->is_negated;
    m.negates_c = kb_operand(l, 3)->is_negated;
    kb_require(l, m.adds_one + m.negates_product + m.negates_c < 2);
    kb_require(l, !selector_of(l, 0) && !selector_of(l, 3));
    kb_require_inputs(l, 3);
    kb_reg a = read_part(l, 1, m.a_is_signed), b = read_part(l, 2, m.b_is_signed);
    kb_output(l, KB_B32, kb_apply_mode(l, &multiply_add, m.word, a, b, whole_word(l, 3)));
}

/* ---- SIMD. */

/* The mode has four bits for each byte of the result, which give a byte of `a` and `b`. */
static u32 gathered(u64 both, u32 mode)
{
    u32 d = 0;
    for (unsigned i = 0; i < 4; i++) d |= (u32)(both >> (mode >> 4 * i & 7) * 8 & 0xff) << 8 * i;
    return d;
}

static u32 item_by_item(u32 a, u32 b, u32 c, mode_bits m)
{
    for (unsigned at = 0, bits = m.bits; at < 32; at += bits) {
        if (!(m.mask >> at / bits & 1)) continue;
        u32 mask = (u32)kb_low_bits(bits) << at;
        s64 exact = operate(m.op, kb_extended(a >> at, bits, m.a_is_signed),
                            kb_extended(b >> at, bits, m.b_is_signed));
        u32 d = (u32)(m.saturates ? kb_clamped(exact, bits, m.d_is_signed) : exact);
        c = m.adds ? c + d : (d << at & mask) | (c & ~mask);
    }
    return c;
}

KB_RARE(gather, 2, u32, u32, u32, u32, gathered((u64)b << 32 | a, mode));
KB_RARE(simd, 3, u32, u32, u32, u32, item_by_item(a, b, c, (mode_bits){.word = mode}));

/* Returns the digits of an operand's selector, each of which is under `limit`; or NULL. */
static const char *digits_of(kb_lowering *l, size_t index, unsigned bits, unsigned limit)
{
    const char *selector = selector_of(l, index);
    if (!selector) return NULL;
    kb_require(l, *selector == (bits == 8 ? 'b' : 'h') && selector[1]);
    for (const char *digit = selector + 1; *digit; digit++)
        kb_require(l, (unsigned)(*digit - '0') < limit);
    return selector + 1;
}

static kb_reg read_items(kb_lowering *l, size_t index, unsigned bits)
{
    const char *digits = digits_of(l, index, bits, 64 / bits);
    if (!digits) return whole_word(l, index);
    kb_require(l, strlen(digits) == 32 / bits);
    u32 mode = 0;
    for (; *digits; digits++) {
        u32 item = (u32)(*digits - '0');
        mode = bits == 8 ? mode << 4 | item : mode << 8 | (item * 0x22 + 0x10);
    }
    kb_reg a = whole_word(l, 1), b = whole_word(l, 2);
    return kb_apply_mode(l, &gather, mode, a, b, 0);
}

void kb_lower_simd_video(kb_lowering *l)
{
    mode_bits m = take_operation(l);
    m.bits = strchr(kb_instruction(l)->name, '4') ? 8 : 16;
    m.adds = !m.saturates && kb_take(l, "add");
    kb_require_inputs(l, 3);
    const char *digits = digits_of(l, 0, m.bits, 32u / m.bits);
    unsigned mask = digits ? 0 : 15;
    for (; digits && *digits; digits++) mask |= 1u << (*digits - '0');
    m.mask = mask & 15;
    kb_reg a = read_items(l, 1, m.bits), b = read_items(l, 2, m.bits);
    kb_output(l, KB_B32, kb_apply_mode(l, &simd, m.word, a, b, kb_input(l, 3, KB_B32)));
}
