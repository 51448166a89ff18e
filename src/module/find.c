/* Finds functions by their C++ spelling, and writes their help text. */
#include "module/module.h"

kb_error *kb_check_fragment(const char *text)
{
    if (*text && !strpbrk(text, ";{}#\\\r\n") && !strstr(text, "//") && !strstr(text, "/*"))
        return NULL;
    return kb_errorf(KB_ERR_VALUE, "'%s' is not a C++ name, type or constant", text);
}

static size_t edit_distance(const char *a, const char *b)
{
    enum { LONGEST = 128 };
    size_t row[LONGEST + 1], width = strnlen(b, LONGEST);
    for (size_t j = 0; j <= width; j++) row[j] = j;
    for (; *a; a++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= width; j++) {
            size_t best = diagonal + ((*a | 0x20) != (b[j - 1] | 0x20)),
                   gap = 1 + kb_least(row[j], row[j - 1]);
            diagonal = row[j];
            row[j] = kb_least(gap, best);
        }
    }
    return row[width];
}

__attribute__((returns_nonnull)) static kb_error *unknown(const kb_interface *interface,
                                                          const char *title, const char *name)
{
    const char *nearest = NULL, *own = kb_unqualified(name);
    size_t least = SIZE_MAX;
    size_t functions = interface->signatures.count, globals = interface->globals.count;
    for (size_t i = 0; i < functions + globals + interface->types.count; i++) {
        const char *known = i < functions ? interface->signatures.items[i].name
                            : i < functions + globals
                                ? interface->globals.items[i - functions].name
                                : interface->types.items[i - functions - globals].name;
        size_t edits = edit_distance(own, kb_unqualified(known));
        if (edits < least) {
            least = edits;
            nearest = known;
        }
    }
    if (least <= 1 + strlen(own) / 3)
        return kb_errorf(KB_ERR_NAME, "%s has no '%s'; did you mean '%s'?", title, name, nearest);
    return kb_errorf(KB_ERR_NAME,
                     "%s has no '%s'; dir() lists what it has (a __device__ function cannot be "
                     "called from the host)",
                     title, name);
}

/* How a partly qualified name matches a signature's name, from worst to best: not at all, with a
 * class left out, with a namespace left out, or with only inline namespaces left out. */
enum { MISSES, AS_MEMBER, AS_ENDING, AS_INLINE };

static int fit(const kb_interface *interface, const char *written, const kb_signature *signature)
{
    bool is_absolute = kb_starts_with(written, "::");
    if (kb_name_reaches(interface, is_absolute ? written + 2 : written, signature->name))
        return AS_INLINE;
    if (!kb_ends_with(signature->name, kb_unqualified(written))) return MISSES;
    for (const char *end = signature->name; !is_absolute && (end = strstr(end, "::"));)
        if (kb_equal(end += 2, written))
            return kb_signature_is_member(signature) ? AS_MEMBER : AS_ENDING;
    return MISSES;
}

kb_error *kb_signature_named(const kb_interface *interface, const char *title, const char *name,
                             const kb_signature **out)
{
    KB_EACH (signature, interface->signatures)
        if (kb_equal((*out = signature)->name, kb_starts_with(name, "::") ? name + 2 : name))
            return NULL;
    const kb_signature *tied = NULL;
    int best = MISSES;
    KB_EACH (signature, interface->signatures) {
        int own = fit(interface, name, signature);
        if (own > best) {
            best = own;
            *out = signature;
            tied = NULL;
        } else if (own && own == best && !tied && !kb_equal((*out)->name, signature->name)) {
            tied = signature;
        }
    }
    if (!best) return unknown(interface, title, name);
    if (!tied || best == AS_INLINE) return NULL; /* A tie in inline namespaces is an overload. */
    return kb_errorf(KB_ERR_NAME, "'%s' is ambiguous: write '%s' or '%s'", name, (*out)->name,
                     tied->name);
}

/* Returns a function with all overloads of `name`, even those in inline namespaces; or NULL. */
static kb_function *with_inline_namespaces(kb_module *module, const char *name)
{
    kb_arena *arena = &module->arena;
    const char *key = kb_format(arena, "::%s", name);
    kb_function *found = kb_map_get(&module->by_name, key), merged = {module, key + 2};
    if (found) return found;
    KB_EACH (function, module->functions) {
        if (!kb_name_reaches(kb_module_interface(module), name, (*function)->name)) continue;
        KB_EACH (overload, (*function)->overloads) KB_APPEND(arena, merged.overloads, *overload);
        found = found ? kb_copy(arena, &merged, sizeof merged) : *function;
    }
    if (found) *kb_map_at(arena, &module->by_name, key) = found;
    return found;
}

static kb_error *find_by_name(kb_module *module, const char *name, kb_function **out)
{
    const kb_interface *interface = kb_module_interface(module);
    const char *plain = kb_starts_with(name, "::") ? name + 2 : name;
    *out = interface->inline_namespaces.count && *name != '@'
               ? with_inline_namespaces(module, plain)
               : kb_map_get(&module->by_name, plain);
    if (*out) return NULL;
    const kb_signature *signature;
    KB_TRY(kb_signature_named(interface, module->title, name, &signature));
    *out = kb_map_get(&module->by_name, signature->name);
    return *out ? NULL : unknown(interface, module->title, name);
}

/* Returns the instance that was listed as `key` when the bundle was built; or NULL. */
static kb_overload *asked_for_as(kb_module *module, const char *key)
{
    KB_EACH (instance, module->built_instances)
        KB_EACH (alias, (*instance)->signature->aliases)
            if (kb_equal(kb_without_spaces(&module->arena, *alias), key)) return *instance;
    return NULL;
}

typedef struct search {
    kb_module *module;
    const char *spelling;
    kb_arena scratch;
    const char *key, *name;
    kb_function *found;
} search;

static kb_error *find_spelled(void *context)
{
    search *s = context;
    kb_module *module = s->module;
    kb_arena *arena = &module->arena;
    if (kb_equal(s->name, s->key)) return find_by_name(module, s->name, &s->found);
    if ((s->found = kb_map_get(&module->by_name, s->key))) return NULL;

    /* An unknown name may still compile: it may be a class template, or be defined by a macro. */
    kb_function *general;
    if (!kb_succeeded(find_by_name(module, s->name, &general))) general = NULL;
    const char *spelling = kb_format(arena, "%s%s", general ? general->name : s->name,
                                     s->spelling + strcspn(s->spelling, "<("));
    kb_overload *overload = kb_module_built_instance(module, spelling);
    if (!overload && !kb_module_compiles(module)) {
        if (general)
            KB_TRY(kb_match_spelling(module, general, spelling, &overload));
        else if (!(overload = asked_for_as(module, s->key)))
            return find_by_name(module, s->name, &general);
    }
    if (!overload) {
        size_t unit =
            general && general->overloads.count ? general->overloads.items[0]->signature->unit : 0;
        kb_probe probe = kb_probe_spelling(arena, spelling, unit);
        kb_error *err = kb_overload_from_probe(module, probe, &overload);
        if (err && (general || strstr(s->key, ">::")))
            return kb_error_prefix(err, "building %s: ", spelling);
        if (err) return kb_error_first(find_by_name(module, s->name, &general), err);
        KB_APPEND(arena, module->used_instances, {spelling, probe});
    }

    kb_function *function =
        KB_MAKE(arena, kb_function, module, overload->signature->full_name, spelling);
    KB_APPEND(arena, function->overloads, overload);
    *kb_map_at(arena, &module->by_name, kb_copy_string(arena, s->key)) = s->found = function;
    return NULL;
}

static kb_error *find(void *context);

/* Finds a function by the spelling that kb_function_specialize gives it: "name;A=1;B=2;". */
static kb_error *find_specialized(search *s)
{
    KB_LIST(kb_value) values = {0};
    char *name = kb_copy_string(&s->scratch, s->spelling), *end = strchr(name, ';');
    for (char *at; *end = 0, *(at = end + 1);) {
        char *equals = strchr(at, '=');
        end = equals ? strchr(equals, ';') : NULL;
        if (!end) return kb_check_fragment(s->spelling);
        *equals = 0;
        KB_APPEND(
            &s->scratch, values,
            {KB_VALUE_STRING, .name = at, .as.string = {equals + 1, (size_t)(end - equals - 1)}});
    }
    s->spelling = name;
    KB_TRY(find(s));
    return kb_function_specialize(s->found, values.items, values.count, &s->found);
}

static kb_error *find(void *context)
{
    search *s = context;
    if (strchr(s->spelling, ';')) return find_specialized(s);
    KB_TRY(kb_check_fragment(s->spelling));
    s->key = kb_without_spaces(&s->scratch, s->spelling);
    s->name = kb_copy(&s->scratch, s->key, strcspn(s->key, "<("));
    return kb_module_locked(s->module, find_spelled, s);
}

kb_error *kb_module_find(kb_module *module, const char *spelling, kb_function **out_function)
{
    search s = {module, spelling};
    kb_error *err = kb_arena_run_once(&s.scratch, find, &s);
    *out_function = err ? NULL : s.found;
    return err;
}

const char *kb_function_name(const kb_function *function) { return function->name; }

const char *kb_function_spelling(const kb_function *function)
{
    return function->spelling ? function->spelling : function->name;
}

static kb_error *write_help(void *context)
{
    kb_function *function = context;
    if (function->help) return NULL;
    kb_text text = kb_text_new(&function->module->arena);
    KB_EACH (overload, function->overloads) {
        const kb_signature *signature = (*overload)->signature;
        if (text.size) kb_text_put(&text, "\n\n");
        kb_text_put(&text, kb_signature_text(text.arena, signature));
        KB_EACH (fixed, function->fixed)
            kb_text_printf(&text, "%s%s = %s", fixed == function->fixed.items ? "\nwith " : ", ",
                           fixed->name, fixed->text);
        if (*signature->doc) kb_text_printf(&text, "\n\n%s", signature->doc);
        if (*signature->refusal)
            kb_text_printf(&text, "\n\nCannot be called: %s.", signature->refusal);
        if (*signature->location) kb_text_printf(&text, "\n\nDefined at %s.", signature->location);
    }
    kb_make_printable(text.data);
    function->help = text.data;
    return NULL;
}

kb_error *kb_function_help(kb_function *function, const char **out_text)
{
    KB_TRY(kb_module_locked(function->module, write_help, function));
    *out_text = function->help;
    return NULL;
}
