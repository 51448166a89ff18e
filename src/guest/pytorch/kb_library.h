/* TORCH_LIBRARY and the older RegisterOperators. Include kb_torch.h. */
#pragma once

// clang-format off
#define KB_DISPATCH_KEYS(X) \
    X(CPU) X(CUDA) X(Meta) X(Autograd) X(AutogradCPU) X(AutogradCUDA) X(Autocast) X(CatchAll) \
    X(CompositeExplicitAutograd) X(CompositeImplicitAutograd) X(BackendSelect)
// clang-format on

namespace c10
{
#define KB_KEY(name) name,
enum class DispatchKey { KB_DISPATCH_KEYS(KB_KEY) };
#undef KB_KEY
} // namespace c10

namespace at
{
enum class Tag {
    pt2_compliant_tag,
    needs_fixed_stride_order,
    needs_exact_strides,
    flexible_layout
};
}

namespace __kb
{

inline const char *key_name(c10::DispatchKey key)
{
#define KB_KEY(name) #name,
    static constexpr const char *names[] = {KB_DISPATCH_KEYS(KB_KEY)};
#undef KB_KEY
    return names[int(key)];
}

inline const char *key_name(c10::DeviceType type)
{
    return type == c10::kCUDA   ? "CUDA"
           : type == c10::kCPU  ? "CPU"
           : type == c10::kMeta ? "Meta"
                                : "HIP";
}

template <class Callable> struct ForKey {
    const char *key;
    Callable callable;
};

template <class Callable> void define(kb_guest_definition about, const ForKey<Callable> &given)
{
    about.key = given.key;
    define(about, given.callable);
}

struct OperatorName { /* A schema or an operator's name, as any kind of string. */
    const char *text;
    OperatorName(const char *given) : text(given) {}
    OperatorName(const std::string &given) : text(given.c_str()) {}
};

} // namespace __kb

namespace torch
{

inline const char *schema(const char *text) { return text; }

template <class Key, class Callable> __kb::ForKey<Callable> dispatch(Key key, Callable callable)
{
    return {__kb::key_name(key), callable};
}

class Library
{
    const char *name_, *key_;
    using Tags = std::initializer_list<at::Tag>;

public:
    Library(const char *name, const char *key) : name_(name), key_(key) {}

    Library &def(__kb::OperatorName schema, Tags = {})
    {
        kb_guest_definition about = {KB_GUEST_SCHEMA, 0, name_, schema.text};
        return __kb::tensors().define(&about), *this;
    }
    template <class Callable>
    Library &def(__kb::OperatorName schema, const Callable &callable, Tags = {})
    {
        return __kb::define({KB_GUEST_SCHEMA, 0, name_, schema.text}, callable), *this;
    }
    template <class Callable> Library &impl(__kb::OperatorName name, const Callable &callable)
    {
        return __kb::define({KB_GUEST_IMPLEMENTATION, 0, name_, name.text, key_}, callable), *this;
    }
    template <class Key, class Callable>
    Library &impl(__kb::OperatorName name, Key key, const Callable &callable)
    {
        return impl(name, dispatch(key, callable));
    }
    Library &set_python_module(const char *, const char * = "") { return *this; }
    Library &impl_abstract_pystub(const char *, const char * = "") { return *this; }
};

struct RegisterOperators {
    RegisterOperators() = default;
    template <class Callable> RegisterOperators(const std::string &name, const Callable &callable)
    {
        op(name, callable);
    }
    template <class Callable>
    RegisterOperators &op(const std::string &name, const Callable &callable)
    {
        Library(name.substr(0, name.find("::")).c_str(), nullptr).def(name, callable);
        return *this;
    }
};

} // namespace torch

namespace c10
{
using torch::RegisterOperators;
}

#define TORCH_FN(function) function
#define TORCH_SELECTIVE_NAME(name) name
#define TORCH_SELECTIVE_SCHEMA(schema) schema
#define TORCH_LIBRARY(name, variable) KB_LIBRARY(__COUNTER__, #name, nullptr, variable)
#define TORCH_LIBRARY_FRAGMENT(name, variable) KB_LIBRARY(__COUNTER__, #name, nullptr, variable)
#define TORCH_LIBRARY_IMPL(name, key, variable) KB_LIBRARY(__COUNTER__, #name, #key, variable)
#define KB_LIBRARY(number, name, key, variable) KB_LIBRARY_AS(number, name, key, variable)
#define KB_LIBRARY_AS(number, name, key, variable)            \
    static void __kb_fill_library_##number(torch::Library &); \
    KB_REGISTRAR_AS(number)                                   \
    {                                                         \
        torch::Library __kb_library(name, key);               \
        __kb_fill_library_##number(__kb_library);             \
    }                                                         \
    static void __kb_fill_library_##number(torch::Library &variable)
