/* Parses expressions, whose syntax and precedence are Python's. */
#include "contract/parser.h"

#include "base/size_operators.h"

#define SPACES " \t\r\n"

#define X(name, text) [KB_EXPR_##name] = (text),
const char *const kb_operator_texts[] = {
    "", "", KB_SIZE_OPERATORS(X) "==", "!=", "<=", ">=", "<", ">", "and", "or"};
#undef X

static bool is_word(char c)
{
    return kb_is_digit(c) || c == '_' || ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || (c & 0x80);
}

kb_error *kb_parser_start(kb_parser *p, const char *what, const char *text)
{
    p->what = what;
    p->text = p->at = text;
    if (strlen(text) <= KB_CONTRACT_BYTES) return NULL;
    return kb_errorf(KB_ERR_VALUE, "%s is over the limit of %d bytes", what, KB_CONTRACT_BYTES);
}

static kb_error *fail(const kb_parser *p, const char *problem)
{
    return kb_errorf(KB_ERR_VALUE, "%s \"%s\": %s", p->what, p->text, problem);
}

kb_error *kb_parser_expected(kb_parser *p, const char *wanted)
{
    p->at += strspn(p->at, SPACES);
    const char *hint = *p->at == '/' ? "; divide with // or cdiv(a, b)" : "";
    return fail(p, *p->at ? kb_format(p->arena, "expected %s at \"%s\"%s", wanted, p->at, hint)
                          : kb_format(p->arena, "expected %s at the end", wanted));
}

kb_error *kb_parser_end(kb_parser *p, const char *wanted)
{
    return p->at[strspn(p->at, SPACES)] ? kb_parser_expected(p, wanted) : NULL;
}

bool kb_parser_take(kb_parser *p, const char *token)
{
    const char *at = p->at + strspn(p->at, SPACES);
    size_t size = strlen(token);
    if (!kb_starts_with(at, token) || (is_word(*token) && is_word(at[size]))) return false;
    p->at = at + size;
    return true;
}

const char *kb_parser_path(kb_parser *p)
{
    const char *start = p->at + strspn(p->at, SPACES), *end = start;
    if (!is_word(*start) || kb_is_digit(*start)) return NULL;
    while (is_word(*end) || (*end == '.' && is_word(end[1]))) end++;
    p->at = end;
    return kb_parser_since(p, start);
}

const char *kb_parser_since(const kb_parser *p, const char *start)
{
    start += strspn(start, SPACES);
    return kb_copy(p->arena, start, (size_t)(p->at - start));
}

static const kb_expr *leaf(kb_parser *p, kb_operator kind, int64_t value, const char *text)
{
    return KB_MAKE(p->arena, kb_expr, kind, 1, 1, value, .text = text);
}

static const kb_expr *named(kb_parser *p, const char *text)
{
    if (kb_contract_name_index(p->contract, text) < 0)
        KB_APPEND(p->arena, p->contract->names, {text});
    return leaf(p, KB_EXPR_NAME, kb_contract_name_index(p->contract, text), text);
}

static kb_error *too_deep(const kb_parser *p)
{
    return fail(p, kb_format(p->arena, "it is nested more than %d deep", KB_CONTRACT_DEPTH));
}

static kb_error *join(kb_parser *p, kb_operator kind, const kb_expr *left, const kb_expr *right,
                      const char *start, const kb_expr **out)
{
    int height = 1 + (left->height > right->height ? left->height : right->height);
    kb_expr node = {kind, height, 1 + left->weight + right->weight, 0,
                    left, right,  kb_parser_since(p, start)};
    *out = kb_copy(p->arena, &node, sizeof node);
    /* Limit the node count too: `a < b < c` uses `b` twice, so nesting can double it each time. */
    return height > KB_CONTRACT_DEPTH || node.weight > 4 * KB_CONTRACT_BYTES ? too_deep(p) : NULL;
}

static kb_error *number(kb_parser *p, const kb_expr **out)
{
    const char *start = p->at;
    int64_t value = 0;
    for (; kb_is_digit(*p->at); p->at++)
        if (__builtin_mul_overflow(value, 10, &value) ||
            __builtin_add_overflow(value, *p->at - '0', &value))
            return fail(p, "a number is over 64 bits");
    *out = leaf(p, KB_EXPR_NUMBER, value, kb_parser_since(p, start));
    if (*p->at != '.' && !is_word(*p->at)) return NULL;
    p->at = start;
    return kb_parser_expected(p, "a whole number");
}

static kb_error *close_bracket(kb_parser *p)
{
    return kb_parser_take(p, ")") ? NULL : kb_parser_expected(p, "')'");
}

static kb_error *size_of(kb_parser *p, const kb_expr **out)
{
    const char *start = p->at;
    if (!kb_parser_path(p)) return kb_parser_expected(p, "a type or an array");
    while (kb_parser_take(p, "::") || kb_parser_path(p)) continue;
    *out = named(p, kb_format(p->arena, "sizeof(%s)", kb_parser_since(p, start)));
    return close_bracket(p);
}

static kb_error *stride_of(kb_parser *p, const kb_expr **out)
{
    const char *array = kb_parser_path(p);
    if (!array || !kb_parser_take(p, ","))
        return kb_parser_expected(p, "an input and one of its dimensions, as in stride(a, 0),");
    KB_TRY(kb_parser_expression(p, out));
    if ((*out)->kind != KB_EXPR_NUMBER)
        return fail(p, "a stride's dimension is a number, counted from 0");
    *out = named(p, kb_format(p->arena, "stride(%s, %lld)", array, (long long)(*out)->value));
    return close_bracket(p);
}

static kb_error *function(kb_parser *p, const char *name, const char *start, const kb_expr **out)
{
    if (kb_equal(name, "sizeof")) return size_of(p, out);
    if (kb_equal(name, "stride")) return stride_of(p, out);
    kb_operator kind = KB_EXPR_CDIV;
    while (kind <= KB_EXPR_MAX && !kb_equal(kb_operator_texts[kind], name)) kind++;
    if (kind > KB_EXPR_MAX)
        return fail(p,
                    kb_format(p->arena,
                              "there is no function '%s', only cdiv, min, max, sizeof and stride",
                              name));
    KB_TRY(kb_parser_expression(p, out));
    if (!kb_parser_take(p, ",")) return kb_parser_expected(p, "',' and a second argument");
    for (bool more = true; more;) {
        const kb_expr *next;
        KB_TRY(kb_parser_expression(p, &next));
        more = kind != KB_EXPR_CDIV && kb_parser_take(p, ",");
        if (!more) KB_TRY(close_bracket(p));
        KB_TRY(join(p, kind, *out, next, start, out));
    }
    return NULL;
}

static kb_error *atom(kb_parser *p, const kb_expr **out)
{
    const char *start = p->at += strspn(p->at, SPACES);
    if (kb_is_digit(*p->at)) return number(p, out);
    if (kb_parser_take(p, "(")) {
        KB_TRY(kb_parser_expression(p, out));
        return close_bracket(p);
    }
    const char *name = kb_parser_path(p);
    if (!name || kb_name_in(name, "and or not")) {
        p->at = start;
        return kb_parser_expected(p, "a number or a name");
    }
    if (kb_parser_take(p, "(")) return function(p, name, start, out);
    *out = named(p, name);
    return NULL;
}

typedef enum level { OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN } level;

/* Consumes an operator of precedence `at`. Returns KB_EXPR_NUMBER if none is next. */
static kb_operator take_operator(kb_parser *p, level at)
{
    static const kb_operator ranges[][2] = {[OR] = {KB_EXPR_OR, KB_EXPR_OR},
                                            [AND] = {KB_EXPR_AND, KB_EXPR_AND},
                                            [COMPARISON] = {KB_EXPR_EQUAL, KB_EXPR_GREATER},
                                            [SUM] = {KB_EXPR_ADD, KB_EXPR_SUBTRACT},
                                            [PRODUCT] = {KB_EXPR_MULTIPLY, KB_EXPR_MODULO}};
    if (kb_starts_with(p->at + strspn(p->at, SPACES), "->")) return KB_EXPR_NUMBER;
    for (kb_operator kind = ranges[at][0]; kind <= ranges[at][1]; kind++)
        if (kb_parser_take(p, kb_operator_texts[kind])) return kind;
    return KB_EXPR_NUMBER;
}

static kb_error *parse(kb_parser *p, level at, const kb_expr **out);

static kb_error *nested(kb_parser *p, level at, const kb_expr **out)
{
    if (++p->depth > KB_CONTRACT_DEPTH) return too_deep(p);
    KB_TRY(parse(p, at, out));
    p->depth--;
    return NULL;
}

static kb_error *parse(kb_parser *p, level at, const kb_expr **out)
{
    const char *start = p->at;
    const kb_expr *last, *next;
    if (at == NOT || at == SIGN) {
        if (!kb_parser_take(p, at == NOT ? "not" : "-"))
            return at == NOT ? parse(p, COMPARISON, out) : atom(p, out);
        KB_TRY(nested(p, at, &next));
        return join(p, at == NOT ? KB_EXPR_EQUAL : KB_EXPR_SUBTRACT,
                    leaf(p, KB_EXPR_NUMBER, 0, "0"), next, start, out);
    }
    KB_TRY(parse(p, at + 1, out));
    last = *out;
    for (kb_operator kind; (kind = take_operator(p, at)); last = next) {
        KB_TRY(parse(p, at + 1, &next));
        const kb_expr *right = next;
        if (at == COMPARISON && last != *out) { /* `a < b < c` means `a < b and b < c`. */
            KB_TRY(join(p, kind, last, next, start, &right));
            kind = KB_EXPR_AND;
        }
        KB_TRY(join(p, kind, *out, right, start, out));
    }
    return NULL;
}

kb_error *kb_parser_expression(kb_parser *p, const kb_expr **out)
{
    return nested(p, p->in_condition ? OR : SUM, out);
}

kb_error *kb_contract_expression(kb_arena *arena, kb_contract *contract, const char *what,
                                 const char *text, const kb_expr **out)
{
    kb_parser p = {arena, contract};
    KB_TRY(kb_parser_start(&p, what, text));
    KB_TRY(kb_parser_expression(&p, out));
    return kb_parser_end(&p, "an operator");
}

int kb_contract_name_index(const kb_contract *contract, const char *text)
{
    KB_EACH (name, contract->names)
        if (kb_equal(name->text, text)) return (int)(name - contract->names.items);
    return -1;
}

bool kb_expr_uses(const kb_expr *expr, size_t name)
{
    if (!expr->left) return expr->kind == KB_EXPR_NAME && (size_t)expr->value == name;
    return kb_expr_uses(expr->left, name) || kb_expr_uses(expr->right, name);
}
