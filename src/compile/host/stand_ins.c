#include "compile/host/stand_ins.h"

/* For each of a framework's headers: the stand-in's folder, and what replaces the header unless
 * that folder has a file of the same name. The first row that matches counts. */
static const struct forward {
    const char *headers, *folder, *replacements;
} forwards[] = {
    {"torch/csrc/stable/* torch/csrc/inductor/*"}, /* No stand-in. */
    {"c10/util/Half* c10/util/BFloat16* c10/util/complex* c10/util/Float8* c10/macros/*", "pytorch",
     "kb_numbers.h"},
    {"ATen/cuda/* ATen/native/cuda/* c10/cuda/* THC/* torch/cuda.h", "pytorch",
     "kb_torch.h kb_cuda.h"},
    {"torch/* ATen/* c10/* pybind11/* Python.h", "pytorch", "kb_torch.h"},
    {"tensorflow/c/* tensorflow/cc/* tensorflow/lite/* tensorflow/compiler/*"}, /* No stand-in. */
    {"tensorflow/core/util/gpu_* tensorflow/core/util/cuda_*", "tensorflow", "kb_gpu_helpers.h"},
    {"tensorflow/* third_party/eigen3/* unsupported/Eigen/*", "tensorflow", "kb_tensorflow.h"},
    /* These are replaced only in a source that also includes one of TensorFlow's own headers. */
    {"Eigen/Core tsl/platform/* xla/tsl/platform/* absl/status/status.h absl/strings/str_cat.h "
     "absl/strings/str_join.h absl/strings/string_view.h absl/types/span.h absl/log/*",
     "tensorflow", "kb_tensorflow.h"},
    {"third_party/gpus/cuda/include/*", "tensorflow"}, /* CUDA's header of the same name. */
};

/* A framework's headers include much of the standard library, and sources rely on that. Each of
 * these is slow to compile, so it is included only if the source mentions one of its names. */
static const struct {
    const char *header, *names;
} standard[] = {
    {"algorithm", "min max sort stable_sort fill copy find transform clamp reverse all_of any_of "
                  "none_of for_each equal count lower_bound upper_bound swap unique"},
    {"array", "array"},
    {"atomic", "atomic"},
    {"chrono", "chrono"},
    {"complex", "complex"},
    {"deque", "deque"},
    {"functional", "function bind ref cref hash multiplies plus less greater invoke"},
    {"iomanip", "setw setprecision setfill"},
    {"iostream", "cout cerr endl ostream"},
    {"limits", "numeric_limits"},
    {"list", "list"},
    {"map", "map multimap"},
    {"memory", "shared_ptr unique_ptr make_shared make_unique weak_ptr"},
    {"mutex", "mutex lock_guard unique_lock call_once once_flag"},
    {"numeric", "accumulate iota partial_sum gcd lcm"},
    {"random", "mt19937 random_device uniform_ normal_distribution"},
    {"set", "set"},
    {"sstream", "stringstream ostringstream istringstream"},
    {"stdexcept", "runtime_error invalid_argument logic_error out_of_range domain_error"},
    {"thread", "thread this_thread"},
    {"unordered_map", "unordered_map"},
    {"unordered_set", "unordered_set"},
    {"variant", "variant"},
};

/* kb_standard.h defines KB_MENTIONS_word for each of these that the source has anywhere. The
 * stand-ins then include the matching headers of CUDA's. */
static const char CUDA_WORDS[] = "half Half bfloat16 CUDA_VERSION cublas Blas cublasLt cusparse";

static const struct forward *forward_for(const char *header)
{
    for (size_t i = 0; i < KB_COUNT(forwards); i++)
        if (kb_name_in(header, forwards[i].headers))
            return forwards[i].folder ? &forwards[i] : NULL;
    return NULL;
}

/* Returns the user's folders that have `header`, other than those of the installed framework. */
static kb_strings own_folders(kb_job *job, const char *header, const kb_strings *installed)
{
    kb_strings own = {0};
    KB_EACH (folder, job->program->system_dirs) {
        bool is_own = kb_os_is_file(kb_format(job->arena, "%s/%s", *folder, header));
        KB_EACH (other, *installed) {
            const char *real = kb_os_real_path(job->arena, *other);
            is_own &= !real || !kb_equal(real, *folder);
        }
        if (is_own) KB_APPEND(job->arena, own, *folder);
    }
    return own;
}

kb_strings kb_framework_folders(kb_job *job, const char *header)
{
    kb_strings installed = kb_program_locate(job->arena, job->program, "header", header),
               folders = own_folders(job, header, &installed);
    KB_EACH (folder, installed) KB_APPEND(job->arena, folders, *folder);
    return folders;
}

bool kb_stand_ins_suit(kb_job *job)
{
    const kb_program *program = job->program;
    bool suits = false;
    if (job->first_build) {
        KB_EACH (import, job->first_build->interface.imports)
            suits |= kb_equal(import->name, KB_IMPORT_STAND_INS);
        return suits;
    }
    if (job->stand_ins.failure || program->prebuilt) return false;
    if (kb_program_is_drop_in(job->program)) return true;
    KB_EACH (name, program->libraries)
        if (kb_is_pytorch_library(*name)) return false;
    KB_EACH (header, program->snapshot.system_includes) {
        if (!kb_is_framework_header(*header) || kb_equal(*header, "Python.h")) continue;
        kb_strings installed = {0};
        if (program->system_dirs.count)
            installed = kb_program_locate(job->arena, program, "header", *header);
        if (!forward_for(*header) || own_folders(job, *header, &installed).count) return false;
        suits = true;
    }
    return suits;
}

static bool mentions(const kb_snapshot *snapshot, const char *text)
{
    KB_EACH (file, snapshot->files)
        if (strstr(file->text, text)) return true;
    return false;
}

/* Returns the text of kb_standard.h: the build's settings, and the standard headers it needs. */
static const char *standard_header(kb_job *job)
{
    const kb_snapshot *snapshot = &job->program->snapshot;
    kb_text text = kb_text_new(job->arena);
    const char *prefix = mentions(snapshot, "namespace std") ? "" : "std::";
    bool has_cuda = false;
    for (size_t unit = 0; unit < snapshot->unit_count; unit++)
        has_cuda |= !kb_unit_is_plain(job, unit);
    kb_text_printf(&text, "#pragma once\n#define KB_HAS_CUDA %d\n", has_cuda);
    /* Always include the C library's headers, since sources use their names with no `std::`.
     * Without math.h, `abs(0.5)` would still compile, and give 0. */
    kb_text_put(&text,
                "#include <cassert>\n#include <cfloat>\n#include <climits>\n#include <cstring>\n"
                "#include <math.h>\n#include <stdlib.h>\n");
    kb_strings words = {0};
    kb_add_words(job, &words, CUDA_WORDS);
    KB_EACH (word, words)
        if (mentions(snapshot, *word)) kb_text_printf(&text, "#define KB_MENTIONS_%s\n", *word);
    for (size_t i = 0; i < KB_COUNT(standard); i++) {
        kb_strings names = {0};
        bool is_used = job->stand_ins.include_all_standard;
        kb_add_words(job, &names, standard[i].names);
        KB_EACH (name, names)
            is_used = is_used || mentions(snapshot, kb_format(job->arena, "%s%s", prefix, *name));
        if (is_used) kb_text_printf(&text, "#include <%s>\n", standard[i].header);
    }
    return text.data;
}

kb_error *kb_stand_ins_provide(kb_host_build *build)
{
    kb_job *job = build->job;
    kb_add_words(job, &build->include_flags,
                 "-isystem kb_guest/pytorch -isystem kb_guest/tensorflow -isystem kb_guest/made");
    if (job->target->is_gpu) kb_add_argument(job, &build->include_flags, "-DKB_FOR_GPU");
    KB_EACH (header, job->program->snapshot.system_includes) {
        const struct forward *forward = forward_for(*header);
        if (!forward || strstr(*header, "..")) continue;
        if (!kb_is_framework_header(*header) && !mentions(&job->program->snapshot, "tensorflow/"))
            continue;
        kb_strings names = {0};
        kb_text text = kb_text_new(job->arena);
        kb_add_words(job, &names,
                     forward->replacements ? forward->replacements : kb_file_name(*header));
        KB_EACH (name, names) kb_text_printf(&text, "#include <%s>\n", *name);
        KB_TRY(kb_job_write(job, kb_format(job->arena, "kb_guest/made/%s", *header), text.data));
    }
    return kb_job_write(job, "kb_guest/made/kb_standard.h", standard_header(job));
}

void kb_stand_ins_export(kb_job *job, const kb_decl *decl, kb_edits *edits)
{
    enum {
        UNSUITABLE = KB_DECL_TEMPLATE | KB_DECL_SPECIALIZED | KB_DECL_OF_TEMPLATE | KB_DECL_GLOBAL |
        KB_DECL_DEVICE
    };
    if (decl->kind != KB_DECL_FUNCTION || !decl->body || (decl->flags & UNSUITABLE) ||
        job->first_build || kb_program_is_drop_in(job->program) ||
        !kb_token_is(decl->name_token + 1, "("))
        return;
    /* Leave out any declaration that a macro or an #if could give another meaning. */
    const kb_token *after = kb_token_closer(decl->name_token + 1) + 1;
    if ((after != decl->body && !kb_token_is(after, "->") && !kb_token_is(after, "noexcept")) ||
        kb_outline_has_directive(&job->outline, decl->first, decl->body) ||
        (decl->end != decl->last && !kb_token_is(decl->end, ";")))
        return;
    kb_strings params = {0};
    KB_EACH (param, decl->params) KB_APPEND(job->arena, params, param->text);
    if (!strstr(kb_tokens_text(job->arena, decl->first, decl->body), "Tensor")) return;
    kb_edit_insert(job->arena, edits, kb_token_end(decl->end),
                   kb_format(job->arena, " KB_EXPORT(::%s, %s)", decl->name,
                             kb_joined(job->arena, &params, ", ")));
}

/* `file` is an index into the snapshot, or past its end. */
static void list_name(kb_job *job, const char *name, size_t file, unsigned line)
{
    kb_interface *interface = &job->binary.interface;
    kb_signature signature = kb_signature_empty();
    signature.name = signature.full_name = name;
    KB_EACH (known, interface->signatures)
        if (kb_equal(known->name, signature.name)) return;
    if (job->stand_ins.failure)
        signature.refusal =
            kb_format(job->arena, "kernbind's stand-in does not compile its source: %s",
                      job->stand_ins.failure);
    else
        signature.flags = KB_SIGNATURE_TENSORS | KB_SIGNATURE_REGISTERED;
    signature.result = kb_type_of_bytes(job->arena, 0, 1);
    signature.result_spelling = "auto";
    KB_APPEND(job->arena, signature.params, {"", signature.result, "...", "", "", ""});
    if (file < job->program->snapshot.files.count)
        signature.location =
            kb_format(job->arena, "%s:%u", job->program->snapshot.files.items[file].path, line);
    if (*signature.name) KB_APPEND(job->arena, interface->signatures, signature);
}

static const char *quoted_name(kb_arena *arena, const char *quote)
{
    return kb_copy(arena, quote + 1, strcspn(quote + 1, "\"(. "));
}

static void list_tensorflow_ops(kb_job *job, size_t file)
{
    static const char start[] = "REGISTER_OP(\"";
    unsigned line = 1;
    for (const char *at = job->program->snapshot.files.items[file].text; *at; at++) {
        line += *at == '\n';
        if (*at != *start || !kb_starts_with(at, start)) continue;
        const char *name = quoted_name(job->arena, strchr(at, '"'));
        list_name(job, kb_snake_case(job->arena, name), file, line);
    }
}

void kb_stand_ins_list_names(kb_host_build *build)
{
    kb_job *job = build->job;
    if (job->first_build || (!job->stand_ins.are_used && !job->stand_ins.failure)) return;
    for (size_t file = 0; file < job->program->snapshot.files.count; file++)
        list_tensorflow_ops(job, file);
    for (size_t unit = 0; unit < job->program->snapshot.unit_count; unit++)
        KB_EACH (decl, build->decls[unit]) {
            if (!decl->body || !kb_starts_with(kb_unqualified(decl->name), "__kb_fill_")) continue;
            for (const kb_token *at = decl->body; at + 2 < decl->last; at++)
                if (kb_token_is(at, "def") && kb_token_is(at + 1, "(") && *at[2].text == '"')
                    list_name(job, kb_unqualified(quoted_name(job->arena, at[2].text)),
                              decl->first->file, at[2].line);
        }
}

bool kb_stand_ins_try_another_way(kb_job *job, const kb_error *err)
{
    kb_stand_ins *state = &job->stand_ins;
    if (!state->are_used || kb_error_detail(err) != KB_BUILD_DOES_NOT_COMPILE) return false;
    const char *message = kb_error_message(err), *line = kb_first_error(job->arena, message);
    if (!state->include_all_standard &&
        (strstr(line, "std") || strstr(line, "incomplete type") || strstr(line, "declared") ||
         strstr(line, "is undefined") || strstr(line, "name a type")))
        return state->include_all_standard = true;
    /* The real headers take half a minute or more, and would not supply a missing semicolon. */
    bool is_syntax = strstr(line, "expected") && (strstr(line, ";") || strstr(line, "}"));
    if (job->first_build || kb_program_is_drop_in(job->program) || is_syntax) return false;
    state->failure = line;
    return true;
}
