// Each of PyTorch's ways for host code to fail.
#include <THC/THC.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/extension.h>

struct Point {
    int x, y;
};
std::ostream &operator<<(std::ostream &out, Point p) { return out << p.x << '/' << p.y; }

#define CASE(name, ...)         \
    if (!strcmp(which, name)) { \
        __VA_ARGS__;            \
    }

void fail(const char *which, at::Tensor x)
{
    int n = x.size(0);
    CASE("bare", TORCH_CHECK(n < 0))
    CASE("values", TORCH_CHECK(false, n, ' ', 2.5, " ", at::Half(0.5), std::string("!"), true))
    CASE("tensor", TORCH_CHECK(false, x.sizes(), " ", x.scalar_type(), " ", x.dtype()))
    CASE("own", TORCH_CHECK_VALUE(false, Point{1, 2}, " ", std::vector<int>{3, 4}))
    CASE("assert", AT_ASSERTM(n == 7, "n is ", n))
    CASE("error", AT_ERROR("no ", n))
    CASE("compare", CHECK_EQ(n++, 7) << "n is now " << n)
    CASE("dispatch", AT_DISPATCH_INTEGRAL_TYPES(x.scalar_type(), "count", [] {}))
    CASE("cuda", AT_CUDA_CHECK(cudaErrorInvalidValue))
    CASE("thc", THArgCheck(n < 0, 1, "%d is too many", n))
    CASE("device", at::cuda::CUDAGuard guard(x.get_device() + 1))
    CASE("host", at::cuda::OptionalCUDAGuard guard(device_of(x.cpu())))
    CASE("stream",
         at::cuda::CUDAStreamGuard guard(at::cuda::getStreamFromExternal(cudaStream_t(&n), -1)))
}

int passes(at::Tensor x)
{
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    at::cuda::CUDAStreamGuard stream_guard(at::cuda::getCurrentCUDAStream(x.get_device()));
    int evaluated = 0;
    TORCH_CHECK(++evaluated, evaluated += 100)
    TORCH_CHECK_GE(++evaluated, 2) << (evaluated += 100);
    try {
        TORCH_CHECK_INDEX(false, "caught");
    } catch (const c10::Error &error) {
        evaluated += error.msg() == "caught";
    }
    return evaluated;
}

void warn(int n)
{
    TORCH_WARN_ONCE("first ", n);
    TORCH_WARN("each ", n);
}

std::string printed(at::Tensor x)
{
    std::ostringstream out;
    out << x.sizes() << ' ' << x.scalar_type() << ' ' << at::BFloat16(1.5f) << std::endl;
    return out.str();
}

extern THCState *state;

bool uses_thc_state()
{
    void *memory = THCudaMalloc(at::globalContext().lazyInitCUDA(), 4);
    THCudaCheck(cudaMemsetAsync(memory, 0, 4, THCState_getCurrentStream(state)));
    THCudaFree(state, memory);
    return memory;
}

int processors() { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; }

void square(at::Tensor y, at::Tensor x)
{
    float one = 1, zero = 0, *in = x.data_ptr<float>(), *out = y.data_ptr<float>();
    int n = x.size(0);
    TORCH_CUDABLAS_CHECK(cublasSgemm(at::cuda::getCurrentCUDABlasHandle(), CUBLAS_OP_N, CUBLAS_OP_N,
                                     n, n, n, &one, in, n, in, n, &zero, out, n));
}
