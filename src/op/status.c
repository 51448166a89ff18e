/* An op treats a host function's result as a status code. success= says which value is success. */
#include <stdio.h>
#include <stdlib.h>

#include "call/number.h"
#include "op/call.h"

typedef struct decimal {
    char text[24];
} decimal;

static decimal in_decimal(kb_value number)
{
    decimal out;
    bool is_negative = number.kind == KB_VALUE_INT && number.as.i < 0;
    snprintf(out.text, sizeof out.text, "%s%llu", is_negative ? "-" : "",
             (unsigned long long)(is_negative ? -number.as.u : number.as.u));
    return out;
}

static bool can_be_status(const kb_type *type)
{
    return (type->kind == KB_KIND_SCALAR || type->kind == KB_KIND_ENUM) &&
           (kb_dtype_is_integer(type->dtype) || type->dtype.code == KB_DTYPE_BOOL);
}

static kb_error *no_status(const char *type)
{
    return kb_errorf(KB_ERR_TYPE,
                     "success= needs a function that returns an integer, an enum or a "
                     "bool, and this returns %s",
                     type);
}

kb_error *kb_op_check_success(const kb_op *op, const kb_op_overload *overload)
{
    const char *success = op->options.success;
    const kb_type *result = overload->declared_types.signature->result;
    if (!success || kb_equal(success, "any")) return NULL;
    kb_value number = {*success == '-' ? KB_VALUE_INT : KB_VALUE_UINT,
                       .as.u = strtoull(success, NULL, 10)};
    if (!kb_equal(in_decimal(number).text, success))
        return kb_errorf(KB_ERR_VALUE,
                         "success= needs an integer of 64 bits or \"any\", got \"%s\"", success);
    if (overload->is_kernel) return no_status("void");
    if (!result) return NULL; /* A template's result type is validated in each call. */
    if (!can_be_status(result)) return no_status(result->name);
    uint64_t unused[2];
    if (kb_succeeded(kb_number_store(&number, result->dtype, 0, unused))) return NULL;
    return kb_errorf(KB_ERR_VALUE, "success=%s is not a value of %s", success, result->name);
}

const kb_signature *kb_op_frame_signature(kb_op_frame *frame)
{
    const kb_signature *own = frame->instance->signature;
    if (!frame->op->options.success || !(own->result->flags & KB_TYPE_STATUS)) return own;
    kb_signature *signature = kb_copy(&frame->arena, own, sizeof *own);
    kb_type *result = kb_copy(&frame->arena, own->result, sizeof *result);
    result->flags &= ~(unsigned)KB_TYPE_STATUS;
    signature->result = result;
    return signature;
}

kb_error *kb_op_check_status(const kb_op *op, const kb_type *type, const kb_result *result)
{
    const char *success = op->options.success;
    if (success && kb_equal(success, "any")) return NULL;
    if (!can_be_status(type)) return success ? no_status(type->name) : NULL;
    if (type->flags & KB_TYPE_STATUS) return NULL; /* kb_frame_run tests a cudaError_t. */
    kb_value value = result->value;
    bool is_bool = value.kind == KB_VALUE_BOOL;
    if (success   ? kb_equal(in_decimal(value).text, success)
        : is_bool ? value.as.u
                  : value.kind == KB_VALUE_UINT || value.as.i >= 0)
        return NULL;
    decimal number = in_decimal(value);
    const char *name = !is_bool ? number.text : value.as.u ? "true" : "false";
    KB_EACH (enumerator, type->members)
        if (enumerator->value == value.as.i) name = enumerator->name;
    if (success)
        return kb_errorf(KB_ERR_DEVICE, "it returned %s, and success is %s", name, success);
    return kb_errorf(KB_ERR_DEVICE,
                     "it returned %s; if that is no failure, make the op with success=\"any\"",
                     name);
}
