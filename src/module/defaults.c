/* Default arguments. Literals are parsed here; the compiler evaluates any other default, once. */
#include <errno.h>
#include <stdlib.h>

#include "call/number.h"
#include "call/pack.h"
#include "module/module.h"

typedef struct request {
    kb_module *module;
    kb_overload *overload;
    size_t index;
} request;

static bool read_number(const char *text, kb_value *out)
{
    char *end;
    const char *digits = text + (*text == '-');
    if (!*digits || !strchr("0123456789.", *digits)) return false;
    errno = 0;
    *out = (kb_value){KB_VALUE_INT, .as.i = strtoll(text, &end, 0)};
    /* Leave "-1u" and "-0x80000000" to the compiler: in C++, neither is negative. */
    if (*text == '-' && *digits == '0' && digits[1] && digits[1] != '.') return false;
    if (!errno && !end[strspn(end, *text == '-' ? "lL" : "uUlL")]) return true;
    *out = (kb_value){KB_VALUE_FLOAT, .as.f = {strtod(text, &end)}};
    if (*end == 'f' || *end == 'F') out->as.f[0] = strtof(text, NULL);
    return strpbrk(text, ".eEpP") && (!*end || kb_name_in(end, "f F"));
}

static bool read_literal(const kb_type *type, const char *text, kb_value *out)
{
    size_t size = strlen(text);
    type = kb_type_without_reference(type);
    if (type->flags & KB_TYPE_OPTIONAL) {
        *out = (kb_value){KB_VALUE_NULL};
        return kb_name_in(kb_unqualified(text), "nullopt {}");
    }
    if (type->kind == KB_KIND_POINTER) {
        bool is_string = size >= 2 && *text == '"' && strpbrk(text + 1, "\"\\") == text + size - 1;
        *out = is_string
                   ? (kb_value){KB_VALUE_STRING, KB_VALUE_CONST, .as.string = {text + 1, size - 2}}
                   : (kb_value){KB_VALUE_NULL};
        return is_string || kb_name_in(text, "nullptr NULL __null 0");
    }
    if (type->kind == KB_KIND_ENUM) {
        KB_EACH (enumerator, type->members) {
            *out = kb_enumerator_value(type, enumerator);
            size_t qualifier = (size_t)(kb_unqualified(text) - text),
                   own = strlen(kb_unqualified(type->name));
            bool is_own = !qualifier || (qualifier == own + 2 &&
                                         kb_starts_with(text, kb_unqualified(type->name)));
            if (is_own && kb_equal(text + qualifier, enumerator->name)) return true;
        }
        return false;
    }
    if (kb_name_in(text, "true false"))
        *out = (kb_value){KB_VALUE_BOOL, .as.i = *text == 't'};
    else if (!read_number(text, out))
        return false;
    /* Leave a literal that does not fit its type, as in `unsigned mask = -1`, to the compiler. */
    char scratch[16];
    bool fits =
        type->kind == KB_KIND_SCALAR && kb_succeeded(kb_number_store(out, type->dtype, 0, scratch));
    out->dtype = type->dtype;
    return fits;
}

bool kb_default_is_literal(const kb_param *param)
{
    return read_literal(param->type, param->default_text, &(kb_value){0});
}

kb_probe kb_default_probe(kb_arena *arena, const kb_interface *interface,
                          const kb_signature *signature, const kb_param *param)
{
    const kb_signature *declared =
        signature->flags & KB_SIGNATURE_INSTANCE ? kb_template_of(interface, signature) : NULL;
    kb_strings arguments = kb_template_arguments(arena, signature->full_name);
    if (!declared) declared = signature;
    /* gcc leaves trailing default arguments out of an instance's name. */
    while (arguments.count < declared->template_params.count) KB_APPEND(arena, arguments, NULL);
    return kb_probe_default(arena, declared, arguments.items, param);
}

static bool holds_address(const kb_value *value)
{
    bool found = value->kind == KB_VALUE_POINTER;
    for (size_t i = 0; kb_value_is_container(value) && i < value->as.list.count; i++)
        found = found || holds_address(&value->as.list.items[i]);
    return found;
}

static kb_error *evaluate(kb_module *module, const kb_overload *overload, const kb_param *param,
                          kb_value *out)
{
    const kb_type *type = kb_type_without_reference(param->type);
    kb_device device;
    kb_device_build *build;
    if (overload->signature->binding && type->kind != KB_KIND_SCALAR)
        return kb_errorf(KB_ERR_UNSUPPORTED, "it is an object");
    const char *name = KB_PROBE_VALUE;
    KB_TRY(kb_module_any_device(module, &device));
    KB_TRY(kb_module_get_build(module, device, NULL, &build));
    if (kb_module_compiles(module)) {
        kb_probe probe =
            overload->declared
                ? kb_probe_default(&module->arena, overload->declared, overload->arguments, param)
                : kb_default_probe(&module->arena, kb_module_interface(module), overload->signature,
                                   param);
        KB_TRY(kb_module_get_build(module, device, &probe, &build));
    } else {
        /* A bundle stores each default in a numbered variable. The number differs by binary. */
        const kb_signature *own =
            build == module->first_build
                ? NULL
                : kb_interface_find(&build->binary.interface, overload->signature->symbol);
        if (own && kb_signature_same(own, overload->signature))
            param = &own->params.items[param - overload->signature->params.items];
        else
            KB_TRY(kb_module_get_build(module, module->device, NULL, &build));
        name = kb_format(&module->arena, KB_PROBE_VALUE "%zu", param->default_probe);
    }
    const kb_global *global = kb_global_find(build, &(kb_global){name, .type = type}, 0);
    if (!global) return kb_errorf(KB_ERR_UNSUPPORTED, "the compiler did not describe it");
    unsigned char *bytes = kb_alloc(&module->arena, type->size, 1);
    KB_TRY(kb_global_transfer(build, global, 0, type->size, bytes, false));
    *out = kb_unpack(&module->arena, type, bytes);
    return holds_address(out) ? kb_errorf(KB_ERR_UNSUPPORTED, "it is an address") : NULL;
}

static kb_error *find_default(void *context)
{
    const request *r = context;
    const kb_param *param = &r->overload->signature->params.items[r->index];
    if (atomic_load(&r->overload->defaults[r->index])) return NULL;
    kb_value *value = KB_NEW(&r->module->arena, kb_value);
    kb_error *why = read_literal(param->type, param->default_text, value)
                        ? NULL
                        : evaluate(r->module, r->overload, param, value);
    if (why && kb_build_was_stopped(why)) return why;
    if (why) {
        kb_error *err = kb_errorf(KB_ERR_TYPE,
                                  "argument '%s' must be given: its default, %s, is not a constant "
                                  "that kernbind can evaluate (%s)",
                                  param->name, param->default_text, kb_error_message(why));
        kb_error_free(why);
        return err;
    }
    atomic_store(&r->overload->defaults[r->index], value);
    return NULL;
}

kb_error *kb_overload_default(kb_module *module, kb_overload *overload, size_t index,
                              kb_value **out)
{
    const kb_binding *binding = overload->signature->binding;
    if (binding && (*out = binding->defaults[index])) return NULL;
    if (!atomic_load_explicit(&overload->defaults[index], memory_order_acquire))
        KB_TRY(kb_module_locked(module, find_default, &(request){module, overload, index}));
    *out = atomic_load(&overload->defaults[index]);
    return NULL;
}
