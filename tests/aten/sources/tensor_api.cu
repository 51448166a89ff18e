// Uses of Tensor that generated programs do not cover.
#include <torch/extension.h>

#include <array>
#include <sstream>

using namespace at; // As many sources do. It must not clash with the names below.
using Tensors = std::vector<Tensor>;

template <class T> Tensor sum(const Tensor &x) { return x * T(2); }
Tensor unfold(Tensor x) { return sum<float>(x); }

Tensors along(Tensor x, int64_t dim)
{
    auto [largest, place] = x.max(dim);
    auto [sorted, order] = x.sort(dim, true);
    return {x.sum(dim),
            x.sum(),
            largest,
            place,
            x.argmin(),
            x.cumsum(dim),
            sorted,
            order,
            (x > 6).nonzero(),
            torch::zeros_like(x).scatter_add_(dim, order.remainder(3), x),
            x * x + 1};
}

Tensor product(Tensor a, Tensor b) { return a.matmul(b); }
Tensor cast(Tensor x, Tensor like) { return x.type_as(like); }
Tensor pick(Tensor x, Tensor index) { return x.index_select(0, index); }
double largest(Tensor x) { return x.max().item<double>(); }
void normalize(Tensor x, Tensor out) { out.copy_(x.cumsum(0) / x.sum()); }
Tensor convolve(Tensor x) { return torch::conv2d(x, x, {}, {1, 1}); }
Tensor soften(Tensor x) { return x.softmax(-1); }

Tensors of_default_dtype(Tensor whole)
{
    return {torch::zeros({1}),
            torch::full({1}, 0.5),
            torch::tensor({0.5f}),
            torch::eye(1),
            torch::scalar_tensor(1),
            torch::empty({1}, TensorOptions().dtype()),
            whole / 2,
            whole * 0.5,
            whole.exp()};
}

std::vector<bool> settings(Tensor, bool alerts)
{
    if (alerts) globalContext().alertNotDeterministic("settings");
    return {globalContext().deterministicAlgorithms(), globalContext().allowTF32CuBLAS()};
}

Tensors literals()
{
    std::array<float, 6> items = {0, 1, 2, 3, 4, 5};
    Tensor out = torch::empty({0}, torch::kCUDA), grid = torch::zeros({2, 2}, torch::kCUDA);
    grid[0] = 1, grid[1][0] = grid.sum();
    return {torch::tensor({1, 2}),
            torch::tensor({{1.5}, {2.5}}, torch::kCUDA),
            torch::tensor(std::vector<int16_t>{3}),
            torch::tensor(true),
            at::tensor({1.5}),
            torch::from_blob(items.data(), {2, 2}, {1, 3}).cuda(),
            grid,
            at::add_out(out, grid, 1)};
}

// Returns how often the deleter had run while a view was alive.
static int deletions;
int borrow()
{
    deletions = 0;
    auto deleter = [](void *data) { delete[] static_cast<int *>(data), deletions++; };
    Tensor view = torch::from_blob(new int[4](), {4}, deleter, torch::kInt)[1];
    return deletions + view.item<int>();
}
int count_deletions() { return deletions; }

std::vector<bool> tracked(Tensor x)
{
    x = x.clone().requires_grad_();
    std::vector<bool> flags;
    for (Tensor each : {x * 2, x[0], x.sum(), torch::cat({x}), torch::zeros_like(x).copy_(x), x > 0,
                        x.detach(), torch::zeros_like(x), x.argmax(), x.to(kInt)})
        flags.push_back(each.requires_grad());
    {
        torch::NoGradGuard guard;
        flags.push_back((x * 2).requires_grad());
    }
    return flags.push_back((x * 2).requires_grad()), flags;
}

std::string show(Tensor x)
{
    std::ostringstream out;
    out << x.sizes() << " " << x.device() << " " << x.type() << " " << x.layout() << x;
    return out.str();
}

void misuse(Tensor x, int how)
{
    TensorArg first(x, "x", 1);
    Tensor whole = x.to(kInt);
    switch (how) {
    case 0: x.data_ptr<double>(); break;
    case 1: x.size(2); break;
    case 2: x.accessor<float, 1>(); break;
    case 3: Tensor().data_ptr(); break;
    case 4: x + Tensor(); break;
    case 5: x.view({4, -1}); break;
    case 6: x.t().view(-1); break;
    case 7: x + x.cpu(); break;
    case 8: x + x.t(); break;
    case 9: whole.mul_(0.5); break;
    case 10: x.item(); break;
    case 11: (x + 1e10).max().item<int>(); break;
    case 12: x.as_strided({7}, {1}); break;
    case 13: torch::empty({-1}); break;
    case 14: torch::empty({int64_t(1) << 40, int64_t(1) << 40}); break;
    case 15: torch::Device("gpu"); break;
    case 16: checkAllSameType("misuse", {first, TensorArg(whole, "whole", 2)}); break;
    }
}

// Spellings from public sources. They only have to compile.
[[maybe_unused]] static void spellings(Tensor x, const Tensor &y, c10::optional<Tensor> z, int n)
{
    auto options = TensorOptions().dtype(torch::kFloat32).device(kCUDA, 0).requires_grad(false);
    zeros({n, 3}, options), zeros(n), zeros({0}, x.type()), empty({}, x.dtype());
    zeros({0, 0}, device(x.device()).dtype(kInt)), ones({n}, torch::dtype(kInt).device("cuda"));
    empty_like(x, MemoryFormat::Contiguous), empty(x.sizes(), options, x.suggest_memory_format());
    full({n}, size_t(1)), full_like(x, Half(1.f), kHalf), zeros({n}, CUDA(kFloat));
    x.to("cuda"), x.to(y.device(), y.dtype()), x.to(y.dtype()), x.to(kCUDA, kFloat), x.to(y.type());
    x.sum({0}), x.sum(-1, false, kFloat), x.sum(kLong), x.view({0}), x.view(DimVector(y.sizes()));
    x.max().item().toInt(), x.item<Half>(), x.sort(true, 0, false), x.argmax(c10::nullopt);
    x = {}, x += 1, y[0] += y, x = 2 * x + y / 3.f - 1, x.slice(0, n, nullopt), x.split({1, 2});
    clamp(x, {}, 1), x.clamp(z, nullopt), arange(n, kLong), x.index({0, "...", y});
    x.packed_accessor<float, 2, RestrictPtrTraits, size_t>(), x.data<float>();
    TORCH_CHECK(x.sizes() == IntArrayRef({1, 2}) && x.device() == kCUDA && x.type() == y.type());
    const OptionalDeviceGuard guard(device_of(x));
    for (const auto i : c10::irange(n)) x.new_empty({i});
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m)
{
#define BIND(name) m.def(#name, &name)
    BIND(unfold), BIND(along), BIND(product), BIND(cast), BIND(pick), BIND(largest),
        BIND(normalize), BIND(convolve), BIND(soften), BIND(literals), BIND(borrow),
        BIND(count_deletions), BIND(tracked), BIND(show), BIND(misuse);
}
