/* A snapshot is the user's files as read at load, decoded and held in memory.
 *
 * Compilers read copies of the snapshot, never the original files. So the cache key covers exactly
 * the bytes compiled, and a template instantiated later comes from the source as it was loaded. */
#pragma once

#include "base/hash.h"
#include "source/edits.h"

typedef struct kb_include {
    const char *start, *end; /* The name in the directive, with its quotes or brackets. */
    size_t file;
} kb_include;

typedef struct kb_source_file {
    const char *path;   /* The name that compiler messages use. */
    const char *folder; /* Where its quoted includes are looked for first. */
    const char *text;
    KB_LIST(kb_include) includes;
    bool is_own; /* Given by the user, or found beside such a file; not a third-party header. */
} kb_source_file;

typedef struct kb_snapshot {
    KB_LIST(kb_source_file) files;
    size_t unit_count;          /* The first files are the translation units. */
    kb_strings system_includes; /* Included names that are in none of the user's folders. */
    bool is_partial; /* An include is named by a macro, so the snapshot may lack files. */
} kb_snapshot;

kb_error *kb_snapshot_add_file(kb_arena *arena, kb_snapshot *snapshot, const char *path);
kb_error *kb_snapshot_add_text(kb_arena *arena, kb_snapshot *snapshot, kb_bytes text);
/* Adds every header that the units include, directly or not, even under a false #if. */
kb_error *kb_snapshot_complete(kb_arena *arena, kb_snapshot *snapshot, const kb_strings *folders);

/* Adds a header that is included before every unit (-include), with all that it includes. Sets
 * `*name` to the name of its copy, unless it is a system header. */
kb_error *kb_snapshot_pre_include(kb_arena *arena, kb_snapshot *snapshot, const kb_strings *folders,
                                  const char **name);

/* Whether the compiler may need to search the file's own folder: the file has an #include or
 * __has_include that a macro names, or a __has_include in quotes. */
bool kb_source_searches_its_folder(const kb_source_file *file);

/* Returns the path for #line. A carriage return, which would end gcc's line, becomes '_'. */
const char *kb_source_marked_path(kb_arena *arena, const kb_source_file *file);

/* Hashes the files, and which file each #include found. */
kb_hash kb_snapshot_hash(const kb_snapshot *snapshot);

/* Returns the name by which a compiler includes the copy of a file. */
const char *kb_snapshot_copy_name(kb_arena *arena, size_t file);
/* Returns the text of a file's copy. It has `edits` applied, includes the other copies, and starts
 * with a #line that gives the original path. */
const char *kb_snapshot_copy(kb_arena *arena, const kb_snapshot *snapshot, size_t file,
                             kb_edits edits);
