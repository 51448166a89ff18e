/* The intrinsics that treat a word as two halfwords or four bytes. Every file includes them and few
 * use them, so they are macros, which cost nothing to parse. */
#ifndef KB_SIMD_H
#define KB_SIMD_H

namespace __kb
{

enum class Part { add, sub, neg, distance, avg, hadd, min, max, eq, ne, lt, le, gt, ge };

template <class Element> class Simd
{
    static constexpr int bits = 8 * sizeof(Element), ones = (1 << bits) - 1;
    static constexpr int low = Element(-1) < 0 ? -(1 << (bits - 1)) : 0, high = low + ones;

    static int apply(Part operation, int a, int b)
    {
        switch (operation) {
        case Part::add: return a + b;
        case Part::sub: return a - b;
        case Part::neg: return -a;
        case Part::distance: return a < b ? b - a : a - b;
        case Part::avg: return (a + b + (a + b >= 0)) >> 1;
        case Part::hadd: return (a + b) >> 1;
        case Part::min: return a < b ? a : b;
        case Part::max: return a < b ? b : a;
        case Part::eq: return a == b;
        case Part::ne: return a != b;
        case Part::lt: return a < b;
        case Part::le: return a <= b;
        case Part::gt: return a > b;
        default: return a >= b;
        }
    }

public:
#define KB_FORM(name, term)                                                        \
    template <Part operation> static unsigned name(unsigned x, unsigned y = 0)     \
    {                                                                              \
        unsigned word = 0;                                                         \
        for (int shift = 0; shift < 32; shift += bits) {                           \
            int part = apply(operation, Element(x >> shift), Element(y >> shift)); \
            word += term;                                                          \
        }                                                                          \
        return word;                                                               \
    }
    KB_FORM(wrapped, unsigned(part &ones) << shift)
    KB_FORM(saturated, unsigned((part < low ? low : part > high ? high : part) & ones) << shift)
    KB_FORM(masks, unsigned(-part &ones) << shift)
    KB_FORM(summed, part)
#undef KB_FORM
};

} // namespace __kb

#define __vadd2 __kb::Simd<signed short>::wrapped<__kb::Part::add>
#define __vadd4 __kb::Simd<signed char>::wrapped<__kb::Part::add>
#define __vaddss2 __kb::Simd<signed short>::saturated<__kb::Part::add>
#define __vaddss4 __kb::Simd<signed char>::saturated<__kb::Part::add>
#define __vsub2 __kb::Simd<signed short>::wrapped<__kb::Part::sub>
#define __vsub4 __kb::Simd<signed char>::wrapped<__kb::Part::sub>
#define __vsubss2 __kb::Simd<signed short>::saturated<__kb::Part::sub>
#define __vsubss4 __kb::Simd<signed char>::saturated<__kb::Part::sub>
#define __vneg2 __kb::Simd<signed short>::wrapped<__kb::Part::neg>
#define __vneg4 __kb::Simd<signed char>::wrapped<__kb::Part::neg>
#define __vnegss2 __kb::Simd<signed short>::saturated<__kb::Part::neg>
#define __vnegss4 __kb::Simd<signed char>::saturated<__kb::Part::neg>
#define __vabs2 __kb::Simd<signed short>::wrapped<__kb::Part::distance>
#define __vabs4 __kb::Simd<signed char>::wrapped<__kb::Part::distance>
#define __vabsss2 __kb::Simd<signed short>::saturated<__kb::Part::distance>
#define __vabsss4 __kb::Simd<signed char>::saturated<__kb::Part::distance>
#define __vaddus2 __kb::Simd<unsigned short>::saturated<__kb::Part::add>
#define __vaddus4 __kb::Simd<unsigned char>::saturated<__kb::Part::add>
#define __vsubus2 __kb::Simd<unsigned short>::saturated<__kb::Part::sub>
#define __vsubus4 __kb::Simd<unsigned char>::saturated<__kb::Part::sub>
#define __vhaddu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::hadd>
#define __vhaddu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::hadd>
#define __vcmpeq2 __kb::Simd<unsigned short>::masks<__kb::Part::eq>
#define __vcmpeq4 __kb::Simd<unsigned char>::masks<__kb::Part::eq>
#define __vseteq2 __kb::Simd<unsigned short>::wrapped<__kb::Part::eq>
#define __vseteq4 __kb::Simd<unsigned char>::wrapped<__kb::Part::eq>
#define __vcmpne2 __kb::Simd<unsigned short>::masks<__kb::Part::ne>
#define __vcmpne4 __kb::Simd<unsigned char>::masks<__kb::Part::ne>
#define __vsetne2 __kb::Simd<unsigned short>::wrapped<__kb::Part::ne>
#define __vsetne4 __kb::Simd<unsigned char>::wrapped<__kb::Part::ne>
#define __vabsdiffs2 __kb::Simd<signed short>::wrapped<__kb::Part::distance>
#define __vabsdiffs4 __kb::Simd<signed char>::wrapped<__kb::Part::distance>
#define __vabsdiffu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::distance>
#define __vabsdiffu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::distance>
#define __vsads2 __kb::Simd<signed short>::summed<__kb::Part::distance>
#define __vsads4 __kb::Simd<signed char>::summed<__kb::Part::distance>
#define __vsadu2 __kb::Simd<unsigned short>::summed<__kb::Part::distance>
#define __vsadu4 __kb::Simd<unsigned char>::summed<__kb::Part::distance>
#define __vavgs2 __kb::Simd<signed short>::wrapped<__kb::Part::avg>
#define __vavgs4 __kb::Simd<signed char>::wrapped<__kb::Part::avg>
#define __vavgu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::avg>
#define __vavgu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::avg>
#define __vmins2 __kb::Simd<signed short>::wrapped<__kb::Part::min>
#define __vmins4 __kb::Simd<signed char>::wrapped<__kb::Part::min>
#define __vminu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::min>
#define __vminu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::min>
#define __vmaxs2 __kb::Simd<signed short>::wrapped<__kb::Part::max>
#define __vmaxs4 __kb::Simd<signed char>::wrapped<__kb::Part::max>
#define __vmaxu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::max>
#define __vmaxu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::max>
#define __vcmplts2 __kb::Simd<signed short>::masks<__kb::Part::lt>
#define __vcmplts4 __kb::Simd<signed char>::masks<__kb::Part::lt>
#define __vcmpltu2 __kb::Simd<unsigned short>::masks<__kb::Part::lt>
#define __vcmpltu4 __kb::Simd<unsigned char>::masks<__kb::Part::lt>
#define __vsetlts2 __kb::Simd<signed short>::wrapped<__kb::Part::lt>
#define __vsetlts4 __kb::Simd<signed char>::wrapped<__kb::Part::lt>
#define __vsetltu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::lt>
#define __vsetltu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::lt>
#define __vcmples2 __kb::Simd<signed short>::masks<__kb::Part::le>
#define __vcmples4 __kb::Simd<signed char>::masks<__kb::Part::le>
#define __vcmpleu2 __kb::Simd<unsigned short>::masks<__kb::Part::le>
#define __vcmpleu4 __kb::Simd<unsigned char>::masks<__kb::Part::le>
#define __vsetles2 __kb::Simd<signed short>::wrapped<__kb::Part::le>
#define __vsetles4 __kb::Simd<signed char>::wrapped<__kb::Part::le>
#define __vsetleu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::le>
#define __vsetleu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::le>
#define __vcmpgts2 __kb::Simd<signed short>::masks<__kb::Part::gt>
#define __vcmpgts4 __kb::Simd<signed char>::masks<__kb::Part::gt>
#define __vcmpgtu2 __kb::Simd<unsigned short>::masks<__kb::Part::gt>
#define __vcmpgtu4 __kb::Simd<unsigned char>::masks<__kb::Part::gt>
#define __vsetgts2 __kb::Simd<signed short>::wrapped<__kb::Part::gt>
#define __vsetgts4 __kb::Simd<signed char>::wrapped<__kb::Part::gt>
#define __vsetgtu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::gt>
#define __vsetgtu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::gt>
#define __vcmpges2 __kb::Simd<signed short>::masks<__kb::Part::ge>
#define __vcmpges4 __kb::Simd<signed char>::masks<__kb::Part::ge>
#define __vcmpgeu2 __kb::Simd<unsigned short>::masks<__kb::Part::ge>
#define __vcmpgeu4 __kb::Simd<unsigned char>::masks<__kb::Part::ge>
#define __vsetges2 __kb::Simd<signed short>::wrapped<__kb::Part::ge>
#define __vsetges4 __kb::Simd<signed char>::wrapped<__kb::Part::ge>
#define __vsetgeu2 __kb::Simd<unsigned short>::wrapped<__kb::Part::ge>
#define __vsetgeu4 __kb::Simd<unsigned char>::wrapped<__kb::Part::ge>

#endif
