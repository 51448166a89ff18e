/* Every call into the operating system. A port to another system implements only this header. */
#pragma once

#include "base/arena.h"

/* ---- Files. Errors are KB_ERR_FILE and name the path. */

typedef struct kb_os_stat {
    uint64_t size, identity;
    int64_t modified_ns;
    int64_t changed_ns; /* Changes on every write, and cannot be set back as modified_ns can. */
    bool is_folder;
} kb_os_stat;

bool kb_os_stat_path(const char *path, kb_os_stat *out);
bool kb_os_is_file(const char *path);
/* Returns the absolute path with symbolic links resolved, or NULL if the file does not exist. */
const char *kb_os_real_path(kb_arena *arena, const char *path);
/* Reads a file of at most `limit` bytes. The result is writable, and is followed by a zero byte. */
kb_error *kb_os_read(kb_arena *arena, const char *path, size_t limit, kb_bytes *out);
/* Maps a file into memory, read-only. Only the pages that are used are read from disk. */
kb_error *kb_os_map(const char *path, kb_bytes *out);
void kb_os_unmap(kb_bytes bytes);
/* Atomically writes a file that only kernbind uses. For a user's file, use kb_file_write. */
kb_error *kb_os_write(const char *path, const void *data, size_t size);
/* Whether the file is readable and starts with `bytes`. `size` is at most 16. */
bool kb_os_file_starts_with(const char *path, const char *bytes, size_t size);
void kb_os_remove(const char *path);
void kb_os_touch(const char *path);
kb_error *kb_os_link_folder(const char *target, const char *link);
/* Creates the folder and its parents; fails if other users could write to it. */
kb_error *kb_os_private_folder(const char *path);
/* Creates a folder in $TMPDIR, /tmp or /dev/shm. It prefers the first with room for a large build,
 * and else takes any that works. It also removes the folders that killed processes left there. */
kb_error *kb_os_temporary_folder(kb_arena *arena, const char **out_path);
void kb_os_remove_temporary(const char *path); /* Pass the pointer from `out_path`, not a copy. */
kb_strings kb_os_list_folder(kb_arena *arena, const char *path);
const char *kb_os_user_cache_folder(kb_arena *arena); /* NULL if there is no home folder. */

/* Takes a lock between processes, which the system releases if its holder dies. Returns a handle,
 * which is negative after a timeout or Ctrl-C. kb_os_unlock_file accepts a negative handle too. */
int kb_os_lock_file(const char *path, int timeout_seconds);
void kb_os_unlock_file(int lock, const char *path);

/* ---- Text. */

/* Converts UTF-16 or UTF-32 to UTF-8. `encoding` includes the byte order, as in "UTF-16LE". */
kb_error *kb_os_to_utf8(kb_arena *arena, const char *encoding, kb_bytes text, kb_bytes *out);

double kb_os_parse_double(const char *text, char **out_end); /* strtod in the C locale. */

/* ---- Processes. */

const char *kb_os_variable(const char *name); /* NULL if unset or empty. */
const char *kb_os_find_program(kb_arena *arena, const char *name);
/* Starts `argv` in `folder`, which is also its TMPDIR, and sends its output to the file `log`. The
 * child and its children die with this process. Pass the id once to kb_os_wait or kb_os_stop. */
kb_error *kb_os_spawn(const char *const *argv, const char *folder, const char *log, long *out_id);
/* Returns the exit status, or minus the signal that ended the child. Ctrl-C stops the child. */
int kb_os_wait(long id);
void kb_os_stop(long id); /* Kills the child and the processes that it started. */
void kb_os_flush_output(void);
bool kb_os_has_terminal(void); /* Whether the standard error is a terminal that can erase a line. */

/* ---- Shared libraries, loaded with RTLD_LOCAL. Errors are KB_ERR_UNSUPPORTED. */

typedef struct kb_os_library kb_os_library;
typedef void (*kb_os_function)(void);

kb_error *kb_os_library_open(const char *name, kb_os_library **out);
kb_os_library *kb_os_library_if_loaded(const char *name);

typedef struct kb_os_constructors { /* A library's array of static constructors. */
    size_t address, count;
} kb_os_constructors;

typedef struct kb_os_image { /* An in-memory file from which a library can be loaded. */
    int file;                /* The descriptor; negative once closed. */
    char name[128];          /* The path to give dlopen. Valid while the file is open or loaded. */
    kb_os_constructors constructors;
} kb_os_image;

kb_error *kb_os_image_create(kb_os_image *out);
/* Writes the library `bytes` to the file, and the pointer `patch` at `patch_offset` unless that is
 * 0. The loader will not run the static constructors, since a failing one could not safely longjmp
 * out of the loader. The caller must run them in order, with kb_os_construct. */
kb_error *kb_os_image_fill(kb_os_image *image, kb_bytes bytes, size_t patch_offset,
                           const void *patch);
void kb_os_image_close(kb_os_image *image);
/* Loads a library from `bytes`. kb_os_image_fill explains the patch and the constructors. */
kb_error *kb_os_library_load(kb_bytes bytes, size_t patch_offset, const void *patch,
                             kb_os_library **out, kb_os_constructors *out_constructors);
/* Makes dladdr and debuggers report `path` for a library that was loaded from memory. Returns the
 * old name, or NULL. The caller frees that name after the library is unloaded. */
char *kb_os_library_rename(kb_os_library *library, const char *path);
void kb_os_construct(void *constructor);
void kb_os_library_close(kb_os_library *library);
bool kb_os_library_unload(kb_os_library *library); /* Closes it; true if it has left memory. */
/* Looks a symbol up in the library and its dependencies. Returns NULL if there is none. */
kb_os_function kb_os_library_symbol(kb_os_library *library, const char *name);
/* Returns what dlsym(handle, name) would return if the code at `site` called it. */
kb_os_function kb_os_symbol_for(const void *site, void *handle, const char *name);
char *kb_os_library_base(kb_os_library *library);
size_t kb_os_library_code_end(kb_os_library *library); /* The offset at which its code ends. */
kb_bytes kb_os_library_extent(kb_os_library *library); /* Its code and variables in memory. */
const char *kb_os_library_path(kb_os_library *library);
/* Whether the C, math, C++ or OpenMP runtime library defines `name`. */
bool kb_os_is_standard_symbol(const char *name);
bool kb_os_is_c_symbol(const char *name); /* Whether libc (not libm) defines `name`. */

/* Returns a name for dlopen that loads the file now at `path`, even if an older one is loaded. */
const char *kb_os_name_for_file(kb_arena *arena, const char *path);
bool kb_os_file_is_loaded(kb_arena *arena, const char *path); /* False if only a copy of it is. */
/* Keeps the library's dependencies loaded for ever, except those that were loaded from memory. */
void kb_os_library_keep_needs(kb_os_library *library);
void kb_os_library_keep_holder(const void *code); /* Never unloads the library containing `code`. */
/* Whether the program, or a library that was loaded with RTLD_GLOBAL, defines `name`. */
bool kb_os_is_shared_symbol(const char *name);
bool kb_os_is_in_library(uintptr_t address); /* The program itself counts as a library. */
bool kb_os_is_mapped(uintptr_t address);     /* GPU memory counts as mapped. */
/* Writes `value` at offset `place` in the library, even in code, if no thread is running there. */
kb_error *kb_os_library_patch(kb_os_library *library, size_t place, uintptr_t value);
/* Destroys the library's static objects now. dlclose will run its .fini_array again, so that array
 * must hold only the C runtime's function, which is safe to run twice. */
void kb_os_library_finish(kb_os_library *library);
/* Redirects each imported function to what `choose` returns for its name, unless that is NULL. */
kb_error *kb_os_library_rebind(kb_os_library *library,
                               kb_os_function (*choose)(kb_os_library *library, const char *name,
                                                        const void *context),
                               const void *context);
/* These list where the loader looks for a library: among the libraries that are loaded, in
 * ldconfig's cache, and in folders (the user's, such as LD_LIBRARY_PATH, and the system's). */
kb_strings kb_os_loaded_libraries(kb_arena *arena);
kb_strings kb_os_indexed_libraries(kb_arena *arena);
void kb_os_library_folders(kb_arena *arena, kb_strings *out_users, kb_strings *out_systems);

/* ---- Intercepting a library's exits, locks and threads. */

typedef struct kb_library_group kb_library_group; /* See library_group.h. */

typedef struct kb_os_held_lock {
    void *lock;
    void (*unlock)(void *lock);
    size_t depth;
} kb_os_held_lock;

typedef struct kb_os_held { /* The locks that a call holds. It must be on the caller's stack. */
    size_t count;
    kb_os_held_lock locks[64];
} kb_os_held;

typedef struct kb_os_observer {
    /* Called when the library tries to end the process or the thread. `text` says why, and is NULL
     * for exit(status). If this callback returns, the process or thread does end. */
    void (*end)(int status, const char *text);
    kb_os_held *(*held)(void); /* NULL if this thread is in no call. */
    /* The group whose code is at `site`, or else the group of this thread's current call, or
     * NULL. */
    kb_library_group *(*caller)(const void *site);
} kb_os_observer;

/* Redirects the library's imports to stand-ins that report to `observer`, which must be the same in
 * every call. With `with_threads`, the library must be in a library group, and its threads and
 * thread-local objects then keep that group loaded. */
kb_error *kb_os_library_observe(kb_os_library *library, const kb_os_observer *observer,
                                bool with_locks, bool with_threads);
void kb_os_unlock_all(kb_os_held *held);
/* Stops tracking the pthread keys that the group created. With `deletes`, also deletes the keys. */
void kb_os_forget_keys(const kb_library_group *group, bool deletes);

/* ---- Threads. A zeroed mutex or condition is ready to use. */

typedef struct kb_os_mutex {
    _Alignas(8) char opaque[48];
} kb_os_mutex;

typedef struct kb_os_condition {
    _Alignas(8) char opaque[48];
} kb_os_condition;

typedef uintptr_t kb_os_thread;

void kb_os_lock(kb_os_mutex *mutex);
void kb_os_unlock(kb_os_mutex *mutex);
void kb_os_condition_wait(kb_os_condition *condition, kb_os_mutex *mutex);
void kb_os_condition_wake_all(kb_os_condition *condition);
/* Starts a thread that blocks every signal except faults and KB_OS_NUDGE. False on failure. */
bool kb_os_thread_start(void *(*body)(void *context), void *context, kb_os_thread *out);
void kb_os_thread_join(kb_os_thread thread);
/* Calls `cleanup(value)` when this thread ends. Every caller must pass the same `cleanup`. */
void kb_os_at_thread_exit(void (*cleanup)(void *value), void *value);
/* Calls `cleanup` with this thread's thread_local destructors; on the main thread, in exit(). */
void kb_os_before_thread_end(void (*cleanup)(void *unused));
void kb_os_in_forked_child(void (*reset)(void));
/* Registers fork handlers; `after` runs in both the parent and the child. A fork first waits for
 * any library that is being loaded or closed. */
void kb_os_around_forks(void (*before)(void), void (*after)(void));
enum { KB_OS_MOST_THREADS = 1024 };
int kb_os_threads_asked_for(void); /* KERNBIND_THREADS; 0 if it is unset or invalid. */
/* Returns KERNBIND_THREADS if set, or else how many processors affinity and the CPU quota allow. */
int kb_os_processor_count(void);
/* Returns a hash that differs between processors that `-march=native` treats differently. */
uint64_t kb_os_processor_features(void);
bool kb_os_has_avx2(void);     /* Whether the processor has AVX2, FMA, BMI and BMI2. */
int64_t kb_os_now_ns(void);    /* The wall clock, which file times use. */
int64_t kb_os_steady_ns(void); /* A monotonic clock. */
int64_t kb_os_thread_ns(void); /* This thread's CPU time. */
void kb_os_sleep(int64_t nanoseconds);
kb_os_thread kb_os_own_thread(void);

/* ---- Signals. */

typedef enum kb_os_signal {
    KB_OS_BAD_ADDRESS,
    KB_OS_BAD_DIVISION,
    KB_OS_BAD_INSTRUCTION,
    KB_OS_INTERRUPT, /* Ctrl-C. It is handled only if the process already has a handler for it. */
    KB_OS_NUDGE,     /* Sent by kb_os_nudge, to run a handler on a chosen thread. */
    KB_OS_SIGNAL_COUNT
} kb_os_signal;

typedef struct kb_os_event {
    kb_os_signal signal;
    const void *address, *stack;
    const void *code; /* The instruction that the thread had reached. */
    /* Points to the return address, if the interrupted function has no stack frame. After a stack
     * overflow, reading through this pointer faults. */
    const void *const *caller;
    uint64_t registers; /* A hash of the registers; set only for KB_OS_NUDGE. */
} kb_os_event;

typedef void kb_os_handler(const kb_os_event *event); /* It may leave by longjmp. */

/* From kb_os_watch to kb_os_unwatch, `signal` calls `handler` before the process's own handler. One
 * thread must call both. The pairs can nest, and a signal can have three different handlers. */
void kb_os_watch(kb_os_signal signal, kb_os_handler *handler);
void kb_os_unwatch(kb_os_signal signal);
/* From kb_os_heed_interrupts to kb_os_end_heeding, Ctrl-C makes kb_os_is_interrupted return true
 * on this thread, whichever thread receives the signal. The pairs can nest. */
void kb_os_heed_interrupts(void);
void kb_os_end_heeding(void);
/* Saves and restores the locale, around code that changes this thread's or resets LC_NUMERIC. */
void *kb_os_save_locale(void);
void kb_os_restore_locale(void *saved);
bool kb_os_is_interrupted(void);
void kb_os_nudge(kb_os_thread thread);
/* Sends KB_OS_NUDGE to this thread each time that it has used `nanoseconds` of CPU time. Returns a
 * timer for kb_os_end_nudging, which is negative if no timer could be created. */
int kb_os_nudge_every(int64_t nanoseconds);
void kb_os_end_nudging(int timer);
/* Lets handlers run on this thread after a stack overflow. Repeated calls cost nothing. */
void kb_os_provide_signal_stack(void);

typedef struct kb_os_bell { /* A semaphore, ready when zeroed. Each ring ends one wait. */
    _Alignas(8) char opaque[32];
} kb_os_bell;

void kb_os_ring(kb_os_bell *bell); /* Safe in a signal handler. */
void kb_os_await_ring(kb_os_bell *bell);
bool kb_os_await_ring_for(kb_os_bell *bell, int64_t nanoseconds); /* False if it did not ring. */

/* ---- Memory and fibers. */

size_t kb_os_memory_size(void);
size_t kb_os_memory_left(void);
/* Maps zeroed pages that cost nothing until touched, or returns NULL. Pass `is_dense` if most pages
 * will be touched, to get huge pages. */
void *kb_os_reserve(size_t size, bool is_dense);
void kb_os_unreserve(void *memory, size_t size);
void kb_os_trim_heap(void); /* Gives the system back the memory that free() has held on to. */
/* Both make whole pages fault when accessed. kb_os_forbid uses up two of the process's 65,000 or so
 * mappings. kb_os_forbid_freely uses none, but returns false before Linux 6.13. */
void kb_os_forbid(void *memory, size_t size);
bool kb_os_forbid_freely(void *memory, size_t size);

typedef struct kb_os_fiber {
    void *saved;
} kb_os_fiber;

/* Prepares a fiber that starts in `body`, which must never return. `top` is 16-byte aligned. */
void kb_os_fiber_init(kb_os_fiber *fiber, char *top, size_t size, void (*body)(void));
/* Suspends the caller into `from`, and resumes `to`. */
void kb_os_fiber_switch(kb_os_fiber *from, const kb_os_fiber *to);

static inline void kb_os_fiber_prefetch(const kb_os_fiber *fiber) /* Safe on an ended fiber too. */
{
    for (uintptr_t line = 0; line < 3; line++)
        __builtin_prefetch((const void *)((uintptr_t)fiber->saved + 64 * line));
}
