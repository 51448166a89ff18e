/* Each fuzzer passes its input to one reader, and uses the result as a load would. `make fuzz` runs
 * the fuzzers under libFuzzer, from the seeds that run.py makes. */
#pragma once

#include "../c/check.h"
#include "reflect/describe.h"

/* Each fuzzer defines this. Returning any error is fine. A zero byte follows the input. */
kb_error *fuzz(kb_arena *arena, kb_bytes input);

/* Removes what comes before `mark` from `rest`. Returns a copy, so that an overrun is reported. */
kb_bytes next_part(kb_arena *arena, kb_bytes *rest, const char *mark);
#define PART_MARK "<part>"

void use_type(kb_arena *arena, const kb_type *type);
void use_signature(kb_arena *arena, const kb_signature *signature);
kb_error *use_dwarf(kb_arena *arena, const kb_dwarf_sections *sections);
