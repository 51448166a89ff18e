/* PyTorch's current stream, without its library. A launcher's default stream is its caller's, which
 * for PyTorch's tensors is that one. */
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
