/* Ops as people write them for TensorFlow, old and new. tensorflow_ops.cu.cc has the GPU's code. */
#define EIGEN_USE_THREADS
#include "tensorflow_ops.h"

#include "absl/status/status.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "tensorflow/core/framework/register_types.h"
#include "tensorflow/core/framework/shape_inference.h"
#include "tensorflow/core/util/work_sharder.h"

using namespace tensorflow;
using shape_inference::DimensionHandle;
using shape_inference::InferenceContext;
using shape_inference::ShapeHandle;
using CPUDevice = Eigen::ThreadPoolDevice;
using GPUDevice = Eigen::GpuDevice;

/* ---- A launcher on the default stream, with a GPU kernel alone and no shape function. */

REGISTER_OP("AddOne").Input("input: int32").Output("output: int32").Doc("Adds 1 to each item.");

struct AddOneOp : OpKernel {
    explicit AddOneOp(OpKernelConstruction *context) : OpKernel(context) {}
    void Compute(OpKernelContext *context) override
    {
        const Tensor &input = context->input(0);
        Tensor *output = nullptr;
        OP_REQUIRES_OK(context, context->allocate_output(0, input.shape(), &output));
        launch_add_one(input.flat<int32>().data(), input.NumElements(),
                       output->flat<int32>().data());
    }
};
REGISTER_KERNEL_BUILDER(Name("AddOne").Device(DEVICE_GPU), AddOneOp);

/* ---- A functor for each device and dtype. int32 has only a CPU kernel. */

REGISTER_OP("Scale")
    .Attr("T: {half, float, double, int32, int64}")
    .Attr("by: float = 2.5e-1")
    .Input("in: T")
    .Output("out: T")
    .Output("on_gpu: bool")
    .SetShapeFn([](InferenceContext *c) {
        c->set_output(0, c->input(0));
        c->set_output(1, c->Scalar());
        return Status::OK();
    });

template <class T> struct Scale<CPUDevice, T> {
    void operator()(const CPUDevice &, typename TTypes<T>::ConstFlat in, float by,
                    typename TTypes<T>::Flat out)
    {
        for (int i = 0; i < in.size(); i++) out(i) = T(in(i) * by);
    }
};

template <class Device, class T> class ScaleOp : public OpKernel
{
public:
    explicit ScaleOp(OpKernelConstruction *context) : OpKernel(context)
    {
        OP_REQUIRES_OK(context, context->GetAttr("by", &by_));
        OP_REQUIRES(context, by_ != 13, errors::InvalidArgument("unlucky factor ", by_));
    }
    void Compute(OpKernelContext *context) override
    {
        const Tensor &in = context->input(0);
        Tensor *out, *flag;
        OP_REQUIRES_OK(context,
                       context->forward_input_or_allocate_output({0}, 0, in.shape(), &out));
        OP_REQUIRES_OK(context, context->allocate_output("on_gpu", {}, &flag));
        Scale<Device, T>()(context->eigen_device<Device>(), in.flat<T>(), by_, out->flat<T>());
        flag->scalar<bool>()() = std::is_same<Device, GPUDevice>::value;
    }

private:
    float by_;
    TF_DISALLOW_COPY_AND_ASSIGN(ScaleOp);
};

#define REGISTER_CPU(T)                                                              \
    REGISTER_KERNEL_BUILDER(Name("Scale").Device(DEVICE_CPU).TypeConstraint<T>("T"), \
                            ScaleOp<CPUDevice, T>)
TF_CALL_float(REGISTER_CPU) TF_CALL_int32(REGISTER_CPU);
#if GOOGLE_CUDA
#define REGISTER_GPU(T)                                                               \
    extern template struct Scale<GPUDevice, T>;                                       \
    REGISTER_KERNEL_BUILDER(                                                          \
        Name("Scale").Device(DEVICE_GPU).TypeConstraint<T>("T").HostMemory("on_gpu"), \
        ScaleOp<GPUDevice, T>);
TF_CALL_GPU_NUMBER_TYPES(REGISTER_GPU);
#endif

/* ---- A size in host memory, a temporary, a fill and atomics. */

REGISTER_OP("SumRows")
    .Input("rows: float")
    .Input("ids: int32")
    .Input("count: int32")
    .Attr("start: float = 0")
    .Output("sums: float")
    .SetShapeFn([](InferenceContext *c) -> absl::Status {
        ShapeHandle rows, ids;
        DimensionHandle length, count;
        TF_RETURN_IF_ERROR(c->WithRank(c->input(0), 2, &rows));
        TF_RETURN_IF_ERROR(c->WithRank(c->input(1), 1, &ids));
        TF_RETURN_IF_ERROR(c->Merge(c->Dim(rows, 0), c->Dim(ids, 0), &length));
        TF_RETURN_IF_ERROR(c->MakeDimForScalarInput(2, &count));
        c->set_output(0, c->MakeShape({count, c->Dim(rows, -1)}));
        return absl::OkStatus();
    });

struct SumRowsOp : OpKernel {
    float start;
    explicit SumRowsOp(OpKernelConstruction *context) : OpKernel(context)
    {
        OP_REQUIRES_OK(context, context->GetAttr("start", &start));
    }
    void Compute(OpKernelContext *context) override
    {
        const Tensor &rows = context->input(0);
        OP_REQUIRES(
            context, TensorShapeUtils::IsMatrix(rows.shape()),
            absl::InvalidArgumentError(absl::StrCat("rows is ", rows.shape().DebugString())));
        Tensor sums;
        TensorShape shape({context->input(2).scalar<int32>()(), rows.dim_size(1)});
        OP_REQUIRES_OK(context, context->allocate_temp(DT_FLOAT, shape, &sums));
        const GPUDevice &device = context->eigen_gpu_device();
        sums.flat<float>().device(device) = sums.flat<float>().constant(start);
        OP_REQUIRES_OK(context,
                       sum_rows(device, rows.matrix<float>(), context->input(1).vec<int32>().data(),
                                sums.matrix<float>()));
        context->set_output(0, sums);
    }
};
REGISTER_KERNEL_BUILDER(Name("SumRows").Device(DEVICE_GPU).HostMemory("count"), SumRowsOp);

/* ---- The rest have only CPU kernels. */

#define CPU_OP(name, ...)                                                        \
    struct name##Op : OpKernel {                                                 \
        using OpKernel::OpKernel;                                                \
        void Compute(OpKernelContext *c) override { OP_REQUIRES_OK(c, run(c)); } \
        Status run(OpKernelContext *c);                                          \
        __VA_ARGS__                                                              \
    };                                                                           \
    REGISTER_KERNEL_BUILDER(Name(#name).Device(DEVICE_CPU), name##Op);           \
    Status name##Op::run(OpKernelContext *c)

REGISTER_OP("Positives").Input("x: float32").Output("kept: float32"); /* Sized by the data. */
CPU_OP(Positives)
{
    Tensor all(DT_FLOAT, {c->input(0).NumElements()});
    auto x = c->input(0).flat<float>();
    int64 count = 0;
    auto threads = c->device()->tensorflow_cpu_worker_threads();
    Shard(threads->num_threads, threads->workers, x.size(), 1, [&](int64 first, int64 end) {
        for (int64 i = first; i < end; i++)
            if (x(i) > 0) all.vec<float>()(count++) = x(i);
    });
    c->set_output(0, all.Slice(0, count));
    return OkStatus();
}

REGISTER_OP("SwapLists")
    .Input("same: N * T")
    .Input("mixed: Types")
    .Output("mixed_out: Types")
    .Output("same_out: N * T")
    .Attr("N: int >= 2")
    .Attr("T: realnumbertype = DT_INT64")
    .Attr("Types: list(type)");
CPU_OP(SwapLists)
{
    for (string name : {"same", "mixed"}) {
        OpInputList inputs;
        OpOutputList outputs;
        TF_RETURN_IF_ERROR(c->input_list(name, &inputs));
        TF_RETURN_IF_ERROR(c->output_list(name + "_out", &outputs));
        for (int i = 0; i < inputs.size(); i++) outputs.set(i, inputs[i]);
    }
    return Status();
}

REGISTER_OP("ShowAttrs")
    .Attr("flag: bool = true")
    .Attr("size: int >= 1")
    .Attr("mode: {'SAME', \"VALID\"} = 'SAME'")
    .Attr("note: string = 'a\\x62\\143\\''")
    .Attr("steps: list(int) >= 2 = [1, -2]")
    .Attr("weights: list(float) = [.5, -inf, 1e3f]")
    .Attr("words: list(string) = []")
    .Attr("kind: {float, int32} = DT_INT32")
    .Attr("shape: shape = { dim { size: 2 } dim { size: -1 } }")
    .Output("text: uint8");
CPU_OP(ShowAttrs)
{
    bool flag;
    int size;
    string mode, note;
    std::vector<int32> steps;
    std::vector<float> weights;
    std::vector<string> words;
    DataType kind;
    PartialTensorShape shape;
    for (Status status :
         {GetNodeAttr(def(), "flag", &flag), GetAttr("size", &size), GetAttr("mode", &mode),
          GetAttr("note", &note), GetAttr("steps", &steps), GetAttr("weights", &weights),
          GetAttr("words", &words), GetAttr("kind", &kind), GetAttr("shape", &shape)})
        TF_RETURN_IF_ERROR(status);
    string text =
        strings::StrCat(flag, " ", size, " ", mode, " ", note, " ", absl::StrJoin(steps, ","), " ",
                        absl::StrJoin(weights, ","), " ", absl::StrJoin(words, ","), " ",
                        DataTypeString(kind), " ", shape.DebugString());
    Tensor *out;
    TF_RETURN_IF_ERROR(c->allocate_output(0, {int64(text.size())}, &out));
    memcpy(out->flat<uint8>().data(), text.data(), text.size());
    return Status();
}

/* Returns the sum of all its inputs so far. A negative input ends the call in exit(). */
REGISTER_OP("RunningSum")
    .Input("x: int32")
    .Attr("key: int = 0")
    .Output("sum: int32")
    .SetIsStateful()
    .SetShapeFn(shape_inference::ScalarShape);
CPU_OP(RunningSum, mutex mu; Tensor sum TF_GUARDED_BY(mu);)
{
    mutex_lock lock(mu);
    if (!sum.NumElements()) {
        TF_RETURN_IF_ERROR(c->allocate_temp(DT_INT32, {}, &sum));
        sum.flat<int32>().setZero();
    }
    if (c->input(0).scalar<int32>()() < 0) exit(3);
    sum.scalar<int32>()() += c->input(0).scalar<int32>()();
    c->set_output(0, sum);
    return Status();
}

/* Gives the sizes that flat_inner_dims and flat_outer_dims choose. */
REGISTER_OP("FoldedSizes").Input("x: float").Output("sizes: int64");
CPU_OP(FoldedSizes)
{
    auto inner = c->input(0).flat_inner_dims<float, 3>(),
         outer = c->input(0).flat_outer_dims<float, 3>();
    Tensor *sizes;
    TF_RETURN_IF_ERROR(c->allocate_output(0, {6}, &sizes));
    auto rows = sizes->shaped<int64, 2>({2, 3});
    for (int axis = 0; axis < 3; axis++)
        rows(0, axis) = inner.dimension(axis), rows(1, axis) = outer.dimension(axis);
    return Status();
}

REGISTER_OP("Misbehave").Input("x: float").Attr("how: string").Output("y: float");
CPU_OP(Misbehave)
{
    string how;
    TF_RETURN_IF_ERROR(GetAttr("how", &how));
    Tensor x = c->input(0), *y;
    if (how == "status") return errors::OutOfRange("shape ", x.shape(), " is too ", 1.5);
    if (how == "dtype") x.flat<int32>();
    if (how == "rank") x.tensor<float, 3>();
    if (how == "axis") x.dim_size(5);
    if (how == "input") c->input(1);
    if (how == "negative") return c->allocate_output(0, {-4}, &y);
    if (how == "output") c->set_output(0, Tensor(int32(1)));
    CHECK_NE(how, "check") << "with " << x.dims();
    return Status();
}

REGISTER_OP("CountWords").Input("text: string").Output("count: int32");
REGISTER_OP("BadSpec").Attr("n: int = many");
REGISTER_OP("Addons>NoLSTMKernel2D").Input("x: float");
