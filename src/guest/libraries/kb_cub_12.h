/* What CUDA 13 removed from CUB: see compile/emulated/cuda_12.c. */
#pragma once

#if defined(__CUDACC__) && __CUDACC_VER_MAJOR__ >= 13
namespace cub
{

#define KB_FUNCTOR(Name, result)                                                        \
    struct Name {                                                                       \
        template <class Left, class Right>                                              \
        __host__ __device__ auto operator()(const Left &left, const Right &right) const \
        {                                                                               \
            return result;                                                              \
        }                                                                               \
    };
KB_FUNCTOR(Sum, left + right)
KB_FUNCTOR(Max, right > left ? right : left)
KB_FUNCTOR(Min, right < left ? right : left)
KB_FUNCTOR(Equality, left == right)
KB_FUNCTOR(Inequality, left != right)
#undef KB_FUNCTOR

} // namespace cub
#endif
