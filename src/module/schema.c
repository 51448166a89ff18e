/* Reads the texts that describe a registered function: its type codes, and PyTorch's schema. */
#include <stdlib.h>

#include "module/registered.h"

const kb_type *kb_tensor_type(kb_arena *arena)
{
    return KB_MAKE(arena, kb_type, KB_KIND_POINTER, KB_TYPE_TENSOR, "Tensor", sizeof(void *),
                   sizeof(void *),
                   .element = KB_MAKE(arena, kb_type, KB_KIND_VOID, 0, "void", .alignment = 1));
}

static kb_type *object(kb_arena *arena, kb_object_form form, const char *name)
{
    return KB_MAKE(arena, kb_type, KB_KIND_OBJECT, 0, name, sizeof(void *), sizeof(void *),
                   .count = form);
}

static const kb_type *plain_type(kb_arena *arena, char code)
{
    static const char codes[] = "bcsilCSILfdz";
    static const char *const dtypes[] = {"bool",   "int8",    "int16",   "int32",
                                         "int64",  "uint8",   "uint16",  "uint32",
                                         "uint64", "float32", "float64", "complex128"};
    if (strchr(codes, code)) {
        kb_dtype dtype = kb_dtype_named(dtypes[strchr(codes, code) - codes]);
        return kb_type_scalar(arena, kb_dtype_spelling(dtype), dtype);
    }
    switch (code) {
    case 'v': return kb_tensor_type(arena)->element;
    case 'T': return kb_tensor_type(arena);
    case 't': return object(arena, KB_OBJECT_TEXT, "string");
    case 'y': return object(arena, KB_OBJECT_DTYPE, "ScalarType");
    case 'D': return object(arena, KB_OBJECT_DEVICE, "Device");
    case 'n': break;
    default: return NULL;
    }
    kb_type *number = object(arena, KB_OBJECT_NUMBER, "Scalar");
    number->dtype = kb_dtype_named("float64"); /* So that an op takes it for one number. */
    return number;
}

static const kb_type *read_type(kb_arena *arena, const char **text, int depth)
{
    char code = **text;
    if (!code || depth > KB_MAX_NESTING) return NULL;
    ++*text;
    if (!strchr("?[(", code)) return code == 'v' && depth ? NULL : plain_type(arena, code);
    kb_type *type = object(arena, KB_OBJECT_TUPLE, "tuple");
    while (code == '(' && **text != ')') {
        const kb_type *item = read_type(arena, text, depth + 1);
        if (!item) return NULL;
        KB_APPEND(arena, type->members, {"", item});
    }
    if (code == '(') return ++*text, type;
    if (!(type->element = read_type(arena, text, depth + 1))) return NULL;
    const char *name =
        kb_format(arena, code == '?' ? "optional<%s>" : "vector<%s>", type->element->name);
    type->count = code == '?' ? KB_OBJECT_OPTIONAL : KB_OBJECT_LIST;
    if (code == '?' && (type->element->flags & KB_TYPE_TENSOR)) *type = *type->element;
    if (code == '?')
        type->dtype = type->element->kind == KB_KIND_VOID ? type->dtype : type->element->dtype;
    type->flags |= code == '?' ? KB_TYPE_OPTIONAL : 0;
    type->name = name;
    return type;
}

const kb_type *kb_type_of_code(kb_arena *arena, const char **text)
{
    return read_type(arena, text, 0);
}

const char *kb_schema_name(kb_arena *arena, const char *schema)
{
    schema += strspn(schema, " \t\n");
    return kb_unqualified(kb_copy(arena, schema, strcspn(schema, "( \t\n")));
}

/* Returns the first of `marks` that is outside brackets and quotes, or the end of the text. */
static const char *find_outside(const char *at, const char *marks)
{
    char quote = 0;
    for (int depth = 0; *at; at++) {
        if (quote || strchr("'\"", *at)) {
            quote = (char)(!quote ? *at : *at == quote ? 0 : quote);
            continue;
        }
        if (!depth && strchr(marks, *at)) break;
        depth += (*at == '(' || *at == '[') - (depth && (*at == ')' || *at == ']'));
    }
    return at;
}

static char *trimmed(kb_arena *arena, const char *start, const char *end)
{
    while (start < end && strchr(" \t\n", *start)) start++;
    while (start < end && strchr(" \t\n", end[-1])) end--;
    return kb_copy(arena, start, (size_t)(end - start));
}

/* Reads a default. One that is no number, string or flat list of them gives KB_VALUE_OTHER. */
static kb_value read_default(kb_arena *arena, const char *text, bool may_be_list)
{
    size_t size = strlen(text);
    char *end;
    if (kb_equal(text, "None")) return (kb_value){KB_VALUE_NULL};
    if (kb_name_in(text, "True False")) return (kb_value){KB_VALUE_BOOL, .as.i = *text == 'T'};
    if (size >= 2 && strchr("'\"", *text) && text[size - 1] == *text && !strchr(text, '\\'))
        return (kb_value){KB_VALUE_STRING, .as.string = {text + 1, size - 2}};
    if (may_be_list && *text == '[') {
        KB_LIST(kb_value) items = {0};
        for (const char *at = text + 1, *next; *at && *at != ']'; at = next + (*next == ',')) {
            next = find_outside(at, ",]");
            KB_APPEND(arena, items, read_default(arena, trimmed(arena, at, next), false));
            if (items.items[items.count - 1].kind == KB_VALUE_OTHER)
                return (kb_value){KB_VALUE_OTHER};
        }
        return (kb_value){KB_VALUE_LIST, .as.list = {items.items, items.count}};
    }
    kb_value number = {KB_VALUE_INT, .as.i = strtoll(text, &end, 10)};
    if (*end) number = (kb_value){KB_VALUE_FLOAT, .as.f = {strtod(text, &end)}};
    return size && !*end ? number : (kb_value){KB_VALUE_OTHER};
}

void kb_schema_parameters(kb_arena *arena, const char *schema, kb_definition *out)
{
    for (const char *at = strchr(schema, '('), *end; at && *at && *at != ')'; at = end) {
        end = find_outside(at + 1, ",)");
        const char *whole = trimmed(arena, at + 1, end), *equals = find_outside(whole, "="),
                   *declared = trimmed(arena, whole, equals), *name = strrchr(declared, ' ');
        if (!name) continue; /* A lone "*", or no parameters at all. */
        kb_value value =
            *equals ? read_default(arena, trimmed(arena, equals + 1, strchr(equals, 0)), true)
                    : (kb_value){KB_VALUE_OTHER};
        value.name = name + 1;
        KB_APPEND(arena, out->parameters, value);
    }
}
