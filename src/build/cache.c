#include "build/cache.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "base/os.h"
#include "bundle/codec.h"

static const char MAGIC[] = "KBCACHE\n";
enum { VERSION = 1, LOCK_SECONDS = 600, HASHED_SIZE_LIMIT = 8 << 20, EVICTION_INTERVAL = 16 };
static const int64_t SECOND = 1000000000;
static const uint64_t DEFAULT_LIMIT = (uint64_t)4 << 30;

typedef struct dependency {
    const char *path;
    kb_os_stat stat;
    kb_hash content;
} dependency;

typedef KB_LIST(dependency) manifest;

static void code_manifest(kb_codec *codec, manifest *files)
{
    KB_CODE_LIST(codec, *files);
    KB_EACH (file, *files) {
        kb_codec_string(codec, &file->path);
        KB_CODE_NUMBER(codec, file->stat.size);
        KB_CODE_NUMBER(codec, file->stat.identity);
        KB_CODE_NUMBER(codec, file->stat.changed_ns);
        kb_codec_hash(codec, &file->content);
    }
}

static void warn_once(const kb_load_options *callbacks, kb_error *err)
{
    static atomic_bool warned;
    err = kb_error_prefix(
        err, "working without the cache, so every load compiles (KERNBIND_CACHE_DIR moves it): ");
    if (callbacks->warn && !atomic_exchange(&warned, true))
        callbacks->warn(callbacks->context, kb_error_message(err));
    kb_error_free(err);
}

static kb_error *open_folder(kb_arena *scratch, const char **out)
{
    const char *users = kb_os_user_cache_folder(scratch);
    *out = kb_os_variable("KERNBIND_CACHE_DIR");
    if (!*out && users) *out = kb_format(scratch, "%s/kernbind", users);
    return *out ? kb_os_private_folder(*out) : kb_errorf(KB_ERR_FILE, "there is no home folder");
}

typedef struct folder_request {
    kb_arena scratch;
    const char *folder;
} folder_request;

static kb_error *answer(void *context)
{
    folder_request *r = context;
    return open_folder(&r->scratch, &r->folder);
}

int kb_cache_folder(char *out, size_t capacity)
{
    folder_request r = {0};
    kb_error *err = kb_arena_run(&r.scratch, answer, &r);
    bool found = !err && strlen(r.folder) < capacity;
    if (found) memcpy(out, r.folder, strlen(r.folder) + 1);
    kb_error_free(err);
    kb_arena_free(&r.scratch);
    return found;
}

kb_cache_entry kb_cache_entry_for(kb_arena *scratch, const kb_load_options *callbacks, kb_hash key)
{
    kb_cache_entry entry = {scratch, callbacks, .key = key, .lock = -1};
    const char *folder;
    kb_error *err = open_folder(scratch, &folder);
    if (err) {
        warn_once(callbacks, err);
        return entry;
    }
    entry.folder = folder;
    entry.path = kb_format(scratch, "%s/%016llx%016llx.kbc", folder, (unsigned long long)key.high,
                           (unsigned long long)key.low);
    entry.lock_path = kb_format(scratch, "%s.lock", entry.path);
    return entry;
}

/* A compiler is too large to read on every load; its size and date stand for it. */
static kb_hash content_of(kb_arena *scratch, const char *path, const kb_os_stat *stat)
{
    kb_bytes bytes;
    kb_error *err = kb_os_read(scratch, path, HASHED_SIZE_LIMIT, &bytes);
    kb_error_free(err);
    return err ? (kb_hash){stat->size, (uint64_t)stat->modified_ns}
               : kb_hash_bytes(bytes.data, bytes.size);
}

static bool is_unchanged(kb_arena *scratch, const dependency *file)
{
    kb_os_stat now;
    if (!kb_os_stat_path(file->path, &now) || now.size != file->stat.size) return false;
    if (now.identity == file->stat.identity && now.changed_ns == file->stat.changed_ns) return true;
    return kb_hash_equal(file->content, content_of(scratch, file->path, &now));
}

kb_error *kb_cache_read(const kb_cache_entry *entry, kb_arena *arena, kb_bytes *out_binary)
{
    kb_os_stat stat;
    if (!entry->path || !kb_os_stat_path(entry->path, &stat))
        return kb_errorf(KB_ERR_FILE, "not cached");
    KB_TRY(kb_os_read(arena, entry->path, SIZE_MAX / 4, out_binary));
    kb_codec codec;
    manifest files = {0};
    KB_TRY(kb_codec_open(entry->scratch, out_binary, MAGIC, VERSION, &codec));
    code_manifest(&codec, &files);
    KB_EACH (file, files)
        if (!is_unchanged(entry->scratch, file))
            return kb_errorf(KB_ERR_FILE, "%s has changed", file->path);
    if (kb_os_now_ns() - stat.modified_ns > 3600 * SECOND)
        kb_os_touch(entry->path); /* Eviction goes by date. */
    return NULL;
}

void kb_cache_lock(kb_cache_entry *entry)
{
    if (entry->path) entry->lock = kb_os_lock_file(entry->lock_path, LOCK_SECONDS);
    entry->locked_at_ns = kb_os_now_ns();
}

void kb_cache_unlock(kb_cache_entry *entry) { kb_os_unlock_file(entry->lock, entry->lock_path); }

static int oldest_first(const void *left, const void *right)
{
    int64_t a = ((const dependency *)left)->stat.modified_ns,
            b = ((const dependency *)right)->stat.modified_ns;
    return (a > b) - (a < b);
}

/* An entry, or one that is being written; or an adapter that the Python package has built. Locks
 * are their holders' to remove. */
static manifest list_own_files(kb_arena *scratch, const char *folder)
{
    manifest files = {0};
    kb_strings names = kb_os_list_folder(scratch, folder);
    KB_EACH (name, names) {
        dependency file = {kb_format(scratch, "%s/%s", folder, *name)};
        bool is_entry =
            strspn(*name, "0123456789abcdef") == 32 && kb_starts_with(*name + 32, ".kbc");
        bool is_adapter = kb_starts_with(*name, "tensorflow-") &&
                          strspn(*name + 11, "0123456789abcdef") == 32 &&
                          kb_equal(*name + 43, ".so");
        if ((is_entry || is_adapter) && !strstr(*name, ".lock") &&
            kb_os_stat_path(file.path, &file.stat))
            KB_APPEND(scratch, files, file);
    }
    return files;
}

typedef struct survey {
    kb_arena scratch;
    bool removes;
    size_t files;
    uint64_t bytes;
} survey;

static kb_error *visit_all(void *context)
{
    survey *s = context;
    const char *folder;
    KB_TRY(open_folder(&s->scratch, &folder));
    manifest files = list_own_files(&s->scratch, folder);
    KB_EACH (file, files) {
        s->files++;
        s->bytes += file->stat.size;
        if (!s->removes) continue;
        kb_os_remove(file->path);
        kb_os_stat left;
        if (kb_os_stat_path(file->path, &left) && left.identity == file->stat.identity)
            return kb_errorf(KB_ERR_FILE, "cannot remove %s", file->path);
    }
    return NULL;
}

static kb_error *take_survey(survey *s)
{
    kb_error *err = kb_arena_run(&s->scratch, visit_all, s);
    kb_arena_free(&s->scratch);
    return err;
}

kb_error *kb_cache_measure(size_t *out_files, uint64_t *out_bytes)
{
    survey s = {0};
    kb_error *err = take_survey(&s);
    *out_files = s.files;
    *out_bytes = s.bytes;
    return err;
}

kb_error *kb_cache_clear(void) { return take_survey(&(survey){.removes = true}); }

static void evict(const kb_cache_entry *entry)
{
    /* Listing gigabytes of entries is slow, so at the default limit only some builds do it. */
    const char *setting = kb_os_variable("KERNBIND_CACHE_MAX_BYTES");
    char *end = NULL;
    uint64_t limit = setting ? strtoull(setting, &end, 10) : 0, total = 0;
    if (!setting || *end) {
        limit = DEFAULT_LIMIT;
        if (entry->key.low % EVICTION_INTERVAL) return;
    }
    manifest files = list_own_files(entry->scratch, entry->folder);
    KB_EACH (file, files) total += file->stat.size;
    if (files.count) qsort(files.items, files.count, sizeof *files.items, oldest_first);
    for (size_t i = 0; i < files.count && total > limit; i++) {
        if (kb_equal(files.items[i].path, entry->path)) continue;
        kb_os_remove(files.items[i].path);
        total -= files.items[i].stat.size;
    }
}

void kb_cache_write(const kb_cache_entry *entry, const kb_strings *dependencies, kb_bytes binary)
{
    if (!entry->path) return;
    manifest files = {0};
    kb_map listed = {0};
    KB_EACH (path, *dependencies) {
        dependency file = {*path};
        if (kb_map_get(&listed, *path) || !kb_os_stat_path(*path, &file.stat) ||
            file.stat.is_folder)
            continue;
        *kb_map_at(entry->scratch, &listed, *path) = &listed;
        /* Changed during the build: there is no knowing which version was compiled. */
        if (file.stat.changed_ns >= entry->locked_at_ns &&
            file.stat.changed_ns <= kb_os_now_ns() + SECOND)
            return;
        file.content = content_of(entry->scratch, *path, &file.stat);
        /* A file system's clock is coarse, so a fresh file could change again with the same date.
         */
        if (kb_os_now_ns() - file.stat.changed_ns < 2 * SECOND) file.stat.changed_ns = 0;
        KB_APPEND(entry->scratch, files, file);
    }
    kb_codec codec = kb_codec_writer(entry->scratch);
    code_manifest(&codec, &files);
    kb_codec_seal(&codec, MAGIC, VERSION);
    kb_text_add(&codec.out, binary.data, binary.size);
    kb_error *err = kb_os_write(entry->path, codec.out.data, codec.out.size);
    if (err)
        warn_once(entry->callbacks, err);
    else
        evict(entry);
}
