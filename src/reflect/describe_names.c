/* Describes the names of DWARF entries, the spellings of types, and functions. */
#include "reflect/describe.h"

enum { MAX_REFERENCES = 8 }; /* Damaged entries may refer to each other in a circle. */

kb_error *kb_describer_init(kb_arena *arena, const kb_dwarf_sections *sections, kb_describer *out)
{
    *out = (kb_describer){.arena = arena};
    KB_TRY(kb_dwarf_parse(arena, sections, &out->dwarf));
    out->types = kb_alloc(arena, out->dwarf.dies.count, sizeof(kb_type *));
    return NULL;
}

kb_die kb_die_merged(const kb_describer *d, const kb_die *die)
{
    kb_die merged = *die;
    for (int followed = 0; followed < MAX_REFERENCES && (die->origin || die->specification);
         followed++) {
        /* An optimised or inlined function may omit parameters, so take those of its `origin`. */
        if (die->origin) merged.child = kb_die_at(d, die->origin)->child;
        die = kb_die_at(d, die->origin ? die->origin : die->specification);
        merged.parent = die->parent;
        if (!merged.name) merged.name = die->name;
        if (!merged.symbol) merged.symbol = die->symbol;
        if (!merged.type) merged.type = die->type;
        merged.flags |= die->flags & (KB_DIE_EXTERNAL | KB_DIE_PROTOTYPED | KB_DIE_ARTIFICIAL);
        if (!merged.encoding) merged.encoding = die->encoding;
        if (!merged.line) merged.line = die->line;
    }
    return merged;
}

bool kb_die_at_namespace_scope(const kb_describer *d, const kb_die *merged)
{
    uint16_t tag = kb_die_at(d, merged->parent)->tag;
    return tag == DW_TAG_UNIT || tag == DW_TAG_NAMESPACE;
}

bool kb_die_at_class_scope(const kb_describer *d, const kb_die *merged)
{
    uint16_t tag = kb_die_at(d, merged->parent)->tag;
    return tag == DW_TAG_STRUCT || tag == DW_TAG_CLASS || tag == DW_TAG_UNION;
}

bool kb_die_has_this(const kb_describer *d, const kb_die *merged)
{
    KB_EACH_CHILD (child, &d->dwarf, merged) {
        if (child->tag == DW_TAG_PARAMETER)
            return kb_die_merged(d, child).flags & KB_DIE_ARTIFICIAL;
    }
    return false;
}

bool kb_die_defines_type(const kb_die *die)
{
    bool is_type = die->tag == DW_TAG_STRUCT || die->tag == DW_TAG_CLASS ||
                   die->tag == DW_TAG_UNION || die->tag == DW_TAG_ENUM ||
                   die->tag == DW_TAG_TYPEDEF;
    return is_type && !(die->flags & KB_DIE_DECLARATION);
}

const char *kb_die_name(const kb_describer *d, const kb_die *merged)
{
    if (!merged->name) return "";
    const char *name = kb_demangled_name(d->arena, merged->name);
    for (const kb_die *scope = kb_die_at(d, merged->parent); scope->parent;
         scope = kb_die_at(d, scope->parent))
        if (scope->name && !kb_is_unnamed_scope(scope->name))
            name = kb_format(d->arena, "%s::%s", scope->name, name);
    return name;
}

/* Spells the type `index` in C++. `suffix` is the text to follow its name: "*" or "(*)[4]". */
static const char *spell(const kb_describer *d, uint32_t index, const char *suffix, int depth)
{
    const kb_die *die = kb_die_at(d, index);
    kb_arena *arena = d->arena;
    const char *inner =
        *suffix && strchr("*&", *suffix) ? kb_format(arena, "(%s)", suffix) : suffix;
    switch (depth < KB_MAX_NESTING ? die->tag : 0) {
    case DW_TAG_POINTER: return spell(d, die->type, kb_format(arena, "*%s", suffix), depth + 1);
    case DW_TAG_REFERENCE: return spell(d, die->type, "&", depth + 1);
    case DW_TAG_RVALUE_REFERENCE: return spell(d, die->type, "&&", depth + 1);
    case DW_TAG_RESTRICT:
    case DW_TAG_VOLATILE: return spell(d, die->type, suffix, depth + 1);
    case DW_TAG_FUNCTION_TYPE:
        return spell(d, die->type, kb_format(arena, "%s(...)", inner), depth + 1);
    case DW_TAG_CONST: {
        const kb_die *target = kb_die_at(d, die->type);
        if (target->tag == DW_TAG_RESTRICT) target = kb_die_at(d, target->type);
        if (target->tag == DW_TAG_POINTER && *suffix) suffix = kb_format(arena, "const %s", suffix);
        const char *text = spell(d, die->type, suffix, depth + 1);
        bool matters = *suffix && target->tag != DW_TAG_POINTER && !kb_starts_with(text, "const ");
        return matters ? kb_format(arena, "const %s", text) : text;
    }
    case DW_TAG_ARRAY:
        KB_EACH_CHILD (range, &d->dwarf, die)
            inner = kb_format(arena, "%s[%lld]", inner, (long long)range->value);
        return spell(d, die->type, inner, depth + 1);
    default: {
        const char *name = die->tag ? kb_die_name(d, die) : "void";
        return kb_format(arena, "%s%s%s", *name ? name : "(unnamed)",
                         *suffix && *suffix != '[' ? " " : "", suffix);
    }
    }
}

const char *kb_describe_spelling(const kb_describer *d, uint32_t index)
{
    return spell(d, index, "", 0);
}

uint32_t kb_describe_variable_flags(const kb_describer *d, uint32_t index)
{
    bool is_handle =
        kb_name_in(kb_describe_spelling(d, index), "cudaTextureObject_t* cudaSurfaceObject_t*");
    return (kb_describe_is_const(d, index) ? KB_GLOBAL_READ_ONLY : 0U) |
           (is_handle ? KB_GLOBAL_HANDLE : 0U);
}

static void add_param(kb_describer *d, const kb_die *die, kb_signature *signature)
{
    kb_die merged = kb_die_merged(d, die);
    KB_APPEND(d->arena, signature->params,
              {merged.name ? merged.name : "", kb_describe_type(d, merged.type),
               kb_describe_spelling(d, merged.type), "", "", ""});
}

kb_signature kb_describe_function(kb_describer *d, const kb_die *die)
{
    kb_die merged = kb_die_merged(d, die);
    kb_signature signature = kb_signature_empty();
    signature.full_name = kb_die_name(d, &merged);
    signature.name = kb_without_arguments(d->arena, signature.full_name);
    if (strchr(signature.full_name, '<')) signature.flags |= KB_SIGNATURE_INSTANCE;
    signature.result = kb_describe_type(d, merged.type);
    signature.result_spelling = kb_describe_spelling(d, merged.type);
    KB_EACH_CHILD (child, &d->dwarf, &merged) {
        if (child->tag == DW_TAG_PARAMETER) add_param(d, child, &signature);
        if (child->tag == DW_TAG_ELLIPSIS) signature.refusal = KB_REFUSAL_VARIADIC;
        if (child->tag != DW_TAG_PARAMETER_PACK) continue;
        KB_EACH_CHILD (packed, &d->dwarf, child) add_param(d, packed, &signature);
    }
    return signature;
}
