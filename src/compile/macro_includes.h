/* Tracks the user's headers that are included through a macro, as in `#include NAME`. Only a
 * compiler can find those, so the snapshot has no copies. Instead, each is recorded as "file
 * name/hash of its text", and every later build, even after unpickling, must match the first. */
#pragma once

#include "compile/job.h"

/* Records the file that the compiler opened as `seen`, if it is such a header. It is at `real`. */
void kb_macro_includes_note(kb_job *job, const char *seen, const char *real);
/* Fails if a build's `headers` differ from the program's. The first build sets the program's. */
kb_error *kb_macro_includes_validate(const kb_program *program, const kb_strings *headers);
