#include "compile/part_cache.h"

#include "compile/progress.h"

static const char MAGIC[] = "KBPARTS\n";

kb_cache_entry kb_part_entry(kb_job *job, bool is_shared, const kb_strings *texts)
{
    if (!is_shared && job->program->snapshot.unit_count == 1) return (kb_cache_entry){0};
    kb_hash key = {0};
    kb_hash_add_string(&key, kb_build_id);
    KB_EACH (text, *texts) kb_hash_add_string(&key, *text);
    kb_cache_entry entry = kb_cache_entry_for(job->arena, &job->program->callbacks, key);
    /* It is not locked: two builds that each waited for one of the other's parts would never end.
     */
    entry.locked_at_ns = kb_os_now_ns();
    return entry;
}

bool kb_part_read(kb_job *job, const kb_cache_entry *entry, kb_bytes *fields, size_t count)
{
    kb_bytes bytes;
    kb_codec codec;
    if (!entry->path || !kb_succeeded(kb_cache_read(entry, job->arena, &bytes)) ||
        !kb_succeeded(kb_codec_open(job->arena, &bytes, MAGIC, 1, &codec)))
        return false;
    for (kb_bytes *field = fields; field < fields + count; field++) {
        kb_codec_bytes(&codec, field);
        if (codec.in.failed) return false;
        field->data = kb_copy(job->arena, field->data, field->size);
    }
    return true;
}

void kb_part_write(kb_job *job, const kb_cache_entry *entry, kb_bytes *fields, size_t count,
                   const kb_strings *dependencies)
{
    if (!entry->path) return;
    kb_codec codec = kb_codec_writer(job->arena);
    for (size_t i = 0; i < count; i++) kb_codec_bytes(&codec, &fields[i]);
    kb_cache_write(entry, dependencies, kb_codec_seal(&codec, MAGIC, 1));
}

kb_error *kb_object_start(kb_job *job, const char *stem, const char *text, kb_strings *command,
                          bool is_shared, kb_cache_entry *out_entry)
{
    kb_strings key = {0};
    KB_EACH (word, *command) kb_add_argument(job, &key, *word);
    kb_add_argument(job, &key, job->target->name); /* It shows what -march=native means. */
    kb_add_argument(job, &key, text);
    *out_entry = kb_part_entry(job, is_shared, &key);
    kb_bytes object;
    if (!kb_part_read(job, out_entry, &object, 1)) {
        KB_TRY(kb_job_write(job, kb_format(job->arena, "%s.ii", stem), text));
        return kb_job_start_unit(job, command);
    }
    const char *path;
    *out_entry = (kb_cache_entry){0};
    kb_progress_advance(job);
    KB_TRY(kb_job_path(job, kb_format(job->arena, "%s.o", stem), &path));
    return kb_os_write(path, object.data, object.size);
}

kb_error *kb_object_keep(kb_job *job, const char *stem, const kb_cache_entry *entry)
{
    if (!entry->path) return NULL;
    kb_strings compiler = kb_find_cxx(job->arena);
    kb_bytes object;
    compiler.count = kb_least(compiler.count, 1);
    KB_TRY(kb_job_read(job, kb_format(job->arena, "%s.o", stem), &object));
    kb_part_write(job, entry, &object, 1, &compiler);
    return NULL;
}
