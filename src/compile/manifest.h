/* What a build found on the disk, outside its snapshot, and whether that still holds. */
#pragma once

#include "base/os.h"
#include "bundle/codec.h"

typedef enum kb_found { KB_FOUND_FILE, KB_FOUND_FOLDER, KB_FOUND_NOTHING } kb_found;

typedef struct kb_dependency {
    const char *path;
    kb_found found;
    kb_os_stat stat;
    kb_hash content;
} kb_dependency;

typedef KB_LIST(kb_dependency) kb_manifest;

/* Each path is a file that the build read, one that it looked for, or a folder that it searched.
 * False if one has changed since `began_ns`: there is then no knowing which version it saw. */
bool kb_manifest_take(kb_arena *arena, const kb_strings *paths, int64_t began_ns, kb_manifest *out);
void kb_manifest_code(kb_codec *codec, kb_manifest *manifest);
/* The first path that has changed; or NULL. */
const char *kb_manifest_change(kb_arena *arena, const kb_manifest *manifest);
