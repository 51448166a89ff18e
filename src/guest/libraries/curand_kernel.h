/* cuRAND's device API, for XORWOW, Philox and Sobol. */
#ifndef CURAND_KERNEL_H_
#define CURAND_KERNEL_H_

#include "curand.h"
#include "kb_random.h"

#define KB_SOBOL_STATE(Name, Word)                                                \
    typedef struct Name {                                                         \
        Word i, x, c; /* The index, its point, and what scrambles every point. */ \
        Word direction_vectors[8 * sizeof(Word)];                                 \
    } Name##_t;
KB_SOBOL_STATE(curandStateSobol32, unsigned)
KB_SOBOL_STATE(curandStateSobol64, unsigned long long)
KB_SOBOL_STATE(curandStateScrambledSobol32, unsigned)
KB_SOBOL_STATE(curandStateScrambledSobol64, unsigned long long)
#undef KB_SOBOL_STATE

typedef curandStateXORWOW curandStateXORWOW_t, curandState, curandState_t;
typedef curandStatePhilox4_32_10 curandStatePhilox4_32_10_t;

typedef struct curandStateMRG32k3a {
    unsigned s1[3], s2[3];
    int boxmuller_flag, boxmuller_flag_double;
    float boxmuller_extra;
    double boxmuller_extra_double;
} curandStateMRG32k3a_t;

namespace __kb::random
{

enum Spare { NO_SPARE, SPARE_NORMAL, SPARE_LOG_NORMAL };

/* Normals come in pairs, and the second waits in the state for the next call of its kind. */
template <class Real, class Make>
KB_ANYWHERE Real one_of_pair(int &flag, Real &spare, Spare kind, Make make)
{
    if (flag == kind) {
        flag = NO_SPARE;
        return spare;
    }
    auto pair = make();
    flag = kind;
    spare = pair.y;
    return pair.x;
}

template <class Pair, class Real>
KB_ANYWHERE Pair exponentials(Pair normals, Real mean, Real deviation)
{
    return {exp(mean + deviation * normals.x), exp(mean + deviation * normals.y)};
}

template <class Four, class Pair> KB_ANYWHERE Four joined(Pair first, Pair second)
{
    return {first.x, first.y, second.x, second.y};
}

template <class State, class Word> KB_ANYWHERE void place(State &state, Word index)
{
    state.i = index;
    state.x = state.c ^ sobol_at(state.direction_vectors, index);
}

template <class State, class Word>
KB_ANYWHERE void start(State &state, const Word *directions, Word scramble, Word index)
{
    memcpy(state.direction_vectors, directions, sizeof state.direction_vectors);
    state.c = scramble;
    place(state, index);
}

/* In Gray code's order, each point differs from the last by one direction. */
template <class State> KB_ANYWHERE auto next_point(State &state)
{
    auto point = state.x;
    constexpr Long last = Long(1) << (8 * sizeof point - 1);
    state.x ^= state.direction_vectors[lowest_bit(~state.i++ | last)];
    return point;
}

} // namespace __kb::random

/* ---- The pseudorandom generators. */

inline KB_ANYWHERE void curand_init(unsigned long long seed, unsigned long long subsequence,
                                    unsigned long long offset, curandStateXORWOW *state)
{
    curandStateXORWOW fresh = __kb::random::seeded(seed);
    __kb::random::skip(fresh, subsequence, offset);
    *state = fresh;
}

inline KB_ANYWHERE void curand_init(unsigned long long seed, unsigned long long subsequence,
                                    unsigned long long offset, curandStatePhilox4_32_10 *state)
{
    *state = __kb::random::philox_at(seed, subsequence, offset);
}

#define KB_NORMALS(State, Real, suffix)                                                            \
    inline KB_ANYWHERE Real##2 curand_normal2##suffix(State *state)                                \
    {                                                                                              \
        return __kb::random::Real##_normals(*state);                                               \
    }                                                                                              \
    inline KB_ANYWHERE Real##2 curand_log_normal2##suffix(State *state, Real mean, Real deviation) \
    {                                                                                              \
        return __kb::random::exponentials(curand_normal2##suffix(state), mean, deviation);         \
    }                                                                                              \
    inline KB_ANYWHERE Real curand_normal##suffix(State *state)                                    \
    {                                                                                              \
        return __kb::random::one_of_pair(                                                          \
            state->boxmuller_flag##suffix, state->boxmuller_extra##suffix,                         \
            __kb::random::SPARE_NORMAL, [=] { return curand_normal2##suffix(state); });            \
    }                                                                                              \
    inline KB_ANYWHERE Real curand_log_normal##suffix(State *state, Real mean, Real deviation)     \
    {                                                                                              \
        return __kb::random::one_of_pair(                                                          \
            state->boxmuller_flag##suffix, state->boxmuller_extra##suffix,                         \
            __kb::random::SPARE_LOG_NORMAL,                                                        \
            [=] { return curand_log_normal2##suffix(state, mean, deviation); });                   \
    }

#define KB_PSEUDORANDOM(State)                                                              \
    inline KB_ANYWHERE unsigned curand(State *state) { return __kb::random::next(*state); } \
    inline KB_ANYWHERE float curand_uniform(State *state)                                   \
    {                                                                                       \
        return __kb::random::to_float(curand(state));                                       \
    }                                                                                       \
    inline KB_ANYWHERE void skipahead(unsigned long long count, State *state)               \
    {                                                                                       \
        __kb::random::skip(*state, 0, count);                                               \
    }                                                                                       \
    inline KB_ANYWHERE void skipahead_sequence(unsigned long long count, State *state)      \
    {                                                                                       \
        __kb::random::skip(*state, count, 0);                                               \
    }                                                                                       \
    KB_NORMALS(State, float, )                                                              \
    KB_NORMALS(State, double, _double)
KB_PSEUDORANDOM(curandStateXORWOW)
KB_PSEUDORANDOM(curandStatePhilox4_32_10)
#undef KB_PSEUDORANDOM
#undef KB_NORMALS

inline KB_ANYWHERE double curand_uniform_double(curandStateXORWOW *state)
{
    return __kb::random::fine_uniform(*state);
}

/* This one alone takes a single word. */
inline KB_ANYWHERE double curand_uniform_double(curandStatePhilox4_32_10 *state)
{
    return __kb::random::to_double(curand(state));
}

inline KB_ANYWHERE uint4 curand4(curandStatePhilox4_32_10 *state)
{
    return {curand(state), curand(state), curand(state), curand(state)};
}

inline KB_ANYWHERE float4 curand_uniform4(curandStatePhilox4_32_10 *state)
{
    return {curand_uniform(state), curand_uniform(state), curand_uniform(state),
            curand_uniform(state)};
}

inline KB_ANYWHERE double2 curand_uniform2_double(curandStatePhilox4_32_10 *state)
{
    return {__kb::random::fine_uniform(*state), __kb::random::fine_uniform(*state)};
}

#define KB_TWO_PAIRS(Four, name, parameters, pair)      \
    inline KB_ANYWHERE Four name parameters             \
    {                                                   \
        auto first = pair;                              \
        return __kb::random::joined<Four>(first, pair); \
    }
KB_TWO_PAIRS(double4, curand_uniform4_double, (curandStatePhilox4_32_10 * state),
             curand_uniform2_double(state))
KB_TWO_PAIRS(float4, curand_normal4, (curandStatePhilox4_32_10 * state), curand_normal2(state))
KB_TWO_PAIRS(double4, curand_normal4_double, (curandStatePhilox4_32_10 * state),
             curand_normal2_double(state))
KB_TWO_PAIRS(float4, curand_log_normal4,
             (curandStatePhilox4_32_10 * state, float mean, float deviation),
             curand_log_normal2(state, mean, deviation))
KB_TWO_PAIRS(double4, curand_log_normal4_double,
             (curandStatePhilox4_32_10 * state, double mean, double deviation),
             curand_log_normal2_double(state, mean, deviation))
#undef KB_TWO_PAIRS

/* ---- The quasirandom generators. */

#define KB_QUASIRANDOM(State, Word)                                                           \
    inline KB_ANYWHERE Word curand(State *state) { return __kb::random::next_point(*state); } \
    inline KB_ANYWHERE void skipahead(Word count, State *state)                               \
    {                                                                                         \
        __kb::random::place(*state, state->i + count);                                        \
    }                                                                                         \
    inline KB_ANYWHERE float curand_uniform(State *state)                                     \
    {                                                                                         \
        return __kb::random::to_float(curand(state));                                         \
    }                                                                                         \
    inline KB_ANYWHERE double curand_uniform_double(State *state)                             \
    {                                                                                         \
        return __kb::random::to_double(curand(state));                                        \
    }                                                                                         \
    inline KB_ANYWHERE float curand_normal(State *state)                                      \
    {                                                                                         \
        return __kb::random::quantile<float>(curand(state));                                  \
    }                                                                                         \
    inline KB_ANYWHERE double curand_normal_double(State *state)                              \
    {                                                                                         \
        return __kb::random::quantile<double>(curand(state));                                 \
    }                                                                                         \
    inline KB_ANYWHERE float curand_log_normal(State *state, float mean, float deviation)     \
    {                                                                                         \
        return expf(mean + deviation * curand_normal(state));                                 \
    }                                                                                         \
    inline KB_ANYWHERE double curand_log_normal_double(State *state, double mean,             \
                                                       double deviation)                      \
    {                                                                                         \
        return exp(mean + deviation * curand_normal_double(state));                           \
    }

#define KB_SOBOL(bits, Word)                                                          \
    inline KB_ANYWHERE void curand_init(Word *directions, Word offset,                \
                                        curandStateSobol##bits *state)                \
    {                                                                                 \
        __kb::random::start(*state, directions, (Word)0, offset);                     \
    }                                                                                 \
    inline KB_ANYWHERE void curand_init(Word *directions, Word scramble, Word offset, \
                                        curandStateScrambledSobol##bits *state)       \
    {                                                                                 \
        __kb::random::start(*state, directions, scramble, offset);                    \
    }                                                                                 \
    KB_QUASIRANDOM(curandStateSobol##bits, Word)                                      \
    KB_QUASIRANDOM(curandStateScrambledSobol##bits, Word)
KB_SOBOL(32, unsigned)
KB_SOBOL(64, unsigned long long)
#undef KB_SOBOL
#undef KB_QUASIRANDOM

/* ---- What refuses. */

#define KB_POISSON(Result, name)                                                           \
    template <class... Rest> KB_ANYWHERE Result name(__kb::FirstArgument site, Rest &&...) \
    {                                                                                      \
        KB_REFUSE_ANYWHERE(site, "cuRAND's Poisson distribution", "cuRAND.Poisson");       \
        return Result();                                                                   \
    }
KB_POISSON(unsigned, curand_poisson)
KB_POISSON(uint4, curand_poisson4)
KB_POISSON(unsigned, curand_discrete)
#undef KB_POISSON

#define KB_MRG(Result, name, ...)                                                   \
    inline KB_ANYWHERE Result name(__VA_ARGS__ curandStateMRG32k3a *,               \
                                   __kb::Site site = __kb::Site::here())            \
    {                                                                               \
        KB_REFUSE_ANYWHERE(site, "cuRAND's MRG32k3a generator", "cuRAND.MRG32k3a"); \
        return Result();                                                            \
    }
KB_MRG(void, curand_init, unsigned long long, unsigned long long, unsigned long long, )
KB_MRG(unsigned, curand, )
KB_MRG(float, curand_uniform, )
KB_MRG(double, curand_uniform_double, )
KB_MRG(float, curand_normal, )
KB_MRG(double, curand_normal_double, )
KB_MRG(float2, curand_normal2, )
KB_MRG(double2, curand_normal2_double, )
#undef KB_MRG

#endif
