/* Threads and lines, as messages name them. A site is the address that follows an instruction. */
#pragma once

#include "backend/cpu/native/worker.h"

typedef struct kb_label {
    char text[160];
} kb_label;

typedef struct kb_site_name {
    char text[1024];
} kb_site_name;

kb_label kb_thread_name(const kb_worker *w, unsigned thread, kb_guest_dim3 block);
kb_label kb_running_thread_name(const kb_worker *w); /* Only its block's, if that is all we know. */

/* The library may be NULL. Only a watched one has lines. */
kb_line kb_site_line(const kb_host_code *library, const void *site);
kb_site_name kb_site_in(const kb_host_code *library, const void *site); /* " at file:line", or "" */

static inline kb_site_name kb_site_at(const kb_worker *w, const void *site)
{
    return kb_site_in(w->grid->launch->library, site);
}
