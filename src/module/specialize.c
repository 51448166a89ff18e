/* Functions with some of their template parameters fixed. Nothing is built until a call. */
#include <stdlib.h>

#include "module/module.h"

const char *kb_fixed_text(const kb_function *function, const char *name)
{
    KB_EACH (fixed, function->fixed)
        if (kb_equal(fixed->name, name)) return fixed->text;
    return NULL;
}

typedef struct specialization {
    const kb_function *general;
    const kb_value *values;
    size_t count;
    kb_arena scratch;
    kb_function wanted, *found;
    const char *key; /* Such as "name;A=1;B=2;". No C++ spelling has a ';'. */
} specialization;

static kb_error *text_of(kb_arena *arena, const char *name, const kb_value *value, const char **out)
{
    switch (value->kind) {
    case KB_VALUE_BOOL: *out = value->as.i ? "true" : "false"; break;
    case KB_VALUE_INT: *out = kb_format(arena, "%lld", (long long)value->as.i); break;
    case KB_VALUE_UINT: *out = kb_format(arena, "%lluULL", (unsigned long long)value->as.u); break;
    case KB_VALUE_STRING:
        *out = kb_copy(arena, value->as.string.text, value->as.string.size);
        break;
    default:
        return kb_errorf(KB_ERR_TYPE, "'%s' needs an integer, a bool, a dtype or a string of C++",
                         name);
    }
    if (value->type) *out = kb_format(arena, "(%s)%s", value->type->name, *out);
    if (kb_dtype_spelling(kb_dtype_named(*out))) *out = kb_dtype_spelling(kb_dtype_named(*out));
    return kb_check_fragment(*out);
}

/* Converts a template argument to C++. A list gives the items of a parameter pack. */
static kb_error *fixed_text(kb_arena *arena, const kb_value *value, const char **out)
{
    if (value->kind != KB_VALUE_LIST || !value->as.list.count)
        return text_of(arena, value->name, value, out);
    kb_strings items = {0};
    for (size_t i = 0; i < value->as.list.count; i++)
        KB_TRY(text_of(arena, value->name, &value->as.list.items[i], KB_PUSH(arena, items)));
    *out = kb_joined(arena, &items, ", ");
    return NULL;
}

static bool has_parameter(const kb_signature *signature, const char *name)
{
    KB_EACH (param, signature->template_params)
        if (kb_equal(param->name, name)) return true;
    return false;
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const kb_fixed_param *)a)->name, ((const kb_fixed_param *)b)->name);
}

static kb_error *keep(void *context)
{
    specialization *s = context;
    kb_module *module = s->wanted.module;
    kb_arena *arena = &module->arena;
    if ((s->found = kb_map_get(&module->by_name, s->key))) return NULL;
    kb_function *function =
        KB_MAKE(arena, kb_function, module, s->wanted.name, kb_copy_string(arena, s->key));
    KB_EACH (overload, s->wanted.overloads) KB_APPEND(arena, function->overloads, *overload);
    KB_EACH (fixed, s->wanted.fixed)
        KB_APPEND(arena, function->fixed,
                  {kb_copy_string(arena, fixed->name), kb_copy_string(arena, fixed->text)});
    *kb_map_at(arena, &module->by_name, function->spelling) = s->found = function;
    return NULL;
}

static kb_error *specialize(void *context)
{
    specialization *s = context;
    kb_arena *arena = &s->scratch;
    kb_function *wanted = &s->wanted;
    for (size_t i = 0; i < s->count; i++) {
        kb_fixed_param fixed = {s->values[i].name};
        if (!fixed.name) return kb_errorf(KB_ERR_TYPE, "template parameters are fixed by name");
        KB_TRY(fixed_text(arena, &s->values[i], &fixed.text));
        KB_APPEND(arena, wanted->fixed, fixed);
    }
    KB_EACH (fixed, s->general->fixed)
        if (!kb_fixed_text(wanted, fixed->name)) KB_APPEND(arena, wanted->fixed, *fixed);
    if (wanted->fixed.count)
        qsort(wanted->fixed.items, wanted->fixed.count, sizeof(kb_fixed_param), by_name);

    kb_text key = kb_text_new(arena), listing = kb_text_new(arena);
    kb_text_printf(&key, "%s;", wanted->name);
    KB_EACH (fixed, wanted->fixed) kb_text_printf(&key, "%s=%s;", fixed->name, fixed->text);
    KB_EACH (overload, s->general->overloads) {
        bool fits = (*overload)->signature->template_params.count;
        KB_EACH (fixed, wanted->fixed)
            fits = fits && has_parameter((*overload)->signature, fixed->name);
        if (fits) KB_APPEND(arena, wanted->overloads, *overload);
        kb_list_signature(&listing, (*overload)->signature, NULL);
    }
    if (!wanted->overloads.count)
        return kb_errorf(KB_ERR_TYPE, "it is not a template with the parameters %s It is:%s",
                         strchr(key.data, ';') + 1, listing.data);
    s->key = key.data;
    return kb_module_locked(wanted->module, keep, s);
}

kb_error *kb_function_specialize(kb_function *function, const kb_value *values, size_t count,
                                 kb_function **out_function)
{
    specialization s = {function, values, count, .wanted = {function->module, function->name}};
    kb_error *err = kb_arena_run_once(&s.scratch, specialize, &s);
    *out_function = s.found;
    return err ? kb_error_prefix(err, "%s.specialize(): ", function->name) : NULL;
}
