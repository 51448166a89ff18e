/* Finds an already built function by its C++ spelling, with no compiler. Spellings are compared
 * after the plain_* functions normalize them. Two that normalize alike always mean the same. */
#include <stdlib.h>

#include "module/module.h"
#include "source/lexer.h"

/* Splits the comma-separated items in the bracket at `open`. *out_rest is the text after it. */
static kb_strings split(kb_arena *arena, const char *open, const char **out_rest)
{
    kb_strings items = {0};
    const char *start = open + 1, *at = start;
    for (int depth = 1; depth && *at; at++) {
        depth += !!strchr("<([", *at) - !!strchr(">)]", *at);
        if (depth && (depth > 1 || *at != ',')) continue;
        start += strspn(start, " ");
        if (at > start) KB_APPEND(arena, items, kb_copy(arena, start, (size_t)(at - start)));
        start = at + 1;
    }
    *out_rest = at + strspn(at, " ");
    return items;
}

kb_strings kb_template_arguments(kb_arena *arena, const char *name)
{
    const char *open = name + strcspn(name, "<(");
    return *open == '<' ? split(arena, open, &open) : (kb_strings){0};
}

enum { UNLIKE, TAKES_AS_MANY, SAME_LINE, SAME_WORDS };

/* Rates how likely `instance` is to come from the template `declared`. The source line is not
 * enough: an explicit specialization has its own line, and several templates can be on one line. */
static int likeness(const kb_signature *declared, const kb_signature *instance)
{
    bool same_count = declared->params.count == instance->params.count, same_words = same_count,
         has_pack = false;
    for (size_t i = 0; i < declared->params.count; i++) {
        const char *text = declared->params.items[i].text;
        same_words = same_words && kb_equal(text, instance->params.items[i].text);
        has_pack = has_pack || strstr(text, "...");
    }
    if (kb_equal(declared->location, instance->location))
        return same_words ? SAME_WORDS : SAME_LINE;
    return same_count || has_pack ? TAKES_AS_MANY : UNLIKE;
}

const kb_signature *kb_template_of(const kb_interface *interface, const kb_signature *instance)
{
    const kb_signature *found = NULL;
    int best = -1;
    KB_EACH (signature, interface->signatures) {
        if (!(signature->flags & KB_SIGNATURE_UNBUILT) || !signature->template_params.count ||
            !kb_equal(signature->name, instance->name))
            continue;
        int own = likeness(signature, instance);
        if (own == best && own < SAME_LINE) found = NULL;
        if (own <= best) continue;
        found = signature;
        best = own;
    }
    return found;
}

bool kb_is_overloaded(const kb_interface *interface, const kb_signature *unbuilt)
{
    /* For a non-template, an instance with its name counts: it may come from a macro's template. */
    if (unbuilt->variadic) unbuilt = unbuilt->variadic;
    KB_EACH (other, interface->signatures)
        if (other != unbuilt && kb_name_reaches(interface, unbuilt->name, other->name) &&
            !((other->flags & KB_SIGNATURE_INSTANCE) && unbuilt->template_params.count))
            return true;
    return false;
}

static bool enumerator_value(const kb_interface *interface, const char *name, kb_value *out)
{
    size_t found = 0, qualifier = (size_t)(kb_unqualified(name) - name);
    KB_EACH (named, interface->types) {
        size_t size = strlen(named->name);
        bool in_scope =
            !qualifier || (qualifier - 2 <= size &&
                           !strncmp(named->name + size - (qualifier - 2), name, qualifier - 2));
        if (named->type->kind != KB_KIND_ENUM || !in_scope) continue;
        KB_EACH (member, named->type->members)
            if (kb_equal(member->name, name + qualifier) && !found++)
                *out = kb_enumerator_value(named->type, member);
    }
    return found == 1;
}

/* Returns an integer, a bool or an enumerator in decimal; NULL for any other text. A leading cast
 * is dropped, since the template parameter's type decides the value anyway. */
static const char *plain_integer(kb_arena *arena, const kb_interface *interface, const char *text)
{
    text = kb_without_spaces(arena, text);
    if (*text == '(') split(arena, text, &text);
    if (kb_name_in(text, "true false")) return *text == 't' ? "1" : "0";
    char *end;
    bool is_negative = *text == '-';
    unsigned long long number = strtoull(text + is_negative, &end, 0);
    if (end > text + is_negative && !end[strspn(end, "uUlL")])
        return kb_format(arena, "%s%llu", is_negative ? "-" : "", number);
    kb_value value = {0};
    if (!enumerator_value(interface, text, &value)) return NULL;
    return value.kind == KB_VALUE_UINT ? kb_format(arena, "%llu", (unsigned long long)value.as.u)
                                       : kb_format(arena, "%lld", (long long)value.as.i);
}

/* Normalizes a base type: "long unsigned int", "size_t" and "uint64_t" all give "unsigned long". */
static const char *plain_base(kb_arena *arena, const kb_strings *words)
{
    size_t longs = 0;
    const char *sign = "", *kind = "int", *joined = kb_joined(arena, words, "");
    KB_EACH (word, *words) {
        if (!kb_name_in(*word, "signed unsigned char short int long")) {
            const kb_type *known = kb_type_spelled(arena, joined);
            if (known && known->kind == KB_KIND_SCALAR && known->dtype.code != KB_DTYPE_COMPLEX)
                return kb_dtype_spelling(known->dtype);
            return known ? known->name : joined + (kb_starts_with(joined, "::") ? 2 : 0);
        }
        longs += kb_equal(*word, "long");
        if (strstr(*word, "signed")) sign = *word;
        if (kb_name_in(*word, "char short")) kind = *word;
    }
    if (longs) kind = longs > 1 ? "long long" : "long";
    bool says_sign = *sign == 'u' || (*sign && *kind == 'c');
    return !words->count ? "" : says_sign ? kb_format(arena, "%s %s", sign, kind) : kind;
}

/* Normalizes a type. As in C++, a top-level const is ignored in a function's parameter, but counts
 * in a template argument. */
static const char *plain_type(kb_arena *arena, const char *text, bool of_parameter)
{
    kb_strings base = {0};
    kb_text marks = kb_text_new(arena);
    bool is_const = false;
    int depth = 0;
    kb_lexer lexer = kb_lexer_new(text);
    for (kb_token token; (token = kb_lex(&lexer)).kind;) {
        depth += kb_token_is(&token, "<") - kb_token_is(&token, ">");
        if (kb_token_in(&token, "struct class enum union typename __restrict*")) continue;
        if (!depth && kb_token_is(&token, "const")) {
            is_const = true;
        } else if (!depth && (marks.size || strchr("*&", *token.text))) {
            kb_text_printf(&marks, "%s%.*s", is_const ? " const" : "", (int)token.size, token.text);
            is_const = false;
        } else {
            KB_APPEND(arena, base, kb_copy(arena, token.text, token.size));
        }
    }
    return kb_format(arena, "%s%s%s", plain_base(arena, &base), marks.data,
                     is_const && !of_parameter ? " const" : "");
}

typedef struct matching {
    kb_arena scratch;
    kb_module *module;
    const kb_function *function;
    const char *name, *spelling;
    const kb_signature *declared; /* If not NULL, only instances of this template match. */
    kb_strings arguments, params; /* A NULL argument is the default. */
    bool has_arguments, has_params;
    kb_overload **out;
} matching;

static bool same_argument(matching *m, const char *a, const char *b)
{
    const kb_interface *interface = kb_module_interface(m->module);
    const char *texts[] = {a, b};
    for (size_t i = 0; i < KB_COUNT(texts); i++) {
        const char *integer = plain_integer(&m->scratch, interface, texts[i]);
        texts[i] = integer ? integer : plain_type(&m->scratch, texts[i], false);
    }
    return kb_equal(texts[0], texts[1]);
}

static const char *default_at(const kb_signature *declared, const kb_strings *built, size_t index)
{
    if (!declared || index >= declared->template_params.count) return "";
    const char *text = declared->template_params.items[index].default_text;
    for (size_t i = 0; i < index && i < built->count; i++) /* As in <class T, class U = T>. */
        if (kb_equal(declared->template_params.items[i].name, text)) return built->items[i];
    return text;
}

/* Returns whether an instance has the wanted template arguments. Each may match the compiler's
 * spelling, or a spelling in the list of instances that the bundle was built with. */
static bool has_arguments(matching *m, const kb_signature *signature)
{
    const kb_signature *declared = kb_template_of(kb_module_interface(m->module), signature);
    if (m->declared && declared != m->declared) return false;
    kb_strings built = kb_template_arguments(&m->scratch, signature->full_name);
    for (size_t i = 0; i < built.count || i < m->arguments.count; i++) {
        const char *given = i < m->arguments.count ? m->arguments.items[i] : NULL,
                   *wanted = given ? given : default_at(declared, &built, i);
        /* gcc leaves trailing default arguments out of an instance's name. */
        const char *own = i < built.count ? built.items[i] : default_at(declared, &built, i);
        bool agrees = *own && *wanted && same_argument(m, wanted, own);
        KB_EACH (alias, signature->aliases) {
            kb_strings asked = kb_template_arguments(&m->scratch, *alias);
            bool left_out = i >= asked.count || kb_equal(asked.items[i], "default");
            agrees = agrees || (left_out ? !given && declared && *wanted
                                         : *wanted && same_argument(m, wanted, asked.items[i]));
        }
        if (!agrees) return false;
    }
    return true;
}

static bool has_params(matching *m, const kb_signature *signature)
{
    if (m->params.count != signature->params.count) return false;
    for (size_t i = 0; i < m->params.count; i++) {
        const kb_param *param = &signature->params.items[i];
        const char *wanted = plain_type(&m->scratch, m->params.items[i], true);
        if (!kb_equal(wanted, plain_type(&m->scratch, param->spelling, true)) &&
            !(param->type && kb_equal(wanted, plain_type(&m->scratch, param->type->name, true))))
            return false;
    }
    return true;
}

static kb_error *match(void *context)
{
    matching *m = context;
    kb_text all = kb_text_new(&m->scratch), fitting = kb_text_new(&m->scratch);
    const kb_function *function = m->function;
    const kb_interface *interface = kb_module_interface(m->module);
    size_t count = 0;
    /* As in C++, a plain function comes before an instance. */
    for (unsigned instances = 0; instances < 2 && !count; instances++) {
        size_t total = instances ? m->module->built_instances.count : function->overloads.count;
        for (size_t i = 0; i < total; i++) {
            kb_overload *overload =
                instances ? m->module->built_instances.items[i] : function->overloads.items[i];
            const kb_signature *signature = overload->signature;
            if (!kb_name_reaches(interface, m->name, signature->name) ||
                (signature->flags & KB_SIGNATURE_UNBUILT) ||
                !!(signature->flags & KB_SIGNATURE_INSTANCE) != instances)
                continue;
            kb_list_signature(&all, signature, NULL);
            if ((m->has_arguments && (!instances || !has_arguments(m, signature))) ||
                (m->has_params && !has_params(m, signature)))
                continue;
            kb_list_signature(&fitting, signature, NULL);
            *m->out = overload;
            count++;
        }
    }
    if (count > 1)
        return kb_errorf(
            KB_ERR_NAME,
            "'%s' fits each of these; add template arguments or parameter types to choose one:%s",
            m->spelling, fitting.data);
    if (count) return NULL;
    return kb_errorf(KB_ERR_NAME, "%s has no %s; %s%s%s", m->module->title, m->spelling,
                     m->module->origin->missing_hint, all.size ? ". It has:" : "", all.data);
}

static kb_error *match_spelled(void *context)
{
    matching *m = context;
    const char *rest = m->spelling + strcspn(m->spelling, "<(");
    if ((m->has_arguments = *rest == '<')) m->arguments = split(&m->scratch, rest, &rest);
    if ((m->has_params = *rest == '(')) m->params = split(&m->scratch, rest, &rest);
    if (m->params.count == 1 && kb_equal(m->params.items[0], "void")) m->params.count = 0;
    return *rest ? kb_errorf(KB_ERR_NAME, "'%s' does not name a function", m->spelling) : match(m);
}

kb_error *kb_match_instance(kb_module *module, const kb_signature *declared,
                            const char *const *arguments, const char *name, kb_overload **out)
{
    matching m = {.module = module,
                  kb_map_get(&module->by_name, declared->name),
                  declared->name,
                  name,
                  declared->variadic ? declared->variadic : declared,
                  {(const char **)arguments, declared->template_params.count},
                  .has_arguments = true,
                  .out = out};
    return kb_arena_run_once(&m.scratch, match, &m);
}

kb_error *kb_match_spelling(kb_module *module, const kb_function *function, const char *spelling,
                            kb_overload **out)
{
    matching m = {.module = module, function, function->name, spelling, .out = out};
    return kb_arena_run_once(&m.scratch, match_spelled, &m);
}
