/* Puts a body's basic blocks in an order that suits running many threads at once.
 *
 * Each block comes after all that lead to it, except along a loop's back edges. A loop's blocks are
 * adjacent, and are followed by its latch. So if the threads that are earliest in this order always
 * run first, threads that part at a branch meet again at the first block that they share. */
#pragma once

#include "ptx/unit.h"

typedef struct kb_ptx_block {
    uint32_t first, end; /* Its instructions. A latch has none. */
    /* For a loop's first block, the position of its latch, and the reverse; for others 0. A branch
     * to a position that is not later than its own is a back edge, and should go by the latch. */
    uint32_t partner;
    bool is_latch;
} kb_ptx_block;

typedef struct kb_ptx_flow {
    KB_LIST(kb_ptx_block) blocks; /* Only those that can be reached. */
    uint32_t *positions;          /* For each instruction that starts one, its index in `blocks`. */
} kb_ptx_flow;

kb_error *kb_ptx_order(kb_arena *arena, const kb_ptx_body *body, kb_ptx_flow *out);
/* Returns the labels that a `bra` or a `brx` may go to, and their count; or else NULL. */
const kb_ptx_operand *kb_ptx_targets(const kb_ptx_instruction *instruction, size_t *out_count);
bool kb_ptx_goes_on(const kb_ptx_instruction *instruction); /* Whether the next one may follow. */
