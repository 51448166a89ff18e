#include "compile/halves/halves.h"

static const char MAGIC[] = "KBPIECE\n";

kb_cache_entry kb_piece_entry(kb_job *job, const kb_piece *piece, const kb_strings *texts)
{
    if (!piece->is_own && (job->program->snapshot.unit_count == 1 || job->probe.is_stub))
        return (kb_cache_entry){0};
    kb_hash key = {0};
    kb_hash_add_string(&key, kb_build_id);
    KB_EACH (text, *texts) kb_hash_add_string(&key, *text);
    kb_cache_entry entry = kb_cache_entry_for(job->arena, &job->program->callbacks, key);
    /* It is not locked: two builds that each waited for one of the other's pieces would never end.
     */
    entry.locked_at_ns = kb_os_now_ns();
    return entry;
}

bool kb_piece_read(kb_job *job, const kb_cache_entry *entry, kb_bytes *parts, size_t count)
{
    kb_bytes bytes;
    kb_codec codec;
    if (!entry->path || !kb_succeeded(kb_cache_read(entry, job->arena, &bytes)) ||
        !kb_succeeded(kb_codec_open(job->arena, &bytes, MAGIC, 1, &codec)))
        return false;
    for (kb_bytes *part = parts; part < parts + count; part++) {
        kb_codec_bytes(&codec, part);
        if (codec.in.failed) return false;
        part->data = kb_copy(job->arena, part->data, part->size);
    }
    return true;
}

void kb_piece_write(kb_job *job, const kb_cache_entry *entry, kb_bytes *parts, size_t count,
                    const kb_strings *dependencies)
{
    if (!entry->path) return;
    kb_codec codec = kb_codec_writer(job->arena);
    for (size_t i = 0; i < count; i++) kb_codec_bytes(&codec, &parts[i]);
    kb_cache_write(entry, dependencies, kb_codec_seal(&codec, MAGIC, 1));
}
