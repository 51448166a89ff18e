/* One file for each reader, which also does with the result what a load would. `make fuzz` runs
 * them under libFuzzer, from the seeds that run.py makes. */
#pragma once

#include "../c/check.h"
#include "reflect/describe.h"

/* Each reader defines this. Any error is a right answer. A zero byte follows the input. */
kb_error *fuzz(kb_arena *arena, kb_bytes input);

/* Takes what comes before `mark`, as a copy of its own so that an overrun is seen. */
kb_bytes next_part(kb_arena *arena, kb_bytes *rest, const char *mark);
#define PART_MARK "<part>"

void use_type(kb_arena *arena, const kb_type *type);
void use_signature(kb_arena *arena, const kb_signature *signature);
kb_error *use_dwarf(kb_arena *arena, const kb_dwarf_sections *sections);
