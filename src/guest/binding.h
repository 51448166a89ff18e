/* Makes a C++ function callable from the core, by converting its arguments and result as boxes. */
#pragma once

#include <exception>
#include <optional>
#include <stdlib.h>
#include <string>
#include <tuple>
#include <type_traits>
#include <utility>
#include <vector>

#include <kb_standard.h>

#include "boxes.h"

namespace __kb
{

class Boxes /* Memory for the items of a result's lists. */
{
    void **newest_ = nullptr;

public:
    Boxes() = default;
    Boxes(const Boxes &) = delete;
    ~Boxes()
    {
        while (newest_) free(std::exchange(newest_, static_cast<void **>(*newest_)));
    }
    kb_box list(kb_box_kind kind, size_t count, kb_box *&items)
    {
        void **made = static_cast<void **>(calloc(count + 1, sizeof(kb_box)));
        if (!made) throw std::bad_alloc();
        *made = std::exchange(newest_, made);
        kb_box box = {kind, count, {}};
        box.as.items = items = reinterpret_cast<kb_box *>(made) + 1;
        return box;
    }
};

/* A specialisation for a type T has:
 *   takes, gives   whether T can be a parameter, and a result
 *   code(text)     appends T's code: see kb_guest_definition
 *   from(box)      returns a T, or an object that converts to one and holds its memory
 *   box(value, boxes) */
template <class T, class = void> struct Convert {
    static constexpr bool takes = false, gives = false;
};

template <class T> using ConvertAs = Convert<std::remove_cv_t<std::remove_reference_t<T>>>;

template <char letter> struct Coded {
    static constexpr bool takes = true, gives = true;
    static void code(std::string &text) { text += letter; }
};

template <> struct Convert<void> : Coded<'v'> {};

template <class T> constexpr char letter_of_number()
{
    if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? 'f' : 'd';
    return std::is_same_v<T, bool> ? 'b'
                                   : (std::is_signed_v<T> ? "cs i   l" : "CS I   L")[sizeof(T) - 1];
}

template <class T>
struct Convert<
    T, std::enable_if_t<std::is_arithmetic_v<T> && sizeof(T) <= 8 && !std::is_same_v<T, char>>>
    : Coded<letter_of_number<T>()> {
    static T from(const kb_box &box)
    {
        return box.kind == KB_BOX_FLOAT ? T(box.as.f[0]) : T(box.as.i);
    }
    static kb_box box(T value, Boxes &)
    {
        kb_box box = {std::is_floating_point_v<T> ? KB_BOX_FLOAT
                      : std::is_same_v<T, bool>   ? KB_BOX_BOOL
                      : std::is_signed_v<T>       ? KB_BOX_INT
                                                  : KB_BOX_UINT,
                      0,
                      {}};
        if (std::is_floating_point_v<T>)
            box.as.f[0] = double(value);
        else
            box.as.i = int64_t(value);
        return box;
    }
};

template <class T>
struct Convert<
    T, std::enable_if_t<std::is_same_v<T, std::string> || std::is_same_v<T, std::string_view> ||
                        std::is_same_v<T, const char *>>> : Coded<'t'> {
    static T from(const kb_box &box)
    {
        if constexpr (std::is_pointer_v<T>)
            return box.as.text;
        else
            return T(box.as.text, box.count);
    }
    static kb_box box(std::string_view value, Boxes &)
    {
        kb_box box = {KB_BOX_TEXT, value.size(), {}};
        box.as.text = value.data();
        return box;
    }
};

template <class T> struct Convert<std::optional<T>> {
    static constexpr bool takes = Convert<T>::takes, gives = Convert<T>::gives;
    static void code(std::string &text) { Convert<T>::code(text += '?'); }
    static auto from(const kb_box &box)
    {
        using Held = std::optional<decltype(Convert<T>::from(box))>;
        return box.kind == KB_BOX_NONE ? Held() : Held(Convert<T>::from(box));
    }
    static kb_box box(const std::optional<T> &value, Boxes &boxes)
    {
        return value ? Convert<T>::box(*value, boxes) : kb_box{};
    }
};

/* Whether T can be a container's item: it needs no other object to hold its memory. */
template <class T> constexpr bool stands_alone()
{
    if constexpr (Convert<T>::takes)
        return std::is_same_v<decltype(Convert<T>::from(kb_box{})), T>;
    else
        return false;
}

template <class T> struct Convert<std::vector<T>> {
    static constexpr bool takes = stands_alone<T>(), gives = Convert<T>::gives;
    static void code(std::string &text) { Convert<T>::code(text += '['); }
    static std::vector<T> from(const kb_box &box)
    {
        std::vector<T> items;
        for (size_t i = 0; i < box.count; i++) items.push_back(Convert<T>::from(box.as.items[i]));
        return items;
    }
    template <class List> static kb_box box(const List &list, Boxes &boxes)
    {
        kb_box *items, box = boxes.list(KB_BOX_LIST, list.size(), items);
        for (const T &item : list) *items++ = Convert<T>::box(item, boxes);
        return box;
    }
};

template <class Tuple, class... T> struct ConvertTuple {
    static constexpr bool takes = (stands_alone<T>() && ...), gives = (ConvertAs<T>::gives && ...);
    static void code(std::string &text)
    {
        text += '(';
        (ConvertAs<T>::code(text), ...);
        text += ')';
    }
    static Tuple from(const kb_box &box) { return from(box, std::index_sequence_for<T...>()); }
    template <size_t... at> static Tuple from(const kb_box &box, std::index_sequence<at...>)
    {
        return Tuple(Convert<T>::from(box.as.items[at])...);
    }
    static kb_box box(const Tuple &tuple, Boxes &boxes)
    {
        return box(tuple, boxes, std::index_sequence_for<T...>());
    }
    template <size_t... at>
    static kb_box box(const Tuple &tuple, Boxes &boxes, std::index_sequence<at...>)
    {
        kb_box *items, box = boxes.list(KB_BOX_TUPLE, sizeof...(T), items);
        ((items[at] = ConvertAs<T>::box(std::get<at>(tuple), boxes)), ...);
        return box;
    }
};

template <class... T> struct Convert<std::tuple<T...>> : ConvertTuple<std::tuple<T...>, T...> {};
template <class First, class Second>
struct Convert<std::pair<First, Second>> : ConvertTuple<std::pair<First, Second>, First, Second> {};

/* Gives a temporary to a parameter of type Param, even if that is a writable reference. */
template <class Param, class Held> decltype(auto) pass(Held &&held)
{
    return static_cast<std::conditional_t<std::is_lvalue_reference_v<Param>, Held &, Held &&>>(
        held);
}

/* Reports the exception that is being handled as the call's failure. */
__attribute__((cold)) inline void report_exception()
{
    try {
        throw;
    } catch (const std::exception &error) {
        tensors().fail(error.what());
    } catch (const char *text) {
        tensors().fail(text);
    } catch (...) {
        tensors().fail("it threw a C++ exception that is not a std::exception");
    }
}

/* Copies of the registered lambdas that capture something, freed when the library is unloaded. */
struct Kept {
    Kept *next = nullptr;
    virtual ~Kept() { delete next; }
};
template <class Callable> struct KeptCopy : Kept {
    Callable callable;
    explicit KeptCopy(const Callable &from) : callable(from)
    {
        next = std::exchange(all().next, this);
    }
    static Kept &all()
    {
        static Kept head;
        return head;
    }
};

template <class Callable> struct Function : Function<decltype(&Callable::operator())> {};
template <class Class, class Result, class... Param>
struct Function<Result (Class::*)(Param...) const> : Function<Result (*)(Param...)> {};
template <class Class, class Result, class... Param>
struct Function<Result (Class::*)(Param...)> : Function<Result (*)(Param...)> {};
template <class Result, class... Param>
struct Function<Result (*)(Param...) noexcept> : Function<Result (*)(Param...)> {};

template <class Result, class... Param> struct Function<Result (*)(Param...)> {
    using Pointer = Result (*)(Param...);
    static constexpr bool converts = ConvertAs<Result>::gives && (ConvertAs<Param>::takes && ...);

    template <class Callable, size_t... at>
    static void call(Callable &callable, const kb_box *args, std::index_sequence<at...>)
    {
        if constexpr (std::is_void_v<Result>) {
            callable(pass<Param>(ConvertAs<Param>::from(args[at]))...);
            kb_box none = {};
            tensors().give(&none);
        } else {
            /* The result may refer to an argument, so hold those until it has been given. */
            Boxes boxes;
            [&](const Result &result) {
                kb_box box = ConvertAs<Result>::box(result, boxes);
                tensors().give(&box);
            }(callable(pass<Param>(ConvertAs<Param>::from(args[at]))...));
        }
    }

    template <class Callable> static void invoke(void *callable, void **args, void *)
    {
        try {
            call(*reinterpret_cast<Callable *>(callable), reinterpret_cast<const kb_box *>(args),
                 std::index_sequence_for<Param...>());
        } catch (...) {
            report_exception();
        }
    }

    /* Completes a definition with `callable`, and registers it. */
    template <class Callable>
    static void define(kb_guest_definition about, const Callable &callable)
    {
        constexpr bool is_plain = std::is_convertible_v<Callable, Pointer>;
        std::string types = converts ? "" : "x";
        if constexpr (is_plain) about.address = reinterpret_cast<void *>(Pointer(callable));
        if constexpr (converts) {
            ConvertAs<Result>::code(types);
            (ConvertAs<Param>::code(types), ...);
            about.invoke = invoke<std::conditional_t<is_plain, Result(Param...), Callable>>;
            about.callable = const_cast<void *>(about.address);
            if constexpr (!is_plain) about.callable = &(new KeptCopy<Callable>(callable))->callable;
        }
        about.types = types.c_str();
        about.flags |= KB_HAS_CUDA ? 0 : KB_GUEST_FOR_HOST;
#ifdef KB_DROP_IN
        about.flags |= KB_GUEST_KEEPS_DEVICES;
#endif
        tensors().define(&about);
    }
};

/* Pick<void(int)>::of(&f) is the overload of f that takes an int. */
template <class> struct Pick;
template <class... Param> struct Pick<void(Param...)> {
    template <class Result> static auto of(Result (*function)(Param...)) { return function; }
};

template <class Pointer> void export_function(Pointer function)
{
    if constexpr (Function<Pointer>::converts) Function<Pointer>::define({}, function);
}

} // namespace __kb

/* The core puts this after each function of the source that may be a tensor function. */
#undef KB_EXPORT
#define KB_EXPORT(name, ...) \
    KB_REGISTRAR() { ::__kb::export_function(::__kb::Pick<void(__VA_ARGS__)>::of(&name)); }
