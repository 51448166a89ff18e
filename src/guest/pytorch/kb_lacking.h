/* ATen's common operations that the stand-in lacks. They are declared so that a source which uses
 * one still compiles, and only the functions that can reach it are refused: see KB_GUEST_LACKS. */
#pragma once

#include "kb_operate.h"

/* Each of these takes a tensor first, so it is both a method and a function. X's first argument is
 * the result's type. */
// clang-format off
#define KB_LACKING_OPERATIONS(X) \
    KB_EACH_OF(X, softmax, log_softmax, logsumexp, norm, var, std, count_nonzero, nansum) \
    KB_EACH_OF(X, addbmm, addbmm_, addr, inner, kron, vdot, dot, outer) \
    KB_EACH_OF(X, addcmul, addcmul_, addcdiv, addcdiv_, lerp, lerp_, cross, inverse) \
    KB_EACH_OF(X, tril, tril_, triu, triu_, diag, diag_embed, trace, det) \
    KB_EACH_OF(X, flip, roll, rot90, repeat_interleave, diff, bincount, histc, searchsorted) \
    KB_EACH_OF(X, index_copy, index_copy_, index_fill, index_fill_, take, take_along_dim, masked_scatter_, scatter_reduce_) \
    KB_EACH_OF(X, uniform_, normal_, random_, bernoulli, bernoulli_, exponential_, multinomial, fill_diagonal_) \
    KB_EACH_OF(X, sinh, cosh, erfc, erfinv, lgamma, frac, nan_to_num, nan_to_num_) \
    KB_EACH_OF(X, conj, real, imag, angle, isclose, argwhere, cholesky, logit) \
    X(__kb::Pair, median) X(__kb::Pair, kthvalue) X(__kb::Pair, cummax) X(__kb::Pair, cummin) \
    X(__kb::Pair, aminmax) X(__kb::Pair, var_mean) X(__kb::Pair, std_mean)

/* These are only methods. */
#define KB_LACKING_METHODS(X) \
    KB_EACH_OF(X, grad, backward, retain_grad, record_stream, to_sparse, to_dense, indices, values)

/* These are only functions, and also take a tensor first. */
#define KB_LACKING_FUNCTIONS(X) \
    KB_EACH_OF(X, conv1d, conv2d, conv3d, conv_transpose1d, conv_transpose2d, conv_transpose3d, convolution, linear) \
    KB_EACH_OF(X, max_pool1d, max_pool2d, max_pool3d, avg_pool1d, avg_pool2d, avg_pool3d, adaptive_avg_pool2d, adaptive_avg_pool3d) \
    KB_EACH_OF(X, batch_norm, layer_norm, group_norm, instance_norm, rms_norm, dropout, embedding, scaled_dot_product_attention) \
    KB_EACH_OF(X, gelu, glu, celu, selu, softplus, mish, hardtanh, hardswish) \
    KB_EACH_OF(X, hardsigmoid, log_sigmoid, mse_loss, cross_entropy_loss, cosine_similarity, cdist, one_hot, bucketize) \
    KB_EACH_OF(X, pad, reflection_pad2d, grid_sampler, im2col, col2im, pixel_shuffle, upsample_nearest2d, upsample_bilinear2d) \
    KB_EACH_OF(X, rand_like, randn_like, randint_like, linalg_norm, linalg_inv, tensordot, fft_rfft, fft_irfft) \
    X(__kb::Pair, _unique) X(__kb::Triple, _unique2) X(__kb::Triple, unique_dim) \
    X(__kb::Triple, unique_consecutive) X(__kb::Triple, svd)

/* These take something else first. */
#define KB_LACKING_FACTORIES(X) \
    X(IntArrayRef, rand) X(IntArrayRef, randn) X(int64_t, randint) X(int64_t, randperm) \
    X(double, normal) X(uint64_t, manual_seed) X(__kb::Word, einsum) X(TensorList, hstack) \
    X(TensorList, vstack)

#define KB_EACH_OF(X, a, b, c, d, e, f, g, h) \
    X(Tensor, a) X(Tensor, b) X(Tensor, c) X(Tensor, d) X(Tensor, e) X(Tensor, f) X(Tensor, g) X(Tensor, h)
// clang-format on

#define X(type, name) KB_DECLARE_LACK(at__##name);
KB_LACKING_OPERATIONS(X)
KB_LACKING_METHODS(X)
KB_LACKING_FUNCTIONS(X)
KB_LACKING_FACTORIES(X)
#undef X

namespace __kb
{

using Triple = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

struct Anything { /* A parameter that accepts any argument, even one in braces. */
    template <class... T> Anything(const T &...) {}
};

} // namespace __kb

#define KB_ANYTHING                                                                     \
    __kb::Anything = {}, __kb::Anything = {}, __kb::Anything = {}, __kb::Anything = {}, \
    __kb::Anything = {}, __kb::Anything = {}, __kb::Anything = {}, __kb::Anything = {}
#define KB_LACK(symbol, name)                                           \
    {                                                                   \
        __kb::refer_to(symbol);                                         \
        __kb::raise("kernbind's stand-in for PyTorch lacks at::" name); \
    }
#define KB_LACKING_METHOD(Result, name) \
    template <class R = Result> R name(KB_ANYTHING) const KB_LACK(kb_lacks_at__##name, #name)
#define KB_LACKING_FUNCTION(Result, name) \
    KB_RETURNS(Result) name(const Tensor &, KB_ANYTHING) KB_LACK(kb_lacks_at__##name, #name)
#define KB_LACKING_FACTORY(First, name) \
    KB_RETURNS(Tensor) name(First, KB_ANYTHING) KB_LACK(kb_lacks_at__##name, #name)
