/* What kernbind's two TensorFlow ops share: finding a node's module, and reading its inputs. */
#pragma once

#include <atomic>
#include <cfenv>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "kernbind.h"
#include "tensorflow/core/framework/common_shape_fns.h"
#include "tensorflow/core/framework/op.h"
#include "tensorflow/core/framework/op_kernel.h"
#include "xla/stream_executor/stream.h"

/* TensorFlow's own macro for this is deprecated, and older versions lack its successor. */
#define TRY_STATUS(expression)                                            \
    do {                                                                  \
        if (absl::Status tried = (expression); !tried.ok()) return tried; \
    } while (0)

namespace
{

namespace tf = tensorflow;

/* Identifies a saved module: a node's `process`, `shared_name` and `module` attributes. */
using Origin = std::tuple<std::string, std::string, std::string>;

struct Settings {
    std::string process;
    kb_load_options options{};
    std::atomic<bool> allows_saved_code{false};
    std::mutex mutex;
    std::map<Origin, kb_module *> restored; /* Lets a model's nodes share one module. */
    std::mutex publishing;
    std::map<std::string, kb_module *> published; /* Owned. */
};

Settings &settings()
{
    static auto *only = new Settings; /* Never freed: an OpKernel may outlive static objects. */
    return *only;
}

/* Converts `err` to a status, and frees it. */
absl::Status status_of(kb_error *err)
{
    if (!err) return absl::OkStatus();
    kb_code code = kb_error_code(err);
    absl::Status status(code <= KB_ERR_OVERFLOW ? absl::StatusCode::kInvalidArgument
                        : code == KB_ERR_MEMORY ? absl::StatusCode::kResourceExhausted
                                                : absl::StatusCode::kInternal,
                        kb_error_message(err));
    kb_error_free(err);
    return status;
}

/* Loads the module that a node from another process carries. It is never released. */
absl::Status restore(tf::OpKernelConstruction *context, kb_module **out)
{
    Settings &s = settings();
    std::string process, owner, module;
    TRY_STATUS(context->GetAttr("process", &process));
    TRY_STATUS(context->GetAttr("module", &module));
    if (context->HasAttr("shared_name")) TRY_STATUS(context->GetAttr("shared_name", &owner));
    if (owner.rfind("constant", 0) == 0) owner.clear(); /* No state: reloads can share it. */
    if (module.empty())
        return absl::FailedPreconditionError(
            "this graph came from another process without its kernels' variables; store it with "
            "tf.saved_model.save");
    if (!s.allows_saved_code)
        return absl::PermissionDeniedError(
            "this model carries a kernel's source, which would be compiled and run in this "
            "process; if you trust the model, call kernbind.tensorflow.allow_saved_code() first");
    std::lock_guard<std::mutex> lock(s.mutex);
    kb_module *&found = s.restored[{process, owner, module}];
    kb_error *err =
        found ? nullptr : kb_module_restore(module.data(), module.size(), &s.options, &found);
    *out = found;
    return status_of(err);
}

/* Stops TensorFlow's flushing of subnormals to zero, which new threads would inherit too. */
struct DefaultArithmetic {
    std::fenv_t before;
    DefaultArithmetic()
    {
        std::fegetenv(&before);
        std::fesetenv(FE_DFL_ENV);
    }
    ~DefaultArithmetic() { std::fesetenv(&before); }
};

/* TensorFlow's dtype names are kernbind's, except for the three floating-point types here. */
kb_dtype dtype_of(tf::DataType type)
{
    switch (type) {
    case tf::DT_HALF: return kb_dtype_named("float16");
    case tf::DT_FLOAT: return kb_dtype_named("float32");
    case tf::DT_DOUBLE: return kb_dtype_named("float64");
    default: return kb_dtype_named(tf::DataTypeString(type).c_str());
    }
}

/* A node's inputs as values. The first `arrays` of them are in the memory of the node's device. */
struct Inputs {
    void *stream = nullptr;
    int ordinal = 0; /* The driver's number, which may differ from the one in the device's name. */
    std::vector<absl::InlinedVector<int64_t, 4>> shapes;
    std::vector<kb_tensor> tensors;
    std::vector<kb_value> values;

    Inputs(tf::OpKernelContext *context, bool on_gpu, size_t arrays)
        : shapes(context->num_inputs()), tensors(shapes.size()), values(shapes.size())
    {
        if (on_gpu) {
            stream = context->op_device_context()->stream()->platform_specific_handle().stream;
            ordinal = context->device()->tensorflow_accelerator_device_info()->gpu_id;
        }
        for (size_t i = 0; i < values.size(); i++) {
            const tf::Tensor &input = context->input(static_cast<int>(i));
            shapes[i] = input.shape().dim_sizes();
            tensors[i] = {input.data(),
                          on_gpu && i < arrays ? KB_MEMORY_CUDA : KB_MEMORY_HOST,
                          i < arrays ? ordinal : 0,
                          input.dims(),
                          dtype_of(input.dtype()),
                          shapes[i].data()};
            values[i].kind = KB_VALUE_ARRAY;
            values[i].as.array = {&tensors[i], stream};
        }
    }
};

} // namespace
