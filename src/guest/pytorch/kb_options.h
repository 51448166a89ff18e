/* The values that describe a tensor: Device, Layout, MemoryFormat and TensorOptions; and Scalar. */
#pragma once

#include <stdlib.h>
#include <string>

#include "../boxes.h"
#include "kb_array_ref.h"
#include "kb_dtypes.h"

namespace c10
{

enum class DeviceType : int8_t {
    CPU = 0,
    CUDA = 1,
    HIP = 6,
    XLA = 9,
    Meta = 14,
    XPU = 12,
    MPS = 13
};
enum class Backend { CPU, CUDA };
enum class Layout : int8_t { Strided, Sparse };
enum class MemoryFormat : int8_t { Contiguous, Preserve, ChannelsLast, ChannelsLast3d };
using DeviceIndex = int8_t;

inline ScalarType get_default_dtype_as_scalartype()
{
    kb_box results[KB_GUEST_MOST_RESULTS];
    __kb::tensors().operate("default_dtype", nullptr, 0, nullptr, results);
    return ScalarType(results[0].as.i);
}

constexpr DeviceType kCPU = DeviceType::CPU, kCUDA = DeviceType::CUDA, kHIP = DeviceType::HIP,
                     kXLA = DeviceType::XLA, kMeta = DeviceType::Meta, kXPU = DeviceType::XPU,
                     kMPS = DeviceType::MPS;
constexpr Layout kStrided = Layout::Strided, kSparse = Layout::Sparse;

class Device
{
public:
    using Type = DeviceType;

    constexpr Device(DeviceType type, DeviceIndex index = -1) : type_(type), index_(index) {}
    Device(const std::string &text) : Device(__kb_parse(text.c_str())) {}

    DeviceType type() const { return type_; }
    DeviceIndex index() const { return index_; }
    void set_index(DeviceIndex index) { index_ = index; }
    bool has_index() const { return index_ != -1; }
    bool is_cpu() const { return type_ == kCPU; }
    bool is_cuda() const { return type_ == kCUDA; }
    bool is_hip() const { return type_ == kHIP; }
    bool is_meta() const { return type_ == kMeta; }
    bool is_mps() const { return type_ == kMPS; }
    bool is_xpu() const { return type_ == kXPU; }
    bool operator==(const Device &other) const
    {
        return type_ == other.type_ && index_ == other.index_;
    }
    bool operator!=(const Device &other) const { return !(*this == other); }
    template <class String = std::string> String str() const
    {
        char text[16];
        const char *name = is_cpu() ? "cpu" : is_cuda() ? "cuda" : "unknown";
        __builtin_snprintf(text, sizeof text, has_index() ? "%s:%d" : "%s", name, index_);
        return text;
    }

    /* These convert to and from the numbers for devices in tensors.h. */
    static Device __kb_from(int number)
    {
        if (number == KB_GUEST_HOST) return kCPU;
        return Device(kCUDA, DeviceIndex(number < 0 ? -1 : number));
    }
    int __kb_number() const
    {
        if (is_cpu()) return KB_GUEST_HOST;
        if (!is_cuda()) __kb::raise("kernbind's tensors can be only on the CPU or a CUDA device");
        return index_ < 0 ? int(KB_GUEST_CURRENT_DEVICE) : index_;
    }
    static Device __kb_parse(const char *text)
    {
        bool is_cuda = !__builtin_strncmp(text, "cuda", 4);
        if (is_cuda || !__builtin_strncmp(text, "cpu", 3)) {
            const char *rest = text + (is_cuda ? 4 : 3);
            char *end = nullptr;
            if (!*rest) return is_cuda ? kCUDA : kCPU;
            long index = *rest == ':' ? strtol(rest + 1, &end, 10) : -1;
            if (index >= 0 && index < 128 && end > rest + 1 && !*end)
                return Device(is_cuda ? kCUDA : kCPU, DeviceIndex(index));
        }
        __kb::raise("Invalid device string: expected \"cpu\", \"cuda\" or \"cuda:N\"");
    }

private:
    DeviceType type_;
    DeviceIndex index_;
};

class TensorOptions
{
public:
    constexpr TensorOptions() = default;
    TensorOptions(ScalarType dtype) : dtype_(int8_t(dtype)) {}
    TensorOptions(caffe2::TypeMeta dtype) : TensorOptions(dtype.toScalarType()) {}
    TensorOptions(Device device) : device_(device), has_device_(true) {}
    TensorOptions(DeviceType type) : TensorOptions(Device(type)) {}
    TensorOptions(DeviceType type, DeviceIndex index) : TensorOptions(Device(type, index)) {}
    TensorOptions(const char *device) : TensorOptions(Device::__kb_parse(device)) {}
    TensorOptions(MemoryFormat format) : format_(int8_t(format)) {}
    TensorOptions(Layout layout)
    {
        if (layout != kStrided) __kb::raise("kernbind has no sparse tensors");
    }

    TensorOptions dtype(ScalarType dtype) const { return merge_in(dtype); }
    TensorOptions dtype(caffe2::TypeMeta dtype) const { return merge_in(dtype); }
    template <class T> TensorOptions dtype() const { return dtype(CppTypeToScalarType<T>::value); }
    TensorOptions device(Device device) const { return merge_in(device); }
    TensorOptions device(const char *device) const { return merge_in(device); }
    TensorOptions device(DeviceType type, int64_t index) const
    {
        return merge_in(Device(type, DeviceIndex(index)));
    }
    TensorOptions device_index(int64_t index) const { return device(kCUDA, index); }
    TensorOptions layout(Layout layout) const { return merge_in(layout); }
    TensorOptions memory_format(MemoryFormat format) const { return merge_in(format); }
    TensorOptions requires_grad(bool wanted) const
    {
        TensorOptions options = *this;
        return options.requires_grad_ = wanted, options;
    }
    /* Host tensors are never pinned, which only makes copies to a GPU slower. */
    TensorOptions pinned_memory(bool) const { return *this; }
#define KB_OPTIONAL_SETTER(name)                                          \
    template <class T> TensorOptions name(const optional<T> &value) const \
    {                                                                     \
        return value ? name(*value) : *this;                              \
    }
    KB_OPTIONAL_SETTER(dtype)
    KB_OPTIONAL_SETTER(device)
    KB_OPTIONAL_SETTER(layout)
    KB_OPTIONAL_SETTER(memory_format)
#undef KB_OPTIONAL_SETTER

    caffe2::TypeMeta dtype() const
    {
        return caffe2::TypeMeta::fromScalarType(has_dtype() ? ScalarType(dtype_)
                                                            : get_default_dtype_as_scalartype());
    }
    Device device() const { return device_; }
    int32_t device_index() const { return device_.index(); }
    Layout layout() const { return kStrided; }
    bool requires_grad() const { return requires_grad_ > 0; }
    bool pinned_memory() const { return false; }
    bool is_sparse() const { return false; }
    bool has_dtype() const { return dtype_ >= 0; }
    bool has_device() const { return has_device_; }
    bool has_memory_format() const { return format_ >= 0; }
    bool type_equal(const TensorOptions &other) const
    {
        return dtype() == other.dtype() && device_.type() == other.device_.type();
    }

    TensorOptions merge_in(TensorOptions other) const
    {
        if (!other.has_dtype()) other.dtype_ = dtype_;
        if (!other.has_device_) other.device_ = device_, other.has_device_ = has_device_;
        if (other.format_ < 0) other.format_ = format_;
        if (other.requires_grad_ < 0) other.requires_grad_ = requires_grad_;
        return other;
    }

    /* Operations take options as four arguments, of which these three may be KB_BOX_NONE. */
    kb_box __kb_dtype() const { return box(has_dtype(), dtype_); }
    kb_box __kb_device() const { return box(has_device_, device_.__kb_number()); }
    kb_box __kb_format() const { return box(format_ >= 0, format_); }

private:
    static kb_box box(bool is_set, int value)
    {
        return {is_set ? KB_BOX_INT : KB_BOX_NONE, 0, {value}};
    }

    Device device_ = kCPU;
    bool has_device_ = false;
    int8_t dtype_ = -1, format_ = -1, requires_grad_ = -1; /* -1 means "not set". */
};

inline TensorOptions dtype(ScalarType dtype) { return dtype; }
inline TensorOptions dtype(caffe2::TypeMeta dtype) { return dtype; }
template <class T> TensorOptions dtype() { return CppTypeToScalarType<T>::value; }
inline TensorOptions device(Device device) { return device; }
inline TensorOptions device(const char *device) { return device; }
inline TensorOptions device_index(int64_t index) { return TensorOptions().device_index(index); }
inline TensorOptions layout(Layout layout) { return layout; }
inline TensorOptions memory_format(MemoryFormat format) { return format; }
inline TensorOptions requires_grad(bool wanted = true)
{
    return TensorOptions().requires_grad(wanted);
}

/* A number of any type. */
class Scalar
{
public:
    Scalar() : Scalar(0) {}
    explicit Scalar(const kb_box &box) : box_(box) {}
    /* The first condition keeps the second from seeing Tensor before that class is complete. */
    template <class T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, int> = 0,
              std::enable_if_t<std::is_convertible_v<T, int>, int> = 0>
    Scalar(T value) : box_{std::is_same_v<T, bool> ? KB_BOX_BOOL : KB_BOX_INT, 0, {int64_t(value)}}
    {
        if (std::is_unsigned_v<T> && box_.as.i < 0) box_.kind = KB_BOX_UINT;
    }
    Scalar(double value) : Scalar(KB_BOX_FLOAT, value, 0) {}
    Scalar(Half value) : Scalar(double(float(value))) {}
    Scalar(BFloat16 value) : Scalar(double(float(value))) {}
    template <class T>
    Scalar(const complex<T> &value) : Scalar(KB_BOX_COMPLEX, value.real(), value.imag())
    {
    }

    kb_box __kb_box() const { return box_; }
    bool isBoolean() const { return box_.kind == KB_BOX_BOOL; }
    bool isFloatingPoint() const { return box_.kind == KB_BOX_FLOAT; }
    bool isComplex() const { return box_.kind == KB_BOX_COMPLEX; }
    bool isIntegral(bool with_bool = false) const
    {
        return box_.kind == KB_BOX_INT || box_.kind == KB_BOX_UINT || (with_bool && isBoolean());
    }
    ScalarType type() const
    {
        if (box_.kind == KB_BOX_UINT) return ScalarType::UInt64;
        return isComplex()         ? kComplexDouble
               : isFloatingPoint() ? kDouble
               : isBoolean()       ? kBool
                                   : kLong;
    }
    Scalar operator-() const
    {
        if (isIntegral(true)) return int64_t(0 - uint64_t(box_.as.i));
        return Scalar(box_.kind, -real(), -imag());
    }
    template <class T> bool equal(T number) const { return real() == number && !imag(); }

    /* Fails if the value is outside T's range, as in PyTorch. */
    template <class T> T to() const { return convert(static_cast<T *>(nullptr)); }
#define KB_CONVERSION(name, ...) \
    template <class T = __VA_ARGS__> T to##name() const { return to<T>(); }
    KB_CONVERSION(Bool, bool)
    KB_CONVERSION(Byte, uint8_t)
    KB_CONVERSION(Char, int8_t)
    KB_CONVERSION(Short, int16_t)
    KB_CONVERSION(Int, int)
    KB_CONVERSION(Long, int64_t)
    KB_CONVERSION(Half, Half)
    KB_CONVERSION(BFloat16, BFloat16)
    KB_CONVERSION(Float, float)
    KB_CONVERSION(Double, double)
    KB_CONVERSION(ComplexFloat, complex<float>)
    KB_CONVERSION(ComplexDouble, complex<double>)
#undef KB_CONVERSION

private:
    Scalar(kb_box_kind kind, double real, double imag) : box_{kind, 0, {}}
    {
        box_.as.f[0] = real, box_.as.f[1] = imag;
    }
    double real() const
    {
        if (box_.kind == KB_BOX_UINT) return double(uint64_t(box_.as.i));
        return isIntegral(true) ? double(box_.as.i) : box_.as.f[0];
    }
    double imag() const { return isComplex() ? box_.as.f[1] : 0; }

    bool convert(bool *) const { return real() != 0 || imag() != 0; }
    template <class T> complex<T> convert(complex<T> *) const { return {T(real()), T(imag())}; }
    template <class T> T convert(T *) const
    {
        double value = real();
        bool fits = !imag();
        T result{};
        if constexpr (!std::is_integral_v<T>) {
            result = T(value);
            fits &= !__builtin_isfinite(value) || __builtin_isfinite(double(result));
        } else if (isIntegral(true)) { /* A negative number wraps around into an unsigned type. */
            int64_t whole = box_.as.i;
            uint64_t size = value < 0 ? 0 - uint64_t(whole) : uint64_t(whole);
            result = T(whole);
            fits = std::is_signed_v<T> ? int64_t(result) == whole && box_.kind != KB_BOX_UINT
                                       : uint64_t(T(size)) == size;
        } else {
            double half = double(uint64_t(1) << (8 * sizeof(T) - 1));
            fits &= std::is_signed_v<T> ? value >= -half && value < half
                                        : value >= 0 && value < 2 * half;
            if (fits) result = T(value);
        }
        if (!fits) __kb::raise("value cannot be converted to the requested type without overflow");
        return result;
    }

    kb_box box_;
};

#define KB_PRINTER(Type)                                                                 \
    template <class Stream, class T, std::enable_if_t<std::is_same_v<T, Type>, int> = 0> \
    Stream &operator<<(Stream &out, const T &value)
KB_PRINTER(Device) { return out << value.str(), out; }
KB_PRINTER(DeviceType) { return out << Device(value), out; }
KB_PRINTER(Layout) { return out << (value == kStrided ? "Strided" : "Sparse"), out; }
KB_PRINTER(MemoryFormat)
{
    const char *names[] = {"Contiguous", "Preserve", "ChannelsLast", "ChannelsLast3d"};
    return out << names[int(value)], out;
}
KB_PRINTER(TensorOptions)
{
    return out << "TensorOptions(dtype=" << value.dtype() << ", device=" << value.device() << ")",
           out;
}
KB_PRINTER(Scalar)
{
    if (value.isIntegral(true)) return out << value.toLong(), out;
    return out << value.toDouble(), out;
}

} // namespace c10
