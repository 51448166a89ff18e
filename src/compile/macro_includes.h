/* Tracks the user's headers that are included through a macro, as in `#include NAME`. Only a
 * compiler can find those, so the snapshot has no copies. Instead, each is recorded as "file
 * name/hash of its text", and every later build, even after unpickling, must match the first. */
#pragma once

#include "compile/job.h"

/* Records the file at `real` if a macro included it. `seen` is the compiler's path for it. */
void kb_macro_includes_note(kb_job *job, const char *seen, const char *real);
/* Fails if a build's `headers` differ from the first build's. The first call stores them. */
kb_error *kb_macro_includes_validate(const kb_program *program, const kb_strings *headers);
