/* ptxas fuses a `mul` with the `add` and `sub` instructions that use it, if none has a rounding
 * modifier. That changes results, and the compiler leaves every `c - a * b` for it to do. */
#pragma once

#include "ptx/unit.h"

/* Rewrites the instructions that ptxas would fuse, in place, and may add registers. */
void kb_fuse_products(kb_arena *arena, kb_ptx_body *body);

/* The rewritten instructions have these modifiers, which no PTX text can have. */
#define KB_KEEPS_FACTORS "+factors" /* For `mul`. It copies its inputs to two more operands. */
#define KB_MINUS_PRODUCT "-product" /* These two are for `fma`. */
#define KB_MINUS_ADDEND "-addend"
