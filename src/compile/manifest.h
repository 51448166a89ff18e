/* A cache entry's manifest: the files and folders outside the snapshot that a build depended on. */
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

/* Records `paths`: the files that a build read or looked for, and the folders it searched. Returns
 * false if a file changed after `began_ns`, as the build may have seen either version. */
bool kb_manifest_take(kb_arena *arena, const kb_strings *paths, int64_t began_ns, kb_manifest *out);
void kb_manifest_code(kb_codec *codec, kb_manifest *manifest);
/* Returns the first path that has changed since the manifest was taken, or NULL. */
const char *kb_manifest_change(kb_arena *arena, const kb_manifest *manifest);
