/* Runs the commands that `nvcc --dryrun` listed, in two parts: up to the PTX, and after it. */
#pragma once

#include "compile/job.h"

typedef enum kb_nvcc_part { KB_NVCC_TO_PTX, KB_NVCC_FROM_PTX } kb_nvcc_part;

/* Runs `part` for every unit, and waits. Unit N's dry run is job->children[first_child + N]. */
kb_error *kb_nvcc_run_steps(kb_job *job, size_t first_child, kb_nvcc_part part);
