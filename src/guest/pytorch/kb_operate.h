/* How a C++ call becomes a request to the core. src/aten/operations.c lists the operations.
 *
 * Most methods are templates only so that the compiler skips those that a source never calls. */
#pragma once

#include <tuple>

#include "../boxes.h"
#include "kb_options.h"

namespace at
{
using namespace c10;
/* The tag keeps our symbols apart from libtorch's, which may be in the same process. */
class __attribute__((abi_tag("kb"))) Tensor;
using TensorList = ArrayRef<Tensor>;
} // namespace at

namespace __kb
{

using Pair = std::tuple<at::Tensor, at::Tensor>;
constexpr int64_t no_elements = 0; /* The one size of an undefined tensor. */
inline kb_guest_tensor *handle_of(const at::Tensor &tensor);

/* Any argument of an operation. */
struct Argument : kb_box {
    Argument() : kb_box{} {}
    Argument(const kb_box &box) : kb_box(box) {}
    template <class T, std::enable_if_t<std::is_integral_v<T> || std::is_enum_v<T>, int> = 0>
    Argument(T value) : kb_box{KB_BOX_INT, 0, {int64_t(value)}}
    {
    }
    Argument(double value) : Argument(c10::Scalar(value)) {}
    Argument(const c10::Scalar &value) : kb_box(value.__kb_box()) {}
    Argument(const at::Tensor &tensor) : kb_box{}
    {
        if ((as.tensor = handle_of(tensor))) kind = KB_BOX_TENSOR;
    }
    Argument(c10::IntArrayRef list) : kb_box{KB_BOX_INTS, list.size(), {}}
    {
        as.ints = list.data();
    }
    Argument(c10::OptionalIntArrayRef list) : Argument(*list)
    {
        if (!list) kind = KB_BOX_NONE;
    }
};

inline kb_box address(const void *items, size_t count = 0)
{
    kb_box box = {KB_BOX_ADDRESS, count, {}};
    return box.as.address = const_cast<void *>(items), box;
}

/* These are types of parameters. This one accepts what a std::optional<T> does. */
template <class T> struct Optional : kb_box {
    Optional(std::nullopt_t = std::nullopt) : kb_box{} {}
    Optional(T value) : kb_box(Argument(value)) {}
    template <class U> Optional(const std::optional<U> &value) : kb_box{}
    {
        if (value) *this = T(*value);
    }
};

struct Value : kb_box { /* A tensor, a number or nothing. */
    Value(std::nullopt_t = std::nullopt) : kb_box{} {}
    Value(const at::Tensor &tensor) : kb_box(Argument(tensor)) {}
    template <class T, std::enable_if_t<std::is_convertible_v<T, c10::Scalar>, int> = 0>
    Value(const T &number) : kb_box(c10::Scalar(number).__kb_box())
    {
    }
    template <class T> Value(const std::optional<T> &value) : kb_box{}
    {
        if (value) *this = *value;
    }
};

struct Word : kb_box {
    Word(std::nullopt_t) : kb_box{} {}
    Word(const char *text) : kb_box{KB_BOX_TEXT, __builtin_strlen(text), {}} { as.text = text; }
    Word(const std::string &text) : Word(text.c_str()) {}
};

using Arguments = std::initializer_list<Argument>;

struct Results {
    kb_box boxes[KB_GUEST_MOST_RESULTS];

    Results(const char *name, const kb_box *args, size_t count, kb_guest_launcher *launcher)
    {
        if (const char *message = tensors().operate(name, args, count, launcher, boxes))
            raise(message);
    }
    kb_guest_tensor *tensor(int position) const
    {
        return boxes[position].kind == KB_BOX_TENSOR ? boxes[position].as.tensor : nullptr;
    }
};

/* Runs an operation. For `R` = `Tensor &` it works in place, and the result is `*self`. */
template <class R>
R operate(kb_guest_launcher *launcher, const char *name, Arguments args,
          const at::Tensor *self = nullptr)
{
    if constexpr (std::is_same_v<R, std::vector<at::Tensor>>) {
        kb_box boxes[4]; /* The arguments, then the position of the piece that is wanted. */
        size_t count = 0;
        for (const kb_box &arg : args) boxes[count++] = arg;
        for (R list;;) {
            boxes[count] = Argument(list.size());
            typename R::value_type piece(Results(name, boxes, count + 1, launcher).tensor(0));
            if (!piece.defined()) return list;
            list.push_back(std::move(piece));
        }
    } else {
        Results results(name, args.begin(), args.size(), launcher);
        if constexpr (std::is_reference_v<R>) {
            return *const_cast<std::remove_reference_t<R> *>(self);
        } else if constexpr (std::is_same_v<R, at::Tensor>) {
            return R(results.tensor(0));
        } else if constexpr (std::is_same_v<R, Pair>) {
            using Item = std::tuple_element_t<0, R>;
            return R(Item(results.tensor(0)), Item(results.tensor(1)));
        } else if constexpr (std::is_same_v<R, c10::Scalar>) {
            return R(results.boxes[0]);
        } else {
            return R(results.boxes[0].as.i);
        }
    }
}

} // namespace __kb

#define KB_COMPUTES ::__kb::launcher()
/* The stand-in's matrix products are far slower than cuBLAS, so PyTorch's builder gets those. */
#if defined(KB_DROP_IN) && defined(KB_FOR_GPU)
KB_DECLARE_LACK(a___fast___at__matmul);
#define KB_MULTIPLIES (KB_NOTE_LACK(a___fast___at__matmul), KB_COMPUTES)
#else
#define KB_MULTIPLIES KB_COMPUTES
#endif
#define KB_OPTIONS(o) (o).__kb_dtype(), (o).__kb_device(), (o).__kb_format(), (o).requires_grad()
#define KB_SPREAD(...) __VA_ARGS__
/* Begins a function that returns `R`. The pack accepts no type, so a call such as `sum<float>(x)`
 * can only mean a template of the source's own. */
#define KB_RETURNS(Result) template <int &..., class R = Result> R

namespace at::indexing
{

constexpr std::nullopt_t None = std::nullopt;
constexpr struct EllipsisIndexType {
} Ellipsis;

struct Slice {
    using Bound = __kb::Optional<int64_t>;
    Slice(Bound start = {}, Bound stop = {}, Bound step = {}) : __kb_bounds{start, stop, step} {}
    kb_box __kb_bounds[3];
};

/* One index between Python's brackets. It owns its slice or tensor, since it may be stored. */
class TensorIndex
{
public:
    TensorIndex(std::nullopt_t) {}
    TensorIndex(const char *ellipsis) : box_(__kb::Word(ellipsis)) {}
    TensorIndex(EllipsisIndexType) : TensorIndex("...") {}
    template <class T, std::enable_if_t<std::is_integral_v<T>, int> = 0>
    TensorIndex(T index) : box_(Scalar(index).__kb_box())
    {
    }
    TensorIndex(const Slice &slice) : box_{KB_BOX_TUPLE, 3, {}}, slice_(slice) {}
    TensorIndex(const Tensor &tensor) : box_(__kb::Argument(tensor)) { __kb::retained(held()); }
    TensorIndex(const TensorIndex &other) : box_(other.box_), slice_(other.slice_)
    {
        __kb::retained(held());
    }
    TensorIndex &operator=(TensorIndex other)
    {
        return std::swap(box_, other.box_), slice_ = other.slice_, *this;
    }
    ~TensorIndex()
    {
        if (held()) __kb::tensors().release(held());
    }

    kb_box __kb_box() const
    {
        kb_box box = box_;
        if (box.kind == KB_BOX_TUPLE) box.as.items = slice_.__kb_bounds;
        return box;
    }

private:
    kb_guest_tensor *held() const { return box_.kind == KB_BOX_TENSOR ? box_.as.tensor : nullptr; }

    kb_box box_ = {};
    Slice slice_;
};

} // namespace at::indexing

namespace __kb
{

struct Indices { /* The list that "index" and "index_put_" take. */
    kb_box items[32], list = {KB_BOX_LIST, 0, {}};

    explicit Indices(c10::ArrayRef<at::indexing::TensorIndex> indices)
    {
        if (indices.size() > sizeof items / sizeof *items) raise("too many indices for tensor");
        for (const auto &index : indices) items[list.count++] = index.__kb_box();
        list.as.items = items;
    }
};

} // namespace __kb
