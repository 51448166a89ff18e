/* Validates what it can of a contract when the op is created, before any call. */
#include "op/call.h"

static kb_error *check_stated_dtype(kb_arena *arena, const kb_op_overload *overload, size_t index)
{
    const kb_array_spec *array = &overload->contract.arrays.items[index];
    const kb_type *element = kb_op_instance_element(&overload->declared_types, index),
                  *like = array->dtype_from < 0 ? NULL
                                                : kb_op_instance_element(&overload->declared_types,
                                                                         (size_t)array->dtype_from);
    kb_dtype stated = like && like->kind == KB_KIND_SCALAR ? like->dtype : array->dtype;
    if (!stated.bits || !element) return NULL;
    kb_operand operand = {.tensor.dtype = stated};
    if (kb_succeeded(kb_operand_find_axes(arena, element, array->name, &operand))) return NULL;
    return kb_errorf(KB_ERR_TYPE, "%s is %s, but the parameter points to %s", array->text,
                     kb_dtype_name(stated), element->name);
}

/* Evaluates the contract with only its constants known, to find errors that no call could avoid. */
kb_error *kb_op_precheck(kb_op *op, kb_op_overload *overload)
{
    const kb_contract *contract = &overload->contract;
    kb_shapes shapes = kb_shapes_new(&op->arena, contract);
    kb_size sizes[KB_RANK];
    int ndim;
    KB_TRY(kb_op_check_success(op, overload));
    for (size_t i = 0; i < contract->names.count; i++)
        kb_shapes_set(&shapes, i, kb_size_leaf(&op->arena, "unknown", 0, NULL));
    KB_EACH (source, overload->name_sources) {
        if (source->kind == KB_NAME_FROM_CONSTANT)
            kb_shapes_set(&shapes, source->name, (kb_size){source->value});
        if (source->kind != KB_NAME_FROM_EXPRESSION) continue;
        KB_TRY(kb_shapes_evaluate(&shapes, source->expr, sizes));
        kb_shapes_set(&shapes, source->name, sizes[0]);
    }
    KB_EACH (source, overload->param_sources)
        if (source->expr) KB_TRY(kb_shapes_evaluate(&shapes, source->expr, sizes));
    for (size_t i = 0; i < contract->arrays.count; i++) {
        KB_TRY(check_stated_dtype(&op->arena, overload, i));
        KB_TRY(kb_shapes_output(&shapes, i, (kb_element_axes){0}, sizes, &ndim));
    }
    KB_TRY(kb_shapes_require(&shapes));
    kb_launch launch;
    if (!overload->is_kernel) return NULL;
    KB_TRY(kb_shapes_launch(&shapes, &launch));
    return kb_launch_check_anywhere(&launch);
}
