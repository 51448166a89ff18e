/* Loads a device build's code, and the user's own libraries that it needs. Each library is loaded
 * from a copy, which modules share until the library's file changes: see prebuilt/copies.h. */
#include "backend/host_code.h"
#include "module/module.h"
#include "prebuilt/copies.h"

typedef struct loading {
    kb_arena scratch;
    kb_module *module;
    kb_device_build *build;
    kb_prebuilt root; /* Describes the build's host code, for finding the libraries it needs. */
    kb_host_load load;
    KB_LIST(kb_library_group *) held; /* The library group of each copy, new or reused. */
    kb_error *error;
} loading;

static bool needs_only_runtimes(kb_arena *arena, const kb_binary *binary)
{
    KB_EACH (name, binary->needs)
        if (!kb_name_in(kb_file_name(*name), KB_RUNTIME_LIBRARIES) &&
            !kb_nvidia_stem(arena, kb_file_name(*name)))
            return false;
    return true;
}

/* Fills `l->root`. For a prebuilt library, the root is its thunks, which depend on the library. */
static void describe_root(loading *l)
{
    kb_arena *arena = &l->scratch;
    const kb_module *module = l->module;
    const kb_binary *binary = &l->build->binary;
    kb_shared_file *file = &l->root.file;
    *file = (kb_shared_file){module->title, module->title};
    if (binary->prebuilt_loaded) {
        KB_EACH (path, module->program.libraries) KB_APPEND(arena, file->dynamic.needed, *path);
        KB_APPEND(arena, file->dynamic.needed, module->prebuilt.path);
        return;
    }
    kb_strings folders = {0};
    KB_EACH (folder, module->program.library_dirs) KB_APPEND(arena, folders, *folder);
    KB_EACH (name, module->program.libraries)
        if (**name == '/') KB_APPEND(arena, folders, kb_folder_of(arena, *name));
    if (module->open_bundle.folder && *module->open_bundle.folder)
        KB_APPEND(arena, folders, module->open_bundle.folder);
    file->dynamic = (kb_dynamic){binary->needs,
                                 .rpath = folders.count ? kb_joined(arena, &folders, ":") : NULL};
    KB_EACH (signature, binary->interface.signatures)
        *kb_map_at(arena, &file->exports, signature->symbol) = signature;
    KB_EACH (global, binary->interface.globals)
        *kb_map_at(arena, &file->exports, global->symbol) = global;
}

/* Gives each copy a library group and a name, reusing an identical copy from an earlier load. */
static kb_error *name_copies(loading *l, const kb_copied_files *copies, bool *is_loaded)
{
    const kb_prebuilt_state *prebuilt = &l->module->prebuilt;
    KB_EACH (copy, *copies) {
        bool is_prebuilt =
                 prebuilt->path && copy == kb_copy_named(&l->root, copies, prebuilt->path),
             is_private = copy->calls_root || (is_prebuilt && prebuilt->is_private);
        if (is_prebuilt && !kb_hash_equal(copy->hash, prebuilt->hash))
            return kb_errorf(KB_ERR_FILE, "%s changed while it was being loaded", prebuilt->path);
        kb_library_group **group = KB_PUSH(&l->scratch, l->held);
        if (!is_private && (*group = kb_library_group_retain_keyed(copy->key))) {
            is_loaded[copy - copies->items] = true;
            copy->name = kb_copy_string(&l->module->arena, (*group)->name);
            continue;
        }
        kb_host_copy *fresh = KB_PUSH(&l->scratch, l->load.copies);
        *fresh = (kb_host_copy){copy->file->path, is_private ? (kb_hash){0} : copy->key, {-1}};
        if (!(*group = fresh->group = kb_library_group_new(l->load.group->uses_gpu)))
            return kb_error_no_memory();
        KB_TRY(kb_os_image_create(&fresh->image));
        copy->name = kb_copy_string(&l->module->arena, fresh->image.name);
    }
    return NULL;
}

static kb_error *fill_copies(loading *l, const kb_copied_files *copies, const bool *is_loaded)
{
    kb_host_copy *fresh = l->load.copies.items;
    for (size_t i = 0; i < copies->count; i++) {
        if (is_loaded[i]) continue;
        kb_bytes bytes;
        KB_TRY(kb_copy_bytes(&l->root, copies, is_loaded, &copies->items[i], &bytes));
        KB_TRY(kb_os_image_fill(&fresh->image, bytes, 0, NULL));
        KB_EACH (name, copies->items[i].file->dynamic.needed) {
            const kb_copied_file *needed = kb_copy_named(&l->root, copies, *name);
            if (needed && needed < &copies->items[i]) /* Skip later copies, which form a cycle. */
                KB_TRY(kb_library_group_need(fresh->group, l->held.items[needed - copies->items]));
        }
        fresh++;
    }
    return NULL;
}

/* Fills the module's `user_libraries`. */
static kb_error *find_libraries(loading *l)
{
    kb_module *module = l->module;
    kb_arena *arena = &module->arena;
    kb_prebuilt_loaded *loaded = l->build->binary.prebuilt_loaded;
    kb_user_libraries found = {.is_found = true};
    describe_root(l);
    kb_prebuilt_find_needs(&l->root, &(kb_strings){0});
    if (l->root.would_crash)
        return kb_errorf(KB_ERR_UNSUPPORTED, "a library that it needs is cut short");
    kb_copied_files copies = kb_prebuilt_choose_copies(
        &l->root, module->prebuilt.is_private ? module->prebuilt.path : NULL);
    bool *is_loaded = kb_alloc(&l->scratch, copies.count, sizeof *is_loaded);
    KB_TRY(name_copies(l, &copies, is_loaded));
    KB_TRY(fill_copies(l, &copies, is_loaded));

    KB_EACH (name, l->root.file.dynamic.needed) {
        const kb_copied_file *copy = kb_copy_named(&l->root, &copies, *name);
        if (loaded) {
            loaded->name = copy ? copy->name : kb_os_name_for_file(arena, *name);
            KB_APPEND(arena, found.how.added, loaded->name);
        } else if (copy) {
            *kb_map_at(arena, &found.how.names, *name) = (void *)copy->name;
        }
    }
    KB_EACH (group, l->held) KB_APPEND(arena, found.groups, *group);
    module->user_libraries = found;
    return NULL;
}

/* Gives the copy of the CUDA runtime a new soname, so that a framework imported later does not bind
 * to the copy. Renames its symbol version too, so that libraries loaded with the copy cannot. */
static void rename_runtime(kb_arena *arena, kb_relinking *how, const kb_device_build *build)
{
    const char *soname = kb_file_name(build->binary.runtime);
    *kb_map_at(arena, &how->names, soname) = (void *)build->first_build->runtime_name;
    *kb_map_at(arena, &how->versions, soname) = (void *)build->first_build->runtime_name;
}

/* Gives each first build its own copy of the shared CUDA runtime. Late builds use that copy too. */
static kb_error *copy_runtime(loading *l)
{
    kb_module *module = l->module;
    kb_device_build *build = l->build;
    const char *path = build->binary.runtime;
    if (build == build->first_build) {
        kb_host_copy *copy = KB_PUSH(&l->scratch, l->load.copies);
        *copy = (kb_host_copy){path, .image = {-1}, .group = l->load.group};
        KB_TRY(kb_os_image_create(&copy->image));
        build->runtime_name = kb_copy_string(&module->arena, copy->image.name);
        kb_relinking how = {0};
        kb_bytes bytes;
        rename_runtime(&l->scratch, &how, build);
        KB_TRY(kb_os_read(&l->scratch, path, SIZE_MAX / 4, &bytes));
        bytes = kb_relinked(&l->scratch, bytes, &how);
        if (!bytes.size) return kb_errorf(KB_ERR_VALUE, "%s is cut short or damaged", path);
        KB_TRY(kb_os_image_fill(&copy->image, bytes, 0, NULL));
    }
    rename_runtime(&module->arena, &module->user_libraries.how, build);
    return NULL;
}

static kb_error *load_image(const kb_module *module, kb_device_build *build)
{
    return build->device.backend->load(
        &build->binary, build->device.ordinal, module->first_build != NULL,
        *build->probe ? build->first_build->image : NULL, &build->image);
}

static kb_error *load(void *context)
{
    loading *l = context;
    kb_module *module = l->module;
    kb_device_build *build = l->build;
    kb_binary *binary = &build->binary;
    const kb_user_libraries *user_libraries = &module->user_libraries;
    l->load.library = binary->library;
    if (!user_libraries->is_found &&
        (binary->prebuilt_loaded || !needs_only_runtimes(&l->scratch, binary)))
        KB_TRY(find_libraries(l));
    if (binary->runtime) KB_TRY(copy_runtime(l));
    if (user_libraries->how.names.count || user_libraries->how.added.count)
        l->load.library = kb_relinked(&l->scratch, binary->library, &user_libraries->how);
    KB_EACH (group, user_libraries->groups) KB_TRY(kb_library_group_need(l->load.group, *group));
    if (module->origin == &kb_origin_bundle) KB_TRY(kb_bundle_load_needs(module, binary));
    binary->load = &l->load;
    binary->deferred.compile = kb_compile_deferred;
    binary->deferred.module = module;
    return load_image(module, build);
}

/* Replaces the copies' names in the loader's error with the paths that the user knows. */
static kb_error *explain(void *context)
{
    loading *l = context;
    const char *message = kb_error_message(l->error);
    KB_EACH (copy, l->load.copies) {
        const char *at = *copy->image.name ? strstr(message, copy->image.name) : NULL;
        if (at)
            message = kb_format(&l->scratch, "%.*s%s%s", (int)(at - message), message, copy->path,
                                at + strlen(copy->image.name));
    }
    return kb_errorf(kb_error_code(l->error), "%s", message);
}

kb_error *kb_device_build_load(kb_module *module, kb_device_build *build)
{
    if (!build->binary.library.size) return load_image(module, build);
    static kb_lock sharing; /* Stops two concurrent loads from both copying one library. */
    loading l = {.module = module, .build = build, .root.arena = &l.scratch};
    bool had_libraries = module->user_libraries.is_found;
    /* A module's builds on one device point into each other, so they must be unloaded together. */
    for (const kb_device_build *other = module->builds; other; other = other->next)
        if (other->group && kb_device_equal(other->device, build->device))
            build->group = other->group;
    if (build->group)
        kb_library_group_retain(build->group);
    else if (!(build->group = kb_library_group_new(build->device.backend != &kb_backend_cpu)))
        return kb_error_no_memory();
    l.load.group = build->group;
    build->definitions.arena = &module->arena;
    if (!*build->probe) l.load.definitions = &build->definitions;

    bool may_share = build->binary.prebuilt_loaded || build->binary.needs.count;
    kb_error *err = l.error = may_share ? kb_run_locked(&sharing, &l.scratch, load, &l)
                                        : kb_arena_run(&l.scratch, load, &l);
    build->binary.load = NULL;
    if (err && l.load.copies.count) {
        err = kb_arena_run(&l.scratch, explain, &l);
        kb_error_free(l.error);
    }
    if (err && !had_libraries) module->user_libraries = (kb_user_libraries){0};
    KB_EACH (copy, l.load.copies) kb_os_image_close(&copy->image);
    KB_EACH (group, l.held) kb_library_group_release_later(*group);
    kb_library_group_release_later(build->group);
    if (err) kb_library_groups_collect(false);
    kb_prebuilt_close(&l.root);
    kb_arena_free(&l.scratch);
    return err ? kb_prebuilt_state_explain(&module->prebuilt, err) : NULL;
}
