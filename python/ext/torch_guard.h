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

/* at::detail::empty_cpu, empty_cuda and THPVariable_Wrap. */
typedef struct torch_factory {
    uintptr_t empty_cpu, empty_cuda, wrap;
} torch_factory;

/* Each gives false or NULL if PyTorch threw. They are built only where there is a C++ compiler, as
 * KB_HAS_CXX says. */
bool torch_try_describe(torch_describe *describe, void *impl, kb_tensor *out);
void *torch_try_empty(const torch_factory *factory, const kb_tensor *like, int8_t scalar_type);
/* Moves the tensor out of *impl, into a new Python object. */
void *torch_try_wrap(const torch_factory *factory, void **impl);

#ifdef __cplusplus
}
#endif

#endif
