/* The part of pybind11 with which an extension names its functions. Include kb_torch.h. */
#pragma once

KB_DECLARE_LACK(pybind11__class_);
KB_DECLARE_LACK(pybind11__enum_);

namespace pybind11
{

struct none {};

template <class T> struct arg_with {
    const char *name;
    T value;
};

struct arg {
    const char *name;
    constexpr explicit arg(const char *text = nullptr) : name(text) {}
    template <class T> arg_with<std::decay_t<T>> operator=(T &&value) const
    {
        return {name, value};
    }
    arg &noconvert(bool = true) { return *this; }
    arg &none(bool = true) { return *this; }
};

template <class T>
arg_with<std::decay_t<T>> arg_v(const char *name, T &&value, const char * = nullptr)
{
    return {name, value};
}

inline namespace literals
{
constexpr arg operator""_a(const char *name, size_t) { return arg(name); }
} // namespace literals

/* These have no effect: a call never holds the GIL, and any parameter may be passed by name. */
struct gil_scoped_release {};
struct kw_only {};
struct pos_only {};
template <class...> struct call_guard;
template <> struct call_guard<gil_scoped_release> {};
enum class return_value_policy { automatic, take_ownership, copy, move, reference };

template <class... Param> struct overload_picker {
    template <class Result> constexpr auto operator()(Result (*function)(Param...)) const
    {
        return function;
    }
};
template <class... Param> constexpr overload_picker<Param...> overload_cast{};

} // namespace pybind11

namespace __kb
{

template <class T> kb_box box_of(const T &value, Boxes &boxes)
{
    if constexpr (std::is_same_v<T, pybind11::none> || std::is_same_v<T, std::nullopt_t> ||
                  std::is_null_pointer_v<T>)
        return {};
    else
        return Convert<std::decay_t<const T>>::box(value, boxes);
}

template <size_t most> struct Extras { /* Collects what follows the function in m.def. */
    kb_guest_definition about;
    kb_guest_parameter parameters[most + 1] = {};
    kb_box defaults[most + 1] = {};
    Boxes boxes;

    void add(const char *doc) { about.doc = doc; }
    void add(const pybind11::arg &arg) { parameters[about.parameter_count++].name = arg.name; }
    template <class T> void add(const pybind11::arg_with<T> &arg)
    {
        size_t at = about.parameter_count++;
        parameters[at] = {arg.name, &(defaults[at] = box_of(arg.value, boxes))};
    }
    void add(pybind11::kw_only) {}
    void add(pybind11::pos_only) {}
    void add(pybind11::call_guard<pybind11::gil_scoped_release>) {}
    void add(pybind11::return_value_policy) {}
};

struct Attribute {
    const char *library, *name;
    template <class T> void operator=(const T &value) const
    {
        Boxes boxes;
        kb_box box = box_of(value, boxes);
        kb_guest_definition about = {KB_GUEST_CONSTANT, 0, library, name};
        about.value = &box;
        tensors().define(&about);
    }
};

/* Accepts the calls that describe a class or an enum, so that the module's functions still work. */
struct Ignored {
#define KB_IGNORE(name) \
    template <class... Anything> Ignored &name(Anything &&...) { return *this; }
    // clang-format off
    KB_IGNORE(def) KB_IGNORE(def_static) KB_IGNORE(def_readwrite) KB_IGNORE(def_readonly)
    KB_IGNORE(def_property) KB_IGNORE(def_property_readonly) KB_IGNORE(value) KB_IGNORE(export_values)
#undef KB_IGNORE
};
// clang-format on

} // namespace __kb

namespace pybind11
{

class module_
{
    std::string path_; /* "" for the module itself, and "a::b" for its submodule a.b. */

public:
    template <class Callable, class... Extra>
    module_ &def(const char *name, const Callable &callable, const Extra &...extra)
    {
        __kb::Extras<sizeof...(Extra)> extras = {{KB_GUEST_FUNCTION, 0, path_.c_str(), name}};
        extras.about.parameters = extras.parameters;
        (extras.add(extra), ...);
        __kb::define(extras.about, callable);
        return *this;
    }
    module_ def_submodule(const char *name, const char *text = nullptr) const
    {
        module_ inner = *this;
        (inner.path_ += path_.empty() ? "" : "::") += name;
        if (text) inner.doc() = text;
        return inner;
    }
    __kb::Attribute attr(const char *name) const { return {path_.c_str(), name}; }
    __kb::Attribute doc() const { return attr("__doc__"); }
};
using module = module_;

template <class...> int init() { return 0; }
template <class Factory> int init(Factory &&) { return 0; }

template <class...> struct class_ : __kb::Ignored {
    template <class... Anything> explicit class_(Anything &&...) { KB_NOTE_LACK(pybind11__class_); }
};
template <class> struct enum_ : __kb::Ignored {
    template <class... Anything> explicit enum_(Anything &&...) { KB_NOTE_LACK(pybind11__enum_); }
};

} // namespace pybind11

namespace py = pybind11;

namespace torch
{
template <class Callable> auto wrap_pybind_function(Callable callable) { return callable; }
template <class Callable> auto wrap_pybind_function_no_gil(Callable callable) { return callable; }
} // namespace torch

#define PYBIND11_MODULE(name, variable, ...)           \
    static void __kb_fill_module(pybind11::module_ &); \
    KB_REGISTRAR()                                     \
    {                                                  \
        pybind11::module_ __kb_module;                 \
        __kb_fill_module(__kb_module);                 \
    }                                                  \
    static void __kb_fill_module(pybind11::module_ &variable)
