/* Catches the exceptions that PyTorch's functions throw, which C code cannot do. */
#include "torch_guard.h"

#include <new>

namespace
{

/* Each struct has the calling convention of the PyTorch type that it is named after. */
struct IntArrayRef {
    const int64_t *data;
    size_t size;
};

struct OptionalDevice {
    int8_t type, index;
    bool engaged;
};

struct OptionalMemoryFormat {
    int8_t value;
    bool engaged;
};

struct TensorBase {
    void *impl;
    ~TensorBase() {} /* NOLINT: a destructor makes functions return the struct through memory. */
};

} // namespace

void *torch_try_empty(const torch_factory *factory, const kb_tensor *like, int8_t scalar_type)
{
    using on_cpu = TensorBase(IntArrayRef, int8_t, bool, OptionalMemoryFormat);
    using on_cuda = TensorBase(IntArrayRef, int8_t, OptionalDevice, OptionalMemoryFormat);
    const int8_t cuda = 1;
    IntArrayRef shape = {like->shape, static_cast<size_t>(like->ndim)};
    try {
        if (like->memory == KB_MEMORY_HOST)
            return reinterpret_cast<on_cpu *>(factory->empty_cpu)(shape, scalar_type, false, {})
                .impl;
        OptionalDevice device = {cuda, static_cast<int8_t>(like->ordinal), true};
        return reinterpret_cast<on_cuda *>(factory->empty_cuda)(shape, scalar_type, device, {})
            .impl;
    } catch (...) {
        return nullptr;
    }
}

void torch_try_release(const torch_factory *factory, void *impl)
{
    /* PyTorch deletes a Tensor, which is one pointer. With no memory for that, `impl` leaks. */
    if (void **tensor = new (std::nothrow) void *(impl))
        reinterpret_cast<int32_t (*)(void **)>(factory->release)(tensor);
}

void *torch_try_wrap(const torch_factory *factory, void *impl)
{
    try {
        void *left = impl, *object = reinterpret_cast<void *(*)(void **)>(factory->wrap)(&left);
        /* If this PyTorch copied the tensor instead of moving it, release our reference. */
        if (left == impl) torch_try_release(factory, impl);
        return object;
    } catch (...) {
        return nullptr;
    }
}
