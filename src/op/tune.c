/* kb_op_tune: chooses the fastest of an op's candidates, and stores the choice in the cache. */
#include <math.h>

#include "call/number.h"
#include "compile/cache.h"
#include "compile/job.h"
#include "op/tune_run.h"

static const char MAGIC[] = "KBTUNED\n";
enum { VERSION = 1 };

typedef struct tuning {
    kb_op_frame example;
    kb_op_call call;
    kb_tune_options options;
    kb_cache_entry entry;
    kb_tune_run run;
    kb_result *saved; /* The saved module if the op is stateful; else NULL. */
    kb_op *running;   /* Owned: the untuned op, and then each candidate in turn. */
    size_t winner;
    kb_op *best;
} tuning;

static kb_error *make_candidate(kb_arena *arena, const kb_op *op, const kb_candidate *candidate,
                                kb_op **out)
{
    kb_function *function = op->function;
    kb_op_options options = op->options;
    *out = NULL;
    if (candidate->parameter_count)
        KB_TRY(kb_function_specialize(function, candidate->parameters, candidate->parameter_count,
                                      &function));
    if (candidate->block) options.block = candidate->block;
    KB_LIST(kb_value) bind = {0}; /* bind=, less the parameters that the candidate fixes. */
    for (const kb_value *bound = options.bind; bound < options.bind + options.bind_count; bound++)
        if (!kb_fixed_text(function, bound->name)) KB_APPEND(arena, bind, *bound);
    options.bind = bind.items;
    options.bind_count = bind.count;
    return kb_op_create_like(function, &options, out);
}

/* Sets `t->running` to an op for `candidate`, or to an untuned op if that is NULL. A stateful op
 * gets a new copy of its module, so all candidates start alike and the user's is unchanged. */
static kb_error *prepare(tuning *t, const kb_candidate *candidate)
{
    kb_op *op = t->example.op, *restored = NULL;
    kb_op_release(t->running);
    t->running = NULL;
    if (t->saved) {
        const kb_value *saved = kb_result_value(t->saved);
        kb_load_options options = op->function->module->program.callbacks;
        kb_module *copy;
        options.struct_size = sizeof options;
        KB_TRY(kb_module_restore(saved->as.string.text, saved->as.string.size, &options, &copy));
        kb_error *err = kb_op_restore(copy, op->saved.data, op->saved.size, &restored);
        kb_module_release(copy);
        if (err) return err;
    }
    kb_error *err = make_candidate(&t->example.arena, restored ? restored : op,
                                   candidate ? candidate : &(kb_candidate){0}, &t->running);
    kb_op_release(restored);
    return err;
}

static void hash_value(kb_hash *hash, const kb_value *value, int depth)
{
    kb_hash_add(hash, &value->kind, sizeof value->kind);
    kb_hash_add_string(hash, value->name);
    if (value->kind == KB_VALUE_ARRAY) {
        const kb_tensor *tensor = value->as.array.tensor;
        size_t size = (size_t)tensor->ndim * sizeof *tensor->shape;
        kb_hash_add(hash, &tensor->dtype, sizeof tensor->dtype);
        kb_hash_add(hash, tensor->shape, size);
        if (!kb_tensor_is_dense(tensor)) kb_hash_add(hash, tensor->strides, size);
    } else if (value->kind == KB_VALUE_STRING) {
        kb_hash_add(hash, value->as.string.text, value->as.string.size);
    } else if (kb_value_is_container(value)) {
        for (size_t i = 0; depth < KB_MAX_NESTING && i < value->as.list.count; i++)
            hash_value(hash, &value->as.list.items[i], depth + 1);
    } else if (kb_value_is_number(value)) {
        kb_hash_add(hash, &value->as.u, sizeof value->as.u);
    }
}

/* Makes the cache key from the op, the kind of device, the example's sizes and the candidates. */
static kb_error *make_key(const tuning *t, kb_hash *out)
{
    const kb_op_frame *example = &t->example;
    kb_device_info device = {0};
    kb_target target;
    KB_TRY(example->device.backend->describe(example->device.ordinal, &device));
    KB_TRY(example->device.backend->target(example->device.ordinal, &target));
    *out = example->op->function->module->program.hash;
    const char *texts[] = {MAGIC, kb_build_id, example->op->name, device.name, target.name};
    for (size_t i = 0; i < KB_COUNT(texts); i++) kb_hash_add_string(out, texts[i]);
    kb_hash_add(out, &device.processors, sizeof device.processors);
    for (size_t i = 0; i < example->op->argument_count; i++)
        hash_value(out, example->arguments[i] ? example->arguments[i] : &(kb_value){0}, 0);
    for (const kb_candidate *c = t->options.candidates;
         c < t->options.candidates + t->options.count; c++) {
        kb_hash_add_string(out, c->block);
        for (size_t i = 0; i < c->parameter_count; i++) hash_value(out, &c->parameters[i], 0);
    }
    return NULL;
}

static kb_error *recall(tuning *t)
{
    kb_arena *arena = &t->example.arena;
    kb_bytes bytes;
    kb_codec codec;
    KB_TRY(kb_cache_read(&t->entry, arena, &bytes));
    KB_TRY(kb_codec_open(arena, &bytes, MAGIC, VERSION, &codec));
    KB_CODE_NUMBER(&codec, t->winner);
    if (codec.in.failed || t->winner >= t->options.count)
        return kb_errorf(KB_ERR_FILE, "it is damaged");
    KB_TRY(prepare(t, &t->options.candidates[t->winner]));
    /* The cached winner was chosen with other data, so validate it on this example. */
    return kb_tune_run_check(&t->run, t->running);
}

static void remember(tuning *t)
{
    kb_codec codec = kb_codec_writer(&t->example.arena);
    KB_CODE_NUMBER(&codec, t->winner);
    kb_cache_write(&t->entry, &(kb_strings){0}, kb_codec_seal(&codec, MAGIC, VERSION));
}

/* Fails early on the caller's own mistakes, such as a name that is not a template parameter. */
static kb_error *check_candidates(const tuning *t)
{
    const kb_op *op = t->example.op;
    if (!t->options.count) return kb_errorf(KB_ERR_VALUE, "there is no candidate to try");
    for (const kb_candidate *c = t->options.candidates;
         c < t->options.candidates + t->options.count; c++) {
        kb_function *unused;
        if (c->block && !t->example.overload->is_kernel)
            return kb_errorf(KB_ERR_VALUE, "it is a host function, which chooses its own block");
        if (c->parameter_count)
            KB_TRY(
                kb_function_specialize(op->function, c->parameters, c->parameter_count, &unused));
    }
    return NULL;
}

static kb_error *try_all(tuning *t)
{
    kb_arena *arena = &t->example.arena;
    const char *first_rejection = NULL;
    double least = INFINITY;
    for (size_t i = 0; i < t->options.count; i++) {
        double took = 0;
        kb_error *err = prepare(t, &t->options.candidates[i]);
        if (!err) err = kb_tune_run_check(&t->run, t->running);
        if (!err) err = kb_tune_run_time(&t->run, &took);
        if (!err && took < least) {
            t->winner = i;
            least = took;
        }
        if (err && kb_build_was_stopped(err)) return err;
        const char *rejection = err ? kb_copy_string(arena, kb_error_message(err)) : NULL;
        kb_error_free(err);
        if (!first_rejection) first_rejection = rejection;
        if (t->options.report) KB_TRY(t->options.report(t->options.context, i, took, rejection));
        KB_TRY(kb_stream_drain(t->run.stream)); /* After a fault, nothing more can run. */
    }
    return isfinite(least)
               ? NULL
               : kb_errorf(KB_ERR_VALUE, "every candidate was rejected; the first because %s",
                           first_rejection);
}

static kb_error *add_choice(void *context)
{
    tuning *t = context;
    kb_op *op = t->example.op;
    kb_choice *choice =
        KB_MAKE(&op->arena, kb_choice, t->example.device, t->best, atomic_load(&op->choices));
    atomic_store(&op->choices, choice);
    t->best = NULL;
    return NULL;
}

static kb_error *tune(void *context)
{
    tuning *t = context;
    kb_op *op = t->example.op;
    kb_hash key;
    KB_TRY(kb_op_frame_resolve(&t->example));
    KB_TRY(check_candidates(t));
    KB_TRY(make_key(t, &key));
    t->entry = kb_cache_entry_for(&t->example.arena, &op->function->module->program.callbacks, key);
    kb_error *err = kb_op_is_stateful(op) ? kb_module_save(op->function->module, &t->saved) : NULL;
    if (err) return kb_error_prefix(err, "candidates run on copies of the module, but ");
    KB_TRY(prepare(t, NULL));
    KB_TRY(kb_tune_run_begin(&t->run, &t->example, t->running));
    if (!kb_succeeded(recall(t))) {
        KB_TRY(try_all(t));
        remember(t);
    }
    KB_TRY(make_candidate(&t->example.arena, op, &t->options.candidates[t->winner], &t->best));
    return kb_run_locked(&op->lock, &op->arena, add_choice, t);
}

kb_error *kb_op_tune(kb_op *op, const kb_op_call *example, const kb_tune_options *options,
                     size_t *out_winner)
{
    tuning t = {0};
    kb_copy_sized(&t.options, options, sizeof t.options, options->struct_size);
    t.call =
        (kb_op_call){example->struct_size, example->args, example->count, .flags = KB_OP_UNTUNED};
    if (example->struct_size >= sizeof *example) t.call.on = example->on;
    kb_op_frame_init(&t.example, op, &t.call, false);
    kb_error *err = kb_arena_run(&t.example.arena, tune, &t);
    kb_tune_run_end(&t.run);
    kb_op_release(t.running);
    kb_op_release(t.best);
    kb_result_free(t.saved);
    kb_arena_free(&t.example.arena);
    *out_winner = t.winner;
    return err ? kb_error_prefix(err, "%s.tune(): ", op->function->name) : NULL;
}
