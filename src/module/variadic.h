/* Templates with a parameter pack. Once the pack's length is known, the template is expanded into
 * an ordinary one: `<class... Ts> f(Ts... xs)` becomes `<class Ts_0, class Ts_1> f(Ts_0 xs_0, Ts_1
 * xs_1)`. Deduction, probes and ops then need not know of packs. */
#pragma once

#include "module/module.h"

/* The template parameter that is a pack; or NULL. */
const kb_param *kb_template_pack(const kb_signature *signature);
/* The last parameter, if it is a pack; or NULL. */
const kb_param *kb_parameter_pack(const kb_signature *signature);
/* The pack that an expansion's template parameter at `index` is an item of; or NULL. */
const kb_param *kb_pack_of_item(const kb_signature *signature, size_t index);
/* The text that the template parameter at `index` is fixed to, also in an expansion; or NULL. */
const char *kb_fixed_argument(kb_arena *arena, const kb_function *function,
                              const kb_signature *signature, size_t index);

#define KB_UNKNOWN_LENGTH SIZE_MAX

/* How many of a call's arguments go to the pack; or KB_UNKNOWN_LENGTH. */
size_t kb_pack_length(const kb_signature *variadic, const kb_call *call);
/* `length` counts only if the function does not fix the pack. Takes the lock when it needs it. */
kb_error *kb_overload_expand(kb_arena *scratch, const kb_function *function, kb_overload *variadic,
                             size_t length, kb_overload **out);
