/* Arithmetic on halves and bfloats, and on pairs of them. Each item is computed as a float, which
 * is rounded to odd so that rounding it again is correct. */
#include "emulator/isa/arithmetic.h"

KB_FAST(from_half, 1, float, u32, u32, u32, kb_from_half(a));
KB_FAST(to_half, 1, u32, float, u32, u32, kb_to_half(a));
KB_FAST(to_bfloat, 1, u32, float, u32, u32, kb_to_bfloat(a));
KB_RARE(flush_half, 1, u32, u32, u32, u32, a & 0x7c00 ? a : a & 0x8000);
/* It flushes a float that would round to less than a normal half, even with all 11 digits. */
KB_RARE(flush_result, 1, float, float, u32, u32, fabsf(a) < 0x1.ffep-15f ? copysignf(0, a) : a);
KB_RARE(rectify, 1, float, float, u32, u32, a <= 0 ? 0 : a);

kb_reg kb_half_to_float(kb_lowering *l, kb_ptx_type type, bool flushes, kb_reg half)
{
    if (type.kind == KB_PTX_BFLOAT) return kb_flush_if(l, flushes, kb_shifted_left(l, half, 16));
    return kb_apply(l, &from_half, flushes ? kb_apply(l, &flush_half, half, 0, 0) : half, 0, 0);
}

kb_reg kb_float_to_half(kb_lowering *l, kb_ptx_type type, kb_reg value)
{
    return kb_apply(l, type.kind == KB_PTX_BFLOAT ? &to_bfloat : &to_half, value, 0, 0);
}

kb_reg kb_rectify(kb_lowering *l, kb_reg value) { return kb_apply(l, &rectify, value, 0, 0); }

typedef struct form {
    kb_ptx_type type;
    bool flushes, saturates, rectifies;
    u32 extreme; /* The mode of a min or a max. */
} form;

static kb_reg compute(kb_lowering *l, const form *f, kb_sources s)
{
    if (kb_is(l, "neg")) return kb_bitwise_xor(l, s.a, kb_narrow(l, KB_SIGN));
    if (kb_is(l, "abs")) return kb_bitwise_and(l, s.a, kb_narrow(l, ~KB_SIGN));
    if (kb_is(l, "min max")) return kb_float_extreme(l, f->extreme, s.a, s.b);
    if (kb_is(l, "ex2 tanh")) return kb_approximate(l, f->flushes, s.a, 0);
    if (kb_is(l, "fma")) return kb_float_fma(l, KB_TO_ODD, s.a, s.b, s.c);
    /* A float has over twice the digits, so its own rounding does no harm to these. */
    if (kb_is(l, "mul")) return kb_float_fma(l, KB_TO_NEAREST, s.a, s.b, kb_narrow(l, KB_SIGN));
    kb_reg sign = kb_narrow(l, kb_float_bits(kb_is(l, "add") ? 1 : -1));
    return kb_float_fma(l, KB_TO_NEAREST, sign, s.b, s.a);
}

static kb_reg item_at(kb_lowering *l, const form *f, kb_reg value, unsigned index)
{
    return value ? kb_half_to_float(l, f->type, f->flushes, kb_half_at(l, value, index)) : 0;
}

static kb_reg compute_item(kb_lowering *l, const form *f, kb_sources s, unsigned index)
{
    s.a = item_at(l, f, s.a, index), s.b = item_at(l, f, s.b, index);
    s.c = item_at(l, f, s.c, index);
    kb_reg d = kb_saturate_if(l, f->saturates, compute(l, f, s));
    if (f->flushes && f->type.kind == KB_PTX_FLOAT) d = kb_apply(l, &flush_result, d, 0, 0);
    return kb_float_to_half(l, f->type, f->rectifies ? kb_rectify(l, d) : d);
}

void kb_lower_half(kb_lowering *l, kb_ptx_type type)
{
    bool is_bfloat = type.kind == KB_PTX_BFLOAT;
    form f = {type};
    if (kb_is(l, "ex2 tanh")) {
        f.flushes = is_bfloat && kb_is(l, "ex2");
        kb_require(l, kb_take(l, "approx") && kb_take(l, "ftz") == f.flushes);
    } else {
        kb_require(l, kb_is(l, "add sub mul fma neg abs min max"));
        f.flushes = !is_bfloat && kb_take(l, "ftz");
    }
    if (kb_is(l, "min max")) f.extreme = kb_take_extreme(l);
    if (kb_is(l, "add sub mul fma")) {
        kb_require(l, kb_take(l, "rn") || !kb_is(l, "fma"));
        f.rectifies = kb_is(l, "fma") && kb_take(l, "relu");
        f.saturates = !is_bfloat && !f.rectifies && kb_take(l, "sat");
    }
    kb_sources s = kb_read_sources(l,
                                   kb_is(l, "fma")                ? 3
                                   : kb_is(l, "neg abs ex2 tanh") ? 1
                                                                  : 2,
                                   type);
    s = kb_take_negations(l, s, 0x80008000);
    kb_reg d = compute_item(l, &f, s, 0);
    kb_output(l, type, type.count == 2 ? kb_pair_of(l, d, compute_item(l, &f, s, 1)) : d);
}
