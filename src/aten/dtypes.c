/* PyTorch's rules for dtypes: promotion, which casts are allowed, and the ranges of numbers. */
#include "aten/task.h"

enum { UNDEFINED = -1 };

int kb_real_dtype(int dtype)
{
    return kb_step_is_complex(dtype) ? dtype - KB_GUEST_ComplexHalf + KB_GUEST_Half : dtype;
}

static int complex_dtype(int real)
{
    if (real == KB_GUEST_BFloat16) real = KB_GUEST_Float;
    return real - KB_GUEST_Half + KB_GUEST_ComplexHalf;
}

int kb_wide_dtype(int dtype)
{
    if (kb_step_is_whole(dtype)) return KB_GUEST_Long;
    return kb_step_is_complex(dtype) ? KB_GUEST_ComplexDouble : KB_GUEST_Double;
}

/* Bools are 0, integers 1, floats 2 and complex numbers 3. */
static int category(int dtype)
{
    return dtype == KB_GUEST_Bool ? 0 : kb_step_is_whole(dtype) ? 1 : 2 + kb_step_is_complex(dtype);
}

/* PyTorch can do little but store these: floats of 8 bits, and wide unsigned integers. */
static bool is_for_storage(int dtype) { return dtype > KB_GUEST_BFloat16; }

static int promote(kb_task *task, int a, int b)
{
    if (a == b || a == UNDEFINED || b == UNDEFINED) return a == UNDEFINED ? b : a;
    int low = category(a) < category(b) ? a : b, high = low == a ? b : a;
    if (is_for_storage(high) ||
        (is_for_storage(low) && !(category(low) == 1 && category(high) == 2)))
        KB_REFUSE(task, "%s and %s cannot be promoted to one dtype; cast one with to()",
                  kb_aten_dtype_name(a), kb_aten_dtype_name(b));
    if (category(high) == 3)
        return complex_dtype(promote(task, kb_real_dtype(a), kb_real_dtype(b)));
    if (category(low) != category(high)) return high;
    int a_bits = kb_aten_dtype(a).bits, b_bits = kb_aten_dtype(b).bits;
    if (a_bits != b_bits) return a_bits > b_bits ? a : b;
    return category(a) == 1 ? KB_GUEST_Short
                            : KB_GUEST_Float; /* Byte with Char; Half with BFloat16. */
}

/* An operand of lower rank, such as a number, counts only if it is of a higher category. */
static int combine(kb_task *task, int first, int second)
{
    if (first == UNDEFINED || second == UNDEFINED) return first == UNDEFINED ? second : first;
    if (category(second) <= category(first)) return first;
    if (category(second) == 3)
        return category(first) == 2 && !is_for_storage(first) ? complex_dtype(first) : second;
    return promote(task, first, second);
}

int kb_task_promote(kb_task *task, const kb_box *operands, size_t count)
{
    static const int of_number[] = {[KB_BOX_BOOL] = KB_GUEST_Bool,
                                    KB_GUEST_Long,
                                    KB_GUEST_UInt64,
                                    KB_GUEST_Float,
                                    KB_GUEST_ComplexFloat};
    int ranks[3] = {UNDEFINED, UNDEFINED, UNDEFINED}; /* With dimensions, with none, and numbers. */
    for (const kb_box *each = operands; each < operands + count; each++) {
        if (!each->kind) continue;
        bool is_tensor = each->kind == KB_BOX_TENSOR;
        int *rank = &ranks[is_tensor ? !each->as.tensor->ndim : 2];
        *rank = promote(task, *rank, is_tensor ? each->as.tensor->dtype : of_number[each->kind]);
    }
    if (ranks[2] != UNDEFINED && category(ranks[2]) >= 2) {
        int tensors = combine(task, ranks[0], ranks[1]);
        if (tensors == UNDEFINED || category(tensors) < 2) /* Only then does the number decide. */
            ranks[2] = category(ranks[2]) == 2 ? kb_task_default_dtype(task)
                                               : complex_dtype(kb_task_default_dtype(task));
    }
    return combine(task, ranks[0], combine(task, ranks[1], ranks[2]));
}

kb_aten *kb_aten_do_result_type(kb_task *task, const kb_box *args)
{
    return kb_task_give(task, kb_task_promote(task, args, 2));
}

void kb_task_check_dtype(kb_task *task, int dtype)
{
    int flags = task->flags, kind = category(dtype);
    if (dtype == KB_GUEST_UInt64 || (kind == 0 && (flags & KB_NOT_BOOL)) ||
        (kind == 2 && (flags & KB_NOT_FLOAT)) || (kind == 3 && !(flags & KB_ON_COMPLEX)))
        KB_REFUSE(task, "it is not implemented for '%s'", kb_aten_dtype_name(dtype));
}

void kb_task_check_cast(kb_task *task, int from, int to)
{
    if (category(from) > category(to))
        KB_REFUSE(task, "result type %s can't be cast to the desired output type %s",
                  kb_aten_dtype_name(from), kb_aten_dtype_name(to));
}

kb_step_number kb_number_of(kb_box number)
{
    if (number.kind == KB_BOX_UINT)
        return (kb_step_number){number.as.i, (double)(uint64_t)number.as.i};
    if (number.kind < KB_BOX_UINT) return kb_step_whole(number.as.i);
    return kb_step_real(number.as.f[0], number.kind == KB_BOX_COMPLEX ? number.as.f[1] : 0);
}

kb_step_number kb_number_as(kb_step_number number, int dtype)
{
    if (dtype == KB_GUEST_Bool) return kb_step_whole(number.re != 0 || number.im != 0);
    char *element = (char *)&(union {
        double f[2];
        int64_t i;
    }){0};
    kb_step_store(element, dtype, number);
    return kb_step_load(element, dtype);
}

void kb_task_check_range(kb_task *task, kb_box box, int dtype)
{
    if (dtype == KB_GUEST_Bool) return;
    kb_step_number number = kb_number_of(box), kept = kb_number_as(number, dtype);
    kb_dtype form = kb_aten_dtype(dtype);
    bool fits = number.im == 0 || kb_step_is_complex(dtype);
    if (!kb_step_is_whole(dtype)) {
        fits &= !isfinite(number.re) || isfinite(kept.re);
    } else if (form.code == KB_DTYPE_UINT) { /* A negative integer wraps around. */
        double end = ldexp(1, form.bits);
        fits &= box.kind == KB_BOX_UINT
                    ? form.bits == 64
                    : number.re > (box.kind < KB_BOX_UINT ? -end : -1) && number.re < end;
    } else {
        fits &= box.kind != KB_BOX_UINT && kept.i == number.i &&
                (box.kind < KB_BOX_UINT || fabs(number.re) < 0x1p63);
    }
    if (!fits)
        KB_REFUSE(task, "value %g cannot be converted to type %s without overflow", number.re,
                  kb_aten_dtype_name(dtype));
}
