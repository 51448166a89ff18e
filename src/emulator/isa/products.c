#include "emulator/isa/products.h"

/* The analyser cannot tell that the buffers here are read only as far as they are filled. */
/* NOLINTBEGIN(*.CallAndMessage,*.UndefinedBinaryOperatorResult) */

typedef const u32 (*warp_words)[KB_WARP];

enum { STRIP = 8 }; /* The columns that are computed together. */

KB_INLINE u32 bits_at(warp_words in, kb_bit_position at) /* With garbage above the item. */
{
    return ((const u32 *)in)[at / 32] >> at % 32;
}

KB_INLINE void put_bits(u32 (*out)[KB_WARP], kb_bit_position at, u32 bits)
{
    ((u32 *)out)[at / 32] |= bits << at % 32;
}

/* Returns the row of B for each item of A. */
KB_INLINE const uint8_t *find_partners(const kb_product *p, warp_words in, uint8_t *buffer)
{
    if (!p->selectors) return p->partners;
    for (unsigned i = 0; i < p->m * p->k; i++)
        buffer[i] =
            (uint8_t)(p->partners[i] + (bits_at(in, p->selectors[i]) & 3) * p->selector_step / 2);
    return buffer;
}

/* ---- Integers and bits. */

KB_INLINE void unpack_integers(const kb_product_operand *x, unsigned count, warp_words in, s32 *out)
{
    for (unsigned i = 0; i < count; i++)
        out[i] = (s32)kb_extended(bits_at(in, x->at[i]), x->type.bits, kb_is_signed(x->type));
}

KB_INLINE void multiply_integers(const kb_product *p, warp_words in, u32 (*out)[KB_WARP])
{
    s32 a[KB_MOST_FACTORS], b[KB_MOST_FACTORS];
    uint8_t buffer[KB_MOST_FACTORS];
    const uint8_t *partners = find_partners(p, in, buffer);
    unpack_integers(&p->a, p->m * p->k, in, a), unpack_integers(&p->b, p->depth * p->n, in, b);
    for (unsigned at = 0; at < p->m * p->n; at += STRIP) {
        s32 sums[STRIP] = {0};
        for (unsigned first = at / p->n * p->k, j = first; j < first + p->k; j++) {
            const s32 *row = &b[partners[j] * p->n + at % p->n];
            if (p->a.type.kind == KB_PTX_BITS)
                for (unsigned i = 0; i < STRIP; i++)
                    sums[i] += __builtin_popcount((u32)(p->xors ? a[j] ^ row[i] : a[j] & row[i]));
            else
                for (unsigned i = 0; i < STRIP; i++) sums[i] += a[j] * row[i];
        }
        for (unsigned i = 0; i < STRIP; i++) {
            s64 d = (s64)(s32)bits_at(in, p->c.at[at + i]) + sums[i];
            put_bits(out, p->d.at[at + i], (u32)(p->saturates ? kb_clamped(d, 32, true) : d));
        }
    }
}

/* ---- Doubles, which are a chain of fused multiply-adds. */

KB_INLINE double double_at(const kb_product_operand *x, unsigned index, warp_words in)
{
    return kb_double_of((u64)bits_at(in + 1, x->at[index]) << 32 | bits_at(in, x->at[index]));
}

KB_INLINE void multiply_doubles(const kb_product *p, warp_words in, u32 (*out)[KB_WARP])
{
    u32 recipe = kb_recipe(KB_F64, p->rounding);
    for (unsigned at = 0; at < p->m * p->n; at++) {
        double c = double_at(&p->c, at, in);
        for (unsigned j = 0; j < p->k; j++) {
            double a = double_at(&p->a, at / p->n * p->k + j, in),
                   b = double_at(&p->b, j * p->n + at % p->n, in);
            double d = p->rounding == KB_TO_NEAREST ? fma(a, b, c)
                                                    : kb_double_of(kb_rounded_fma(a, b, c, recipe));
            c = kb_propagated(d, b, c, a);
        }
        put_bits(out, p->d.at[at], (u32)kb_double_bits(c));
        put_bits(out + 1, p->d.at[at], (u32)(kb_double_bits(c) >> 32));
    }
}

/* ---- Volta's m8n8k4 with halves. Later GPUs compute it with floats, in the orders below. */

static float float_at(const kb_product_operand *x, unsigned index, warp_words in)
{
    u32 bits = bits_at(in, x->at[index]);
    return x->type.bits == 16 ? kb_from_half(bits) : kb_float_of(bits);
}

static void multiply_quarters(const kb_product *p, warp_words in, u32 (*out)[KB_WARP])
{
    for (unsigned at = 0; at < p->m * p->n; at++) {
        float c = float_at(&p->c, at, in), t[4];
        for (unsigned i = 0, j = at / p->n * 4; i < 4; i++, j++)
            t[i] = float_at(&p->a, j, in) * float_at(&p->b, p->partners[j] * p->n + at % p->n, in);
        put_bits(out, p->d.at[at],
                 p->d.type.bits == 16
                     ? kb_to_half(c + (t[0] + t[1]) + (t[2] + t[3]))
                     : kb_float_bits(kb_canonical(0.0f + t[0] + t[1] + t[2] + t[3] + c)));
    }
}

/* ---- Halves, bfloats and tf32, as Hopper adds them. Each product is exact and is not normalised.
 * A block of products and the sum so far are aligned to their largest exponent, cut off at 25 bits
 * after the point, and added exactly. The total is truncated to a float, or rounded to a half. */

enum { POINT = 25, MOST_REALS = 512, ZERO_EXPONENT = -1000, LEAST_EXPONENT = -133 };

typedef struct reals { /* Each is digits * 2^(exponent - the number of fraction bits). */
    float value[MOST_REALS];
    s32 digits[MOST_REALS], exponent[MOST_REALS];
} reals;

/* A subnormal has the least exponent of its own format, and digits that start with zeros. */
KB_INLINE void split(float value, s32 least, s32 fraction_bits, s32 *digits, s32 *exponent)
{
    u32 bits = kb_float_bits(value);
    s32 field = (s32)(bits >> 23 & 0xff), own = (field ? field : 1) - 127;
    s32 kept = own < least ? least : own, shift = kept - own + 23 - fraction_bits;
    s32 size = (s32)((bits & 0x7fffff) | (field ? 0x800000 : 0)) >> (shift < 31 ? shift : 31);
    *digits = bits & KB_SIGN ? -size : size;
    *exponent = size ? kept : ZERO_EXPONENT;
}

/* Returns whether all are finite. */
KB_INLINE bool unpack_values(const kb_product_operand *x, unsigned count, warp_words in, float *out)
{
    u32 bits[MOST_REALS], special = 0, has_halves = kb_is_half(x->type);
    u32 shift = 32 - x->type.bits, mask = x->type.kind == KB_PTX_TF32 ? ~0x1fffu : ~0u;
    for (size_t i = 0; i < count; i++) bits[i] = bits_at(in, x->at[i]);
    for (size_t at = 0; at < count; at += KB_CHUNK) {
        KB_VECTOR_LOOP
        for (size_t i = at; i < at + KB_CHUNK; i++) {
            u32 word = kb_blend(-has_halves, kb_float_bits(kb_from_half(bits[i])),
                                bits[i] << shift & mask);
            special |= (word & KB_INFINITY) == KB_INFINITY;
            out[i] = kb_float_of(word);
        }
    }
    return !special;
}

KB_INLINE bool unpack_reals(const kb_product_operand *x, unsigned count, warp_words in, reals *out)
{
    bool is_finite = unpack_values(x, count, in, out->value);
    s32 least = kb_is_half(x->type) ? -14 : -126;
    for (size_t at = 0; at < count; at += KB_CHUNK) {
        KB_VECTOR_LOOP
        for (size_t i = at; i < at + KB_CHUNK; i++)
            split(out->value[i], least, 10, &out->digits[i], &out->exponent[i]);
    }
    return is_finite;
}

KB_INLINE s32 aligned(s32 digits, s32 left, s32 right)
{
    s32 size = (digits < 0 ? -digits : digits) << left >> (right < 31 ? right : 31);
    return digits < 0 ? -size : size;
}

KB_INLINE float truncated(double x, u32 to_odd) /* It overflows to infinity. */
{
    float nearest = (float)x;
    u32 bits = kb_float_bits(nearest) - ((fabsf(nearest) > fabs(x)) & (fabs(x) < 0x1p128));
    return kb_float_of(bits | (to_odd & (nearest != x)));
}

typedef struct factors {
    reals a, b;
    const uint8_t *partners;
} factors;

/* Adds the block of products that starts at item `first` of A to a strip of sums. */
KB_INLINE void add_block(const kb_product *p, const factors *f, size_t first, size_t column,
                         float *sums)
{
    /* Two totals, since one could overflow. */
    s32 digits[STRIP], exponents[STRIP], top[STRIP], totals[2][STRIP];
    u32 gives_half = kb_is_half(p->c.type) && kb_is_half(p->d.type);
    KB_VECTOR_LOOP
    for (size_t i = 0; i < STRIP; i++) {
        split(sums[i], gives_half ? -14 : -126, 23, &digits[i], &exponents[i]);
        top[i] = exponents[i] > LEAST_EXPONENT ? exponents[i] : LEAST_EXPONENT;
    }
    for (size_t j = first; j < first + p->block; j++) {
        const s32 *row = &f->b.exponent[f->partners[j] * (size_t)p->n + column];
        KB_VECTOR_LOOP
        for (size_t i = 0; i < STRIP; i++)
            top[i] = f->a.exponent[j] + row[i] > top[i] ? f->a.exponent[j] + row[i] : top[i];
    }
    KB_VECTOR_LOOP
    for (size_t i = 0; i < STRIP; i++)
        totals[0][i] = aligned(digits[i], POINT - 23, top[i] - exponents[i]), totals[1][i] = 0;
    for (size_t j = first; j < first + p->block; j++) {
        size_t row = f->partners[j] * (size_t)p->n + column;
        KB_VECTOR_LOOP
        for (size_t i = 0; i < STRIP; i++)
            totals[j % 2][i] += aligned(f->a.digits[j] * f->b.digits[row + i], POINT - 20,
                                        top[i] - f->a.exponent[j] - f->b.exponent[row + i]);
    }
    KB_VECTOR_LOOP
    for (size_t i = 0; i < STRIP; i++) {
        double unit = kb_double_of((u64)(u32)(top[i] - POINT + 1023) << 52);
        float total = truncated(((double)totals[0][i] + totals[1][i]) * unit, gives_half);
        sums[i] = fabsf(sums[i]) < INFINITY ? total : sums[i];
    }
}

/* Makes each sum what it will be if its block has an infinity or a NaN. */
static void add_specials(const kb_product *p, const factors *f, size_t first, size_t column,
                         float *sums)
{
    for (size_t j = first; j < first + p->block; j++)
        for (size_t i = 0; i < STRIP; i++) {
            double product =
                (double)f->a.value[j] * f->b.value[f->partners[j] * (size_t)p->n + column + i];
            if (!isfinite(product)) sums[i] += (float)product;
        }
}

KB_INLINE u32 result_bits(float sum, u32 gives_half, u32 adds_halves)
{ /* A tensor core's zero is always positive. */
    float d = fabsf(sum) <= (adds_halves ? 0x1p-25f : 0) ? 0 : sum;
    return kb_blend(-gives_half, kb_to_half(d), kb_float_bits(kb_canonical(d)));
}

KB_INLINE void multiply_reals(const kb_product *p, warp_words in, u32 (*out)[KB_WARP])
{
    factors f;
    float sums[KB_MOST_SUMS];
    u32 results[KB_MOST_SUMS], count = p->m * p->n, gives_half = kb_is_half(p->d.type);
    u32 adds_halves = gives_half && kb_is_half(p->c.type);
    uint8_t buffer[MOST_REALS];
    f.partners = find_partners(p, in, buffer);
    bool is_finite = unpack_reals(&p->a, p->m * p->k, in, &f.a);
    is_finite &= unpack_reals(&p->b, p->depth * p->n, in, &f.b);
    unpack_values(&p->c, count, in, sums);
    for (size_t row = 0; row < p->m; row++)
        for (size_t first = row * p->k; first < (row + 1) * p->k; first += p->block)
            for (size_t column = 0; column < p->n; column += STRIP) {
                if (!is_finite) add_specials(p, &f, first, column, &sums[row * p->n + column]);
                add_block(p, &f, first, column, &sums[row * p->n + column]);
            }
    for (size_t at = 0; at < count; at += KB_CHUNK) {
        KB_VECTOR_LOOP
        for (size_t i = at; i < at + KB_CHUNK; i++)
            results[i] = result_bits(sums[i], gives_half, adds_halves);
    }
    for (size_t i = 0; i < count; i++) put_bits(out, p->d.at[i], results[i]);
}

#define DEFINE_PRODUCT(target, name, function)                                   \
    target static void name(const void *form, warp_words in, u32(*out)[KB_WARP]) \
    {                                                                            \
        memset(out, 0, ((const kb_product *)form)->result_words * sizeof *out);  \
        function(form, in, out);                                                 \
    }
KB_AT_EACH_LEVEL(DEFINE_PRODUCT, integers, multiply_integers)
KB_AT_EACH_LEVEL(DEFINE_PRODUCT, doubles, multiply_doubles)
KB_AT_EACH_LEVEL(DEFINE_PRODUCT, blocks, multiply_reals)
DEFINE_PRODUCT(, quarters, multiply_quarters)

kb_warp_function *kb_product_function(const kb_product *product)
{
    static kb_warp_function *const functions[][KB_LEVELS] = {
        KB_EACH_LEVEL_OF(integers), KB_EACH_LEVEL_OF(doubles), KB_EACH_LEVEL_OF(blocks)};
    kb_ptx_type type = product->a.type;
    if (kb_is_half(type) && product->k == 4) return quarters;
    return functions[!kb_is_real(type) ? 0 : type.bits == 64 ? 1 : 2][kb_emu_level()];
}

/* NOLINTEND(*.CallAndMessage,*.UndefinedBinaryOperatorResult) */
