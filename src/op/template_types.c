/* Guesses a template's parameter types from its text, so that a mistake in the contract is found
 * when the op is created. Each instance is validated again with its real signature. */
#include "module/variadic.h"
#include "op/op.h"

void kb_op_find_template_arguments(kb_op *op, kb_op_overload *overload)
{
    const kb_signature *signature = overload->callee->signature;
    bool is_spelled =
        (signature->flags & KB_SIGNATURE_INSTANCE) && strchr(signature->full_name, '<');
    kb_strings spelled = kb_template_arguments(&op->arena, signature->full_name);
    if (is_spelled)
        signature = kb_template_of(kb_module_interface(op->function->module), signature);
    if (!signature) return;
    KB_EACH (param, signature->template_params) {
        size_t i = (size_t)(param - signature->template_params.items);
        const char *text = !is_spelled ? kb_fixed_argument(&op->arena, op->function, signature, i)
                           : i < spelled.count ? spelled.items[i]
                                               : "";
        KB_APPEND(&op->arena, overload->template_arguments, {param->name, text, NULL, -1, param});
    }
}

const kb_template_argument *kb_op_template_argument(const kb_op_overload *overload,
                                                    const char *name)
{
    KB_EACH (argument, overload->template_arguments)
        if (kb_equal(argument->name, name)) return argument;
    return NULL;
}

const kb_type *kb_op_type_named(kb_op *op, const kb_op_overload *overload, const char *name)
{
    const kb_template_argument *argument = kb_op_template_argument(overload, name);
    if (argument && !(name = argument->text)) return NULL;
    const kb_type *found = kb_type_spelled(&op->arena, name);
    if (found) return found;
    if (kb_equal(name, "void"))
        return KB_MAKE(&op->arena, kb_type, KB_KIND_VOID, .name = "void", .alignment = 1);
    KB_EACH (named, kb_module_interface(op->function->module)->types) {
        if (kb_equal(named->name, name)) return named->type;
        if (!kb_equal(kb_unqualified(named->name), name)) continue;
        if (found) return NULL;
        found = named->type;
    }
    return found;
}

static const kb_type *guess(kb_op *op, const kb_op_overload *overload, const kb_param *param,
                            size_t size)
{
    const char *text = param->bare_type;
    if (!size || !strchr("*&", text[size - 1]))
        return kb_op_type_named(op, overload, kb_copy(&op->arena, text, size));
    const char *qualifier = strstr(param->text, "const");
    bool to_const = qualifier && qualifier < param->text + strcspn(param->text, "*&[") &&
                    (qualifier == param->text || qualifier[-1] == ' ') &&
                    strchr(" *&", qualifier[5]);
    return KB_MAKE(&op->arena, kb_type, text[size - 1] == '*' ? KB_KIND_POINTER : KB_KIND_REFERENCE,
                   to_const ? KB_TYPE_TO_CONST : 0, text, sizeof(void *), sizeof(void *),
                   .element = guess(op, overload, param, size - 1));
}

kb_signature *kb_op_declared_signature(kb_op *op, const kb_op_overload *overload)
{
    kb_signature *declared = kb_copy(&op->arena, overload->callee->signature, sizeof *declared);
    if (!(declared->flags & KB_SIGNATURE_UNBUILT)) return declared;
    kb_params *params = &declared->params;
    params->items = kb_copy(&op->arena, params->items, params->count * sizeof *params->items);
    KB_EACH (param, *params) {
        param->type = guess(op, overload, param, strlen(param->bare_type));
        size_t size = strlen(param->text), name = strlen(param->name);
        if (size > name && kb_equal(param->text + size - name, param->name)) size -= name;
        while (size && param->text[size - 1] == ' ') size--;
        param->spelling = kb_copy(&op->arena, param->text, size);
    }
    return declared;
}

/* The ways in which an array's dtype can decide a template parameter T, best first. */
enum {
    AS_ELEMENT, /* T *x */
    AS_MEMBER,  /* A member of Name<T> x. */
    AS_WRAPPED  /* Name<T> *x */
};

static bool has_type(const kb_op_overload *overload, size_t array, const char *name, int way)
{
    const kb_param_source *source = kb_param_source_of_array(overload, array);
    const char *type = overload->declared_types.signature->params.items[source->param].bare_type,
               *open = strchr(type, '<');
    if ((way == AS_MEMBER) != (source->part != NULL) || (way != AS_ELEMENT && !open)) return false;
    if (way == AS_WRAPPED) return kb_type_text_wraps(type, name);
    if (way == AS_MEMBER) type = open + 1;
    if (!*name || !kb_starts_with(type, name)) return false;
    type += strlen(name);
    return way == AS_MEMBER ? *type == '>' : kb_equal(type, "*") || kb_equal(type, "&");
}

static void find_deciding_array(const kb_op_overload *overload, kb_template_argument *argument)
{
    const kb_contract *contract = &overload->contract;
    for (int way = AS_ELEMENT; way <= AS_WRAPPED; way++)
        for (size_t i = 0; i < contract->arrays.count; i++) {
            const kb_array_spec *array = &contract->arrays.items[i];
            bool has_dtype =
                i < contract->input_count || array->dtype.bits || array->dtype_from >= 0;
            if (!has_dtype || !has_type(overload, i, argument->name, way)) continue;
            argument->array = (int)i;
            argument->is_wrapped = way == AS_WRAPPED;
            return;
        }
}

static kb_error *deduce_number(kb_op *op, kb_op_overload *overload, kb_template_argument *argument)
{
    const kb_value *bound = kb_op_bound(op, argument->name);
    int name = kb_contract_name_index(&overload->contract, argument->name);
    if (bound && argument->text)
        return kb_errorf(KB_ERR_VALUE, "bind has '%s', which is already fixed to %s",
                         argument->name, argument->text);
    if (bound && bound->kind != KB_VALUE_STRING) {
        argument->text = bound->kind == KB_VALUE_UINT
                             ? kb_format(&op->arena, "%lluULL", (unsigned long long)bound->as.u)
                             : kb_format(&op->arena, "%lld", (long long)bound->as.i);
        if (bound->kind >= KB_VALUE_BOOL && bound->kind <= KB_VALUE_UINT) return NULL;
        return kb_errorf(KB_ERR_TYPE, "bind's '%s' needs an integer or an expression",
                         argument->name);
    }
    bool is_dimension = name >= 0 && overload->contract.names.items[name].is_dimension;
    if (argument->text || (!bound && !is_dimension)) return NULL;
    overload->depends_on_lengths = true;
    return kb_contract_expression(&op->arena, &overload->contract, "bind",
                                  bound ? bound->as.string.text : argument->name, &argument->expr);
}

kb_error *kb_op_deduce_template_arguments(kb_op *op, kb_op_overload *overload)
{
    const char *function = kb_unqualified(overload->callee->signature->name);
    KB_EACH (argument, overload->template_arguments) {
        bool is_type = kb_template_param_is_type(argument->param);
        if (is_type && kb_op_bound(op, argument->name))
            return kb_errorf(KB_ERR_TYPE,
                             "bind has the type '%s'; fix it with %s.specialize(%s=...)",
                             argument->name, function, argument->name);
        if (!is_type) KB_TRY(deduce_number(op, overload, argument));
        if (is_type && !argument->text) find_deciding_array(overload, argument);
        overload->depends_on_call |= argument->expr || argument->array >= 0;
        if (argument->text || argument->expr || argument->array >= 0 ||
            *argument->param->default_text)
            continue;
        return kb_errorf(
            KB_ERR_TYPE,
            "the template parameter '%s' cannot be deduced from the inputs; fix it with "
            "%s.specialize(%s=...)%s",
            argument->name, function, argument->name,
            is_type ? ", or give an output's dtype, as in y: float16[*n]" : "");
    }
    return NULL;
}
