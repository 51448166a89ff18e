/* cub::BlockLoad and cub::BlockStore. Each thread moves its own items, whatever the algorithm: the
 * ones that transpose through shared memory leave only their barrier. */
#ifndef KB_CUB_BLOCK_LOAD_CUH
#define KB_CUB_BLOCK_LOAD_CUH

#include "../util_type.cuh"

namespace cub
{

#define KB_ALGORITHMS(prefix)                                                                      \
    prefix##DIRECT, prefix##STRIPED, prefix##VECTORIZE, prefix##TRANSPOSE, prefix##WARP_TRANSPOSE, \
        prefix##WARP_TRANSPOSE_TIMESLICED
enum BlockLoadAlgorithm { KB_ALGORITHMS(BLOCK_LOAD_) };
enum BlockStoreAlgorithm { KB_ALGORITHMS(BLOCK_STORE_) };
#undef KB_ALGORITHMS

namespace detail
{

template <int dim_x, int dim_y, int dim_z, int count, int algorithm> struct BlockMove {
    struct TempStorage {};

    BlockMove() = default;
    BlockMove(TempStorage &) {}

protected:
    static int place(int item)
    {
        int rank = RowMajorTid(dim_x, dim_y, dim_z);
        return algorithm == BLOCK_LOAD_STRIPED ? item * dim_x * dim_y * dim_z + rank
                                               : rank * count + item;
    }

    static void transpose()
    {
        if (algorithm == BLOCK_LOAD_WARP_TRANSPOSE)
            __syncwarp();
        else if (algorithm >= BLOCK_LOAD_TRANSPOSE)
            __syncthreads();
    }
};

} // namespace detail

template <class Value, int dim_x, int count, BlockLoadAlgorithm algorithm = BLOCK_LOAD_DIRECT,
          int dim_y = 1, int dim_z = 1, int legacy_arch = 0>
struct BlockLoad : detail::BlockMove<dim_x, dim_y, dim_z, count, algorithm> {
    using BlockLoad::BlockMove::BlockMove;

    template <class Iterator> void Load(Iterator from, Value (&items)[count], int valid = INT_MAX)
    {
        for (int i = 0; i < count; i++)
            if (this->place(i) < valid) items[i] = from[this->place(i)];
        this->transpose();
    }

    template <class Iterator, class Default>
    void Load(Iterator from, Value (&items)[count], int valid, Default beyond)
    {
        for (Value &item : items) item = beyond;
        Load(from, items, valid);
    }
};

template <class Value, int dim_x, int count, BlockStoreAlgorithm algorithm = BLOCK_STORE_DIRECT,
          int dim_y = 1, int dim_z = 1, int legacy_arch = 0>
struct BlockStore : detail::BlockMove<dim_x, dim_y, dim_z, count, algorithm> {
    using BlockStore::BlockMove::BlockMove;

    template <class Iterator> void Store(Iterator to, Value (&items)[count], int valid = INT_MAX)
    {
        this->transpose();
        for (int i = 0; i < count; i++)
            if (this->place(i) < valid) to[this->place(i)] = items[i];
    }
};

} // namespace cub

#endif
