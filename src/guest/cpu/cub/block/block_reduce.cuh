/* cub::BlockReduce. Every algorithm is CUB's default one: each warp leaves its total in the
 * storage, and after one barrier the first thread combines them. So, as in CUB, only that thread
 * has the result, and the storage needs another barrier before it is used again. */
#ifndef KB_CUB_BLOCK_REDUCE_CUH
#define KB_CUB_BLOCK_REDUCE_CUH

#include "../warp/warp_reduce.cuh"

namespace cub
{

enum BlockReduceAlgorithm {
    BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY,
    BLOCK_REDUCE_RAKING,
    BLOCK_REDUCE_WARP_REDUCTIONS,
    BLOCK_REDUCE_WARP_REDUCTIONS_NONDETERMINISTIC,
};

template <class Value, int dim_x, BlockReduceAlgorithm algorithm = BLOCK_REDUCE_WARP_REDUCTIONS,
          int dim_y = 1, int dim_z = 1, int legacy_arch = 0>
class BlockReduce
{
    static constexpr int threads = dim_x * dim_y * dim_z,
                         warps = (threads + warpSize - 1) / warpSize;
    using Warp = WarpReduce<Value, CUB_MIN(threads, warpSize)>;

public:
    struct TempStorage {
        __kb::Raw<Value, warps> totals;
    };

    BlockReduce() : storage(detail::private_storage<TempStorage>()) {}
    BlockReduce(TempStorage &given) : storage(given) {}

    template <class Operation>
    __forceinline__ Value Reduce(Value input, Operation operation, int valid = threads)
    {
        int rank = RowMajorTid(dim_x, dim_y, dim_z), warp = rank / warpSize;
        valid = CUB_MIN(valid, threads);
        typename Warp::TempStorage none;
        Value total = Warp(none).Reduce(input, operation, valid - warp * warpSize);
        /* CUB's raking needs no barrier in a single warp. */
        if (warps == 1 && algorithm < BLOCK_REDUCE_WARP_REDUCTIONS) return total;
        if (!__kb::lane() && warp < warps) storage.totals.put(warp, total);
        __syncthreads();
        for (int i = 1; !rank && i * warpSize < valid; i++)
            total = operation(total, storage.totals[i]);
        return total;
    }

    template <int count, class Operation>
    __forceinline__ Value Reduce(const Value (&inputs)[count], Operation operation)
    {
        return Reduce(ThreadReduce(inputs, operation), operation);
    }

    __forceinline__ Value Sum(Value input, int valid = threads)
    {
        return Reduce(input, cub::Sum(), valid);
    }
    template <int count> __forceinline__ Value Sum(const Value (&inputs)[count])
    {
        return Reduce(inputs, cub::Sum());
    }

private:
    TempStorage &storage;
};

} // namespace cub

#endif
