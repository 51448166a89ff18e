/* atom and red. */
#include "emulator/isa/arithmetic.h"

#define COMBINE(name, expression)                          \
    static u64 name(u64 old, u64 b, u64 c, bool is_shared) \
    {                                                      \
        (void)old, (void)c, (void)is_shared;               \
        return (u64)(expression);                          \
    }

COMBINE(add, old + b)
COMBINE(bitwise_and, (old & b))
COMBINE(bitwise_or, old | b)
COMBINE(bitwise_xor, old ^ b)
COMBINE(exchange, b)
COMBINE(swap_16, (uint16_t)old == (uint16_t)b ? c : old)
COMBINE(swap_32, (u32)old == (u32)b ? c : old)
COMBINE(swap_64, old == b ? c : old)
COMBINE(increment, (u32)old >= (u32)b ? 0 : old + 1)
COMBINE(decrement, (u32)old == 0 || (u32)old > (u32)b ? b : old - 1)
COMBINE(least_u32, (u32)old < (u32)b ? old : b)
COMBINE(least_s32, (s32)old < (s32)b ? old : b)
COMBINE(least_u64, old < b ? old : b)
COMBINE(least_s64, (s64)old < (s64)b ? old : b)
COMBINE(most_u32, (u32)old > (u32)b ? old : b)
COMBINE(most_s32, (s32)old > (s32)b ? old : b)
COMBINE(most_u64, old > b ? old : b)
COMBINE(most_s64, (s64)old > (s64)b ? old : b)

/* Global memory's adder flushes subnormals. */
static u32 float_sum(float a, float b, bool is_shared)
{
    return kb_float_bits(
        kb_canonical(is_shared ? a + b : kb_flushed(kb_flushed(a) + kb_flushed(b))));
}

/* It also passes a signalling NaN on unchanged. */
static u64 double_sum(double a, double b, bool is_shared)
{
    if (!is_shared && (a != a || b != b)) return kb_double_bits(b != b ? b : a);
    return kb_double_bits(kb_propagated(a + b, a, b, 0));
}

COMBINE(add_f32, float_sum(kb_float_of((u32)old), kb_float_of((u32)b), is_shared))
COMBINE(add_f64, double_sum(kb_double_of(old), kb_double_of(b), is_shared))

static float sum(float a, float b) { return a + b; }
static float least(float a, float b) { return b != b || a < b || (a == b && signbit(a)) ? a : b; }
static float most(float a, float b) { return -least(-a, -b); }

/* These compute two items. For a single one, the upper is garbage and is not stored. */
#define ON_PAIRS(name, function, from, to)                     \
    COMBINE(name, to(function(from((u32)old), from((u32)b))) | \
                      to(function(from((u32)old >> 16), from((u32)b >> 16))) << 16)
ON_PAIRS(add_halves, sum, kb_from_half, kb_to_half)
ON_PAIRS(least_halves, least, kb_from_half, kb_to_half)
ON_PAIRS(most_halves, most, kb_from_half, kb_to_half)
ON_PAIRS(add_bfloats, sum, kb_from_bfloat, kb_to_bfloat)
ON_PAIRS(least_bfloats, least, kb_from_bfloat, kb_to_bfloat)
ON_PAIRS(most_bfloats, most, kb_from_bfloat, kb_to_bfloat)

#define OPERATIONS "add min max inc dec and or xor exch cas"
enum { ADD, MIN, MAX, INC, DEC, AND, OR, XOR, EXCH, CAS };

/* Returns NULL if the operation does not exist for the type. */
static kb_combine *combiner(kb_lowering *l, int op, kb_ptx_type type)
{
    static kb_combine *const on_bits[CAS + 1] = {
        [AND] = bitwise_and, [OR] = bitwise_or, [XOR] = bitwise_xor, [EXCH] = exchange};
    static kb_combine *const on_integers[4][CAS + 1] = {
        {add, least_u32, most_u32, increment, decrement},
        {add, least_s32, most_s32},
        {add, least_u64, most_u64},
        {add, least_s64, most_s64}};
    static kb_combine *const on_halves[2][CAS + 1] = {{add_halves, least_halves, most_halves},
                                                      {add_bfloats, least_bfloats, most_bfloats}};
    if (type.kind == KB_PTX_BITS && op == CAS)
        return type.bits == 16 ? swap_16 : type.bits == 32 ? swap_32 : swap_64;
    if (type.kind == KB_PTX_BITS) return type.bits > 16 ? on_bits[op] : NULL;
    if (!kb_is_real(type)) return on_integers[(type.bits == 64) * 2 + kb_is_signed(type)][op];
    if (type.bits > 16) return op != ADD ? NULL : type.bits == 32 ? add_f32 : add_f64;
    return kb_take(l, "noftz") ? on_halves[type.kind == KB_PTX_BFLOAT][op] : NULL;
}

void kb_lower_atomic(kb_lowering *l)
{
    size_t first = kb_is(l, "atom"); /* The index of the address. */
    bool has_policy = kb_ptx_has(kb_instruction(l), "L2::cache_hint");
    int op = kb_take_one(l, OPERATIONS);
    size_t count = (size_t)1 << (kb_take_one(l, "v2 v4 v8") + 1);
    kb_ptx_type type = kb_take_type_in(l, "u32 s32 f32 b32 u64 s64 f64 b64 b16 " KB_HALVES);
    unsigned size = type.bits * type.count / 8;
    kb_require(l, op >= 0 && (first || op < EXCH));
    kb_require(l, count == 1 ? op == ADD || !kb_is_real(type)
                             : kb_is_real(type) && size <= 4 && size * count <= 16);
    kb_require_inputs(l, first + 1 + (op == CAS) + has_policy);
    kb_combine *combine = combiner(l, op, type);
    kb_require(l, combine);
    if (type.bits == 16) type = size == 2 ? KB_B16 : KB_B32;

    kb_access access = kb_take_access(l, kb_operand(l, first));
    const kb_ptx_operand *values = kb_operand(l, first + 1);
    kb_require(l, (values->kind == KB_OPERAND_VECTOR ? values->count : 1) == count);
    kb_reg c = op == CAS ? kb_input(l, first + 2, type) : 0, old[8];
    for (size_t i = 0; i < count; i++, access.offset += size)
        old[i] = kb_atomic(l, access, size, combine, kb_read(l, kb_item(l, values, i), type), c);
    for (size_t i = 0; first && i < count; i++)
        kb_write(l, kb_item(l, kb_operand(l, 0), i), type, old[i]);
}
