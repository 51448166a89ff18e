/* Built binaries on disk, shared safely between processes.
 *
 * An entry is one file, written whole and renamed: a manifest of what the build found on the disk,
 * then a binary or the result of a tuning. It is never mapped, so it can be replaced or evicted at
 * any time. Where the cache cannot be used, builds go on without it after one warning. */
#pragma once

#include "base/hash.h"
#include "base/text.h"

typedef struct kb_cache_entry {
    kb_arena *scratch;
    const kb_load_options *callbacks;
    const char *folder, *path, *lock_path; /* NULL without a cache. */
    kb_hash key;
    int64_t locked_at_ns;
    int lock;
} kb_cache_entry;

kb_cache_entry kb_cache_entry_for(kb_arena *scratch, const kb_load_options *callbacks, kb_hash key);
/* Fails if the entry is absent or damaged, or a file it depends on has changed. */
kb_error *kb_cache_read(const kb_cache_entry *entry, kb_arena *arena, kb_bytes *out_binary);
/* Waits, for a bounded time, while another process builds this entry. Call it before building. */
void kb_cache_lock(kb_cache_entry *entry);
/* `dependencies` are as kb_manifest_take has them. */
void kb_cache_write(const kb_cache_entry *entry, const kb_strings *dependencies, kb_bytes binary);
void kb_cache_unlock(kb_cache_entry *entry);
