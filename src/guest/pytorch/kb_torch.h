/* All of the stand-in for PyTorch but its CUDA part, and how its types are passed as boxes. */
#pragma once

#include "../binding.h"
#include "kb_dispatch.h"
#include "kb_functions.h"

KB_DECLARE_LACK(pybind11__type_caster);

namespace __kb
{

template <> struct Convert<at::Tensor> : Coded<'T'> {
    static at::Tensor from(const kb_box &box) { return at::Tensor(retained(box.as.tensor)); }
    static kb_box box(const at::Tensor &tensor, Boxes &)
    {
        kb_box box = {tensor.defined() ? KB_BOX_TENSOR : KB_BOX_NONE, 0, {}};
        box.as.tensor = tensor.__kb_handle();
        return box;
    }
};

template <> struct Convert<c10::Scalar> : Coded<'n'> {
    static c10::Scalar from(const kb_box &box) { return c10::Scalar(box); }
    static kb_box box(const c10::Scalar &number, Boxes &) { return number.__kb_box(); }
};

template <> struct Convert<c10::ScalarType> : Coded<'y'> {
    static constexpr bool gives = false;
    static c10::ScalarType from(const kb_box &box) { return c10::ScalarType(box.as.i); }
};

template <> struct Convert<c10::Device> : Coded<'D'> {
    static constexpr bool gives = false;
    static c10::Device from(const kb_box &box)
    {
        return box.as.i == KB_GUEST_CURRENT_DEVICE ? c10::kCUDA
                                                   : c10::Device::__kb_from(int(box.as.i));
    }
};

template <class T> struct Convert<c10::ArrayRef<T>> : Convert<std::vector<T>> {};

template <class T>
struct Convert<c10::OptionalArrayRef<T>> : Convert<std::optional<std::vector<T>>> {
    static constexpr bool gives = false;
    struct Held {
        std::optional<std::vector<T>> items;
        operator c10::OptionalArrayRef<T>() const
        {
            return items ? c10::OptionalArrayRef<T>(c10::ArrayRef<T>(*items)) : std::nullopt;
        }
    };
    static Held from(const kb_box &box)
    {
        return {Convert<std::optional<std::vector<T>>>::from(box)};
    }
};

/* Registers a function, a lambda or any other object that can be called. */
template <class Callable> void define(const kb_guest_definition &about, const Callable &callable)
{
    using Decayed = std::decay_t<const Callable>;
    if constexpr (!Function<Decayed>::converts) KB_NOTE_LACK(pybind11__type_caster);
    Function<Decayed>::template define<Decayed>(about, callable);
}

} // namespace __kb

#include "kb_library.h"
#include "kb_pybind.h"
