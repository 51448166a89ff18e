/* Preprocessed CUDA C++ made into plain C++ for the CPU back end. guest/cpu/kb_cpu.h has the
 * other half. */
#ifndef KB_SOURCE_REWRITE_H
#define KB_SOURCE_REWRITE_H

#include "source/stream.h"

/* `tokens` are all those of `text`. Line numbers are kept. `binds_targets` is for checks by
 * clang, which tests the alignment of a reference, but not of a struct that is assigned to. */
const char *kb_rewrite_for_cpu(kb_arena *arena, const kb_snapshot *snapshot, const char *text,
                               const kb_tokens *tokens, bool binds_targets);

#endif
