#include "backend/cpu/native/names.h"

#include <stdio.h>

kb_label kb_thread_name(const kb_worker *w, unsigned thread, kb_guest_dim3 block)
{
    kb_label name;
    kb_guest_dim3 index = kb_index_in(w->grid->launch->shape.block, thread);
    snprintf(name.text, sizeof name.text, "thread (%u, %u, %u) of block (%u, %u, %u)", index.x,
             index.y, index.z, block.x, block.y, block.z);
    return name;
}

kb_label kb_running_thread_name(const kb_worker *w)
{
    kb_guest_dim3 block = w->row.block;
    if (w->has_fibers || w->watch) return kb_thread_name(w, w->thread, block);
    kb_label name;
    snprintf(name.text, sizeof name.text, "block (%u, %u, %u)", block.x, block.y, block.z);
    return name;
}

kb_line kb_site_line(const kb_host_code *library, const void *site)
{
    return library ? kb_address_map_line_at(&library->binary->address_map,
                                            (uintptr_t)site - 1 - (uintptr_t)library->base)
                   : (kb_line){0};
}

kb_site_name kb_site_in(const kb_host_code *library, const void *site)
{
    kb_site_name name = {""};
    kb_line line = kb_site_line(library, site);
    if (line.line)
        snprintf(name.text, sizeof name.text, " at %s:%u",
                 library->binary->address_map.files.items[line.file], line.line);
    return name;
}
