/* Parses PTX. Reading a unit only skims its routines' bodies, so each is parsed when it is needed.
 * The parser knows PTX's grammar, but not which instructions exist. */
#pragma once

#include "base/text.h"

typedef enum kb_ptx_kind {
    KB_PTX_NO_TYPE,
    KB_PTX_BITS,
    KB_PTX_UNSIGNED,
    KB_PTX_SIGNED,
    KB_PTX_FLOAT, /* f16, f32 and f64. */
    KB_PTX_BFLOAT,
    KB_PTX_TF32,
    KB_PTX_E4M3,
    KB_PTX_E5M2,
    KB_PTX_PREDICATE
} kb_ptx_kind;

typedef struct kb_ptx_type { /* "f16x2" is {KB_PTX_FLOAT, 16, 2}, and "pred" has 1 bit. */
    kb_ptx_kind kind;
    unsigned bits, count;
} kb_ptx_type;

kb_ptx_type kb_ptx_type_named(const char *name); /* Without its dot. Zeros for any other word. */

typedef enum kb_ptx_space {
    KB_PTX_GENERIC,
    KB_PTX_GLOBAL,
    KB_PTX_CONST,
    KB_PTX_SHARED,
    KB_PTX_LOCAL,
    KB_PTX_PARAM,
    KB_PTX_REG
} kb_ptx_space;

typedef enum kb_ptx_linkage {
    KB_PTX_INTERNAL,
    KB_PTX_VISIBLE,
    KB_PTX_WEAK,
    KB_PTX_EXTERN
} kb_ptx_linkage;

/* An address in a variable's initial value. Its bytes from `first_byte` on go at `offset`. */
typedef struct kb_ptx_relocation {
    size_t offset, first_byte, size;
    const char *target;
    int64_t addend;
    bool is_generic;
} kb_ptx_relocation;

typedef struct kb_ptx_variable {
    const char *name;
    kb_ptx_space space;
    kb_ptx_linkage linkage;
    kb_ptx_type type;
    unsigned elements; /* 2 or 4 for a vector, as a register of 128 bits is; else 1. */
    /* For a .param, its place among the parameters or the results. Those of a body's calls overlap
     * if they are in different scopes. */
    size_t offset;
    size_t size, alignment; /* The size is 0 for an array of no stated length. */
    bool is_managed;
    size_t number;   /* Its index among its body's variables, or else among its unit's. */
    bool is_in_body; /* A routine's parameters and results count as its body's. */
    KB_LIST(unsigned char) value; /* The start of its initial value; the rest is zeros. */
    KB_LIST(kb_ptx_relocation) relocations;
} kb_ptx_variable;

typedef KB_LIST(kb_ptx_variable *) kb_ptx_variables;

typedef struct kb_ptx_routine { /* A kernel or a device function. */
    const char *name;
    kb_ptx_linkage linkage;
    bool is_kernel;
    size_t number; /* Its index among its unit's routines. */
    kb_ptx_variables params, results;
    const char *body; /* Points at its opening brace, or is NULL if it is only declared. */
    /* From .maxntid, .reqntid and .reqnctapercluster; zeros if absent. */
    uint32_t most_threads[3], required_threads[3], cluster[3];
} kb_ptx_routine;

typedef struct kb_ptx_unit {
    const char *text;
    int capability; /* From .target, as in 80. */
    KB_LIST(kb_ptx_routine *) routines;
    kb_ptx_variables variables;
    kb_map routines_by_name, variables_by_name;
    kb_strings files; /* Indexed by the number in .file; NULL where there is none. */
} kb_ptx_unit;

/* `out` refers to `text`. Errors are KB_ERR_VALUE, and give the line of the PTX. */
kb_error *kb_ptx_read(kb_arena *arena, const char *text, kb_ptx_unit *out);

/* ---- A routine's body. */

typedef enum kb_ptx_operand_kind {
    KB_OPERAND_SINK,     /* _ */
    KB_OPERAND_REGISTER, /* `number` indexes the body's registers. */
    KB_OPERAND_SPECIAL,  /* Such as %tid.x, which is its `name`. */
    KB_OPERAND_INTEGER,
    KB_OPERAND_FLOAT,    /* `bits` are a float's. */
    KB_OPERAND_DOUBLE,   /* `bits` are a double's. */
    KB_OPERAND_VARIABLE, /* The address of `variable`, plus `bits`. */
    KB_OPERAND_ROUTINE,  /* `number` indexes the unit's routines. */
    KB_OPERAND_LABEL,    /* `number` is the index of the instruction that follows it. */
    KB_OPERAND_TARGETS,  /* A .branchtargets list, whose items are labels. */
    KB_OPERAND_NAME,     /* Any other name, such as a call's prototype. */
    KB_OPERAND_ADDRESS,  /* [items[0] + bits]. A texture's has more items. */
    KB_OPERAND_VECTOR,   /* {a, b}, or a vector register. */
    KB_OPERAND_LIST,     /* (a, b) */
    KB_OPERAND_PAIR      /* a|b */
} kb_ptx_operand_kind;

typedef struct kb_ptx_operand {
    kb_ptx_operand_kind kind;
    bool is_inverted, is_negated; /* Written with ! or, for a register, with a minus. */
    uint32_t number, count;
    uint64_t bits;
    const char *name; /* For a register, the selector after its dot, such as "b0"; or NULL. */
    const kb_ptx_variable *variable;
    struct kb_ptx_operand *items; /* There are `count`. */
} kb_ptx_operand;

/* A position in the source. Code that was inlined also has the position of its call. */
typedef struct kb_ptx_place {
    uint32_t file, line, column;
    const struct kb_ptx_place *caller;
} kb_ptx_place;

enum { KB_PTX_MOST_MODIFIERS = 32 };

typedef struct kb_ptx_instruction {
    const char *opcode, *name;   /* As in "ld.global.f32", and "ld". */
    kb_strings modifiers;        /* As in "global" and "f32". */
    const kb_ptx_operand *guard; /* The predicate after @, or NULL. */
    KB_LIST(kb_ptx_operand) operands;
    const kb_ptx_place *place; /* NULL if there is no line information. */
} kb_ptx_instruction;

typedef struct kb_ptx_body {
    KB_LIST(kb_ptx_instruction) instructions; /* The last is always an unguarded `ret`. */
    KB_LIST(kb_ptx_type) registers;           /* Only those that are used. */
    kb_ptx_variables variables;               /* Its results, its parameters, and then its own. */
} kb_ptx_body;

kb_error *kb_ptx_read_body(kb_arena *arena, const kb_ptx_unit *unit, const kb_ptx_routine *routine,
                           kb_ptx_body *out);

/* Returns the bits of an integer or float operand, converted if the type is another float. */
uint64_t kb_ptx_constant_as(const kb_ptx_operand *constant, kb_ptx_type type);
bool kb_ptx_has(const kb_ptx_instruction *instruction, const char *modifiers); /* Any of them. */
