/* Preprocessed CUDA C++ made into plain C++ for the CPU back end. guest/cpu/kb_cpu.h has the
 * other half. */
#pragma once

#include "source/tokenize.h"

/* `tokens` are all those of `text`. Line numbers are kept. `checks_casts` is for checks by
 * clang, which does not test the alignment of a struct that is copied whole. */
const char *kb_rewrite_for_cpu(kb_arena *arena, const kb_snapshot *snapshot, const char *text,
                               const kb_tokens *tokens, bool checks_casts);
