/* Shuffles, votes and the other operations of a warp. */
#include "emulator/isa/families.h"

enum { UP, DOWN, BUTTERFLY, INDEX };

/* The low bits of `c` bound the source, and its second byte marks the bits that stay the lane's
 * own. A lane whose source is out of bounds reads itself, and the result then has the sign set. */
KB_INLINE u32 shuffle_source(u32 lane, u32 b, u32 c, int way)
{
    u32 kept = c >> 8 & 31;
    int32_t bound = (int32_t)((lane & kept) | (c & 31 & ~kept));
    b &= 31;
    int32_t source = (int32_t)(way == UP          ? lane - b
                               : way == DOWN      ? lane + b
                               : way == BUTTERFLY ? lane ^ b
                                                  : (lane & kept) | (b & ~kept));
    return (way == UP ? source >= bound : source <= bound) ? (u32)source : lane | 1U << 31;
}

KB_FAST(source_up, 3, u32, u32, u32, u32, shuffle_source(a, b, c, UP));
KB_FAST(source_down, 3, u32, u32, u32, u32, shuffle_source(a, b, c, DOWN));
KB_FAST(source_butterfly, 3, u32, u32, u32, u32, shuffle_source(a, b, c, BUTTERFLY));
KB_FAST(source_index, 3, u32, u32, u32, u32, shuffle_source(a, b, c, INDEX));

static kb_reg meet(kb_lowering *l, unsigned kind, kb_reg mask, kb_reg value, kb_reg source)
{
    kb_emit(l, kb_step_meet, KB_DRAFT_ENDS | KB_DRAFT_SYNCS, (kb_reg[]){mask, value, source}, 3,
            NULL, 0, 0)
        ->op.in.mode = kind | (kb_is_wide(l, value) ? KB_MEET_WIDE : 0U);
    return kb_emit_value(l, kb_step_collect, 0, false);
}

void kb_sync_warp(kb_lowering *l, kb_reg mask) { meet(l, KB_MEET_SYNC, mask, 0, 0); }

kb_reg kb_shuffle(kb_lowering *l, kb_reg value, kb_reg source_lane)
{
    kb_require(l, !kb_is_wide(l, value) && !kb_is_wide(l, source_lane));
    return meet(l, KB_MEET_SHUFFLE, kb_narrow(l, ~0U), value, source_lane);
}

void kb_warp_apply(kb_lowering *l, kb_warp_function *function, const void *form, const kb_reg *in,
                   size_t in_count, kb_reg *out, size_t out_count)
{
    kb_require(l, in_count <= KB_MOST_WARP_WORDS && out_count <= KB_MOST_WARP_WORDS);
    for (size_t i = 0; i < in_count; i++) kb_require(l, !kb_is_wide(l, in[i]));
    kb_sync_warp(l, kb_narrow(l, ~0U));
    kb_emit(l, kb_step_warp_function, 0, in, in_count, out, out_count, 0)->op.detail =
        KB_MAKE(kb_lowering_arena(l), kb_warp_form, function, form);
}

static kb_reg active_lanes(kb_lowering *l)
{
    return kb_emit_value(l, kb_step_active_lanes, 0, false);
}

/* Without .sync there is no mask, and the lanes that are there take part. */
static kb_reg take_mask(kb_lowering *l, size_t operand)
{
    return kb_take(l, "sync") ? kb_input(l, operand, KB_B32) : active_lanes(l);
}

static void output_pair(kb_lowering *l, kb_reg value, kb_reg predicate)
{
    const kb_ptx_operand *result = kb_operand(l, 0);
    kb_write(l, kb_item(l, result, 0), KB_B32, value);
    if (result->kind == KB_OPERAND_PAIR) kb_write(l, kb_item(l, result, 1), KB_PRED, predicate);
}

static kb_reg is_not_zero(kb_lowering *l, kb_reg value)
{
    return kb_equals(l, kb_equals(l, value, 0), 0);
}

void kb_lower_shfl(kb_lowering *l)
{
    static const kb_primitive *const sources[] = {&source_up, &source_down, &source_butterfly,
                                                  &source_index};
    int way = kb_take_one(l, "up down bfly idx");
    kb_require(l, way >= 0 && kb_take(l, "b32"));
    kb_reg source = kb_apply(l, sources[way], kb_special(l, "%laneid"), kb_input(l, 2, KB_B32),
                             kb_input(l, 3, KB_B32)),
           is_inside = kb_equals(l, kb_shifted_right(l, source, 31), 0), mask = take_mask(l, 4);
    output_pair(l, meet(l, KB_MEET_SHUFFLE, mask, kb_input(l, 1, KB_B32), source), is_inside);
}

static kb_reg ballot(kb_lowering *l, kb_reg mask, kb_reg predicate)
{
    return meet(l, KB_MEET_OR, mask, kb_bitwise_and(l, predicate, kb_special(l, "%lanemask_eq")),
                0);
}

void kb_lower_vote(kb_lowering *l)
{
    enum { ALL, ANY, SAME, BALLOT };
    int way = kb_take_one(l, "all any uni ballot");
    kb_ptx_type type = kb_take_type_in(l, way == BALLOT ? "b32" : "pred");
    kb_reg mask = take_mask(l, 2), predicate = kb_read(l, kb_operand(l, 1), KB_PRED);
    kb_require(l, way >= 0);
    kb_output(l, type,
              way == BALLOT ? ballot(l, mask, predicate)
              : way == SAME ? is_not_zero(l, meet(l, KB_MEET_MATCH_ALL, mask, predicate, 0))
                            : meet(l, way == ALL ? KB_MEET_AND : KB_MEET_OR, mask, predicate, 0));
}

void kb_lower_match(kb_lowering *l)
{
    int way = kb_take_one(l, "any all");
    kb_reg value = kb_input(l, 1, kb_take_type_in(l, "b32 b64")), mask = take_mask(l, 2);
    kb_require(l, way >= 0);
    kb_reg lanes = meet(l, way ? KB_MEET_MATCH_ALL : KB_MEET_MATCH_ANY, mask, value, 0);
    output_pair(l, lanes, is_not_zero(l, lanes));
}

void kb_lower_redux(kb_lowering *l)
{
    int way = kb_take_one(l, "add and or xor min max");
    kb_ptx_type type = kb_take_type_in(l, "b32 u32 s32");
    kb_require(l, way >= 0);
    unsigned kind = KB_MEET_ADD + (unsigned)way;
    if (kind >= KB_MEET_MIN && kb_is_signed(type)) kind += KB_MEET_SIGNED_MIN - KB_MEET_MIN;
    kb_reg mask = take_mask(l, 2);
    kb_output(l, type, meet(l, kind, mask, kb_input(l, 1, type), 0));
}

void kb_lower_elect(kb_lowering *l)
{
    kb_reg mask = take_mask(l, 1), leader = meet(l, KB_MEET_MIN, mask, kb_special(l, "%laneid"), 0);
    output_pair(l, leader, kb_equals(l, kb_bitwise_xor(l, leader, kb_special(l, "%laneid")), 0));
}

void kb_lower_activemask(kb_lowering *l)
{
    kb_output(l, kb_take_type_in(l, "b32"), active_lanes(l));
}
