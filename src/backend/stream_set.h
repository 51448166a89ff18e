/* The runtime's streams as members of a set, which says whose work may still use some memory.
 *
 * A lane is never destroyed, so a set needs no owner and can be dropped anywhere. Every lane is in
 * order with its device's default stream, and so two need ordering only with each other. */
#pragma once

#include "backend/backend.h"

#define KB_STREAM_SET_DEFAULT ((kb_stream_set)1) /* Every device's default stream. */
/* Streams that are not kernbind's, and its own once the bits have run out. */
#define KB_STREAM_SET_UNKNOWN ((kb_stream_set)1 << 63)

typedef struct kb_stream_slot {
    kb_device device;
    void *handle;
    kb_stream_set bit; /* None where work is done on return. */
    struct kb_stream_slot *next;
} kb_stream_slot;

/* Gives the lane its bit, and lists it for good. One thread at a time. */
void kb_stream_slot_add(kb_stream_slot *slot);
kb_stream_slot *kb_stream_slots(void);

/* These may change the current device, and put it back. */
bool kb_stream_slot_is_idle(const kb_stream_slot *slot);
kb_stream_set kb_stream_set_busy(kb_stream_set streams); /* Unknown ones always are. */
/* For unknown ones, it waits for all of `device`. */
kb_error *kb_stream_set_wait(kb_stream_set streams, kb_device device);

/* Makes the scope's stream follow those that are known. */
kb_error *kb_stream_set_order(kb_stream_set streams, const kb_scope *scope);
