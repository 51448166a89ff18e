/* The checks that need no call, made when an op is made. */
#include "op/call.h"

static kb_error *check_stated_dtype(kb_arena *arena, const kb_form *form, size_t index)
{
    const kb_array_spec *array = &form->contract.arrays.items[index];
    const kb_type *element = kb_variant_element(&form->sketch, index),
                  *like = array->like < 0 ? NULL
                                          : kb_variant_element(&form->sketch, (size_t)array->like);
    kb_dtype stated = like && like->kind == KB_KIND_SCALAR ? like->dtype : array->dtype;
    if (!stated.bits || !element) return NULL;
    kb_operand operand = {.tensor.dtype = stated};
    kb_error *err = kb_operand_find_tail(arena, element, array->name, &operand);
    kb_error_free(err);
    return err ? kb_errorf(KB_ERR_TYPE, "%s is %s, but the parameter points to %s", array->text,
                           kb_dtype_name(stated), element->name)
               : NULL;
}

/* With only the constants known, whatever fails would fail in every call. */
kb_error *kb_form_rehearse(kb_op *op, kb_form *form)
{
    const kb_contract *contract = &form->contract;
    kb_shapes shapes = kb_shapes_new(&op->arena, contract);
    kb_size sizes[KB_RANK];
    int ndim;
    KB_TRY(kb_form_check_success(op, form));
    for (size_t i = 0; i < contract->names.count; i++)
        kb_shapes_set(&shapes, i, kb_size_leaf(&op->arena, "unknown", 0, NULL));
    KB_EACH (meaning, form->meanings) {
        if (meaning->kind == KB_MEANS_CONSTANT)
            kb_shapes_set(&shapes, meaning->name, (kb_size){meaning->value});
        if (meaning->kind != KB_MEANS_EXPRESSION) continue;
        KB_TRY(kb_shapes_evaluate(&shapes, meaning->expr, sizes));
        kb_shapes_set(&shapes, meaning->name, sizes[0]);
    }
    KB_EACH (wire, form->wires)
        if (wire->expr) KB_TRY(kb_shapes_evaluate(&shapes, wire->expr, sizes));
    for (size_t i = 0; i < contract->arrays.count; i++) {
        KB_TRY(check_stated_dtype(&op->arena, form, i));
        KB_TRY(kb_shapes_output(&shapes, i, (kb_tail){0}, sizes, &ndim));
    }
    KB_TRY(kb_shapes_require(&shapes));
    kb_launch launch;
    if (!form->is_kernel) return NULL;
    KB_TRY(kb_shapes_launch(&shapes, &launch));
    return kb_launch_check_anywhere(&launch);
}
