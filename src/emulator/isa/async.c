/* Asynchronous copies, which are all made at once, and the mbarriers that track them. */
#include "emulator/isa/families.h"

/* An mbarrier's 64 bits are its phase's parity, then three counts of 21 bits: the arrivals that
 * each phase expects, those that this one lacks, and the bytes that it lacks. */
enum { EXPECTED = 1, PENDING = 22, BYTES = 43, COUNT_MASK = (1 << 21) - 1 };

static u64 changed(u64 old, u64 arrivals, u64 dropped, u64 bytes)
{
    u64 expected = ((old >> EXPECTED) - dropped) & COUNT_MASK,
        pending = ((old >> PENDING) - arrivals) & COUNT_MASK,
        lacking = ((old >> BYTES) + bytes) & COUNT_MASK;
    bool completes = !pending && !lacking;
    return ((old & 1) ^ completes) | expected << EXPECTED |
           (completes ? expected : pending) << PENDING | lacking << BYTES;
}

static u64 arrive(u64 old, u64 count, u64 bytes, bool is_shared)
{
    return (void)is_shared, changed(old, count, 0, bytes);
}

static u64 arrive_and_drop(u64 old, u64 count, u64 bytes, bool is_shared)
{
    return (void)is_shared, changed(old, count, count, bytes);
}

static u64 complete_bytes(u64 old, u64 count, u64 bytes, bool is_shared)
{
    return (void)is_shared, changed(old, count, 0, -bytes);
}

KB_RARE(first_state, 1, u64, u32, u32, u32,
        (u64)(a & COUNT_MASK) * ((1 << EXPECTED) + (1 << PENDING)));
KB_FAST(phase_differs, 2, u32, u64, u32, u32, -(((u32)a ^ b) & 1));
KB_RARE(pending_count, 1, u32, u64, u32, u32, a >> PENDING & COUNT_MASK);

static kb_access access_at(kb_lowering *l, kb_access access, size_t operand)
{
    return kb_with_address(l, access, kb_operand(l, operand));
}

static void complete(kb_lowering *l, kb_access barrier, kb_reg bytes)
{
    barrier.releases = true;
    kb_atomic(l, barrier, 8, complete_bytes, 0, bytes);
}

static void lower_arrive(kb_lowering *l, kb_access access, bool drops)
{
    bool expects = kb_take(l, "expect_tx"), has_number = kb_instruction(l)->operands.count > 2;
    kb_reg number = has_number ? kb_input(l, 2, KB_B32) : 0;
    kb_take(l, "noComplete");
    access.releases |= !access.is_strong; /* That is the default. */
    kb_output(l, KB_B64,
              kb_atomic(l, access_at(l, access, 1), 8, drops ? arrive_and_drop : arrive,
                        has_number && !expects ? number : kb_narrow(l, 1), expects ? number : 0));
}

static void lower_wait(kb_lowering *l, kb_access access)
{
    kb_take(l, "parity"); /* A state's low bit is its phase's parity too. */
    kb_reg state, phase = kb_input(l, 2, KB_B32);
    access.is_strong = true;
    kb_load(l, access_at(l, access, 1), 8, 1, &state);
    kb_output(l, KB_PRED, kb_apply(l, &phase_differs, state, phase, 0));
}

void kb_lower_mbarrier(kb_lowering *l)
{
    enum {
        INIT,
        INVAL,
        ARRIVE,
        ARRIVE_DROP,
        TEST_WAIT,
        TRY_WAIT,
        EXPECT_TX,
        COMPLETE_TX,
        PENDING_COUNT
    };
    int what = kb_take_one(
        l, "init inval arrive arrive_drop test_wait try_wait expect_tx complete_tx pending_count");
    kb_access access = kb_take_ordering(l);
    access.is_for_block = !kb_ptx_has(kb_instruction(l), "cluster shared::cluster");
    access.space = kb_take_space(l);
    kb_take_type_in(l, "b64");
    switch (what) {
    case INIT:
        kb_store(l, access_at(l, access, 0), 8, 1,
                 (kb_reg[]){kb_apply(l, &first_state, kb_input(l, 1, KB_B32), 0, 0)});
        return;
    case INVAL: return;
    case ARRIVE:
    case ARRIVE_DROP: lower_arrive(l, access, what == ARRIVE_DROP); return;
    case TEST_WAIT:
    case TRY_WAIT: lower_wait(l, access); return;
    case EXPECT_TX:
        kb_atomic(l, access_at(l, access, 0), 8, arrive, 0, kb_input(l, 1, KB_B32));
        return;
    case COMPLETE_TX: complete(l, access_at(l, access, 0), kb_input(l, 1, KB_B32)); return;
    case PENDING_COUNT:
        kb_output(l, KB_B32, kb_apply(l, &pending_count, kb_input(l, 1, KB_B64), 0, 0));
        return;
    default: kb_refuse(l);
    }
}

static kb_reg generic_address(kb_lowering *l, kb_access access)
{
    return kb_generic(l, access.space, kb_offset(l, access.address, (u64)access.offset));
}

static void copy_by_lane(kb_lowering *l, kb_access to, kb_access from, kb_reg size, kb_reg valid,
                         u32 alignment)
{
    kb_reg in[] = {generic_address(l, to), generic_address(l, from), size, valid};
    unsigned flags = KB_DRAFT_STORES |
                     (to.space == KB_PTX_SHARED ? KB_DRAFT_WRITES_SHARED : KB_DRAFT_READS_SHARED);
    kb_emit(l, kb_step_copy, flags, in, KB_COUNT(in), NULL, 0, 0)->op.in.mode = alignment;
}

/* A fourth operand is the bytes to read, or a predicate for reading none. The rest are zeros. */
static void lower_small_copy(kb_lowering *l, kb_access to, kb_access from, size_t operands)
{
    u64 size;
    kb_reg words[4], bytes = kb_input(l, 2, KB_B32);
    kb_require(l, kb_is_constant(l, bytes, &size) && (size == 4 || size == 8 || size == 16));
    if (operands == 3) {
        kb_load(l, from, 4, (unsigned)size / 4, words);
        kb_store(l, to, 4, (unsigned)size / 4, words);
        return;
    }
    const kb_ptx_operand *last = kb_operand(l, 3);
    bool is_predicate = last->kind == KB_OPERAND_REGISTER &&
                        l->body.registers.items[last->number].kind == KB_PTX_PREDICATE;
    copy_by_lane(l, to, from, bytes,
                 is_predicate ? kb_selected(l, kb_input(l, 3, KB_PRED), kb_narrow(l, 0), bytes)
                              : kb_input(l, 3, KB_B32),
                 (u32)size);
}

void kb_lower_cp(kb_lowering *l)
{
    kb_require(l, kb_take(l, "async"));
    bool is_bulk = kb_take(l, "bulk");
    if (kb_take(l, "commit_group wait_group wait_all prefetch")) {
        kb_lower_nothing(l);
        return;
    }
    if (kb_take(l, "mbarrier")) { /* The copies are done, so it arrives at once. */
        kb_require(l, kb_take(l, "arrive") && kb_take(l, "b64"));
        kb_access access = {kb_take_space(l), .releases = true, .is_for_block = true};
        kb_atomic(l, access_at(l, access, 0), 8, arrive, kb_narrow(l, kb_take(l, "noinc")), 0);
        return;
    }
    size_t operands = kb_instruction(l)->operands.count - kb_take(l, "L2::cache_hint");
    while (kb_take(l, "ca cg L2::* bulk_group")) continue;
    kb_access to = access_at(l, (kb_access){kb_take_space(l)}, 0),
              from = access_at(l, (kb_access){kb_take_space(l)}, 1);
    if (!is_bulk) {
        lower_small_copy(l, to, from, operands);
        return;
    }
    kb_reg size = kb_input(l, 2, KB_B32);
    copy_by_lane(l, to, from, size, size, 16);
    if (kb_take(l, "mbarrier::complete_tx::bytes"))
        complete(l, access_at(l, (kb_access){KB_PTX_SHARED}, 3), size);
}

void kb_lower_async_store(kb_lowering *l)
{
    kb_access access = kb_take_ordering(l);
    access.space = kb_take_space(l);
    unsigned count;
    kb_ptx_type type = kb_take_items(l, &count);
    kb_reg values[8];
    kb_require(l, kb_take(l, "mbarrier::complete_tx::bytes"));
    for (size_t i = 0; i < count; i++)
        values[i] = kb_read(l, kb_item(l, kb_operand(l, 1), i), type);
    kb_store(l, access_at(l, access, 0), type.bits / 8, count, values);
    complete(l, access_at(l, access, 2), kb_narrow(l, type.bits / 8 * count));
}
