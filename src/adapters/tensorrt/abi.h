/* The parts of TensorRT's C++ interface that a plugin implements or calls. TensorRT's Python
 * packages have no headers, so we declare these, and tests compare them with the official headers.
 *
 * What must match is the order of virtual functions and members, and the classes' qualified names,
 * which TensorRT's casts use. Only the logger differs between versions 10 and 11. */
#pragma once

#include <cstddef>
#include <cstdint>

struct CUstream_st;

namespace nvinfer1
{

enum class DataType : int32_t { kFLOAT, kHALF, kINT8, kINT32, kBOOL, kUINT8, kFP8, kBF16, kINT64 };
enum class TensorFormat : int32_t { kLINEAR };
enum class APILanguage : int32_t { kCPP };
enum class PluginCapabilityType : int32_t { kCORE, kBUILD, kRUNTIME };
enum class TensorRTPhase : int32_t { kBUILD, kRUNTIME };
enum class PluginFieldType : int32_t { kCHAR = 6 };
enum class DimensionOperation : int32_t {
    kSUM = 0,
    kPROD = 1,
    kMAX = 2,
    kMIN = 3,
    kSUB = 4,
    kFLOOR_DIV = 7,
    kCEIL_DIV = 8
};

struct Dims64 {
    int32_t nbDims;
    int64_t d[8];
};

struct PluginTensorDesc {
    Dims64 dims;
    DataType type;
    TensorFormat format;
    float scale;
};

struct DynamicPluginTensorDesc {
    PluginTensorDesc desc;
    Dims64 min, max, opt;
};

struct PluginField {
    const char *name;
    const void *data;
    PluginFieldType type;
    int32_t length;
};

struct PluginFieldCollection {
    int32_t nbFields;
    const PluginField *fields;
};

struct InterfaceInfo {
    const char *kind;
    int32_t major, minor;
};

/* ---- Dimensions. The objects that TensorRT passes in forward to these `apiv` interfaces. */

class IDimensionExpr;

namespace apiv
{

struct VDimensionExpr {
    virtual ~VDimensionExpr() = default;
    virtual bool isConstant() const = 0;
    virtual int64_t getConstantValue() const = 0;
    virtual bool isSizeTensor() const = 0;
};

struct VExprBuilder {
    virtual ~VExprBuilder() = default;
    virtual const IDimensionExpr *constant(int64_t) = 0;
    virtual const IDimensionExpr *operation(DimensionOperation, const IDimensionExpr &,
                                            const IDimensionExpr &) = 0;
    virtual const IDimensionExpr *declareSizeTensor(int32_t, const IDimensionExpr &,
                                                    const IDimensionExpr &) = 0;
};

} // namespace apiv

class IDimensionExpr
{
public:
    bool isConstant() const { return mImpl->isConstant(); }
    int64_t getConstantValue() const { return mImpl->getConstantValue(); }

protected:
    virtual ~IDimensionExpr() = default;
    apiv::VDimensionExpr *mImpl = nullptr;
};

class IExprBuilder
{
public:
    const IDimensionExpr *constant(int64_t value) { return mImpl->constant(value); }
    const IDimensionExpr *operation(DimensionOperation kind, const IDimensionExpr &left,
                                    const IDimensionExpr &right)
    {
        return mImpl->operation(kind, left, right);
    }

protected:
    virtual ~IExprBuilder() = default;
    apiv::VExprBuilder *mImpl = nullptr;
};

struct DimsExprs {
    int32_t nbDims;
    const IDimensionExpr *d[8];
};

/* ---- Plugins. */

class IPluginResourceContext;

struct IVersionedInterface {
    virtual APILanguage getAPILanguage() const noexcept { return APILanguage::kCPP; }
    virtual InterfaceInfo getInterfaceInfo() const noexcept = 0;
    virtual ~IVersionedInterface() = default;
};

inline namespace v_1_0
{

struct IPluginCapability : IVersionedInterface {};

struct IPluginV3 : IVersionedInterface {
    InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN", 1, 0}; }
    virtual IPluginCapability *getCapabilityInterface(PluginCapabilityType) noexcept = 0;
    virtual IPluginV3 *clone() noexcept = 0;
};

struct IPluginV3OneCore : IPluginCapability {
    InterfaceInfo getInterfaceInfo() const noexcept override { return {"PLUGIN_V3ONE_CORE", 1, 0}; }
    virtual const char *getPluginName() const noexcept = 0;
    virtual const char *getPluginVersion() const noexcept = 0;
    virtual const char *getPluginNamespace() const noexcept = 0;
};

struct IPluginV3OneBuild : IPluginCapability {
    InterfaceInfo getInterfaceInfo() const noexcept override
    {
        return {"PLUGIN_V3ONE_BUILD", 1, 0};
    }
    virtual int32_t configurePlugin(const DynamicPluginTensorDesc *, int32_t,
                                    const DynamicPluginTensorDesc *, int32_t) noexcept = 0;
    virtual int32_t getOutputDataTypes(DataType *, int32_t, const DataType *,
                                       int32_t) const noexcept = 0;
    virtual int32_t getOutputShapes(const DimsExprs *, int32_t, const DimsExprs *, int32_t,
                                    DimsExprs *, int32_t, IExprBuilder &) noexcept = 0;
    virtual bool supportsFormatCombination(int32_t, const DynamicPluginTensorDesc *, int32_t,
                                           int32_t) noexcept = 0;
    virtual int32_t getNbOutputs() const noexcept = 0;
    virtual size_t getWorkspaceSize(const DynamicPluginTensorDesc *, int32_t,
                                    const DynamicPluginTensorDesc *, int32_t) const noexcept = 0;
    virtual int32_t getValidTactics(int32_t *, int32_t) noexcept { return 0; }
    virtual int32_t getNbTactics() noexcept { return 0; }
    virtual const char *getTimingCacheID() noexcept { return nullptr; }
    virtual int32_t getFormatCombinationLimit() noexcept { return 100; }
    virtual const char *getMetadataString() noexcept { return nullptr; }
};

struct IPluginV3OneRuntime : IPluginCapability {
    InterfaceInfo getInterfaceInfo() const noexcept override
    {
        return {"PLUGIN_V3ONE_RUNTIME", 1, 0};
    }
    virtual int32_t setTactic(int32_t) noexcept { return 0; }
    virtual int32_t onShapeChange(const PluginTensorDesc *, int32_t, const PluginTensorDesc *,
                                  int32_t) noexcept = 0;
    virtual int32_t enqueue(const PluginTensorDesc *, const PluginTensorDesc *, const void *const *,
                            void *const *, void *, CUstream_st *) noexcept = 0;
    virtual IPluginV3 *attachToContext(IPluginResourceContext *) noexcept = 0;
    virtual const PluginFieldCollection *getFieldsToSerialize() noexcept = 0;
};

struct IPluginCreatorInterface : IVersionedInterface {};

struct IPluginCreatorV3One : IPluginCreatorInterface {
    InterfaceInfo getInterfaceInfo() const noexcept override
    {
        return {"PLUGIN CREATOR_V3ONE", 1, 0};
    }
    virtual IPluginV3 *createPlugin(const char *, const PluginFieldCollection *,
                                    TensorRTPhase) noexcept = 0;
    virtual const PluginFieldCollection *getFieldNames() noexcept = 0;
    virtual const char *getPluginName() const noexcept = 0;
    virtual const char *getPluginVersion() const noexcept = 0;
    virtual const char *getPluginNamespace() const noexcept = 0;
};

/* ---- Logging. Version 11 gave these classes a base, which moved their virtual functions. */

struct ILogger : IVersionedInterface {
    using Severity = int32_t;
    InterfaceInfo getInterfaceInfo() const noexcept override { return {"ILogger", 1, 0}; }
    virtual void log(Severity, const char *) noexcept = 0;
};

struct ILoggerFinder : IVersionedInterface {
    InterfaceInfo getInterfaceInfo() const noexcept override { return {"ILoggerFinder", 1, 0}; }
    virtual ILogger *findLogger() = 0;
};

} // namespace v_1_0

namespace before_11
{

struct ILogger {
    using Severity = int32_t;
    virtual void log(Severity, const char *) noexcept = 0;
};

struct ILoggerFinder {
    virtual ILogger *findLogger() = 0;
};

} // namespace before_11
} // namespace nvinfer1
