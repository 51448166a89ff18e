/* Links host code for a GPU with CUDA's runtime, and with the NVIDIA libraries that it calls. */
#pragma once

#include "compile/host/host_code.h"
#include "compile/toolchain.h"

/* Returns the folder beside one of `header_folders` with the runtime for `tool`; or NULL. */
const char *kb_cuda_runtime_folder(kb_job *job, const kb_tool *tool,
                                   const kb_strings *header_folders);
/* Does kb_host_build_finish, with the runtime in `folder`. `wrapped` adds to KB_CUDA_WRAPPED. */
kb_error *kb_cuda_link(kb_host_build *build, const kb_tool *tool, const char *folder,
                       const char *wrapped);
/* Whether the host code's objects need the kernel behind a Tensor's arithmetic. */
bool kb_needs_step_kernel(const kb_job *job);
