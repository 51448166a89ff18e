#ifndef KB_EXT_TORCH_GUARD_H
#define KB_EXT_TORCH_GUARD_H

#include <stdbool.h>

#include "kernbind.h"

#ifdef __cplusplus
extern "C" {
#endif

/* at::toDLPackNonOwning. An at::Tensor is one pointer, to its implementation. Older versions
 * lack the last parameter, and ignore it. */
typedef void torch_describe(void *const *tensor, kb_tensor *out, bool read_only);

/* False if it threw. Built only where there is a C++ compiler, as KB_HAS_CXX says. */
bool torch_try_describe(torch_describe *describe, void *impl, kb_tensor *out);

#ifdef __cplusplus
}
#endif

#endif
