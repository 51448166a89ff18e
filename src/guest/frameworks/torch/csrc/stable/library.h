#include <kb_unregistered.h>
#include_next <torch/csrc/stable/library.h>

#undef STABLE_TORCH_LIBRARY
#undef STABLE_TORCH_LIBRARY_FRAGMENT
#undef STABLE_TORCH_LIBRARY_IMPL
#define STABLE_TORCH_LIBRARY(space, m) KB_UNREGISTERED(torch::stable::detail::StableLibrary &m)
#define STABLE_TORCH_LIBRARY_FRAGMENT(space, m) \
    KB_UNREGISTERED(torch::stable::detail::StableLibrary &m)
#define STABLE_TORCH_LIBRARY_IMPL(space, key, m) \
    KB_UNREGISTERED(torch::stable::detail::StableLibrary &m)
