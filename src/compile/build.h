/* Builds a program into a binary, or reads the binary from the cache. */
#pragma once

#include "bundle/bundle.h"
#include "compile/probe.h"
#include "compile/program.h"

/* Why a build failed, as kb_error_detail returns it. It returns 0 for other failures. */
enum kb_build_failure {
    KB_BUILD_STOPPED = 1,      /* By a signal, or for lack of memory or disk space. */
    KB_BUILD_DOES_NOT_COMPILE, /* The compiler rejected the source or the probe. */
    KB_BUILD_NOT_A_FUNCTION,   /* The probe names something that cannot be called. */
    KB_BUILD_NO_FUNCTION,      /* The source defines no function. */
    KB_BUILD_NEEDS_NVCC        /* The message names what only nvcc can compile. */
};

#define KB_BUILD_ERROR(why, ...) kb_error_with_detail(why, kb_errorf(KB_ERR_COMPILE, __VA_ARGS__))
#define KB_NEEDS_NVCC(...) KB_BUILD_ERROR(KB_BUILD_NEEDS_NVCC, __VA_ARGS__)
#define KB_STOPPED_ERROR(...) \
    KB_BUILD_ERROR(KB_BUILD_STOPPED, "the compiler was stopped" __VA_ARGS__)

/* Builds `program` for `target`, allocating in `arena`. `probe` may be NULL. Given the module's
 * `first_build`, it makes a late build, which uses that build's variables:
 * bundle/shared_symbols.h. */
kb_error *kb_build(kb_arena *arena, const kb_program *program, const kb_target *target,
                   const kb_probe *probe, const kb_binary *first_build, kb_binary *out);

/* Whether a build was interrupted or hit a file error, so that the source may not be at fault. */
bool kb_build_was_stopped(const kb_error *err);
