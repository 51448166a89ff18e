/* PyTorch's streams, device guards and checks for CUDA.
 *
 * The current stream is the default one, which kernbind maps to the caller's. These functions call
 * only what cuda/wrapped.h lists, so a launcher that uses them can still be captured in a graph. */
#pragma once

#include <cuda_runtime_api.h>

#include "kb_errors.h"
#include "kb_options.h"

/* PyTorch includes all of these, and sources rely on that. */
#ifdef KB_MENTIONS_CUDA_VERSION
#include <cuda.h>
#endif
#ifdef KB_MENTIONS_half
#include <cuda_fp16.h>
#endif
#ifdef KB_MENTIONS_bfloat16
#include <cuda_bf16.h>
#endif
#if defined(KB_MENTIONS_cublas) || defined(KB_MENTIONS_Blas)
#include <cublas_v2.h>
#endif
#ifdef KB_MENTIONS_cublasLt
#include <cublasLt.h>
#endif
#if defined(KB_MENTIONS_cusparse) && __has_include(<cusparse.h>)
#include <cusparse.h>
#endif

#define C10_CUDA_CHECK(call)                                                                  \
    do {                                                                                      \
        const cudaError_t __kb_status = static_cast<cudaError_t>(call);                       \
        TORCH_CHECK(__kb_status == cudaSuccess, "CUDA error: ", ::__kb::forget(__kb_status)); \
    } while (0)
#define C10_CUDA_CHECK_WARN(call)                                                                 \
    do {                                                                                          \
        const cudaError_t __kb_status = static_cast<cudaError_t>(call);                           \
        if (__kb_status != cudaSuccess) TORCH_WARN("CUDA warning: ", ::__kb::forget(__kb_status)) \
    } while (0)
#define C10_CUDA_KERNEL_LAUNCH_CHECK() C10_CUDA_CHECK(cudaGetLastError())
#define C10_CUDA_ERROR_HANDLED(call) call
#define AT_CUDA_CHECK C10_CUDA_CHECK

namespace __kb
{

/* Clears the runtime's last error, and returns the text of `status`. */
inline const char *forget(cudaError_t status)
{
    cudaGetLastError();
    return cudaGetErrorString(status);
}

/* Returns the module's device, which `index` must be unless it is negative. */
inline c10::DeviceIndex own_device(int index = -1)
{
    int current = 0;
    C10_CUDA_CHECK(cudaGetDevice(&current));
    TORCH_CHECK(index < 0 || index == current, "cannot switch to cuda:", index,
                ": this call runs on cuda:", current, "; pass it tensors of one device");
    return c10::DeviceIndex(current);
}

inline c10::DeviceIndex own_device(c10::Device device)
{
    TORCH_CHECK(device.is_cuda(), "expected a CUDA device, but got ", device);
    return own_device(device.index());
}

} // namespace __kb

namespace c10::cuda
{

inline DeviceIndex current_device() { return __kb::own_device(); }
inline void set_device(DeviceIndex index) { __kb::own_device(index); }
inline cudaError_t SetDevice(DeviceIndex index) { return set_device(index), cudaSuccess; }
inline cudaError_t MaybeSetDevice(DeviceIndex index) { return SetDevice(index); }
inline cudaError_t GetDevice(DeviceIndex *out) { return *out = current_device(), cudaSuccess; }
inline void device_synchronize() { C10_CUDA_CHECK(cudaDeviceSynchronize()); }

inline DeviceIndex device_count()
{
    int count = 0;
    C10_CUDA_CHECK(cudaGetDeviceCount(&count));
    return DeviceIndex(count);
}

class CUDAStream
{
    cudaStream_t stream_;
    DeviceIndex index_;

public:
    explicit CUDAStream(cudaStream_t stream, DeviceIndex index) : stream_(stream), index_(index) {}
    operator cudaStream_t() const { return stream_; }
    cudaStream_t stream() const { return stream_; }
    int64_t id() const { return int64_t(stream_); }
    DeviceIndex device_index() const { return __kb::own_device(index_); }
    Device device() const { return Device(DeviceType::CUDA, device_index()); }
    void synchronize() const { C10_CUDA_CHECK(cudaStreamSynchronize(stream_)); }

    bool query() const
    {
        cudaError_t status = cudaStreamQuery(stream_);
        if (status == cudaErrorNotReady) return __kb::forget(status), false;
        C10_CUDA_CHECK(status);
        return true;
    }
};

inline CUDAStream getStreamFromExternal(cudaStream_t stream, DeviceIndex index)
{
    return CUDAStream(stream, index < 0 ? index : __kb::own_device(index));
}
inline CUDAStream getCurrentCUDAStream(DeviceIndex index = -1)
{
    return getStreamFromExternal(nullptr, index);
}
inline CUDAStream getDefaultCUDAStream(DeviceIndex index = -1)
{
    return getCurrentCUDAStream(index);
}
/* A pool may give out the same stream twice, so a pool of one stream is correct. */
inline CUDAStream getStreamFromPool(int = 0, DeviceIndex index = -1)
{
    return getCurrentCUDAStream(index);
}

inline void setCurrentCUDAStream(CUDAStream stream)
{
    TORCH_CHECK(!stream.stream(), "cannot change the current stream inside a call; choose it in "
                                  "Python, or name the stream in each launch");
}

/* A call has one device and one stream. The guards accept those, and refuse any other. */
struct CUDAGuard {
    explicit CUDAGuard(DeviceIndex index) { set_index(index); }
    explicit CUDAGuard(Device device) { set_device(device); }
    void set_index(DeviceIndex index) { __kb::own_device(index); }
    void set_device(Device device) { __kb::own_device(device); }
    void reset_device(Device device) { set_device(device); }
    Device current_device() const { return Device(DeviceType::CUDA, __kb::own_device()); }
    Device original_device() const { return current_device(); }
};

struct OptionalCUDAGuard : CUDAGuard {
    OptionalCUDAGuard() : CUDAGuard(DeviceIndex(-1)) {}
    explicit OptionalCUDAGuard(std::optional<DeviceIndex> index) : CUDAGuard(index.value_or(-1)) {}
    explicit OptionalCUDAGuard(std::optional<Device> device)
        : CUDAGuard(device.value_or(Device(DeviceType::CUDA)))
    {
    }
    void reset() {}
};

struct CUDAStreamGuard {
    explicit CUDAStreamGuard(CUDAStream stream) { reset_stream(stream); }
    void reset_stream(CUDAStream stream) { setCurrentCUDAStream(stream); }
    CUDAStream current_stream() const { return getCurrentCUDAStream(); }
    CUDAStream original_stream() const { return getCurrentCUDAStream(); }
};

} // namespace c10::cuda

namespace at::cuda
{

using namespace c10::cuda;

inline bool is_available() { return true; }
inline int64_t getNumGPUs() { return device_count(); }
inline int warp_size() { return 32; }

inline cudaDeviceProp *getDeviceProperties(DeviceIndex index)
{
    static thread_local cudaDeviceProp properties;
    static thread_local int known = -1; /* The cached device. A query takes milliseconds. */
    if (index < 0) index = current_device();
    if (index != known) C10_CUDA_CHECK(cudaGetDeviceProperties(&properties, index));
    known = index;
    return &properties;
}
inline cudaDeviceProp *getCurrentDeviceProperties() { return getDeviceProperties(-1); }

#if defined(KB_MENTIONS_cublas) || defined(KB_MENTIONS_Blas)
#define TORCH_CUDABLAS_CHECK(call)                                    \
    do {                                                              \
        const cublasStatus_t __kb_status = call;                      \
        TORCH_CHECK(__kb_status == CUBLAS_STATUS_SUCCESS,             \
                    "CUDA error: ", cublasGetStatusName(__kb_status), \
                    " when calling `" #call "`");                     \
    } while (0)

inline cublasHandle_t getCurrentCUDABlasHandle()
{
    static thread_local struct Owner {
        cublasHandle_t handle = nullptr;
        ~Owner() { handle &&cublasDestroy(handle); }
    } owner;
    if (!owner.handle) TORCH_CUDABLAS_CHECK(cublasCreate(&owner.handle));
    TORCH_CUDABLAS_CHECK(cublasSetStream(owner.handle, nullptr));
    return owner.handle;
}
#endif

} // namespace at::cuda

namespace torch::cuda
{
using namespace at::cuda;
inline void synchronize(int64_t index = -1)
{
    set_device(DeviceIndex(index)), device_synchronize();
}
} // namespace torch::cuda
