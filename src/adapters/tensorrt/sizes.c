/* What TensorRT needs before it knows the inputs' lengths: the outputs' shapes as expressions, and
 * a bound on the scratch. Both are computed from kb_op_infer's expression trees. */
#include "adapters/tensorrt/parts.h"

#include "base/size_operators.h"

/* The largest `sm_count` that the workspace allows for, since an engine may move to another GPU. */
enum { MOST_PROCESSORS = 512 };

enum { KB_LAYER_MODULO = KB_LAYER_MAX + 1, AXIS, UNKNOWN };

static int kind_of(const kb_value *tree)
{
#define X(name, text) [KB_LAYER_##name] = (text),
    static const char *const texts[UNKNOWN] = {KB_SIZE_OPERATORS(X)[AXIS] = "axis"};
#undef X
    int kind = 0;
    while (kind < UNKNOWN && !kb_equal(texts[kind], tree->as.list.items[0].as.string.text)) kind++;
    return kind;
}

static kb_error *needs_lengths(void)
{
    return kb_errorf(KB_ERR_TYPE, "a length fills a template parameter, so it cannot be dynamic");
}

static kb_error *name_array(const kb_layer *layer, size_t array, kb_error *err)
{
    size_t first = layer->inputs;
    while (kb_op_item_at(layer->op, first)->role == KB_ROLE_SCALAR) first++;
    return kb_error_prefix(err, "the shape of '%s' ",
                           kb_op_item_at(layer->op, first + array)->name);
}

static kb_error *by_stride(void)
{
    return kb_errorf(KB_ERR_UNSUPPORTED, "depends on a stride, which TensorRT's builder lacks");
}

/* ---- Shapes. */

static kb_error *express(const kb_layer_algebra *a, const kb_value *length, const void **out)
{
    if (length->kind == KB_VALUE_INT) {
        *out = a->constant(a->context, length->as.i);
        return NULL;
    }
    const kb_value *operands = length->as.list.items + 1;
    int kind = kind_of(length);
    if (kind == UNKNOWN) return by_stride();
    if (kind == AXIS) {
        *out = a->axis(a->context, operands[0].as.i, operands[1].as.i);
        return NULL;
    }
    const void *left, *right;
    KB_TRY(express(a, &operands[0], &left));
    KB_TRY(express(a, &operands[1], &right));
    if (kind == KB_LAYER_MODULO) {
        const void *quotient = a->apply(a->context, KB_LAYER_DIVIDE, left, right);
        right = a->apply(a->context, KB_LAYER_MULTIPLY, quotient, right);
        kind = KB_LAYER_SUBTRACT;
    }
    *out = a->apply(a->context, (kb_layer_operator)kind, left, right);
    return NULL;
}

static kb_error *express_shape(const kb_layer_algebra *algebra, const kb_value *shape,
                               kb_layer_shape *out)
{
    if (shape->as.list.count > KB_LAYER_RANK)
        return kb_errorf(KB_ERR_VALUE, "has %zu axes, and TensorRT allows %d", shape->as.list.count,
                         KB_LAYER_RANK);
    out->ndim = (int32_t)shape->as.list.count;
    for (int32_t axis = 0; axis < out->ndim; axis++)
        KB_TRY(express(algebra, &shape->as.list.items[axis], &out->lengths[axis]));
    return NULL;
}

kb_error *kb_layer_shapes(const kb_layer *layer, const kb_tensor *inputs,
                          const kb_layer_algebra *algebra, kb_layer_shape *out)
{
    kb_result *result;
    const kb_value *arrays;
    /* Infer as if for host arrays, so that `sm_count` comes from the module's own device. */
    KB_TRY(kb_layer_infer(layer, inputs, KB_MEMORY_HOST, &result, &arrays));
    kb_error *err = arrays ? NULL : needs_lengths();
    for (size_t i = 0; !err && i < layer->outputs; i++)
        if ((err = express_shape(algebra, kb_inferred_shape(&arrays[i]), &out[i])))
            err = name_array(layer, i, err);
    kb_result_free(result);
    return err;
}

/* ---- The workspace. The largest inputs may not need the most scratch, as with `tmp[n % 32]`, so
 * each length is evaluated as a range. */

typedef struct range {
    int64_t low, high;
} range;

static int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t most(int64_t a, int64_t b) { return a > b ? a : b; }

static kb_error *unbounded(void)
{
    return kb_errorf(KB_ERR_VALUE, "has no bound within 64 bits; narrow the optimization profile");
}

/* Applies an operator, and returns false on overflow. A divisor must be positive. */
static bool compute(int kind, int64_t a, int64_t b, int64_t *out)
{
    switch (kind) {
    case KB_LAYER_ADD: return !__builtin_add_overflow(a, b, out);
    case KB_LAYER_SUBTRACT: return !__builtin_sub_overflow(a, b, out);
    case KB_LAYER_MULTIPLY: return !__builtin_mul_overflow(a, b, out);
    case KB_LAYER_DIVIDE: *out = a / b - (a % b < 0); return true;
    case KB_LAYER_CDIV: *out = a / b + (a % b > 0); return true;
    default: *out = kind == KB_LAYER_MIN ? least(a, b) : most(a, b); return true;
    }
}

static kb_error *combine(int kind, range a, range b, range *out)
{
    bool divides = kind == KB_LAYER_DIVIDE || kind == KB_LAYER_CDIV;
    if (kind == KB_LAYER_MODULO) { /* The result has the divisor's sign. */
        *out = (range){least(b.low, 0), most(b.high, 1) - 1};
        if (a.low >= 0) out->high = least(out->high, a.high);
        return NULL;
    }
    if (divides && b.low < 0) { /* No quotient is further from zero than its dividend. */
        if (a.low == INT64_MIN) return unbounded();
        *out = (range){least(a.low, -a.high), most(-a.low, a.high)};
        return NULL;
    }
    /* Ignore a divisor of 0, which is an error at run time. */
    if (divides) b = (range){most(b.low, 1), most(b.high, 1)};
    /* The remaining operators are monotonic in each operand, so the extremes are at the corners. */
    *out = (range){INT64_MAX, INT64_MIN};
    for (int corner = 0; corner < 4; corner++) {
        int64_t value;
        if (!compute(kind, corner & 1 ? a.high : a.low, corner & 2 ? b.high : b.low, &value))
            return unbounded();
        *out = (range){least(out->low, value), most(out->high, value)};
    }
    return NULL;
}

/* Gives a length's range. With `knows_device`, an "unknown" in the tree can only be a stride, which
 * is an error. Without, it is `sm_count`. */
static kb_error *bound(const kb_value *length, const kb_tensor *largest, bool knows_device,
                       range *out)
{
    if (length->kind == KB_VALUE_INT) {
        *out = (range){length->as.i, length->as.i};
        return NULL;
    }
    const kb_value *operands = length->as.list.items + 1;
    int kind = kind_of(length);
    if (kind == UNKNOWN) {
        *out = (range){1, MOST_PROCESSORS};
        return knows_device ? by_stride() : NULL;
    }
    if (kind == AXIS) {
        *out = (range){0, largest[operands[0].as.i].shape[operands[1].as.i]};
        return out->high < 0 ? unbounded() : NULL;
    }
    range left, right;
    KB_TRY(bound(&operands[0], largest, knows_device, &left));
    KB_TRY(bound(&operands[1], largest, knows_device, &right));
    return combine(kind, left, right, out);
}

static kb_error *add_bytes(const kb_value *array, const kb_tensor *largest, bool knows_device,
                           int64_t *total)
{
    const kb_value *shape = kb_inferred_shape(array);
    int64_t bytes = kb_inferred_dtype(array).bits / 8;
    for (size_t axis = 0; axis < shape->as.list.count; axis++) {
        range length;
        KB_TRY(bound(&shape->as.list.items[axis], largest, knows_device, &length));
        if (__builtin_mul_overflow(bytes, most(length.high, 0), &bytes)) return unbounded();
    }
    size_t padded = kb_round_up((size_t)bytes, KB_LAYER_ALIGNMENT);
    return __builtin_add_overflow(*total, padded, total) ? unbounded() : NULL;
}

/* Gives the total size of the scratch arrays, for this GPU if `knows_device` and else for any. In
 * the second case, *out is unchanged if the template instance depends on the GPU. */
static kb_error *measure(const kb_layer *layer, const kb_tensor *inputs, const kb_tensor *largest,
                         bool knows_device, int64_t *out)
{
    kb_result *result;
    const kb_value *arrays;
    KB_TRY(kb_layer_infer(layer, inputs, knows_device ? KB_MEMORY_HOST : 0, &result, &arrays));
    kb_error *err = !arrays && knows_device ? needs_lengths() : NULL;
    if (arrays) *out = 0;
    for (size_t i = layer->outputs; arrays && !err && i < layer->outputs + layer->scratch; i++)
        if ((err = add_bytes(&arrays[i], largest, knows_device, out)))
            err = name_array(layer, i, err);
    kb_result_free(result);
    return err;
}

kb_error *kb_layer_workspace(const kb_layer *layer, const kb_tensor *inputs,
                             const kb_tensor *largest, size_t *out_bytes)
{
    int64_t here = 0;
    KB_TRY(measure(layer, inputs, largest, true, &here));
    int64_t anywhere = here;
    if (layer->scratch) KB_TRY(measure(layer, inputs, largest, false, &anywhere));
    if (here > anywhere)
        return kb_errorf(KB_ERR_UNSUPPORTED,
                         "the scratch depends on sm_count, which an engine limits to %d",
                         MOST_PROCESSORS);
    *out_bytes = (size_t)anywhere;
    return NULL;
}
