/* cub::WarpScan. It combines in the order of CUB's shuffles, so sums round as on a GPU. */
#ifndef KB_CUB_WARP_SCAN_CUH
#define KB_CUB_WARP_SCAN_CUH

#include "../util_type.cuh"

namespace cub
{

template <class Value, int threads = warpSize, int legacy_arch = 0> class WarpScan
{
public:
    struct TempStorage {};

    WarpScan(TempStorage &) {}

    Value Broadcast(Value input, unsigned source)
    {
        if (!Warp::is_member()) return input;
        return __kb::shuffle_any(Warp::mask(), input, Warp::first() + source % threads);
    }

    template <class Operation> void InclusiveScan(Value input, Value &output, Operation operation)
    {
        if (!Warp::is_member()) return;
        __kb::Gathered<Value> values(Warp::mask(), input);
        output = __kb::fold_down(&values[0], Warp::rank() + 1, operation);
    }

    template <class Operation>
    void InclusiveScan(Value input, Value &output, Value initial, Operation operation)
    {
        InclusiveScan(input, output, operation);
        output = operation(initial, output);
    }

    /* Here and below, a total leaves out the initial value. */
    template <class Operation>
    void InclusiveScan(Value input, Value &output, Operation operation, Value &total)
    {
        InclusiveScan(input, output, operation);
        total = Broadcast(output, threads - 1);
    }

    template <class Operation>
    void InclusiveScan(Value input, Value &output, Value initial, Operation operation, Value &total)
    {
        InclusiveScan(input, output, operation, total);
        output = operation(initial, output);
    }

    /* With no initial value, the first lane's exclusive result is undefined. */
    template <class Operation>
    void Scan(Value input, Value &inclusive, Value &exclusive, Operation operation)
    {
        InclusiveScan(input, inclusive, operation);
        exclusive = previous(inclusive);
    }

    template <class Operation>
    void Scan(Value input, Value &inclusive, Value &exclusive, Value initial, Operation operation)
    {
        InclusiveScan(input, inclusive, initial, operation);
        exclusive = previous(inclusive);
        if (!Warp::rank()) exclusive = initial;
    }

    template <class Operation> void ExclusiveScan(Value input, Value &output, Operation operation)
    {
        Scan(input, input, output, operation);
    }

    template <class Operation>
    void ExclusiveScan(Value input, Value &output, Value initial, Operation operation)
    {
        Scan(input, input, output, initial, operation);
    }

    template <class Operation>
    void ExclusiveScan(Value input, Value &output, Operation operation, Value &total)
    {
        InclusiveScan(input, input, operation, total);
        output = previous(input);
    }

    template <class Operation>
    void ExclusiveScan(Value input, Value &output, Value initial, Operation operation, Value &total)
    {
        InclusiveScan(input, input, initial, operation, total);
        output = previous(input);
        if (!Warp::rank()) output = initial;
    }

    void InclusiveSum(Value input, Value &output) { InclusiveScan(input, output, Sum()); }
    void InclusiveSum(Value input, Value &output, Value &total)
    {
        InclusiveScan(input, output, Sum(), total);
    }
    void ExclusiveSum(Value input, Value &output) { ExclusiveScan(input, output, Value{}, Sum()); }
    void ExclusiveSum(Value input, Value &output, Value &total)
    {
        ExclusiveScan(input, output, Value{}, Sum(), total);
    }

private:
    using Warp = detail::LogicalWarp<threads>;

    Value previous(Value own) { return Broadcast(own, Warp::rank() - (Warp::rank() > 0)); }
};

} // namespace cub

#endif
