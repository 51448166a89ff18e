#include "aten/aten.h"

__attribute__((weak)) kb_error *kb_aten_operate(kb_operation *op)
{
    if (!kb_equal(op->name, "empty_like")) return kb_errorf(KB_ERR_UNSUPPORTED, "no %s", op->name);
    kb_aten *like = op->args[0].as.tensor;
    kb_layout layout = kb_aten_layout(like);
    op->out->kind = KB_BOX_TENSOR;
    return kb_aten_new(op->call, &layout, like->dtype, like->device, &op->out->as.tensor);
}
