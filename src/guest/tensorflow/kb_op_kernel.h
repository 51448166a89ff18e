/* TensorFlow's OpKernel, and the contexts that its constructor and its Compute get. */
#pragma once

#include "kb_attrs.h"

namespace stream_executor
{

/* The versions of TensorFlow have several ways to the cudaStream_t, and all are here. */
struct Stream {
    struct Handle {
        void *stream;
    };
    Handle platform_specific_handle() const { return {nullptr}; }
    Stream *implementation() { return this; }
    void **GpuStreamMemberHack() { return &own_; }
    void **CudaStreamMemberHack() { return &own_; }
    bool ok() const { return true; }
    absl::Status BlockHostUntilDone() { return Eigen::GpuDevice().synchronize(), absl::Status(); }

private:
    void *own_ = nullptr;
};

namespace gpu
{
inline cudaStream_t AsGpuStreamValue(Stream *) { return nullptr; }
} // namespace gpu

} // namespace stream_executor

namespace tensorflow
{

namespace se = ::stream_executor;

constexpr const char *DEVICE_CPU = "CPU", *DEVICE_GPU = "GPU", *DEVICE_DEFAULT = "DEFAULT";

struct DeviceType {
    StringPiece name;
    DeviceType(const char *text) : name(text) {}
    const char *type() const { return name.data(); }
    string type_string() const { return string(name); }
    bool operator==(const DeviceType &other) const { return name == other.name; }
    bool operator!=(const DeviceType &other) const { return name != other.name; }
};

namespace thread
{
struct ThreadPool { /* It has one thread: the caller's. */
    int NumThreads() const { return 1; }
    template <class Work> void ParallelFor(int64 count, int64, Work work) const
    {
        if (count > 0) work(int64(0), count);
    }
};
} // namespace thread

template <class Work>
void Shard(int, const thread::ThreadPool *workers, int64 count, int64 cost, Work work)
{
    workers->ParallelFor(count, cost, work);
}

struct DeviceBase {
    struct CpuWorkerThreads {
        int num_threads;
        thread::ThreadPool *workers;
    };
    const CpuWorkerThreads *tensorflow_cpu_worker_threads() const { return &threads_; }

private:
    thread::ThreadPool pool_;
    CpuWorkerThreads threads_{1, &pool_};
};

struct DeviceContext {
    se::Stream *stream() const { return &stream_; }

private:
    mutable se::Stream stream_;
};

} // namespace tensorflow

namespace __kb::tf
{

/* What the two contexts share. */
class Context : public Attrs
{
    Status status_;
    mutable DeviceBase device_;
    const kb_guest_storage *made_[64] = {}; /* The latest allocations. */
    unsigned made_count_ = 0;

public:
    using Attrs::Attrs;

    /* Whether this context allocated the tensor, and only it and the call refer to it. */
    bool is_fresh(const Tensor &tensor) const
    {
        for (const kb_guest_storage *storage : made_)
            if (storage == tensor.handle()->storage)
                return __atomic_load_n(&tensor.handle()->refs, __ATOMIC_RELAXED) <= 2;
        return false;
    }

    const Status &status() const { return status_; }
    KB_APART void SetStatus(const Status &status) { status_.Update(status); }
    void CtxFailure(const Status &status) { SetStatus(status); }
    void CtxFailure(const char *, int, const Status &status) { SetStatus(status); }
    void CtxFailureWithWarning(const Status &status) { SetStatus(status); }
    void CtxFailureWithWarning(const char *, int, const Status &status) { SetStatus(status); }

    DeviceBase *device() const { return &device_; }
    DeviceType device_type() const { return node_.is_for_gpu ? DEVICE_GPU : DEVICE_CPU; }

    KB_APART Status allocate_temp(DataType dtype, const TensorShape &shape, Tensor *out,
                                  AllocatorAttributes where = {})
    {
        bool is_on_gpu = node_.is_for_gpu && !where.on_host();
        Status status =
            out->allocate(dtype, shape, is_on_gpu ? KB_GUEST_CURRENT_DEVICE : KB_GUEST_HOST);
        if (status.ok()) made_[made_count_++ % TF_ARRAYSIZE(made_)] = out->handle()->storage;
        return status;
    }
    Status allocate_persistent(DataType dtype, const TensorShape &shape, PersistentTensor *out,
                               Tensor **out_tensor, AllocatorAttributes where = {})
    {
        if (out_tensor) *out_tensor = &out->tensor;
        return allocate_temp(dtype, shape, &out->tensor, where);
    }
};

} // namespace __kb::tf

namespace tensorflow
{

class OpKernelContext;

class OpKernelConstruction : public __kb::tf::Context
{
public:
    const char *const op_name;

    OpKernelConstruction(const kb_guest_node &node, const char *op) : Context(node), op_name(op) {}

    Status MatchSignature(DataTypeSlice inputs, DataTypeSlice outputs) const
    {
        bool matches = int(inputs.size()) == num_inputs() && int(outputs.size()) == num_outputs();
        for (int i = 0; matches && i < num_inputs(); i++) matches = inputs[i] == input_type(i);
        for (int i = 0; matches && i < num_outputs(); i++) matches = outputs[i] == output_type(i);
        return matches ? Status() : errors::InvalidArgument("Signature mismatch");
    }
};

/* The tag keeps our symbols apart from TensorFlow's own, which may be in the same process. */
class __attribute__((abi_tag("kb"))) OpKernel : public __kb::tf::Attrs
{
    string type_, name_;

public:
    explicit OpKernel(OpKernelConstruction *context)
        : Attrs(context->node()), type_(context->op_name),
          name_(*node_.name ? node_.name : context->op_name)
    {
    }
    virtual ~OpKernel() {}
    virtual void Compute(OpKernelContext *context) = 0;
    virtual bool IsExpensive() { return true; }

    const string &name() const { return name_; }
    const string &type_string() const { return type_; }
};

class OpInputList
{
    friend OpKernelContext;
    const Tensor *items_ = nullptr;
    int count_ = 0;

public:
    int size() const { return count_; }
    const Tensor *begin() const { return items_; }
    const Tensor *end() const { return items_ + count_; }
    const Tensor &operator[](int i) const
    {
        CHECK(i >= 0 && i < count_);
        return items_[i];
    }
};

class OpOutputList
{
    friend OpKernelContext;
    OpKernelContext *context_ = nullptr;
    kb_guest_range range_ = {};

    int index(int i) const
    {
        CHECK(i >= 0 && i < range_.count);
        return range_.first + i;
    }

public:
    int size() const { return range_.count; }
    bool required(int) const { return true; }
    Tensor *operator[](int i) const;
    DataType expected_output_dtype(int i) const;
    Status allocate(int i, const TensorShape &shape, Tensor **out);
    void set(int i, const Tensor &tensor);
};

class OpKernelContext : public __kb::tf::Context
{
    const OpKernel &kernel_;
    mutable DeviceContext device_context_;
    struct : Eigen::GpuDevice {
    } gpu_;
    struct : Eigen::ThreadPoolDevice {
    } cpu_;

    static Status find_one(const kb_guest_side &side, StringPiece name, int *out)
    {
        kb_guest_range range;
        TF_RETURN_IF_ERROR(find(side, name, &range));
        *out = range.first;
        if (range.count == 1) return {};
        return errors::InvalidArgument("'", name, "' is a list, where one tensor was expected");
    }

public:
    __kb::tf::Array<Tensor> inputs, outputs; /* For kb_registry.h. */

    explicit OpKernelContext(const OpKernel &kernel)
        : Context(kernel.node()), kernel_(kernel), inputs(num_inputs()), outputs(num_outputs())
    {
    }

    const OpKernel &op_kernel() const { return kernel_; }
    DeviceContext *op_device_context() const
    {
        return node_.is_for_gpu ? &device_context_ : nullptr;
    }
    const Eigen::GpuDevice &eigen_gpu_device() const { return gpu_; }
    const Eigen::ThreadPoolDevice &eigen_cpu_device() const { return cpu_; }
    template <class Device> const Device &eigen_device() const
    {
        if constexpr (std::is_same_v<Device, Eigen::GpuDevice>)
            return gpu_;
        else
            return cpu_;
    }

    bool has_input(int i) const { return i >= 0 && i < num_inputs(); }
    bool input_is_ref(int) const { return false; }
    DataType input_dtype(int i) const { return input_type(i); }
    const Tensor &input(int i) const { return inputs[i]; }
    Status input(StringPiece name, const Tensor **out) const
    {
        int i;
        TF_RETURN_IF_ERROR(find_one(node_.inputs, name, &i));
        return *out = &input(i), Status();
    }
    Status input_list(StringPiece name, OpInputList *out) const
    {
        kb_guest_range range;
        TF_RETURN_IF_ERROR(find(node_.inputs, name, &range));
        out->items_ = inputs.data() + range.first;
        out->count_ = range.count;
        return {};
    }
    bool ValidateInputsAreSameShape(OpKernel *)
    {
        for (int i = 1; i < num_inputs(); i++) {
            if (input(0).IsSameSize(input(i))) continue;
            SetStatus(errors::InvalidArgument(
                "Inputs must have the same size and shape. Input 0: ", input(0).shape(),
                " != input ", i, ": ", input(i).shape()));
            return false;
        }
        return true;
    }

    bool output_required(int) const { return true; }
    DataType expected_output_dtype(int i) const { return output_type(i); }
    Tensor *mutable_output(int i) { return outputs[i].handle() ? &outputs[i] : nullptr; }
    void set_output(int i, const Tensor &tensor) { outputs[i] = tensor; }
    Status set_output(StringPiece name, const Tensor &tensor)
    {
        int i;
        TF_RETURN_IF_ERROR(find_one(node_.outputs, name, &i));
        return set_output(i, tensor), Status();
    }
    KB_APART Status allocate_output(int i, const TensorShape &shape, Tensor **out,
                                    AllocatorAttributes where = {})
    {
        if (i < 0 || i >= num_outputs())
            return errors::Internal("allocate_output with bad index=", i,
                                    " num_outputs=", num_outputs());
        if (slot(node_.outputs, i).is_on_host) where.set_on_host(true);
        TF_RETURN_IF_ERROR(allocate_temp(output_type(i), shape, &outputs[i], where));
        return *out = &outputs[i], Status();
    }
    Status allocate_output(StringPiece name, const TensorShape &shape, Tensor **out,
                           AllocatorAttributes where = {})
    {
        int i;
        TF_RETURN_IF_ERROR(find_one(node_.outputs, name, &i));
        return allocate_output(i, shape, out, where);
    }
    Status output_list(StringPiece name, OpOutputList *out)
    {
        out->context_ = this;
        return find(node_.outputs, name, &out->range_);
    }

    /* An input's memory belongs to the caller, so it is never reused. */
    bool forward_input_to_output_with_shape(int, int, const TensorShape &, Tensor **)
    {
        return false;
    }
    Status forward_input_or_allocate_output(gtl::ArraySlice<int>, int i, const TensorShape &shape,
                                            Tensor **out, int *out_forwarded = nullptr)
    {
        if (out_forwarded) *out_forwarded = -1;
        return allocate_output(i, shape, out);
    }
    Status forward_input_or_allocate_output(gtl::ArraySlice<StringPiece>, StringPiece name,
                                            const TensorShape &shape, Tensor **out)
    {
        return allocate_output(name, shape, out);
    }
    Status forward_input_or_allocate_temp(gtl::ArraySlice<int>, DataType dtype,
                                          const TensorShape &shape, Tensor *out)
    {
        return allocate_temp(dtype, shape, out);
    }
};

inline Tensor *OpOutputList::operator[](int i) const { return context_->mutable_output(index(i)); }
inline DataType OpOutputList::expected_output_dtype(int i) const
{
    return context_->output_type(index(i));
}
inline Status OpOutputList::allocate(int i, const TensorShape &shape, Tensor **out)
{
    return context_->allocate_output(index(i), shape, out);
}
inline void OpOutputList::set(int i, const Tensor &tensor)
{
    context_->set_output(index(i), tensor);
}

} // namespace tensorflow

#define OP_REQUIRES(context, condition, status) \
    do {                                        \
        if (!(condition)) {                     \
            (context)->CtxFailure(status);      \
            return;                             \
        }                                       \
    } while (0)
#define OP_REQUIRES_OK(context, ...)                         \
    do {                                                     \
        ::absl::Status __kb_status(__VA_ARGS__);             \
        OP_REQUIRES(context, __kb_status.ok(), __kb_status); \
    } while (0)
#define OP_REQUIRES_RETURN(context, result, condition, status) \
    do {                                                       \
        if (!(condition)) {                                    \
            (context)->CtxFailure(status);                     \
            return result;                                     \
        }                                                      \
    } while (0)
#define OP_REQUIRES_OK_RETURN(context, result, ...)                         \
    do {                                                                    \
        ::absl::Status __kb_status(__VA_ARGS__);                            \
        OP_REQUIRES_RETURN(context, result, __kb_status.ok(), __kb_status); \
    } while (0)
