/* Complex numbers as float2 and double2: x is the real part and y the imaginary. */
#ifndef CU_COMPLEX_H_
#define CU_COMPLEX_H_

#include "cuda_runtime.h"

typedef float2 cuFloatComplex, cuComplex;
typedef double2 cuDoubleComplex;

#define KB_COMPLEX(Complex, Real, suffix)                                                   \
    inline Complex make_##Complex(Real real, Real imaginary) { return {real, imaginary}; }  \
    inline Real cuCreal##suffix(Complex a) { return a.x; }                                  \
    inline Real cuCimag##suffix(Complex a) { return a.y; }                                  \
    inline Real cuCabs##suffix(Complex a) { return std::hypot(a.x, a.y); }                  \
    inline Complex cuConj##suffix(Complex a) { return {a.x, -a.y}; }                        \
    inline Complex cuCadd##suffix(Complex a, Complex b) { return {a.x + b.x, a.y + b.y}; }  \
    inline Complex cuCsub##suffix(Complex a, Complex b) { return {a.x - b.x, a.y - b.y}; }  \
    inline Complex cuCmul##suffix(Complex a, Complex b)                                     \
    {                                                                                       \
        return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x};                              \
    }                                                                                       \
    inline Complex cuCfma##suffix(Complex a, Complex b, Complex c)                          \
    {                                                                                       \
        return cuCadd##suffix(cuCmul##suffix(a, b), c);                                     \
    }                                                                                       \
    inline Complex cuCdiv##suffix(Complex a, Complex b)                                     \
    {                                                                                       \
        /* Dividing by the length twice, since its square may overflow. */                  \
        Real length = cuCabs##suffix(b);                                                    \
        return cuCmul##suffix({a.x / length, a.y / length}, {b.x / length, -b.y / length}); \
    }
KB_COMPLEX(cuFloatComplex, float, f)
KB_COMPLEX(cuDoubleComplex, double, )
#undef KB_COMPLEX

inline cuComplex make_cuComplex(float real, float imaginary) { return {real, imaginary}; }
inline cuDoubleComplex cuComplexFloatToDouble(cuFloatComplex a) { return {a.x, a.y}; }
inline cuFloatComplex cuComplexDoubleToFloat(cuDoubleComplex a) { return {float(a.x), float(a.y)}; }

#endif
