/* C and C++ types. Typedefs and qualifiers are removed, except that a pointer records const. */
#pragma once

#include "base/text.h"

enum { KB_MAX_NESTING = 64 };

/* Bundles store these flags: append, never renumber. */
enum {
    KB_TYPE_TO_CONST = 1 << 0, /* A pointer or reference through which nothing is written. */
    KB_TYPE_CHAR = 1 << 1,     /* Plain char: text, or bytes of either sign. */
    KB_TYPE_STREAM = 1 << 2,   /* cudaStream_t */
    KB_TYPE_STATUS = 1 << 3,   /* cudaError_t */
    KB_TYPE_DIM3 = 1 << 4,     /* dim3, whose omitted elements default to 1. */
    KB_TYPE_INDIRECT = 1 << 5, /* Has a copy constructor or destructor, so is passed by address. */
    KB_TYPE_INCOMPLETE = 1 << 6, /* Opaque only because the compiler left out its members. */
    KB_TYPE_SIMD = 1 << 7,       /* An array that is passed in one register, like __m128. */
    KB_TYPE_TOO_DEEP = 1 << 8,   /* Opaque only because it nests past KB_MAX_NESTING. */
    /* The sign of an enum's underlying type. With neither flag, the enumerators decide the sign. */
    KB_TYPE_SIGNED = 1 << 9,
    KB_TYPE_UNSIGNED = 1 << 10,
    /* Only a tensor function's types have these, and those types are never stored. */
    KB_TYPE_TENSOR = 1 << 11, /* A Tensor. It is described as `void *`, since any dtype fits. */
    KB_TYPE_OPTIONAL = 1 << 12
};

typedef enum kb_object_form {                     /* The `count` of a KB_KIND_OBJECT. */
                              KB_OBJECT_OPTIONAL, /* Of its `element`. */
                              KB_OBJECT_LIST,     /* Of its `element`. */
                              KB_OBJECT_TUPLE,    /* Of its `members`. */
                              KB_OBJECT_NUMBER,
                              KB_OBJECT_TEXT,
                              KB_OBJECT_DTYPE,
                              KB_OBJECT_DEVICE
} kb_object_form;

typedef struct kb_member {
    const char *name;
    const kb_type *type; /* NULL for an enumerator. */
    size_t offset;
    uint32_t bit_offset, bit_size; /* In bits, from `offset`. Both are 0 except in a bit-field. */
    uint32_t flags;                /* KB_MEMBER_* */
    int64_t value;                 /* An enumerator's value; unsigned if the enum's dtype is. */
} kb_member;

struct kb_type {
    uint32_t kind; /* kb_kind */
    uint32_t flags;
    const char *name;
    size_t size, alignment;
    kb_dtype dtype;
    const kb_type *element;
    size_t count; /* The number of elements in an array or a vector. */
    /* A struct's members, including those of base classes and anonymous unions; or enumerators. */
    KB_LIST(kb_member) members;
    uint32_t nesting; /* How deeply structs nest in it. Set only when read from DWARF. */
    size_t number;    /* Scratch space while a binary is written or validated; else 0. */
};

static inline bool kb_dtype_equal(kb_dtype a, kb_dtype b)
{
    return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

static inline bool kb_dtype_is_integer(kb_dtype dtype) { return dtype.code <= KB_DTYPE_UINT; }

/* Returns the dtype of each part of a complex dtype. Any other dtype is returned unchanged. */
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

/* Returns the CUDA C++ type for a dtype, such as "__half", or NULL if there is none. */
const char *kb_dtype_spelling(kb_dtype dtype);

/* Returns a type that is known by name alone, such as float4, dim3 or __half; else NULL. */
kb_type *kb_type_builtin(kb_arena *arena, const char *name);
kb_type *kb_type_of_bytes(kb_arena *arena, size_t size, size_t alignment); /* Opaque and unnamed. */
kb_type *kb_type_scalar(kb_arena *arena, const char *name, kb_dtype dtype);

/* Like kb_type_builtin, but also knows C's scalars and typedefs such as size_t. Ignores spaces. */
kb_type *kb_type_spelled(kb_arena *arena, const char *spelling);

/* Sets an enum's dtype from its flags and enumerators. Pass `is_fixed` if the enum is scoped or
 * states its underlying type. */
void kb_enum_choose_dtype(kb_type *type, bool is_fixed);
kb_value kb_enumerator_value(const kb_type *type, const kb_member *enumerator);
/* Marks union members after the first as KB_MEMBER_ALTERNATIVE, which format version 1 lacked. */
void kb_struct_infer_alternatives(kb_type *type);

/* Returns complex64 for float2 and complex128 for double2. Other types give a dtype of 0 bits. */
kb_dtype kb_type_as_complex(const kb_type *type);
/* Returns the element type inside any arrays and vectors, or `type` itself if it is neither. */
const kb_type *kb_type_innermost(const kb_type *type);
/* Returns the one scalar type that fills `type` with no gaps, or NULL if there is none. */
const kb_type *kb_type_uniform(const kb_type *type);
/* Whether `type` is a pointer or a reference, or contains one. */
bool kb_type_holds_address(const kb_type *type);
/* Whether `type` is a function pointer, or contains one. */
bool kb_type_holds_code(const kb_type *type);
/* Whether two builds' types are the same type, laid out alike. */
bool kb_type_same(const kb_type *a, const kb_type *b);
/* Appends the type's layout as text, in the syntax that kernbind.h gives for arrays of structs. */
void kb_type_layout(const kb_type *type, kb_text *out);

/* Returns the last part of a qualified name: "f<a::b>" for "ns::f<a::b>". */
const char *kb_unqualified(const char *name);
/* Removes template arguments: "Box<int>::f<float>" becomes "Box::f". */
const char *kb_without_arguments(kb_arena *arena, const char *name);
