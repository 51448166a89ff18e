/* Makes a function's signature from its mangled name alone. */
#pragma once

#include "reflect/demangle.h"
#include "reflect/interface.h"

/* Returns the parameters, and the result if `name` encodes it. A class or an enum gets
 * KB_TYPE_INCOMPLETE, unless it is in `known->types`, or is CUDA's own and `knows_cuda` is set. */
kb_signature kb_describe_mangled(kb_arena *arena, const kb_demangled *name,
                                 const kb_interface *known, bool knows_cuda);
