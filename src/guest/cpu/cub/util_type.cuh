/* CUB's small types, its function objects and what one thread does alone. */
#ifndef KB_CUB_UTIL_TYPE_CUH
#define KB_CUB_UTIL_TYPE_CUH

#include <cuda/functional>
#include <cuda/std/functional>
#include <cuda/std/limits>
#include <stdint.h>

#include "../kb_gather.h"

/* The release that came with CUDA 12.8. It has both the old function objects and the new. */
#define CUB_VERSION 200800
#define CUB_MAJOR_VERSION 2
#define CUB_MINOR_VERSION 8
#define CUB_SUBMINOR_VERSION 0
#define CUB_PTX_WARP_THREADS 32
#define CUB_MAX(a, b) (((b) > (a)) ? (b) : (a))
#define CUB_MIN(a, b) (((b) < (a)) ? (b) : (a))
#define CubDebug(status) (cudaError_t(status))
#define CubDebugExit(status) \
    if (cudaError_t(status)) exit(1)

namespace cub
{

struct NullType {};

template <int value> struct Int2Type {
    enum { VALUE = value };
};

template <class KeyType, class ValueType> struct KeyValuePair {
    using Key = KeyType;
    using Value = ValueType;
    Key key;
    Value value;

    KeyValuePair() = default;
    KeyValuePair(const Key &own_key, const Value &own_value) : key(own_key), value(own_value) {}
    bool operator!=(const KeyValuePair &other) const
    {
        return value != other.value || key != other.key;
    }
};

template <class Value> struct Uninitialized {
    __kb::Raw<Value> storage;
    Value &Alias() { return storage[0]; }
};

template <class Value> struct DoubleBuffer {
    Value *d_buffers[2] = {};
    int selector = 0;

    DoubleBuffer() = default;
    DoubleBuffer(Value *current, Value *alternate) : d_buffers{current, alternate} {}
    Value *Current() { return d_buffers[selector]; }
    Value *Alternate() { return d_buffers[selector ^ 1]; }
};

#define KB_OPERATION(name, expression)                                                          \
    struct name {                                                                               \
        template <class Left, class Right> auto operator()(const Left &a, const Right &b) const \
        {                                                                                       \
            return expression;                                                                  \
        }                                                                                       \
    };
KB_OPERATION(Sum, (a + b))
KB_OPERATION(Difference, (a - b))
KB_OPERATION(Division, (a / b))
KB_OPERATION(Equality, (a == b))
KB_OPERATION(Inequality, (a != b))
KB_OPERATION(Max, CUB_MAX(a, b))
KB_OPERATION(Min, CUB_MIN(a, b))
KB_OPERATION(ArgMax, (b.value > a.value || (a.value == b.value && b.key < a.key) ? b : a))
KB_OPERATION(ArgMin, (b.value < a.value || (a.value == b.value && b.key < a.key) ? b : a))
#undef KB_OPERATION

inline unsigned LaneId() { return __kb::lane(); }

inline int RowMajorTid(int x, int y, int z)
{
    return (z == 1 ? 0 : threadIdx.z * x * y) + (y == 1 ? 0 : threadIdx.y * x) + threadIdx.x;
}

template <class Value, int count, class Operation>
Value ThreadReduce(const Value (&items)[count], Operation operation)
{
    Value total = items[0];
    for (int i = 1; i < count; i++) total = operation(total, items[i]);
    return total;
}

namespace detail
{

/* A warp holds several logical ones if their size is a power of two, and otherwise only one. */
template <int threads> struct LogicalWarp {
    static_assert(threads >= 1 && threads <= warpSize, "a logical warp has 1 to 32 threads");
    static unsigned first() { return threads & (threads - 1) ? 0 : __kb::first_lane(threads); }
    static unsigned mask() { return 0xffffffff >> (warpSize - threads) << first(); }
    static int rank() { return __kb::lane() - first(); }
    static bool is_member() { return rank() < threads; }
};

/* What a collective uses when it is given no storage: one for each type, as in CUB. */
template <class Storage> Storage &private_storage()
{
    __shared__ Storage storage;
    return storage;
}

} // namespace detail

} // namespace cub

#endif
