/* c = a + b for any integer or float type. Integers wrap.
 *
 * Thread  makes 16 bytes of c. It reads an input 16 bytes at once where that is dense and aligned,
 *         and else one element at a time.
 * Edges   an input that is shorter than c goes on with zeros.
 * Why     the sum is bound by memory, and wide accesses keep the most bytes in flight.
 * Needs   c is aligned to 16 bytes. Steps count elements, and may be 0 or negative.
 */
#include <stdint.h>

namespace detail
{

template <class T> struct alignas(16) Pack {
    static constexpr int SIZE = 16 / sizeof(T);
    T at[SIZE];
};

template <class T> __device__ T sum(T a, T b)
{
    if constexpr (__is_class(T)) /* A narrow float. Rounding twice changes no sum of two. */
        return T(float(a) + float(b));
    else if constexpr (T(0.5) == 0) /* Signed overflow would be undefined. */
        return T(uint64_t(a) + uint64_t(b));
    else
        return a + b;
}

template <class T> __device__ int64_t first_index()
{
    return (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) * Pack<T>::SIZE;
}

template <class T> __device__ Pack<T> read(const T *x, int64_t step, int64_t length)
{
    int64_t first = first_index<T>();
    if (step == 1 && first + Pack<T>::SIZE <= length && uintptr_t(x) % 16 == 0)
        return *reinterpret_cast<const Pack<T> *>(x + first);
    Pack<T> pack = {};
#pragma unroll
    for (int i = 0; i < Pack<T>::SIZE; i++)
        if (first + i < length) pack.at[i] = x[(first + i) * step];
    return pack;
}

template <class T> __device__ void write(T *c, int64_t n, Pack<T> pack)
{
    int64_t first = first_index<T>();
    if (first + Pack<T>::SIZE <= n) {
        *reinterpret_cast<Pack<T> *>(c + first) = pack;
        return;
    }
#pragma unroll
    for (int i = 0; i < Pack<T>::SIZE; i++)
        if (first + i < n) c[first + i] = pack.at[i];
}

} // namespace detail

template <class T>
__global__ void add(T *c, const T *a, const T *b, int64_t n, int64_t a_length, int64_t b_length,
                    int64_t a_step, int64_t b_step)
{
    detail::Pack<T> left = detail::read(a, a_step, a_length),
                    right = detail::read(b, b_step, b_length);
#pragma unroll
    for (int i = 0; i < left.SIZE; i++) left.at[i] = detail::sum(left.at[i], right.at[i]);
    detail::write(c, n, left);
}

template <class T> __global__ void add(T *c, const T *a, T b, int64_t n, int64_t a_step)
{
    detail::Pack<T> left = detail::read(a, a_step, n);
#pragma unroll
    for (int i = 0; i < left.SIZE; i++) left.at[i] = detail::sum(left.at[i], b);
    detail::write(c, n, left);
}
