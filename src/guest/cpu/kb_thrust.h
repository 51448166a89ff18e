/* Comes before any of Thrust's own headers. Their CPP system stands in for the CUDA one: its
 * algorithms are loops on the calling thread. This adds what programs expect of the CUDA system. */
#ifndef KB_THRUST_H
#define KB_THRUST_H

#include <thrust/detail/config.h>
#include <thrust/mr/new.h>

#include "cuda_runtime.h"

namespace __kb
{

/* Device memory comes from cudaMalloc, since the runtime's calls and kernels are handed it. */
struct DeviceResource final : THRUST_NS_QUALIFIER::mr::memory_resource<> {
    void *do_allocate(size_t size, size_t = 0) override
    {
        void *memory;
        if (cudaMalloc(&memory, size) == cudaSuccess) return memory;
        cudaGetLastError();
        throw std::bad_alloc();
    }

    void do_deallocate(void *memory, size_t, size_t = 0) override { cudaFree(memory); }
};

} // namespace __kb

THRUST_NAMESPACE_BEGIN
namespace mr
{
using __kb_device_resource = ::__kb::DeviceResource;
}
THRUST_NAMESPACE_END

/* Thrust has no setting for the CPP system's resource. What that header includes comes first. */
#include <thrust/mr/fancy_pointer_resource.h>
#include <thrust/system/cpp/pointer.h>
#define new_delete_resource __kb_device_resource
#include <thrust/system/cpp/memory_resource.h>
#undef new_delete_resource

#include <thrust/execution_policy.h>
#include <thrust/system/cpp/execution_policy.h>

THRUST_NAMESPACE_BEGIN

/* Thrust finds these by their arguments, and prefers them to its own. */
namespace system::cpp::detail
{

template <class Policy> void *malloc(execution_policy<Policy> &, size_t size)
{
    return ::__kb::DeviceResource().do_allocate(size);
}

template <class Policy, class Pointer> void free(execution_policy<Policy> &, Pointer memory)
{
    cudaFree(THRUST_NS_QUALIFIER::raw_pointer_cast(memory));
}

/* By halves, as a GPU's tree does. A running total of floats stops growing at 2^24 equal terms. */
template <class Policy, class Iterator, class Value, class Operation>
::std::enable_if_t<
    ::std::is_convertible_v<typename iterator_traversal<Iterator>::type,
                            random_access_traversal_tag>
        && ::std::is_convertible_v<typename ::std::iterator_traits<Iterator>::value_type, Value>,
    Value>
reduce(execution_policy<Policy> &policy, Iterator first, Iterator last, Value initial,
       Operation operation)
{
    if (last - first <= 64)
        return system::detail::sequential::reduce(policy, first, last, initial, operation);
    Iterator middle = first + (last - first) / 2;
    Value left = detail::reduce(policy, first, middle, initial, operation);
    Value next = THRUST_NS_QUALIFIER::raw_reference_cast(*middle);
    Value right = detail::reduce(policy, middle + 1, last, next, operation);
    return operation(left, right);
}

} // namespace system::cpp::detail

namespace system::cuda
{

using cpp::execution_policy;
using cpp::pointer;
using cpp::tag;

/* Work is done when its call returns, so a stream changes nothing, nor does where scratch lies. */
struct Parallel : cpp::execution_policy<Parallel> {
    Parallel on(cudaStream_t) const { return {}; }
    template <class Allocator> Parallel operator()(Allocator &&) const { return {}; }
};

inline constexpr Parallel par, par_nosync;

} // namespace system::cuda

namespace cuda
{
using namespace system::cuda;
}

THRUST_NAMESPACE_END

/* The CUDA system brings these with it, and programs rely on that. */
#include <thrust/extrema.h>
#include <thrust/iterator/constant_iterator.h>
#include <thrust/iterator/counting_iterator.h>
#include <thrust/iterator/discard_iterator.h>
#include <thrust/sequence.h>
#include <thrust/system/cuda/error.h>
#include <thrust/system_error.h>
#include <thrust/transform_reduce.h>
#include <thrust/tuple.h>

#endif
