/* Temporary folders. Each holds a lock file, which shows both that the folder is kernbind's and
 * whether its process still lives. */
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "base/os.h"
#include "base/text.h"

#define FOLDER_PREFIX "kernbind-"
#define LOCK_PREFIX "kb_lock"

typedef struct long_path {
    char text[PATH_MAX + HOST_NAME_MAX + 16];
} long_path;

/* Returns the path of a folder's lock file. It has the host name: locks may not span hosts. */
static long_path lock_path(const char *folder)
{
    char host[HOST_NAME_MAX + 1] = "";
    long_path lock;
    gethostname(host, sizeof host - 1);
    snprintf(lock.text, sizeof lock.text, "%s/" LOCK_PREFIX ".%s", folder, host);
    return lock;
}

static int remove_entry(const char *entry, const struct stat *info, int kind, struct FTW *where)
{
    (void)info, (void)kind;
    if (where->level != 1 || !kb_starts_with(entry + where->base, LOCK_PREFIX ".")) remove(entry);
    return 0;
}

static void remove_folder(const char *folder, int lock)
{
    /* The lock file is removed last, so that another process can finish an interrupted removal. */
    nftw(folder, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    if (lock >= 0) close(lock);
    unlink(lock_path(folder).text);
    rmdir(folder);
}

static void remove_abandoned(const char *place)
{
    DIR *all = opendir(place);
    for (const struct dirent *entry; all && (entry = readdir(all));) {
        char folder[PATH_MAX];
        struct stat info;
        if (!kb_starts_with(entry->d_name, FOLDER_PREFIX) ||
            snprintf(folder, sizeof folder, "%s/%s", place, entry->d_name) >= PATH_MAX ||
            lstat(folder, &info) || !S_ISDIR(info.st_mode) || info.st_uid != geteuid())
            continue;
        int lock = open(lock_path(folder).text, O_RDWR | O_CLOEXEC | O_NOFOLLOW);
        if (lock < 0) continue;
        if (flock(lock, LOCK_EX | LOCK_NB))
            close(lock);
        else
            remove_folder(folder, lock);
    }
    if (all) closedir(all);
}

/* Creates and locks the folder's lock file, and only then gives it the name that remove_abandoned
 * looks for. So a folder that is in use, but could not be locked, is never taken for abandoned. */
static int lock_folder(const char *folder)
{
    long_path first;
    snprintf(first.text, sizeof first.text, "%s/" LOCK_PREFIX, folder);
    int lock = open(first.text, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (lock >= 0 && !flock(lock, LOCK_EX | LOCK_NB)) rename(first.text, lock_path(folder).text);
    return lock;
}

static bool has_room(const char *place, uint64_t bytes)
{
    struct statvfs disk; /* A file system that reports 0 blocks in all has no known limit. */
    return statvfs(place, &disk) || !disk.f_blocks ||
           (uint64_t)disk.f_bavail * disk.f_frsize >= bytes;
}

typedef struct temporary {
    int lock;
    char path[PATH_MAX + 32];
} temporary;

kb_error *kb_os_temporary_folder(kb_arena *arena, const char **out_path)
{
    static const uint64_t rooms[] = {256 << 20, 16 << 20, 0};
    const char *places[] = {kb_os_variable("TMPDIR"), "/tmp", "/dev/shm"};
    temporary *folder = KB_NEW(arena, temporary);
    for (size_t r = 0; r < KB_COUNT(rooms); r++)
        for (size_t i = 0; i < KB_COUNT(places); i++) {
            const char *place = places[i] ? kb_os_real_path(arena, places[i]) : NULL;
            if (!place) continue;
            if (!r) remove_abandoned(place);
            snprintf(folder->path, sizeof folder->path, "%s/" FOLDER_PREFIX "XXXXXX", place);
            if (!has_room(place, rooms[r]) || !mkdtemp(folder->path)) continue;
            folder->lock = lock_folder(*out_path = folder->path);
            return NULL;
        }
    return kb_errorf(KB_ERR_FILE,
                     "cannot create a temporary folder (set TMPDIR to a writable one): %s",
                     strerror(errno));
}

void kb_os_remove_temporary(const char *path)
{
    remove_folder(path, ((const temporary *)(path - offsetof(temporary, path)))->lock);
}
