/* Sets of streams, which record whose queued work may still use some memory.
 *
 * Each of kernbind's streams has a slot, and the slot has one bit in a kb_stream_set. Slots are
 * never destroyed, so a set owns nothing and can be dropped anywhere. Every stream synchronises
 * with its device's default stream, so events are needed only between two non-default streams. */
#pragma once

#include "backend/backend.h"

#define KB_STREAM_SET_DEFAULT ((kb_stream_set)1) /* Every device's default stream. */
/* The bit for streams with none of their own: a framework's, or kernbind's past the 62nd. */
#define KB_STREAM_SET_UNKNOWN ((kb_stream_set)1 << 63)

typedef struct kb_stream_slot {
    kb_device device;
    void *handle;
    kb_stream_set bit; /* 0 on the CPU, which never leaves work queued. */
    struct kb_stream_slot *next;
} kb_stream_slot;

/* Gives the slot its bit, and adds it to the permanent list. The caller holds kb_runtime_mutex. */
void kb_stream_slot_add(kb_stream_slot *slot);
kb_stream_slot *kb_stream_slots(void); /* Returns the head of that list. */

/* The next three functions may change the current device, but restore it. */
bool kb_stream_slot_is_idle(const kb_stream_slot *slot);
kb_stream_set kb_stream_set_busy(kb_stream_set streams); /* The UNKNOWN bit counts as busy. */
/* Waits for the streams. For KB_STREAM_SET_UNKNOWN, it waits for all of `device`. */
kb_error *kb_stream_set_wait(kb_stream_set streams, kb_device device);

/* Makes the scope's stream wait for those of `streams` that have a slot on the scope's device. */
kb_error *kb_stream_set_order(kb_stream_set streams, const kb_scope *scope);
