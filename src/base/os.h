/* Every call into the operating system. A platform implements this file and nothing else. */
#pragma once

#include "base/arena.h"

/* ---- Files. Errors are KB_ERR_FILE and name the path. */

typedef struct kb_os_stat {
    uint64_t size, identity;
    int64_t modified_ns;
    int64_t changed_ns; /* Moves on every write, and cannot be set back. */
    bool is_folder;
} kb_os_stat;

bool kb_os_stat_path(const char *path, kb_os_stat *out);
bool kb_os_is_file(const char *path);
/* The absolute path with links resolved; NULL if it does not exist. */
const char *kb_os_real_path(kb_arena *arena, const char *path);
/* The bytes are the caller's to change, and are followed by a zero. */
kb_error *kb_os_read(kb_arena *arena, const char *path, size_t limit, kb_bytes *out);
/* The file, read only as far as it is used. */
kb_error *kb_os_map(const char *path, kb_bytes *out);
void kb_os_unmap(kb_bytes bytes);
/* Readers see the old file or the new one, never a part. For a user's file, see kb_file_write. */
kb_error *kb_os_write(const char *path, const void *data, size_t size);
/* Whether the file can be read, and starts with these bytes, of which there are at most 16. */
bool kb_os_file_starts_with(const char *path, const char *bytes, size_t size);
void kb_os_remove(const char *path);
void kb_os_touch(const char *path);
kb_error *kb_os_link_folder(const char *target, const char *link);
/* Creates the folder and its parents; fails if other users could write to it. */
kb_error *kb_os_private_folder(const char *path);
/* In the first usual place that has room for a large build, or else in the first that works. It
 * removes the folders there that killed processes have left. */
kb_error *kb_os_temporary_folder(kb_arena *arena, const char **out_path);
void kb_os_remove_temporary(const char *path); /* The very string that the above gave. */
kb_strings kb_os_list_folder(kb_arena *arena, const char *path);
const char *kb_os_user_cache_folder(kb_arena *arena); /* NULL if there is no home. */

/* Waits for the lock between processes, which dies with its holder. Returns a negative number
 * if it cannot be had in time, or at an interrupt; kb_os_unlock_file accepts that too. */
int kb_os_lock_file(const char *path, int timeout_seconds);
void kb_os_unlock_file(int lock, const char *path);

/* ---- Text. */

/* Converts UTF-16 or UTF-32 to UTF-8. `encoding` includes the byte order, as in "UTF-16LE". */
kb_error *kb_os_to_utf8(kb_arena *arena, const char *encoding, kb_bytes text, kb_bytes *out);

/* ---- Processes. */

const char *kb_os_variable(const char *name); /* NULL if unset or empty. */
const char *kb_os_find_program(kb_arena *arena, const char *name);
/* Runs `argv` in `folder`, which also takes its temporary files, with its output in `log`. It
 * and its children end when this process does. Every id must be waited for or stopped, once. */
kb_error *kb_os_spawn(const char *const *argv, const char *folder, const char *log, long *out_id);
/* The exit status, or minus the signal that ended it. An interrupt stops it. */
int kb_os_wait(long id);
void kb_os_stop(long id); /* In place of waiting: ends it, with the processes that it started. */
void kb_os_flush_output(void);

/* ---- Shared libraries. Their symbols stay private. Errors are KB_ERR_UNSUPPORTED. */

typedef struct kb_os_library kb_os_library;
typedef void (*kb_os_function)(void);

kb_error *kb_os_library_open(const char *name, kb_os_library **out);
kb_os_library *kb_os_library_if_loaded(const char *name);

typedef struct kb_os_constructors { /* An array of functions, at that offset in a library. */
    size_t address, count;
} kb_os_constructors;

typedef struct kb_os_image { /* A library's file in memory. */
    int file;                /* Negative if there is none. */
    char name[128]; /* By which the loader finds it, until it is closed or once it is loaded. */
    kb_os_constructors constructors;
} kb_os_image;

kb_error *kb_os_image_create(kb_os_image *out);
/* Writes `bytes`, with `patch` at `patch_offset` unless that is 0. The static constructors are left
 * for the caller to run, in order: the loader could not be left in the middle of one. */
kb_error *kb_os_image_fill(kb_os_image *image, kb_bytes bytes, size_t patch_offset,
                           const void *patch);
void kb_os_image_close(kb_os_image *image);
/* All three, with the loading. */
kb_error *kb_os_library_load(kb_bytes bytes, size_t patch_offset, const void *patch,
                             kb_os_library **out, kb_os_constructors *out_constructors);
/* Makes dladdr and debuggers give `path` for a library that was loaded from memory. Returns its old
 * name, which the caller frees once it is unloaded; or NULL. */
char *kb_os_library_rename(kb_os_library *library, const char *path);
void kb_os_construct(void *constructor);
void kb_os_library_close(kb_os_library *library);
bool kb_os_library_unload(kb_os_library *library); /* Closes it, and says whether it is gone. */
/* Searches the library and those it needs. */
kb_os_function kb_os_library_symbol(kb_os_library *library, const char *name);
/* What dlsym would have given to the code at `site`. */
kb_os_function kb_os_symbol_for(const void *site, void *handle, const char *name);
char *kb_os_library_base(kb_os_library *library);
size_t kb_os_library_code_end(kb_os_library *library); /* All its code lies before that offset. */
kb_bytes kb_os_library_extent(kb_os_library *library); /* In memory, with its variables. */
const char *kb_os_library_path(kb_os_library *library);
/* Whether the C or C++ standard library defines `name`. */
bool kb_os_is_standard_symbol(const char *name);
bool kb_os_is_c_symbol(const char *name); /* The C library alone, less its mathematics. */

/* The name that loads the file now at the path, even if an earlier one from there is loaded. */
const char *kb_os_name_for_file(kb_arena *arena, const char *path);
bool kb_os_file_is_loaded(kb_arena *arena, const char *path); /* Itself, and not as a copy. */
/* Those that it needs from files are never unloaded. */
void kb_os_library_keep_needs(kb_os_library *library);
void kb_os_library_keep_holder(const void *code); /* The one that holds it is never unloaded. */
bool kb_os_is_shared_symbol(const char *name);
bool kb_os_is_in_library(uintptr_t address); /* Or in the program itself. */
bool kb_os_is_mapped(uintptr_t address);     /* A GPU's memory is too. */
/* Writes eight bytes at that offset, in data or in code that no thread is running. */
kb_error *kb_os_library_patch(kb_os_library *library, size_t place, uintptr_t value);
/* Runs its static destructors now. It may have no other destructor than the C runtime's. */
void kb_os_library_finish(kb_os_library *library);
/* Points each of the library's imports at what `choose` gives for it, unless that is NULL. */
kb_error *kb_os_library_rebind(kb_os_library *library,
                               kb_os_function (*choose)(kb_os_library *library, const char *name,
                                                        const void *context),
                               const void *context);
/* Where the loader looks for a library: paths, and then folders. */
kb_strings kb_os_loaded_libraries(kb_arena *arena);
kb_strings kb_os_indexed_libraries(kb_arena *arena);
void kb_os_library_folders(kb_arena *arena, kb_strings *out_users, kb_strings *out_systems);

/* ---- Observing what a library's code asks of the C and C++ libraries. */

typedef struct kb_library_group kb_library_group; /* See tenant.h. */

typedef struct kb_os_held_lock {
    void *lock;
    void (*unlock)(void *lock);
    size_t depth;
} kb_os_held_lock;

typedef struct kb_os_held { /* The locks that a call holds. It lies on the stack, above the call. */
    size_t count;
    kb_os_held_lock locks[64];
} kb_os_held;

typedef struct kb_os_observer {
    /* For exit(status), `text` is NULL. If this returns, the process or the thread ends. */
    void (*end)(int status, const char *text);
    kb_os_held *(*held)(void);                     /* NULL if this thread is in no call. */
    kb_library_group *(*caller)(const void *site); /* On whose behalf that code runs; or NULL. */
} kb_os_observer;

/* Every caller must pass the same observer. `with_threads` is for a library that has a tenant,
 * which its threads and thread-local objects then hold. */
kb_error *kb_os_library_observe(kb_os_library *library, const kb_os_observer *observer,
                                bool with_locks, bool with_threads);
void kb_os_unlock_all(kb_os_held *held);
void kb_os_forget_keys(const kb_library_group *group,
                       bool deletes); /* Those of pthread_key_create. */

/* ---- Threads. Zero is a ready mutex or condition. */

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
/* The thread receives only faults and nudges. */
bool kb_os_thread_start(void *(*body)(void *context), void *context, kb_os_thread *out);
void kb_os_thread_join(kb_os_thread thread);
/* Calls `cleanup(value)` when this thread ends. Every caller must pass the same `cleanup`. */
void kb_os_at_thread_exit(void (*cleanup)(void *value), void *value);
/* Calls `cleanup` along with this thread's C++ destructors, which the main thread runs in exit().
 */
void kb_os_before_thread_end(void (*cleanup)(void *unused));
void kb_os_in_forked_child(void (*reset)(void));
/* After, in both processes. A fork first waits for any library that is being loaded or closed. */
void kb_os_around_forks(void (*before)(void), void (*after)(void));
enum { KB_OS_MOST_THREADS = 1024 };
int kb_os_threads_asked_for(void); /* By KERNBIND_THREADS; 0 if that is unset or invalid. */
/* That number, or else the processors that the process may use, within its CPU quota. */
int kb_os_processor_count(void);
/* Differs between processors that `-march=native` treats differently. */
uint64_t kb_os_processor_features(void);
bool kb_os_has_avx2(void);     /* With FMA, BMI and BMI2. */
int64_t kb_os_now_ns(void);    /* On the clock of file times. */
int64_t kb_os_steady_ns(void); /* On one that is never set. */
int64_t kb_os_thread_ns(void); /* For which this thread has run. */
void kb_os_sleep(int64_t nanoseconds);
kb_os_thread kb_os_own_thread(void);

/* ---- Signals. */

typedef enum kb_os_signal {
    KB_OS_BAD_ADDRESS,
    KB_OS_BAD_DIVISION,
    KB_OS_BAD_INSTRUCTION,
    KB_OS_INTERRUPT, /* Ctrl-C; watched only if the process has a handler of its own. */
    KB_OS_NUDGE,
    KB_OS_SIGNAL_COUNT
} kb_os_signal;

typedef struct kb_os_event {
    kb_os_signal signal;
    const void *address, *stack;
    const void *code; /* The instruction that the thread had reached. */
    /* Where that returns to, if its function has no frame. After a stack overflow, reading faults.
     */
    const void *const *caller;
    uint64_t registers; /* A hash of them, for a nudge. */
} kb_os_event;

typedef void kb_os_handler(const kb_os_event *event); /* It need not return. */

/* Between these, the signal calls `handler`, and then takes its usual course. One thread
 * calls both. They nest, and a signal can have two handlers. */
void kb_os_watch(kb_os_signal signal, kb_os_handler *handler);
void kb_os_unwatch(kb_os_signal signal);
/* Between these, which nest, Ctrl-C is an interrupt for this thread, whichever thread it reaches.
 */
void kb_os_heed_interrupts(void);
void kb_os_end_heeding(void);
/* Around code that changes the thread's locale, or the process's for numbers, and leaves it so. */
void *kb_os_save_locale(void);
void kb_os_restore_locale(void *saved);
bool kb_os_is_interrupted(void);
void kb_os_nudge(kb_os_thread thread);
/* Nudges this thread each time that it has run for so long. The result, which is negative if that
 * cannot be done, is for kb_os_end_nudging. */
int kb_os_nudge_every(int64_t nanoseconds);
void kb_os_end_nudging(int timer);
/* Lets handlers run on this thread when its stack has overflowed. Only the first call costs. */
void kb_os_provide_signal_stack(void);

typedef struct kb_os_bell { /* Zero is ready. Each ring ends one wait. */
    _Alignas(8) char opaque[32];
} kb_os_bell;

void kb_os_ring(kb_os_bell *bell); /* A handler may call it. */
void kb_os_await_ring(kb_os_bell *bell);

/* ---- Memory and fibers. */

size_t kb_os_memory_size(void);
size_t kb_os_memory_left(void);
/* Zero pages that cost nothing until touched; or NULL. `is_dense` says that most will be. */
void *kb_os_reserve(size_t size, bool is_dense);
void kb_os_unreserve(void *memory, size_t size);
void kb_os_trim_heap(void); /* Gives the system back the pages that free() has kept. */
/* These make whole pages fault. The first takes two of the process's mappings, of which it has only
 * some 65,000. The second takes none, but fails on an older system. */
void kb_os_forbid(void *memory, size_t size);
bool kb_os_forbid_freely(void *memory, size_t size);

typedef struct kb_os_fiber {
    void *saved;
} kb_os_fiber;

/* Readies a fiber that starts in `body`, which must never return. `top` is 16-byte aligned. */
void kb_os_fiber_init(kb_os_fiber *fiber, char *top, size_t size, void (*body)(void));
/* Suspends the caller into `from`, and resumes `to`. */
void kb_os_fiber_switch(kb_os_fiber *from, const kb_os_fiber *to);

static inline void kb_os_fiber_prefetch(const kb_os_fiber *fiber) /* Of any, even an ended one. */
{
    for (uintptr_t line = 0; line < 3; line++)
        __builtin_prefetch((const void *)((uintptr_t)fiber->saved + 64 * line));
}
