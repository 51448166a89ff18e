/* The intrinsics that treat a word as two halfwords or four bytes. Every file includes them and few
 * use them, so they are templates, which cost little until they are called. */
#ifndef KB_SIMD_H
#define KB_SIMD_H

namespace __kb
{

enum class Simd { add, sub, neg, abs, absdiff, avg, hadd, min, max, eq, ne, lt, le, gt, ge };
enum class Parts { wrapped, saturated, masks, summed };

template <Simd operation, Parts parts, bool is_signed, int bits> struct Packed {
    static unsigned run(unsigned x, unsigned y)
    {
        constexpr int ones = (1 << bits) - 1, low = is_signed ? -(1 << (bits - 1)) : 0,
                      high = low + ones;
        unsigned word = 0;
        for (int shift = 0; shift < 32; shift += bits) {
            int part = apply(int(((x >> shift) - low) & ones) + low,
                             int(((y >> shift) - low) & ones) + low);
            if (parts == Parts::saturated) part = part < low ? low : part > high ? high : part;
            if (parts == Parts::masks) part = -part;
            word += parts == Parts::summed ? part : unsigned(part & ones) << shift;
        }
        return word;
    }

    static int apply(int a, int b)
    {
        switch (operation) {
        case Simd::add: return a + b;
        case Simd::sub: return a - b;
        case Simd::neg: return -a;
        case Simd::abs:
        case Simd::absdiff: return a < b ? b - a : a - b;
        case Simd::avg: return (a + b + (a + b >= 0)) >> 1;
        case Simd::hadd: return (a + b) >> 1;
        case Simd::min: return a < b ? a : b;
        case Simd::max: return a < b ? b : a;
        case Simd::eq: return a == b;
        case Simd::ne: return a != b;
        case Simd::lt: return a < b;
        case Simd::le: return a <= b;
        case Simd::gt: return a > b;
        case Simd::ge: return a >= b;
        }
    }
};

} // namespace __kb

#define KB_WIDTH(name, operation, parts, is_signed, width)                                       \
    template <int bits = width> unsigned name(unsigned x, unsigned y = 0)                        \
    {                                                                                            \
        return __kb::Packed<__kb::Simd::operation, __kb::Parts::parts, is_signed, bits>::run(x,  \
                                                                                             y); \
    }
#define KB_SIMD(stem, ...) \
    KB_WIDTH(__v##stem##2, __VA_ARGS__, 16) KB_WIDTH(__v##stem##4, __VA_ARGS__, 8)
#define KB_SIGNS(stem, ...) KB_SIMD(stem##s, __VA_ARGS__, true) KB_SIMD(stem##u, __VA_ARGS__, false)
#define KB_ORDER(word) KB_SIGNS(cmp##word, word, masks) KB_SIGNS(set##word, word, wrapped)
KB_SIMD(add, add, wrapped, true)
KB_SIMD(addss, add, saturated, true)
KB_SIMD(sub, sub, wrapped, true)
KB_SIMD(subss, sub, saturated, true)
KB_SIMD(neg, neg, wrapped, true)
KB_SIMD(negss, neg, saturated, true)
KB_SIMD(abs, abs, wrapped, true)
KB_SIMD(absss, abs, saturated, true)
KB_SIMD(addus, add, saturated, false)
KB_SIMD(subus, sub, saturated, false)
KB_SIMD(haddu, hadd, wrapped, false)
KB_SIMD(cmpeq, eq, masks, false)
KB_SIMD(cmpne, ne, masks, false)
KB_SIMD(seteq, eq, wrapped, false)
KB_SIMD(setne, ne, wrapped, false)
KB_SIGNS(absdiff, absdiff, wrapped)
KB_SIGNS(sad, absdiff, summed)
KB_SIGNS(avg, avg, wrapped)
KB_SIGNS(min, min, wrapped)
KB_SIGNS(max, max, wrapped)
KB_ORDER(lt)
KB_ORDER(le)
KB_ORDER(gt)
KB_ORDER(ge)
#undef KB_WIDTH
#undef KB_SIMD
#undef KB_SIGNS
#undef KB_ORDER

#endif
