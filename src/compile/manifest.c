/* A compiler reports the headers it read, but not the paths it tried first. A new file at one of
 * those paths must invalidate the cache. Such a file has the name of a header that was read, so a
 * folder's hash covers only names that occur in the path of a file that was read. */
#include "compile/manifest.h"

enum { HASHED_SIZE_LIMIT = 8 << 20, MOST_DEPTH = 8 };
static const int64_t SECOND = 1000000000;

typedef struct scan {
    kb_arena *arena;
    kb_map names; /* Every component of the paths of the files that were read. */
    kb_map listed;
    int64_t began_ns;
    kb_manifest manifest;
} scan;

static void learn_names(scan *s, const kb_manifest *manifest)
{
    KB_EACH (file, *manifest) {
        if (file->found != KB_FOUND_FILE) continue;
        kb_strings names = kb_split(s->arena, file->path, '/');
        KB_EACH (name, names)
            if (**name && !kb_name_in(*name, ". ..")) kb_set_add(s->arena, &s->names, *name);
    }
}

static kb_strings names_that_matter(scan *s, const char *folder)
{
    kb_strings all = kb_os_list_folder(s->arena, folder), some = {0};
    KB_EACH (name, all)
        if (kb_map_get(&s->names, *name)) KB_APPEND(s->arena, some, *name);
    return some;
}

static kb_hash hash_in_any_order(const kb_strings *names)
{
    kb_hash sum = {0};
    KB_EACH (name, *names) {
        kb_hash one = kb_hash_bytes(*name, strlen(*name));
        sum.low += one.low;
        sum.high += one.high;
    }
    return sum;
}

/* Hashes a file. A large one, such as a compiler, is represented by its size and date. */
static kb_hash content_of(kb_arena *arena, const kb_dependency *file)
{
    kb_bytes bytes;
    return kb_succeeded(kb_os_read(arena, file->path, HASHED_SIZE_LIMIT, &bytes))
               ? kb_hash_bytes(bytes.data, bytes.size)
               : (kb_hash){file->stat.size, (uint64_t)file->stat.modified_ns};
}

static kb_dependency stat_dependency(const char *path)
{
    kb_dependency now = {path, KB_FOUND_NOTHING};
    if (kb_os_stat_path(path, &now.stat))
        now.found = now.stat.is_folder ? KB_FOUND_FOLDER : KB_FOUND_FILE;
    return now;
}

static bool is_new(const scan *s, const kb_dependency *file)
{
    return file->found == KB_FOUND_FILE && file->stat.changed_ns >= s->began_ns &&
           file->stat.changed_ns <= kb_os_now_ns() + SECOND;
}

static void add(scan *s, kb_dependency item)
{
    /* A recent file could change again and keep its timestamp. Zero makes later checks hash it. */
    if (kb_os_now_ns() - item.stat.changed_ns < 2 * SECOND) item.stat.changed_ns = 0;
    KB_APPEND(s->arena, s->manifest, item);
}

static bool add_folder(scan *s, kb_dependency folder, int depth)
{
    if (depth == MOST_DEPTH || !kb_set_add(s->arena, &s->listed, folder.path)) return true;
    kb_strings names = names_that_matter(s, folder.path);
    folder.content = hash_in_any_order(&names);
    add(s, folder);
    KB_EACH (name, names) {
        kb_dependency inner = stat_dependency(kb_format(s->arena, "%s/%s", folder.path, *name));
        if (is_new(s, &inner) ||
            (inner.found == KB_FOUND_FOLDER && !add_folder(s, inner, depth + 1)))
            return false;
    }
    return true;
}

bool kb_manifest_take(kb_arena *arena, const kb_strings *paths, int64_t began_ns, kb_manifest *out)
{
    scan s = {arena, .began_ns = began_ns};
    kb_manifest folders = {0};
    KB_EACH (path, *paths) {
        kb_dependency item = stat_dependency(*path);
        if (is_new(&s, &item)) return false;
        if (item.found == KB_FOUND_FOLDER) {
            KB_APPEND(arena, folders, item);
        } else if (kb_set_add(arena, &s.listed, *path)) {
            if (item.found == KB_FOUND_FILE) item.content = content_of(arena, &item);
            add(&s, item);
        }
    }
    if (folders.count) learn_names(&s, &s.manifest);
    KB_EACH (folder, folders)
        if (!add_folder(&s, *folder, 0)) return false;
    *out = s.manifest;
    return true;
}

void kb_manifest_code(kb_codec *codec, kb_manifest *manifest)
{
    KB_CODE_LIST(codec, *manifest);
    KB_EACH (item, *manifest) {
        kb_codec_string(codec, &item->path);
        KB_CODE_NUMBER(codec, item->found);
        KB_CODE_NUMBER(codec, item->stat.size);
        KB_CODE_NUMBER(codec, item->stat.identity);
        KB_CODE_NUMBER(codec, item->stat.changed_ns);
        kb_codec_hash(codec, &item->content);
    }
}

static bool is_unchanged(scan *s, const kb_manifest *manifest, const kb_dependency *then)
{
    kb_dependency now = stat_dependency(then->path);
    if (now.found != then->found) return false;
    if (now.found == KB_FOUND_FILE && now.stat.size != then->stat.size) return false;
    if (now.stat.identity == then->stat.identity && now.stat.changed_ns == then->stat.changed_ns)
        return true;
    if (now.found == KB_FOUND_FILE) return kb_hash_equal(then->content, content_of(s->arena, &now));
    if (!s->names.count) learn_names(s, manifest);
    kb_strings names = names_that_matter(s, then->path);
    return kb_hash_equal(then->content, hash_in_any_order(&names));
}

const char *kb_manifest_change(kb_arena *arena, const kb_manifest *manifest)
{
    scan s = {arena};
    KB_EACH (item, *manifest)
        if (!is_unchanged(&s, manifest, item)) return item->path;
    return NULL;
}
