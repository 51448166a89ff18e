/* Finds where each name in a contract's expressions gets its value. */
#include <errno.h>
#include <stdlib.h>

#include "op/op.h"

typedef struct finder {
    kb_op *op;
    kb_op_overload *overload;
    enum { UNSEEN, OPEN, DONE } * states;
} finder;

static kb_error *find_source(finder *f, size_t name);

static kb_error *find_sources_in(finder *f, const kb_expr *expr)
{
    if (expr->kind == KB_EXPR_NAME) return find_source(f, (size_t)expr->value);
    if (!expr->left) return NULL;
    KB_TRY(find_sources_in(f, expr->left));
    return find_sources_in(f, expr->right);
}

/* Parses a template argument such as "128", "128u", "(unsigned int)128" or "true". */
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

static kb_error *from_sizeof(const finder *f, const char *name, kb_name_source *out)
{
    const kb_template_argument *argument = kb_op_template_argument(f->overload, name);
    out->kind = KB_NAME_FROM_ELEMENT_SIZE;
    if ((out->value = kb_contract_array(&f->overload->contract, name)) >= 0) return NULL;
    out->kind = argument && argument->is_wrapped ? KB_NAME_FROM_PART_SIZE : KB_NAME_FROM_ITEM_SIZE;
    if (argument && (out->value = argument->array) >= 0) return NULL;
    const kb_type *type = kb_op_type_named(
        f->op, f->overload, argument && !argument->text ? argument->param->default_text : name);
    out->kind = KB_NAME_FROM_CONSTANT;
    out->value = type ? (int64_t)type->size : kb_dtype_named(name).bits / 8;
    if (out->value) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "sizeof(%s) needs an array of the contract, a struct or a built-in type",
                     name);
}

static kb_error *from_stride(const finder *f, const char *text, kb_name_source *out)
{
    kb_contract *contract = &f->overload->contract;
    const char *name = text + strlen("stride("), *comma = strchr(name, ',');
    int index = kb_contract_array(contract, kb_copy(&f->op->arena, name, (size_t)(comma - name)));
    if ((size_t)index >= contract->input_count || contract->arrays.items[index].paired >= 0)
        return kb_errorf(KB_ERR_VALUE,
                         "%s needs an input that is not updated; all other arrays are dense", text);
    kb_array_spec *array = &contract->arrays.items[index];
    *out =
        (kb_name_source){KB_NAME_FROM_STRIDE, .value = index, .dim = strtoull(comma + 1, NULL, 10)};
    if (out->dim >= array->dims.count)
        return kb_errorf(KB_ERR_VALUE, "%s names a dimension that %s lacks; they count from 0",
                         text, array->text);
    array->strided |= 1U << out->dim;
    return NULL;
}

static kb_error *from_template_argument(const finder *f, const kb_template_argument *argument,
                                        kb_name_source *out)
{
    const char *text = argument->text ? argument->text : argument->param->default_text;
    out->kind = argument->expr ? KB_NAME_FROM_EXPRESSION : KB_NAME_FROM_CONSTANT;
    out->expr = argument->expr;
    if (kb_template_param_is_type(argument->param))
        return kb_errorf(KB_ERR_VALUE, "'%s' is a type; its size is sizeof(%s)", argument->name,
                         argument->name);
    if (argument->expr || read_integer(text, &out->value)) return NULL;
    return kb_errorf(KB_ERR_VALUE,
                     "the template parameter '%s' is %s, which a contract cannot evaluate; fix it "
                     "to a number with %s.specialize(%s=...)",
                     argument->name, text, kb_unqualified(f->overload->callee->signature->name),
                     argument->name);
}

static kb_error *from_param(const finder *f, const char *name, const kb_param_source *source,
                            kb_name_source *out)
{
    const kb_param *param = &f->overload->declared_types.signature->params.items[source->param];
    const kb_type *type = param->type ? kb_type_without_reference(param->type) : NULL;
    bool is_integer = false;
    if (source->kind == KB_PARAM_FROM_EXPRESSION) {
        *out = (kb_name_source){KB_NAME_FROM_EXPRESSION, .expr = source->expr};
        is_integer = true;
    } else if (source->kind == KB_PARAM_FROM_CONSTANT) {
        *out = (kb_name_source){KB_NAME_FROM_CONSTANT, .value = source->constant.as.i};
        is_integer =
            source->constant.kind == KB_VALUE_INT || source->constant.kind == KB_VALUE_BOOL;
    } else if (source->kind == KB_PARAM_FROM_SCALAR) {
        *out = (kb_name_source){KB_NAME_FROM_SCALAR, .value = (int64_t)source->index};
        is_integer = !type || (type->dtype.bits && (kb_dtype_is_integer(type->dtype) ||
                                                    type->dtype.code == KB_DTYPE_BOOL));
    }
    return is_integer
               ? NULL
               : kb_errorf(KB_ERR_TYPE, "'%s' is used as a size, but is not an integer", name);
}

static kb_error *unknown_name(const finder *f, const char *name)
{
    kb_text known = kb_text_new(&f->op->arena);
    KB_EACH (other, f->overload->contract.names)
        if (other->is_dimension) kb_text_printf(&known, "%s, ", other->text);
    return kb_errorf(
        KB_ERR_VALUE,
        "'%s' has no value: it is not an input's dimension (%s), a scalar or a "
        "template parameter",
        name, known.size ? (char *)kb_copy(known.arena, known.data, known.size - 2) : "none");
}

/* Finds one name's source. *out_found stays false if the name's value comes from input shapes. */
static kb_error *look_up(const finder *f, const kb_contract_name *name, kb_name_source *out,
                         bool *out_found)
{
    const char *text = name->text, *part;
    const kb_template_argument *argument = kb_op_template_argument(f->overload, text);
    size_t param = kb_path_root(&f->overload->declared_types.signature->params, text, &part);
    const kb_param_source *found = NULL;
    KB_EACH (source, f->overload->param_sources)
        if (source->param == param &&
            (part && source->part ? kb_equal(part, source->part) : part == source->part))
            found = source;
    if (name->is_dimension) {
        bool is_constant =
            argument ? argument->text != NULL : found && found->kind == KB_PARAM_FROM_CONSTANT;
        if (!is_constant) return NULL;
    }
    *out_found = true;
    if (argument) return from_template_argument(f, argument, out);
    if (found) return from_param(f, text, found, out);
    if (kb_starts_with(text, "sizeof("))
        return from_sizeof(f, kb_copy(&f->op->arena, text + 7, strlen(text) - 8), out);
    if (kb_starts_with(text, "stride(")) return from_stride(f, text, out);
    out->kind = KB_NAME_FROM_SM_COUNT;
    return kb_equal(text, "sm_count") ? NULL : unknown_name(f, text);
}

static kb_error *find_source(finder *f, size_t index)
{
    const kb_contract_name *name = &f->overload->contract.names.items[index];
    if (f->states[index] == OPEN)
        return kb_errorf(KB_ERR_VALUE, "bind makes '%s' depend on itself", name->text);
    if (f->states[index] == DONE) return NULL;
    f->states[index] = OPEN;
    kb_name_source source = {0};
    bool found = false;
    KB_TRY(look_up(f, name, &source, &found));
    if (source.expr) KB_TRY(find_sources_in(f, source.expr));
    source.name = index;
    if (found) KB_APPEND(&f->op->arena, f->overload->name_sources, source);
    f->states[index] = DONE;
    return NULL;
}

kb_error *kb_op_find_name_sources(kb_op *op, kb_op_overload *overload)
{
    size_t count = overload->contract.names.count;
    finder f = {op, overload, kb_alloc(&op->arena, count, sizeof *f.states)};
    for (size_t i = 0; i < count; i++) KB_TRY(find_source(&f, i));
    return NULL;
}
