/* From a program to a binary, by way of the cache. */
#pragma once

#include "bundle/bundle.h"
#include "compile/probe.h"
#include "compile/program.h"

/* What the message has when the fault lies in the source or in the probe, and not in the tools. */
#define KB_DOES_NOT_COMPILE " does not compile for "
#define KB_STOPPED "the compiler was stopped"
#define KB_NOT_A_FUNCTION "it is not a kernel or a host function that the source defines"
#define KB_NO_FUNCTION "no function was found in "

/* The binary lives in `arena`. `probe` may be NULL. With a `first_build`, which is the source as it
 * is for that target, this is a late build: see bundle/shared_symbols.h. */
kb_error *kb_build(kb_arena *arena, const kb_program *program, const kb_target *target,
                   const kb_probe *probe, const kb_binary *first_build, kb_binary *out);

/* Whether a build failed for a reason that says nothing of its source. */
bool kb_build_was_stopped(const kb_error *err);
