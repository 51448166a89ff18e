#include "prebuilt/copies.h"

typedef struct choice {
    const kb_prebuilt *root;
    kb_arena *arena;
    kb_map seen; /* The real paths of the files visited. */
    kb_copied_files copies;
} choice;

static bool is_same(const kb_shared_file *a, const kb_shared_file *b)
{
    return a && a->real_path && b->real_path && kb_equal(a->real_path, b->real_path);
}

static bool is_installed(kb_arena *arena, const kb_shared_file *file)
{
    const char *name = kb_file_name(file->path), *path = file->real_path;
    return kb_name_in(path, "/lib/* /lib64/* /usr/lib/* /usr/lib64/*") ||
           strstr(path, "/site-packages/") || strstr(path, "/dist-packages/") ||
           kb_name_in(name, KB_RUNTIME_LIBRARIES) || kb_nvidia_stem(arena, name) ||
           kb_os_file_is_loaded(arena, file->path);
}

/* Marks a file and its dependencies as seen. With `copies`, also lists those not seen before. */
static void visit(choice *c, const kb_shared_file *file, bool copies)
{
    if (!file || !file->real_path || !kb_set_add(c->arena, &c->seen, file->real_path)) return;
    KB_EACH (name, file->dynamic.needed) visit(c, kb_map_get(&c->root->by_name, *name), copies);
    if (copies)
        KB_APPEND(c->arena, c->copies,
                  {file, kb_hash_bytes(file->elf.file.data, file->elf.file.size)});
}

/* Whether `user` can call `other`. A library may use another's symbols without linking to it. */
static bool calls(const kb_prebuilt *root, const kb_shared_file *user, const kb_shared_file *other)
{
    KB_EACH (name, user->dynamic.needed)
        if (is_same(kb_map_get(&root->by_name, *name), other)) return true;
    KB_EACH (symbol, user->elf.dynamic_symbols)
        if (!symbol->section && kb_map_get(&other->exports, symbol->name)) return true;
    return false;
}

static void add_to_key(choice *c, kb_copied_file *copy, const kb_copied_file *part, bool *is_added)
{
    is_added[part - c->copies.items] = true;
    kb_hash_add_string(&copy->key, part->file->real_path);
    kb_hash_add(&copy->key, &part->hash, sizeof part->hash);
    copy->calls_root |= calls(c->root, part->file, &c->root->file);
    KB_EACH (other, c->copies)
        if (!is_added[other - c->copies.items] && calls(c->root, part->file, other->file))
            add_to_key(c, copy, other, is_added);
}

kb_copied_files kb_prebuilt_choose_copies(const kb_prebuilt *root, const char *forced)
{
    choice c = {root, root->arena};
    /* Mark installed libraries and their dependencies first, so that those are not copied. */
    KB_EACH (need, root->needs)
        if ((*need)->real_path && !(forced && kb_equal((*need)->name, forced)) &&
            is_installed(c.arena, *need))
            visit(&c, *need, false);
    KB_EACH (need, root->needs) visit(&c, *need, true);
    KB_EACH (copy, c.copies)
        add_to_key(&c, copy, copy, kb_alloc(c.arena, c.copies.count, sizeof(bool)));
    return c.copies;
}

kb_copied_file *kb_copy_named(const kb_prebuilt *root, const kb_copied_files *copies,
                              const char *name)
{
    const kb_shared_file *file = kb_map_get(&root->by_name, name);
    KB_EACH (copy, *copies)
        if (is_same(file, copy->file)) return copy;
    return NULL;
}

/* Makes STB_GNU_UNIQUE symbols, such as an inline function's statics, weak. Otherwise the loader
 * would give a rebuilt library the old library's statics, and unload neither. If a dependency that
 * is already in use defines the symbol, the symbol becomes undefined so that it is still shared. */
static void demote_unique_symbols(const kb_prebuilt *root, const kb_copied_files *copies,
                                  const bool *is_loaded, const kb_elf *elf)
{
    KB_EACH (symbol, elf->dynamic_symbols) {
        if (symbol->binding != STB_GNU_UNIQUE || symbol->file_offset + 24 > elf->file.size)
            continue;
        kb_elf_make_weak(elf, symbol);
        KB_EACH (need, root->needs) {
            if (!kb_map_get(&(*need)->exports, symbol->name)) continue;
            const kb_copied_file *copy = kb_copy_named(root, copies, (*need)->name);
            if (!copy || is_loaded[copy - copies->items]) kb_elf_make_undefined(elf, symbol);
        }
    }
}

kb_error *kb_copy_bytes(const kb_prebuilt *root, const kb_copied_files *copies,
                        const bool *is_loaded, const kb_copied_file *copy, kb_bytes *out)
{
    kb_arena *arena = root->arena;
    const kb_shared_file *file = copy->file;
    kb_relinking how = {.origin = kb_os_real_path(arena, kb_folder_of(arena, file->path))};
    KB_EACH (name, file->dynamic.needed) {
        const kb_copied_file *needed = kb_copy_named(root, copies, *name);
        if (needed) *kb_map_at(arena, &how.names, *name) = (void *)needed->name;
    }
    kb_elf elf = file->elf;
    *out = elf.file = kb_relinked(arena, elf.file, &how);
    if (!out->size) return kb_errorf(KB_ERR_VALUE, "%s is cut short or damaged", file->path);
    demote_unique_symbols(root, copies, is_loaded, &elf);
    return NULL;
}
