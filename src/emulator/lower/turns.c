/* Finds where a crew's warps must take turns.
 *
 * Warps that ran in step would hide a missing barrier. So a "turn" goes before a read of shared
 * memory that a write may follow, and before a write that a read may follow, with no barrier or
 * warp operation between. From there to the next of those, the warps run one after another.
 *
 * Only the checker starts turns at a read of one fixed address. Public kernels read a reduction's
 * result so, and overwrite it much later, and on a GPU they work. */
#include "emulator/lower/drafts.h"
#include "emulator/run/steps.h"

enum { ACCESSES = KB_DRAFT_READS_SHARED | KB_DRAFT_WRITES_SHARED };

/* The accesses that may follow: to shared memory for certain, and by any generic address too. */
typedef struct ahead {
    unsigned certain, possible;
} ahead;

typedef enum need { NO_TURN, TURN_IF_CHECKED, TURN } need;

static ahead before(const kb_draft *draft, ahead after)
{
    if (draft->flags & KB_DRAFT_SYNCS) return (ahead){0};
    if (!(draft->flags & KB_DRAFT_GENERIC)) after.certain |= draft->flags & ACCESSES;
    after.possible |= draft->flags & KB_DRAFT_CALLS ? ACCESSES : draft->flags & ACCESSES;
    return after;
}

static need need_of(kb_lowering *l, const kb_draft *draft, ahead after)
{
    unsigned opposite = draft->flags & ACCESSES ? ACCESSES & ~draft->flags : 0;
    if ((after.certain & opposite) && !(draft->flags & KB_DRAFT_GENERIC) &&
        !(opposite == KB_DRAFT_WRITES_SHARED && kb_is_constant(l, draft->regs[0], NULL)))
        return TURN;
    return after.possible & opposite ? TURN_IF_CHECKED : NO_TURN;
}

static need *find_needs(kb_lowering *l, const kb_basic_blocks *blocks)
{
    ahead *at_start = kb_alloc(&l->scratch, blocks->count, sizeof *at_start);
    need *needs = kb_alloc(&l->scratch, l->drafts.count, sizeof *needs);
    for (bool changed = true; changed;) {
        changed = false;
        for (size_t b = blocks->count; b--;) {
            const kb_basic_block *block = &blocks->items[b];
            ahead now = {0};
            for (size_t i = 0; i < block->successor_count; i++) {
                now.certain |= at_start[block->successors[i] - blocks->items].certain;
                now.possible |= at_start[block->successors[i] - blocks->items].possible;
            }
            for (size_t i = block->end; i-- > block->first;) {
                needs[i] = need_of(l, &l->drafts.items[i], now);
                now = before(&l->drafts.items[i], now);
            }
            changed |= now.certain != at_start[b].certain || now.possible != at_start[b].possible;
            at_start[b] = now;
        }
    }
    return needs;
}

void kb_insert_turns(kb_lowering *l)
{
    kb_basic_blocks blocks = kb_find_blocks(l);
    const need *needs = find_needs(l, &blocks);
    kb_drafts drafts = {0};
    KB_EACH (block, blocks) {
        need met = NO_TURN;
        for (size_t i = block->first; i < block->end; i++) {
            if (needs[i] > met) {
                met = needs[i];
                KB_APPEND(&l->scratch, drafts,
                          {{.step = kb_step_turn, .in.mode = met == TURN}, .flags = KB_DRAFT_ENDS});
            }
            KB_APPEND(&l->scratch, drafts, l->drafts.items[i]);
        }
    }
    l->drafts = drafts;
}
