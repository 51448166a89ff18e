#include "module/variadic.h"

#include "source/lexer.h"

const kb_param *kb_template_pack(const kb_signature *signature)
{
    KB_EACH (param, signature->template_params)
        if (kb_ends_with(param->bare_type, "...")) return param;
    return NULL;
}

const kb_param *kb_parameter_pack(const kb_signature *signature)
{
    const kb_params *params = &signature->params;
    const kb_param *last = params->count ? &params->items[params->count - 1] : NULL;
    return last && kb_is_pack(last->bare_type) ? last : NULL;
}

const kb_param *kb_pack_of_item(const kb_signature *signature, size_t index)
{
    const kb_signature *variadic = signature->variadic;
    const kb_param *pack = variadic ? kb_template_pack(variadic) : NULL;
    return pack && index >= (size_t)(pack - variadic->template_params.items) ? pack : NULL;
}

static kb_strings items_of(kb_arena *arena, const char *list)
{
    return kb_template_arguments(arena, kb_format(arena, "<%s>", list));
}

const char *kb_fixed_argument(kb_arena *arena, const kb_function *function,
                              const kb_signature *signature, size_t index)
{
    const kb_param *pack = kb_pack_of_item(signature, index);
    if (!pack) return kb_fixed_text(function, signature->template_params.items[index].name);
    const char *list = kb_fixed_text(function, pack->name);
    size_t first = (size_t)(pack - signature->variadic->template_params.items);
    return list ? items_of(arena, list).items[index - first] : NULL;
}

size_t kb_pack_length(const kb_signature *variadic, const kb_call *call)
{
    const kb_param *pack = kb_parameter_pack(variadic);
    if (!pack) return KB_UNKNOWN_LENGTH;
    size_t positional = 0, used = 0;
    while (positional < call->count && !call->args[positional].name) positional++;
    for (const kb_param *param = variadic->params.items; param < pack && used < positional;
         param++) {
        uint16_t kind = call->args[used].kind; /* A stream may be left out. */
        used += !kb_param_is_stream(param) || kind == KB_VALUE_STREAM || kind == KB_VALUE_NULL;
    }
    size_t length = positional - used;
    /* Count keywords like xs_0=1. */
    for (size_t i = positional; *pack->name && i < call->count; i++) {
        const char *name = call->args[i].name, *rest = strrchr(name, '_');
        length += rest == name + strlen(pack->name) && kb_starts_with(name, pack->name) &&
                  kb_is_digit(rest[1]);
    }
    return length;
}

typedef struct expansion {
    kb_module *module;
    kb_overload *variadic, *found;
    const kb_param *pack; /* The template parameter pack. */
    size_t length;
} expansion;

static const char *item_name(const expansion *e, const char *pack, size_t index)
{
    return kb_format(&e->module->arena, KB_PACK_ITEM, pack, index);
}

/* Rewrites a parameter's text for the expanded template. If `own` is set, it is the pack, and
 * "Ts... xs" becomes "Ts_1 xs_1" for `index` 1. Otherwise "Ts..." becomes "Ts_0,Ts_1". */
static const char *rewritten(const expansion *e, const char *text, const kb_param *own,
                             size_t index)
{
    kb_text out = kb_text_new(&e->module->arena);
    kb_lexer lexer = kb_lexer_new(text);
    for (kb_token token; (token = kb_lex(&lexer)).kind; text = lexer.at) {
        kb_lexer ahead = lexer;
        const char *word = kb_token_string(out.arena, &token);
        bool is_pack = kb_equal(word, e->pack->name);
        kb_text_add(&out, text, (size_t)(token.text - text));
        if (own && (is_pack || kb_equal(word, own->name))) {
            kb_text_put(&out, item_name(e, word, index));
        } else if (is_pack && kb_starts_with(kb_lex(&ahead).text, "...")) {
            for (size_t i = 0; i < e->length; i++)
                kb_text_printf(&out, "%s%s", i ? "," : "", item_name(e, word, i));
            lexer = ahead;
        } else if (own && kb_equal(word, "...")) {
            bool joins_words = *lexer.at && *lexer.at != ' ' && token.text == text;
            kb_text_put(&out, joins_words ? " " : "");
        } else {
            kb_text_put(&out, word);
        }
    }
    return out.data;
}

/* Expands `pack` in `params`. Parameters after it are dropped, and so take their defaults. */
static kb_params expanded(const expansion *e, const kb_params *params, const kb_param *pack)
{
    kb_params out = {0};
    KB_EACH (param, *params) {
        const kb_param *own = param == pack ? pack : NULL;
        for (size_t i = 0; i < (own ? e->length : 1); i++)
            KB_APPEND(&e->module->arena, out,
                      {rewritten(e, param->name, own, i), NULL, "",
                       rewritten(e, param->text, own, i), param->default_text,
                       rewritten(e, param->bare_type, own, i)});
        if (own) break;
    }
    return out;
}

/* Finds the expansion with `e->length` items. A variadic overload keeps these in `instances`. */
static bool find(expansion *e)
{
    size_t count = (size_t)(e->pack - e->variadic->signature->template_params.items) + e->length;
    e->found = atomic_load_explicit(&e->variadic->instances, memory_order_acquire);
    while (e->found && e->found->signature->template_params.count != count)
        e->found = e->found->next;
    return e->found;
}

static kb_error *expand(void *context)
{
    expansion *e = context;
    if (find(e)) return NULL;
    const kb_signature *variadic = e->variadic->signature;
    kb_signature *signature = kb_copy(&e->module->arena, variadic, sizeof *variadic);
    signature->variadic = variadic;
    signature->template_params = expanded(e, &variadic->template_params, e->pack);
    signature->params = expanded(e, &variadic->params, kb_parameter_pack(variadic));
    e->found = kb_overload_new(e->module, signature);
    e->found->next = atomic_load(&e->variadic->instances);
    atomic_store(&e->variadic->instances, e->found);
    return NULL;
}

kb_error *kb_overload_expand(kb_arena *scratch, const kb_function *function, kb_overload *variadic,
                             size_t length, kb_overload **out)
{
    const kb_signature *signature = variadic->signature;
    const char *name = kb_unqualified(signature->name);
    expansion e = {function->module, variadic, NULL, kb_template_pack(signature), length};
    bool can_expand = *e.pack->name;
    KB_EACH (param, signature->template_params)
        can_expand &= param <= e.pack || *param->default_text;
    KB_EACH (param, signature->params)
        can_expand &= !kb_is_pack(param->bare_type) || param == kb_parameter_pack(signature);
    if (!can_expand)
        return kb_errorf(KB_ERR_TYPE,
                         "only a named parameter pack that comes last can be deduced; spell the "
                         "instance, as in m[\"%s<float, int>\"]",
                         name);
    const char *fixed = kb_fixed_text(function, e.pack->name);
    if (fixed) e.length = items_of(scratch, fixed).count;
    if (e.length == KB_UNKNOWN_LENGTH)
        return kb_errorf(KB_ERR_TYPE,
                         "the parameter pack '%s' cannot be deduced; fix it with "
                         "%s.specialize(%s=(...))",
                         e.pack->name, name, e.pack->name);
    if (!find(&e)) KB_TRY(kb_module_locked(e.module, expand, &e));
    *out = e.found;
    return NULL;
}
