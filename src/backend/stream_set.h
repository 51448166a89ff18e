/* The runtime's streams as members of a set, which says whose work may still use some memory.
 *
 * A lane is never destroyed, so a set needs no owner and can be dropped anywhere. Every lane is in
 * order with its device's default stream, and so two need ordering only with each other. */
#ifndef KB_BACKEND_LANES_H
#define KB_BACKEND_LANES_H

#include "backend/backend.h"

#define KB_LANES_DEFAULT ((kb_lanes)1) /* Every device's default stream. */
/* Streams that are not kernbind's, and its own once the bits have run out. */
#define KB_LANES_UNKNOWN ((kb_lanes)1 << 63)

typedef struct kb_lane {
    kb_device device;
    void *handle;
    kb_lanes bit; /* None where work is done on return. */
    struct kb_lane *next;
} kb_lane;

/* Gives the lane its bit, and lists it for good. One thread at a time. */
void kb_lane_add(kb_lane *lane);
kb_lane *kb_lanes_first(void);

/* These may change the current device, and put it back. */
bool kb_lane_is_idle(const kb_lane *lane);
kb_lanes kb_lanes_busy(kb_lanes lanes); /* Unknown ones always are. */
/* For unknown ones, it waits for all of `device`. */
kb_error *kb_lanes_wait(kb_lanes lanes, kb_device device);

/* Makes the scope's stream follow those that are known. */
kb_error *kb_lanes_order(kb_lanes lanes, const kb_scope *scope);

#endif
