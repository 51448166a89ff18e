/* Cooperative groups: a grid, a block, some of its warps, or some lanes of one warp. */
#ifndef _COOPERATIVE_GROUPS_H_
#define _COOPERATIVE_GROUPS_H_

#include "kb_gather.h"
#include "kb_phases.h"
#include "kb_unsupported.h"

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
        if (kind == Kind::tile || kind == Kind::coalesced) return __syncwarp(lanes);
        if (kind == Kind::warps) return sync_warps();
        __syncthreads();
        if (kind == Kind::block) return;
        /* As on a GPU, the first thread waits for the other blocks, and the rest for it. */
        if (!__kb::thread_rank()) kb_guest_table->grid_barrier();
        __syncthreads();
    }

    /* The members, as a mask. */
    unsigned __lanes() const { return lanes; }

protected:
    enum class Kind { grid, block, warps, tile, coalesced };

    thread_group(Kind of_kind, unsigned long long own_rank, unsigned long long threads,
                 unsigned mask = 0)
        : rank(own_rank), count(threads), lanes(mask), kind(of_kind)
    {
    }

    unsigned long long rank, count;
    unsigned lanes; /* Zero for a group that spans warps. */
    Kind kind;
    __kb::Phases<> *barrier =
        nullptr; /* A tile of several warps has one, where each warp arrives. */

    void sync_warps() const
    {
        __syncwarp();
        if (!__kb::lane()) barrier->wait(barrier->arrive());
        __syncwarp();
    }

    friend class __lane_group;
};

class thread_block : public thread_group
{
public:
    struct arrival_token {};

    __forceinline__ static void sync() { __syncthreads(); }
    static arrival_token barrier_arrive() { return {}; }
    static void barrier_wait(arrival_token &&) { sync(); }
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
    struct arrival_token {};

    arrival_token barrier_arrive() const { return {}; }
    void barrier_wait(arrival_token &&) const { sync(); }
    static dim3 thread_index()
    {
        return {blockIdx.x * blockDim.x + threadIdx.x, blockIdx.y * blockDim.y + threadIdx.y,
                blockIdx.z * blockDim.z + threadIdx.z};
    }
    static dim3 dim_threads()
    {
        return {gridDim.x * blockDim.x, gridDim.y * blockDim.y, gridDim.z * blockDim.z};
    }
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

/* this_cluster() refuses, so the members below are never reached.  */
class cluster_group : public thread_block
{
public:
    unsigned block_rank() const { __builtin_trap(); }
    unsigned num_blocks() const { __builtin_trap(); }
    dim3 block_index() const { __builtin_trap(); }
    dim3 dim_blocks() const { __builtin_trap(); }
    unsigned query_shared_rank(const void *) const { __builtin_trap(); }
    template <class Value> Value *map_shared_rank(Value *, int) const { __builtin_trap(); }
};

inline cluster_group this_cluster(__kb::Site site = __kb::Site::here())
{
    __kb::refuse(site, "a cluster of blocks");
}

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

    explicit __lane_group(unsigned mask, unsigned index = 0, unsigned groups = 1)
        : thread_group(Kind::coalesced, __popc(mask & ((1u << __kb::lane()) - 1)), __popc(mask),
                       mask),
          meta_rank(index), meta_count(groups)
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
    unsigned meta_rank, meta_count;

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
        return __kb::shuffle_any(mask, value, source);
    }
};

/* A tile of several warps. It has fewer operations, and each costs two of its barriers. */
template <unsigned threads> class __warp_group : public __lane_group
{
public:
    /* As on a GPU, the whole parent takes part. The first wait is for an earlier tile's users. */
    __warp_group(const thread_group &parent, unsigned) : __lane_group(parent, threads)
    {
        __shared__ __kb::Phases<> barriers[KB_CPU_MAX_THREADS / threads];
        kind = Kind::warps;
        barrier = &barriers[__kb::thread_rank() / threads];
        parent.sync();
        if (!rank) barrier->reset(warps);
        parent.sync();
    }

    static constexpr unsigned warps = threads / warpSize;

    /* The value that each warp's lane `source` gives. */
    template <class Value>
    __kb::Raw<Value, warps> __from_warps(const Value &value, unsigned source) const
    {
        __shared__ __kb::Raw<Value, warps> boards[KB_CPU_MAX_THREADS / threads];
        auto &board = boards[__kb::thread_rank() / threads];
        if (__kb::lane() == source) board.put(rank / warpSize, value);
        sync_warps();
        __kb::Raw<Value, warps> values = board;
        sync_warps();
        return values;
    }

    template <class Value> Value shfl(Value value, unsigned source) const
    {
        return __from_warps(value, source % warpSize)[source % threads / warpSize];
    }

    int any(int predicate) const
    {
        auto votes = __from_warps(__any_sync(0xffffffff, predicate), 0);
        for (unsigned i = 0; i < warps; i++)
            if (votes[i]) return 1;
        return 0;
    }

    int all(int predicate) const { return !any(!predicate); }

    void shfl_up() = delete;
    void shfl_down() = delete;
    void shfl_xor() = delete;
    void ballot() = delete;
    void match_any() = delete;
    void match_all() = delete;
};

template <unsigned threads, class Parent = void> class thread_block_tile;

template <unsigned threads>
class thread_block_tile<threads, void>
    : public std::conditional_t<(threads > warpSize), __warp_group<threads>, __lane_group>
{
    static_assert(threads && !(threads & (threads - 1)), "a tile's size must be a power of two");
    using Base = std::conditional_t<(threads > warpSize), __warp_group<threads>, __lane_group>;

public:
    using Base::Base;
    static constexpr unsigned num_threads() { return threads; }
    static constexpr unsigned size() { return threads; }
};

template <unsigned threads, class Parent>
class thread_block_tile : public thread_block_tile<threads>
{
public:
    using thread_block_tile<threads>::thread_block_tile;
};

class coalesced_group : public __lane_group
{
public:
    using __lane_group::__lane_group;
};

template <unsigned threads, class Parent>
thread_block_tile<threads, Parent> tiled_partition(const Parent &parent)
{
    return {parent, threads};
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

inline coalesced_group binary_partition(const __lane_group &parent, bool side)
{
    unsigned all = parent.__lanes(), chosen = __ballot_sync(all, side);
    if (!chosen || chosen == all) return coalesced_group(all);
    return coalesced_group(side ? chosen : all & ~chosen, side, 2);
}

/* The groups are numbered in the order of their first lanes. */
template <class Label> coalesced_group labeled_partition(const __lane_group &parent, Label label)
{
    if constexpr (std::is_same_v<Label, bool>) return binary_partition(parent, label);
    unsigned alike = __match_any_sync(parent.__lanes(), (unsigned long long)label);
    unsigned first = alike & -alike,
             firsts = __ballot_sync(parent.__lanes(), first >> __kb::lane() & 1);
    return coalesced_group(alike, __popc(firsts & (first - 1)), __popc(firsts));
}

template <class Group, class Function, class... Args>
void invoke_one(const Group &group, Function &&function, Args &&...args)
{
    if (!group.thread_rank()) function(static_cast<Args &&>(args)...);
}

template <class Group, class Function, class... Args>
auto invoke_one_broadcast(const Group &group, Function &&function, Args &&...args)
{
    __kb::Raw<std::decay_t<decltype(function(static_cast<Args &&>(args)...))>> result = {};
    if (!group.thread_rank()) result.put(0, function(static_cast<Args &&>(args)...));
    return group.shfl(result[0], 0);
}

template <class Group> __forceinline__ void sync(const Group &group) { group.sync(); }
template <class Group> auto thread_rank(const Group &group) { return group.thread_rank(); }
template <class Group> auto group_size(const Group &group) { return group.size(); }

} // namespace cooperative_groups

#endif
