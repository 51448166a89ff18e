/* Cooperative groups: a grid, a block, or some lanes of one warp.
 *
 * A tile of several warps can be made and asked for ranks, but refuses to wait. Refusing at run
 * time lets a file's other kernels run. */
#ifndef _COOPERATIVE_GROUPS_H_
#define _COOPERATIVE_GROUPS_H_

#include "cuda_runtime.h"

namespace cooperative_groups
{

class thread_group
{
public:
    unsigned long long thread_rank() const { return rank; }
    unsigned long long num_threads() const { return count; }
    unsigned long long size() const { return count; }

    void sync() const
    {
        if (kind == Kind::tile || kind == Kind::coalesced) return __syncwarp(__lanes());
        __syncthreads();
        if (kind == Kind::block) return;
        /* As on a GPU, the first thread waits for the other blocks, and the rest for it. */
        if (!__kb::thread_rank()) kb_guest_table->grid_barrier();
        __syncthreads();
    }

    /* The members, as a mask. */
    unsigned __lanes() const
    {
        if (!lanes) __kb::stop(KB_GUEST_UNSUPPORTED, "a tile of more than 32 threads");
        return lanes;
    }

protected:
    enum class Kind { grid, block, tile, coalesced };

    thread_group(Kind of_kind, unsigned long long own_rank, unsigned long long threads,
                 unsigned mask = 0)
        : rank(own_rank), count(threads), lanes(mask), kind(of_kind)
    {
    }

    unsigned long long rank, count;
    unsigned lanes; /* Zero for a group that spans warps. */
    Kind kind;

    friend class __lane_group;
};

class thread_block : public thread_group
{
public:
    static void sync() { __syncthreads(); }
    static unsigned thread_rank() { return __kb::thread_rank(); }
    static unsigned num_threads() { return blockDim.x * blockDim.y * blockDim.z; }
    static unsigned size() { return num_threads(); }
    static dim3 group_index() { return blockIdx; }
    static dim3 thread_index() { return threadIdx; }
    static dim3 group_dim() { return blockDim; }
    static dim3 dim_threads() { return blockDim; }

private:
    thread_block() : thread_group(Kind::block, thread_rank(), num_threads()) {}
    friend thread_block this_thread_block();
};

template <unsigned threads = KB_CPU_MAX_THREADS> struct block_tile_memory {};

inline thread_block this_thread_block() { return {}; }

template <unsigned threads> thread_block this_thread_block(block_tile_memory<threads> &)
{
    return this_thread_block();
}

class grid_group : public thread_group
{
public:
    static bool is_valid() { return true; }
    static dim3 block_index() { return blockIdx; }
    static dim3 group_dim() { return gridDim; }
    static dim3 dim_blocks() { return gridDim; }
    static unsigned long long num_blocks() { return 1ULL * gridDim.x * gridDim.y * gridDim.z; }
    static unsigned long long block_rank()
    {
        return blockIdx.x + gridDim.x * (blockIdx.y + 1ULL * gridDim.y * blockIdx.z);
    }

private:
    grid_group()
        : thread_group(Kind::grid,
                       block_rank() * thread_block::size() + thread_block::thread_rank(),
                       num_blocks() * thread_block::size())
    {
    }
    friend grid_group this_grid();
};

inline grid_group this_grid() { return {}; }

/* What tiles and coalesced groups share. Sources and masks count ranks, not lanes. */
class __lane_group : public thread_group
{
public:
    /* The caller's tile of `parent`. */
    __lane_group(const thread_group &parent, unsigned threads)
        : thread_group(Kind::tile, parent.rank % threads, threads),
          meta_rank(unsigned(parent.rank / threads)),
          meta_count(unsigned((parent.count + threads - 1) / threads))
    {
        if (parent.kind == Kind::coalesced) {
            kind = Kind::coalesced;
            for (unsigned i = meta_rank * threads, end = i + threads; i < end && i < parent.count;
                 i++)
                lanes |= 1u << nth_lane(parent.lanes, i);
            count = __popc(lanes);
        } else if (threads <= warpSize) {
            lanes = 0xffffffff >> (warpSize - threads) << __kb::first_lane(threads);
        }
    }

    explicit __lane_group(unsigned mask)
        : thread_group(Kind::coalesced, __popc(mask & ((1u << __kb::lane()) - 1)), __popc(mask),
                       mask)
    {
    }

    unsigned thread_rank() const { return unsigned(rank); }
    unsigned num_threads() const { return unsigned(count); }
    unsigned size() const { return unsigned(count); }
    unsigned meta_group_rank() const { return meta_rank; }
    unsigned meta_group_size() const { return meta_count; }

    template <class Value> Value shfl(Value value, unsigned source) const
    {
        return read(value, source % size());
    }

    template <class Value> Value shfl_up(Value value, unsigned delta) const
    {
        return read(value, delta <= rank ? rank - delta : rank);
    }

    template <class Value> Value shfl_down(Value value, unsigned delta) const
    {
        return read(value, rank + delta < count ? rank + delta : rank);
    }

    template <class Value> Value shfl_xor(Value value, unsigned bits) const
    {
        return read(value, (rank ^ bits) < count ? rank ^ bits : rank);
    }

    int any(int predicate) const { return __any_sync(__lanes(), predicate); }
    int all(int predicate) const { return __all_sync(__lanes(), predicate); }
    unsigned ballot(int predicate) const { return to_ranks(__ballot_sync(__lanes(), predicate)); }

    template <class Value> unsigned match_any(Value value) const
    {
        return to_ranks(__match_any_sync(__lanes(), value));
    }

    template <class Value> unsigned match_all(Value value, int &out_same) const
    {
        return to_ranks(__match_all_sync(__lanes(), value, &out_same));
    }

private:
    unsigned meta_rank = 0, meta_count = 1;

    static unsigned nth_lane(unsigned mask, unsigned n)
    {
        while (n--) mask &= mask - 1;
        return __builtin_ctz(mask);
    }

    unsigned to_ranks(unsigned mask) const
    {
        unsigned ranks = 0, bit = 1;
        for (unsigned rest = lanes; rest; rest &= rest - 1, bit <<= 1)
            if (mask & rest & -rest) ranks |= bit;
        return ranks;
    }

    template <class Value> Value read(Value value, unsigned source_rank) const
    {
        unsigned mask = __lanes();
        unsigned source =
            kind == Kind::tile ? __builtin_ctz(mask) + source_rank : nth_lane(mask, source_rank);
        unsigned long long words[(sizeof value + 7) / 8] = {};
        memcpy(words, &value, sizeof value);
        for (auto &word : words) word = __kb::shuffle(mask, word, source);
        memcpy(static_cast<void *>(&value), words, sizeof value);
        return value;
    }
};

template <unsigned threads, class Parent = void> class thread_block_tile;

template <unsigned threads> class thread_block_tile<threads, void> : public __lane_group
{
    static_assert(threads && !(threads & (threads - 1)), "a tile's size must be a power of two");

public:
    explicit thread_block_tile(const __lane_group &group) : __lane_group(group) {}
    static constexpr unsigned num_threads() { return threads; }
    static constexpr unsigned size() { return threads; }
};

template <unsigned threads, class Parent>
class thread_block_tile : public thread_block_tile<threads>
{
public:
    explicit thread_block_tile(const __lane_group &group) : thread_block_tile<threads>(group) {}
};

class coalesced_group : public __lane_group
{
public:
    using __lane_group::__lane_group;
};

template <unsigned threads, class Parent>
thread_block_tile<threads, Parent> tiled_partition(const Parent &parent)
{
    return thread_block_tile<threads, Parent>(__lane_group(parent, threads));
}

inline unsigned __tile_size(unsigned threads)
{
    if (!threads || threads > warpSize || threads & (threads - 1))
        __kb::stop(KB_GUEST_ABORT, "tiled_partition needs a power of two, at most 32");
    return threads;
}

inline thread_group tiled_partition(const thread_group &parent, unsigned threads)
{
    return __lane_group(parent, __tile_size(threads));
}

inline coalesced_group tiled_partition(const coalesced_group &parent, unsigned threads)
{
    return {parent, __tile_size(threads)};
}

inline thread_block_tile<1> this_thread() { return tiled_partition<1>(this_thread_block()); }

template <class Site> coalesced_group coalesced_threads(Site site)
{
    return coalesced_group(__kb::active_lanes(site));
}
#define coalesced_threads() coalesced_threads([] {})

template <class Group> void sync(const Group &group) { group.sync(); }
template <class Group> auto thread_rank(const Group &group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group &group) { return group.size(); }

} // namespace cooperative_groups

#endif
