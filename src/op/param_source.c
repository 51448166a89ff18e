/* Finds what each parameter is given: an array, a dimension, a bound value or a call's scalar. */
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

const kb_wire *kb_form_wire_of_array(const kb_form *form, size_t array)
{
    int twin = form->contract.arrays.items[array].twin;
    if (twin > (int)array) array = (size_t)twin;
    const kb_wire *wire = form->wires.items;
    while (wire->kind != KB_WIRE_ARRAY || wire->index != array) wire++;
    return wire;
}

/* Whether one part is, or lies within, the other. */
static bool overlap(const char *a, const char *b)
{
    if (!a || !b) return true;
    size_t size = strlen(a) < strlen(b) ? strlen(a) : strlen(b);
    return !strncmp(a, b, size) && strchr(".", a[size]) && strchr(".", b[size]);
}

static kb_error *connect(kb_op *op, kb_form *form, const char *path, kb_wire wire)
{
    const kb_signature *signature = form->sketch.signature;
    wire.param = kb_path_root(&signature->params, path, &wire.part);
    if (wire.param == signature->params.count) {
        kb_text text = kb_text_new(&op->arena);
        kb_signature_print(form->overload->signature, &text);
        return kb_errorf(KB_ERR_VALUE, "%s has '%s', which is not a parameter; the signature is %s",
                         wire.kind == KB_WIRE_ARRAY ? "the contract" : "bind", path, text.data);
    }
    KB_EACH (other, form->wires)
        if (other->param == wire.param && overlap(other->part, wire.part))
            return kb_errorf(KB_ERR_VALUE, "'%s' is given twice, by the contract or by bind", path);
    KB_APPEND(&op->arena, form->wires, wire);
    return NULL;
}

static kb_error *connect_bound(kb_op *op, kb_form *form, const kb_value *value)
{
    if (kb_form_template_argument(form, value->name)) return NULL;
    KB_TRY(connect(op, form, value->name, (kb_wire){KB_WIRE_CONSTANT, .constant = *value}));
    kb_wire *wire = &form->wires.items[form->wires.count - 1];
    wire->constant.name = NULL;
    const kb_type *type;
    kb_error *err =
        kb_part_type(form->sketch.signature->params.items[wire->param].type, wire->part, &type);
    if (err) return kb_error_prefix(err, "bind has '%s', but ", value->name);
    /* The first release saved an enumerator of 2^63 or more as a negative number. */
    if (type && type->kind == KB_KIND_ENUM && value->kind == KB_VALUE_INT)
        KB_EACH (enumerator, type->members)
            if (enumerator->value == value->as.i)
                wire->constant.kind = kb_enumerator_value(type, enumerator).kind;
    if (value->kind != KB_VALUE_STRING) return NULL;
    wire->constant.flags = KB_VALUE_CONST;
    if (type && type->element && (type->element->flags & KB_TYPE_CHAR)) return NULL;
    wire->kind = KB_WIRE_EXPRESSION;
    return kb_contract_expression(&op->arena, &form->contract,
                                  kb_format(&op->arena, "bind's '%s'", value->name),
                                  value->as.string.text, &wire->expr);
}

static kb_error *connect_rest(kb_op *op, kb_form *form, size_t index)
{
    KB_EACH (wire, form->wires)
        if (wire->param == index) return NULL;
    const kb_param *param = &form->sketch.signature->params.items[index];
    int name = kb_contract_name(&form->contract, param->name);
    kb_wire wire = {KB_WIRE_SCALAR, index, .index = form->scalars.count};
    if (kb_param_is_stream(param)) {
        wire.kind = KB_WIRE_CONSTANT;
    } else if (name >= 0 && form->contract.names.items[name].is_dimension) {
        wire.kind = KB_WIRE_EXPRESSION;
        KB_TRY(kb_contract_expression(&op->arena, &form->contract, "", param->name, &wire.expr));
    } else {
        KB_APPEND(&op->arena, form->scalars, index);
    }
    KB_APPEND(&op->arena, form->wires, wire);
    return NULL;
}

static kb_error *connect_all(kb_op *op, kb_form *form)
{
    for (size_t i = 0; i < form->contract.arrays.count; i++) {
        const kb_array_spec *array = &form->contract.arrays.items[i];
        if (array->twin < (int)i)
            KB_TRY(connect(op, form, array->name, (kb_wire){KB_WIRE_ARRAY, .index = i}));
    }
    for (size_t i = 0; i < op->options.bind_count; i++)
        KB_TRY(connect_bound(op, form, &op->options.bind[i]));
    for (size_t i = 0; i < form->sketch.signature->params.count; i++)
        KB_TRY(connect_rest(op, form, i));
    return NULL;
}

/* A host function reads its references itself. */
static void keep_references_on_host(kb_form *form)
{
    for (size_t i = 0; i < form->contract.arrays.count && !form->is_kernel; i++) {
        const kb_type *pointer = form->sketch.pointers[i];
        form->contract.arrays.items[i].on_host |= pointer && pointer->kind == KB_KIND_REFERENCE;
    }
}

static kb_error *wire_contract(kb_op *op, kb_form *form)
{
    kb_form_find_template_arguments(op, form);
    form->sketch.signature = kb_form_sketch(op, form);
    KB_TRY(connect_all(op, form));
    KB_TRY(kb_variant_init(&op->arena, form, form->sketch.signature, &form->sketch));
    KB_TRY(kb_form_deduce(op, form));
    return kb_form_explain_names(op, form);
}

/* A misspelt dimension also leaves a launch without its default size. Takes `err`, of the parser,
 * and returns in its place any mistake that would remain with a size given. */
static kb_error *likelier_mistake(kb_op *op, kb_form *form, kb_error *err)
{
    kb_op_options sized = op->options;
    if (!form->is_kernel || sized.threads || sized.grid) return err;
    sized.grid = "1";
    kb_error *other = kb_contract_parse(&op->arena, &sized, true, &form->contract);
    return kb_error_first(other ? other : wire_contract(op, form), err);
}

/* A contract names the items of a pack `xs` as xs_0, xs_1 and so on. */
static size_t pack_length(kb_op *op, const kb_signature *variadic)
{
    const kb_param *pack = kb_parameter_pack(variadic);
    size_t length = 0;
    while (pack && op->options.contract &&
           strstr(op->options.contract, kb_format(&op->arena, KB_PACK_ITEM, pack->name, length)))
        length++;
    return length ? length : KB_UNKNOWN_LENGTH;
}

kb_error *kb_form_create(kb_op *op, kb_overload *overload, kb_form **out)
{
    if (kb_template_pack(overload->signature))
        KB_TRY(kb_overload_expand(&op->arena, op->function, overload,
                                  pack_length(op, overload->signature), &overload));
    const kb_signature *signature = overload->signature;
    if ((signature->flags & KB_SIGNATURE_UNBUILT) && !signature->template_params.count &&
        !*signature->refusal) {
        KB_TRY(kb_overload_instantiate(op->function->module, overload, NULL, &overload));
        signature = overload->signature;
    }
    if (*signature->refusal)
        return kb_errorf(KB_ERR_UNSUPPORTED, "cannot be called: %s", signature->refusal);
    kb_form *form = *out = KB_NEW(&op->arena, kb_form);
    form->overload = overload;
    form->is_kernel = signature->flags & KB_SIGNATURE_KERNEL;
    kb_error *err = kb_contract_parse(&op->arena, &op->options, form->is_kernel, &form->contract);
    if (err) return likelier_mistake(op, form, err);
    KB_TRY(wire_contract(op, form));
    if (!(signature->flags & KB_SIGNATURE_UNBUILT)) {
        form->sketch.overload = overload;
    } else if (!form->is_open) {
        const kb_variant *only;
        KB_TRY(kb_form_variant(
            op, form, kb_alloc(&op->arena, form->template_arguments.count, sizeof(int64_t)),
            &only));
        form->sketch = *only;
    }
    keep_references_on_host(form);
    return NULL;
}
