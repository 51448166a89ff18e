/* From source files to a bundle's file. */
#include "module/module.h"

typedef struct order {
    kb_arena arena;
    const char *const *paths;
    size_t path_count;
    kb_load_options options;
    const kb_bundle_options *contents;
    const char *out_path;
    kb_result *result;
} order;

static kb_error *write_bundle(order *o, const kb_program *program)
{
    static const char *const usual[] = {"75", "80", "90", "cpu", NULL};
    if (!kb_ends_with(o->out_path, ".kb")) /* So that no slip replaces a source. */
        return kb_errorf(KB_ERR_VALUE, "a bundle's name ends in .kb, and %s does not", o->out_path);
    kb_bytes bytes;
    KB_TRY(kb_bundle_compile(&o->arena, program, o->contents, usual, NULL, &bytes));
    return kb_file_write(o->out_path, bytes.data, bytes.size);
}

static kb_error *fill_order(void *context)
{
    order *o = context;
    kb_program program;
    if (!o->path_count) return kb_errorf(KB_ERR_VALUE, "there is no file to build");
    KB_TRY(
        kb_program_init(&o->arena, o->paths, o->path_count, (kb_bytes){0}, &o->options, &program));
    if (o->out_path) KB_TRY(write_bundle(o, &program));
    KB_LIST(kb_value) files = {0};
    KB_EACH (file, program.snapshot.files)
        KB_APPEND(&o->arena, files,
                  {KB_VALUE_STRING, .as.string = {file->path, strlen(file->path)}});
    o->result =
        kb_result_new(&o->arena, (kb_value){KB_VALUE_LIST, .as.list = {files.items, files.count}});
    return NULL;
}

kb_error *kb_bundle_build(const char *const *paths, size_t path_count,
                          const kb_load_options *options, const kb_bundle_options *contents,
                          const char *out_path, kb_result **out_files)
{
    order o = {{0}, paths, path_count, kb_known_options(options), contents, out_path};
    kb_result *files;
    kb_error *err = kb_arena_run(&o.arena, fill_order, &o);
    err = kb_result_finish(&o.arena, o.result, err, &files);
    if (out_files)
        *out_files = files;
    else
        kb_result_free(files);
    return err;
}
