/* Runs the commands that `nvcc --dryrun` has listed, in two parts. */
#pragma once

#include "compile/job.h"

typedef enum kb_nvcc_part { KB_NVCC_TO_PTX, KB_NVCC_FROM_PTX } kb_nvcc_part;

/* The job's children from `first_child` on were the dry runs, one for each unit. This starts as
 * many, and waits for them. */
kb_error *kb_nvcc_run_steps(kb_job *job, size_t first_child, kb_nvcc_part part);
