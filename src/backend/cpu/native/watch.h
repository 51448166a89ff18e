/* What a watched library reports, and what the scheduler adds, on their way to lockstep.c. */
#pragma once

#include "backend/cpu/native/names.h"

/* See kb_core_table. */
void kb_watch_access(const void *address, size_t size, unsigned kind, const void *site);
void kb_watch_notice(kb_guest_event event, const char *text, long long number, const void *site);

/* These three take any worker. */
bool kb_watch_begin(kb_worker *w); /* False if memory ran out. */
void kb_watch_end(kb_worker *w);
KB_COLD kb_error *kb_watch_deadlock(const kb_worker *w, unsigned thread);

void kb_watch_all_met(kb_worker *w); /* A block began, or left a barrier. */
void kb_watch_group_left(kb_worker *w, unsigned warp, unsigned lanes);
bool kb_watch_may_yield(kb_worker *w); /* At a poll. */
