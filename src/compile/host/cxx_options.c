/* Gives a C++ compiler those of the user's options that it accepts. */
#include "compile/host/host_code.h"

/* nvcc's options that are dropped. Those in GPU_ONLY_WITH_VALUE take a value. */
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
