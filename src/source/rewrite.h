/* Rewrites preprocessed CUDA C++ as plain C++ for the CPU back end. The result calls the functions
 * in guest/cpu/kb_cpu.h. */
#pragma once

#include "source/tokenize.h"

/* Returns the rewritten `text`, whose tokens are `tokens`. Line numbers are kept. `checks_casts`
 * adds alignment checks to pointer casts, since clang's sanitizer misses whole-struct copies. */
const char *kb_rewrite_for_cpu(kb_arena *arena, const kb_snapshot *snapshot, const char *text,
                               const kb_tokens *tokens, bool checks_casts);
