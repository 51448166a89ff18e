/* Where NVIDIA's compilers and headers are installed: in toolkits, in conda environments, in the
 * system's own folders, and in the wheels that the caller's `locate` finds. toolchain.h chooses. */
#pragma once

#include "compile/program.h"

typedef enum kb_tool_kind { KB_NVRTC, KB_NVCC, KB_TOOL_KINDS } kb_tool_kind;

typedef struct kb_installed {
    const char *path;
    const char *place; /* For messages, as in "on PATH". */
    bool is_home;      /* In CUDA_HOME, or failing that in CUDA_PATH. */
} kb_installed;

typedef KB_LIST(kb_installed) kb_installations;

/* Every copy of a compiler, once each, with the preferred first. Nothing is loaded or run. */
kb_installations kb_list_installed(kb_arena *arena, const kb_program *program, kb_tool_kind kind);

/* The folders of CUDA's headers, with the preferred first. CUDA 12's wheels have one folder each.
 * With a `major` version, other versions' are left out. Those of `compiler` lead, unless it is
 * NULL.
 */
kb_strings kb_cuda_header_folders(kb_arena *arena, const kb_program *program, const char *compiler,
                                  int major);
/* The first of the folders that has the header; or NULL. */
const char *kb_folder_with(kb_arena *arena, const kb_strings *folders, const char *header);

/* The major version of CUDA that a library or an include folder is for, by its place in NVIDIA's
 * wheels; 0 for any other. */
int kb_wheel_major(const char *path);
