/* PyTorch's functions report errors by throwing, which C cannot catch. */
#include "torch_guard.h"

bool torch_try_describe(torch_describe *describe, void *impl, kb_tensor *out)
{
    try {
        describe(&impl, out, false);
        return true;
    } catch (...) {
        return false;
    }
}
