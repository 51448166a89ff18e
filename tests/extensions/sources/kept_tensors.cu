// Tensors that outlive their call.
#include <ATen/ATen.h>

static at::Tensor kept;

void keep(at::Tensor x) { kept = x; }
void keep_copy(at::Tensor x) { kept = x.clone(); }
at::Tensor kept_tensor(at::Tensor /*like*/) { return kept; }
void forget(at::Tensor /*like*/) { kept = at::Tensor(); }

at::Tensor remembered(at::Tensor x)
{
    static at::Tensor first = x.clone();
    return first;
}

void keep_and_exit(at::Tensor x, at::Tensor other)
{
    kept = x;
    exit(1);
}
