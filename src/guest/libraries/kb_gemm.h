/* d = epilogue(alpha * a * b + beta * c): the one product behind cuBLAS's and cuBLASLt's calls.
 *
 * Tile    one thread owns a 128x96 tile of d, and walks k in steps of 96. Tiles are
 *         spread over the cores.
 * Step    copies its parts of a and b to the stack, widened to the type of the sums. After that,
 *         neither the elements' types nor the layouts matter.
 * Patch   two vectors of rows by six columns of sums stay in registers through a step.
 * Edges   the copies are padded with zeros to whole patches. */
#ifndef KB_GEMM_H
#define KB_GEMM_H

#include "cublas_api.h"

namespace __kb::blas
{

/* Steps count elements. A `listed` matrix's data is an array of pointers, one for each batch. */
struct Matrix {
    const void *data;
    cudaDataType type;
    long long row_step, column_step, batch_step;
    bool listed;

    Matrix transposed() const { return {data, type, column_step, row_step, batch_step, listed}; }

    template <class Element> Element *at(long long batch, long long row, long long column) const
    {
        Element *first =
            listed ? ((Element *const *)data)[batch] : (Element *)data + batch * batch_step;
        return first + row * row_step + column * column_step;
    }

    double get(long long batch, long long row, long long column) const
    {
        switch (type) {
        case CUDA_R_16F: return __half2float(*at<__half>(batch, row, column));
        case CUDA_R_16BF: return __bfloat162float(*at<__nv_bfloat16>(batch, row, column));
        case CUDA_R_64F: return *at<double>(batch, row, column);
        case CUDA_R_32I: return *at<int>(batch, row, column);
        default: return *at<float>(batch, row, column);
        }
    }

    template <class Sum> void set(long long batch, long long row, long long column, Sum x) const
    {
        if (type == CUDA_R_16F)
            *at<__half>(batch, row, column) = __float2half(float(x));
        else if (type == CUDA_R_16BF)
            *at<__nv_bfloat16>(batch, row, column) = __float2bfloat16(float(x));
        else if (type == CUDA_R_32F)
            *at<float>(batch, row, column) = float(x);
        else
            *at<Sum>(batch, row, column) = x;
    }
};

/* One on the host is read at the call, and one on the device when the product runs. */
class Scalar
{
public:
    Scalar(double x = 0) : value(x) {}
    Scalar(const void *address, cudaDataType type, bool on_device) : place{address, type}
    {
        if (!on_device) *this = get();
    }
    double get() const { return place.data ? place.get(0, 0, 0) : value; }

private:
    Matrix place = {};
    double value = 0;
};

enum class Activation { none, relu, gelu, relu_gradient, gelu_gradient };

struct Product {
    long long m, n, k, batches;
    Scalar alpha, beta;
    Matrix a, b, c, d;
    Matrix bias; /* A column; absent if its data is null. */
    Activation activation;
    Matrix aux; /* GELU's input, or a bit for each of ReLU's: written forward, read backward. */
};

constexpr int tile_rows = 128, tile_columns = 96, tile_depth = 96, patch_columns = 6;

template <class Sum, int vector_bytes> class Tile
{
public:
    Tile(const Product &product, long long index) : p(product)
    {
        long long down = (p.m + tile_rows - 1) / tile_rows;
        long long across = (p.n + tile_columns - 1) / tile_columns;
        batch = index / down / across;
        top = index % down * tile_rows;
        left = index / down % across * tile_columns;
        rows = int((std::min<long long>)(p.m - top, tile_rows));
        columns = int((std::min<long long>)(p.n - left, tile_columns));
    }

    /* As in BLAS, a factor of zero means that its matrices are not read. */
    void compute()
    {
        Sum alpha = narrowed(p.alpha.get()), beta = narrowed(p.beta.get());
        memset(sums, 0,
               (columns + patch_columns - 1) / patch_columns * patch_columns * sizeof *sums);
        for (long long start = 0; alpha != 0 && start < p.k; start += tile_depth) {
            int depth = int((std::min<long long>)(p.k - start, tile_depth));
            copy<patch_rows>(a, p.a, top, rows, start, depth);
            copy<patch_columns>(b, p.b.transposed(), left, columns, start, depth);
            for (int row = 0; row < rows; row += patch_rows)
                for (int column = 0; column < columns; column += patch_columns)
                    add_patch(row, column, depth);
        }
        for (int j = 0; j < columns; j++)
            for (int i = 0; i < rows; i++) {
                Sum x = alpha * sums[j][i];
                if (beta != 0) x += beta * narrowed(p.c.get(batch, top + i, left + j));
                if (p.bias.data) x += narrowed(p.bias.get(batch, top + i, 0));
                if (p.activation != Activation::none) x = activate(x, top + i, left + j);
                p.d.set(batch, top + i, left + j, x);
            }
    }

private:
    typedef Sum Vector __attribute__((vector_size(vector_bytes)));
    static constexpr int lanes = vector_bytes / sizeof(Sum), patch_rows = 2 * lanes;
    static_assert(tile_rows % patch_rows == 0 && tile_columns % patch_columns == 0);
    static_assert(tile_rows % 8 == 0, "two tiles must not share a byte of ReLU's mask");

    const Product &p;
    long long batch, top, left;
    int rows, columns;
    alignas(vector_bytes) Sum sums[tile_columns][tile_rows];
    alignas(vector_bytes) Sum a[tile_rows / patch_rows][tile_depth][patch_rows];
    Sum b[tile_columns / patch_columns][tile_depth][patch_columns];

    /* Integer sums are unsigned, so that they wrap. */
    static Sum narrowed(double x) { return std::is_integral_v<Sum> ? Sum(int(x)) : Sum(x); }
    static Sum widened(__half x) { return __half2float(x); }
    static Sum widened(__nv_bfloat16 x) { return __bfloat162float(x); }
    static Sum widened(signed char x) { return x; }
    static Sum widened(Sum x) { return x; }

    template <int width, class Element>
    static void copy_from(Sum (*to)[tile_depth][width], const Element *from, const Matrix &matrix,
                          int count, int depth)
    {
        for (; count > 0; count -= width, to++, from += width * matrix.row_step) {
            int used = count < width ? count : width;
            if (used < width) memset(to, 0, depth * sizeof **to);
            for (int step = 0; step < depth; step++)
                for (int i = 0; i < used; i++)
                    (*to)[step][i] = widened(from[i * matrix.row_step + step * matrix.column_step]);
        }
    }

    template <int width>
    void copy(Sum (*to)[tile_depth][width], const Matrix &from, long long first, int count,
              long long start, int depth) const
    {
        auto copy_as = [&](auto element) {
            copy_from<width>(to, from.at<decltype(element)>(batch, first, start), from, count,
                             depth);
        };
        if constexpr (std::is_same_v<Sum, float>) {
            if (from.type == CUDA_R_16F) return copy_as(__half());
            if (from.type == CUDA_R_16BF) return copy_as(__nv_bfloat16());
        }
        if (from.type == CUDA_R_8I) return copy_as((signed char)0);
        copy_as(Sum());
    }

    void add_patch(int row, int column, int depth)
    {
        Vector upper[patch_columns] = {}, lower[patch_columns] = {};
        for (int step = 0; step < depth; step++) {
            const Vector *own = (const Vector *)a[row / patch_rows][step];
            const Sum *factors = b[column / patch_columns][step];
            for (int j = 0; j < patch_columns; j++) {
                upper[j] += own[0] * factors[j];
                lower[j] += own[1] * factors[j];
            }
        }
        for (int j = 0; j < patch_columns; j++) {
            *(Vector *)&sums[column + j][row] += upper[j];
            *(Vector *)&sums[column + j][row + lanes] += lower[j];
        }
    }

    /* cuBLASLt's GELU is the form with tanh. */
    Sum activate(Sum x, long long row, long long column) const
    {
        constexpr double scale = 0.7978845608028654, cubic = 0.044715;
        bool backward = p.activation >= Activation::relu_gradient;
        if (p.activation == Activation::gelu || p.activation == Activation::gelu_gradient) {
            if (!backward && p.aux.data) p.aux.set(batch, row, column, x);
            double in = backward ? p.aux.get(batch, row, column) : x;
            double curve = tanh(scale * (in + cubic * in * in * in));
            double slope = (1 - curve * curve) * scale * (1 + 3 * cubic * in * in);
            return Sum(0.5 * x * (1 + curve + (backward ? in * slope : 0)));
        }
        if (p.aux.data) {
            long long bit = batch * p.aux.batch_step + column * p.aux.column_step + row;
            unsigned char &byte = ((unsigned char *)p.aux.data)[bit / 8];
            if (backward) return byte >> bit % 8 & 1 ? x : 0;
            byte = (bit % 8 ? byte : 0) | (x >= 0) << bit % 8;
        }
        return x < 0 ? 0 : x;
    }
};

#ifdef __x86_64__
template <class Sum>
__attribute__((target("avx2,fma"), flatten)) void compute_with_avx2(const Product &p,
                                                                    long long index)
{
    Tile<Sum, 32>(p, index).compute();
}
#endif

template <class Sum> void compute(const Product &p, long long index)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return compute_with_avx2<Sum>(p, index);
#endif
    Tile<Sum, 16>(p, index).compute();
}

inline long long element_size(cudaDataType type)
{
    if (type == CUDA_R_8I) return 1;
    return type == CUDA_R_16F || type == CUDA_R_16BF ? 2 : type == CUDA_R_64F ? 8 : 4;
}

/* Validates the bounds of each batch of a matrix. If it is written, tells the checker so. */
inline void reach(Matrix matrix, long long batches, long long rows, long long columns, bool writes)
{
    if (!rows || !columns) return;
    long long size = element_size(matrix.type), down = (rows - 1) * matrix.row_step * size,
              across = (columns - 1) * matrix.column_step * size;
    if (matrix.listed) __kb::reach(matrix.data, batches * sizeof(void *), false);
    for (long long batch = 0; batch < batches; batch++) {
        const char *all = static_cast<const char *>(matrix.data),
                   *first = matrix.listed ? matrix.at<char>(batch, 0, 0)
                                          : all + batch * matrix.batch_step * size,
                   *lowest = first + (down < 0 ? down : 0);
        size_t extent = size_t(llabs(down) + across + size);
        __kb::reach(lowest, extent, writes);
        if (!matrix.listed && batch && lowest > all)
            __kb::reach(all, size_t(lowest - all) + extent, writes);
        long long run = matrix.row_step == 1 ? rows : 1;
        for (long long column = 0; writes && column < columns; column++)
            for (long long row = 0; row < rows; row += run)
                note_written(first + (row * matrix.row_step + column * matrix.column_step) * size,
                             size_t(run * size));
    }
}

inline void reach(const Product &p)
{
    if (p.alpha.get() != 0) {
        reach(p.a, p.batches, p.m, p.k, false);
        reach(p.b, p.batches, p.k, p.n, false);
    }
    if (p.beta.get() != 0) reach(p.c, p.batches, p.m, p.n, false);
    if (p.bias.data) reach(p.bias, p.batches, p.m, 1, false);
    bool writes_aux = p.activation < Activation::relu_gradient;
    if (p.aux.data &&
        (p.activation == Activation::gelu || p.activation == Activation::gelu_gradient))
        reach(p.aux, p.batches, p.m, p.n, writes_aux);
    else if (p.aux.data)
        reach({p.aux.data, CUDA_R_8I, 1, p.aux.column_step / 8, p.aux.batch_step / 8}, p.batches,
              (p.m + 7) / 8, p.n, writes_aux);
    if (p.d.column_step == 1 && p.d.row_step > 1)
        reach(p.d.transposed(), p.batches, p.n, p.m, true);
    else
        reach(p.d, p.batches, p.m, p.n, true);
}

template <class Sum> void multiply(const Product &p, cudaStream_t)
{
    long long tiles =
        (p.m + tile_rows - 1) / tile_rows * ((p.n + tile_columns - 1) / tile_columns) * p.batches;
    if (!tiles) return;
    reach(p);
    for_each_task(tiles, [&p](long long index) { compute<Sum>(p, index); });
}

/* The type of alpha and beta. The modes that allow a GPU to round its inputs do not oblige it to.
 */
inline cudaDataType scale_type(cublasComputeType_t compute)
{
    switch (compute) {
    case CUBLAS_COMPUTE_16F:
    case CUBLAS_COMPUTE_16F_PEDANTIC: return CUDA_R_16F;
    case CUBLAS_COMPUTE_64F:
    case CUBLAS_COMPUTE_64F_PEDANTIC: return CUDA_R_64F;
    case CUBLAS_COMPUTE_32I:
    case CUBLAS_COMPUTE_32I_PEDANTIC: return CUDA_R_32I;
    default: return CUDA_R_32F;
    }
}

/* Whether cuBLAS multiplies these types. Those that only this back end lacks are refused. */
inline bool has_types(const Product &p, cudaDataType scale, Site site)
{
    cudaDataType in = p.a.type, out = p.d.type;
    if (in == CUDA_C_32F || in == CUDA_C_64F || in == CUDA_C_8I)
        refuse(site, "a cuBLAS product of complex numbers");
    if (in == CUDA_R_8F_E4M3 || in == CUDA_R_8F_E5M2) refuse(site, "a cuBLAS product in fp8");
    if (p.b.type != in || p.c.type != out) return false;
    if (in == CUDA_R_8I) return out == scale && (out == CUDA_R_32I || out == CUDA_R_32F);
    if (scale != CUDA_R_32F) return scale != CUDA_R_32I && in == scale && out == scale;
    return (in == CUDA_R_16F || in == CUDA_R_16BF || in == CUDA_R_32F) &&
           (out == in || out == CUDA_R_32F);
}

inline void multiply_as(cudaDataType scale, const Product &p, cudaStream_t stream)
{
    if (scale == CUDA_R_64F) return multiply<double>(p, stream);
    if (scale == CUDA_R_32I) return multiply<unsigned>(p, stream);
    multiply<float>(p, stream);
}

inline bool is_operation(int operation)
{
    return operation >= CUBLAS_OP_N && operation <= CUBLAS_OP_C;
}

} // namespace __kb::blas

#endif
