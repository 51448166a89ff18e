/* Threads and lines, as messages name them. A site is the address that follows an instruction. */
#ifndef KB_BACKEND_CPU_NAMES_H
#define KB_BACKEND_CPU_NAMES_H

#include "backend/cpu/worker.h"

typedef struct kb_name {
    char text[160];
} kb_name;

typedef struct kb_site_name {
    char text[1024];
} kb_site_name;

kb_name kb_thread_name(const kb_worker *w, unsigned thread, kb_guest_dim3 block);
kb_name kb_running_thread_name(const kb_worker *w); /* Only its block's, if that is all we know. */

/* The library may be NULL. Only a watched one has lines. */
kb_line kb_site_line(const kb_host_library *library, const void *site);
kb_site_name kb_site_in(const kb_host_library *library,
                        const void *site); /* " at file:line", or "" */

static inline kb_site_name kb_site_at(const kb_worker *w, const void *site)
{
    return kb_site_in(w->grid->launch->library, site);
}

#endif
