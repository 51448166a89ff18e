/* Cuts the drafts into basic blocks. */
#include "emulator/lower/drafts.h"

/* A label that nothing goes to does not start a block. Label 0 always does. */
kb_basic_blocks kb_find_blocks(kb_lowering *l)
{
    kb_basic_blocks blocks = {0};
    const kb_draft *drafts = l->drafts.items;
    bool *is_target = kb_alloc(&l->scratch, l->label_count + 1, sizeof *is_target);
    size_t *block_of = kb_alloc(&l->scratch, l->label_count + 1, sizeof *block_of);
    is_target[0] = true;
    KB_EACH (draft, l->drafts) is_target[draft->label] |= !(draft->flags & KB_DRAFT_LABEL);
    for (size_t i = 0; i < l->drafts.count; i++) {
        bool is_label = (drafts[i].flags & KB_DRAFT_LABEL) && is_target[drafts[i].label];
        if (!i || is_label || (drafts[i - 1].flags & KB_DRAFT_ENDS))
            KB_APPEND(&l->scratch, blocks, {i});
        if (is_label) block_of[drafts[i].label] = blocks.count - 1;
        blocks.items[blocks.count - 1].end = i + 1;
    }
    KB_EACH (block, blocks) {
        const kb_draft *last = &drafts[block->end - 1];
        if (last->label && !(last->flags & KB_DRAFT_LABEL))
            block->successors[block->successor_count++] = &blocks.items[block_of[last->label]];
        if (!(last->flags & KB_DRAFT_LEAVES) && block->end < l->drafts.count)
            block->successors[block->successor_count++] = block + 1;
    }
    return blocks;
}
