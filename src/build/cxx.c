/* The CPU: preprocess against the stand-in headers, rewrite CUDA's syntax, and compile as C++. */
#include "build/library.h"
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

/* nvcc's options that mean nothing here. Those of the second list take a value. */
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
        char *value = kb_copy_string(job->arena, option[size]             ? option + size + 1
                                                 : i + 1 < options->count ? options->items[++i]
                                                                          : "");
        for (char *comma = value; (comma = strchr(comma, ','));) *comma = ' ';
        if (for_host) kb_add_words(job, command, value);
        if (is_standard) kb_add_argument(job, command, kb_format(job->arena, "-std=%s", value));
        if (kb_word_in(option, size, "-fmad --fmad") && kb_equal(value, "false"))
            kb_add_argument(job, command, "-ffp-contract=off");
    }
}

kb_strings kb_cxx_command(kb_library_build *build, const char *words)
{
    kb_strings command = kb_library_cxx(build, "-fPIC -w -Wno-narrowing");
    kb_add_argument(build->job, &command, build->uses_framework ? "-std=gnu++20" : "-std=gnu++17");
    kb_add_words(build->job, &command, words);
    add_users_options(build->job, &command);
    return command;
}

static kb_strings command_for(kb_library_build *build, const char *words)
{
    return kb_cxx_command(build, kb_format(build->job->arena,
                                           "-O3 -ffp-contract=fast -fno-math-errno %s %s",
                                           processor_flags(build->job->target), words));
}

static const char *const watching_macros[] = {"", "-DKB_WATCHED", "-DKB_WATCHED -DKB_CHECKED"};

/* A volatile access may be a spin, or may count on a warp's lockstep. Only the compiler knows
 * every one. */
static bool uses_volatile(const kb_job *job)
{
    for (size_t file = 0; file < job->program->snapshot.files.count; file++)
        if (job->outline.streams[file].has_volatile) return true;
    KB_EACH (define, job->program->defines)
        if (strstr(*define, "volatile")) return true;
    return false;
}

/* They follow the user's options. Higher optimisation would merge and move the accesses. */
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

static kb_error *start_hooks(kb_library_build *build)
{
    kb_job *job = build->job;
    kb_strings command =
        kb_library_cxx(build, "-c -O2 -w -std=c++17 -fPIC -fvisibility=hidden -fno-stack-protector "
                              "-ftls-model=local-dynamic "
                              "kb_guest/cpu/hooks.cpp -o kb_hooks.o");
    kb_add_words(job, &command, watching_macros[job->binary.watching]);
    kb_add_argument(job, &build->linked, "kb_hooks.o");
    return kb_job_start(job, &command);
}

static kb_error *preprocess(kb_library_build *build, size_t unit)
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

static kb_error *compile(kb_library_build *build, size_t unit)
{
    kb_job *job = build->job;
    kb_bytes bytes;
    KB_TRY(kb_job_read(job, kb_format(job->arena, "kb_unit_%zu.txt", unit), &bytes));
    const char *text = (const char *)bytes.data;
    bool is_clang = kb_is_clangs(text);
    kb_tokens tokens = kb_library_scan(build, unit, text, true);
    KB_TRY(kb_job_write(job, kb_format(job->arena, "kb_unit_%zu.ii", unit),
                        kb_rewrite_for_cpu(job->arena, &job->program->snapshot, text, &tokens,
                                           is_clang && job->target->is_checked)));
    kb_strings command =
        command_for(build, kb_format(job->arena, "%s -pipe -c kb_unit_%zu.ii -o kb_unit_%zu.o",
                                     kb_library_flags(build, is_clang), unit, unit));
    if (job->binary.watching) add_watching_flags(job, &command, is_clang);
    return kb_job_start(job, &command);
}

static kb_error *build_for_cpu(kb_job *job)
{
    kb_library_build build;
    size_t units = job->program->snapshot.unit_count;
    job->binary.watching = job->target->is_checked ? KB_WATCH_ALL
                           : uses_volatile(job)    ? KB_WATCH_VOLATILE
                                                   : KB_WATCH_NONE;
    KB_TRY(kb_library_begin(job, &build));
    for (size_t unit = 0; unit < units; unit++) KB_TRY(preprocess(&build, unit));
    KB_TRY(kb_job_wait(job));
    KB_TRY(kb_library_start_guest(&build, "kb_guest/cpu/runtime.cpp"));
    for (size_t unit = 0; unit < units; unit++) KB_TRY(compile(&build, unit));
    if (job->binary.watching) KB_TRY(start_hooks(&build));
    KB_TRY(kb_job_wait(job));
    KB_TRY(kb_library_read_objects(&build));
    /* NVIDIA's libraries would take host memory for device memory. Their users go without. */
    kb_strings libraries = {0};
    KB_EACH (name, job->program->libraries)
        if (!kb_name_in(*name, KB_NVIDIA_LIBRARIES)) kb_add_argument(job, &libraries, *name);
    return kb_library_finish(&build, job->target->is_checked ? WRAPPED_IF_CHECKED : WRAPPED,
                             &libraries);
}

const kb_compiler kb_compiler_cxx = {.for_gpu = false, .build = build_for_cpu};
