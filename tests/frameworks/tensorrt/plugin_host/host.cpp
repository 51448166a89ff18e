/* Takes the plugin through the life cycle that TensorRT documents, for a network of one layer. It
 * is built as a library for the tests, against NVIDIA's headers if OFFICIAL is defined, and
 * otherwise against ours, with the logger of version 11 or, if BEFORE_11 is defined, of 10. */
#include <dlfcn.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#ifdef OFFICIAL
#include <NvInferRuntime.h>
#else
#include "adapters/tensorrt/abi.h"
#endif

#include "host.h"

using namespace nvinfer1;
#ifdef BEFORE_11
namespace logging = before_11;
#else
namespace logging = nvinfer1;
#endif

namespace
{

struct Log final : logging::ILogger {
    std::mutex mutex;
    std::string text;

    void log(Severity severity, const char *message) noexcept override
    {
        std::lock_guard<std::mutex> lock(mutex);
        text += std::to_string(static_cast<int>(severity)) + " " + message + "\n";
    }
} logger;

struct Finder final : logging::ILoggerFinder {
    logging::ILogger *findLogger() override { return &logger; }
} finder;

IPluginCreatorV3One *creator;

using Lengths = std::function<int64_t(const host_tensor *inputs)>;

struct Length final : IDimensionExpr, apiv::VDimensionExpr {
    Lengths value;
    bool is_constant;

    Length(Lengths of, bool constant) : value(std::move(of)), is_constant(constant)
    {
        mImpl = this;
    }
    bool isConstant() const override { return is_constant; }
    int64_t getConstantValue() const override { return value(nullptr); }
    bool isSizeTensor() const override { return false; }
};

int64_t compute(DimensionOperation kind, int64_t a, int64_t b)
{
    double quotient = static_cast<double>(a) / static_cast<double>(b);
    switch (kind) {
    case DimensionOperation::kSUM: return a + b;
    case DimensionOperation::kSUB: return a - b;
    case DimensionOperation::kPROD: return a * b;
    case DimensionOperation::kMIN: return std::min(a, b);
    case DimensionOperation::kMAX: return std::max(a, b);
    case DimensionOperation::kFLOOR_DIV: return std::llround(std::floor(quotient));
    case DimensionOperation::kCEIL_DIV: return std::llround(std::ceil(quotient));
    default: abort();
    }
}

struct Builder final : IExprBuilder, apiv::VExprBuilder {
    std::deque<Length> made;

    Builder() { mImpl = this; }

    const IDimensionExpr *constant(int64_t value) override
    {
        return &made.emplace_back([value](auto) { return value; }, true);
    }

    const IDimensionExpr *operation(DimensionOperation kind, const IDimensionExpr &left,
                                    const IDimensionExpr &right) override
    {
        auto *a = static_cast<const Length *>(&left), *b = static_cast<const Length *>(&right);
        return &made.emplace_back([=](auto *x) { return compute(kind, a->value(x), b->value(x)); },
                                  a->is_constant && b->is_constant);
    }

    const IDimensionExpr *declareSizeTensor(int32_t, const IDimensionExpr &,
                                            const IDimensionExpr &) override
    {
        abort();
    }
};

bool is(const IVersionedInterface *object, const char *kind)
{
    return object && object->getAPILanguage() == APILanguage::kCPP &&
           !strcmp(object->getInterfaceInfo().kind, kind) && object->getInterfaceInfo().major == 1;
}

template <class Interface> Interface &part(IPluginV3 &plugin, PluginCapabilityType type)
{
    return dynamic_cast<Interface &>(*plugin.getCapabilityInterface(type));
}

IPluginV3OneRuntime &runtime_of(IPluginV3 &plugin)
{
    return part<IPluginV3OneRuntime>(plugin, PluginCapabilityType::kRUNTIME);
}

PluginTensorDesc desc_of(const host_tensor &tensor)
{
    PluginTensorDesc desc{};
    desc.dims.nbDims = static_cast<int32_t>(tensor.ndim);
    std::copy_n(tensor.shape, tensor.ndim, desc.dims.d);
    desc.type = static_cast<DataType>(tensor.type);
    desc.format = TensorFormat::kLINEAR;
    return desc;
}

/* Returns whether the plugin accepts only the network's types, and only in the linear format. */
bool takes_only(IPluginV3OneBuild &build, std::vector<DynamicPluginTensorDesc> all, int inputs)
{
    auto count = static_cast<int>(all.size());
    for (int position = 0; position < count; position++) {
        PluginTensorDesc &desc = all.data()[position].desc, own = desc;
        for (int choice = 0; choice < 12 * 3; choice++) {
            desc.type = static_cast<DataType>(choice / 3);
            /* NOLINTNEXTLINE(*EnumCastOutOfRange): our header names only the linear format. */
            desc.format = static_cast<TensorFormat>(choice % 3);
            if (build.supportsFormatCombination(position, all.data(), inputs, count - inputs) !=
                (desc.type == own.type && desc.format == own.format))
                return false;
        }
        desc = own;
    }
    return true;
}

} // namespace

struct host_engine {
    Builder builder;
    int inputs = 0, outputs = 0;
    std::vector<DataType> types; /* Of the outputs. */
    std::vector<DimsExprs> shapes;
    std::unique_ptr<IPluginV3> plugin;
};

#define REQUIRE(step) \
    if (!(step)) return #step

const char *host_open(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    REQUIRE(library);
    using SetLoggerFinder = void(logging::ILoggerFinder *);
    using GetCreators = IPluginCreatorInterface *const *(int32_t &);
    reinterpret_cast<SetLoggerFinder *>(dlsym(library, "setLoggerFinder"))(&finder);
    int32_t count = 0;
    auto *creators = reinterpret_cast<GetCreators *>(dlsym(library, "getCreators"))(count);
    REQUIRE(count == 1 && is(*creators, "PLUGIN CREATOR_V3ONE"));
    REQUIRE(creator = dynamic_cast<IPluginCreatorV3One *>(*creators));
    return nullptr;
}

const char *host_log()
{
    static std::string taken;
    taken.clear();
    taken.swap(logger.text);
    return taken.c_str();
}

static const char *configure(host_engine &e, IPluginV3OneBuild &build, const host_tensor *least,
                             const host_tensor *most, size_t *out_workspace)
{
    auto inputs = static_cast<size_t>(e.inputs), outputs = static_cast<size_t>(e.outputs);
    std::vector<DataType> types(inputs);
    std::vector<DimsExprs> shapes(inputs);
    std::vector<DynamicPluginTensorDesc> all(inputs + outputs);
    for (size_t i = 0; i < inputs; i++) {
        auto &in = all[i];
        in = {desc_of(most[i]), desc_of(least[i]).dims, desc_of(most[i]).dims,
              desc_of(most[i]).dims};
        types[i] = in.desc.type;
        shapes[i].nbDims = in.max.nbDims;
        for (int axis = 0; axis < in.max.nbDims; axis++) {
            if (in.min.d[axis] != in.max.d[axis]) in.desc.dims.d[axis] = -1;
            Lengths own = [=](auto *x) { return x[i].shape[axis]; };
            shapes[i].d[axis] = in.desc.dims.d[axis] < 0 ? &e.builder.made.emplace_back(own, false)
                                                         : e.builder.constant(in.max.d[axis]);
        }
    }
    e.types.resize(outputs);
    e.shapes.resize(outputs);
    REQUIRE(!build.getOutputDataTypes(e.types.data(), e.outputs, types.data(), e.inputs));
    REQUIRE(!build.getOutputShapes(shapes.data(), e.inputs, nullptr, 0, e.shapes.data(), e.outputs,
                                   e.builder));
    std::vector<host_tensor> low(outputs), high(outputs);
    host_shapes(&e, least, low.data());
    host_shapes(&e, most, high.data());
    for (size_t i = 0; i < outputs; i++)
        all[inputs + i] = {desc_of(high[i]), desc_of(low[i]).dims, desc_of(high[i]).dims,
                           desc_of(high[i]).dims};
    REQUIRE(takes_only(build, all, e.inputs));
    REQUIRE(!build.configurePlugin(all.data(), e.inputs, &all[inputs], e.outputs));
    REQUIRE(!build.getNbTactics() && build.getFormatCombinationLimit() > 0);
    REQUIRE(!build.getTimingCacheID() && !build.getMetadataString());
    *out_workspace = build.getWorkspaceSize(all.data(), e.inputs, &all[inputs], e.outputs);
    return nullptr;
}

const char *host_build(const char *const *fields, int inputs, const host_tensor *least,
                       const host_tensor *most, host_engine **out, int *out_outputs,
                       size_t *out_workspace)
{
    std::vector<PluginField> given;
    const PluginFieldCollection *names = creator->getFieldNames();
    for (PluginField field : std::vector(names->fields, names->fields + names->nbFields))
        for (const char *const *at = fields; *at; at += 2)
            if (!strcmp(at[0], field.name))
                given.push_back({at[0], at[1], field.type, static_cast<int32_t>(strlen(at[1]))});
    PluginFieldCollection collection{static_cast<int32_t>(given.size()), given.data()};
    std::unique_ptr<IPluginV3> plugin(
        creator->createPlugin("layer", &collection, TensorRTPhase::kBUILD));
    REQUIRE(is(plugin.get(), "PLUGIN"));
    plugin.reset(plugin->clone());
    auto &core = part<IPluginV3OneCore>(*plugin, PluginCapabilityType::kCORE);
    auto &build = part<IPluginV3OneBuild>(*plugin, PluginCapabilityType::kBUILD);
    REQUIRE(is(&core, "PLUGIN_V3ONE_CORE") && is(&build, "PLUGIN_V3ONE_BUILD") &&
            is(&runtime_of(*plugin), "PLUGIN_V3ONE_RUNTIME"));
    REQUIRE(!strcmp(core.getPluginName(), creator->getPluginName()) &&
            !strcmp(core.getPluginVersion(), creator->getPluginVersion()) &&
            !strcmp(core.getPluginNamespace(), creator->getPluginNamespace()));

    auto engine = std::make_unique<host_engine>();
    engine->inputs = inputs;
    *out_outputs = engine->outputs = build.getNbOutputs();
    if (const char *failed = configure(*engine, build, least, most, out_workspace)) return failed;

    /* A real engine passes copies of the fields, valid only while the plugin is being created. */
    std::deque<std::string> copies;
    const PluginFieldCollection *stored = runtime_of(*plugin).getFieldsToSerialize();
    given.assign(stored->fields, stored->fields + stored->nbFields);
    for (PluginField &field : given) {
        field.name = copies.emplace_back(field.name).c_str();
        field.data =
            copies.emplace_back(static_cast<const char *>(field.data), field.length).data();
    }
    plugin.reset();
    collection = {static_cast<int32_t>(given.size()), given.data()};
    engine->plugin.reset(creator->createPlugin("layer", &collection, TensorRTPhase::kRUNTIME));
    for (std::string &copy : copies) std::fill(copy.begin(), copy.end(), '?');
    REQUIRE(engine->plugin);
    *out = engine.release();
    return nullptr;
}

void host_shapes(const host_engine *engine, const host_tensor *inputs, host_tensor *outputs)
{
    for (size_t i = 0; i < engine->shapes.size(); i++) {
        const DimsExprs &shape = engine->shapes[i];
        outputs[i] = {static_cast<int64_t>(engine->types[i]), shape.nbDims};
        for (int axis = 0; axis < shape.nbDims; axis++)
            outputs[i].shape[axis] = static_cast<const Length *>(shape.d[axis])->value(inputs);
    }
}

void *host_attach(host_engine *engine)
{
    return runtime_of(*engine->plugin).attachToContext(nullptr);
}

const char *host_run(const host_engine *engine, void *context, const host_tensor *tensors,
                     void *workspace, void *stream)
{
    std::vector<PluginTensorDesc> all;
    std::vector<void *> data;
    for (int i = 0; i < engine->inputs + engine->outputs; i++) {
        all.push_back(desc_of(tensors[i]));
        data.push_back(tensors[i].data);
    }
    IPluginV3OneRuntime &runtime = runtime_of(*static_cast<IPluginV3 *>(context));
    const PluginTensorDesc *out = all.data() + engine->inputs;
    REQUIRE(!runtime.setTactic(0));
    REQUIRE(!runtime.onShapeChange(all.data(), engine->inputs, out, engine->outputs));
    REQUIRE(!runtime.enqueue(all.data(), out, data.data(), data.data() + engine->inputs, workspace,
                             static_cast<CUstream_st *>(stream)));
    return nullptr;
}

void host_detach(void *context) { delete static_cast<IPluginV3 *>(context); }

void host_destroy(host_engine *engine) { delete engine; }
