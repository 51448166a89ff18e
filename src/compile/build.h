/* Builds a program into a binary, or reads the binary from the cache. */
#pragma once

#include "bundle/bundle.h"
#include "compile/probe.h"
#include "compile/program.h"

/* What the message has when the fault lies in the source or in the probe, and not in the tools. */
#define KB_DOES_NOT_COMPILE " does not compile for "
#define KB_STOPPED "the compiler was stopped"
#define KB_NOT_A_FUNCTION "it is not a kernel or a host function that the source defines"
#define KB_NO_FUNCTION "no function was found in "

/* Allocates the binary in `arena`. `probe` may be NULL. Passing the module's `first_build` for this
 * target makes a late build, which shares its variables: see bundle/shared_symbols.h. */
kb_error *kb_build(kb_arena *arena, const kb_program *program, const kb_target *target,
                   const kb_probe *probe, const kb_binary *first_build, kb_binary *out);

/* Whether a build was interrupted or hit a file error, so that the source may not be at fault. */
bool kb_build_was_stopped(const kb_error *err);
