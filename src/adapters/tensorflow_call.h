/* KernbindCall, the TensorFlow op that runs any op which a module's source registers with
 * REGISTER_OP. docs/formats.md describes the functions that it calls, and tensorflow.cpp how a node
 * gets its module. Saved models store the attributes, so any new attribute needs a default. */
#pragma once

#include "tensorflow_node.h"

namespace
{

#define REGISTER_CALL(name)                                                              \
    REGISTER_OP(name)                                                                    \
        .Input("inputs: Tinputs")                                                        \
        .Output("outputs: Toutputs")                                                     \
        .Attr("Tinputs: list(type) >= 0")                                                \
        .Attr("Toutputs: list(type) >= 0")                                               \
        .Attr("shapes: list(shape) >= 0")                                                \
        .Attr("counts: list(int) >= 0") /* Each input's length, or -1 for one tensor. */ \
        .Attr("function: string")                                                        \
        .Attr("prefers_cpu: bool")                                                       \
        .Attr("parameters: list(string) >= 0") /* The attributes that it takes. */       \
        .Attr("attributes: string")            /* A NameAttrList. */                     \
        .Attr("gradient: string")                                                        \
        .Attr("op: string")                                                              \
        .Attr("process: string")                                                         \
        .Attr("module: string")                                                          \
        .Attr("is_eager: bool")                                                          \
        .Attr("on_cpu: bool")                                                            \
        .SetShapeFn([](tf::shape_inference::InferenceContext *c) {                       \
            return c->num_outputs() ? ExplicitShapes(c) : absl::OkStatus();              \
        })

REGISTER_CALL("KernbindCall");
REGISTER_CALL("KernbindCallStateful").Attr("shared_name: string = 'module'").SetIsStateful();

kb_value text_value(absl::string_view text)
{
    kb_value value = {KB_VALUE_STRING};
    value.as.string = {text.data(), text.size()};
    return value;
}

kb_value list_value(kb_value *items, size_t count)
{
    kb_value value = {KB_VALUE_LIST, KB_VALUE_READ_ONLY};
    value.as.list = {items, count};
    return value;
}

/* Converts attributes to values, and owns their lists. The strings stay in the AttrValue. */
class AttrValues
{
    std::list<std::vector<kb_value>> lists_;

    kb_value of(const std::string &text) { return text_value(text); }
    kb_value of(bool flag) { return {KB_VALUE_BOOL, 0, {}, nullptr, nullptr, {flag}}; }
    kb_value of(int64_t number) { return {KB_VALUE_INT, 0, {}, nullptr, nullptr, {number}}; }
    kb_value of(int type) { return text_value(kb_dtype_name(dtype_of(tf::DataType(type)))); }
    kb_value of(const tf::TensorShapeProto::Dim &dim) { return of(int64_t{dim.size()}); }
    kb_value of(const tf::TensorShapeProto &shape)
    {
        return shape.unknown_rank() ? kb_value{} : of_all(shape.dim());
    }
    kb_value of(float number)
    {
        kb_value value = {KB_VALUE_FLOAT};
        value.as.f[0] = number;
        return value;
    }

    template <class... Fields> kb_value of_all(const Fields &...fields)
    {
        std::vector<kb_value> &items = lists_.emplace_back();
        auto add = [&](const auto &field) {
            for (const auto &item : field) items.push_back(of(item));
        };
        (add(fields), ...);
        return list_value(items.data(), items.size());
    }

public:
    kb_value convert(const tf::AttrValue &attr)
    {
        const tf::AttrValue::ListValue &list = attr.list();
        switch (attr.value_case()) {
        case tf::AttrValue::kS: return of(attr.s());
        case tf::AttrValue::kI: return of(int64_t{attr.i()});
        case tf::AttrValue::kF: return of(attr.f());
        case tf::AttrValue::kB: return of(attr.b());
        case tf::AttrValue::kType: return of(int{attr.type()});
        case tf::AttrValue::kShape: return of(attr.shape());
        default: return of_all(list.s(), list.i(), list.f(), list.b(), list.type(), list.shape());
        }
    }
};

/* A kernel's failure names its status's code, as in "f(): INVALID_ARGUMENT: ...". */
absl::Status with_own_code(const absl::Status &status)
{
    absl::string_view message = status.message();
    size_t first = message.npos;
    absl::StatusCode found = status.code();
    for (int code = 1; code <= static_cast<int>(absl::StatusCode::kUnauthenticated); code++) {
        size_t at = message.find(": " + absl::StatusCodeToString(absl::StatusCode(code)) + ": ");
        if (at < first) first = at, found = absl::StatusCode(code);
    }
    return {found, message};
}

template <bool on_gpu> class CallKernel : public tf::OpKernel
{
public:
    explicit CallKernel(tf::OpKernelConstruction *context) : OpKernel(context)
    {
        std::string process, attributes;
        bool is_eager;
        OP_REQUIRES_OK(context, context->GetAttr("counts", &counts_));
        OP_REQUIRES_OK(context, context->GetAttr("function", &function_));
        OP_REQUIRES_OK(context, context->GetAttr("prefers_cpu", &prefers_cpu_));
        OP_REQUIRES_OK(context, context->GetAttr("parameters", &parameters_));
        OP_REQUIRES_OK(context, context->GetAttr("attributes", &attributes));
        OP_REQUIRES_OK(context, context->GetAttr("op", &published_));
        OP_REQUIRES_OK(context, context->GetAttr("process", &process));
        OP_REQUIRES_OK(context, context->GetAttr("is_eager", &is_eager));
        int64_t tensors = 0;
        for (int count : counts_) tensors += count < 0 ? 1 : count;
        bool is_whole = attributes_.ParseFromString(attributes) && tensors == context->num_inputs();
        for (const std::string &name : parameters_) is_whole &= attributes_.attr().count(name) > 0;
        OP_REQUIRES(context, is_whole,
                    absl::InvalidArgumentError("the node's attributes disagree"));
        if (process != settings().process) {
            OP_REQUIRES_OK(context, restore(context, &module_));
            kb_module_retain(module_);
        } else if (!is_eager) { /* As in Kernel, an eager call's OpKernel must retain nothing. */
            OP_REQUIRES_OK(context, look_up(&module_));
        }
        /* Each node of a graph has its own instance of the source's OpKernel. */
        static std::atomic<uint64_t> serial;
        if (module_) node_ = name() + "#" + std::to_string(++serial);
    }

    ~CallKernel() override
    {
        kb_value node = text_value(node_);
        kb_call call = {sizeof call, &node, 1};
        kb_result *result = nullptr;
        if (module_) run(module_, "__kb_forget_", call, &result).IgnoreError();
        kb_result_free(result);
        kb_module_release(module_);
    }

    void Compute(tf::OpKernelContext *context) override
    {
        Inputs inputs(context, on_gpu, static_cast<size_t>(context->num_inputs()));
        for (kb_value &input : inputs.values) input.flags = KB_VALUE_READ_ONLY;
        std::vector<kb_value> args;
        kb_value *next = inputs.values.data();
        for (int count : counts_) {
            args.push_back(count < 0 ? *next : list_value(next, static_cast<size_t>(count)));
            next += count < 0 ? 1 : count;
        }
        AttrValues attrs;
        for (const std::string &name : parameters_)
            args.push_back(attrs.convert(attributes_.attr().at(name)));
        args.push_back(text_value(node_));

        static const char family = 0;
        kb_allocator allocator = {sizeof allocator, context, allocate, nullptr, release, &family};
        allocator.flags = on_gpu ? KB_ALLOCATOR_GPU : 0;
        kb_call call = {sizeof call, args.data(), args.size(), nullptr, inputs.stream};
        call.allocator = &allocator;
        kb_module *found = nullptr;
        if (!module_) OP_REQUIRES_OK(context, look_up(&found));
        kb_result *result = nullptr;
        absl::Status status =
            run(module_ ? module_ : found, prefers_cpu_ ? "__kb_on_cpu_" : "", call, &result);
        int count = 0;
        if (status.ok() && result) status = set_outputs(context, *kb_result_value(result), &count);
        kb_result_free(result);
        kb_module_release(found);
        OP_REQUIRES_OK(context, status);
        OP_REQUIRES(context, count == num_outputs(), disagreement());
    }

private:
    static absl::Status disagreement()
    {
        return absl::InvalidArgumentError("the node's and op's outputs differ");
    }

    static void *allocate(void *context, kb_tensor *tensor)
    {
        int64_t size = tensor->dtype.bits / 8;
        for (int axis = 0; axis < tensor->ndim; axis++) size *= tensor->shape[axis];
        tf::AllocatorAttributes where;
        where.set_on_host(tensor->memory != KB_MEMORY_CUDA);
        auto bytes = std::make_unique<tf::Tensor>();
        auto *own = static_cast<tf::OpKernelContext *>(context);
        if (!own->allocate_temp(tf::DT_UINT8, {size}, bytes.get(), where).ok()) return nullptr;
        tensor->data = bytes->data();
        return bytes.release();
    }

    static void release(void *owner) { delete static_cast<tf::Tensor *>(owner); }

    /* Takes each tensor in `value` as the next output. `count` is how many are set. */
    absl::Status set_outputs(tf::OpKernelContext *context, const kb_value &value, int *count) const
    {
        for (size_t i = 0; value.kind == KB_VALUE_LIST && i < value.as.list.count; i++)
            TRY_STATUS(set_outputs(context, value.as.list.items[i], count));
        if (value.kind != KB_VALUE_ARRAY) return absl::OkStatus();
        const auto *returned = reinterpret_cast<const kb_returned_tensor *>(value.as.array.tensor);
        const kb_tensor &tensor = returned->tensor;
        int index = (*count)++;
        if (index >= num_outputs()) return disagreement();
        kb_dtype stated = dtype_of(output_type(index));
        if (stated.code != tensor.dtype.code || stated.bits != tensor.dtype.bits)
            return disagreement();
        tf::TensorShape shape;
        TRY_STATUS(tf::TensorShape::BuildTensorShape(
            {tensor.shape, static_cast<size_t>(tensor.ndim)}, &shape));
        tf::Tensor output, *empty;
        if (!shape.num_elements()) return context->allocate_output(index, shape, &empty);
        if (!returned->owner || on_gpu != (tensor.memory == KB_MEMORY_CUDA))
            return absl::InternalError("an output is not in the memory of the node's device");
        TRY_STATUS(output.BitcastFrom(*static_cast<tf::Tensor *>(returned->owner),
                                      output_type(index), shape));
        context->set_output(index, output);
        return absl::OkStatus();
    }

    absl::Status run(kb_module *module, const char *prefix, const kb_call &call,
                     kb_result **out) const
    {
        kb_function *function;
        /* This spelling finds the op even if a kernel or a launcher has its name. */
        std::string spelling = "@@" + (prefix + function_) + "@";
        TRY_STATUS(status_of(kb_module_find(module, spelling.c_str(), &function)));
        DefaultArithmetic arithmetic;
        absl::Status status = status_of(kb_function_call(function, &call, out));
        return status.ok() ? status : with_own_code(status);
    }

    absl::Status look_up(kb_module **out) const
    {
        std::lock_guard<std::mutex> lock(settings().publishing);
        auto found = settings().published.find(published_);
        if (found == settings().published.end())
            return absl::NotFoundError("the module of " + function_ + "() has been unloaded");
        kb_module_retain(*out = found->second);
        return absl::OkStatus();
    }

    kb_module *module_ = nullptr; /* Owned. */
    std::string function_, published_, node_;
    bool prefers_cpu_ = false;
    std::vector<int> counts_;
    std::vector<std::string> parameters_;
    tf::NameAttrList attributes_;
};

#define REGISTER_CALL_KERNELS(name)                                                            \
    REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_CPU), CallKernel<false>);             \
    REGISTER_KERNEL_BUILDER(Name(name).Device(tf::DEVICE_GPU).AttrConstraint("on_cpu", false), \
                            CallKernel<true>)

REGISTER_CALL_KERNELS("KernbindCall");
REGISTER_CALL_KERNELS("KernbindCallStateful");

} // namespace
