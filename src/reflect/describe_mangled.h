/* Makes a function's signature from its mangled name alone. */
#pragma once

#include "reflect/demangle.h"
#include "reflect/interface.h"

/* Returns the parameters, and the result if the name encodes it. A class or an enum is incomplete,
 * unless it is in `known->types`, or `knows_cuda` is set and it is one of CUDA's types. */
kb_signature kb_describe_mangled(kb_arena *arena, const kb_demangled *name,
                                 const kb_interface *known, bool knows_cuda);
