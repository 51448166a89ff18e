/* The runtime from C alone, on the default device. */
#include "calls.h"

enum { N = 8 };

static int device, releases;

static void read_into(kb_array *array, void *out)
{
    const kb_tensor *own = kb_array_tensor(array);
    kb_tensor host = {out, KB_MEMORY_HOST, 0, own->ndim, own->dtype, own->shape};
    OK(kb_array_read(array, &(kb_value)ARRAY(&host), NULL));
}

/* Launches the kernel `name`, after setting args[0] to `array`. */
static kb_error *launch(kb_module *module, const char *name, kb_launch size, kb_stream *on,
                        kb_array *array, kb_value *args, size_t count)
{
    kb_function *function = find(module, name);
    kb_result *result;
    OK(kb_array_value(array, on, &args[0]));
    kb_error *err =
        kb_function_call(function, SIZED(kb_call, args, count, &size, .on = on), &result);
    kb_result_free(result);
    return err;
}

static void count_release(void *unused)
{
    (void)unused;
    releases++;
}

static kb_error *fail(void *cause)
{
    return kb_error_create("it went wrong", cause, count_release);
}

static kb_error *count_call(void *count)
{
    ++*(int *)count;
    return NULL;
}

static void test_streams_and_events(void)
{
    kb_stream *stream;
    kb_event *events[2];
    kb_timing timing = {sizeof timing};
    double milliseconds = -1;
    int calls = 0;
    OK(kb_stream_create(device, &stream));
    OK(kb_stream_record(stream, &events[0]));
    for (int i = 0; i < 2; i++) OK(kb_stream_call(stream, fail, count_release, &events[i]));
    OK(kb_stream_record(stream, &events[1]));
    OK(kb_event_elapsed(events[0], events[1], &milliseconds));
    kb_error *err = kb_stream_synchronize(stream);
    CHECK(milliseconds >= 0 && kb_error_cause(err) == &events[0] && releases == 2);
    CHECK(kb_error_cause(kb_error_next(err)) == &events[1]);
    FAILS(err, KB_ERR_CALLBACK, "it went wrong");
    CHECK(releases == 4);
    OK(kb_bench(stream, count_call, &calls, 0.01, &timing));
    CHECK(timing.calls > 0 && timing.calls < calls);
    kb_stream_release(stream);
    for (int i = 0; i < 2; i++) kb_event_release(events[i]);
}

static void test_a_graph_keeps_all_it_uses(const char *folder)
{
    kb_module *module = load(folder, "streams.cu", NULL);
    kb_array *sum = zeros(device, FLOAT32, N), *x = zeros(device, FLOAT32, N), *backwards;
    kb_graph *graph;
    int calls = 0;
    float found[N] = {0};
    OK(kb_array_view(x, N - 1, 1, &(int64_t){N}, &(int64_t){-1}, &backwards));
    OK(kb_graph_begin(device, &graph));
    kb_stream *own = kb_graph_stream(graph);
    kb_value args[] = {{0}, INT(2), INT(3)};
    OK(launch(module, "add_to", (kb_launch){{1, 1, 1}, {N, 1, 1}}, own, x, args, 3));
    OK(kb_array_copy(sum, backwards, own));
    OK(kb_stream_call(own, count_call, NULL, &calls));
    FAILS(kb_stream_synchronize(own), KB_ERR_VALUE, "cannot capture a wait");
    OK(kb_graph_end(graph));
    FAILS(kb_array_copy(sum, x, own), KB_ERR_VALUE, "its capture has ended");
    kb_module_release(module);
    kb_array_release(x);
    kb_array_release(backwards);
    OK(kb_memory_release());
    for (int i = 0; i < 2; i++) OK(kb_graph_launch(graph, NULL));
    kb_graph_release(graph);
    read_into(sum, found);
    CHECK(found[0] == 0 && found[N - 1] == 6 && calls == 2);
    kb_array_release(sum);
}

static void test_a_texture(const char *folder)
{
    kb_module *module = load(folder, "textures.cu", NULL);
    kb_array *texels = zeros(device, FLOAT32, 2), *out = zeros(device, FLOAT32, 1);
    kb_texture *texture;
    float data[] = {2, 4}, found = 0;
    kb_tensor host = {data, KB_MEMORY_HOST, 0, 1, FLOAT32, &(int64_t){2}};
    OK(kb_array_write(texels, &(kb_value)ARRAY(&host), NULL));
    OK(kb_texture_create(texels, SIZED(kb_texture_options, KB_TEXTURE_LINEAR), &texture));
    kb_array_release(texels);
    kb_value members[] = {{KB_VALUE_TEXTURE, .name = "texture", .as.address = texture},
                          MEMBER("gain", 3)};
    kb_value args[] = {{0}, {KB_VALUE_RECORD, .as.list = {members, 2}}, INT(0)};
    OK(launch(module, "late", (kb_launch){{1, 1, 1}, {1, 1, 1}}, NULL, out, args, 3));
    kb_texture_release(texture);
    read_into(out, &found);
    CHECK(found == 6);
    kb_array_release(out);
    kb_module_release(module);
}

static void test_grids_that_wait(const char *folder)
{
    kb_module *children = load(folder, "children.cu", NULL),
              *cooperative = load(folder, "cooperative.cu", NULL);
    kb_array *x = zeros(device, INT32, N);
    int32_t found[N] = {0};
    OK(launch(children, "fill_then_sum", (kb_launch){{N - 1, 1, 1}, {1, 1, 1}}, NULL, x,
              (kb_value[]){{0}, INT(N - 1)}, 2));
    OK(launch(cooperative, "rotate", (kb_launch){{N / 2, 1, 1}, {2, 1, 1}}, NULL, x,
              (kb_value[]){{0}, INT(2)}, 2));
    read_into(x, found);
    CHECK(found[0] == 2 && found[N - 3] == 21);
    kb_array_release(x);
    kb_module_release(children);
    kb_module_release(cooperative);
}

static void test_tuning(const char *folder)
{
    kb_module *module = load(folder, "tuning.cu", NULL);
    size_t winner;
    float data[100] = {0};
    kb_tensor x = {data, KB_MEMORY_HOST, 0, 1, FLOAT32, &(int64_t){100}};
    kb_candidate candidates[] = {{"128"}, {"64"}, {"0"}};
    kb_kernel_facts facts = {sizeof facts};
    OK(kb_function_facts(find(module, "small_blocks"), 64, 0, &facts));
    CHECK(facts.blocks_per_processor > 1 && facts.max_threads == 1024);
    kb_op *op =
        make_op(module, "small_blocks", (kb_op_options){.contract = "x[n] -> y[n]", .block = "32"});
    for (int pass = 0; pass < 2; pass++) { /* The second pass finds the winner in the cache. */
        OK(kb_op_tune(op, SIZED(kb_op_call, &(kb_value)ARRAY(&x), 1),
                      SIZED(kb_tune_options, candidates, 3), &winner));
        CHECK(winner == 1);
    }
    kb_op_release(op);
    kb_module_release(module);
}

int main(int argc, char **argv)
{
    kb_device_info info = {sizeof info};
    kb_array *array;
    CHECK(argc == 2);
    OK(kb_device_choose(NULL, &device));
    OK(kb_device_describe(device, &info));
    FAILS(kb_device_describe(kb_gpu_count(), &info), KB_ERR_DEVICE, "cannot be used");
    FAILS(kb_array_create(SIZED(kb_array_options, &info.memory, 1, FLOAT32, NULL, device), &array),
          KB_ERR_MEMORY, "out of memory on");
    test_streams_and_events();
    test_a_graph_keeps_all_it_uses(argv[1]);
    test_a_texture(argv[1]);
    test_grids_that_wait(argv[1]);
    test_tuning(argv[1]);
    OK(kb_memory_release());
    return 0;
}
