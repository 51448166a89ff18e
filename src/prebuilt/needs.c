/* Finds a library's dependencies, by searching as the loader would. */
#include "prebuilt/prebuilt.h"

typedef struct search {
    kb_prebuilt *library;
    kb_arena *arena;
    kb_strings loaded, users_folders, indexed, system_folders;
} search;

/* Tries to read `file` from `path`. Like the loader, it skips a file for another machine. */
static bool try_path(search *s, kb_shared_file *file, const char *path)
{
    if (!kb_os_is_file(path)) return false;
    file->path = path;
    kb_error *err = kb_prebuilt_read(s->library, file);
    if (!err) return true;
    s->library->would_crash |= file->is_cut;
    KB_APPEND(s->arena, file->searched, kb_copy_string(s->arena, kb_error_message(err)));
    kb_error_free(err);
    file->path = NULL;
    return false;
}

static bool try_folders(search *s, kb_shared_file *file, const kb_strings *folders,
                        const char *source)
{
    KB_EACH (folder, *folders)
        if (try_path(s, file, kb_format(s->arena, "%s/%s", *folder, file->name))) return true;
    if (folders->count)
        KB_APPEND(s->arena, file->searched,
                  kb_format(s->arena, "%s (%s)", kb_joined(s->arena, folders, ", "), source));
    return false;
}

static bool try_own_folders(search *s, kb_shared_file *file, const kb_shared_file *owner,
                            const char *list, const char *kind)
{
    kb_strings folders = kb_split(s->arena, list, ':');
    KB_EACH (item, folders) {
        const char *folder = **item ? *item : ".";
        if (kb_name_in(folder, "$ORIGIN* ${ORIGIN}*"))
            folder = kb_format(s->arena, "%s%s", kb_folder_of(s->arena, owner->path),
                               folder + strlen(folder[1] == '{' ? "${ORIGIN}" : "$ORIGIN"));
        *item = folder;
    }
    return try_folders(s, file, &folders, kb_format(s->arena, "the %s of %s", kind, owner->name));
}

static bool try_listed(search *s, kb_shared_file *file, const kb_strings *paths)
{
    KB_EACH (path, *paths)
        if (kb_equal(kb_file_name(*path), file->name) && try_path(s, file, *path)) return true;
    return false;
}

static bool search_folders(search *s, kb_shared_file *file)
{
    const kb_shared_file *user = file->needed_by;
    /* An RPATH also applies to indirect dependencies. A RUNPATH applies only to direct ones. */
    for (const kb_shared_file *at = user; !user->dynamic.runpath && at; at = at->needed_by)
        if (!at->dynamic.runpath && try_own_folders(s, file, at, at->dynamic.rpath, "RPATH"))
            return true;
    if (try_folders(s, file, &s->users_folders, "LD_LIBRARY_PATH and the program's own") ||
        try_own_folders(s, file, user, user->dynamic.runpath, "RUNPATH") ||
        try_listed(s, file, &s->indexed))
        return true;
    KB_APPEND(s->arena, file->searched, "ldconfig's cache");
    return try_folders(s, file, &s->system_folders, "the system's");
}

static bool find(search *s, kb_shared_file *file)
{
    if (strchr(file->name, '/')) return try_path(s, file, file->name);
    kb_shared_file loaded = *file;
    bool is_loaded = try_listed(s, &loaded, &s->loaded) && loaded.dynamic.soname &&
                     kb_equal(loaded.dynamic.soname, file->name);
    /* A loaded library wins, unless it was loaded from a copy: then prefer a file on disk. */
    if (!(is_loaded && kb_os_file_is_loaded(s->arena, loaded.path)) && search_folders(s, file))
        return true;
    if (is_loaded) *file = loaded;
    return is_loaded;
}

static void add(search *s, const char *name, const kb_shared_file *user)
{
    if (kb_map_get(&s->library->by_name, name)) return;
    kb_shared_file *file = KB_MAKE(s->arena, kb_shared_file, name, .needed_by = user);
    *kb_map_at(s->arena, &s->library->by_name, name) = file;
    if (find(s, file) && file->dynamic.soname)
        *kb_map_at(s->arena, &s->library->by_name, file->dynamic.soname) = file;
    if (file->path) file->real_path = kb_os_real_path(s->arena, file->path);
    KB_APPEND(s->arena, s->library->needs, file);
}

void kb_prebuilt_find_needs(kb_prebuilt *library, const kb_strings *extras)
{
    kb_arena *arena = library->arena;
    kb_shared_file *root = &library->file;
    search s = {library, arena, kb_os_loaded_libraries(arena),
                .indexed = kb_os_indexed_libraries(arena)};
    kb_os_library_folders(arena, &s.users_folders, &s.system_folders);
    library->by_name = (kb_map){0};
    if (root->dynamic.soname) *kb_map_at(arena, &library->by_name, root->dynamic.soname) = root;
    library->needs.count = 0;
    KB_EACH (path, *extras) add(&s, *path, root);
    for (size_t i = 0; i <= library->needs.count; i++) {
        const kb_shared_file *user = i ? library->needs.items[i - 1] : root;
        KB_EACH (name, user->dynamic.needed) add(&s, *name, user);
    }
    kb_prebuilt_find_cuda(library);
}
