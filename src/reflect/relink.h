/* Changes where a shared library looks for the libraries that it needs. */
#pragma once

#include "base/text.h"

typedef struct kb_relinking {
    kb_map names;       /* From its own name, or that of a library it needs, to another. */
    kb_map versions;    /* From the name of a symbol version, defined or needed, to another. */
    kb_strings added;   /* Further libraries that it needs, before the others. */
    const char *origin; /* The folder that $ORIGIN stands for; or NULL. */
} kb_relinking;

/* A writable copy of the part that the loader needs, in which every byte keeps its offset. It is
 * empty if the library is damaged. */
kb_bytes kb_relinked(kb_arena *arena, kb_bytes library, const kb_relinking *how);
