#include "reflect/describe.h"

enum {
    ENCODING_BOOL = 2,
    ENCODING_FLOAT = 4,
    ENCODING_SIGNED = 5,
    ENCODING_SIGNED_CHAR = 6,
    ENCODING_UNSIGNED = 7,
    ENCODING_UNSIGNED_CHAR = 8,
    ENCODING_UTF = 0x10
};

static const size_t MAX_TYPE_SIZE = (size_t)1 << 40;

static bool is_alias(const kb_die *die)
{
    return die->tag == DW_TAG_TYPEDEF || die->tag == DW_TAG_CONST || die->tag == DW_TAG_VOLATILE ||
           die->tag == DW_TAG_RESTRICT;
}

bool kb_describe_is_const(const kb_describer *d, uint32_t index)
{
    const kb_die *die = kb_die_at(d, index);
    for (int i = 0; i < KB_MAX_NESTING && die->tag != DW_TAG_CONST &&
                    (is_alias(die) || die->tag == DW_TAG_ARRAY);
         i++)
        die = kb_die_at(d, die->type);
    return die->tag == DW_TAG_CONST;
}

/* Skips typedefs and qualifiers. `out_alias` gets the last typedef, to name an unnamed struct. */
static uint32_t strip_aliases(const kb_describer *d, uint32_t index, uint32_t *out_alias)
{
    for (int i = 0; i < KB_MAX_NESTING && is_alias(kb_die_at(d, index)); i++) {
        if (kb_die_at(d, index)->tag == DW_TAG_TYPEDEF) *out_alias = index;
        index = kb_die_at(d, index)->type;
    }
    return index;
}

static void fill_scalar(kb_describer *d, const kb_die *die, kb_type *type)
{
    kb_dtype dtype = {KB_DTYPE_RECORD, (uint8_t)(die->size * 8), 1};
    switch (die->encoding) {
    case ENCODING_BOOL: dtype.code = KB_DTYPE_BOOL; break;
    case ENCODING_FLOAT: dtype.code = KB_DTYPE_FLOAT; break;
    case ENCODING_SIGNED:
    case ENCODING_SIGNED_CHAR: dtype.code = KB_DTYPE_INT; break;
    case ENCODING_UNSIGNED:
    case ENCODING_UNSIGNED_CHAR:
    case ENCODING_UTF: dtype.code = KB_DTYPE_UINT; break;
    default: break;
    }
    /* _Float16 stays opaque, since it is passed in different registers from __half. */
    if (die->size > 8 || !kb_dtype_spelling(dtype) ||
        (dtype.code == KB_DTYPE_FLOAT && die->size < 4))
        return;
    *type = *kb_type_scalar(d->arena, type->name, dtype);
    if (kb_equal(type->name, "char")) type->flags |= KB_TYPE_CHAR;
}

static void fill_enum(kb_describer *d, const kb_die *die, kb_type *type)
{
    if (die->size > 8 || !kb_dtype_spelling((kb_dtype){KB_DTYPE_INT, (uint8_t)(die->size * 8), 1}))
        return;
    KB_EACH_CHILD (child, &d->dwarf, die) {
        if (child->tag != DW_TAG_ENUMERATOR || !child->name) continue;
        const char *name = kb_unqualified(kb_demangled_name(d->arena, child->name));
        KB_APPEND(d->arena, type->members, {.name = name, .value = child->value});
    }
    /* NVRTC records no underlying type, so its enums get neither flag for the sign. */
    kb_dtype underlying = kb_describe_type(d, die->type)->dtype;
    if (underlying.bits)
        type->flags |= underlying.code == KB_DTYPE_INT ? KB_TYPE_SIGNED : KB_TYPE_UNSIGNED;
    type->kind = KB_KIND_ENUM;
    type->alignment = die->size;
    kb_enum_choose_dtype(type, die->value);
    if (kb_equal(type->name, "cudaError")) type->flags |= KB_TYPE_STATUS;
}

static void fill_pointer(kb_describer *d, const kb_die *die, kb_type *type)
{
    type->kind = die->tag == DW_TAG_POINTER ? KB_KIND_POINTER : KB_KIND_REFERENCE;
    type->size = type->alignment = sizeof(void *);
    if (kb_describe_is_const(d, die->type) || die->tag == DW_TAG_RVALUE_REFERENCE)
        type->flags |= KB_TYPE_TO_CONST;
    /* Describe the target later, since it may contain a struct that is still being filled in. */
    KB_APPEND(d->arena, d->pointers, (uint32_t)(die - d->dwarf.dies.items));
}

static void fill_array(kb_describer *d, const kb_die *die, const kb_die *range, kb_type *type,
                       int rank)
{
    if (range->tag != DW_TAG_SUBRANGE || range->value < 0 || rank == KB_MAX_NESTING) return;
    kb_type *element = range->next ? KB_NEW(d->arena, kb_type) : kb_describe_type(d, die->type);
    if (range->next) {
        *element = *type;
        fill_array(d, die, kb_die_at(d, range->next), element, rank + 1);
    }
    size_t count = (size_t)range->value;
    type->flags |= element->flags & KB_TYPE_TOO_DEEP;
    if (element->kind == KB_KIND_OPAQUE || !element->size || count > MAX_TYPE_SIZE / element->size)
        return;
    *type = (kb_type){KB_KIND_ARRAY,      element->flags & KB_TYPE_INDIRECT,
                      type->name,         count * element->size,
                      element->alignment, .element = element,
                      .count = count,     .nesting = element->nesting};
    if (die->encoding) type->flags |= KB_TYPE_SIMD;
}

static bool is_copy_constructor(const kb_describer *d, const kb_die *owner, const kb_die *method)
{
    size_t size = strcspn(owner->name, "<");
    if (strlen(method->name) != size || strncmp(method->name, owner->name, size) != 0) return false;
    const kb_die *only = NULL;
    KB_EACH_CHILD (param, &d->dwarf, method) {
        if (param->tag != DW_TAG_PARAMETER || (param->flags & KB_DIE_ARTIFICIAL)) continue;
        if (only) return false;
        only = param;
    }
    uint32_t alias;
    const kb_die *reference = kb_die_at(d, only ? strip_aliases(d, only->type, &alias) : 0);
    return (reference->tag == DW_TAG_REFERENCE || reference->tag == DW_TAG_RVALUE_REFERENCE) &&
           kb_die_at(d, strip_aliases(d, reference->type, &alias)) == owner;
}

/* Sets KB_TYPE_INDIRECT if the class has its own copy constructor or destructor. Returns false if
 * it cannot be made from bytes: it has a virtual method or base, or cannot be copied. */
static bool inspect_methods(const kb_describer *d, const kb_die *die, kb_type *type)
{
    KB_EACH_CHILD (child, &d->dwarf, die) {
        if (child->flags & KB_DIE_VIRTUAL) return false;
        if (child->tag != DW_TAG_FUNCTION || !child->name || !die->name) continue;
        if (child->flags & (KB_DIE_ARTIFICIAL | KB_DIE_DEFAULTED)) continue;
        if (*child->name != '~' && !is_copy_constructor(d, die, child)) continue;
        if (child->flags & KB_DIE_DELETED) return false;
        type->flags |= KB_TYPE_INDIRECT;
    }
    return true;
}

/* Adds the prefix "base_" to the inherited members that a new member called `name` hides. */
static void hide_same_name(kb_describer *d, kb_type *type, const char *name)
{
    KB_EACH (hidden, type->members) {
        if (!kb_equal(hidden->name, name)) continue;
        const char *other = kb_format(d->arena, "base_%s", name);
        hide_same_name(d, type, other);
        hidden->name = other;
    }
}

static bool add_member(kb_describer *d, const kb_die *owner, const kb_die *die, kb_type *type)
{
    const char *name = die->name ? die->name : "";
    if (kb_name_in(name, "__nv_no_debug* __dummy*")) return true; /* Compiler-made padding. */
    const kb_type *inner = kb_describe_type(d, die->type);
    if (inner->nesting >= type->nesting) type->nesting = inner->nesting + 1;
    if (type->nesting > KB_MAX_NESTING || (inner->flags & KB_TYPE_TOO_DEEP))
        type->flags |= KB_TYPE_TOO_DEEP;
    if (inner->kind == KB_KIND_OPAQUE || inner->kind == KB_KIND_VOID ||
        (type->flags & KB_TYPE_TOO_DEEP) || kb_starts_with(name, "__vptr"))
        return false;
    type->flags |= inner->flags & KB_TYPE_INDIRECT;
    if (inner->alignment > type->alignment) type->alignment = inner->alignment;

    kb_member member = {name, inner, (size_t)die->value,
                        .flags = owner->tag == DW_TAG_UNION ? KB_MEMBER_OVERLAPS : 0};
    if (member.flags && type->members.count) member.flags |= KB_MEMBER_ALTERNATIVE;
    size_t size = inner->size;
    if (die->bit_size) {
        uint64_t bit = 8 * member.offset + (uint64_t)die->bit_offset;
        if (die->flags & KB_DIE_BITS_FROM_TOP)
            bit = 8 * (member.offset + (die->size ? die->size : size)) - (uint64_t)die->bit_offset -
                  die->bit_size;
        member.offset = bit / 8;
        member.bit_offset = bit % 8;
        member.bit_size = die->bit_size;
        member.flags |= KB_MEMBER_BIT_FIELD;
        size = kb_bit_field_span(&member);
        if (!inner->dtype.bits || size > 8) return false;
    }
    if (member.offset > type->size || size > type->size - member.offset) return false;

    /* NVIDIA's compiler shows a base class as a member named __b_*. */
    if (inner->kind != KB_KIND_STRUCT || (*name && !kb_starts_with(name, "__b_"))) {
        if (!*name && die->bit_size) return true;
        if (!*name) member.name = "base";
        hide_same_name(d, type, member.name);
        KB_APPEND(d->arena, type->members, member);
        return true;
    }
    KB_EACH (nested, inner->members) {
        kb_member flat = *nested;
        flat.offset += member.offset;
        flat.flags |= member.flags;
        hide_same_name(d, type, flat.name);
        KB_APPEND(d->arena, type->members, flat);
    }
    return true;
}

static void fill_struct(kb_describer *d, const kb_die *die, kb_type *type)
{
    bool is_plain = inspect_methods(d, die, type);
    const kb_type *builtin = kb_type_builtin(d->arena, type->name);
    if (die->encoding == DW_CC_PASS_BY_REFERENCE) type->flags |= KB_TYPE_INDIRECT;
    /* Compare sizes, since code without CUDA's headers may have its own type named, say, float4. */
    if (builtin && (!die->size || die->size == builtin->size)) {
        uint32_t flags = type->flags;
        *type = *builtin;
        type->flags |= flags;
        return;
    }
    if (!die->size || (die->flags & KB_DIE_DECLARATION)) type->flags |= KB_TYPE_INCOMPLETE;
    if (!is_plain || (type->flags & KB_TYPE_INCOMPLETE) || die->size > MAX_TYPE_SIZE) return;

    /* A third-party class that manages resources needs its constructor, so it stays opaque. */
    bool is_third_party = kb_name_in(
        type->name,
        "std::* __gnu_cxx::* thrust::* at::* c10::* torch::* tensorflow::* tsl::* Eigen::*");
    KB_EACH_CHILD (child, &d->dwarf, die) {
        bool is_data = child->tag == DW_TAG_BASE_CLASS ||
                       (child->tag == DW_TAG_MEMBER && !(child->flags & KB_DIE_DECLARATION));
        if ((is_data && !add_member(d, die, child, type)) ||
            (is_third_party && (type->flags & KB_TYPE_INDIRECT))) {
            type->members.count = 0;
            return;
        }
    }
    bool packed = type->size % type->alignment;
    KB_EACH (member, type->members)
        packed |= !member->bit_size && member->offset % member->type->alignment;
    if (packed) type->alignment = 1;
    if (die->alignment > type->alignment) type->alignment = die->alignment;
    type->kind = KB_KIND_STRUCT;
}

static void fill(kb_describer *d, const kb_die *die, kb_type *type)
{
    switch (die->tag) {
    case 0:
    case DW_TAG_UNSPECIFIED:
        if (kb_equal(type->name, "void")) type->kind = KB_KIND_VOID;
        break;
    case DW_TAG_BASE_TYPE: fill_scalar(d, die, type); break;
    case DW_TAG_ENUM: fill_enum(d, die, type); break;
    case DW_TAG_ARRAY: fill_array(d, die, kb_die_at(d, die->child), type, 0); break;
    case DW_TAG_POINTER:
    case DW_TAG_REFERENCE:
    case DW_TAG_RVALUE_REFERENCE: fill_pointer(d, die, type); break;
    case DW_TAG_STRUCT:
    case DW_TAG_CLASS:
    case DW_TAG_UNION: fill_struct(d, die, type); break;
    default: break;
    }
}

kb_type *kb_describe_type(kb_describer *d, uint32_t index)
{
    uint32_t alias = 0;
    index = strip_aliases(d, index, &alias);
    if (d->types[index]) return d->types[index];
    const kb_die *die = kb_die_at(d, index);
    /* A type is opaque until it is filled in, so damaged entries cannot make it contain itself. */
    kb_type *type = KB_MAKE(d->arena, kb_type, KB_KIND_OPAQUE, 0, kb_describe_spelling(d, index),
                            die->size, .alignment = 1);
    if (alias && kb_equal(type->name, "(unnamed)")) type->name = kb_describe_spelling(d, alias);
    if (d->depth > 4 * KB_MAX_NESTING) { /* Higher than the limit for structs: arrays count too. */
        type->flags = KB_TYPE_TOO_DEEP;
        return type;
    }
    d->types[index] = type;
    d->depth++;
    fill(d, die, type);
    while (d->depth == 1 && d->pointers.count) {
        uint32_t entry = d->pointers.items[--d->pointers.count];
        kb_type *pointer = d->types[entry];
        pointer->element = kb_describe_type(d, kb_die_at(d, entry)->type);
        if (kb_equal(pointer->element->name, "CUstream_st")) pointer->flags |= KB_TYPE_STREAM;
    }
    d->depth--;
    return type;
}
