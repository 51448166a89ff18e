/* Stand-in for PyTorch's current stream that works without linking PyTorch. It gives the default
 * stream, which kernbind maps to the caller's: for PyTorch's tensors, the real current stream. */
#include_next <c10/cuda/CUDAStream.h>

#if !defined(KB_LINKS_PYTORCH) && !defined(KB_C10_CUDA_STREAM_H)
#define KB_C10_CUDA_STREAM_H

namespace c10::cuda
{

inline CUDAStream getCurrentCUDAStream(DeviceIndex index)
{
    int current = index;
    if (current < 0) cudaGetDevice(&current);
    Device device(DeviceType::CUDA, static_cast<DeviceIndex>(current));
    return CUDAStream(CUDAStream::UNCHECKED, Stream(Stream::DEFAULT, device));
}

inline cudaStream_t CUDAStream::stream() const { return nullptr; }

} // namespace c10::cuda

#endif
