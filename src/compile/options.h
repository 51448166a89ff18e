/* Splits nvcc's options, as users write them, into command-line arguments. */
#pragma once

#include "base/text.h"

/* Flags that pass the next argument on to another tool, as in -Xptxas -O3. */
#define KB_FORWARDING_FLAGS                                                                      \
    "-Xptxas -Xcompiler -Xlinker -Xnvlink -Xcudafe -Xfatbin --ptxas-options --compiler-options " \
    "--linker-options --nvlink-options"

/* Returns one item per argument. PyTorch's users put several in one string, as in "-Xptxas -O3",
 * since it runs a shell. Paths and macros' values keep their spaces. `given` may be NULL. */
kb_strings kb_options_split(kb_arena *arena, const char *const *given);

/* Whether the environment gives nvcc any option, other than the host compiler that conda names. */
bool kb_nvcc_has_hidden_options(kb_arena *arena);
