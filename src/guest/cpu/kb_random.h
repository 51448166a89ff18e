/* cuRAND's generators and distributions, which its host and device APIs share. The integers and the
 * uniforms are the library's, bit for bit. The states have its layout, since programs store them.
 */
#ifndef KB_RANDOM_H
#define KB_RANDOM_H

#include "cuda_runtime.h"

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
constexpr int sequence_bits = 67; /* Subsequences start 2^67 numbers apart. */

inline void shift(unsigned (&v)[5])
{
    unsigned oldest = v[0] ^ v[0] >> 2, newest = v[4];
    for (int i = 0; i < 4; i++) v[i] = v[i + 1];
    v[4] = newest ^ newest << 4 ^ oldest ^ oldest << 1;
}

/* A shift is linear over bits, so any number of them is a matrix: here, of 2^power for each power.
 * They are made as the library loads, so that kernels only read them. */
class Jumps
{
public:
    Jumps()
    {
        for (int bit = 0; bit < 160; bit++) {
            images[0][bit][bit / 32] = 1u << bit % 32;
            shift(images[0][bit]);
        }
        for (int power = 1; power < powers; power++) {
            memcpy(images[power], images[power - 1], sizeof images[0]);
            for (auto &image : images[power]) apply(power - 1, image);
        }
    }

    /* Shifts count * 2^power times. */
    void skip(Long count, int power, unsigned (&v)[5]) const
    {
        for (; count; count &= count - 1) apply(power + __builtin_ctzll(count), v);
    }

private:
    static constexpr int powers = sequence_bits + 64;
    unsigned images[powers][160][5]; /* Of each bit. Static storage starts them at 0. */

    void apply(int power, unsigned (&v)[5]) const
    {
        unsigned sum[5] = {};
        for (int word = 0; word < 5; word++)
            for (unsigned bits = v[word]; bits; bits &= bits - 1)
                for (int i = 0; i < 5; i++)
                    sum[i] ^= images[power][32 * word + __builtin_ctz(bits)][i];
        memcpy(v, sum, sizeof sum);
    }
};

inline Jumps jumps;

inline curandStateXORWOW seeded(Long seed)
{
    unsigned low = (unsigned(seed) ^ 0xaad26b49u) * 1099087573u,
             high = (unsigned(seed >> 32) ^ 0xf7dcefddu) * 2591861531u;
    return {6615241 + low + high,
            {123456789 + low, 362436069 ^ low, 521288629 + high, 88675123 ^ high, 5783321 + low}};
}

inline void skip(curandStateXORWOW &state, Long sequences, Long numbers)
{
    jumps.skip(sequences, sequence_bits, state.v);
    jumps.skip(numbers, 0, state.v);
    state.d += counter_step * unsigned(numbers);
}

inline unsigned next(curandStateXORWOW &state)
{
    shift(state.v);
    return state.v[4] + (state.d += counter_step);
}

/* ---- Philox. The counter's upper half is the subsequence. */

inline uint4 philox(uint4 c, uint2 key)
{
    for (int round = 0; round < 10; round++, key.x += 0x9e3779b9, key.y += 0xbb67ae85) {
        Long first = Long(c.x) * 0xd2511f53, second = Long(c.z) * 0xcd9e8d57;
        c = {unsigned(second >> 32) ^ c.y ^ key.x, unsigned(second),
             unsigned(first >> 32) ^ c.w ^ key.y, unsigned(first)};
    }
    return c;
}

inline void skip(curandStatePhilox4_32_10 &state, Long sequences, Long numbers)
{
    unsigned word = state.STATE + numbers % 4;
    Long blocks = numbers / 4 + word / 4;
    Long low = (Long(state.ctr.y) << 32 | state.ctr.x) + blocks,
         high = (Long(state.ctr.w) << 32 | state.ctr.z) + sequences + (low < blocks);
    state.STATE = word % 4;
    state.ctr = {unsigned(low), unsigned(low >> 32), unsigned(high), unsigned(high >> 32)};
    state.output = philox(state.ctr, state.key);
}

inline curandStatePhilox4_32_10 philox_at(Long seed, Long sequence, Long offset)
{
    curandStatePhilox4_32_10 state = {{}, {}, {unsigned(seed), unsigned(seed >> 32)}};
    skip(state, sequence, offset);
    return state;
}

inline unsigned next(curandStatePhilox4_32_10 &state)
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

template <class Word> Word sobol_at(const Word *directions, Word index)
{
    Word point = 0;
    for (Word gray = index ^ index >> 1; gray; gray &= gray - 1)
        point ^= directions[__builtin_ctzll(gray)];
    return point;
}

/* ---- Distributions. Uniforms lie in (0, 1]. */

inline float to_float(unsigned bits) { return float(bits) * 0x1p-32f + 0x1p-33f; }
inline float to_float(Long bits) { return to_float(unsigned(bits >> 32)); }
inline double to_double(unsigned bits) { return bits * 0x1p-32 + 0x1p-32; }
inline double to_double(Long bits) { return double(bits >> 11) * 0x1p-53 + 0x1p-54; }

/* From two words. */
template <class State> double fine_uniform(State &state)
{
    Long low = next(state), high = next(state);
    return to_double((low ^ high << 21) << 11);
}

/* Box and Muller's transform. */
template <class State> float2 float_normals(State &state)
{
    constexpr float turn = 6.2831855f;
    float radius = sqrtf(-2 * logf(to_float(next(state))));
    float angle = fmaf(float(next(state)), turn * 0x1p-32f, turn * 0x1p-33f);
    return {radius * sinf(angle), radius * cosf(angle)};
}

template <class State> double2 double_normals(State &state)
{
    double radius = sqrt(-2 * log(fine_uniform(state))), sine, cosine;
    sincospi(2 * fine_uniform(state), &sine, &cosine);
    return {radius * sine, radius * cosine};
}

/* By the inverse of the distribution, which keeps a quasirandom sequence even. The upper half is
 * mirrored, since numbers near 1 are coarse. */
template <class Real, class Word> Real quantile(Word word)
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
