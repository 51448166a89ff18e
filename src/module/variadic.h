/* Templates with a parameter pack. Once the pack's length is known, the template is expanded into
 * an ordinary one, so deduction, probes and ops need not know about packs. For a length of 2,
 * `<class... Ts> f(Ts... xs)` becomes `<class Ts_0, class Ts_1> f(Ts_0 xs_0, Ts_1 xs_1)`. */
#pragma once

#include "module/module.h"

/* Returns the template parameter that is a pack, such as `class... Ts`; or NULL. */
const kb_param *kb_template_pack(const kb_signature *signature);
/* Returns the last function parameter if it is a pack, such as `Ts... xs`; or NULL. */
const kb_param *kb_parameter_pack(const kb_signature *signature);
/* Returns the pack that an expanded template's parameter at `index` came from; or NULL. */
const kb_param *kb_pack_of_item(const kb_signature *signature, size_t index);
/* As kb_fixed_text, for the template parameter at `index`, which may be an item of a pack. */
const char *kb_fixed_argument(kb_arena *arena, const kb_function *function,
                              const kb_signature *signature, size_t index);

#define KB_UNKNOWN_LENGTH SIZE_MAX

/* Returns how many of a call's arguments go to the pack; or KB_UNKNOWN_LENGTH. */
size_t kb_pack_length(const kb_signature *variadic, const kb_call *call);
/* Expands the pack to `length` items, unless specialize() fixed its items. May take the lock. */
kb_error *kb_overload_expand(kb_arena *scratch, const kb_function *function, kb_overload *variadic,
                             size_t length, kb_overload **out);
