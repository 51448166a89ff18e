/* The on-disk cache of binaries and tuning results, shared safely between processes.
 *
 * An entry is one file: a manifest (manifest.h), then the data. It is written whole, renamed into
 * place and never mapped, so it can be replaced or evicted at any time. If the cache cannot be
 * used, builds warn once and go on without it. */
#pragma once

#include "base/hash.h"
#include "base/text.h"

typedef struct kb_cache_entry {
    kb_arena *scratch;
    const kb_load_options *callbacks;
    const char *folder, *path, *lock_path; /* NULL if the cache cannot be used. */
    kb_hash key;
    int64_t locked_at_ns;
    int lock;
} kb_cache_entry;

kb_cache_entry kb_cache_entry_for(kb_arena *scratch, const kb_load_options *callbacks, kb_hash key);
/* Fails if the entry is absent or damaged, or if a file in its manifest has changed. */
kb_error *kb_cache_read(const kb_cache_entry *entry, kb_arena *arena, kb_bytes *out_binary);
/* Locks the entry, so that only one process builds it. Stops waiting after ten minutes. */
void kb_cache_lock(kb_cache_entry *entry);
/* Writes the entry, which stays valid until a file or folder in `dependencies` changes. */
void kb_cache_write(const kb_cache_entry *entry, const kb_strings *dependencies, kb_bytes binary);
void kb_cache_unlock(kb_cache_entry *entry);
