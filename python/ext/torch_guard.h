#ifndef KB_EXT_TORCH_GUARD_H
#define KB_EXT_TORCH_GUARD_H

#include "kernbind.h"

#ifdef __cplusplus
extern "C" {
#endif

/* at::detail::empty_cpu and empty_cuda, THPVariable_Wrap, and aoti_torch_delete_tensor_object. */
typedef struct torch_factory {
    uintptr_t empty_cpu, empty_cuda, wrap, release;
} torch_factory;

/* Each gives NULL if PyTorch threw. They are built only where there is a C++ compiler, as
 * KB_HAS_CXX says. An at::Tensor is one pointer, to its implementation. */
void *torch_try_empty(const torch_factory *factory, const kb_tensor *like, int8_t scalar_type);
/* Takes the tensor, and gives a new Python object for it. */
void *torch_try_wrap(const torch_factory *factory, void *impl);

#ifdef __cplusplus
}
#endif

#endif
