/* Facts about kernels that only the GPU's compiler knows: grid syncs, texture reads, spills. */
#pragma once

#include "compile/job.h"

/* Adds those facts to the binary's signatures, from the optimised PTX and the log of ptxas -v. */
void kb_note_kernels(kb_job *job, const char *ptx, const char *log);
