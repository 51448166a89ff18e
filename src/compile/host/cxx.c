/* Compiles for the CPU: preprocesses with the stand-in headers, rewrites CUDA's syntax, and runs
 * the C++ compiler. A "watched" library is instrumented to report memory accesses to the core. */
#include "compile/host/host_code.h"
#include "compile/libc_names.h"
#include "compile/part_cache.h"
#include "compile/progress.h"
#include "guest/table.h"
#include "source/rewrite.h"

static const char *processor_flags(const kb_target *target)
{
#ifdef __x86_64__
    if (!target->bundled) return "-march=native";
    return kb_ends_with(target->name, "+avx2") ? "-march=x86-64 -mavx2 -mfma -mbmi -mbmi2"
                                               : "-march=x86-64";
#else
    return target->bundled ? "-march=armv8-a" : "-mcpu=native";
#endif
}

/* nvcc's options that are dropped for the CPU. Those in GPU_ONLY_WITH_VALUE take a value. */
static const char GPU_ONLY[] =
    "-G -lineinfo --generate-line-info -use_fast_math --use_fast_math --expt-* -expt-* "
    "--extended-lambda "
    "-extended-lambda -restrict --restrict --extra-device-vectorization -forward-unknown* "
    "--forward-unknown* -Wno-deprecated-gpu-targets -res-usage --resource-usage";
static const char GPU_ONLY_WITH_VALUE[] =
    "-arch --gpu-architecture -code --gpu-code -gencode --generate-code -maxrregcount "
    "--maxrregcount -Xptxas --ptxas-options "
    "-Xcudafe -Xnvlink -rdc --relocatable-device-code -ftz --ftz -prec-div --prec-div -prec-sqrt "
    "--prec-sqrt -fmad --fmad -t "
    "--threads -ccbin --compiler-bindir -cudart --cudart -default-stream --default-stream "
    "-diag-suppress --diag-suppress -Werror --Werror";

#define WRAPPED "clock"
static const char WRAPPED_IF_CHECKED[] =
    WRAPPED " memcpy memmove memset malloc free _Znwm _Znam _ZdlPv _ZdlPvm _ZdaPv _ZdaPvm";

static void add_users_options(kb_job *job, kb_strings *command)
{
    const kb_strings *options = &job->program->options;
    for (size_t i = 0; i < options->count; i++) {
        const char *option = options->items[i];
        size_t size = strcspn(option, "=");
        bool for_host = kb_word_in(option, size, "-Xcompiler --compiler-options"),
             is_standard = kb_word_in(option, size, "-std --std");
        if (!for_host && !is_standard && !kb_word_in(option, size, GPU_ONLY_WITH_VALUE)) {
            if (!kb_name_in(option, GPU_ONLY)) kb_add_argument(job, command, option);
            continue;
        }
        const char *value = option[size]             ? option + size + 1
                            : i + 1 < options->count ? options->items[++i]
                                                     : "";
        value = kb_replaced(job->arena, value, ",", " ");
        if (for_host) kb_add_words(job, command, value);
        if (is_standard) kb_add_argument(job, command, kb_format(job->arena, "-std=%s", value));
        if (kb_word_in(option, size, "-fmad --fmad") && kb_equal(value, "false"))
            kb_add_argument(job, command, "-ffp-contract=off");
    }
}

kb_strings kb_cxx_command(kb_host_build *build, const char *words)
{
    kb_strings command = kb_host_build_cxx(build, "-fPIC -w -Wno-narrowing");
    kb_add_argument(build->job, &command, build->uses_framework ? "-std=gnu++20" : "-std=gnu++17");
    kb_add_words(build->job, &command, words);
    add_users_options(build->job, &command);
    return command;
}

static kb_strings command_for(kb_host_build *build, const char *words)
{
    return kb_cxx_command(build, kb_format(build->job->arena,
                                           "-O3 -ffp-contract=fast -fno-math-errno %s %s",
                                           processor_flags(build->job->target), words));
}

static const char *const watching_macros[] = {"", "-DKB_WATCHED", "-DKB_WATCHED -DKB_CHECKED"};

/* Whether the user's files contain `volatile`. A volatile access may be a spin loop, or rely on a
 * warp's lockstep, so the code is then instrumented to report each one to the core. */
static bool shows_volatile(const kb_job *job)
{
    for (size_t file = 0; file < job->program->snapshot.files.count; file++)
        if (job->outline.tokenized_files[file].has_volatile) return true;
    return false;
}

static bool is_volatile(const kb_token *at)
{
    return at->size >= strlen("volatile") && strchr("v_", *at->text) &&
           kb_token_in(at, "volatile __volatile __volatile__") &&
           !kb_token_in(at - 1, "asm __asm __asm__");
}

/* Returns the alias, member or variable that a `volatile` qualifies, or NULL if that is unclear. */
static const kb_token *declared_name(const kb_token *qualifier)
{
    for (const kb_token *at = qualifier; at->kind && !strchr(";{}", *at->text); at--)
        if (kb_token_is(at, "using")) return at + 1;
    const kb_token *after = qualifier;
    while (after->kind == KB_TOKEN_WORD || (after->kind && strchr("*>:", *after->text))) after++;
    return kb_token_is(after, ";") || kb_token_is(after, "[") ? after - 1 : NULL;
}

static const kb_token *declaration_end(const kb_token *at)
{
    for (; at->kind && !kb_token_is(at, ";"); at++)
        if (kb_token_is(at, "{")) return kb_token_closer(at);
    return at;
}

/* Whether a macro, or a header outside the snapshot, adds a `volatile` that shows_volatile missed.
 * One in a system header counts only within device code, or on a name that device code uses. */
static bool hides_volatile(kb_arena *arena, const kb_tokens *tokens)
{
    KB_LIST(const kb_token *) names = {0};
    const kb_token *device_end = tokens->items;
    for (const kb_token *at = tokens->items + 1; at->kind; at++) {
        if (at->kind != KB_TOKEN_WORD) continue;
        if (at > device_end && (kb_token_is(at, "__device__") || kb_token_is(at, "__global__")))
            device_end = declaration_end(at);
        if (is_volatile(at)) {
            if (at->file != KB_FILE_SYSTEM || at < device_end) return true;
            const kb_token *name = declared_name(at);
            if (name && name->kind == KB_TOKEN_WORD && !is_volatile(name) &&
                !kb_token_is(name, "type")) /* Every type trait has a member `type`. */
                KB_APPEND(arena, names, name);
        }
        for (size_t i = 0; at < device_end && i < names.count; i++)
            if (kb_token_same(names.items[i], at)) return true;
    }
    return false;
}

/* Call this after adding the user's options: a level above -O1 would merge and move accesses. */
static void add_watching_flags(kb_job *job, kb_strings *command, bool is_clang)
{
    kb_add_words(job, command, "-gdwarf-4 -fsanitize=thread");
    kb_add_words(job, command,
                 is_clang ? "-mllvm -tsan-distinguish-volatile -mllvm "
                            "-tsan-instrument-read-before-write -mllvm "
                            "-tsan-instrument-func-entry-exit=0"
                          : "--param=tsan-distinguish-volatile=1 "
                            "--param=tsan-instrument-func-entry-exit=0");
    if (job->binary.watching != KB_WATCH_ALL) return;
    kb_add_words(job, command,
                 "-O1 -fsanitize=alignment,object-size -fno-builtin-memcpy -fno-builtin-memmove "
                 "-fno-builtin-memset");
    kb_add_words(job, command,
                 is_clang ? "-fsanitize=array-bounds,local-bounds -mllvm -enable-tail-merge=0 "
                            "-mllvm -inline-threshold=2000"
                          : "-fsanitize=bounds");
}

static kb_error *start_hooks(kb_host_build *build)
{
    kb_job *job = build->job;
    kb_strings command = kb_host_build_cxx(
        build, "-c -O2 -w -std=c++17 -fPIC -fvisibility=hidden -fno-stack-protector "
               "-ftls-model=local-dynamic "
               "kb_guest/cpu/hooks.cpp -o kb_hooks.o");
    kb_add_words(job, &command, watching_macros[job->binary.watching]);
    kb_add_argument(job, &build->linked, "kb_hooks.o");
    return kb_job_start(job, &command);
}

static kb_error *start_preprocessing(kb_host_build *build, size_t unit)
{
    kb_job *job = build->job;
    kb_strings command = command_for(
        build,
        kb_format(job->arena,
                  "-E -x c++ -D__CUDACC__ -D__CUDA_ARCH__=%d %s -isystem kb_guest/cpu "
                  "kb_unit_%zu.cu -o kb_unit_%zu.txt",
                  KB_CPU_ARCH, job->program->snapshot.unit_count > 1 ? "-DKB_SEVERAL_UNITS" : "",
                  unit, unit));
    kb_add_words(job, &command, watching_macros[job->binary.watching]);
    if (job->target->is_checked) kb_add_argument(job, &command, "-U_FORTIFY_SOURCE");
    KB_EACH (flag, build->include_flags) kb_add_argument(job, &command, *flag);
    return kb_job_start(job, &command);
}

typedef struct preprocessed {
    const char *text;
    kb_tokens tokens;
    kb_cache_entry object_entry;
} preprocessed;

/* Preprocesses and scans every unit. `out` has one element for each. */
static kb_error *preprocess(kb_host_build *build, preprocessed *out)
{
    kb_job *job = build->job;
    size_t units = job->program->snapshot.unit_count;
    for (size_t unit = 0; unit < units; unit++) KB_TRY(start_preprocessing(build, unit));
    KB_TRY(kb_job_wait(job));
    for (size_t unit = 0; unit < units; unit++) {
        kb_bytes bytes;
        KB_TRY(kb_job_read(job, kb_format(job->arena, "kb_unit_%zu.txt", unit), &bytes));
        build->decls[unit] = (kb_decls){0};
        out[unit].text = (const char *)bytes.data;
        out[unit].tokens = kb_host_build_scan(build, unit, out[unit].text, true);
        kb_hide_libc_names(&build->decls[unit], &out[unit].tokens);
    }
    return NULL;
}

static const char *stem_of(kb_job *job, size_t unit)
{
    return kb_format(job->arena, "kb_unit_%zu", unit);
}

static kb_error *compile(kb_host_build *build, size_t unit, preprocessed *source)
{
    kb_job *job = build->job;
    bool is_clang = kb_is_clang_output(source->text);
    const char *text = kb_rewrite_for_cpu(job->arena, &job->program->snapshot, source->text,
                                          &source->tokens, is_clang && job->target->is_checked);
    kb_strings command =
        command_for(build, kb_format(job->arena, "%s -pipe -c kb_unit_%zu.ii -o kb_unit_%zu.o",
                                     kb_host_build_flags(build, is_clang), unit, unit));
    if (job->binary.watching) add_watching_flags(job, &command, is_clang);
    return kb_object_start(job, stem_of(job, unit), text, &command, false, &source->object_entry);
}

kb_error *kb_build_with_cxx(kb_job *job)
{
    kb_host_build build;
    size_t units = job->program->snapshot.unit_count;
    job->binary.watching = job->target->is_checked ? KB_WATCH_ALL
                           : shows_volatile(job)   ? KB_WATCH_VOLATILE
                                                   : KB_WATCH_NONE;
    KB_TRY(kb_host_build_begin(job, &build));
    preprocessed *sources = kb_alloc(job->arena, units, sizeof *sources);
    KB_TRY(preprocess(&build, sources));
    for (size_t unit = 0; unit < units && !job->binary.watching; unit++) {
        if (!hides_volatile(job->arena, &sources[unit].tokens)) continue;
        job->binary.watching = KB_WATCH_VOLATILE;
        KB_TRY(preprocess(&build, sources)); /* Again, now with KB_WATCHED defined. */
    }
    KB_TRY(kb_host_build_start_guest(&build, "kb_guest/cpu/runtime.cpp"));
    kb_progress_step(job, "compiling for the CPU", units);
    for (size_t unit = 0; unit < units; unit++) KB_TRY(compile(&build, unit, &sources[unit]));
    if (job->binary.watching) KB_TRY(start_hooks(&build));
    KB_TRY(kb_job_wait(job));
    for (size_t unit = 0; unit < units; unit++)
        KB_TRY(kb_object_keep(job, stem_of(job, unit), &sources[unit].object_entry));
    KB_TRY(kb_host_build_read_objects(&build));
    /* NVIDIA's libraries are not linked, since they would mistake host memory for device memory. */
    kb_strings libraries = {0};
    KB_EACH (name, job->program->libraries)
        if (!kb_name_in(*name, KB_NVIDIA_LIBRARIES)) kb_add_argument(job, &libraries, *name);
    return kb_host_build_finish(&build, job->target->is_checked ? WRAPPED_IF_CHECKED : WRAPPED,
                                &libraries);
}
