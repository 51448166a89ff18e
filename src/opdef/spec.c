/* Parses the specs that REGISTER_OP takes:
 *
 *   attribute   name: kind [>= minimum] [= default]
 *   kind        int, float, bool, string, type, shape, numbertype, {float, int32} or {'a', 'b'};
 *               or list() around one of those
 *   argument    name: [count *] dtype, where count and dtype may name attributes
 *
 * A default is written in the text format of protocol buffers. */
#include <errno.h>
#include <stdlib.h>

#include "opdef/opdef.h"

typedef struct parser {
    kb_arena *arena;
    const char *spec, *at;
} parser;

static kb_error *expected(const parser *p, const char *what)
{
    return kb_errorf(KB_ERR_VALUE, "in \"%s\", expected %s %s%s%s", p->spec, what,
                     *p->at ? "at \"" : "at the end", p->at, *p->at ? "\"" : "");
}

static char peek(parser *p)
{
    p->at += strspn(p->at, " \t\r\n");
    return *p->at;
}

static bool take(parser *p, const char *text)
{
    if (!peek(p) || !kb_starts_with(p->at, text)) return false;
    p->at += strlen(text);
    return true;
}

static kb_error *need(parser *p, const char *text)
{
    return take(p, text) ? NULL : expected(p, kb_format(p->arena, "'%s'", text));
}

static const char *take_word(parser *p) /* Returns "" if there is none. */
{
    peek(p);
    size_t size = strspn(p->at, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_");
    p->at += size;
    return kb_copy(p->arena, p->at - size, size);
}

static kb_error *parse_name(parser *p, const char **out)
{
    if (peek(p) == '_' || kb_is_digit(*p->at) || !*(*out = take_word(p)))
        return expected(p, "a name");
    return need(p, ":");
}

static kb_error *parse_int(parser *p, int64_t *out)
{
    char *end;
    peek(p);
    errno = 0;
    *out = strtoll(p->at, &end, 0);
    if (end == p->at || errno) return expected(p, "an integer");
    p->at = end;
    return NULL;
}

/* strtod takes the locale's decimal point, so this gives it none: "1.25e3" becomes "125e1". */
static kb_error *parse_float(parser *p, double *out)
{
    kb_text text = kb_text_new(p->arena);
    int64_t exponent = 0;
    if (take(p, "-")) kb_text_put(&text, "-");
    bool is_word = peek(p) != '.' && !kb_is_digit(*p->at);
    if (is_word) kb_text_put(&text, take_word(p));
    for (bool has_point = false; !is_word; p->at++) {
        if (*p->at == '.' && !has_point) {
            has_point = true;
        } else if (kb_is_digit(*p->at)) {
            kb_text_add(&text, p->at, 1);
            exponent -= has_point;
        } else {
            break;
        }
    }
    char *end;
    if (take(p, "e") || take(p, "E")) {
        long written = strtol(p->at, &end, 10);
        if (end == p->at || written < -9999 || written > 9999) return expected(p, "an exponent");
        p->at = end;
        exponent += written;
    }
    if (!take(p, "f")) take(p, "F");
    if (!is_word) kb_text_printf(&text, "e%lld", (long long)exponent);
    *out = strtod(text.data, &end);
    return end == text.data || *end ? expected(p, "a number") : NULL;
}

static char unescape(parser *p)
{
    static const char letters[] = "abfnrtv", meanings[] = "\a\b\f\n\r\t\v";
    bool is_hex = *p->at == 'x';
    char digits[4] = "";
    size_t size = strspn(p->at + is_hex, is_hex ? "0123456789abcdefABCDEF" : "01234567");
    if (size) {
        size = kb_least(size, is_hex ? 2 : 3);
        memcpy(digits, p->at + is_hex, size);
        p->at += is_hex + size;
        return (char)strtol(digits, NULL, is_hex ? 16 : 8);
    }
    const char *letter = strchr(letters, *p->at++);
    return (char)(letter ? meanings[letter - letters] : p->at[-1]);
}

static kb_error *parse_string(parser *p, kb_box *out)
{
    char quote = peek(p);
    if (!take(p, "'") && !take(p, "\"")) return expected(p, "a quoted string");
    kb_text text = kb_text_new(p->arena);
    while (*p->at != quote) {
        if (!*p->at) return expected(p, "a closing quote");
        char c = *p->at++;
        if (c == '\\' && *p->at) c = unescape(p);
        kb_text_add(&text, &c, 1);
    }
    p->at++;
    *out = (kb_box){KB_BOX_TEXT, text.size, {.text = text.data}};
    return NULL;
}

static kb_error *parse_bool(parser *p, int64_t *out)
{
    const char *word = take_word(p);
    *out = kb_name_in(word, "true True t 1");
    return *out || kb_name_in(word, "false False f 0") ? NULL : expected(p, "true or false");
}

/* "{ dim { size: 2 } dim { size: -1 } }" or "{ unknown_rank: true }" */
static kb_error *parse_shape(parser *p, kb_box *out)
{
    KB_LIST(kb_box) lengths = {0};
    int64_t is_unknown = 0;
    KB_TRY(need(p, "{"));
    while (!take(p, "}")) {
        if (take(p, "unknown_rank")) {
            KB_TRY(need(p, ":"));
            KB_TRY(parse_bool(p, &is_unknown));
        } else {
            kb_box length = {KB_BOX_INT};
            KB_TRY(need(p, "dim"));
            take(p, ":");
            KB_TRY(need(p, "{"));
            if (take(p, "size") && take(p, ":")) KB_TRY(parse_int(p, &length.as.i));
            KB_TRY(need(p, "}"));
            KB_APPEND(p->arena, lengths, length);
        }
        take(p, ",");
    }
    if (!is_unknown) *out = (kb_box){KB_BOX_LIST, lengths.count, {.items = lengths.items}};
    return NULL;
}

static kb_error *parse_item(parser *p, char kind, kb_box *out)
{
    switch (kind) {
    case 'i': out->kind = KB_BOX_INT; return parse_int(p, &out->as.i);
    case 'f': out->kind = KB_BOX_FLOAT; return parse_float(p, out->as.f);
    case 'b': out->kind = KB_BOX_BOOL; return parse_bool(p, &out->as.i);
    case 's': return parse_string(p, out);
    case 'h': return parse_shape(p, out);
    default: break;
    }
    int dtype = kb_tf_dtype_of_enumerator(take_word(p));
    *out = kb_text_box(kb_tf_dtype_name(dtype));
    return dtype ? NULL : expected(p, "a type such as DT_FLOAT");
}

static kb_error *parse_default(parser *p, const kb_attr_def *attr, kb_box *out)
{
    if (!attr->is_list) return parse_item(p, attr->kind, out);
    KB_LIST(kb_box) items = {0};
    KB_TRY(need(p, "["));
    while (!take(p, "]")) {
        if (items.count) KB_TRY(need(p, ","));
        KB_TRY(parse_item(p, attr->kind, KB_PUSH(p->arena, items)));
    }
    *out = (kb_box){KB_BOX_LIST, items.count, {.items = items.items}};
    return NULL;
}

static kb_error *parse_choices(parser *p, kb_attr_def *attr)
{
    attr->kind = peek(p) == '\'' || *p->at == '"' ? 's' : 't';
    do {
        if (attr->kind == 's') {
            kb_box string = kb_text_box("");
            KB_TRY(parse_string(p, &string));
            KB_APPEND(p->arena, attr->strings, string.as.text);
        } else {
            kb_dtype_set named = kb_tf_dtypes_named(take_word(p));
            if (!named) return expected(p, "a type");
            attr->dtypes |= named;
        }
    } while (take(p, ",") && peek(p) != '}');
    return need(p, "}");
}

static kb_error *parse_kind(parser *p, kb_attr_def *attr)
{
    static const char *const words[] = {"int", "float", "bool", "string", "type", "shape"};
    if (take(p, "{")) return parse_choices(p, attr);
    const char *word = take_word(p);
    for (size_t i = 0; i < KB_COUNT(words); i++)
        if (kb_equal(word, words[i])) attr->kind = "ifbsth"[i];
    if (attr->kind) return NULL;
    if (kb_name_in(word, "tensor func"))
        return kb_errorf(KB_ERR_UNSUPPORTED, "in \"%s\", a %s attribute is not supported", p->spec,
                         word);
    attr->kind = 't';
    if (!kb_tf_dtype_named(word)) attr->dtypes = kb_tf_dtypes_named(word);
    p->at -= attr->dtypes ? 0 : strlen(word);
    return attr->dtypes ? NULL : expected(p, "a kind of attribute");
}

kb_error *kb_attr_parse(kb_arena *arena, const char *spec, kb_attr_def *out)
{
    parser p = {arena, spec, spec};
    KB_TRY(parse_name(&p, &out->name));
    if ((out->is_list = take(&p, "list"))) KB_TRY(need(&p, "("));
    KB_TRY(parse_kind(&p, out));
    if (out->is_list) KB_TRY(need(&p, ")"));
    if ((out->is_list || out->kind == 'i') && (out->has_minimum = take(&p, ">=")))
        KB_TRY(parse_int(&p, &out->minimum));
    if (take(&p, "=")) {
        kb_box *fallback = KB_NEW(arena, kb_box);
        KB_TRY(parse_default(&p, out, fallback));
        out->fallback = fallback;
    }
    return peek(&p) ? expected(&p, "nothing more") : NULL;
}

kb_attr_def *kb_attr_find(const kb_op_def *op, const char *name)
{
    KB_EACH (attr, op->attrs)
        if (kb_equal(attr->name, name)) return attr;
    return NULL;
}

kb_error *kb_arg_parse(kb_op_def *op, const char *spec, kb_arg_def *out)
{
    parser p = {&op->arena, spec, spec};
    KB_TRY(parse_name(&p, &out->name));
    const char *word = take_word(&p);
    if (kb_equal(word, "Ref") && take(&p, "("))
        return kb_errorf(KB_ERR_UNSUPPORTED, "in \"%s\", a reference is not supported", spec);
    if (take(&p, "*")) {
        out->count = kb_attr_find(op, word);
        if (!out->count || out->count->kind != 'i' || out->count->is_list)
            return kb_errorf(KB_ERR_VALUE, "in \"%s\", '%s' is not an int attribute", spec, word);
        word = take_word(&p);
    }
    if (peek(&p)) return expected(&p, "nothing more");
    if ((out->dtype = kb_tf_dtype_named(word))) {
        if (!kb_tf_dtype_is_supported(out->dtype))
            return kb_errorf(KB_ERR_UNSUPPORTED, "in \"%s\", a %s tensor is not supported", spec,
                             word);
    } else {
        out->type = kb_attr_find(op, word);
        if (!out->type || out->type->kind != 't' || (out->type->is_list && out->count))
            return kb_errorf(KB_ERR_VALUE, "in \"%s\", '%s' is not a dtype or a type attribute",
                             spec, word);
    }
    kb_attr_def *length = out->count ? out->count : out->type;
    if (kb_arg_is_list(out) && !length->has_minimum) { /* By default a list cannot be empty. */
        length->has_minimum = true;
        length->minimum = 1;
    }
    return NULL;
}
