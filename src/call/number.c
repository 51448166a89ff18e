#include "call/number.h"

#include <math.h>

/* The format of a float of 16 or 8 bits. */
typedef struct format {
    int exponent_bits, fraction_bits;
    bool has_infinity; /* If false, there is no infinity, and NaN has all bits set. */
} format;

static format format_of(kb_dtype dtype)
{
    if (dtype.code == KB_DTYPE_BFLOAT) return (format){8, 7, true};
    if (dtype.code == KB_DTYPE_FLOAT8_E4M3) return (format){4, 3, false};
    return (format){5, dtype.bits - 6, true};
}

/* Returns false on overflow. Rounds the double directly: going through float would round twice. */
static bool encode(double value, format f, uint64_t *out)
{
    int bias = (1 << (f.exponent_bits - 1)) - 1, exponent = 0;
    uint64_t all_ones = ((uint64_t)1 << (f.exponent_bits + f.fraction_bits)) - 1;
    uint64_t sign = signbit(value) ? all_ones + 1 : 0,
             limit = f.has_infinity ? all_ones >> f.fraction_bits << f.fraction_bits : all_ones;
    if (!isfinite(value)) {
        *out = isnan(value) ? all_ones : sign | limit;
        return isnan(value) || f.has_infinity;
    }
    frexp(value, &exponent);
    exponent = value == 0 || exponent - 1 < 1 - bias ? 1 - bias : exponent - 1;
    /* A fraction that rounds up to the next power of two carries into the exponent. */
    uint64_t code = ((uint64_t)(exponent + bias - 1) << f.fraction_bits) +
                    (uint64_t)nearbyint(ldexp(fabs(value), f.fraction_bits - exponent));
    *out = sign | code;
    return code < limit;
}

static double decode(uint64_t code, format f)
{
    int bias = (1 << (f.exponent_bits - 1)) - 1, top = (1 << f.exponent_bits) - 1;
    int exponent = (int)(code >> f.fraction_bits) & top, one = 1 << f.fraction_bits,
        fraction = (int)code & (one - 1);
    double value = exponent ? ldexp(one + fraction, exponent - bias - f.fraction_bits)
                            : ldexp(fraction, 1 - bias - f.fraction_bits);
    if (exponent == top && f.has_infinity) value = fraction ? NAN : INFINITY;
    if (exponent == top && !f.has_infinity && fraction == one - 1) value = NAN;
    return code >> (f.exponent_bits + f.fraction_bits) ? -value : value;
}

KB_COLD static kb_error *integer_overflow(const kb_value *value, int64_t low, uint64_t high)
{
    kb_error *err = value->kind == KB_VALUE_FLOAT ? kb_errorf(KB_ERR_OVERFLOW, "%g", value->as.f[0])
                    : value->kind == KB_VALUE_UINT
                        ? kb_errorf(KB_ERR_OVERFLOW, "%llu", (unsigned long long)value->as.u)
                        : kb_errorf(KB_ERR_OVERFLOW, "%lld", (long long)value->as.i);
    return kb_error_prefix(err, "holds %lld to %llu, got ", (long long)low,
                           (unsigned long long)high);
}

void kb_integer_range(kb_dtype dtype, unsigned bits, int64_t *out_low, uint64_t *out_high)
{
    bool is_signed = dtype.code == KB_DTYPE_INT;
    if (!bits) bits = dtype.code == KB_DTYPE_BOOL ? 1 : dtype.bits;
    *out_high = UINT64_MAX >> (64 - bits) >> is_signed;
    *out_low = is_signed ? -(int64_t)*out_high - 1 : 0;
}

static kb_error *store_integer(const kb_value *value, kb_dtype dtype, unsigned bits, void *to)
{
    int64_t low;
    uint64_t high;
    kb_integer_range(dtype, bits, &low, &high);
    if (value->kind >= KB_VALUE_FLOAT) {
        if (value->flags & KB_VALUE_HUGE) return integer_overflow(value, low, high);
        return kb_errorf(KB_ERR_TYPE,
                         "needs an integer, got the float %g; round it, or divide with //",
                         value->as.f[0]);
    }
    if (value->kind != KB_VALUE_UINT && value->as.i < 0 ? value->as.i < low : value->as.u > high)
        return integer_overflow(value, low, high);
    memcpy(to, &value->as.u, dtype.bits / 8U);
    return NULL;
}

static kb_error *store_float(double number, kb_dtype dtype, void *to)
{
    float single = (float)number;
    uint64_t code = 0;
    bool fits = dtype.bits == 64 || (dtype.bits == 32 ? !isinf(single) || isinf(number)
                                                      : encode(number, format_of(dtype), &code));
    if (!fits)
        return kb_errorf(KB_ERR_OVERFLOW, "cannot hold %g, which is beyond the range of %s", number,
                         kb_dtype_name(dtype));
    memcpy(to,
           dtype.bits == 64   ? (void *)&number
           : dtype.bits == 32 ? (void *)&single
                              : (void *)&code,
           dtype.bits / 8U);
    return NULL;
}

kb_error *kb_number_store(const kb_value *value, kb_dtype dtype, unsigned bits, void *to)
{
    if (value->kind == KB_VALUE_COMPLEX && dtype.code != KB_DTYPE_COMPLEX)
        return kb_errorf(KB_ERR_TYPE, "needs a real number, got a complex one");
    if (kb_dtype_is_integer(dtype) || dtype.code == KB_DTYPE_BOOL)
        return store_integer(value, dtype, bits, to);
    double real = value->kind >= KB_VALUE_FLOAT  ? value->as.f[0]
                  : value->kind == KB_VALUE_UINT ? (double)value->as.u
                                                 : (double)value->as.i;
    if (isinf(real) && (value->flags & KB_VALUE_HUGE))
        return kb_errorf(KB_ERR_OVERFLOW, "cannot hold so large an integer");
    if (dtype.code != KB_DTYPE_COMPLEX) return store_float(real, dtype, to);
    KB_TRY(store_float(real, kb_dtype_part(dtype), to));
    return store_float(value->kind == KB_VALUE_COMPLEX ? value->as.f[1] : 0, kb_dtype_part(dtype),
                       (char *)to + dtype.bits / 16);
}

static kb_value integer_of(uint64_t code, kb_dtype dtype, unsigned bits)
{
    uint64_t sign = (uint64_t)1 << (bits - 1);
    code &= sign | (sign - 1);
    if (dtype.code == KB_DTYPE_BOOL)
        return (kb_value){KB_VALUE_BOOL, .dtype = dtype, .as.i = code != 0};
    if (dtype.code == KB_DTYPE_UINT) return (kb_value){KB_VALUE_UINT, .dtype = dtype, .as.u = code};
    return (kb_value){KB_VALUE_INT, .dtype = dtype, .as.u = (code ^ sign) - sign};
}

kb_value kb_number_load(kb_dtype dtype, const void *from)
{
    if (dtype.code == KB_DTYPE_COMPLEX) {
        double real = kb_number_load(kb_dtype_part(dtype), from).as.f[0],
               imaginary =
                   kb_number_load(kb_dtype_part(dtype), (const char *)from + dtype.bits / 16)
                       .as.f[0];
        return (kb_value){KB_VALUE_COMPLEX, .dtype = dtype, .as.f = {real, imaginary}};
    }
    union {
        uint64_t code;
        float single;
        double number;
    } held = {0};
    memcpy(&held, from, dtype.bits / 8U);
    if (kb_dtype_is_integer(dtype) || dtype.code == KB_DTYPE_BOOL)
        return integer_of(held.code, dtype, dtype.bits);
    double number = dtype.bits == 64   ? held.number
                    : dtype.bits == 32 ? held.single
                                       : decode(held.code, format_of(dtype));
    return (kb_value){KB_VALUE_FLOAT, .dtype = dtype, .as.f = {number}};
}

/* In a bit-field, an enum is signed only if it has a negative enumerator. */
static kb_dtype bit_field_dtype(const kb_member *member)
{
    kb_dtype dtype = member->type->dtype;
    bool is_negative = false;
    KB_EACH (enumerator, member->type->members) is_negative |= enumerator->value < 0;
    if (member->type->kind == KB_KIND_ENUM && !is_negative) dtype.code = KB_DTYPE_UINT;
    return dtype;
}

kb_error *kb_bit_field_store(const kb_value *value, const kb_member *member, unsigned char *base)
{
    uint64_t code = 0, word = 0, mask = UINT64_MAX >> (64 - member->bit_size) << member->bit_offset;
    KB_TRY(kb_number_store(value, bit_field_dtype(member), member->bit_size, &code));
    memcpy(&word, base + member->offset, kb_bit_field_span(member));
    word = (word & ~mask) | (code << member->bit_offset & mask);
    memcpy(base + member->offset, &word, kb_bit_field_span(member));
    return NULL;
}

kb_value kb_bit_field_load(const kb_member *member, const unsigned char *base)
{
    uint64_t word = 0;
    memcpy(&word, base + member->offset, kb_bit_field_span(member));
    return integer_of(word >> member->bit_offset, bit_field_dtype(member), member->bit_size);
}
