/* Deduces template arguments from a call, and builds the instances.
 *
 * Deduction is only a guess from the template's text. The compiler gives the instance's real
 * signature, and the call's arguments are validated against that. */
#include "call/number.h"
#include "module/variadic.h"

static const char *spelling_of(const kb_value *value)
{
    if (value->type) return value->type->name;
    if (value->kind == KB_VALUE_ARRAY) return kb_dtype_spelling(value->as.array.tensor->dtype);
    if (!kb_value_is_number(value)) return NULL;
    if (value->dtype.bits) return kb_dtype_spelling(value->dtype);
    if (value->kind == KB_VALUE_INT) return value->as.i == (int32_t)value->as.i ? "int" : "long";
    return value->kind == KB_VALUE_BOOL    ? "bool"
           : value->kind == KB_VALUE_UINT  ? "unsigned long"
           : value->kind == KB_VALUE_FLOAT ? "double"
                                           : "double2";
}

/* When several arguments suggest different types for T, the highest weight wins. A Python number's
 * weight is its kb_value_kind. An array passed for a `Name<T> *` has WRAPPED_WEIGHT, or
 * BYTES_WEIGHT if it has a 1-byte dtype, since it may then be raw memory. */
enum { BYTES_WEIGHT = 1, WRAPPED_WEIGHT = 6, TYPED_WEIGHT = 7, ARRAY_WEIGHT = 8 };

typedef struct deduction {
    const char *spelling;
    int weight;
} deduction;

static void propose(deduction *best, const char *spelling, int weight)
{
    if (spelling && weight > best->weight) *best = (deduction){spelling, weight};
}

/* Ranks an argument for deducing a type: an array, then a NumPy scalar, a float, and an int. */
static int weight_of(const kb_value *value)
{
    return value->kind == KB_VALUE_ARRAY      ? ARRAY_WEIGHT
           : value->type || value->dtype.bits ? TYPED_WEIGHT
                                              : value->kind;
}

static void consider(const kb_value *value, deduction *best, int depth)
{
    if (value->kind == KB_VALUE_LIST && depth < KB_MAX_NESTING)
        for (size_t i = 0; i < value->as.list.count; i++)
            consider(&value->as.list.items[i], best, depth + 1);
    propose(best, spelling_of(value), weight_of(value));
}

/* Deduces `target`, the T in a parameter such as `complex<T> *` or `Pack<T, N>`. */
static void consider_wrapped(kb_arena *arena, const kb_param *target, const char *type,
                             const kb_value *value, deduction *best, int depth)
{
    if (value->kind == KB_VALUE_LIST && depth < KB_MAX_NESTING)
        for (size_t i = 0; i < value->as.list.count; i++)
            consider_wrapped(arena, target, type, &value->as.list.items[i], best, depth + 1);
    if (value->type && best->weight < ARRAY_WEIGHT) {
        kb_strings written = kb_template_arguments(arena, type),
                   own = kb_template_arguments(arena, value->type->name);
        for (size_t i = 0; i < written.count && i < own.count; i++)
            if (kb_equal(written.items[i], target->name)) propose(best, own.items[i], ARRAY_WEIGHT);
    }
    bool is_array = value->kind == KB_VALUE_ARRAY;
    if ((!is_array && value->kind != KB_VALUE_COMPLEX) || !kb_template_param_is_type(target))
        return;
    kb_dtype dtype = is_array            ? value->as.array.tensor->dtype
                     : value->dtype.bits ? value->dtype
                                         : kb_dtype_named("complex128");
    propose(best, kb_wrapped_spelling(target, dtype),
            dtype.code == KB_DTYPE_COMPLEX ? weight_of(value)
            : dtype.bits == 8              ? BYTES_WEIGHT
                                           : WRAPPED_WEIGHT);
}

/* Returns the pointer type that T becomes when `T x` is given an array that is not 0-d; else NULL.
 * In a parameter pack, lists and strings become pointers too. */
static const char *as_pointer(kb_arena *arena, const kb_value *value, bool in_pack)
{
    if (in_pack && value->kind == KB_VALUE_STRING) return "const char *";
    deduction element = {0};
    if (value->kind == KB_VALUE_ARRAY ? value->as.array.tensor->ndim != 0
                                      : in_pack && value->kind == KB_VALUE_LIST)
        consider(value, &element, 0);
    bool is_const = value->flags & (KB_VALUE_READ_ONLY | KB_VALUE_CONST);
    return element.spelling ? kb_format(arena, "%s%s *", is_const ? "const " : "", element.spelling)
                            : NULL;
}

/* Deduces the template parameter `target` from parameters like T, T *, T **, T & and Name<T>. */
static deduction deduce(const kb_frame *frame, const kb_param *target, bool in_pack)
{
    deduction best = {NULL, 0};
    size_t size = strlen(target->name);
    bool is_type = kb_template_param_is_type(target);
    for (size_t i = 0; size && i < frame->signature->params.count; i++) {
        const char *type = frame->signature->params.items[i].bare_type;
        const kb_value *value = frame->values[i];
        if (!value) continue;
        if (kb_type_text_wraps(type, target->name))
            consider_wrapped(frame->arena, target, type, value, &best, 0);
        if (!is_type || !kb_starts_with(type, target->name) ||
            type[size + strspn(type + size, "*&")])
            continue;
        consider(value, &best, 0);
        bool is_whole = !type[size] || (in_pack && type[size] == '&');
        const char *pointer =
            is_whole ? as_pointer(frame->arena, value, in_pack && !type[size]) : NULL;
        if (pointer) best = (deduction){pointer, TYPED_WEIGHT};
    }
    return best;
}

static bool same_arguments(const kb_overload *instance, const char *const *arguments, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const char *a = instance->arguments[i], *b = arguments[i];
        if (a != b && (!a || !b || !kb_equal(a, b))) return false;
    }
    return true;
}

typedef struct instantiation {
    kb_module *module;
    kb_overload *unbuilt, *found;
    const char *const *arguments;
} instantiation;

static bool find(instantiation *n)
{
    size_t count = n->unbuilt->signature->template_params.count;
    n->found = atomic_load_explicit(&n->unbuilt->instances, memory_order_acquire);
    while (n->found && !same_arguments(n->found, n->arguments, count)) n->found = n->found->next;
    return n->found;
}

kb_overload *kb_module_built_instance(kb_module *module, const char *full_name)
{
    kb_overload *found = NULL;
    full_name = kb_without_spaces(&module->arena, full_name);
    KB_EACH (instance, module->built_instances) {
        const char *own = (*instance)->signature->full_name;
        if (*own != *full_name || !kb_equal(kb_without_spaces(&module->arena, own), full_name))
            continue;
        if (found) return NULL; /* Several overloads match, so the compiler must choose. */
        found = *instance;
    }
    return found;
}

static const char *instance_name(kb_arena *arena, const kb_signature *declared,
                                 const char *const *arguments)
{
    size_t count = declared->template_params.count;
    if (!count && !declared->variadic) return declared->name;
    while (count && !arguments[count - 1]) count--;
    kb_text name = kb_text_new(arena);
    kb_text_printf(&name, "%s<", declared->name);
    for (size_t i = 0; i < count; i++)
        kb_text_printf(&name, "%s%s", i ? ", " : "", arguments[i] ? arguments[i] : "default");
    kb_text_put(&name, ">");
    return name.data;
}

/* Some dtypes have a second C++ type: CUDA's atomics need `long long`, and PyTorch's kernels are
 * written for its own narrow floats. */
enum { OTHER_INTEGERS = 1, PYTORCHS_FLOATS = 2, ALL_EQUIVALENTS = 3 };
static const struct {
    unsigned kind;
    const char *usual, *other;
} equivalents[] = {
    {OTHER_INTEGERS, "long", "long long"},
    {OTHER_INTEGERS, "unsigned long", "unsigned long long"},
    {OTHER_INTEGERS, "signed char", "char"},
    {PYTORCHS_FLOATS, "__half", "c10::Half"},
    {PYTORCHS_FLOATS, "__nv_bfloat16", "c10::BFloat16"},
    {PYTORCHS_FLOATS, "__nv_fp8_e4m3", "c10::Float8_e4m3fn"},
    {PYTORCHS_FLOATS, "__nv_fp8_e5m2", "c10::Float8_e5m2"},
};

/* Replaces the types of the given `kinds` with their equivalents. Returns the kinds it found. */
static unsigned use_equivalents(const char **arguments, size_t count, unsigned kinds)
{
    unsigned found = 0;
    for (size_t i = 0; i < count; i++)
        for (size_t t = 0; arguments[i] && t < KB_COUNT(equivalents); t++) {
            if (!(kinds & equivalents[t].kind) || !kb_equal(arguments[i], equivalents[t].usual))
                continue;
            arguments[i] = equivalents[t].other;
            found |= equivalents[t].kind;
        }
    return found;
}

static kb_error *build_instance(instantiation *n, const char *const *arguments)
{
    kb_arena *arena = &n->module->arena;
    const kb_signature *declared = n->unbuilt->signature;
    const char *name = instance_name(arena, declared, arguments);
    kb_overload *built = NULL;
    if (!kb_module_compiles(n->module)) {
        KB_TRY(kb_match_instance(n->module, declared, arguments, name, &built));
        n->found = kb_overload_new(n->module, built->signature);
        return NULL;
    }
    bool is_overloaded = kb_is_overloaded(kb_module_interface(n->module), declared);
    kb_probe probe = kb_probe_instance(arena, declared, arguments, is_overloaded);
    if (!is_overloaded) built = kb_module_built_instance(n->module, name);
    kb_error *err = built ? NULL : kb_overload_from_probe(n->module, probe, &n->found);
    if (err) return kb_error_prefix(err, "building %s: ", name);
    if (built) n->found = kb_overload_new(n->module, built->signature);
    n->found->probe = probe;
    KB_APPEND(arena, n->module->used_instances, {name, probe});
    return NULL;
}

/* Returns the kinds of equivalents that the source's own instances use in place of the usual types.
 * It searches their names, which each compiler spells differently. With no instance to go by, a
 * parameter named scalar_t is taken to be meant for PyTorch's types. */
static unsigned preferred_equivalents(const instantiation *n)
{
    unsigned other = 0, usual = 0;
    KB_EACH (param, n->unbuilt->signature->template_params)
        if (kb_equal(param->name, "scalar_t")) other |= PYTORCHS_FLOATS;
    KB_EACH (instance, n->module->built_instances) {
        const char *name = (*instance)->signature->full_name;
        if (!kb_equal((*instance)->signature->name, n->unbuilt->signature->name)) continue;
        if (strstr(name, "long long") || strstr(name, "<char"))
            other |= OTHER_INTEGERS;
        else if (strstr(name, "long") || strstr(name, "<signed char"))
            usual |= OTHER_INTEGERS;
        if (strstr(name, "c10::")) other |= PYTORCHS_FLOATS;
        if (strstr(name, "__half") || strstr(name, "__nv_")) usual |= PYTORCHS_FLOATS;
    }
    return other & ~usual;
}

static bool has_pytorchs_types(const kb_module *module)
{
    KB_EACH (import, kb_module_interface(module)->imports)
        if (kb_equal(import->name, KB_IMPORT_STAND_INS)) return true;
    KB_EACH (instance, module->built_instances) /* A source that has PyTorch's real headers. */
        if (strstr((*instance)->signature->full_name, "c10::")) return true;
    return false;
}

/* Tries each combination of usual and equivalent types, until one compiles. */
static kb_error *build_with_any_types(instantiation *n, const char *const *arguments, size_t count)
{
    unsigned possible = has_pytorchs_types(n->module) ? ALL_EQUIVALENTS : OTHER_INTEGERS;
    unsigned preferred = preferred_equivalents(n);
    size_t size = count * sizeof *arguments;
    possible =
        use_equivalents(kb_copy(&n->module->arena, (const void *)arguments, size), count, possible);
    kb_error *first = NULL;
    for (unsigned changed = 0; changed <= possible; changed++) {
        if (changed & ~possible) continue;
        const char **types = kb_copy(&n->module->arena, (const void *)arguments, size);
        use_equivalents(types, count, (preferred ^ changed) & possible);
        kb_error *err = build_instance(n, types);
        if (!err || kb_build_was_stopped(err)) {
            kb_error_free(first);
            return err;
        }
        first = kb_error_first(first, err);
    }
    return first;
}

static kb_error *instantiate(void *context)
{
    instantiation *n = context;
    if (find(n)) return NULL;
    kb_arena *arena = &n->module->arena;
    size_t count = n->unbuilt->signature->template_params.count;
    const char **arguments = kb_alloc(arena, count, sizeof *arguments);
    for (size_t i = 0; i < count; i++)
        if (n->arguments[i]) arguments[i] = kb_copy_string(arena, n->arguments[i]);

    KB_TRY(build_with_any_types(n, arguments, count));
    n->found->declared = n->unbuilt->signature;
    n->found->arguments = arguments;
    n->found->next = atomic_load(&n->unbuilt->instances);
    atomic_store(&n->unbuilt->instances, n->found);
    return NULL;
}

kb_error *kb_overload_instantiate(kb_module *module, kb_overload *unbuilt,
                                  const char *const *arguments, kb_overload **out)
{
    instantiation n = {module, unbuilt, NULL, arguments};
    if (!find(&n)) KB_TRY(kb_module_locked(module, instantiate, &n));
    *out = n.found;
    return NULL;
}

kb_error *kb_overload_deduce(const kb_function *function, kb_overload *unbuilt,
                             const kb_frame *frame, kb_overload **out, bool *out_numbers_decided)
{
    const kb_params *params = &unbuilt->signature->template_params;
    const char *few[16], **arguments = params->count <= KB_COUNT(few)
                                           ? few
                                           : kb_alloc(frame->arena, params->count, sizeof *few);
    for (size_t i = 0; i < params->count; i++) {
        const kb_param *param = &params->items[i];
        const kb_param *pack = kb_pack_of_item(unbuilt->signature, i);
        arguments[i] = kb_fixed_argument(frame->arena, function, unbuilt->signature, i);
        if (!arguments[i]) {
            deduction found = deduce(frame, param, pack);
            arguments[i] = found.spelling;
            *out_numbers_decided |= found.weight < ARRAY_WEIGHT && kb_template_param_is_type(param);
        }
        const char *name = pack ? pack->name : param->name;
        if (!arguments[i] && !*param->default_text)
            return kb_errorf(KB_ERR_TYPE,
                             "the template parameter '%s' cannot be deduced from the arguments; "
                             "fix it with %s.specialize(%s=%s)",
                             param->name, kb_unqualified(unbuilt->signature->name), name,
                             kb_template_param_is_type(param) && !pack ? "\"float\"" : "...");
    }
    return kb_overload_instantiate(function->module, unbuilt, arguments, out);
}
