/* The types and functions of one 16-bit floating-point format. cuda_fp16.h and cuda_bf16.h each
 * include this once, having defined:
 *
 *   KB_FORMAT                 the format, from kb_narrow.h
 *   KB_ONE, KB_PAIR           the scalar and the two-element type
 *   KB_ONE_RAW, KB_PAIR_RAW   the same as plain bits
 *   KB_NAMED(before, after)   a function's name, around "half" or "bfloat16"
 *   KB_EXPLICITLY_FROM        __half, if the scalar can be constructed from one
 *   KB_CONVERSIONS, KB_OPERATORS, KB_PAIR_OPERATORS   unless the program has turned them off
 *
 * Arithmetic is done in float and rounded again. With more than twice the digits, that gives the
 * correctly rounded sum, product, quotient and root. */

struct __align__(2) KB_ONE_RAW {
    unsigned short x;
};

struct __align__(4) KB_PAIR_RAW {
    unsigned short x, y;
};

struct __align__(2) KB_ONE {
protected:
    unsigned short __x;

public:
    KB_ONE() = default;
    constexpr KB_ONE(const KB_ONE_RAW &raw) : __x(raw.x) {}
    constexpr operator KB_ONE_RAW() const { return {__x}; }
    operator KB_ONE_RAW() const volatile { return {__x}; }

    KB_ONE &operator=(const KB_ONE_RAW &raw) { return *this = KB_ONE(raw); }
    volatile KB_ONE &operator=(const KB_ONE_RAW &raw) volatile
    {
        __x = raw.x;
        return *this;
    }

#ifdef KB_EXPLICITLY_FROM
    explicit KB_ONE(KB_EXPLICITLY_FROM x) : __x(KB_FORMAT::nearest(__half2float(x))) {}
#endif

#ifdef KB_CONVERSIONS
    KB_ONE(float x) : __x(KB_FORMAT::nearest(x)) {}
    KB_ONE(double x) : KB_ONE(__kb::round_to_odd(x)) {}
    KB_ONE &operator=(float x) { return *this = KB_ONE(x); }
    KB_ONE &operator=(double x) { return *this = KB_ONE(x); }

    /* Templates where CUDA has overloads: the compiler would try each of those against each
     * conversion below, for every copy in this file. */
    template <class Integer, class = __kb::IfInteger<Integer>>
    KB_ONE(Integer x) : KB_ONE(__kb::round_to_odd(+x))
    {
    }
    template <class Integer, class = __kb::IfInteger<Integer>> KB_ONE &operator=(Integer x)
    {
        return *this = KB_ONE(x);
    }

#define KB_TO(Integer) \
    operator Integer() const { return __kb::saturate<Integer>(truncf(KB_FORMAT::widen(__x))); }
    KB_TO(char)
    KB_TO(signed char)
    KB_TO(unsigned char)
    KB_TO(short)
    KB_TO(unsigned short)
    KB_TO(int)
    KB_TO(unsigned)
    KB_TO(long)
    KB_TO(unsigned long)
    KB_TO(long long)
    KB_TO(unsigned long long)
#undef KB_TO
    operator float() const { return KB_FORMAT::widen(__x); }
    constexpr operator bool() const { return __x & 0x7fff; }
#endif
};

struct __align__(4) KB_PAIR {
    KB_ONE x, y;

    KB_PAIR() = default;
    constexpr KB_PAIR(const KB_ONE &low, const KB_ONE &high) : x(low), y(high) {}
    constexpr KB_PAIR(const KB_PAIR_RAW &raw) : x(KB_ONE_RAW{raw.x}), y(KB_ONE_RAW{raw.y}) {}
    operator KB_PAIR_RAW() const { return __kb::bit_cast<KB_PAIR_RAW>(*this); }
};

/* Conversions. */

#define KB_WIDE(value) KB_FORMAT::widen(value.operator KB_ONE_RAW().x)
#define KB_NEAREST(x) KB_NAMED(__float2, )(x)

inline unsigned short KB_NAMED(__, _as_ushort)(KB_ONE x) { return x.operator KB_ONE_RAW().x; }
inline short KB_NAMED(__, _as_short)(KB_ONE x) { return KB_NAMED(__, _as_ushort)(x); }
inline KB_ONE KB_NAMED(__ushort_as_, )(unsigned short bits) { return KB_ONE_RAW{bits}; }
inline KB_ONE KB_NAMED(__short_as_, )(short bits) { return KB_NAMED(__ushort_as_, )(bits); }

inline float KB_NAMED(__, 2float)(KB_ONE x) { return KB_WIDE(x); }
inline KB_ONE KB_NAMED(__float2, )(float x) { return KB_ONE_RAW{KB_FORMAT::nearest(x)}; }
inline KB_ONE KB_NAMED(__double2, )(double x) { return KB_NEAREST(__kb::round_to_odd(x)); }

#define KB_DIRECTED(name, Number, as_float, mode)                           \
    inline KB_ONE name(Number x)                                            \
    {                                                                       \
        return KB_ONE_RAW{__kb::round_directed<KB_FORMAT>(as_float, mode)}; \
    }
#define KB_FROM(prefix, Number, as_float)                                          \
    inline KB_ONE KB_NAMED(prefix, _rn)(Number x) { return KB_NEAREST(as_float); } \
    KB_DIRECTED(KB_NAMED(prefix, _rz), Number, as_float, FE_TOWARDZERO)            \
    KB_DIRECTED(KB_NAMED(prefix, _ru), Number, as_float, FE_UPWARD)                \
    KB_DIRECTED(KB_NAMED(prefix, _rd), Number, as_float, FE_DOWNWARD)
#define KB_TO(suffix, Integer, rounding)                      \
    inline Integer KB_NAMED(__, suffix)(KB_ONE x)             \
    {                                                         \
        return __kb::saturate<Integer>(rounding(KB_WIDE(x))); \
    }
#define KB_FROM_AND_TO(word, Integer)                    \
    KB_FROM(__##word##2, Integer, __kb::round_to_odd(x)) \
    KB_TO(2##word##_rn, Integer, rintf)                  \
    KB_TO(2##word##_rz, Integer, truncf)                 \
    KB_TO(2##word##_ru, Integer, ceilf)                  \
    KB_TO(2##word##_rd, Integer, floorf)
KB_FROM(__float2, float, x)
KB_FROM_AND_TO(short, short)
KB_FROM_AND_TO(ushort, unsigned short)
KB_FROM_AND_TO(int, int)
KB_FROM_AND_TO(uint, unsigned)
KB_FROM_AND_TO(ll, long long)
KB_FROM_AND_TO(ull, unsigned long long)
KB_TO(2char_rz, signed char, truncf)
KB_TO(2uchar_rz, unsigned char, truncf)
#undef KB_DIRECTED
#undef KB_FROM
#undef KB_TO
#undef KB_FROM_AND_TO

inline KB_PAIR KB_NAMED(make_, 2)(KB_ONE low, KB_ONE high) { return {low, high}; }
inline KB_PAIR KB_NAMED(__halves2, 2)(KB_ONE low, KB_ONE high) { return {low, high}; }
inline KB_PAIR KB_NAMED(__floats2, 2_rn)(float low, float high)
{
    return {KB_NEAREST(low), KB_NEAREST(high)};
}
inline KB_PAIR KB_NAMED(__float2, 2_rn)(float x) { return {KB_NEAREST(x), KB_NEAREST(x)}; }
inline KB_PAIR KB_NAMED(__float22, 2_rn)(float2 a) { return {KB_NEAREST(a.x), KB_NEAREST(a.y)}; }
inline float2 KB_NAMED(__, 22float2)(KB_PAIR a) { return {KB_WIDE(a.x), KB_WIDE(a.y)}; }
inline float __low2float(KB_PAIR a) { return KB_WIDE(a.x); }
inline float __high2float(KB_PAIR a) { return KB_WIDE(a.y); }
inline KB_ONE KB_NAMED(__low2, )(KB_PAIR a) { return a.x; }
inline KB_ONE KB_NAMED(__high2, )(KB_PAIR a) { return a.y; }
inline KB_PAIR KB_NAMED(__low2, 2)(KB_PAIR a) { return {a.x, a.x}; }
inline KB_PAIR KB_NAMED(__high2, 2)(KB_PAIR a) { return {a.y, a.y}; }
inline KB_PAIR KB_NAMED(__lows2, 2)(KB_PAIR a, KB_PAIR b) { return {a.x, b.x}; }
inline KB_PAIR KB_NAMED(__highs2, 2)(KB_PAIR a, KB_PAIR b) { return {a.y, b.y}; }
inline KB_PAIR __lowhigh2highlow(KB_PAIR a) { return {a.y, a.x}; }

/* Arithmetic. Each expression is over the floats a and b. */

#define KB_UNARY(one, pair, expression) \
    inline KB_ONE one(KB_ONE x)         \
    {                                   \
        float a = KB_WIDE(x);           \
        return KB_NEAREST(expression);  \
    }                                   \
    inline KB_PAIR pair(KB_PAIR a) { return {one(a.x), one(a.y)}; }
KB_UNARY(__habs, __habs2, fabsf(a))
KB_UNARY(__hneg, __hneg2, -a)
KB_UNARY(hceil, h2ceil, ceilf(a))
KB_UNARY(hfloor, h2floor, floorf(a))
KB_UNARY(htrunc, h2trunc, truncf(a))
KB_UNARY(hrint, h2rint, rintf(a))
KB_UNARY(hrcp, h2rcp, 1 / a)
KB_UNARY(hsqrt, h2sqrt, sqrtf(a))
KB_UNARY(hrsqrt, h2rsqrt, rsqrtf(a))
KB_UNARY(hexp, h2exp, expf(a))
KB_UNARY(hexp2, h2exp2, exp2f(a))
KB_UNARY(hexp10, h2exp10, exp10f(a))
KB_UNARY(hlog, h2log, logf(a))
KB_UNARY(hlog2, h2log2, log2f(a))
KB_UNARY(hlog10, h2log10, log10f(a))
KB_UNARY(hsin, h2sin, sinf(a))
KB_UNARY(hcos, h2cos, cosf(a))
KB_UNARY(htanh, h2tanh, tanhf(a))
KB_UNARY(htanh_approx, h2tanh_approx, tanhf(a))
#undef KB_UNARY

#define KB_BINARY(one, pair, expression)      \
    inline KB_ONE one(KB_ONE x, KB_ONE y)     \
    {                                         \
        float a = KB_WIDE(x), b = KB_WIDE(y); \
        return KB_NEAREST(expression);        \
    }                                         \
    inline KB_PAIR pair(KB_PAIR a, KB_PAIR b) { return {one(a.x, b.x), one(a.y, b.y)}; }
#define KB_BINARY_FORMS(name, expression)        \
    KB_BINARY(name, name##2, expression)         \
    KB_BINARY(name##_rn, name##2_rn, expression) \
    KB_BINARY(name##_sat, name##2_sat, __saturatef(expression))
KB_BINARY_FORMS(__hadd, (a + b))
KB_BINARY_FORMS(__hsub, (a - b))
KB_BINARY_FORMS(__hmul, (a * b))
KB_BINARY(__hdiv, __h2div, (a / b))
KB_BINARY(__hmin, __hmin2, __kb::lesser(a, b))
KB_BINARY(__hmax, __hmax2, __kb::greater(a, b))
KB_BINARY(__hmin_nan, __hmin2_nan, a != a || b != b ? NAN : __kb::lesser(a, b))
KB_BINARY(__hmax_nan, __hmax2_nan, a != a || b != b ? NAN : __kb::greater(a, b))
#undef KB_BINARY
#undef KB_BINARY_FORMS

#define KB_FUSED(one, pair, expression)                           \
    inline KB_ONE one(KB_ONE x, KB_ONE y, KB_ONE z)               \
    {                                                             \
        float a = __kb::fuse(KB_WIDE(x), KB_WIDE(y), KB_WIDE(z)); \
        return KB_NEAREST(expression);                            \
    }                                                             \
    inline KB_PAIR pair(KB_PAIR a, KB_PAIR b, KB_PAIR c)          \
    {                                                             \
        return {one(a.x, b.x, c.x), one(a.y, b.y, c.y)};          \
    }
KB_FUSED(__hfma, __hfma2, a)
KB_FUSED(__hfma_sat, __hfma2_sat, __saturatef(a))
KB_FUSED(__hfma_relu, __hfma2_relu, a <= 0 ? 0 : a)
#undef KB_FUSED

/* a * b + c, where each pair is a complex number. */
inline KB_PAIR __hcmadd(KB_PAIR a, KB_PAIR b, KB_PAIR c)
{
    return {__hfma(__hneg(a.y), b.y, __hfma(a.x, b.x, c.x)),
            __hfma(a.y, b.x, __hfma(a.x, b.y, c.y))};
}

/* Comparisons. Those that end in u are also true when either side is NaN. */

#define KB_COMPARISON(word, expression)                                             \
    inline bool __h##word(KB_ONE x, KB_ONE y)                                       \
    {                                                                               \
        float a = KB_WIDE(x), b = KB_WIDE(y);                                       \
        return expression;                                                          \
    }                                                                               \
    inline bool __hb##word##2(KB_PAIR a, KB_PAIR b)                                 \
    {                                                                               \
        return __h##word(a.x, b.x) && __h##word(a.y, b.y);                          \
    }                                                                               \
    inline KB_PAIR __h##word##2(KB_PAIR a, KB_PAIR b)                               \
    {                                                                               \
        return KB_NAMED(__floats2, 2_rn)(__h##word(a.x, b.x), __h##word(a.y, b.y)); \
    }                                                                               \
    inline unsigned __h##word##2_mask(KB_PAIR a, KB_PAIR b)                         \
    {                                                                               \
        return __h##word(a.x, b.x) * 0xffffu | __h##word(a.y, b.y) * 0xffff0000u;   \
    }
KB_COMPARISON(eq, (a == b))
KB_COMPARISON(ne, (a < b || a > b))
KB_COMPARISON(lt, (a < b))
KB_COMPARISON(le, (a <= b))
KB_COMPARISON(gt, (a > b))
KB_COMPARISON(ge, (a >= b))
KB_COMPARISON(equ, !(a < b || a > b))
KB_COMPARISON(neu, (a != b))
KB_COMPARISON(ltu, !(a >= b))
KB_COMPARISON(leu, !(a > b))
KB_COMPARISON(gtu, !(a <= b))
KB_COMPARISON(geu, !(a < b))
#undef KB_COMPARISON

inline bool __hisnan(KB_ONE x) { return __hneu(x, x); }
inline KB_PAIR __hisnan2(KB_PAIR a) { return __hneu2(a, a); }
inline int __hisinf(KB_ONE x) { return (KB_WIDE(x) == INFINITY) - (KB_WIDE(x) == -INFINITY); }

/* Operators. */

#define KB_OPERATOR(Value, sign, function)                                                \
    inline Value operator sign(const Value &a, const Value &b) { return function(a, b); } \
    inline Value &operator sign## = (Value & a, const Value &b) { return a = function(a, b); }
#define KB_STEP(Value, sign, function, one)                                \
    inline Value &operator sign(Value &a) { return a = function(a, one); } \
    inline Value operator sign(Value &a, int)                              \
    {                                                                      \
        Value old = a;                                                     \
        a = function(a, one);                                              \
        return old;                                                        \
    }
#define KB_RELATION(Value, sign, function) \
    inline bool operator sign(const Value &a, const Value &b) { return function(a, b); }

#ifdef KB_OPERATORS
KB_OPERATOR(KB_ONE, +, __hadd)
KB_OPERATOR(KB_ONE, -, __hsub)
KB_OPERATOR(KB_ONE, *, __hmul)
KB_OPERATOR(KB_ONE, /, __hdiv)
KB_STEP(KB_ONE, ++, __hadd, KB_NEAREST(1))
KB_STEP(KB_ONE, --, __hsub, KB_NEAREST(1))
KB_RELATION(KB_ONE, ==, __heq)
KB_RELATION(KB_ONE, !=, __hneu)
KB_RELATION(KB_ONE, <, __hlt)
KB_RELATION(KB_ONE, <=, __hle)
KB_RELATION(KB_ONE, >, __hgt)
KB_RELATION(KB_ONE, >=, __hge)
inline KB_ONE operator+(const KB_ONE &a) { return a; }
inline KB_ONE operator-(const KB_ONE &a) { return __hneg(a); }
#endif

#ifdef KB_PAIR_OPERATORS
KB_OPERATOR(KB_PAIR, +, __hadd2)
KB_OPERATOR(KB_PAIR, -, __hsub2)
KB_OPERATOR(KB_PAIR, *, __hmul2)
KB_OPERATOR(KB_PAIR, /, __h2div)
KB_STEP(KB_PAIR, ++, __hadd2, KB_NAMED(__float2, 2_rn)(1))
KB_STEP(KB_PAIR, --, __hsub2, KB_NAMED(__float2, 2_rn)(1))
KB_RELATION(KB_PAIR, ==, __hbeq2)
KB_RELATION(KB_PAIR, !=, __hbneu2)
KB_RELATION(KB_PAIR, <, __hblt2)
KB_RELATION(KB_PAIR, <=, __hble2)
KB_RELATION(KB_PAIR, >, __hbgt2)
KB_RELATION(KB_PAIR, >=, __hbge2)
inline KB_PAIR operator+(const KB_PAIR &a) { return a; }
inline KB_PAIR operator-(const KB_PAIR &a) { return __hneg2(a); }
#endif

#undef KB_OPERATOR
#undef KB_STEP
#undef KB_RELATION

/* Between threads. */

KB_SHUFFLES(KB_ONE)
KB_SHUFFLES(KB_PAIR)

inline KB_ONE atomicAdd(KB_ONE *address, KB_ONE value)
{
    KB_ATOMIC_UPDATE(KB_ONE, __hadd(old, value));
}
inline KB_PAIR atomicAdd(KB_PAIR *address, KB_PAIR value)
{
    KB_ATOMIC_UPDATE(KB_PAIR, __hadd2(old, value));
}

#undef KB_WIDE
#undef KB_NEAREST
#undef KB_FORMAT
#undef KB_ONE
#undef KB_PAIR
#undef KB_ONE_RAW
#undef KB_PAIR_RAW
#undef KB_NAMED
#undef KB_EXPLICITLY_FROM
#undef KB_CONVERSIONS
#undef KB_OPERATORS
#undef KB_PAIR_OPERATORS
