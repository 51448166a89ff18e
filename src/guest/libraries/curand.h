/* cuRAND's host API, for XORWOW, Philox and the first two dimensions of Sobol. Results come in the
 * library's default order. */
#ifndef CURAND_H_
#define CURAND_H_

#include "kb_random.h"

#define CURANDAPI
#define CURAND_VERSION 10309

typedef enum curandStatus {
    CURAND_STATUS_SUCCESS = 0,
    CURAND_STATUS_VERSION_MISMATCH = 100,
    CURAND_STATUS_NOT_INITIALIZED = 101,
    CURAND_STATUS_ALLOCATION_FAILED = 102,
    CURAND_STATUS_TYPE_ERROR = 103,
    CURAND_STATUS_OUT_OF_RANGE = 104,
    CURAND_STATUS_LENGTH_NOT_MULTIPLE = 105,
    CURAND_STATUS_DOUBLE_PRECISION_REQUIRED = 106,
    CURAND_STATUS_LAUNCH_FAILURE = 201,
    CURAND_STATUS_PREEXISTING_FAILURE = 202,
    CURAND_STATUS_INITIALIZATION_FAILED = 203,
    CURAND_STATUS_ARCH_MISMATCH = 204,
    CURAND_STATUS_INTERNAL_ERROR = 999,
} curandStatus_t;

typedef enum curandRngType {
    CURAND_RNG_TEST = 0,
    CURAND_RNG_PSEUDO_DEFAULT = 100,
    CURAND_RNG_PSEUDO_XORWOW = 101,
    CURAND_RNG_PSEUDO_MRG32K3A = 121,
    CURAND_RNG_PSEUDO_MTGP32 = 141,
    CURAND_RNG_PSEUDO_MT19937 = 142,
    CURAND_RNG_PSEUDO_PHILOX4_32_10 = 161,
    CURAND_RNG_QUASI_DEFAULT = 200,
    CURAND_RNG_QUASI_SOBOL32 = 201,
    CURAND_RNG_QUASI_SCRAMBLED_SOBOL32 = 202,
    CURAND_RNG_QUASI_SOBOL64 = 203,
    CURAND_RNG_QUASI_SCRAMBLED_SOBOL64 = 204,
} curandRngType_t;

typedef enum curandOrdering {
    CURAND_ORDERING_PSEUDO_BEST = 100,
    CURAND_ORDERING_PSEUDO_DEFAULT = 101,
    CURAND_ORDERING_PSEUDO_SEEDED = 102,
    CURAND_ORDERING_PSEUDO_LEGACY = 103,
    CURAND_ORDERING_PSEUDO_DYNAMIC = 104,
    CURAND_ORDERING_QUASI_DEFAULT = 201,
} curandOrdering_t;

typedef enum curandDirectionVectorSet {
    CURAND_DIRECTION_VECTORS_32_JOEKUO6 = 101,
    CURAND_SCRAMBLED_DIRECTION_VECTORS_32_JOEKUO6 = 102,
    CURAND_DIRECTION_VECTORS_64_JOEKUO6 = 103,
    CURAND_SCRAMBLED_DIRECTION_VECTORS_64_JOEKUO6 = 104,
} curandDirectionVectorSet_t;

typedef unsigned curandDirectionVectors32_t[32];
typedef unsigned long long curandDirectionVectors64_t[64];
typedef struct curandGenerator_st *curandGenerator_t;
typedef struct curandDiscreteDistribution_st *curandDiscreteDistribution_t;

#ifndef __CUDACC_RTC__

namespace __kb::random
{

/* ---- Sobol's directions. Two dimensions follow from the definition. Each of the library's others
 * starts from numbers that Joe and Kuo found by a search. */

constexpr unsigned known_dimensions = 2, all_dimensions = 20000;
constexpr char unknown_dimensions[] = "Sobol sequences of more than two dimensions";

template <class Word> void derive_directions(Word (*out)[8 * sizeof(Word)])
{
    Word top = Word(1) << (8 * sizeof(Word) - 1);
    for (size_t i = 0; i < 8 * sizeof(Word); i++) {
        out[0][i] = top >> i;
        out[1][i] = i ? out[1][i - 1] ^ out[1][i - 1] >> 1 : top;
    }
}

/* The system's headers would take names, such as `link` and `pipe`, that nvcc leaves free. */
int page_bytes() __asm__("getpagesize");
void *map_pages(void *, size_t, int protection, int flags, int file, long offset) __asm__("mmap");
int protect_pages(void *, size_t, int protection) __asm__("mprotect");

/* The library's whole table, in which the unknown dimensions are pages that cannot be read. So a
 * copy of them refuses, and any other read faults. */
template <class Word> struct Directions {
    using Dimension = Word[8 * sizeof(Word)];
    Dimension *table = nullptr;

    explicit Directions(Site asker)
    {
        constexpr int none = 0, read_and_write = 3, private_and_anonymous = 0x22;
        size_t page = size_t(page_bytes()), size = all_dimensions * sizeof(Dimension);
        void *pages = map_pages(nullptr, page + size, none, private_and_anonymous, -1, 0);
        if (pages == (void *)-1 || protect_pages(pages, page, read_and_write)) return;
        char *start = static_cast<char *>(pages) + page;
        if (!withhold(start, size, unknown_dimensions, asker)) return;
        table = (Dimension *)start - known_dimensions;
        derive_directions(table);
    }
};

template <class Word>
curandStatus_t get_directions(Word (**out)[8 * sizeof(Word)], int set, int plain_set, Site site)
{
    if (set == plain_set + 1) refuse(site, "cuRAND's scrambled Sobol sequences");
    if (set != plain_set) return CURAND_STATUS_OUT_OF_RANGE;
    static Directions<Word> directions(site);
    return (*out = directions.table) ? CURAND_STATUS_SUCCESS : CURAND_STATUS_ALLOCATION_FAILED;
}

/* ---- Generators. Subsequences take turns to give a draw, which for Philox is four results. */

constexpr size_t xorwow_turns = 4096, philox_turns = 65536;

struct Generator {
    curandRngType_t type;
    curandOrdering_t order;
    Long seed, position; /* Counts draws of XORWOW, results of Philox, and points of Sobol. */
    unsigned dimensions;
    bool is_ready; /* Whether the subsequences are where the seed and the position put them. */
    Site lost_at;  /* Has a file while the position is unknown. */
    union {
        curandStateXORWOW states[xorwow_turns];
        Long offsets[philox_turns];
    };

    bool is_quasi() const { return type >= CURAND_RNG_QUASI_DEFAULT; }

    /* The library keeps XORWOW's position, but moves Philox's to no documented place. */
    void restart(Site site)
    {
        if (is_ready && position && type == CURAND_RNG_PSEUDO_PHILOX4_32_10) lost_at = site;
        is_ready = false;
    }

    /* The library supposes here that each result so far took one word. */
    void prepare()
    {
        if (is_ready || is_quasi()) return;
        is_ready = true;
        if (type == CURAND_RNG_PSEUDO_PHILOX4_32_10) {
            for (size_t i = 0; i < philox_turns; i++)
                offsets[i] = 4 * (position / 4 / philox_turns + (i < position / 4 % philox_turns));
            return;
        }
        curandStateXORWOW state = seeded(seed);
        skip(state, 0, position / xorwow_turns);
        for (size_t i = 0; i < xorwow_turns; i++, skip(state, 1, 0)) {
            states[i] = state;
            if (i < position % xorwow_turns) next(states[i]);
        }
    }

    /* `draw(state, out)` gives `width` results. */
    template <int width, class Result, class Draw>
    curandStatus_t pseudorandom(Result *out, size_t count, Draw draw)
    {
        if (lost_at.file)
            refuse(lost_at,
                   "restarting cuRAND's Philox part way with no curandSetGeneratorOffset after it");
        reach(out, count * sizeof *out, true);
        note_written(out, count * sizeof *out);
        prepare();
        if (type != CURAND_RNG_PSEUDO_PHILOX4_32_10) {
            if (count % width) return CURAND_STATUS_LENGTH_NOT_MULTIPLE;
            for (size_t i = 0; i < count; i += width)
                draw(states[position++ % xorwow_turns], out + i);
            return CURAND_STATUS_SUCCESS;
        }
        while (count) {
            size_t turn = position / 4 % philox_turns;
            curandStatePhilox4_32_10 state = philox_at(seed, turn, offsets[turn]);
            Result four[4];
            for (int i = 0; i < 4; i += width) draw(state, four + i);
            do *out++ = four[position++ % 4];
            while (--count && position % 4);
            if (position % 4 == 0) offsets[turn] += sizeof four / sizeof(unsigned);
        }
        return CURAND_STATUS_SUCCESS;
    }

    template <class Word, class Result, class Convert>
    curandStatus_t quasirandom(Result *out, size_t count, Convert convert)
    {
        if (count % dimensions) return CURAND_STATUS_LENGTH_NOT_MULTIPLE;
        reach(out, count * sizeof *out, true);
        note_written(out, count * sizeof *out);
        Word directions[known_dimensions][8 * sizeof(Word)];
        derive_directions(directions);
        for (unsigned dimension = 0; dimension < dimensions; dimension++)
            for (size_t i = 0; i < count / dimensions; i++)
                *out++ = convert(sobol_at(directions[dimension], Word(position + i)));
        position += count / dimensions;
        return CURAND_STATUS_SUCCESS;
    }
};

inline Generator *generator_of(curandGenerator_t handle)
{
    return reinterpret_cast<Generator *>(handle);
}

template <int width, class Result, class Draw, class Convert>
curandStatus_t generate(curandGenerator_t handle, Result *out, size_t count, Draw draw,
                        Convert convert)
{
    Generator *g = generator_of(handle);
    if (!g) return CURAND_STATUS_NOT_INITIALIZED;
    if (g->type == CURAND_RNG_QUASI_SOBOL64) return g->quasirandom<Long>(out, count, convert);
    return g->is_quasi() ? g->quasirandom<unsigned>(out, count, convert)
                         : g->pseudorandom<width>(out, count, draw);
}

template <class Real>
curandStatus_t generate_normals(curandGenerator_t handle, Real *out, size_t count, Real mean,
                                Real deviation, bool is_log)
{
    auto shape = [=](Real normal) {
        return is_log ? std::exp(mean + deviation * normal) : mean + deviation * normal;
    };
    auto draw = [=](auto &state, Real *two) {
        auto put = [=](auto pair) { two[0] = shape(pair.x), two[1] = shape(pair.y); };
        if constexpr (sizeof(Real) == sizeof(float))
            put(float_normals(state));
        else
            put(double_normals(state));
    };
    return generate<2>(handle, out, count, draw,
                       [=](auto word) { return shape(quantile<Real>(word)); });
}

} // namespace __kb::random

inline curandStatus_t curandCreateGenerator(curandGenerator_t *out, curandRngType_t type,
                                            __kb::Site site = __kb::Site::here())
{
    switch (type) {
    case CURAND_RNG_PSEUDO_DEFAULT:
    case CURAND_RNG_PSEUDO_XORWOW:
    case CURAND_RNG_PSEUDO_PHILOX4_32_10:
    case CURAND_RNG_QUASI_DEFAULT:
    case CURAND_RNG_QUASI_SOBOL32:
    case CURAND_RNG_QUASI_SOBOL64: break;
    case CURAND_RNG_PSEUDO_MRG32K3A: __kb::refuse(site, "cuRAND's MRG32k3a generator");
    case CURAND_RNG_PSEUDO_MTGP32:
    case CURAND_RNG_PSEUDO_MT19937: __kb::refuse(site, "cuRAND's Mersenne Twisters");
    case CURAND_RNG_QUASI_SCRAMBLED_SOBOL32:
    case CURAND_RNG_QUASI_SCRAMBLED_SOBOL64:
        __kb::refuse(site, "cuRAND's scrambled Sobol sequences");
    default: return CURAND_STATUS_TYPE_ERROR;
    }
    auto *g = static_cast<__kb::random::Generator *>(calloc(1, sizeof(__kb::random::Generator)));
    if (!g) return CURAND_STATUS_ALLOCATION_FAILED;
    g->type = type;
    g->order = CURAND_ORDERING_PSEUDO_DEFAULT;
    g->dimensions = 1;
    *out = reinterpret_cast<curandGenerator_t>(g);
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandCreateGeneratorHost(curandGenerator_t *out, curandRngType_t type,
                                                __kb::Site site = __kb::Site::here())
{
    return curandCreateGenerator(out, type, site);
}

inline curandStatus_t curandDestroyGenerator(curandGenerator_t generator)
{
    if (!generator) return CURAND_STATUS_NOT_INITIALIZED;
    free(generator);
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandGetVersion(int *out)
{
    *out = CURAND_VERSION;
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetStream(curandGenerator_t generator, cudaStream_t)
{
    return generator ? CURAND_STATUS_SUCCESS : CURAND_STATUS_NOT_INITIALIZED;
}

inline curandStatus_t curandSetPseudoRandomGeneratorSeed(curandGenerator_t generator,
                                                         unsigned long long seed,
                                                         __kb::Site site = __kb::Site::here())
{
    auto *g = __kb::random::generator_of(generator);
    if (!g) return CURAND_STATUS_NOT_INITIALIZED;
    if (g->is_quasi()) return CURAND_STATUS_TYPE_ERROR;
    if (g->seed != seed) g->restart(site);
    g->seed = seed;
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetGeneratorOffset(curandGenerator_t generator,
                                               unsigned long long offset)
{
    auto *g = __kb::random::generator_of(generator);
    if (!g) return CURAND_STATUS_NOT_INITIALIZED;
    g->position = offset;
    g->is_ready = false;
    g->lost_at = {};
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetGeneratorOrdering(curandGenerator_t generator,
                                                 curandOrdering_t order,
                                                 __kb::Site site = __kb::Site::here())
{
    auto *g = __kb::random::generator_of(generator);
    if (!g) return CURAND_STATUS_NOT_INITIALIZED;
    if (g->is_quasi()
            ? order != CURAND_ORDERING_QUASI_DEFAULT
            : order < CURAND_ORDERING_PSEUDO_BEST || order > CURAND_ORDERING_PSEUDO_DYNAMIC)
        return CURAND_STATUS_OUT_OF_RANGE;
    if (order == CURAND_ORDERING_PSEUDO_SEEDED || order == CURAND_ORDERING_PSEUDO_DYNAMIC)
        __kb::refuse(site, "cuRAND's seeded and dynamic orderings");
    if (g->order != order) g->restart(site);
    g->order = order;
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandSetQuasiRandomGeneratorDimensions(curandGenerator_t generator,
                                                              unsigned count,
                                                              __kb::Site site = __kb::Site::here())
{
    using namespace __kb::random;
    Generator *g = generator_of(generator);
    if (!g) return CURAND_STATUS_NOT_INITIALIZED;
    if (!g->is_quasi()) return CURAND_STATUS_TYPE_ERROR;
    if (!count || count > all_dimensions) return CURAND_STATUS_OUT_OF_RANGE;
    if (count > known_dimensions) __kb::refuse(site, unknown_dimensions);
    g->dimensions = count;
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandGenerateSeeds(curandGenerator_t generator,
                                          __kb::Site site = __kb::Site::here())
{
    auto *g = __kb::random::generator_of(generator);
    if (!g) return CURAND_STATUS_NOT_INITIALIZED;
    g->restart(site);
    g->prepare();
    return CURAND_STATUS_SUCCESS;
}

inline curandStatus_t curandGenerate(curandGenerator_t generator, unsigned *out, size_t count)
{
    auto *g = __kb::random::generator_of(generator);
    if (g && g->type == CURAND_RNG_QUASI_SOBOL64) return CURAND_STATUS_TYPE_ERROR;
    return __kb::random::generate<1>(
        generator, out, count, [](auto &state, unsigned *one) { *one = __kb::random::next(state); },
        [](auto word) { return unsigned(word); });
}

inline curandStatus_t curandGenerateLongLong(curandGenerator_t generator, unsigned long long *out,
                                             size_t count)
{
    auto *g = __kb::random::generator_of(generator);
    if (!g) return CURAND_STATUS_NOT_INITIALIZED;
    if (g->type != CURAND_RNG_QUASI_SOBOL64) return CURAND_STATUS_TYPE_ERROR;
    return g->quasirandom<unsigned long long>(out, count, [](auto word) { return word; });
}

inline curandStatus_t curandGenerateUniform(curandGenerator_t generator, float *out, size_t count)
{
    return __kb::random::generate<1>(
        generator, out, count,
        [](auto &state, float *one) { *one = __kb::random::to_float(__kb::random::next(state)); },
        [](auto word) { return __kb::random::to_float(word); });
}

inline curandStatus_t curandGenerateUniformDouble(curandGenerator_t generator, double *out,
                                                  size_t count)
{
    return __kb::random::generate<1>(
        generator, out, count,
        [](auto &state, double *one) { *one = __kb::random::fine_uniform(state); },
        [](auto word) { return __kb::random::to_double(word); });
}

#define KB_NORMALS(name, Real, is_log)                                                          \
    inline curandStatus_t name(curandGenerator_t generator, Real *out, size_t count, Real mean, \
                               Real deviation)                                                  \
    {                                                                                           \
        return __kb::random::generate_normals(generator, out, count, mean, deviation, is_log);  \
    }
KB_NORMALS(curandGenerateNormal, float, false)
KB_NORMALS(curandGenerateNormalDouble, double, false)
KB_NORMALS(curandGenerateLogNormal, float, true)
KB_NORMALS(curandGenerateLogNormalDouble, double, true)
#undef KB_NORMALS

inline curandStatus_t curandGetDirectionVectors32(curandDirectionVectors32_t **out,
                                                  curandDirectionVectorSet_t set,
                                                  __kb::Site site = __kb::Site::here())
{
    return __kb::random::get_directions(out, set, CURAND_DIRECTION_VECTORS_32_JOEKUO6, site);
}

inline curandStatus_t curandGetDirectionVectors64(curandDirectionVectors64_t **out,
                                                  curandDirectionVectorSet_t set,
                                                  __kb::Site site = __kb::Site::here())
{
    return __kb::random::get_directions(out, set, CURAND_DIRECTION_VECTORS_64_JOEKUO6, site);
}

KB_REFUSED(curandStatus_t, curandGetScrambleConstants32, "cuRAND's scrambled Sobol sequences")
KB_REFUSED(curandStatus_t, curandGetScrambleConstants64, "cuRAND's scrambled Sobol sequences")
KB_REFUSED(curandStatus_t, curandGeneratePoisson, "cuRAND's Poisson distribution")
KB_REFUSED(curandStatus_t, curandCreatePoissonDistribution, "cuRAND's Poisson distribution")
KB_REFUSED(curandStatus_t, curandDestroyDistribution, "cuRAND's Poisson distribution")

#endif

#endif
