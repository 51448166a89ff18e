/* Wrappers that the linker's --wrap puts between a user's launchers and the CUDA runtime. They move
 * default-stream work to the stream that the core chooses, let copies take host or device pointers,
 * and report failed launches.
 *
 * The runtime's functions are declared here, with int for enums and pointers for handles, because
 * including its header would triple this file's compile time. */
#include "../common.h"

using dim3 = kb_guest_dim3;

namespace
{

enum { DEVICE_TO_DEVICE = 3, ANY_DIRECTION = 4 };

/* Lets CUDA infer a copy's direction: a "host" pointer may be a device array, or the reverse. */
int inferred(int direction)
{
    return direction >= 0 && direction < ANY_DIRECTION ? ANY_DIRECTION : direction;
}

void *on(void *stream) { return kb_guest_table->stream(stream); }

/* The CUDA modules with managed variables. Those have no address until __cudaInitModule runs. */
constexpr int MAX_MODULES = 256;
void **managed_modules[MAX_MODULES];
int managed_module_count;

} // namespace

/* Declares the real function, and begins the definition of its wrapper. */
#define WRAP(name, ...)                        \
    extern "C" int __real_##name(__VA_ARGS__); \
    extern "C" int __wrap_##name(__VA_ARGS__)

extern "C" {
int cudaGetLastError();
int cudaPointerGetAttributes(void *attributes, const void *pointer);
const char *cudaGetErrorString(int status);
int cudaGetFuncBySymbol(void **function, const void *stub);
int cudaGetSymbolAddress(void **address, const void *shadow);
char __cudaInitModule(void **module);
/* CUDA 13 compiles <<<...>>> to __cudaLaunchKernel, and CUDA 12 to cudaLaunchKernel. */
__attribute__((weak)) int __real___cudaLaunchKernel(void *, dim3, dim3, void **, size_t, void *);
void __real___cudaRegisterManagedVar(void **, void **, char *, const char *, int, size_t, int, int);
}

extern "C" int __wrap___cudaLaunchKernel(void *kernel, dim3 grid, dim3 block, void **args,
                                         size_t shared, void *stream)
{
    if (int refusal = kb_guest_table->check_launch(kernel, nullptr, args)) return refusal;
    if (shared) kb_guest_table->before_launch(kernel, shared);
    int status = __real___cudaLaunchKernel(kernel, grid, block, args, shared, on(stream));
    kb_guest_shape shape = {grid, block, shared};
    if (status) kb_guest_table->launch_failed(kernel, &shape, status);
    return status;
}

static int launch_stub(int (*real)(const void *, dim3, dim3, void **, size_t, void *),
                       const void *stub, kb_guest_shape shape, void **args, void *stream)
{
    if (int refusal = kb_guest_table->check_launch(nullptr, stub, args)) return refusal;
    void *function = nullptr;
    if (shape.shared_bytes && !cudaGetFuncBySymbol(&function, stub))
        kb_guest_table->before_function_launch(function, shape.shared_bytes);
    int status = real(stub, shape.grid, shape.block, args, shape.shared_bytes, on(stream));
    if (status && !function) cudaGetFuncBySymbol(&function, stub);
    if (status) kb_guest_table->function_launch_failed(function, &shape, status);
    return status;
}

WRAP(cudaLaunchKernel, const void *stub, dim3 grid, dim3 block, void **args, size_t shared,
     void *stream)
{
    return launch_stub(__real_cudaLaunchKernel, stub, {grid, block, shared}, args, stream);
}

WRAP(cudaLaunchCooperativeKernel, const void *stub, dim3 grid, dim3 block, void **args,
     size_t shared, void *stream)
{
    return launch_stub(__real_cudaLaunchCooperativeKernel, stub, {grid, block, shared}, args,
                       stream);
}

WRAP(cudaStreamSynchronize, void *stream)
{
    kb_guest_table->before_wait("cudaStreamSynchronize");
    return __real_cudaStreamSynchronize(on(stream));
}

WRAP(cudaDeviceSynchronize, void)
{
    kb_guest_table->before_wait("cudaDeviceSynchronize");
    return __real_cudaDeviceSynchronize();
}

/* cudaDeviceReset only synchronises: a real reset would free every framework's arrays. */
WRAP(cudaDeviceReset, void) { return __wrap_cudaDeviceSynchronize(); }
/* CUDA 12 still has these older names for cudaDeviceSynchronize and cudaDeviceReset. */
WRAP(cudaThreadSynchronize, void) { return __wrap_cudaDeviceSynchronize(); }
WRAP(cudaThreadExit, void) { return __wrap_cudaDeviceReset(); }

WRAP(cudaStreamQuery, void *stream) { return __real_cudaStreamQuery(on(stream)); }
WRAP(cudaStreamWaitEvent, void *stream, void *event, unsigned flags)
{
    return __real_cudaStreamWaitEvent(on(stream), event, flags);
}
WRAP(cudaEventRecord, void *event, void *stream)
{
    return __real_cudaEventRecord(event, on(stream));
}
WRAP(cudaMallocAsync, void **memory, size_t size, void *stream)
{
    return __real_cudaMallocAsync(memory, size, on(stream));
}
WRAP(cudaFreeAsync, void *memory, void *stream) { return __real_cudaFreeAsync(memory, on(stream)); }
WRAP(cudaMemsetAsync, void *to, int value, size_t size, void *stream)
{
    return __real_cudaMemsetAsync(to, value, size, on(stream));
}
/* Like the real cudaMemset, this waits only if it writes to pinned host memory. */
WRAP(cudaMemset, void *to, int value, size_t size)
{
    enum { HOST_MEMORY = 1 };
    long long attributes[16] = {}; /* A cudaPointerAttributes, which starts with the type. */
    int status = __wrap_cudaMemsetAsync(to, value, size, nullptr);
    if (status || !size || cudaPointerGetAttributes(attributes, to) ||
        static_cast<int>(*attributes) != HOST_MEMORY)
        return status;
    return __wrap_cudaStreamSynchronize(nullptr);
}

WRAP(cudaMemcpyAsync, void *to, const void *from, size_t size, int direction, void *stream)
{
    return __real_cudaMemcpyAsync(to, from, size, inferred(direction), on(stream));
}

WRAP(cudaMemcpy2DAsync, void *to, size_t to_pitch, const void *from, size_t from_pitch,
     size_t width, size_t height, int direction, void *stream)
{
    return __real_cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height,
                                    inferred(direction), on(stream));
}

WRAP(cudaMemcpyToSymbolAsync, const void *symbol, const void *from, size_t size, size_t offset,
     int direction, void *stream)
{
    return __real_cudaMemcpyToSymbolAsync(symbol, from, size, offset, inferred(direction),
                                          on(stream));
}

WRAP(cudaMemcpyFromSymbolAsync, void *to, const void *symbol, size_t size, size_t offset,
     int direction, void *stream)
{
    return __real_cudaMemcpyFromSymbolAsync(to, symbol, size, offset, inferred(direction),
                                            on(stream));
}

/* Runs an asynchronous copy and waits. As in CUDA, a copy within the device does not wait. */
template <class Copy> static int blocking(const char *name, int direction, Copy copy)
{
    if (direction == DEVICE_TO_DEVICE) return copy();
    kb_guest_table->before_wait(name);
    int status = copy();
    return status ? status : __real_cudaStreamSynchronize(on(nullptr));
}

WRAP(cudaMemcpy, void *to, const void *from, size_t size, int direction)
{
    return blocking("cudaMemcpy", direction,
                    [&] { return __wrap_cudaMemcpyAsync(to, from, size, direction, nullptr); });
}

WRAP(cudaMemcpy2D, void *to, size_t to_pitch, const void *from, size_t from_pitch, size_t width,
     size_t height, int direction)
{
    return blocking("cudaMemcpy2D", direction, [&] {
        return __wrap_cudaMemcpy2DAsync(to, to_pitch, from, from_pitch, width, height, direction,
                                        nullptr);
    });
}

WRAP(cudaMemcpyToSymbol, const void *symbol, const void *from, size_t size, size_t offset,
     int direction)
{
    return blocking("cudaMemcpyToSymbol", direction, [&] {
        return __wrap_cudaMemcpyToSymbolAsync(symbol, from, size, offset, direction, nullptr);
    });
}

WRAP(cudaMemcpyFromSymbol, void *to, const void *symbol, size_t size, size_t offset, int direction)
{
    return blocking("cudaMemcpyFromSymbol", direction, [&] {
        return __wrap_cudaMemcpyFromSymbolAsync(to, symbol, size, offset, direction, nullptr);
    });
}

extern "C" void __wrap___cudaRegisterManagedVar(void **module, void **shadow, char *address,
                                                const char *name, int external, size_t size,
                                                int constant, int global)
{
    bool known = managed_module_count && managed_modules[managed_module_count - 1] == module;
    if (!known && managed_module_count < MAX_MODULES)
        managed_modules[managed_module_count++] = module;
    __real___cudaRegisterManagedVar(module, shadow, address, name, external, size, constant,
                                    global);
}

static int variable(const void *shadow, int managed, void **out_address)
{
    enum { INVALID_SYMBOL = 13 };
    if (!managed) return cudaGetSymbolAddress(out_address, shadow);
    for (int i = 0; i < managed_module_count; i++) __cudaInitModule(managed_modules[i]);
    *out_address = *static_cast<void *const *>(shadow);
    return *out_address ? 0 : INVALID_SYMBOL;
}

extern "C" __attribute__((used)) const kb_guest_exports kb_guest_own = {
    invoke_and_catch,    cudaGetLastError,      cudaGetErrorString,  nullptr, variable, nullptr,
    cudaGetFuncBySymbol, __start_kb_registrars, __stop_kb_registrars};
