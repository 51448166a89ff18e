/* Lowers one PTX instruction to the emulator's operations. Each file in isa/ does that for a family
 * of instructions, mostly by composing primitives.
 *
 * An instruction must take each of its modifiers. If one is left over, or kb_refuse is called, the
 * instruction becomes an operation that fails when it is reached. Its guard is already handled. */
#pragma once

#include "emulator/primitive.h"
#include "ptx/unit.h"

typedef struct kb_lowering kb_lowering;
/* A register or a constant; 0 is none. Above a type of 8 or 16 bits, it may hold garbage. */
typedef uint32_t kb_reg;

typedef struct kb_lowerer {
    const char *names; /* The instructions that it is for, without modifiers, between spaces. */
    void (*lower)(kb_lowering *l);
} kb_lowerer;

/* Each of these tables ends with a NULL `names`. */
extern const kb_lowerer kb_arithmetic_lowerers[], kb_memory_lowerers[], kb_control_lowerers[];

/* ---- The instruction. */

const kb_ptx_instruction *kb_instruction(const kb_lowering *l);
kb_arena *kb_lowering_arena(const kb_lowering *l); /* It lasts as long as the operations. */
_Noreturn void kb_refuse(kb_lowering *l);
bool kb_is(const kb_lowering *l, const char *names); /* Whether its name is one of these. */
/* Takes the first modifier left that is among the `words`, and returns that word's index, or -1. A
 * word like "L2::*" matches a prefix. */
int kb_take_one(kb_lowering *l, const char *words);
static inline bool kb_take(kb_lowering *l, const char *words) { return kb_take_one(l, words) >= 0; }
kb_ptx_type kb_take_type(kb_lowering *l); /* Takes the first type left, or refuses. */
const kb_ptx_operand *kb_operand(kb_lowering *l, size_t index); /* Refuses if there is none. */
/* Returns an item of a vector or a pair, or refuses. Any other operand is its own only item. */
const kb_ptx_operand *kb_item(kb_lowering *l, const kb_ptx_operand *operand, size_t index);

/* ---- Values. */

/* Returns a scalar operand, wide only if the type has 64 bits. It applies a `!`, but neither a
 * register's minus nor its selector. The result may be the operand's own register, so an
 * instruction must compute all its results before it writes any. */
kb_reg kb_read(kb_lowering *l, const kb_ptx_operand *operand, kb_ptx_type type);
/* A register that is wider than the type gets the value extended, with its sign if it has one. */
void kb_write(kb_lowering *l, const kb_ptx_operand *operand, kb_ptx_type type, kb_reg value);
kb_reg kb_narrow(kb_lowering *l, uint32_t bits); /* These two make constants. */
kb_reg kb_wide(kb_lowering *l, uint64_t bits);
bool kb_is_constant(const kb_lowering *l, kb_reg reg, uint64_t *out_bits);
bool kb_is_wide(const kb_lowering *l, kb_reg reg);
/* Returns the low `bits` of `value` extended to a whole register, which is wide if `to_wide`. */
kb_reg kb_extend(kb_lowering *l, kb_reg value, unsigned bits, bool is_signed, bool to_wide);
/* Pass 0 for an unused input. An input of the wrong width refuses the instruction. */
kb_reg kb_apply_mode(kb_lowering *l, const kb_primitive *primitive, uint32_t mode, kb_reg a,
                     kb_reg b, kb_reg c);
static inline kb_reg kb_apply(kb_lowering *l, const kb_primitive *primitive, kb_reg a, kb_reg b,
                              kb_reg c)
{
    return kb_apply_mode(l, primitive, 0, a, b, c);
}
kb_reg kb_carry(kb_lowering *l); /* The narrow register that holds the carry flag. */
void kb_assign(kb_lowering *l, kb_reg to, kb_reg value);
void kb_note_divisor(kb_lowering *l, kb_reg divisor); /* The checker reports one that is 0. */
kb_reg kb_special(kb_lowering *l, const char *name);  /* Such as "%laneid". */

/* ---- Memory. */

typedef struct kb_access {
    kb_ptx_space space;
    kb_reg address; /* Narrow or wide. */
    int64_t offset;
    bool is_strong;    /* It is volatile or has a memory order, so it may meet another thread's. */
    bool may_wait;     /* It is not strong, but a thread may loop until it reads a change. */
    bool releases;     /* It is also a fence. */
    bool is_for_block; /* Its scope is the block. */
    uint64_t origins;  /* See ptx/origins.h. */
} kb_access;

/* Takes the modifiers for a state space, a memory order, a scope and caching. */
kb_access kb_take_access(kb_lowering *l, const kb_ptx_operand *address);
/* These move `count` adjacent items of `size` bytes, where both are powers of two and the whole is
 * aligned and has at most 32 bytes. A load zero-extends items of under 4 bytes. */
void kb_load(kb_lowering *l, kb_access access, unsigned size, unsigned count, kb_reg *out);
void kb_store(kb_lowering *l, kb_access access, unsigned size, unsigned count,
              const kb_reg *values);
/* Returns the new value for memory that holds `old`. `b` and `c` may have garbage above it. */
typedef uint64_t kb_combine(uint64_t old, uint64_t b, uint64_t c, bool is_shared);
/* Atomically changes 2, 4 or 8 bytes, and returns their old value. `c` may be 0. */
kb_reg kb_atomic(kb_lowering *l, kb_access access, unsigned size, kb_combine *combine, kb_reg b,
                 kb_reg c);

/* ---- Operations of a whole warp. Each waits for the warp's live lanes. */

enum { KB_WARP = 32, KB_MOST_WARP_WORDS = 48 };

kb_reg kb_shuffle(kb_lowering *l, kb_reg value, kb_reg source_lane); /* Both are narrow. */
/* `in` and `out` have a row for each narrow register. */
typedef void kb_warp_function(const void *form, const uint32_t (*in)[KB_WARP],
                              uint32_t (*out)[KB_WARP]);
/* Each count is at most KB_MOST_WARP_WORDS. `form` must live in the lowering's arena. */
void kb_warp_apply(kb_lowering *l, kb_warp_function *function, const void *form, const kb_reg *in,
                   size_t in_count, kb_reg *out, size_t out_count);
