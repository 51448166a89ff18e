#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

#include "base/os.h"
#include "base/text.h"

static kb_error *failure(const char *action, const char *path)
{
    return kb_errorf(KB_ERR_FILE, "cannot %s %s: %s", action, path, strerror(errno));
}

static int64_t nanoseconds(struct timespec time)
{
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

bool kb_os_stat_path(const char *path, kb_os_stat *out)
{
    struct stat info;
    if (stat(path, &info)) return false;
    *out = (kb_os_stat){(uint64_t)info.st_size, info.st_ino, nanoseconds(info.st_mtim),
                        nanoseconds(info.st_ctim), S_ISDIR(info.st_mode)};
    return true;
}

bool kb_os_is_file(const char *path)
{
    kb_os_stat info;
    return kb_os_stat_path(path, &info) && !info.is_folder;
}

const char *kb_os_real_path(kb_arena *arena, const char *path)
{
    char resolved[PATH_MAX];
    return realpath(path, resolved) ? kb_copy_string(arena, resolved) : NULL;
}

kb_error *kb_os_read(kb_arena *arena, const char *path, size_t limit, kb_bytes *out)
{
    struct stat info;
    if (stat(path, &info)) return failure("read", path);
    if (!S_ISREG(info.st_mode)) return kb_errorf(KB_ERR_FILE, "%s is not a regular file", path);
    size_t expected = (size_t)info.st_size, size = 0;
    if (expected > limit)
        return kb_errorf(KB_ERR_VALUE, "%s is over the limit of %zu MiB", path, limit >> 20);
    unsigned char *data = kb_alloc(arena, expected + 1, 1);
    int file = open(path, O_RDONLY | O_CLOEXEC);
    if (file < 0) return failure("read", path);
    kb_error *err = NULL;
    while (size < expected && !err) {
        ssize_t got = read(file, data + size, expected - size);
        if (got == 0) break;
        if (got > 0)
            size += (size_t)got;
        else if (errno != EINTR)
            err = failure("read", path);
    }
    close(file);
    *out = (kb_bytes){data, size};
    return err;
}

kb_error *kb_os_map(const char *path, kb_bytes *out)
{
    struct stat info;
    *out = (kb_bytes){0};
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return failure("read", path);
    kb_error *err = NULL;
    if (fstat(file, &info) || !S_ISREG(info.st_mode)) {
        err = kb_errorf(KB_ERR_FILE, "%s is not a regular file", path);
    } else if (info.st_size) {
        void *data = mmap(NULL, (size_t)info.st_size, PROT_READ, MAP_PRIVATE, file, 0);
        if (data == MAP_FAILED)
            err = failure("read", path);
        else
            *out = (kb_bytes){data, (size_t)info.st_size};
    }
    close(file);
    return err;
}

void kb_os_unmap(kb_bytes bytes)
{
    if (bytes.size) munmap((void *)bytes.data, bytes.size);
}

bool kb_os_file_starts_with(const char *path, const char *bytes, size_t size)
{
    char found[16];
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool whole = file >= 0 && pread(file, found, kb_least(size, sizeof found), 0) == (ssize_t)size;
    if (file >= 0) close(file);
    return whole && !memcmp(found, bytes, size);
}

static bool write_all(int file, kb_bytes bytes)
{
    for (size_t done = 0; done < bytes.size;) {
        ssize_t put = write(file, bytes.data + done, bytes.size - done);
        if (put < 0 && errno != EINTR) return false;
        done += put < 0 ? 0 : (size_t)put;
    }
    return true;
}

/* Writes a temporary file and renames it to `path`. If `like` is not NULL, the file gets its owner
 * and mode. Returns 0 or an errno. */
static int replace(const char *path, kb_bytes bytes, mode_t mode, const struct stat *like)
{
    char partial[PATH_MAX + 24]; /* A name too long for this fails in open(), even if cut. */
    int file;
    do {
        snprintf(partial, sizeof partial, "%s.%llx", path, (unsigned long long)kb_os_now_ns());
        file = open(partial, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    } while (file < 0 && errno == EEXIST);
    if (file < 0) return errno;
    bool is_ready = !like || (!fchown(file, like->st_uid, like->st_gid) &&
                              !fchmod(file, like->st_mode & 07777));
    int status = is_ready && write_all(file, bytes) && (!like || !fsync(file)) ? 0 : errno;
    if (close(file) && !status) status = errno;
    if (!status && rename(partial, path)) status = errno;
    if (status) unlink(partial);
    return status;
}

/* Overwrites a file in place. It reserves space first, so a full disk leaves the old content. */
static int overwrite(int file, const struct stat *old, kb_bytes bytes)
{
    if (!S_ISREG(old->st_mode)) return write_all(file, bytes) ? 0 : errno;
    int status = bytes.size ? posix_fallocate(file, 0, (off_t)bytes.size) : 0;
    if (status == EBADF || status == EOPNOTSUPP) status = 0; /* The file system cannot reserve. */
    if (!status && !write_all(file, bytes)) return errno;
    return ftruncate(file, status ? old->st_size : (off_t)bytes.size) && !status ? errno : status;
}

/* Gives an existing file new content. Replacing the file is atomic, so that is tried first. A file
 * with hard links, an ACL, or an owner that cannot be copied is overwritten in place. */
static int rewrite(int file, const char *real, kb_bytes bytes)
{
    struct stat old;
    if (fstat(file, &old)) return errno;
    if (*real && S_ISREG(old.st_mode) && old.st_nlink == 1 &&
        fgetxattr(file, "system.posix_acl_access", NULL, 0) < 0) {
        int status = replace(real, bytes, 0600, &old);
        if (!status || status == ENOSPC || status == EDQUOT || status == EFBIG || status == EIO)
            return status;
    }
    return overwrite(file, &old, bytes);
}

static kb_error *written(const char *path, int status)
{
    errno = status;
    return status ? failure("write", path) : NULL;
}

kb_error *kb_os_write(const char *path, const void *data, size_t size)
{
    return written(path, replace(path, (kb_bytes){data, size}, 0600, NULL));
}

kb_error *kb_file_write(const char *path, const void *data, size_t size)
{
    kb_bytes bytes = {data, size};
    struct stat info;
    if (lstat(path, &info)) return written(path, replace(path, bytes, 0666, NULL));
    bool is_new = stat(path, &info); /* A symbolic link's target may not exist yet. */
    int file = open(path, O_WRONLY | O_CLOEXEC | (is_new ? O_CREAT : 0), 0666);
    if (file < 0) return failure("write", path);
    char real[PATH_MAX];
    if (!realpath(path, real)) *real = 0;
    int status = rewrite(file, real, bytes);
    if (close(file) && !status) status = errno;
    if (status && is_new) unlink(real);
    return written(path, status);
}

void kb_os_remove(const char *path) { unlink(path); }

void kb_os_touch(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }

kb_error *kb_os_link_folder(const char *target, const char *link)
{
    return symlink(target, link) ? failure("create", link) : NULL;
}

kb_error *kb_os_private_folder(const char *path)
{
    struct stat info;
    if (stat(path, &info)) {
        char parent[PATH_MAX];
        for (const char *slash = path; *slash && (slash = strchr(slash + 1, '/'));) {
            snprintf(parent, sizeof parent, "%.*s", (int)(slash - path), path);
            if (stat(parent, &info) && mkdir(parent, 0700) && errno != EEXIST)
                return failure("create", parent);
        }
        if ((mkdir(path, 0700) && errno != EEXIST) || stat(path, &info))
            return failure("create", path);
    }
    if (!S_ISDIR(info.st_mode)) return kb_errorf(KB_ERR_FILE, "%s is not a folder", path);
    /* Allow group write access if the group is the user's personal one, as many systems set up. */
    mode_t others = info.st_gid == geteuid() ? S_IWOTH : S_IWOTH | S_IWGRP;
    if ((info.st_mode & others) || (info.st_uid != geteuid() && info.st_uid != 0))
        return kb_errorf(KB_ERR_FILE, "other users can write to %s", path);
    return NULL;
}

typedef struct listing {
    kb_arena *arena;
    DIR *folder;
    kb_strings names;
} listing;

static kb_error *list_entries(void *context)
{
    listing *list = context;
    for (const struct dirent *entry; (entry = readdir(list->folder));)
        KB_APPEND(list->arena, list->names, kb_copy_string(list->arena, entry->d_name));
    return NULL;
}

kb_strings kb_os_list_folder(kb_arena *arena, const char *path)
{
    listing list = {arena, opendir(path), {0}};
    if (list.folder) {
        kb_error_free(kb_arena_run(arena, list_entries, &list));
        closedir(list.folder);
    }
    return list.names;
}

const char *kb_os_user_cache_folder(kb_arena *arena)
{
    const char *cache = kb_os_variable("XDG_CACHE_HOME"), *home = kb_os_variable("HOME");
    if (cache) return cache;
    return home ? kb_format(arena, "%s/.cache", home) : NULL;
}

int kb_os_lock_file(const char *path, int timeout_seconds)
{
    enum { TRIES_PER_SECOND = 100 };
    int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return -1;
    for (int tries = timeout_seconds * TRIES_PER_SECOND; tries > 0; tries--) {
        if (!flock(file, LOCK_EX | LOCK_NB)) return file;
        if (errno != EWOULDBLOCK || kb_os_is_interrupted()) break;
        usleep(1000000 / TRIES_PER_SECOND);
    }
    close(file);
    return -1;
}

void kb_os_unlock_file(int lock, const char *path)
{
    if (lock < 0) return;
    /* After the unlink, one process may lock a new file while another still locks the old file.
     * Both then find the finished cache entry, or at worst both build it. */
    unlink(path);
    flock(lock, LOCK_UN); /* close() would not unlock it while a forked child has it open. */
    close(lock);
}
