/* An interface is the signatures, types and variables of a binary. No string is NULL: an absent
 * string is "". Bundles store the flags below, so append new flags and never renumber. */
#pragma once

#include <stdatomic.h>

#include "reflect/type.h"

typedef struct kb_param {
    const char *name;
    const kb_type *type;  /* NULL in a KB_SIGNATURE_UNBUILT signature. */
    const char *spelling; /* The type as written, with its typedef names. */
    /* These come from the source's text: see kb_decl_param. */
    const char *text, *default_text, *bare_type;
    size_t default_probe; /* In a bundle, the number of the probe for its default value; or 0. */
} kb_param;

typedef KB_LIST(kb_param) kb_params;
typedef KB_LIST(size_t) kb_indices;

enum {
    KB_SIGNATURE_KERNEL = 1 << 0,
    KB_SIGNATURE_UNBUILT = 1 << 1,  /* A template, or a function that the compiler did not emit. */
    KB_SIGNATURE_INSTANCE = 1 << 2, /* An instance of a template. */
    KB_SIGNATURE_COOPERATIVE = 1 << 3, /* A kernel that can synchronise its grid. */
    /* A GPU kernel that may call tex1Dfetch (FETCHES) or tex1D (SAMPLES). The two functions need
     * different kinds of texture object. */
    KB_SIGNATURE_FETCHES = 1 << 4,
    KB_SIGNATURE_SAMPLES = 1 << 5,
    KB_SIGNATURE_TENSORS = 1 << 6, /* A tensor function. It gets a `binding` when it is loaded. */
    KB_SIGNATURE_REGISTERED = 1 << 7, /* It has the name that an extension registered. */
    KB_SIGNATURE_HIDDEN = 1 << 8      /* Set at loading: it is not found by its name. */
};

/* How to call a loaded tensor function: see kb_guest_definition. */
typedef struct kb_binding {
    void (*invoke)(void *callable, void **args, void *unused);
    void *callable;
    unsigned flags;
    bool may_keep; /* The source has variables, in which the function could keep a tensor. */
    const kb_load_options *callbacks;
    kb_value **defaults; /* For each parameter, the default that was registered, or NULL. */
    /* An op calls with its own copy of the signature, which ends in one more Tensor parameter for
     * each result. `hints` has one item for each of those: see kb_aten_argument. */
    bool is_for_op;
    size_t result_count;
    atomic_size_t *hints;
} kb_binding;

typedef struct kb_signature {
    const char *name;      /* Qualified, without template arguments. */
    const char *full_name; /* `name` with its template arguments. */
    const char *scope;     /* Its namespaces, without its classes: "a::b::" or "". */
    const char *symbol;
    const char *doc, *location;
    const char *refusal; /* Why it cannot be called; "" if it can. */
    uint32_t flags;
    size_t unit; /* The translation unit that declares it. */
    const kb_type *result;
    const char *result_spelling;
    kb_params params, template_params;
    kb_strings aliases; /* In a bundle, each name by which this template instance was requested. */
    size_t spill_bytes; /* For a GPU kernel, the bytes of registers spilled to memory. */
    /* These are set only if there is host code. */
    size_t address, thunk; /* Offsets into kb_binary's `library` and `thunks`. */
    kb_indices imports;    /* What a call can reach, as indices into kb_interface.imports. */
    /* The variadic template that this signature was expanded from, or NULL. It is never stored. */
    const struct kb_signature *variadic;
    const kb_binding *binding; /* NULL unless it is a loaded tensor function. It is never stored. */
} kb_signature;

enum {
    KB_GLOBAL_DEVICE = 1 << 0, /* __device__, __constant__ or __managed__ */
    KB_GLOBAL_CONSTANT = 1 << 1,
    KB_GLOBAL_MANAGED = 1 << 2,
    KB_GLOBAL_READ_ONLY = 1 << 3,
    /* Python cannot name it, as with a function's static. On a GPU its `address` is unset. */
    KB_GLOBAL_LOCAL = 1 << 4,
    KB_GLOBAL_PREBUILT = 1 << 5, /* In a prebuilt library. */
    KB_GLOBAL_HANDLE = 1 << 6    /* A texture or a surface. */
};

typedef struct kb_global {
    const char *name, *symbol;
    const kb_type *type;
    uint32_t flags;
    size_t address; /* Its offset in the host code; unused if the binary has none. */
} kb_global;

static inline bool kb_global_holds_device_code(const kb_global *global)
{
    return (global->flags & KB_GLOBAL_DEVICE) && kb_type_holds_code(global->type);
}

enum {
    KB_IMPORT_DYNAMIC = 1 << 0,  /* Resolved by the loader, and so may be missing. */
    KB_IMPORT_INDIRECT = 1 << 1, /* Reachable by a function pointer, so any call may use it. */
    KB_IMPORT_STATE = 1 << 2,    /* Not a real import: a writable variable of the host code. */
    KB_IMPORT_UNLISTED = 1 << 3  /* A user's writable variable that Python cannot name. */
};

/* An import with this name marks a build that used the stand-ins for a framework's headers. */
#define KB_IMPORT_STAND_INS "stand-ins"

typedef struct kb_import {
    const char *name;
    uint32_t flags;
} kb_import;

typedef struct kb_named_type {
    const char *name;
    const kb_type *type;
} kb_named_type;

/* The functions that read a texture object. */
enum {
    KB_READ_FETCH,
    KB_READ_1D,
    KB_READ_2D,
    KB_READ_3D,
    KB_READ_1D_LAYERED,
    KB_READ_2D_LAYERED,
    KB_READ_CUBEMAP,
    KB_READ_SURFACE
};

/* Returns the bit for one "way" to read a texture: a KB_READ_* function, and float or integer. */
static inline uint32_t kb_read_way(int form, bool gives_floats)
{
    return 1U << (2 * form + gives_floats);
}

#define KB_READ_UNTRACED SIZE_MAX

typedef struct kb_texture_read {
    const char *kernel; /* The kernel's symbol on the GPU. */
    /* The index of the parameter that holds the texture's handle, and the handle's offset in it.
     * `param` is KB_READ_UNTRACED for all handles that could not be traced to a fixed place in a
     * parameter, such as those read through a pointer or by a variable index. */
    size_t param, offset;
    uint32_t ways;
} kb_texture_read;

typedef KB_LIST(kb_texture_read) kb_texture_reads;

typedef struct kb_interface {
    KB_LIST(kb_signature) signatures;
    KB_LIST(kb_global) globals;
    KB_LIST(kb_named_type) types;
    KB_LIST(kb_import) imports;
    kb_strings inline_namespaces; /* Their qualified names. */
    kb_strings instances; /* Indexed by probe number: the symbol that the probe asked for. */
    kb_texture_reads texture_reads;
} kb_interface;

/* The variables that a probe defines: a pointer to the function that it asks for, or a constant's
 * value. If a build has several probes, each name ends in its probe's number, from 1. */
#define KB_PROBE_INSTANCE "__kb_instance"
#define KB_PROBE_VALUE "__kb_value"

#define KB_REFUSAL_VARIADIC "it takes a variable number of arguments"

/* Whether a parameter's `bare_type` is a C++ parameter pack. A lone "..." is C's varargs. */
static inline bool kb_is_pack(const char *bare_type)
{
    return kb_ends_with(bare_type, "...") && *bare_type != '.';
}

#define KB_PACK_ITEM "%s_%zu" /* Names a pack's parameter, from the pack's name and an index. */

/* Guesses from a parameter's text whether it is a pointer, reference or array of const. */
static inline bool kb_points_to_const(const char *text)
{
    const char *word = strstr(text, "const");
    return word && strpbrk(word, "*&[");
}

kb_signature kb_signature_empty(void);

static inline bool kb_signature_is_member(const kb_signature *signature)
{
    return strlen(signature->scope) < (size_t)(kb_unqualified(signature->name) - signature->name);
}

/* Whether `written` names the qualified name `name`. It may leave out inline namespaces. */
bool kb_name_reaches(const kb_interface *interface, const char *written, const char *name);
const kb_signature *kb_interface_find(const kb_interface *interface, const char *symbol);
/* Returns the function that a probe asked for, or NULL. A build's only probe has the number 0. */
const kb_signature *kb_interface_instance(const kb_interface *interface, size_t probe);
/* Returns the signature as C++, such as "void f(const float *x, int n = 1)". */
const char *kb_signature_text(kb_arena *arena, const kb_signature *signature);
/* Whether two builds' signatures take and return the same types. */
bool kb_signature_same(const kb_signature *a, const kb_signature *b);
