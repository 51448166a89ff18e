#include "reflect/describe_mangled.h"

static const kb_type *named_type(kb_arena *arena, const char *name, const kb_interface *known,
                                 bool knows_cuda)
{
    KB_EACH (named, known->types)
        if (kb_equal(named->name, name)) return named->type;
    return knows_cuda && !strchr(name, ':') ? kb_type_builtin(arena, name) : NULL;
}

static const kb_type *type_of(kb_arena *arena, const kb_mangled_type *from,
                              const kb_interface *known, bool knows_cuda)
{
    while (from->form == KB_MANGLED_CONST) from = from->inner;
    const char *name = kb_mangled_spelling(arena, from);
    const kb_type *found = from->form == KB_MANGLED_BUILTIN ? kb_type_spelled(arena, name)
                           : from->form == KB_MANGLED_NAMED
                               ? named_type(arena, name, known, knows_cuda)
                               : NULL;
    if (found) return found;
    kb_type *type =
        KB_MAKE(arena, kb_type, kb_equal(name, "void") ? KB_KIND_VOID : KB_KIND_OPAQUE,
                from->form == KB_MANGLED_NAMED ? KB_TYPE_INCOMPLETE : 0, name, .alignment = 1);
    if (!from->inner || from->form == KB_MANGLED_OTHER) return type;

    const kb_type *element = type_of(arena, from->inner, known, knows_cuda);
    if (from->form == KB_MANGLED_ARRAY) {
        if (element->kind != KB_KIND_OPAQUE && element->size && from->count &&
            from->count <= UINT32_MAX / element->size)
            *type = (kb_type){KB_KIND_ARRAY,
                              .name = name,
                              .size = from->count * element->size,
                              .alignment = element->alignment,
                              .element = element,
                              .count = from->count};
        return type;
    }
    const kb_mangled_type *target = from->inner;
    while (target->form == KB_MANGLED_ARRAY) target = target->inner;
    type->kind = from->form == KB_MANGLED_POINTER ? KB_KIND_POINTER : KB_KIND_REFERENCE;
    type->size = type->alignment = sizeof(void *);
    type->element = element;
    if (target->form == KB_MANGLED_CONST || from->form == KB_MANGLED_RVALUE_REFERENCE)
        type->flags |= KB_TYPE_TO_CONST;
    if (kb_equal(element->name, "CUstream_st")) type->flags |= KB_TYPE_STREAM;
    return type;
}

kb_signature kb_describe_mangled(kb_arena *arena, const kb_demangled *name,
                                 const kb_interface *known, bool knows_cuda)
{
    kb_signature signature = kb_signature_empty();
    if (name->result) {
        signature.result = type_of(arena, name->result, known, knows_cuda);
        signature.result_spelling = kb_mangled_spelling(arena, name->result);
    }
    KB_EACH (param, name->params)
        KB_APPEND(arena, signature.params,
                  {"", type_of(arena, *param, known, knows_cuda),
                   kb_mangled_spelling(arena, *param), "", "", ""});
    if (name->is_variadic) signature.refusal = KB_REFUSAL_VARIADIC;
    return signature;
}
