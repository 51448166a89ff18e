/* Ops through kernbind.h alone, and the contract parser on damaged text. */
#include "calls.h"

/* Allocates exactly the output's size, so that AddressSanitizer reports any overrun. */
static int allocate(void *context, size_t index, const kb_type *element, kb_tensor *tensor)
{
    CHECK(index == 0 && kb_type_size(element) == sizeof(float) && tensor->ndim == 1);
    *(void **)context = tensor->data = malloc((size_t)tensor->shape[0] * sizeof(float));
    return !tensor->data;
}

static void test_run(kb_module *module)
{
    kb_op *op = make_op(module, "accumulate", (kb_op_options){.contract = "y[n], x[n] -> y[n]"});
    CHECK(kb_op_item_at(op, 2)->updates == 0 && !kb_op_item_at(op, 3) && kb_op_can_capture(op));
    _Alignas(16) float data[] = {1, 2, 3, 4, 5, 6};
    float *made = NULL;
    kb_tensor first = {data, KB_MEMORY_HOST, 0, 1, FLOAT32, (int64_t[]){3}}, odd = first;
    odd.strides = (int64_t[]){-2};
    odd.byte_offset = 5 * sizeof(float);
    kb_value args[] = {ARRAY(&first), ARRAY(&odd)};
    kb_op_call call = {sizeof call, args, COUNT(args)};
    FAILS(kb_op_run(op, &call), KB_ERR_TYPE, "there is no allocator");
    call.allocate = allocate;
    call.context = (void *)&made;
    OK(kb_op_run(op, &call));
    CHECK(made[0] == 3 && made[1] == 6 && made[2] == 9 && data[0] == 1);
    free(made);

    call.outputs = &args[1];
    call.output_count = 1;
    OK(kb_op_run(op, &call));
    CHECK(data[5] == 3 && data[3] == 6 && data[1] == 9 && data[0] == 1);
    call.struct_size = 0;
    FAILS(kb_op_run(op, &call), KB_ERR_VALUE, "struct_size");
    kb_op_release(op);
}

static void test_parts_and_inference(kb_module *module)
{
    kb_value bind[] = {{KB_VALUE_STRING, .name = "line.0", .as.string = {"n + 1", 5}},
                       {KB_VALUE_FLOAT, .name = "line.1", .as.f = {0.5}}};
    kb_op *op =
        make_op(module, "clip",
                (kb_op_options){.contract = "x[*n] -> y[2 * n]", "n", .bind = bind, COUNT(bind)});
    kb_tensor unknown = {.ndim = 1, .dtype = FLOAT32, .shape = (int64_t[]){-1}};
    kb_value args[] = {ARRAY(&unknown), MEMBER("range.high", 2), MEMBER("range.low", 0)};
    kb_result *result;
    FAILS(kb_op_infer(op, SIZED(kb_op_call, args, 2), &result), KB_ERR_TYPE, "its member 'low'");
    OK(kb_op_infer(op, SIZED(kb_op_call, args, 3), &result));
    kb_op_release(op);
    const kb_value *output = kb_result_value(result)->as.list.items[0].as.list.items,
                   *length = output->as.list.items[1].as.list.items[0].as.list.items;
    CHECK(!strcmp(length[0].as.string.text, "*") && length[1].as.i == 2 &&
          !strcmp(length[2].as.list.items[0].as.string.text, "axis"));
    kb_result_free(result);
}

static void test_saving(kb_module *module)
{
    kb_op *op = make_op(module, "reverse", (kb_op_options){.contract = "x[n] -> y[n]"});
    kb_op *twin, *found;
    kb_result *saved;
    kb_module *restored;
    size_t size;
    OK(kb_module_save(module, &saved));
    const kb_value *bytes = kb_result_value(saved);
    FAILS(kb_module_restore(bytes->as.string.text, bytes->as.string.size - 1, NULL, &restored),
          KB_ERR_VALUE, "damaged");
    OK(kb_module_restore(bytes->as.string.text, bytes->as.string.size, NULL, &restored));
    kb_result_free(saved);
    const void *definition = kb_op_save(op, &size);
    OK(kb_op_restore(restored, definition, size, &twin));
    kb_module_release(restored);
    CHECK(!strcmp(kb_op_name(op), kb_op_name(twin)));
    kb_op_release(op);

    const char *name = kb_op_name(twin);
    FAILS(kb_op_published(name, strlen(name), &found), KB_ERR_NAME, "has no op reverse_");
    OK(kb_op_publish(twin, &name));
    kb_op_release(twin);
    OK(kb_op_published(name, strlen(name), &found));
    float data[] = {1, 2};
    kb_tensor x = {data, KB_MEMORY_HOST, 0, 1, FLOAT32, (int64_t[]){2}};
    kb_value arg = ARRAY(&x);
    OK(kb_op_run(found, SIZED(kb_op_call, &arg, 1, &arg, 1)));
    CHECK(data[0] == 2 && data[1] == 1);
    kb_op_release(found);
    kb_op_withdraw(name);
    FAILS(kb_op_published(name, strlen(name), &found), KB_ERR_NAME, "has no op reverse_");
}

/* Changes contracts at random. Creating the op and inferring its shapes may fail, but not crash. */
static void test_damaged_contracts(kb_module *module)
{
    static const char alphabet[] = "abcnm[],*:.()+-%/<>= 019";
    kb_function *add = find(module, "add");
    kb_tensor x = {.ndim = 2, .dtype = FLOAT32, .shape = (int64_t[]){-1, 3}};
    kb_value args[] = {ARRAY(&x), ARRAY(&x)};
    unsigned made = 0, seed = 1;
    for (int round = 0; round < 20000; round++) {
        char texts[][64] = {"a[*n, m], b[*n, 3] -> c: a.dtype[*n, cdiv(m, 2) % 5]",
                            "min(n, sm_count), sizeof(a) * m", "0 < m <= 9 and not n - 1 == 0"};
        for (int edit = 0; edit <= round % 3; edit++) {
            seed = seed * 1103515245 + 12345;
            char *text = texts[(seed >> 28) % 3];
            text[(seed >> 16) % strlen(text)] = alphabet[(seed >> 8) % (sizeof alphabet - 1)];
        }
        kb_op *op;
        kb_result *result = NULL;
        kb_error *err =
            kb_op_create(add, SIZED(kb_op_options, texts[0], texts[1], .condition = texts[2]), &op);
        if (!err) err = kb_op_infer(op, SIZED(kb_op_call, args, 2), &result);
        CHECK(!err || kb_error_code(err) <= KB_ERR_OVERFLOW);
        made += !err;
        kb_error_free(err);
        kb_result_free(result);
        kb_op_release(op);
    }
    CHECK(made > 200 && made < 10000);
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    kb_module *module = load(argv[1], "ops.cu", ON_CPU);
    test_run(module);
    test_parts_and_inference(module);
    test_saving(module);
    test_damaged_contracts(module);
    kb_module_release(module);
    return 0;
}
