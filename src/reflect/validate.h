/* What every user of an interface takes for granted. A checksum shows only that a file is as it was
 * written, and a bundle may be inspected before it is trusted. */
#pragma once

#include "reflect/interface.h"

/* `types` are all that the interface can reach. */
bool kb_interface_is_valid(const kb_interface *interface, kb_type *const *types, size_t count);
