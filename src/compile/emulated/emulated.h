/* What a build for the emulator does differently from a build for a GPU. Its device code stops at
 * PTX, and its host code is linked with kernbind's own CUDA runtime, in guest/emulated/. */
#pragma once

#include "compile/late_build.h"

/* ---- device.c */

/* Returns `program` without the options that matter only to a GPU, its assembler or its runtime. */
kb_program kb_emulated_program(kb_arena *arena, const kb_program *program);
/* Whether a compiler's message suggests that the source needs compute capability 9.0. */
bool kb_asks_for_sm_90(const char *message);
/* Refuses what NVIDIA's assembler would, in a unit that is not linked with others. */
kb_error *kb_emulated_validate_unit(kb_job *job, const char *ptx);
/* For the checker, adds edits that mark where each of a file's kernels runs off its end. */
void kb_emulated_mark_kernel_ends(kb_job *job, size_t file, kb_edits *edits);
/* Puts the PTX in the job's binary. A file that is not the user's is named in [brackets]. */
void kb_emulated_keep_ptx(kb_job *job, const kb_ptx_files *files);

/* ---- cuda_12.c */

/* Whether a compiler's message names something that CUDA 13 removed. */
bool kb_asks_for_cuda_12(kb_arena *arena, const char *message);
/* Adjusts the include path, if the job `needs_cuda_12` and the headers in `folders` are later. */
kb_error *kb_emulated_provide_cuda_12(kb_host_build *build, const kb_strings *folders);

/* ---- link.c */

/* Starts compiling the guest code. `source` is kb_guest/emulated/exports.cpp, or includes it. */
kb_error *kb_emulated_start_guest(kb_host_build *build, const char *source);
/* Starts compiling the runtime, against the CUDA headers in `folders`. */
kb_error *kb_emulated_start_runtime(kb_host_build *build, const kb_strings *folders);
/* Does kb_host_build_finish. A call to a part of CUDA that the runtime lacks fails when reached. */
kb_error *kb_emulated_link(kb_host_build *build, const kb_strings *folders);
