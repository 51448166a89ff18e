/* Runs the commands that `nvcc --dryrun` listed, in an order of our own. In both functions, unit
 * N's dry run is job->children[first_child + N], and each unit gets one new child. */
#pragma once

#include "compile/job.h"

typedef enum kb_nvcc_part { KB_NVCC_TO_PTX, KB_NVCC_FROM_PTX } kb_nvcc_part;

/* Runs `part` for every unit, and waits. */
kb_error *kb_nvcc_run_steps(kb_job *job, size_t first_child, kb_nvcc_part part);
/* Starts all of a unit's steps, with the front ends for host and device code side by side, which
 * saves about a quarter of a small unit's time. If either fails, or the steps are not the usual
 * ones, it runs `command`, which is nvcc itself. */
kb_error *kb_nvcc_start_overlapped(kb_job *job, size_t first_child, size_t unit,
                                   const kb_strings *command);
