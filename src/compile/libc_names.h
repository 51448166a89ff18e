/* NVRTC declares little of the C library, so kernels may have a `time` or a `gamma` of their own.
 * The CPU's headers bring in all of it. */
#pragma once

#include "source/declarations.h"
#include "source/tokenize.h"

/* If the user's `decls` are all of device code, renames the C library's functions whose names they
 * take. That changes the text which `tokens` point into, but not its length. */
void kb_hide_libc_names(const kb_decls *decls, const kb_tokens *tokens);
