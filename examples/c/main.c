/* Loads saxpy.cu, or a bundle of it, and runs its kernel as an op: on a GPU if there is one. */
#include <kernbind.h>
#include <stdio.h>

enum { LENGTH = 4 };

static kb_error *run(kb_op *op)
{
    float x[LENGTH] = {1, 2, 3, 4}, y[LENGTH] = {10, 20, 30, 40}, z[LENGTH] = {0};
    int64_t shape[] = {LENGTH};
    kb_dtype float32 = kb_dtype_named("float32");
    kb_tensor tensors[] = {{.data = x, KB_MEMORY_HOST, .ndim = 1, float32, shape},
                           {.data = y, KB_MEMORY_HOST, .ndim = 1, float32, shape},
                           {.data = z, KB_MEMORY_HOST, .ndim = 1, float32, shape}};

    /* The arguments: the contract's inputs, then each scalar that no dimension sets. */
    kb_value args[] = {{KB_VALUE_ARRAY, .as.array.tensor = &tensors[0]},
                       {KB_VALUE_ARRAY, .as.array.tensor = &tensors[1]},
                       {KB_VALUE_FLOAT, .name = "a", .as.f = {2}}};
    kb_value output = {KB_VALUE_ARRAY, .as.array.tensor = &tensors[2]};
    kb_op_call call = {sizeof call, .args = args, .count = 3, .outputs = &output,
                       .output_count = 1};
    kb_error *err = kb_op_run(op, &call);
    if (!err) printf("%g %g %g %g\n", z[0], z[1], z[2], z[3]);
    return err;
}

int main(int argc, char **argv)
{
    const char *path = argc > 1 ? argv[1] : "saxpy.cu";
    kb_op_options options = {sizeof options, .contract = "x[*n], y[*n] -> z[*n]"};
    kb_module *module = NULL;
    kb_function *function = NULL;
    kb_op *op = NULL;
    kb_error *err;

    if ((err = kb_module_load(&path, 1, NULL, &module))) goto done;
    if ((err = kb_module_find(module, "saxpy", &function))) goto done;
    if ((err = kb_op_create(function, &options, &op))) goto done;
    printf("on %s\n", kb_module_device(module));
    err = run(op);
done:
    kb_op_release(op);
    kb_module_release(module);
    if (!err) return 0;
    fprintf(stderr, "%s\n", kb_error_message(err));
    kb_error_free(err);
    return 1;
}
