// Template parameters inside other types. The source instantiates what the tests need, because
// these headers compile slowly. A wrong deduction would show as a wrong dtype or an error.
#include <complex>
#include <cuda/std/complex>
#include <thrust/complex.h>

template <class T> using Complex = cuda::std::complex<T>;

template <class T> __global__ void scale(Complex<T> *y, const cuda::std::complex<T> *x, T by)
{
    y[threadIdx.x] = x[threadIdx.x] * by;
}
template <class T> __global__ void norm(T *y, const Complex<T> *x, int size)
{
    y[threadIdx.x] = cuda::std::norm(x[threadIdx.x]) + size;
}

template <class T, int N> struct Pack {
    T v[N];
};
template <class T> __global__ void second(T *y, const Pack<T, 2> *x)
{
    y[threadIdx.x] = x[threadIdx.x].v[1];
}
template <class T> __global__ void reverse(Pack<T, 2> *x) { *x = {x->v[1], x->v[0]}; }

template <class T> T real(const std::complex<T> *z, std::complex<T> by) { return (*z * by).real(); }
template <class T> __global__ void square(thrust::complex<T> *y, const thrust::complex<T> *x)
{
    y[threadIdx.x] = x[threadIdx.x] * x[threadIdx.x];
}

template __global__ void scale(Complex<float> *, const Complex<float> *, float);
template __global__ void norm(double *, const Complex<double> *, int);
template __global__ void second(int *, const Pack<int, 2> *);
template __global__ void reverse(Pack<int, 2> *);
template float real(const std::complex<float> *, std::complex<float>);
template __global__ void square(thrust::complex<float> *, const thrust::complex<float> *);
