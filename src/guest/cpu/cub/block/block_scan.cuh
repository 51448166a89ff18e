/* cub::BlockScan. Each warp scans its values and leaves its total in the storage; after a barrier,
 * each thread combines the totals before its own. A second barrier follows wherever CUB has one: to
 * hand out a callback's prefix, and in the raking algorithms. */
#ifndef KB_CUB_BLOCK_SCAN_CUH
#define KB_CUB_BLOCK_SCAN_CUH

#include "../warp/warp_scan.cuh"

namespace cub
{

enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };

template <class Value, int dim_x, BlockScanAlgorithm algorithm = BLOCK_SCAN_RAKING, int dim_y = 1,
          int dim_z = 1, int legacy_arch = 0>
class BlockScan
{
    static constexpr int threads = dim_x * dim_y * dim_z,
                         warps = (threads + warpSize - 1) / warpSize;

    /* The last argument of a scan is a place for the total, or else a callback. */
    template <class Last> using IfCallback = std::enable_if_t<std::is_invocable_v<Last &, Value>>;

public:
    struct TempStorage {
        __kb::Raw<Value, warps> totals;
        __kb::Raw<Value> prefix;
    };

    BlockScan() : storage(detail::private_storage<TempStorage>()) {}
    BlockScan(TempStorage &given) : storage(given) {}

/* Every form, for one item or an array of them. A total leaves out the initial value. With neither
 * that nor a callback, the block's first exclusive result is undefined. */
#define KB_SCANS(Scan, Total, inclusive, zero)                                                 \
    template <KB_COUNT class Operation> void Scan(KB_ITEMS, Operation operation)               \
    {                                                                                          \
        run<inclusive>(KB_PASSED, operation, nullptr, nullptr);                                \
    }                                                                                          \
    template <KB_COUNT class Operation> void Scan(KB_ITEMS, Operation operation, Value &total) \
    {                                                                                          \
        run<inclusive>(KB_PASSED, operation, nullptr, &total);                                 \
    }                                                                                          \
    template <KB_COUNT class Operation,                                                        \
              class = std::enable_if_t<std::is_invocable_v<Operation &, Value &, Value &>>>    \
    void Scan(KB_ITEMS, Value initial, Operation operation)                                    \
    {                                                                                          \
        run<inclusive>(KB_PASSED, operation, &initial, nullptr);                               \
    }                                                                                          \
    template <KB_COUNT class Operation>                                                        \
    void Scan(KB_ITEMS, Value initial, Operation operation, Value &total)                      \
    {                                                                                          \
        run<inclusive>(KB_PASSED, operation, &initial, &total);                                \
    }                                                                                          \
    template <KB_COUNT class Operation, class Callback, class = IfCallback<Callback>>          \
    void Scan(KB_ITEMS, Operation operation, Callback &callback)                               \
    {                                                                                          \
        run<inclusive>(KB_PASSED, operation, nullptr, nullptr, &callback);                     \
    }                                                                                          \
    template <KB_COUNT class = void> void Total(KB_ITEMS) { Scan(input, output, zero Sum()); } \
    template <KB_COUNT class = void> void Total(KB_ITEMS, Value &total)                        \
    {                                                                                          \
        Scan(input, output, zero Sum(), total);                                                \
    }                                                                                          \
    template <KB_COUNT class Callback, class = IfCallback<Callback>>                           \
    void Total(KB_ITEMS, Callback &callback)                                                   \
    {                                                                                          \
        Scan(input, output, Sum(), callback);                                                  \
    }
#define KB_ZERO Value{},

#define KB_COUNT
#define KB_ITEMS Value input, Value &output
#define KB_PASSED &input, &output, 1
    KB_SCANS(InclusiveScan, InclusiveSum, true, )
    KB_SCANS(ExclusiveScan, ExclusiveSum, false, KB_ZERO)
#undef KB_COUNT
#undef KB_ITEMS
#undef KB_PASSED

#define KB_COUNT int count,
#define KB_ITEMS Value(&input)[count], Value(&output)[count]
#define KB_PASSED input, output, count
    KB_SCANS(InclusiveScan, InclusiveSum, true, )
    KB_SCANS(ExclusiveScan, ExclusiveSum, false, KB_ZERO)
#undef KB_COUNT
#undef KB_ITEMS
#undef KB_PASSED
#undef KB_ZERO
#undef KB_SCANS

private:
    TempStorage &storage;

    /* `input` may be `output`. */
    template <bool inclusive, class Operation, class Callback = void>
    void run(Value *input, Value *output, int count, Operation &operation, Value *initial,
             Value *out_total, Callback *callback = nullptr)
    {
        int rank = RowMajorTid(dim_x, dim_y, dim_z), warp = rank / warpSize;
        Value own = input[0];
        for (int i = 1; i < count; i++) own = operation(own, input[i]);
        Value before = own; /* Of all that precedes this thread's items, where anything does. */
        typename WarpScan<Value>::TempStorage none;
        WarpScan<Value>(none).Scan(own, own, before, operation);
        if (__kb::lane() == warpSize - 1 || rank == threads - 1) storage.totals.put(warp, own);
        __syncthreads();

        Value total = storage.totals[0];
        for (int i = 1; i <= warp || (i < warps && (out_total || callback)); i++) {
            if (i == warp) before = __kb::lane() ? Value(operation(total, before)) : total;
            if (i < warp || out_total || callback) total = operation(total, storage.totals[i]);
        }
        if constexpr (!std::is_void_v<Callback>) {
            if (!warp) total = (*callback)(total);
            if (!rank) storage.prefix.put(0, total);
            initial = &storage.prefix[0];
        }
        if (callback || algorithm != BLOCK_SCAN_WARP_SCANS || threads % warpSize) __syncthreads();
        if (initial) before = rank ? Value(operation(*initial, before)) : *initial;

        for (int i = 0; i < count; i++) {
            Value through = i || rank || initial ? Value(operation(before, input[i])) : input[i];
            output[i] = inclusive ? through : before;
            before = through;
        }
        if (out_total) *out_total = total;
    }
};

} // namespace cub

#endif
