/* What a watched library reports, and what the scheduler adds, on their way to the test for
 * lockstep and to the checker. */
#pragma once

#include "backend/cpu/names.h"

/* See kb_core_table. */
void kb_watch_access(const void *address, size_t size, unsigned kind, const void *site);
void kb_watch_notice(kb_guest_event event, const char *text, long long number, const void *site);

/* These five take any worker. Checked blocks run one at a time, so one that waits must pause. */
bool kb_watch_begin(kb_worker *w); /* False if memory ran out. */
void kb_watch_end(kb_worker *w);
void kb_watch_pause(kb_worker *w, bool at_grid_barrier);
void kb_watch_resume(kb_worker *w, bool at_grid_barrier);
KB_COLD kb_error *kb_watch_deadlock(const kb_worker *w, unsigned thread);

void kb_watch_block_began(kb_worker *w, uint64_t number);
void kb_watch_barrier_left(kb_worker *w);
void kb_watch_group_left(kb_worker *w, unsigned warp, unsigned lanes);
void kb_watch_settle(kb_worker *w);    /* Before another thread runs. */
bool kb_watch_may_yield(kb_worker *w); /* At a poll. */
