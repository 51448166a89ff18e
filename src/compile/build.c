#include "compile/build.h"

#include "compile/cache.h"
#include "compile/emulated/emulated.h"
#include "compile/host/stand_ins.h"
#include "compile/macro_includes.h"
#include "compile/progress.h"
#include "compile/signatures.h"
#include "compile/toolchain.h"
#include "compile/variable_traits.h"

static const char NOTES_MAGIC[] = "KBNOTES\n";

typedef struct build {
    kb_job job;
    kb_program program; /* For the emulator, what the job compiles. */
    kb_cache_entry entry;
    kb_arena *arena; /* The caller's arena, for the result. The job's arena is scratch memory. */
    kb_binary *out;
} build;

/* Returns the cache key. Changes to compilers and system headers are caught by manifest.h. */
static kb_hash key_of(kb_job *job)
{
    static const char *const variables[] = {"CXX",
                                            "CPATH",
                                            "CPLUS_INCLUDE_PATH",
                                            "LIBRARY_PATH",
                                            "NVCC_PREPEND_FLAGS",
                                            "NVCC_APPEND_FLAGS",
                                            "NVCC_CCBIN"};
    kb_hash key = job->program->hash;
    kb_hash_add_string(&key, kb_build_id);
    kb_hash_add_string(&key, job->target->name);
    kb_hash_add_string(&key, job->target->bundled);
    kb_hash_add(&key, &job->target->is_checked, sizeof job->target->is_checked);
    kb_hash_add(&key, &job->target->is_inspected, sizeof job->target->is_inspected);
    kb_hash_add_string(&key, job->probe.text);
    kb_hash_add(&key, &job->probe.unit, sizeof job->probe.unit);
    const kb_binary *first_build = job->first_build;
    kb_hash_add_string(&key, first_build ? first_build->compiled_by : "first");
    kb_hash_add_string(&key, first_build ? first_build->runtime : NULL);
    kb_hash_add_string(&key, first_build ? first_build->deferred.nvrtc : NULL);
    if (first_build)
        kb_hash_add(&key, &first_build->cuda_version, sizeof first_build->cuda_version);
    for (size_t i = 0; i < KB_COUNT(variables); i++)
        kb_hash_add_string(&key, kb_os_variable(variables[i]));
    kb_strings cxx = kb_find_cxx(job->arena);
    kb_hash_add_string(&key, cxx.count ? cxx.items[0] : NULL);
    kb_toolchain_hash(job, &key);
    return key;
}

/* Adds absolute paths in options, as in --options-file=/path, to the dependencies. Relative paths
 * cannot refer to the user's files, since compilers run in the job's folder. */
static void depend_on_options(kb_job *job)
{
    KB_EACH (option, job->program->options)
        for (const char *at = *option; at; at = (at = strpbrk(at, "=,@")) ? at + 1 : NULL)
            if (*at == '/')
                kb_add_argument(job, &job->dependencies, kb_copy(job->arena, at, strcspn(at, ",")));
}

/* Discards a failed attempt's commands and files. */
static void start_over(kb_job *job)
{
    kb_job_end(job);
    job->folder = NULL;
}

/* Turns on the setting that a failed build's message calls for. Returns whether to retry. */
static bool enable_missing_setting(kb_job *job, const char *message)
{
    /* Plain nvcc lets two files define the same device variable, so retry with them static. */
    if (!job->separates_variables && strstr(message, "ultiple definition"))
        return job->separates_variables = true;
    bool may_adapt = job->target->is_emulated && strstr(message, "error");
    if (may_adapt && !job->needs_cuda_12 && kb_asks_for_cuda_12(job->arena, message))
        return job->needs_cuda_12 = true;
    if (may_adapt && !job->needs_sm_90 && kb_asks_for_sm_90(message))
        return job->needs_sm_90 = true;
    if (job->has_torch_macros ||
        (!strstr(message, "more than one") && !strstr(message, "ambiguous")))
        return false;
    return job->has_torch_macros = strstr(message, "c10::Half") || strstr(message, "c10::BFloat16");
}

static kb_error *compile_with(kb_job *job, kb_compiler *compiler)
{
    job->binary = (kb_binary){.target = job->target->name};
    job->dependencies.count = 0;
    job->host_constants = (kb_map){0};
    kb_error *err = compiler(job);
    if (!err || !enable_missing_setting(job, kb_error_message(err))) return err;
    kb_error_free(err);
    start_over(job);
    return compile_with(job, compiler);
}

/* If the stand-ins for a framework's headers may be why the source does not compile, this tries the
 * installed headers. If all attempts fail, the last error with the stand-ins is reported. */
static kb_error *compile_host_code(kb_job *job, kb_compiler *compiler)
{
    kb_error *reported = compile_with(job, compiler), *err = reported;
    while (err && !kb_build_was_stopped(err) && kb_stand_ins_try_another_way(job, err)) {
        if (err != reported) kb_error_free(reported);
        reported = err;
        start_over(job);
        err = compile_with(job, compiler);
    }
    if (err == reported) return err;
    if (err && !kb_build_was_stopped(err)) return kb_error_first(reported, err);
    kb_error_free(reported);
    return err;
}

/* Returns why the job goes straight to nvcc, or NULL. */
static const char *must_use_nvcc(const kb_job *job)
{
    if (kb_os_variable("KERNBIND_COMPILER")) return "the setting KERNBIND_COMPILER=nvcc";
    return job->first_build ? job->first_build->why_nvcc : NULL;
}

/* Records why a route without nvcc failed. An error about the machine, such as a missing compiler,
 * does not replace an earlier compiler's complaint about the source. */
static void note_failure(kb_job *job, kb_error *err, bool is_about_source)
{
    if (is_about_source || !job->is_rejected) {
        job->why_nvcc = kb_copy_string(job->arena, kb_error_message(err));
        job->is_rejected = kb_error_detail(err) != KB_BUILD_NEEDS_NVCC;
    }
    kb_error_free(err);
    start_over(job);
    job->stand_ins.failure = NULL;
}

static const char *short_reason(const kb_job *job)
{
    const char *line = job->is_rejected ? kb_first_error(job->arena, job->why_nvcc) : "";
    return *line ? kb_format(job->arena, "code that does not compile without it (%s)", line)
                 : job->why_nvcc;
}

/* Tries the three routes, fastest first. Only the last one's error is reported. */
static kb_error *compile_with_nvidia(kb_job *job)
{
    const char *route = "NVRTC";
    kb_error *err;
    if (!(job->why_nvcc = must_use_nvcc(job)) && (err = compile_with(job, kb_build_with_nvrtc))) {
        if (kb_os_is_interrupted()) return err;
        note_failure(job, err, true);
        route = "NVRTC and C++";
        if (!(err = compile_host_code(job, kb_build_in_halves)))
            job->why_nvcc = NULL;
        else if (kb_os_is_interrupted() || kb_build_was_stopped(err))
            return err;
        else
            note_failure(job, err, kb_halves_are_possible(job));
    }
    if (job->why_nvcc) {
        route = "nvcc";
        KB_TRY(compile_host_code(job, kb_build_with_nvcc));
        job->binary.why_nvcc = short_reason(job);
    }
    job->binary.compiled_by = route;
    return NULL;
}

static kb_error *compile_for_emulator(kb_job *job)
{
    bool is_plain = true;
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++)
        is_plain = is_plain && kb_unit_is_plain(job, unit);
    KB_TRY(is_plain ? compile_host_code(job, kb_build_plain) : compile_with_nvidia(job));
    job->binary.target = KB_EMULATED_TARGET;
    return NULL;
}

static kb_error *compile(kb_job *job)
{
    if (job->probe.is_stub) return kb_build_one_kernel(job);
    job->outline = kb_outline_of(job->arena, &job->program->snapshot);
    job->binary.target = job->target->is_gpu ? job->target->name : KB_EMULATED_TARGET;
    if (job->program->prebuilt) return kb_build_for_prebuilt(job);
    if (kb_os_is_interrupted()) return NULL; /* build_once reports the interrupt. */
    KB_TRY(job->target->is_gpu ? compile_with_nvidia(job) : compile_for_emulator(job));
    /* Record now that instances built later may have variables, which make two loads differ. */
    if (kb_templates_have_state(job))
        KB_APPEND(job->arena, job->binary.interface.imports,
                  {"templates", KB_IMPORT_STATE | KB_IMPORT_UNLISTED});
    if (!job->stand_ins.are_used) return kb_require_functions(job);
    KB_APPEND(job->arena, job->binary.interface.imports, {KB_IMPORT_STAND_INS});
    return job->has_registrars ? NULL : kb_require_functions(job);
}

/* Serialises or deserialises the facts that the cache stores with a binary, but a bundle omits. */
static void code_notes(kb_codec *codec, kb_job *job, kb_binary *binary)
{
    kb_codec_strings(codec, &job->macro_includes);
    kb_shared_symbols_code(codec, &binary->shared_symbols);
    const char **texts[] = {&binary->runtime,        &binary->compiled_by,
                            &binary->why_nvcc,       &binary->deferred.text,
                            &binary->deferred.nvrtc, &binary->deferred.kernel};
    for (size_t i = 0; i < KB_COUNT(texts); i++) {
        const char *text = *texts[i] ? *texts[i] : "";
        kb_codec_string(codec, &text);
        *texts[i] = *text ? text : NULL;
    }
    kb_codec_strings(codec, &binary->deferred.header_folders);
}

static kb_error *read_built(build *b, kb_bytes bytes)
{
    kb_codec codec;
    KB_TRY(kb_binary_read(b->arena, &bytes, b->out));
    KB_TRY(kb_codec_open(b->arena, &bytes, NOTES_MAGIC, 1, &codec));
    code_notes(&codec, &b->job, b->out);
    return NULL;
}

static kb_error *read_cached(void *context)
{
    build *b = context;
    kb_bytes bytes;
    KB_TRY(kb_cache_read(&b->entry, b->arena, &bytes));
    return read_built(b, bytes);
}

/* Any failure to read the entry counts as a cache miss. */
static bool is_cached(build *b) { return kb_succeeded(kb_arena_run(b->arena, read_cached, b)); }

static kb_error *keep_built(void *context)
{
    build *b = context;
    kb_bytes binary = kb_binary_write(b->job.arena, &b->job.binary);
    kb_codec codec = kb_codec_writer(b->job.arena);
    code_notes(&codec, &b->job, &b->job.binary);
    kb_bytes notes = kb_codec_seal(&codec, NOTES_MAGIC, 1);
    unsigned char *both = kb_alloc(b->arena, binary.size + notes.size, 1);
    memcpy(both, binary.data, binary.size);
    memcpy(both + binary.size, notes.data, notes.size);
    kb_bytes bytes = {both, binary.size + notes.size};
    kb_cache_write(&b->entry, &b->job.dependencies, bytes);
    return read_built(b, bytes);
}

static kb_error *build_once(void *context)
{
    build *b = context;
    kb_cache_lock(&b->entry);
    if (is_cached(b)) return NULL; /* Another process built it meanwhile. */
    kb_progress_begin(&b->job);
    kb_error *err = compile(&b->job);
    /* An interrupt may have made `locate` miss a tool or header, so discard even a success. */
    if (kb_os_is_interrupted()) return kb_error_first(KB_STOPPED_ERROR(" by an interrupt"), err);
    KB_TRY(err);
    depend_on_options(&b->job);
    return kb_arena_run(b->arena, keep_built, b);
}

static kb_error *run(void *context)
{
    build *b = context;
    if (b->job.target->is_emulated) {
        b->program = kb_emulated_program(b->job.arena, b->job.program);
        b->job.program = &b->program;
    }
    KB_TRY(kb_toolchain_check_settings(&b->job));
    b->entry = kb_cache_entry_for(b->job.arena, &b->job.program->callbacks, key_of(&b->job));
    if (!is_cached(b)) {
        kb_os_heed_interrupts();
        kb_error *err = kb_arena_run(b->job.arena, build_once, b);
        kb_os_end_heeding();
        KB_TRY(err);
    }
    return kb_macro_includes_validate(b->job.program, &b->job.macro_includes);
}

kb_error *kb_build(kb_arena *arena, const kb_program *program, const kb_target *target,
                   const kb_probe *probe, const kb_binary *first_build, kb_binary *out)
{
    kb_arena scratch = {0};
    jmp_buf *callers = arena->out_of_memory;
    build b = {.job = {&scratch, program, target, probe ? *probe : (kb_probe){"", 0}, first_build},
               .entry.lock = -1,
               .arena = arena,
               .out = out};
    kb_error *err = kb_arena_run(&scratch, run, &b);
    /* If `scratch` ran out of memory, its longjmp may have left `arena` with a dead handler. */
    arena->out_of_memory = callers;
    kb_job_end(&b.job);
    kb_progress_end(&b.job);
    kb_toolchain_end(&b.job);
    kb_cache_unlock(&b.entry);
    kb_arena_free(&scratch);
    return err;
}

bool kb_build_was_stopped(const kb_error *err)
{
    return kb_error_code(err) == KB_ERR_FILE || kb_error_detail(err) == KB_BUILD_STOPPED;
}
