/* nvcc's options, as users write them. */
#pragma once

#include "base/text.h"

/* Flags whose value is the next option, and is for another tool, as in -Xptxas -O3. */
#define KB_FORWARDING_FLAGS                                                                      \
    "-Xptxas -Xcompiler -Xlinker -Xnvlink -Xcudafe -Xfatbin --ptxas-options --compiler-options " \
    "--linker-options --nvlink-options"

/* One argument for each item. PyTorch hands its options to a shell, so its users put several in one
 * string, as in "-Xptxas -O3". A path or a macro's value keeps its spaces. `given` may be NULL. */
kb_strings kb_options_split(kb_arena *arena, const char *const *given);
