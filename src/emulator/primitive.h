/* Registers, and the primitives that compute on them.
 *
 * A register holds a value for each of a crew's lanes, in chunks of 16. It is narrow, with 32 bits
 * a lane, or wide, with 64. A predicate is narrow, and is 0 or all ones. If all lanes have one
 * value, the register is uniform, and holds just one chunk of that value. If the values rise in
 * equal steps, as a thread's index and the addresses made from it do, the register may be linear.
 * It then holds just three of them, until something needs them all.
 *
 * A primitive is a pure function of up to three registers. It also runs on lanes that are switched
 * off and hold garbage, so it must be defined for every input: no trap and no undefined shift. */
#pragma once

#include "base/arena.h"

enum { KB_CHUNK = 16, KB_CREW_CHUNKS = 16, KB_CREW_LANES = KB_CHUNK * KB_CREW_CHUNKS };

/* What is known about a register's values as addresses. Writing the register forgets it. */
typedef struct kb_pattern {
    uint64_t least, most;
    uint64_t differing; /* Of the bits below `step`, those that are not the same in all. */
    uint16_t runs;      /* The chunks in which each lane's is `step` more than the last's. */
    uint16_t repeats;   /* The chunks in which all are the same. */
} kb_pattern;

/* A linear register's chunk starts with its first lane, its second and its last. */
enum { KB_LINEAR_NARROW = 1, KB_LINEAR_WIDE = 2 };

typedef struct kb_register {
    _Alignas(64) uint32_t varies; /* All ones; 0 if it is uniform; or KB_LINEAR_*. */
    uint32_t step;                /* 0 if `pattern` is not known. */
    kb_pattern pattern;
    _Alignas(64) unsigned char uniform[KB_CHUNK * sizeof(uint64_t)];
    unsigned char lanes[]; /* A constant has none. */
} kb_register;

/* A register's offset in its frame's register file; or minus the address of a constant. */
typedef intptr_t kb_slot;

#define KB_INLINE static inline __attribute__((always_inline))

KB_INLINE kb_register *kb_register_at(char *file, kb_slot slot)
{
    return (kb_register *)(slot < 0 ? -slot : (intptr_t)file + slot);
}

typedef struct kb_lane_reader { /* Reads a register of any kind. */
    const unsigned char *start;
    size_t varies;
} kb_lane_reader;

KB_INLINE bool kb_is_linear(uint32_t varies) { return (int32_t)varies > 0; }

void kb_spread(kb_register *linear); /* Fills in its lanes. */

KB_INLINE kb_lane_reader kb_lanes_of(const kb_register *r)
{
    if (__builtin_expect(kb_is_linear(r->varies), 0)) kb_spread((kb_register *)r);
    return (kb_lane_reader){r->varies ? r->lanes : r->uniform, r->varies};
}

/* Returns the chunk that starts at `lane`, where each lane has `size` bytes. */
KB_INLINE const void *kb_chunk_at(kb_lane_reader reader, size_t lane, size_t size)
{
    return reader.start + (lane & reader.varies) * size;
}

typedef struct kb_inputs {
    kb_slot slots[3]; /* Those that are not used are constants. */
    uint32_t mode;    /* A number that is fixed when the instruction is lowered. */
} kb_inputs;

/* Computes the lanes of the set `chunks`, or just one chunk if every input is uniform. */
typedef void kb_compute(const kb_inputs *inputs, char *file, kb_register *to, uint32_t chunks);

/* Hot code is compiled for each of these levels of the processor. */
#ifdef __x86_64__
enum { KB_LEVELS = 3 };
#define KB_AVX2 __attribute__((target("avx2,fma,bmi,bmi2")))
#define KB_AVX512 __attribute__((target("avx512f,avx512vl,avx512dq,avx512bw,avx2,fma,bmi,bmi2")))
#define KB_AT_EACH_LEVEL(define, name, ...)                                \
    define(, name##_0, __VA_ARGS__) define(KB_AVX2, name##_1, __VA_ARGS__) \
        define(KB_AVX512, name##_2, __VA_ARGS__)
#define KB_EACH_LEVEL_OF(name) {name##_0, name##_1, name##_2}
#else
enum { KB_LEVELS = 1 };
#define KB_AT_EACH_LEVEL(define, name, ...) define(, name##_0, __VA_ARGS__)
#define KB_EACH_LEVEL_OF(name) {name##_0}
#endif

int kb_emu_level(void); /* The best that this processor has, or KERNBIND_SIMD if that is lower. */

/* Precedes a loop over a chunk's lanes, which do not depend on each other. */
#ifdef __clang__
#define KB_VECTOR_LOOP _Pragma("clang loop vectorize(assume_safety) unroll(disable)")
#pragma clang diagnostic ignored "-Wpass-failed"
#else
#define KB_VECTOR_LOOP _Pragma("GCC ivdep") _Pragma("GCC unroll 1")
#endif

typedef struct kb_primitive {
    kb_compute *at_level[KB_LEVELS]; /* A NULL level means the first. */
    uint8_t size, input_sizes[3];    /* The bytes in a lane of the result and of each input. */
} kb_primitive;

/* How a primitive treats linear inputs. */
enum {
    KB_RULE_SUM = 1,     /* Its result is linear. */
    KB_RULE_PRODUCT = 2, /* Likewise, unless both a and b are. */
    KB_RULE_ORDER = 4,   /* Its result is uniform, if a and b compare alike at both ends. */
    KB_RULE_EXACT = 8    /* The rule holds only if a and b do not wrap, as signed or as unsigned. */
};

KB_INLINE uint64_t kb_sample(const kb_register *r, size_t size, size_t index)
{
    return size == 8 ? ((const uint64_t *)r->uniform)[index]
                     : ((const uint32_t *)r->uniform)[index];
}

/* With both ends in the lower half of the range, small steps cannot have gone round it. */
KB_INLINE bool kb_does_not_wrap(const kb_register *r, size_t size)
{
    uint64_t half = 1ULL << (8 * size - 1), first = kb_sample(r, size, 0),
             step = (kb_sample(r, size, 1) - first + half / 1024) & (2 * half - 1);
    return !r->varies || ((first | kb_sample(r, size, 2)) < half && step < half / 512);
}

KB_INLINE bool kb_rule_holds(unsigned rule, const kb_register *a, const kb_register *b, size_t size)
{
    if ((rule & KB_RULE_PRODUCT) && a->varies && b->varies) return false;
    return !(rule & KB_RULE_EXACT) || (kb_does_not_wrap(a, size) && kb_does_not_wrap(b, size));
}

#define KB_DEFINE_COMPUTE(target, name, rule, inputs, Result, A, B, C, function)               \
    target static void name(const kb_inputs *in, char *file, kb_register *to, uint32_t chunks) \
    {                                                                                          \
        const kb_register *x = kb_register_at(file, in->slots[0]),                             \
                          *y = inputs > 1 ? kb_register_at(file, in->slots[1]) : x,            \
                          *z = inputs > 2 ? kb_register_at(file, in->slots[2]) : x;            \
        uint32_t varies = x->varies | y->varies | z->varies, mode = in->mode;                  \
        const A *a = (const A *)x->uniform;                                                    \
        const B *b = (const B *)y->uniform;                                                    \
        const C *c = (const C *)z->uniform;                                                    \
        Result *results = (Result *)to->uniform;                                               \
        to->step = 0;                                                                          \
        if ((rule) && kb_is_linear(varies) && kb_rule_holds(rule, x, y, sizeof(A))) {          \
            if (!((rule) & KB_RULE_ORDER)) {                                                   \
                for (size_t i = 0; i < 3; i++) results[i] = function(a[i], b[i], c[i], mode);  \
                to->varies = sizeof(Result) == 8 ? KB_LINEAR_WIDE : KB_LINEAR_NARROW;          \
                return;                                                                        \
            }                                                                                  \
            if (((A)b[0] < a[0] && (A)b[2] < a[2]) || (a[0] < (A)b[0] && a[2] < (A)b[2]))      \
                varies = 0;                                                                    \
        }                                                                                      \
        if (!varies) {                                                                         \
            Result result = function(*a, *b, *c, mode);                                        \
            KB_VECTOR_LOOP                                                                     \
            for (size_t i = 0; i < KB_CHUNK; i++) results[i] = result;                         \
            to->varies = 0;                                                                    \
            return;                                                                            \
        }                                                                                      \
        name##_lanes(x, y, z, mode, to, chunks);                                               \
    }

/* It is a function of its own, so that the cases above need no stack frame. */
#define KB_DEFINE_LANES(target, name, rule, inputs, Result, A, B, C, function)           \
    target __attribute__((noinline)) static void name##_lanes(                           \
        const kb_register *x, const kb_register *y, const kb_register *z, uint32_t mode, \
        kb_register *to, uint32_t chunks)                                                \
    {                                                                                    \
        kb_lane_reader as = kb_lanes_of(x), bs = inputs > 1 ? kb_lanes_of(y) : as,       \
                       cs = inputs > 2 ? kb_lanes_of(z) : as;                            \
        Result *results = (Result *)to->lanes;                                           \
        to->varies = ~0U;                                                                \
        for (; chunks; chunks &= chunks - 1) {                                           \
            size_t at = (size_t)__builtin_ctz(chunks) * KB_CHUNK;                        \
            const A *a = kb_chunk_at(as, at, sizeof *a);                                 \
            const B *b = kb_chunk_at(bs, at, sizeof *b);                                 \
            const C *c = kb_chunk_at(cs, at, sizeof *c);                                 \
            KB_VECTOR_LOOP                                                               \
            for (size_t i = 0; i < KB_CHUNK; i++)                                        \
                results[at + i] =                                                        \
                    function(a[i], inputs > 1 ? b[i] : 0, inputs > 2 ? c[i] : 0, mode);  \
        }                                                                                \
    }                                                                                    \
    KB_DEFINE_COMPUTE(target, name, rule, inputs, Result, A, B, C, function)

#define KB_DEFINE_LANE(name, Result, A, B, C, expression)      \
    KB_INLINE Result name##_lane(A a, B b, C c, uint32_t mode) \
    {                                                          \
        (void)a, (void)b, (void)c, (void)mode;                 \
        return (Result)(expression);                           \
    }

/* Each defines a static kb_primitive, whose `expression` may use a, b, c and mode. The types have 4
 * or 8 bytes. A rare primitive is compiled for just the first level. */
#define KB_LINEAR(name, rule, inputs, Result, A, B, C, expression)                      \
    KB_DEFINE_LANE(name, Result, A, B, C, expression)                                   \
    KB_AT_EACH_LEVEL(KB_DEFINE_LANES, name, rule, inputs, Result, A, B, C, name##_lane) \
    static const kb_primitive name = {                                                  \
        KB_EACH_LEVEL_OF(name), sizeof(Result), {sizeof(A), sizeof(B), sizeof(C)}}
#define KB_FAST(name, ...) KB_LINEAR(name, 0, __VA_ARGS__)
#define KB_RARE(name, inputs, Result, A, B, C, expression)               \
    KB_DEFINE_LANE(name, Result, A, B, C, expression)                    \
    KB_DEFINE_LANES(, name##_0, 0, inputs, Result, A, B, C, name##_lane) \
    static const kb_primitive name = {{name##_0}, sizeof(Result), {sizeof(A), sizeof(B), sizeof(C)}}
