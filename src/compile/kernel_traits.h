/* What only the GPU's compiler knows of each kernel. */
#pragma once

#include "compile/job.h"

/* Adds to the binary's signatures from the optimised PTX, and from what ptxas -v printed. */
void kb_note_kernels(kb_job *job, const char *ptx, const char *log);
