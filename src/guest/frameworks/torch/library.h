#include <kb_unregistered.h>
#include_next <torch/library.h>

#undef TORCH_LIBRARY
#undef TORCH_LIBRARY_FRAGMENT
#undef TORCH_LIBRARY_IMPL
#define TORCH_LIBRARY(space, m) KB_UNREGISTERED(torch::Library &m)
#define TORCH_LIBRARY_FRAGMENT(space, m) KB_UNREGISTERED(torch::Library &m)
#define TORCH_LIBRARY_IMPL(space, key, m) KB_UNREGISTERED(torch::Library &m)
