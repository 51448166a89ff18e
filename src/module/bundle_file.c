/* kb_bundle_build: reads the sources, compiles them into a bundle, and writes its file. */
#include "module/module.h"

typedef struct request {
    kb_arena arena;
    const char *const *paths;
    size_t path_count;
    kb_load_options options;
    const kb_bundle_options *contents;
    const char *out_path;
    kb_result *result;
} request;

static kb_error *write_bundle(request *r, const kb_program *program)
{
    static const char *const usual[] = {"75", "80", "90", "cpu", NULL};
    if (!kb_ends_with(r->out_path, ".kb")) /* So that a typo cannot overwrite a source. */
        return kb_errorf(KB_ERR_VALUE, "a bundle's name ends in .kb, and %s does not", r->out_path);
    kb_bytes bytes;
    KB_TRY(kb_bundle_compile(&r->arena, program, r->contents, usual, NULL, &bytes));
    return kb_file_write(r->out_path, bytes.data, bytes.size);
}

static kb_error *build_and_list(void *context)
{
    request *r = context;
    kb_program program;
    if (!r->path_count) return kb_errorf(KB_ERR_VALUE, "there is no file to build");
    KB_TRY(
        kb_program_init(&r->arena, r->paths, r->path_count, (kb_bytes){0}, &r->options, &program));
    if (r->out_path) KB_TRY(write_bundle(r, &program));
    KB_LIST(kb_value) files = {0};
    KB_EACH (file, program.snapshot.files)
        KB_APPEND(&r->arena, files,
                  {KB_VALUE_STRING, .as.string = {file->path, strlen(file->path)}});
    r->result =
        kb_result_new(&r->arena, (kb_value){KB_VALUE_LIST, .as.list = {files.items, files.count}});
    return NULL;
}

kb_error *kb_bundle_build(const char *const *paths, size_t path_count,
                          const kb_load_options *options, const kb_bundle_options *contents,
                          const char *out_path, kb_result **out_files)
{
    request r = {{0}, paths, path_count, kb_known_options(options), contents, out_path};
    kb_result *files;
    kb_error *err = kb_arena_run(&r.arena, build_and_list, &r);
    err = kb_result_finish(&r.arena, r.result, err, &files);
    if (out_files)
        *out_files = files;
    else
        kb_result_free(files);
    return err;
}
