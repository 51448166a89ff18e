// Tensor functions of each shape that a call, an op or a registration must handle.
#include <torch/extension.h>

__global__ void add_kernel(float *c, const float *a, const float *b, int n, float scale)
{
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) c[i] = a[i] + scale * b[i];
}

// Writes a + scale * b to c.
void add_into(const torch::Tensor &c, const torch::Tensor &a, const torch::Tensor &b,
              float scale = 1)
{
    TORCH_CHECK(a.is_cuda(), "a must be a CUDA tensor");
    TORCH_CHECK(a.sizes() == b.sizes(), "the sizes ", a.sizes(), " and ", b.sizes(), " differ");
    if (a.numel())
        add_kernel<<<(a.numel() + 63) / 64, 64>>>(
            c.data_ptr<float>(), a.contiguous().data_ptr<float>(), b.contiguous().data_ptr<float>(),
            a.numel(), scale);
}

torch::Tensor add(torch::Tensor a, torch::Tensor b, float scale = 1)
{
    auto c = torch::empty(a.sizes(), a.options());
    add_into(c, a, b, scale);
    return c;
}

// Returns its results in the opposite order to their allocation.
std::vector<at::Tensor> sum_and_difference(const at::Tensor &a, const at::Tensor &b)
{
    auto unused = at::zeros_like(a), difference = add(a, b, -1), sum = add(a, b);
    return {sum, difference};
}

std::tuple<at::Tensor, int64_t, at::Tensor> mixed(const at::Tensor &x)
{
    return {at::zeros({2}, x.options().dtype(at::kInt)), x.numel(), at::Tensor()};
}

at::Tensor maybe_biased(const at::Tensor &x, const c10::optional<at::Tensor> &bias = c10::nullopt)
{
    return bias ? add(x, *bias) : x.clone();
}

at::Tensor &same(at::Tensor &x) { return x; }
at::Tensor second_row(const at::Tensor &x) { return x.select(0, 1); }
at::Tensor copy_transposed(const at::Tensor &x) { return x.clone().t(); }
at::Tensor copy_flat(const at::Tensor &x) { return x.contiguous().clone().view({-1}); }
at::Tensor on_host(const at::Tensor &x) { return x.cpu(); }
at::Tensor last_of(at::TensorList all) { return all.back(); }
at::Tensor make(at::IntArrayRef sizes, at::ScalarType dtype)
{
    return at::zeros(sizes, at::device(at::kCUDA).dtype(dtype));
}
uint64_t address_of(const at::Tensor &x) { return uint64_t(x.data_ptr()); }
std::vector<int64_t> strides_of(const at::Tensor &x) { return x.strides().vec(); }
std::pair<bool, bool> where(const at::Tensor &x, const at::Tensor &y)
{
    return {x.is_cuda(), y.is_cuda()};
}
void clear(at::Tensor x) { x.zero_(); }
void grow(at::Tensor &x, int64_t n) { x.resize_({n}); }
void complain(const at::Tensor &x) { TORCH_WARN("x has ", x.dim(), " axes"); }

at::Tensor overrun(const at::Tensor &x)
{
    auto y = at::empty({x.numel() - 1}, x.options());
    add_kernel<<<1, 64>>>(y.data_ptr<float>(), x.data_ptr<float>(), x.data_ptr<float>(), x.numel(),
                          1);
    return y;
}

// Fails while it holds `megabytes` of memory, and `x`.
void give_up(const at::Tensor &x, int64_t megabytes, std::string how)
{
    auto held = at::zeros({megabytes << 18}, x.options()), view = x.view({-1});
    if (how == "exit") exit(3);
    if (how == "throw") throw std::runtime_error("no good");
    AT_ERROR("gave up with ", megabytes, " MiB");
}

int64_t churn(const at::Tensor &x, int64_t times)
{
    int64_t total = 0;
    while (times--) total += at::zeros({8 << 20}, x.options()).numel();
    return total;
}

at::Tensor lacking(const at::Tensor &x) { return at::softmax(x, 0); }

struct Settings {
    int n;
};
int unconvertible(const at::Tensor &, Settings settings) { return settings.n; }

template <class T> at::Tensor generic(at::Tensor x) { return x; }

namespace
{
at::Tensor unnamed(at::Tensor x) { return x; }
} // namespace

float halve(const float *x) { return *x / 2; }
static int64_t times_int(int64_t x) { return 2 * x; }
static at::Tensor times_tensor(const at::Tensor &x) { return add(x, x); }
static bool sees_cuda(const at::Tensor &x) { return x.is_cuda(); }
static bool on_cpu_only(const at::Tensor &x) { return x.is_cpu(); }

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)
{
    using namespace pybind11::literals;
    m.def("plus", &add, "Adds two tensors.", py::arg("x"), "y"_a, py::arg("times") = 10);
    m.def("add_kernel", &add); // The kernel's own name.
    m.def("clear", &same);     // Another tensor function's name.
    m.def("wipe", clear);
    m.def("twice", &times_int).def("twice", &times_tensor);
    m.def("generic_float", &generic<float>);
    m.def("half", &halve);
    m.def("describe", [](at::Scalar number, std::tuple<int, double> pair, at::Device device,
                         at::OptionalIntArrayRef sizes) {
        return c10::str(number.toDouble(), " ", std::get<0>(pair), " ", std::get<1>(pair), " ",
                        device.is_cuda(), " ", sizes ? int(sizes->size()) : -1);
    });
    for (std::string word : {"yes", "no"}) m.def(word.c_str(), [word] { return word + "!"; });
    m.def("lacking_lambda", [](const at::Tensor &x) { return at::softmax(x, 0); });
}

TORCH_LIBRARY(demo, m)
{
    m.def("axpy(Tensor a, Tensor(a!) b, *, float alpha=0.5) -> Tensor");
    m.def("placed(Tensor x) -> bool");
    m.def("host(Tensor x) -> bool");
}

TORCH_LIBRARY_IMPL(demo, CPU, m)
{
    m.impl("placed", &on_cpu_only);
    m.impl("host", TORCH_FN(on_cpu_only));
}

TORCH_LIBRARY_IMPL(demo, CUDA, m)
{
    m.impl("axpy", [](at::Tensor a, at::Tensor b, double alpha) { return add(a, b, alpha); });
    m.impl("demo::placed", [](const at::Tensor &x) { return !sees_cuda(x); });
}

static auto registry = torch::RegisterOperators(
    "older::minus", [](at::Tensor a, at::Tensor b) { return add(a, b, -1); });
