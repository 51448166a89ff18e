/* One TensorFlow op that runs any kernbind op, in a stateless and a stateful version. Only
 * TensorFlow's C++ interface gives the GPU's stream, so this is C++, built on users' machines.
 * tensorflow_call.h adds a second op, in the same unit, since TensorFlow's headers are slow.
 *
 * A node made in this process runs the published op, with its module's current variables. Any other
 * node came from a saved model, and runs the source that it carries, if the user allows that.
 * kernbind's Python code writes the module's variables into a node whenever its graph is saved.
 * Saved models store the attributes, so any new attribute needs a default. */
#include "tensorflow_call.h"

namespace
{

#define REGISTER(name)                                              \
    REGISTER_OP(name)                                               \
        .Input("inputs: Tinputs")                                   \
        .Input("scalars: Tscalars")                                 \
        .Output("outputs: Toutputs")                                \
        .Attr("Tinputs: list(type) >= 0")                           \
        .Attr("Tscalars: list(type) >= 0")                          \
        .Attr("Toutputs: list(type)")                               \
        .Attr("shapes: list(shape)")                                \
        .Attr("paths: list(string) >= 0") /* The scalars' names. */ \
        .Attr("op: string")                                         \
        .Attr("process: string")                                    \
        .Attr("module: string")     /* From kb_module_save. */      \
        .Attr("definition: string") /* From kb_op_save. */          \
        .Attr("no_gradient: string")                                \
        .Attr("on_cpu: bool = false")                               \
        .SetShapeFn(tf::shape_inference::ExplicitShapes)

/* TensorFlow precomputes and merges stateless nodes, which is wrong for a module with variables.
 * Only an op can be marked stateful, not a node, so there are two ops. The nodes of one module have
 * the same `shared_name`, to which TensorFlow adds a suffix each time it loads a model. */
REGISTER("Kernbind");
REGISTER("KernbindStateful").Attr("shared_name: string = 'module'").SetIsStateful();

struct Allocator {
    tf::OpKernelContext *context;
    absl::Status status;
    std::vector<tf::Tensor> work;

    absl::Status make(size_t index, kb_tensor *tensor)
    {
        tf::TensorShape shape;
        absl::Status done = tf::TensorShape::BuildTensorShape(
            {tensor->shape, static_cast<size_t>(tensor->ndim)}, &shape);
        if (!done.ok()) return done;
        tf::Tensor *made = nullptr;
        if (index < static_cast<size_t>(context->num_outputs())) {
            kb_dtype stated = dtype_of(context->expected_output_dtype(static_cast<int>(index)));
            if (stated.code != tensor->dtype.code || stated.bits != tensor->dtype.bits)
                return absl::InvalidArgumentError("the node's and op's output types differ");
            done = context->allocate_output(static_cast<int>(index), shape, &made);
        } else {
            made = &work.emplace_back();
            int64_t size = shape.num_elements() * (tensor->dtype.bits / 8);
            done = context->allocate_temp(tf::DT_UINT8, {size}, made);
        }
        if (done.ok()) tensor->data = made->data();
        return done;
    }

    static int allocate(void *self, size_t index, const kb_type *, kb_tensor *tensor)
    {
        auto *allocator = static_cast<Allocator *>(self);
        allocator->status = allocator->make(index, tensor);
        return !allocator->status.ok();
    }
};

template <bool on_gpu> class Kernel : public tf::OpKernel
{
public:
    explicit Kernel(tf::OpKernelConstruction *context) : OpKernel(context)
    {
        std::string process, definition;
        OP_REQUIRES_OK(context, context->GetAttr("paths", &paths_));
        OP_REQUIRES_OK(context, context->GetAttr("op", &name_));
        OP_REQUIRES_OK(context, context->GetAttr("process", &process));
        OP_REQUIRES_OK(context, context->GetAttr("definition", &definition));
        OP_REQUIRES(context, paths_.size() <= static_cast<size_t>(context->num_inputs()),
                    absl::InvalidArgumentError("the node names more scalars than it has"));
        if (process == settings().process) {
            /* `definition` is empty for an eager call. TensorFlow never frees that call's OpKernel,
             * so retaining the op would leak it. Compute looks the op up each time instead. */
            if (!definition.empty()) OP_REQUIRES_OK(context, look_up(&op_));
            return;
        }
        kb_module *module;
        OP_REQUIRES_OK(context, restore(context, &module));
        OP_REQUIRES_OK(
            context, status_of(kb_op_restore(module, definition.data(), definition.size(), &op_)));
    }

    ~Kernel() override { kb_op_release(op_); }

    void Compute(tf::OpKernelContext *context) override
    {
        auto count = static_cast<size_t>(context->num_inputs()), arrays = count - paths_.size();
        Inputs inputs(context, on_gpu, arrays);
        for (size_t i = arrays; i < count; i++) inputs.values[i].name = paths_[i - arrays].c_str();
        Allocator allocator{context};
        kb_op_call call = {sizeof call, inputs.values.data(), count,      nullptr,
                           0,           Allocator::allocate,  &allocator, inputs.stream};
        call.flags = on_gpu ? KB_OP_ON_GPU : 0;
        call.ordinal = inputs.ordinal;
        kb_op *found = nullptr;
        if (!op_) OP_REQUIRES_OK(context, look_up(&found));
        DefaultArithmetic arithmetic;
        absl::Status status = status_of(kb_op_run(op_ ? op_ : found, &call));
        kb_op_release(found);
        OP_REQUIRES_OK(context, allocator.status);
        OP_REQUIRES_OK(context, status);
    }

private:
    absl::Status look_up(kb_op **out) const
    {
        return status_of(kb_op_published(name_.data(), name_.size(), out));
    }

    kb_op *op_ = nullptr; /* Owned. */
    std::string name_;
    std::vector<std::string> paths_;
};

/* No GPU kernel matches a node whose `on_cpu` is true, so TensorFlow places it on the CPU. */
#define REGISTER_KERNELS(name)                                                                   \
    REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), Kernel<false>);                   \
    REGISTER_KERNEL_BUILDER(                                                                     \
        Name(name).Device(tf::DEVICE_GPU).HostMemory("scalars").AttrConstraint("on_cpu", false), \
        Kernel<true>)

REGISTER_KERNELS("Kernbind");
REGISTER_KERNELS("KernbindStateful");

} // namespace

extern "C" KB_API void kb_tensorflow_start(const char *process, const kb_load_options *options)
{
    settings().process = process;
    settings().options = *options;
}

extern "C" KB_API void kb_tensorflow_allow_saved_code() { settings().allows_saved_code = true; }

/* Gives a module the name by which KernbindCall finds it. With NULL, it takes the name away. */
extern "C" KB_API void kb_tensorflow_publish(const char *name, kb_module *module)
{
    Settings &s = settings();
    if (module) kb_module_retain(module);
    std::unique_lock<std::mutex> lock(s.publishing);
    kb_module *before = std::exchange(s.published[name], module);
    if (!module) s.published.erase(name);
    lock.unlock();
    kb_module_release(before);
}

/* Saves the current state of the module that was restored for a loaded model's node. Calls `take`
 * with the bytes or an error message. Does nothing if the node has not run yet. */
extern "C" KB_API void kb_tensorflow_save_again(const char *process, const char *owner,
                                                const char *module, size_t size,
                                                void (*take)(bool failed, const char *, size_t))
{
    Settings &s = settings();
    std::lock_guard<std::mutex> lock(s.mutex);
    auto found = s.restored.find({process, owner, {module, size}});
    if (found == s.restored.end() || !found->second) return;
    kb_result *result;
    absl::Status status = status_of(kb_module_save(found->second, &result));
    if (!status.ok()) return take(true, status.message().data(), status.message().size());
    take(false, kb_result_value(result)->as.string.text, kb_result_value(result)->as.string.size);
    kb_result_free(result);
}
