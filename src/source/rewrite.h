/* Preprocessed CUDA C++ made into plain C++ for the CPU back end. guest/cpu/kb_cpu.h has the
 * other half. */
#ifndef KB_SOURCE_REWRITE_H
#define KB_SOURCE_REWRITE_H

#include "source/stream.h"

/* `tokens` are all those of `text`. Line numbers are kept. */
const char *kb_rewrite_for_cpu(kb_arena *arena, const kb_snapshot *snapshot, const char *text,
                               const kb_tokens *tokens);

#endif
