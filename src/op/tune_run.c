#include "op/tune_run.h"

#include <math.h>
#include <stdlib.h>

#include "call/number.h"
#include "op/tune_data.h"

static const double SECONDS = 0.05;

static size_t output_count(const kb_op *op)
{
    return op->overloads.items[0]->contract.output_count;
}

/* Fills a new array with 0xff, or a wrong candidate could pass on results left in pooled memory. */
static kb_error *poison(kb_tune_run *t, kb_array *array)
{
    size_t size = kb_tensor_size(&array->tensor);
    void *ones = malloc(size + 1);
    if (!ones) return kb_error_no_memory();
    kb_tensor source = kb_host_tensor_like(&array->tensor, memset(ones, 0xff, size));
    kb_error *err = kb_array_write(
        array, &(kb_value){KB_VALUE_ARRAY, .as.array = {&source, NULL, ""}}, t->stream);
    free(ones);
    return err;
}

static int allocate(void *context, size_t index, const kb_type *element, kb_tensor *tensor)
{
    (void)element;
    kb_tune_run *t = context;
    kb_array **array = &t->made[index];
    if (!*array) {
        kb_stream *stream = t->stream;
        if (kb_tensor_on_host(tensor)) t->failure = kb_stream_default(KB_DEVICE_CPU, &stream);
        if (!t->failure) t->failure = kb_array_like(tensor, stream, array);
        if (!t->failure) t->failure = poison(t, *array);
        if (t->failure) return -1;
    }
    tensor->data = (*array)->tensor.data;
    return 0;
}

static void drop_made(kb_tune_run *t)
{
    for (size_t i = 0; i < KB_COUNT(t->made); i++) {
        kb_array_release(t->made[i]);
        t->made[i] = NULL;
    }
}

static kb_error *run(void *context)
{
    kb_tune_run *t = context;
    t->failure = NULL;
    kb_error *err = kb_op_run(t->op, &t->call);
    return kb_error_first(t->failure, err);
}

static kb_error *read_output(kb_tune_run *t, size_t index, const kb_tensor *to)
{
    return kb_array_read(t->made[index], &(kb_value){KB_VALUE_ARRAY, .as.array = {to, NULL, ""}},
                         t->stream);
}

/* Replaces an array with a dense copy, on the stream's device or on the CPU. */
static kb_error *copy_input(kb_tune_run *t, bool to_host, kb_value *value)
{
    const kb_tensor *tensor = value->as.array.tensor;
    kb_stream *stream = t->stream;
    if (to_host) KB_TRY(kb_stream_default(KB_DEVICE_CPU, &stream));
    kb_array **copy = KB_PUSH(t->arena, t->inputs);
    KB_TRY(kb_array_create(&(kb_array_options){sizeof(kb_array_options), tensor->shape,
                                               tensor->ndim, tensor->dtype, value->as.array.layout,
                                               kb_stream_device(stream), .stream = stream},
                           copy));
    KB_TRY(kb_array_write(*copy, value, stream));
    return kb_array_value(*copy, stream, value);
}

static bool stays_on_host(const kb_tune_run *t, size_t input)
{
    return (t->op->items.items[input].flags & KB_ITEM_ON_HOST) ||
           kb_stream_device(t->stream) == KB_DEVICE_CPU;
}

/* Copies a host input to the device. An input that is already there is used as it is. */
static kb_error *upload(kb_tune_run *t, size_t input, kb_value *value)
{
    bool is_there = !kb_tensor_on_host(value->as.array.tensor) || stays_on_host(t, input);
    return is_there ? NULL : copy_input(t, false, value);
}

/* Makes the random `t->varied`. Sets *out_has_constant if an input's elements are all equal. */
static kb_error *vary_inputs(kb_tune_run *t, const kb_op_frame *example, bool *out_has_constant)
{
    const kb_op *op = t->op;
    kb_value *args = kb_copy(t->arena, t->example.args, op->argument_count * sizeof *args);
    uint64_t seed = 0;
    for (size_t i = 0; i < op->input_count; i++) {
        kb_value copy = args[i];
        KB_TRY(copy_input(t, kb_tensor_on_host(copy.as.array.tensor), &copy));
        kb_array *array = t->inputs.items[t->inputs.count - 1];
        kb_tensor data = kb_host_tensor_like(&array->tensor,
                                             kb_alloc(t->arena, kb_tensor_size(&array->tensor), 1));
        kb_value host = {KB_VALUE_ARRAY, .as.array = {&data, NULL, copy.as.array.layout}};
        KB_TRY(kb_array_read(array, &host, t->stream));
        const kb_type *element = kb_op_instance_element(example->instance, i);
        kb_randomized made = kb_randomize(
            &data, element && element->size ? element->size : kb_tensor_item_size(&data), &seed);
        const kb_array_spec *spec = &example->overload->contract.arrays.items[i];
        bool is_accumulator = spec->paired >= 0 && op->input_count > 1;
        if (made.was_constant && !made.is_changed && !is_accumulator)
            return kb_errorf(KB_ERR_VALUE,
                             "every element of '%s' is the same, so a wrong candidate could give "
                             "the right result; it may hold indices, so give real data",
                             spec->name);
        *out_has_constant |= made.was_constant;
        if (!made.is_changed) continue;
        KB_TRY(kb_array_write(array, &host, t->stream));
        KB_TRY(kb_array_value(array, t->stream, &args[i]));
        t->varied.args = args;
    }
    return NULL;
}

/* Runs with new outputs, so that none holds an earlier result. */
static kb_error *run_sample(kb_tune_run *t, const kb_sample *sample)
{
    drop_made(t);
    t->call.args = sample->args;
    return run(t);
}

static kb_error *expect(kb_tune_run *t, kb_sample *sample)
{
    KB_TRY(run_sample(t, sample));
    size_t largest = 0;
    sample->expected = kb_alloc(t->arena, output_count(t->op), sizeof *sample->expected);
    for (size_t i = 0; i < output_count(t->op); i++) {
        kb_tensor made = t->made[i]->tensor;
        size_t size = kb_tensor_size(&made);
        made.shape = kb_copy(t->arena, made.shape, (size_t)made.ndim * sizeof *made.shape);
        sample->expected[i] = kb_host_tensor_like(&made, kb_alloc(t->arena, size, 1));
        KB_TRY(read_output(t, i, &sample->expected[i]));
        if (size > largest) largest = size;
    }
    if (!t->found) t->found = kb_alloc(t->arena, largest, 1);
    return NULL;
}

/* Returns whether any output is neither 0 nor NaN. Those two values could hide a wrong sum. */
static bool shows_something(const kb_tune_run *t, const kb_sample *sample)
{
    for (size_t i = 0; sample->args && i < output_count(t->op); i++) {
        const kb_tensor *output = &sample->expected[i];
        bool is_float =
            output->dtype.code == KB_DTYPE_FLOAT || output->dtype.code == KB_DTYPE_BFLOAT;
        const char *data = output->data;
        for (size_t at = 0; at < kb_tensor_size(output);
             at += is_float ? output->dtype.bits / 8 : 1)
            if (is_float ? fabs(kb_number_load(output->dtype, data + at).as.f[0]) > 0
                         : data[at] != 0)
                return true;
    }
    return false;
}

kb_error *kb_tune_run_begin(kb_tune_run *t, kb_op_frame *example, kb_op *reference)
{
    const kb_op *op = example->op;
    *t = (kb_tune_run){&example->arena, example->call->on, .op = reference};
    KB_TRY(kb_stream_for(example->device, "the example", &t->stream));
    KB_TRY(kb_stream_require_live(t->stream, "a tuning"));
    kb_value *args = t->example.args = kb_alloc(t->arena, op->argument_count, sizeof *args);
    for (size_t i = 0; i < op->argument_count; i++) {
        if (example->arguments[i]) args[i] = *example->arguments[i];
        if (i < op->input_count) KB_TRY(upload(t, i, &args[i]));
        args[i].name = NULL;
        /* The example outlives the tuning, so no run needs to wait for it. */
        args[i].flags &= (uint16_t)~KB_VALUE_FREED_ANY_TIME;
    }
    bool on_gpu = kb_stream_device(t->stream) != KB_DEVICE_CPU, has_constant = false;
    t->call = (kb_op_call){sizeof t->call,
                           .count = op->argument_count,
                           .allocate = allocate,
                           .context = t,
                           .flags = KB_OP_UNTUNED | (on_gpu ? KB_OP_ON_GPU : 0),
                           .ordinal = example->device.ordinal,
                           .on = t->stream};
    KB_TRY(expect(t, &t->example));
    KB_TRY(vary_inputs(t, example, &has_constant));
    kb_error *err = t->varied.args ? expect(t, &t->varied) : NULL;
    if (err && has_constant)
        return kb_error_prefix(err, "an input is constant, so give real data; on random data, ");
    if (err) t->varied.args = NULL; /* The function rejects random data, so use only the example. */
    kb_error_free(err);
    if (shows_something(t, &t->example) || shows_something(t, &t->varied)) return NULL;
    return kb_errorf(KB_ERR_VALUE, "the outputs are all zeros or NaN, so a wrong candidate could "
                                   "match them; give other data or scalars");
}

/* Returns the relative tolerance, or 0 for an exact match. Candidates may sum in different orders,
 * so floats need to agree only in the first half of their digits. */
static double tolerance_of(kb_dtype dtype)
{
    if (dtype.code == KB_DTYPE_BFLOAT) return 0x1p-4;
    if (dtype.code != KB_DTYPE_FLOAT) return 0;
    return dtype.bits == 16 ? 0x1p-5 : dtype.bits == 32 ? 0x1p-12 : 0x1p-26;
}

static double number_at(kb_dtype dtype, const char *data, size_t index)
{
    return kb_number_load(dtype, data + index * dtype.bits / 8).as.f[0];
}

/* Returns the index of the first element that differs, or `count`. The tolerance is relative to the
 * element plus the array's geometric mean magnitude, so a sum that cancels to nearly 0 can pass. */
static size_t first_difference(kb_dtype dtype, const char *expected, const char *found,
                               size_t count)
{
    size_t size = (size_t)dtype.bits * dtype.lanes / 8, finite = 0;
    double tolerance = tolerance_of(dtype), logarithms = 0;
    if (!memcmp(expected, found, count * size)) return count;
    for (size_t i = 0; tolerance > 0 && i < count; i++) {
        double x = fabs(number_at(dtype, expected, i));
        if (!isfinite(x) || x == 0) continue;
        logarithms += log(x);
        finite++;
    }
    double usual = finite ? exp(logarithms / (double)finite) : 0;
    for (size_t i = 0; i < count; i++) {
        if (!memcmp(expected + i * size, found + i * size, size)) continue;
        if (tolerance == 0) return i;
        double a = number_at(dtype, expected, i), b = number_at(dtype, found, i);
        bool agrees =
            isfinite(a) ? fabs(a - b) <= tolerance * (fabs(a) + usual) : isnan(a) && isnan(b);
        if (!agrees) return i;
    }
    return count;
}

static kb_error *compare(kb_tune_run *t, const kb_sample *sample, size_t index)
{
    const kb_tensor *expected = &sample->expected[index], *made = &t->made[index]->tensor;
    const char *name = t->op->items.items[t->op->argument_count + index].name;
    if (made->ndim != expected->ndim || !kb_dtype_equal(made->dtype, expected->dtype) ||
        memcmp(made->shape, expected->shape, (size_t)made->ndim * sizeof *made->shape) != 0)
        return kb_errorf(KB_ERR_VALUE, "its output '%s' differs in shape or dtype", name);
    kb_tensor found = kb_host_tensor_like(expected, t->found);
    KB_TRY(read_output(t, index, &found));
    kb_dtype dtype = expected->dtype;
    size_t parts = dtype.code == KB_DTYPE_COMPLEX ? 2 : 1,
           count = parts * kb_tensor_count(expected);
    if (parts == 2) dtype = kb_dtype_part(dtype);
    size_t at = first_difference(dtype, expected->data, found.data, count);
    return at == count ? NULL
                       : kb_errorf(KB_ERR_VALUE, "its output '%s' differs, first at element %zu",
                                   name, at / parts);
}

static kb_error *check_sample(kb_tune_run *t, const kb_sample *sample)
{
    KB_TRY(run_sample(t, sample));
    for (size_t i = 0; i < output_count(t->op); i++) KB_TRY(compare(t, sample, i));
    return NULL;
}

kb_error *kb_tune_run_check(kb_tune_run *t, kb_op *op)
{
    t->op = op;
    KB_TRY(check_sample(t, &t->example));
    kb_error *err = t->varied.args ? check_sample(t, &t->varied) : NULL;
    return err ? kb_error_prefix(err, "on random data, ") : NULL;
}

kb_error *kb_tune_run_time(kb_tune_run *t, double *out_milliseconds)
{
    t->call.args = t->example.args;
    kb_timing timing = {sizeof timing};
    KB_TRY(kb_bench(t->stream, run, t, SECONDS, &timing));
    *out_milliseconds = timing.median;
    return NULL;
}

void kb_tune_run_end(kb_tune_run *t)
{
    drop_made(t);
    KB_EACH (input, t->inputs) kb_array_release(*input);
}
