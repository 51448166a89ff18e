/* Modules whose code comes from a bundle. */
#include "module/module.h"

static kb_error *parse_bundle(kb_module *module)
{
    kb_bundle *bundle = &module->open_bundle.bundle;
    module->origin = &kb_origin_bundle;
    kb_error *err = kb_bundle_read(&module->arena, module->open_bundle.bytes, bundle);
    if (err)
        return kb_error_prefix(err, "cannot open the bundle%s%s: ", module->title ? " " : "",
                               module->title ? module->title : "");
    if (!module->title) module->title = kb_format(&module->arena, "the bundle of %s", bundle->name);
    module->program.identity = bundle->identity;
    module->program.hash = bundle->code;
    module->prefers_cpu = true;
    KB_EACH (binary, bundle->binaries) module->prefers_cpu &= !kb_target_capability(binary->target);
    return NULL;
}

kb_error *kb_refuse_compiler_options(const kb_module *module, const kb_load_options *options)
{
    const struct {
        const char *name, *const *list;
    } lists[] = {{"defines", options->defines},
                 {"include_dirs", options->include_dirs},
                 {"libraries", options->libraries},
                 {"options", options->options}};
    for (size_t i = 0; i < KB_COUNT(lists); i++)
        if (lists[i].list && *lists[i].list)
            return kb_errorf(KB_ERR_VALUE,
                             "%s is already compiled, so %s can have no effect; give them when it "
                             "is built",
                             module->title, lists[i].name);
    return NULL;
}

kb_error *kb_module_open_bundle(kb_module *module, const kb_load_options *options, void *path)
{
    kb_arena *arena = &module->arena;
    module->title = kb_copy_string(arena, path);
    KB_TRY(kb_os_read(arena, path, SIZE_MAX / 4, &module->open_bundle.bytes));
    KB_TRY(parse_bundle(module));
    const char *real = kb_os_real_path(arena, path);
    module->open_bundle.folder = real ? kb_folder_of(arena, real) : "";
    return kb_refuse_compiler_options(module, options);
}

kb_error *kb_module_open_bundle_bytes(kb_module *module, const kb_load_options *options,
                                      void *bytes)
{
    const kb_bytes *given = bytes;
    module->open_bundle =
        (kb_open_bundle){{kb_copy(&module->arena, given->data, given->size), given->size}, ""};
    KB_TRY(parse_bundle(module));
    return kb_refuse_compiler_options(module, options);
}

static bool try_open(const char *path)
{
    kb_os_library *library; /* Never closed: the loader later finds it by its soname. */
    return kb_succeeded(kb_os_library_open(path, &library));
}

bool kb_load_nvidia_library(kb_module *module, const char *name)
{
    const char *stem = kb_nvidia_stem(&module->arena, name);
    if (!stem) return false;
    kb_strings paths = kb_program_locate(&module->arena, &module->program, "library", stem);
    KB_EACH (path, paths) /* Several versions may be installed. */
        if (!kb_os_library_if_loaded(name)) try_open(*path);
    return true;
}

/* Loads one library that the bundle needs. The bundle's code is loaded from memory, so the loader
 * would not look in the bundle's folder by itself. */
static kb_error *load_needed(kb_module *module, const char *name)
{
    kb_arena *arena = &module->arena;
    const char *folder = module->open_bundle.folder;
    if (kb_os_library_if_loaded(name)) return NULL;
    if (*folder) try_open(kb_format(arena, "%s/%s", folder, name));
    if (try_open(name)) return NULL;
    bool is_nvidias = kb_load_nvidia_library(module, name);
    kb_os_library *library;
    kb_error *err = kb_os_library_open(name, &library);
    if (!err) return NULL;
    return kb_error_prefix(
        err, "it needs the library %s; %s, or put its folder in LD_LIBRARY_PATH: ", name,
        is_nvidias ? "install NVIDIA's package of it"
                   : "put it beside the bundle, with that name as its soname");
}

static kb_error *binary_for(kb_module *module, const kb_target *target, kb_binary *out)
{
    const kb_bundle *bundle = &module->open_bundle.bundle;
    const kb_binary *binary = bundle->binaries.items;
    kb_error *err = kb_bundle_choose(&module->arena, bundle, target, &binary);
    /* To inspect, any binary will do, unless arch= asked for a GPU (`driver` is then 0). */
    if (err && (!module->inspect_only || (target->is_gpu && !target->driver)))
        return kb_error_prefix(err, "cannot use %s: ", module->title);
    kb_error_free(err);
    *out = *binary;
    return NULL;
}

kb_error *kb_bundle_load_needs(kb_module *module, const kb_binary *binary)
{
    KB_EACH (name, binary->needs) {
        if (kb_map_get(&module->user_libraries.how.names, *name)) continue;
        kb_error *err = load_needed(module, *name);
        if (err) return kb_error_prefix(err, "cannot use %s: ", module->title);
    }
    return NULL;
}

static kb_error *code(kb_codec *codec, kb_module *module)
{
    kb_codec_string(codec, &module->open_bundle.folder);
    kb_codec_bytes(codec, &module->open_bundle.bytes);
    return codec->writing ? NULL : parse_bundle(module);
}

const kb_origin kb_origin_bundle = {
    "bundle", "KBLOADED", "build the bundle again with that among its instances", binary_for, code};
