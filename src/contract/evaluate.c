/* Evaluates expressions. The arithmetic is Python's, limited to 64 bits. */
#include "contract/shapes.h"

static bool divide(kb_operator kind, int64_t a, int64_t b, int64_t *out)
{
    if (!b || (b == -1 && a == INT64_MIN && kind != KB_EXPR_MODULO)) return false;
    int64_t rest = b == -1 ? 0 : a % b;
    bool is_negative = rest && (rest < 0) != (b < 0);
    *out = kind == KB_EXPR_MODULO   ? rest + (is_negative ? b : 0)
           : kind == KB_EXPR_DIVIDE ? a / b - is_negative
                                    : a / b + (rest && !is_negative);
    return true;
}

static bool compute(kb_operator kind, int64_t a, int64_t b, int64_t *out)
{
    switch (kind) {
    case KB_EXPR_ADD: return !__builtin_add_overflow(a, b, out);
    case KB_EXPR_SUBTRACT: return !__builtin_sub_overflow(a, b, out);
    case KB_EXPR_MULTIPLY: return !__builtin_mul_overflow(a, b, out);
    case KB_EXPR_MIN: *out = a < b ? a : b; return true;
    case KB_EXPR_MAX: *out = a > b ? a : b; return true;
    case KB_EXPR_EQUAL: *out = a == b; return true;
    case KB_EXPR_UNEQUAL: *out = a != b; return true;
    case KB_EXPR_AT_MOST: *out = a <= b; return true;
    case KB_EXPR_AT_LEAST: *out = a >= b; return true;
    case KB_EXPR_LESS: *out = a < b; return true;
    case KB_EXPR_GREATER: *out = a > b; return true;
    case KB_EXPR_AND: *out = a ? b : a; return true;
    case KB_EXPR_OR: *out = a ? a : b; return true;
    default: return divide(kind, a, b, out);
    }
}

kb_value kb_size_value(kb_size size)
{
    return size.tree ? *size.tree : (kb_value){KB_VALUE_INT, .as.i = size.value};
}

/* Returns the list [kind, operands...]. The caller fills in the operands. */
KB_COLD static kb_value *new_tree(kb_arena *arena, const char *kind, size_t operands)
{
    kb_value *tree = kb_alloc(arena, operands + 2, sizeof *tree);
    tree[0] = (kb_value){KB_VALUE_LIST, .as.list = {tree + 1, operands + 1}};
    tree[1] = (kb_value){KB_VALUE_STRING, .as.string = {kind, strlen(kind)}};
    return tree;
}

kb_size kb_size_leaf(kb_arena *arena, const char *kind, size_t count, const int64_t *numbers)
{
    kb_value *tree = new_tree(arena, kind, count);
    for (size_t i = 0; i < count; i++) tree[2 + i] = kb_size_value((kb_size){numbers[i]});
    return (kb_size){0, tree};
}

bool kb_size_apply(kb_arena *arena, kb_operator kind, kb_size left, kb_size right, kb_size *out)
{
    *out = (kb_size){0};
    if (!left.tree && !right.tree) return compute(kind, left.value, right.value, &out->value);
    kb_value *tree = new_tree(arena, kb_operator_texts[kind], 2);
    tree[2] = kb_size_value(left);
    tree[3] = kb_size_value(right);
    out->tree = tree;
    return right.tree || right.value || kind < KB_EXPR_DIVIDE || kind > KB_EXPR_CDIV;
}

const char *kb_shapes_explain(const kb_shapes *shapes, const kb_expr *expr)
{
    kb_text text = kb_text_new(shapes->arena);
    for (size_t i = 0; i < shapes->contract->names.count; i++)
        if (!shapes->slots[i].size.tree && kb_expr_uses(expr, i))
            kb_text_printf(&text, "%s%s is %lld", text.size ? ", " : "; here ",
                           shapes->contract->names.items[i].text,
                           (long long)shapes->slots[i].size.value);
    return text.data;
}

__attribute__((noinline)) static kb_error *operate(const kb_shapes *shapes, const kb_expr *expr,
                                                   kb_size *out)
{
    kb_size right;
    KB_TRY(kb_shapes_evaluate(shapes, expr->left, out));
    /* `and` and `or` short-circuit, since the left side may guard a division on the right. */
    if (expr->kind >= KB_EXPR_AND && (out->tree || !out->value == (expr->kind == KB_EXPR_AND)))
        return NULL;
    KB_TRY(kb_shapes_evaluate(shapes, expr->right, &right));
    if (kb_size_apply(shapes->arena, expr->kind, *out, right, out)) return NULL;
    return kb_errorf(KB_ERR_VALUE, "%s %s%s", expr->text,
                     right.value ? "overflows 64 bits" : "divides by zero",
                     kb_shapes_explain(shapes, expr));
}

kb_error *kb_shapes_evaluate(const kb_shapes *shapes, const kb_expr *expr, kb_size *out)
{
    if (expr->left) return operate(shapes, expr, out);
    *out = expr->kind == KB_EXPR_NAME ? shapes->slots[expr->value].size : (kb_size){expr->value};
    return NULL;
}
