/* Finds each parameter's source: an array, a dimension, a value in bind= or a call's scalar. */
#include "module/registered.h"
#include "module/variadic.h"
#include "op/op.h"

size_t kb_path_root(const kb_params *params, const char *path, const char **out_part)
{
    size_t size = strcspn(path, "."), index = 0;
    *out_part = path[size] ? path + size + 1 : NULL;
    while (index < params->count && !(size && strlen(params->items[index].name) == size &&
                                      !strncmp(params->items[index].name, path, size)))
        index++;
    return index;
}

const kb_value *kb_op_bound(const kb_op *op, const char *name)
{
    for (size_t i = 0; i < op->options.bind_count; i++)
        if (kb_equal(op->options.bind[i].name, name)) return &op->options.bind[i];
    return NULL;
}

const kb_param_source *kb_param_source_of_array(const kb_op_overload *overload, size_t array)
{
    int paired = overload->contract.arrays.items[array].paired;
    if (paired > (int)array) array = (size_t)paired;
    const kb_param_source *source = overload->param_sources.items;
    while (source->kind != KB_PARAM_FROM_ARRAY || source->index != array) source++;
    return source;
}

/* Returns whether two parts of a parameter overlap. NULL stands for the whole parameter. */
static bool overlap(const char *a, const char *b)
{
    if (!a || !b) return true;
    size_t size = kb_least(strlen(a), strlen(b));
    return !strncmp(a, b, size) && strchr(".", a[size]) && strchr(".", b[size]);
}

static kb_error *connect(kb_op *op, kb_op_overload *overload, const char *path,
                         kb_param_source source)
{
    const kb_signature *signature = overload->declared_types.signature;
    source.param = kb_path_root(&signature->params, path, &source.part);
    if (source.param == signature->params.count)
        return kb_errorf(KB_ERR_VALUE, "%s has '%s', which is not a parameter; the signature is %s",
                         source.kind == KB_PARAM_FROM_ARRAY ? "the contract" : "bind", path,
                         kb_signature_text(&op->arena, overload->callee->signature));
    KB_EACH (other, overload->param_sources)
        if (other->param == source.param && overlap(other->part, source.part))
            return kb_errorf(KB_ERR_VALUE, "'%s' is given twice, by the contract or by bind", path);
    KB_APPEND(&op->arena, overload->param_sources, source);
    return NULL;
}

static kb_error *connect_bound(kb_op *op, kb_op_overload *overload, const kb_value *value)
{
    if (kb_op_template_argument(overload, value->name)) return NULL;
    KB_TRY(connect(op, overload, value->name,
                   (kb_param_source){KB_PARAM_FROM_CONSTANT, .constant = *value}));
    kb_param_source *source = &overload->param_sources.items[overload->param_sources.count - 1];
    source->constant.name = NULL;
    const kb_type *type;
    kb_error *err = kb_part_type(
        overload->declared_types.signature->params.items[source->param].type, source->part, &type);
    if (err) return kb_error_prefix(err, "bind has '%s', but ", value->name);
    /* kernbind 0.1 saved an enumerator of 2^63 or more as a negative number. */
    if (type && type->kind == KB_KIND_ENUM && value->kind == KB_VALUE_INT)
        KB_EACH (enumerator, type->members)
            if (enumerator->value == value->as.i)
                source->constant.kind = kb_enumerator_value(type, enumerator).kind;
    if (value->kind != KB_VALUE_STRING) return NULL;
    source->constant.flags = KB_VALUE_CONST;
    if (type && type->element && (type->element->flags & KB_TYPE_CHAR)) return NULL;
    if (type && type->kind == KB_KIND_OBJECT && type->count >= KB_OBJECT_TEXT) return NULL;
    source->kind = KB_PARAM_FROM_EXPRESSION;
    return kb_contract_expression(&op->arena, &overload->contract,
                                  kb_format(&op->arena, "bind's '%s'", value->name),
                                  value->as.string.text, &source->expr);
}

static kb_error *connect_rest(kb_op *op, kb_op_overload *overload, size_t index)
{
    KB_EACH (source, overload->param_sources)
        if (source->param == index) return NULL;
    const kb_param *param = &overload->declared_types.signature->params.items[index];
    int name = kb_contract_name_index(&overload->contract, param->name);
    kb_param_source source = {KB_PARAM_FROM_SCALAR, index, .index = overload->scalars.count};
    bool is_absent = param->type && (param->type->flags & KB_TYPE_TENSOR) &&
                     (param->type->flags & KB_TYPE_OPTIONAL);
    if (kb_param_is_stream(param) || is_absent) {
        source.kind = KB_PARAM_FROM_CONSTANT;
    } else if (name >= 0 && overload->contract.names.items[name].is_dimension) {
        source.kind = KB_PARAM_FROM_EXPRESSION;
        KB_TRY(
            kb_contract_expression(&op->arena, &overload->contract, "", param->name, &source.expr));
    } else {
        KB_APPEND(&op->arena, overload->scalars, index);
    }
    KB_APPEND(&op->arena, overload->param_sources, source);
    return NULL;
}

static kb_error *connect_all(kb_op *op, kb_op_overload *overload)
{
    for (size_t i = 0; i < overload->contract.arrays.count; i++) {
        const kb_array_spec *array = &overload->contract.arrays.items[i];
        if (array->paired < (int)i)
            KB_TRY(connect(op, overload, array->name,
                           (kb_param_source){KB_PARAM_FROM_ARRAY, .index = i}));
    }
    for (size_t i = 0; i < op->options.bind_count; i++)
        KB_TRY(connect_bound(op, overload, &op->options.bind[i]));
    for (size_t i = 0; i < overload->declared_types.signature->params.count; i++)
        KB_TRY(connect_rest(op, overload, i));
    return NULL;
}

/* A host function reads a reference parameter on the host, so that array is added to host=. */
static void keep_references_on_host(kb_op_overload *overload)
{
    for (size_t i = 0; i < overload->contract.arrays.count && !overload->is_kernel; i++) {
        const kb_type *pointer = overload->declared_types.pointers[i];
        overload->contract.arrays.items[i].on_host |= pointer && pointer->kind == KB_KIND_REFERENCE;
    }
}

/* Adapts a tensor function's signature to the contract. Each output that is no parameter names a
 * result, and becomes one more parameter. An output with no dtype gets the first input's. */
static void add_results(kb_op *op, kb_op_overload *overload, kb_signature *signature)
{
    kb_arena *arena = &op->arena;
    kb_contract *contract = &overload->contract;
    kb_binding *binding = kb_copy(arena, signature->binding, sizeof *binding);
    bool returns_tensors = signature->result->kind > KB_KIND_SCALAR;
    kb_params params = {0};
    KB_EACH (param, signature->params) KB_APPEND(arena, params, *param);
    for (size_t i = contract->input_count; i < contract->arrays.count; i++) {
        kb_array_spec *array = &contract->arrays.items[i];
        const char *part;
        if (!array->dtype.bits && kb_dtype_source(array, i) < 0 && contract->input_count)
            array->dtype_from = 0;
        if (!returns_tensors || i >= contract->input_count + contract->output_count ||
            kb_path_root(&params, array->name, &part) < params.count)
            continue;
        KB_APPEND(arena, params, {array->name, kb_tensor_type(arena), "Tensor", "", "", ""});
        binding->result_count++;
    }
    binding->is_for_op = true;
    binding->hints = kb_alloc(arena, binding->result_count, sizeof *binding->hints);
    signature->params = params;
    signature->binding = binding;
}

static kb_error *find_param_sources(kb_op *op, kb_op_overload *overload)
{
    kb_op_find_template_arguments(op, overload);
    kb_signature *signature = kb_op_declared_signature(op, overload);
    if (signature->binding) add_results(op, overload, signature);
    overload->declared_types.signature = signature;
    KB_TRY(connect_all(op, overload));
    KB_TRY(kb_op_instance_init(&op->arena, overload, overload->declared_types.signature,
                               &overload->declared_types));
    KB_TRY(kb_op_deduce_template_arguments(op, overload));
    return kb_op_find_name_sources(op, overload);
}

/* Takes the parser's `err`, and may return a more useful error. A misspelled dimension first shows
 * up as "give threads= or grid=", so this tries again with a grid to find the real mistake. */
static kb_error *likelier_mistake(kb_op *op, kb_op_overload *overload, kb_error *err)
{
    kb_op_options sized = op->options;
    if (!overload->is_kernel || sized.threads || sized.grid) return err;
    sized.grid = "1";
    kb_error *other = kb_contract_parse(&op->arena, &sized, true, &overload->contract);
    return kb_error_first(other ? other : find_param_sources(op, overload), err);
}

/* Counts the items of a parameter pack `xs` that the contract names, as xs_0, xs_1 and so on. */
static size_t pack_length(kb_op *op, const kb_signature *variadic)
{
    const kb_param *pack = kb_parameter_pack(variadic);
    size_t length = 0;
    while (pack && op->options.contract &&
           strstr(op->options.contract, kb_format(&op->arena, KB_PACK_ITEM, pack->name, length)))
        length++;
    return length ? length : KB_UNKNOWN_LENGTH;
}

kb_error *kb_op_overload_create(kb_op *op, kb_overload *callee, kb_op_overload **out)
{
    if (kb_template_pack(callee->signature))
        KB_TRY(kb_overload_expand(&op->arena, op->function, callee,
                                  pack_length(op, callee->signature), &callee));
    const kb_signature *signature = callee->signature;
    if ((signature->flags & KB_SIGNATURE_UNBUILT) && !signature->template_params.count &&
        !*signature->refusal) {
        KB_TRY(kb_overload_instantiate(op->function->module, callee, NULL, &callee));
        signature = callee->signature;
    }
    if (*signature->refusal)
        return kb_errorf(KB_ERR_UNSUPPORTED, "cannot be called: %s", signature->refusal);
    kb_op_overload *overload = *out = KB_NEW(&op->arena, kb_op_overload);
    overload->callee = callee;
    overload->is_kernel = signature->flags & KB_SIGNATURE_KERNEL;
    kb_error *err =
        kb_contract_parse(&op->arena, &op->options, overload->is_kernel, &overload->contract);
    if (err) return likelier_mistake(op, overload, err);
    KB_TRY(find_param_sources(op, overload));
    if (!(signature->flags & KB_SIGNATURE_UNBUILT)) {
        overload->declared_types.callee = callee;
    } else if (!overload->depends_on_call) {
        const kb_op_instance *only;
        KB_TRY(kb_op_instantiate(
            op, overload, kb_alloc(&op->arena, overload->template_arguments.count, sizeof(int64_t)),
            &only));
        overload->declared_types = *only;
    }
    keep_references_on_host(overload);
    return NULL;
}
