/* Shows a build's progress on a terminal, once it has taken two seconds. The line is erased when
 * the build ends. If the standard error is not a terminal, nothing is written. */
#pragma once

#include "compile/job.h"

void kb_progress_begin(kb_job *job);
/* Starts a step, which must be a literal such as "compiling with nvcc", and has `count` files. */
void kb_progress_step(kb_job *job, const char *step, size_t count);
void kb_progress_advance(kb_job *job); /* One more file is done. */
void kb_progress_end(kb_job *job);     /* Also accepts a job that never began. */
