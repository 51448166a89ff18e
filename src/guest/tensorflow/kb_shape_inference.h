/* What an op's shape function uses: InferenceContext, and the common shape functions. */
#pragma once

#include "kb_attrs.h"

namespace tensorflow::shape_inference
{

struct DimensionHandle {
    int64 value = -1;
    bool SameHandle(DimensionHandle other) const { return value >= 0 && value == other.value; }
};

struct DimensionOrConstant : DimensionHandle {
    DimensionOrConstant(DimensionHandle dim) : DimensionHandle(dim) {}
    template <class T, class = std::enable_if_t<std::is_arithmetic_v<T> || std::is_enum_v<T>>>
    DimensionOrConstant(T size) : DimensionHandle{int64(size)}
    {
        if (value < -1) __kb::tf::raise({+"a dimension cannot be ", value});
    }
};

struct ShapeHandle {
    PartialTensorShape value;
};

class InferenceContext : public __kb::tf::Attrs
{
    using Dimension = DimensionOrConstant;

    template <class Operation>
    static Status combine(DimensionHandle a, Dimension b, DimensionHandle *out, Operation operation)
    {
        bool is_known = a.value >= 0 && b.value >= 0;
        int64 result = is_known ? operation(a.value, b.value) : -1;
        if (is_known && result < 0)
            return errors::InvalidArgument("Negative dimension size caused by combining ", a.value,
                                           " and ", b.value);
        return *out = {result}, Status();
    }

    static Status if_rank(bool fits, ShapeHandle shape, const char *how, int64 rank,
                          ShapeHandle *out)
    {
        bool is_wrong = RankKnown(shape) && !fits;
        *out = is_wrong ? ShapeHandle() : shape;
        if (!is_wrong) return {};
        return errors::InvalidArgument("Shape must be ", how, "rank ", rank, " but is rank ",
                                       Rank(shape));
    }

    static Status read_integer(const Tensor &tensor, int64 i, int64 *out)
    {
        if (tensor.dtype() != DT_INT32 && tensor.dtype() != DT_INT64)
            return errors::InvalidArgument("Input tensor must be int32 or int64, but was ",
                                           DataTypeString(tensor.dtype()));
        *out = tensor.dtype() == DT_INT32 ? tensor.flat<int32>()(i) : tensor.flat<int64>()(i);
        return {};
    }

public:
    static constexpr int64 kUnknownDim = -1;
    static constexpr int32 kUnknownRank = -1;

    /* kb_registry.h fills these in. An input whose value is unknown has no tensor. */
    __kb::tf::Array<ShapeHandle> input_shapes, output_shapes;
    __kb::tf::Array<Tensor> input_values;

    explicit InferenceContext(const kb_guest_node &node)
        : Attrs(node), input_shapes(num_inputs()), output_shapes(num_outputs()),
          input_values(num_inputs())
    {
    }

    ShapeHandle input(int64 i) const { return input_shapes[i]; }
    ShapeHandle output(int i) const { return output_shapes[i]; }
    void set_output(int i, ShapeHandle shape) { output_shapes[i] = shape; }
    const Tensor *input_tensor(int i) const
    {
        return input_values[i].handle() ? &input_values[i] : nullptr;
    }
    Status input(StringPiece name, std::vector<ShapeHandle> *out) const
    {
        kb_guest_range range;
        TF_RETURN_IF_ERROR(find(node_.inputs, name, &range));
        out->clear();
        for (int i = 0; i < range.count; i++) out->push_back(input(range.first + i));
        return {};
    }
    Status set_output(StringPiece name, const std::vector<ShapeHandle> &shapes)
    {
        kb_guest_range range;
        TF_RETURN_IF_ERROR(find(node_.outputs, name, &range));
        if (size_t(range.count) != shapes.size())
            return errors::InvalidArgument("Must have exactly ", range.count, " shapes.");
        for (int i = 0; i < range.count; i++) set_output(range.first + i, shapes[i]);
        return {};
    }

    static int32 Rank(ShapeHandle shape) { return shape.value.dims(); }
    static bool RankKnown(ShapeHandle shape) { return Rank(shape) >= 0; }
    static int64 Value(Dimension dim) { return dim.value; }
    static bool ValueKnown(Dimension dim) { return dim.value >= 0; }
    static bool FullyDefined(ShapeHandle shape) { return shape.value.IsFullyDefined(); }
    static DimensionHandle NumElements(ShapeHandle shape) { return {shape.value.num_elements()}; }
    static DimensionHandle Dim(ShapeHandle shape, int64 axis)
    {
        return {RankKnown(shape) ? shape.value.dim_size(axis < 0 ? axis + Rank(shape) : axis) : -1};
    }
    static DimensionHandle DimKnownRank(ShapeHandle shape, int64 axis) { return Dim(shape, axis); }
    static string DebugString(ShapeHandle shape)
    {
        return RankKnown(shape) ? shape.value.DebugString() : "?";
    }
    static string DebugString(DimensionHandle dim)
    {
        return dim.value < 0 ? "?" : absl::StrCat(dim.value);
    }

    static DimensionHandle UnknownDim() { return {}; }
    static DimensionHandle MakeDim(Dimension dim) { return dim; }
    static ShapeHandle UnknownShape() { return {}; }
    static ShapeHandle Scalar() { return {TensorShape()}; }
    static ShapeHandle Vector(Dimension length) { return MakeShape({length}); }
    static ShapeHandle Matrix(Dimension rows, Dimension columns)
    {
        return MakeShape({rows, columns});
    }
    static ShapeHandle UnknownShapeOfRank(int64 rank)
    {
        ShapeHandle shape = rank < 0 ? UnknownShape() : Scalar();
        while (rank-- > 0) shape.value.AddDim(-1);
        return shape;
    }
    template <class Dims = std::initializer_list<Dimension>>
    static ShapeHandle MakeShape(const Dims &dims)
    {
        ShapeHandle shape = Scalar();
        for (DimensionHandle dim : dims) shape.value.AddDim(dim.value);
        return shape;
    }
    static Status MakeShapeFromPartialTensorShape(const PartialTensorShape &shape, ShapeHandle *out)
    {
        return *out = {shape}, Status();
    }
    static Status MakeShapeFromTensorShape(const TensorShape &shape, ShapeHandle *out)
    {
        return *out = {shape}, Status();
    }

    Status MakeShapeFromShapeTensor(int i, ShapeHandle *out) const
    {
        TF_RETURN_IF_ERROR(WithRank(input(i), 1, out));
        *out = UnknownShapeOfRank(Dim(*out, 0).value);
        for (int axis = 0; input_tensor(i) && axis < Rank(*out); axis++) {
            int64 size;
            TF_RETURN_IF_ERROR(read_integer(*input_tensor(i), axis, &size));
            if (size < -1)
                return errors::InvalidArgument("Invalid value in tensor used for shape: ", size);
            out->value.set_dim(axis, size);
        }
        return {};
    }
    static Status GetScalarFromTensor(const Tensor *tensor, int64 *out)
    {
        if (!tensor->dims()) return read_integer(*tensor, 0, out);
        return errors::InvalidArgument("Input must be scalar but has rank ", tensor->dims());
    }
    Status MakeDimForScalarInput(int i, DimensionHandle *out) const
    {
        *out = {};
        if (!input_tensor(i)) return {};
        TF_RETURN_IF_ERROR(GetScalarFromTensor(input_tensor(i), &out->value));
        if (out->value >= 0) return {};
        return errors::InvalidArgument("Dimension size, given by scalar input ", i,
                                       ", must be non-negative but is ", out->value);
    }

    static Status WithRank(ShapeHandle shape, int64 rank, ShapeHandle *out)
    {
        if (!RankKnown(shape)) shape = UnknownShapeOfRank(rank);
        return if_rank(Rank(shape) == rank, shape, "", rank, out);
    }
    static Status WithRankAtLeast(ShapeHandle shape, int64 rank, ShapeHandle *out)
    {
        return if_rank(Rank(shape) >= rank, shape, "at least ", rank, out);
    }
    static Status WithRankAtMost(ShapeHandle shape, int64 rank, ShapeHandle *out)
    {
        return if_rank(Rank(shape) <= rank, shape, "at most ", rank, out);
    }
    static Status WithValue(DimensionHandle dim, int64 value, DimensionHandle *out)
    {
        if (Merge(dim, {value}, out).ok()) return {};
        return errors::InvalidArgument("Dimension must be ", value, " but is ", dim.value);
    }

    static Status Merge(DimensionHandle a, DimensionHandle b, DimensionHandle *out)
    {
        *out = {};
        if (a.value >= 0 && b.value >= 0 && a.value != b.value)
            return errors::InvalidArgument("Dimensions must be equal, but are ", a.value, " and ",
                                           b.value);
        return *out = a.value < 0 ? b : a, Status();
    }
    static Status Merge(ShapeHandle a, ShapeHandle b, ShapeHandle *out)
    {
        *out = {};
        if (!a.value.IsCompatibleWith(b.value))
            return errors::InvalidArgument("Shapes must be equal, but are ", a.value, " and ",
                                           b.value);
        *out = RankKnown(a) ? a : b;
        for (int axis = 0; axis < Rank(b); axis++)
            if (Dim(b, axis).value >= 0) out->value.set_dim(axis, Dim(b, axis).value);
        return {};
    }
    static Status MergePrefix(ShapeHandle shape, ShapeHandle prefix, ShapeHandle *out,
                              ShapeHandle *out_prefix)
    {
        *out = shape, *out_prefix = prefix;
        if (!RankKnown(shape) || !RankKnown(prefix)) return {};
        ShapeHandle head, tail;
        TF_RETURN_IF_ERROR(WithRankAtLeast(shape, Rank(prefix), out));
        TF_RETURN_IF_ERROR(Subshape(shape, 0, Rank(prefix), &head));
        TF_RETURN_IF_ERROR(Subshape(shape, Rank(prefix), &tail));
        TF_RETURN_IF_ERROR(Merge(head, prefix, out_prefix));
        return Concatenate(*out_prefix, tail, out);
    }

    static Status Subshape(ShapeHandle shape, int64 start, ShapeHandle *out)
    {
        return Subshape(shape, start, kint64max, out);
    }
    static Status Subshape(ShapeHandle shape, int64 start, int64 end, ShapeHandle *out)
    {
        *out = {};
        int64 rank = Rank(shape);
        if (rank < 0) return {};
        int64 first = start < 0 ? start + rank : start > rank ? rank : start;
        int64 last = end < 0 ? end + rank : end > rank ? rank : end;
        if (first < 0 || last < first)
            return errors::InvalidArgument("Subshape from ", start, " to ", end,
                                           " is out of bounds for rank ", rank);
        *out = Scalar();
        while (first < last) out->value.AddDim(Dim(shape, first++).value);
        return {};
    }
    static Status Concatenate(ShapeHandle a, ShapeHandle b, ShapeHandle *out)
    {
        a.value.AppendShape(b.value);
        return *out = a, Status();
    }
    static Status ReplaceDim(ShapeHandle shape, int64 axis, DimensionHandle dim, ShapeHandle *out)
    {
        *out = {};
        if (!RankKnown(shape)) return {};
        if (axis < -Rank(shape) || axis >= Rank(shape))
            return errors::InvalidArgument("Out of range dim_index ", axis, " for shape with ",
                                           Rank(shape), " dimensions");
        shape.value.set_dim(axis < 0 ? axis + Rank(shape) : axis, dim.value);
        return *out = shape, Status();
    }

    static Status Add(DimensionHandle a, Dimension b, DimensionHandle *out)
    {
        return combine(a, b, out, [](uint64 x, uint64 y) { return int64(x + y); });
    }
    static Status Subtract(DimensionHandle a, Dimension b, DimensionHandle *out)
    {
        return combine(a, b, out, [](int64 x, int64 y) { return x - y; });
    }
    static Status Max(DimensionHandle a, Dimension b, DimensionHandle *out)
    {
        return combine(a, b, out, [](int64 x, int64 y) { return x > y ? x : y; });
    }
    static Status Min(DimensionHandle a, Dimension b, DimensionHandle *out)
    {
        if (!a.value || !b.value) return *out = {0}, Status();
        return combine(a, b, out, [](int64 x, int64 y) { return x < y ? x : y; });
    }
    static Status Multiply(DimensionHandle a, Dimension b, DimensionHandle *out)
    {
        if (!a.value || !b.value) return *out = {0}, Status();
        return combine(a, b, out,
                       [](int64 x, int64 y) { return __builtin_mul_overflow(x, y, &x) ? -1 : x; });
    }
    static Status Divide(DimensionHandle a, Dimension b, bool must_be_even, DimensionHandle *out)
    {
        if (a.value >= 0 && !b.value)
            return errors::InvalidArgument("Divisor must be positive but is 0");
        if (must_be_even && a.value >= 0 && b.value > 0 && a.value % b.value)
            return errors::InvalidArgument("Dimension size must be evenly divisible by ", b.value,
                                           " but is ", a.value);
        return combine(a, b, out, [](int64 x, int64 y) { return x / y; });
    }
};

inline Status UnknownShape(InferenceContext *) { return {}; }
inline Status NoOutputs(InferenceContext *) { return {}; }
inline Status ScalarShape(InferenceContext *c) { return c->set_output(0, c->Scalar()), Status(); }
inline Status UnchangedShape(InferenceContext *c)
{
    return c->set_output(0, c->input(0)), Status();
}

inline Status UnchangedShapeWithRank(InferenceContext *c, int32 rank)
{
    return c->WithRank(c->input(0), rank, &c->output_shapes[0]);
}
inline Status UnchangedShapeWithRankAtLeast(InferenceContext *c, int32 rank)
{
    return c->WithRankAtLeast(c->input(0), rank, &c->output_shapes[0]);
}
inline Status UnchangedShapeWithRankAtMost(InferenceContext *c, int32 rank)
{
    return c->WithRankAtMost(c->input(0), rank, &c->output_shapes[0]);
}
inline Status MergeBothInputsShapeFn(InferenceContext *c)
{
    return c->Merge(c->input(0), c->input(1), &c->output_shapes[0]);
}
inline Status RandomShape(InferenceContext *c)
{
    return c->MakeShapeFromShapeTensor(0, &c->output_shapes[0]);
}
inline Status ExplicitShape(InferenceContext *c)
{
    return c->GetAttr("shape", &c->output_shapes[0].value);
}

inline Status MatMulShape(InferenceContext *c)
{
    ShapeHandle a, b;
    DimensionHandle inner;
    bool flips_a, flips_b;
    TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &a));
    TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 2, &b));
    TF_RETURN_IF_ERROR(c->GetAttr("transpose_a", &flips_a));
    TF_RETURN_IF_ERROR(c->GetAttr("transpose_b", &flips_b));
    c->set_output(0, c->Matrix(c->Dim(a, flips_a), c->Dim(b, !flips_b)));
    return c->Merge(c->Dim(a, !flips_a), c->Dim(b, flips_b), &inner);
}

inline Status BroadcastBinaryOpShapeFn(InferenceContext *c)
{
    ShapeHandle a = c->input(0), b = c->input(1);
    if (!c->RankKnown(a) || !c->RankKnown(b)) return {};
    if (c->Rank(a) < c->Rank(b)) std::swap(a, b);
    for (int axis = -c->Rank(b); axis < 0; axis++) {
        int64 x = c->Dim(a, axis).value, y = c->Dim(b, axis).value;
        DimensionHandle dim = {x == 1 ? y : x};
        if (x != 1 && y != 1) TF_RETURN_IF_ERROR(c->Merge(DimensionHandle{x}, {y}, &dim));
        TF_RETURN_IF_ERROR(c->ReplaceDim(a, axis, dim, &a));
    }
    return c->set_output(0, a), Status();
}

} // namespace tensorflow::shape_inference
