/* Modules whose code is a prebuilt library. */
#include "prebuilt/prebuilt.h"

#include "backend/prebuilt_loaded.h"
#include "module/module.h"

typedef struct kb_prebuilt_files { /* Open only while the module loads. */
    kb_arena scratch;
    kb_module *module;
    kb_prebuilt library;
    bool is_restored;        /* From a saved module: the file must have the saved hash. */
    const kb_error *refusal; /* The loader's error, while it is being explained. */
} files;

static kb_error *identify(void *context)
{
    files *f = context;
    kb_module *module = f->module;
    kb_prebuilt_state *prebuilt = &module->prebuilt;
    kb_program *program = &module->program;
    kb_prebuilt *library = &f->library;
    KB_TRY(kb_prebuilt_open(&f->scratch, prebuilt->path, library));
    if (f->is_restored && !kb_hash_equal(prebuilt->hash, library->hash))
        return kb_errorf(KB_ERR_VALUE,
                         "%s has changed since the module was made from it; load it again",
                         prebuilt->path);
    prebuilt->hash = library->hash;
    kb_prebuilt_find_needs(library, &program->libraries);

    module->origin = &kb_origin_prebuilt;
    module->title = prebuilt->path;
    module->prefers_cpu = !library->uses_cuda;
    kb_hash_add(&program->identity, &library->hash, sizeof library->hash);
    kb_hash_add(&program->hash, &library->hash, sizeof library->hash);
    kb_hash_add_string(&program->hash, prebuilt->path);
    return NULL;
}

static kb_error *open_files(kb_module *module, bool is_restored)
{
    files *f = module->prebuilt.files = KB_NEW(&module->arena, files);
    *f = (files){.module = module, .is_restored = is_restored};
    return kb_arena_run(&f->scratch, identify, f);
}

void kb_prebuilt_state_close(kb_prebuilt_state *prebuilt)
{
    if (!prebuilt->files) return;
    kb_prebuilt_close(&prebuilt->files->library);
    kb_arena_free(&prebuilt->files->scratch);
    prebuilt->files = NULL;
}

static kb_error *describe(files *f)
{
    kb_module *module = f->module;
    const kb_prebuilt *library = &f->library;
    kb_program program = module->program;
    program.prebuilt = library;
    kb_hash_add(&program.hash, &library->debug_hash, sizeof library->debug_hash);
    kb_hash_add_string(&program.hash, library->debug_problem);
    kb_hash_add(&program.hash, &library->uses_cuda, sizeof library->uses_cuda);
    return kb_build(&module->arena, &program,
                    &(kb_target){KB_MACHINE, .is_inspected = module->inspect_only}, NULL, NULL,
                    &module->prebuilt.binary);
}

static kb_error *inspect(void *context)
{
    files *f = context;
    kb_arena *arena = &f->module->arena;
    kb_strings problems = kb_prebuilt_problems(&f->library);
    KB_EACH (problem, problems)
        KB_APPEND(arena, f->module->prebuilt.problems, kb_copy_string(arena, *problem));
    return describe(f);
}

static kb_error *explain(void *context)
{
    files *f = context;
    /* Search again: some needed libraries may have been loaded since the first search. */
    kb_prebuilt_find_needs(&f->library, &f->module->program.libraries);
    kb_strings problems = kb_prebuilt_problems(&f->library);
    return kb_errorf(KB_ERR_UNSUPPORTED, "cannot load %s:\n%s", f->module->title,
                     problems.count ? kb_joined(&f->scratch, &problems, "\n")
                                    : kb_error_message(f->refusal));
}

kb_error *kb_prebuilt_state_explain(const kb_prebuilt_state *prebuilt, kb_error *err)
{
    files *f = prebuilt->files;
    if (!f || kb_error_code(err) != KB_ERR_UNSUPPORTED) return err;
    f->refusal = err;
    return kb_error_first(kb_arena_run(&f->scratch, explain, f), err);
}

/* The error for a CUDA library on the CPU. Lists its other problems, such as a missing driver. */
static kb_error *needs_gpu(files *f)
{
    kb_strings problems = kb_prebuilt_problems(&f->library);
    return kb_errorf(KB_ERR_UNSUPPORTED,
                     "%s uses CUDA and is already compiled, so it needs a GPU; only its source can "
                     "run on the CPU%s%s",
                     f->module->title, problems.count ? ". It also has:\n" : "",
                     kb_joined(&f->scratch, &problems, "\n"));
}

static kb_error *load(void *context)
{
    files *f = context;
    kb_module *module = f->module;
    const kb_prebuilt *library = &f->library;
    if (library->needs_gpu && !module->target.is_gpu) return needs_gpu(f);
    KB_TRY(describe(f));
    kb_prebuilt_loaded *loaded = KB_NEW(&module->arena, kb_prebuilt_loaded);
    loaded->uses_cuda = library->uses_cuda;
    static const char *const names[] = KB_RUNTIME_FUNCTIONS;
    for (size_t i = 0; library->uses_cuda && i < KB_COUNT(names); i++)
        loaded->static_runtime[i] = kb_prebuilt_runtime_function(library, names[i]);
    module->prebuilt.binary.prebuilt_loaded = loaded;
    KB_EACH (need, library->needs)
        if (!(*need)->path) kb_load_nvidia_library(module, (*need)->name);

    if (kb_prebuilt_has_static_runtime(library) && !loaded->static_runtime[KB_TAKE_ERROR])
        kb_warn(&module->program.callbacks,
                "%s is stripped and has a static CUDA runtime, so a launch that "
                "fails in it raises only if the library itself checks",
                module->title);
    return NULL;
}

static kb_error *binary_for(kb_module *module, const kb_target *target, kb_binary *out)
{
    (void)target;
    files *f = module->prebuilt.files;
    if (f) KB_TRY(kb_arena_run(&f->scratch, module->inspect_only ? inspect : load, f));
    *out = module->prebuilt.binary;
    return NULL;
}

kb_error *kb_module_open_prebuilt(kb_module *module, const kb_load_options *options, void *path)
{
    kb_arena *arena = &module->arena;
    const char *const *headers = options->headers;
    size_t count = 0;
    while (headers && headers[count]) count++;
    module->title = path;
    if (!count)
        KB_TRY(kb_refuse_compiler_options(module,
                                          &(kb_load_options){.defines = options->defines,
                                                             .include_dirs = options->include_dirs,
                                                             .options = options->options}));
    KB_TRY(kb_program_init(arena, count ? headers : (const char *[]){NULL}, count, (kb_bytes){0},
                           options, &module->program));
    KB_EACH (name, module->program.libraries)
        if (**name != '/')
            return kb_errorf(KB_ERR_VALUE,
                             "%s is already linked, so libraries= needs paths, such as ./lib%s.so",
                             module->title, *name);
    /* Resolve only the folder: if the file is a symlink, $ORIGIN is the symlink's own folder. */
    const char *folder = kb_os_real_path(arena, kb_folder_of(arena, path));
    module->prebuilt.path = folder ? kb_format(arena, "%s/%s", folder, kb_file_name(path))
                                   : kb_copy_string(arena, path);
    return open_files(module, false);
}

static kb_error *code(kb_codec *codec, kb_module *module)
{
    kb_prebuilt_state *prebuilt = &module->prebuilt;
    kb_codec_string(codec, &prebuilt->path);
    kb_codec_hash(codec, &prebuilt->hash);
    kb_program_code(codec, &module->program, 0);
    return codec->writing || codec->in.failed ? NULL : open_files(module, true);
}

const kb_origin kb_origin_prebuilt = {
    "library", "KBLINKED", "a library has only the functions and instances that it exports",
    binary_for, code};
