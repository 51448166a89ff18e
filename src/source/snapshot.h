/* The user's files, decoded and held in memory.
 *
 * Compilers read copies of the snapshot, never the files. So the cache key covers exactly the bytes
 * compiled, and a template instantiated next week comes from the source as it was loaded. */
#pragma once

#include "base/hash.h"
#include "source/edits.h"

typedef struct kb_include {
    const char *start, *end; /* The name in the directive, with its quotes or brackets. */
    size_t file;
} kb_include;

typedef struct kb_source_file {
    const char *path;   /* As diagnostics name it. */
    const char *folder; /* Where its quoted includes are looked for first. */
    const char *text;
    KB_LIST(kb_include) includes;
    bool is_own; /* Named by the user or found beside such a file, unlike a library's header. */
} kb_source_file;

typedef struct kb_snapshot {
    KB_LIST(kb_source_file) files;
    size_t unit_count;          /* The first files are the translation units. */
    kb_strings system_includes; /* Names that no folder of the user's has. */
    bool is_partial;            /* An include is named by a macro. */
} kb_snapshot;

kb_error *kb_snapshot_add_file(kb_arena *arena, kb_snapshot *snapshot, const char *path);
kb_error *kb_snapshot_add_text(kb_arena *arena, kb_snapshot *snapshot, kb_bytes text);
/* Takes in whatever the units include, under any condition. */
kb_error *kb_snapshot_complete(kb_arena *arena, kb_snapshot *snapshot, const kb_strings *folders);

/* The same for a header that comes before every unit. `*name` becomes its copy's, unless it is the
 * system's. */
kb_error *kb_snapshot_pre_include(kb_arena *arena, kb_snapshot *snapshot, const kb_strings *folders,
                                  const char **name);

/* Whether it has a look-up that the compiler must make itself, and that may end beside it. */
bool kb_source_searches_its_folder(const kb_source_file *file);

/* As line markers have it. gcc would write a CR into one as it is, and read what follows as code.
 */
const char *kb_source_marked_path(kb_arena *arena, const kb_source_file *file);

/* A look-up that now ends elsewhere changes it. */
kb_hash kb_snapshot_hash(const kb_snapshot *snapshot);

/* The name under which a compiler finds the copy of a file. */
const char *kb_snapshot_copy_name(kb_arena *arena, size_t file);
/* The copy: `edits` applied, includes naming other copies, and the path in a #line. */
const char *kb_snapshot_copy(kb_arena *arena, const kb_snapshot *snapshot, size_t file,
                             kb_edits edits);
