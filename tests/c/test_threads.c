/* Many threads use one module at once, and race to create whatever is made at first use. */
#include <pthread.h>

#include "calls.h"

enum { THREADS = 16, ROUNDS = 20, BLOCK = 64, BLOCKS = 8, N = BLOCK * BLOCKS };

static const char SOURCE[] =
    "constexpr int STEP = 3;\n"
    "__constant__ int setting;\n"
    "template <class T> __global__ void add(T *y, const T *x, int n, int by = STEP) {\n"
    "    int i = blockIdx.x * blockDim.x + threadIdx.x;\n"
    "    if (i < n) y[i] = x[i] + by;\n"
    "}\n"
    "__global__ void mirror(int *x) {\n"
    "    __shared__ int tile[64];\n"
    "    x += blockIdx.x * 64;\n"
    "    tile[threadIdx.x] = x[threadIdx.x];\n"
    "    __syncthreads();\n"
    "    x[threadIdx.x] = tile[63 - threadIdx.x];\n"
    "}\n"
    "void launch(int *x, int threads) { mirror<<<8, threads>>>(x); }\n";

static const kb_op_options OP = {.contract = "x[n] -> y[n]"};
static kb_module *module;
static kb_op *shared_op;
static pthread_barrier_t start;

static kb_error *call(const char *name, const kb_launch *size, kb_value *args, size_t count)
{
    kb_function *function = find(module, name);
    kb_result *result;
    const char *help;
    OK(kb_function_help(function, &help));
    kb_error *err = kb_function_call(function, SIZED(kb_call, args, count, size), &result);
    kb_result_free(result);
    return err;
}

static void use_functions(int own)
{
    int x[N], y[N];
    for (int i = 0; i < N; i++) x[i] = own * N + i;
    kb_tensor in = {x, KB_MEMORY_HOST, 0, 1, INT32, (int64_t[]){N}}, out = in;
    out.data = y;
    const kb_launch size = {{BLOCKS, 1, 1}, {BLOCK, 1, 1}};
    OK(call(own % 2 ? "add" : "add<int>", &size, (kb_value[]){ARRAY(&out), ARRAY(&in), INT(N)}, 3));
    OK(call("mirror", &size, (kb_value[]){ARRAY(&out)}, 1));
    for (int i = 0; i < N; i++) CHECK(y[i ^ (BLOCK - 1)] == x[i] + 3);

    /* Every fourth thread launches too large a block. Only those threads may get the error. */
    kb_error *err = call("launch", NULL, (kb_value[]){ARRAY(&out), INT(own % 4 ? BLOCK : 2000)}, 2);
    if (own % 4)
        OK(err);
    else
        FAILS(err, KB_ERR_DEVICE, "2000");

    kb_op *op = own % 2 ? make_op(module, "add", OP) : NULL;
    kb_value args[] = {ARRAY(&in), INT(own)}, outputs[] = {ARRAY(&out)};
    OK(kb_op_run(op ? op : shared_op, SIZED(kb_op_call, args, 2, outputs, 1)));
    for (int i = 0; i < N; i++) CHECK(y[i] == x[i] + own);
    kb_op_release(op);
}

static void use_the_rest(int own)
{
    kb_variable *setting;
    kb_result *saved;
    const char *name;
    kb_op *found;
    int value;
    kb_module_variable(module, 0, &setting);
    OK(kb_variable_write(setting, (kb_value[]){INT(own * 0x01010101L)}));
    OK(kb_variable_copy(setting, &value));
    CHECK(value % 0x01010101 == 0);
    OK(kb_module_save(module, &saved));
    kb_result_free(saved);
    OK(kb_op_publish(shared_op, &name));
    OK(kb_op_published(name, strlen(name), &found));
    CHECK(found == shared_op);
    kb_op_release(found);
    kb_op_withdraw(name);
    kb_array *counts = zeros(KB_DEVICE_CPU, INT32, N);
    CHECK(!((int *)kb_array_tensor(counts)->data)[own]++);
    kb_array_release(counts);
}

static void *work(void *number)
{
    pthread_barrier_wait(&start);
    for (int round = 0; round < ROUNDS; round++) {
        use_functions((int)(intptr_t)number);
        use_the_rest((int)(intptr_t)number);
    }
    return NULL;
}

int main(void)
{
    OK(kb_module_load_source(SOURCE, sizeof SOURCE - 1, ON_CPU, &module));
    shared_op = make_op(module, "add", OP);
    pthread_t threads[THREADS];
    pthread_barrier_init(&start, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        CHECK(!pthread_create(&threads[i], NULL, work, (void *)i));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    kb_op_release(shared_op);
    kb_module_release(module);
    return 0;
}
