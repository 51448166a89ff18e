/* Facts about kernels that only the GPU's compiler knows: grid syncs, texture reads, spills. */
#pragma once

#include "compile/job.h"

/* Records grid syncs, texture reads and spills in the signatures. `log` is from ptxas -v. */
void kb_note_kernels(kb_job *job, const char *ptx, const char *log);
