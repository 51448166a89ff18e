/* The rest of CUB's usual classes. They compile, and refuse when they are reached. */
#ifndef KB_CUB_UNSUPPORTED_CUH
#define KB_CUB_UNSUPPORTED_CUH

#include "../kb_unsupported.h"
#include "util_type.cuh"

namespace cub
{

enum BlockHistogramAlgorithm { BLOCK_HISTO_SORT, BLOCK_HISTO_ATOMIC };

#define KB_DEVICE(owner, name) KB_REFUSED(static cudaError_t, name, "cub::" #owner "::" #name)
#define KB_SORTS(owner)         \
    KB_DEVICE(owner, SortKeys)  \
    KB_DEVICE(owner, SortPairs) \
    KB_DEVICE(owner, SortKeysDescending) KB_DEVICE(owner, SortPairsDescending)
#define KB_MEMBER(owner, name) KB_REFUSED(void, name, "cub::" #owner "::" #name)
#define KB_COLLECTIVE(name) \
    struct TempStorage {};  \
    name() = default;       \
    name(TempStorage &) {}

struct DeviceSegmentedReduce {
    KB_DEVICE(DeviceSegmentedReduce, Reduce)
    KB_DEVICE(DeviceSegmentedReduce, Sum)
    KB_DEVICE(DeviceSegmentedReduce, Min)
    KB_DEVICE(DeviceSegmentedReduce, Max)
    KB_DEVICE(DeviceSegmentedReduce, ArgMin)
    KB_DEVICE(DeviceSegmentedReduce, ArgMax)
};

struct DeviceSegmentedRadixSort {
    KB_SORTS(DeviceSegmentedRadixSort)
};

struct DeviceSegmentedSort {
    KB_SORTS(DeviceSegmentedSort)
};

struct DeviceMergeSort {
    KB_DEVICE(DeviceMergeSort, SortKeys)
    KB_DEVICE(DeviceMergeSort, SortPairs)
    KB_DEVICE(DeviceMergeSort, StableSortKeys)
    KB_DEVICE(DeviceMergeSort, StableSortPairs)
};

struct DeviceSelect {
    KB_DEVICE(DeviceSelect, Flagged)
    KB_DEVICE(DeviceSelect, If)
    KB_DEVICE(DeviceSelect, Unique)
    KB_DEVICE(DeviceSelect, UniqueByKey)
};

struct DevicePartition {
    KB_DEVICE(DevicePartition, Flagged)
    KB_DEVICE(DevicePartition, If)
};

struct DeviceRunLengthEncode {
    KB_DEVICE(DeviceRunLengthEncode, Encode)
    KB_DEVICE(DeviceRunLengthEncode, NonTrivialRuns)
};

struct DeviceHistogram {
    KB_DEVICE(DeviceHistogram, HistogramEven)
    KB_DEVICE(DeviceHistogram, HistogramRange)
};

template <class Key, int dim_x, int count, class Value = NullType, auto...> struct BlockRadixSort {
    KB_COLLECTIVE(BlockRadixSort)
    KB_MEMBER(BlockRadixSort, Sort)
    KB_MEMBER(BlockRadixSort, SortDescending)
    KB_MEMBER(BlockRadixSort, SortBlockedToStriped)
    KB_MEMBER(BlockRadixSort, SortDescendingBlockedToStriped)
};

template <class Key, int dim_x, int count, class Value = NullType, auto...> struct BlockMergeSort {
    KB_COLLECTIVE(BlockMergeSort)
    KB_MEMBER(BlockMergeSort, Sort)
    KB_MEMBER(BlockMergeSort, StableSort)
};

template <class Key, int count, int threads = warpSize, class Value = NullType, auto...>
struct WarpMergeSort {
    KB_COLLECTIVE(WarpMergeSort)
    KB_MEMBER(WarpMergeSort, Sort)
    KB_MEMBER(WarpMergeSort, StableSort)
};

template <class Value, int dim_x, int count, auto...> struct BlockExchange {
    KB_COLLECTIVE(BlockExchange)
    KB_MEMBER(BlockExchange, StripedToBlocked)
    KB_MEMBER(BlockExchange, BlockedToStriped)
    KB_MEMBER(BlockExchange, WarpStripedToBlocked)
    KB_MEMBER(BlockExchange, BlockedToWarpStriped)
    KB_MEMBER(BlockExchange, ScatterToBlocked)
    KB_MEMBER(BlockExchange, ScatterToStriped)
};

template <class Value, int dim_x, auto...> struct BlockDiscontinuity {
    KB_COLLECTIVE(BlockDiscontinuity)
    KB_MEMBER(BlockDiscontinuity, FlagHeads)
    KB_MEMBER(BlockDiscontinuity, FlagTails)
    KB_MEMBER(BlockDiscontinuity, FlagHeadsAndTails)
};

template <class Value, int dim_x, auto...> struct BlockAdjacentDifference {
    KB_COLLECTIVE(BlockAdjacentDifference)
    KB_MEMBER(BlockAdjacentDifference, SubtractLeft)
    KB_MEMBER(BlockAdjacentDifference, SubtractRight)
};

template <class Value, int dim_x, int count, int bins, auto...> struct BlockHistogram {
    KB_COLLECTIVE(BlockHistogram)
    KB_MEMBER(BlockHistogram, InitHistogram)
    KB_MEMBER(BlockHistogram, Histogram)
    KB_MEMBER(BlockHistogram, Composite)
};

#undef KB_DEVICE
#undef KB_SORTS
#undef KB_MEMBER
#undef KB_COLLECTIVE

} // namespace cub

#endif
