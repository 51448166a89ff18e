/* ATen's helpers for host code: guards, global settings, parallel loops and checks of arguments. */
#pragma once

#include "kb_tensor.h"

struct THCState;

namespace c10
{

struct GradMode { /* The mode decides only whether results require gradients. */
    static bool is_enabled()
    {
        return __kb::operate<bool>(nullptr, "grad_mode", {__kb::Argument()});
    }
    static void set_enabled(bool enabled) { __kb::operate<bool>(nullptr, "grad_mode", {enabled}); }
};

class AutoGradMode
{
public:
    explicit AutoGradMode(bool enabled) : was_(GradMode::is_enabled())
    {
        GradMode::set_enabled(enabled);
    }
    AutoGradMode(const AutoGradMode &) = delete;
    ~AutoGradMode() { GradMode::set_enabled(was_); }

private:
    bool was_;
};

struct NoGradGuard : AutoGradMode {
    NoGradGuard() : AutoGradMode(false) {}
};
struct InferenceMode : AutoGradMode {
    explicit InferenceMode(bool enabled = true) : AutoGradMode(!enabled) {}
};

/* A call runs on one device, which is already current. So a guard has nothing to switch, and the
 * core refuses to make a tensor on any other device. */
struct DeviceGuard {
    explicit DeviceGuard(Device) {}
    ~DeviceGuard() {}
    void reset_device(Device) {}
    void set_index(DeviceIndex) {}
};
struct OptionalDeviceGuard {
    OptionalDeviceGuard() {}
    template <class T> explicit OptionalDeviceGuard(const T &) {}
    ~OptionalDeviceGuard() {}
    void reset_device(Device) {}
};

inline int64_t maybe_wrap_dim(int64_t dim, int64_t count)
{
    if (count < 1) count = 1;
    if (dim < -count || dim >= count) __kb::raise("Dimension out of range");
    return dim < 0 ? dim + count : dim;
}

inline caffe2::TypeMeta get_default_dtype() { return TensorOptions().dtype(); }

} // namespace c10

namespace at
{

using AutoDispatchBelowADInplaceOrView = NoGradGuard;
using AutoDispatchBelowAutograd = NoGradGuard;
using AutoNonVariableTypeMode = InferenceMode;

template <class R = optional<Device>> R device_of(const Tensor &tensor)
{
    return tensor.defined() ? R(tensor.device()) : R();
}
template <class T, class R = optional<Device>> R device_of(const optional<T> &tensor)
{
    return tensor ? device_of<R>(*tensor) : R();
}

struct Context {
    enum { DETERMINISTIC = 1, TF32 = 2 }; /* As in kb_setting. */
    static int setting(int which) { return __kb::operate<int>(nullptr, "setting", {which}); }

    bool deterministicAlgorithms() const { return setting(DETERMINISTIC); }
    bool deterministicAlgorithmsWarnOnly() const { return setting(DETERMINISTIC) == 2; }
    bool allowTF32CuBLAS() const { return setting(TF32); }
    static void alertNotDeterministic(const char *name)
    {
        const char *problem = " does not have a deterministic implementation, but you set "
                              "'torch.use_deterministic_algorithms(True)'";
        int level = setting(DETERMINISTIC);
        TORCH_CHECK(level != 1, name, problem);
        if (level) TORCH_WARN(name, problem);
    }
    THCState *lazyInitCUDA() const { return nullptr; }
};
static inline Context &globalContext()
{
    static Context context;
    return context;
}

/* ---- Parallel loops, which run on the calling thread */

namespace internal
{
constexpr int64_t GRAIN_SIZE = 32768;
}
inline int get_num_threads() { return 1; }
inline int get_thread_num() { return 0; }
inline bool in_parallel_region() { return false; }
template <class F> void parallel_for(int64_t begin, int64_t end, int64_t, const F &body)
{
    if (begin < end) body(begin, end);
}
template <class T, class F, class Combine>
T parallel_reduce(int64_t begin, int64_t end, int64_t, T identity, const F &body, const Combine &)
{
    return begin < end ? body(begin, end, identity) : identity;
}

/* ---- Checks of arguments. CheckedFrom is the name of the function that asks. */

using CheckedFrom = const char *;

struct TensorArg {
    const Tensor &tensor;
    const char *name;
    int pos;

    TensorArg(const Tensor &tensor, const char *name, int pos)
        : tensor(tensor), name(name), pos(pos)
    {
    }
    const Tensor *operator->() const { return &tensor; }
    const Tensor &operator*() const { return tensor; }

    void __kb_expect(bool holds, CheckedFrom from, const char *what, const char *more = "") const
    {
        if (holds) return;
        char message[400];
        __builtin_snprintf(message, sizeof message,
                           "Expected tensor for argument #%d '%s' to %s%s (while checking "
                           "arguments for %s)",
                           pos, name, what, more, from);
        __kb::raise(message);
    }
};

#define KB_CHECK(name, parameters, condition, ...)                            \
    template <class = void> void name(CheckedFrom from, KB_SPREAD parameters) \
    {                                                                         \
        t.__kb_expect(condition, from, __VA_ARGS__);                          \
    }
#define KB_CHECK_SAME(quality, condition, what)                                             \
    KB_CHECK(checkSame##quality, (const TensorArg &t, const TensorArg &u), condition, what, \
             u.name)                                                                        \
    template <class List = ArrayRef<TensorArg>>                                             \
    void checkAllSame##quality(CheckedFrom from, const std::common_type_t<List> &list)      \
    {                                                                                       \
        const TensorArg *first = nullptr;                                                   \
        for (const TensorArg &t : list) {                                                   \
            if (!t->defined()) continue;                                                    \
            if (first)                                                                      \
                checkSame##quality(from, t, *first);                                        \
            else                                                                            \
                first = &t;                                                                 \
        }                                                                                   \
    }
KB_CHECK(checkDefined, (const TensorArg &t), t->defined(), "be defined")
KB_CHECK(checkContiguous, (const TensorArg &t), t->is_contiguous(), "be contiguous")
KB_CHECK(checkDim, (const TensorArg &t, int64_t dim), t->dim() == dim,
         "have a number of dimensions equal to ", std::to_string(dim).c_str())
KB_CHECK(checkNumel, (const TensorArg &t, int64_t count), t->numel() == count,
         "have a number of elements equal to ", std::to_string(count).c_str())
KB_CHECK(checkSize, (const TensorArg &t, IntArrayRef sizes), t->sizes() == sizes,
         "have other sizes")
KB_CHECK(checkSize, (const TensorArg &t, int64_t dim, int64_t size), t->size(dim) == size,
         "have another size at dimension ", std::to_string(dim).c_str())
KB_CHECK(checkScalarType, (const TensorArg &t, ScalarType dtype), t->scalar_type() == dtype,
         "have scalar type ", c10::toString(dtype))
KB_CHECK_SAME(GPU, t->is_cuda() && t->device() == u->device(), "be on the same GPU as ")
KB_CHECK_SAME(Type, t->type() == u->type(), "have the same type as ")
KB_CHECK_SAME(Size, t->sizes() == u->sizes(), "have the same size as ")
KB_CHECK_SAME(Numel, t->numel() == u->numel(), "have as many elements as ")
KB_CHECK_SAME(Dim, t->dim() == u->dim(), "have as many dimensions as ")
#undef KB_CHECK_SAME
#undef KB_CHECK

template <class List = ArrayRef<TensorArg>>
void checkAllContiguous(CheckedFrom from, const std::common_type_t<List> &list)
{
    for (const TensorArg &t : list) checkContiguous(from, t);
}
template <class List = TensorList>
void checkDeviceType(CheckedFrom from, const std::common_type_t<List> &list, DeviceType type)
{
    int position = 0;
    for (const Tensor &t : list)
        TensorArg(t, "tensor", ++position)
            .__kb_expect(!t.defined() || t.device().type() == type, from, "be on ",
                         type == kCPU ? "the CPU" : "a GPU");
}

} // namespace at
