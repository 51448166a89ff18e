/* Validates an interface that was read from a file, since the rest of the core trusts it. A
 * checksum shows only that the file is unchanged, and users may inspect a bundle they distrust. */
#pragma once

#include "reflect/interface.h"

/* `types` must list every type that the interface can reach. */
bool kb_interface_is_valid(const kb_interface *interface, kb_type *const *types, size_t count);
