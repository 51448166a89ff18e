/* Comparisons, and the instructions that select by them. */
#include "emulator/isa/arithmetic.h"

/* A comparison's mode has the outcomes for which it is true. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

KB_INLINE u32 when(bool holds, u32 mode, u32 outcome)
{
    return kb_mask(holds) & -(mode / outcome & 1);
}

#define ORDERED (when(a < b, mode, LESS) | when(a == b, mode, EQUAL) | when(a > b, mode, GREATER))
KB_LINEAR(compare_u32, KB_RULE_ORDER | KB_RULE_EXACT, 2, u32, u32, u32, u32, ORDERED);
KB_LINEAR(compare_s32, KB_RULE_ORDER | KB_RULE_EXACT, 2, u32, s32, s32, u32, ORDERED);
KB_LINEAR(compare_u64, KB_RULE_ORDER | KB_RULE_EXACT, 2, u32, u64, u64, u32, ORDERED);
KB_LINEAR(compare_s64, KB_RULE_ORDER | KB_RULE_EXACT, 2, u32, s64, s64, u32, ORDERED);
KB_FAST(compare_f32, 2, u32, float, float, u32, ORDERED | when(isunordered(a, b), mode, UNORDERED));
KB_FAST(compare_f64, 2, u32, double, double, u32,
        ORDERED | when(isunordered(a, b), mode, UNORDERED));

typedef struct comparison {
    kb_ptx_type type;
    u32 outcomes;
    bool flushes;
    int logic;    /* The index of .and, .or or .xor; or -1. */
    kb_sources s; /* `c` is the predicate for `logic`. */
} comparison;

static u32 take_outcomes(kb_lowering *l, kb_ptx_type type)
{
    /* A word's position in this list is its set of outcomes. */
    int index = kb_take_one(l, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu");
    if (index < 0) {
        static const u32 outcomes[] = {LESS, LESS | EQUAL, GREATER, GREATER | EQUAL};
        index = kb_take_one(l, "lo ls hi hs");
        kb_require(l, index >= 0 && type.kind == KB_PTX_UNSIGNED);
        return outcomes[index];
    }
    u32 outcomes = (u32)index + 1;
    if (type.kind == KB_PTX_BITS) kb_require(l, outcomes == EQUAL || outcomes == (LESS | GREATER));
    kb_require(l, kb_is_real(type) || outcomes < (LESS | EQUAL | GREATER));
    return outcomes;
}

static comparison take_comparison(kb_lowering *l)
{
    comparison c = {kb_take_type_in(l, KB_INTEGERS " f32 f64 b32 b64 b16 " KB_HALVES)};
    c.outcomes = take_outcomes(l, c.type);
    c.flushes = c.type.kind == KB_PTX_FLOAT && c.type.bits < 64 && kb_take(l, "ftz");
    c.logic = kb_take_one(l, "and or xor");
    kb_require_inputs(l, c.logic < 0 ? 2 : 3);
    c.s.a = kb_input(l, 1, c.type), c.s.b = kb_input(l, 2, c.type);
    if (c.logic >= 0) c.s.c = kb_input(l, 3, KB_PRED);
    return c;
}

static kb_reg comparable(kb_lowering *l, const comparison *c, kb_reg value, unsigned item)
{
    if (!kb_is_real(c->type)) return kb_clean(l, value, c->type);
    if (c->type.bits > 16) return kb_flush_if(l, c->flushes, value);
    return kb_half_to_float(l, c->type, c->flushes, kb_half_at(l, value, item));
}

static kb_reg compare(kb_lowering *l, const comparison *c, unsigned item)
{
    static const kb_primitive *const primitives[2][3] = {
        {&compare_u32, &compare_s32, &compare_f32}, {&compare_u64, &compare_s64, &compare_f64}};
    kb_reg a = comparable(l, c, c->s.a, item), b = comparable(l, c, c->s.b, item);
    int kind = kb_is_real(c->type) ? 2 : kb_is_signed(c->type);
    return kb_apply_mode(l, primitives[c->type.bits == 64][kind], c->outcomes, a, b, 0);
}

static kb_reg combine(kb_lowering *l, const comparison *c, kb_reg p)
{
    if (c->logic < 0) return p;
    return (c->logic == 0   ? kb_bitwise_and
            : c->logic == 1 ? kb_bitwise_or
                            : kb_bitwise_xor)(l, p, c->s.c);
}

void kb_lower_setp(kb_lowering *l)
{
    comparison c = take_comparison(l);
    const kb_ptx_operand *results = kb_operand(l, 0);
    kb_reg first = compare(l, &c, 0);
    if (results->kind != KB_OPERAND_PAIR) {
        kb_require(l, c.type.count == 1);
        kb_output(l, KB_PRED, combine(l, &c, first));
        return;
    }
    kb_reg second =
        c.type.count == 2 ? compare(l, &c, 1) : kb_bitwise_xor(l, first, kb_narrow(l, ~0u));
    first = combine(l, &c, first), second = combine(l, &c, second);
    kb_write(l, kb_item(l, results, 0), KB_PRED, first);
    kb_write(l, kb_item(l, results, 1), KB_PRED, second);
}

void kb_lower_set(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, "u32 s32 f32 u16 s16 " KB_HALVES);
    comparison c = take_comparison(l);
    kb_require(l, c.type.count == 2 ? type.bits * type.count == 32 : type.count == 1);
    kb_reg d = combine(l, &c, compare(l, &c, 0));
    if (c.type.count == 2) d = kb_pair_of(l, d, combine(l, &c, compare(l, &c, 1)));
    if (kb_is_real(type)) {
        kb_require(l, type.count == c.type.count);
        u32 one = (u32)kb_encode(1, kb_recipe(kb_format_of(type), KB_TO_NEAREST));
        d = kb_bitwise_and(l, d, kb_narrow(l, type.count == 2 ? one << 16 | one : one));
    }
    kb_output(l, type, d);
}

#define SELECTED_TYPES "b32 f32 " KB_INTEGERS " b64 f64 b16"

void kb_lower_selp(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, SELECTED_TYPES);
    kb_require_inputs(l, 3);
    kb_reg a = kb_input(l, 1, type), b = kb_input(l, 2, type);
    kb_output(l, type, kb_selected(l, kb_input(l, 3, KB_PRED), a, b));
}

void kb_lower_slct(kb_lowering *l)
{
    kb_ptx_type type = kb_take_type_in(l, SELECTED_TYPES);
    comparison c = {kb_take_type_in(l, "s32 f32"), GREATER | EQUAL};
    c.flushes = kb_is_real(c.type) && kb_take(l, "ftz");
    kb_require_inputs(l, 3);
    kb_reg a = kb_input(l, 1, type), b = kb_input(l, 2, type);
    c.s = (kb_sources){kb_input(l, 3, c.type), kb_narrow(l, 0)};
    kb_output(l, type, kb_selected(l, compare(l, &c, 0), a, b));
}

/* Each test is a range of magnitudes. Zero counts as normal. */
KB_INLINE bool passes(u64 size, u64 least_normal, u64 infinity, u32 test)
{
    bool is_subnormal = size && size < least_normal;
    switch (test) {
    case 0: return size < infinity;
    case 1: return size == infinity;
    case 2: return size <= infinity;
    case 3: return size > infinity;
    case 4: return size < infinity && !is_subnormal;
    default: return is_subnormal;
    }
}

KB_RARE(test_f32, 1, u32, u32, u32, u32, -(u32)passes(a & ~KB_SIGN, 1u << 23, KB_INFINITY, mode));
KB_RARE(test_f64, 1, u32, u64, u32, u32,
        -(u32)passes(a << 1 >> 1, 1ull << 52, 0x7ffull << 52, mode));

void kb_lower_testp(kb_lowering *l)
{
    int test = kb_take_one(l, "finite infinite number notanumber normal subnormal");
    kb_require(l, test >= 0);
    kb_ptx_type type = kb_take_type_in(l, "f32 f64");
    kb_reg a = kb_read_sources(l, 1, type).a;
    kb_output(l, KB_PRED,
              kb_apply_mode(l, type.bits == 64 ? &test_f64 : &test_f32, (u32)test, a, 0, 0));
}
