/* kernbind.h, used as a C program would: no Python, and nothing internal. */
#include "calls.h"

static const char *sources;
static const kb_launch single = {{1, 1, 1}, {1, 1, 1}};

#define LIST(values) {KB_VALUE_LIST, .as.list.items = (values), .as.list.count = COUNT(values)}
#define CALL(module, name, launch, args, out) call(module, name, launch, args, COUNT(args), out)

/* `out_result` may be NULL. */
static kb_error *call(kb_module *module, const char *name, const kb_launch *launch, kb_value *args,
                      size_t count, kb_result **out_result)
{
    kb_result *result;
    kb_error *err =
        kb_function_call(find(module, name), SIZED(kb_call, args, count, launch), &result);
    if (out_result)
        *out_result = result;
    else
        kb_result_free(result);
    return err;
}

static void test_launchers(void)
{
    kb_module *module = load(sources, "launchers.cu", ON_CPU);
    CHECK(!strcmp(kb_module_device(module), "cpu"));
    float x[300];
    for (int i = 0; i < 300; i++) x[i] = (float)i;
    kb_tensor tensor = {x, KB_MEMORY_HOST, 0, 1, FLOAT32, (int64_t[]){300}};
    kb_value add[] = {ARRAY(&tensor), ARRAY(&tensor), ARRAY(&tensor), INT(300)};
    OK(CALL(module, "add", NULL, add, NULL));
    OK(CALL(module, "add_kernel", (&(kb_launch){{3, 1, 1}, {128, 1, 1}}), add, NULL));
    CHECK(x[299] == 4 * 299 && (add[0].flags & KB_VALUE_WRITTEN) &&
          !(add[1].flags & KB_VALUE_WRITTEN));
    tensor.dtype.code = KB_DTYPE_INT;
    FAILS(CALL(module, "add", NULL, add, NULL), KB_ERR_TYPE, "needs float32, got int32");

    kb_result *result;
    kb_value quotient[] = {INT(0)}, rest[] = {INT(0)},
             divide[] = {INT(17), INT(5), LIST(quotient), LIST(rest)};
    OK(CALL(module, "divide", NULL, divide, &result));
    CHECK(quotient[0].as.i == 3 && rest[0].as.i == 2 && (rest[0].flags & KB_VALUE_REPLACED) &&
          !kb_result_pending(result));
    kb_result_free(result);

    kb_value one[] = {INT(1)};
    OK(CALL(module, "greeting", NULL, one, &result));
    CHECK(!strcmp(kb_result_value(result)->as.string.text, "h\xc3\xa9llo"));
    kb_result_free(result);
    FAILS(CALL(module, "exits", NULL, one, NULL), KB_ERR_DEVICE, "exit(1)");
    FAILS(CALL(module, "takes_vector", NULL, one, NULL), KB_ERR_UNSUPPORTED, "std::vector");
    FAILS(call(module, "needs_variable", NULL, NULL, 0, NULL), KB_ERR_UNSUPPORTED,
          "variable_elsewhere");
    kb_module_release(module);
}

static void test_templates_and_variables(void)
{
    kb_module *module = load(sources, "names.cu", ON_CPU);
    kb_function *function, *fixed;
    kb_result *result;
    FAILS(kb_module_find(module, "wiegh", &function), KB_ERR_NAME, "did you mean 'weigh'");
    OK(kb_function_specialize(find(module, "shaped"), (kb_value[]){MEMBER("ROWS", 2)}, 1, &fixed));
    kb_value out[] = {INT(0), INT(0), INT(0), INT(0)}, args[] = {LIST(out)};
    OK(kb_function_call(fixed, SIZED(kb_call, args, 1, &single), &result));
    CHECK(out[0].as.i == 42 && out[3].as.i == 4);
    kb_result_free(result);
    const char *help;
    OK(kb_function_help(fixed, &help));
    CHECK(strstr(help, "with ROWS = 2"));

    kb_value overloaded[] = {LIST(out), {KB_VALUE_FLOAT}};
    OK(CALL(module, "pick", &single, overloaded, NULL));
    CHECK(out[0].as.i == 13);

    kb_variable *variable;
    for (size_t i = 0; strcmp(kb_module_variable(module, i, &variable), "range") != 0;) i++;
    kb_value members[] = {MEMBER("high", 9), MEMBER("low", 4)};
    OK(kb_variable_write(variable, &(kb_value){KB_VALUE_RECORD, .as.list = {members, 2}}));
    int range[2];
    OK(kb_variable_copy(variable, range));
    CHECK(range[0] == 4 && range[1] == 9 &&
          kb_type_size(kb_variable_type(variable)) == sizeof range);
    OK(kb_variable_read(variable, &result));
    CHECK(kb_result_value(result)->as.list.items[1].as.i == 9);
    kb_result_free(result);
    kb_module_release(module);
}

static void test_bundles(void)
{
    char path[4096];
    snprintf(path, sizeof path, "%s/../stored/version_1.kb", sources);
    static char bytes[1 << 17];
    FILE *file = fopen(path, "rb");
    CHECK(file);
    size_t size = fread(bytes, 1, sizeof bytes, file);
    fclose(file);
    kb_module *module;
    FAILS(kb_module_load_bundle(bytes, size - 1, ON_CPU, &module), KB_ERR_VALUE, "cut short");
    OK(kb_module_load_bundle(bytes, size, ON_CPU, &module));
    memset(bytes, 0, size);
    kb_value out[] = {INT(0)}, args[] = {LIST(out)};
    OK(CALL(module, "fill<signed, 4>", &single, args, NULL));
    CHECK(out[0].as.i == 4);
    kb_function *absent;
    FAILS(kb_module_find(module, "fill<int, 5>", &absent), KB_ERR_NAME, "build the bundle again");
    kb_module_release(module);

    /* A module saved as compiled code has the instances used so far, and those in `instances`. */
    static const char source[] = "template <int N> __global__ void f(int *x, int m = 2 * N) "
                                 "{ *x = N + m; }";
    OK(kb_module_load_source(source, sizeof source - 1, ON_CPU, &module));
    OK(CALL(module, "f<1>", &single, args, NULL));
    kb_result *saved;
    kb_bundle_options contents = {sizeof contents, .instances = (const char *[]){"f<2>", NULL}};
    OK(kb_module_save_compiled(module, &contents, &saved));
    kb_module_release(module);
    const kb_value *text = kb_result_value(saved);
    OK(kb_module_restore(text->as.string.text, text->as.string.size, NULL, &module));
    kb_result_free(saved);
    OK(CALL(module, "f<2>", &single, args, NULL));
    CHECK(out[0].as.i == 6);
    OK(CALL(module, "f<1>", &single, args, NULL));
    CHECK(out[0].as.i == 3);
    FAILS(kb_module_find(module, "f<3>", &absent), KB_ERR_NAME, "has no f<3>");
    kb_module_release(module);
}

static void test_barriers(void)
{
    kb_module *module = load(sources, "cpu_only.cu", ON_CPU);
    kb_value total[] = {INT(0)}, args[] = {LIST(total)};
    FAILS(CALL(module, "deadlocks", (&(kb_launch){{8, 1, 1}, {64, 1, 1}}), args, NULL),
          KB_ERR_DEVICE, "deadlock");
    total[0] = (kb_value)INT(0);
    OK(CALL(module, "count_threads", (&(kb_launch){{2, 1, 1}, {1024, 1, 1}}), args, NULL));
    CHECK(total[0].as.u == 1019 * (2 * 1019000000ULL + 1000));
    kb_module_release(module);
}

static void test_wrong_sources(void)
{
    static const char source[] = "\n__global__ void k() { oops; }";
    kb_module *module;
    FAILS(kb_module_load_source(source, sizeof source - 1, ON_CPU, &module), KB_ERR_COMPILE,
          "<source>(2)");
    CHECK(!module);
    FAILS(kb_module_load((const char *[]){"absent.cu"}, 1, NULL, &module), KB_ERR_FILE,
          "absent.cu");
}

int main(int argc, char **argv)
{
    CHECK(argc == 2);
    sources = argv[1];
    test_launchers();
    test_templates_and_variables();
    test_bundles();
    test_barriers();
    test_wrong_sources();
    return 0;
}
