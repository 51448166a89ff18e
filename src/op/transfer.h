/* The copies before and after an op's function, which give it dense, aligned arrays.
 *
 * All copies are planned before any is made, so that a refused call changes nothing. An array that
 * already suits the function needs no copy and no memory. */
#pragma once

#include "op/call.h"

typedef struct kb_transfer {
    const kb_tensor *to, *from; /* If `from` is NULL, `to` is cleared. */
} kb_transfer;

typedef struct kb_transfers {
    kb_op_frame *frame;
    KB_LIST(kb_transfer) before, after; /* `after` is run in reverse order. */
    /* Work space for the copies, from the back end if the caller gave no allocator. */
    KB_LIST(kb_allocation) allocations;
    KB_LIST(kb_array *) arrays; /* Work space for a call on one of kernbind's own streams. */
    size_t work_count;
    bool copies_to_host; /* A device array that host= names is copied through host memory. */
} kb_transfers;

/* Plans the copies, and fills `out` with the value to pass for each of the contract's arrays. */
kb_error *kb_transfers_plan(kb_transfers *transfers, kb_value *out);
/* These make the planned copies, and synchronize the call's stream with the arrays' streams. */
kb_error *kb_transfers_before(const kb_transfers *transfers);
kb_error *kb_transfers_after(const kb_transfers *transfers);
/* Frees the work space. If any came from the back end, first waits for the stream. */
void kb_transfers_release(const kb_transfers *transfers);
