/* The guest code of a library that is built in halves. It does what nvcc's generated code would: it
 * registers the device code with CUDA's runtime, and launches a kernel when its stub is called. */
#include "device_code.h"

// NOLINTBEGIN(bugprone-suspicious-include): one compiler run is faster than two.
#ifdef KB_EMULATED
#include "../emulated/exports.cpp"
/* kernbind's own runtime needs no wrappers. */
using dim3 = kb_guest_dim3;
extern "C" int cudaLaunchKernel(const void *stub, dim3, dim3, void **, size_t, void *);
#define __wrap_cudaLaunchKernel cudaLaunchKernel
#define __wrap___cudaLaunchKernel cudaLaunchKernel
#else
#include "hooks.cpp"
#endif
// NOLINTEND(bugprone-suspicious-include)

extern "C" {
__attribute__((visibility("hidden"))) extern char kb_guest_device_bytes[];

int atexit(void (*function)()) noexcept;
void **__cudaRegisterFatBinary(void *wrapper);
void __cudaRegisterFatBinaryEnd(void **handle);
void __cudaUnregisterFatBinary(void **handle);
void __cudaRegisterFunction(void **handle, const void *stub, const char *, const char *name, int,
                            void *, void *, void *, void *, void *);
void __cudaRegisterVar(void **handle, const void *shadow, const char *, const char *name, int,
                       size_t size, int is_constant, int);
int __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared, void **stream);
__attribute__((weak)) int __cudaGetKernel(void **kernel, const void *stub);
}

namespace
{

const kb_guest_device_code &header()
{
    return *reinterpret_cast<kb_guest_device_code *>(kb_guest_device_bytes);
}

kb_guest_image *images()
{
    return reinterpret_cast<kb_guest_image *>(kb_guest_device_bytes + sizeof(kb_guest_device_code));
}

kb_guest_symbol *symbols()
{
    return reinterpret_cast<kb_guest_symbol *>(images() + header().image_count);
}

const char *at(int64_t offset)
{
    return reinterpret_cast<const char *>(reinterpret_cast<intptr_t>(kb_guest_device_bytes) +
                                          offset);
}

/* Registers an image and its symbols. `kernel_name` replaces the name of its only symbol. */
void register_image(uint32_t index, const void *code, const char *kernel_name = nullptr)
{
    enum { WRAPPER_MAGIC = 0x466243b1 };
    kb_guest_image &image = images()[index];
    image.wrapper = {WRAPPER_MAGIC, 1, code, nullptr};
    void **handle = __cudaRegisterFatBinary(&image.wrapper);
    for (const kb_guest_symbol *one = symbols(); one < symbols() + header().symbol_count; one++) {
        const char *name = kernel_name ? kernel_name : at(int64_t(one->name));
        if (one->image != index) continue;
        if (one->kind == KB_TWIN_KERNEL)
            __cudaRegisterFunction(handle, at(one->host), name, name, -1, nullptr, nullptr, nullptr,
                                   nullptr, nullptr);
        else
            __cudaRegisterVar(handle, at(one->host), name, name, 0, one->size,
                              one->kind == KB_TWIN_CONSTANT, 0);
    }
    __cudaRegisterFatBinaryEnd(handle);
    __atomic_store_n(&image.handle, handle, __ATOMIC_RELEASE);
}

void unregister_all()
{
    for (uint32_t i = 0; i < header().image_count; i++)
        if (images()[i].handle) __cudaUnregisterFatBinary(images()[i].handle);
}

/* It runs before the source's own constructors, which may use kernels and variables. */
__attribute__((constructor(101))) void register_all()
{
    for (uint32_t i = 0; i < header().image_count; i++)
        if (images()[i].code) register_image(i, at(int64_t(images()[i].code)));
    atexit(unregister_all);
}

/* Returns the last symbol that starts at or before `address`. */
kb_guest_symbol &symbol_at(const void *address)
{
    kb_guest_symbol *first = symbols();
    for (size_t count = header().symbol_count; count > 1; count -= count / 2)
        if (at(first[count / 2].host) <= address) first += count / 2;
    return *first;
}

void receive_kernel(void *context, const void *code, const char *name)
{
    uint32_t index = static_cast<kb_guest_symbol *>(context)->image;
    if (!images()[index].handle) register_image(index, code, name);
}

} // namespace

/* Has the core compile those of the kernels that still lack code. A failure ends the call. */
extern "C" void kb_guest_provide(const void *const *stubs, size_t count)
{
    auto *wanted = static_cast<kb_guest_wanted_kernel *>(
        __builtin_alloca(count * sizeof(kb_guest_wanted_kernel)));
    size_t lacking = 0;
    for (const void *const *stub = stubs; stub < stubs + count; stub++) {
        kb_guest_symbol &symbol = symbol_at(*stub);
        if (!__atomic_load_n(&images()[symbol.image].handle, __ATOMIC_ACQUIRE))
            wanted[lacking++] = {at(int64_t(symbol.name)), receive_kernel, &symbol};
    }
    if (lacking) kb_guest_table->compile_kernels(wanted, lacking);
}

extern "C" void kb_guest_launch(void **arguments)
{
    kb_guest_symbol &symbol = symbol_at(__builtin_return_address(0));
    dim3 grid, block;
    size_t shared;
    void *stream, *kernel = __atomic_load_n(&symbol.kernel, __ATOMIC_ACQUIRE);
    if (__cudaPopCallConfiguration(&grid, &block, &shared, &stream)) return;
    const void *stub = at(symbol.host);
    if (!kernel) kb_guest_provide(&stub, 1);
    /* From CUDA 13 on, launching by a handle saves the runtime a search. */
    if (!kernel && header().cuda_version >= 13000 && !__cudaGetKernel(&kernel, stub))
        __atomic_store_n(&symbol.kernel, kernel, __ATOMIC_RELEASE);
    if (kernel)
        __wrap___cudaLaunchKernel(kernel, grid, block, arguments, shared, stream);
    else
        __wrap_cudaLaunchKernel(stub, grid, block, arguments, shared, stream);
}
