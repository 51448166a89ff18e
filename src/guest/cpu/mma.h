/* The tensor cores' wmma. It compiles, and refuses when it is reached. */
#ifndef __CUDA_MMA_H__
#define __CUDA_MMA_H__

#include "cuda_bf16.h"
#include "cuda_fp16.h"
#include "kb_unsupported.h"

namespace nvcuda::wmma
{

struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;

enum layout_t { mem_row_major, mem_col_major };

namespace precision
{
struct tf32;
}

namespace experimental
{
namespace precision
{
struct u4;
struct s4;
struct b1;
} // namespace precision
enum bmmaBitOp { bmmaBitOpXOR = 1, bmmaBitOpAND = 2 };
enum bmmaAccumulateOp { bmmaAccumulateOpPOPC = 1 };
} // namespace experimental

template <class Value> struct __stored {
    using Type = Value;
};
template <> struct __stored<precision::tf32> {
    using Type = float;
};
template <> struct __stored<experimental::precision::u4> {
    using Type = unsigned;
};
template <> struct __stored<experimental::precision::s4> {
    using Type = int;
};
template <> struct __stored<experimental::precision::b1> {
    using Type = unsigned;
};

/* Only the functions below give the elements a meaning, so their count matters to no result. */
template <class Use, int m, int n, int k, class Value, class Layout = void> struct fragment {
    using element_type = typename __stored<Value>::Type;
    using storage_element_type = element_type;
    enum {
        num_elements = std::is_same_v<Use, accumulator> ? m * n / warpSize
        : std::is_same_v<Value, __half> ? 16
                                        : (std::is_same_v<Use, matrix_a> ? m : n) * k / warpSize,
        num_storage_elements = num_elements,
    };
    element_type x[num_elements];
};

KB_REFUSED(void, fill_fragment, "the tensor cores' wmma::fill_fragment")
KB_REFUSED(void, load_matrix_sync, "the tensor cores' wmma::load_matrix_sync")
KB_REFUSED(void, store_matrix_sync, "the tensor cores' wmma::store_matrix_sync")
KB_REFUSED(void, mma_sync, "the tensor cores' wmma::mma_sync")
KB_REFUSED(void, bmma_sync, "the tensor cores' wmma::bmma_sync")
KB_REFUSED(float, __float_to_tf32, "the tensor cores' wmma::__float_to_tf32")

} // namespace nvcuda::wmma

#endif
