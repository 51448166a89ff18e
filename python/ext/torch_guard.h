/* Calls the PyTorch functions that may throw. Built only if there is a C++ compiler: KB_HAS_CXX. */
#pragma once

#include "kernbind.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The addresses of at::detail::empty_cpu, at::detail::empty_cuda, THPVariable_Wrap and
 * aoti_torch_delete_tensor_object. An at::Tensor is a single pointer, to its TensorImpl. */
typedef struct torch_factory {
    uintptr_t empty_cpu, empty_cuda, wrap, release;
} torch_factory;

/* Returns a new TensorImpl with the shape and device of `like`; NULL if PyTorch threw. */
void *torch_try_empty(const torch_factory *factory, const kb_tensor *like, int8_t scalar_type);
/* Takes the TensorImpl `impl`, and returns a new Python object for it; NULL if PyTorch threw. */
void *torch_try_wrap(const torch_factory *factory, void *impl);
void torch_try_release(const torch_factory *factory, void *impl);

#ifdef __cplusplus
}
#endif
