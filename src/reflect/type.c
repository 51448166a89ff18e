#include "reflect/type.h"

static const struct {
    const char *name, *spelling;
    const char *classes; /* Classes that are treated as this scalar. */
    const char *vector;  /* The prefix of its vector types: "float" for float4. */
    uint8_t code, bits;
} scalars[] = {
    {"bool", "bool", "", NULL, KB_DTYPE_BOOL, 8},
    {"int8", "signed char", "", "char", KB_DTYPE_INT, 8},
    {"int16", "short", "", "short", KB_DTYPE_INT, 16},
    {"int32", "int", "", "int", KB_DTYPE_INT, 32},
    {"int64", "long", "", "long", KB_DTYPE_INT, 64},
    {"int64", "long long", "", "longlong", KB_DTYPE_INT, 64},
    {"uint8", "unsigned char", "", "uchar", KB_DTYPE_UINT, 8},
    {"uint16", "unsigned short", "", "ushort", KB_DTYPE_UINT, 16},
    {"uint32", "unsigned int", "", "uint", KB_DTYPE_UINT, 32},
    {"uint64", "unsigned long", "", "ulong", KB_DTYPE_UINT, 64},
    {"uint64", "unsigned long long", "", "ulonglong", KB_DTYPE_UINT, 64},
    {"float16", "__half", "__half c10::Half Eigen::half", "__half", KB_DTYPE_FLOAT, 16},
    {"bfloat16", "__nv_bfloat16", "__nv_bfloat16 c10::BFloat16 Eigen::bfloat16", "__nv_bfloat16",
     KB_DTYPE_BFLOAT, 16},
    {"float32", "float", "", "float", KB_DTYPE_FLOAT, 32},
    {"float64", "double", "", "double", KB_DTYPE_FLOAT, 64},
    {"float8_e4m3fn", "__nv_fp8_e4m3", "__nv_fp8_e4m3 c10::Float8_e4m3fn", NULL,
     KB_DTYPE_FLOAT8_E4M3, 8},
    {"float8_e5m2", "__nv_fp8_e5m2", "__nv_fp8_e5m2 c10::Float8_e5m2", NULL, KB_DTYPE_FLOAT8_E5M2,
     8},
    {"complex64", "float2", "complex<float>", NULL, KB_DTYPE_COMPLEX, 64},
    {"complex128", "double2", "complex<double>", NULL, KB_DTYPE_COMPLEX, 128},
};

static kb_dtype dtype_of(size_t row) { return (kb_dtype){scalars[row].code, scalars[row].bits, 1}; }

const char *kb_dtype_name(kb_dtype dtype)
{
    for (size_t i = 0; i < KB_COUNT(scalars); i++)
        if (kb_dtype_equal(dtype_of(i), dtype)) return scalars[i].name;
    return "unknown";
}

kb_dtype kb_dtype_named(const char *name)
{
    for (size_t i = 0; i < KB_COUNT(scalars); i++)
        if (kb_equal(scalars[i].name, name)) return dtype_of(i);
    return (kb_dtype){0};
}

const char *kb_dtype_spelling(kb_dtype dtype)
{
    for (size_t i = 0; i < KB_COUNT(scalars); i++)
        if (kb_dtype_equal(dtype_of(i), dtype)) return scalars[i].spelling;
    return NULL;
}

kb_type *kb_type_scalar(kb_arena *arena, const char *name, kb_dtype dtype)
{
    size_t size = dtype.bits / 8U;
    return KB_MAKE(arena, kb_type, KB_KIND_SCALAR, .name = name, .size = size, .alignment = size,
                   .dtype = dtype);
}

static kb_type *vector(kb_arena *arena, const char *name, kb_dtype dtype, size_t count)
{
    const kb_type *element = kb_type_scalar(arena, kb_dtype_spelling(dtype), dtype);
    kb_type *type = KB_MAKE(arena, kb_type, KB_KIND_VECTOR, .name = name,
                            .size = count * element->size, .element = element, .count = count);
    type->alignment = count == 3 ? element->size : type->size;
    if (type->alignment > 16 && !strstr(name, "_32a")) type->alignment = 16;
    return type;
}

kb_type *kb_type_builtin(kb_arena *arena, const char *name)
{
    if (kb_equal(name, "dim3")) {
        kb_type *type = vector(arena, name, (kb_dtype){KB_DTYPE_UINT, 32, 1}, 3);
        type->flags = KB_TYPE_DIM3;
        return type;
    }
    bool is_third_party = kb_name_in(name, "std::* cuda::* thrust::* c10::*");
    for (size_t i = 0; i < KB_COUNT(scalars); i++) {
        if (kb_name_in(name, scalars[i].classes) ||
            (is_third_party && kb_name_in(kb_unqualified(name), scalars[i].classes)))
            return kb_type_scalar(arena, name, dtype_of(i));
        if (!scalars[i].vector || !kb_starts_with(name, scalars[i].vector)) continue;
        const char *count = name + strlen(scalars[i].vector);
        if (kb_name_in(count, "1 2 3 4 4_16a 4_32a"))
            return vector(arena, name, dtype_of(i), (size_t)(*count - '0'));
    }
    return NULL;
}

kb_type *kb_type_spelled(kb_arena *arena, const char *spelling)
{
    static const char *const aliases[][2] = {{"char", "int8"},
                                             {"unsigned", "uint32"},
                                             {"size_t", "uint64"},
                                             {"longint", "int64"},
                                             {"half", "float16"},
                                             {"nv_bfloat16", "bfloat16"},
                                             {"longlongint", "int64"},
                                             {"shortint", "int16"},
                                             {"unsignedlongint", "uint64"},
                                             {"unsignedshortint", "uint16"},
                                             {"unsignedlonglongint", "uint64"}};
    const char *name = kb_without_spaces(arena, spelling);
    if (kb_starts_with(name, "std::")) name += strlen("std::");
    for (size_t i = 0; i < KB_COUNT(aliases); i++) {
        if (!kb_equal(name, aliases[i][0])) continue;
        kb_type *type = kb_type_scalar(arena, spelling, kb_dtype_named(aliases[i][1]));
        type->flags = kb_equal(name, "char") ? KB_TYPE_CHAR : 0;
        return type;
    }
    for (size_t i = 0; i < KB_COUNT(scalars); i++)
        if (scalars[i].code != KB_DTYPE_COMPLEX &&
            (kb_equal(name, kb_without_spaces(arena, scalars[i].spelling)) ||
             kb_equal(name, kb_format(arena, "%s_t", scalars[i].name))))
            return kb_type_scalar(arena, spelling, dtype_of(i));
    return kb_type_builtin(
        arena, kb_name_in(name, "half2 nv_bfloat162") ? kb_format(arena, "__%s", name) : spelling);
}

void kb_enum_choose_dtype(kb_type *type, bool is_fixed)
{
    bool is_negative = false, fits_int = true;
    KB_EACH (enumerator, type->members) {
        is_negative |= enumerator->value < 0;
        fits_int &= enumerator->value <= INT32_MAX;
    }
    bool is_unsigned = type->flags & (KB_TYPE_SIGNED | KB_TYPE_UNSIGNED)
                           ? type->flags & KB_TYPE_UNSIGNED
                           : !is_negative && (type->size < 4 || (type->size == 4 && !fits_int));
    /* Compilers make `enum { A, B }` unsigned, but programs keep its values in ints. */
    if (!is_fixed && type->size == 4 && fits_int) is_unsigned = false;
    type->dtype =
        (kb_dtype){is_unsigned ? KB_DTYPE_UINT : KB_DTYPE_INT, (uint8_t)(type->size * 8), 1};
}

kb_value kb_enumerator_value(const kb_type *type, const kb_member *enumerator)
{
    bool is_huge = enumerator->value < 0 && type->dtype.code == KB_DTYPE_UINT;
    return (kb_value){is_huge ? KB_VALUE_UINT : KB_VALUE_INT, .type = type,
                      .as.i = enumerator->value};
}

static size_t first_bit(const kb_member *member) { return 8 * member->offset + member->bit_offset; }

void kb_struct_infer_alternatives(kb_type *type)
{
    if (!type->members.count) return;
    const kb_member *last = type->members.items + type->members.count;
    size_t end = 0;
    bool is_alternative = false;
    KB_EACH (member, type->members) {
        /* A union member that overlaps no earlier one either is part of a struct in the current
         * union, or starts a new union. It starts one if a later member has the same offset and
         * none has a smaller one. */
        size_t earliest = SIZE_MAX;
        for (const kb_member *later = member + 1; is_alternative && later < last; later++)
            earliest = kb_least(earliest, first_bit(later));
        is_alternative =
            (member->flags & KB_MEMBER_OVERLAPS) &&
            (first_bit(member) < end || (is_alternative && earliest != first_bit(member)));
        if (is_alternative) member->flags |= KB_MEMBER_ALTERNATIVE;
        size_t own =
            first_bit(member) + (member->bit_size ? member->bit_size : 8 * member->type->size);
        if (own > end) end = own;
    }
}

kb_dtype kb_type_as_complex(const kb_type *type)
{
    bool is_pair = type->kind == KB_KIND_VECTOR && type->count == 2 &&
                   type->element->dtype.code == KB_DTYPE_FLOAT && type->element->size >= 4;
    return is_pair ? (kb_dtype){KB_DTYPE_COMPLEX, (uint8_t)(8 * type->size), 1} : (kb_dtype){0};
}

bool kb_type_holds_address(const kb_type *type)
{
    type = kb_type_innermost(type);
    bool found = kb_type_is_address(type);
    if (type->kind == KB_KIND_STRUCT)
        KB_EACH (member, type->members) found = found || kb_type_holds_address(member->type);
    return found;
}

const kb_type *kb_type_innermost(const kb_type *type)
{
    while (kb_type_is_sequence(type)) type = type->element;
    return type;
}

const kb_type *kb_type_uniform(const kb_type *type)
{
    type = kb_type_innermost(type);
    if (type->kind != KB_KIND_STRUCT) return type->kind == KB_KIND_SCALAR ? type : NULL;
    const kb_type *found = NULL;
    size_t covered = 0;
    KB_EACH (member, type->members) {
        const kb_type *scalar = member->bit_size ? NULL : kb_type_uniform(member->type);
        if (!scalar || (found && !kb_dtype_equal(found->dtype, scalar->dtype))) return NULL;
        found = scalar;
        covered += member->type->size;
    }
    return covered == type->size ? found : NULL;
}

const char *kb_unqualified(const char *name)
{
    int depth = 0;
    for (const char *at = name; *at; at++) {
        depth += (*at == '<') - (*at == '>');
        if (!depth && at[0] == ':' && at[1] == ':') name = at + 2;
    }
    return name;
}

const char *kb_without_arguments(kb_arena *arena, const char *name)
{
    char *plain = kb_copy_string(arena, name), *to = plain;
    for (int depth = 0; *name; name++) {
        depth += *name == '<';
        if (!depth) *to++ = *name;
        depth -= depth && *name == '>';
    }
    *to = 0;
    return plain;
}

/* Compares names without scopes and template arguments, which compilers spell differently. */
static bool same_name(const kb_type *a, const kb_type *b)
{
    const char *left = kb_unqualified(a->name), *right = kb_unqualified(b->name);
    size_t size = strcspn(left, "<");
    return size == strcspn(right, "<") && !strncmp(left, right, size);
}

static bool same(const kb_type *a, const kb_type *b, bool within_struct)
{
    if (a == b) return true;
    if ((a->flags | b->flags) & KB_TYPE_INCOMPLETE) return same_name(a, b);
    if (a->kind != b->kind || a->size != b->size || a->count != b->count) return false;
    if (a->kind == KB_KIND_ENUM) return same_name(a, b); /* By name: NVRTC omits an enum's sign. */
    if (!kb_dtype_equal(a->dtype, b->dtype)) return false;
    /* A struct may point to itself, so compare its pointers' targets by name, not recursively. */
    if (within_struct && kb_type_is_address(a) &&
        kb_type_innermost(a->element)->kind >= KB_KIND_STRUCT)
        return same_name(kb_type_innermost(a->element), kb_type_innermost(b->element));
    if (a->element) return same(a->element, b->element, within_struct);
    if (a->kind != KB_KIND_STRUCT && a->kind != KB_KIND_OBJECT) return true;
    if (a->members.count != b->members.count || (!within_struct && !same_name(a, b))) return false;
    for (size_t i = 0; i < a->members.count; i++) {
        const kb_member *x = &a->members.items[i], *y = &b->members.items[i];
        if (x->offset != y->offset || x->bit_offset != y->bit_offset ||
            !kb_equal(x->name, y->name) || !same(x->type, y->type, true))
            return false;
    }
    return true;
}

bool kb_type_same(const kb_type *a, const kb_type *b) { return same(a, b, false); }

void kb_type_layout(const kb_type *type, kb_text *out)
{
    const kb_type *element = kb_type_innermost(type);
    if (element != type)
        kb_text_printf(out, "[%zu]", element->size ? type->size / element->size : 0);
    if (element->kind != KB_KIND_STRUCT) {
        kb_text_put(out, kb_type_is_address(element) ? "uint64" : kb_dtype_name(element->dtype));
        return;
    }
    kb_text_put(out, "{");
    KB_EACH (member, element->members) {
        if (member->bit_size) continue;
        kb_text_printf(out, "%s@%zu:", member->name, member->offset);
        kb_type_layout(member->type, out);
        kb_text_put(out, ";");
    }
    kb_text_printf(out, "}%zu", element->size);
}

kb_kind kb_type_kind(const kb_type *type) { return (kb_kind)type->kind; }
const char *kb_type_name(const kb_type *type) { return type->name; }
size_t kb_type_size(const kb_type *type) { return type->size; }
kb_dtype kb_type_dtype(const kb_type *type) { return type->dtype; }
const kb_type *kb_type_element(const kb_type *type) { return type->element; }
size_t kb_type_count(const kb_type *type)
{
    return type->element ? type->count : type->members.count;
}

const char *kb_type_member(const kb_type *type, size_t index, const kb_type **out_type,
                           size_t *out_offset, unsigned *out_flags)
{
    const kb_member *member = &type->members.items[index];
    *out_type = member->type;
    *out_offset = member->offset;
    *out_flags = member->flags;
    return member->name;
}

const char *kb_type_enumerator(const kb_type *type, size_t index, int64_t *out_value)
{
    *out_value = type->members.items[index].value;
    return type->members.items[index].name;
}

bool kb_type_holds_code(const kb_type *type)
{
    type = kb_type_innermost(type);
    if (kb_type_is_address(type))
        return type->element && kb_ends_with(type->element->name, "(...)");
    if (type->kind == KB_KIND_STRUCT)
        KB_EACH (member, type->members)
            if (kb_type_holds_code(member->type)) return true;
    return false;
}

kb_type *kb_type_of_bytes(kb_arena *arena, size_t size, size_t alignment)
{
    return KB_MAKE(arena, kb_type, KB_KIND_OPAQUE, .name = "", .size = size,
                   .alignment = alignment);
}
