/* The copies around an op's function, which give it dense, aligned arrays of its own.
 *
 * They are planned first and made later, so that a call can still be refused with nothing changed.
 * Arrays that suit the function as they are need no plan and no memory. */
#pragma once

#include "op/call.h"

typedef struct kb_transfer {
    const kb_tensor *to, *from; /* With no `from`, it clears. */
} kb_transfer;

typedef struct kb_transfers {
    kb_op_frame *frame;
    KB_LIST(kb_transfer) before, after; /* The second is made in reverse. */
    KB_LIST(kb_allocation) allocations; /* Work space that the caller's allocator did not give. */
    KB_LIST(kb_array *) arrays; /* The same, where the call is on one of the runtime's streams. */
    size_t work_count;
    bool copies_to_host; /* Between host and device. */
} kb_transfers;

/* Fills `out` with what the function gets for each of the contract's arrays. */
kb_error *kb_transfers_plan(kb_transfers *transfers, kb_value *out);
/* Each also puts the streams of arrays from elsewhere in order with the call's. */
kb_error *kb_transfers_before(const kb_transfers *transfers);
kb_error *kb_transfers_after(const kb_transfers *transfers);
/* Waits, if there is work space to give back. */
void kb_transfers_release(const kb_transfers *transfers);
