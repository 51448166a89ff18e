/* What a mangled name proves about a function's types. */
#pragma once

#include "reflect/demangle.h"
#include "reflect/interface.h"

/* The parameters, and the result if the name has it. A class or an enum is incomplete, unless it is
 * among the types of `known` or, with `knows_cuda`, is one of CUDA's own. */
kb_signature kb_describe_mangled(kb_arena *arena, const kb_demangled *name,
                                 const kb_interface *known, bool knows_cuda);
