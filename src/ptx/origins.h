/* Finds which of a kernel's parameters each address may have been computed from. */
#pragma once

#include "ptx/unit.h"

/* Bit i stands for the 8 bytes at offset 8 * i of the parameters. Whether those hold a pointer or a
 * number is known only at a launch. The last bit stands for anything else, such as loaded data. */
typedef uint64_t kb_ptx_origins;
#define KB_ORIGIN_UNKNOWN ((kb_ptx_origins)1 << 63)

/* Returns the origins of each of the body's registers. An index or a length may have none. */
const kb_ptx_origins *kb_ptx_find_origins(kb_arena *arena, const kb_ptx_routine *routine,
                                          const kb_ptx_body *body);
