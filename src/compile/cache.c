#include "compile/cache.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "compile/manifest.h"

static const char MAGIC[] = "KBCACHE\n";
enum { VERSION = 1, LOCK_SECONDS = 600, EVICTION_INTERVAL = 16 };
static const int64_t SECOND = 1000000000;
static const uint64_t DEFAULT_LIMIT = (uint64_t)4 << 30;

static void warn_once(const kb_load_options *callbacks, kb_error *err)
{
    static atomic_bool warned;
    if (callbacks->warn && !atomic_exchange(&warned, true))
        kb_warn(
            callbacks,
            "working without the cache, so every load compiles (KERNBIND_CACHE_DIR moves it): %s",
            kb_error_message(err));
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
    bool found = kb_succeeded(kb_arena_run(&r.scratch, answer, &r)) && strlen(r.folder) < capacity;
    if (found) memcpy(out, r.folder, strlen(r.folder) + 1);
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

kb_error *kb_cache_read(const kb_cache_entry *entry, kb_arena *arena, kb_bytes *out_binary)
{
    kb_os_stat stat;
    if (!entry->path || !kb_os_stat_path(entry->path, &stat))
        return kb_errorf(KB_ERR_FILE, "not cached");
    KB_TRY(kb_os_read(arena, entry->path, SIZE_MAX / 4, out_binary));
    kb_codec codec;
    kb_manifest manifest = {0};
    KB_TRY(kb_codec_open(entry->scratch, out_binary, MAGIC, VERSION, &codec));
    kb_manifest_code(&codec, &manifest);
    const char *changed = kb_manifest_change(entry->scratch, &manifest);
    if (changed) return kb_errorf(KB_ERR_FILE, "%s has changed", changed);
    if (kb_os_now_ns() - stat.modified_ns > 3600 * SECOND)
        kb_os_touch(entry->path); /* Mark it as recently used, so it is evicted last. */
    return NULL;
}

void kb_cache_lock(kb_cache_entry *entry)
{
    if (entry->path) entry->lock = kb_os_lock_file(entry->lock_path, LOCK_SECONDS);
    entry->locked_at_ns = kb_os_now_ns();
}

void kb_cache_unlock(kb_cache_entry *entry) { kb_os_unlock_file(entry->lock, entry->lock_path); }

typedef struct own_file {
    const char *path;
    kb_os_stat stat;
} own_file;

typedef KB_LIST(own_file) own_files;

static int oldest_first(const void *left, const void *right)
{
    int64_t a = ((const own_file *)left)->stat.modified_ns,
            b = ((const own_file *)right)->stat.modified_ns;
    return (a > b) - (a < b);
}

/* Lists the cache's entries, including half-written ones, and the TensorFlow adapters that the
 * Python package built. Lock files are left out: their holders remove them. */
static own_files list_own_files(kb_arena *scratch, const char *folder)
{
    own_files files = {0};
    kb_strings names = kb_os_list_folder(scratch, folder);
    KB_EACH (name, names) {
        own_file file = {kb_format(scratch, "%s/%s", folder, *name)};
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

typedef struct totals {
    kb_arena scratch;
    bool removes;
    size_t files;
    uint64_t bytes;
} totals;

static kb_error *visit_all(void *context)
{
    totals *s = context;
    const char *folder;
    KB_TRY(open_folder(&s->scratch, &folder));
    own_files files = list_own_files(&s->scratch, folder);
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

kb_error *kb_cache_measure(size_t *out_files, uint64_t *out_bytes)
{
    totals s = {0};
    kb_error *err = kb_arena_run_once(&s.scratch, visit_all, &s);
    *out_files = s.files;
    *out_bytes = s.bytes;
    return err;
}

kb_error *kb_cache_clear(void)
{
    totals s = {.removes = true};
    return kb_arena_run_once(&s.scratch, visit_all, &s);
}

static void evict(const kb_cache_entry *entry)
{
    /* Listing a large cache is slow, so with the default limit only one write in 16 evicts. */
    const char *setting = kb_os_variable("KERNBIND_CACHE_MAX_BYTES");
    char *end = NULL;
    uint64_t limit = setting ? strtoull(setting, &end, 10) : 0, total = 0;
    if (setting && *end)
        kb_warn(entry->callbacks,
                "KERNBIND_CACHE_MAX_BYTES is '%s', which is not a number of bytes; ignoring it",
                setting);
    if (!setting || *end) {
        limit = DEFAULT_LIMIT;
        if (entry->key.low % EVICTION_INTERVAL) return;
    }
    own_files files = list_own_files(entry->scratch, entry->folder);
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
    kb_manifest manifest;
    if (!entry->path ||
        !kb_manifest_take(entry->scratch, dependencies, entry->locked_at_ns, &manifest))
        return;
    kb_codec codec = kb_codec_writer(entry->scratch);
    kb_manifest_code(&codec, &manifest);
    kb_codec_seal(&codec, MAGIC, VERSION);
    kb_text_add(&codec.out, binary.data, binary.size);
    kb_error *err = kb_os_write(entry->path, codec.out.data, codec.out.size);
    if (err)
        warn_once(entry->callbacks, err);
    else
        evict(entry);
}
