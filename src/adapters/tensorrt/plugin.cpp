/* One IPluginV3 that runs any op. It only translates between TensorRT and layer.h. */
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <new>

#include "adapters/tensorrt/abi.h"
#include "adapters/tensorrt/layer.h"
#include "adapters/tensorrt/logger.h"

using namespace nvinfer1;

namespace
{

/* Engines store these names. To change a layer's fields, add a Creator with the next VERSION. */
constexpr const char *NAME = "Kernbind", *VERSION = "1", *NAMESPACE = "";

constexpr struct {
    DataType type;
    kb_dtype dtype;
} DTYPES[] = {
    {DataType::kFLOAT, {KB_DTYPE_FLOAT, 32, 1}}, {DataType::kHALF, {KB_DTYPE_FLOAT, 16, 1}},
    {DataType::kBF16, {KB_DTYPE_BFLOAT, 16, 1}}, {DataType::kFP8, {KB_DTYPE_FLOAT8_E4M3, 8, 1}},
    {DataType::kINT8, {KB_DTYPE_INT, 8, 1}},     {DataType::kINT32, {KB_DTYPE_INT, 32, 1}},
    {DataType::kINT64, {KB_DTYPE_INT, 64, 1}},   {DataType::kBOOL, {KB_DTYPE_BOOL, 8, 1}},
};

bool same(kb_dtype a, kb_dtype b) { return a.code == b.code && a.bits == b.bits; }

kb_dtype dtype_of(DataType type)
{
    for (auto pair : DTYPES)
        if (pair.type == type) return pair.dtype;
    return {};
}

kb_error *type_of(kb_dtype dtype, DataType *out)
{
    for (auto pair : DTYPES)
        if (same(pair.dtype, dtype)) return *out = pair.type, nullptr;
    return kb_error_create("an output has a dtype that TensorRT lacks", nullptr, nullptr);
}

kb_tensor tensor_of(const Dims64 &dims, kb_dtype dtype, const void *data = nullptr)
{
    return {const_cast<void *>(data), 0, 0, dims.nbDims, dtype, const_cast<int64_t *>(dims.d)};
}

/* Logs and frees `err`, and returns TensorRT's status. */
int32_t report(const char *layer, kb_error *err)
{
    if (!err) return 0;
    kb_tensorrt_log(KB_LOG_ERROR, layer, kb_error_message(err));
    kb_error_free(err);
    return -1;
}

struct Algebra {
    IExprBuilder &builder;
    const DimsExprs *inputs;

    static const void *constant(void *self, int64_t value)
    {
        return static_cast<Algebra *>(self)->builder.constant(value);
    }

    static const void *axis(void *self, int64_t input, int64_t axis)
    {
        return static_cast<Algebra *>(self)->inputs[input].d[axis];
    }

    static const void *apply(void *self, kb_layer_operator kind, const void *a, const void *b)
    {
        using Op = DimensionOperation;
        constexpr Op kinds[] = {Op::kSUM,      Op::kSUB, Op::kPROD, Op::kFLOOR_DIV,
                                Op::kCEIL_DIV, Op::kMIN, Op::kMAX};
        return static_cast<Algebra *>(self)->builder.operation(
            kinds[kind], *static_cast<const IDimensionExpr *>(a),
            *static_cast<const IDimensionExpr *>(b));
    }
};

class Plugin final : public IPluginV3,
                     public IPluginV3OneCore,
                     public IPluginV3OneBuild,
                     public IPluginV3OneRuntime
{
public:
    /* Returns a plugin that owns `layer`; or logs and frees `err`, and returns null. */
    static IPluginV3 *make(const char *name, kb_error *err, kb_layer *layer)
    {
        auto *made = report(name, err) ? nullptr : new (std::nothrow) Plugin(name, layer);
        if (!made) kb_layer_release(layer);
        return made;
    }

    ~Plugin() override { kb_layer_release(layer_); }

    IPluginCapability *getCapabilityInterface(PluginCapabilityType type) noexcept override
    {
        switch (type) {
        case PluginCapabilityType::kCORE: return static_cast<IPluginV3OneCore *>(this);
        case PluginCapabilityType::kBUILD: return static_cast<IPluginV3OneBuild *>(this);
        case PluginCapabilityType::kRUNTIME: return static_cast<IPluginV3OneRuntime *>(this);
        default: return nullptr;
        }
    }

    IPluginV3 *clone() noexcept override { return make(name_, nullptr, kb_layer_retain(layer_)); }

    const char *getPluginName() const noexcept override { return NAME; }
    const char *getPluginVersion() const noexcept override { return VERSION; }
    const char *getPluginNamespace() const noexcept override { return NAMESPACE; }

    /* ---- Building. */

    int32_t getNbOutputs() const noexcept override { return kb_layer_output_count(layer_); }

    int32_t getOutputDataTypes(DataType *out, int32_t outputs, const DataType *in,
                               int32_t inputs) const noexcept override
    {
        kb_error *err = kb_layer_check_counts(layer_, inputs, outputs);
        for (int32_t i = 0; !err && i < inputs; i++) {
            if (same(dtype_of(in[i]), kb_layer_dtype(layer_, i))) continue;
            char text[160]; /* Only warn: in a weakly typed network, TensorRT converts it. */
            snprintf(text, sizeof text, "input %d is %s, but the layer was made for %s", i,
                     kb_dtype_name(dtype_of(in[i])), kb_dtype_name(kb_layer_dtype(layer_, i)));
            kb_tensorrt_log(KB_LOG_WARNING, name_, text);
        }
        for (int32_t i = 0; !err && i < outputs; i++)
            err = type_of(kb_layer_dtype(layer_, inputs + i), &out[i]);
        return report(name_, err);
    }

    int32_t getOutputShapes(const DimsExprs *in, int32_t inputs, const DimsExprs *, int32_t,
                            DimsExprs *out, int32_t outputs,
                            IExprBuilder &builder) noexcept override
    {
        if (report(name_, kb_layer_check_counts(layer_, inputs, outputs))) return -1;
        Dims64 dims[KB_LAYER_ARRAYS];
        kb_tensor tensors[KB_LAYER_ARRAYS];
        for (int32_t i = 0; i < inputs; i++) {
            dims[i].nbDims = in[i].nbDims;
            std::transform(in[i].d, in[i].d + in[i].nbDims, dims[i].d, [](auto *length) {
                return length->isConstant() ? length->getConstantValue() : -1;
            });
            tensors[i] = tensor_of(dims[i], kb_layer_dtype(layer_, i));
        }
        Algebra context{builder, in};
        kb_layer_algebra algebra{Algebra::constant, Algebra::axis, Algebra::apply, &context};
        kb_layer_shape shapes[KB_LAYER_ARRAYS];
        if (report(name_, kb_layer_shapes(layer_, tensors, &algebra, shapes))) return -1;
        for (int32_t i = 0; i < outputs; i++) {
            out[i].nbDims = shapes[i].ndim;
            for (int32_t axis = 0; axis < shapes[i].ndim; axis++)
                out[i].d[axis] = static_cast<const IDimensionExpr *>(shapes[i].lengths[axis]);
        }
        return 0;
    }

    bool supportsFormatCombination(int32_t position, const DynamicPluginTensorDesc *all, int32_t,
                                   int32_t) noexcept override
    {
        const PluginTensorDesc &desc = all[position].desc;
        return desc.format == TensorFormat::kLINEAR &&
               same(dtype_of(desc.type), kb_layer_dtype(layer_, position));
    }

    int32_t configurePlugin(const DynamicPluginTensorDesc *in, int32_t inputs,
                            const DynamicPluginTensorDesc *, int32_t outputs) noexcept override
    {
        size_t bytes;
        return measure(in, inputs, outputs, &bytes);
    }

    /* This function cannot report a failure, but configurePlugin has already reported it. */
    size_t getWorkspaceSize(const DynamicPluginTensorDesc *in, int32_t inputs,
                            const DynamicPluginTensorDesc *,
                            int32_t outputs) const noexcept override
    {
        size_t bytes;
        return measure(in, inputs, outputs, &bytes) ? 0 : bytes;
    }

    /* ---- Running. */

    const PluginFieldCollection *getFieldsToSerialize() noexcept override { return &stored_; }

    IPluginV3 *attachToContext(IPluginResourceContext *) noexcept override
    {
        kb_layer *attached;
        kb_error *err = kb_layer_attach(layer_, &attached);
        return make(name_, err, attached);
    }

    int32_t onShapeChange(const PluginTensorDesc *in, int32_t inputs, const PluginTensorDesc *,
                          int32_t outputs) noexcept override
    {
        if (report(name_, kb_layer_check_counts(layer_, inputs, outputs))) return -1;
        kb_tensor tensors[KB_LAYER_ARRAYS];
        for (int32_t i = 0; i < inputs; i++)
            tensors[i] = tensor_of(in[i].dims, dtype_of(in[i].type));
        size_t bytes;
        return report(name_, kb_layer_workspace(layer_, tensors, tensors, &bytes));
    }

    int32_t enqueue(const PluginTensorDesc *in, const PluginTensorDesc *out,
                    const void *const *in_data, void *const *out_data, void *workspace,
                    CUstream_st *stream) noexcept override
    {
        kb_tensor inputs[KB_LAYER_ARRAYS], outputs[KB_LAYER_ARRAYS];
        for (int i = 0; i < kb_layer_input_count(layer_); i++)
            inputs[i] = tensor_of(in[i].dims, dtype_of(in[i].type), in_data[i]);
        for (int i = 0; i < kb_layer_output_count(layer_); i++)
            outputs[i] = tensor_of(out[i].dims, dtype_of(out[i].type), out_data[i]);
        return report(name_, kb_layer_run(layer_, inputs, outputs, workspace, stream));
    }

private:
    Plugin(const char *name, kb_layer *layer) : layer_(layer)
    {
        snprintf(name_, sizeof name_, "%s", name);
        for (int i = 0; i < KB_LAYER_FIELDS; i++) {
            kb_layer_field field = kb_layer_stored(layer, i);
            fields_[i] = {kb_layer_field_names[i], field.text, PluginFieldType::kCHAR,
                          static_cast<int32_t>(field.size)};
        }
    }

    int32_t measure(const DynamicPluginTensorDesc *in, int32_t inputs, int32_t outputs,
                    size_t *out_bytes) const
    {
        if (report(name_, kb_layer_check_counts(layer_, inputs, outputs))) return -1;
        Dims64 dims[KB_LAYER_ARRAYS];
        kb_tensor tensors[KB_LAYER_ARRAYS], largest[KB_LAYER_ARRAYS];
        for (int32_t i = 0; i < inputs; i++) {
            dims[i] = in[i].desc.dims;
            for (int32_t axis = 0; axis < dims[i].nbDims; axis++)
                if (in[i].min.d[axis] != in[i].max.d[axis]) dims[i].d[axis] = -1;
            tensors[i] = tensor_of(dims[i], kb_layer_dtype(layer_, i));
            largest[i] = tensor_of(in[i].max, {});
        }
        return report(name_, kb_layer_workspace(layer_, tensors, largest, out_bytes));
    }

    kb_layer *layer_;
    char name_[256]; /* For messages. */
    PluginField fields_[KB_LAYER_FIELDS];
    PluginFieldCollection stored_{KB_LAYER_FIELDS, fields_};
};

class Creator final : public IPluginCreatorV3One
{
public:
    Creator()
    {
        for (int i = 0; i < KB_LAYER_FIELDS; i++)
            fields_[i] = {kb_layer_field_names[i], nullptr, PluginFieldType::kCHAR, 0};
        options_.warn = [](void *, const char *text) {
            kb_tensorrt_log(KB_LOG_WARNING, NAME, text);
        };
    }

    /* The fields are the same whether they come from a network or from a stored engine. */
    IPluginV3 *createPlugin(const char *name, const PluginFieldCollection *given,
                            TensorRTPhase) noexcept override
    {
        kb_layer_field fields[KB_LAYER_FIELDS] = {};
        for (int32_t i = 0; given && i < given->nbFields; i++) {
            const PluginField &field = given->fields[i];
            bool is_text = field.type == PluginFieldType::kCHAR && field.name && field.length >= 0;
            for (int known = 0; is_text && known < KB_LAYER_FIELDS; known++)
                if (!strcmp(field.name, kb_layer_field_names[known]))
                    fields[known] = {static_cast<const char *>(field.data),
                                     static_cast<size_t>(field.length)};
        }
        kb_layer *layer;
        kb_error *err = kb_layer_create(fields, &options_, &layer);
        return Plugin::make(name ? name : NAME, err, layer);
    }

    const PluginFieldCollection *getFieldNames() noexcept override { return &names_; }
    const char *getPluginName() const noexcept override { return NAME; }
    const char *getPluginVersion() const noexcept override { return VERSION; }
    const char *getPluginNamespace() const noexcept override { return NAMESPACE; }

private:
    kb_load_options options_{sizeof options_};
    PluginField fields_[KB_LAYER_FIELDS];
    PluginFieldCollection names_{KB_LAYER_FIELDS, fields_};
};

} // namespace

extern "C" KB_API IPluginCreatorInterface *const *getCreators(int32_t &count)
{
    /* Never destroyed: TensorRT's registry may outlive this library's static destructors. */
    static IPluginCreatorInterface *const creator = new (std::nothrow) Creator;
    count = creator ? 1 : 0;
    return &creator;
}
