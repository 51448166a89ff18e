/* What the files behind kb_arithmetic_lowerers share. */
#pragma once

#include "emulator/isa/numbers.h"
#include "emulator/lowering.h"

#define KB_B16 ((kb_ptx_type){KB_PTX_BITS, 16, 1})
#define KB_B32 ((kb_ptx_type){KB_PTX_BITS, 32, 1})
#define KB_B64 ((kb_ptx_type){KB_PTX_BITS, 64, 1})
#define KB_PRED ((kb_ptx_type){KB_PTX_PREDICATE, 1, 1})
#define KB_INTEGERS "u32 s32 u64 s64 u16 s16"
#define KB_HALVES "f16 bf16 f16x2 bf16x2"

static inline bool kb_is_signed(kb_ptx_type type) { return type.kind == KB_PTX_SIGNED; }
static inline bool kb_is_half(kb_ptx_type type)
{
    return type.kind == KB_PTX_FLOAT && type.bits == 16;
}
static inline bool kb_is_float(kb_ptx_type type)
{
    return type.kind == KB_PTX_FLOAT && type.bits == 32;
}
static inline bool kb_is_real(kb_ptx_type type)
{
    return type.kind >= KB_PTX_FLOAT && type.kind <= KB_PTX_E5M2;
}

/* ---- arithmetic.c */

static inline void kb_require(kb_lowering *l, bool condition)
{
    if (!condition) kb_refuse(l);
}

/* Takes the first type left, which must be one of the `names`. */
kb_ptx_type kb_take_type_in(kb_lowering *l, const char *names);
kb_number_format kb_format_of(kb_ptx_type type);
/* Returns the operand at `index`, which must have no minus and no selector. */
kb_reg kb_input(kb_lowering *l, size_t index, kb_ptx_type type);

typedef struct kb_sources { /* The operands after the result; 0 where there is none. */
    kb_reg a, b, c;
} kb_sources;

/* Reads the instruction's inputs, of which it must have exactly `count`. */
kb_sources kb_read_sources(kb_lowering *l, size_t count, kb_ptx_type type);
void kb_require_inputs(kb_lowering *l, size_t count);
void kb_output(kb_lowering *l, kb_ptx_type type, kb_reg value); /* Writes the first operand. */
/* Replaces the garbage above an integer of 8 or 16 bits with its extension. */
kb_reg kb_clean(kb_lowering *l, kb_reg value, kb_ptx_type type);

/* ---- bits.c. The inputs have one width, but a predicate and a shift's count are narrow. */

kb_reg kb_bitwise_and(kb_lowering *l, kb_reg a, kb_reg b);
kb_reg kb_bitwise_or(kb_lowering *l, kb_reg a, kb_reg b);
kb_reg kb_bitwise_xor(kb_lowering *l, kb_reg a, kb_reg b);
kb_reg kb_shifted_left(kb_lowering *l, kb_reg a, unsigned count);
kb_reg kb_shifted_right(kb_lowering *l, kb_reg a, unsigned count);
kb_reg kb_selected(kb_lowering *l, kb_reg predicate, kb_reg if_true, kb_reg if_false);
/* These take the 16 bits at `index` in a narrow register, and put two such items together. */
kb_reg kb_half_at(kb_lowering *l, kb_reg pair, unsigned index);
kb_reg kb_pair_of(kb_lowering *l, kb_reg low, kb_reg high);

/* ---- integers.c */

kb_reg kb_sum(kb_lowering *l, kb_reg a, kb_reg b);
kb_reg kb_multiply_add(kb_lowering *l, kb_reg a, kb_reg b, kb_reg c);
void kb_lower_integer(kb_lowering *l, kb_ptx_type type);

/* ---- floats.c and halves.c */

kb_reg kb_flush_if(kb_lowering *l, bool flushes, kb_reg value); /* For floats. */
kb_reg kb_saturate_if(kb_lowering *l, bool saturates, kb_reg value);
kb_reg kb_float_fma(kb_lowering *l, kb_rounding rounding, kb_reg a, kb_reg b, kb_reg c);
/* Takes the modifiers of a min or a max, and returns the mode for kb_float_extreme. */
u32 kb_take_extreme(kb_lowering *l);
kb_reg kb_float_extreme(kb_lowering *l, u32 mode, kb_reg a, kb_reg b);
/* Takes the negations of a fused sum, and applies them by flipping the bits in `signs`. */
kb_sources kb_take_negations(kb_lowering *l, kb_sources s, u32 signs);
void kb_lower_float(kb_lowering *l, kb_ptx_type type);

/* These convert between a float and the type's format, rounding to the nearest. */
kb_reg kb_half_to_float(kb_lowering *l, kb_ptx_type type, bool flushes, kb_reg half);
kb_reg kb_float_to_half(kb_lowering *l, kb_ptx_type type, kb_reg value);
kb_reg kb_rectify(kb_lowering *l, kb_reg value); /* For .relu, on a float. */
void kb_lower_half(kb_lowering *l, kb_ptx_type type);

/* ---- approximations.c */

kb_reg kb_approximate(kb_lowering *l, bool flushes, kb_reg a, kb_reg b); /* On floats. */
void kb_lower_approximation(kb_lowering *l, kb_ptx_type type);

/* ---- The lowerers in the table. */

typedef void kb_lower(kb_lowering *l);
kb_lower kb_lower_carrying, kb_lower_24_bits, kb_lower_sad, kb_lower_dot_product;
kb_lower kb_lower_logic, kb_lower_lop3, kb_lower_shift, kb_lower_funnel_shift, kb_lower_count,
    kb_lower_bfind, kb_lower_fns, kb_lower_bfe, kb_lower_bfi, kb_lower_mask, kb_lower_prmt;
kb_lower kb_lower_setp, kb_lower_set, kb_lower_selp, kb_lower_slct, kb_lower_testp;
kb_lower kb_lower_cvt, kb_lower_atomic;
kb_lower kb_lower_scalar_video, kb_lower_vmad, kb_lower_simd_video;
kb_lower kb_lower_mma, kb_lower_wmma, kb_lower_matrix_rows, kb_lower_movmatrix;
