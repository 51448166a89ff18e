/* Keeps parts of a build in the cache, such as one file's object, so that editing one file of many
 * compiles only that one. A part's key is the exact text that its compiler reads. */
#pragma once

#include "compile/cache.h"
#include "compile/job.h"

/* Returns the entry for the result of compiling `texts`. With a single file, the whole build's
 * entry is enough, so the entry is then unusable unless it `is_shared` with other programs. */
kb_cache_entry kb_part_entry(kb_job *job, bool is_shared, const kb_strings *texts);
/* Each of the `fields` that is read is followed by a zero byte. Any failure counts as a miss. */
bool kb_part_read(kb_job *job, const kb_cache_entry *entry, kb_bytes *fields, size_t count);
void kb_part_write(kb_job *job, const kb_cache_entry *entry, kb_bytes *fields, size_t count,
                   const kb_strings *dependencies);

/* Starts `command`, which compiles STEM.ii to STEM.o, on `text`; or takes STEM.o from the cache. */
kb_error *kb_object_start(kb_job *job, const char *stem, const char *text, kb_strings *command,
                          bool is_shared, kb_cache_entry *out_entry);
/* Puts STEM.o in the cache, once its command has ended. */
kb_error *kb_object_keep(kb_job *job, const char *stem, const kb_cache_entry *entry);
