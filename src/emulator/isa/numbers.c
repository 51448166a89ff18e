#include "emulator/isa/numbers.h"

typedef struct layout {
    int exponent_bits, fraction_bits;
} layout;

static const layout layouts[] = {[KB_F64] = {11, 52}, [KB_F32] = {8, 23},  [KB_F16] = {5, 10},
                                 [KB_BF16] = {8, 7},  [KB_TF32] = {8, 10}, [KB_E4M3] = {4, 3},
                                 [KB_E5M2] = {5, 2}};

static kb_number_format format_in(u32 recipe) { return (kb_number_format)(recipe >> 4 & 7); }
static kb_rounding rounding_in(u32 recipe) { return (kb_rounding)(recipe & 7); }
static u64 sign_of(layout f) { return 1ull << (f.exponent_bits + f.fraction_bits); }
static u64 infinity_of(layout f) { return sign_of(f) - (1ull << f.fraction_bits); }
/* The exponent of a subnormal's last place. */
static int least_exponent(layout f) { return 2 - (1 << (f.exponent_bits - 1)) - f.fraction_bits; }

static u64 largest_of(kb_number_format format)
{
    /* E4M3 has no infinity. Its last exponent holds numbers, and one NaN. */
    return format == KB_E4M3 ? 0x7e : infinity_of(layouts[format]) - 1;
}

static int width_of(u128 x) /* `x` is not 0. */
{
    return x >> 64 ? 128 - __builtin_clzll((u64)(x >> 64)) : 64 - __builtin_clzll((u64)x);
}

/* The lowest bit of the result is set if any set bit was shifted out. */
static u128 shift_with_sticky(u128 x, int right)
{
    if (right <= 0) return x << -right;
    return right > 127 ? x != 0 : x >> right | (x << (128 - right) != 0);
}

double kb_decode(u64 bits, kb_number_format format)
{
    if (format == KB_F64) return kb_double_of(bits);
    if (format == KB_F32) return kb_float_of((u32)bits);
    layout f = layouts[format];
    u64 size = bits & (sign_of(f) - 1), unit = 1ull << f.fraction_bits;
    int field = (int)(size >> f.fraction_bits);
    double x = field ? ldexp((double)(size % unit + unit), least_exponent(f) + field - 1)
                     : ldexp((double)size, least_exponent(f));
    if (size > largest_of(format)) x = size == infinity_of(f) ? INFINITY : NAN;
    return bits & sign_of(f) ? -x : x;
}

/* `quarters` has two bits below the last place, of which the lower is sticky. */
static u64 round_quarters(u64 quarters, bool is_negative, kb_rounding rounding)
{
    switch (rounding) {
    case KB_TO_NEAREST: return (quarters + 1 + (quarters >> 2 & 1)) >> 2;
    case KB_TIES_AWAY: return (quarters + 2) >> 2;
    case KB_TO_ODD: return quarters >> 2 | (quarters % 4 != 0);
    default: return (quarters + (rounding == (is_negative ? KB_DOWNWARD : KB_UPWARD) ? 3 : 0)) >> 2;
    }
}

u64 kb_encode_scaled(bool is_negative, u128 size, int exponent, u32 recipe)
{
    layout f = layouts[format_in(recipe)];
    kb_rounding rounding = rounding_in(recipe);
    u64 sign = is_negative ? sign_of(f) : 0, largest = largest_of(format_in(recipe));
    if (!size) return sign;
    int last = exponent + width_of(size) - 1 - f.fraction_bits, least = least_exponent(f);
    if (last < least && !(recipe & KB_FLUSHES)) last = least;
    u64 quarters = (u64)shift_with_sticky(size, last - exponent - 2);
    u64 digits = round_quarters(quarters, is_negative, rounding);
    if (last < least) /* It is flushed, unless it rounds up to the least normal number. */
        return last + 1 == least && digits >> (f.fraction_bits + 1) ? sign | digits / 2 : sign;
    if (last - least < 1 << f.exponent_bits) {
        u64 bits = ((u64)(last - least) << f.fraction_bits) + digits;
        if (bits <= largest) return sign | bits;
    }
    bool overflows = rounding != KB_TO_ODD && round_quarters(3, is_negative, rounding);
    return sign | (largest + (overflows && !(recipe & KB_STAYS_FINITE)));
}

typedef struct scaled { /* size * 2^exponent */
    bool is_negative;
    u128 size;
    int exponent;
} scaled;

static scaled split(double x) /* `x` is finite. The size is 0, or has 53 bits. */
{
    int exponent;
    double fraction = frexp(fabs(x), &exponent);
    return (scaled){signbit(x) != 0, (u64)(fraction * 0x1p53), exponent - 53};
}

u64 kb_encode(double x, u32 recipe)
{
    layout f = layouts[format_in(recipe)];
    if (isnan(x)) return sign_of(f) - 1;
    if (isinf(x))
        return (x < 0 ? sign_of(f) : 0) |
               (largest_of(format_in(recipe)) + !(recipe & KB_STAYS_FINITE));
    scaled s = split(x);
    return kb_encode_scaled(s.is_negative, s.size, s.exponent, recipe);
}

u64 kb_encode_nan(double x, u32 recipe)
{
    layout f = layouts[format_in(recipe)];
    u64 payload = (kb_double_bits(kb_quiet(x)) & kb_low_bits(52)) >> (52 - f.fraction_bits);
    return (signbit(x) ? sign_of(f) : 0) | infinity_of(f) | payload;
}

u64 kb_rounded_fma(double a, double b, double c, u32 recipe)
{
    bool is_downward = rounding_in(recipe) == KB_DOWNWARD;
    if (!isfinite(a) || !isfinite(b)) return kb_encode(a * b + c, recipe);
    if (!isfinite(c)) return kb_encode(c, recipe);
    if (a == 0 || b == 0) return kb_encode(is_downward ? -(-a * b - c) : a * b + c, recipe);

    scaled x = split(a), y = split(b), z = split(c);
    /* Both terms get about 126 bits, so one that loses bits is too small to cancel the other. */
    scaled large = {x.is_negative != y.is_negative, x.size * y.size << 20,
                    x.exponent + y.exponent - 20};
    scaled small = {z.is_negative, z.size << 73, c == 0 ? large.exponent : z.exponent - 73};
    if (small.exponent > large.exponent) z = large, large = small, small = z;
    small.size = shift_with_sticky(small.size, large.exponent - small.exponent);
    if (large.is_negative == small.is_negative)
        return kb_encode_scaled(large.is_negative, large.size + small.size, large.exponent, recipe);
    if (large.size == small.size) return kb_encode_scaled(is_downward, 0, 0, recipe);
    if (large.size < small.size)
        return kb_encode_scaled(small.is_negative, small.size - large.size, large.exponent, recipe);
    return kb_encode_scaled(large.is_negative, large.size - small.size, large.exponent, recipe);
}

u64 kb_rounded_quotient(double a, double b, u32 recipe)
{
    if (!isfinite(a) || !isfinite(b) || a == 0 || b == 0) return kb_encode(a / b, recipe);
    scaled x = split(a), y = split(b);
    u128 dividend = x.size << 64, quotient = dividend / y.size;
    return kb_encode_scaled(x.is_negative != y.is_negative,
                            quotient | (quotient * y.size != dividend),
                            x.exponent - y.exponent - 64, recipe);
}

u64 kb_rounded_root(double a, u32 recipe)
{
    if (!isfinite(a) || a <= 0) return kb_encode(sqrt(a), recipe);
    scaled x = split(a);
    int shift = 60 + (x.exponent & 1);
    u128 square = x.size << shift, root = (u64)sqrt((double)square);
    while (root * root > square) root--;
    while ((root + 1) * (root + 1) <= square) root++;
    return kb_encode_scaled(false, root | (root * root != square), (x.exponent - shift) / 2,
                            recipe);
}
