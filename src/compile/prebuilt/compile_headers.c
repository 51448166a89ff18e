/* Compiles a prebuilt library's headers, with a function pointer added after each declaration. The
 * pointer's DWARF gives the function's types, and its relocation gives the function's symbol. */
#include "compile/halves/halves.h"
#include "compile/prebuilt/exports.h"

/* Defines C's keywords, since a C header is compiled as C++. */
static const char C_WORDS[] = "#define restrict __restrict\n"
                              "#define _Bool bool\n"
                              "#define _Noreturn\n"
                              "#define _Alignas alignas\n"
                              "#define _Static_assert static_assert\n"
                              "#include <stddef.h>\n";

/* NVIDIA's headers define CUDA's qualifiers away for a host compiler. Undo that, for the lexer. */
static const char QUALIFIERS[] = "#include <cuda_runtime.h>\n"
                                 "#include <device_launch_parameters.h>\n"
                                 "#undef __global__\n"
                                 "#undef __device__\n"
                                 "#undef __host__\n";

/* With `as_cuda`, the headers are read as nvcc reads them for the host. Otherwise they are C++. */
static kb_error *preprocess(kb_host_build *build, const kb_strings *folders, bool as_cuda,
                            char **out_text)
{
    kb_job *job = build->job;
    kb_arena *arena = job->arena;
    bool needs_cuda = job->program->prebuilt->uses_cuda && folders->count && !as_cuda;
    const char *prelude = kb_format(arena, "%s%s", needs_cuda ? QUALIFIERS : "", C_WORDS);
    kb_text text = kb_text_new(arena);
    kb_text_put(&text, kb_job_unit_text(job, 0, prelude));
    for (size_t file = 1; file < job->program->snapshot.unit_count; file++)
        kb_text_printf(&text, "#include \"%s\"\n", kb_snapshot_copy_name(arena, file));
    KB_TRY(kb_job_write(job, "kb_unit_all.cu", text.data));

    kb_strings command = kb_cxx_command(build, "-E -x c++ kb_unit_all.cu -o kb_headers.txt");
    if (as_cuda) kb_add_host_half_macros(job, &command);
    KB_EACH (flag, build->include_flags) kb_add_argument(job, &command, *flag);
    KB_EACH (folder, *folders)
        kb_add_argument(job, &command, kb_format(arena, "-isystem%s", *folder));
    kb_bytes bytes;
    KB_TRY(kb_job_run(job, &command));
    KB_TRY(kb_job_read(job, "kb_headers.txt", &bytes));
    *out_text = (char *)bytes.data;
    return NULL;
}

/* Blanks the parentheses in `int (f)(void)`, which C headers use to avoid expanding a macro f. */
static void unbracket_names(const kb_export_table *table, char *text)
{
    const kb_snapshot *snapshot = &table->draft.job->program->snapshot;
    kb_tokens tokens =
        kb_tokenize_preprocessed(table->arena, snapshot, text, false, &(kb_strings){0});
    for (const kb_token *at = tokens.items + 1; at->kind; at++) {
        if (at->kind != KB_TOKEN_WORD || !kb_token_is(at - 1, "(") || !kb_token_is(at + 1, ")") ||
            !kb_token_is(at + 2, "(") ||
            !kb_map_get(&table->by_symbol, kb_copy(table->arena, at->text, at->size)))
            continue;
        text[at[-1].text - text] = text[at[1].text - text] = ' ';
    }
}

/* Whether `decl` declares a single function that has a symbol, and does so in its own scope. */
static bool can_be_pointed_to(const kb_decl *decl)
{
    if ((decl->flags &
         (KB_DECL_TEMPLATE | KB_DECL_OF_TEMPLATE | KB_DECL_SPECIALIZED | KB_DECL_CONSTEXPR)) ||
        kb_token_is(decl->name_token - 1, "::") || kb_token_is(decl->last - 1, "delete"))
        return false;
    if (decl->flags & KB_DECL_MEMBER ? decl->body != NULL : decl->flags & KB_DECL_STATIC)
        return false;
    for (const kb_token *at = decl->first; at < decl->name_token; at++) {
        if (kb_token_in(at, "inline __inline*") || kb_token_is(at, ",")) return false;
        if (kb_token_is(at, "(")) at = kb_token_closer(at);
        if (kb_token_is(at, "<") && kb_token_angle_closer(at)) at = kb_token_angle_closer(at);
    }
    return true;
}

static const char *trailing_result(kb_arena *arena, const kb_decl *decl)
{
    const kb_token *end = decl->body ? decl->body : decl->last,
                   *arrow = kb_token_closer(decl->name_token + 1);
    while (arrow < end && !kb_token_is(arrow, "->")) arrow++;
    return arrow < end ? kb_tokens_text(arena, arrow, end) : "";
}

static const char *pointer_to(kb_arena *arena, const kb_decl *decl, size_t number)
{
    kb_strings params = {0};
    KB_EACH (param, decl->params) KB_APPEND(arena, params, param->text);
    return kb_format(
        arena, " __attribute__((used)) %s%s (*" KB_DECLARED_POINTER "%zu)(%s) %s = &%s;",
        decl->flags & KB_DECL_MEMBER ? "static inline " : "", decl->result, number,
        kb_joined(arena, &params, ", "), trailing_result(arena, decl), kb_unqualified(decl->name));
}

/* Removes a function's body. A source file may be given as a header, and need not compile here. */
static void drop_body(kb_arena *arena, const kb_decl *decl, kb_edits *edits)
{
    bool is_deduced = strstr(decl->result, "auto") && !*trailing_result(arena, decl);
    if (!decl->body || (decl->flags & KB_DECL_CONSTEXPR) || is_deduced) return;
    bool must_be_defined =
        (decl->flags & KB_DECL_TEMPLATE) || kb_token_is(decl->name_token - 1, "::");
    kb_edit_replace(arena, edits, decl->body->text, kb_token_end(decl->last),
                    must_be_defined ? "{ __builtin_unreachable(); }" : ";");
    for (const kb_token *at = decl->first; at < decl->name_token; at++)
        if (kb_token_is(at, "__global__"))
            kb_edit_replace(arena, edits, at->text, kb_token_end(at), "");
}

static const char *with_pointers(const kb_export_table *table, const kb_decls *decls,
                                 const char *text)
{
    kb_arena *arena = table->arena;
    kb_edits edits = {0};
    KB_EACH (decl, *decls) {
        if (decl->kind != KB_DECL_FUNCTION) continue;
        drop_body(arena, decl, &edits);
        if (kb_map_get(&table->by_name, decl->name) && can_be_pointed_to(decl))
            kb_edit_insert(arena, &edits, kb_token_end(decl->last),
                           pointer_to(arena, decl, (size_t)(decl - decls->items)));
    }
    return kb_edits_apply(arena, &edits, text);
}

static const char *without_qualifiers(kb_arena *arena, const char *text, const kb_tokens *tokens)
{
    kb_edits edits = {0};
    KB_EACH (token, *tokens)
        if (token->kind == KB_TOKEN_WORD && kb_token_in(token, "__global__ __device__ __host__"))
            kb_edit_replace(arena, &edits, token->text, kb_token_end(token), "");
    return kb_edits_apply(arena, &edits, text);
}

static kb_error *compile(const kb_export_table *table, kb_host_build *build,
                         const kb_strings *folders, bool as_cuda, kb_elf *out)
{
    kb_job *job = build->job;
    kb_arena *arena = job->arena;
    const kb_snapshot *snapshot = &job->program->snapshot;
    char *written;
    KB_TRY(preprocess(build, folders, as_cuda, &written));
    unbracket_names(table, written);
    build->decls[0].count = 0;
    kb_host_build_scan(build, 0, written, false);
    const char *text = with_pointers(table, &build->decls[0], written);
    kb_tokens tokens = kb_tokenize_preprocessed(arena, snapshot, text, true, &(kb_strings){0});
    KB_TRY(kb_job_write(job, "kb_headers.ii",
                        as_cuda ? kb_host_half_of(arena, text, &tokens).text
                                : without_qualifiers(arena, text, &tokens)));

    /* Export only the pointers, so that other code is dropped along with its undefined symbols. */
    KB_TRY(
        kb_job_write(job, "kb_headers.map", "{ global: *" KB_DECLARED_POINTER "*; local: *; };"));
    kb_strings command =
        kb_cxx_command(build, kb_host_build_flags(build, kb_is_clang_output(text)));
    kb_add_words(
        job, &command,
        "-O0 -pipe -shared -nodefaultlibs kb_headers.ii -o kb_headers.so "
        "-Wl,--gc-sections,--version-script=kb_headers.map,--compress-debug-sections=none");
    KB_TRY(kb_job_run(job, &command));
    return kb_job_read_elf(job, "kb_headers.so", out);
}

/* Tries the headers as C++ first. Some have device code, and compile only as CUDA. */
kb_error *kb_exports_compile_headers(const kb_export_table *table, kb_host_build *build,
                                     kb_elf *out)
{
    kb_job *job = build->job;
    kb_strings folders = kb_cuda_header_folders(job->arena, job->program, NULL, 0);
    if (!kb_folder_with(job->arena, &folders, "crt/host_config.h")) folders.count = 0;
    kb_error *first = compile(table, build, &folders, false, out);
    if (!first || !folders.count || !table->library->uses_cuda) return first;
    const char *message = kb_copy_string(job->arena, kb_error_message(first));
    int detail = kb_error_detail(first);
    kb_error_free(first);
    kb_error *err = compile(table, build, &folders, true, out);
    /* Report the first error, except for a .cu or .cuh: device code always fails the first try. */
    if (!err || strstr(kb_file_name(job->program->snapshot.files.items[0].path), ".cu")) return err;
    kb_error_free(err);
    return KB_BUILD_ERROR(detail, "%s", message);
}
