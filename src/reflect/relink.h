/* Changes where a shared library looks for the libraries that it needs. */
#pragma once

#include "base/text.h"

typedef struct kb_relinking {
    kb_map names;       /* Maps its soname, or a dependency's name, to a new name. */
    kb_map versions;    /* Maps a symbol version, defined or needed, to a new name. */
    kb_strings added;   /* New dependencies, which go before the existing ones. */
    const char *origin; /* The folder that $ORIGIN stands for; or NULL. */
} kb_relinking;

/* Returns a changed, writable copy of the part of `library` that the loader needs. Existing bytes
 * keep their offsets. The result is empty if the library is damaged. */
kb_bytes kb_relinked(kb_arena *arena, kb_bytes library, const kb_relinking *how);
