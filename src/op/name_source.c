/* What each name in a contract's expressions stands for. */
#include <errno.h>
#include <stdlib.h>

#include "op/op.h"

typedef struct explainer {
    kb_op *op;
    kb_form *form;
    enum { UNSEEN, OPEN, DONE } * states;
} explainer;

static kb_error *explain(explainer *e, size_t name);

static kb_error *explain_all(explainer *e, const kb_expr *expr)
{
    if (expr->kind == KB_EXPR_NAME) return explain(e, (size_t)expr->value);
    if (!expr->left) return NULL;
    KB_TRY(explain_all(e, expr->left));
    return explain_all(e, expr->right);
}

/* As a user or a compiler writes it: "128", "128u", "(unsigned int)128" or "true". */
static bool read_integer(const char *text, int64_t *out)
{
    if (*text == '(' && strchr(text, ')')) text = strchr(text, ')') + 1;
    *out = kb_equal(text, "true");
    if (kb_name_in(text, "true false")) return true;
    char *end;
    errno = 0;
    *out = strtoll(text, &end, 0);
    return !errno && end != text && !end[strspn(end, "uUlL ")];
}

static kb_error *explain_size(const explainer *e, const char *name, kb_meaning *out)
{
    const kb_template_argument *argument = kb_form_template_argument(e->form, name);
    out->kind = KB_MEANS_ELEMENT_SIZE;
    if ((out->value = kb_contract_array(&e->form->contract, name)) >= 0) return NULL;
    out->kind = argument && argument->is_wrapped ? KB_MEANS_PART_SIZE : KB_MEANS_ITEM_SIZE;
    if (argument && (out->value = argument->array) >= 0) return NULL;
    const kb_type *type = kb_form_type_named(
        e->op, e->form, argument && !argument->text ? argument->param->default_text : name);
    out->kind = KB_MEANS_CONSTANT;
    out->value = type ? (int64_t)type->size : kb_dtype_named(name).bits / 8;
    if (out->value) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "sizeof(%s) needs an array of the contract, a struct or a built-in type",
                     name);
}

static kb_error *explain_stride(const explainer *e, const char *text, kb_meaning *out)
{
    kb_contract *contract = &e->form->contract;
    const char *name = text + strlen("stride("), *comma = strchr(name, ',');
    int index = kb_contract_array(contract, kb_copy(&e->op->arena, name, (size_t)(comma - name)));
    if ((size_t)index >= contract->input_count || contract->arrays.items[index].twin >= 0)
        return kb_errorf(KB_ERR_VALUE, "%s needs an input that is not updated; the rest are dense",
                         text);
    kb_array_spec *array = &contract->arrays.items[index];
    *out = (kb_meaning){KB_MEANS_STRIDE, .value = index, .dim = strtoull(comma + 1, NULL, 10)};
    if (out->dim >= array->dims.count)
        return kb_errorf(KB_ERR_VALUE, "%s names a dimension that %s lacks; they count from 0",
                         text, array->text);
    array->strided |= 1U << out->dim;
    return NULL;
}

static kb_error *explain_template_argument(const explainer *e, const kb_template_argument *argument,
                                           kb_meaning *out)
{
    const char *text = argument->text ? argument->text : argument->param->default_text;
    out->kind = argument->expr ? KB_MEANS_EXPRESSION : KB_MEANS_CONSTANT;
    out->expr = argument->expr;
    if (kb_template_param_is_type(argument->param))
        return kb_errorf(KB_ERR_VALUE, "'%s' is a type; its size is sizeof(%s)", argument->name,
                         argument->name);
    if (argument->expr || read_integer(text, &out->value)) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "the template parameter '%s' is %s, which a contract cannot evaluate; fix it "
                     "to a number with %s.specialize(%s=...)",
                     argument->name, text, kb_unqualified(e->form->overload->signature->name),
                     argument->name);
}

static kb_error *explain_wire(const explainer *e, const char *name, const kb_wire *wire,
                              kb_meaning *out)
{
    const kb_param *param = &e->form->sketch.signature->params.items[wire->param];
    const kb_type *type = param->type ? kb_type_without_reference(param->type) : NULL;
    bool is_integer = false;
    if (wire->kind == KB_WIRE_EXPRESSION) {
        *out = (kb_meaning){KB_MEANS_EXPRESSION, .expr = wire->expr};
        is_integer = true;
    } else if (wire->kind == KB_WIRE_CONSTANT) {
        *out = (kb_meaning){KB_MEANS_CONSTANT, .value = wire->constant.as.i};
        is_integer = wire->constant.kind == KB_VALUE_INT || wire->constant.kind == KB_VALUE_BOOL;
    } else if (wire->kind == KB_WIRE_SCALAR) {
        *out = (kb_meaning){KB_MEANS_SCALAR, .value = (int64_t)wire->index};
        is_integer = !type || (type->dtype.bits && (kb_dtype_is_integer(type->dtype) ||
                                                    type->dtype.code == KB_DTYPE_BOOL));
    }
    return is_integer
               ? NULL
               : kb_errorf(KB_ERR_TYPE, "'%s' is used as a size, but is not an integer", name);
}

static kb_error *unknown_name(const explainer *e, const char *name)
{
    kb_text known = kb_text_new(&e->op->arena);
    KB_EACH (other, e->form->contract.names)
        if (other->is_dimension) kb_text_printf(&known, "%s, ", other->text);
    return kb_errorf(
        KB_ERR_VALUE,
        "'%s' has no value: it is not an input's dimension (%s), a scalar or a "
        "template parameter",
        name, known.size ? (char *)kb_copy(known.arena, known.data, known.size - 2) : "none");
}

/* *out_found stays false for a dimension that nothing but the inputs decides. */
static kb_error *look_up(const explainer *e, const kb_name *name, kb_meaning *out, bool *out_found)
{
    const char *text = name->text, *part;
    const kb_template_argument *argument = kb_form_template_argument(e->form, text);
    size_t param = kb_path_root(&e->form->sketch.signature->params, text, &part);
    const kb_wire *found = NULL;
    KB_EACH (wire, e->form->wires)
        if (wire->param == param &&
            (part && wire->part ? kb_equal(part, wire->part) : part == wire->part))
            found = wire;
    if (name->is_dimension) {
        bool is_constant =
            argument ? argument->text != NULL : found && found->kind == KB_WIRE_CONSTANT;
        if (!is_constant) return NULL;
    }
    *out_found = true;
    if (argument) return explain_template_argument(e, argument, out);
    if (found) return explain_wire(e, text, found, out);
    if (kb_starts_with(text, "sizeof("))
        return explain_size(e, kb_copy(&e->op->arena, text + 7, strlen(text) - 8), out);
    if (kb_starts_with(text, "stride(")) return explain_stride(e, text, out);
    out->kind = KB_MEANS_SM_COUNT;
    return kb_equal(text, "sm_count") ? NULL : unknown_name(e, text);
}

static kb_error *explain(explainer *e, size_t index)
{
    const kb_name *name = &e->form->contract.names.items[index];
    if (e->states[index] == OPEN)
        return kb_errorf(KB_ERR_VALUE, "bind makes '%s' depend on itself", name->text);
    if (e->states[index] == DONE) return NULL;
    e->states[index] = OPEN;
    kb_meaning meaning = {0};
    bool found = false;
    KB_TRY(look_up(e, name, &meaning, &found));
    if (meaning.expr) KB_TRY(explain_all(e, meaning.expr));
    meaning.name = index;
    if (found) KB_APPEND(&e->op->arena, e->form->meanings, meaning);
    e->states[index] = DONE;
    return NULL;
}

kb_error *kb_form_explain_names(kb_op *op, kb_form *form)
{
    size_t count = form->contract.names.count;
    explainer e = {op, form, kb_alloc(&op->arena, count, sizeof *e.states)};
    for (size_t i = 0; i < count; i++) KB_TRY(explain(&e, i));
    return NULL;
}
