/* The user's headers that a macro names. Only a compiler can find them, so the snapshot has no
 * copies. Instead, each later build of the program, here or after a pickle, must read the same text
 * as the first. A header is noted as its file's name, a slash and a hash of its text. */
#pragma once

#include "compile/job.h"

/* Notes a file that the job's compiler read by the name `seen`, if it is such a header. */
void kb_macro_includes_note(kb_job *job, const char *seen, const char *real);
/* Refuses a build whose headers differ from the program's. The first build's become the program's.
 */
kb_error *kb_macro_includes_admit(const kb_program *program, const kb_strings *headers);
