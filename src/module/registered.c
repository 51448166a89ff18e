#include "module/registered.h"

typedef struct registration {
    kb_module *module;
    kb_arena *arena;
    kb_interface *interface;
    const kb_definitions *definitions;
    size_t source_count; /* How many of the signatures come from the debug information. */
    bool may_keep;
} registration;

static const char *public_name(kb_arena *arena, const kb_definition *definition)
{
    /* An operator's overloads, such as "add" and "add.out", are one function here. */
    const char *name = kb_schema_name(arena, definition->name);
    return kb_format(arena, "%s%s%.*s", definition->library, *definition->library ? "::" : "",
                     (int)strcspn(name, "."), name);
}

static bool has_function(const kb_definition *definition)
{
    return *definition->types && definition->kind != KB_GUEST_SOURCE_FUNCTION;
}

const char *kb_definition_spelling(kb_arena *arena, const kb_definition *definition)
{
    if (!has_function(definition)) return NULL;
    return kb_format(arena, "@%s@%s@%s", definition->library,
                     kb_schema_name(arena, definition->name), definition->key);
}

static bool is_same_operator(kb_arena *arena, const kb_definition *a, const kb_definition *b)
{
    return kb_equal(a->library, b->library) &&
           kb_equal(kb_schema_name(arena, a->name), kb_schema_name(arena, b->name));
}

/* Ranks an operator's implementations. Only the best is called by the operator's name. */
static int rank(const kb_definition *definition)
{
    const char *key = definition->key;
    return kb_equal(key, "CUDA")                       ? 3
           : !*key || kb_starts_with(key, "Composite") ? 2
                                                       : kb_equal(key, "CPU");
}

static bool is_outranked(const registration *r, const kb_definition *definition)
{
    KB_EACH (other, r->definitions->all)
        if (has_function(other) && rank(other) > rank(definition) &&
            is_same_operator(r->arena, definition, other))
            return true;
    return false;
}

static kb_signature *declaration_of(const registration *r, const kb_definition *definition)
{
    for (size_t i = 0; definition->address && i < r->source_count; i++) {
        kb_signature *signature = &r->interface->signatures.items[i];
        if (signature->address == definition->address &&
            !(signature->flags & (KB_SIGNATURE_KERNEL | KB_SIGNATURE_UNBUILT)))
            return signature;
    }
    return NULL;
}

/* Whether an import may be a host variable of the user's, and not the compiler's or ours. */
static bool may_be_variable(const kb_interface *interface, const kb_import *import)
{
    /* A thread_local is not listed, but its destructor is registered. */
    if (!(import->flags & KB_IMPORT_STATE)) return kb_equal(import->name, "__cxa_thread_atexit");
    KB_EACH (global, interface->globals)
        if ((global->flags & KB_GLOBAL_DEVICE) && kb_equal(global->symbol, import->name))
            return false;
    static const char *const others[] = {
        "__device_stub_",  "__cudaFatCubinHandle", "__fatbinwrap", "__fatDeviceText",
        "_for_managed_rt", "__nv_dummy_param",     "DW.ref.",      "ZN4__kb",
        "ZN2at",           "__kb_warned"};
    for (size_t i = 0; i < KB_COUNT(others); i++)
        if (strstr(import->name, others[i])) return false;
    return true;
}

/* Whether a tensor function could keep a tensor after its call. Each one's address is taken, so all
 * that it can reach is KB_IMPORT_INDIRECT. */
static bool may_keep(const kb_interface *interface)
{
    KB_EACH (import, interface->imports)
        if ((import->flags & KB_IMPORT_INDIRECT) && may_be_variable(interface, import)) return true;
    return false;
}

static const char *default_text(kb_arena *arena, const kb_value *value)
{
    switch (value->kind) {
    case KB_VALUE_NULL: return "None";
    case KB_VALUE_BOOL: return value->as.i ? "true" : "false";
    case KB_VALUE_INT: return kb_format(arena, "%lld", (long long)value->as.i);
    case KB_VALUE_FLOAT: return kb_format(arena, "%g", value->as.f[0]);
    default: return "...";
    }
}

/* Takes the parameters' names and defaults from py::arg, or else from the operator's schema. */
static void name_params(const registration *r, const kb_definition *definition, kb_params *params,
                        kb_binding *binding)
{
    kb_definition named = {.parameters = definition->parameters};
    KB_EACH (other, r->definitions->all)
        if (other->kind == KB_GUEST_SCHEMA && definition->kind >= KB_GUEST_SCHEMA &&
            !named.parameters.count && is_same_operator(r->arena, definition, other))
            kb_schema_parameters(r->arena, other->name, &named);
    binding->defaults = kb_alloc(r->arena, params->count, sizeof(kb_value *));
    for (size_t i = 0; named.parameters.count == params->count && i < params->count; i++) {
        kb_value *value = kb_copy(r->arena, &named.parameters.items[i], sizeof *value);
        if (*value->name) params->items[i].name = value->name;
        value->name = NULL;
        if (value->kind == KB_VALUE_OTHER) continue;
        binding->defaults[i] = value;
        params->items[i].default_text = default_text(r->arena, value);
    }
}

/* Gives `signature` the types and the code of `definition`. Returns false, and changes nothing, if
 * a type cannot be converted. */
static bool attach_code(const registration *r, const kb_definition *definition,
                        kb_signature *signature)
{
    const char *types = definition->types;
    const kb_type *result = kb_type_of_code(r->arena, &types);
    kb_params params = {0};
    while (result && *types) {
        const kb_type *type = kb_type_of_code(r->arena, &types);
        if (!type || type->kind == KB_KIND_VOID) return false;
        kb_param param = params.count < signature->params.count
                             ? signature->params.items[params.count]
                             : (kb_param){"", NULL, type->name, "", "", ""};
        param.type = type;
        /* The debug information spells these classes with all their default arguments. */
        if (type->kind != KB_KIND_SCALAR) param.spelling = type->name;
        KB_APPEND(r->arena, params, param);
    }
    if (!result || !definition->invoke) return false;
    kb_binding *binding =
        KB_MAKE(r->arena, kb_binding, definition->invoke, definition->callable,
                definition->flags | (kb_equal(definition->key, "CPU") ? KB_GUEST_FOR_HOST : 0),
                r->may_keep, &r->module->program.callbacks);
    name_params(r, definition, &params, binding);
    if (result->kind != KB_KIND_SCALAR || !*signature->result_spelling)
        signature->result_spelling = result->name;
    signature->result = result;
    signature->params = params;
    signature->binding = binding;
    signature->refusal = "";
    signature->thunk = 0;
    return true;
}

/* The debug information has no lambdas. A lambda's address is taken, so whatever it can reach is
 * among the imports that a function pointer can. It reports a lacking name itself, when it runs. */
static kb_signature undeclared(const registration *r)
{
    kb_signature signature = kb_signature_empty();
    KB_EACH (import, r->interface->imports)
        if ((import->flags & KB_IMPORT_INDIRECT) && !kb_starts_with(import->name, KB_GUEST_LACKS))
            KB_APPEND(r->arena, signature.imports, (size_t)(import - r->interface->imports.items));
    return signature;
}

static bool is_plainly_callable(const kb_signature *signature)
{
    return !*signature->refusal && !(signature->flags & KB_SIGNATURE_TENSORS) &&
           !signature->binding;
}

static void add_function(const registration *r, const kb_definition *definition)
{
    const kb_signature *declared = declaration_of(r, definition);
    kb_signature signature = declared ? *declared : undeclared(r);
    const char *name = public_name(r->arena, definition);
    /* A function that takes pointers is called through its thunk, under the new name too. */
    if (!attach_code(r, definition, &signature) && !(declared && is_plainly_callable(declared)))
        signature.refusal = "it takes or returns a type that kernbind's stand-in cannot convert";
    if (definition->invoke && !definition->callable)
        signature.refusal = "it is declared but not defined; load the file that defines it too";
    signature.flags = KB_SIGNATURE_REGISTERED;
    if (is_outranked(r, definition) ||
        (declared && is_plainly_callable(declared) && kb_equal(declared->name, name)))
        signature.flags |= KB_SIGNATURE_HIDDEN;
    signature.name = signature.full_name = name;
    signature.scope = kb_copy(r->arena, name, (size_t)(kb_unqualified(name) - name));
    signature.symbol = kb_format(r->arena, "%s %s", kb_definition_spelling(r->arena, definition),
                                 definition->types);
    if (*definition->doc) signature.doc = definition->doc;
    KB_APPEND(r->arena, r->interface->signatures, signature);
}

/* Makes a function of the source callable by its C++ name. */
static void bind_declared(const registration *r, const kb_definition *definition)
{
    kb_signature *declared = declaration_of(r, definition);
    if (!declared || declared->binding ||
        (is_plainly_callable(declared) && definition->kind != KB_GUEST_SOURCE_FUNCTION))
        return;
    kb_definition unnamed = *definition;
    unnamed.kind = KB_GUEST_SOURCE_FUNCTION;
    unnamed.parameters.count = 0;
    /* The function wants CPU tensors only if it is registered for no other device. */
    KB_EACH (other, r->definitions->all)
        if (other->address == definition->address && has_function(other) &&
            (!has_function(definition) || !kb_equal(other->key, "CPU")) &&
            (!*unnamed.key || kb_equal(unnamed.key, "CPU")))
            unnamed.key = *other->key ? other->key : "any";
    attach_code(r, &unnamed, declared);
}

void kb_device_build_register(kb_module *module, kb_device_build *build)
{
    kb_interface *interface = &build->binary.interface;
    /* Drop the names that the build guessed: see kb_stand_ins_list_names. They come last. */
    while (interface->signatures.count &&
           (interface->signatures.items[interface->signatures.count - 1].flags &
            KB_SIGNATURE_REGISTERED))
        interface->signatures.count--;
    registration r = {module,
                      &module->arena,
                      interface,
                      &build->definitions,
                      interface->signatures.count,
                      build->definitions.all.count && may_keep(interface)};
    KB_EACH (definition, build->definitions.all)
        if (has_function(definition)) add_function(&r, definition);
    KB_EACH (definition, build->definitions.all)
        if (*definition->types) bind_declared(&r, definition);
    for (size_t i = 0; i < r.source_count; i++) {
        kb_signature *own = &interface->signatures.items[i];
        if ((own->flags & KB_SIGNATURE_TENSORS) && !own->binding)
            own->refusal = "kernbind's stand-in cannot convert one of its types, or a macro hides "
                           "the function and nothing registers it";
        /* A registered name replaces a tensor function's C++ name. Kernels and launchers stay. */
        for (size_t j = r.source_count;
             !is_plainly_callable(own) && j < interface->signatures.count; j++)
            if (kb_equal(interface->signatures.items[j].name, own->name))
                own->flags |= KB_SIGNATURE_HIDDEN;
    }
}

void kb_module_list_registered(kb_module *module)
{
    kb_arena *arena = &module->arena;
    KB_EACH (signature, kb_module_interface(module)->signatures) {
        if (!(signature->flags & KB_SIGNATURE_REGISTERED)) continue;
        const char *spelling = kb_copy(arena, signature->symbol, strcspn(signature->symbol, " "));
        kb_function **function = (kb_function **)kb_map_at(arena, &module->by_name, spelling);
        if (!*function) *function = KB_MAKE(arena, kb_function, module, signature->name, spelling);
        KB_APPEND(arena, (*function)->overloads, kb_overload_new(module, signature));
    }
}

unsigned kb_function_traits(const kb_function *function)
{
    unsigned traits = 0;
    KB_EACH (overload, function->overloads) {
        const kb_binding *binding = (*overload)->signature->binding;
        if (binding)
            traits |= KB_FUNCTION_TENSORS |
                      (binding->flags & KB_GUEST_KEEPS_DEVICES ? KB_FUNCTION_AS_IN_PYTORCH : 0U);
    }
    return traits;
}
