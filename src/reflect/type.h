/* C types. Typedefs and qualifiers are resolved; a pointer alone remembers its target's const. */
#pragma once

#include "base/text.h"

enum { KB_MAX_NESTING = 64 };

/* Bundles store these flags: append, never renumber. */
enum {
    KB_TYPE_TO_CONST = 1 << 0,   /* A pointer or reference through which nothing is written. */
    KB_TYPE_CHAR = 1 << 1,       /* Plain char: text, or bytes of either sign. */
    KB_TYPE_STREAM = 1 << 2,     /* cudaStream_t */
    KB_TYPE_STATUS = 1 << 3,     /* cudaError_t */
    KB_TYPE_DIM3 = 1 << 4,       /* Missing elements are 1. */
    KB_TYPE_INDIRECT = 1 << 5,   /* Has its own copy or destructor, so C++ passes its address. */
    KB_TYPE_INCOMPLETE = 1 << 6, /* Opaque only because the compiler left out its members. */
    KB_TYPE_SIMD = 1 << 7,       /* An array that travels in one register, as __m128 does. */
    KB_TYPE_TOO_DEEP = 1 << 8,   /* Opaque only because its structs nest past the limit. */
    /* An enum's underlying type. With neither flag, its dtype is inferred from the enumerators. */
    KB_TYPE_SIGNED = 1 << 9,
    KB_TYPE_UNSIGNED = 1 << 10
};

typedef struct kb_member {
    const char *name;
    const kb_type *type; /* NULL for an enumerator. */
    size_t offset;
    uint32_t bit_offset, bit_size; /* From `offset`; the size is 0 unless it is a bit-field. */
    uint32_t flags;                /* KB_MEMBER_* */
    int64_t value;                 /* An enumerator's bits; the enum's dtype gives the sign. */
} kb_member;

struct kb_type {
    uint32_t kind; /* kb_kind */
    uint32_t flags;
    const char *name;
    size_t size, alignment;
    kb_dtype dtype;
    const kb_type *element;
    size_t count; /* Of an array's or a vector's elements. */
    /* Those of base classes and anonymous unions are listed as the struct's own. */
    KB_LIST(kb_member) members;
    uint32_t nesting; /* How deep the structs within it go. Only the describer knows. */
    size_t number;    /* Used while a binary is written or read; else 0. */
};

static inline bool kb_dtype_equal(kb_dtype a, kb_dtype b)
{
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

static inline bool kb_dtype_is_integer(kb_dtype dtype) { return dtype.code <= KB_DTYPE_UINT; }

/* The dtype of a complex number's two parts. Any other dtype is returned as it is. */
static inline kb_dtype kb_dtype_part(kb_dtype dtype)
{
    return dtype.code == KB_DTYPE_COMPLEX ? (kb_dtype){KB_DTYPE_FLOAT, dtype.bits / 2, 1} : dtype;
}

static inline bool kb_type_is_address(const kb_type *type)
{
    return type->kind == KB_KIND_POINTER || type->kind == KB_KIND_REFERENCE;
}

static inline bool kb_type_is_sequence(const kb_type *type)
{
    return type->kind == KB_KIND_ARRAY || type->kind == KB_KIND_VECTOR;
}

static inline const kb_type *kb_type_without_reference(const kb_type *type)
{
    return type->kind == KB_KIND_REFERENCE ? type->element : type;
}

/* Whether a variable of this type can be read and written as its bytes. */
static inline bool kb_type_is_only_bytes(const kb_type *type)
{
    return type->kind != KB_KIND_OPAQUE && type->kind != KB_KIND_REFERENCE &&
           !(type->kind == KB_KIND_STRUCT && (type->flags & KB_TYPE_INDIRECT));
}

/* How many bytes a bit-field touches, from its offset. */
static inline size_t kb_bit_field_span(const kb_member *member)
{
    return (member->bit_offset + (size_t)member->bit_size + 7) / 8;
}

/* How CUDA C++ spells a dtype; NULL if it has no such type. */
const char *kb_dtype_spelling(kb_dtype dtype);

/* One of CUDA's own types, which are known by name even where only pointed to; else NULL. */
kb_type *kb_type_builtin(kb_arena *arena, const char *name);
kb_type *kb_type_of_bytes(kb_arena *arena, size_t size, size_t alignment); /* Opaque and unnamed. */
kb_type *kb_type_scalar(kb_arena *arena, const char *name, kb_dtype dtype);

/* Also C's scalars and their usual typedefs, with or without spaces; else NULL. */
kb_type *kb_type_spelled(kb_arena *arena, const char *spelling);

/* Sets an enum's dtype, from its flags and enumerators. `is_fixed` if it states its underlying type
 * or is scoped. */
void kb_enum_choose_dtype(kb_type *type, bool is_fixed);
kb_value kb_enumerator_value(const kb_type *type, const kb_member *enumerator);
/* Sets KB_MEMBER_ALTERNATIVE by the offsets alone, for a struct from a binary that lacks it. */
void kb_struct_infer_alternatives(kb_type *type);

/* The dtype of a complex number that is laid out as `type`, a float2 or a double2; else of 0 bits.
 */
kb_dtype kb_type_as_complex(const kb_type *type);
/* What is left when arrays and vectors are taken apart. */
const kb_type *kb_type_innermost(const kb_type *type);
/* The one scalar type that fills `type` with no gaps; NULL if there is none. */
const kb_type *kb_type_uniform(const kb_type *type);
/* Whether it is a pointer, or has one among its members. */
bool kb_type_holds_address(const kb_type *type);
/* Whether it is a pointer to a function, or has one among its members. */
bool kb_type_holds_code(const kb_type *type);
/* Whether two builds' types are the same type, laid out alike. */
bool kb_type_same(const kb_type *a, const kb_type *b);
/* Appends the layout in the form that kernbind.h gives for arrays of records. */
void kb_type_layout(const kb_type *type, kb_text *out);

/* The last part of a qualified name: "f<a::b>" for "ns::f<a::b>". */
const char *kb_unqualified(const char *name);
/* "Box::f" for "Box<int>::f<float>". */
const char *kb_without_arguments(kb_arena *arena, const char *name);
