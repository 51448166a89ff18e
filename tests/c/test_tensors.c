/* Tensor functions through kernbind.h alone. LeakSanitizer sees any tensor that a call loses. */
#include "calls.h"

static int live_owners;

static void *allocate(void *context, kb_tensor *tensor)
{
    size_t size = tensor->dtype.bits / 8U;
    for (int32_t axis = 0; axis < tensor->ndim; axis++) size *= (size_t)tensor->shape[axis];
    if (!(*(int *)context)--) return NULL;
    live_owners++;
    return tensor->data = malloc(size);
}

static void release(void *owner)
{
    live_owners--;
    free(owner);
}

static const float *data_of(const kb_value *value)
{
    const kb_tensor *tensor = value->as.array.tensor;
    CHECK(value->kind == KB_VALUE_ARRAY);
    return (const float *)((const char *)tensor->data + tensor->byte_offset);
}

static void test_results(kb_module *module, kb_value *args, const kb_allocator *allocator)
{
    kb_function *function = find(module, "sum_and_difference");
    kb_call call = {sizeof call, args, 2, .allocator = allocator};
    kb_result *result;
    CHECK(kb_function_traits(function) == KB_FUNCTION_TENSORS);
    OK(kb_function_call(function, &call, &result));
    const kb_value *both = kb_result_value(result)->as.list.items;
    const kb_returned_tensor *sum = (const kb_returned_tensor *)both->as.array.tensor;
    CHECK(data_of(both)[3] == 8 && data_of(both + 1)[3] == 0 && sum->is_whole && !sum->argument);
    CHECK(allocator ? sum->owner == sum->tensor.data && live_owners == 2 : !sum->owner);
    kb_result_free(result);

    call.count = 1;
    OK(kb_function_call(find(module, "second_row"), &call, &result));
    CHECK(data_of(kb_result_value(result))[1] == 4);
    kb_result_free(result);
    CHECK(!live_owners);
}

int main(int count, char **arguments)
{
    CHECK(count == 2);
    kb_module *module = load(arguments[1], "../extensions/sources/tensor_functions.cu", ON_CPU);
    float data[] = {1, 2, 3, 4};
    kb_tensor x = {data, KB_MEMORY_HOST, 0, 2, FLOAT32, (int64_t[]){2, 2}};
    kb_value args[] = {ARRAY(&x), ARRAY(&x)};
    int allowed = -1;
    kb_allocator allocator = {sizeof allocator, &allowed, allocate, NULL, release, &allowed};
    test_results(module, args, NULL);
    test_results(module, args, &allocator);

    /* A program that was compiled before kb_call had an allocator. */
    kb_result *result;
    kb_call call = {offsetof(kb_call, allocator), args, 2, .allocator = &allocator};
    OK(kb_function_call(find(module, "add"), &call, &result));
    CHECK(data_of(kb_result_value(result))[0] == 2 && !live_owners);
    kb_result_free(result);

    /* One failure is retried, after the unused tensors are freed. */
    call.struct_size = sizeof call;
    allowed = 1;
    OK(kb_function_call(find(module, "sum_and_difference"), &call, &result));
    kb_result_free(result);

    kb_value failing[] = {ARRAY(&x), INT(1), {KB_VALUE_STRING, .as.string = {"exit", 4}}};
    call = (kb_call){sizeof call, failing, COUNT(failing), .allocator = &allocator};
    FAILS(kb_function_call(find(module, "give_up"), &call, &result), KB_ERR_DEVICE, "exit(3)");
    CHECK(!live_owners);
    kb_module_release(module);
    return 0;
}
