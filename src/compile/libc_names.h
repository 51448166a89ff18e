/* Lets device code use names such as `time` or `gamma` on the CPU. NVRTC declares little of the C
 * library, so such names are free on a GPU, but the CPU's headers declare all of it. */
#pragma once

#include "source/declarations.h"
#include "source/tokenize.h"

/* Renames the C library's functions that clash with the user's `decls`, unless the source has a
 * host function. This overwrites the text that `tokens` point into, and keeps its length. */
void kb_hide_libc_names(const kb_decls *decls, const kb_tokens *tokens);
