/* Finds NVIDIA's compilers and headers: in toolkits, in conda environments, in system folders, and
 * in the wheels that the `locate` callback finds. toolchain.h chooses among them. */
#pragma once

#include "compile/program.h"

typedef enum kb_tool_kind { KB_NVRTC, KB_NVCC, KB_TOOL_KINDS } kb_tool_kind;

typedef struct kb_installed {
    const char *path;
    const char *place; /* For messages, as in "on PATH". */
    bool in_cuda_home; /* It is under CUDA_HOME, or under CUDA_PATH if there is no CUDA_HOME. */
} kb_installed;

typedef KB_LIST(kb_installed) kb_installations;

/* Lists each installed copy of a compiler once, in order of preference. Loads and runs nothing. */
kb_installations kb_list_installed(kb_arena *arena, const kb_program *program, kb_tool_kind kind);

/* Lists the folders of CUDA's headers in order of preference; CUDA 12 has one for each wheel. The
 * folders beside `compiler`, if given, come first. A nonzero `major` skips other CUDA versions. */
kb_strings kb_cuda_header_folders(kb_arena *arena, const kb_program *program, const char *compiler,
                                  int major);
/* Returns the first of `folders` that contains `header`, or NULL. */
const char *kb_folder_with(kb_arena *arena, const kb_strings *folders, const char *header);

/* Returns CUDA's major version for a library or an include folder in NVIDIA's wheels; else 0. */
int kb_wheel_major(const char *path);
