/* cuRAND's generators and distributions, which its host and device APIs share. The integers and the
 * uniforms are the library's, bit for bit. The states have its layout, since programs store them.
 */
#ifndef KB_RANDOM_H
#define KB_RANDOM_H

#include "kb_library.h"

/* Marsaglia's xorshift of 160 bits, plus a counter. */
struct curandStateXORWOW {
    unsigned d, v[5];
    int boxmuller_flag, boxmuller_flag_double;
    float boxmuller_extra;
    double boxmuller_extra_double;
};

/* The counter-based generator of Salmon, Moraes, Dror and Shaw. */
struct curandStatePhilox4_32_10 {
    uint4 ctr, output;
    uint2 key;
    unsigned STATE; /* Which word of `output` is next. */
    int boxmuller_flag, boxmuller_flag_double;
    float boxmuller_extra;
    double boxmuller_extra_double;
};

namespace __kb::random
{

using Long = unsigned long long;

/* ---- XORWOW. */

constexpr unsigned counter_step = 362437;

inline KB_ANYWHERE void shift(unsigned (&v)[5])
{
    unsigned oldest = v[0] ^ v[0] >> 2, newest = v[4];
    for (int i = 0; i < 4; i++) v[i] = v[i + 1];
    v[4] = newest ^ newest << 4 ^ oldest ^ oldest << 1;
}

/* A shift is linear over bits. So n shifts are the sum of some of the first 160: those whose terms
 * are in x^n, modulo the shift's characteristic polynomial. */
struct Jump {
    unsigned terms[5];

    KB_ANYWHERE void apply(unsigned (&v)[5]) const
    {
        unsigned sum[5] = {};
        for (int word = 0; word < 5; word++)
            for (unsigned bits = terms[word], bit = 0; bit < 32; bit++, shift(v))
                for (int i = 0; i < 5; i++) sum[i] ^= v[i] & -(bits >> bit & 1);
        for (int i = 0; i < 5; i++) v[i] = sum[i];
    }

    KB_ANYWHERE Jump doubled() const
    {
        const unsigned characteristic[5] = {0x00060001, 0x08610030, 0x00062121, 0x0f3c0035,
                                            0x00000f0e};
        Jump square = {};
        for (int term = 159; term >= 0; term--) {
            unsigned carry = -(square.terms[4] >> 31), taken = -(terms[term / 32] >> term % 32 & 1);
            for (int i = 4; i >= 0; i--)
                square.terms[i] = (square.terms[i] << 1 | (i ? square.terms[i - 1] >> 31 : 0)) ^
                                  (characteristic[i] & carry) ^ (terms[i] & taken);
        }
        return square;
    }
};

/* Subsequences start 2^67 numbers apart. Each of these jumps is the one before it, doubled. */
inline KB_ANYWHERE void skip_sequences(Long count, unsigned (&v)[5])
{
    constexpr int listed = 24;
    static const Jump jumps[listed] = {
        {{0x26294934, 0x77bbc248, 0x1a87dad0, 0x930052d4, 0x947e6dd2}},
        {{0x5f39c379, 0x95e20ba6, 0x20e9ff72, 0x1244ce5e, 0xe8fd228f}},
        {{0xa7474d19, 0x37c549e0, 0x140877d2, 0x24c43924, 0xcd52ebec}},
        {{0xe0360ec5, 0xb1c96c24, 0xdbb91766, 0x666ff5dc, 0xf19a7e52}},
        {{0xfcc8f692, 0x35aa698a, 0x04ebbf85, 0x448304b0, 0x082f3fd5}},
        {{0x48c289bd, 0xe851cf98, 0x845ad581, 0xfd70752a, 0x2c3e63f6}},
        {{0xe502f5b3, 0x77859d31, 0x97e1cbb3, 0xea09047a, 0x61d5f37e}},
        {{0xb89326d0, 0x5a8655a9, 0xfb6e98f5, 0x02102162, 0x7e6fcf6f}},
        {{0xb3a15db4, 0xc6df3330, 0x1a8be751, 0xf1e4b221, 0x6bb61c05}},
        {{0x133de1d0, 0x361e4422, 0xc6131fcf, 0xd9719f45, 0x9658a164}},
        {{0x19e2bee8, 0xf8974218, 0x4e65536a, 0xa2570336, 0xe9b88082}},
        {{0x7863644b, 0x2a21ce84, 0x112e86f1, 0xed01ce0e, 0xba143e84}},
        {{0x0e2cae2e, 0xd1011279, 0x58923768, 0x2bf650ba, 0xc985bcda}},
        {{0x213a286a, 0x6596b510, 0x6fc10eae, 0x38a13547, 0x11c7749e}},
        {{0x146281e7, 0xa45b4452, 0xafa8c695, 0x74a0ac94, 0x4b250e0a}},
        {{0x2306bc52, 0x790f3b4c, 0x2fe473b9, 0xbc81d7c0, 0x093efe98}},
        {{0x89658c8b, 0xf3914315, 0xa73fe84b, 0x3c5fadb6, 0xadba8dd6}},
        {{0x09e49814, 0x09caf5ed, 0x6b2460d9, 0x1b9981c1, 0x2d1fefc3}},
        {{0x82161afc, 0x9bb13c55, 0xfd20d7fb, 0x306d90b9, 0x92bf386f}},
        {{0x96d32350, 0x0e081864, 0x69faa798, 0xe7faecf5, 0xf1f951be}},
        {{0x3e9058c1, 0x71da9705, 0xe2cb1f2b, 0x73456536, 0xbd6501b6}},
        {{0x990ffc6e, 0xbfdd1b5d, 0xc83e520b, 0xe972936a, 0xac79abb9}},
        {{0xb1321eb5, 0xb06d01a2, 0x51532012, 0x8fb59962, 0x141d3b0b}},
        {{0x3257dfe1, 0xd8a3d601, 0x3a58c735, 0x845f36e4, 0x0112c611}}};
    Jump jump = {};
    for (int power = 0; count; power++, count >>= 1) {
        jump = power < listed ? jumps[power] : jump.doubled();
        if (count & 1) jump.apply(v);
    }
}

inline KB_ANYWHERE void skip_numbers(Long count, unsigned (&v)[5])
{
    for (; count % 128; count--) shift(v);
    Jump jump = {{0, 0, 0, 0, 1}}; /* Of 128 shifts. */
    for (count /= 128; count; count >>= 1) {
        if (count & 1) jump.apply(v);
        if (count > 1) jump = jump.doubled();
    }
}

inline KB_ANYWHERE int lowest_bit(Long bits)
{
#ifdef __CUDA_ARCH__
    return __ffsll((long long)bits) - 1;
#else
    return __builtin_ctzll(bits);
#endif
}

inline KB_ANYWHERE curandStateXORWOW seeded(Long seed)
{
    unsigned low = (unsigned(seed) ^ 0xaad26b49u) * 1099087573u,
             high = (unsigned(seed >> 32) ^ 0xf7dcefddu) * 2591861531u;
    return {6615241 + low + high,
            {123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low}};
}

inline KB_ANYWHERE void skip(curandStateXORWOW &state, Long sequences, Long numbers)
{
    skip_sequences(sequences, state.v);
    skip_numbers(numbers, state.v);
    state.d += counter_step * unsigned(numbers);
}

inline KB_ANYWHERE unsigned next(curandStateXORWOW &state)
{
    shift(state.v);
    return state.v[4] + (state.d += counter_step);
}

/* ---- Philox. The counter's upper half is the subsequence. */

inline KB_ANYWHERE uint4 philox(uint4 c, uint2 key)
{
    for (int round = 0; round < 10; round++, key.x += 0x9e3779b9, key.y += 0xbb67ae85) {
        Long first = Long(c.x) * 0xd2511f53, second = Long(c.z) * 0xcd9e8d57;
        c = {unsigned(second >> 32) ^ c.y ^ key.x, unsigned(second),
             unsigned(first >> 32) ^ c.w ^ key.y, unsigned(first)};
    }
    return c;
}

inline KB_ANYWHERE void skip(curandStatePhilox4_32_10 &state, Long sequences, Long numbers)
{
    unsigned word = state.STATE + numbers % 4;
    Long blocks = numbers / 4 + word / 4;
    Long low = (Long(state.ctr.y) << 32 | state.ctr.x) + blocks,
         high = (Long(state.ctr.w) << 32 | state.ctr.z) + sequences + (low < blocks);
    state.STATE = word % 4;
    state.ctr = {unsigned(low), unsigned(low >> 32), unsigned(high), unsigned(high >> 32)};
    state.output = philox(state.ctr, state.key);
}

inline KB_ANYWHERE curandStatePhilox4_32_10 philox_at(Long seed, Long sequence, Long offset)
{
    curandStatePhilox4_32_10 state = {{}, {}, {unsigned(seed), unsigned(seed >> 32)}};
    skip(state, sequence, offset);
    return state;
}

inline KB_ANYWHERE unsigned next(curandStatePhilox4_32_10 &state)
{
    const unsigned words[] = {state.output.x, state.output.y, state.output.z, state.output.w};
    unsigned word = words[state.STATE];
    if (state.STATE == 3)
        skip(state, 0, 1);
    else
        state.STATE++;
    return word;
}

/* ---- Sobol. */

template <class Word> KB_ANYWHERE Word sobol_at(const Word *directions, Word index)
{
    Word point = 0;
    for (Word gray = index ^ index >> 1; gray; gray &= gray - 1)
        point ^= directions[lowest_bit(gray)];
    return point;
}

/* ---- Distributions. Uniforms lie in (0, 1]. */

inline KB_ANYWHERE float to_float(unsigned bits) { return float(bits) * 0x1p-32f + 0x1p-33f; }
inline KB_ANYWHERE float to_float(Long bits) { return to_float(unsigned(bits >> 32)); }
inline KB_ANYWHERE double to_double(unsigned bits) { return bits * 0x1p-32 + 0x1p-32; }
inline KB_ANYWHERE double to_double(Long bits) { return double(bits >> 11) * 0x1p-53 + 0x1p-54; }

/* From two words. */
template <class State> KB_ANYWHERE double fine_uniform(State &state)
{
    Long low = next(state), high = next(state);
    return to_double((low ^ high << 21) << 11);
}

/* Box and Muller's transform. */
template <class State> KB_ANYWHERE float2 float_normals(State &state)
{
    constexpr float turn = 6.2831855f;
    float radius = sqrtf(-2 * logf(to_float(next(state))));
    float angle = fmaf(float(next(state)), turn * 0x1p-32f, turn * 0x1p-33f);
    return {radius * sinf(angle), radius * cosf(angle)};
}

template <class State> KB_ANYWHERE double2 double_normals(State &state)
{
    double radius = sqrt(-2 * log(fine_uniform(state))), sine, cosine;
    sincospi(2 * fine_uniform(state), &sine, &cosine);
    return {radius * sine, radius * cosine};
}

/* By the inverse of the distribution, which keeps a quasirandom sequence even. The upper half is
 * mirrored, since numbers near 1 are coarse. */
template <class Real, class Word> KB_ANYWHERE Real quantile(Word word)
{
    constexpr int bits = sizeof(Word) == 8 && sizeof(Real) == 8 ? 53 : 32;
    constexpr Long end = Long(1) << bits;
    Long value = word >> (8 * sizeof(Word) - bits);
    bool is_upper = value > end / 2;
    Real normal = Real(
        normcdfinv(double((Real(is_upper ? end - 1 - value : value) + Real(0.5)) / Real(end))));
    return is_upper ? -normal : normal;
}

} // namespace __kb::random

#endif
